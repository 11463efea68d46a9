#include "backend/cpu/native/isa.hpp"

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

}  // namespace

Isa isa_of(Level level) {
  return {level, level == Level::sse2 ? "x86-64" : level == Level::avx2 ? "x86-64-v3" : "x86-64-v4", ""};
}

const Isa& host_isa() {
  static const Isa* const isa = [] {
    const Level best = best_level(), level = std::min(best, highest_allowed());
    return new Isa(level == best ? Isa{level, host_processor(), host_features()} : isa_of(level));
  }();
  return *isa;
}

}  // namespace ricci::backend::cpu
