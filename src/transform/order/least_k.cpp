// The first k points of a row as a monoid. A state is k points in order, each its keys and then its position. Nearly
// every term loses to the state's last point, which one comparison shows.
#include <algorithm>
#include <bit>
#include <cmath>

#include "transform/order/order.hpp"

namespace ricci::transform::order {
namespace {

class LeastK {
 public:
  /// With `reversed`, the first points are the row's last.
  LeastK(ir::Graph& graph, ExprSpan point, std::size_t k, bool reversed) : graph_(graph), k_(k), reversed_(reversed) {
    for (const Expr part : point) vacant_.push_back(last_value(part->type));
  }

  ir::Monoid monoid() const {
    const Expr identity = joined(Points(k_, vacant_));
    const Points left = split(graph_.parameters(1, identity->parts));
    const Points right = split(graph_.parameters(1, identity->parts, identity->parts.size()));
    // Among equal keys, a later point loses unless the order is reversed.
    return {{.commutative = true, .exact = true},
            1,
            identity,
            combined(left, right, false),
            combined(left, right, !reversed_)};
  }

  Exprs lift(const Exprs& point) const {
    Points state(k_, vacant_);
    state.front() = point;
    return graph_.parts(joined(state));
  }

  std::vector<Exprs> split(const Exprs& state) const {
    Points points;
    for (auto first = state.begin(); first != state.end(); first += std::ssize(vacant_))
      points.emplace_back(first, first + std::ssize(vacant_));
    return points;
  }

 private:
  using Points = std::vector<Exprs>;

  /// An aligned tile of any schedule lies within one block of 2^this positions.
  static constexpr int block_bits = 8;

  Expr last_value(ir::Type type) const {
    if (is_float(type)) return graph_.real(reversed_ ? -HUGE_VAL : NAN, type);
    return graph_.constant(type, static_cast<ir::Bits>(reversed_ ? full_range(type).low : full_range(type).high));
  }

  Expr joined(const Points& points) const {
    Exprs parts;
    for (const Exprs& point : points) parts.insert(parts.end(), point.begin(), point.end());
    return graph_.tuple(parts);
  }

  Expr is_vacant(const Exprs& point) const { return graph_.eq(point.back(), vacant_.back()); }
  Expr comes_before(ExprSpan a, ExprSpan b) const {
    return reversed_ ? keys_precede(graph_, b, a) : keys_precede(graph_, a, b);
  }

  Exprs chosen(Expr condition, Exprs a, const Exprs& b) const {
    for (std::size_t part = 0; part < a.size(); ++part) a[part] = graph_.where(condition, a[part], b[part]);
    return a;
  }

  // True wherever `point` comes before `last`, and seldom elsewhere.
  Expr may_enter(const Exprs& point, const Exprs& last, bool loses_ties) const {
    const Expr a = reversed_ ? last[0] : point[0], b = reversed_ ? point[0] : last[0];
    const bool strictly = loses_ties && is_float(a->type) && point.size() == 2;
    return graph_.negation(strictly ? graph_.le(b, a) : graph_.lt(b, a));
  }

  // The greatest float that comes before `key`. It is NaN, to which nothing compares, if there is none.
  Expr just_below(Expr key) const {
    const ir::Type word = size_of(key->type) == 8 ? ir::Type::int64 : ir::Type::int32;
    const Expr zero = graph_.real(0, key->type), one = graph_.integer(1, word);
    const Expr negative = graph_.bitcast(graph_.prim(ir::Prim::neg, {graph_.prim(ir::Prim::abs, {key})}), word);
    const Expr bits =
        graph_.where(graph_.lt(zero, key), graph_.sub(graph_.bitcast(key, word), one), graph_.add(negative, one));
    return graph_.where(graph_.eq(key, key), graph_.bitcast(bits, key->type), graph_.real(HUGE_VAL, key->type));
  }

  // As `may_enter`, but also false for most ties that lose. Positions count only by their block, so for all the points
  // of a tile this is one comparison with the same bound.
  Expr may_enter_with_ties(const Exprs& point, const Exprs& last) const {
    if (point.size() != 2) return comes_before(point, last);
    const auto block = [&](Expr at) { return graph_.prim(ir::Prim::shr, {at, graph_.integer(block_bits, at->type)}); };
    const Expr key = point[0], own = block(point[1]), rival = block(last[1]);
    const Expr ties_are_low = reversed_ ? graph_.lt(own, rival) : graph_.le(own, rival);
    const Expr is_low =
        is_float(key->type)
            ? graph_.either(graph_.le(key, graph_.where(ties_are_low, last[0], just_below(last[0]))),
                            graph_.both(ties_are_low, graph_.ne(last[0], last[0])))
            : graph_.either(graph_.lt(key, last[0]), graph_.both(ties_are_low, graph_.eq(key, last[0])));
    return reversed_ ? graph_.negation(is_low) : is_low;
  }

