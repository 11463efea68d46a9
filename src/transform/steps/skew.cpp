// With two serial indices, as in dynamic programming, the cells on one antidiagonal do not depend on each other. The
// two loops become one over such waves, and each table is laid out wave by wave, so that it is an ordinary history.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <utility>

#include "ir/linear.hpp"
#include "ir/queries.hpp"
#include "ir/rewrite.hpp"
#include "transform/steps/parts.hpp"

namespace ricci::transform::steps {
namespace {

// Shorter waves gain nothing over taking the cells in turn.
constexpr std::int64_t shortest_wave = 4;
// The most waves by which a row may trail the one before it.
constexpr std::int64_t greatest_lag = 3;

struct Table {
  /// The axes that the outer and the inner loop walk.
  std::array<ir::TimeAxis, 2> time;
  const ir::Buffer* skewed = nullptr;
};

// A cell is in wave `lag × row + column`, where both count in the direction of their loops. One loop's count becomes
// an index `along` the wave, and the other's follows from it.
class Skewer {
 public:
  Skewer(ir::Program& program, Items& items, std::size_t& at, bool for_gradient)
      : program_(program),
        graph_(*program.graph),
        items_(items),
        at_(at),
        for_gradient_(for_gradient),
        counts_{items[at].count, items[at].body[0].count},
        statements_(statements_of(items[at])) {}

  void run() {
    if (!find_tables() || !choose_lag()) return;
    along_ = lag_ == 1 && counts_[1] < counts_[0] ? 1 : 0;
    for (const auto& [buffer, table] : tables_) {
      for (const std::size_t loop : {0U, 1U}) {
        if (buffer->shape[table.time[loop].axis] > 2 * counts_[loop] + widest_window) return;
      }
    }
    if (counts_[along_] < shortest_wave || lag_ * counts_[along_] > 4 * counts_[1 - along_]) return;
    Items after;
    for (const ir::Buffer* buffer : order_) lay_out(buffer, after);
    Items step = std::move(items_[at_].body[0].body);
    items_[at_].count = lag_ * (counts_[along_] - 1) + counts_[1 - along_];
    for (Item& item : step) run_along_wave(item.kernel);
    items_[at_].body = std::move(step);
    insert_items(items_, at_ + 1, std::move(after));
  }

 private:
  bool find_tables() {
    for (const Item& item : items_[at_].body[0].body) {
      if (item.is_loop() || !ir::is_plain_write(item.kernel) || item.kernel.domain.size() >= 63 ||
          std::ranges::any_of(*ir::assignments(item.kernel), &ir::Assignment::per_row))
        return false;
    }
    references_ = ir::references(items_[at_]);
    order_ = own_targets(program_, items_[at_]);
    for (const ir::Buffer* buffer : order_) {
      const auto outer = ir::time_axis(references_, buffer, 0), inner = ir::time_axis(references_, buffer, 1);
      if (outer && inner) tables_.emplace(buffer, Table{{*outer, *inner}});
    }
    return std::ranges::all_of(references_,
                               [&](const Reference& one) { return !one.writes || tables_.contains(one.buffer); });
  }

  std::int64_t lead_of(const Reference& one, std::size_t loop) const {
    return ir::walk_of(one.subscripts[tables_.at(one.buffer).time[loop].axis], loop)->lead;
  }

  // Two references that meet in different rows must keep their order.
  bool choose_lag() {
    for (const Reference& written : references_) {
      for (const Reference& other : references_) {
        if (!written.writes || other.buffer != written.buffer) continue;
        const std::int64_t rows = lead_of(written, 0) - lead_of(other, 0),
                           columns = lead_of(written, 1) - lead_of(other, 1);
        if (rows != 0) lag_ = std::max(lag_, (rows > 0 ? -columns : columns) / std::abs(rows) + 1);
      }
    }
    return lag_ <= greatest_lag;
  }

  // An axis's subscript, counted from where its loop starts; and back again.
  Expr oriented(const ir::Buffer* buffer, std::size_t loop, Expr subscript) const {
    const ir::TimeAxis& time = tables_.at(buffer).time[loop];
    return time.sign > 0 ? subscript : graph_.sub(graph_.size(buffer->shape[time.axis] - 1), subscript);
  }

