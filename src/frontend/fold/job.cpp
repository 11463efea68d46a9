#include "frontend/fold/job.hpp"

#include <algorithm>
#include <utility>

#include "array/access.hpp"
#include "base/fail.hpp"
#include "frontend/fold/outputs.hpp"
#include "frontend/fold/recording.hpp"
#include "frontend/trace/definition.hpp"
#include "ir/rewrite.hpp"

namespace ricci::fold {
namespace {

using detail::ArrayAccess;

thread_local Job* first_job = nullptr;

void round_products(ir::Program& program) {
  ir::Graph& graph = *program.graph;
  const auto rule = [&](ir::Expr node, ir::ExprSpan operands) -> ir::Expr {
    if (!node->is(ir::Prim::mul) || !ir::is_float(node->type)) return nullptr;
    // The operation of a product's monoid keeps the form that back ends know.
    const bool combines =
        operands[0]->op == ir::Op::parameter && operands[1]->op == ir::Op::parameter && operands[0] != operands[1];
    return combines ? nullptr : graph.prim(ir::Prim::mul_rounded, operands);
  };
  for (ir::Kernel& kernel : program.kernels) ir::rewrite(graph, kernel, rule);
}

// A Function's floats are constants. So that `v * 0.3` has one rounding inside and outside it, equal scalars are too.
void match_numbers_of_calls(ir::Program& program) {
  if (program.scalars.empty()) return;
  ir::Graph& graph = *program.graph;
  for (ir::Kernel& kernel : program.kernels) {
    const std::vector<ir::Bits> numbers = trace::numbers_of_calls(ir::roots(std::as_const(kernel)));
    if (numbers.empty()) continue;
    ir::rewrite(graph, kernel, [&](ir::Expr node, ir::ExprSpan) -> ir::Expr {
      if (node->op != ir::Op::argument || !ir::is_float(node->type)) return nullptr;
      const ir::Bits bits = program.scalars[node->position];
      return std::ranges::binary_search(numbers, bits) ? graph.constant(node->type, bits, true) : nullptr;
    });
  }
}

}  // namespace

void require_outside_body(std::string_view name) {
  if (inside_body()) {
    fail(ErrorKind::trace,
         "{} makes an array, which a traced function cannot do; call it outside, or store from ri::for_each", name);
  }
}

Job::Job(Runners runners, const Options& options) : runners_(runners), options_(options) {
  if (first_job == nullptr) first_job = this;
}

Job::~Job() {
  if (first_job == this) first_job = nullptr;
}

Job* Job::outermost() { return first_job; }

bool Job::is_recording() { return Recording::current() != nullptr; }

std::int64_t Job::read_recorded(const Array& array) { return Recording::current()->read(array); }

std::vector<Array> Job::run(ir::Program&& program) {
  if (rounds_products) round_products(program);
  match_numbers_of_calls(program);
  if (is_recording()) return Recording::current()->add_step(std::move(program));
  if (!temporaries_.empty()) move_temporaries(program);
  return (reads_values ? runners_.for_values : runners_.for_result)(std::move(program), options_);
}

// An earlier program ran on the CPU if it touched no array, and only the last shows where the caller's are.
void Job::move_temporaries(ir::Program& program) const {
  const auto is_temporary = [&](const Array& input) {
    return std::any_of(temporaries_.begin(), temporaries_.end(),
                       [&](const Array& own) { return ArrayAccess::storage(own) == ArrayAccess::storage(input); });
  };
  const auto callers = std::find_if(program.inputs.begin(), program.inputs.end(),
                                    [&](const Array& input) { return input.rank() > 0 && !is_temporary(input); });
  if (callers == program.inputs.end()) return;
  auto input = program.inputs.begin();
  for (ir::Slot& slot : program.slots) {
    if (slot.role != ir::Slot::Role::input) continue;
    if (is_temporary(*input)) {
      *input = input->to(callers->device(), {.stream = options_.stream});
      slot.layout = ArrayAccess::shared_layout(*input);
    }
    ++input;
  }
}

Folded Job::evaluate(FunctionRef<Value()> compute) {
  if (inside_body()) return Folded(compute());
  ir::Program program;
  Outputs outputs;
  {
    const trace::Context context(program);
    const Value result = compute();
    outputs = Outputs(trace::type_of(result), {});
    program.kernels.push_back({{}, ir::Write{outputs.assignments({}, result)}});
  }
  return Folded(outputs.assemble(run(std::move(program))));
}

}  // namespace ricci::fold
