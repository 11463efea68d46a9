// A function that calls folds, as a Kernel: see docs/folds.md.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include <ricci/detail/pipeline.hpp>
#include <ricci/kernel.hpp>

namespace ricci::detail {

template <class F>
concept GenericFunction = !requires(F function) { std::function(function); };

/// A tuple of the types that `F` declares; for a generic lambda, of as many Foldeds as it takes.
template <class F, class... Given>
auto fold_parameter_types() {
  if constexpr (!GenericFunction<F>) {
    return parameter_types<F>();
  } else if constexpr (std::is_invocable_v<const F&, Given&..., Folded&>) {
    return std::type_identity<std::tuple<Given..., Folded>>{};
  } else if constexpr (sizeof...(Given) + 1 < max_generic_arity) {
    return fold_parameter_types<F, Given..., Folded>();
  }
}

template <class T>
constexpr std::size_t count_results() {
  if constexpr (std::is_void_v<T>) {
    return 0;
  } else if constexpr (TupleLike<T>) {
    return with_part_types<T>([](auto... part) { return (count_results<typename decltype(part)::type>() + ... + 0); });
  } else {
    static_assert(std::is_base_of_v<Array, T>, "a Kernel's function returns what a fold gives, or a tuple of such");
    return 1;
  }
}

template <class T>
void list_results(const T& result, std::vector<Array>& list) {
  if constexpr (TupleLike<T>) {
    std::apply([&](const auto&... part) { (list_results(part, list), ...); }, result);
  } else if constexpr (std::is_base_of_v<Array, T>) {
    list.push_back(result);
  }
}

template <class T>
T fold_argument(const Folded& given) {
  if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
    return unpack<T>(given);
  } else if constexpr (std::is_base_of_v<Array, T>) {
    return given;
  } else {
    static_assert(std::is_base_of_v<Array, T>,
                  "a parameter of a Kernel's function is an ri::Array or an integer; declare any other number as "
                  "ri::Folded or auto, since its value changes from call to call");
    return T{};
  }
}

/// Any such function, with no C++ types left in it.
struct FoldFunction {
  /// An array comes as a placeholder, and so does a number, unless it is an integer that shapes the computation.
  std::function<std::vector<Array>(std::span<const Folded>)> call;
  /// For each parameter, whether the value of an integer shapes the computation.
  std::vector<bool> shaping;
  std::size_t result_count = 0;

  FoldFunction() = default;
  template <class F, class... Parameters>
  FoldFunction(F function, std::type_identity<std::tuple<Parameters...>>) : shaping{std::is_integral_v<Parameters>...} {
    using Result = std::remove_cvref_t<std::invoke_result_t<const F&, Parameters&...>>;
    result_count = count_results<Result>();
    call = [function = std::move(function)](std::span<const Folded> given) {
      [[maybe_unused]] const Folded* next = given.data();
      [[maybe_unused]] const auto take = [&]() -> const Folded& { return *next++; };
      std::tuple<Parameters...> arguments{fold_argument<Parameters>(take())...};
      std::vector<Array> results;
      if constexpr (std::is_void_v<Result>) {
        std::apply(function, arguments);
      } else {
        list_results(std::apply(function, arguments), results);
      }
      return results;
    };
  }
};

Kernel make_fold_kernel(const FoldFunction& function, const Signature& signature);

/// For a binding that finds a fold's arrays as it traces. While one lives, this thread's folds are recorded, not run.
class FoldRecorder {
 public:
  /// A length that depends on data is found at once, with `options`, from the arrays that `values` gives for the
  /// arguments so far.
  FoldRecorder(const Options& options, std::function<std::vector<Array>()> values);
  FoldRecorder(const FoldRecorder&) = delete;
  FoldRecorder& operator=(const FoldRecorder&) = delete;
  ~FoldRecorder();

  /// The placeholder to use in the folds for the next argument. A `weak` one is read as a host number is.
  Array add_argument(const Array& model, bool weak);
  /// Whether the folds hold only for the present values of their arguments.
  bool depends_on_values() const;
  /// Makes the host numbers that the functions captured the last arguments, so that one Kernel serves all their values.
  /// Gives the integers to pass, which hold their bits. No fold may follow.
  std::vector<std::int64_t> take_numbers();
  /// Its inputs are x0, x1 and so on, and its outputs are the results and then the inputs that it updates. The same
  /// folds give the same Kernel while it stays in use.
  Kernel finish(std::vector<Array> results);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

bool is_fold_placeholder(const Array& array);

}  // namespace ricci::detail

namespace ricci {

/// The Kernel that runs the folds which `function` calls on its parameters. The function is traced once for each
/// signature. By default the inputs are named x0, x1, … and the outputs y0, y1, …; an input that it stores to must be
/// named among the outputs.
template <class F>
Kernel fold_kernel(F function, const Signature& signature = {}) {
  return detail::make_fold_kernel(detail::FoldFunction(std::move(function), detail::fold_parameter_types<F>()),
                                  signature);
}

}  // namespace ricci
