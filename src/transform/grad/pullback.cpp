#include "transform/grad/pullback.hpp"

#include <algorithm>
#include <unordered_set>

#include "ir/callee.hpp"
#include "ir/rewrite.hpp"
#include "ir/segments.hpp"
#include "ir/stabilised.hpp"
#include "ir/tangent.hpp"
#include "ir/zeros.hpp"
#include "transform/passes.hpp"
#include "transform/sums/shifts.hpp"

namespace ricci::transform::grad {
namespace {

using ir::Op;

// Each shifted read becomes a kernel. Past this many, what they share is stored at once, or the derivative would grow
// as the square of the program.
constexpr std::size_t most_reads_apart = 16;
// An adjoint is summed early over this many points that share a value, in a kernel of this many.
constexpr std::int64_t fewest_sharing = 8, fewest_points_to_share = 1 << 14;

bool in_kernel_indices(Expr node) { return node->free_levels <= 1; }

}  // namespace

/// The adjoints of the nodes under some roots, pushed from users to operands.
class Pullback::Scope {
 public:
  Scope(Pullback& pullback, const Extents& domain)
      : pullback_(pullback), graph_(pullback.graph_), masks_(pullback.masks), domain_(domain) {}

  void add(Expr node, Adjoint adjoint, std::size_t part = 0) {
    if (adjoint.value == nullptr || !pullback_.is_active(node)) return;
    const bool is_tuple = node->type == ir::Type::tuple;
    adjoint.value = graph_.cast(adjoint.value, adjoint_type(is_tuple ? node->parts[part] : node->type));
    Adjoints& parts = adjoints_[node];
    parts.resize(is_tuple ? node->parts.size() : 1);
    parts[part] = masks_.sum(parts[part], adjoint);
  }

  void push_down(ExprSpan roots) {
    const Exprs order = ir::postorder(roots, [&](Expr node) { return pullback_.is_active(node); });
    find_sole_reads(order);
    std::vector<std::pair<Expr, Adjoint>> shared;
    for (auto node = order.rbegin(); node != order.rend(); ++node) {
      const auto found = adjoints_.find(*node);
      if (found == adjoints_.end()) continue;
      if (is_worth_summing_first(*node)) {
        shared.emplace_back(*node, found->second.front());
      } else {
        push(*node, std::exchange(found->second, {}));
      }
    }
    pullback_.enter_shared(domain_, shared);
  }

  std::vector<Contribution> owed;

 private:
  void find_sole_reads(ExprSpan order) {
    const auto same_element = [](Expr a, Expr b) {
      return a == b || (a != nullptr && b != nullptr && a->op == Op::load && b->op == Op::load &&
                        a->buffer->slot == b->buffer->slot && std::ranges::equal(a->operands, b->operands));
    };
    for (const Expr node : order) {
      std::optional<Expr> sole;
      for (const Expr operand : node->operands) {
        const auto found = sole_read_.find(operand);
        if (found != sole_read_.end()) sole = !sole || same_element(*sole, found->second) ? found->second : nullptr;
      }
      // What a fold of folds is owed is a pass over all their pairs, even if they read one array alone.
      const bool is_nested = node->op == Op::fold && node->operands[0]->contains(Op::fold);
      sole_read_[node] = is_nested ? nullptr : sole.value_or(node);
    }
  }

  // In `exp(S[i,j] - l[i]) * V[j,e]`, both S and l are owed a sum over e. It is taken once, for the exponential.
  bool is_worth_summing_first(Expr node) const {
    if (node->type == ir::Type::tuple || (node->op == Op::get && node->operands[0]->op == Op::fold) ||
        ir::volume(domain_) < fewest_points_to_share || ir::volume(restricted(domain_, ~node->axes)) < fewest_sharing) {
      return false;
    }
    // A slope that tests its adjoint does so once, outside the sum.
    const bool is_tested = node->op == Op::get && node->operands[0]->op == Op::call &&
                           pullback_.slopes_.kind_of(node->operands[0]) == Slopes::Kind::steep;
    return (sole_read_.at(node) == nullptr || is_tested) &&
           (pullback_.fits(domain_, node->axes) || node->contains(Op::fold) || node->contains(Op::call));
  }

