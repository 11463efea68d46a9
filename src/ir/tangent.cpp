#include "ir/tangent.hpp"

#include <algorithm>
#include <limits>
#include <unordered_map>

#include "base/fail.hpp"
#include "ir/callee.hpp"
#include "ir/products.hpp"
#include "ir/rewrite.hpp"

namespace ricci::ir {
namespace {

bool all_null(ExprSpan tangents) {
  return std::all_of(tangents.begin(), tangents.end(), [](Expr tangent) { return tangent == nullptr; });
}

Expr or_zero(Graph& graph, Expr tangent, Type type) { return tangent != nullptr ? tangent : graph.integer(0, type); }

double most_terms(Expr fold) {
  double count = 1;
  for (const Expr extent : fold->extents()) count *= static_cast<double>(extent->range.high);
  return count;
}

/// Differentiates one scope. A binder's body gets a Forward of its own, which leaves to the outer one whatever does
/// not use its level.
class Forward {
 public:
  Forward(Program& program, Seed seed, const ChainRule* rule = nullptr)
      : program_(program), graph_(*program.graph), seed_(seed), rule_(rule) {}
  /// `parameters` are the tangents of that level's.
  Forward(Forward& outer, unsigned level, Exprs parameters) : Forward(outer.program_, outer.seed_, outer.rule_) {
    outer_ = &outer;
    level_ = level;
    parameters_ = std::move(parameters);
  }

  Exprs of_scalars(ExprSpan roots) {
    Exprs all;
    for (const Expr root : roots) all.push_back(of(root).front());
    return all;
  }

  void fix(Expr node, Expr tangent) { done_[node] = {tangent}; }

  /// One tangent for each part.
  const Exprs& of(Expr root) {
    if (is_outer(root)) return outer_->of(root);
    Exprs stack = {root};
    while (!stack.empty()) {
      const Expr node = stack.back();
      const std::size_t height = stack.size();
      if (!done_.contains(node)) {
        for (std::size_t k = 0; k < node->operands.size() && may_move(node); ++k) {
          const Expr operand = node->operands[k];
          if (!node->binds(k) && !is_outer(operand) && !done_.contains(operand)) stack.push_back(operand);
        }
        if (stack.size() > height) continue;
        Exprs result = may_move(node) ? differentiate(node) : Exprs();
        result.resize(node->type == Type::tuple ? node->parts.size() : 1);
        done_.emplace(node, std::move(result));
      }
      stack.pop_back();
    }
    return done_.at(root);
  }

  Monoid lifted(const Monoid& monoid) {
    const std::span<const Type> types = monoid.identity->parts;
    Exprs identity = graph_.parts(monoid.identity);
    for (std::size_t k = 0; k < types.size(); ++k) {
      if (is_float(types[k])) identity.push_back(graph_.real(0, types[k]));
    }
    Exprs left = graph_.parameters(monoid.level, types),
          right = graph_.parameters(monoid.level, types, identity.size());
    Exprs seeds(2 * identity.size());
    for (std::size_t k = 0, next = types.size(); k < types.size(); ++k) {
      if (!is_float(types[k])) continue;
      seeds[k] = graph_.parameter(monoid.level, next, types[k]);
      seeds[identity.size() + k] = graph_.parameter(monoid.level, identity.size() + next++, types[k]);
    }
    Forward inner(*this, monoid.level, seeds);
    const Expr primal = graph_.tuple(combine(graph_, monoid, left, right));
    const Expr operation = graph_.tuple(followed_by_tangents(primal->operands, inner.of(primal)));
    return {{Reducer::custom, monoid.traits.commutative, false},
            monoid.level,
            graph_.tuple(identity),
            operation,
            operation};
  }

 private:
  bool is_outer(Expr node) const { return outer_ != nullptr && !node->uses_level(level_); }
  static bool may_move(Expr node) {
    return node->type == Type::tuple ? std::any_of(node->parts.begin(), node->parts.end(), is_float)
                                     : is_float(node->type);
  }

  Exprs followed_by_tangents(ExprSpan values, ExprSpan tangents) {
    Exprs all(values.begin(), values.end());
    for (std::size_t k = 0; k < values.size(); ++k) {
      if (is_float(values[k]->type)) all.push_back(or_zero(graph_, tangents[k], values[k]->type));
    }
    return all;
  }

