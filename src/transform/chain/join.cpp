// Tiled kernels that share a product become one. A sum whose terms have a factor exp(x - c), where c is the same along
// a row, need not wait for the peak of x that c is made of: it is weighted by the peak so far, and scaled at the end.
#include <algorithm>
#include <cmath>

#include "ir/callee.hpp"
#include "ir/monomials.hpp"
#include "ir/rewrite.hpp"
#include "ir/stabilised.hpp"
#include "schedule/patterns/chain.hpp"
#include "transform/chain/chain.hpp"

namespace ricci::transform::chain {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Monomial;
using ir::Op;
using ir::Prim;

ir::Reduce& reduce_of(ir::Kernel& kernel) { return std::get<ir::Reduce>(kernel.sink); }
const ir::Reduce& reduce_of(const ir::Kernel& kernel) { return std::get<ir::Reduce>(kernel.sink); }

bool has_peak(const ir::Reduce& reduce) {
  const ir::Reducer reducer = reduce.monoid.traits.reducer;
  return reduce.term[0]->type == ir::Type::float32 && (reducer == ir::Reducer::max || has_weighted_sums(reduce.monoid));
}

bool is_sum(const ir::Reduce& reduce) {
  return reduce.monoid.traits.reducer == ir::Reducer::sum &&
         std::ranges::all_of(reduce.term, [](Expr part) { return part->type == ir::Type::float32; });
}

bool is_exp(Expr node) { return argument_of("exp", node) != nullptr; }

const ir::Callee* exp_in(Expr root) {
  const Exprs nodes = ir::postorder({&root, 1});
  const auto found = std::ranges::find_if(nodes, is_exp);
  return found != nodes.end() ? (*found)->operands[0]->callee : nullptr;
}

ir::Monoid weighted_sums_monoid(ir::Graph& graph, const ir::Callee& exp, std::size_t sums) {
  return stabilised_monoid(graph, ir::Reducer::custom, ir::Type::float32, sums, 1,
                           [&](Expr gap) { return graph.get(graph.call(exp, {&gap, 1}), 0); });
}

void replace_totals(ir::Graph& graph, std::vector<ir::Assignment>& assignments, const Exprs& totals) {
  for (ir::Assignment& one : assignments) one.value = substitute(graph, one.value, {0, {}, totals});
}

// The second part of a logsumexp's state is its sum of weights, less what it lacks of 1 for a single term.
void weigh_logsumexp(ir::Graph& graph, ir::Reduce& reduce) {
  if (reduce.monoid.traits.reducer != ir::Reducer::logsumexp || !reduce.term[1]->is_constant()) return;
  const ir::Type type = reduce.term[0]->type;
  if (type != ir::Type::float32) return;
  const Expr one = graph.real(1, type);
  replace_totals(graph, reduce.assignments,
                 {nullptr, graph.sub(graph.parameter(0, 1, type), graph.sub(one, reduce.term[1]))});
  reduce.monoid = weighted_sums_monoid(graph, *exp_in(reduce.monoid.combine), 1);
  reduce.term[1] = one;
}

/// The total of a term, which gets a part of the state unless it has one.
Expr total_of(ir::Graph& graph, ir::Reduce& reduce, Expr term) {
  const auto found = std::find(reduce.term.begin() + (has_peak(reduce) ? 1 : 0), reduce.term.end(), term);
  const auto part = static_cast<std::size_t>(found - reduce.term.begin());
  if (found == reduce.term.end()) reduce.term.push_back(term);
  return graph.parameter(0, part, term->type);
}

class Joiner {
 public:
  Joiner(ir::Program& program, std::size_t first, std::size_t last, const Traits& traits)
      : program_(program), graph_(*program.graph), first_(first), last_(last), traits_(traits) {}

