// A tiled kernel finishes its own totals, so that they are not stored in float32 and read again.
#include <algorithm>
#include <utility>

#include "ir/rewrite.hpp"
#include "schedule/patterns/chain.hpp"
#include "transform/chain/chain.hpp"

namespace ricci::transform::chain {
namespace {

using ir::Expr;
using ir::Op;

// Each is a copy of the epilogue's code for every element that a thread holds.
constexpr std::size_t most_epilogue_nodes = 400;

/// The tiled kernel's index for each of the reader's axes, if it reads each result where that is made.
std::optional<ir::Exprs> indices_for(const ir::Program& program, const ir::Kernel& tiled, const ir::Kernel& reader) {
  const std::vector<ir::Assignment>& results = *assignments(tiled);
  ir::Exprs indices(reader.domain.size());
  for (const Expr node : postorder(roots(reader))) {
    const auto is_its = [&](const ir::Assignment& one) {
      return program.may_overlap(one.buffer->slot, node->buffer->slot);
    };
    const auto result = node->op == Op::load ? std::ranges::find_if(results, is_its) : results.end();
    if (result == results.end()) continue;
    if (result->buffer != node->buffer) return std::nullopt;
    for (std::size_t k = 0; k < result->subscripts.size(); ++k) {
      const Expr read = node->subscripts()[k], written = result->subscripts[k];
      if (read->is_constant() && read == written) continue;
      if (read->op != Op::index || written->op != Op::index || read->bits != written->bits) return std::nullopt;
      const Expr known = std::exchange(indices[read->position], written);
      if (known != nullptr && known != written) return std::nullopt;
    }
  }
  const std::set<Expr> distinct(indices.begin(), indices.end());
  if (distinct.empty() || distinct.contains(nullptr) || distinct.size() != indices.size()) return std::nullopt;
  return indices;
}

bool fuse_epilogue(ir::Program& program, std::size_t first, std::size_t last) {
  ir::Graph& graph = *program.graph;
  ir::Kernel tiled = program.kernels[first];
  const ir::Kernel& reader = program.kernels[last];
  if (!is_plain_write(reader) || contains(reader, Op::fold) || contains(reader, Op::check) ||
      std::ranges::any_of(*assignments(reader), &ir::Assignment::mask)) {
    return false;
  }
  const std::optional<ir::Exprs> indices = indices_for(program, tiled, reader);
  if (!indices) return false;
  ir::Kernel writes_alone{{}, ir::Write{*assignments(reader)}};
  for (ir::Assignment& one : *assignments(writes_alone)) one = {one.buffer, {}, graph.boolean(false)};
  const auto must_precede = [&](std::size_t k) { return conflict(program, program.kernels[k], reader); };
  if (conflict(program, tiled, writes_alone) || std::ranges::any_of(dependents(program, first, last), must_precede))
    return false;

  ir::Kernel moved = embedded(graph, reader, tiled, *indices);
  std::vector<ir::Assignment>& results = *assignments(tiled);
  rewrite(graph, moved, [&](Expr node, ir::ExprSpan) -> Expr {
    const auto result =
        node->op == Op::load ? std::ranges::find(results, node->buffer, &ir::Assignment::buffer) : results.end();
    return result != results.end() ? result->value : nullptr;
  });
  std::ranges::copy(*assignments(moved), std::back_inserter(results));
  if (postorder(roots_of(results)).size() > most_epilogue_nodes) return false;
  replace_pair(program, first, last, std::move(tiled));
  return true;
}

/// The product that a kernel gives out as it is; else null.
Expr given_product(const ir::Program& program, const ir::Kernel& kernel) {
  if (!is_plain_write(kernel) || assignments(kernel)->size() != 1) return nullptr;
  const ir::Assignment& one = assignments(kernel)->front();
  const Expr fold = one.value->op == Op::get ? one.value->operands[0] : one.value;
  const bool is_given = program.slots[one.buffer->slot].role == ir::Slot::Role::output && covers_buffer(kernel, one);
  return is_given && fold->speculatable && schedule::is_contraction(*program.graph, fold, kernel.domain) ? fold
                                                                                                         : nullptr;
}

bool join_products(ir::Program& program, std::size_t position, const Traits& traits) {
  ir::Graph& graph = *program.graph;
  ir::Kernel reader = program.kernels[position];
  const auto covers = [&](const ir::Assignment& one) { return covers_buffer(reader, one); };
  if (!is_plain_write(reader) || contains(reader, Op::fold) || contains(reader, Op::check) ||
      !std::ranges::all_of(*assignments(reader), covers) ||
      postorder(roots(std::as_const(reader))).size() > most_epilogue_nodes) {
    return false;
  }
  std::vector<std::size_t> taken;
  Expr model = nullptr;
  for (std::size_t k = position; k-- > 0;) {
    const ir::Kernel& maker = program.kernels[k];
    const Expr product = maker.domain == reader.domain ? given_product(program, maker) : nullptr;
    if (product == nullptr || (model != nullptr && !std::ranges::equal(model->extents(), product->extents()))) continue;
    const ir::Assignment& result = assignments(maker)->front();
    const Expr load = graph.load(result.buffer, result.subscripts);
    ir::Kernel joined = reader;
    rewrite(graph, joined, [&](Expr node, ir::ExprSpan) { return node == load ? result.value : nullptr; });
    if (roots(std::as_const(joined)) == roots(std::as_const(reader)) || conflict(program, maker, joined) ||
        !dependents(program, k, position).empty())
      continue;
    assignments(joined)->push_back(result);
    joined.statements.insert(maker.statements.begin(), maker.statements.end());
    reader = std::move(joined);
    taken.push_back(k);
    model = product;
  }
  // One product does better in a library.
  if (taken.size() < 2) return false;
  ir::Kernel tiled = kernel_of_products(graph, reader.domain, *assignments(reader));
  const std::optional<schedule::Chain> found = schedule::find_chain(graph, tiled);
  if (!found || !schedule::factor_type(*found) || !traits.tiles(*found)) return false;
  tiled.statements = reader.statements;
  program.kernels[position] = std::move(tiled);
  for (const std::size_t k : taken) program.kernels.erase(program.kernels.begin() + static_cast<std::ptrdiff_t>(k));
  return true;
}

}  // namespace

// A layer's forward half gives out its products for the gradient's sake.
void join_given_products(ir::Program& program, const Traits& traits) {
  const auto gives_product = [&](const ir::Kernel& kernel) { return given_product(program, kernel) != nullptr; };
  if (std::ranges::none_of(program.kernels, gives_product)) return;
  for (std::size_t k = 0; k < program.kernels.size(); ++k) {
    if (join_products(program, k, traits)) k = 0;
  }
}

void fuse_epilogues(ir::Program& program) {
  for (std::size_t first = 0; first < program.kernels.size(); ++first) {
    for (std::size_t last = first + 1; last < program.kernels.size() && is_tiled(program.kernels[first]); ++last) {
      // Other kernels may have moved in front of the tiled one, so the search starts again.
      if (fuse_epilogue(program, first, last)) last = first;
    }
  }
  std::set<std::uint32_t> read_later;
  for (auto kernel = program.kernels.rbegin(); kernel != program.kernels.rend(); ++kernel) {
    if (is_tiled(*kernel)) {
      std::erase_if(*assignments(*kernel), [&](const ir::Assignment& one) {
        return program.slots[one.buffer->slot].role == ir::Slot::Role::temporary &&
               !read_later.contains(one.buffer->slot);
      });
    }
    for (const ir::Buffer* buffer : buffers_read(*kernel)) read_later.insert(buffer->slot);
    for (const ir::Buffer* buffer :
         reads_targets(*kernel) ? buffers_written(*kernel) : std::vector<const ir::Buffer*>()) {
      read_later.insert(buffer->slot);
    }
  }
}

}  // namespace ricci::transform::chain
