#include "backend/cpu/native/isa.hpp"

#include <xmmintrin.h>

#include <algorithm>
#include <cstdlib>

#include "backend/cpu/native/jit.hpp"
#include "base/fail.hpp"

namespace ricci::backend::cpu {
namespace {

using Level = Isa::Level;

Level best_level() {
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2")) {
    return Level::sse2;
  }
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return has_avx512 ? Level::avx512 : Level::avx2;
}

Level highest_allowed() {
  const char* wanted = std::getenv("RICCI_CPU");
  if (wanted == nullptr || *wanted == '\0') return Level::avx512;
  for (const Level level : {Level::sse2, Level::avx2, Level::avx512}) {
    if (isa_of(level).name() == wanted) return level;
  }
  fail(ErrorKind::device, "RICCI_CPU is \"{}\"; set it to sse2, avx2 or avx512, or unset it", wanted);
}

bool flags_nans() {
  const unsigned before = _mm_getcsr();
  _mm_setcsr((before | _MM_MASK_MASK) & ~_MM_EXCEPT_MASK);
  __m128 nans = _mm_set1_ps(__builtin_nanf(""));
  asm volatile("minps %0, %0" : "+x"(nans));
  const bool raised = (_mm_getcsr() & _MM_EXCEPT_INVALID) != 0;
  _mm_setcsr(before);
  return raised;
}

}  // namespace

Isa isa_of(Level level) {
  return {level, level == Level::sse2 ? "x86-64" : level == Level::avx2 ? "x86-64-v3" : "x86-64-v4", "", flags_nans()};
}

const Isa& host_isa() {
  static const Isa* const isa = [] {
    const Level best = best_level(), level = std::min(best, highest_allowed());
    return new Isa(level == best ? Isa{level, host_processor(), host_features(), flags_nans()} : isa_of(level));
  }();
  return *isa;
}

}  // namespace ricci::backend::cpu
