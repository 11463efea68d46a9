#include "schedule/patterns/chain.hpp"

#include <algorithm>
#include <cfloat>
#include <unordered_map>

#include "ir/evaluate.hpp"
#include "ir/linear.hpp"
#include "ir/monomials.hpp"
#include "ir/rewrite.hpp"
#include "ir/stabilised.hpp"
#include "schedule/axis_mask.hpp"

namespace ricci::schedule {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Monomial;
using ir::Op;
using AxisBits = std::uint64_t;

constexpr ir::Type single = ir::Type::float32;

AxisBits bits_below(std::size_t count) { return count < 64 ? (AxisBits{1} << count) - 1 : ~AxisBits{0}; }

Chain::Axes axes_from(AxisBits bits) {
  Chain::Axes axes;
  for (; bits != 0; bits &= bits - 1) axes.push_back(static_cast<std::size_t>(std::countr_zero(bits)));
  return axes;
}

struct Sides {
  AxisBits rows = 0, columns = 0;
  bool meet_in(Expr node) const { return (node->axes & rows) != 0 && (node->axes & columns) != 0; }
};

/// The axes that one factor of a product has and another lacks, and the other way round, for the pair with the most.
std::optional<Sides> sides_of(ir::Graph& graph, Expr term, AxisBits depth, std::span<const std::int64_t> domain) {
  if (term->type != single) return std::nullopt;
  const auto whole = monomials(graph, term, [&](Expr node) {
    return ((term->axes & ~depth & ~node->axes) == 0 || node->is(ir::Prim::mul)) && (node->axes & depth) != 0;
  });
  if (!whole || whole->empty()) return std::nullopt;
  const auto points = [&](AxisBits bits) {
    double count = bits != 0 ? 1 : 0;
    for (const std::size_t axis : axes_from(bits)) count *= static_cast<double>(domain[axis]);
    return count;
  };
  Sides best;
  for (const Expr a : whole->front().factors) {
    for (const Expr b : whole->front().factors) {
      if ((a->axes & depth) == 0 || (b->axes & depth) == 0) continue;
      const Sides sides{a->axes & ~b->axes & ~depth, b->axes & ~a->axes & ~depth};
      if (points(sides.rows) * points(sides.columns) > points(best.rows) * points(best.columns)) best = sides;
    }
  }
  return best.rows != 0 ? std::optional(best) : std::nullopt;
}

/// Two values of which a node is the first minus the second.
std::optional<Chain::Product> as_difference(ir::Graph& graph, Expr node) {
  const auto minus_last = [&] { return graph.prim(ir::Prim::neg, {node->operands.back()}); };
  if (node->is(ir::Prim::sub)) return {{node->operands[0], node->operands[1]}};
  if (node->is(ir::Prim::add)) return {{node->operands[0], minus_last()}};
  if (node->is(ir::Prim::fma)) return {{graph.prim(ir::Prim::mul_rounded, node->operands.first(2)), minus_last()}};
  return std::nullopt;
}

/// `scale × (left - right)²`, where the scale does not change along the depth.
struct SquaredDifference {
  Monomial scale;
  Chain::Product operands;
  Sides sides;
};

std::optional<SquaredDifference> as_squared_difference(ir::Graph& graph, Expr term, AxisBits depth) {
  if (term->type != single) return std::nullopt;
  const auto moves = [&](Expr node) { return (node->axes & depth) != 0; };
  auto sum = monomials(graph, term, [&](Expr node) {
    return moves(node) && (node->is(ir::Prim::mul) || node->is(ir::Prim::div) || node->is(ir::Prim::neg));
  });
  if (!sum || sum->size() != 1) return std::nullopt;
  const Monomial square = extract(sum->front(), moves);
  if (square.factors.size() != 2 || square.factors[0] != square.factors[1] || !square.divisors.empty() ||
      square.factors[0]->contains(Op::fold)) {
    return std::nullopt;
  }
  const std::optional<Chain::Product> operands = as_difference(graph, square.factors[0]);
  if (!operands || !moves(operands->left) || !moves(operands->right)) return std::nullopt;
  const AxisBits left = operands->left->axes & ~depth, right = operands->right->axes & ~depth;
  if ((left & ~right) == 0 || (right & ~left) == 0) return std::nullopt;
  return {{sum->front(), *operands, {left & ~right, right & ~left}}};
}

std::optional<Sides> sides_of_score(ir::Graph& graph, Expr term, AxisBits depth, std::span<const std::int64_t> domain) {
  const std::optional<SquaredDifference> square = as_squared_difference(graph, term, depth);
  return square ? square->sides : sides_of(graph, term, depth, domain);
}

bool is_plain_sum(Expr node) {
  return node->op == Op::fold && node->traits.reducer == ir::Reducer::sum &&
         std::ranges::all_of(node->extents(), &ir::Node::is_constant) && !node->operands[0]->contains(Op::fold);
}

/// A fold's term with its indices as these axes of a kernel.
Exprs term_along(ir::Graph& graph, Expr fold, const Chain::Axes& depth, std::span<const std::int64_t> domain) {
  Exprs indices;
  for (const std::size_t axis : depth) indices.push_back(graph.index(0, axis, domain[axis]));
  // Offsets go back into canonical form, so that an operand which is a value too is one node.
  const Exprs term = substitute(graph, fold->operands[0]->operands, {fold->level, indices});
  return rewrite(graph, term, [&](Expr node, ir::ExprSpan operands) -> Expr {
    if (node->op != Op::load || operands.size() != 2) return nullptr;
    const Expr offset = build(graph, ir::linear_form(operands[1]));
    return graph.load(node->buffer, {&offset, 1}, operands[0]);
  });
}

Chain::Axes append_axes(std::vector<std::int64_t>& domain, Expr fold) {
  Chain::Axes axes;
  for (const Expr extent : fold->extents()) {
    axes.push_back(domain.size());
    domain.push_back(extent->integer());
  }
  return axes;
}

class ChainFinder {
 public:
  ChainFinder(ir::Graph& graph, const ir::Kernel& kernel, const ir::Reduce& reduce)
      : graph_(graph),
        reduce_(reduce),
        kept_(bits_below(kernel.domain.size() - reduce.folded)),
        folded_(bits_below(kernel.domain.size()) & ~kept_) {
    chain_.domain = kernel.domain;
    chain_.reducer = reduce.monoid.traits.reducer;
    chain_.formula.resize(reduce.term.size());
  }

