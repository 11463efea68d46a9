// The sizes of a chain's tiles, and where its operands' panels lie in shared memory. kernels/panels.cuh has the layout.
#pragma once

#include "backend/cuda/chip.hpp"
#include "backend/cuda/tensor/operands.hpp"

namespace ricci::backend::cuda {

enum class Dimension : std::uint8_t { rows, columns, features, depth };

struct Tiling {
  /// Rows' panels stay for a whole work. The others stream.
  enum RingNumber : std::uint8_t { row_ring, score_ring, value_ring, ring_count };
  struct Ring {
    int slots = 0, bytes = 0;
  };
  struct Panel {
    ir::Expr factor;
    int piece;
    Dimension side, other;
    Axes other_axes;
    int side_size, other_size;
    RingNumber ring;
    int offset;
    int phase = 0;
  };
  struct Product {
    std::size_t total, left, right;  // `left` counts steps if the rows are held
    int steps;                       // of 16 terms
    std::size_t part = 0;  // of the state, for a weighted one; else 1 for leading pieces that go to totals of their own
  };

  const MatrixInstruction* instruction = nullptr;
  int pieces = 1;
  int strips = 1;  // of 64 rows, for each warpgroup
  int columns = 0, features = 0;
  /// The depth is too great to stay on chip, and comes 64 terms at a time.
  bool chunked = false;
  /// Products that share no panel take turns at a chunk's slots, which leaves room for more slots.
  int phases = 1;
  /// Registers that hold the rows, which then have no panels.
  int row_registers = 0;
  bool overlaps = false;
  std::int64_t splits = 1, works = 0;
  Ring rings[ring_count];
  std::vector<Panel> panels;
  std::vector<Product> products, weighted;  // a weighted one's left is a piece of a weight
  std::size_t total_count = 0;              // of the weighted

  int rows() const { return 128 * strips; }
  bool shares_panels() const;
};

inline constexpr int consumer_warps = 8;
/// Room for what a tile's columns each have for themselves, with a copy for each of the warps that multiply.
inline constexpr int column_values_bytes = 16 << 10;
/// And for the columns that each of them subtracts from its rows, if there is a distance.
inline constexpr int near_columns_bytes = consumer_warps * 8 * 32 * 4;
int staged_bytes(const Chain& chain);

/// `state_bytes` is the size of one output's state. A kernel that is `tiled` has no library to fall back on.
std::optional<Tiling> choose_tiling(const Chain& chain, const Chip& chip, MatrixInstruction::Family family, int pieces,
                                    std::int64_t state_bytes, bool tiled);

/// Whether the chip's best tensor cores would take a chain that folds its columns.
bool tiles_chain(const Chain& chain, const Chip& chip);

}  // namespace ricci::backend::cuda
