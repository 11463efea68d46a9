#include "transform/batch.hpp"

#include <algorithm>
#include <utility>

#include "array/access.hpp"
#include "base/fail.hpp"
#include "ir/rewrite.hpp"
#include "ir/sinks/all.hpp"

namespace ricci::transform {
namespace {

class Batching {
 public:
  Batching(ir::Program& program, const BatchedInputs& inputs, std::int64_t size)
      : program_(program), graph_(*program.graph), inputs_(inputs), size_(size), varies_(program.slots.size()) {}

  void run() {
    find_what_varies();
    for (std::uint32_t slot = 0; slot < varies_.size(); ++slot) {
      if (varies_[slot]) batch_slot(slot);
    }
    for (ir::Kernel& kernel : program_.kernels) {
      if (any_varies(buffers_read(kernel)) || any_varies(buffers_written(kernel))) batch_kernel(kernel);
    }
  }

 private:
  bool any_varies(const std::vector<const ir::Buffer*>& buffers) const {
    return std::ranges::any_of(buffers, [&](const ir::Buffer* buffer) { return varies_[buffer->slot]; });
  }

  // A kernel that touches a slot which varies runs for each member, so all that it writes varies.
  void find_what_varies() {
    for (std::uint32_t slot = 0; slot < varies_.size(); ++slot)
      varies_[slot] = inputs_.contains(slot) || program_.slots[slot].role == ir::Slot::Role::output;
    std::vector<std::vector<const ir::Buffer*>> read, written;
    for (const ir::Kernel& kernel : program_.kernels) {
      read.push_back(buffers_read(kernel));
      written.push_back(buffers_written(kernel));
    }
    for (bool changed = true; std::exchange(changed, false);) {
      for (std::size_t k = 0; k < read.size(); ++k) {
        if (!any_varies(read[k]) && !any_varies(written[k])) continue;
        for (const ir::Buffer* buffer : written[k]) {
          changed = changed || !varies_[buffer->slot];
          varies_[buffer->slot] = true;
        }
      }
    }
  }

  void batch_slot(std::uint32_t slot) {
    ir::Slot& own = program_.slots[slot];
    if (own.role != ir::Slot::Role::input) {
      own.layout = std::make_shared<const detail::Layout>(stacked_layout(*own.layout, size_));
    } else if (const auto given = inputs_.find(slot); given != inputs_.end()) {
      own.layout = given->second;
    } else {
      fail(ErrorKind::shape, "every member of the batch would update one array; map over that array too, or use :=");
    }
  }

  const ir::Buffer* batched(const ir::Buffer& member) const {
    const detail::Layout& layout = *program_.slots[member.slot].layout;
    const auto bytes = layout.strides[0] * static_cast<std::int64_t>(layout.item_size);
    ir::Buffer buffer = member;
    buffer.shape.insert(buffer.shape.begin(), size_);
    buffer.strides.insert(buffer.strides.begin(), bytes / static_cast<std::int64_t>(size_of(member.type)));
    if (layout.size == 0) std::ranges::fill(buffer.strides, 0);
    return graph_.buffer(buffer);
  }

  void batch_kernel(ir::Kernel& kernel) const {
    constexpr std::size_t most_axes = 64;  // Node::axes has a bit for each
    if (kernel.domain.size() == most_axes)
      fail(ErrorKind::limit, "a batch adds an index to a statement that has {}, the limit", most_axes);
    kernel.domain.insert(kernel.domain.begin(), size_);
    const ir::Exprs indices = graph_.indices(0, kernel.domain);
    const ir::Expr member = indices.front();
    ir::substitute_indices(graph_, kernel, ir::ExprSpan(indices).subspan(1));
    ir::rewrite(graph_, kernel, [&](ir::Expr node, ir::ExprSpan operands) -> ir::Expr {
      if (node->buffer == nullptr || !varies_[node->buffer->slot]) return nullptr;
      ir::Node access = *node;
      access.buffer = batched(*node->buffer);
      ir::Exprs extended(operands.begin(), operands.end());
      extended.insert(extended.end() - std::ssize(node->subscripts()), member);
      return graph_.rebuild(&access, extended);
    });
    for (const ir::Buffer** target : ir::targets(kernel)) *target = batched(**target);
    ir::with_rules(kernel, [&](auto rules, auto& sink) { rules.batch(sink, member); });
  }

  ir::Program& program_;
  ir::Graph& graph_;
  const BatchedInputs& inputs_;
  std::int64_t size_;
  std::vector<bool> varies_;  // for each slot
};

}  // namespace

detail::Layout stacked_layout(const detail::Layout& member, std::int64_t size) {
  Shape shape = member.shape;
  shape.insert(shape.begin(), size);
  const bool of_records = member.dtype == DType::record;
  detail::Layout layout = detail::row_major(shape, of_records ? uint8 : member.dtype, member.device);
  layout.dtype = member.dtype;
  layout.item_size = member.item_size;
  layout.record = member.record;
  std::ranges::copy(member.origin, layout.origin.begin() + 1);
  layout.axes = member.axes;
  if (!layout.axes.empty()) layout.axes.emplace(layout.axes.begin());
  return layout;
}

void batch(ir::Program& program, const BatchedInputs& inputs, std::int64_t size) {
  Batching(program, inputs, size).run();
}

}  // namespace ricci::transform
