// Loops whose length depends on data. With host numbers they are plain loops.
#pragma once

#include <ricci/detail/pack.hpp>
#include <ricci/value.hpp>

namespace ricci {
namespace detail {

/// The callables take (state).
Value trace_while(const Value& start, Body keep_going, Body step);
/// `step` takes (index, state).
Value trace_for(const Value& low, const Value& high, const Value& start, Body step);

/// Passes the state whole if `function` takes it so, and otherwise spread over its parameters.
template <class F, class State, class... Leading>
constexpr auto call_with_state(F& function, State state, Leading... leading) {
  if constexpr (std::is_invocable_v<F&, Leading&..., State&>) {
    return function(leading..., state);
  } else {
    return std::apply([&](auto... part) { return function(leading..., part...); }, as_tuple(state));
  }
}

template <class F, class State, class... Leading>
concept GivesValues = holds_value<decltype(call_with_state(std::declval<F&>(), std::declval<State>(), Leading{}...))>();

}  // namespace detail

/// `state = start; while (keep_going(state)) state = step(state);`, giving the last state. A state is a number or a
/// tuple or aggregate of them; weak numbers in `start` take the types that `step` gives them.
template <class State, class KeepGoing, class Step>
constexpr auto while_loop(State start, KeepGoing keep_going, Step step) {
  if constexpr (requires {
                  requires detail::holds_value<State>() || detail::GivesValues<KeepGoing, State> ||
                               detail::GivesValues<Step, State>;
                }) {
    using Traced = detail::Traced<State>;
    const auto on_state = [](auto& function) {
      return [&function](detail::Arguments state) {
        return detail::pack(detail::call_with_state(function, detail::unpack<Traced>(state[0])));
      };
    };
    return detail::unpack<Traced>(detail::trace_while(detail::pack(start), on_state(keep_going), on_state(step)));
  } else {
    decltype(detail::call_with_state(step, start)) state = start;
    while (detail::call_with_state(keep_going, state)) state = detail::call_with_state(step, state);
    return state;
  }
}

/// `state = start; for (i = low; i < high; ++i) state = step(i, state);`, giving the last state.
template <class Low, class High, class State, class Step>
constexpr auto for_loop(Low low, High high, State start, Step step) {
  if constexpr (requires {
                  requires detail::holds_value<std::tuple<Low, High, State>>() ||
                               detail::GivesValues<Step, State, High>;
                }) {
    using Traced = detail::Traced<State>;
    const auto body = [&step](detail::Arguments given) {
      return detail::pack(detail::call_with_state(step, detail::unpack<Traced>(given[1]), given[0]));
    };
    return detail::unpack<Traced>(detail::trace_for(low, high, detail::pack(start), body));
  } else {
    using Index = std::make_signed_t<std::common_type_t<Low, High>>;
    decltype(detail::call_with_state(step, start, Index{})) state = start;
    for (auto i = static_cast<Index>(low); i < static_cast<Index>(high); ++i)
      state = detail::call_with_state(step, state, i);
    return state;
  }
}

/// A loop with no state, for a `body(i)` that stores.
template <class Body>
void for_loop(const Value& low, const Value& high, Body body) {
  detail::trace_for(low, high, detail::make_tuple_value({}), [&body](detail::Arguments given) {
    body(given[0]);
    return given[1];
  });
}

}  // namespace ricci
