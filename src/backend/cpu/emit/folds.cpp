// The loops of a fold. The points that reach it go through them together, each with its own accumulators, which is
// what makes a register tile. In scalar code a fold may instead bring its own lanes, along its last axis.
#include <algorithm>

#include "backend/cpu/emit/arithmetic.hpp"
#include "backend/cpu/emit/evaluator.hpp"
#include "backend/cpu/emit/nan_watch.hpp"
#include "backend/cpu/emit/peak_first.hpp"
#include "backend/cpu/emit/totals.hpp"
#include "backend/cpu/thresholds.hpp"
#include "ir/segments.hpp"
#include "schedule/guards.hpp"

namespace ricci::backend::cpu {
namespace {

using State = std::vector<Variable>;

// Shorter blocks cost more to find than to walk, and in longer ones too many terms of a falling row pass the guard.
constexpr int trips_in_a_scattered_block = 16, least_terms_in_a_scattered_block = 64;

// Null if the register comes from outside the block.
const ir::Statement* statement_of(const ir::Block& block, ir::Register result) {
  const auto found = std::ranges::find(block.statements, std::vector{result}, &ir::Statement::results);
  return found != block.statements.end() ? &*found : nullptr;
}

bool is_complex_product(const ir::Block& term) {
  const auto joins_products = [&](ir::Register result, Prim prim) {
    const ir::Statement* part = statement_of(term, result);
    return part != nullptr && part->node->is(prim) && is_float(part->node->type) &&
           std::ranges::all_of(part->node->operands, [](ir::Expr operand) { return operand->is(Prim::mul); });
  };
  return joins_products(term.results[0], Prim::sub) && joins_products(term.results[1], Prim::add);
}

class FoldWriter {
 public:
  FoldWriter(Evaluator& evaluator, const ir::Statement& fold, Points points, Regs extents)
      : evaluator_(evaluator),
        code_(evaluator.code),
        fold_(fold),
        points_(points),
        monoid_(ir::monoid_of(fold.node)),
        primitives_(primitives_of(monoid_)),
        extents_(std::move(extents)),
        indices_(extents_.size()),
        style_(applicable_style()),
        in_order_(style_.lanes > 1 && !monoid_.traits.commutative) {}

  void write() {
    const Type type = monoid_.identity->parts.empty() ? Type::token : monoid_.identity->parts[0];
    if (style_.adds_by_fma && is_float(type)) {
      const Reg one = code_.table("one_" + type_name(type), real(type, 1).typed());
      hidden_one_ = code_.effect(type, 1, "load volatile " + type_name(type) + ", " + one.typed());
    }
    for (std::size_t p = 0; p < points_.size(); ++p) {
      for (int k = 0; k < style_.accumulators; ++k) accumulators_.push_back(variables(code_, identity(p)));
      if (style_.blocked) totals_.push_back(variables(code_, totals(p).widen(identity(p))));
    }
    if (style_.assumes_no_nan) {
      code_.when(walk_hastily(), [&] {
        // Min and max may see a term twice.
        style_.unroll = 1;
        style_.spread = false;
        walk(0, 1);
      });
    } else {
      walk(0, 1);
    }
    for (std::size_t p = 0; p < points_.size(); ++p) {
      Regs result = style_.blocked ? get(code_, totals_[p]) : accumulated(p);
      if (style_.lanes > 1 && !in_order_) result = totals(p).collapse({result});
      points_[p].bind(fold_.results, totals(p).narrow(result));
    }
  }

 private:
  // One term for one point, and the accumulator that takes it.
  struct Step {
    std::size_t point, accumulator;
  };

  bool is_ragged() const {
    return std::any_of(extents_.begin(), extents_.end(), [](const Reg& extent) { return extent.lanes > 1; });
  }

  bool is_long() const {
    const ir::Expr length = fold_.node->extents().back();
    return !monoid_.traits.exact && (extents_.size() > 1 || length->range.high > most_unblocked_inner_terms);
  }