  bool run() {
    const ir::Kernel &a = program_.kernels[first_], &b = program_.kernels[last_];
    const bool first_is_large = a.domain.size() >= b.domain.size();
    const ir::Kernel &large = first_is_large ? a : b, &small = first_is_large ? b : a;
    const Exprs products = products_in(graph_, large);
    return for_each_embedding(graph_, small, large, [&](const Exprs& indices) {
      const ir::Kernel moved = embedded(graph_, small, large, indices);
      if (std::ranges::find_first_of(products, products_in(graph_, moved)) == products.end()) return false;
      const ir::Kernel &earlier = first_is_large ? a : moved, &later = first_is_large ? moved : b;
      if (has_peak(reduce_of(earlier)) && is_sum(reduce_of(later)))
        return join_online(earlier, later, first_is_large ? indices : graph_.indices(0, b.domain));
      return join_siblings(earlier, later);
    });
  }

 private:
  bool join_siblings(ir::Kernel joined, ir::Kernel later) {
    ir::Reduce &ours = reduce_of(joined), &theirs = reduce_of(later);
    const bool same_peak = has_peak(ours) && has_peak(theirs) && ours.term[0] == theirs.term[0];
    if (!same_peak && !(is_sum(ours) && is_sum(theirs))) return false;
    std::set<std::size_t> before = dependents(program_, first_, last_);
    before.insert(first_);
    if (std::ranges::any_of(before, [&](std::size_t k) { return conflict(program_, program_.kernels[k], later); }))
      return false;
    Exprs totals(theirs.term.size());
    for (std::size_t k = same_peak ? 1 : 0; k < totals.size(); ++k) totals[k] = total_of(graph_, ours, theirs.term[k]);
    replace_totals(graph_, theirs.assignments, totals);
    std::ranges::copy(theirs.assignments, std::back_inserter(ours.assignments));
    if (!same_peak) {
      ours.monoid = primitive_monoid(graph_, Prim::add, graph_.tuple(ours.term)->parts, 1);
    } else if (ours.term.size() > 1) {
      const ir::Callee* const exp =
          exp_in(graph_.tuple(Exprs{ours.monoid.combine->operands.back(), theirs.monoid.combine->operands.back()}));
      ours.monoid = weighted_sums_monoid(graph_, *exp, ours.term.size() - 1);
    }
    if (!can_tile(program_, joined, traits_)) return false;
    replace_pair(program_, first_, last_, std::move(joined));
    return true;
  }

  /// `indices` are where the later kernel's own axes lie in the joined one.
  bool join_online(ir::Kernel joined, const ir::Kernel& later, const Exprs& indices) {
    ir::Reduce& ours = reduce_of(joined);
    columns_ = folded_bits(joined);
    peak_term_ = ours.term[0];
    takes_apart_ = false;
    find_late_buffers();
    Exprs totals;
    for (const Expr term : reduce_of(later).term) {
      if (totals.emplace_back(rescaled_total(ours, term)) == nullptr) return false;
    }
    ours.monoid = weighted_sums_monoid(graph_, *exp_, ours.term.size() - 1);
    if (!can_tile(program_, joined, traits_) || (takes_apart_ && !may_take_apart(joined))) return false;

    std::uint64_t features = 0;
    for (const Expr part : ours.term) features |= part->axes;
    for (const Expr product : products_in(graph_, joined)) features &= ~product->axes;
    Exprs stored;
    for (std::size_t part = 0; part < ours.term.size(); ++part) {
      const std::uint64_t lacking = features & ~ours.term[part]->axes & ~columns_;
      ir::Assignment one =
          assign_temporary(program_, joined.domain, ~columns_ & ~lacking, graph_.parameter(0, part, ir::Type::float32));
      one.mask = at_start(graph_, joined.domain, lacking, nullptr);
      stored.push_back(graph_.load(one.buffer, one.subscripts));
      ours.assignments.push_back(std::move(one));
    }
    const ir::Kernel& own = program_.kernels[last_];
    ir::Binding back{0, Exprs(joined.domain.size())};
    for (std::size_t k = 0; k < indices.size(); ++k)
      back.indices[indices[k]->position] = graph_.index(0, k, own.domain[k]);
    totals = substitute(graph_, substitute(graph_, totals, {0, {}, stored}), back);
    ir::Kernel rest{{own.domain.begin(), own.domain.end() - static_cast<std::ptrdiff_t>(folded_axes(own))},
                    ir::Write{*assignments(own)}};
    replace_totals(graph_, *assignments(rest), totals);
    replace_pair(program_, first_, last_, std::move(joined), std::move(rest));
    return true;
  }

