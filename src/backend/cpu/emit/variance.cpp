#include <algorithm>
#include <iterator>
#include <set>

#include "backend/cpu/emit/evaluator.hpp"
#include "ir/linear.hpp"
#include "ir/queries.hpp"
#include "ir/rewrite.hpp"

namespace ricci::backend::cpu {
namespace {

using ir::Op;

// Of nested folds, the lanes go to the outermost that walks memory in steps of 1, or else to the innermost.
bool deserves_lanes(ir::Expr fold) {
  const ir::Expr term = fold->operands[0];
  if (term->contains(Op::store) || term->contains(Op::atomic) || fold->extents().empty()) return false;
  if (!term->contains(Op::fold)) return true;
  const ir::Exprs nodes = ir::postorder({&term, 1}, [&](ir::Expr node) { return node->uses_level(fold->level); });
  return std::any_of(nodes.begin(), nodes.end(), [&](ir::Expr node) {
    return node->op == Op::load &&
           ir::linear_form(node->subscripts()[0]).coefficient(fold->level, fold->extents().size() - 1) == 1;
  });
}

bool reads_in_steps_of_one(ir::Expr fold) {
  const ir::Expr term = fold->operands[0];
  if (!ir::has_fixed_extents(fold) && !fold->extents().empty() && fold->extents().back()->op != Op::argument)
    return false;
  if (term->contains(Op::fold) || term->contains(Op::parameter) || !deserves_lanes(fold)) return false;
  const ir::Exprs nodes = ir::postorder({&term, 1}, [&](ir::Expr node) { return node->uses_level(fold->level); });
  return std::ranges::all_of(nodes, [&](ir::Expr node) {
    return node->op != Op::load ||
           ir::linear_form(node->subscripts()[0]).coefficient(fold->level, fold->extents().size() - 1) == 1;
  });
}

void add_registers(const ir::Statement& statement, std::set<ir::Register>& read, std::set<ir::Register>& made) {
  read.insert(statement.operands.begin(), statement.operands.end());
  made.insert(statement.results.begin(), statement.results.end());
  for (const ir::Block& block : statement.blocks) {
    made.insert(block.parameters.begin(), block.parameters.end());
    read.insert(block.results.begin(), block.results.end());
    for (const ir::Statement& inner : block.statements) add_registers(inner, read, made);
  }
}

}  // namespace

std::vector<ir::Register> free_registers(const ir::Statement& statement) {
  std::set<ir::Register> read, made;
  add_registers(statement, read, made);
  std::vector<ir::Register> free;
  std::ranges::set_difference(read, made, std::back_inserter(free));
  return free;
}

Variance::Variance(const Environment& environment, const ir::Listing& listing, std::vector<bool> leaves,
                   bool in_vectors)
    : environment_(environment), varies_(std::move(leaves)) {
  while (std::exchange(changed_, false)) visit(listing.body, in_vectors);
}

bool Variance::any_varies(std::span<const ir::Register> numbers) const {
  return std::any_of(numbers.begin(), numbers.end(), [&](ir::Register number) { return varies(number); });
}

void Variance::mark(ir::Register number, bool varies) {
  if (!varies || varies_[number]) return;
  varies_[number] = true;
  changed_ = true;
}

void Variance::mark(std::span<const ir::Register> numbers, bool varies) {
  for (const ir::Register number : numbers) mark(number, varies);
}

void Variance::visit(const ir::Block& block, bool in_vectors) {
  for (const ir::Statement& statement : block.statements) {
    const Op op = statement.node->op;
    if (op == Op::fold) {
      visit_fold(statement, in_vectors);
      continue;
    }
    for (const ir::Block& inner : statement.blocks) visit(inner, in_vectors);
    if (op == Op::while_) {
      visit_while(statement);
      continue;
    }
    mark(statement.results, any_varies(statement.operands) || (op == Op::atomic && in_vectors));
    for (const ir::Block& arm : statement.blocks) {
      for (std::size_t k = 0; k < arm.results.size(); ++k) mark(statement.results[k], varies(arm.results[k]));
    }
  }
}

void Variance::visit_while(const ir::Statement& loop) {
  const ir::Block &condition = loop.blocks[0], &next = loop.blocks[1];
  for (std::size_t k = 0; k < loop.results.size(); ++k) {
    const bool state_varies = varies(condition.results[0]) || varies(loop.operands[k]) || varies(next.results[k]);
    for (const ir::Register number : {loop.results[k], condition.parameters[k], next.parameters[k]}) {
      mark(number, state_varies);
    }
  }
}

void Variance::visit_fold(const ir::Statement& fold, bool in_vectors) {
  const bool is_sink = fold.node == environment_.sink_fold;
  const FoldStyle& style = is_sink ? environment_.sink_style : environment_.inner_style;
  if (in_vectors && !is_sink && style.uniform_lanes > 1 && reads_in_steps_of_one(fold.node) &&
      !any_varies(free_registers(fold)))
    uniform_.insert(&fold);
  const bool vectorised =
      is_uniform(fold) || (!in_vectors && style.lanes > 1 && (is_sink || deserves_lanes(fold.node)));
  if (vectorised) {
    vectorised_.insert(&fold);
    mark(fold.blocks[0].parameters.back(), true);
  }
  bool state_varies = vectorised || any_varies(fold.operands);
  for (const ir::Block& block : fold.blocks) {
    visit(block, in_vectors || vectorised);
    state_varies = state_varies || any_varies(block.results);
  }
  mark(fold.blocks[1].parameters, state_varies);
  mark(fold.blocks[2].parameters, state_varies);
  mark(fold.results, state_varies && !vectorised);
}

}  // namespace ricci::backend::cpu
