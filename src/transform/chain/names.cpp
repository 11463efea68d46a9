// A product that is computed by itself is rounded otherwise than its row, so its softmax could exceed 1. Its gradient
// would also be scattered into a float32 copy of a factor's, where a named pick's joins the weights.
#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "ir/cost.hpp"
#include "ir/free_indices.hpp"
#include "ir/rewrite.hpp"
#include "ir/segments.hpp"
#include "schedule/patterns/chain.hpp"
#include "transform/chain/chain.hpp"
#include "transform/chain/picks.hpp"
#include "transform/chain/prepare.hpp"

namespace ricci::transform::chain {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Op;

// A shallower sum is written out, in one order wherever it stands.
constexpr double least_named_depth = 8;
constexpr std::size_t most_named_axes = 16, most_sums_to_compare = 256;

Exprs indices_around(ir::ExprSpan values) {
  std::uint64_t levels = 0;
  for (const Expr value : values) levels |= value->free_levels;
  return ir::free_indices(values, static_cast<unsigned>(std::bit_width(levels)));
}

builder::Extents extents_of(const Exprs& indices) {
  builder::Extents extents;
  for (const Expr index : indices) extents.push_back(index->integer());
  return extents;
}

/// A sum of products, as a function of the indices around it.
class Matrix {
 public:
  explicit Matrix(Expr sum) : sum_(sum), indices_(indices_around({&sum, 1})), shape_(extents_of(indices_)) {}

  const builder::Extents& shape() const { return shape_; }

  /// Its value in a kernel over its shape; null unless that is a contraction.
  Expr value(ir::Graph& graph) const {
    if (!sum_->speculatable || shape_.size() > most_named_axes || ir::volume(shape_) == 0) return nullptr;
    const Expr sum = ir::replace_indices(graph, {sum_}, indices_, graph.indices(0, shape_)).front();
    return schedule::is_contraction(graph, sum, shape_) ? graph.get(sum, 0) : nullptr;
  }

  /// The element that another sum is, if it is one.
  std::optional<Exprs> subscripts_of(Expr other) const {
    Exprs subscripts(indices_.size());
    const bool is_element = std::ranges::equal(sum_->extents(), other->extents()) &&
                            matches(sum_->operands[0], other->operands[0], other->level, subscripts);
    return is_element ? std::optional(subscripts) : std::nullopt;
  }

  /// Whether they are one row's index on each axis but one, along which they take at most a few elements.
  bool are_picks(const Exprs& subscripts) const {
    Exprs rows;
    for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
      const Expr one = subscripts[axis];
      if (one->contains(Op::parameter)) return false;
      if (one->op == Op::index && one->integer() == shape_[axis] && std::ranges::count(rows, one) == 0)
        rows.push_back(one);
    }
    Exprs others = indices_around(subscripts);
    std::erase_if(others, [&](Expr index) { return std::ranges::count(rows, index) != 0; });
    const std::int64_t picks = ir::volume(extents_of(others));
    return rows.size() + 1 == shape_.size() && picks > 0 && picks <= most_picks_from_a_row;
  }

  bool are_all(const Exprs& subscripts) const {
    const Exprs indices = indices_around(subscripts);
    return std::ranges::is_permutation(indices, subscripts) && extents_of(subscripts) == shape_;
  }

 private:
  bool matches(Expr ours, Expr theirs, unsigned level, Exprs& subscripts) const {
    if (ours->type != theirs->type) return false;
    if (const auto index = std::ranges::find(indices_, ours); index != indices_.end()) {
      const Expr known = std::exchange(subscripts[static_cast<std::size_t>(index - indices_.begin())], theirs);
      return (known == nullptr || known == theirs) && !theirs->uses_level(level) &&
             theirs->range.within(0, ours->integer() - 1);
    }
    if (ours->free_levels == 0) return ours == theirs;
    if (ours->op != theirs->op || ours->prim != theirs->prim || ours->position != theirs->position ||
        ours->buffer != theirs->buffer || ours->callee != theirs->callee || ours->name != theirs->name ||
        ours->operands.size() != theirs->operands.size() || ours->op == Op::while_) {
      return false;
    }
    if (ours->op == Op::index) return theirs->level == level;
    const auto match_all = [&](const Exprs& operands) {
      return std::ranges::equal(ours->operands, operands,
                                [&](Expr a, Expr b) { return matches(a, b, level, subscripts); });
    };
    const Exprs before = subscripts;
    if (match_all({theirs->operands.begin(), theirs->operands.end()})) return true;
    subscripts = before;
    return ours->is(ir::Prim::mul) && match_all({theirs->operands[1], theirs->operands[0]});
  }

