#include <ricci/detail/forecast.hpp>

#include <algorithm>
#include <unordered_map>

#include "base/fail.hpp"
#include "ir/callee.hpp"
#include "ir/rewrite.hpp"
#include "runtime/stand_ins.hpp"

namespace ricci::detail {
namespace {

/// Writes formulas as a list of steps, in which a shared atom appears once.
class StepWriter {
 public:
  explicit StepWriter(std::vector<Forecast::Step>& steps) : steps_(steps) {}

  std::int64_t write(const ir::Formula& formula) {
    std::int64_t sum = number("number", formula.constant());
    for (const auto& [atom, weight] : formula.terms()) {
      const std::int64_t factor = write(*atom);
      sum = add({"add", sum, add({"multiply", number("number", weight), factor})});
    }
    return sum;
  }

 private:
  std::int64_t add(Forecast::Step step) {
    steps_.push_back(std::move(step));
    return std::ssize(steps_) - 1;
  }

  std::int64_t number(std::string_view op, Int128 value) {
    const auto narrow = static_cast<std::int64_t>(value);
    return narrow == value ? add({op, narrow}) : add({"unknown"});
  }

  std::int64_t write(const ir::Formula::Atom& atom) {
    if (const auto found = written_.find(&atom); found != written_.end()) return found->second;
    return written_[&atom] = write_anew(atom);
  }

  std::int64_t write_anew(const ir::Formula::Atom& atom) {
    using Op = ir::Formula::Atom::Op;
    const auto binary = [&](std::string_view op) {
      return add({op, write(atom.operands[0]), write(atom.operands[1])});
    };
    switch (atom.op) {
      case Op::extent: return add({.op = "extent", .a = static_cast<std::int64_t>(atom.axis), .name = atom.name});
      case Op::argument: return add({.op = "argument", .name = atom.name});
      case Op::unknown: return add({"unknown"});
      case Op::frozen: return number("frozen", atom.value);
      case Op::product: return binary("multiply");
      case Op::floor_quotient: return binary("floor_divide");
      case Op::least: return binary("min");
      case Op::greatest: return binary("max");
    }
    internal_error("a formula has an unknown operation");
  }

  std::vector<Forecast::Step>& steps_;
  std::unordered_map<const ir::Formula::Atom*, std::int64_t> written_;
};

// A function's checks appear only once its body takes the place of its call.
bool may_fail(const ir::Kernel& kernel) {
  return std::ranges::any_of(ir::postorder(roots(kernel)), [](ir::Expr node) {
    return node->op == ir::Op::check || (node->op == ir::Op::call && !node->callee->speculatable());
  });
}

}  // namespace

Forecast forecast(const Kernel& kernel, const ricci::Arguments& arguments) {
  const runtime::Rehearsal rehearsal = runtime::rehearse(kernel, arguments, cpu());
  const ir::Computation& computation = rehearsal.computation;
  Forecast known;
  known.results = rehearsal.results;
  known.has_checks = std::ranges::any_of(computation.program.kernels, may_fail);
  known.asks_about_data = rehearsal.asked_about_data;
  StepWriter writer(known.steps);
  for (const ir::Formula& zero : computation.shapes.zeros) known.zeros.push_back(writer.write(zero));
  for (const std::vector<ir::Formula>& shape : computation.shapes.extents) {
    std::vector<std::int64_t>& extents = known.extents.emplace_back();
    for (const ir::Formula& extent : shape) extents.push_back(writer.write(extent));
  }
  return known;
}

}  // namespace ricci::detail
