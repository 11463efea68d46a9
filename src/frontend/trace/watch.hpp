// The Values that a run of a function has made and that still exist.
#pragma once

#include <optional>
#include <vector>

#include "frontend/trace/types.hpp"

namespace ricci::trace {

/// Lists the Values that this thread makes while it lives. Watchers nest.
class Watcher {
 public:
  Watcher();
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;
  ~Watcher();

  /// Oldest first, so that at one place in a function the same variable has the same position on every path.
  std::vector<Value*> values() const;
  /// Tells apart the places in the code that it is called from, by the calls between them and the watcher's maker.
  Digest call_site() const;

  /// Runs the function so that `host_state` can read its frames: dead Values and the stack below are zeroed as it goes.
  Value run_readably(FunctionRef<Value()> function);
  /// Of the frames from `bottom` up to that run: see host_state.hpp.
  std::optional<Digest> host_state(const void* bottom) const;
  /// For the end of any call that such a function makes to the tracer.
  static void clear_leftovers();

 private:
  friend class detail::Watch;
  static void add(detail::Watch& watch);
  static void remove(detail::Watch& watch);

  std::vector<detail::Watch*> watched_;
  Watcher* outer_;
  Setting<bool> watching_;
  const void* frame_;
  /// Null outside `run_readably`.
  const void* top_ = nullptr;
  /// Sorted.
  std::vector<const Value*> dead_;
};

}  // namespace ricci::trace
