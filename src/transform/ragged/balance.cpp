// Back ends share out rows, so one long row would keep all other threads waiting. Here a kernel of its own folds the
// long rows in pieces, and such a row then folds its pieces' totals. Where a row is cut depends on its length alone, so
// every run gives the same bits.
#include <algorithm>
#include <map>
#include <utility>

#include "ir/rewrite.hpp"
#include "transform/ragged/ragged.hpp"

namespace ricci::transform {
namespace ragged {
namespace {

using ir::Prim;

class Balancer {
 public:
  Balancer(ir::Program& program, const Traits& traits) : program_(program), graph_(*program.graph), traits_(traits) {}

  void balance(ir::Kernel kernel, std::vector<ir::Kernel>& out) {
    if (ir::is_tiled(kernel) || !has_ragged_fold(kernel)) return out.push_back(std::move(kernel));
    for (Exprs tried; const Expr fold = next_to_store(kernel, tried);) {
      tried.push_back(fold);
      std::vector<ir::Kernel> stores;
      if (const Expr loads = store_where_needed(Builder(program_, stores), kernel, fold))
        replace_node(graph_, kernel, fold, loads);
      for (ir::Kernel& store : stores) cut_rows(std::move(store), out);
    }
    cut_rows(std::move(kernel), out);
  }

 private:
  /// How the rows of one length are cut.
  struct Cuts {
    Rows rows;
    ir::Segments segments;
    std::int64_t room, least_length;
    /// The row of each piece.
    const ir::Buffer* table = nullptr;
  };

  // Each ragged fold that every point is sure to run, after those of the same length that its term is sure to use.
  static Exprs main_folds(const ir::Kernel& kernel) {
    Exprs folds;
    for (const Expr node : unconditional_nodes(kernel)) {
      if (!ir::is_ragged(node) || !stands_alone(node)) continue;
      for (const Expr inner : unconditional_nodes({{}, ir::Write{{{nullptr, {}, node->operands[0]}}}})) {
        if (ir::is_ragged(inner) && stands_alone(inner) && inner->extents()[0] == node->extents()[0])
          folds.push_back(inner);
      }
      folds.push_back(node);
    }
    return folds;
  }

  // The schedules for ragged folds take a Write's main ones, so any other gets a Write of its own.
  Expr next_to_store(const ir::Kernel& kernel, const Exprs& tried) const {
    const Exprs main = is_plain_write(kernel) ? main_folds(kernel) : Exprs();
    for (const Expr fold : standing_folds(kernel)) {
      if (!ir::is_ragged(fold) || std::ranges::count(main, fold) != 0 || std::ranges::count(tried, fold) != 0) continue;
      const std::int64_t results = ir::volume(restricted(kernel.domain, fold->axes));
      if (ir::most_trips(fold->extents()[0]) > longest_masked_loop && results > 0 &&
          results <= std::max<std::int64_t>(largest_slot(program_), 1 << 20))
        return fold;
    }
    return nullptr;
  }

  void cut_rows(ir::Kernel kernel, std::vector<ir::Kernel>& out) {
    const Exprs main = is_plain_write(kernel) ? main_folds(kernel) : Exprs();
    std::map<Expr, std::optional<Cuts>> cuts;
    for (auto fold = main.rbegin(); fold != main.rend(); ++fold) {
      const Expr length = (*fold)->extents()[0];
      if (!cuts.contains(length)) cuts.emplace(length, plan_cuts(kernel.domain, *fold, out));
    }
    if (!main.empty()) {
      ir::rewrite(graph_, kernel, [&](Expr node, ExprSpan operands) -> Expr {
        if (std::ranges::count(main, node) == 0 || !cuts.at(node->extents()[0])) return nullptr;
        return in_pieces(kernel.domain, graph_.rebuild(node, operands), *cuts.at(node->extents()[0]), out);
      });
    }
    out.push_back(std::move(kernel));
  }

  std::optional<Cuts> plan_cuts(const Extents& domain, Expr fold, std::vector<ir::Kernel>& out) const {
    const Expr length = fold->extents()[0];
    const Rows rows(domain, length->axes);
    const std::int64_t width = ir::volume(restricted(domain, fold->axes & ~length->axes));
    const std::int64_t least_length =
        std::max(shortest_piece, traits_.terms_in_a_piece / std::max<std::int64_t>(width, 1));
    const std::int64_t longest = ir::most_trips(length);
    std::int64_t points = ir::disjoint_points(fold->operands.first(1), fold->level, 0, length->axes);
    if (points == 0) points = std::min(longest, largest_slot(program_));
    // Rows that indices alone cut short are alike enough, if they are many.
    const bool is_even = ir::typical_value(length).has_value() && rows.count() >= least_length;
    if (is_even || longest <= 2 * least_length || ir::volume(domain) == 0 ||
        static_cast<double>(points) * static_cast<double>(width) < least_work_to_cut)
      return std::nullopt;
    const Expr count = substitute(graph_, piece_count(length, least_length),
                                  {0, in_row(rows, domain, graph_.index(0, 0, rows.count()))});
    Cuts cuts{rows, {program_, out, rows.count(), count}, 2 * points / least_length, least_length};
    // Stored, so that the features of a piece can be seen to have one row, and share its work.
    const Expr piece = graph_.index(0, 0, cuts.room);
    cuts.table = program_.buffer(program_.add_temporary(int64, {cuts.room}));
    const Expr row = guarded(graph_, graph_.lt(piece, cuts.segments.total()), cuts.segments.search(piece, 1));
    out.push_back({{cuts.room}, ir::Write{{{cuts.table, {piece}, row}}}});
    return cuts;
  }

