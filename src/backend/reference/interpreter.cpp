#include "backend/reference/interpreter.hpp"

#include "base/fail.hpp"
#include "ir/evaluate.hpp"
#include "ir/line.hpp"
#include "ir/queries.hpp"
#include "ir/rewrite.hpp"

namespace ricci::backend::reference {

using ir::Bits;
using ir::Op;

Routine::Routine(ir::ExprSpan roots) : listing(ir::make_listing(roots)) {
  for (const ir::Expr node : ir::postorder(roots)) {
    if (node->op == Op::intrinsic) intrinsics.emplace(node, Intrinsic(node));
    if (ir::stands_alone(node) && !node->contains(Op::atomic)) repeatable_folds.insert(node);
  }
}

Interpreter::Interpreter(const Routine& routine, const Launch& launch, std::function<void()> poll)
    : routine_(routine), launch_(launch), poll_(std::move(poll)), registers_(routine.listing.types.size()) {}

Values Interpreter::operator()(std::span<const Bits> indices, std::span<const Bits> totals,
                               std::span<const Bits> states) {
  indices_ = indices;
  totals_ = totals;
  states_ = states;
  return run(routine_.listing.body, {});
}

Values Interpreter::read(std::span<const ir::Register> registers) const {
  Values values(registers.size());
  for (std::size_t k = 0; k < values.size(); ++k) values[k] = registers_[registers[k]];
  return values;
}

Values Interpreter::run(const ir::Block& block, std::span<const Bits> parameters) {
  poll_();
  for (std::size_t k = 0; k < parameters.size(); ++k) registers_[block.parameters[k]] = parameters[k];
  for (const ir::Statement& statement : block.statements) {
    if (statement.node->op == Op::store) {
      ir::write_scalar(address(statement), statement.node->buffer->type, registers_[statement.operands[0]]);
    } else if (statement.blocks.empty()) {
      registers_[statement.results[0]] = scalar(statement);
    } else {
      const Values results = control(statement);
      for (std::size_t k = 0; k < results.size(); ++k) registers_[statement.results[k]] = results[k];
    }
  }
  return read(block.results);
}

std::byte* Interpreter::address(const ir::Statement& statement) {
  const ir::Node& node = *statement.node;
  return element_address(launch_, *node.buffer, read(std::span(statement.operands).last(node.subscripts().size())));
}

Bits Interpreter::scalar(const ir::Statement& statement) {
  const ir::Node& node = *statement.node;
  const auto operand = [&](std::size_t k) {
    return k < statement.operands.size() ? registers_[statement.operands[k]] : 0;
  };
  switch (node.op) {
    case Op::constant: return node.bits;
    case Op::argument: return ir::normalise(launch_.scalars[node.position], node.type);
    case Op::step: return static_cast<Bits>(launch_.step[node.position]);
    case Op::index: return indices_[node.position];
    case Op::parameter: return (node.level == 0 ? totals_ : states_)[node.position];
    case Op::prim: return ir::evaluate(node.prim, node.operands[0]->type, operand(0), operand(1), operand(2));
    case Op::cast: return ir::convert(operand(0), node.operands[0]->type, node.type);
    case Op::bitcast: return ir::normalise(operand(0), node.type);
    case Op::intrinsic: return routine_.intrinsics.at(&node)(operand(0), operand(1));
    case Op::where: return operand(operand(0) != 0 ? 1 : 2);
    case Op::load: return ir::read_scalar(address(statement), node.type);
    case Op::atomic: {
      const Bits old = ir::read_scalar(address(statement), node.type);
      const ir::Type wide = is_half(node.type) ? ir::Type::float32 : node.type;
      const Bits updated =
          ir::evaluate(node.prim, wide, ir::convert(old, node.type, wide), ir::convert(operand(0), node.type, wide));
      ir::write_scalar(address(statement), node.type, ir::convert(updated, wide, node.type));
      return old;
    }
    case Op::print:
      if (operand(0) != 0) ir::write_line(std::string(node.name).c_str(), read(statement.operands).data() + 1);
      return operand(0);
    case Op::check:
      if (operand(0) != 0) return operand(1);
      if (launch_.status->check == 0) *launch_.status = {node.position + 1, static_cast<std::int64_t>(operand(3))};
      return operand(2);
    default: internal_error(fmt::format("the interpreter met {}", to_string(node.op)));
  }
}

Values Interpreter::control(const ir::Statement& statement) {
  const std::vector<ir::Block>& blocks = statement.blocks;
  Values state = read(statement.operands);
  if (statement.node->op == Op::if_) return run(blocks[state[0] != 0 ? 0 : 1], {});
  if (statement.node->op == Op::while_) {
    while (run(blocks[0], state)[0] != 0) state = run(blocks[1], state);
    return state;
  }
  return routine_.repeatable_folds.contains(statement.node) ? remembered_fold(statement) : fold(statement);
}

// No pass moves a fold that many points share to a kernel of its own, and to fold it again for each would take for
// ever.
Values Interpreter::remembered_fold(const ir::Statement& statement) {
  constexpr std::size_t most_remembered = 1 << 18;
  Values used;
  for (std::size_t axis = 0; axis < indices_.size(); ++axis) {
    if ((statement.node->axes >> axis & 1U) != 0) used.push_back(indices_[axis]);
  }
  std::map<Values, Values>& known = known_totals_[statement.node];
  if (const auto found = known.find(used); found != known.end()) return found->second;
  if (used.size() == indices_.size() || known.size() == most_remembered) known.clear();
  return known[used] = fold(statement);
}

Values Interpreter::fold(const ir::Statement& statement) {
  const std::vector<ir::Block>& blocks = statement.blocks;
  Values state = read(statement.operands);
  const std::vector<std::int64_t> extents(state.begin() + std::ssize(statement.results), state.end());
  state.resize(statement.results.size());
  const auto combine = [&](const Values& states) { return run(blocks[1], states); };
  TreeFold tree(std::move(state), combine);
  Values point(extents.size());
  for_each_point(point, extents, [&] { tree.add(run(blocks[0], point)); });
  return tree.total();
}

std::byte* element_address(const Launch& launch, const ir::Buffer& buffer, std::span<const Bits> subscripts) {
  std::int64_t offset = 0;
  for (std::size_t axis = 0; axis < subscripts.size(); ++axis) {
    if (subscripts[axis] >= static_cast<Bits>(std::max<std::int64_t>(buffer.shape[axis], 1))) {
      internal_error(
          fmt::format("subscript {} on an axis of {} was not checked", subscripts[axis], buffer.shape[axis]));
    }
    offset += static_cast<std::int64_t>(subscripts[axis]) * buffer.strides[axis];
  }
  return launch.slots[buffer.slot] + buffer.byte_offset + offset * size_of(buffer.type);
}

void for_each_point(Values& point, std::span<const std::int64_t> extents, FunctionRef<void()> visit) {
  if (extents.empty()) return visit();
  Bits& index = point[point.size() - extents.size()];
  for (index = 0; static_cast<std::int64_t>(index) < extents.front(); ++index) {
    for_each_point(point, extents.subspan(1), visit);
  }
}

Values TreeFold::combined(Values left, const Values& right) const {
  left.insert(left.end(), right.begin(), right.end());
  return combine_(left);
}

void TreeFold::add(Values state) {
  for (std::uint64_t carries = count_++; carries % 2 == 1; carries /= 2) {
    state = combined(std::move(subtrees_.back()), state);
    subtrees_.pop_back();
  }
  subtrees_.push_back(std::move(state));
}

Values TreeFold::total() const {
  Values total = identity_;
  for (const Values& subtree : subtrees_) total = combined(std::move(total), subtree);
  return total;
}

}  // namespace ricci::backend::reference
