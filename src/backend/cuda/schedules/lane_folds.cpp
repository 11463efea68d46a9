#include "backend/cuda/schedules/lane_folds.hpp"

#include <algorithm>
#include <iterator>

#include "backend/cuda/schedules/problem.hpp"
#include "ir/monomials.hpp"
#include "ir/queries.hpp"
#include "ir/rewrite.hpp"
#include "ir/segments.hpp"
#include "ir/stabilised.hpp"

namespace ricci::backend::cuda {
namespace {

using namespace ir;

Expr mask_of_converged(Graph& graph, const LaneGroup& lanes) {
  const Expr ones = graph.constant(Type::uint32, (Bits{1} << lanes.converged) - 1);
  if (lanes.converged == 32) return ones;
  const Expr first =
      graph.both(graph.cast(lanes.lane_in_warp, Type::uint32), graph.integer(32 - lanes.converged, Type::uint32));
  return graph.prim(Prim::shl, {ones, first});
}

// The weight of a state whose peak is `own` against a peak that is no less. Equal infinities differ by 0.
Expr weight_against(Graph& graph, const Monoid& monoid, Expr own, Expr peak) {
  const Expr gap = graph.sub(own, peak);
  return weight_of_gap(graph, monoid, graph.where(graph.eq(gap, gap), gap, graph.real(0, gap->type)));
}

// Partners combine the same two states in the same order, so every lane ends with the same bits.
Exprs exchanged(Graph& graph, const Monoid& monoid, Exprs state, const LaneGroup& lanes) {
  if (has_weighted_sums(monoid) && lanes.count > 1) {
    // Each lane is rescaled once, to the peak of all, and the totals are then plain sums.
    const auto across = [&](Prim prim, const Exprs& parts) {
      return exchanged(graph, primitive_monoid(graph, prim, types_of(parts), monoid.level), parts, lanes);
    };
    const Expr peak = across(Prim::max, {state[0]})[0], weight = weight_against(graph, monoid, state[0], peak);
    state.erase(state.begin());
    for (Expr& total : state) total = graph.prim(Prim::mul_rounded, {total, weight});
    state = across(Prim::add, state);
    state.insert(state.begin(), peak);
    return state;
  }
  for (int distance = lanes.spacing; distance < lanes.count * lanes.spacing; distance *= 2) {
    const Expr is_left =
        graph.eq(graph.both(graph.cast(lanes.lane_in_warp, Type::int32), graph.integer(distance, Type::int32)),
                 graph.integer(0, Type::int32));
    Exprs left, right;
    for (const Expr own : state) {
      const Type type = size_of(own->type) >= 4 ? own->type : is_float(own->type) ? Type::float32 : Type::int32;
      const Expr operands[] = {mask_of_converged(graph, lanes), graph.cast(own, type),
                               graph.integer(distance, Type::int32)};
      const Expr other = graph.cast(graph.intrinsic("__shfl_xor_sync", type, operands), own->type);
      const bool is_symmetric = monoid.primitive(left.size()) == Prim::add;
      left.push_back(is_symmetric ? own : graph.where(is_left, own, other));
      right.push_back(is_symmetric ? other : graph.where(is_left, other, own));
    }
    state = combine(graph, monoid, left, right);
  }
  return state;
}

Exprs appended(Graph& graph, const Monoid& monoid, std::span<const Exprs> states) {
  Exprs total = states.front();
  if (has_weighted_sums(monoid) && states.size() > 2) {
    // With the peak found first, no total has to be chosen or rescaled.
    for (const Exprs& next : states.subspan(1)) total[0] = graph.prim(Prim::max, {total[0], next[0]});
    for (const Exprs& next : states) {
      const Expr weight = weight_against(graph, monoid, next[0], total[0]);
      for (std::size_t k = 1; k < total.size(); ++k)
        total[k] = add_if_any(graph, &next == states.data() ? nullptr : total[k], graph.mul(next[k], weight));
    }
    return total;
  }
  for (const Exprs& next : states.subspan(1)) total = append(graph, monoid, total, next);
  return total;
}

Exprs where_inside(Graph& graph, Expr inside, const Monoid& monoid, Exprs term) {
  for (std::size_t k = 0; k < term.size(); ++k) term[k] = graph.where(inside, term[k], monoid.identity->operands[k]);
  return term;
}

// A check is a branch, which the loads after it wait for. So a batch goes on with safe values, and reports at its end.
Exprs with_checks_last(Graph& graph, const Monoid& monoid, const Exprs& state, Expr is_new) {
  Exprs sure = unconditional_nodes({{}, Write{{{nullptr, {}, graph.tuple(state)}}}});
  std::erase_if(sure, [&](Expr node) {
    return node->op != Op::check || node->bits == 0 || node->free_levels >> (monoid.level + 1) != 0 ||
           std::ranges::count(postorder({&node, 1}), is_new) == 0;
  });
  if (sure.empty()) return state;
  Expr all_good = graph.boolean(true), reported = graph.integer(0);
  const Exprs unchecked = rewrite(graph, state, [&](Expr node, ExprSpan x) -> Expr {
    if (std::ranges::count(sure, node) == 0) return nullptr;
    const bool is_narrow = x[1]->range.within(INT32_MIN, INT32_MAX) && node->integer() <= INT32_MAX;
    const Type type = is_narrow ? Type::uint32 : Type::uint64;
    const Expr given = graph.cast(x[1], type), last = graph.size(node->integer() - 1, type);
    // An empty axis allows no subscript, though it has room for one.
    all_good = graph.both(all_good, node->integer() > 1 ? graph.le(given, last) : x[0]);
    reported = graph.either(reported, graph.rebuild(node, x));
    return graph.cast(graph.prim(Prim::min, {given, last}), Type::int64);
  });
  const Exprs spoilt =
      where_inside(graph, graph.eq(graph.prim(Prim::popcount, {reported}), graph.integer(1)), monoid, unchecked);
  return graph.parts(graph.if_(all_good, graph.tuple(unchecked), graph.tuple(spoilt)));
}

Exprs in_copy(Graph& graph, ExprSpan values, Expr index, std::size_t copy) {
  Binding binding{0, Exprs(index->position + 1)};
  binding.indices.back() = graph.integer(static_cast<std::int64_t>(copy));
  return substitute(graph, values, binding);
}

// The choices fold away once the index has a value.
Exprs of_own_copy(Graph& graph, Expr index, std::size_t size,
                  FunctionRef<Expr(std::size_t copy, std::size_t part)> of) {
  Exprs chosen(size);
  for (std::size_t copy = 0; copy < index->bits; ++copy) {
    const Expr is_this = graph.eq(index, graph.integer(static_cast<std::int64_t>(copy)));
    for (std::size_t part = 0; part < size; ++part)
      chosen[part] = copy == 0 ? of(0, part) : graph.where(is_this, of(copy, part), chosen[part]);
  }
  return chosen;
}

}  // namespace

Expr LaneGroup::lane(Graph& graph) const {
  return graph.prim(Prim::rem, {graph.prim(Prim::div, {lane_in_warp, graph.integer(spacing)}), graph.integer(count)});
}

// Whole batches come first. The last repeats the row's last term where it runs over, and leaves the repeats out.
Expr share_ragged_fold(Graph& graph, Expr fold, const LaneGroup& lanes, int unroll) {
  const Monoid monoid = monoid_of(fold);
  const Expr one = graph.integer(1), length = fold->extents()[0],
             step = graph.integer(std::int64_t{lanes.count} * unroll);
  const Expr last = graph.sub(graph.prim(Prim::max, {length, one}), one), batches = graph.prim(Prim::div, {last, step});
  const auto batch = [&](Expr number, bool is_whole) {
    const Expr first = graph.add(graph.mul(number, step), lanes.lane(graph));
    std::vector<Exprs> terms;
    for (std::int64_t k = 0; k < unroll; ++k) {
      const Expr index = graph.add(first, graph.integer(k * lanes.count));
      const Exprs term = substitute(graph, fold->operands[0]->operands,
                                    {fold->level, {is_whole ? index : graph.prim(Prim::min, {index, last})}});
      terms.push_back(is_whole ? term : where_inside(graph, graph.le(index, last), monoid, term));
    }
    return with_checks_last(graph, monoid, appended(graph, monoid, terms), number);
  };
  // Rows from memory are mostly short and unequal, and one loop for all their batches takes half the code.
  if (length->contains(Op::load)) {
    const Expr all = graph.add(batches, one);
    const Expr own = graph.fold(monoid, {&all, 1}, batch(graph.index(fold->level, 0, most_trips(all)), false));
    return graph.if_(graph.le(one, length), graph.tuple(exchanged(graph, monoid, graph.parts(own), lanes)),
                     monoid.identity);
  }
  const Exprs whole =
      graph.parts(graph.fold(monoid, {&batches, 1}, batch(graph.index(fold->level, 0, most_trips(batches)), true)));
  const Exprs total = exchanged(graph, monoid, append(graph, monoid, whole, batch(batches, false)), lanes);
  return graph.if_(graph.le(one, length), graph.tuple(total), monoid.identity);
}

Expr share_fixed_fold(Graph& graph, Expr fold, const LaneGroup& lanes, int width) {
  const Monoid monoid = monoid_of(fold);
  const std::int64_t packs = fold->extents()[0]->integer() / width, rounds = (packs + lanes.count - 1) / lanes.count;
  const auto pack_in = [&](Expr round) {
    const Expr pack = graph.add(graph.mul(round, graph.integer(lanes.count)), lanes.lane(graph));
    const Expr last = graph.size(packs - 1),
               first = graph.mul(graph.prim(Prim::min, {pack, last}), graph.integer(width));
    std::vector<Exprs> terms;
    for (int k = 0; k < width; ++k)
      terms.push_back(
          substitute(graph, fold->operands[0]->operands, {fold->level, {graph.add(first, graph.integer(k))}}));
    return where_inside(graph, graph.le(pack, last), monoid, appended(graph, monoid, terms));
  };
  if (rounds * width > most_terms_written_out_for_lane) {
    const Exprs own =
        graph.parts(graph.fold(monoid, Exprs{graph.size(rounds)}, pack_in(graph.index(fold->level, 0, rounds))));
    return graph.tuple(exchanged(graph, monoid, own, lanes));
  }
  std::vector<Exprs> states;
  for (std::int64_t round = 0; round < rounds; ++round) states.push_back(pack_in(graph.integer(round)));
  return graph.tuple(exchanged(graph, monoid, appended(graph, monoid, states), lanes));
}

Expr fold_side_by_side(Graph& graph, Expr fold, Expr index, FunctionRef<Expr(Expr)> share) {
  if ((fold->axes & index->axes) == 0) return share(fold);
  const Monoid given = monoid_of(fold);
  const ExprSpan term = fold->operands[0]->operands;
  const std::size_t size = given.size(), copies = index->bits;
  // A stabilised monoid's totals depend on its peak, and on nothing else but themselves.
  const auto differs = [&](std::size_t part) { return (term[part]->axes & index->axes) != 0; };
  const bool parts_are_apart = (given.traits.stabilised && !differs(0)) || given.traits.reducer == Reducer::sum;

  std::vector<std::vector<std::size_t>> places(copies);  // in the joint state, of each part of each copy
  Exprs terms, identity;
  for (std::size_t copy = 0; copy < copies; ++copy) {
    const Exprs own = in_copy(graph, term, index, copy), empty = in_copy(graph, given.identity->operands, index, copy);
    for (std::size_t part = 0; part < size; ++part) {
      const bool is_shared = copy > 0 && parts_are_apart && !differs(part);
      places[copy].push_back(is_shared ? places[0][part] : terms.size());
      if (is_shared) continue;
      terms.push_back(own[part]);
      identity.push_back(empty[part]);
    }
  }
  Monoid joint{
      {Reducer::custom, given.traits.commutative, given.traits.exact, has_weighted_sums(given) && parts_are_apart},
      given.level,
      graph.tuple(identity)};
  const auto operation = [&](Expr own) {
    Exprs results(terms.size());
    for (std::size_t copy = 0; copy < copies; ++copy) {
      Binding binding{given.level};
      for (std::size_t k = 0; k < 2 * size; ++k)
        binding.parameters.push_back(
            graph.parameter(given.level, k / size * terms.size() + places[copy][k % size], term[k % size]->type));
      const Exprs parts = in_copy(graph, substitute(graph, own->operands, binding), index, copy);
      for (std::size_t part = 0; part < size; ++part) {
        if (results[places[copy][part]] == nullptr) results[places[copy][part]] = parts[part];
      }
    }
    return graph.tuple(results);
  };
  joint.combine = operation(given.combine);
  joint.append = operation(given.append);

  const Exprs totals = graph.parts(share(graph.fold(joint, fold->extents(), terms)));
  return graph.tuple(
      of_own_copy(graph, index, size, [&](std::size_t copy, std::size_t part) { return totals[places[copy][part]]; }));
}

Expr branch_side_by_side(Graph& graph, Expr branch, Expr index) {
  if (branch->op != Op::if_ || (branch->axes & index->axes) == 0 || (branch->operands[0]->axes & index->axes) != 0)
    return branch;
  // A part that is the same for several copies stays one value, so that what is made of it is made once.
  const std::size_t size = graph.parts(branch->operands[1]).size();
  std::vector<std::pair<Expr, Expr>> distinct;
  std::vector<std::size_t> places;
  Exprs if_true, if_false;
  for (std::size_t copy = 0; copy < index->bits; ++copy) {
    const Exprs a = in_copy(graph, graph.parts(branch->operands[1]), index, copy),
                b = in_copy(graph, graph.parts(branch->operands[2]), index, copy);
    for (std::size_t part = 0; part < size; ++part) {
      places.push_back(
          static_cast<std::size_t>(std::ranges::find(distinct, std::pair(a[part], b[part])) - distinct.begin()));
      if (places.back() < distinct.size()) continue;
      distinct.emplace_back(if_true.emplace_back(a[part]), if_false.emplace_back(b[part]));
    }
  }
  const Expr joint = graph.if_(branch->operands[0], graph.tuple(if_true), graph.tuple(if_false));
  const Exprs own = of_own_copy(graph, index, size, [&](std::size_t copy, std::size_t part) {
    return graph.get(joint, places[copy * size + part]);
  });
  return branch->type == Type::tuple ? graph.tuple(own) : own.front();
}

int pack_width(std::int64_t extent, std::int64_t element_bytes) {
  return power_of_2(extent & -extent, std::min<std::int64_t>(most_pack_bytes / element_bytes, widest_lane_pack));
}

// With offsets in canonical form, a row of features that a term reads twice is loaded once. The compiler joins the
// loads of a pack only if it can see that strides keep them aligned.
Exprs with_aligned_offsets(Graph& graph, ExprSpan values) {
  const Exprs canonical = rewrite(graph, values, [&](Expr node, ExprSpan x) {
    return node->op == Op::load ? graph.load(node->buffer, Exprs{build(graph, linear_form(x[1]))}, x[0]) : nullptr;
  });
  return rewrite(graph, canonical, [&](Expr node, ExprSpan x) -> Expr {
    if (!node->is(Prim::mul) || node->type != Type::int64 || !x[1]->incidental) return nullptr;
    const int factor = pack_width(x[1]->integer(), 1);
    return graph.mul(graph.mul(x[0], graph.size(x[1]->integer() / factor)), graph.integer(factor));
  });
}

}  // namespace ricci::backend::cuda
