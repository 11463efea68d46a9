#include <cstdlib>

#include "backend/cuda/driver/nvrtc.hpp"
#include "runtime/runner.hpp"
#include "support/devices.hpp"

namespace {

bool has_nvrtc() {
  try {
    ricci::backend::cuda::compiler();
    return true;
  } catch (const ri::Error& error) {
    std::cout << "CUDA kernels will not be compiled: " << error.message() << '\n';
    return false;
  }
}

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  const bool has_gpu = !support::test_devices().back().is_host();
  // RICCI_TEST_SHADOW asks for it in any case, as the runs on a mock driver do.
  const bool wanted =
      std::getenv("RICCI_TEST_SHADOW") != nullptr || (!has_gpu && std::getenv("RICCI_TEST_DEVICES") == nullptr);
  ricci::runtime::set_shadow_cuda(wanted && (std::getenv("RICCI_TEST_NEEDS_NVRTC") != nullptr || has_nvrtc()));
  return RUN_ALL_TESTS();
}
