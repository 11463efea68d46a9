#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>
#include <vector>

namespace ricci {

/// A kind of device, which is what code is generated and overridden for.
enum class Target : std::uint8_t { reference, cpu, cuda };

/// Where an array lives, and so where work on it runs. Naming a device does not open it.
class Device {
 public:
  constexpr Device() = default;
  constexpr explicit Device(Target target, int index = 0) : target_(target), index_(index) {}

  constexpr Target target() const { return target_; }
  constexpr int index() const { return index_; }
  /// Whether its arrays are in memory that the host can read.
  constexpr bool is_host() const { return target_ != Target::cuda; }

  friend constexpr bool operator==(Device, Device) = default;

 private:
  Target target_ = Target::cpu;
  int index_ = 0;
};

constexpr Device cpu() { return Device(Target::cpu); }
constexpr Device cuda(int index = 0) { return Device(Target::cuda, index); }
/// A plain interpreter to check results against. It is slow, and never chosen for you.
constexpr Device reference() { return Device(Target::reference); }

/// A GPU if one works, else the CPU. The environment variable RICCI_DEVICE overrides it.
Device best_device() noexcept;
/// Every device that works here.
std::vector<Device> devices();
/// Reads "auto", "cpu", "cuda", "cuda:N" or "reference".
Device parse_device(std::string_view name);

/// Waits for the work queued on a device, and throws what its deferred checks found.
void synchronize(Device device);

/// What was found on this machine, and how to mend what was not.
std::string doctor();

std::string_view to_string(Target target);
std::string to_string(Device device);
std::ostream& operator<<(std::ostream& out, Target target);
std::ostream& operator<<(std::ostream& out, Device device);

/// A `cudaStream_t` or `CUstream` of the caller's. Null is CUDA's default stream.
class Stream {
 public:
  constexpr Stream() = default;
  constexpr explicit Stream(void* handle) : handle_(handle), given_(true) {}

  constexpr void* handle() const { return handle_; }
  /// False for a default-constructed Stream, which leaves the choice to Ricci.
  constexpr bool given() const { return given_; }

 private:
  void* handle_ = nullptr;
  bool given_ = false;
};

}  // namespace ricci
