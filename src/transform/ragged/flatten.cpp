// A scatter or a write over ragged rows becomes one over their points, numbered row after row, so that the usual
// schedules share the points evenly. Its box has room for as many as rows that do not overlap can hold.
#include <algorithm>
#include <map>
#include <utility>

#include "ir/rewrite.hpp"
#include "transform/ragged/point_values.hpp"

namespace ricci::transform::ragged {
namespace {

using ir::Op;
using ir::Prim;

// Numbering points takes several kernels, so a box stays as it is if it is small, or not much more than its points.
constexpr std::int64_t small_box = 1 << 15, most_waste = 4;
constexpr std::int64_t least_room = 1 << 12;

// What a kernel's sink writes, as loads.
Exprs places_written(ir::Graph& graph, const ir::Kernel& kernel) {
  if (const auto* scatter = std::get_if<ir::Scatter>(&kernel.sink))
    return {graph.load(scatter->targets[0], scatter->subscripts)};
  Exprs places;
  for (const ir::Assignment& one : *assignments(kernel)) places.push_back(graph.load(one.buffer, one.subscripts));
  return places;
}

Exprs accesses_of(ir::Graph& graph, const ir::Kernel& kernel) {
  Exprs all = places_written(graph, kernel);
  for (const Expr root : roots(kernel)) all.push_back(root);
  return all;
}

ir::Kernel masked(ir::Graph& graph, RaggedKernel ragged) {
  const Expr index = graph.index(0, ragged.axis, ragged.kernel.domain[ragged.axis]);
  restrict_to(graph, ragged.kernel, graph.lt(index, ragged.length));
  return std::move(ragged.kernel);
}

// Where all the points of a row go to one bin, the row is folded first.
std::optional<ir::Kernel> with_rows_folded(ir::Graph& graph, const RaggedKernel& ragged) {
  const auto* given = std::get_if<ir::Scatter>(&ragged.kernel.sink);
  if (given == nullptr || !given->monoid.traits.commutative || (axes_of(given->subscripts) >> ragged.axis & 1U) != 0)
    return std::nullopt;
  ir::Kernel kernel = masked(graph, ragged);
  auto& scatter = std::get<ir::Scatter>(kernel.sink);
  const std::uint64_t folded = ~axes_of(scatter.subscripts) >> ragged.axis << ragged.axis;
  const auto total = [&](const ir::Monoid& monoid, ExprSpan term) {
    return narrow_folds(graph, fold_axes(graph, monoid, term, kernel.domain, folded), Narrowing::by_data);
  };
  const Expr mask = std::exchange(scatter.mask, nullptr);
  scatter.term =
      total(scatter.monoid, graph.parts(graph.if_(mask, graph.tuple(scatter.term), scatter.monoid.identity)));
  if (!std::ranges::all_of(places_written(graph, kernel), &ir::Node::speculatable))
    scatter.mask = total(ir::primitive_monoid(graph, Prim::bit_or, {&mask->type, 1}, 1), {&mask, 1}).front();
  kernel.domain = restricted(kernel.domain, ~folded);
  return kernel;
}

// The gradient of an array that a term reads twice is two scatters to the same places.
bool join_sums(ir::Graph& graph, RaggedKernel& into, const RaggedKernel& other) {
  auto* const a = std::get_if<ir::Scatter>(&into.kernel.sink);
  const auto* const b = std::get_if<ir::Scatter>(&other.kernel.sink);
  if (a == nullptr || b == nullptr || into.length != other.length || into.axis != other.axis ||
      into.kernel.domain != other.kernel.domain || a->targets != b->targets || a->subscripts != b->subscripts ||
      a->term.size() != 1 || a->monoid.primitive(0) != Prim::add || b->monoid.primitive(0) != Prim::add ||
      ir::is_half(a->term[0]->type)) {
    return false;
  }
  const bool same_mask = a->mask == b->mask;
  a->term[0] = same_mask ? graph.add(a->term[0], b->term[0])
                         : graph.add(guarded(graph, a->mask, a->term[0]), guarded(graph, b->mask, b->term[0]));
  if (!same_mask) a->mask = a->mask != nullptr && b->mask != nullptr ? graph.either(a->mask, b->mask) : nullptr;
  into.kernel.statements.insert(other.kernel.statements.begin(), other.kernel.statements.end());
  return true;
}

class Flattener {
 public:
  Flattener(ir::Program& program, const Traits& traits, Narrowing narrowing)
      : program_(program), graph_(*program.graph), traits_(traits), narrowing_(narrowing) {}

