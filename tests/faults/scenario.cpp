#include "faults/scenario.hpp"

#include <cstdlib>
#include <filesystem>

#include <fmt/core.h>

#include "support/files.hpp"

namespace faults {
namespace {

std::string beside_this_program(const char* name) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / name;
}

}  // namespace

testing::AssertionResult passes(const std::string& scenario, ri::Device device, const std::string& variables,
                                const std::vector<std::string>& fragments) {
  const support::TemporaryFolder folder;
  const std::string command =
      fmt::format("timeout 300 env RICCI_DEVICE= RICCI_CACHE_DIR='{}' {} '{}' {} {} >'{}' 2>&1", folder / "cache",
                  variables, beside_this_program("fault_scenarios"), scenario, to_string(device), folder / "output");
  const int status = std::system(command.c_str());
  const std::string output = folder.read("output");
  for (const std::string& fragment : fragments) {
    if (output.find(fragment) == std::string::npos) {
      return testing::AssertionFailure() << '"' << fragment << "\" is not in " << output;
    }
  }
  return testing::AssertionResult(status == 0) << "status " << status << ": " << output;
}

testing::AssertionResult passes_on_mock(const std::string& scenario, const std::string& variables,
                                        const std::vector<std::string>& fragments) {
  const std::string mock = beside_this_program("../lib/libmock_cuda.so");
  return passes(scenario, ri::cuda(), fmt::format("LD_PRELOAD='{}' MOCK_NVRTC=13000 {}", mock, variables), fragments);
}

}  // namespace faults