  Exprs in_row(const Rows& rows, const Extents& domain, Expr row) const {
    Exprs indices = rows.indices(graph_, row);
    for (std::size_t axis = 0; axis < domain.size(); ++axis) {
      if (domain[axis] == 1) indices[axis] = graph_.integer(0);
    }
    return indices;
  }

  // A very long row has about as many pieces as each has terms, since one thread folds either.
  Expr piece_length(Expr length, std::int64_t least) const {
    const Expr zeros = graph_.prim(Prim::leading_zeros, {length});
    const Expr half_width = graph_.prim(Prim::shr, {graph_.sub(graph_.integer(63), zeros), graph_.integer(1)});
    const Expr root = graph_.prim(Prim::shl, {graph_.integer(1), half_width});
    return graph_.prim(Prim::max, {root, graph_.integer(least)});
  }

  Expr piece_count(Expr length, std::int64_t least) const {
    const Expr one = graph_.integer(1);
    const Expr count = graph_.add(graph_.prim(Prim::div, {graph_.sub(length, one), piece_length(length, least)}), one);
    return graph_.if_(graph_.lt(graph_.integer(least), length), count, graph_.integer(0));
  }

  // A row whose pieces find no room, as happens only where rows overlap, is folded whole.
  Expr in_pieces(const Extents& domain, Expr fold, const Cuts& cuts, std::vector<ir::Kernel>& out) const {
    const Expr length = fold->extents()[0], row = cuts.rows.number(graph_), room = graph_.size(cuts.room);
    const Expr first = cuts.segments.start(row), end = cuts.segments.start(graph_.add(row, graph_.integer(1)));
    const Expr is_cut =
        graph_.if_(graph_.lt(graph_.integer(cuts.least_length), length), graph_.le(end, room), graph_.boolean(false));

    Extents shape{cuts.room};
    const Expr count = graph_.prim(Prim::min, {graph_.sub(end, first), room});
    Exprs place{graph_.add(first, graph_.index(1, 0, cuts.room))};
    for (std::size_t axis = 0; axis < domain.size(); ++axis) {
      if (((fold->axes & ~length->axes) >> axis & 1U) == 0) continue;
      shape.push_back(domain[axis]);
      place.push_back(graph_.index(0, axis, domain[axis]));
    }
    Exprs totals;
    for (const ir::Buffer* buffer : fold_pieces(domain, fold, cuts, shape, out)) {
      // Features that one score weighs all have its peak and its total weight, so those of the first serve them all.
      const ExprSpan term = fold->operands[0]->operands;
      const std::uint64_t varying = fold->traits.stabilised ? term[0]->axes | term[totals.size()]->axes : fold->axes;
      Exprs own = place;
      std::replace_if(
          own.begin() + 1, own.end(), [&](Expr index) { return (index->axes & varying) == 0; }, graph_.integer(0));
      totals.push_back(graph_.load(buffer, own));
    }
    return graph_.if_(is_cut, graph_.fold(ir::at_level(graph_, ir::monoid_of(fold), 1), {&count, 1}, totals), fold);
  }

  std::vector<const ir::Buffer*> fold_pieces(const Extents& domain, Expr fold, const Cuts& cuts, const Extents& shape,
                                             std::vector<ir::Kernel>& out) const {
    const Exprs own = graph_.indices(0, shape);
    const Expr piece = own[0], row = cuts.segments.row_in(cuts.table, piece), zero = graph_.integer(0);
    Exprs images = in_row(cuts.rows, domain, row);
    for (std::size_t axis = 0, next = 1; axis < domain.size(); ++axis) {
      if (((fold->axes & ~fold->extents()[0]->axes) >> axis & 1U) != 0) images[axis] = own[next++];
    }
    const Expr whole = substitute(graph_, fold, {0, images}), length = whole->extents()[0];
    const Expr step = piece_length(length, cuts.least_length), most = graph_.size(ir::most_trips(length));
    const Expr offset = graph_.mul(graph_.sub(piece, cuts.segments.start(row)), step);
    const Expr first = graph_.prim(Prim::min, {graph_.prim(Prim::max, {offset, zero}), most});
    const Expr extent = graph_.prim(Prim::min, {graph_.sub(length, first), step});
    const Expr index = graph_.add(first, graph_.index(whole->level, 0, ir::most_trips(extent)));
    const Exprs term = substitute(graph_, whole->operands[0]->operands, {whole->level, {index}});

    ir::Write write;
    std::vector<const ir::Buffer*> buffers;
    for (const Expr total : graph_.parts(graph_.fold(ir::monoid_of(whole), {&extent, 1}, term))) {
      buffers.push_back(program_.buffer(program_.add_temporary(ir::dtype_of(total->type), shape)));
      write.assignments.push_back({buffers.back(), own, total, graph_.lt(piece, cuts.segments.total())});
    }
    out.push_back({shape, std::move(write)});
    return buffers;
  }

  ir::Program& program_;
  ir::Graph& graph_;
  const Traits& traits_;
};

}  // namespace
}  // namespace ragged

void balance_ragged_folds(ir::Program& program, const Traits& traits) {
  ragged::Balancer balancer(program, traits);
  replace_kernels(program,
                  [&](ir::Kernel kernel, std::vector<ir::Kernel>& out) { balancer.balance(std::move(kernel), out); });
}

}  // namespace ricci::transform
