#include "transform/large/strip.hpp"

#include <algorithm>
#include <utility>

#include "ir/rewrite.hpp"
#include "transform/passes.hpp"

namespace ricci::transform::large {
namespace {

// The one subscript that is the row's index, if no other depends on it.
std::optional<std::size_t> row_axis_of(ExprSpan subscripts, Expr row) {
  const auto uses_row = [&](Expr subscript) { return (subscript->axes & row->axes) != 0; };
  const auto found = std::ranges::find(subscripts, row);
  if (found == subscripts.end() || std::ranges::count_if(subscripts, uses_row) != 1) return std::nullopt;
  return static_cast<std::size_t>(found - subscripts.begin());
}

bool touches(const std::vector<const ir::Buffer*>& buffers, const std::set<std::uint32_t>& slots) {
  return std::ranges::any_of(buffers, [&](const ir::Buffer* buffer) { return slots.contains(buffer->slot); });
}

}  // namespace

bool Strip::is_independent(const ir::Kernel& kernel) const {
  const std::vector<const ir::Buffer*> written = ir::buffers_written(kernel);
  const auto is_input = [&](const ir::Buffer* one) { return program_->slots[one->slot].role == ir::Slot::Role::input; };
  return is_empty() || !(touches(ir::buffers_read(kernel), written_) || touches(written, read_) ||
                         touches(written, written_) || std::ranges::any_of(written, is_input));
}

bool Strip::add_by_rows(const ir::Kernel& kernel) {
  const auto* const scatter = std::get_if<ir::Scatter>(&kernel.sink);
  if (scatter == nullptr && !is_plain_write(kernel) && !std::holds_alternative<ir::Sort>(kernel.sink) &&
      !std::holds_alternative<ir::Scan>(kernel.sink))
    return false;
  const std::size_t axes = scatter != nullptr && !scatter->monoid.traits.commutative ? 1 : kernel.domain.size();
  for (std::size_t axis = 0; axis < std::min(axes, kernel.domain.size() - folded_axes(kernel)); ++axis) {
    if (try_step({kernel, axis})) return true;
  }
  return false;
}

// A float32 sum is carried from block to block in float64.
bool Strip::add_by_terms(const ir::Kernel& kernel, Expr fold) {
  ir::Graph& graph = *program_->graph;
  Step step{{kernel.domain, ir::Write(), kernel.statements}, 0, ir::monoid_of(fold), fold->extents().size()};
  Exprs folded;
  for (const Expr extent : fold->extents()) {
    folded.push_back(graph.index(0, step.kernel.domain.size(), extent->integer()));
    step.kernel.domain.push_back(extent->integer());
  }
  std::vector<ir::Kernel> starts;
  const Builder out(*program_, starts);
  Exprs totals;
  for (const Expr term : ir::substitute(graph, fold->operands[0]->operands, {fold->level, folded})) {
    const bool widens = fold->traits.reducer == ir::Reducer::sum && term->type == ir::Type::float32;
    const std::uint32_t slot = program_->add_temporary(widens ? float64 : ir::dtype_of(term->type), kernel.domain);
    out.fill(slot, fold->operands[1]->operands.subspan(totals.size(), 1));
    ir::assignments(step.kernel)->push_back({program_->buffer(slot), graph.indices(0, kernel.domain), term});
    totals.push_back(graph.cast(out.elements(slot).front(), term->type));
  }
  const std::vector<const ir::Buffer*> results = ir::buffers_written(kernel);
  if (touches(results, read_) || touches(results, written_)) return false;
  for (std::size_t k = 0; k < (fold->traits.commutative ? folded.size() : 1); ++k) {
    step.axis = kernel.domain.size() + k;
    if (!try_step(step)) continue;
    std::ranges::move(starts, std::back_inserter(before_));
    ir::rewrite(graph, after_.emplace_back(kernel),
                [&](Expr node, ExprSpan) { return node == fold ? graph.tuple(totals) : nullptr; });
    for (const ir::Buffer* result : results) written_.insert(result->slot);
    return true;
  }
  return false;
}

bool Strip::try_step(Step step) {
  Strip tried = *this;
  if (is_empty()) tried.rows_ = step.kernel.domain[step.axis];
  if (step.kernel.domain[step.axis] != tried.rows_ || !tried.add_step(std::move(step))) return false;
  *this = std::move(tried);
  return true;
}

bool Strip::add_step(Step step) {
  const Expr row = program_->graph->index(0, step.axis, rows_);
  for (const Expr node : ir::postorder(ir::roots(std::as_const(step.kernel)))) {
    if (node->op != ir::Op::load) continue;
    const ir::Buffer* const buffer = node->buffer;
    read_.insert(buffer->slot);
    if (!formulas_->contains(buffer) && !written_.contains(buffer->slot)) continue;
    std::optional<std::size_t> axis = row_axis_of(node->subscripts(), row);
    if (const auto own = std::ranges::find(node->subscripts(), row); !axis && own != node->subscripts().end() &&
                                                                     formulas_->contains(buffer) &&
                                                                     formulas_->at(buffer).is_only_read_in_blocks)
      axis = static_cast<std::size_t>(own - node->subscripts().begin());
    if (!axis || buffer->shape[*axis] != rows_) return false;
    if (formulas_->contains(buffer) && !row_axes_.contains(buffer) && !add_formula(buffer, *axis)) return false;
    if (!row_axes_.contains(buffer) || row_axes_.at(buffer) != *axis) return false;
  }
  const std::vector<const ir::Buffer*> written = ir::buffers_written(step.kernel);
  for (const ir::Buffer* buffer : written) {
    if (formulas_->contains(buffer)) continue;
    if (read_.contains(buffer->slot) || written_.contains(buffer->slot) ||
        program_->slots[buffer->slot].role == ir::Slot::Role::input)
      return false;
  }
  for (const ir::Buffer* buffer : written) written_.insert(buffer->slot);
  if (const std::vector<ir::Assignment>* assigned = ir::assignments(step.kernel); assigned != nullptr && !step.monoid) {
    for (const ir::Assignment& one : *assigned) {
      const std::optional<std::size_t> axis = row_axis_of(one.subscripts, row);
      if (axis && std::ranges::count(*assigned, one.buffer, &ir::Assignment::buffer) == 1)
        row_axes_[one.buffer] = *axis;
    }
  }
  steps_.push_back(std::move(step));
  return true;
}

bool Strip::add_formula(const ir::Buffer* buffer, std::size_t axis) {
  const std::int64_t row_elements = ir::volume(buffer->shape) / rows_;
  const double bytes = static_cast<double>(row_elements) * size_of(buffer->type);
  row_bytes_ = std::max(row_bytes_, bytes);
  const Formula& formula = formulas_->at(buffer);
  const ir::Write write{{{buffer, program_->graph->indices(0, buffer->shape), formula.value}}};
  return bytes <= block_bytes_ && add_step({{buffer->shape, write, formula.statements}, axis});
}

void Strip::add_block(Run& run, Expr first, std::int64_t rows, const std::set<const ir::Buffer*>& passing) const {
  ir::Graph& graph = *program_->graph;
  const Builder out(*program_, run.kernels);
  std::map<const ir::Buffer*, const ir::Buffer*> blocks;
  for (Step step : steps_) {
    ir::Kernel& kernel = step.kernel;
    kernel.domain[step.axis] = rows;
    Exprs indices = graph.indices(0, kernel.domain);
    const Expr row = std::exchange(indices[step.axis], graph.add(indices[step.axis], first));
    ir::substitute_indices(graph, kernel, indices);
    ir::rewrite(graph, kernel, [&](Expr node, ExprSpan operands) -> Expr {
      if (node->op != ir::Op::load || !blocks.contains(node->buffer)) return nullptr;
      Exprs subscripts(operands.begin() + 1, operands.end());
      subscripts[row_axes_.at(node->buffer)] = row;
      return graph.load(blocks.at(node->buffer), subscripts);
    });
    for (std::size_t k = 0; ir::assignments(kernel) != nullptr && k < ir::assignments(kernel)->size(); ++k) {
      ir::Assignment& one = (*ir::assignments(kernel))[k];
      const ir::Buffer* const whole = one.buffer;
      if (!formulas_->contains(whole) && !passing.contains(whole)) continue;
      Shape shape = whole->shape;
      shape[row_axes_.at(whole)] = rows;
      one.buffer = blocks[whole] = program_->buffer(program_->add_temporary(ir::dtype_of(whole->type), shape));
      one.subscripts[row_axes_.at(whole)] = row;
    }
    if (step.monoid) {
      const std::size_t rank = kernel.domain.size() - step.folded;
      Exprs terms, earlier;
      for (const ir::Assignment& one : *ir::assignments(kernel)) {
        terms.push_back(one.value);
        earlier.push_back(graph.load(one.buffer, one.subscripts));
      }
      Exprs totals = fold_axes(graph, *step.monoid, terms, kernel.domain, ~std::uint64_t{0} << rank);
      // The fold keeps a kernel to itself, so that it gets the schedule that it would have had.
      kernel.domain.resize(rank);
      totals = out.store(totals, kernel.domain);
      if (step.monoid->traits.reducer != ir::Reducer::sum) totals = ir::append(graph, *step.monoid, earlier, totals);
      for (std::size_t k = 0; k < totals.size(); ++k) {
        (*ir::assignments(kernel))[k].value = step.monoid->traits.reducer == ir::Reducer::sum
                                                  ? graph.add(earlier[k], graph.cast(totals[k], earlier[k]->type))
                                                  : totals[k];
      }
    }
    out.add(std::move(kernel));
  }
}

// Blocks that divide the rows evenly need no second copy of the kernels for the rest.
void Strip::finish(std::vector<Run>& runs, std::multiset<const ir::Buffer*>& computed,
                   std::set<const ir::Buffer*> passing) {
  if (is_empty()) return;
  std::erase_if(passing, [&](const ir::Buffer* buffer) {
    const auto reads_it = [&](const ir::Kernel& kernel) { return touches(ir::buffers_read(kernel), {buffer->slot}); };
    return !row_axes_.contains(buffer) || std::ranges::any_of(after_, reads_it);
  });
  for (const ir::Buffer* buffer : passing) {
    const std::int64_t row_elements = ir::volume(buffer->shape) / rows_;
    row_bytes_ = std::max(row_bytes_, static_cast<double>(row_elements) * size_of(buffer->type));
  }
  ir::Graph& graph = *program_->graph;
  const std::int64_t most = std::clamp(static_cast<std::int64_t>(block_bytes_ / row_bytes_), std::int64_t{1}, rows_);
  std::int64_t rows = most;
  while (rows > most / 2 && rows_ % rows != 0) --rows;
  if (rows_ % rows != 0) rows = most;
  const std::int64_t steps = rows_ / rows;
  runs.push_back({std::move(before_)});
  add_block(runs.emplace_back(Run{{}, steps}), graph.mul(graph.step(steps), graph.size(rows)), rows, passing);
  if (rows_ % rows != 0) add_block(runs.emplace_back(), graph.size(steps * rows), rows_ % rows, passing);
  runs.push_back({std::move(after_)});
  for (const auto& [buffer, axis] : row_axes_) computed.insert(buffer);
  *this = Strip(*program_, *formulas_, block_bytes_);
}

}  // namespace ricci::transform::large
