// Carries C++ structures through code that is not a template: `pack` makes any of them one Value, and `unpack` is its
// inverse. Tuples, pairs, std::arrays and aggregates become tuples. Whatever has the members `value` and `partial`
// becomes a dual number, and whatever has `real()` and `imag()` a complex one. Other types need a ri::Structure.
#pragma once

#include <array>
#include <span>
#include <tuple>
#include <utility>

#include <ricci/value.hpp>

namespace ricci {

/// Specialise it so that a class of your own can be a loop's state, or pass in and out of a traced function:
///
///     static Parts to_parts(const T& whole);
///     static T from_parts(const Parts& parts);
///
/// `Parts` is a tuple, pair or std::array of Values, or of whatever else can be passed.
template <class T>
struct Structure {};

}  // namespace ricci

namespace ricci::detail {

template <class T>
concept Structured = requires(const T& whole) { Structure<std::remove_cv_t<T>>::to_parts(whole); };

using Arguments = std::span<const Value>;

Value make_tuple_value(Arguments parts);
/// The parts of a tuple, record or fixed array; a `type` error unless there are `count`.
Arguments parts_of(const Value& value, std::size_t count);
/// A `type` error unless it is a real host number.
const ValueData& require_host_number(const Value& value);

template <class T>
concept TupleLike = requires { std::tuple_size<T>::value; };
template <class T>
concept DualLike = requires(T number) {
  number.value;
  number.partial;
};
template <class T>
concept ComplexOfValues = std::is_same_v<typename T::value_type, Value> && requires(T number) { number.imag(); };

template <std::size_t position>
struct AnyField {
  template <class T>
  operator T() const;
};

/// One for each field of an aggregate, but for each element of a C array.
template <class T, std::size_t... k>
constexpr std::size_t count_initialisers() {
  if constexpr (requires { T{AnyField<k>{}..., AnyField<0>{}}; }) {
    return count_initialisers<T, k..., sizeof...(k)>();
  } else {
    return sizeof...(k);
  }
}

template <class T, std::size_t... before, std::size_t... after>
constexpr bool takes_braces_between(std::index_sequence<before...>, std::index_sequence<after...>) {
  return requires { T{AnyField<before>{}..., {}, AnyField<after>{}...}; };
}

/// How many initialisers the field that starts at `first` takes: as many as one `{}` there stands for.
template <class T, std::size_t first, std::size_t rest, std::size_t width = 1>
constexpr std::size_t field_width() {
  if constexpr (width > rest) {
    return 1;
  } else if constexpr (takes_braces_between<T>(std::make_index_sequence<first>{},
                                               std::make_index_sequence<rest - width>{})) {
    return width;
  } else {
    return field_width<T, first, rest, width + 1>();
  }
}

template <class T, std::size_t first = 0, std::size_t rest = count_initialisers<T>()>
constexpr std::size_t count_fields() {
  if constexpr (rest == 0) {
    return 0;
  } else {
    constexpr std::size_t width = field_width<T, first, rest>();
    return 1 + count_fields<T, first + width, rest - width>();
  }
}

/// Calls `visit` with all the fields of an aggregate.
template <class T, class Visit>
constexpr auto with_fields([[maybe_unused]] T& whole, Visit visit) {
  static_assert(std::is_aggregate_v<T>,
                "a traced function passes numbers, Values, and tuples and aggregates of them; for any other class, "
                "specialise ri::Structure");
  constexpr std::size_t count = count_fields<std::remove_const_t<T>>();
  static_assert(count <= 12, "an aggregate in a traced function has at most 12 fields: nest some, or use std::array");
#define RICCI_FIELDS(n, ...)     \
  if constexpr (count == n) {    \
    auto& [__VA_ARGS__] = whole; \
    return visit(__VA_ARGS__);   \
  }
  if constexpr (count == 0) return visit();
  RICCI_FIELDS(1, a)
  RICCI_FIELDS(2, a, b)
  RICCI_FIELDS(3, a, b, c)
  RICCI_FIELDS(4, a, b, c, d)
  RICCI_FIELDS(5, a, b, c, d, e)
  RICCI_FIELDS(6, a, b, c, d, e, f)
  RICCI_FIELDS(7, a, b, c, d, e, f, g)
  RICCI_FIELDS(8, a, b, c, d, e, f, g, h)
  RICCI_FIELDS(9, a, b, c, d, e, f, g, h, i)
  RICCI_FIELDS(10, a, b, c, d, e, f, g, h, i, j)
  RICCI_FIELDS(11, a, b, c, d, e, f, g, h, i, j, k)
  RICCI_FIELDS(12, a, b, c, d, e, f, g, h, i, j, k, l)
#undef RICCI_FIELDS
}

/// A copy of a field; a tuple for a C array.
template <class T>
constexpr auto as_part(const T& field) {
  if constexpr (std::is_array_v<T>) {
    return [&]<std::size_t... k>(std::index_sequence<k...>) {
      return std::make_tuple(as_part(field[k])...);
    }(std::make_index_sequence<std::extent_v<T>>{});
  } else {
    return field;
  }
}

/// A tuple-like value itself, or a tuple of an aggregate's fields.
template <class T>
constexpr auto as_tuple(const T& whole) {
  if constexpr (Structured<T>) {
    return Structure<T>::to_parts(whole);
  } else if constexpr (TupleLike<T>) {
    return whole;
  } else {
    return with_fields(whole, [](const auto&... field) { return std::make_tuple(as_part(field)...); });
  }
}

template <class T>
concept HoldsCArray = !TupleLike<T> && count_fields<T>() != count_initialisers<T>();

template <class T>
using TupleOf = decltype(as_tuple(std::declval<const T&>()));

/// Calls `visit` with a std::type_identity for each part of `T`.
template <class T, class Visit>
constexpr auto with_part_types(Visit visit) {
  return [&]<std::size_t... k>(std::index_sequence<k...>) {
    return visit(std::type_identity<std::remove_cvref_t<std::tuple_element_t<k, TupleOf<T>>>>{}...);
  }(std::make_index_sequence<std::tuple_size_v<TupleOf<T>>>{});
}

/// Whether there is a Value or a ValueOf anywhere in a `T`; with `only_typed`, a ValueOf.
template <class T, bool only_typed = false>
constexpr bool holds_value() {
  if constexpr (Structured<T>) {
    return holds_value<TupleOf<T>, only_typed>();
  } else if constexpr (std::is_void_v<T> || std::is_arithmetic_v<T> || ComplexLike<T>) {
    return false;
  } else if constexpr (DualLike<T>) {
    return holds_value<decltype(T::value), only_typed>();
  } else if constexpr (std::is_convertible_v<T, Value> || ComplexOfValues<T>) {
    return only_typed ? is_value_of<T> : !std::is_convertible_v<T, double>;  // an irrational converts to both
  } else if constexpr (TupleLike<T> || std::is_aggregate_v<T>) {
    return with_part_types<T>(
        [](auto... part) { return (holds_value<typename decltype(part)::type, only_typed>() || ...); });
  } else {
    return false;
  }
}

template <class T>
concept HoldsTyped = holds_value<T, true>();

template <class T>
struct TracedType {
  using type = T;
};
/// `T` with Values for its numbers, as far as they are its template arguments.
template <class T>
using Traced = typename std::conditional_t<std::is_convertible_v<T, Value> && !DualLike<std::remove_cvref_t<T>>,
                                           std::type_identity<Value>, TracedType<std::remove_cvref_t<T>>>::type;
template <template <class...> class Template, class... Parts>
struct TracedType<Template<Parts...>> {
  using type = Template<Traced<Parts>...>;
};
template <class Part, std::size_t count>
struct TracedType<std::array<Part, count>> {
  using type = std::array<Traced<Part>, count>;
};

template <class T>
struct LiftedType {
  using type = std::conditional_t<Arithmetic<T>, ValueOf<Plain<T>>, Traced<T>>;
};
/// The same with a ValueOf for each C++ number. A Value or ValueOf stays as it is.
template <class T>
using Lifted = typename LiftedType<std::remove_cvref_t<T>>::type;
template <template <class...> class Template, class... Parts>
  requires(!ComplexLike<Template<Parts...>>)
struct LiftedType<Template<Parts...>> {
  using type = std::conditional_t<is_value_of<Template<Parts...>>, Template<Parts...>, Template<Lifted<Parts>...>>;
};
template <class Part, std::size_t count>
struct LiftedType<std::array<Part, count>> {
  using type = std::array<Lifted<Part>, count>;
};

template <class T>
Value pack(const T& whole) {
  if constexpr (Structured<T>) {
    return pack(as_tuple(whole));
  } else if constexpr (DualLike<T>) {
    return make_dual(pack(whole.value), pack(whole.partial));
  } else if constexpr (std::is_convertible_v<const T&, Value>) {
    return as_written(whole);
  } else if constexpr (ComplexOfValues<T>) {
    return make_complex(whole.real(), whole.imag());
  } else {
    return std::apply(
        [](const auto&... part) { return make_tuple_value(std::array<Value, sizeof...(part)>{pack(part)...}); },
        as_tuple(whole));
  }
}

template <class T>
T unpack(const Value& value);

/// A C array can be filled, though it cannot be returned.
template <class T>
void unpack_into(T& field, const Value& value) {
  if constexpr (std::is_array_v<T>) {
    const Value* next = parts_of(value, std::extent_v<T>).data();
    for (auto& element : field) unpack_into(element, *next++);
  } else {
    field = unpack<T>(value);
  }
}

template <class T>
T unpack(const Value& value) {
  if constexpr (std::is_same_v<T, Value> || is_value_of<T>) {
    return value;
  } else if constexpr (Structured<T>) {
    return Structure<std::remove_cv_t<T>>::from_parts(unpack<TupleOf<T>>(value));
  } else if constexpr (std::is_arithmetic_v<T>) {
    const ValueData& number = require_host_number(value);
    return number.form == Form::integer ? static_cast<T>(number.first.integer) : cast<T>(number.first.real);
  } else if constexpr (DualLike<T>) {
    using Part = decltype(T::value);
    if (!is_dual(value)) return T{unpack<Part>(value), unpack<Part>(0)};
    return T{unpack<Part>(value[0]), unpack<Part>(value[1])};
  } else if constexpr (ComplexOfValues<T> || ComplexLike<T>) {
    return T{unpack<typename T::value_type>(value.real()), unpack<typename T::value_type>(value.imag())};
  } else if constexpr (HoldsCArray<T>) {
    T whole{};
    const Value* next = parts_of(value, count_fields<T>()).data();
    with_fields(whole, [&](auto&... field) { (unpack_into(field, *next++), ...); });
    return whole;
  } else {
    return with_part_types<T>([&](auto... part) {
      [[maybe_unused]] const Value* next = parts_of(value, sizeof...(part)).data();
      [[maybe_unused]] const auto take = [&]() -> const Value& { return *next++; };
      return T{unpack<typename decltype(part)::type>(take())...};
    });
  }
}

/// The packed result of a call; the empty tuple if it has none.
template <class F, class... Given>
Value call_and_pack(F&& function, Given&&... given) {
  if constexpr (std::is_void_v<decltype(function(std::forward<Given>(given)...))>) {
    function(std::forward<Given>(given)...);
    return make_tuple_value({});
  } else {
    return pack(function(std::forward<Given>(given)...));
  }
}

/// The result of a call, with ValueOfs for its C++ numbers.
template <class F, class... Given>
auto call_and_lift(F&& function, Given&&... given) {
  using Result = std::remove_cvref_t<decltype(function(std::forward<Given>(given)...))>;
  if constexpr (Arithmetic<Result> || TupleLike<Result>) {
    return unpack<Lifted<Result>>(pack(function(std::forward<Given>(given)...)));
  } else {
    return function(std::forward<Given>(given)...);
  }
}

/// Makes each Value in `whole` that was loaded from an array refer to its element.
template <class T>
void bind_references(T& whole) {
  if constexpr (std::is_const_v<T> || Arithmetic<T>) {
    return;
  } else if constexpr (std::is_same_v<T, Value>) {
    whole.detail_bind();
  } else if constexpr (is_value_of<T>) {
    whole.detail_value().detail_bind();
  } else if constexpr (DualLike<T>) {
    bind_references(whole.value);
    bind_references(whole.partial);
  } else if constexpr (std::is_array_v<T>) {
    for (auto& element : whole) bind_references(element);
  } else if constexpr (TupleLike<T>) {
    std::apply([](auto&... part) { (bind_references(part), ...); }, whole);
  } else if constexpr (std::is_aggregate_v<T>) {
    with_fields(whole, [](auto&... field) { (bind_references(field), ...); });
  }
}

/// A borrowed callable from packed arguments to a packed result. It must not outlive what it refers to.
class Body {
 public:
  template <class F>
    requires(!std::is_same_v<F, Body> && std::is_invocable_r_v<Value, const F&, Arguments>)
  Body(const F& function)
      : object_(&function), call_([](const void* object, Arguments arguments) -> Value {
          return (*static_cast<const F*>(object))(arguments);
        }) {}

  Value operator()(Arguments arguments) const { return call_(object_, arguments); }

 private:
  const void* object_;
  Value (*call_)(const void*, Arguments);
};

}  // namespace ricci::detail
