// What decides whether two kernels can be brought together.
#pragma once

#include <optional>

#include "ir/program.hpp"

namespace ricci::transform {

using Buffers = std::vector<const ir::Buffer*>;

/// How far apart two kernels may stand, and still be considered for each other.
inline constexpr std::size_t furthest_partner = 8;

struct Footprint {
  Footprint() = default;
  explicit Footprint(const ir::Kernel& kernel) : read(buffers_read(kernel)), written(buffers_written(kernel)) {}

  Buffers read, written;
};

bool overlap(const ir::Program& program, const Buffers& some, const Buffers& others);
bool overwrites(const ir::Program& program, const Footprint& later, const Footprint& earlier);

/// The place of one of two kernels, to which the other can move past those between them.
std::optional<std::size_t> meeting_place(const ir::Program& program, FunctionRef<const Footprint&(std::size_t)> of,
                                         std::size_t first, std::size_t second);

/// The value that one of these has just given to the element that `load` reads, or null.
ir::Expr assigned_value(std::span<const ir::Assignment> assignments, ir::Expr load);

}  // namespace ricci::transform