  FoldStyle applicable_style() const {
    const Environment& environment = evaluator_.environment;
    FoldStyle style = fold_.node == environment.sink_fold ? environment.sink_style : environment.inner_style;
    if (!evaluator_.variance.is_vectorised(fold_) && style.lanes > 1) style = {.blocked = style.blocked};
    if (evaluator_.variance.is_uniform(fold_)) return {.lanes = style.uniform_lanes, .blocked = is_long()};
    if (is_ragged() || extents_.empty()) return {};
    const auto is_extreme = [](Prim prim) { return prim == Prim::min || prim == Prim::max; };
    style.assumes_no_nan =
        style.assumes_no_nan && primitives_.size() == 1 && is_extreme(primitives_[0]) &&
        fold_.node->operands[0]->speculatable && !fold_.node->operands[0]->contains(ir::Op::fold) &&
        NanWatch::suits(code_.isa, monoid_.identity->parts[0], style.lanes > 1 ? style.lanes : lanes_across());
    style.chains_products =
        style.chains_products && primitives_ == std::vector(2, Prim::add) && is_complex_product(fold_.blocks[0]);
    style.blocked = style.blocked && !monoid_.traits.exact;
    if (!monoid_.traits.commutative) style.accumulators = style.rows = 1;
    if (extents_.size() < 2) style.rows = 1;
    return style;
  }

  int lanes_across() const { return evaluator_.variance.any_varies(fold_.results) ? points_[0].mask.lanes : 1; }
  int state_lanes() const { return style_.lanes == 1 ? lanes_across() : in_order_ ? 1 : style_.lanes; }
  Mask state_mask(std::size_t p) const { return style_.lanes > 1 ? Mask{state_lanes()} : points_[p].mask; }

  Regs identity(std::size_t p) {
    return splat(code_, emit(code_, points_[p][std::span(fold_.operands).first(monoid_.size())]), state_lanes());
  }

  Totals totals(std::size_t p) {
    return {code_, monoid_, [this, p](const Regs& left, const Regs& right, const Mask& mask) {
              const ir::Block& combine = fold_.blocks[1];
              points_[p].bind(combine.parameters, left);
              points_[p].bind(combine.parameters, right, left.size());
              return evaluator_.run(combine, points_[p], mask);
            }};
  }

  Regs accumulated(std::size_t p) {
    std::vector<Regs> states;
    for (int k = 0; k < style_.accumulators; ++k)
      states.push_back(get(code_, accumulators_[p * style_.accumulators + k]));
    for (; states.size() > 1; states.resize(states.size() / 2)) {
      for (std::size_t k = 0; k < states.size() / 2; ++k) {
        states[k] = totals(p).combine(states[2 * k], states[2 * k + 1], state_mask(p));
      }
    }
    return splat(code_, states[0], state_lanes());
  }

  void end_block() {
    for (std::size_t p = 0; p < points_.size(); ++p) {
      set(code_, totals_[p], totals(p).combine(get(code_, totals_[p]), totals(p).widen(accumulated(p)), state_mask(p)));
      for (int k = 0; k < style_.accumulators; ++k) set(code_, accumulators_[p * style_.accumulators + k], identity(p));
    }
  }

  // Gives whether a NaN may have been dropped.
  Reg walk_hastily() {
    const NanWatch& watch = watch_.emplace(code_);
    const auto pin = [&] {
      for (const State& state : accumulators_) code_.set(state[0], watch.pinned(code_.get(state[0])));
    };
    pin();
    walk(0, 1);
    pin();
    Reg may_have = watch.finish();
    watch_.reset();
    return may_have;
  }

  void walk(std::size_t axis, int rows) {
    if (extents_.empty()) return trip(1, 1, nullptr);
    if (is_ragged()) return walk_ragged(0, points_[0].mask);
    const auto enter = [&](const Reg& index, int count) {
      indices_[axis] = index;
      walk(axis + 1, count);
    };
    if (axis + 1 < extents_.size()) {
      const int step = axis + 2 == extents_.size() ? style_.rows : 1;
      return loop_with_rest(
          code_, number(0), extents_[axis], step, 1, [&](const Reg& index) { enter(index, step); },
          [&](const Reg& index) { enter(index, 1); });
    }
    if (!style_.spread) return in_blocks(number(0), extents_[axis], style_.unroll, rows);
    const Reg trips = code_.binary("udiv", extents_[axis], number(std::int64_t{style_.unroll} * style_.lanes));
    const Reg part = code_.mul(trips, number(style_.lanes));
    spacing_ = part;
    in_blocks(number(0), part, 1, rows);
    spacing_ = {};
    in_blocks(code_.mul(part, number(style_.unroll)), extents_[axis], 1, rows);
  }