  void push(Expr node, const Adjoints& adjoints) {
    const ExprSpan operands = node->operands;
    switch (node->op) {
      case Op::load:
      case Op::argument: {
        const auto [slot, part] = *pullback_.owner_(node);
        const ExprSpan subscripts = node->op == Op::load ? node->subscripts() : ExprSpan();
        owed.push_back(
            {slot, part, {subscripts.begin(), subscripts.end()}, adjoints[0].value, adjoints[0].mask, domain_});
        return;
      }
      case Op::cast: return add(operands[0], adjoints[0]);
      case Op::check: return add(operands[1], adjoints[0]);
      case Op::get: return add(operands[0], adjoints[0], node->position);
      case Op::tuple:
        for (std::size_t k = 0; k < operands.size(); ++k) add(operands[k], adjoints[k]);
        return;
      case Op::where:
      case Op::if_: return push_choice(operands[0], operands[1], operands[2], adjoints);
      case Op::prim: return push_primitive(node, adjoints[0]);
      case Op::call:
      case Op::intrinsic: return push_by_tangents(node, operands, adjoints);
      case Op::while_:
        if (pullback_.reads_by_pass(node)) return pullback_.enter_loop(domain_, node, adjoints);
        return push_by_tangents(node, inputs_of(node), adjoints);
      case Op::fold: return pullback_.enter(domain_, node, adjoints);
      default: return;
    }
  }

  void push_choice(Expr condition, Expr a, Expr b, const Adjoints& adjoints) {
    for (std::size_t k = 0; k < adjoints.size(); ++k) {
      add(a, {adjoints[k].value, masks_.narrowed(adjoints[k].mask, condition, true), adjoints[k].is_steep}, k);
      add(b, {adjoints[k].value, masks_.narrowed(adjoints[k].mask, condition, false), adjoints[k].is_steep}, k);
    }
  }

  void push_primitive(Expr node, const Adjoint& adjoint) {
    const ExprSpan operands = node->operands;
    if (node->is(ir::Prim::min) || node->is(ir::Prim::max)) {
      return push_choice(ir::first_wins(graph_, node), operands[0], operands[1], {adjoint});
    }
    for (std::size_t k = 0; k < operands.size(); ++k) {
      if (Slopes::adds_exponential(node, k)) added_exponentials_.insert(operands[k]->operands[0]);
      if (pullback_.is_active(operands[k]))
        add(operands[k], {times_partial(node, k, adjoint), adjoint.mask, adjoint.is_steep});
    }
  }

  // A divisor that a reduction gave is owed a sum over the points that share it. Its own factors come last, where they
  // can be taken out of that sum.
  Expr times_partial(Expr node, std::size_t k, const Adjoint& adjoint) const {
    const Expr divisor = node->operands.back();
    if (!node->is(ir::Prim::div) || k == 0 || divisor->axes == node->axes || adjoint.is_steep ||
        !reads_result(pullback_.out_.program, divisor))
      return pullback_.slopes_.scale_by_partial(node, k, adjoint.value, adjoint.is_steep);
    const Expr inverse = graph_.prim(ir::Prim::div, {graph_.real(1, node->type), divisor});
    return graph_.prim(ir::Prim::neg,
                       {graph_.mul(graph_.mul(graph_.mul(adjoint.value, node->operands[0]), inverse), inverse)});
  }

  // Functions and loops have few inputs, so one forward pass for each costs less than a tape.
  void push_by_tangents(Expr node, ExprSpan inputs, const Adjoints& adjoints) {
    Slopes& slopes = pullback_.slopes_;
    for (std::size_t k = 0; k < inputs.size(); ++k) {
      if (!pullback_.is_active(inputs[k])) continue;
      const Exprs partials = ir::partials(pullback_.out_.program, node, inputs, k);
      const Slopes::Kind kind =
          added_exponentials_.contains(node) ? Slopes::Kind::overflowing : slopes.kind_of(node, inputs, partials);
      for (std::size_t part = 0; part < adjoints.size(); ++part) {
        const auto [value, mask, is_steep] = adjoints[part];
        if (value == nullptr || partials[part] == nullptr) continue;
        const Expr slope = slopes.tamed(kind, graph_.cast(partials[part], value->type), inputs[k], value);
        const Expr product = graph_.mul(is_steep ? ir::yielding_to(graph_, slope, value) : value, slope);
        add(inputs[k], {product, mask, is_steep || kind == Slopes::Kind::steep});
      }
    }
  }

