// GPU memory as other libraries need it, to move it between processes. The CUDA back end defines these.
#pragma once

#include <ricci/array.hpp>

#include "base/function_ref.hpp"

namespace ricci::backend {

inline constexpr std::size_t staging_bytes = 2 << 20;

/// Page-locked host memory, which a GPU copies at full speed; or GPU memory from outside the stream-ordered pool, since
/// the pool's cannot be mapped into another process.
enum class Staging : std::uint8_t { pinned_host, device };

/// A block of `staging_bytes` for copies to and from `gpu`. Blocks are slow to make, so they are reused.
std::shared_ptr<void> borrow_staging(Device gpu, Staging kind);

/// Runs `work` with the GPU's context current on this thread, as a library that is given its addresses expects.
void with_current_gpu(Device gpu, FunctionRef<void()> work);

}  // namespace ricci::backend