  // Parts that cancel only after their weights are rounded to 16 bits would lose digits, and each costs a product.
  bool may_take_apart(const ir::Kernel& joined) const {
    const auto work = [&](const ir::Kernel& kernel) {
      const std::optional<schedule::Chain> chain = schedule::find_chain(graph_, kernel);
      if (!chain) return std::int64_t{0};
      std::int64_t products = std::ssize(chain->weighted) * chain->points(chain->features);
      for (const schedule::Chain::Score& score : chain->scores)
        products += std::ssize(score.products) * chain->points(score.depth);
      return products;
    };
    return !schedule::factor_type(schedule::find_chain(graph_, joined).value()) &&
           work(joined) < work(program_.kernels[first_]) + work(program_.kernels[last_]);
  }

  void find_late_buffers() {
    late_ = buffers_written(program_.kernels[first_]);
    for (const std::size_t k : dependents(program_, first_, last_)) {
      std::ranges::copy(buffers_written(program_.kernels[k]), std::back_inserter(late_));
    }
  }

  /// Whether it must wait for the first kernel.
  bool is_late(Expr root) const {
    return std::ranges::any_of(ir::postorder({&root, 1}), [&](Expr node) {
      return node->op == Op::load && std::ranges::any_of(late_, [&](const ir::Buffer* buffer) {
               return program_.may_overlap(buffer->slot, node->buffer->slot);
             });
    });
  }

  bool varies(Expr node) const { return (node->axes & columns_) != 0; }

  /// An exponent with the peak in place of its term; null unless the two differ by what is the same along the row.
  Expr at_peak(Expr exponent) const {
    if (exponent == peak_term_) return graph_.parameter(0, 0, exponent->type);
    if (!exponent->is(Prim::sub) && !exponent->is(Prim::add)) return nullptr;
    Exprs operands(exponent->operands.begin(), exponent->operands.end());
    const std::size_t moving = exponent->is(Prim::add) && varies(operands[1]) ? 1 : 0;
    if (varies(operands[1 - moving]) || (operands[moving] = at_peak(operands[moving])) == nullptr) return nullptr;
    return graph_.rebuild(exponent, operands);
  }

  Expr weight_at_peak(Expr node) const {
    const Expr exponent = is_exp(node) ? at_peak(node->operands[0]->operands[0]) : nullptr;
    return exponent != nullptr ? graph_.get(graph_.call(*node->operands[0]->callee, {&exponent, 1}), 0) : nullptr;
  }

  /// A guard against a weight of 0, in terms of the exponent alone; null for any other late guard.
  Expr early_guard(Expr guard) const {
    const bool negated = guard->is(Prim::bit_not);
    const Expr test = negated ? guard->operands[0] : guard;
    const bool holds = test->is(negated ? Prim::eq : Prim::ne) &&
                       test->operands[1] == graph_.real(0, ir::Type::float32) &&
                       weight_at_peak(test->operands[0]) != nullptr;
    return holds ? graph_.ne(peak_term_, graph_.real(-HUGE_VAL, ir::Type::float32)) : nullptr;
  }

  std::optional<std::vector<Monomial>> expand(Expr term) const {
    return monomials(graph_, term, [&](Expr node) { return varies(node) && is_late(node); });
  }

