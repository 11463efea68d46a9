// What the runtime asks of a back end.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include <ricci/options.hpp>

#include "array/memory.hpp"
#include "base/function_ref.hpp"
#include "ir/program.hpp"
#include "schedule/traits.hpp"

namespace ricci::backend {

/// Where kernels report a failed check. The first to claim `check` also writes `culprit`.
struct Status {
  std::uint64_t check = 0;  // 0, or 1 + the check's position
  std::int64_t culprit = 0;
};

/// The options that decide how a kernel may round, and so which schedules may serve it.
struct Numerics {
  bool deterministic = false;
  Precision precision = Precision::full;
};

/// One run of one kernel.
struct Launch {
  std::byte* const* slots = nullptr;  // each slot's first element
  const ir::Bits* scalars = nullptr;
  const std::int64_t* step = nullptr;  // the count of each Loop around the kernel, from the outermost
  Status* status = nullptr;            // as the device addresses it; null if the program has no checks
  const Options* options = nullptr;
  /// Null, or to be called on this thread with the fraction of a long kernel that is done. It may throw.
  const FunctionRef<void(double)>* progress = nullptr;
};

/// One kernel, scheduled for one set of shapes. Many threads may run it at once.
class Executable {
 public:
  virtual ~Executable() = default;
  /// Compiles, through the kernel cache; comes before `run`. For CUDA it works with no GPU present.
  virtual void compile() = 0;
  /// Queues the kernel, inside Backend::submit. Scratch memory is its own affair.
  virtual void run(const Launch& launch) const = 0;
  /// The schedule, in a line or two.
  virtual std::string schedule() const = 0;
  /// Remarks for `explain`, each a sentence, such as why a faster schedule was declined.
  virtual std::vector<std::string> notes() const { return {}; }
  /// How often one run launches, and how much scratch memory it holds meanwhile.
  virtual std::size_t launches() const { return 1; }
  virtual std::size_t scratch_bytes() const { return 0; }
  /// The generated code.
  virtual std::string code() const = 0;
};

/// All the launches of one call.
struct Submission {
  Device device;
  const Options& options;
  /// The memory that they touch.
  std::span<const std::shared_ptr<detail::Storage>* const> storages;
  /// Null if no kernel has a check.
  const std::shared_ptr<const std::vector<ir::CheckSite>>* checks;
  FunctionRef<void(Status*)> launch_all;
};

[[noreturn]] void throw_failed_check(const std::vector<ir::CheckSite>& checks, const Status& status);

class Backend {
 public:
  virtual ~Backend() = default;

  /// How many devices it has, and whether each can be used. Neither opens one.
  virtual int device_count() noexcept = 0;
  virtual bool works(int /*index*/) noexcept { return true; }
  /// Throws a `device` error with the cause and the remedy unless this one works.
  virtual void require(Device device) = 0;
  /// Its lines of `doctor()`.
  virtual std::string report() = 0;
  virtual detail::Memory& memory() = 0;

  /// How it computes the math library's elementary functions.
  virtual const Overrides& math() = 0;
  /// What the passes may count on.
  virtual schedule::Traits traits(Device /*device*/) const { return {}; }

  /// `kernel` has no calls left, and work to do. An intrinsic that the target lacks is a `device` error, here or in
  /// `compile`. The result must not refer to `program`, but may share its graph.
  virtual std::unique_ptr<Executable> prepare(const ir::Program& program, const ir::Kernel& kernel, Device device,
                                              const Numerics& numerics) = 0;

  /// The same for all the steps of one of the program's loops. Null if its kernels are better launched in turn.
  virtual std::unique_ptr<Executable> prepare_loop(const ir::Program& /*program*/, const ir::Loop& /*loop*/,
                                                   Device /*device*/, const Numerics& /*numerics*/) {
    return nullptr;
  }

  /// Runs `launch_all`, then waits and throws as far as the options and the storages demand. The default suits a back
  /// end whose launches finish before they return.
  virtual void submit(const Submission& submission);
  virtual void synchronize(Device /*device*/) {}
};

Backend& reference_backend();
Backend& cpu_backend();
Backend& cuda_backend();

}  // namespace ricci::backend
