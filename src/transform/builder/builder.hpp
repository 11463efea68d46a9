// A program's kernels as runs that can be added to, and the small kernels that derivatives and passes write.
#pragma once

#include <set>

#include "ir/program.hpp"

namespace ricci::transform::builder {

using ir::Expr;
using ir::Exprs;
using ir::ExprSpan;
using Extents = std::vector<std::int64_t>;

/// The loops around some kernels, from the outermost.
struct Steps {
  Steps() = default;
  /// A loop of their own.
  Steps(std::int64_t count) : counts{count}, names{0} {}

  Extents counts;
  /// Neighbouring runs lie in the same loop if they have the same name for it, other than 0.
  std::vector<std::int64_t> names;
};

/// Kernels that run once, or lie side by side in a Loop.
struct Run {
  std::vector<ir::Kernel> kernels{};
  std::optional<Steps> steps{};
};

/// Where the runs end that share the outermost loop of `runs[first]`. A run in no loop stands alone.
std::size_t end_of_nest(std::span<const Run> runs, std::size_t first);

/// Takes the program's kernels and loops away.
std::vector<Run> take_runs(ir::Program& program);
/// Gives them back.
void put_runs(ir::Program& program, std::vector<Run> runs);

/// Adds kernels to the end of a list.
class Builder {
 public:
  Builder(ir::Program& program, std::vector<ir::Kernel>& kernels)
      : program(program), graph(*program.graph), kernels_(kernels) {}

  ir::Program& program;
  ir::Graph& graph;
  /// Each kernel that is added does the work of these too.
  std::set<std::uint32_t> statements{};

  /// Drops the axes of length 1 from its domain, and the whole kernel if the domain is empty.
  void add(ir::Kernel kernel) const;
  /// `slot[indices] = values`, a real part each, converted; null is 0.
  void fill(std::uint32_t slot, ExprSpan values) const;
  void copy(std::uint32_t to, std::uint32_t from) const { fill(to, elements(from)); }
  /// Stores values over the axes that they use, and gives the loads that stand for them.
  Exprs store(ExprSpan values, const Extents& domain) const;

  /// A load of each real part of a slot, at a kernel's indices over its shape.
  Exprs elements(std::uint32_t slot) const;
  const Shape& shape(std::uint32_t slot) const { return program.slots[slot].layout->shape; }
  DType dtype(std::uint32_t slot) const { return program.slots[slot].layout->dtype; }
  /// The view of `slot` that `model` is of its own.
  const ir::Buffer* same_part(const ir::Buffer& model, std::uint32_t slot) const;
  /// A new temporary with the shape and type of a buffer.
  const ir::Buffer* buffer_like(const ir::Buffer& model) const;

 private:
  std::vector<ir::Kernel>& kernels_;
};

/// 1 for the imaginary parts of a complex slot.
inline int part_of(const ir::Buffer& buffer) { return buffer.byte_offset != 0 ? 1 : 0; }
inline int parts_in(DType type) { return is_complex(type) ? 2 : 1; }
inline ir::Type adjoint_type(ir::Type type) { return ir::is_half(type) ? ir::Type::float32 : type; }
/// The domain with length 1 for the axes that are not among `axes`.
Extents restricted(Extents domain, std::uint64_t axes);
std::uint64_t axes_of(ExprSpan values);
/// A term at each point of a domain, folded over some of its axes.
Exprs fold_axes(ir::Graph& graph, const ir::Monoid& monoid, ExprSpan term, const Extents& domain, std::uint64_t axes);
/// A fold at level 1 that sums each of the terms.
Expr sum_over(ir::Graph& graph, ExprSpan extents, ExprSpan terms);
/// An assignment's value in indices over its buffer's shape, if it sets every element from bare indices; else null.
Expr over_own_shape(ir::Graph& graph, const Extents& domain, const ir::Assignment& one);
/// The most elements of any array that a kernel reads or writes, and of any slot at all.
std::int64_t largest_touched(const ir::Program& program);
std::int64_t largest_slot(const ir::Program& program);
Expr in_range(ir::Graph& graph, Expr value, std::int64_t extent);
Expr in_bounds(ir::Graph& graph, ExprSpan subscripts, const Extents& shape);
/// `value` where `mask` is null or true, and only there evaluated; else 0.
Expr guarded(ir::Graph& graph, Expr mask, Expr value);
/// `value`, once the checks of these subscripts are made.
Expr after_checks(ir::Graph& graph, ExprSpan subscripts, Expr value);

}  // namespace ricci::transform::builder
