// Row passes, such as softmax and layer norm: folds over a row and then its results, while the row is on chip.
#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <unordered_map>
#include <utility>

#include "ir/rewrite.hpp"
#include "ir/stabilised.hpp"
#include "ir/work.hpp"
#include "schedule/patterns/row_pass.hpp"
#include "transform/passes.hpp"

namespace ricci::transform {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Op;

constexpr std::size_t most_sums_together = 8;

std::optional<ir::Kernel> with_row_axis_added(ir::Graph& /*graph*/, const ir::Kernel& kernel) {
  // A reduction of its own serves short rows better, since they fill its lanes side by side.
  constexpr std::int64_t shortest_row = 64;
  for (const Expr node : postorder(roots(kernel), holds_fold)) {
    if (node->op != Op::fold || !holds_fold(node->operands[0])) continue;
    if (!has_fixed_extents(node) || node->extents()[0]->integer() < shortest_row) return std::nullopt;
    // Terms that no row has to itself, as in all-pairs work, are better shared in tiles.
    const auto streams = [](Expr load) { return load->op == Op::load && load->axes != 0 && load->free_levels > 1; };
    if (std::ranges::none_of(postorder(node->operands.first(1)), streams)) return std::nullopt;
    ir::Kernel rows = kernel;
    return make_row_results(rows, node->extents()[0]->integer()) ? std::optional(std::move(rows)) : std::nullopt;
  }
  return std::nullopt;
}

/// Makes one axis of a kernel's last few, and of the indices of its folds, which have the same extents.
class RowMerger {
 public:
  RowMerger(ir::Graph& graph, const std::vector<std::int64_t>& domain, std::size_t axes)
      : graph_(graph), first_(domain.size() - axes), row_(std::span(domain).last(axes)), length_(ir::volume(row_)) {}

  std::optional<ir::Kernel> run(ir::Kernel kernel) const {
    rewrite(graph_, kernel, [&](Expr node, ir::ExprSpan operands) -> Expr {
      if (node->op == Op::fold)
        return graph_.fold(monoid_of(node), std::array{graph_.size(length_)}, operands[0]->operands);
      if (node->op != Op::load) return nullptr;
      Exprs subscripts(operands.begin() + 1, operands.end());
      const ir::Buffer* const buffer = merged(node->buffer, subscripts);
      return graph_.load(buffer, subscripts, operands[0]);
    });
    for (ir::Assignment& assignment : *assignments(kernel))
      assignment.buffer = merged(assignment.buffer, assignment.subscripts);
    kernel.domain.resize(first_);
    kernel.domain.push_back(length_);
    const auto is_left_over = [&](Expr node) { return place_in_row(node) && node->integer() != length_; };
    if (std::ranges::any_of(postorder(roots(std::as_const(kernel))), is_left_over)) return std::nullopt;
    return kernel;
  }

 private:
  std::optional<std::size_t> place_in_row(Expr node) const {
    if (node->op != Op::index || (node->level == 0 && node->position < first_)) return std::nullopt;
    return node->position - (node->level == 0 ? first_ : 0);
  }

  // Changes nothing unless the row's indices stand side by side, and walk the buffer as one.
  const ir::Buffer* merged(const ir::Buffer* buffer, Exprs& subscripts) const {
    const auto start = std::ranges::find_if(subscripts, [&](Expr at) { return place_in_row(at) == 0U; });
    const auto axis = static_cast<std::size_t>(start - subscripts.begin());
    if (axis + row_.size() > subscripts.size()) return buffer;
    const unsigned level = (*start)->level;
    for (std::size_t k = 1; k < row_.size(); ++k) {
      if (place_in_row(subscripts[axis + k]) != k || subscripts[axis + k]->level != level ||
          buffer->strides[axis + k - 1] != buffer->strides[axis + k] * row_[k])
        return buffer;
    }
    ir::Buffer view = *buffer;
    const auto keep_last = [&](auto& each) {
      const auto from = each.begin() + static_cast<std::ptrdiff_t>(axis);
      each.erase(from, from + std::ssize(row_) - 1);
    };
    keep_last(view.shape);
    keep_last(view.strides);
    keep_last(subscripts);
    view.shape[axis] = length_;
    subscripts[axis] = graph_.index(level, level == 0 ? first_ : 0, length_);
    return graph_.buffer(view);
  }

