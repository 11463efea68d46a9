// Which rank computes what. Any choice gives the right answer, since the Store fetches whatever a piece reads; these
// ones keep the greatest operand where it is.
#include "splitter.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "ir/linear.hpp"
#include "ir/rewrite.hpp"
#include "transform/passes.hpp"

namespace ricci::mpi {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Op;

constexpr std::size_t most_pieces = 64;

// The longest index in a subscript, or null.
Expr leading_index(Expr subscript) {
  Expr leader = nullptr;
  for (const Expr node : ir::postorder({&subscript, 1})) {
    if (node->op == Op::index && (leader == nullptr || node->bits > leader->bits)) leader = node;
  }
  return leader;
}

// The values of an index in 0:extent for which `constant + coefficient × index` lies in `own`.
Share preimage(Share own, std::int64_t constant, std::int64_t coefficient, std::int64_t extent) {
  if (coefficient < 0) return preimage({1 - own.end, 1 - own.first}, -constant, -coefficient, extent);
  const auto least_reaching = [&](std::int64_t position) {
    return position <= constant ? 0 : std::min((position - constant - 1) / coefficient + 1, extent);
  };
  return {least_reaching(own.first), least_reaching(own.end)};
}

[[noreturn]] void cannot_split(std::string_view why) { fail(ErrorKind::shape, "the program cannot be split: {}", why); }

}  // namespace

void Splitter::run() {
  transform::remove_dead_kernels(program_);
  const std::vector<ir::Kernel>& kernels = program_.kernels;
  std::vector<std::size_t> last_use(program_.slots.size()), writers(program_.slots.size());
  for (std::size_t k = 0; k < kernels.size(); ++k) {
    for (const ir::Buffer* buffer : ir::buffers_read(kernels[k])) last_use[buffer->slot] = k;
    for (const ir::Buffer* buffer : ir::buffers_written(kernels[k])) {
      last_use[buffer->slot] = k;
      writers[buffer->slot] += buffer->byte_offset == 0 ? 1 : 0;
    }
  }
  for (std::size_t slot = 0; slot < writers.size(); ++slot) {
    spreads_ = spreads_ && !store_.is_split(slot);
    fresh_.push_back(writers[slot] == 1);
  }
  for (std::size_t first = 0, end = 0; first < kernels.size(); first = end) {
    const ir::Loop* loop = program_.loop_around(first);
    end = loop != nullptr ? loop->last : first + 1;
    if (loop == nullptr) run_kernel(kernels[first]);
    for (std::int64_t step = 0; loop != nullptr && step < loop->count; ++step) {
      for (std::size_t k = first; k < end; ++k) run_step(kernels[k], step);
    }
    for (std::size_t slot = 0; slot < last_use.size(); ++slot) {
      if (last_use[slot] < end && program_.slots[slot].role == ir::Slot::Role::temporary) store_.release(slot);
    }
  }
  for (std::size_t slot = 0; slot < last_use.size(); ++slot) {
    if (program_.slots[slot].role == ir::Slot::Role::output && !store_.holds(slot)) store_.allocate(slot);
  }
}

void Splitter::run_step(ir::Kernel kernel, std::int64_t step) {
  if (const std::vector<ir::Assignment>* writes = ir::assignments(kernel)) {
    for (const ir::Assignment& write : *writes) {
      const std::size_t slot = write.buffer->slot;
      if (!store_.is_split(slot) || !write.subscripts[*store_.at(slot).axis()]->contains(Op::step)) continue;
      cannot_split(
          fmt::format("a serial index runs along axis {} of the array that it updates, which is the split "
                      "axis, so each rank would wait for the one before; split another axis",
                      *store_.at(slot).axis()));
    }
  }
  ir::rewrite(graph_, kernel,
              [&](Expr node, ir::ExprSpan) { return node->op == Op::step ? graph_.size(step) : nullptr; });
  run_kernel(std::move(kernel));
}

void Splitter::run_kernel(ir::Kernel kernel) {
  if (ir::volume(kernel.domain) == 0) return;
  // No kernel has written an empty array.
  for (const ir::Buffer* buffer : ir::buffers_read(kernel)) {
    if (!store_.holds(buffer->slot)) store_.allocate(buffer->slot);
  }
  const std::size_t first_state = program_.slots.size();
  while (hoist_a_fold(kernel)) {
  }
  std::holds_alternative<ir::Scatter>(kernel.sink) ? scatter(std::move(kernel)) : write(kernel);
  for (std::size_t slot = first_state; slot < program_.slots.size(); ++slot) store_.release(slot);
}

