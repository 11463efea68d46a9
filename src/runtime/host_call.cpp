// A ri::Function on host numbers: a program of one point, run by the interpreter.
#include <complex>

#include "base/fail.hpp"
#include "frontend/trace/definition.hpp"
#include "frontend/trace/memory.hpp"
#include "frontend/trace/numbers.hpp"
#include "runtime/runner.hpp"

namespace ricci::detail {
namespace {

bool only_on_cpu(const Definition& definition, DType type) {
  const Overrides overrides = definition.attributes->overrides();
  const auto& table = overrides.detail_table();
  return !definition.has_body() && !(table && table->find(definition.attributes->name, Target::reference, type));
}

}  // namespace

Value call_on_host(const Function& function, Arguments arguments, std::span<const DType> types, DType result_type) {
  const Definition& definition = *function.detail_definition();
  ir::Program program;
  {
    const trace::Context context(program);
    std::vector<Value> typed;
    for (std::size_t k = 0; k < arguments.size(); ++k) typed.push_back(cast(arguments[k], types[k]));
    const Value result = function.apply(typed);
    if (!trace::is_number(result) || (is_complex(result.dtype()) && !is_complex(result_type)) ||
        (is_float(result.dtype()) && trace::is_integral(result_type))) {
      fail(ErrorKind::type, "on the host, {} must give its arguments' type, {}, but it gives {}; pass wider arguments",
           definition.attributes->description(), to_string(result_type), to_string(trace::type_of(result)));
    }
    ir::Write write;
    trace::assign(write.assignments, program.add_output(result_type, {}), {}, result);
    program.kernels.push_back({{}, std::move(write)});
  }
  const Device device = only_on_cpu(definition, result_type) ? cpu() : reference();
  const Array result = runtime::run(std::move(program), {.device = device}).front();
  if (is_complex(result_type)) return result.item<std::complex<double>>();
  if (is_float(result_type)) return result.item<double>();
  return is_unsigned_integer(result_type) ? Value(result.item<std::uint64_t>()) : Value(result.item<std::int64_t>());
}

}  // namespace ricci::detail
