#include "transform/checks_alone.hpp"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "ir/queries.hpp"
#include "ir/rewrite.hpp"
#include "ir/work.hpp"
#include "transform/passes.hpp"

namespace ricci::transform {
namespace {

// A copy reads its bytes, and writes them to memory that the cache must first fetch.
constexpr double traffic_of_a_copy = 3;
// With vectors, about so many operations take as long as moving a byte.
constexpr double operations_in_a_byte = 4;
// A gather touches no more of a large array than a cache line for each load.
constexpr double most_bytes_for_an_operation = 64;

ir::Exprs checking_nodes(ir::ExprSpan roots) {
  return ir::postorder(roots, [](ir::Expr node) { return node->contains(ir::Op::check); });
}

std::set<std::uint32_t> sites_checked(ir::ExprSpan roots) {
  std::set<std::uint32_t> sites;
  for (const ir::Expr node : checking_nodes(roots)) {
    if (node->op == ir::Op::check) sites.insert(node->position);
  }
  return sites;
}

/// Whether a node must be evaluated whole for its checks to be made.
bool is_own_witness(ir::Expr node) {
  return node->op == ir::Op::check || node->op == ir::Op::fold || node->op == ir::Op::while_;
}

/// A witness of some nodes is a boolean that makes their checks, under the same conditions, and does little else.
class Witnesses {
 public:
  Witnesses(ir::Graph& graph, ir::ExprSpan roots) : graph_(graph) {
    for (const ir::Expr node : checking_nodes(roots)) known_[node] = make(node);
  }

  /// `mask` may be null.
  ir::Expr where(ir::Expr mask, ir::ExprSpan nodes) const {
    return mask == nullptr ? of(nodes) : graph_.either(of({&mask, 1}), graph_.if_(mask, of(nodes), of({})));
  }

 private:
  ir::Expr of(ir::ExprSpan nodes) const {
    ir::Expr all = graph_.boolean(false);
    for (const ir::Expr node : nodes) {
      if (const auto found = known_.find(node); found != known_.end()) all = graph_.either(all, found->second);
    }
    return all;
  }

  ir::Expr make(ir::Expr node) const {
    const ir::ExprSpan operands = node->operands;
    if (is_own_witness(node)) return graph_.cast(graph_.parts(node).front(), ir::Type::boolean);
    if (node->op != ir::Op::if_) return of(operands);
    return graph_.either(of(operands.first(1)),
                         graph_.if_(operands[0], of(operands.subspan(1, 1)), of(operands.last(1))));
  }

