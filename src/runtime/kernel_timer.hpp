// How a plan's kernels reach the profilers that are running.
#pragma once

#include <map>

#include <ricci/profile.hpp>

#include "backend/backend.hpp"
#include "runtime/workload.hpp"

namespace ricci::runtime {

/// A kernel's entry, and the type that sets how fast the device can do its arithmetic.
struct Timing {
  Profile::Entry entry;
  DType arithmetic = float32;
};

bool is_profiling();
void report_timing(const Timing& timing);

/// Times the kernels of one run of a plan.
class KernelTimer {
 public:
  KernelTimer(const ir::Program& program, Device device) : program_(program), device_(device) {}

  /// `executable` does the work of the program's kernels `first` up to `last`.
  void run(const backend::Executable& executable, std::size_t first, std::size_t last, const backend::Launch& launch);
  void report() const;

 private:
  struct Tally {
    const backend::Executable* executable = nullptr;
    std::size_t last = 0;
    std::int64_t runs = 0;
    double seconds = 0;
    Workload workload;
  };

  const ir::Program& program_;
  Device device_;
  std::map<std::size_t, Tally> tallies_;  // by their first kernels
};

}  // namespace ricci::runtime
