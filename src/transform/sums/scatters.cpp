#include "transform/sums/scatters.hpp"

#include <algorithm>
#include <utility>

#include "ir/linear.hpp"
#include "ir/rewrite.hpp"
#include "transform/sums/batches.hpp"
#include "transform/sums/groups.hpp"
#include "transform/sums/inverse.hpp"
#include "transform/sums/phases.hpp"
#include "transform/sums/wraps.hpp"

namespace ricci::transform::sums {
namespace {

// Past this many reads of one array, fewer kernels matter more than the best kernel for each.
constexpr std::size_t most_apart = 32;
constexpr std::int64_t fewest_summed_first = 8, fewest_masked_terms = 64, small_array = 1 << 20;

// Sums of indices are then put in order, so that `(p - a) + a` is seen to be `p`, and tests of it are decided.
Expr at_indices(ir::Graph& graph, Expr value, const Exprs& indices) {
  const Expr moved = ir::substitute(graph, value, {0, indices});
  if (std::all_of(indices.begin(), indices.end(), [](Expr index) { return index->operands.empty(); })) return moved;
  return ir::rewrite(graph, {&moved, 1},
                     [&](Expr node, ExprSpan operands) -> Expr {
                       const bool is_sum =
                           node->type == ir::Type::int64 && (node->is(ir::Prim::add) || node->is(ir::Prim::sub));
                       return is_sum && node->speculatable
                                  ? ir::build(graph, ir::linear_form(graph.rebuild(node, operands)))
                                  : nullptr;
                     })
      .front();
}

/// The kernels for one accumulation.
class Inversion {
 public:
  Inversion(const Builder& out, const Accumulation& accumulation)
      : out_(out),
        graph_(out.graph),
        storage_(accumulation.storage),
        has_few_reads_(accumulation.contributions.size() <= most_apart) {
    const bool has_batches = accumulation.contributions.size() > most_batched_terms;
    for (const Contribution& owed : accumulation.contributions)
      add(has_batches ? generalised(graph_, owed) : owed, has_few_reads_);
    const Exprs own = out.elements(storage_);
    if (accumulation.start != own) {
      const auto whole =
          std::find_if(updates.begin(), updates.end(), [&](const Gather& one) { return one.covers(out, storage_); });
      if (whole == updates.end()) {
        out.fill(storage_, accumulation.start);
      } else {
        first = std::move(*whole);
        updates.erase(whole);
        first->start_from(graph_, accumulation.start);
      }
    }
    for (Gather& update : updates) update.start_from(graph_, own);
  }

  /// Assigns every element, if one does.
  std::optional<Gather> first;
  std::vector<Gather> updates;
  std::vector<ir::Kernel> scatters;

 private:
  void add(const Contribution& owed, bool windows) {
    const ir::Buffer* const buffer = out_.program.buffer(storage_, owed.part);
    if (has_few_reads_ && add_in_pieces(buffer, owed)) return;
    if (const std::optional<Contribution> grouped = in_groups(graph_, owed)) return add(*grouped, windows);
    const std::optional<Inverse> inverse = invert(graph_, owed.subscripts, owed.domain, buffer->shape, windows);
    if (!inverse) return add_scatter(buffer, owed);
    const Expr term = at_indices(graph_, guarded(graph_, owed.mask, owed.value), inverse->indices);
    add(buffer, *inverse, guarded(graph_, inverse->valid, term));
  }

  bool add_in_pieces(const ir::Buffer* buffer, const Contribution& owed) {
    std::vector<Contribution> pieces = unwrapped(out_, owed, *buffer);
    if (pieces.empty()) {
      pieces = by_phases(out_, owed, *buffer);
      // A lone phase can be written to its places as it is computed, since no two of its points share one.
      if (pieces.size() == 1) {
        const Contribution& phase = pieces.front();
        add(buffer, {phase.domain, {}, phase.subscripts, graph_.indices(0, phase.domain), phase.mask}, phase.value);
        return true;
      }
    }
    // The pieces make up one read, and share a kernel if each spans the array.
    for (const Contribution& piece : pieces) add(piece, false);
    return !pieces.empty();
  }