  Exprs differentiate(Expr node) {
    switch (node->op) {
      case Op::parameter:
        if (outer_ == nullptr) return {seed_(node)};
        return {node->position < parameters_.size() ? parameters_[node->position] : nullptr};
      case Op::argument:
      case Op::load: return {seed_(node)};
      case Op::tuple: return of_scalars(node->operands);
      case Op::get: return {of(node->operands[0])[node->position]};
      case Op::check: return of(node->operands[1]);
      case Op::where:
      case Op::if_: return of_choice(node);
      case Op::while_: return of_while(node);
      case Op::fold: return of_fold(node);
      case Op::prim:
      case Op::cast:
      case Op::call:
      case Op::intrinsic: return of_function(node, of_scalars(node->operands));
      default: return {};
    }
  }

  Exprs of_function(Expr node, const Exprs& given) {
    if (all_null(given)) return {};
    if (node->op == Op::intrinsic) fail_no_derivative(node);
    if (node->op == Op::cast) return {graph_.cast(given[0], node->type)};
    if (rule_ != nullptr) return (*rule_)(node, given);
    if (node->op == Op::call) return node->callee->tangents(program_, node->operands, given);
    Expr total = nullptr;
    for (std::size_t k = 0; k < given.size(); ++k) {
      if (given[k] != nullptr) total = add_tangents(graph_, total, scale_by_partial(graph_, node, k, given[k]));
    }
    return {total};
  }

  Exprs of_choice(Expr node) {
    const Exprs &a = of(node->operands[1]), &b = of(node->operands[2]);
    std::vector<std::size_t> moving;
    Exprs first, second;
    for (std::size_t k = 0; k < a.size(); ++k) {
      if (a[k] == nullptr && b[k] == nullptr) continue;
      const Type type = (a[k] != nullptr ? a[k] : b[k])->type;
      moving.push_back(k);
      first.push_back(or_zero(graph_, a[k], type));
      second.push_back(or_zero(graph_, b[k], type));
    }
    Exprs result(a.size());
    if (moving.empty()) return result;
    const Expr condition = node->operands[0];
    const Expr chosen = moving.size() > 1     ? graph_.if_(condition, graph_.tuple(first), graph_.tuple(second))
                        : node->op == Op::if_ ? graph_.if_(condition, first[0], second[0])
                                              : graph_.where(condition, first[0], second[0]);
    const Exprs parts = graph_.parts(chosen);
    for (std::size_t k = 0; k < moving.size(); ++k) result[moving[k]] = parts[k];
    return result;
  }

  // The state gains a tangent for each part that one reaches, which may take several rounds to find.
  Exprs of_while(Expr loop) {
    const Exprs& at_start = of(loop->operands[0]);
    Exprs start = graph_.parts(loop->operands[0]), next = graph_.parts(loop->operands[2]);
    const std::size_t count = start.size();
    Exprs seeds(count), after_step = at_start;
    std::vector<std::size_t> moving;
    for (bool first = true;; first = false) {
      const std::size_t known = moving.size();
      for (std::size_t k = 0; k < count; ++k) {
        if (seeds[k] != nullptr || after_step[k] == nullptr) continue;
        seeds[k] = graph_.parameter(loop->level, count + moving.size(), loop->parts[k]);
        moving.push_back(k);
      }
      if (!first && moving.size() == known) break;
      after_step = Forward(*this, loop->level, seeds).of(loop->operands[2]);
    }
    if (moving.empty()) return {};
    for (const std::size_t k : moving) {
      start.push_back(or_zero(graph_, at_start[k], loop->parts[k]));
      next.push_back(or_zero(graph_, after_step[k], loop->parts[k]));
    }
    const Exprs last = graph_.parts(graph_.while_(loop->level, start, loop->operands[1], next));
    Exprs result(count);
    for (std::size_t k = 0; k < moving.size(); ++k) result[moving[k]] = last[count + k];
    return result;
  }

  Expr sum_over(Expr fold, Expr term) {
    if (term == nullptr) return nullptr;
    const Monoid sum = primitive_monoid(graph_, Prim::add, {&term->type, 1}, fold->level);
    return graph_.get(graph_.fold(sum, fold->extents(), {&term, 1}), 0);
  }

