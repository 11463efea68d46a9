// The method follows what is asked for. Short rows are networks. A few ranks of an all-pairs term are a fold, so that
// they get the schedules of any other reduction and nothing is stored. A comparator takes a merge sort.
#include <algorithm>

#include "ir/cost.hpp"
#include "schedule/sort_entries.hpp"
#include "transform/order/order.hpp"
#include "transform/passes.hpp"

namespace ricci::transform {
namespace order {
namespace {

// Each length is a network of its own to compile, which few points do not repay.
constexpr std::int64_t longest_network = 81, least_network_points = 1 << 14;
// A fold's state lies in registers, and each row needs a thread or a lane of its own.
constexpr std::int64_t most_least_k = 32, least_rows_for_least_k = 256;
// A term is all-pairs if it has this many times the points of any array that it comes from.
constexpr std::int64_t all_pairs_reuse = 8;
// A fold of fewer terms is written out wherever it stands.
constexpr double long_key_fold = 8;

// The greatest array that the keys come from, through any temporaries that plain Writes define.
std::int64_t greatest_source(const ir::Program& program, ExprSpan keys, std::span<const ir::Kernel> earlier) {
  std::set<std::uint32_t> slots;
  for (const Expr node : ir::postorder(keys)) {
    if (node->op == ir::Op::load) slots.insert(node->buffer->slot);
  }
  for (auto kernel = earlier.rbegin(); kernel != earlier.rend(); ++kernel) {
    if (!is_plain_write(*kernel)) continue;
    std::size_t defined = 0;
    for (const ir::Buffer* buffer : buffers_written(*kernel))
      defined += program.slots[buffer->slot].role == ir::Slot::Role::temporary ? slots.erase(buffer->slot) : 0;
    if (defined == 0) continue;
    for (const ir::Buffer* buffer : buffers_read(*kernel)) slots.insert(buffer->slot);
  }
  std::int64_t greatest = 0;
  for (const std::uint32_t slot : slots) greatest = std::max(greatest, program.slots[slot].layout->size);
  return greatest;
}

bool has_wide_keys(const ir::Sort& sort) {
  std::int64_t bits = 64;  // for a position
  for (const Expr key : sort.keys) bits += 8 * size_of(key->type);
  return bits > schedule::most_entry_bits;
}

void lower_sort(const Builder& out, ir::Kernel kernel, std::span<const ir::Kernel> earlier) {
  auto& sort = std::get<ir::Sort>(kernel.sink);
  const std::int64_t rows = ir::volume(row_extents(kernel)), length = ir::volume(folded_extents(kernel));
  if (sort.less != nullptr || has_wide_keys(sort)) return add_merge_sort(out, kernel);
  if (length == 1 || (length <= longest_network && rows * length >= least_network_points)) {
    if (std::optional<ir::Kernel> network = as_network(out.graph, kernel)) return out.add(std::move(*network));
  }
  const std::int64_t k = ranks_from_an_end(kernel);
  if (k * std::ssize(sort.keys) <= most_least_k && k <= length / 8 && rows >= least_rows_for_least_k &&
      greatest_source(out.program, sort.keys, earlier) <= ir::volume(kernel.domain) / all_pairs_reuse) {
    return out.add(as_least_k(out.graph, kernel));
  }
  for (Expr& key : sort.keys) {
    if (hold_long_fold({&key, 1})) key = out.store({&key, 1}, kernel.domain).front();
  }
  out.add(std::move(kernel));
}

}  // namespace

bool hold_long_fold(ExprSpan values) {
  return std::ranges::any_of(ir::postorder(values, holds_fold), [](Expr node) {
    return node->op == ir::Op::fold && ir::trip_count(node) >= long_key_fold;
  });
}

}  // namespace order

void lower_sorts(ir::Program& program) {
  const auto is_sort = [](const ir::Kernel& kernel) { return std::holds_alternative<ir::Sort>(kernel.sink); };
  if (std::ranges::none_of(program.kernels, is_sort)) return;
  const std::vector<ir::Kernel> given = program.kernels;
  std::size_t number = 0;
  replace_kernels(program, [&](ir::Kernel kernel, std::vector<ir::Kernel>& out) {
    const std::span<const ir::Kernel> earlier = std::span(given).first(number++);
    if (!is_sort(kernel)) return out.push_back(std::move(kernel));
    if (has_effect(kernel)) order::lower_sort(builder::Builder(program, out), std::move(kernel), earlier);
  });
}

}  // namespace ricci::transform