  std::optional<Chain> find() {
    Exprs sums;
    ir::postorder(reduce_.term, [&](Expr node) {
      const bool is_sum = (node->axes & folded_) != 0 && is_contraction(graph_, node, chain_.domain);
      if (is_sum) sums.push_back(node);
      return !is_sum && node->contains(Op::fold) && node->op != Op::fold && node->op != Op::while_;
    });
    // Tiles evaluate every factor everywhere, so one that can fail must lie under no condition.
    const Exprs always = ir::postorder(reduce_.term, [](Expr node) { return node->op != Op::if_; });
    if (std::ranges::any_of(sums, [&](Expr sum) { return !sum->speculatable && std::ranges::count(always, sum) == 0; }))
      return std::nullopt;
    chain_.folds_columns = !sums.empty();
    if (!(sums.empty() ? keep_columns() : fold_columns(sums))) return std::nullopt;
    chain_.rows = axes_from(sides_.rows);
    chain_.columns = axes_from(sides_.columns);
    chain_.batch = axes_from(kept_ & ~sides_.rows & ~sides_.columns & ~mask_of(chain_.features));
    return std::move(chain_);
  }

 private:
  bool keep_columns() {
    const std::optional<Sides> sides = sides_of(graph_, reduce_.term[0], folded_, chain_.domain);
    if (!sides) return false;
    // The last axis is the one along which results lie.
    sides_ = sides->rows < sides->columns ? *sides : Sides{sides->columns, sides->rows};
    for (std::size_t part = 0; part < reduce_.term.size(); ++part) {
      if (reduce_.monoid.primitive(part) != ir::Prim::add) return false;
      chain_.formula[part] = as_scores(reduce_.term[part], axes_from(folded_), true);
      if (chain_.formula[part] == nullptr) return false;
    }
    return true;
  }