  // Walks the last axis, `vectors` at a time.
  void in_blocks(const Reg& first, const Reg& end, int vectors, int rows) {
    if (schedule::is_guarded(monoid_)) return in_scattered_blocks(first, end, vectors, rows);
    if (!style_.blocked) return walk_last(first, end, vectors, rows);
    const std::int64_t terms_in_a_trip = in_order_ ? 1 : std::max(1, style_.unroll * rows / style_.accumulators);
    const Reg block = number(std::max<std::int64_t>(1, terms_in_a_block / terms_in_a_trip) * vectors * style_.lanes);
    code_.loop(first, end, block, [&](const Reg& start) {
      walk_last(start, code_.least(code_.add(start, block), end), vectors, rows);
      end_block();
    });
  }

  // Each block halves a gap between earlier ones, so that few of them come nearer to either end.
  void in_scattered_blocks(const Reg& first, const Reg& end, int vectors, int rows) {
    const Reg block =
        number(std::max(least_terms_in_a_scattered_block, trips_in_a_scattered_block * vectors * style_.lanes));
    const Reg last = code_.binary("or", code_.binary("udiv", code_.sub(end, first), block), number(1));
    const Reg unused_bits = code_.call("llvm.ctlz.i64", Type::int64, 1, {last, constant(Type::boolean, 1)});
    const Reg visits = code_.add(code_.binary("lshr", number(-1), unused_bits), number(1));
    code_.loop(number(0), visits, number(1), [&](const Reg& visit) {
      const Reg place = code_.binary("lshr", code_.call("llvm.bitreverse.i64", Type::int64, 1, {visit}), unused_bits);
      const Reg start = code_.least(code_.add(first, code_.mul(place, block)), end);
      walk_last(start, code_.least(code_.add(start, block), end), vectors, rows);
    });
  }

  // A short row's gathers fill the queue of loads, so the hardware falls behind on the streams that the rows make up.
  void prefetch_later_rows(const Reg& first) {
    const ir::Block& term = fold_.blocks[0];
    for (const ir::Statement& load : term.statements) {
      const ir::Statement* sum = load.node->op == ir::Op::load ? statement_of(term, load.operands[0]) : nullptr;
      if (sum == nullptr || !sum->node->is(Prim::add) || std::ranges::count(sum->operands, term.parameters[0]) != 1)
        continue;
      const ir::Register start = sum->operands[sum->operands[0] == term.parameters[0] ? 1 : 0];
      if (statement_of(term, start) != nullptr || evaluator_.variance.varies(start)) continue;
      const Pointer& from = evaluator_.environment.pointers[load.node->buffer->slot];
      const Reg offset = code_.add(points_[0].registers[start].emit(code_), first);
      prefetch_line(code_, from, Sum::of(offset).plus({ragged_lookahead / size_of(from.type)}));
    }
  }

  void walk_last(const Reg& first, const Reg& end, int vectors, int rows) {
    if (ir::is_ragged(fold_.node) && fold_.node->extents()[0]->contains(ir::Op::load)) prefetch_later_rows(first);
    if (spacing_.exists()) {
      return code_.loop(first, end, number(style_.lanes), [&](const Reg& index) {
        indices_.back() = index;
        const Mask full{style_.lanes};
        trip(style_.unroll, rows, &full);
      });
    }
    vector_loop(code_, first, end, style_.lanes, vectors, [&](const Reg& index, int count, const Mask& mask) {
      indices_.back() = index;
      trip(count, rows, style_.lanes > 1 ? &mask : nullptr);
    });
  }

  // Each lane has its own extents, and the loops run until the last lane is done.
  void walk_ragged(std::size_t axis, const Mask& mask) {
    if (axis == extents_.size()) return trip(1, 1, &mask);
    const Variable counter = code_.variable(number(0));
    code_.repeat([&] {
      const Reg index = indices_[axis] = code_.get(counter);
      const Mask going = mask.where(code_, code_.splat(code_.less(index, extents_[axis]), mask.lanes));
      const Reg again = code_.any(going.bits);
      code_.when(again, [&] { walk_ragged(axis + 1, going); });
      code_.set(counter, code_.add(index, number(1)));
      return again;
    });
  }

