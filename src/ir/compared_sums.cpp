#include "ir/compared_sums.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "ir/callee.hpp"
#include "ir/order.hpp"
#include "ir/queries.hpp"
#include "ir/rewrite.hpp"
#include "ir/value_numbers.hpp"

namespace ricci::ir {
namespace {

bool may_be_regrouped(Expr node) { return node->op == Op::fold && !node->traits.exact; }

bool picks_a_term(Expr fold) {
  const Reducer reducer = fold->traits.reducer;
  return reducer == Reducer::min || reducer == Reducer::max || tracks_position(fold->traits);
}

using Folds = std::unordered_set<Expr>;

/// What a float is made from.
struct Provenance {
  /// Equal for two values that may be one element, however each was picked.
  Digest name{};
  /// The outermost folds in it that may be regrouped.
  Folds sums{};
  /// Those of which it is a difference that should be exactly 0 somewhere, or a multiple of one.
  Folds cancelled{};
};

class Meetings {
 public:
  explicit Meetings(const Program& program) : numbering_(program) {
    for (const Kernel& kernel : program.kernels) {
      keys_ = std::holds_alternative<Sort>(kernel.sink) ? sink_term(kernel) : ExprSpan();
      nodes_.clear();
      const Exprs all = roots(kernel);
      for (const ExprSpan group : {keys_, ExprSpan(all)}) {
        for (const Expr node : postorder(group, [&](Expr part) { return !nodes_.contains(part); }))
          nodes_.emplace(node, provenance_of(node));
      }
      if (assignments(kernel) == nullptr) continue;
      for (const Assignment& one : *assignments(kernel)) {
        const Provenance& value = stored_[one.buffer->slot] = nodes_.at(one.value);
        if (program.slots[one.buffer->slot].role != Slot::Role::temporary) add(met_, value.cancelled);
      }
    }
  }

  /// Every place where a fold stands that met itself, with any subscripts.
  Folds all_places() const {
    std::unordered_set<Digest, Digest::Hash> families;
    for (const Expr fold : met_) families.insert(numbering_.of(fold).family);
    Folds places;
    for (const Expr node : numbering_.nodes()) {
      if (node->op == Op::fold && families.contains(numbering_.of(node).family)) places.insert(node);
    }
    return places;
  }

 private:
  static void add(Folds& some, const Folds& more) { some.insert(more.begin(), more.end()); }

  // The value of which a node is one element or another, if it is no more than that.
  const Provenance* picked_by(Expr node) const {
    const ExprSpan operands = node->operands;
    if (node->op == Op::load) {
      const auto found = stored_.find(node->buffer->slot);
      return found != stored_.end() && !found->second.sums.empty() ? &found->second : nullptr;
    }
    if (node->op == Op::parameter && node->level == 0 && node->position - 1 < keys_.size()) {
      const auto key = nodes_.find(keys_[node->position - 1]);
      return key != nodes_.end() ? &key->second : nullptr;
    }
    if (node->op == Op::cast) return &nodes_.at(operands[0]);
    if (node->op == Op::get && operands[0]->op == Op::fold && picks_a_term(operands[0]))
      return &nodes_.at(operands[0]->operands[0]->operands[node->position]);
    const bool is_choice = node->op == Op::if_ || node->op == Op::where;
    if (!is_choice && !node->is(Prim::min) && !node->is(Prim::max)) return nullptr;
    const Provenance &a = nodes_.at(operands[is_choice ? 1 : 0]), &b = nodes_.at(operands.back());
    return a.sums.empty() ? &b : b.sums.empty() || a.name == b.name ? &a : nullptr;
  }