  // The scalars that a loop takes from outside.
  Exprs inputs_of(Expr loop) const {
    Exprs inputs;
    ir::postorder(loop->operands, [&](Expr node) {
      const bool is_input = in_kernel_indices(node) && node->type != ir::Type::tuple;
      if (is_input && pullback_.is_active(node)) inputs.push_back(node);
      return !is_input;
    });
    return inputs;
  }

  Pullback& pullback_;
  ir::Graph& graph_;
  Masks& masks_;
  const Extents& domain_;
  std::unordered_map<Expr, Adjoints> adjoints_;
  /// The one element or scalar that a node's adjoint goes to; null if there are more.
  std::unordered_map<Expr, Expr> sole_read_;
  std::unordered_set<Expr> added_exponentials_;
};

void Pullback::run(const Extents& domain, ExprSpan values, const Adjoints& adjoints, bool always) {
  if (ir::volume(domain) == 0) return;
  if (always) find_certain_folds(values);
  Scope scope(*this, domain);
  for (std::size_t k = 0; k < values.size(); ++k) scope.add(values[k], adjoints[k]);
  scope.push_down(values);

  Exprs all;
  for (const Contribution& owed : scope.owed) {
    all.insert(all.end(), {owed.value, owed.mask});
    all.insert(all.end(), owed.subscripts.begin(), owed.subscripts.end());
  }
  all = with_stored_folds(all, domain);
  auto next = all.begin();
  for (Contribution& owed : scope.owed) {
    owed.value = *next++;
    owed.mask = *next++;
    for (Expr& subscript : owed.subscripts) subscript = *next++;
  }
  if (scope.owed.size() > most_reads_apart) sums::store_what_shifts_share(out_, budget_, scope.owed);
  std::ranges::move(scope.owed, std::back_inserter(contributions));
}

bool Pullback::is_active(Expr root) {
  if (const auto known = active_.find(root); known != active_.end()) return known->second;
  for (const Expr node : ir::postorder({&root, 1}, [&](Expr node) { return !active_.contains(node); })) {
    const bool is_leaf = node->op == Op::load || node->op == Op::argument;
    // The peak of a logsumexp counts as fixed. A sum for its adjoint is dropped as unused, but not if it can fail.
    const bool is_peak = node->op == Op::get && node->position == 0 && ir::is_logsumexp(node->operands[0]) &&
                         ir::is_ragged(node->operands[0]);
    const bool carries =
        (ir::is_float(node->type) || node->type == ir::Type::tuple) && node->op != Op::bitcast && !is_peak;
    active_[node] = carries && (is_leaf ? owner_(node).has_value()
                                        : std::any_of(node->operands.begin(), node->operands.end(),
                                                      [&](Expr operand) { return active_.at(operand); }));
  }
  return active_.at(root);
}

void Pullback::find_certain_folds(ExprSpan roots) {
  for (const Expr node :
       ir::postorder(roots, [](Expr node) { return node->contains(Op::fold) && node->op != Op::if_; })) {
    if (node->op == Op::fold) certain_.insert(node);
  }
}

bool Pullback::can_store(Expr node, const Extents& domain) const {
  return node->op == Op::fold && in_kernel_indices(node) && (node->speculatable || certain_.contains(node)) &&
         fits(domain, node->axes);
}

Exprs Pullback::with_stored_folds(ExprSpan values, const Extents& domain) {
  bool found = false;
  ir::postorder(values, [&](Expr node) {
    if (!can_store(node, domain)) return node->contains(Op::fold);
    if (!stored_.contains(node)) stored_[node] = graph_.tuple(store_fold_(node, domain));
    found = true;
    return false;
  });
  if (!found) return {values.begin(), values.end()};
  return ir::rewrite(graph_, values,
                     [&](Expr node, ExprSpan) { return stored_.contains(node) ? stored_.at(node) : nullptr; });
}

Exprs Pullback::stored_if_small(ExprSpan values, const Extents& domain) {
  Exprs result = with_stored_folds(values, domain), costly;
  const auto is_costly = [](Expr value) {
    if (value != nullptr && value->op == Op::cast) value = value->operands[0];
    return value != nullptr && value->op != Op::load && !value->operands.empty();
  };
  std::copy_if(result.begin(), result.end(), std::back_inserter(costly), is_costly);
  if (costly.empty() || !fits(domain, axes_of(costly))) return result;
  const Exprs loads = out_.store(costly, domain);
  auto next = loads.begin();
  for (Expr& value : result) value = is_costly(value) ? *next++ : value;
  return result;
}

}  // namespace ricci::transform::grad
