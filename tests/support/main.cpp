#include <cstdlib>

#include "runtime/runner.hpp"
#include "support/devices.hpp"

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  const bool has_gpu = !support::test_devices().back().is_host();
  ricci::runtime::set_shadow_cuda(!has_gpu && std::getenv("RICCI_TEST_DEVICES") == nullptr);
  return RUN_ALL_TESTS();
}