std::optional<Splitter::Split> Splitter::choose(const Exprs& loads, FunctionRef<bool(Expr)> allowed) const {
  std::optional<Split> best;
  for (const Expr load : loads) {
    const Sharded& array = store_.at(load->buffer->slot);
    const Expr subscript = load->subscripts()[*array.axis()], index = leading_index(subscript);
    if (index == nullptr || index->bits == 0 || !allowed(index)) continue;
    if (best && ir::volume(best->load->buffer->shape) >= ir::volume(load->buffer->shape)) continue;
    const auto extent = static_cast<std::int64_t>(index->bits);
    best = Split{index, array.cuts(), load};
    if (extent == array.cuts().back()) continue;
    // An index that shifts have made a little shorter or longer keeps the operand's cuts, centred on them.
    const std::int64_t margin = (array.cuts().back() - extent) / 2;
    for (std::int64_t& cut : best->cuts) cut = std::clamp<std::int64_t>(cut - margin, 0, extent);
    best->cuts.front() = 0;
    best->cuts.back() = extent;
    if (std::abs(margin) > extent / std::ssize(best->cuts) / 4) best->cuts = group_.even_cuts(extent);
  }
  return best;
}

// Cuts a share wherever a load passes from one rank's part to another's. The interior then reads its operands in
// place, and only the edges need copies.
std::vector<Share> Splitter::cut_at_owners(ir::ExprSpan roots, Expr index, Share share) const {
  const Exprs loads = store_.split_loads(roots);
  const auto owners = [&](Share piece) {
    Shape ranks;
    for (const Expr load : loads) {
      const Sharded& array = store_.at(load->buffer->slot);
      const Share read = reach(load, *array.axis(), index, piece);
      for (const std::int64_t position : {read.first, read.end - 1}) {
        ranks.push_back(std::ranges::upper_bound(array.cuts(), position) - array.cuts().begin());
      }
    }
    return ranks;
  };
  std::vector<Share> parts;
  for (; share.size() > 0; share.first = parts.back().end) {
    const Shape at_first = owners({share.first, share.first + 1});
    std::int64_t alike = share.first + 1, unlike = share.end;
    if (parts.size() + 1 == most_pieces || owners(share) == at_first) alike = share.end;
    while (unlike - alike > 1) {
      const std::int64_t middle = alike + (unlike - alike) / 2;
      (owners({share.first, middle}) == at_first ? alike : unlike) = middle;
    }
    parts.push_back({share.first, alike});
  }
  return parts;
}

ir::Kernel Splitter::narrowed(ir::Kernel kernel, std::size_t axis, Share share) const {
  Exprs indices(axis + 1);
  indices[axis] = graph_.add(graph_.index(0, axis, share.size()), graph_.size(share.first));
  ir::substitute_indices(graph_, kernel, indices);
  kernel.domain[axis] = share.size();
  return kernel;
}

std::vector<ir::Kernel> Splitter::pieces(const ir::Kernel& kernel, std::size_t axis, Share share) const {
  std::vector<ir::Kernel> all;
  for (const Share part : cut_at_owners(ir::roots(kernel), graph_.index(0, axis, kernel.domain[axis]), share)) {
    all.push_back(narrowed(kernel, axis, part));
  }
  return all;
}

// Each rank computes the elements that it holds. A new array is split as its greatest operand is.
void Splitter::write(const ir::Kernel& kernel) {
  const std::vector<const ir::Buffer*> targets = ir::buffers_written(kernel);
  const std::vector<ir::Assignment>& writes = std::get<ir::Write>(kernel.sink).assignments;
  const Exprs subscripts = writes.empty() ? Exprs() : writes[0].subscripts;
  const auto axis_of = [&](Expr index) {
    return static_cast<std::size_t>(std::ranges::find(subscripts, index) - subscripts.begin());
  };
  std::optional<Partition> partition;
  const std::optional<Split> split = choose(store_.split_loads(ir::roots(kernel)), [&](Expr index) {
    return axis_of(index) < subscripts.size() &&
           writes[0].buffer->shape[axis_of(index)] == kernel.domain[index->position];
  });
  if (split) {
    partition = Partition{axis_of(split->index), split->cuts};
  } else if (spreads_ && !subscripts.empty() && subscripts[0]->op == Op::index && !store_.holds(targets[0]->slot) &&
             targets[0]->slot < fresh_.size() && fresh_[targets[0]->slot]) {
    partition = Partition{0, group_.even_cuts(targets[0]->shape[0])};
  }
  for (const ir::Buffer* target : targets) {
    if (!store_.holds(target->slot)) store_.allocate(target->slot, partition);
  }
  if (targets.empty() || !store_.is_split(targets[0]->slot)) return store_.run({kernel});

  const Sharded& target = store_.at(targets[0]->slot);
  const Share own = share_of(target.cuts(), group_.rank());
  const ir::Linear form = writes.empty() ? ir::Linear() : ir::linear_form(subscripts[*target.axis()]);
  if (writes.empty() || form.terms.size() > 1 || (!form.terms.empty() && form.terms[0].atom->op != Op::index)) {
    cannot_split(
        fmt::format("an update's subscript on axis {}, the split axis, is not a multiple of one index plus a "
                    "constant; make a new array with :=, or split another axis",
                    *target.axis()));
  }
  if (form.terms.empty()) {
    return store_.run(std::vector(own.first <= form.constant && form.constant < own.end ? 1 : 0, kernel));
  }
  const std::size_t axis = form.terms[0].atom->position;
  store_.run(pieces(kernel, axis, preimage(own, form.constant, form.terms[0].coefficient, kernel.domain[axis])));
}

}  // namespace ricci::mpi
