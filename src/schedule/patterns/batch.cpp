#include "schedule/patterns/batch.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "ir/linear.hpp"
#include "ir/loop_tree.hpp"
#include "ir/queries.hpp"

namespace ricci::schedule {
namespace {

constexpr std::size_t unplaced = SIZE_MAX;

// A subscript that is one of the kernel's indices plus a constant.
std::optional<std::pair<std::size_t, std::int64_t>> shifted_index(ir::Expr subscript) {
  const ir::Linear form = ir::linear_form(subscript);
  if (form.terms.size() != 1 || form.terms[0].coefficient != 1) return std::nullopt;
  const ir::Expr atom = form.terms[0].atom;
  if (atom->op != ir::Op::index || atom->level != 0) return std::nullopt;
  return std::pair<std::size_t, std::int64_t>(atom->position, form.constant);
}

class BatchSearch {
 public:
  BatchSearch(std::span<const ir::Kernel* const> kernels, std::vector<std::vector<ir::Reference>> of_written)
      : kernels_(kernels), references_(std::move(of_written)) {}

  Batch run() {
    for (std::size_t axis = 0; axis < kernels_[0]->domain.size(); ++axis) {
      const BatchAxis start{kernels_[0]->domain[axis], std::vector(kernels_.size(), unplaced), {}};
      std::optional<BatchAxis> found = start.extent > 1 ? spread(start, 0, axis) : std::nullopt;
      // Recurrences that share no array may be paired along any axes of one length.
      for (std::size_t k = 0; found && k < kernels_.size(); ++k) {
        if (found->in_kernels[k] != unplaced) continue;
        std::optional<BatchAxis> wider;
        for (std::size_t own = 0; !wider && own < kernels_[k]->domain.size(); ++own) wider = spread(*found, k, own);
        found = std::move(wider);
      }
      if (found) batch_.push_back(std::move(*found));
    }
    return batch_;
  }

 private:
  bool place(BatchAxis& found, std::size_t kernel, std::size_t axis) const {
    found.in_kernels[kernel] = axis;
    return kernels_[kernel]->domain[axis] == found.extent &&
           std::ranges::none_of(batch_, [&](const BatchAxis& other) { return other.in_kernels[kernel] == axis; });
  }

  // Follows the axis from kernels to slots and back, until every reference agrees or one does not.
  std::optional<BatchAxis> spread(BatchAxis found, std::size_t kernel, std::size_t axis) const {
    if (!place(found, kernel, axis)) return std::nullopt;
    for (bool again = true; std::exchange(again, false);) {
      for (std::size_t k = 0; k < kernels_.size(); ++k) {
        for (const ir::Reference& one : references_[k]) {
          const auto known = found.in_slots.find(one.buffer->slot);
          if (known != found.in_slots.end()) {
            const auto index = shifted_index(one.subscripts[known->second.first]);
            if (!index || index->second != known->second.second) return std::nullopt;
            if (found.in_kernels[k] == index->first) continue;
            if (found.in_kernels[k] != unplaced || !place(found, k, index->first)) return std::nullopt;
            again = true;
          } else if (found.in_kernels[k] != unplaced) {
            for (std::size_t own = 0; own < one.subscripts.size(); ++own) {
              const auto index = shifted_index(one.subscripts[own]);
              if (index && index->first == found.in_kernels[k])
                found.in_slots.try_emplace(one.buffer->slot, own, index->second);
            }
            if (!found.in_slots.contains(one.buffer->slot)) return std::nullopt;
            again = true;
          }
        }
      }
    }
    return found;
  }

  std::span<const ir::Kernel* const> kernels_;
  std::vector<std::vector<ir::Reference>> references_;  // each kernel's, to the slots that any of them writes
  Batch batch_;
};

}  // namespace

std::optional<Batch> find_batch(const ir::Program& program, std::span<const ir::Kernel* const> kernels) {
  std::map<std::uint32_t, const ir::Buffer*> written;
  for (const ir::Kernel* kernel : kernels) {
    if (!ir::is_plain_write(*kernel)) return std::nullopt;
    for (const ir::Buffer* buffer : ir::buffers_written(*kernel)) written.emplace(buffer->slot, buffer);
  }
  if (written.empty()) return std::nullopt;
  std::vector<std::vector<ir::Reference>> of_written;
  for (const ir::Kernel* kernel : kernels) {
    of_written.emplace_back();
    for (ir::Reference& one : ir::references(*kernel)) {
      for (const auto& [slot, buffer] : written) {
        const bool is_same_view =
            slot == one.buffer->slot && buffer->shape == one.buffer->shape && buffer->strides == one.buffer->strides;
        if (!is_same_view && program.may_overlap(slot, one.buffer->slot)) return std::nullopt;
      }
      if (written.contains(one.buffer->slot)) of_written.back().push_back(std::move(one));
    }
  }
  return BatchSearch(kernels, std::move(of_written)).run();
}

std::int64_t points_of(const Batch& batch) {
  std::vector<std::int64_t> extents;
  for (const BatchAxis& axis : batch) extents.push_back(axis.extent);
  return ir::volume(extents);
}

}  // namespace ricci::schedule
