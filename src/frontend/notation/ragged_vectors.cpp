// Vectors whose rows or binders are ragged lie end to end in one vector, as its segments.
#include <algorithm>

#include "frontend/notation/vectors.hpp"
#include "ir/free_indices.hpp"
#include "ir/rewrite.hpp"
#include "ir/segments.hpp"

namespace ricci::notation {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Prim;

// Up to this many, there is room for all the points that ranges can hold, and no need to count them.
constexpr std::int64_t few_points = 1 << 14;

// Numbers the points of some indices in row-major order, an index at a time.
class PointNumbers {
 public:
  explicit PointNumbers(ir::Graph& graph) : graph_(graph) {}

  /// How many numbers there are, some of them perhaps unused.
  std::int64_t count() const { return counts_.back(); }

  void add_fixed(std::int64_t extent) {
    levels_.push_back({extent});
    counts_.push_back(ir::volume(Shape{count(), extent}));
  }

  void add_ragged(std::int64_t most, const ir::Segments& segments, const ir::Buffer* rows) {
    levels_.push_back({most, segments, rows});
    counts_.push_back(rows->shape[0]);
  }

  struct Point {
    Exprs indices;
    /// The number of its first so many indices.
    Exprs numbers;
    Expr exists;
  };

  Point at(Expr number) const {
    Point point{Exprs(levels_.size()), Exprs(levels_.size() + 1, number), graph_.boolean(true)};
    for (std::size_t k = levels_.size(); k-- > 0; point.numbers[k] = number) {
      const Level& level = levels_[k];
      if (!level.segments) {
        point.indices[k] = graph_.prim(Prim::rem, {number, graph_.size(level.extent)});
        number = graph_.prim(Prim::div, {number, graph_.size(level.extent)});
        continue;
      }
      point.exists = graph_.both(point.exists, graph_.lt(number, level.segments->total()));
      const Expr row = level.segments->row_in(level.rows, number);
      point.indices[k] = held_below(graph_.sub(number, level.segments->start(row)), level.extent);
      number = row;
    }
    return point;
  }

  /// Goes on from the number of the first `from` indices to that of the first `to`, with these or else zeros.
  Expr extended(Expr number, std::size_t from, std::size_t to, ir::ExprSpan indices = {}) const {
    for (std::size_t k = from; k < to; ++k) {
      const Level& level = levels_[k];
      number = level.segments ? level.segments->start(held_below(number, counts_[k] + 1))
                              : graph_.mul(number, graph_.size(level.extent));
      if (!indices.empty()) number = graph_.add(number, indices[k]);
    }
    return number;
  }

  Expr held_below(Expr value, std::int64_t end) const {
    return graph_.prim(Prim::min, {graph_.prim(Prim::max, {value, graph_.integer(0)}), graph_.size(end - 1)});
  }

 private:
  struct Level {
    std::int64_t extent;
    std::optional<ir::Segments> segments{};
    const ir::Buffer* rows = nullptr;
  };

  ir::Graph& graph_;
  std::vector<Level> levels_;
  std::vector<std::int64_t> counts_{1};
};

// To three binary digits, so that other offsets mostly find the same plan.
Expr rounded_up(ir::Graph& graph, Expr count) {
  const Expr dropped =
      graph.prim(Prim::max, {graph.sub(graph.integer(60), graph.prim(Prim::leading_zeros, {count})), graph.integer(0)});
  return graph.prim(Prim::shl, {graph.add(graph.prim(Prim::shr, {count, dropped}), graph.integer(1)), dropped});
}

}  // namespace

Expr Evaluator::open_length(Expr index) const {
  const auto open = std::ranges::find(open_ranges_, index, &OpenRanges::value_type::first);
  return open != open_ranges_.end() ? open->second : nullptr;
}

Exprs Evaluator::rows_of(Exprs values, unsigned level) const {
  for (Exprs rows;;) {
    const std::size_t known = std::exchange(rows, ir::free_indices(values, level)).size();
    if (rows.size() == known) return rows;
    for (const Expr index : rows) {
      if (const Expr length = open_length(index)) values.push_back(length);
    }
  }
}

