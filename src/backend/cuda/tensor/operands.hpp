// Brings each factor of a chain into a form that a loader can copy: 16-bit elements, in aligned runs of 8.
#pragma once

#include <map>

#include "backend/cuda/tensor/distances.hpp"

namespace ricci::backend::cuda {

/// A factor as it lies in memory. It has two groups of axes, and its unit stride is the last of the `fast` ones.
struct Operand {
  ir::Expr load = nullptr;
  ir::Expr present = nullptr;  // elsewhere it is 0, and `load` may lie out of bounds
  Axes slow, fast;
  /// Elements from one line to the next, if it is a plain matrix for each batch.
  std::optional<std::int64_t> line_stride{};
};

/// How factors reach the tensor cores. A float32 one is the sum of bfloat16 pieces, each 256 times smaller than the
/// last.
struct FactorFormat {
  ir::Type type;
  int pieces;
};
FactorFormat format_for(const Chain& chain, Precision precision);

/// The registers in which a thread holds the pieces of its rows' factors, which then need no packing; or 0.
int row_registers(const Chain& chain, int pieces);

/// Pieces are this much greater than their factor, so that even a subnormal one is their exact sum.
inline constexpr double piece_scale = 0x1p16;

struct Operands {
  /// They centre, scale and pack the factors that cannot be loaded as they are.
  Preparations preparations;
  std::vector<Distance> distances{};
  /// The pieces of a factor, given the group of its axes that is neither rows nor columns.
  std::map<std::pair<ir::Expr, Axes>, std::vector<Operand>> of{};
};

/// May change the chain's factors and formulas. It declines if a packed factor would take too much memory.
std::optional<Operands> find_operands(const Problem& problem, Chain& chain, FactorFormat format);

/// The one stride by which these axes move through memory as a group, if there is one.
std::optional<std::int64_t> common_stride(const ir::Linear& offset, const Axes& axes, const Chain& chain);

/// Whether each aligned run of `count` steps along the last of `axes` is an aligned run in memory.
bool lies_in_runs(const ir::Program& program, const ir::Buffer& buffer, ir::Expr offset, const Axes& axes,
                  const Chain& chain, int count);

}  // namespace ricci::backend::cuda