  ir::Graph& graph_;
  std::unordered_map<ir::Expr, ir::Expr> known_;
};

/// Null for a kernel whose checks cannot be taken out of it.
ir::Expr witness_of(ir::Graph& graph, const ir::Kernel& kernel) {
  const auto needs_effects = [](ir::Expr node) {
    return is_own_witness(node) && (node->contains(ir::Op::store) || node->contains(ir::Op::atomic));
  };
  if (std::ranges::any_of(checking_nodes(roots(kernel)), needs_effects) || ir::contains(kernel, ir::Op::print))
    return nullptr;
  const Witnesses witnesses(graph, roots(kernel));
  return ir::match(
      kernel,
      [&](const ir::Write& write) {
        ir::Expr all = witnesses.where(nullptr, {&write.effects, 1});
        for (const ir::Assignment& one : write.assignments) {
          all = graph.either(all, witnesses.where(one.mask, one.subscripts));
          all = graph.either(all, witnesses.where(one.mask, {&one.value, 1}));
        }
        return all;
      },
      [&](const ir::Scatter& scatter) {
        return graph.either(witnesses.where(scatter.mask, scatter.subscripts),
                            witnesses.where(scatter.mask, scatter.term));
      },
      [](const ir::OneOf<ir::Reduce, ir::Scan, ir::Select, ir::Sort> auto&) -> ir::Expr { return nullptr; });
}

/// Drops every kernel that updates an input or depends on an update, but for its checks. False if that cannot be done.
bool drop_updates(ir::Program& program) {
  std::set<std::uint32_t> stale;  // the slots that no longer hold what the whole program would leave there
  const auto touches_stale = [&](const std::vector<const ir::Buffer*>& buffers) {
    return std::ranges::any_of(buffers, [&](const ir::Buffer* buffer) {
      return std::ranges::any_of(stale, [&](std::uint32_t slot) { return program.may_overlap(slot, buffer->slot); });
    });
  };
  const auto is_input = [&](const ir::Buffer* buffer) {
    return program.slots[buffer->slot].role == ir::Slot::Role::input;
  };
  bool possible = true;
  std::size_t next = 0;
  replace_kernels(program, [&](ir::Kernel kernel, std::vector<ir::Kernel>& out) {
    const bool repeats = program.loop_around(next++) != nullptr;
    const std::vector<const ir::Buffer*> written = buffers_written(kernel);
    if (!repeats && std::ranges::none_of(written, is_input) && !touches_stale(buffers_read(kernel)) &&
        !touches_stale(written))
      return out.push_back(std::move(kernel));
    if (ir::contains(kernel, ir::Op::check) && ir::volume(kernel.domain) != 0) {
      std::optional<ir::Kernel> checks = repeats ? std::nullopt : checking_kernel(program, kernel);
      possible = possible && checks && !touches_stale(buffers_read(*checks));
      if (possible) out.push_back(std::move(*checks));
    }
    for (const ir::Buffer* buffer : written) stale.insert(buffer->slot);
  });
  return possible;
}

}  // namespace

std::optional<ir::Kernel> checking_kernel(ir::Program& program, const ir::Kernel& kernel) {
  ir::Graph& graph = *program.graph;
  ir::Expr witness = witness_of(graph, kernel);
  if (witness == nullptr) return std::nullopt;
  ir::Binding inside;
  ir::Exprs extents;
  for (std::size_t axis = 0; axis < kernel.domain.size(); ++axis) {
    const bool used = (witness->axes >> axis & 1U) != 0;
    inside.indices.push_back(used ? graph.index(1, extents.size(), kernel.domain[axis]) : nullptr);
    if (used) extents.push_back(graph.size(kernel.domain[axis]));
  }
  if (!extents.empty()) {
    const ir::Monoid any = primitive_monoid(graph, ir::Prim::bit_or, {&witness->type, 1}, 1);
    witness = graph.get(graph.fold(any, extents, ir::Exprs{substitute(graph, witness, inside)}), 0);
  }
  if (witness->contains(ir::Op::store) || witness->contains(ir::Op::atomic)) return std::nullopt;
  // A check in a scatter's monoid sees states that only the scatter itself can find.
  if (sites_checked({&witness, 1}) != sites_checked(roots(kernel))) return std::nullopt;
  return ir::Kernel{{}, ir::Write{{{program.buffer(program.add_temporary(bool_, {})), {}, witness}}}};
}

std::vector<std::uint32_t> inputs_at_risk(const ir::Program& program) {
  if (std::ranges::none_of(program.kernels,
                           [](const ir::Kernel& kernel) { return ir::contains(kernel, ir::Op::check); }))
    return {};
  std::set<std::uint32_t> slots;
  for (const ir::Kernel& kernel : program.kernels) {
    for (const ir::Buffer* buffer : buffers_written(kernel)) {
      if (program.slots[buffer->slot].role == ir::Slot::Role::input) slots.insert(buffer->slot);
    }
  }
  return {slots.begin(), slots.end()};
}

std::optional<ir::Program> checks_alone(ir::Program program, double overhead_bytes) {
  double saving = -overhead_bytes;
  for (const std::uint32_t slot : inputs_at_risk(program)) {
    const detail::Layout& layout = *program.slots[slot].layout;
    saving += static_cast<double>(layout.size) * static_cast<double>(layout.item_size);
  }
  if (saving <= 0 || !drop_updates(program)) return std::nullopt;
  for (ir::Slot& slot : program.slots) {
    if (slot.role == ir::Slot::Role::output) slot.role = ir::Slot::Role::temporary;
  }
  remove_dead_kernels(program);
  drop_temporaries(program);
  for (const ir::Kernel& kernel : program.kernels) {
    const double operations = ir::operations(kernel);
    const double bytes = std::min(ir::bytes_touched(kernel), operations * most_bytes_for_an_operation);
    saving -= (bytes + operations / operations_in_a_byte) / traffic_of_a_copy;
  }
  return saving > 0 ? std::optional(std::move(program)) : std::nullopt;
}

}  // namespace ricci::transform
