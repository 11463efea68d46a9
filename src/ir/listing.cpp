#include "ir/listing.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "base/fail.hpp"
#include "ir/rewrite.hpp"

namespace ricci::ir {
namespace {

using ScopeId = std::uint32_t;
constexpr ScopeId root_scope = 0;
constexpr Register no_register = std::numeric_limits<Register>::max();
constexpr std::size_t most_statements = 8'000'000;

struct Placement {
  std::uint32_t node;  // its place in postorder
  ScopeId first_child;
};

// One block to be. A child's id is above its parent's, and the blocks of one statement have consecutive ids.
struct Scope {
  ScopeId parent = root_scope;
  ScopeId loop = root_scope;     // the nearest scope that binds a level, itself included
  ScopeId sibling = root_scope;  // the other arm
  unsigned level = 0;
  bool certain = false;                 // it runs at least once whenever its parent does
  std::vector<Placement> placements{};  // last first
};

// Which operand each block of a statement computes.
std::span<const std::size_t> block_operands(Expr node) {
  static constexpr std::size_t arms[] = {1, 2}, of_fold[] = {0, 2, 3};
  if (node->op == Op::fold) return of_fold;
  return node->op == Op::if_ || node->op == Op::while_ ? std::span<const std::size_t>(arms)
                                                       : std::span<const std::size_t>();
}

// Decides the blocks that each node goes in, from the last user back to the leaves.
class Placer {
 public:
  explicit Placer(ExprSpan roots) : order(postorder(roots)), position(order.size()), uses_(order.size()) {
    for (std::uint32_t k = 0; k < order.size(); ++k) position.emplace(order[k], k);
    for (const Expr root : roots) use(root, root_scope);
    for (auto k = static_cast<std::uint32_t>(order.size()); k-- > 0;) place(k);
  }

  Exprs order;
  std::unordered_map<Expr, std::uint32_t> position;
  std::vector<Scope> scopes = std::vector<Scope>(1);

 private:
  void use(Expr node, ScopeId scope) {
    if (node->op == Op::tuple) {
      for (const Expr part : node->operands) use(part, scope);
      return;
    }
    std::vector<ScopeId>& uses = uses_[position.at(node)];
    if (uses.empty() || uses.back() != scope) uses.push_back(scope);
  }

  void place(std::uint32_t k) {
    const Expr node = order[k];
    // A level may be bound twice, so uses are the same value only if they share the scope that binds the node's levels.
    std::map<ScopeId, std::set<ScopeId>> by_home;
    for (ScopeId scope : std::exchange(uses_[k], {})) {
      ScopeId home = scopes[scope].loop;
      for (; home != root_scope && !node->uses_level(scopes[home].level); home = scopes[scopes[home].parent].loop) {
        if (node->speculatable || (scope == home && scopes[home].certain)) scope = scopes[home].parent;
      }
      by_home[home].insert(node->operands.empty() ? home : scope);
    }
    for (auto& [home, needed] : by_home) {
      if (needed.size() > 1) node->speculatable ? meet(needed) : merge_arms(needed);
      for (const ScopeId scope : needed) put(k, scope);
    }
  }

  void meet(std::set<ScopeId>& needed) const {
    while (needed.size() > 1) needed.insert(scopes[needed.extract(std::prev(needed.end())).value()].parent);
  }

  // What both arms need goes before them, and what an outer block has is not repeated in an inner one.
  void merge_arms(std::set<ScopeId>& needed) const {
    std::set<ScopeId> kept;
    while (!needed.empty()) {
      const ScopeId scope = needed.extract(std::prev(needed.end())).value();
      if (scopes[scope].sibling != root_scope && needed.erase(scopes[scope].sibling) != 0) {
        needed.insert(scopes[scope].parent);
      } else {
        kept.insert(scope);
      }
    }
    for (const ScopeId scope : kept) {
      bool covered = false;
      for (ScopeId outer = scope; !covered && outer > *kept.begin();) {
        outer = scopes[outer].parent;
        covered = needed.contains(outer);
      }
      if (!covered) needed.insert(scope);
    }
  }

