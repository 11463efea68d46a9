// The time that a GPU takes over some work. The CUDA back end defines it.
#pragma once

#include <optional>

#include <ricci/device.hpp>

#include "base/function_ref.hpp"

namespace ricci::backend {

/// Inside Backend::submit: waits for the work that `launch` queues on the stream, and gives its seconds. None while a
/// graph is being captured, since nothing runs then.
std::optional<double> time_on_gpu(Stream stream, FunctionRef<void()> launch);

}  // namespace ricci::backend
