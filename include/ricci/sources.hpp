// Sources, and the transducers that turn one source into another: see docs/folds.md.
#pragma once

#include <ricci/detail/pipeline.hpp>
#include <ricci/function.hpp>
#include <ricci/value_of.hpp>

namespace ricci {

/// A sequence that is computed only when it is folded. `T` is what a generic lambda is handed for each element: a
/// Value, a ValueOf, a Subarray, or a tuple or aggregate of them.
template <class T>
class Source {
 public:
  using Element = T;
  explicit Source(detail::pipeline::Sequence sequence) : sequence_(std::move(sequence)) {}
  const detail::pipeline::Sequence& detail_sequence() const { return sequence_; }

 private:
  detail::pipeline::Sequence sequence_;
};

/// Makes one source from another. `source | transducer` applies it, and `first | second` composes two.
template <class Apply>
struct Transducer {
  Apply apply;
};
template <class Apply>
Transducer(Apply) -> Transducer<Apply>;

/// An axis that is named as such, so that it cannot be taken for a start value.
struct Axis {
  std::int64_t index = 0;
};
constexpr Axis axis(std::int64_t index) { return {index}; }

namespace detail {

inline Source<Value> as_source(const Array& array) { return Source<Value>(pipeline::elements(array)); }
inline Source<Value> as_source(const Subarray& array) { return Source<Value>(pipeline::elements(array)); }
template <class T>
const Source<T>& as_source(const Source<T>& source) {
  return source;
}

template <class S>
using ItemOf = typename std::remove_cvref_t<decltype(as_source(std::declval<const S&>()))>::Element;
template <class S>
concept SourceLike = requires(const S& source) { detail::as_source(source); };

template <class S>
pipeline::Sequence sequence_of(const S& source) {
  return as_source(source).detail_sequence();
}

template <class F>
concept DeclaresParameters = requires(F function) { std::function(function); };

template <class F, class Tuple>
constexpr bool takes_parts() {
  if constexpr (TupleLike<Tuple>) {
    if constexpr (std::tuple_size_v<Tuple> > 1) {
      return with_part_types<Tuple>(
          [](auto... part) { return std::is_invocable_v<F&, typename decltype(part)::type&...>; });
    }
  }
  return false;
}

/// An element has no value while a function is traced, so it cannot be passed as a C++ number.
template <class... Parameters>
void require_traced_parameters(std::type_identity<std::tuple<Parameters...>>) {
  static_assert(
      !((Arithmetic<Parameters> || ComplexLike<Parameters>) || ...),
      "a function given to a fold is traced, so its parameters cannot be C++ numbers: declare them as auto or "
      "ri::Value. For a function `float f(float)`, make it a template and pass [](auto v) { return f(v); }");
}

/// A tuple of the arguments for a packed element: its parts if `F` has several parameters, and otherwise the whole.
template <class Element, class F>
auto arguments_for(const Value& element) {
  if constexpr (DeclaresParameters<F>) {
    using Parameters = typename decltype(parameter_types<F>())::type;
    require_traced_parameters(parameter_types<F>());
    if constexpr (std::tuple_size_v<Parameters> == 1) {
      return Parameters(unpack<std::tuple_element_t<0, Parameters>>(element));
    } else {
      return unpack<Parameters>(element);
    }
  } else if constexpr (takes_parts<F, Element>()) {
    return unpack<Element>(element);
  } else if constexpr (std::is_invocable_v<F&, Element&>) {
    return std::tuple<Element>(unpack<Element>(element));
  } else {
    static_assert(Traceable<F>, "this function takes neither an element of the source nor its parts");
    return unpack<typename decltype(parameter_types<F>())::type>(element);
  }
}

/// Passes each argument as `F` declares it, by reference or as a temporary.
template <class Result, class... Parameters, class F, class Tuple>
auto pass_as_declared(std::function<Result(Parameters...)>*, F& function, Tuple& arguments) {
  const auto call = [&](auto&... argument) {
    return function(
        static_cast<std::conditional_t<std::is_rvalue_reference_v<Parameters>, Parameters, decltype(argument)>>(
            argument)...);
  };
  return std::apply(call, arguments);
}

template <class F, class Tuple>
auto call_with(F& function, Tuple& arguments) {
  if constexpr (DeclaresParameters<F>) {
    return pass_as_declared(static_cast<decltype(std::function(function))*>(nullptr), function, arguments);
  } else {
    if constexpr (!std::is_same_v<std::remove_const_t<F>, Function>) trace_as_template();
    return std::apply(function, arguments);
  }
}

/// Calls `function` on a packed element. After a function that follows C++'s types, its result does too.
template <class Element, class F>
auto call_on(F& function, const Value& element) {
  auto arguments = arguments_for<Element, F>(element);
  if constexpr (HoldsTyped<decltype(arguments)>) {
    return call_and_lift([&] { return call_with(function, arguments); });
  } else {
    return call_with(function, arguments);
  }
}

/// What the next function is handed for a result of this C++ type.
template <class Result>
using ElementFor = std::conditional_t<HoldsTyped<Result>, Result, Traced<Result>>;

template <class Element, class F>
using ResultOn = decltype(call_on<Element>(std::declval<F&>(), Value()));

template <class Element, class F>
pipeline::Mapping mapping(F function) {
  return [function = std::move(function)](const Value& element) mutable {
    require_repeatable(&repeats<F>);
    return pack(call_on<Element>(function, element));
  };
}

/// A transducer that takes no argument, so that `()` may be left off.
template <class Apply>
struct PlainTransducer : Transducer<Apply> {
  constexpr Transducer<Apply> operator()() const { return *this; }
};

struct Adjacent {
  template <class T>
  auto operator()(const Source<T>& source) const {
    return Source<std::tuple<T, T>>(pipeline::windows(source.detail_sequence(), 2, 1));
  }
};

struct Dedupe {
  template <class T>
  auto operator()(const Source<T>& source) const {
    return Source<T>(pipeline::dedupe(source.detail_sequence()));
  }
};

}  // namespace detail

template <detail::SourceLike S, class Apply>
auto operator|(const S& source, const Transducer<Apply>& transducer) {
  return transducer.apply(detail::as_source(source));
}

template <class First, class Second>
auto operator|(const Transducer<First>& first, const Transducer<Second>& second) {
  return Transducer{[first, second](const auto& source) { return second.apply(first.apply(source)); }};
}

/// The integers `start`, `start + step`, … before `stop`.
inline Source<Value> iota(const Value& start, const Value& stop, const Value& step = 1) {
  return Source<Value>(detail::pipeline::iota(start, stop, step));
}
inline Source<Value> iota(const Value& count) { return iota(0, count); }

/// Tuples of the elements at one position. The lengths must be equal.
template <detail::SourceLike... S>
auto zip(const S&... sources) {
  return Source<std::tuple<detail::ItemOf<S>...>>(detail::pipeline::zip({detail::sequence_of(sources)...}));
}

/// Every tuple of one element from each source; the last varies fastest.
template <detail::SourceLike... S>
auto cartesian_product(const S&... sources) {
  return Source<std::tuple<detail::ItemOf<S>...>>(
      detail::pipeline::cartesian_product({detail::sequence_of(sources)...}));
}

/// Tuples (count from 0, element).
template <detail::SourceLike S>
auto enumerate(const S& source) {
  return Source<std::tuple<Value, detail::ItemOf<S>>>(detail::pipeline::enumerate(detail::sequence_of(source)));
}

/// The subscripts of each element, origins included, as a fixed array: `a(index)` reads the element, and `index[k]` is
/// one subscript. The position that `findmax` and its like give for such a source is an index too.
template <class A>
  requires std::is_constructible_v<Subarray, const A&>
Source<Value> indices(const A& array) {
  return Source<Value>(detail::pipeline::indices(array.shape(), array.origin()));
}

/// A Subarray for each index of one axis: by default, the rows.
template <class A>
  requires std::is_constructible_v<Subarray, const A&>
Source<Subarray> slices(const A& array, std::size_t along = 0) {
  return Source<Subarray>(detail::pipeline::slices(Subarray(array), along));
}
template <class A>
  requires std::is_constructible_v<Subarray, const A&>
Source<Subarray> slices(const A& array, Axis along) {
  return slices(array, static_cast<std::size_t>(along.index));
}

template <class F>
auto map(F function) {
  return Transducer{[function = std::move(function)]<class T>(const Source<T>& source) {
    return Source<detail::ElementFor<detail::ResultOn<T, F>>>(
        detail::pipeline::map(source.detail_sequence(), detail::mapping<T>(function)));
  }};
}

/// What follows it never sees an element that it drops.
template <class F>
auto filter(F predicate) {
  return Transducer{[predicate = std::move(predicate)]<class T>(const Source<T>& source) {
    return Source<T>(detail::pipeline::filter(source.detail_sequence(), detail::mapping<T>(predicate)));
  }};
}

/// Joins the sources that `function` gives. Their lengths may depend on data.
template <class F>
auto flat_map(F function) {
  return Transducer{[function = std::move(function)]<class T>(const Source<T>& source) {
    auto inner = [callable = function](const Value& element) mutable {
      return detail::sequence_of(detail::call_on<T>(callable, element));
    };
    return Source<detail::ItemOf<detail::ResultOn<T, F>>>(
        detail::pipeline::flat_map(source.detail_sequence(), std::move(inner)));
  }};
}

/// The first `count` elements, or as many as there are.
inline auto take(const Value& count) {
  return Transducer{[count]<class T>(const Source<T>& source) {
    return Source<T>(detail::pipeline::take(source.detail_sequence(), count));
  }};
}

inline auto drop(const Value& count) {
  return Transducer{[count]<class T>(const Source<T>& source) {
    return Source<T>(detail::pipeline::drop(source.detail_sequence(), count));
  }};
}

template <class F>
auto take_while(F predicate) {
  return Transducer{[predicate = std::move(predicate)]<class T>(const Source<T>& source) {
    return Source<T>(detail::pipeline::take_while(source.detail_sequence(), detail::mapping<T>(predicate)));
  }};
}

template <class F>
auto drop_while(F predicate) {
  return Transducer{[predicate = std::move(predicate)]<class T>(const Source<T>& source) {
    return Source<T>(detail::pipeline::drop_while(source.detail_sequence(), detail::mapping<T>(predicate)));
  }};
}

/// Every `step`-th element, from the first.
inline auto stride(std::int64_t step) {
  return Transducer{[step]<class T>(const Source<T>& source) {
    return Source<T>(detail::pipeline::stride(source.detail_sequence(), step));
  }};
}

/// A std::array of `width` elements in a row, starting at every `step`-th. A window that would run short is left out.
template <std::size_t width>
auto windows(std::int64_t step = 1) {
  return Transducer{[step]<class T>(const Source<T>& source) {
    return Source<std::array<T, width>>(detail::pipeline::windows(source.detail_sequence(), width, step));
  }};
}

// A transducer is not called as the standard library's algorithms are.
#define RICCI_REFUSE_SOURCE(name)                                                                            \
  template <class A, class B>                                                                                \
    requires(detail::SourceLike<A> || detail::SourceLike<B>)                                                 \
  Source<Value> name(const A&, const B&) {                                                                   \
    static_assert(sizeof(A) == 0, #name " takes only the function: write source | ri::" #name "(function)"); \
    return iota(0);                                                                                          \
  }
RICCI_REFUSE_SOURCE(map)
RICCI_REFUSE_SOURCE(filter)
#undef RICCI_REFUSE_SOURCE

// With types, as in `map<float>(f)`, each traces its function by C++'s own rules: see `typed`.
#define RICCI_TYPED_TRANSDUCER(name)                            \
  template <class T, class... More, class F>                    \
  auto name(F function) {                                       \
    return ricci::name(typed<T, More...>(std::move(function))); \
  }
RICCI_TYPED_TRANSDUCER(map)
RICCI_TYPED_TRANSDUCER(filter)
RICCI_TYPED_TRANSDUCER(flat_map)
RICCI_TYPED_TRANSDUCER(take_while)
RICCI_TYPED_TRANSDUCER(drop_while)
#undef RICCI_TYPED_TRANSDUCER

/// Tuples (element, next element).
inline constexpr detail::PlainTransducer<detail::Adjacent> adjacent{};
/// Drops each element that equals the one before it.
inline constexpr detail::PlainTransducer<detail::Dedupe> dedupe{};

}  // namespace ricci
