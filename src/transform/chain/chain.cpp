// A matrix of products, such as attention's scores, is far larger than its factors, and on tensor cores it costs less
// to compute again than to store and read. So each fold over one gets a kernel that makes it a tile at a time, however
// the program names its parts.
#include "transform/chain/chain.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "ir/free_indices.hpp"
#include "ir/rewrite.hpp"
#include "ir/statements.hpp"
#include "schedule/patterns/chain.hpp"
#include "transform/chain/prepare.hpp"

namespace ricci::transform {
namespace chain {
namespace {

// The steps compare every pair of kernels.
constexpr std::size_t most_kernels_to_chain = 1000;
constexpr int most_embeddings = 256;

bool has_few_kernels_and_a_fold(const ir::Program& program) {
  if (program.kernels.size() > most_kernels_to_chain) return false;
  return std::ranges::any_of(program.kernels, [](const ir::Kernel& kernel) { return contains(kernel, ir::Op::fold); });
}

bool may_chain(const ir::Program& program, const Traits& traits) {
  return traits.tiles && has_few_kernels_and_a_fold(program);
}

void join_all(ir::Program& program, const Traits& traits) {
  if (std::ranges::none_of(program.kernels, ir::is_tiled)) return;
  join_tiled(program, traits);
  fuse_epilogues(program);
  store_weights_in_blocks(program, traits);
}

}  // namespace

Apart::Apart(ir::Graph& graph, ir::Expr node)
    : indices(ir::free_indices({&node, 1}, static_cast<unsigned>(std::bit_width(node->free_levels)))) {
  for (const ir::Expr index : indices) domain.push_back(index->integer());
  value = ir::replace_indices(graph, {node}, indices, graph.indices(0, domain)).front();
}

bool can_tile(const ir::Program& program, const ir::Kernel& kernel, const Traits& traits) {
  const std::optional<schedule::Chain> found = schedule::find_chain(*program.graph, kernel);
  return found && found->folds_columns && traits.tiles(*found);
}

std::uint64_t folded_bits(const ir::Kernel& kernel) {
  return ((std::uint64_t{1} << folded_axes(kernel)) - 1) << (kernel.domain.size() - folded_axes(kernel));
}

ir::Exprs products_in(ir::Graph& graph, const ir::Kernel& kernel) {
  ir::Exprs products = postorder(sink_term(kernel), holds_fold);
  std::erase_if(products, [&](ir::Expr node) {
    return (node->axes & folded_bits(kernel)) == 0 || !schedule::is_contraction(graph, node, kernel.domain);
  });
  return products;
}

bool conflict(const ir::Program& program, const ir::Kernel& a, const ir::Kernel& b) {
  const auto meet = [&](const std::vector<const ir::Buffer*>& some, const std::vector<const ir::Buffer*>& others) {
    return std::ranges::find_first_of(some, others, [&](const ir::Buffer* x, const ir::Buffer* y) {
             return program.may_overlap(x->slot, y->slot);
           }) != some.end();
  };
  return meet(buffers_written(a), buffers_read(b)) || meet(buffers_read(a), buffers_written(b)) ||
         meet(buffers_written(a), buffers_written(b));
}

bool changes(const ir::Program& program, const ir::Kernel& kernel, ir::Expr value) {
  const ir::Exprs nodes = ir::postorder({&value, 1});
  return std::ranges::any_of(buffers_written(kernel), [&](const ir::Buffer* target) {
    return std::ranges::any_of(nodes, [&](ir::Expr node) {
      return node->op == ir::Op::load && program.may_overlap(node->buffer->slot, target->slot);
    });
  });
}

std::set<std::size_t> dependents(const ir::Program& program, std::size_t first, std::size_t last) {
  std::set<std::size_t> found = {first};
  for (std::size_t k = first + 1; k < last; ++k) {
    const auto precedes = [&](std::size_t other) {
      return conflict(program, program.kernels[other], program.kernels[k]);
    };
    if (std::ranges::any_of(found, precedes)) found.insert(k);
  }
  found.erase(first);
  return found;
}

void replace_pair(ir::Program& program, std::size_t first, std::size_t last, ir::Kernel joined,
                  std::optional<ir::Kernel> rest) {
  const std::set<std::size_t> later = dependents(program, first, last);
  std::vector<ir::Kernel> old = std::exchange(program.kernels, {});
  joined.statements = old[first].statements;
  joined.statements.insert(old[last].statements.begin(), old[last].statements.end());
  for (std::size_t k = 0; k < last; ++k) {
    if (k != first && !later.contains(k)) program.kernels.push_back(std::move(old[k]));
  }
  program.kernels.push_back(std::move(joined));
  for (const std::size_t k : later) program.kernels.push_back(std::move(old[k]));
  if (rest) program.kernels.emplace_back(std::move(*rest)).statements = old[last].statements;
  std::move(old.begin() + static_cast<std::ptrdiff_t>(last) + 1, old.end(), std::back_inserter(program.kernels));
}

bool for_each_embedding(ir::Graph& graph, const ir::Kernel& small, const ir::Kernel& large,
                        FunctionRef<bool(const ir::Exprs&)> attempt) {
  if (folded_axes(small) != folded_axes(large)) return false;
  ir::Exprs indices;
  int attempts = 0;
  const auto extend = [&](const auto& self, std::uint64_t taken) -> bool {
    const std::size_t axis = indices.size();
    if (axis == small.domain.size()) return ++attempts <= most_embeddings && attempt(indices);
    for (std::size_t other = 0; other < large.domain.size() && attempts < most_embeddings; ++other) {
      if ((taken >> other & 1U) != 0 || large.domain[other] != small.domain[axis] ||
          (folded_bits(small) >> axis & 1U) != (folded_bits(large) >> other & 1U)) {
        continue;
      }
      indices.push_back(graph.index(0, other, large.domain[other]));
      if (self(self, taken | std::uint64_t{1} << other)) return true;
      indices.pop_back();
    }
    return false;
  };
  return extend(extend, 0);
}

ir::Expr at_start(ir::Graph& graph, std::span<const std::int64_t> domain, std::uint64_t axes, ir::Expr mask) {
  for (std::size_t axis = 0; axis < domain.size(); ++axis) {
    if ((axes >> axis & 1U) == 0) continue;
    const ir::Expr first = graph.eq(graph.index(0, axis, domain[axis]), graph.integer(0));
    mask = mask != nullptr ? graph.both(mask, first) : first;
  }
  return mask;
}

ir::Kernel embedded(ir::Graph& graph, ir::Kernel small, const ir::Kernel& large, const ir::Exprs& indices) {
  std::uint64_t further = ~folded_bits(large);
  for (const ir::Expr index : indices) further &= ~index->axes;
  substitute_indices(graph, small, indices);
  small.domain = large.domain;
  for (ir::Assignment& one : *assignments(small)) one.mask = at_start(graph, large.domain, further, one.mask);
  return small;
}

ir::Assignment assign_temporary(ir::Program& program, std::span<const std::int64_t> domain, std::uint64_t axes,
                                ir::Expr value) {
  Shape shape;
  ir::Exprs subscripts;
  for (std::size_t axis = 0; axis < domain.size(); ++axis) {
    if ((axes >> axis & 1U) == 0) continue;
    shape.push_back(domain[axis]);
    subscripts.push_back(program.graph->index(0, axis, domain[axis]));
  }
  return {program.buffer(program.add_temporary(ir::dtype_of(value->type), shape)), subscripts, value};
}

void prepare_products(ir::Program& program) {
  const auto is_derived = [&](const ir::Kernel& kernel) { return ir::is_derivative(program, kernel); };
  if (!has_few_kernels_and_a_fold(program) || std::ranges::any_of(program.kernels, is_derived)) return;
  name_picked_products(program);
  check_gathered_factors_first(program);
}

}  // namespace chain

void tile_products(ir::Program& program, const Traits& traits) {
  if (!program.loops.empty() || !chain::may_chain(program, traits)) return;
  chain::recompute_products(program, traits);
  chain::reassociate_sums(program);
  chain::share_exponentials(program);
}

void join_tiled_kernels(ir::Program& program, const Traits& traits) {
  if (program.loops.empty()) {
    chain::join_all(program, traits);
    if (program.loops.empty() && chain::may_chain(program, traits)) chain::join_given_products(program, traits);
  } else if (chain::may_chain(program, traits)) {
    chain::chain_each_run(program, [&](ir::Program& run) {
      tile_products(run, traits);
      chain::join_all(run, traits);
    });
  }
  chain::store_terms_in_blocks(program);
}

}  // namespace ricci::transform
