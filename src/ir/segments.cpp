#include "ir/segments.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <unordered_map>

#include "ir/linear.hpp"
#include "ir/rewrite.hpp"

namespace ricci::ir {
namespace {

// Rows that overlap, as windows do, hold more points than the arrays that they read.
constexpr double fewest_guessed_trips = 8;

bool walks_along(Expr subscript, unsigned level, std::size_t position) {
  const Linear form = linear_form(subscript);
  return form.coefficient(level, position) != 0 || std::ranges::any_of(form.terms, [&](const Linear::Term& term) {
           return term.atom->op == Op::check && walks_along(term.atom->operands[1], level, position);
         });
}

}  // namespace

std::int64_t most_trips(Expr length) {
  return static_cast<std::int64_t>(std::clamp<Int128>(length->range.high, 1, longest_ragged_range));
}

std::optional<double> typical_value(Expr value) {
  if (value->contains(Op::load) || value->contains(Op::argument) || value->contains(Op::parameter)) return std::nullopt;
  std::unordered_map<Expr, double> known;
  for (const Expr node : postorder({&value, 1})) {
    const auto at = [&](std::size_t k) { return known.at(node->operands[k]); };
    double& result = known[node];
    result = static_cast<double>(node->range.low + node->range.high) / 2;
    if (node->is(Prim::add)) result = at(0) + at(1);
    if (node->is(Prim::sub)) result = at(0) - at(1);
    if (node->is(Prim::mul)) result = at(0) * at(1);
    if (node->is(Prim::div) && at(1) != 0) result = at(0) / at(1);
    if (node->is(Prim::min)) result = std::min(at(0), at(1));
    if (node->is(Prim::max)) result = std::max(at(0), at(1));
    if (node->op == Op::check) result = at(1);
    if (node->op == Op::if_ || node->op == Op::where) result = std::max(at(1), at(2));
  }
  return known.at(value);
}

std::int64_t disjoint_points(ExprSpan roots, unsigned level, std::size_t position, std::uint64_t row_axes) {
  std::int64_t most = 0;
  for (const Expr node : postorder(roots, [&](Expr part) { return part->uses_level(level); })) {
    if (node->op != Op::load || node->buffer->shape.empty()) continue;
    std::vector<std::int64_t> extents;
    bool walked = false;
    for (std::size_t axis = 0; axis < node->buffer->shape.size(); ++axis) {
      const Expr subscript = node->subscripts()[axis];
      const bool walks = walks_along(subscript, level, position);
      if (walks || (subscript->axes & row_axes) != 0) extents.push_back(node->buffer->shape[axis]);
      walked = walked || walks;
    }
    if (walked) most = std::max(most, volume(extents));
  }
  return most;
}

double typical_trips(Expr fold, std::span<const std::int64_t> domain) {
  const Expr length = fold->extents()[0];
  const auto most = static_cast<double>(most_trips(length));
  if (const std::optional<double> value = typical_value(length)) return std::clamp(*value, 1.0, most);
  auto points = static_cast<double>(most_trips(length) < longest_ragged_range ? most_trips(length) : 0);
  points = std::min(points, static_cast<double>(disjoint_points(fold->operands.first(1), fold->level, 0, 0)));
  for (std::size_t axis = 0; axis < domain.size(); ++axis) {
    if ((length->axes >> axis & 1U) != 0) points /= static_cast<double>(std::max<std::int64_t>(domain[axis], 1));
  }
  return std::min(std::max(points, fewest_guessed_trips), most);
}

Segments::Segments(Program& program, std::vector<Kernel>& out, std::int64_t rows, Expr length)
    : program_(&program), rows_(rows), starts_(program.buffer(program.add_temporary(int64, {rows + 1}))) {
  Graph& graph = *program.graph;
  const Expr zero = graph.integer(0);
  if (rows == 0) {
    out.push_back({{}, Write{{{starts_, {zero}, zero}}}});
    return;
  }
  // A point past the last row would need its subscripts clamped, which turns contiguous reads into gathers.
  const Expr row = graph.index(0, 0, rows), count = graph.prim(Prim::max, {length, zero});
  const Expr before = graph.parameter(0, 0, Type::int64), is_last = graph.eq(row, graph.size(rows - 1));
  out.push_back({{rows},
                 Scan{1,
                      primitive_monoid(graph, Prim::add, std::array{Type::int64}, 1),
                      {count},
                      {{starts_, {row}, before}, {starts_, {graph.size(rows)}, graph.add(before, count), is_last}}}});
}

Expr Segments::start(Expr row) const { return program_->graph->load(starts_, {&row, 1}); }

Expr Segments::total() const { return start(program_->graph->size(rows_)); }

Expr Segments::search(Expr point, unsigned level) const {
  Graph& graph = *program_->graph;
  const Expr low = graph.parameter(level, 0, Type::int64), high = graph.parameter(level, 1, Type::int64);
  const Expr one = graph.integer(1), middle = graph.prim(Prim::shr, {graph.add(low, high), one});
  const Expr is_later = graph.le(start(middle), point);
  const Expr found = graph.get(
      graph.while_(level, std::array{graph.integer(0), graph.size(rows_)}, graph.lt(graph.add(low, one), high),
                   std::array{graph.where(is_later, middle, low), graph.where(is_later, high, middle)}),
      0);
  return graph.prim(Prim::min, {graph.prim(Prim::max, {found, graph.integer(0)}), graph.size(rows_ - 1)});
}

// Each row marks its first point, and a running maximum spreads the marks.
const Buffer* Segments::tabulate(std::vector<Kernel>& out, std::int64_t count) const {
  Graph& graph = *program_->graph;
  const Type type = rows_ <= std::numeric_limits<std::int32_t>::max() ? Type::int32 : Type::int64;
  const Buffer *const marks = program_->buffer(program_->add_temporary(dtype_of(type), {count})),
                      *const table = program_->buffer(program_->add_temporary(dtype_of(type), {count}));
  const Expr point = graph.index(0, 0, count), row = graph.index(0, 0, rows_), first = start(row);
  const Expr has_points =
      graph.both(graph.lt(first, start(graph.add(row, graph.integer(1)))), graph.lt(first, graph.size(count)));
  out.push_back({{count}, Write{{{marks, {point}, graph.integer(0, type)}}}});
  out.push_back({{rows_}, Write{{{marks, {first}, graph.cast(row, type), has_points}}}});
  const Expr mark = graph.load(marks, {&point, 1});
  out.push_back({{count},
                 Scan{1,
                      primitive_monoid(graph, Prim::max, std::array{type}, 1),
                      {mark},
                      {{table, {point}, graph.prim(Prim::max, {graph.parameter(0, 0, type), mark})}}}});
  return table;
}

Expr Segments::row_in(const Buffer* table, Expr point) const {
  Graph& graph = *program_->graph;
  const Expr row = graph.prim(Prim::max, {graph.load(table, {&point, 1}), graph.integer(0, table->type)});
  return graph.cast(graph.prim(Prim::min, {row, graph.size(rows_ - 1, table->type)}), Type::int64);
}

}  // namespace ricci::ir
