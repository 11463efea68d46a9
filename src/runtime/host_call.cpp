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

Value only_number(const Array& array) {
  if (is_complex(array.dtype())) return array.item<std::complex<double>>();
  if (is_float(array.dtype())) return array.item<double>();
  return is_unsigned_integer(array.dtype()) ? Value(array.item<std::uint64_t>()) : Value(array.item<std::int64_t>());
}

bool loses_kind(DType from, DType to) {
  return from == DType::record || (is_complex(from) && !is_complex(to)) || (is_float(from) && trace::is_integral(to));
}

}  // namespace

std::vector<Value> call_on_host(const Function& function, Body operands) {
  const Definition& definition = *function.detail_definition();
  ir::Program program;
  Device device = reference();
  {
    const trace::Context context(program);
    const Arguments all = trace::parts(operands({}));
    const Value result = function.apply(all.subspan(1));
    const trace::ValueType wanted = trace::type_of(all.front()), given = trace::type_of(result);
    const DType type = trace::innermost_type(wanted).dtype;
    if (loses_kind(trace::innermost_type(given).dtype, type) || trace::dual_depth(given) > trace::dual_depth(wanted)) {
      fail(ErrorKind::type, "on the host, {} must give its arguments' type, {}, but it gives {}; pass wider arguments",
           definition.attributes->description(), to_string(wanted), to_string(given));
    }
    ir::Write write;
    for (const Value& number : trace::leaves(trace::convert(result, wanted))) {
      trace::assign(write.assignments, program.add_output(type, {}), {}, number);
    }
    program.kernels.push_back({{}, std::move(write)});
    if (only_on_cpu(definition, type)) device = cpu();
  }
  std::vector<Value> numbers;
  for (const Array& array : runtime::run(std::move(program), {.device = device})) numbers.push_back(only_number(array));
  return numbers;
}

}  // namespace ricci::detail
