#include <ricci/device.hpp>

#include <ostream>

namespace ricci {

std::string_view to_string(Target target) {
  return target == Target::reference ? "reference" : target == Target::cpu ? "cpu" : "cuda";
}

std::string to_string(Device device) {
  const std::string target(to_string(device.target()));
  return device.is_host() ? target : target + ":" + std::to_string(device.index());
}

std::ostream& operator<<(std::ostream& out, Target target) { return out << to_string(target); }
std::ostream& operator<<(std::ostream& out, Device device) { return out << to_string(device); }

}  // namespace ricci
