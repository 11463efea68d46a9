// Profilers, and the limits that they compare kernels with. A limit is measured rather than looked up: it is the best
// rate of a long stream through memory, or of a large matrix product.
#include <ricci/profile.hpp>

#include <algorithm>
#include <atomic>
#include <list>

#include <ricci/create.hpp>
#include <ricci/kernel.hpp>

#include "base/fail.hpp"
#include "base/fork.hpp"
#include "runtime/kernel_timer.hpp"

namespace ricci {
namespace {

using runtime::Timing;
using Timings = std::vector<Timing>;

struct Profiling {
  Mutex mutex;
  std::list<Timings*> listeners;
  /// By device, and by type of arithmetic, or `record` for bytes.
  std::map<std::pair<std::string, DType>, double> limits;
};

Profiling& profiling() {
  return made_once([] { return Profiling(); });
}

std::atomic<int> running_profilers{0};
/// While this thread measures a limit, its kernels go here and into no profile.
thread_local Timings* measurements = nullptr;

void add_timing(Timings& timings, const Timing& timing) {
  const Profile::Entry& more = timing.entry;
  const auto same = std::ranges::find_if(timings, [&](const Timing& other) {
    const Profile::Entry& known = other.entry;
    return known.device == more.device && known.statements == more.statements && known.schedule == more.schedule &&
           known.bytes * static_cast<double>(more.runs) == more.bytes * static_cast<double>(known.runs);
  });
  if (same == timings.end()) return timings.push_back(timing);
  same->entry.runs += more.runs;
  same->entry.seconds += more.seconds;
  same->entry.bytes += more.bytes;
  same->entry.operations += more.operations;
}

/// `amount` for each second of the fastest of a few runs.
double best_rate(std::string_view text, const Arguments& arguments, double amount) {
  constexpr int runs = 4;
  struct Measuring {
    Measuring() { measurements = &timings, ++running_profilers; }
    ~Measuring() { measurements = nullptr, --running_profilers; }
    Timings timings;
  };
  const Kernel kernel(text);
  double best = 0;
  for (int k = 0; k < runs; ++k) {
    const Measuring measuring;
    kernel.run(arguments);
    double seconds = 0;
    for (const Timing& timing : measuring.timings) seconds += timing.entry.seconds;
    if (seconds > 0) best = std::max(best, amount / seconds);
  }
  return best;
}

Array filled(const Shape& shape, DType type, Device device) {
  return full(shape, array<float>({}, {0.5F}).astype(type), device);
}

double measure_limit(Device device, DType arithmetic) {
  if (arithmetic == DType::record) {
    // Larger than most caches.
    const Array x = filled({device.is_host() ? 64 << 20 : 128 << 20}, float32, device);
    const auto bytes = static_cast<double>(x.size()) * sizeof(float);
    return std::max(best_rate("s := x[i]", {{"x", x}}, bytes), best_rate("x[i] = -x[i]", {{"x", x}}, 2 * bytes));
  }
  const std::int64_t side = device.is_host() ? 1536 : 4096;
  const Array matrix = filled({side, side}, arithmetic, device);
  return best_rate("C[i,j] := A[i,k] * B[k,j]", {{"A", matrix}, {"B", matrix}},
                   2 * static_cast<double>(side * side * side));
}

/// 0 if it is unknown.
double limit_of(Device device, DType arithmetic) {
  if (device == reference()) return 0;
  const std::pair key(to_string(device), arithmetic);
  if (const std::lock_guard lock(profiling().mutex); profiling().limits.contains(key)) return profiling().limits[key];
  double limit = 0;
  try {
    limit = measure_limit(device, arithmetic);
  } catch (const Error& error) {
    // The times are still of use where no memory is left to measure with.
    if (error.kind() != ErrorKind::limit) throw;
    return 0;
  }
  const std::lock_guard lock(profiling().mutex);
  return profiling().limits[key] = limit;
}

Profile::Entry with_share(const Timing& timing) {
  Profile::Entry entry = timing.entry;
  const auto share = [&](double amount, DType arithmetic) {
    const double limit = limit_of(entry.device, arithmetic);
    return limit > 0 && entry.seconds > 0 ? amount / entry.seconds / limit : 0;
  };
  const double of_memory = share(entry.bytes, DType::record);
  // Every device does more than one operation in the time that a byte takes.
  const double of_arithmetic = entry.operations > entry.bytes ? share(entry.operations, timing.arithmetic) : 0;
  entry.share_of_limit = std::max(of_memory, of_arithmetic);
  entry.bound_by_memory = of_memory >= of_arithmetic;
  return entry;
}

std::string duration_text(double seconds) {
  return seconds < 1e-3 ? fmt::format("{:.1f} µs", seconds * 1e6)
         : seconds < 1  ? fmt::format("{:.2f} ms", seconds * 1e3)
                        : fmt::format("{:.2f} s", seconds);
}

}  // namespace

bool runtime::is_profiling() { return running_profilers.load(std::memory_order_relaxed) != 0; }

void runtime::report_timing(const Timing& timing) {
  if (measurements != nullptr) return measurements->push_back(timing);
  const std::lock_guard lock(profiling().mutex);
  for (Timings* listener : profiling().listeners) add_timing(*listener, timing);
}

struct Profiler::State {
  void stop_listening() {
    const std::lock_guard lock(profiling().mutex);
    running_profilers -= static_cast<int>(profiling().listeners.remove(&timings));
  }
  Timings timings;
};

Profiler::Profiler() : state_(std::make_unique<State>()) {
  const std::lock_guard lock(profiling().mutex);
  profiling().listeners.push_back(&state_->timings);
  ++running_profilers;
}

Profiler::~Profiler() { state_->stop_listening(); }

Profile Profiler::stop() {
  state_->stop_listening();
  Profile result;
  for (const Timing& timing : state_->timings) result.kernels.push_back(with_share(timing));
  return result;
}

Profile profile(const std::function<void()>& work) {
  Profiler profiler;
  work();
  return profiler.stop();
}

std::string to_string(const Profile& profile) {
  std::string text;
  const auto add_row = [&](const auto&... cells) {
    text += fmt::format("{:>6} {:>10} {:>5} {:>8} {:>9}  {:<16} {}", cells...);
    text.resize(text.find_last_not_of(' ') + 1);
    text += '\n';
  };
  add_row("kernel", "time", "runs", "GB/s", "Gop/s", "share of limit", "statement");
  double total = 0;
  for (std::size_t k = 0; k < profile.kernels.size(); ++k) {
    const Profile::Entry& entry = profile.kernels[k];
    total += entry.seconds;
    const auto rate = [&](double amount) {
      return fmt::format("{:.1f}", amount / std::max(entry.seconds, 1e-9) / 1e9);
    };
    const std::string share = entry.share_of_limit == 0 ? "   -"
                                                        : fmt::format("{:3.0f}% {}", 100 * entry.share_of_limit,
                                                                      entry.bound_by_memory ? "memory" : "arithmetic");
    add_row(k + 1, duration_text(entry.seconds), entry.runs, rate(entry.bytes), rate(entry.operations), share,
            entry.statements.empty() ? entry.schedule : entry.statements[0]);
    for (std::size_t m = 1; m < entry.statements.size(); ++m) add_row("", "", "", "", "", "", entry.statements[m]);
  }
  add_row("total", duration_text(total), "", "", "", "", "");
  return text;
}

}  // namespace ricci