  bool fold_columns(const Exprs& sums) {
    AxisBits used = 0;
    for (const Expr sum : sums) used |= sum->axes;
    const AxisBits features = kept_ & ~used & axes_of_terms();
    chain_.features = axes_from(features);
    sides_ = {kept_ & used, folded_};
    // Axes that the columns' factors use too are batch axes.
    std::vector<Chain::Axes> depths;
    for (const Expr sum : sums) {
      depths.push_back(depth_for(sum));
      for (const Expr term : term_along(graph_, sum, depths.back(), chain_.domain)) {
        const std::optional<Sides> own = sides_of_score(graph_, term, mask_of(depths.back()), chain_.domain);
        if (!own || ((own->rows & folded_) != 0) == ((own->columns & folded_) != 0)) return false;
        sides_.rows &= (own->rows & folded_) != 0 ? own->columns : own->rows;
      }
    }
    // So are those that the values use.
    for (const Expr node : ir::postorder(reduce_.term, [](Expr above) { return above->op != Op::fold; })) {
      if (node->op == Op::load && (node->axes & features) != 0 && (node->axes & folded_) != 0)
        sides_.rows &= ~node->axes;
    }
    if (sides_.rows == 0 || !reduce_.monoid.traits.commutative || !find_weighted(features)) return false;

    std::unordered_map<Expr, Expr> replaced;
    for (std::size_t k = 0; k < sums.size(); ++k) {
      Exprs parts = term_along(graph_, sums[k], depths[k], chain_.domain);
      for (Expr& part : parts) {
        const std::optional<SquaredDifference> square = as_squared_difference(graph_, part, mask_of(depths[k]));
        if ((part = square ? as_distance(*square, depths[k]) : as_scores(part, depths[k], false)) == nullptr)
          return false;
      }
      replaced[sums[k]] = graph_.tuple(parts);
      std::ranges::copy(graph_.parts(sums[k]), std::back_inserter(chain_.inner_sums));
    }
    const auto with_scores = [&](Expr& value) {
      value = rewrite(graph_, {&value, 1}, [&](Expr node, ir::ExprSpan) {
                return replaced.contains(node) ? replaced.at(node) : nullptr;
              }).front();
      const Exprs nodes = ir::postorder({&value, 1}, [](Expr node) { return node->contains(Op::fold); });
      return std::ranges::none_of(nodes, [&](Expr node) { return node->op == Op::fold && sides_.meet_in(node); });
    };
    return std::ranges::all_of(chain_.formula, with_scores) &&
           std::ranges::all_of(chain_.weighted, [&](Chain::Weighted& one) { return with_scores(one.weight); });
  }

  AxisBits axes_of_terms() const {
    AxisBits axes = 0;
    for (const Expr part : reduce_.term) axes |= part->axes;
    return axes;
  }

  // Equal lengths share their axes, so that equal operands are one node.
  Chain::Axes depth_for(Expr sum) {
    const auto fits = [&](const Chain::Axes& axes) {
      return std::ranges::equal(axes, sum->extents(), [&](std::size_t axis, Expr extent) {
        return chain_.domain[axis] == extent->integer();
      });
    };
    if (fits(chain_.features)) return chain_.features;
    const auto known = std::ranges::find_if(depths_, fits);
    return known != depths_.end() ? *known : depths_.emplace_back(append_axes(chain_.domain, sum));
  }

  bool find_weighted(AxisBits features) {
    const auto has_features = [&](Expr node) { return (node->axes & features) != 0; };
    const auto is_weight = [&](Expr node) { return node->contains(Op::fold) || (node->axes & sides_.rows) != 0; };
    const auto is_origin = [&](Expr node) {
      return has_features(node) && is_weight(node) && (node->axes & sides_.columns) == 0 && !node->contains(Op::fold);
    };
    const auto from_origin = [&](Expr node) {
      std::optional<Chain::Product> pair = as_difference(graph_, node);
      const bool has_origin = pair && (is_origin(pair->left) || is_origin(pair->right));
      return has_origin && is_weight(pair->left) != is_weight(pair->right) ? pair : std::nullopt;
    };
    for (std::size_t part = 0; part < reduce_.term.size(); ++part) {
      const Expr term = chain_.formula[part] = reduce_.term[part];
      if (features != 0 && term->type != single) return false;
      const bool adds = has_weighted_sums(reduce_.monoid) ? part != 0 : reduce_.monoid.primitive(part) == ir::Prim::add;
      if (!has_features(term)) continue;
      const auto sum = monomials(
          graph_, term, [&](Expr node) { return has_features(node) && is_weight(node) && !from_origin(node); });
      if (!adds || !sum) return false;
      chain_.formula[part] = graph_.real(0, single);
      for (Monomial weight : *sum) {
        Expr value = build(graph_, extract(weight, has_features), single), origin = nullptr;
        if (!weight.guards.empty() && !value->speculatable) return false;
        if (const std::optional<Chain::Product> pair = from_origin(value)) {
          const bool is_reversed = is_origin(pair->left);
          value = is_reversed ? pair->right : pair->left;
          origin = is_reversed ? pair->left : pair->right;
          weight.negative = weight.negative != is_reversed;
        }
        if (!has_features(value) || is_weight(value)) return false;
        chain_.drops_guards = chain_.drops_guards || !weight.guards.empty();
        const auto same = std::ranges::find_if(chain_.weighted, [&](const Chain::Weighted& other) {
          return other.part == part && other.value == value && other.origin == origin;
        });
        if (same == chain_.weighted.end()) {
          chain_.weighted.push_back({part, build(graph_, weight, single), value, origin});
        } else {
          same->weight = graph_.add(same->weight, build(graph_, weight, single));
        }
      }
    }
    return true;
  }