  Exprs of_fold(Expr fold) {
    const ExprSpan term = fold->operands[0]->operands;
    Exprs moves = Forward(*this, fold->level, {}).of(fold->operands[0]);
    // An operation of the user's may have captured something that moves.
    if (all_null(moves) &&
        (fold->traits.reducer != Reducer::custom || all_null(Forward(*this, fold->level, {}).of(fold->operands[2]))))
      return {};
    switch (fold->traits.reducer) {
      case Reducer::sum:
        for (Expr& part : moves) part = sum_over(fold, part);
        return moves;
      case Reducer::min:
      case Reducer::max:
      case Reducer::argmin:
      case Reducer::argmax: {
        const Expr position = winning_position(graph_, fold);
        const Expr won = substitute(graph_, moves[0], {fold->level, indices_at(graph_, position, fold->extents())});
        const Expr is_empty = graph_.eq(position, graph_.integer(std::numeric_limits<std::int64_t>::max()));
        return {graph_.if_(is_empty, graph_.real(0, won->type), won)};
      }
      case Reducer::logsumexp: {
        // Only m + log1p(s) means anything, so m may stand still and leave all the change to s.
        const Expr change = add_tangents(
            graph_,
            moves[0] != nullptr ? graph_.mul(graph_.add(term[1], graph_.real(1, term[1]->type)), moves[0]) : nullptr,
            moves[1]);
        const Expr weight = logsumexp_weight(graph_, monoid_of(fold), term[0], graph_.get(fold, 0));
        const Expr zero = graph_.real(0, weight->type);
        return {nullptr, sum_over(fold, graph_.where(graph_.eq(weight, zero), zero, graph_.mul(weight, change)))};
      }
      case Reducer::product: {
        const auto total = [&](const Monoid& monoid, ExprSpan other) {
          return graph_.parts(graph_.fold(monoid, fold->extents(), other));
        };
        for (Expr& part : moves) part = or_zero(graph_, part, term[0]->type);
        const Monoid product = monoid_of(fold);
        const std::optional<Exprs> few =
            few_other_factors(graph_, fold, position_of(graph_, indices_of(graph_, fold), fold->extents()));
        moves = times_others(graph_, product, moves,
                             few ? *few : other_factors(graph_, product, term, most_terms(fold), total));
        for (Expr& part : moves) part = sum_over(fold, part);
        return moves;
      }
      default: break;
    }
    const Exprs total =
        graph_.parts(graph_.fold(lifted(monoid_of(fold)), fold->extents(), followed_by_tangents(term, moves)));
    for (std::size_t k = 0, next = term.size(); k < term.size(); ++k)
      moves[k] = is_float(term[k]->type) ? total[next++] : nullptr;
    return moves;
  }