  // The body of the innermost loop. `mask`, if not null, replaces the points' own.
  void trip(int unroll, int rows, const Mask* mask) {
    if (evaluator_.environment.polls_in_folds) count_trip(evaluator_.environment);
    std::vector<Point> places;
    std::vector<Step> steps;
    for (int along = 0; along < unroll; ++along) {
      for (std::size_t p = 0; p < points_.size(); ++p) {
        for (int row = 0; row < rows; ++row) {
          places.push_back(place(p, row, along, mask));
          steps.push_back({p, p * style_.accumulators + (along * rows + row) % style_.accumulators});
        }
      }
    }
    const bool shares_loops = fold_.node->operands[0]->contains(ir::Op::fold);
    const bool by_groups =
        monoid_.traits.stabilised && unroll * rows >= 4 * style_.accumulators && (mask == nullptr || mask->is_full());
    const std::size_t group = shares_loops || in_order_ ? places.size() : style_.interleave;
    for (std::size_t first = 0; first < places.size(); first += group) {
      const std::size_t count = std::min(group, places.size() - first);
      const Points together = Points(places).subspan(first, count);
      const Reg outer_one = std::exchange(evaluator_.hidden_one, hidden_one_);
      evaluator_.run(fold_.blocks[0], together);
      evaluator_.hidden_one = outer_one;
      if (by_groups) continue;
      in_order_ ? append_in_order(together) : append(together, std::span(steps).subspan(first, count), mask);
    }
    for (std::size_t k = 0; by_groups && k < accumulators_.size(); ++k) {
      std::vector<Point> own;
      for (std::size_t n = 0; n < steps.size(); ++n) {
        if (steps[n].accumulator == k) own.push_back(places[n]);
      }
      set(code_, accumulators_[k], append_peak_first(evaluator_, fold_, get(code_, accumulators_[k]), own));
    }
  }

  Point place(std::size_t p, int row, int along, const Mask* mask) {
    Point point = points_[p];
    if (mask != nullptr) point.mask = *mask;
    const std::size_t rank = indices_.size();
    const Sum spacing = spacing_.exists() ? Sum::of(spacing_) : Sum{style_.lanes};
    for (std::size_t axis = 0; axis < rank; ++axis) {
      const Lanes index = axis + 1 == rank ? Lanes(Sum::of(indices_[axis]).plus(spacing, along), {1}, style_.lanes)
                                           : Lanes::counting(indices_[axis], axis + 2 == rank ? row : 0);
      const Type type = fold_.node->extents()[axis]->type;
      point.registers[fold_.blocks[0].parameters[axis]] =
          type == Type::int64 ? index : cast(code_, index.emit(code_), type);
    }
    return point;
  }

  Regs term_at(const Point& place) { return emit(code_, place[fold_.blocks[0].results]); }

  void append(Points places, std::span<const Step> steps, const Mask* mask) {
    const ir::Block& block = fold_.blocks[style_.rows > 1 || schedule::is_guarded(monoid_) ? 1 : 2];
    for (std::size_t first = 0, end = 0; first < places.size(); first = end) {
      // Steps into different accumulators go side by side.
      std::vector<Regs> before;
      for (; end < places.size(); ++end) {
        const auto taken = [&](const Step& step) { return step.accumulator == steps[end].accumulator; };
        if (std::any_of(steps.begin() + first, steps.begin() + end, taken)) break;
        before.push_back(get(code_, accumulators_[steps[end].accumulator]));
        const Regs term = term_at(places[end]);
        // Features that are weighed by one score have one peak, and so need one exponential between them.
        if (monoid_.traits.stabilised && mask == nullptr && style_.accumulators == 1 &&
            term[0].name == term_at(places[first])[0].name)
          before.back()[0] = before.front()[0];
        places[end].bind(block.parameters, before.back());
        places[end].bind(block.parameters, term, monoid_.size());
      }
      if (!watch_ && !style_.chains_products) evaluator_.run(block, places.subspan(first, end - first));
      for (std::size_t k = first; k < end; ++k) {
        const Regs& old = before[k - first];
        const Regs now = watch_                   ? Regs{watch_->extreme(primitives_[0], old[0], term_at(places[k])[0])}
                         : style_.chains_products ? with_products(old, places[k])
                                                  : emit(code_, places[k][block.results]);
        set(code_, accumulators_[steps[k].accumulator], mask != nullptr ? mask->choose(code_, now, old) : now);
      }
    }
  }