  template <class List>
  List without_table_axes(const ir::Buffer* buffer, List list) const {
    const auto [low, high] = std::minmax(tables_.at(buffer).time[0].axis, tables_.at(buffer).time[1].axis);
    return without(without(std::move(list), high), low);
  }

  void skew(Reference& one) const {
    const Table& table = tables_.at(one.buffer);
    const Expr place = oriented(one.buffer, along_, one.subscripts[table.time[along_].axis]);
    const Expr other = oriented(one.buffer, 1 - along_, one.subscripts[table.time[1 - along_].axis]);
    one.subscripts = without_table_axes(one.buffer, one.subscripts);
    for (const Expr subscript : {graph_.add(graph_.mul(place, graph_.integer(lag_)), other), place})
      one.subscripts.push_back(ir::build(graph_, ir::linear_form(subscript)));
    one.buffer = table.skewed;
  }

  void lay_out(const ir::Buffer* buffer, Items& after) {
    Table& table = tables_.at(buffer);
    const std::size_t along = table.time[along_].axis, across = table.time[1 - along_].axis;
    Extents shape = without_table_axes(buffer, buffer->shape);
    shape.insert(shape.end(), {lag_ * (buffer->shape[along] - 1) + buffer->shape[across], buffer->shape[along]});
    table.skewed = new_temporary(program_, buffer->type, shape);

    const Exprs place = graph_.indices(0, shape);
    const Expr other = graph_.sub(place[place.size() - 2], graph_.mul(place.back(), graph_.integer(lag_)));
    const Expr is_cell = in_range(graph_, other, buffer->shape[across]);
    Exprs cell(buffer->shape.size());
    cell[along] = oriented(buffer, along_, place.back());
    cell[across] = oriented(buffer, 1 - along_, other);
    for (std::size_t axis = 0, next = 0; axis < cell.size(); ++axis) {
      if (cell[axis] == nullptr) cell[axis] = place[next++];
    }
    const Expr formula = take_contents(program_, items_, at_, buffer);
    const Expr start = formula != nullptr ? ir::substitute(graph_, formula, {0, cell}) : graph_.load(buffer, cell);
    // What lies outside the table is never read, so a formula that is safe there needs no guard.
    const Expr filling = start->speculatable ? start : graph_.if_(is_cell, start, graph_.integer(0, buffer->type));
    insert_items(items_, at_++, {{{shape, ir::Write{{{table.skewed, place, filling}}}, statements_}}});
    if (!redirect_later_reads(buffer))
      after.push_back({{shape, ir::Write{{{buffer, cell, graph_.load(table.skewed, place), is_cell}}}, statements_}});
  }

  // The same fold over waves and places, if it reads the table at the cells that two of its indices give, in any order.
  Expr fold_by_waves(Expr fold, const ir::Buffer* buffer) const {
    if (fold->op != ir::Op::fold || !fold->traits.commutative || !ir::has_fixed_extents(fold)) return nullptr;
    const Table& table = tables_.at(buffer);
    const Exprs nodes = ir::postorder(fold->operands.first(1));
    const auto read =
        std::ranges::find_if(nodes, [&](Expr node) { return node->op == ir::Op::load && node->buffer == buffer; });
    if (read == nodes.end()) return nullptr;
    const Extents& shape = table.skewed->shape;
    std::array<std::size_t, 2> positions{};
    std::array<std::int64_t, 2> shifts{};
    for (const std::size_t loop : {0U, 1U}) {
      const ir::Linear form = ir::linear_form((*read)->subscripts()[table.time[loop].axis]);
      const Expr index = form.terms.size() == 1 && form.terms[0].coefficient == 1 ? form.terms[0].atom : nullptr;
      if (index == nullptr || index->op != ir::Op::index || index->level != fold->level) return nullptr;
      positions[loop] = index->position;
      shifts[loop] = form.constant;
    }
    if (positions[0] == positions[1]) return nullptr;
    Exprs extents(fold->extents().begin(), fold->extents().end()), indices(extents.size());
    const Expr wave = graph_.index(fold->level, positions[1 - along_], shape[shape.size() - 2]);
    const Expr place = graph_.index(fold->level, positions[along_], shape.back());
    Expr is_term = graph_.boolean(true);
    for (const std::size_t loop : {0U, 1U}) {
      const Expr count = loop == along_ ? place : graph_.sub(wave, graph_.mul(place, graph_.integer(lag_)));
      indices[positions[loop]] = graph_.sub(oriented(buffer, loop, count), graph_.size(shifts[loop]));
      is_term = graph_.both(is_term, in_range(graph_, indices[positions[loop]], extents[positions[loop]]->integer()));
      extents[positions[loop]] = graph_.size(loop == along_ ? shape.back() : shape[shape.size() - 2]);
    }
    ir::Monoid monoid = ir::monoid_of(fold);
    monoid.append = monoid.combine;
    const Expr term =
        graph_.if_(is_term, ir::substitute(graph_, fold->operands[0], {fold->level, indices}), monoid.identity);
    return graph_.fold(monoid, extents, graph_.parts(term));
  }

