// What the passes for ragged ranges share.
#pragma once

#include "ir/segments.hpp"
#include "schedule/support.hpp"
#include "transform/builder/builder.hpp"
#include "transform/ragged/passes.hpp"
#include "transform/ragged/thresholds.hpp"

namespace ricci::transform::ragged {

using namespace builder;

/// Which masks become ranges.
enum class Narrowing : std::uint8_t {
  sparse,  // those that data or a division sets, and whose index is no subscript by itself
  by_data,
  profitable,  // also those that indices set, if they save a good share
};

/// Whether its ends are piecewise polynomials of indices, so that it fills a fair share of its box.
bool is_regular(const schedule::Support& support);
/// Whether the index is by itself a subscript of some load.
bool is_subscript(Expr index, ExprSpan roots);
Expr length_of(ir::Graph& graph, const schedule::Support& support);

/// Gives each masked fold under `roots` the range that its mask leaves.
Exprs narrow_folds(ir::Graph& graph, ExprSpan roots, Narrowing narrowing);
void narrow_folds(ir::Graph& graph, ir::Kernel& kernel, Narrowing narrowing);

bool has_ragged_fold(const ir::Kernel& kernel);
/// The folds of a kernel that stand alone, outermost first.
Exprs standing_folds(const ir::Kernel& kernel);
/// Adds a kernel that stores a fold wherever `kernel` would evaluate it, and gives the tuple of loads. Null if that
/// cannot be told beforehand.
Expr store_where_needed(const Builder& out, const ir::Kernel& kernel, Expr fold);
void replace_node(ir::Graph& graph, ir::Kernel& kernel, Expr old, Expr replacement);

/// The axes of a domain that some expression uses, as one.
class Rows {
 public:
  Rows(const Extents& domain, std::uint64_t axes) : domain_(restricted(domain, axes)) {}

  std::int64_t count() const { return ir::volume(domain_); }
  /// The row that a kernel's indices are in.
  Expr number(ir::Graph& graph) const;
  /// For each axis of the domain, its index in a row; null for the other axes.
  Exprs indices(ir::Graph& graph, Expr row) const;

 private:
  Extents domain_;
};

/// A Scatter or Write whose `axis` runs only up to `length`, which the axes before it decide. Its mask does not say so.
struct RaggedKernel {
  ir::Kernel kernel;
  std::size_t axis;
  Expr length;
};

/// The mask of a Scatter, or the one that all the assignments of a Write have; null if there is none.
Expr common_mask(const ir::Kernel& kernel);
/// Puts a condition before it.
void restrict_to(ir::Graph& graph, ir::Kernel& kernel, Expr condition);
/// The first axis from `first_axis` on that the mask cuts short, moved as far out as the sink allows.
std::optional<RaggedKernel> find_ragged_axis(ir::Graph& graph, const ir::Kernel& kernel, std::size_t first_axis);

/// Whether all the points of a row go to one bin, so that the row can be folded first.
bool has_one_bin_for_row(const RaggedKernel& ragged);
/// The folds that stand alone and depend on the ragged axis.
Exprs folds_of_points(const RaggedKernel& ragged);
/// Whether, if it were folded by rows, each point of an inner range would run its outer point's ragged folds again.
bool has_inner_range_to_share_folds(const RaggedKernel& ragged);

bool adds_to_same_places(const RaggedKernel& one, const RaggedKernel& other);
/// One scatter for several that do.
RaggedKernel joined_sums(ir::Graph& graph, std::span<const RaggedKernel> sums);

/// Adds a kernel that finds whether no two points of a scatter meet, and gives the load of its answer. Null, with no
/// kernel, unless each row goes to a run of elements.
Expr test_that_rows_are_apart(const Builder& out, const RaggedKernel& ragged, const ir::Segments& segments);
/// A scatter whose points never meet, into targets that hold `old` everywhere, as a Write.
ir::Kernel as_stores(ir::Graph& graph, const ir::Kernel& kernel, ExprSpan old);

/// Adds kernels that do the work of the points from number `first` on, however many there are. With `atomics` threads
/// share a scatter's points; without, only those that cannot meet run side by side.
void loop_over_points(ir::Program& program, RaggedKernel ragged, const ir::Segments& segments, std::int64_t first,
                      bool atomics, std::vector<ir::Kernel>& kernels);

/// Gives a fold whose index sets a range of the kernel's index a mask that bounds its own.
void mask_transposed_ranges(ir::Program& program);
/// Turns a Write's masked sum into scatters, if its points have folds that are better stored.
void unfold_sums(ir::Program& program, Narrowing narrowing);
/// The ragged axis that `flatten_kernels` would take first.
std::optional<RaggedKernel> find_axis_to_flatten(ir::Graph& graph, ir::Kernel kernel, Narrowing narrowing);
void flatten_kernels(ir::Program& program, const Traits& traits, Narrowing narrowing);

}  // namespace ricci::transform::ragged
