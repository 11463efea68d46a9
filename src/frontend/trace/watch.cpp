#include "frontend/trace/watch.hpp"

#include <unwind.h>

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "frontend/trace/host_state.hpp"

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

[[gnu::noinline]] const void* callers_stack_pointer() { return __builtin_dwarf_cfa(); }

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

[[gnu::noinline]] Value Watcher::run_readably(FunctionRef<Value()> function) {
  const Setting reading(top_, callers_stack_pointer());
  clear_stack_below();
  return function();
}

std::optional<Digest> Watcher::host_state(const void* bottom) const {
  return digest_frames(bottom, top_, values(), dead_);
}

[[gnu::noinline]] void Watcher::add(detail::Watch& watch) { innermost_watcher->watched_.push_back(&watch); }

[[gnu::noinline]] void Watcher::remove(detail::Watch& watch) {
  for (Watcher* watcher = innermost_watcher; watcher != nullptr; watcher = watcher->outer_) {
    std::vector<detail::Watch*>& watched = watcher->watched_;
    const auto found = std::find(watched.rbegin(), watched.rend(), &watch);
    if (found == watched.rend()) continue;
    watched.erase(std::prev(found.base()));
    if (watcher->top_ == nullptr) return;
    Value* const owner = &Value::detail_owner(watch);
    std::vector<const Value*>& dead = watcher->dead_;
    const auto place = std::lower_bound(dead.begin(), dead.end(), owner, std::less{});
    if (place == dead.end() || *place != owner) dead.insert(place, owner);
    explicit_bzero(static_cast<void*>(owner), sizeof(Value));
    return;
  }
}

void Watcher::clear_leftovers() {
  if (innermost_watcher != nullptr && innermost_watcher->top_ != nullptr) clear_stack_below();
}

}  // namespace ricci::trace

namespace ricci {

// These two keep no frame of their own, which would not be cleared.

void detail::Watch::begin() {
  is_listed_ = true;
  trace::Watcher::add(*this);
  trace::Watcher::clear_leftovers();
}

void detail::Watch::end() noexcept {
  trace::Watcher::remove(*this);
  trace::Watcher::clear_leftovers();
}

Value& Value::detail_owner(detail::Watch& watch) {
  return *reinterpret_cast<Value*>(reinterpret_cast<std::byte*>(&watch) - offsetof(Value, watch_));
}

}  // namespace ricci