  ir::Graph& graph_;
  std::size_t first_;
  std::span<const std::int64_t> row_;
  std::int64_t length_;
};

std::optional<ir::Kernel> with_row_axes_merged(ir::Graph& graph, const ir::Kernel& kernel) {
  Exprs folds = postorder(roots(kernel), holds_fold);
  std::erase_if(folds, [](Expr node) { return node->op != Op::fold; });
  const std::size_t axes = folds.empty() ? 0 : folds.front()->extents().size();
  if (axes < 2 || axes >= kernel.domain.size()) return std::nullopt;
  const std::span row = std::span(kernel.domain).last(axes);
  const auto spans_row = [&](Expr fold) {
    return has_fixed_extents(fold) && std::ranges::equal(fold->extents(), row, {}, &ir::Node::integer);
  };
  if (std::ranges::min(row) < 2 || !std::ranges::all_of(folds, spans_row)) return std::nullopt;
  return RowMerger(graph, kernel.domain, axes).run(kernel);
}

// The sums that have each number of folds beneath them, one inside another.
std::map<int, Exprs> sums_by_depth(const ir::Kernel& kernel) {
  std::unordered_map<Expr, int> depths;
  std::map<int, Exprs> sums;
  for (const Expr node : postorder(roots(kernel), holds_fold)) {
    int depth = 0;
    for (const Expr operand : node->operands) depth = std::max(depth, depths[operand]);
    depths[node] = node->op == Op::fold ? depth + 1 : depth;
    if (node->op == Op::fold && node->traits.reducer == ir::Reducer::sum) sums[depth].push_back(node);
  }
  return sums;
}

void join_sums(ir::Graph& graph, ir::ExprSpan sums, std::unordered_map<Expr, Expr>& replacements) {
  const ir::ExprSpan extents = sums.front()->extents();
  const Exprs along = {graph.index(1, 0, extents[0]->integer())};
  Exprs terms;
  for (const Expr sum : sums) {
    const Exprs own = substitute(graph, sum->operands[0]->operands, {sum->level, along});
    terms.insert(terms.end(), own.begin(), own.end());
  }
  const ir::Monoid monoid = primitive_monoid(graph, ir::Prim::add, graph.tuple(terms)->parts, 1);
  const Exprs totals = graph.parts(graph.fold(monoid, extents, terms));
  std::size_t first = 0;
  for (const Expr sum : sums) {
    replacements[sum] = graph.tuple(ir::ExprSpan(totals).subspan(first, sum->parts.size()));
    first += sum->parts.size();
  }
}

// Its row stays on chip, and its term costs little to evaluate twice.
bool is_light_logsumexp(Expr node) {
  constexpr double longest_row = 1 << 14, most_operations = 8;
  return ir::is_logsumexp(node) && node->extents().size() == 1 && has_fixed_extents(node) &&
         ir::trip_count(node) <= longest_row && !holds_fold(node->operands[0]) &&
         ir::operation_count(node->operands.first(1)) <= most_operations;
}

// A back end can do all of the kernel's work row by row, and the rows are short enough to stay on chip.
bool streams_by_rows(const ir::Kernel& kernel, std::size_t axis, std::int64_t fewest_rows, std::int64_t longest_row) {
  const std::int64_t length = kernel.domain[axis];
  if (!is_plain_write(kernel) || length < 2 || length > longest_row || ir::volume(kernel.domain) / length < fewest_rows)
    return false;
  const std::optional<schedule::RowPass> pass = schedule::find_row_pass(kernel, axis);
  return pass && pass->is_self_contained && pass->is_in_memory_order;
}

}  // namespace

bool is_row_pass(const ir::Kernel& kernel) {
  constexpr std::int64_t fewest_rows = 64, longest_row = 1 << 16;
  return kernel.domain.size() > 1 && streams_by_rows(kernel, kernel.domain.size() - 1, fewest_rows, longest_row);
}

bool is_column_pass(const ir::Kernel& kernel) {
  constexpr std::int64_t fewest_columns = 2048, longest_column = 1024;
  for (std::size_t axis = 0; axis + 1 < kernel.domain.size(); ++axis) {
    if (streams_by_rows(kernel, axis, fewest_columns, longest_column)) return true;
  }
  return false;
}

bool make_row_results(ir::Kernel& kernel, std::int64_t length) {
  if (!std::ranges::all_of(*assignments(kernel), &ir::Assignment::is_at_every_point)) return false;
  for (ir::Assignment& assignment : *assignments(kernel)) assignment.per_row = true;
  kernel.domain.push_back(length);
  return true;
}

std::optional<ir::Kernel> as_row_pass(ir::Graph& graph, const ir::Kernel& kernel) {
  if (!std::holds_alternative<ir::Write>(kernel.sink) || kernel.domain.size() >= 64) return std::nullopt;
  if (is_row_pass(kernel)) return kernel;
  for (const auto reshaped : {with_row_axes_merged, with_row_axis_added}) {
    std::optional<ir::Kernel> other = reshaped(graph, kernel);
    if (other && is_row_pass(*other)) return other;
  }
  return std::nullopt;
}

std::optional<ir::Kernel> as_row_pass_with_peaks_first(ir::Graph& graph, const ir::Kernel& kernel) {
  if (std::ranges::none_of(postorder(roots(kernel), holds_fold), is_light_logsumexp)) return std::nullopt;
  ir::Kernel split = kernel;
  rewrite(graph, split, [&](Expr node, ir::ExprSpan operands) {
    return is_light_logsumexp(node) ? ir::peak_then_sum(graph, graph.rebuild(node, operands)) : nullptr;
  });
  return as_row_pass(graph, split);
}

void join_row_sums(ir::Graph& graph, ir::Kernel& kernel) {
  std::vector<int> crowded;
  for (const auto& [depth, sums] : sums_by_depth(kernel)) {
    if (sums.size() > 1) crowded.push_back(depth);
  }
  for (const int depth : crowded) {
    const Exprs sums = sums_by_depth(kernel)[depth];
    std::unordered_map<Expr, Expr> joined;
    for (std::size_t first = 0; first < sums.size(); first += most_sums_together)
      join_sums(graph, ir::ExprSpan(sums).subspan(first, std::min(most_sums_together, sums.size() - first)), joined);
    rewrite(graph, kernel, [&](Expr node, ir::ExprSpan) { return joined.contains(node) ? joined.at(node) : nullptr; });
  }
}

}  // namespace ricci::transform
