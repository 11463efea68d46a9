// Where rows share the dense operands of a product, tiles are far faster than rows, and they take a range as a mask:
// the index runs over all that its subscripts allow, and the tiles that the mask rules out are skipped.
#include <algorithm>

#include "frontend/notation/evaluator.hpp"
#include "ir/segments.hpp"

namespace ricci::notation {
namespace {

using ir::Expr;
using ir::Prim;

// Fewer rows fill no tile. With many more columns than rows, a tile's rows have little in common.
constexpr std::int64_t fewest_tiled_rows = 64, most_columns_for_row = 4;

class ProductFinder {
 public:
  ProductFinder(const Analysis& analysis, std::size_t id) : analysis_(analysis), id_(id) {
    for (const Node* element : analysis.elements) {
      if (element == &analysis.statement.left) continue;
      IndexIds& used = uses_.emplace_back();
      for (const Subscript& subscript : analysis.accesses.at(element).subscripts) {
        const IndexIds own = analysis.indices_of(subscript);
        gathers_ = gathers_ || (holds(own, id) && !subscript.bare);
        used.insert(used.end(), own.begin(), own.end());
      }
    }
  }

  /// Like Q[i,d] * K[j,d].
  bool has_scores() const {
    return any_pair([&](const IndexIds& of_row, std::size_t depth) {
      return !holds(of_row, id_) && holds(of_row, depth) && depth < analysis_.statement.indices.size() &&
             analysis_.statement.indices[depth].inner;
    });
  }

  /// Like A[i,j] * B[j,e].
  bool has_matrix_product() const {
    return any_pair(
        [&](const IndexIds& of_row, std::size_t feature) { return holds(of_row, id_) && !holds(of_row, feature); });
  }

 private:
  // Of an element that has a row's index, and a further index of one that has the ragged index but no row's.
  bool any_pair(FunctionRef<bool(const IndexIds&, std::size_t)> wanted) const {
    const IndexIds& rows = analysis_.indices[id_].depends;
    const auto lacks = [](const IndexIds& used, const IndexIds& ids) {
      return std::ranges::any_of(ids, [&](std::size_t one) { return !holds(used, one); });
    };
    const auto has_row = [&](const IndexIds& used) { return std::ranges::find_first_of(used, rows) != used.end(); };
    for (const IndexIds& of_column : uses_) {
      if (gathers_ || !holds(of_column, id_) || !lacks(of_column, rows)) continue;
      for (const std::size_t other : of_column) {
        if (other == id_ || holds(rows, other) || analysis_.indices[other].is_ragged) continue;
        const auto goes_with = [&](const IndexIds& used) {
          return &used != &of_column && has_row(used) && wanted(used, other);
        };
        if (std::ranges::any_of(uses_, goes_with)) return true;
      }
    }
    return false;
  }

  const Analysis& analysis_;
  std::size_t id_;
  std::vector<IndexIds> uses_;
  bool gathers_ = false;
};

// Each bound of max(0, i - w):min(n, i + w) is a condition of its own, which bounds `i` too when a gradient turns it
// about.
Expr each_holds(ir::Graph& graph, Prim joins, Expr bound, FunctionRef<Expr(Expr)> test) {
  if (!bound->is(joins)) return test(bound);
  return graph.both(each_holds(graph, joins, bound->operands[0], test),
                    each_holds(graph, joins, bound->operands[1], test));
}

}  // namespace

std::optional<RaggedRange> Evaluator::range_for_tiles(std::size_t id) {
  const IndexRange& index = analysis_.indices[id];
  const auto is_plain_row = [&](std::size_t row) {
    return !analysis_.indices[row].is_ragged && !serial_positions_.contains(row) && positions_.contains(row) &&
           positions_.at(row)->op == ir::Op::index;
  };
  if (index.limits_start == nullptr || index.depends.empty() || !std::ranges::all_of(index.depends, is_plain_row) ||
      in_arm_ || !locals_.empty() || exact_)
    return std::nullopt;
  const std::int64_t rows = ir::volume(analysis_.extents(index.depends)), columns = index.range->extent;
  if (rows < fewest_tiled_rows || columns < fewest_tiled_rows || columns / most_columns_for_row > rows)
    return std::nullopt;
  const ProductFinder products(analysis_, id);
  const RaggedRange range = ragged_range(id);
  const bool is_fixed = range.length->speculatable && ir::typical_value(range.length).has_value();
  if (is_fixed &&
      (products.has_scores() || (products.has_matrix_product() && ir::most_trips(range.length) >= columns / 4)))
    return range;
  if (!products.has_scores()) return std::nullopt;

  // A tile cannot be skipped while its mask may fail, so the range is checked and stored beforehand.
  std::pair<const ir::Buffer*, const ir::Buffer*>& stored = stored_ranges_[id];
  const Shape shape = analysis_.extents(index.depends);
  const ir::Type type = columns <= INT32_MAX ? ir::Type::int32 : ir::Type::int64;
  if (stored.first == nullptr) {
    Evaluator apart(analysis_);
    const trace::Setting kernel_level(context_.level, 0U);
    apart.enter_kernel(index.depends);
    const auto [start, unchecked_end, length] = apart.ragged_range(id);
    const auto temporary = [&] {
      return context_.program.buffer(context_.program.add_temporary(ir::dtype_of(type), shape));
    };
    stored = {temporary(), temporary()};
    const Expr end = graph_.add(start, graph_.prim(Prim::max, {length, graph_.integer(0)}));
    context_.program.kernels.push_back(
        {shape, ir::Write{{{stored.first, graph_.indices(0, shape), graph_.cast(start, type)},
                           {stored.second, graph_.indices(0, shape), graph_.cast(end, type)}}}});
  }
  ir::Exprs row;
  for (const std::size_t other : index.depends) row.push_back(positions_.at(other));
  const Expr start = graph_.cast(graph_.load(stored.first, row), ir::Type::int64);
  const Expr end = graph_.cast(graph_.load(stored.second, row), ir::Type::int64);
  return RaggedRange{start, end, graph_.sub(end, start)};
}

Expr Evaluator::mask_of(const RaggedRange& range, Expr position) const {
  return graph_.both(each_holds(graph_, Prim::max, range.start, [&](Expr first) { return graph_.le(first, position); }),
                     each_holds(graph_, Prim::min, range.end, [&](Expr end) { return graph_.lt(position, end); }));
}

}  // namespace ricci::notation
