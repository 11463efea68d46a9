#include <algorithm>

#include "backend/cpu/emit/arithmetic.hpp"
#include "backend/cpu/emit/evaluator.hpp"
#include "backend/cpu/native/jit.hpp"
#include "base/fail.hpp"

namespace ricci::backend::cpu {
namespace {

using ir::Op;

// Arms this short cost less than a branch that may be mispredicted.
constexpr std::size_t most_speculated_statements = 16;

bool is_cheap(const ir::Block& arm) {
  return arm.statements.size() <= most_speculated_statements &&
         std::all_of(arm.statements.begin(), arm.statements.end(), [](const ir::Statement& statement) {
           const ir::Expr node = statement.node;
           return node->speculatable && statement.blocks.empty() && node->op != Op::intrinsic;
         });
}

bool is_strided(const Lanes& offset) {
  return offset.is_linear() && !offset.is_uniform() && !offset.step().is(1) && !offset.step().is(-1);
}

// A line for each lane that is active and whose first operand holds.
void print_lanes(Code& code, ir::Expr node, const Regs& operands, const Mask& mask) {
  std::string bytes;
  for (const char c : node->name) bytes += fmt::format("\\{:02X}", static_cast<unsigned char>(c));
  const Reg format = code.table(fmt::format("format{}", Digest().mix(node->name).hex()),
                                fmt::format("[{} x i8] c\"{}\\00\"", node->name.size() + 1, bytes));
  const Reg words = code.stack_bytes(8 * std::ssize(operands));
  code.each_lane(code.binary("and", mask.booleans(), operands[0]), [&](const Reg& lane) {
    for (std::int64_t k = 1; k < std::ssize(operands); ++k) {
      const Reg own = code.extract(operands[static_cast<std::size_t>(k)], lane);
      code.store(code.offset(words, Type::int64, number(k - 1)),
                 own.type == Type::boolean ? cast(code, own, Type::int64) : own);
    }
    code.call_void(write_line_symbol, {format, words});
  });
}

}  // namespace

Values Point::operator[](std::span<const ir::Register> numbers) const {
  Values values;
  for (const ir::Register number : numbers) values.push_back(registers[number]);
  return values;
}

void Point::bind(std::span<const ir::Register> numbers, const Regs& values, std::size_t first) {
  for (std::size_t k = 0; k < values.size(); ++k) registers[numbers[first + k]] = values[k];
}

void Evaluator::run(const ir::Block& block, Points points) {
  // Short of registers, LLVM would finish one point's polynomials before the next's, and wait on every step.
  const bool keeps_in_step = points.size() > 1 && block.statements.size() > 56;
  for (const ir::Statement& statement : block.statements) {
    if (statement.node->op == Op::fold) {
      run_fold(*this, statement, points);
    } else if (statement.node->op == Op::load) {
      run_loads(statement, points);
    } else if (statement.node->op != Op::if_ || !run_if_together(statement, points)) {
      for (Point& point : points) run(statement, point);
      if (keeps_in_step && statement.node->is(Prim::fma)) code.fence();
    }
  }
}

Regs Evaluator::run(const ir::Block& block, Point& point, const Mask& mask) {
  const Mask outer = std::exchange(point.mask, mask);
  run(block, {&point, 1});
  point.mask = outer;
  return emit(code, point[block.results]);
}

void Evaluator::run(const ir::Statement& statement, Point& point) {
  const ir::Expr node = statement.node;
  if (node->op == Op::index || node->op == Op::parameter) return;
  if (node->op == Op::if_) return run_if(statement, point);
  if (node->op == Op::while_) return run_while(statement, point);
  const Values operands = point[statement.operands];
  if (node->op == Op::store) {
    return store(code, environment.pointers[node->buffer->slot], operands[1], operands[0].emit(code), point.mask);
  }
  point.registers[statement.results[0]] = value_of(node, operands, point.mask);
}

Lanes Evaluator::value_of(ir::Expr node, const Values& operands, const Mask& mask) {
  switch (node->op) {
    case Op::constant: return constant(node->type, node->bits);
    case Op::argument: return environment.arguments[node->position];
    case Op::prim:
      if (std::ranges::count(assumed, node->digest) != 0) return constant(Type::boolean, 1);
      if (const std::optional<Lanes> linear = linear_result(code, node->prim, operands)) return *linear;
      if (hidden_one.exists() && hidden_one.type == node->type && (node->is(Prim::add) || node->is(Prim::sub))) {
        const Reg b = operands[1].emit(code);
        return primitive(
            code, Prim::fma,
            {node->is(Prim::add) ? b : primitive(code, Prim::neg, {b}), hidden_one, operands[0].emit(code)});
      }
      return primitive(code, node->prim, emit(code, operands));
    case Op::cast:
      if (operands[0].is_linear() && is_integer(node->type)) return operands[0].emit_as(code, node->type);
      return cast(code, operands[0].emit(code), node->type, node->operands[0]->range);
    case Op::bitcast: return code.reinterpret(operands[0].emit(code), node->type, operands[0].count());
    case Op::intrinsic: return intrinsic(code, node->name, emit(code, operands), mask.bits);
    case Op::where: {
      const Regs parts = emit(code, operands);
      return code.select(parts[0], parts[1], parts[2]);
    }
    case Op::atomic:
      return atomic_update(code, node->prim, environment.pointers[node->buffer->slot], operands[1],
                           operands[0].emit(code), mask);
    case Op::print: print_lanes(code, node, emit(code, operands), mask); return operands[0];
    case Op::check: run_check(node, operands, mask); return operands[1];
    default: internal_error(fmt::format("the cpu back end met {}", to_string(node->op)));
  }
}

// Strided loads that lie side by side at consecutive points are the columns of one block.
void Evaluator::run_loads(const ir::Statement& statement, Points points) {
  const Pointer& from = environment.pointers[statement.node->buffer->slot];
  const auto offset = [&](std::size_t k) -> const Lanes& { return points[k].registers[statement.operands[0]]; };
  const auto side = static_cast<std::size_t>(transposed_count(from.type, points[0].mask.lanes));
  const auto starts_block = [&](std::size_t first) {
    bool adjacent = side > 1 && first + side <= points.size();
    for (std::size_t k = first; adjacent && k < first + side; ++k) {
      adjacent = points[k].mask.is_full() && is_strided(offset(k)) && offset(k).step() == offset(first).step() &&
                 offset(k).base().plus(offset(first).base(), -1).is(static_cast<std::int64_t>(k - first));
    }
    return adjacent;
  };
  for (std::size_t k = 0; k < points.size();) {
    const Regs loaded =
        starts_block(k) ? load_transposed(code, from, offset(k)) : Regs{load(code, from, offset(k), points[k].mask)};
    for (const Reg& value : loaded) points[k++].registers[statement.results[0]] = value;
  }
}

// Outputs are unspecified after a failure, so the task just ends. The value goes on as it is, and stays linear.
void Evaluator::run_check(ir::Expr node, const Values& operands, const Mask& mask) {
  const Reg bad = primitive(code, Prim::bit_not, {operands[0].emit(code)});
  const Reg failed = bad.lanes == 1 ? bad : mask.where(code, bad).bits;
  code.leave_if(code.any(failed), [&] {
    const Reg culprits = operands[3].emit(code);
    const Reg lanes = code.lane_bits(failed.lanes == 1 ? mask.booleans() : failed);
    const Reg culprit = code.extract(culprits, primitive(code, Prim::trailing_zeros, {lanes}));
    const Reg claim = code.effect(
        Type::int64, 1,
        fmt::format("cmpxchg {}, i64 0, i64 {} monotonic monotonic", environment.status.typed(), node->position + 1));
    code.when(code.effect(Type::boolean, 1, fmt::format("extractvalue {{i64, i1}} {}, 1", claim.name)),
              [&] { code.store(code.offset(environment.status, Type::int64, number(1)), culprit); });
  });
}

Regs Evaluator::shaped_like(std::span<const ir::Register> numbers, Regs values, const Mask& mask) {
  for (std::size_t k = 0; k < numbers.size(); ++k) {
    if (variance.varies(numbers[k])) values[k] = code.splat(values[k], mask.lanes);
  }
  return values;
}

// A load, or else a constant, needs no branch. False if the statement is anything else.
bool Evaluator::run_padded_load(const ir::Statement& statement, Point& point, const Reg& condition) {
  const ir::Expr read = statement.node->operands[1], padding = statement.node->operands[2];
  const ir::Block& then = statement.blocks[0];
  if (read->op != Op::load || !padding->is_constant() || then.statements.empty()) return false;
  const ir::Statement& last = then.statements.back();
  const ir::Block subscript{{}, {then.statements.begin(), then.statements.end() - 1}, {}};
  if (last.node != read || !is_cheap(subscript)) return false;
  run(subscript, {&point, 1});
  const Pointer& from = environment.pointers[read->buffer->slot];
  const Lanes& offset = point.registers[last.operands[0]];
  const Reg otherwise = constant(padding->type, padding->bits);
  Lanes& result = point.registers[statement.results[0]];
  if (condition.lanes == 1 && offset.is_uniform()) {
    result = load_or(code, from, offset, condition, otherwise);
  } else if (condition.lanes > 1 && loads_in_one_move(code, from, offset)) {
    const Reg value = load(code, from, offset, point.mask.where(code, condition));
    result = padding->bits == 0 ? value : code.select(condition, value, otherwise);
  } else {
    return false;
  }
  return true;
}

// So that they go on sharing the loops in it.
bool Evaluator::run_if_together(const ir::Statement& statement, Points points) {
  if (points.size() == 1 || !statement.node->contains(Op::fold) || variance.varies(statement.operands[0])) return false;
  const auto condition_at = [&](const Point& point) { return point.registers[statement.operands[0]].emit(code); };
  const Reg condition = condition_at(points[0]);
  if (!std::ranges::all_of(points, [&](const Point& point) { return condition_at(point).name == condition.name; }))
    return false;
  Regs zeros;
  for (const ir::Register number : statement.results) zeros.push_back(constant(listing_.types[number], 0));
  std::vector<std::vector<Variable>> results;
  for (const Point& point : points)
    results.push_back(variables(code, shaped_like(statement.results, zeros, point.mask)));
  const auto run_arm = [&](const ir::Block& arm) {
    run(arm, points);
    for (std::size_t k = 0; k < points.size(); ++k) set(code, results[k], emit(code, points[k][arm.results]));
  };
  code.branch(condition, [&] { run_arm(statement.blocks[0]); }, [&] { run_arm(statement.blocks[1]); });
  for (std::size_t k = 0; k < points.size(); ++k) points[k].bind(statement.results, get(code, results[k]));
  return true;
}

void Evaluator::run_if(const ir::Statement& statement, Point& point) {
  const Reg condition = point.registers[statement.operands[0]].emit(code);
  const ir::Block &then = statement.blocks[0], &otherwise = statement.blocks[1];
  const Mask mask = point.mask;
  if (is_cheap(then) && is_cheap(otherwise)) {
    Regs chosen = run(then, point, mask);
    const Regs other = run(otherwise, point, mask);
    for (std::size_t k = 0; k < chosen.size(); ++k) chosen[k] = code.select(condition, chosen[k], other[k]);
    return point.bind(statement.results, chosen);
  }

  if (run_padded_load(statement, point, condition)) return;

  Regs zeros;
  for (const ir::Register number : statement.results) zeros.push_back(constant(listing_.types[number], 0));
  const std::vector<Variable> results = variables(code, shaped_like(statement.results, zeros, mask));
  if (condition.lanes == 1) {
    code.branch(
        condition, [&] { set(code, results, run(then, point, mask)); },
        [&] { set(code, results, run(otherwise, point, mask)); });
    return point.bind(statement.results, get(code, results));
  }

  const Mask taken = mask.where(code, condition), rest = mask.where(code, primitive(code, Prim::bit_not, {condition}));
  const auto run_arm = [&](const ir::Block& arm, const Mask& lanes, FunctionRef<void(const Regs&)> keep) {
    if (is_cheap(arm)) return keep(run(arm, point, mask));
    code.when(code.any(lanes.bits), [&] { keep(run(arm, point, lanes)); });
  };
  // A cheap arm goes first, so that nothing is blended when the other is skipped.
  const bool then_is_first = is_cheap(then);
  const Mask& later = then_is_first ? rest : taken;
  run_arm(then_is_first ? then : otherwise, rest, [&](const Regs& values) { set(code, results, values); });
  run_arm(then_is_first ? otherwise : then, later,
          [&](const Regs& values) { set(code, results, later.choose(code, values, get(code, results))); });
  point.bind(statement.results, get(code, results));
}

void Evaluator::run_while(const ir::Statement& statement, Point& point) {
  const ir::Block &condition = statement.blocks[0], &next = statement.blocks[1];
  const Mask mask = point.mask;
  const bool diverges = mask.lanes > 1 && variance.varies(condition.results[0]);
  const std::vector<Variable> state =
      variables(code, shaped_like(statement.results, emit(code, point[statement.operands]), mask));
  const Variable running = code.variable(mask.booleans());
  code.repeat([&] {
    count_trip(environment);
    const Regs before = get(code, state);
    const Mask tested = diverges ? Mask{mask.lanes, code.get(running)} : mask;
    point.bind(condition.parameters, before);
    const Reg holds = run(condition, point, tested)[0];
    const Mask going = diverges ? tested.where(code, code.splat(holds, mask.lanes)) : mask;
    const Reg again = diverges ? code.any(going.bits) : holds;
    code.when(again, [&] {
      point.bind(next.parameters, before);
      const Regs after = run(next, point, going);
      set(code, state, diverges ? going.choose(code, after, before) : after);
      code.set(running, going.booleans());
    });
    return again;
  });
  point.bind(statement.results, get(code, state));
}

void count_trip(const Environment& environment) {
  Code& code = environment.code;
  const Variable& trips_left = environment.trips_left.value();
  const Reg left = code.sub(code.get(trips_left), number(1));
  code.set(trips_left, left);
  code.rarely(code.binary("icmp eq", left, number(0)), [&] {
    code.set(trips_left, number(trips_between_polls));
    const Reg callee = code.load(environment.must_stop, address_type);
    const Reg stops =
        code.effect(Type::int32, 1, fmt::format("call i32 {}({}) cold", callee.name, environment.task.typed()));
    code.leave_if(code.binary("icmp ne", stops, constant(Type::int32, 0)), [] {});
  });
}

std::vector<Values> evaluate(const Environment& environment, const ir::Listing& listing, std::span<const Site> sites) {
  std::vector<Point> points;
  std::vector<bool> varying(listing.types.size());
  for (const Site& site : sites) {
    Point& point = points.emplace_back(Point{site.mask, Values(listing.types.size())});
    for (const ir::Statement& statement : listing.body.statements) {
      const ir::Expr node = statement.node;
      if (node->op != Op::index && node->op != Op::parameter) continue;
      const Values& bound = node->level != 0 ? site.inner : node->op == Op::index ? site.indices : site.parameters;
      const Lanes& value = bound.at(node->position);
      point.registers[statement.results[0]] =
          value.type() == node->type ? value : cast(environment.code, value.emit(environment.code), node->type);
      if (!value.is_uniform()) varying[statement.results[0]] = true;
    }
  }
  Evaluator(environment, listing, Variance(environment, listing, std::move(varying), sites[0].mask.lanes > 1))
      .run(listing.body, points);
  std::vector<Values> results;
  for (const Point& point : points) results.push_back(point[listing.body.results]);
  return results;
}

Values evaluate(const Environment& environment, const ir::Listing& listing, const Site& site) {
  return evaluate(environment, listing, std::span(&site, 1))[0];
}

}  // namespace ricci::backend::cpu
