#pragma once

#include <cstddef>

namespace ricci::notation {

inline constexpr std::size_t max_program_bytes = std::size_t{1} << 20;
inline constexpr std::size_t max_statements = 10'000;
inline constexpr std::size_t max_arguments = 4096;
inline constexpr std::size_t max_nesting = 256;
/// Blocks of steps and serial indices, one inside another.
inline constexpr std::size_t max_loop_depth = 32;
/// Both an array's rank and the indices in one statement.
inline constexpr std::size_t max_indices = 64;

}  // namespace ricci::notation