  void run() {
    std::vector<std::optional<RaggedKernel>> found;
    std::vector<const ir::Loop*> loops;
    for (const ir::Kernel& kernel : program_.kernels) {
      loops.push_back(program_.loop_around(found.size()));
      found.push_back(find(kernel));
    }
    if (std::ranges::none_of(found, &std::optional<RaggedKernel>::has_value)) return;
    for (std::size_t k = 0; k < found.size(); ++k) {
      for (std::size_t earlier = k; found[k] && earlier-- > 0 && loops[earlier] == loops[k] && can_pass(k, earlier);) {
        if (!found[earlier] || !join_sums(graph_, *found[earlier], *found[k])) continue;
        found[k].reset();
        program_.kernels[k] = {{}, ir::Write()};
      }
    }
    std::size_t next = 0;
    replace_kernels(program_, [&](ir::Kernel kernel, std::vector<ir::Kernel>& out) {
      if (next > 0 && loops[next] != loops[next - 1]) forget([](Expr) { return true; });
      in_loop_ = loops[next] != nullptr;
      const std::vector<const ir::Buffer*> written = buffers_written(kernel);
      std::optional<RaggedKernel>& ragged = found[next++];
      if (ragged) {
        lower(std::move(*ragged), out);
      } else if (!roots(std::as_const(kernel)).empty()) {
        out.push_back(std::move(kernel));
      }
      forget([&](Expr value) { return reads_any(value, written); });
    });
  }

 private:
  struct Numbering {
    ir::Segments segments;
    std::map<std::int64_t, const ir::Buffer*> tables{};
  };

  std::optional<RaggedKernel> find(const ir::Kernel& kernel) const {
    if (ir::volume(kernel.domain) == 0) return std::nullopt;
    std::optional<RaggedKernel> ragged = find_ragged_axis(graph_, kernel, 0);
    if (!ragged || narrowing_ != Narrowing::sparse) return ragged;
    const Expr index = graph_.index(0, ragged->axis, ragged->kernel.domain[ragged->axis]);
    const bool may_tile =
        ragged->kernel.domain.size() > ragged->axis + 1 && is_subscript(index, accesses_of(graph_, ragged->kernel));
    return may_tile ? std::nullopt : ragged;
  }

  bool overlaps_any(const ir::Buffer& buffer, const std::vector<const ir::Buffer*>& others) const {
    return std::ranges::any_of(others, [&](const ir::Buffer* other) {
      return other->slot == buffer.slot || program_.may_overlap(other->slot, buffer.slot);
    });
  }

  bool reads_any(Expr value, const std::vector<const ir::Buffer*>& buffers) const {
    return std::ranges::any_of(ir::postorder({&value, 1}),
                               [&](Expr node) { return node->op == Op::load && overlaps_any(*node->buffer, buffers); });
  }

  // Sums into the same array may change places.
  bool can_pass(std::size_t later, std::size_t earlier) const {
    const ir::Kernel &a = program_.kernels[earlier], &b = program_.kernels[later];
    const auto reads_what_it_writes = [&](const ir::Kernel& reader, const ir::Kernel& writer) {
      return std::ranges::any_of(buffers_read(reader),
                                 [&](auto* one) { return overlaps_any(*one, buffers_written(writer)); });
    };
    const auto* scatter = std::get_if<ir::Scatter>(&a.sink);
    return roots(a).empty() || (scatter != nullptr && scatter->monoid.primitive(0) == Prim::add &&
                                !reads_what_it_writes(a, b) && !reads_what_it_writes(b, a));
  }

  void forget(FunctionRef<bool(Expr)> is_stale) {
    std::erase_if(numberings_, [&](const auto& entry) { return is_stale(entry.first.second); });
    point_values_.forget(is_stale);
  }

  void add(ir::Kernel kernel, std::size_t first_axis, std::vector<ir::Kernel>& out) {
    if (std::optional<RaggedKernel> ragged = find_ragged_axis(graph_, kernel, first_axis))
      return lower(std::move(*ragged), out);
    Builder(program_, out).add(std::move(kernel));
  }

  void lower(RaggedKernel ragged, std::vector<ir::Kernel>& out) {
    if (std::optional<ir::Kernel> folded = with_rows_folded(graph_, ragged))
      return add(std::move(*folded), ragged.axis, out);
    const Extents domain = ragged.kernel.domain;
    const std::size_t axis = ragged.axis;
    store_folds_of_rows(ragged, out);

    const Rows rows(domain, (std::uint64_t{1} << axis) - 1);
    const std::int64_t box = ir::volume(std::span(domain).first(axis + 1));
    const std::int64_t room =
        std::max({least_room, rows.count(),
                  ir::disjoint_points(accesses_of(graph_, ragged.kernel), 0, axis, ragged.length->axes)});
    // In a step of a recurrence the points are few, however long the arrays are.
    const std::int64_t capacity = in_loop_ && rows.count() == 1 ? least_room : room;
    if (ir::volume(domain) <= small_box || box / most_waste <= capacity)
      return add(masked(graph_, ragged), axis + 1, out);

    copy_what_is_overwritten(ragged, out);
    const Expr length =
        ir::substitute(graph_, ragged.length, {0, in_row(rows, axis, graph_.index(0, 0, rows.count()))});
    auto known = numberings_.find({rows.count(), length});
    if (known == numberings_.end())
      known =
          numberings_.emplace(std::pair(rows.count(), length), Numbering{{program_, out, rows.count(), length}}).first;
    const ir::Segments segments = known->second.segments;
    const ir::Buffer*& table = known->second.tables[capacity];
    if (table == nullptr) table = segments.tabulate(out, capacity);

    ir::Kernel flat = over_points(ragged, rows, segments, table);
    const Expr exists = graph_.lt(graph_.index(0, 0, capacity), segments.total());
    point_values_.store_for(Builder(program_, out), flat, exists);
    restrict_to(graph_, flat, exists);
    add(std::move(flat), 1, out);
    loop_over_points(program_, std::move(ragged), segments, capacity, traits_.scatters_atomically, out);
  }

