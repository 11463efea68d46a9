// A process that never stops compiling must not grow.
#include <malloc.h>

#include <algorithm>
#include <fstream>

#include <ricci/cache.hpp>
#include <ricci/create.hpp>
#include <ricci/kernel.hpp>

#include "support/devices.hpp"
#include "support/files.hpp"

namespace faults {
namespace {

// Bit k of `number` chooses the kth operation, so no two numbers share a kernel.
void compile_and_check(int number) {
  std::string term = "x";
  std::int64_t wanted = 5;
  for (; number != 0; number /= 2) {
    term = "(" + term + (number % 2 != 0 ? " + x)" : " * y)");
    wanted = number % 2 != 0 ? wanted + 5 : wanted * 3;
  }
  const ri::Arguments arguments = {{"x", ri::array<std::int64_t>({}, {5})}, {"y", ri::array<std::int64_t>({}, {3})}};
  ASSERT_EQ(ri::eval("s := y + " + term, arguments).item<std::int64_t>(), 3 + wanted);
}

std::int64_t count_mappings() {
  std::ifstream maps("/proc/self/maps");
  return std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
}

TEST(Bounds, HoldOverTenThousandCompiledKernels) {
  const support::TemporaryFolder folder;
  const std::string usual = ri::cache_info().directory;
  setenv("RICCI_CACHE_DIR", folder.path().c_str(), 1);
  setenv("RICCI_CACHE_MB", "2", 1);
  constexpr int first = 1 << 14, settled = first + 2000, last = first + 10'000;
  const std::uint64_t compiled = ri::cache_counters().compiled;
  for (int number = first; number != settled; ++number) compile_and_check(number);
  const std::size_t heap = mallinfo2().uordblks;
  const std::int64_t mappings = count_mappings();
  for (int number = settled; number != last; ++number) compile_and_check(number);

  EXPECT_EQ(ri::cache_counters().compiled - compiled, 10'000U);
  EXPECT_LE(ri::cache_counters().in_memory, 1024U);
  EXPECT_LE(ri::cache_info().bytes, 2U << 20);
  EXPECT_LT(mallinfo2().uordblks, heap + (1 << 20));
  EXPECT_LT(count_mappings(), mappings + 100);
  unsetenv("RICCI_CACHE_MB");
  setenv("RICCI_CACHE_DIR", usual.c_str(), 1);
}

}  // namespace
}  // namespace faults
