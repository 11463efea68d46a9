#include "support/devices.hpp"

#include <cstdlib>
#include <sstream>

namespace support {

const std::vector<ri::Device>& test_devices() {
  static const std::vector<ri::Device> chosen = [] {
    const char* names = std::getenv("RICCI_TEST_DEVICES");
    if (names == nullptr) return ri::devices();
    std::vector<ri::Device> named;
    std::istringstream list(names);
    for (std::string name; std::getline(list, name, ',');) named.push_back(ri::parse_device(name));
    return named;
  }();
  return chosen;
}

std::string device_suffix(const testing::TestParamInfo<ri::Device>& info) {
  const std::string target(to_string(info.param.target()));
  return info.param.index() == 0 ? target : target + std::to_string(info.param.index());
}

testing::AssertionResult throws(ri::ErrorKind kind, const std::vector<std::string>& fragments,
                                const std::function<void()>& action) {
  try {
    action();
  } catch (const ri::Error& error) {
    const std::string text = error.what();
    if (error.kind() != kind) return testing::AssertionFailure() << "wanted a " << kind << " error, got " << text;
    for (const std::string& fragment : fragments) {
      if (text.find(fragment) == std::string::npos) {
        return testing::AssertionFailure() << "\"" << fragment << "\" is not in " << text;
      }
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "wanted a " << kind << " error, but nothing was thrown";
}

}  // namespace support
