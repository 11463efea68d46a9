// The host's own variables, such as an `int` count, in a C++ function that has stopped at a branch.
//
// They lie in its frames on the stack, or in memory that those point to. The frames are read as plain words. Some of
// those are leftovers that nothing reads again, which can make two equal states look different, but never the reverse.
// So if every way out of every state that is seen has been run, no path can do anything new.
#pragma once

#include <array>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "frontend/trace/types.hpp"

namespace ricci::trace {

/// The stack between two addresses, but for the Values in it and the addresses of vectors of Values. Nothing if a Value
/// lies anywhere else, since the host's variables may lie beside it. `dead` has the sorted addresses of former Values.
std::optional<Digest> digest_frames(const void* bottom, const void* top, std::span<Value* const> values,
                                    std::span<const Value* const> dead);

/// Zeroes the stack below the caller, where a later frame would find the tracer's leftovers.
void clear_stack_below();

/// Takes the heap's free blocks. A run that holds other memory of its own then shows it by another address.
std::vector<std::unique_ptr<std::byte[]>> take_free_blocks();

/// The states that runs have met, and the answers that are still to be tried in each.
class HostStates {
 public:
  struct State {
    /// For false, and for true.
    std::array<bool, 2> is_untried{};
    /// The choices of a run that came here and was free to go either way.
    std::optional<std::vector<bool>> route{};
  };

  /// `ways` says which answers lead anywhere. `route` is null if earlier decisions leave this run no choice.
  State& meet(const Digest& key, std::array<bool, 2> ways, const std::vector<bool>* route);
  void note_tried(State& state, bool answer);

  std::size_t size() const { return states_.size(); }
  bool are_all_tried() const { return untried_ == 0; }
  /// Leads to a state that has an untried answer; null if no such route is known.
  const std::vector<bool>* next_route();

 private:
  std::unordered_map<Digest, State, Digest::Hash> states_;
  std::deque<const State*> pending_;
  std::size_t untried_ = 0;
};

}  // namespace ricci::trace