  Exprs in_row(const Rows& rows, std::size_t count, Expr row) const {
    Exprs indices = rows.indices(graph_, row);
    indices.resize(count);
    for (Expr& index : indices) index = index != nullptr ? index : graph_.integer(0);
    return indices;
  }

  ir::Kernel over_points(const RaggedKernel& ragged, const Rows& rows, const ir::Segments& segments,
                         const ir::Buffer* table) const {
    ir::Kernel kernel = ragged.kernel;
    const Expr last = graph_.size(kernel.domain[ragged.axis] - 1);
    kernel.domain.erase(kernel.domain.begin(), kernel.domain.begin() + static_cast<std::ptrdiff_t>(ragged.axis));
    kernel.domain[0] = table->shape[0];
    const Exprs own = graph_.indices(0, kernel.domain);
    const Expr row = segments.row_in(table, own[0]);
    Exprs images = in_row(rows, ragged.axis, row);
    const Expr place = graph_.sub(own[0], segments.start(row));
    images.push_back(graph_.prim(Prim::min, {graph_.prim(Prim::max, {place, graph_.integer(0)}), last}));
    images.insert(images.end(), own.begin() + 1, own.end());
    ir::substitute_indices(graph_, kernel, images);
    return kernel;
  }

  // Or each point of a row would fold the whole row again.
  void store_folds_of_rows(RaggedKernel& ragged, std::vector<ir::Kernel>& out) {
    const ir::Kernel whole = masked(graph_, ragged);
    Exprs outermost;
    ir::postorder(roots(std::as_const(ragged.kernel)), [&](Expr node) {
      const bool is_of_row = stands_alone(node) && (node->axes >> ragged.axis & 1U) == 0 && fits(whole, node);
      if (is_of_row) outermost.push_back(node);
      return holds_fold(node) && !is_of_row;
    });
    std::map<Expr, Expr> loads;
    for (const Expr fold : outermost) loads[fold] = store_where_needed(Builder(program_, out), whole, fold);
    ir::rewrite(graph_, ragged.kernel,
                [&](Expr node, ExprSpan) { return loads.contains(node) ? loads.at(node) : nullptr; });
  }

  bool fits(const ir::Kernel& kernel, Expr fold) const {
    return ir::volume(restricted(kernel.domain, fold->axes)) <= std::max(largest_slot(program_), small_box);
  }

  // The work becomes several kernels, and the later must not see what the earlier wrote.
  void copy_what_is_overwritten(RaggedKernel& ragged, std::vector<ir::Kernel>& out) const {
    const std::vector<const ir::Buffer*> written = buffers_written(ragged.kernel);
    const Exprs own = is_plain_write(ragged.kernel) ? places_written(graph_, ragged.kernel) : Exprs();
    std::map<const ir::Buffer*, const ir::Buffer*> copies;
    const auto from_copy = [&](Expr node, ExprSpan operands) -> Expr {
      if (node->op != Op::load || !overlaps_any(*node->buffer, written) || std::ranges::count(own, node) != 0)
        return nullptr;
      const ir::Buffer*& copy = copies[node->buffer];
      if (copy == nullptr) {
        const Builder builder(program_, out);
        const Exprs indices = graph_.indices(0, node->buffer->shape);
        copy = builder.buffer_like(*node->buffer);
        builder.add({copy->shape, ir::Write{{{copy, indices, graph_.load(node->buffer, indices)}}}});
      }
      return graph_.load(copy, operands.subspan(1));
    };
    ir::rewrite(graph_, ragged.kernel, from_copy);
    ragged.length = ir::rewrite(graph_, {&ragged.length, 1}, from_copy).front();
  }

  ir::Program& program_;
  ir::Graph& graph_;
  const Traits& traits_;
  Narrowing narrowing_;
  bool in_loop_ = false;
  PointValues point_values_;
  /// By the number of rows and their length.
  std::map<std::pair<std::int64_t, Expr>, Numbering> numberings_;
};

}  // namespace

void flatten_kernels(ir::Program& program, const Traits& traits, Narrowing narrowing) {
  Flattener(program, traits, narrowing).run();
}

}  // namespace ricci::transform::ragged