  Program& program_;
  Graph& graph_;
  Seed seed_;
  const ChainRule* rule_;
  Forward* outer_ = nullptr;
  unsigned level_ = 0;
  Exprs parameters_;
  std::unordered_map<Expr, Exprs> done_;
};

}  // namespace

void fail_no_derivative(Expr intrinsic) {
  fail(ErrorKind::type, "intrinsic {} has no derivative; call it from a ri::Function that has a derivative()",
       intrinsic->name);
}

Expr add_tangents(Graph& graph, Expr a, Expr b) { return a == nullptr ? b : b == nullptr ? a : graph.add(a, b); }

Expr first_wins(Graph& graph, Expr prim) {
  const Expr a = prim->operands[0], b = prim->operands[1];
  return graph.either(prim->prim == Prim::min ? graph.le(a, b) : graph.le(b, a), graph.ne(a, a));
}

Expr scale_by_partial(Graph& graph, Expr prim, std::size_t k, Expr tangent) {
  const ExprSpan x = prim->operands;
  const Expr zero = graph.real(0, prim->type);
  const auto negated = [&](Expr value) { return graph.prim(Prim::neg, {value}); };
  const auto signed_like = [&](Expr sign, Expr value) {
    return graph.where(graph.lt(zero, sign), value, graph.where(graph.lt(sign, zero), negated(value), zero));
  };
  switch (prim->prim) {
    case Prim::add: return tangent;
    case Prim::sub: return k == 0 ? tangent : negated(tangent);
    case Prim::neg: return negated(tangent);
    case Prim::mul:
    case Prim::mul_rounded:
    case Prim::fma: return k == 2 ? tangent : graph.mul(tangent, x[1 - k]);
    case Prim::div: {
      // A divisor that many elements share is inverted once.
      const auto divided = [&](Expr value) {
        if (x[1]->axes == prim->axes) return graph.prim(Prim::div, {value, x[1]});
        return graph.mul(value, graph.prim(Prim::div, {graph.real(1, prim->type), x[1]}));
      };
      return k == 0 ? divided(tangent) : negated(graph.mul(divided(tangent), divided(x[0])));
    }
    case Prim::sqrt: return graph.prim(Prim::div, {tangent, graph.add(prim, prim)});
    case Prim::abs: return signed_like(x[0], tangent);
    case Prim::copysign: return k == 0 ? signed_like(x[0], signed_like(prim, tangent)) : nullptr;
    case Prim::min:
    case Prim::max: return graph.where(first_wins(graph, prim), k == 0 ? tangent : zero, k == 0 ? zero : tangent);
    default: return nullptr;
  }
}

Exprs tangents(Program& program, ExprSpan roots, Seed seed) { return Forward(program, seed).of_scalars(roots); }

Exprs tangents(Program& program, ExprSpan roots, Seed seed, ChainRule rule) {
  return Forward(program, seed, &rule).of_scalars(roots);
}

Exprs partials(Program& program, Expr function, ExprSpan inputs, std::size_t k) {
  if (function->op == Op::intrinsic) fail_no_derivative(function);
  Exprs unit(inputs.size());
  unit[k] = program.graph->real(1, inputs[k]->type);
  return function->op == Op::call ? function->callee->tangents(program, inputs, unit)
                                  : tangents(program, function, inputs, unit);
}

Exprs tangents(Program& program, Expr root, ExprSpan inputs, ExprSpan input_tangents) {
  const auto still = [](Expr) -> Expr { return nullptr; };
  Forward forward(program, still);
  for (std::size_t k = 0; k < inputs.size(); ++k) forward.fix(inputs[k], input_tangents[k]);
  return forward.of(root);
}

Monoid with_tangents(Program& program, const Monoid& monoid, Seed seed) {
  return Forward(program, seed).lifted(monoid);
}

Expr position_of(Graph& graph, ExprSpan indices, ExprSpan extents) {
  Expr position = graph.integer(0);
  for (std::size_t k = 0; k < indices.size(); ++k) position = graph.add(graph.mul(position, extents[k]), indices[k]);
  return position;
}

Exprs indices_at(Graph& graph, Expr position, ExprSpan extents) {
  Exprs indices(extents.size());
  position = graph.prim(Prim::max, {position, graph.integer(0)});
  for (std::size_t k = extents.size(); k-- > 1;) {
    indices[k] = graph.prim(Prim::rem, {position, extents[k]});
    position = graph.prim(Prim::div, {position, extents[k]});
  }
  // Held inside the range, so that loads are seen to be in bounds.
  if (!indices.empty()) indices[0] = graph.prim(Prim::min, {position, graph.sub(extents[0], graph.integer(1))});
  return indices;
}

Exprs indices_of(Graph& graph, Expr fold) {
  Exprs indices;
  for (const Expr extent : fold->extents()) {
    indices.push_back(graph.index(fold->level, indices.size(), extent->is_constant() ? extent->integer() : 0));
  }
  return indices;
}

Monoid winner_monoid(Graph& graph, const Monoid& monoid) {
  const bool least = monoid.traits.reducer == Reducer::min || monoid.traits.reducer == Reducer::argmin;
  return position_monoid(graph, least ? Reducer::argmin : Reducer::argmax, monoid.identity->parts[0], Type::int64,
                         monoid.level);
}

Expr winning_position(Graph& graph, Expr fold) {
  const Expr term[] = {fold->operands[0]->operands[0], position_of(graph, indices_of(graph, fold), fold->extents())};
  return graph.get(graph.fold(winner_monoid(graph, monoid_of(fold)), fold->extents(), term), 1);
}

Expr logsumexp_weight(Graph& graph, const Monoid& monoid, Expr term, Expr greatest) {
  // The monoid's own call of exp, so that whatever overrides it does here too.
  const Exprs nodes = postorder({&monoid.combine, 1});
  const auto exp = std::find_if(nodes.begin(), nodes.end(),
                                [](Expr node) { return node->op == Op::call && node->callee->name() == "exp"; });
  if (exp == nodes.end()) internal_error("a logsumexp was differentiated after its calls were expanded");
  const Expr infinity = graph.real(std::numeric_limits<double>::infinity(), term->type);
  const Expr is_empty = graph.eq(greatest, graph.prim(Prim::neg, {infinity}));
  const Expr gap = graph.sub(term, graph.where(is_empty, infinity, greatest));
  return graph.get(graph.call(*(*exp)->callee, {&gap, 1}), 0);
}

}  // namespace ricci::ir
