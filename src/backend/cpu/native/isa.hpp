// The instruction set that kernels are compiled for.
#pragma once

#include <string>

namespace ricci::backend::cpu {

inline constexpr int cache_line = 64;

struct Isa {
  enum class Level { sse2, avx2, avx512 };

  Level level = Level::sse2;
  /// As LLVM names them.
  std::string processor, features;
  /// Min and max raise the invalid-operation flag for a NaN. Emulators such as Valgrind's do not.
  bool flags_nans = true;

  std::string_view name() const { return level == Level::sse2 ? "sse2" : level == Level::avx2 ? "avx2" : "avx512"; }
  /// Its multipliers stand idle while it adds, compares and takes minima.
  bool has_separate_adders() const { return processor.starts_with("znver"); }
  int vector_bytes() const { return 16 << static_cast<int>(level); }
  int vector_registers() const { return level == Level::avx512 ? 32 : 16; }
};

Isa isa_of(Isa::Level level);

/// The best that this processor has, unless the environment variable RICCI_CPU names a lower one.
const Isa& host_isa();

}  // namespace ricci::backend::cpu