  Points inserted(Points state, const Exprs& point, bool loses_ties) const {
    const auto displaces = [&](const Exprs& other) {
      if (!loses_ties) return comes_before(point, other);
      const std::size_t keys = point.size() - 1;
      return graph_.either(comes_before(ExprSpan(point).first(keys), ExprSpan(other).first(keys)), is_vacant(other));
    };
    for (std::size_t place = k_; place-- > 0;) {
      const Exprs arrival = place == 0 ? point : chosen(displaces(state[place - 1]), state[place - 1], point);
      state[place] = chosen(displaces(state[place]), arrival, state[place]);
    }
    return state;
  }

  // The earlier of each pair from opposite ends rise and then fall, so a bitonic merge puts them in order. Its network
  // starts with imaginary points that come before all others, and so never move.
  Points merged(Points state, const Points& other) const {
    for (std::size_t place = 0; place < k_; ++place) {
      const Exprs& rival = other[k_ - 1 - place];
      state[place] = chosen(comes_before(rival, state[place]), rival, state[place]);
    }
    const std::size_t imaginary = std::bit_ceil(k_) - k_;
    for (std::size_t gap = std::bit_ceil(k_) / 2; gap > 0; gap /= 2) {
      for (std::size_t low = 0; low + gap < k_; ++low) {
        if (((low + imaginary) & gap) != 0) continue;
        const Exprs a = state[low], b = state[low + gap];
        state[low] = chosen(comes_before(b, a), b, a);
        state[low + gap] = chosen(comes_before(b, a), a, b);
      }
    }
    return state;
  }

  // Where `right` is a lifted term, the merge is dropped as dead code.
  Expr combined(const Points& left, const Points& right, bool loses_ties) const {
    if (k_ == 1) return joined({chosen(comes_before(right[0], left[0]), right[0], left[0])});
    const Expr changed =
        graph_.if_(is_vacant(right[1]), joined(inserted(left, right[0], loses_ties)), joined(merged(left, right)));
    Expr enters = may_enter(right[0], left.back(), loses_ties);
    if (!loses_ties) enters = graph_.if_(enters, may_enter_with_ties(right[0], left.back()), graph_.boolean(false));
    return graph_.tuple(graph_.parts(graph_.if_(enters, changed, joined(left))));
  }

  ir::Graph& graph_;
  std::size_t k_;
  bool reversed_;
  /// What fills a state that has fewer than k points. It comes after any point.
  Exprs vacant_;
};

bool wants_greatest(const ir::Kernel& kernel) {
  const auto& sort = std::get<ir::Sort>(kernel.sink);
  return ranks_from_an_end(kernel) != sort.first + sort.count;
}

// A point's keys, and then its position.
Exprs point_of(ir::Graph& graph, const ir::Kernel& kernel) {
  const bool is_short = ir::volume(folded_extents(kernel)) < std::int64_t{1} << 31;
  Exprs point = std::get<ir::Sort>(kernel.sink).keys;
  point.push_back(graph.cast(position_in_row(graph, kernel), is_short ? ir::Type::int32 : ir::Type::int64));
  return point;
}

LeastK least_k_of(ir::Graph& graph, const ir::Kernel& kernel) {
  return {graph, point_of(graph, kernel), static_cast<std::size_t>(ranks_from_an_end(kernel)), wants_greatest(kernel)};
}

}  // namespace

std::int64_t ranks_from_an_end(const ir::Kernel& kernel) {
  const auto& sort = std::get<ir::Sort>(kernel.sink);
  return std::min(sort.first + sort.count, ir::volume(folded_extents(kernel)) - sort.first);
}

ir::Kernel least_k_fold(ir::Graph& graph, const ir::Kernel& kernel) {
  const LeastK least = least_k_of(graph, kernel);
  return {kernel.domain, ir::Reduce{folded_axes(kernel), least.monoid(), least.lift(point_of(graph, kernel)), {}}};
}

ir::Kernel as_least_k(ir::Graph& graph, const ir::Kernel& kernel) {
  const auto& sort = std::get<ir::Sort>(kernel.sink);
  const Extents extents = folded_extents(kernel);
  const std::int64_t length = ir::volume(extents);
  const bool reversed = wants_greatest(kernel);
  const LeastK least = least_k_of(graph, kernel);

  const Exprs point = point_of(graph, kernel);
  Exprs indices(kernel.domain.size() - sort.folded), sizes;
  for (const Expr index : graph.indices(1, extents)) indices.push_back(index);
  for (const std::int64_t extent : extents) sizes.push_back(graph.size(extent));
  const Expr total = graph.fold(least.monoid(), sizes, least.lift(ir::substitute(graph, point, {0, indices})));

  const std::vector<Exprs> points = least.split(graph.parts(total));
  ir::Write write;
  for (std::int64_t rank = 0; rank < sort.count; ++rank) {
    const Exprs& found =
        points[static_cast<std::size_t>(reversed ? length - 1 - sort.first - rank : sort.first + rank)];
    const ir::Ranked ranked{known_below(graph, found.back(), length), {found.begin(), found.end() - 1}};
    std::ranges::move(assignments_for(graph, kernel, graph.integer(rank), ranked),
                      std::back_inserter(write.assignments));
  }
  return {row_extents(kernel), std::move(write)};
}

}  // namespace ricci::transform::order
