#include "backend/timing.hpp"

#include "backend/cuda/driver/capture.hpp"

namespace ricci::backend {

std::optional<double> time_on_gpu(Stream stream, FunctionRef<void()> launch) {
  if (cuda::is_capturing(stream)) {
    launch();
    return std::nullopt;
  }
  const cuda::Driver& api = cuda::driver();
  const auto make_event = [&] {
    cuda::EventHandle event = nullptr;
    cuda::check(api.create_event(&event, 0), "making an event");
    return std::unique_ptr<cuda::CUevent_st, decltype(api.destroy_event)>(event, api.destroy_event);
  };
  const auto start = make_event(), end = make_event();
  const auto handle = static_cast<cuda::StreamHandle>(stream.handle());
  cuda::check(api.record_event(start.get(), handle), "timing a kernel");
  launch();
  cuda::check(api.record_event(end.get(), handle), "timing a kernel");
  cuda::check(api.synchronize_stream(handle), "running on the GPU");
  float milliseconds = 0;
  cuda::check(api.elapsed_time(&milliseconds, start.get(), end.get()), "timing a kernel");
  return milliseconds * 1e-3;
}

void read_from_gpu(Stream stream, const std::byte* from, std::span<std::byte> to) {
  const auto handle = static_cast<cuda::StreamHandle>(stream.handle());
  cuda::check(cuda::driver().copy(to.data(), from, to.size(), handle), "copying GPU memory");
  cuda::check(cuda::driver().synchronize_stream(handle), "copying GPU memory");
}

}  // namespace ricci::backend
