// The programs behind rand and randn.
#pragma once

#include "ir/program.hpp"

namespace ricci::fold {

enum class Distribution : std::uint8_t { uniform, normal };

/// Its one output is a vector of `count` draws.
ir::Program random_program(Distribution distribution, std::int64_t count, DType type, std::uint64_t seed);

}  // namespace ricci::fold
