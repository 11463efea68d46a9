// The CUDA back end as the runtime sees it. Nothing here touches CUDA before it is first needed.
#include "backend/backend.hpp"

#include "backend/cuda/driver/cublas.hpp"
#include "backend/cuda/driver/gpu.hpp"
#include "backend/cuda/driver/library.hpp"
#include "backend/cuda/driver/nvrtc.hpp"
#include "backend/cuda/executable.hpp"
#include "backend/cuda/math.hpp"
#include "backend/cuda/schedules/choose.hpp"
#include "backend/cuda/schedules/recurrence.hpp"
#include "backend/cuda/tensor/tiling.hpp"
#include "base/fail.hpp"
#include "schedule/choice.hpp"

namespace ricci::backend {
namespace cuda {
namespace {

// One line of the report: what `describe` found, or why it could not.
std::string report_line(std::string_view subject, FunctionRef<std::string()> describe) {
  try {
    return fmt::format("{}: {}\n", subject, describe());
  } catch (const Error& error) {
    return fmt::format("{}: {}\n", subject, error.message());
  }
}

class CudaBackend final : public Backend, public detail::Memory {
 public:
  int device_count() noexcept override { return working_driver() != nullptr ? driver().device_count : 0; }

  bool works(int index) noexcept override {
    try {
      architecture_for(inspect_gpu(index).chip.capability);
      return true;
    } catch (const std::exception&) {
      return false;  // `require` and `report` give the reason
    }
  }

  void require(Device device) override { architecture_for(Gpu::at(device.index()).info().chip.capability); }

  std::string report() override {
    std::string lines = report_line("cuda driver", [] { return "CUDA " + version_text(driver().version); });
    bool has_compiler = false;
    lines += report_line("cuda compiler", [&] {
      const CompilerInfo& info = compiler();
      has_compiler = true;
      return fmt::format("NVRTC {} ({})", version_text(info.version), info.path);
    });
    if (working_driver() == nullptr) return lines;
    lines += report_line("cuBLAS", [] {
      return !cublas_path().empty() ? cublas_path()
                                    : "not found, so matrix products use Ricci's own slower tiles; install the CUDA "
                                      "toolkit (for Python: pip install nvidia-cublas, or nvidia-cublas-cu12)";
    });
    for (int index = 0; index < driver().device_count; ++index) {
      lines += report_line(fmt::format("cuda:{}", index), [&] {
        const GpuInfo info = inspect_gpu(index);
        if (has_compiler) architecture_for(info.chip.capability);
        return fmt::format("{}, compute capability {}.{}, {} multiprocessors, {} MiB", info.name,
                           info.chip.capability / 10, info.chip.capability % 10, info.chip.multiprocessors,
                           info.memory >> 20);
      });
    }
    return lines;
  }

  detail::Memory& memory() override { return *this; }
  const Overrides& math() override { return device_math(); }
  schedule::Traits traits(Device device) const override {
    const Chip chip = working_driver() != nullptr ? Gpu::at(device.index()).info().chip : Chip();
    return {.optimises = true,
            .fuses_rows = true,
            .fuses_columns = true,
            .scatters_in_turn = false,
            .scatters_atomically = true,
            .has_fma = true,
            .accumulators = 64,
            .scans_in_turn = false,
            .most_scanned_points = 4096,
            .terms_in_a_piece = 1024,
            .tiles = [chip](const Chain& chain) { return tiles_chain(chain, chip); }};
  }

  std::unique_ptr<Executable> prepare(const ir::Program& program, const ir::Kernel& kernel, Device device,
                                      const Numerics& numerics) override {
    Gpu* const gpu = working_driver() != nullptr ? &Gpu::at(device.index()) : nullptr;
    return choose_schedule(program, kernel, gpu != nullptr ? gpu->info().chip : Chip(), gpu, numerics);
  }

  std::unique_ptr<Executable> prepare_loop(const ir::Program& program, const ir::Loop& loop, Device device,
                                           const Numerics& /*numerics*/) override {
    Gpu* const gpu = working_driver() != nullptr ? &Gpu::at(device.index()) : nullptr;
    const Chip chip = gpu != nullptr ? gpu->info().chip : Chip();
    std::optional<LaunchPlan> plan =
        schedule::attempt("recurrence", [&] { return plan_recurrence(program, loop, chip); });
    return plan ? make_executable(std::move(*plan), chip, gpu) : nullptr;
  }

  void submit(const Submission& submission) override { Gpu::at(submission.device.index()).submit(submission); }
  void synchronize(Device device) override { Gpu::at(device.index()).synchronize(); }

  std::shared_ptr<detail::Storage> allocate(Device device, std::size_t bytes, Stream stream) override {
    return Gpu::at(device.index()).allocate(bytes, stream);
  }

  void copy(Side to, Side from, std::size_t bytes, Stream stream) override {
    const bool between_gpus = !to.device.is_host() && !from.device.is_host() && to.device != from.device;
    if (between_gpus) synchronize(from.device);
    Gpu::at((to.device.is_host() ? from : to).device.index()).copy(to, from, bytes, stream);
  }
};

}  // namespace
}  // namespace cuda

Backend& cuda_backend() {
  static auto* const backend = new cuda::CudaBackend;
  return *backend;
}

}  // namespace ricci::backend
