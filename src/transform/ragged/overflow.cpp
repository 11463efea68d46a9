// Ranges that overlap can hold any number of points, and no box has room for them all. These loops take the rest.
#include <algorithm>
#include <array>

#include "ir/rewrite.hpp"
#include "transform/ragged/ragged.hpp"
#include "transform/sums/widen_scatters.hpp"

namespace ricci::transform::ragged {
namespace {

using ir::Prim;
using ir::Type;

bool combines_atomically(const ir::Monoid& monoid) {
  for (std::size_t part = 0; part < monoid.size(); ++part) {
    if (!monoid.primitive(part)) return false;
  }
  return monoid.traits.commutative;
}

class PointLoops {
 public:
  PointLoops(ir::Graph& graph, const RaggedKernel& ragged, bool atomics)
      : graph_(graph),
        kernel_(ragged.kernel),
        scatter_(std::get_if<ir::Scatter>(&kernel_.sink)),
        is_shared_(scatter_ == nullptr || (atomics && combines_atomically(scatter_->monoid))),
        images_(kernel_.domain.size()) {
    for (std::size_t axis = ragged.axis + 1; axis < kernel_.domain.size(); ++axis) add_axis(axis);
  }

  ir::Kernel finish(const RaggedKernel& ragged, const ir::Segments& segments, std::int64_t first) {
    const std::int64_t workers = is_shared_ ? std::max<std::int64_t>(overflow_threads / ir::volume(domain_), 1) : 1;
    domain_.front() = workers;
    const Expr point = graph_.parameter(1, 0, Type::int64), last_row = graph_.parameter(1, 1, Type::int64);
    const Expr stays = graph_.lt(point, segments.start(graph_.add(last_row, graph_.integer(1))));
    const Expr row = graph_.if_(stays, last_row, segments.search(point, 2));

    const Rows rows(kernel_.domain, (std::uint64_t{1} << ragged.axis) - 1);
    const Expr known_row =
        graph_.prim(Prim::min, {graph_.prim(Prim::max, {row, graph_.integer(0)}), graph_.size(rows.count() - 1)});
    const Exprs of_row = rows.indices(graph_, known_row);
    for (std::size_t axis = 0; axis < ragged.axis; ++axis)
      images_[axis] = of_row[axis] != nullptr ? of_row[axis] : graph_.integer(0);
    images_[ragged.axis] = graph_.sub(point, segments.start(row));

    const Expr done = nest(0, 2, graph_.parameter(1, 2, Type::token));
    const Expr start = graph_.add(graph_.index(0, 0, workers), graph_.size(first));
    const Expr loop =
        graph_.while_(1, std::array{start, graph_.integer(0), graph_.start()}, graph_.lt(point, segments.total()),
                      std::array{graph_.add(point, graph_.size(workers)), row, done});
    return {domain_, ir::Write{{}, graph_.get(loop, 2)}, kernel_.statements};
  }

 private:
  struct InnerLoop {
    std::size_t axis;
    Expr first, end;
  };

  void add_axis(std::size_t axis) {
    const std::int64_t extent = kernel_.domain[axis];
    const Expr index = graph_.index(0, axis, extent), mask = common_mask(kernel_), no = graph_.boolean(false);
    const auto support = mask != nullptr && extent > longest_masked_loop
                             ? schedule::support_of(graph_, {&mask, 1}, {&no, 1}, index)
                             : std::nullopt;
    if (support) return loops_.push_back({axis, support->first, support->end});
    if (!is_shared_ && std::ranges::count(scatter_->subscripts, index) == 0)
      return loops_.push_back({axis, graph_.integer(0), graph_.size(extent)});
    images_[axis] = graph_.index(0, domain_.size(), extent);
    domain_.push_back(extent);
  }

  Exprs here(ExprSpan values) const { return ir::substitute(graph_, values, {0, images_}); }
  Expr here(Expr value) const { return here({&value, 1}).front(); }

  Expr nest(std::size_t depth, unsigned level, Expr token) {
    if (depth == loops_.size()) return visit(token);
    const InnerLoop& loop = loops_[depth];
    const Expr first = here(loop.first), end = here(loop.end), counter = graph_.parameter(level, 0, Type::int64);
    images_[loop.axis] = counter;
    const Expr done = nest(depth + 1, level + 1, graph_.parameter(level, 1, Type::token));
    return graph_.get(graph_.while_(level, std::array{first, token}, graph_.lt(counter, end),
                                    std::array{graph_.add(counter, graph_.integer(1)), done}),
                      1);
  }

  Expr visit(Expr token) const {
    const Expr mask = common_mask(kernel_), done = scatter_ != nullptr ? combine(token) : assign(token);
    return mask != nullptr ? graph_.if_(here(mask), done, token) : done;
  }

  Expr assign(Expr token) const {
    for (const ir::Assignment& one : *assignments(kernel_)) token = graph_.after(token, here(one.value));
    for (const ir::Assignment& one : *assignments(kernel_))
      token = graph_.store(token, one.buffer, here(one.subscripts), here(one.value));
    return token;
  }

  Expr combine(Expr token) const {
    const Exprs subscripts = here(scatter_->subscripts), term = here(scatter_->term);
    const std::vector<const ir::Buffer*>& targets = scatter_->targets;
    if (is_shared_) {
      for (std::size_t k = 0; k < term.size(); ++k)
        token =
            graph_.after(token, graph_.atomic(token, *scatter_->monoid.primitive(k), targets[k], subscripts, term[k]));
      return token;
    }
    Exprs old;
    for (const ir::Buffer* target : targets) old.push_back(graph_.load(target, subscripts, token));
    const Exprs combined = ir::combine(graph_, scatter_->monoid, old, term);
    for (const Expr part : combined) token = graph_.after(token, part);
    for (std::size_t k = 0; k < term.size(); ++k) token = graph_.store(token, targets[k], subscripts, combined[k]);
    return token;
  }

  ir::Graph& graph_;
  const ir::Kernel& kernel_;
  const ir::Scatter* scatter_;
  bool is_shared_;
  Extents domain_{1};
  Exprs images_;
  std::vector<InnerLoop> loops_;
};

}  // namespace

void loop_over_points(ir::Program& program, RaggedKernel ragged, const ir::Segments& segments, std::int64_t first,
                      bool atomics, std::vector<ir::Kernel>& kernels) {
  const Builder out(program, kernels);
  std::optional<BinCopies> copies;
  if (auto* const scatter = std::get_if<ir::Scatter>(&ragged.kernel.sink))
    copies = widen_bins(program, *scatter, out.graph.lt(out.graph.size(first), segments.total()));
  if (copies) out.add(std::move(copies->before));
  kernels.push_back(PointLoops(out.graph, ragged, atomics).finish(ragged, segments, first));
  if (copies) out.add(std::move(copies->after));
}

}  // namespace ricci::transform::ragged