  Expr sum_;
  Exprs indices_;
  builder::Extents shape_;
};

bool is_inner_sum(Expr node) {
  constexpr std::size_t most_term_nodes = 32;
  return node->op == Op::fold && node->traits.reducer == ir::Reducer::sum && node->parts.size() == 1 &&
         has_fixed_extents(node) && !holds_fold(node->operands[0]) && ir::trip_count(node) >= least_named_depth &&
         ir::postorder(node->operands.first(1)).size() <= most_term_nodes;
}

struct Sum {
  std::size_t kernel;
  Expr fold;
  bool may_be_folded;  // under another fold, or through a name
};

std::vector<Sum> inner_sums(const ir::Program& program, const std::vector<ir::Kernel>& kernels) {
  std::vector<Sum> sums;
  for (std::size_t k = 0; k < kernels.size(); ++k) {
    const Exprs nodes = postorder(roots(kernels[k]), holds_fold);
    if (!is_plain_write(kernels[k]) || std::ranges::any_of(nodes, ir::is_ragged)) continue;
    const bool is_named = std::ranges::all_of(buffers_written(kernels[k]), [&](const ir::Buffer* buffer) {
      return program.slots[buffer->slot].role == ir::Slot::Role::temporary;
    });
    for (const Expr node : nodes) {
      if (is_inner_sum(node)) sums.push_back({k, node, is_named || node->free_levels > 1});
    }
  }
  return sums;
}

bool name_one(ir::Program& program, std::vector<ir::Kernel>& kernels) {
  ir::Graph& graph = *program.graph;
  const std::vector<Sum> sums = inner_sums(program, kernels);
  if (sums.size() < 2 || sums.size() > most_sums_to_compare) return false;
  for (const Sum& whole : sums) {
    const Matrix matrix(whole.fold);
    const Expr value = whole.may_be_folded ? matrix.value(graph) : nullptr;
    if (value == nullptr) continue;
    std::map<Expr, Exprs> reads;
    std::size_t first = kernels.size();
    bool is_picked = false;
    for (const Sum& sum : sums) {
      const std::optional<Exprs> subscripts = matrix.subscripts_of(sum.fold);
      if (!subscripts || (!matrix.are_all(*subscripts) && !matrix.are_picks(*subscripts))) continue;
      reads[sum.fold] = *subscripts;
      first = std::min(first, sum.kernel);
      is_picked = is_picked || !matrix.are_all(*subscripts);
    }
    if (!is_picked) continue;
    const auto changes_factors = [&](const ir::Kernel& kernel) { return changes(program, kernel, value); };
    const auto start = kernels.begin() + static_cast<std::ptrdiff_t>(first);
    if (std::any_of(start, kernels.end(), changes_factors)) continue;

    const ir::Assignment named = assign_temporary(program, matrix.shape(), ~std::uint64_t{0}, value);
    for (auto kernel = start; kernel != kernels.end(); ++kernel) {
      if (!is_plain_write(*kernel)) continue;
      rewrite(graph, *kernel, [&](Expr node, ir::ExprSpan) {
        return reads.contains(node) ? graph.tuple(Exprs{graph.load(named.buffer, reads.at(node))}) : nullptr;
      });
    }
    kernels.insert(start, {matrix.shape(), ir::Write{{named}}, kernels[whole.kernel].statements});
    return true;
  }
  return false;
}

}  // namespace

void name_picked_products(ir::Program& program) {
  std::vector<builder::Run> runs = builder::take_runs(program);
  for (builder::Run& run : runs) {
    while (!run.steps && name_one(program, run.kernels)) {
    }
  }
  builder::put_runs(program, std::move(runs));
}

}  // namespace ricci::transform::chain
