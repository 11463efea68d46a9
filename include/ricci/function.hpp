// Functions as objects: named, overridden for a target, given a derivative, and registered for the notation.
#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include <ricci/detail/pack.hpp>
#include <ricci/device.hpp>
#include <ricci/overrides.hpp>
#include <ricci/value.hpp>

namespace ricci {

class Function;

namespace detail {

class Definition;

/// Any callable, as one from packed arguments to a packed result.
struct Callable {
  std::function<Value(Arguments)> call;
  /// -1 if it takes any number of arguments.
  int arity = -1;
  /// Equal for callables of one type that hold no state; otherwise null.
  const void* identity = nullptr;
  /// Whether it is a generic lambda, which may also run on the host.
  bool is_template = false;
};

template <class Result, class... Parameters>
std::tuple<std::remove_cvref_t<Parameters>...> parameters_of(const std::function<Result(Parameters...)>&);

inline constexpr std::size_t max_generic_arity = 16;

/// A tuple of the types that `F` declares; for a generic lambda, of as many Values as it takes.
template <class F, class... Values>
auto parameter_types() {
  if constexpr (requires(F function) { std::function(function); }) {
    return std::type_identity<decltype(parameters_of(std::function(std::declval<F>())))>{};
  } else if constexpr (std::is_invocable_v<F&, Values..., Value>) {
    return std::type_identity<std::tuple<Values..., Value>>{};
  } else if constexpr (sizeof...(Values) + 1 < max_generic_arity) {
    return parameter_types<F, Values..., Value>();
  }
}

template <class F>
concept Traceable = !std::is_same_v<F, Function> && !std::is_void_v<decltype(parameter_types<F>())>;

template <class F>
inline char type_tag = 0;

template <class F, class... Parameters>
Callable make_callable(F function, std::type_identity<std::tuple<Parameters...>>) {
  auto call = [function = std::move(function)]([[maybe_unused]] Arguments given) mutable {
    return [&]<std::size_t... k>(std::index_sequence<k...>) {
      return call_and_pack(function, unpack<Parameters>(given[k])...);
    }(std::index_sequence_for<Parameters...>{});
  };
  return {std::move(call), static_cast<int>(sizeof...(Parameters)), std::is_empty_v<F> ? &type_tag<F> : nullptr};
}

template <class F>
Callable make_callable(F function) {
  Callable callable = make_callable(std::move(function), parameter_types<F>());
  callable.is_template = !requires(F declared) { std::function(declared); };
  return callable;
}

/// A host number or dual number as a Value that keeps its C++ type.
template <class T>
Value strong_value(const T& number) {
  if constexpr (DualLike<T>) {
    return make_dual(strong_value(number.value), strong_value(number.partial));
  } else {
    return cast<T>(Value(number));
  }
}

/// The inverse, from the host numbers that it is made of.
template <class T>
T take_numbers(const Value*& next) {
  if constexpr (DualLike<T>) {
    return T{take_numbers<decltype(T::value)>(next), take_numbers<decltype(T::value)>(next)};
  } else {
    return unpack<T>(*next++);
  }
}

/// Runs a function on the host, and gives the numbers in its result. `operands` makes a tuple: something of the
/// result's type, and then the arguments.
std::vector<Value> call_on_host(const Function& function, Body operands);
Value intrinsic(std::string_view name, DType type, std::initializer_list<Value> arguments);
void register_reducer(std::string_view name, const Function& operation, std::function<Value()> identity);

}  // namespace detail

/// A shared handle to a function that is recorded once for each signature. It may capture arrays, but not Values.
class Function {
 public:
  template <detail::Traceable F>
  Function(F function) : Function("", detail::make_callable(std::move(function))) {}
  template <detail::Traceable F>
  Function(std::string_view name, F function) : Function(name, detail::make_callable(std::move(function))) {}
  /// A function with no body of its own: it exists only where `override_on` gives it one.
  explicit Function(std::string_view name);
  Function(std::string_view name, detail::Callable body);

  /// Empty if it has none.
  std::string_view name() const;

  /// The body to use on a target when the arguments promote to `type`. Where it calls this function, it gets the
  /// original.
  const Function& override_on(Target target, DType type, const Function& body) const;
  /// The derivative at the same arguments; with several, a tuple of the partial derivatives. Without one, the body is
  /// differentiated.
  const Function& derivative(const Function& slope) const;

  /// Records a call. Several results come as one Value: take `result[k]`, or use `call`.
  template <class... Given>
    requires(sizeof...(Given) == 0 || (detail::holds_value<Given>() || ...))
  Value operator()(const Given&... given) const {
    return apply(std::array<Value, sizeof...(Given)>{detail::pack(given)...});
  }
  /// Records a call whose result is a tuple, pair, std::array or aggregate.
  template <class Result, class... Given>
  Result call(const Given&... given) const {
    return detail::unpack<Result>(apply(std::array<Value, sizeof...(Given)>{detail::pack(given)...}));
  }
  Value apply(std::span<const Value> arguments) const;

  /// Runs it on the host. The result has the arguments' common type.
  template <class First, class... Rest>
    requires(!detail::holds_value<First>() && ... && !detail::holds_value<Rest>())
  std::common_type_t<First, Rest...> operator()(const First& first, const Rest&... rest) const {
    using Result = std::common_type_t<First, Rest...>;
    const std::vector<Value> numbers = detail::call_on_host(*this, [&](detail::Arguments) {
      using detail::strong_value;
      return detail::make_tuple_value(std::array{strong_value(Result{}), strong_value(first), strong_value(rest)...});
    });
    const Value* next = numbers.data();
    return detail::take_numbers<Result>(next);
  }

  const std::shared_ptr<detail::Definition>& detail_definition() const { return definition_; }

 private:
  std::shared_ptr<detail::Definition> definition_;
};

/// Calls the target's own function of this name, which gives a `type`. Weak arguments count as that type.
template <class... Given>
Value intrinsic(std::string_view name, DType type, const Given&... arguments) {
  return detail::intrinsic(name, type, {Value(arguments)...});
}

/// Makes a named function known to the notation. Registering the same object again is harmless.
void register_function(const Function& function);

/// Applies overrides to all later work in this process. The functions that they name need not exist yet.
void register_overrides(const Overrides& overrides);

/// Makes an associative operation known to the notation as a reducer. It need not commute.
template <class Identity>
void register_reducer(std::string_view name, const Function& operation, Identity identity) {
  detail::register_reducer(name, operation, [identity] { return detail::pack(identity); });
}
/// One with no identity, so that reducing nothing is an error.
inline void register_reducer(std::string_view name, const Function& operation) {
  detail::register_reducer(name, operation, nullptr);
}

}  // namespace ricci