  Regs with_products(Regs sums, const Point& place) {
    const ir::Block& term = fold_.blocks[0];
    for (std::size_t k = 0; k < sums.size(); ++k) {
      const ir::Statement& part = *statement_of(term, term.results[k]);
      const Regs products = emit(code_, place[part.operands]);
      sums[k] = primitive(code_, part.node->prim, {primitive(code_, Prim::add, {sums[k], products[0]}), products[1]});
    }
    return sums;
  }

  void append_in_order(Points places) {
    for (std::size_t p = 0; p < points_.size(); ++p) {
      std::vector<Regs> terms;
      for (std::size_t k = p; k < places.size(); k += points_.size()) {
        terms.push_back(splat(code_, places[k].mask.choose(code_, term_at(places[k]), identity(p)), style_.lanes));
      }
      set(code_, accumulators_[p], totals(p).combine(get(code_, accumulators_[p]), totals(p).collapse(terms), {}));
    }
  }

  Evaluator& evaluator_;
  Code& code_;
  const ir::Statement& fold_;
  const Points points_;
  const ir::Monoid monoid_;
  const std::vector<Prim> primitives_;
  const Regs extents_;
  Regs indices_;
  FoldStyle style_;
  /// The terms come in vectors but must keep their order, so each trip's are collapsed into a scalar state.
  const bool in_order_;
  std::vector<State> accumulators_, totals_;
  std::optional<NanWatch> watch_;
  /// If it exists, how far apart the steps of a trip are.
  Reg spacing_;
  Reg hidden_one_;
};

Regs extents_at(Code& code, const ir::Statement& fold, const Point& point) {
  Regs extents = emit(code, point[std::span(fold.operands).last(fold.node->extents().size())]);
  for (Reg& extent : extents) {
    extent = cast(code, extent, Type::int64);
    extent = code.select(code.less(extent, number(0)), number(0), extent);
  }
  return extents;
}

// Points that differ only along the lanes share one run.
void run_uniform_fold(Evaluator& evaluator, const ir::Statement& fold, Points points) {
  const std::vector<ir::Register> inputs = free_registers(fold);
  const auto same = [&](const Lanes& a, const Lanes& b) {
    return a.is_linear() == b.is_linear() &&
           (a.is_linear() ? a.base() == b.base() : a.emit(evaluator.code).name == b.emit(evaluator.code).name);
  };
  for (auto point = points.begin(); point != points.end(); ++point) {
    const auto twin = std::find_if(points.begin(), point, [&](const Point& earlier) {
      return std::ranges::equal(earlier[inputs], (*point)[inputs], same);
    });
    if (twin != point) {
      for (const ir::Register number : fold.results) point->registers[number] = twin->registers[number];
      continue;
    }
    const Mask outer = std::exchange(point->mask, Mask());
    FoldWriter(evaluator, fold, {point, 1}, extents_at(evaluator.code, fold, *point)).write();
    point->mask = outer;
  }
}

}  // namespace

void run_fold(Evaluator& evaluator, const ir::Statement& fold, Points points) {
  if (evaluator.variance.is_uniform(fold)) return run_uniform_fold(evaluator, fold, points);
  const Regs extents = extents_at(evaluator.code, fold, points[0]);
  const auto same = [](const Reg& a, const Reg& b) { return a.lanes == 1 && a.name == b.name; };
  const bool together = std::all_of(points.begin() + 1, points.end(), [&](const Point& point) {
    return std::equal(extents.begin(), extents.end(), extents_at(evaluator.code, fold, point).begin(), same);
  });
  if (together) return FoldWriter(evaluator, fold, points, extents).write();
  for (Point& point : points) run_fold(evaluator, fold, {&point, 1});
}

}  // namespace ricci::backend::cpu