  /// Null unless one operand belongs to the rows and the other to the columns.
  Expr as_distance(SquaredDifference square, const Chain::Axes& depth) {
    auto& [left, right] = square.operands;
    if ((left->axes & sides_.columns) != 0) std::swap(left, right);
    if ((left->axes & sides_.columns) != 0 || (right->axes & sides_.rows) != 0) return nullptr;
    square.scale.factors.insert(square.scale.factors.begin(), chain_.score(graph_, chain_.scores.size()));
    chain_.scores.push_back({depth, {square.operands}, true});
    return build(graph_, square.scale, single);
  }

  /// A sum of `term` over `depth`, in terms of new scores; null if it is not one of products.
  Expr as_scores(Expr term, const Chain::Axes& depth, bool may_drop_guards) {
    const auto is_fixed = [bits = mask_of(depth)](Expr node) { return (node->axes & bits) == 0; };
    // What does not change along the depth comes out of the sum, which often leaves a factor as it lies in memory.
    const auto sum = monomials(graph_, term, [&](Expr node) {
      if (is_fixed(node)) return false;
      const bool scales = node->is(ir::Prim::mul) || node->is(ir::Prim::mul_rounded) || node->is(ir::Prim::div);
      return sides_.meet_in(node) || node->is(ir::Prim::neg) ||
             (scales && (is_fixed(node->operands[1]) || (!node->is(ir::Prim::div) && is_fixed(node->operands[0]))));
    });
    if (term->type != single || !sum || sum->empty()) return nullptr;
    std::vector<std::pair<Monomial, std::size_t>> scales;
    for (Monomial left : *sum) {
      Monomial scale = extract(left, is_fixed);
      scale.negative = std::exchange(left.negative, false);
      // A factor that is 0 where its guard fails needs none.
      const std::size_t spared = std::erase_if(left.guards, [&](Expr guard) {
        return guard->is(ir::Prim::ne) && guard->operands[1] == graph_.real(0, single) &&
               std::ranges::count(left.factors, guard->operands[0]) != 0 && may_drop_guards;
      });
      chain_.drops_guards = chain_.drops_guards || spared != 0;
      const std::size_t guards = spared + scale.guards.size() + left.guards.size();
      if (!left.guards.empty() && !may_drop_guards) return nullptr;
      chain_.drops_guards = chain_.drops_guards || !left.guards.empty();
      Monomial right = extract(left, [&](Expr node) { return (node->axes & sides_.columns) != 0; });
      const Monomial either = extract(left, [&](Expr node) { return (node->axes & sides_.rows) == 0; });
      // Factors of neither side join one that must be computed anyway.
      Monomial& host = narrow_type(build(graph_, right, single)) ? left : right;
      for (const auto list : {&Monomial::guards, &Monomial::factors, &Monomial::divisors}) {
        (host.*list).insert((host.*list).end(), (either.*list).begin(), (either.*list).end());
      }
      const auto is_safe = [&](const Monomial& side) {
        return side.guards.size() == guards || build(graph_, {{}, side.factors, side.divisors}, single)->speculatable;
      };
      if (!is_safe(left) || !is_safe(right)) return nullptr;
      const Chain::Product product{build(graph_, left, single), build(graph_, right, single)};
      if ((product.right->axes & sides_.rows) != 0 || (product.right->axes & sides_.columns) == 0 ||
          (product.left->axes & sides_.rows) == 0 || product.left->contains(Op::fold) ||
          product.right->contains(Op::fold)) {
        return nullptr;
      }
      auto same = std::ranges::find_if(scales, [&](const auto& known) {
        return build(graph_, known.first, single) == build(graph_, scale, single);
      });
      if (same == scales.end()) {
        same = scales.emplace(same, scale, chain_.scores.size());
        chain_.scores.push_back({depth, {}});
      }
      chain_.scores[same->second].products.push_back(product);
    }
    Expr total = nullptr;
    for (auto& [scale, score] : scales) {
      scale.factors.insert(scale.factors.begin(), chain_.score(graph_, score));
      total = add_if_any(graph_, total, build(graph_, scale, single));
    }
    return total;
  }