  void put(std::uint32_t k, ScopeId scope) {
    if (++placed_ > most_statements) {
      fail(ErrorKind::limit, "a kernel needs over {} statements, the limit; split the program", most_statements);
    }
    const Expr node = order[k];
    const auto first_child = static_cast<ScopeId>(scopes.size());
    scopes[scope].placements.push_back({k, first_child});
    const auto in_blocks = block_operands(node);
    for (const std::size_t operand : in_blocks) {
      const auto child = static_cast<ScopeId>(scopes.size());
      if (node->op == Op::if_) {
        scopes.push_back({scope, scopes[scope].loop, child == first_child ? child + 1 : first_child});
      } else {
        scopes.push_back({scope, child, root_scope, node->level, child == first_child && always_enters(node)});
      }
      use(node->operands[operand], child);
    }
    for (std::size_t operand = 0; operand < node->operands.size(); ++operand) {
      if (std::find(in_blocks.begin(), in_blocks.end(), operand) == in_blocks.end())
        use(node->operands[operand], scope);
    }
  }

  static bool always_enters(Expr loop) {
    if (loop->op == Op::while_) return true;
    return std::all_of(loop->extents().begin(), loop->extents().end(), [](Expr n) { return n->range.low > 0; });
  }

  std::vector<std::vector<ScopeId>> uses_;
  std::size_t placed_ = 0;
};

class Lister {
 public:
  explicit Lister(ExprSpan roots) : placer_(roots), value_(placer_.order.size()) {
    fill(listing.body, root_scope, {}, roots);
  }

  Listing listing;

 private:
  // A value is a run of entries in `pool_`, one for each part.
  using Value = std::size_t;

  Value fresh(std::span<const Type> types, std::vector<Register>& into) {
    const Value value = pool_.size();
    for (const Type type : types) {
      pool_.push_back(type == Type::token ? no_register : static_cast<Register>(listing.types.size()));
      if (type == Type::token) continue;
      listing.types.push_back(type);
      into.push_back(pool_.back());
    }
    return value;
  }

  Value value_of(Expr node) const { return value_[placer_.position.at(node)]; }

  void collect(Expr node, std::vector<Register>& into) const {
    if (node->op == Op::tuple) {
      for (const Expr part : node->operands) collect(part, into);
      return;
    }
    const std::size_t parts = node->type == Type::tuple ? node->parts.size() : node->type == Type::token ? 0 : 1;
    for (std::size_t k = 0; k < parts; ++k) {
      if (pool_[value_of(node) + k] != no_register) into.push_back(pool_[value_of(node) + k]);
    }
  }

  void fill(Block& block, ScopeId scope, std::span<const Type> parameters, ExprSpan results) {
    const Value bound = fresh(parameters, block.parameters);
    std::vector<std::pair<std::uint32_t, Value>> hidden;
    const std::vector<Placement>& placements = placer_.scopes[scope].placements;
    for (auto placement = placements.rbegin(); placement != placements.rend(); ++placement) {
      const Expr node = placer_.order[placement->node];
      Value value = 0;
      if (scope != root_scope && (node->op == Op::index || node->op == Op::parameter)) {
        value = bound + node->position;
      } else if (node->op == Op::get) {
        value = value_of(node->operands[0]) + node->position;
      } else if (node->op != Op::after && !(node->type == Type::token && node->operands.empty())) {
        value = add_statement(block.statements.emplace_back(), node, placement->first_child);
      }
      hidden.emplace_back(placement->node, std::exchange(value_[placement->node], value));
    }
    for (const Expr result : results) collect(result, block.results);
    for (const auto& [node, value] : hidden) value_[node] = value;
  }

  Value add_statement(Statement& statement, Expr node, ScopeId first_child) {
    statement.node = node;
    const auto in_blocks = block_operands(node);
    for (std::size_t k = 0; k < node->operands.size(); ++k) {
      if (std::find(in_blocks.begin(), in_blocks.end(), k) == in_blocks.end()) {
        collect(node->operands[k], statement.operands);
      }
    }
    for (const std::size_t k : in_blocks) {
      const auto child = first_child + static_cast<ScopeId>(statement.blocks.size());
      fill(statement.blocks.emplace_back(), child, parameter_types(node, k), node->operands.subspan(k, 1));
    }
    return fresh(node->type == Type::tuple ? node->parts : std::span(&node->type, 1), statement.results);
  }

  static std::vector<Type> parameter_types(Expr node, std::size_t operand) {
    std::vector<Type> types;
    if (node->op == Op::fold && operand == 0) {
      for (const Expr extent : node->extents()) types.push_back(extent->type);
    } else if (node->op != Op::if_) {
      for (int states = node->op == Op::fold ? 2 : 1; states > 0; --states) {
        types.insert(types.end(), node->parts.begin(), node->parts.end());
      }
    }
    return types;
  }

  Placer placer_;
  std::vector<Value> value_;
  std::vector<Register> pool_;
};

}  // namespace

Listing make_listing(ExprSpan roots) { return std::move(Lister(roots).listing); }

}  // namespace ricci::ir
