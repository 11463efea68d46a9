// The method follows what is asked for. Short rows are networks. A few ranks of an all-pairs term are a fold, so that
// they get the schedules of any other reduction and nothing is stored. A comparator takes a merge sort.
#include <algorithm>

#include "ir/cost.hpp"
#include "schedule/sort_entries.hpp"
#include "transform/chain/chain.hpp"
#include "transform/chain/definitions.hpp"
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
// Past this, the operands of a fold do not stay in registers beside the least k, and only tiles share their loads.
constexpr double deep_key_fold = 65;

bool hold_fold_of(ExprSpan values, double terms) {
  return std::ranges::any_of(ir::postorder(values, holds_fold),
                             [&](Expr node) { return node->op == ir::Op::fold && ir::trip_count(node) >= terms; });
}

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

bool suits_least_k(const ir::Program& program, std::size_t position, const schedule::Traits& traits) {
  const ir::Kernel& kernel = program.kernels[position];
  const auto* const sort = std::get_if<ir::Sort>(&kernel.sink);
  if (sort == nullptr || sort->less != nullptr || !has_effect(kernel)) return false;
  const std::int64_t k = ranks_from_an_end(kernel);
  if (k * std::ssize(sort->keys) > most_least_k || k > ir::volume(folded_extents(kernel)) / 8 ||
      ir::volume(row_extents(kernel)) < least_rows_for_least_k) {
    return false;
  }
  ir::Kernel fold = least_k_fold(*program.graph, kernel);
  for (std::size_t earlier = position; earlier-- > 0;) {
    if (!chain::defines_products(program, earlier)) continue;
    chain::Definitions definitions;
    chain::add_definitions(definitions, program.kernels[earlier]);
    chain::read_through(*program.graph, fold, definitions);
  }
  if (traits.tiles && chain::can_tile(program, fold, traits)) return true;
  const std::int64_t source = greatest_source(program, sort->keys, std::span(program.kernels).first(position));
  // The least one has the schedules of an argmin.
  return source <= ir::volume(kernel.domain) / all_pairs_reuse &&
         (k == 1 || !hold_fold_of(sink_term(fold), deep_key_fold));
}

// A float of 16 bits, or the code of one, as a code of 16 bits, which halves the passes of a radix sort.
Expr shortened_key(ir::Graph& graph, Expr key) {
  for (const Expr node : ir::postorder({&key, 1})) {
    if (node->op != ir::Op::cast || node->type != ir::Type::float32) continue;
    const Expr half = node->operands[0];
    if (!is_float(half->type) || size_of(half->type) != 2) continue;
    const bool descends = key == graph.negation(key_code(graph, node));
    if (key != node && !descends && key != key_code(graph, node)) continue;
    const auto number = [&](ir::Bits bits) { return graph.constant(ir::Type::uint32, bits); };
    const Expr bits = graph.cast(graph.bitcast(half, ir::Type::uint16), ir::Type::uint32), sign = number(0x8000);
    const Expr of_number = graph.where(graph.lt(bits, sign), graph.add(bits, sign), graph.sub(number(0x10000), bits));
    const Expr code = graph.cast(graph.where(graph.eq(node, node), of_number, number(0xffff)), ir::Type::uint16);
    return descends ? graph.negation(code) : code;
  }
  return key;
}

void lower_sort(const Builder& out, ir::Kernel kernel, bool keeps_least) {
  auto& sort = std::get<ir::Sort>(kernel.sink);
  const std::int64_t rows = ir::volume(row_extents(kernel)), length = ir::volume(folded_extents(kernel));
  if (sort.less != nullptr || has_wide_keys(sort)) return add_merge_sort(out, kernel);
  if (length == 1 || (length <= longest_network && rows * length >= least_network_points)) {
    if (std::optional<ir::Kernel> network = as_network(out.graph, kernel)) return out.add(std::move(*network));
  }
  if (keeps_least) return out.add(as_least_k(out.graph, kernel));
  const bool are_assigned = assigns_keys(kernel);
  for (Expr& key : sort.keys) {
    if (!are_assigned) key = shortened_key(out.graph, key);
    if (hold_long_fold({&key, 1})) key = out.store({&key, 1}, kernel.domain).front();
  }
  out.add(std::move(kernel));
}

}  // namespace

bool hold_long_fold(ExprSpan values) { return hold_fold_of(values, long_key_fold); }

}  // namespace order

void lower_sorts(ir::Program& program, const schedule::Traits& traits) {
  const auto is_sort = [](const ir::Kernel& kernel) { return std::holds_alternative<ir::Sort>(kernel.sink); };
  if (std::ranges::none_of(program.kernels, is_sort)) return;
  std::vector<bool> suited(program.kernels.size());
  for (std::size_t k = 0; k < suited.size(); ++k) suited[k] = order::suits_least_k(program, k, traits);
  std::size_t number = 0;
  replace_kernels(program, [&](ir::Kernel kernel, std::vector<ir::Kernel>& out) {
    const bool keeps_least = suited[number++];
    if (!is_sort(kernel)) return out.push_back(std::move(kernel));
    if (has_effect(kernel)) order::lower_sort(builder::Builder(program, out), std::move(kernel), keeps_least);
  });
}

}  // namespace ricci::transform