Exprs Evaluator::lay_end_to_end(Vectors& made, Exprs values, const Exprs& binders, Expr is_needed, Place place) {
  Exprs indices = made.row;
  indices.insert(indices.end(), binders.begin(), binders.end());
  const auto at_point = [&](Exprs roots, const PointNumbers::Point& point) {
    return ir::replace_indices(graph_, std::move(roots), std::span(indices).first(point.indices.size()), point.indices);
  };
  PointNumbers numbers(graph_);
  Expr all_fit = graph_.boolean(true);
  for (std::size_t k = 0; k < indices.size(); ++k) {
    Expr length = open_length(indices[k]);
    if (length == nullptr) {
      numbers.add_fixed(indices[k]->integer());
      continue;
    }
    if (k >= made.row.size()) length = graph_.if_(is_needed, length, graph_.integer(0));
    const std::int64_t box = ir::volume(Shape{numbers.count(), indices[k]->integer()});
    const PointNumbers::Point row = numbers.at(graph_.index(0, 0, numbers.count()));
    const ir::Segments segments(context_.program, context_.program.kernels, numbers.count(),
                                graph_.if_(row.exists, at_point({length}, row).front(), graph_.integer(0)));
    const std::optional<double> typical = ir::typical_value(length);
    std::int64_t room = box;
    if (box > few_points && !(typical && 4 * *typical >= static_cast<double>(indices[k]->integer()))) {
      // A count that is made beforehand cannot follow the steps of a recurrence.
      room = serial_positions_.empty() ? analysis_.ask({.value = rounded_up(graph_, segments.total())}).greatest
                                       : std::min(box, std::max(few_points, 2 * analysis_.largest_array));
      all_fit = graph_.both(all_fit, graph_.le(segments.total(), graph_.size(room)));
    }
    numbers.add_ragged(indices[k]->integer(), segments,
                       at(place, [&] { return segments.tabulate(context_.program.kernels, room); }));
  }

  const std::size_t rows = made.row.size(), all = indices.size();
  const Expr own = graph_.index(0, 0, numbers.count()), row = numbers.extended(graph_.integer(0), 0, rows, made.row);
  const PointNumbers::Point point = numbers.at(own);
  values = at_point(std::move(values), point);
  for (Expr& value : values) value = graph_.if_(point.exists, value, graph_.integer(0, value->type));

  const ir::CheckSite site{ErrorKind::limit, [name = std::string(made.name), room = numbers.count()](std::int64_t) {
                             return fmt::format(
                                 "the ranges of {} hold over {} points, the limit where steps change them", name, room);
                           }};
  const Expr start = numbers.extended(row, rows, all),
             end = numbers.extended(graph_.add(row, graph_.integer(1)), rows, all);
  const bool fits_32_bits = point.numbers[rows]->range.high < INT32_MAX;
  const ir::Type type = fits_32_bits ? ir::Type::int32 : ir::Type::int64;
  made.segments = Vectors::Segments{.number = graph_.where(point.exists, graph_.cast(point.numbers[rows], type),
                                                           graph_.constant(type, fits_32_bits ? INT32_MAX : INT64_MAX)),
                                    .position = graph_.sub(own, numbers.extended(point.numbers[rows], rows, all)),
                                    .start = require(all_fit, start, start, site, place),
                                    .length = graph_.sub(end, start)};
  made.domain = {made.length = numbers.count()};
  made.folded = 1;
  made.row.clear();
  values[values.size() - 2] = own;
  return values;
}

Value Evaluator::ragged_softmax(const Node& pick, const Reducing& logsumexp) {
  const IndexIds binders = analysis_.binders_of(pick.children[0]);
  if (binders.size() > 1)
    analysis_.fail(ErrorKind::shape, {pick.place},
                   "{} over several indices takes no subscript if a range depends on indices", logsumexp.name);
  const RaggedRange range = ragged_range(binders[0]);
  Expr position = graph_.add(range.start, ragged_rank(pick, range.length));
  // A failed check leaves the rank 0, which an empty range at the end of an axis does not hold.
  if (analysis_.indices[binders[0]].is_enclosed)
    position = graph_.prim(Prim::min,
                           {position, graph_.size(std::max<std::int64_t>(analysis_.range(binders[0]).extent - 1, 0))});
  const trace::Setting unreached(perhaps_unreached_, true);
  const trace::Setting masks(masks_, masks_);
  masks_.erase(binders[0]);
  return softmax(pick.children[0], logsumexp, position);
}

Expr Evaluator::ragged_rank(const Node& pick, Expr length) {
  const Node &vector = pick.children[0], *given = pick.children.size() > 1 ? pick.children[1].children.data() : nullptr;
  const IndexIds binders = analysis_.binders_of(vector);
  if (given == nullptr) {
    if (binders.size() > 1)
      analysis_.fail(ErrorKind::shape, {pick.place},
                     "{} over several indices needs a subscript if a range depends on indices", vector.name);
    return graph_.sub(bound_position(binders[0], pick.place), ragged_range(binders[0]).start);
  }
  if (given->is_pad() || given->is_wrap()) {
    analysis_.fail(ErrorKind::shape, {given->place},
                   "{} needs a vector of fixed length: guard the rank with a conditional", given->name);
  }
  const trace::Setting last(last_rank_, graph_.sub(length, graph_.integer(1)));
  const Expr rank = integer(*given, std::nullopt);
  const ir::CheckSite site{ErrorKind::bounds, [name = vector.name](std::int64_t culprit) {
                             return fmt::format("rank {} is outside a segment of {}: guard it with a conditional",
                                                culprit, name);
                           }};
  return require(graph_.both(graph_.le(graph_.integer(0), rank), graph_.lt(rank, length)), rank, rank, site,
                 given->place);
}

}  // namespace ricci::notation