  ir::Graph& graph_;
  const ir::Reduce& reduce_;
  AxisBits kept_, folded_;
  Sides sides_;
  std::vector<Chain::Axes> depths_;
  Chain chain_;
};

}  // namespace

std::int64_t Chain::points(const Axes& axes) const {
  std::vector<std::int64_t> extents;
  for (const std::size_t axis : axes) extents.push_back(domain[axis]);
  return ir::volume(extents);
}

bool Chain::has_differences() const {
  return std::ranges::any_of(scores, &Score::is_distance) || std::ranges::any_of(weighted, &Weighted::origin);
}

Expr Chain::score(ir::Graph& graph, std::size_t k) const { return graph.parameter(0, formula.size() + k, single); }

std::optional<Chain> find_chain(ir::Graph& graph, const ir::Kernel& kernel) {
  constexpr std::size_t most_axes = 32;
  const auto* const reduce = std::get_if<ir::Reduce>(&kernel.sink);
  if (reduce == nullptr || reduce->folded == 0 || !reduce->side_outputs.empty() || kernel.domain.size() > most_axes ||
      ir::volume(kernel.domain) == 0) {
    return std::nullopt;
  }
  return ChainFinder(graph, kernel, *reduce).find();
}

bool is_contraction(ir::Graph& graph, Expr fold, std::span<const std::int64_t> domain) {
  constexpr std::size_t most_summed_axes = 4;
  if (!is_plain_sum(fold) || fold->free_levels != 1 || std::popcount(fold->axes) < 2 ||
      fold->extents().size() > most_summed_axes || domain.size() + most_summed_axes > 64) {
    return false;
  }
  std::vector<std::int64_t> wider(domain.begin(), domain.end());
  const Chain::Axes depth = append_axes(wider, fold);
  return std::ranges::all_of(term_along(graph, fold, depth, wider),
                             [&](Expr term) { return sides_of_score(graph, term, mask_of(depth), wider).has_value(); });
}

std::optional<ir::Type> narrow_type(Expr value) {
  if (value->op == Op::cast && is_half(value->operands[0]->type)) return value->operands[0]->type;
  if (value->is(ir::Prim::neg) || value->is(ir::Prim::abs)) return narrow_type(value->operands[0]);
  const bool chooses = value->op == Op::if_ || value->op == Op::where;
  if (!chooses && !value->is(ir::Prim::min) && !value->is(ir::Prim::max)) return std::nullopt;
  const auto is_zero = [](Expr node) { return node->is_constant() && node->bits == 0; };
  const Expr a = value->operands[chooses ? 1 : 0], b = value->operands.back();
  if (is_zero(a) || is_zero(b)) return narrow_type(is_zero(a) ? b : a);
  const std::optional<ir::Type> type = narrow_type(a);
  return type && type == narrow_type(b) ? type : std::nullopt;
}

Expr round_factor(ir::Graph& graph, Expr value, ir::Type type) {
  if (type == ir::Type::bfloat16 && narrow_type(value) != type) {
    const Expr size = graph.prim(ir::Prim::abs, {value}), greatest = graph.real(0x1.fep127, single);
    const Expr overflows = graph.both(graph.lt(greatest, size), graph.le(size, graph.real(FLT_MAX, single)));
    value = graph.where(overflows, graph.prim(ir::Prim::copysign, {greatest, value}), value);
  }
  return graph.cast(value, type);
}

std::optional<ir::Type> factor_type(const Chain& chain) {
  if (chain.has_differences()) return std::nullopt;
  for (const ir::Type type : {ir::Type::bfloat16, ir::Type::float16}) {
    const auto has_type = [&](const Chain::Score& score) {
      return std::ranges::all_of(score.products, [&](const Chain::Product& product) {
        const std::optional<ir::Type> left = narrow_type(product.left), right = narrow_type(product.right);
        return (left || right) && left.value_or(type) == type && right.value_or(type) == type;
      });
    };
    if (std::ranges::all_of(chain.scores, has_type) &&
        std::ranges::all_of(chain.weighted, [&](const auto& one) { return narrow_type(one.value) == type; })) {
      return type;
    }
  }
  return std::nullopt;
}

}  // namespace ricci::schedule
