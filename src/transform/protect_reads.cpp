// A kernel must read memory as it was before the kernel. Where a point may read what another point writes, either the
// results wait in a temporary or the operand is copied first, whichever is smaller.
#include <algorithm>
#include <map>
#include <utility>

#include "ir/linear.hpp"
#include "ir/rewrite.hpp"
#include "transform/passes.hpp"

namespace ricci::transform {
namespace {

using ir::Expr;
using ir::Exprs;

bool same_view(const ir::Program& program, const ir::Buffer& a, const ir::Buffer& b) {
  const std::pair<std::uint32_t, std::uint32_t> pair = std::minmax(a.slot, b.slot);
  return a.shape == b.shape && a.strides == b.strides && a.type == b.type &&
         (a.slot == b.slot || std::ranges::find(program.coincident, pair) != program.coincident.end());
}

bool never_equal(Expr a, Expr b) {
  if (a->range.high < b->range.low || b->range.high < a->range.low) return true;
  if (a->free_levels != 0 || b->free_levels != 0) return false;
  ir::Linear difference = ir::linear_form(a);
  difference.add(ir::linear_form(b), -1);
  return difference.terms.empty() && difference.constant != 0;
}

bool conflicts(const ir::Program& program, Expr load, const ir::Assignment& write, bool own_element_is_safe) {
  if (!program.may_overlap(load->buffer->slot, write.buffer->slot)) return false;
  if (!same_view(program, *load->buffer, *write.buffer)) return true;
  if (std::ranges::equal(load->subscripts(), write.subscripts)) return !own_element_is_safe;
  return std::ranges::equal(load->subscripts(), write.subscripts, [](Expr a, Expr b) { return !never_equal(a, b); });
}

// Whether a point is done with its reads when it assigns. A scan may read its terms twice.
bool reads_before_writing(const ir::Kernel& kernel) {
  return match(
      kernel, [](const ir::OneOf<ir::Write, ir::Reduce> auto&) { return true; },
      [](const ir::OneOf<ir::Scan, ir::Scatter, ir::Select, ir::Sort> auto&) { return false; });
}

std::vector<const ir::Buffer*> endangered_buffers(const ir::Program& program, const ir::Kernel& kernel) {
  const std::vector<const ir::Buffer*> written = buffers_written(kernel);
  std::vector<const ir::Buffer*> endangered;
  for (const Expr node : postorder(roots(kernel))) {
    if (node->op != ir::Op::load || std::ranges::find(endangered, node->buffer) != endangered.end()) continue;
    // A mask or a row result lets many points name one element.
    const auto clashes = [&](const ir::Assignment& write) {
      return conflicts(program, node, write, write.is_at_every_point() && reads_before_writing(kernel));
    };
    const auto overlaps = [&](const ir::Buffer* target) {
      return program.may_overlap(node->buffer->slot, target->slot);
    };
    if (assignments(kernel) != nullptr ? std::ranges::any_of(*assignments(kernel), clashes)
                                       : std::ranges::any_of(written, overlaps)) {
      endangered.push_back(node->buffer);
    }
  }
  return endangered;
}

const ir::Buffer* new_buffer(ir::Program& program, ir::Type type, const std::vector<std::int64_t>& shape) {
  return program.buffer(program.add_temporary(ir::dtype_of(type), shape));
}

void copy_operands(ir::Program& program, ir::Kernel kernel, const std::vector<const ir::Buffer*>& endangered,
                   std::vector<ir::Kernel>& out) {
  ir::Graph& graph = *program.graph;
  std::map<const ir::Buffer*, const ir::Buffer*> copies;
  for (const ir::Buffer* buffer : endangered) {
    const Exprs at = graph.indices(0, buffer->shape);
    copies[buffer] = new_buffer(program, buffer->type, buffer->shape);
    if (ir::volume(buffer->shape) == 0) continue;
    out.push_back({buffer->shape, ir::Write{{{copies[buffer], at, graph.load(buffer, at)}}}});
  }
  rewrite(graph, kernel, [&](Expr node, ir::ExprSpan operands) -> Expr {
    const bool copied = node->op == ir::Op::load && copies.contains(node->buffer);
    return copied ? graph.load(copies.at(node->buffer), operands.subspan(1)) : nullptr;
  });
  out.push_back(std::move(kernel));
}

void delay_results(ir::Program& program, ir::Kernel kernel, std::vector<ir::Kernel>& out) {
  ir::Graph& graph = *program.graph;
  const Exprs at = graph.indices(0, kernel.domain);
  ir::Kernel write_back = kernel;
  for (std::size_t k = 0; k < assignments(kernel)->size(); ++k) {
    ir::Assignment& early = (*assignments(kernel))[k];
    early = {new_buffer(program, early.buffer->type, kernel.domain), at, early.value, early.mask};
    (*assignments(write_back))[k].value = graph.load(early.buffer, at);
  }
  out.push_back(std::move(kernel));
  out.push_back(std::move(write_back));
}

// False if the bins or the mask read what is endangered.
bool store_terms(ir::Program& program, const ir::Kernel& kernel, std::vector<ir::Kernel>& out) {
  ir::Graph& graph = *program.graph;
  ir::Kernel later = kernel;
  auto& scatter = std::get<ir::Scatter>(later.sink);
  const Exprs term = std::exchange(scatter.term, {}), at = graph.indices(0, kernel.domain);
  if (!endangered_buffers(program, later).empty()) return false;
  ir::Write early;
  for (const Expr part : term) {
    const ir::Buffer* const stored = new_buffer(program, part->type, kernel.domain);
    early.assignments.push_back({stored, at, part, scatter.mask});
    scatter.term.push_back(graph.load(stored, at));
  }
  out.push_back({kernel.domain, std::move(early)});
  out.push_back(std::move(later));
  return true;
}

// The places must not depend on what is written.
bool can_delay(const ir::Program& program, ir::Kernel kernel) {
  if (!std::holds_alternative<ir::Write>(kernel.sink)) return false;
  for (ir::Assignment& assignment : *assignments(kernel)) {
    if (assignment.per_row) return false;
    assignment.value = program.graph->integer(0, assignment.buffer->type);
  }
  return endangered_buffers(program, kernel).empty();
}

}  // namespace

void protect_reads(ir::Program& program) {
  replace_kernels(program, [&](ir::Kernel kernel, std::vector<ir::Kernel>& out) {
    if (effects_of(kernel) != nullptr) return out.push_back(std::move(kernel));
    const std::vector<const ir::Buffer*> endangered = endangered_buffers(program, kernel);
    if (endangered.empty()) return out.push_back(std::move(kernel));
    std::int64_t operand_elements = 0;
    for (const ir::Buffer* buffer : endangered) operand_elements += ir::volume(buffer->shape);
    if (can_delay(program, kernel) && ir::volume(kernel.domain) < operand_elements / std::ssize(*assignments(kernel))) {
      return delay_results(program, std::move(kernel), out);
    }
    const auto* const scatter = std::get_if<ir::Scatter>(&kernel.sink);
    if (scatter != nullptr && ir::volume(kernel.domain) < operand_elements / std::ssize(scatter->term) &&
        store_terms(program, kernel, out))
      return;
    copy_operands(program, std::move(kernel), endangered, out);
  });
}

}  // namespace ricci::transform
