#pragma once

namespace ricci {

/// This thread's one `T`, made on first use. Null once it has been destroyed, as it has by the time that the
/// destructors of a user's statics run.
template <class T>
T* per_thread() {
  thread_local bool ended = false;
  struct Holder {
    T value;
    ~Holder() { ended = true; }
  };
  if (ended) return nullptr;
  thread_local Holder holder;
  return &holder.value;
}

}  // namespace ricci
