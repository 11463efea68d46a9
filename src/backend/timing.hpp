// What a profile needs of a GPU. The CUDA back end defines these.
#pragma once

#include <optional>
#include <span>

#include <ricci/device.hpp>

#include "base/function_ref.hpp"

namespace ricci::backend {

/// Inside Backend::submit: waits for the work that `launch` queues on the stream, and gives its seconds. None while a
/// graph is being captured, since nothing runs then.
std::optional<double> time_on_gpu(Stream stream, FunctionRef<void()> launch);

/// Inside Backend::submit: fills `to` from the GPU's memory, after the work that is queued on the stream.
void read_from_gpu(Stream stream, const std::byte* from, std::span<std::byte> to);

}  // namespace ricci::backend
