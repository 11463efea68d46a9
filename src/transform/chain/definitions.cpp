#include "transform/chain/definitions.hpp"

#include <algorithm>
#include <utility>

#include "ir/compared_sums.hpp"
#include "ir/rewrite.hpp"
#include "schedule/patterns/chain.hpp"
#include "transform/chain/picks.hpp"

namespace ricci::transform::chain {

using ir::Expr;
using ir::Exprs;
using ir::Op;

bool defines_temporaries(const ir::Program& program, std::size_t position, std::size_t until) {
  const ir::Kernel& kernel = program.kernels[position];
  const auto is_whole_temporary = [&](const ir::Assignment& one) {
    return program.slots[one.buffer->slot].role == ir::Slot::Role::temporary && covers_buffer(kernel, one);
  };
  if (!is_plain_write(kernel) || !std::ranges::all_of(*assignments(kernel), is_whole_temporary)) {
    return false;
  }
  const std::vector<const ir::Buffer*> read = buffers_read(kernel), written = buffers_written(kernel);
  for (std::size_t k = 0; k < program.kernels.size(); ++k) {
    for (const ir::Buffer* target : buffers_written(program.kernels[k])) {
      const auto meets = [&](const ir::Buffer* buffer) { return program.may_overlap(buffer->slot, target->slot); };
      if ((k != position && std::ranges::any_of(written, meets)) ||
          (k >= position && k < until && std::ranges::any_of(read, meets)))
        return false;
    }
  }
  return true;
}

void add_definitions(Definitions& definitions, const ir::Kernel& kernel) {
  for (const ir::Assignment& one : *assignments(kernel)) definitions[one.buffer] = one;
}

Expr value_at(ir::Graph& graph, const ir::Assignment& definition, ir::ExprSpan subscripts) {
  Exprs indices;
  for (std::size_t k = 0; k < subscripts.size(); ++k) {
    if (definition.subscripts[k]->op == Op::index) indices.push_back(subscripts[k]);
  }
  return substitute(graph, definition.value, {0, indices});
}

bool defines_products(const ir::Program& program, std::size_t position, std::size_t until) {
  const ir::Kernel& kernel = program.kernels[position];
  const std::uint64_t all = (std::uint64_t{1} << kernel.domain.size()) - 1;
  // A product that is smaller than a factor, as attention's result is, costs less to store than to make again.
  const auto is_smaller = [&](const ir::Buffer* read) { return ir::volume(read->shape) <= ir::volume(kernel.domain); };
  return is_plain_write(kernel) && kernel.domain.size() < 64 && std::ranges::all_of(buffers_read(kernel), is_smaller) &&
         std::ranges::any_of(
             postorder(roots(kernel), holds_fold),
             [&](Expr node) {
               return node->axes == all && node->speculatable &&
                      schedule::is_contraction(*program.graph, node, kernel.domain);
             }) &&
         defines_temporaries(program, position, until);
}

void read_through(ir::Graph& graph, ir::Kernel& kernel, const Definitions& definitions) {
  rewrite(graph, kernel, [&](Expr node, ir::ExprSpan operands) {
    const bool is_defined = node->op == Op::load && definitions.contains(node->buffer);
    return is_defined ? value_at(graph, definitions.at(node->buffer), operands.subspan(1)) : nullptr;
  });
}

namespace {

// The loads that read few of their arrays' elements. Those in folds, and picks from each row, are not among them.
Exprs sparse_loads(const ir::Kernel& kernel) {
  if (!is_plain_write(kernel)) return {};
  Exprs folds = postorder(roots(kernel), holds_fold), loads = ir::postorder(roots(kernel));
  std::erase_if(folds, [](Expr node) { return node->op != Op::fold && node->op != Op::while_; });
  const Exprs in_folds = ir::postorder(folds);
  std::erase_if(loads, [&](Expr node) {
    return node->op != Op::load || ir::volume(kernel.domain) > ir::volume(node->buffer->shape) / sparse_reads ||
           std::ranges::count(in_folds, node) != 0 ||
           picked_axis(node->buffer->shape, node->subscripts(), kernel.domain);
  });
  return loads;
}

// Whether a kernel's results are compared with themselves, and some reader will still take them from memory.
bool must_stay_stored(const ir::Program& program, const ir::Kernel& writer) {
  const std::vector<const ir::Buffer*> written = buffers_written(writer);
  const auto reads_densely = [&](const ir::Kernel& kernel) {
    const Exprs sparse = sparse_loads(kernel);
    return std::ranges::any_of(ir::postorder(roots(kernel)), [&](Expr node) {
      return node->op == Op::load && std::ranges::count(written, node->buffer) != 0 &&
             std::ranges::count(sparse, node) == 0;
    });
  };
  return ir::ComparedSums(program).any_in(roots(writer)) && std::ranges::any_of(program.kernels, reads_densely);
}

}  // namespace

void recompute_sparse_reads(ir::Program& program) {
  // Fewer are best stored.
  constexpr std::int64_t fewest_products = 1 << 22;
  Definitions definitions;
  for (std::size_t k = 0; k < program.kernels.size() && program.loops.empty(); ++k) {
    ir::Kernel& kernel = program.kernels[k];
    if (ir::volume(kernel.domain) >= fewest_products && !contains(kernel, Op::check) && defines_products(program, k)) {
      if (!must_stay_stored(program, kernel)) add_definitions(definitions, kernel);
    } else if (!definitions.empty() && is_plain_write(kernel)) {
      const Exprs sparse = sparse_loads(kernel);
      rewrite(*program.graph, kernel, [&](Expr node, ir::ExprSpan operands) {
        const bool is_wanted =
            node->op == Op::load && definitions.contains(node->buffer) && std::ranges::count(sparse, node) != 0;
        return is_wanted ? value_at(*program.graph, definitions.at(node->buffer), operands.subspan(1)) : nullptr;
      });
    }
  }
}

}  // namespace ricci::transform::chain
