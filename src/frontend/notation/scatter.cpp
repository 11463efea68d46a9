// Statements whose points may share a target.
#include <algorithm>

#include "frontend/notation/emit.hpp"
#include "frontend/notation/median.hpp"
#include "frontend/trace/memory.hpp"
#include "ir/tangent.hpp"

namespace ricci::notation {
namespace {

using Mode = Statement::Mode;
using ReducerKind = trace::Reducer::Kind;
using trace::ValueType;

// With this many points on the left, there is parallel work enough to fold the other indices within each.
constexpr std::int64_t ample_points = 1 << 16;
// An update with fewer points than this share of a large target's elements keeps a state for each point instead.
constexpr std::int64_t sparse_share = 16, large_target = 1 << 14;
// Counting by ones in a float32 stalls here.
constexpr std::int64_t exact_in_float32 = 1 << 24;

// Whether terms may be converted to the target's type before they are combined, instead of after.
bool converts_early(const Reducing& reducing, const ValueType& term, DType target, std::int64_t terms) {
  if (term.dtype == target) return true;
  const ReducerKind kind = reducing.reducer.kind;
  const bool whole = is_integer(term.dtype) || term.dtype == bool_;
  if (is_integer(target)) return whole && (kind == ReducerKind::sum || kind == ReducerKind::product);
  if (target == bool_ || kind == ReducerKind::custom || kind == ReducerKind::bit_and || kind == ReducerKind::bit_or)
    return false;
  if (whole && ir::type_of(target) == ir::Type::float32 && terms > exact_in_float32) return false;
  return trace::promote(term, trace::number_type(target)).dtype == target;
}

}  // namespace

void Emitter::scatter() {
  Reducing how = evaluator_.reducing(statement_.reducer, statement_.reducer_place);
  how.dtype = statement_.dtype;
  const std::int64_t inner_points = ir::volume(analysis_.extents(reduced_));
  // An empty ragged range must leave its target untouched, as a fold's identity does only if it is combined.
  const bool is_ragged = analysis_.any_ragged(reduced_);
  const bool folds_first =
      !reduced_.empty() && how.is_plain() &&
      (is_ragged ? how.reducer.kind != ReducerKind::custom && statement_.mode != Mode::assign &&
                       !(statement_.updates() && (statement_.init || !statement_.finalisers.empty()))
                 : inner_points > 0 && analysis_.volume(free_) >= std::min(inner_points, ample_points));
  IndexIds domain = free_;
  if (!folds_first) domain.insert(domain.end(), reduced_.begin(), reduced_.end());
  domain = analysis_.in_dependency_order(domain);
  const Points points = evaluator_.enter_kernel(domain);
  const ir::Exprs positions = target_positions();
  const Value term = folds_first ? evaluator_.reduce(how, statement_.right, reduced_)
                                 : fitted_to_target(evaluator_.term(statement_.right, how));
  if (!scatter_in_place(how, points, term, positions)) scatter_through_states(how, domain, points, term, positions);
}

bool Emitter::scatter_in_place(const Reducing& how, const Points& points, const Value& term, ir::ExprSpan positions) {
  if (!how.is_plain() || !statement_.finalisers.empty() || statement_.init || !trace::is_number(term)) return false;
  // `=` clears its targets first, which the right side must not see.
  if (statement_.mode == Mode::assign && (statement_.reads_target || aliased_ || points.mask != nullptr)) return false;
  const ValueType natural = evaluator_.at(how.place, [&] { return how.accumulator(trace::type_of(term)); });
  if (statement_.dtype && *statement_.dtype != natural.dtype) return false;
  const DType dtype = statement_.updates() ? target_.dtype() : natural.dtype;
  if (dtype == DType::record || !converts_early(how, natural, dtype, ir::volume(points.domain))) return false;

  const trace::Binder binder;
  const ValueType type = trace::number_type(dtype);
  const auto reduction = evaluator_.at(how.place, [&] { return trace::Reduction(how.reducer, type, binder.level()); });
  const std::span<const ir::Type> parts = reduction.monoid().identity->parts;
  if (reduction.term_type() != type || parts.size() != (is_complex(dtype) ? 2 : 1) || parts[0] != ir::type_of(dtype))
    return false;

  if (!statement_.updates()) {
    make_target(trace::number_type(dtype, natural.weak && !statement_.dtype));
    fill(target_, reduction.finish(reduction.identity()));
  }
  ir::Scatter sink{reduction.monoid(), {}, {}, {positions.begin(), positions.end()}, points.mask};
  for (std::size_t part = 0; part < parts.size(); ++part)
    sink.targets.push_back(program_.buffer(symbols_.slot(target_), static_cast<int>(part)));
  sink.term = evaluator_.at(statement_.sign_place, [&] {
    const Value converted = trace::convert(term, type);
    return reduction.lift(statement_.mode == Mode::subtract ? -converted : converted);
  });
  if (statement_.mode == Mode::assign) {
    ir::Expr cleared = graph_.start();
    for (std::size_t part = 0; part < parts.size(); ++part) {
      cleared = graph_.store(cleared, sink.targets[part], positions, reduction.identity()[part]);
    }
    program_.kernels.push_back({points.domain, ir::Write{{}, cleared}});
  }
  program_.kernels.push_back({points.domain, std::move(sink)});
  return true;
}

// The row-major number of the first point that has the same target. The table is as large as the target, but only the
// entries that points name are ever touched.
ir::Expr Emitter::first_point_at(const Points& points, ir::ExprSpan positions, ir::Expr number) {
  const Array table = evaluator_.at(statement_.left.place, [&] {
    return symbols_.make_temporary(number->range.high < INT32_MAX ? int32 : int64, target_shape());
  });
  const ir::Buffer* const firsts = program_.buffer(symbols_.slot(table));
  const ir::Monoid least = ir::primitive_monoid(graph_, ir::Prim::min, {&firsts->type, 1}, 1);
  program_.kernels.push_back(
      {points.domain, ir::Write{{}, graph_.store(graph_.start(), firsts, positions, least.identity->operands[0])}});
  program_.kernels.push_back(
      {points.domain,
       ir::Scatter{least, {graph_.cast(number, firsts->type)}, {firsts}, {positions.begin(), positions.end()}}});
  const ir::Expr first = graph_.cast(graph_.load(firsts, positions), ir::Type::int64);
  return graph_.prim(ir::Prim::min, {graph_.prim(ir::Prim::max, {first, graph_.integer(0)}),
                                     graph_.size(ir::volume(points.domain) - 1)});
}

// Each target's state gathers in temporaries, and a last kernel finishes them.
void Emitter::scatter_through_states(Reducing how, const IndexIds& domain, const Points& points, const Value& term,
                                     ir::ExprSpan positions) {
  IndexIds ranked = domain;
  for (const Subscript& subscript : left_) {
    if (subscript.bare) std::erase(ranked, subscript.affine->indices[0].atom);
  }
  const ir::Expr rank = evaluator_.rank_among(ranked);

  const std::int64_t elements = ir::volume(target_shape()), point_count = ir::volume(points.domain);
  const bool sparse = statement_.updates() && points.mask == nullptr && point_count > 0 && elements >= large_target &&
                      point_count < elements / sparse_share;
  ir::Exprs extents;
  for (const std::int64_t extent : points.domain) extents.push_back(graph_.size(extent));
  const ir::Expr number = sparse ? ir::position_of(graph_, graph_.indices(0, points.domain), extents) : nullptr;
  const Shape shape = sparse ? Shape{point_count} : target_shape();
  const ir::Exprs given(positions.begin(), positions.end());
  // Which state each term goes to; and for the last kernel, the element and its state.
  const ir::Exprs bins = sparse ? ir::Exprs{first_point_at(points, positions, number)} : given;
  const ir::Exprs each = sparse ? given : graph_.indices(0, shape), own_bin = sparse ? ir::Exprs{number} : each;
  evaluator_.enter_kernel({});
  for (std::size_t k = 0; k < left_.size(); ++k) {
    if (!left_[k].bare) continue;
    const std::size_t id = left_[k].affine->indices[0].atom;
    const Interval range = analysis_.range(id), axis = *left_[k].axis;
    ir::Expr position = graph_.sub(each[k], graph_.size(range.first - axis.first));
    // A finaliser sees every element of a new array, and its subscripts are proved only within a ragged index's range.
    if (analysis_.indices[id].is_ragged && !range.holds(axis.first, axis.last())) {
      const auto message = [name = analysis_.indices[id].name, range](std::int64_t culprit) {
        return fmt::format("a finaliser needs {} = {}, but its subscripts allow only {}", name, culprit,
                           to_string(range));
      };
      position = graph_.checked_subscript(graph_.add(position, graph_.size(range.first)), range.first, range.extent,
                                          program_.add_check({ErrorKind::bounds, message}));
    }
    evaluator_.bind(id, position);
  }
  how = reducing();
  if (how.init) how.init = evaluator_.fitted(*how.init, trace::type_of(term), statement_.init->place);

  const unsigned level = 1;
  const auto reduction = evaluator_.at(
      how.place, [&] { return trace::Reduction(how.reducer, how.accumulator(trace::type_of(term)), level); });
  ir::Scatter sink{
      reduction.monoid(), evaluator_.at(how.place, [&] { return reduction.lift(term, rank); }), {}, bins, points.mask};
  const auto scatter_afresh = [&](ir::Scatter scatter) {
    ir::Exprs totals;
    for (const ir::Expr identity : scatter.monoid.identity->operands) {
      const Array part = evaluator_.at(statement_.left.place,
                                       [&] { return symbols_.make_temporary(ir::dtype_of(identity->type), shape); });
      fill(part, trace::wrap(identity));
      scatter.targets.push_back(program_.buffer(symbols_.slot(part)));
      totals.push_back(graph_.load(scatter.targets.back(), own_bin));
    }
    program_.kernels.push_back({points.domain, std::move(scatter)});
    return totals;
  };
  // The count is a scatter of its own, so that schedules and gradients still know what the reducer is.
  ir::Expr count = nullptr;
  if ((statement_.updates() && !sparse) || how.reducer.kind == ReducerKind::mean) {
    const ir::Monoid sum = ir::primitive_monoid(graph_, ir::Prim::add, std::array{ir::Type::int64}, level);
    count = scatter_afresh({sum, {graph_.integer(1)}, {}, sink.subscripts, points.mask}).front();
  }
  const ir::Exprs state = how.sorts ? ir::Exprs() : scatter_afresh(std::move(sink));
  const Value result = finished(evaluator_.at(how.place, [&] {
    if (how.sorts) return median_of_bin({points, term, bins, shape}, own_bin, count);
    return reduction.finish(how.init ? reduction.append(reduction.lift(*how.init), state) : state, count);
  }));
  if (!statement_.updates()) {
    trace::ValueType type = trace::type_of(result);
    type.weak = how.accumulator(trace::type_of(term)).weak && statement_.finalisers.empty() && !statement_.dtype;
    make_target(type, statement_.dtype.has_value());
  }
  if (sparse) return store(points.domain, each, result, graph_.eq(bins[0], number));
  store(shape, each, result, statement_.updates() ? graph_.lt(graph_.integer(0), count) : nullptr);
}

}  // namespace ricci::notation