  // A tangent of 0 wins against a weight that is not finite. That changes nothing if the weight is also added as it is.
  Expr with_plain_weights(Expr term) const {
    const std::optional<std::vector<Monomial>> sum = expand(term);
    const auto is_added = [&](Expr weight) {
      return sum && std::ranges::any_of(*sum, [&](const Monomial& one) {
               return one.guards.empty() && std::ranges::count(one.factors, weight) != 0;
             });
    };
    const auto plain = [&](Expr node, ir::ExprSpan operands) -> Expr {
      if (!node->is(Prim::mul) || node->type != ir::Type::float32 || operands[0]->op != Op::where) return nullptr;
      const Expr test = operands[0]->operands[0], weight = operands[0]->operands[2], zero = graph_.real(0, node->type);
      const bool yields = test->is(Prim::bit_and) && test->operands[0] == graph_.eq(operands[1], zero) &&
                          operands[0]->operands[1] == zero;
      return yields && is_exp(weight) && is_added(weight) ? graph_.mul(weight, operands[1]) : nullptr;
    };
    return rewrite(graph_, {&term, 1}, plain).front();
  }

  /// Adds a part for the term's sum at the peak, and gives the term's own sum; null if it has no such form. Monomials
  /// with different scales get different parts.
  Expr rescaled_total(ir::Reduce& ours, Expr term) {
    const auto expanded = expand(with_plain_weights(term));
    if (!expanded || expanded->empty()) return nullptr;
    std::vector<std::pair<Expr, Expr>> parts;  // a scale and a term
    for (Monomial early : *expanded) {
      for (Expr& guard : early.guards) {
        if (varies(guard) && is_late(guard) && (guard = early_guard(guard)) == nullptr) return nullptr;
      }
      Monomial scale = extract(early, [&](Expr node) { return is_late(node); });
      const auto weight = std::ranges::find_if(scale.factors, [&](Expr factor) { return varies(factor); });
      if (weight == scale.factors.end() || weight_at_peak(*weight) == nullptr) return nullptr;
      exp_ = (*weight)->operands[0]->callee;
      *weight = weight_at_peak(*weight);
      const Expr by = build(graph_, scale, ir::Type::float32);
      if (varies(by)) return nullptr;
      auto same = std::ranges::find(parts, by, &std::pair<Expr, Expr>::first);
      if (same == parts.end()) same = parts.emplace(same, by, nullptr);
      same->second = add_if_any(graph_, same->second, build(graph_, early, ir::Type::float32));
    }
    takes_apart_ = takes_apart_ || parts.size() > 1;
    // A row that its guards leave empty has a total of 0, though its scale is NaN.
    const bool is_guarded = std::ranges::none_of(*expanded, [](const Monomial& one) { return one.guards.empty(); });
    if (is_guarded && parts.size() > 1) return nullptr;
    const Expr peak = graph_.parameter(0, 0, ir::Type::float32);
    const Expr is_empty = is_guarded ? graph_.eq(peak, graph_.real(-HUGE_VAL, peak->type)) : graph_.boolean(false);
    Expr total = nullptr;
    for (const auto& [scale, part] : parts) {
      const Expr by = graph_.where(is_empty, graph_.real(0, peak->type), scale);
      total = add_if_any(graph_, total, graph_.mul(total_of(graph_, ours, part), by));
    }
    return total;
  }

  ir::Program& program_;
  ir::Graph& graph_;
  std::size_t first_, last_;
  const Traits& traits_;
  std::uint64_t columns_ = 0;
  Expr peak_term_ = nullptr;
  bool takes_apart_ = false;
  const ir::Callee* exp_ = nullptr;
  std::vector<const ir::Buffer*> late_;
};

}  // namespace

void join_tiled(ir::Program& program, const Traits& traits) {
  for (ir::Kernel& kernel : program.kernels) {
    if (is_tiled(kernel)) weigh_logsumexp(*program.graph, reduce_of(kernel));
  }
  const auto join_any = [&] {
    for (std::size_t last = 1; last < program.kernels.size(); ++last) {
      for (std::size_t first = 0; first < last && is_tiled(program.kernels[last]); ++first) {
        if (is_tiled(program.kernels[first]) && Joiner(program, first, last, traits).run()) return true;
      }
    }
    return false;
  };
  while (join_any()) {
  }
}

}  // namespace ricci::transform::chain
