#include "transform/grad/transpose.hpp"

#include <algorithm>

#include "ir/linear.hpp"
#include "ir/rewrite.hpp"
#include "ir/tangent.hpp"
#include "transform/grad/batches.hpp"
#include "transform/grad/factors.hpp"
#include "transform/grad/inverse.hpp"
#include "transform/grad/phases.hpp"
#include "transform/grad/wraps.hpp"

namespace ricci::transform::grad {
namespace {

// Past this many reads of one array, fewer kernels matter more than the best kernel for each.
constexpr std::size_t most_apart = 32;
// Each weight of a filter is owed a sum at least this long.
constexpr std::int64_t fewest_filter_terms = 4096;
constexpr std::int64_t fewest_summed_first = 8, small_array = 1 << 20;

/// Sums that visit the same points in the same order, and so share a fold and whatever their terms share.
struct Sum {
  Extents extents;
  Exprs points;
  struct Part {
    std::size_t assignment;
    Factored term;
  };
  std::vector<Part> parts{};
};

/// A Write in the making. Its assignments hold the values that the sums are added to, or null for zero.
struct Gather {
  Extents domain;
  std::vector<ir::Assignment> assignments{};
  std::vector<Sum> sums{};
  std::size_t terms = 0;

  void add_term(std::size_t assignment, const Extents& extents, const Exprs& points, const Factored& term,
                ir::Graph& graph) {
    ++terms;
    auto sum = std::find_if(sums.begin(), sums.end(), [&](const Sum& one) {
      return one.extents == extents && (extents.empty() || one.points == points);
    });
    if (sum == sums.end()) sum = sums.insert(sums.end(), {extents, points});
    const auto alike = std::ranges::find_if(sum->parts, [&](const Sum::Part& part) {
      return part.assignment == assignment && part.term.factors == term.factors;
    });
    if (alike == sum->parts.end()) return sum->parts.push_back({assignment, term});
    alike->term.rest = graph.add(alike->term.rest, term.rest);
  }

  std::size_t assignment_to(const ir::Buffer* buffer, const Exprs& subscripts, Expr mask) {
    for (std::size_t k = 0; k < assignments.size(); ++k) {
      if (assignments[k].buffer == buffer && assignments[k].subscripts == subscripts) return k;
    }
    assignments.push_back({buffer, subscripts, nullptr, mask});
    return assignments.size() - 1;
  }
};

// Whether two lists of subscripts name either one element or surely different ones, at every point of a kernel.
bool compatible(const Exprs& a, const Exprs& b) {
  return std::equal(a.begin(), a.end(), b.begin(),
                    [](Expr x, Expr y) { return x == y || (x->is_constant() && y->is_constant()); });
}

bool covers(const Stream& out, const Gather& gather, std::uint32_t slot) {
  const auto is_sure = [](const ir::Assignment& assignment) { return assignment.mask == nullptr; };
  return std::all_of(gather.assignments.begin(), gather.assignments.end(), is_sure) &&
         std::ssize(gather.assignments) * ir::volume(gather.domain) ==
             ir::volume(out.shape(slot)) * parts_in(out.dtype(slot));
}

bool shares_terms(const Gather& a, const Gather& b) {
  const auto same = [](const Sum& x, const Sum& y) {
    return !x.extents.empty() && x.extents == y.extents && x.points == y.points;
  };
  return a.domain == b.domain &&
         std::find_first_of(a.sums.begin(), a.sums.end(), b.sums.begin(), b.sums.end(), same) != a.sums.end();
}

void merge(ir::Graph& graph, Gather& into, const Gather& other) {
  for (const Sum& sum : other.sums) {
    for (const auto& [assignment, term] : sum.parts)
      into.add_term(into.assignments.size() + assignment, sum.extents, sum.points, term, graph);
  }
  into.assignments.insert(into.assignments.end(), other.assignments.begin(), other.assignments.end());
}

void emit(const Stream& out, Gather gather) {
  ir::Graph& graph = out.graph;
  for (const Sum& sum : gather.sums) {
    Exprs totals, extents;
    for (const auto& [assignment, term] : sum.parts) totals.push_back(term.rest);
    for (const std::int64_t extent : sum.extents) extents.push_back(graph.size(extent));
    if (!extents.empty())
      totals = graph.parts(
          graph.fold(ir::primitive_monoid(graph, ir::Prim::add, graph.tuple(totals)->parts, 1), extents, totals));
    auto total = totals.begin();
    for (const auto& [assignment, term] : sum.parts) {
      Expr& value = gather.assignments[assignment].value;
      value = ir::add_tangents(graph, value, scaled(graph, *total++, term.factors));
    }
  }
  out.add({gather.domain, ir::Write{std::move(gather.assignments)}});
}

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

// Whether a few neighbouring elements each sum a long run of reads, shifted by one from each to the next.
bool is_short_filter(const Inverse& inverse, Expr term) {
  constexpr std::int64_t most_taps = 12;
  if (inverse.domain.empty() || inverse.domain.back() > most_taps || ir::volume(inverse.summed) < fewest_filter_terms ||
      term->contains(ir::Op::fold))
    return false;
  const Exprs nodes = ir::postorder({&term, 1});
  return std::any_of(nodes.begin(), nodes.end(), [&](Expr node) {
    if (node->op != ir::Op::load || node->subscripts().empty()) return false;
    const ir::Linear last = ir::linear_form(node->subscripts().back());
    return last.coefficient(0, inverse.domain.size() - 1) != 0 && last.coefficient(1, inverse.summed.size() - 1) != 0;
  });
}

/// The kernels for one accumulation.
class Plan {
 public:
  Plan(const Stream& out, const Accumulation& accumulation)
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
          std::find_if(updates.begin(), updates.end(), [&](const Gather& one) { return covers(out, one, storage_); });
      if (whole == updates.end()) {
        out.fill(storage_, accumulation.start);
      } else {
        first = std::move(*whole);
        updates.erase(whole);
        start_from(*first, accumulation.start);
      }
    }
    for (Gather& update : updates) start_from(update, own);
  }

