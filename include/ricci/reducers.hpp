// The reducers that folds know, and how any other associative function becomes one.
#pragma once

#include <ricci/sources.hpp>

namespace ricci {
namespace detail {

struct NamedReducer {
  std::string name;
};

template <class... Reducers>
struct Tee {
  std::tuple<Reducers...> reducers;
};

struct BuiltinReducer {
  const char* name;
  Operator op;
  bool logical = false;

  Value operator()(const Value& a, const Value& b) const {
    return logical ? apply(op, a != 0, b != 0) : apply(op, a, b);
  }
};

template <class T>
concept InitLike = !std::is_same_v<T, Options> && !std::is_same_v<T, Axis>;

/// `init` must outlive the result.
template <class T>
pipeline::Init make_init(const T& init) {
  if constexpr (std::is_same_v<T, Array>) {
    return [&init] { return init(); };
  } else {
    return [&init] { return pack(init); };
  }
}

/// The C++ type that an operation is handed: the element's, unless only the start value has one. A state may grow wider
/// than the elements, so it is made of Values.
template <class Element, class Init>
using StateOf = std::conditional_t<std::is_same_v<Traced<Element>, Value> && !std::is_same_v<Init, Array>, Traced<Init>,
                                   Traced<Element>>;

/// `Result` is the C++ type of what it gives. `op` must outlive the result of `erase`.
template <class State, class Op>
struct ReducerTraits {
  static auto combine(Op& op, Arguments pair) {
    if constexpr (DeclaresParameters<Op>) {
      using Parameters = typename decltype(parameter_types<Op>())::type;
      static_assert(std::tuple_size_v<Parameters> == 2, "a reducer takes two arguments");
      require_traced_parameters(parameter_types<Op>());
      return op(unpack<std::tuple_element_t<0, Parameters>>(pair[0]),
                unpack<std::tuple_element_t<1, Parameters>>(pair[1]));
    } else {
      State left = unpack<State>(pair[0]), right = unpack<State>(pair[1]);
      return op(left, right);
    }
  }
  using Result = Traced<decltype(combine(std::declval<Op&>(), {}))>;
  static pipeline::Reducer erase(Op& op) {
    return {.operation = [&op](Arguments pair) { return pack(combine(op, pair)); }};
  }
};

template <class State, class Op>
  requires std::is_same_v<Op, BuiltinReducer> || std::is_same_v<Op, NamedReducer>
struct ReducerTraits<State, Op> {
  using Result = State;
  static pipeline::Reducer erase(const Op& op) { return {.name = op.name}; }
};

template <class Element, class Init, class Op>
struct Reducing : ReducerTraits<StateOf<Element, Init>, Op> {};

template <class Element, class Init, class... Ops>
struct Reducing<Element, Init, Tee<Ops...>> {
  using Result = std::tuple<typename Reducing<Element, Value, Ops>::Result...>;
  static pipeline::Reducer erase(Tee<Ops...>& tee) {
    return std::apply([](Ops&... op) { return pipeline::Reducer{.parts{Reducing<Element, Value, Ops>::erase(op)...}}; },
                      tee.reducers);
  }
};

/// A result for elements of the C++ type `T`: one `Leaf`, or a std::tuple of results for a tuple or aggregate.
template <class T, class Leaf>
auto split(Folded whole) {
  if constexpr (!DualLike<T> && (TupleLike<T> || std::is_aggregate_v<T>)) {
    return [&]<std::size_t... k>(std::index_sequence<k...>) {
      return std::make_tuple(
          split<std::tuple_element_t<k, TupleOf<T>>, Leaf>(pipeline::part(whole, k, sizeof...(k)))...);
    }(std::make_index_sequence<std::tuple_size_v<TupleOf<T>>>{});
  } else {
    return Leaf(std::move(whole));
  }
}

template <class T>
auto split_array(Array whole) {
  return split<T, Array>(Folded(std::move(whole)));
}

}  // namespace detail

inline constexpr detail::BuiltinReducer plus{"sum", detail::Operator::add},
    multiplies{"prod", detail::Operator::multiply}, minimum{"min", detail::Operator::min},
    maximum{"max", detail::Operator::max}, bit_and{"&", detail::Operator::bit_and},
    bit_or{"|", detail::Operator::bit_or}, logical_and{"all", detail::Operator::bit_and, true},
    logical_or{"any", detail::Operator::bit_or, true};

/// A reducer that has a name in the notation, such as "logsumexp" or one given to `register_reducer`.
inline detail::NamedReducer reducer(std::string name) { return {std::move(name)}; }

/// Several reducers over the same elements. The result is a tuple, as is a start value.
template <class... Reducers>
detail::Tee<Reducers...> tee(Reducers... reducers) {
  return {{std::move(reducers)...}};
}

}  // namespace ricci
