// A shared library overrides a function inside another library, whose kernel is compiled already.
#include <dlfcn.h>

#include <cmath>
#include <cstdio>

#include <ricci/create.hpp>

#include "model.hpp"

namespace ri = ricci;

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fprintf(stderr, "usage: %s PATH_OF_THE_TUNING_LIBRARY\n", argv[0]);
    return 2;
  }
  const ri::Array x = ri::array<float>({3}, {0, 1, 4}).to(ri::best_device());
  const float before = total_activation(x).item<float>();
  if (dlopen(argv[1], RTLD_NOW) == nullptr) {
    std::fprintf(stderr, "%s\n", dlerror());
    return 1;
  }
  const float after = total_activation(x).item<float>();
  std::printf("with the model's activation: %g\nwith the override: %g\n", before, after);
  return std::fabs(before - 2.2130724F) < 1e-5F && after == 2.25F ? 0 : 1;
}
