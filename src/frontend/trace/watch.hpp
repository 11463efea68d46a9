// The Values that a run of a function has made and that still exist.
#pragma once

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

 private:
  friend class detail::Watch;

  std::vector<detail::Watch*> watched_;
  Watcher* outer_;
  Setting<bool> watching_;
  const void* frame_;
};

}  // namespace ricci::trace