  /// Assigns every element, if one does.
  std::optional<Gather> first;
  std::vector<Gather> updates;
  std::vector<ir::Kernel> scatters;

 private:
  void start_from(Gather& gather, const Exprs& start) const {
    if (start.empty()) return;
    for (ir::Assignment& assignment : gather.assignments) {
      const Expr element = start[static_cast<std::size_t>(part_of(*assignment.buffer))];
      assignment.value =
          graph_.cast(ir::substitute(graph_, element, {0, assignment.subscripts}), assignment.buffer->type);
    }
  }

  void add(const Contribution& owed, bool windows) {
    const ir::Buffer* const buffer = out_.program.buffer(storage_, owed.part);
    if (has_few_reads_ && add_in_pieces(buffer, owed)) return;
    Expr value = graph_.cast(owed.value, buffer->type);
    const std::optional<Inverse> inverse = invert(graph_, owed.subscripts, owed.domain, buffer->shape, windows);
    if (!inverse) return add_scatter(buffer, owed, value);
    if (has_few_reads_ && ir::volume(inverse->summed) >= fewest_filter_terms)
      value = with_stored_margins(out_, owed.domain, value);
    const Expr term =
        guarded(graph_, inverse->valid, at_indices(graph_, guarded(graph_, owed.mask, value), inverse->indices));
    if (inverse->reached != nullptr || !is_short_filter(*inverse, term)) return add(buffer, *inverse, term);
    // The taps of one row become parts of one sum, so that they share its reads.
    Inverse tap = *inverse;
    tap.domain.pop_back();
    ir::Binding binding{0, Exprs(inverse->domain.size())};
    for (std::int64_t k = 0; k < inverse->domain.back(); ++k) {
      binding.indices.back() = graph_.integer(k);
      tap.subscripts = ir::substitute(graph_, inverse->subscripts, binding);
      add(buffer, tap, ir::substitute(graph_, term, binding));
    }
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
  void add_scatter(const ir::Buffer* buffer, const Contribution& owed, Expr value) {
    const ir::Monoid sum = ir::primitive_monoid(graph_, ir::Prim::add, {&buffer->type, 1}, 1);
    const std::uint64_t axes = axes_of(owed.subscripts) | axes_of({&owed.mask, 1});
    Extents domain = owed.domain;
    if (ir::volume(restricted(domain, ~axes)) >= fewest_summed_first) {
      value = fold_axes(graph_, sum, Exprs{guarded(graph_, owed.mask, value)}, domain, ~axes).front();
      domain = restricted(domain, axes);
      if (has_few_reads_ && ir::volume(domain) <= std::max(largest_slot(out_.program), small_array))
        value = out_.store({&value, 1}, domain).front();
    }
    scatters.push_back({domain, ir::Scatter{sum, {value}, {buffer}, owed.subscripts, owed.mask}});
  }

  void add(const ir::Buffer* buffer, const Inverse& inverse, Expr term) {
    auto gather = std::find_if(updates.begin(), updates.end(), [&](const Gather& one) {
      return one.terms < most_batched_terms && one.domain == inverse.domain &&
             compatible(one.assignments.front().subscripts, inverse.subscripts);
    });
    if (gather == updates.end()) gather = updates.insert(updates.end(), {inverse.domain});
    gather->add_term(gather->assignment_to(buffer, inverse.subscripts, inverse.reached), inverse.summed,
                     inverse.indices, factor_out(out_.program, term), graph_);
  }

  const Stream& out_;
  ir::Graph& graph_;
  std::uint32_t storage_;
  bool has_few_reads_;
};

}  // namespace

void accumulate(const Stream& out, std::span<const Accumulation> accumulations) {
  std::vector<Gather> firsts, updates;
  std::vector<ir::Kernel> scatters;
  for (const Accumulation& accumulation : accumulations) {
    if (ir::volume(out.shape(accumulation.storage)) == 0) continue;
    Plan plan(out, accumulation);
    if (plan.first) {
      const auto partner =
          std::find_if(firsts.begin(), firsts.end(), [&](const Gather& one) { return shares_terms(one, *plan.first); });
      partner != firsts.end() ? merge(out.graph, *partner, *plan.first) : firsts.push_back(std::move(*plan.first));
    }
    std::move(plan.updates.begin(), plan.updates.end(), std::back_inserter(updates));
    std::move(plan.scatters.begin(), plan.scatters.end(), std::back_inserter(scatters));
  }
  for (Gather& gather : firsts) emit(out, std::move(gather));
  for (Gather& gather : updates) emit(out, std::move(gather));
  add_scatters(out, scatters);
}

Contribution by_way_of_array(const Stream& out, Contribution inner, Contribution outer, const ir::Buffer& target) {
  inner.part = 0;
  const Accumulation sums{out.program.add_temporary(ir::dtype_of(target.type), outer.domain), {}, {std::move(inner)}};
  accumulate(out, {&sums, 1});
  outer.value = out.elements(sums.storage).front();
  const Expr inside = in_bounds(out.graph, outer.subscripts, target.shape);
  outer.mask = inside->is_constant() && inside->bits != 0 ? nullptr : inside;
  return outer;
}

}  // namespace ricci::transform::grad
