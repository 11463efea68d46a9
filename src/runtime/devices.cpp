#include "runtime/devices.hpp"

#include <charconv>
#include <cstdlib>

#include <ricci/cache.hpp>

#include "array/placeholder.hpp"
#include "base/fail.hpp"
#include "runtime/runner.hpp"

namespace ricci {
namespace {

using runtime::backend_of;

constexpr std::string_view not_a_device = "is not a device; use auto, cpu, cuda, cuda:N or reference";

std::optional<Device> named_device(std::string_view name) {
  for (const Target target : {Target::reference, Target::cpu, Target::cuda}) {
    if (name == to_string(target)) return Device(target);
  }
  constexpr std::string_view prefix = "cuda:";
  if (!name.starts_with(prefix)) return std::nullopt;
  int index = -1;
  const auto parsed = std::from_chars(name.data() + prefix.size(), name.data() + name.size(), index);
  return parsed.ptr == name.data() + name.size() && index >= 0 ? std::optional(cuda(index)) : std::nullopt;
}

std::string_view requested_device() {
  const char* const name = std::getenv("RICCI_DEVICE");
  return name == nullptr || *name == '\0' ? "auto" : name;
}

}  // namespace

backend::Backend& runtime::backend_of(Device device) {
  if (device == detail::placeholder_device) {
    fail(ErrorKind::trace,
         "in a Kernel's function, arguments and the results of folds hold no elements yet: they can only be viewed, "
         "folded, used in a fold's function or returned");
  }
  if (device.target() == Target::cpu) return backend::cpu_backend();
  return device.target() == Target::cuda ? backend::cuda_backend() : backend::reference_backend();
}

detail::Memory& detail::memory_of(Device device) {
  return device.is_host() ? host_memory() : backend_of(device).memory();
}

Device runtime::common_device(std::span<const Array* const> arrays, const Options& options,
                              std::span<const std::string> names) {
  if (arrays.empty()) return options.device.value_or(cpu());
  const Device device = options.device.value_or(arrays.front()->device());
  for (std::size_t k = 0; k < arrays.size(); ++k) {
    if (arrays[k]->device() == device) continue;
    const auto name = [&](std::size_t at, const char* otherwise) { return at < names.size() ? names[at] : otherwise; };
    fail(ErrorKind::device, "{} is on {} but {} is on {}; nothing is copied for you, so move one with .to(device)",
         options.device ? "the work asked for" : name(0, "one array"), to_string(device),
         name(k, options.device ? "an array" : "another"), to_string(arrays[k]->device()));
  }
  return device;
}

Device best_device() noexcept {
  if (const std::optional<Device> named = named_device(requested_device())) return *named;
  backend::Backend& gpus = backend_of(cuda());
  for (int k = 0; k < gpus.device_count(); ++k) {
    if (gpus.works(k)) return cuda(k);
  }
  return cpu();
}

std::vector<Device> devices() {
  std::vector<Device> found;
  for (const Target target : {Target::reference, Target::cpu, Target::cuda}) {
    backend::Backend& backend = backend_of(Device(target));
    for (int k = 0; k < backend.device_count(); ++k) {
      if (backend.works(k)) found.emplace_back(target, k);
    }
  }
  return found;
}

Device parse_device(std::string_view name) {
  const bool automatic = name == "auto";
  if (automatic) name = requested_device();
  if (name == "auto") return best_device();
  if (const std::optional<Device> named = named_device(name)) return *named;
  fail(ErrorKind::device, "{}'{}' {}", automatic ? "RICCI_DEVICE=" : "", name, not_a_device);
}

void synchronize(Device device) { backend_of(device).synchronize(device); }

std::string doctor() {
  std::string text = "Ricci " RICCI_VERSION "\n";
  for (const Device device : {cpu(), cuda(), reference()}) {
    text += backend_of(device).report();
    if (!text.ends_with('\n')) text += '\n';
  }
  const CacheInfo cache = cache_info();
  text += fmt::format("kernel cache: {}{}{}\n", cache.directory,
                      cache.problem.empty() ? "" : "; not saving kernels: ", cache.problem);
  if (requested_device() != "auto" && !named_device(requested_device())) {
    text += fmt::format("RICCI_DEVICE='{}' {}\n", requested_device(), not_a_device);
  }
  return text + fmt::format("best device: {}\n", to_string(best_device()));
}

}  // namespace ricci