  // Whether a read takes one cell of a wave, or whole waves.
  bool suits_waves(Reference one) const {
    if (one.writes || one.is_opaque) return false;
    const auto is_fixed = [&](const ir::TimeAxis& time) { return one.subscripts[time.axis]->is_constant(); };
    if (std::ranges::any_of(tables_.at(one.buffer).time, is_fixed)) return true;
    skew(one);
    return ir::linear_form(one.subscripts[one.subscripts.size() - 2]).terms.size() == 1;
  }

  // False if the table is needed in its own layout.
  bool redirect_later_reads(const ir::Buffer* buffer) {
    if (!is_temporary(program_, buffer)) return false;
    Items later(items_.begin() + static_cast<std::ptrdiff_t>(at_) + 1, items_.end());
    for (Item& item : later) {
      for (ir::Kernel* kernel : ir::kernels_in(item)) {
        ir::rewrite(graph_, *kernel, [&](Expr node, ExprSpan operands) {
          return node->op == ir::Op::fold && !for_gradient_ ? fold_by_waves(graph_.rebuild(node, operands), buffer)
                                                            : nullptr;
        });
        for (const Reference& one : ir::references(*kernel)) {
          if (one.buffer == buffer && !suits_waves(one)) return false;
        }
        ir::redirect(graph_, *kernel, [&](Reference& one) {
          if (one.buffer == buffer) skew(one);
        });
      }
    }
    std::ranges::move(later, items_.begin() + static_cast<std::ptrdiff_t>(at_) + 1);
    return true;
  }

  // The new index spans the table that the kernel writes, so that it assigns whole waves.
  void run_along_wave(ir::Kernel& kernel) const {
    const ir::Assignment& first = ir::assignments(kernel)->front();
    const ir::TimeAxis& time = tables_.at(first.buffer).time[along_];
    const std::int64_t extent = first.buffer->shape[time.axis];
    const std::int64_t shift = lead_of({first.buffer, first.subscripts}, along_) + (time.sign > 0 ? 0 : extent - 1);
    std::array<Expr, 2> counts;
    counts[along_] = graph_.add(graph_.index(0, kernel.domain.size(), extent), graph_.size(-shift));
    counts[1 - along_] = graph_.sub(graph_.step(items_[at_].count), graph_.mul(counts[along_], graph_.integer(lag_)));
    kernel.domain.push_back(extent);
    ir::replace_steps(graph_, kernel, [&](Expr step) { return counts[step->position]; });
    ir::redirect(graph_, kernel, [&](Reference& one) {
      if (tables_.contains(one.buffer)) skew(one);
    });
    const Expr is_step = graph_.both(in_range(graph_, counts[0], counts_[0]), in_range(graph_, counts[1], counts_[1]));
    for (ir::Assignment& one : *ir::assignments(kernel)) one.mask = conjunction(graph_, is_step, one.mask);
  }

  ir::Program& program_;
  ir::Graph& graph_;
  Items& items_;
  std::size_t& at_;
  /// A gradient goes to the first of equal terms, so folds then keep their order.
  const bool for_gradient_;
  const std::array<std::int64_t, 2> counts_;
  const std::set<std::uint32_t> statements_;
  std::vector<Reference> references_;
  std::vector<const ir::Buffer*> order_;
  std::map<const ir::Buffer*, Table> tables_;
  std::int64_t lag_ = 1;
  std::size_t along_ = 0;
};

}  // namespace

void skew_into_waves(ir::Program& program, Items& items, std::size_t& at, bool for_gradient) {
  if (items[at].body.size() == 1 && items[at].body[0].is_loop()) Skewer(program, items, at, for_gradient).run();
}

}  // namespace ricci::transform::steps
