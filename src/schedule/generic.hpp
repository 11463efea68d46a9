// The last step of every schedule: large sizes become arguments, so that one compiled kernel serves many calls.
// Code generated from a Generic and a schedule's own choices, and from nothing else, is identified by their digests.
#pragma once

#include "schedule/nest.hpp"

namespace ricci::schedule {

struct Generic {
  struct Pointer {
    std::uint32_t slot;
    std::int64_t byte_offset;
    ir::Type type;
    bool written;
  };
  struct Argument {
    enum class Source : std::uint8_t { fixed, scalar, step };
    Source source;
    ir::Type type;
    ir::Bits value;  // itself if fixed; else the number of the program's scalar, or a Loop's depth
  };

  std::shared_ptr<ir::Graph> graph;
  /// Its buffers' slots number `pointers` and its Op::argument nodes `arguments`; no Op::step is left. The domain holds
  /// -1 where an extent is an argument, and buffers have no shapes. A Scatter has one subscript: the bin's row-major
  /// number.
  ir::Kernel kernel;
  ir::Exprs extents;  // of the domain: constants or arguments
  /// For a Scatter: the number of bins, and each target's offset for the bin `parameter(0, 0, int64)`.
  ir::Expr bins = nullptr;
  ir::Exprs bin_offsets;
  /// For a Select: each target's stride.
  ir::Exprs target_strides;

  std::vector<Pointer> pointers;
  std::vector<Argument> arguments;
  Digest key;

  std::size_t words() const { return pointers.size() + arguments.size(); }
  /// Fills `words()` words for one launch: the pointers, then the arguments.
  void pack(std::byte* const* slots, const ir::Bits* scalars, const std::int64_t* step, std::uint64_t* out) const;
};

/// The greatest extent, stride or offset that is worth compiling in. It is 1 unless the nest has much work, so that
/// small calls share their kernels.
std::int64_t worthwhile_constant(const ir::Kernel& nest_kernel);

/// Incidental constants of magnitude above `largest_constant` become arguments.
Generic generalise(const ir::Kernel& nest_kernel, std::int64_t largest_constant);

}  // namespace ricci::schedule
