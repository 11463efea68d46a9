#include <algorithm>

#include "backend/cpu/emit/evaluator.hpp"
#include "ir/linear.hpp"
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

}  // namespace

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
  const bool vectorised = !in_vectors && style.lanes > 1 && (is_sink || deserves_lanes(fold.node));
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
