// Where the time goes, kernel by kernel: see docs/profiling.md.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <ricci/device.hpp>

namespace ricci {

struct Profile {
  /// All the runs of one kernel.
  struct Entry {
    Device device;
    /// Those whose work it does, in the program's order.
    std::vector<std::string> statements;
    std::string schedule;
    std::int64_t runs = 0;
    /// Totals. The time is measured; bytes and operations are estimated from the kernel's formula.
    double seconds = 0, bytes = 0, operations = 0;
    /// The greater of its two rates, as a fraction of what the device can reach; 0 if that is unknown.
    double share_of_limit = 0;
    /// Whether that rate is the one of bytes.
    bool bound_by_memory = true;
  };

  /// In the order in which they first ran.
  std::vector<Entry> kernels;
};

/// A table with a row for each kernel.
std::string to_string(const Profile& profile);

/// Times every kernel that any thread runs from now until `stop`. Meanwhile calls wait for the GPU.
class Profiler {
 public:
  Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  ~Profiler();

  /// The first use on a device also measures that device's limits.
  Profile stop();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Calls `work` once, under a Profiler.
Profile profile(const std::function<void()>& work);

}  // namespace ricci
