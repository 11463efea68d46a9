// Finds the arguments that autocasting narrows: those that a framework would pass to a matrix product or a convolution.
#include <ricci/detail/forecast.hpp>

#include <algorithm>
#include <set>

#include "ir/rewrite.hpp"
#include "runtime/stand_ins.hpp"

namespace ricci::detail {
namespace {

struct SumFactor {
  ir::Expr value;
  std::set<ir::Expr> indices{};  // those that are free in it
  bool is_load() const { return value->op == ir::Op::load; }
};

/// Adds the nodes that multiply them to `products`.
std::vector<SumFactor> factors_of(ir::Expr term, std::set<ir::Expr>& products) {
  std::vector<SumFactor> factors;
  std::set<ir::Expr> seen;
  for (ir::Exprs waiting{term}; !waiting.empty();) {
    const ir::Expr node = waiting.back();
    waiting.pop_back();
    if (!seen.insert(node).second) continue;
    if (node->is(ir::Prim::div) || node->is(ir::Prim::neg) || node->op == ir::Op::cast) {
      products.insert(node);
      waiting.push_back(node->operands.front());
      continue;
    }
    if (node->is(ir::Prim::mul)) {
      products.insert(node);
      waiting.insert(waiting.end(), node->operands.begin(), node->operands.end());
      continue;
    }
    SumFactor& factor = factors.emplace_back(SumFactor{node});
    for (const ir::Expr leaf : ir::postorder({&node, 1})) {
      if (leaf->op == ir::Op::index && node->uses_level(leaf->level)) factor.indices.insert(leaf);
    }
  }
  return factors;
}

/// Whether `other` reuses the elements of `load` along the sum: as in a matrix product, where each has an index of its
/// own, or as a matrix does a vector's.
bool are_contracted(const SumFactor& load, const SumFactor& other, unsigned level) {
  const auto is_summed_in_both = [&](ir::Expr index) { return index->level == level && other.indices.contains(index); };
  if (std::ranges::none_of(load.indices, is_summed_in_both) || load.indices == other.indices) return false;
  return other.is_load() ||
         (!std::ranges::includes(load.indices, other.indices) && !std::ranges::includes(other.indices, load.indices));
}

/// Sorts the slots that a kernel reads by whether it contracts them. One slot may be in both sets.
void find_uses(const ir::Kernel& kernel, std::set<std::uint32_t>& contracted, std::set<std::uint32_t>& otherwise) {
  const ir::Exprs results = roots(kernel), nodes = ir::postorder(results);
  std::set<ir::Expr> products, loads;
  for (const ir::Expr fold : nodes) {
    if (fold->op != ir::Op::fold || fold->traits.reducer != ir::Reducer::sum) continue;
    for (const ir::Expr term : fold->operands[0]->operands) {
      const std::vector<SumFactor> factors = factors_of(term, products);
      for (const SumFactor& factor : factors) {
        const auto contracts = [&](const SumFactor& other) { return are_contracted(factor, other, fold->level); };
        if (factor.is_load() && std::ranges::any_of(factors, contracts)) loads.insert(factor.value);
      }
    }
  }
  const auto note = [&](ir::Expr used, bool in_product) {
    if (used->op == ir::Op::load)
      (in_product && loads.contains(used) ? contracted : otherwise).insert(used->buffer->slot);
  };
  for (const ir::Expr result : results) note(result, false);
  for (const ir::Expr node : nodes) {
    for (const ir::Expr operand : node->operands) note(operand, products.contains(node));
  }
}

}  // namespace

Names contraction_factors(const Kernel& kernel, const ricci::Arguments& arguments) {
  const ir::Computation computation = runtime::rehearse(kernel, arguments, cpu()).computation;
  std::set<std::uint32_t> slots, otherwise;
  for (const ir::Kernel& each : computation.program.kernels) find_uses(each, slots, otherwise);
  // A framework would narrow only the copy that it multiplies, so any other use needs the argument's own precision.
  for (const std::uint32_t slot : otherwise) slots.erase(slot);
  Names names;
  for (const ir::Computation::Input& input : computation.inputs) {
    const std::string& name = arguments[input.source.argument].name;
    if (slots.contains(input.slot) && std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

}  // namespace ricci::detail