  // Points that differ only along axes which the subscripts lack are summed first, as a contraction.
  void add_scatter(const ir::Buffer* buffer, Contribution owed) {
    // A mask goes into the sum, unless it may be a ragged range, whose box is far larger than its points.
    const auto is_bound = [](Expr node) { return node->op == ir::Op::load && is_integer(node->type); };
    const Exprs outside_products = ir::postorder({&owed.mask, 1}, [](Expr node) { return node->op != ir::Op::fold; });
    const bool masks_terms =
        owed.mask != nullptr && owed.mask->speculatable && std::ranges::none_of(outside_products, is_bound);
    const std::uint64_t own = axes_of(owed.subscripts);
    if (masks_terms && ir::volume(restricted(owed.domain, ~own)) >= fewest_masked_terms &&
        std::ranges::all_of(owed.subscripts, &ir::Node::speculatable))
      owed.value = guarded(graph_, std::exchange(owed.mask, nullptr), owed.value);
    const std::uint64_t axes = own | axes_of({&owed.mask, 1});
    if (ir::volume(restricted(owed.domain, ~axes)) >= fewest_summed_first) {
      const ir::Monoid sum = ir::primitive_monoid(graph_, ir::Prim::add, {&buffer->type, 1}, 1);
      owed.value = fold_axes(graph_, sum, Exprs{guarded(graph_, owed.mask, owed.value)}, owed.domain, ~axes).front();
      owed.domain = restricted(owed.domain, axes);
      if (has_few_reads_ && ir::volume(owed.domain) <= std::max(largest_slot(out_.program), small_array))
        owed.value = out_.store({&owed.value, 1}, owed.domain).front();
    }
    scatters.push_back(as_scatter(graph_, buffer, owed));
  }

  void add(const ir::Buffer* buffer, const Inverse& inverse, Expr term) {
    auto gather = std::ranges::find_if(updates, [&](const Gather& one) {
      return one.term_count() < most_batched_terms && one.domain() == inverse.domain &&
             one.can_assign(inverse.subscripts);
    });
    if (gather == updates.end()) gather = updates.emplace(updates.end(), inverse.domain);
    gather->add_term(graph_, gather->assignment_to(buffer, inverse.subscripts, inverse.reached), inverse.summed,
                     inverse.indices, term);
  }

  const Builder& out_;
  ir::Graph& graph_;
  std::uint32_t storage_;
  bool has_few_reads_;
};

}  // namespace

void gather_or_scatter(const Builder& out, std::span<const Accumulation> accumulations) {
  std::vector<Gather> firsts, updates;
  std::vector<ir::Kernel> scatters;
  for (Accumulation accumulation : accumulations) {
    for (int part = 0;
         part < parts_in(out.dtype(accumulation.storage)) && accumulation.contributions.size() > most_apart; ++part) {
      accumulation.contributions =
          through_margins(out, std::move(accumulation.contributions), *out.program.buffer(accumulation.storage, part));
    }
    Inversion inversion(out, accumulation);
    if (inversion.first) std::move(*inversion.first).join(out.graph, firsts);
    std::move(inversion.updates.begin(), inversion.updates.end(), std::back_inserter(updates));
    std::move(inversion.scatters.begin(), inversion.scatters.end(), std::back_inserter(scatters));
  }
  for (Gather& gather : firsts) out.add(std::move(gather).finish(out.graph));
  for (Gather& gather : updates) out.add(std::move(gather).finish(out.graph));
  add_scatters(out, scatters);
}

Contribution by_way_of_array(const Builder& out, Contribution inner, Contribution outer, const ir::Buffer& target) {
  inner.part = 0;
  const Accumulation sums{out.program.add_temporary(ir::dtype_of(target.type), outer.domain), {}, {std::move(inner)}};
  gather_or_scatter(out, {&sums, 1});
  outer.value = out.elements(sums.storage).front();
  const Expr inside = in_bounds(out.graph, outer.subscripts, target.shape);
  outer.mask = inside->is_constant() && inside->bits != 0 ? nullptr : inside;
  return outer;
}

}  // namespace ricci::transform::sums
