// A kernel as every schedule first sees it, and the ways of taking it apart that they share.
#pragma once

#include <algorithm>
#include <optional>

#include "backend/backend.hpp"
#include "backend/cuda/chip.hpp"
#include "backend/cuda/codegen/generator.hpp"
#include "backend/cuda/schedules/thresholds.hpp"
#include "schedule/axis_mask.hpp"
#include "schedule/nest.hpp"

namespace ricci::backend::cuda {

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceil_div(a, b) * b; }
/// The least power of 2 that is at least `wanted`, but at most `most`.
constexpr int power_of_2(std::int64_t wanted, std::int64_t most) {
  int power = 1;
  while (power < wanted && 2 * std::int64_t{power} <= most) power *= 2;
  return power;
}

class Gpu;

/// A nest whose masks are part of the expressions that they guard, so that any of those can be evaluated at any point.
/// Short folds are written out, but in a Write, whose threads may share them.
struct Problem {
  Problem(const ir::Program& source, const ir::Kernel& original, const Chip& target, Gpu* device,
          const Numerics& rules);
  /// Another kernel in the same graph, taken as it is.
  Problem(const Problem& outer, ir::Kernel inner);
  Problem(const Problem&) = delete;
  Problem& operator=(const Problem&) = delete;

  std::int64_t points(const Axes& axes) const;
  /// How many threads it takes to fill the GPU.
  std::int64_t resident_threads() const { return std::int64_t{chip.threads_per_multiprocessor} * chip.multiprocessors; }
  Generator generator() const { return {program, graph, kernel.domain, largest_constant}; }

  const ir::Program& program;
  const Chip& chip;
  Gpu* gpu;  // null if the kernel is only to be compiled
  Numerics numerics;
  schedule::Nest nest;
  ir::Graph& graph;
  ir::Kernel& kernel;
  std::int64_t largest_constant = 1;
  std::vector<schedule::Access> accesses;
  Axes kept, folded;  // a Reduce or Scan folds the last axes; other sinks keep all

 private:
  void find_axes_and_accesses();
};

using schedule::mask_of;
Axes joined(std::initializer_list<Axes> groups);
Axes axes_in(const Axes& axes, std::uint64_t mask);
/// The axis among these along which an access moves least, if it moves along any.
std::optional<std::size_t> fastest_axis(const schedule::Access& access, const Axes& axes);

/// The same memory, addressed by offsets from its first element.
const ir::Buffer* as_vector(ir::Graph& graph, const ir::Buffer& buffer);

std::vector<ir::Type> types_of(ir::ExprSpan values);
/// The size of a record of these values.
std::int64_t record_bytes(ir::ExprSpan values);
/// Whether an access starts on a multiple of `bytes`, where its indices are 0.
bool starts_aligned(const Problem& problem, const schedule::Access& access, std::int64_t bytes);
/// Replaces all of a kernel's expressions at once.
void replace_roots(ir::Kernel& kernel, FunctionRef<ir::Exprs(ir::ExprSpan)> change);

/// Whether a node is an index, or a sum or a product with a constant.
bool is_linear(ir::Expr node);
/// The largest such expressions in `roots`. Every use of an index lies in one of them.
std::vector<ir::Linear> index_sums(ir::ExprSpan roots);

/// The largest parts of `roots` that `wanted` accepts, among those that depend on nothing but the kernel's indices and
/// are safe to evaluate ahead of time at every point.
ir::Exprs separable_parts(ir::ExprSpan roots, FunctionRef<bool(ir::Expr)> wanted);

/// Values that a schedule evaluates ahead of time, and the record that brings them to their uses.
struct Staged {
  ir::Exprs values;
  Variable record;
};
Staged stage(Generator& generator, std::string_view type, std::string_view name, ir::Exprs values);
/// The operations that are left in `roots` once these values are staged.
double operations_after_staging(ir::Graph& graph, ir::ExprSpan roots, std::initializer_list<ir::ExprSpan> staged);
/// `roots` in terms of the records.
ir::Exprs with_staged(ir::Graph& graph, ir::ExprSpan roots, std::span<const Staged> staged);
std::vector<ir::Assignment> with_staged(ir::Graph& graph, std::vector<ir::Assignment> assignments,
                                        std::span<const Staged> staged);

/// Defines `identity`, `combine` and `append` on the record `type`. `tag` tells one monoid's `identity` from another's.
void define_monoid(Generator& generator, ir::Graph& graph, const ir::Monoid& monoid, std::string_view type = "State",
                   const Variables& tag = {});
/// Null, or what must hold for a term to change the state, if the terms that pass may be appended later.
ir::Expr guard_of(ir::Graph& graph, const ir::Monoid& monoid);
/// Defines `guarded`, and `may_change` and `admit` on a `State` and a term. The last is `combine` without its guard.
void define_guard(Generator& generator, ir::Graph& graph, const ir::Reduce& reduce);
/// `define_monoid` for `State`, with all else that kernels/monoid.cuh needs.
void define_state(Generator& generator, ir::Graph& graph, const ir::Monoid& monoid);

}  // namespace ricci::backend::cuda
