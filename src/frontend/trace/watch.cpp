#include "frontend/trace/watch.hpp"

#include <unwind.h>

#include <algorithm>
#include <cstddef>

constinit thread_local bool ricci::detail::watches_values = false;

namespace ricci::trace {
namespace {

thread_local Watcher* innermost_watcher = nullptr;

struct StackWalk {
  std::uintptr_t end;
  Digest calls{};
  /// The outermost call is the watcher's own affair, so each is mixed in only once another follows it.
  std::uintptr_t last = 0;
};

_Unwind_Reason_Code visit_frame(_Unwind_Context* frame, void* state) {
  StackWalk& walk = *static_cast<StackWalk*>(state);
  if (_Unwind_GetCFA(frame) > walk.end) return _URC_END_OF_STACK;
  walk.calls.mix(std::exchange(walk.last, _Unwind_GetIP(frame)));
  return _URC_NO_REASON;
}

}  // namespace

// Its own frame tells where its maker's ends.
[[gnu::noinline]] Watcher::Watcher()
    : outer_(std::exchange(innermost_watcher, this)),
      watching_(detail::watches_values, true),
      frame_(__builtin_dwarf_cfa()) {}

Watcher::~Watcher() { innermost_watcher = outer_; }

std::vector<Value*> Watcher::values() const {
  std::vector<Value*> all;
  all.reserve(watched_.size());
  for (detail::Watch* const watch : watched_) all.push_back(&Value::detail_owner(*watch));
  return all;
}

Digest Watcher::call_site() const {
  StackWalk walk{reinterpret_cast<std::uintptr_t>(frame_)};
  _Unwind_Backtrace(visit_frame, &walk);
  return walk.calls;
}

}  // namespace ricci::trace

namespace ricci {

void detail::Watch::begin() {
  trace::innermost_watcher->watched_.push_back(this);
  is_listed_ = true;
}

void detail::Watch::end() noexcept {
  for (trace::Watcher* watcher = trace::innermost_watcher; watcher != nullptr; watcher = watcher->outer_) {
    std::vector<Watch*>& watched = watcher->watched_;
    const auto found = std::find(watched.rbegin(), watched.rend(), this);
    if (found == watched.rend()) continue;
    watched.erase(std::prev(found.base()));
    return;
  }
}

Value& Value::detail_owner(detail::Watch& watch) {
  return *reinterpret_cast<Value*>(reinterpret_cast<std::byte*>(&watch) - offsetof(Value, watch_));
}

}  // namespace ricci
