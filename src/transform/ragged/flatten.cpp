// A scatter or a write over ragged rows becomes one over their points, numbered row after row, so that the usual
// schedules share the points evenly. Its box has room for as many as rows that do not overlap can hold.
#include <algorithm>
#include <map>
#include <utility>

#include "ir/rewrite.hpp"
#include "transform/ragged/point_values.hpp"
#include "transform/ragged/points.hpp"

namespace ricci::transform::ragged {
namespace {

using ir::Op;
using ir::Prim;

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

ir::Kernel with_rows_folded(ir::Graph& graph, const RaggedKernel& ragged) {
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

class Flattener {
 public:
  Flattener(ir::Program& program, const Traits& traits, Narrowing narrowing)
      : program_(program), graph_(*program.graph), traits_(traits), narrowing_(narrowing) {}

  void run() {
    std::vector<std::optional<RaggedKernel>> found;
    std::vector<const ir::Loop*> loops;
    for (const ir::Kernel& kernel : program_.kernels) {
      loops.push_back(program_.loop_around(found.size()));
      found.push_back(find_axis_to_flatten(graph_, kernel, narrowing_));
    }
    if (std::ranges::none_of(found, &std::optional<RaggedKernel>::has_value)) return;
    join_sums(found, loops);
    for (const std::optional<RaggedKernel>& ragged : found) {
      if (!ragged || has_one_bin_for_row(*ragged)) continue;
      for (const Expr fold : folds_of_points(*ragged)) stored_folds_.insert(fold);
    }
    std::size_t next = 0;
    replace_kernels(program_, [&](ir::Kernel kernel, std::vector<ir::Kernel>& out) {
      if (next > 0 && loops[next] != loops[next - 1]) {
        forget([](Expr) { return true; });
        fills_.clear();
      }
      in_loop_ = loops[next] != nullptr;
      const std::vector<const ir::Buffer*> written = buffers_written(kernel);
      std::optional<RaggedKernel>& ragged = found[next++];
      if (ragged) {
        lower(std::move(*ragged), 0, out);
      } else if (!roots(std::as_const(kernel)).empty()) {
        out.push_back(std::move(kernel));
      }
      forget([&](Expr value) { return reads_any(value, written); });
      std::erase_if(fills_, [&](const auto& fill) { return overlaps_any(*fill.first, written); });
      if (!ragged && !out.empty()) note_fills(out.back());
    });
  }

 private:
  struct Numbering {
    ir::Segments segments;
    std::map<std::int64_t, const ir::Buffer*> tables{};
  };

  void join_sums(std::vector<std::optional<RaggedKernel>>& found, const std::vector<const ir::Loop*>& loops) {
    std::map<std::size_t, std::vector<RaggedKernel>> groups;
    for (std::size_t k = 0; k < found.size(); ++k) {
      for (std::size_t earlier = k; found[k] && earlier-- > 0 && loops[earlier] == loops[k] && can_pass(k, earlier);) {
        if (!found[earlier] || !adds_to_same_places(*found[earlier], *found[k])) continue;
        groups.try_emplace(earlier, 1, *found[earlier]).first->second.push_back(std::move(*found[k]));
        found[k].reset();
        program_.kernels[k] = {{}, ir::Write()};
      }
    }
    for (const auto& [first, group] : groups) found[first] = joined_sums(graph_, group);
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
      return lower(std::move(*ragged), first_axis, out);
    Builder(program_, out).add(std::move(kernel));
  }

  void lower(RaggedKernel ragged, std::size_t first_axis, std::vector<ir::Kernel>& out) {
    const Extents domain = ragged.kernel.domain;
    const std::size_t axis = ragged.axis;
    const bool folds_rows = has_one_bin_for_row(ragged) && !has_inner_range_to_share_folds(ragged);
    const bool shares_folds =
        std::ranges::any_of(folds_of_points(ragged), [&](Expr fold) { return stored_folds_.contains(fold); });
    if (!folds_rows || shares_folds || first_axis > 0) store_folds_of_rows(ragged, out);

    const Rows rows(domain, (std::uint64_t{1} << axis) - 1);
    const std::int64_t box = ir::volume(std::span(domain).first(axis + 1));
    const std::int64_t room =
        std::max({least_room, rows.count(),
                  ir::disjoint_points(accesses_of(graph_, ragged.kernel), 0, axis, ragged.length->axes)});
    // In a step of a recurrence the points are few, however long the arrays are.
    const std::int64_t capacity = in_loop_ && rows.count() == 1 ? least_room : room;
    const bool keeps_box = ir::volume(domain) <= small_box || box / most_waste <= capacity;
    if (folds_rows && (keeps_box || !shares_folds)) return add(with_rows_folded(graph_, ragged), axis, out);
    if (keeps_box) return add(masked(graph_, ragged), axis + 1, out);

    copy_what_is_overwritten(ragged, out);
    const Expr length =
        ir::substitute(graph_, ragged.length, {0, in_row(graph_, rows, axis, graph_.index(0, 0, rows.count()))});
    auto known = numberings_.find({rows.count(), length});
    if (known == numberings_.end())
      known =
          numberings_.emplace(std::pair(rows.count(), length), Numbering{{program_, out, rows.count(), length}}).first;
    const ir::Segments segments = known->second.segments;
    const ir::Buffer*& table = known->second.tables[capacity];
    if (table == nullptr) table = segments.tabulate(out, capacity);

    const Exprs images = at_point(graph_, ragged, rows, segments, table);
    ir::Kernel flat = ragged.kernel;
    flat.domain.erase(flat.domain.begin(), flat.domain.begin() + static_cast<std::ptrdiff_t>(axis));
    flat.domain[0] = capacity;
    ir::substitute_indices(graph_, flat, images);
    Expr exists = exists_if(graph_.boolean(true), segments, capacity);
    point_values_.store_for(Builder(program_, out), flat, exists);
    if (folds_rows) {
      add(with_rows_folded(graph_, back_in_rows(graph_, std::move(flat), ragged, images, segments)), axis, out);
    } else {
      const Exprs old = fill_of_targets(flat);
      if (const Expr apart = old.empty() ? nullptr : test_that_rows_are_apart({program_, out}, ragged, segments)) {
        ir::Kernel stores = as_stores(graph_, flat, old);
        restrict_to(graph_, stores, exists_if(apart, segments, capacity));
        add(std::move(stores), 1, out);
        exists = exists_if(graph_.negation(apart), segments, capacity);
      }
      restrict_to(graph_, flat, exists);
      add(std::move(flat), 1, out);
    }
    loop_over_points(program_, std::move(ragged), segments, capacity, traits_.scatters_atomically, out);
  }

  Expr exists_if(Expr wanted, const ir::Segments& segments, std::int64_t capacity) const {
    return graph_.lt(graph_.index(0, 0, capacity), graph_.where(wanted, segments.total(), graph_.integer(0)));
  }

  // The constant that each target of a scatter holds everywhere; none unless that is known of all.
  Exprs fill_of_targets(const ir::Kernel& kernel) const {
    const auto* scatter = std::get_if<ir::Scatter>(&kernel.sink);
    Exprs values;
    for (std::size_t k = 0; scatter != nullptr && k < scatter->targets.size(); ++k) {
      if (!fills_.contains(scatter->targets[k]) || fills_.at(scatter->targets[k])->type != scatter->term[k]->type)
        return {};
      values.push_back(fills_.at(scatter->targets[k]));
    }
    return values;
  }

  void note_fills(const ir::Kernel& kernel) {
    if (!is_plain_write(kernel)) return;
    for (const ir::Assignment& one : *assignments(kernel)) {
      if (one.value->is_constant() && ir::covers_buffer(kernel, one)) fills_[one.buffer] = one.value;
    }
  }

  // Or each point of a row would fold the whole row again. A fold may hold those that come before it.
  void store_folds_of_rows(RaggedKernel& ragged, std::vector<ir::Kernel>& out) {
    for (Exprs tried; const Expr fold = next_fold_of_row(ragged, tried);) {
      tried.push_back(fold);
      const Expr loads = store_where_needed(Builder(program_, out), masked(graph_, ragged), fold);
      if (loads == nullptr) continue;
      const auto from_store = [&](Expr node, ExprSpan) { return node == fold ? loads : nullptr; };
      ir::rewrite(graph_, ragged.kernel, from_store);
      ragged.length = ir::rewrite(graph_, {&ragged.length, 1}, from_store).front();
    }
  }

  Expr next_fold_of_row(const RaggedKernel& ragged, const Exprs& tried) const {
    Exprs all = roots(ragged.kernel);
    all.push_back(ragged.length);
    Expr first = nullptr;
    ir::postorder(all, [&](Expr node) {
      const bool is_of_row = stands_alone(node) && (node->axes >> ragged.axis & 1U) == 0 && fits(ragged.kernel, node);
      if (is_of_row && std::ranges::count(tried, node) == 0 && (first == nullptr || node->id < first->id)) first = node;
      return holds_fold(node) && !is_of_row;
    });
    return first;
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
  std::map<const ir::Buffer*, Expr> fills_;
  /// The folds that some kernel will store for each of its points.
  std::set<Expr> stored_folds_;
  /// By the number of rows and their length.
  std::map<std::pair<std::int64_t, Expr>, Numbering> numberings_;
};

}  // namespace

std::optional<RaggedKernel> find_axis_to_flatten(ir::Graph& graph, ir::Kernel kernel, Narrowing narrowing) {
  if (ir::volume(kernel.domain) == 0) return std::nullopt;
  // A gradient's mask asks, by folds, whether ranges have points. Once narrowed, those are plain comparisons.
  if (const Expr mask = common_mask(kernel); mask != nullptr && holds_fold(mask))
    narrow_folds(graph, kernel, narrowing);
  std::optional<RaggedKernel> ragged = find_ragged_axis(graph, kernel, 0);
  if (!ragged || narrowing != Narrowing::sparse) return ragged;
  const Expr index = graph.index(0, ragged->axis, ragged->kernel.domain[ragged->axis]);
  const bool may_tile =
      ragged->kernel.domain.size() > ragged->axis + 1 && is_subscript(index, accesses_of(graph, ragged->kernel));
  return may_tile ? std::nullopt : ragged;
}

void flatten_kernels(ir::Program& program, const Traits& traits, Narrowing narrowing) {
  Flattener(program, traits, narrowing).run();
}

}  // namespace ricci::transform::ragged