  Provenance provenance_of(Expr node) {
    if (const Provenance* picked = picked_by(node); picked != nullptr && !picked->sums.empty()) return *picked;
    Provenance made{numbering_.of(node).family};
    if (may_be_regrouped(node)) return {made.name, {node}};
    Folds cancelled;
    for (const Expr operand : node->operands) {
      add(made.sums, nodes_.at(operand).sums);
      add(cancelled, nodes_.at(operand).cancelled);
    }
    if (made.sums.empty()) return made;

    made.name = Digest().mix(node->op).mix(node->is(Prim::mul) ? Prim::mul : node->prim).mix(node->position);
    if (node->op == Op::call) made.name.mix(node->callee->digest());
    for (const Expr operand : node->operands) made.name.mix(nodes_.at(operand).name);
    const bool are_alike = node->operands.size() == 2 && node->operands[0] != node->operands[1] &&
                           nodes_.at(node->operands[0]).name == nodes_.at(node->operands[1]).name;
    const bool compares = node->op == Op::prim && node->type == Type::boolean;
    if (compares || (node->op == Op::call && node->callee->name() != "exp") || node->is(Prim::sqrt)) {
      add(met_, are_alike ? made.sums : cancelled);
    } else if (node->is(Prim::sub) && are_alike) {
      made.cancelled = made.sums;
    } else if (node->is(Prim::mul) || node->is(Prim::div) || node->is(Prim::neg) || node->is(Prim::abs)) {
      made.cancelled = std::move(cancelled);
    }
    const bool is_number = node->type == Type::tuple || is_float(node->type);
    return is_number && node->op != Op::load ? made : Provenance{numbering_.of(node).family};
  }

  const ValueNumbering numbering_;
  Folds met_;
  std::map<std::uint32_t, Provenance> stored_;
  // Of one kernel, since a parameter means something else in the next.
  ExprSpan keys_;
  std::unordered_map<Expr, Provenance> nodes_;
};

// A float32 sum is carried in float64, so that its error does not grow with its length.
Expr as_loop(Graph& graph, Expr fold) {
  const Monoid monoid = monoid_of(fold);
  const bool is_sum = fold->traits.reducer == Reducer::sum;
  std::vector<std::int64_t> extents;
  for (const Expr extent : fold->extents()) extents.push_back(extent->integer());
  const std::int64_t count = volume(extents);

  Exprs start = graph.parts(monoid.identity), state;
  for (Expr& part : start) {
    if (is_sum && part->type == Type::float32) part = graph.cast(part, Type::float64);
    state.push_back(graph.parameter(fold->level, state.size(), part->type));
  }
  const Expr counter = graph.parameter(fold->level, state.size(), Type::int64), zero = graph.integer(0);
  Binding binding{fold->level, indices_at(graph, extents, known_below(graph, counter, count))};
  for (std::size_t k = 0; k < extents.size(); ++k)
    binding.indices[k] = graph.cast(binding.indices[k], fold->extents()[k]->type);
  Exprs next = substitute(graph, fold->operands[0]->operands, binding);
  if (!is_sum) next = append(graph, monoid, state, next);
  for (std::size_t k = 0; is_sum && k < next.size(); ++k)
    next[k] = graph.add(state[k], graph.cast(next[k], state[k]->type));
  start.push_back(zero);
  next.push_back(graph.add(counter, graph.integer(1)));

  Exprs totals = graph.parts(graph.while_(fold->level, start, graph.lt(counter, graph.size(count)), next));
  totals.pop_back();
  for (std::size_t k = 0; k < totals.size(); ++k) totals[k] = graph.cast(totals[k], fold->parts[k]);
  return graph.tuple(totals);
}

}  // namespace

ComparedSums::ComparedSums(const Program& program) : folds_(Meetings(program).all_places()) {}

bool ComparedSums::any_in(ExprSpan values) const {
  return !folds_.empty() &&
         std::ranges::any_of(postorder(values, holds_fold), [&](Expr node) { return folds_.contains(node); });
}

bool reads_whole_axes(Expr load) {
  const ExprSpan subscripts = load->subscripts();
  for (std::size_t axis = 0; axis < subscripts.size(); ++axis) {
    const Expr one = subscripts[axis];
    const bool picks = one->is_constant() || one->contains(Op::load) || std::ranges::count(subscripts, one) > 1;
    if (picks && load->buffer->shape[axis] > 1) return false;
  }
  return true;
}

Expr in_fixed_order(Graph& graph, Expr value) {
  return rewrite(graph, {&value, 1}, [&](Expr node, ExprSpan operands) -> Expr {
    if (!may_be_regrouped(node) || !has_fixed_extents(node)) return nullptr;
    const Expr fold = graph.rebuild(node, operands);
    return fold->op == Op::fold ? as_loop(graph, fold) : fold;
  })[0];
}

}  // namespace ricci::ir
