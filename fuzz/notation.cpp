// Any text must be refused with an Error that is not Ricci's own fault, or lower to a program that the verifier
// accepts and that each back end can schedule.
#include <cstdio>
#include <cstdlib>

#include <ricci/create.hpp>

#include "base/fail.hpp"
#include "frontend/notation/lower.hpp"
#include "runtime/plan.hpp"

namespace {

namespace ri = ricci;
namespace notation = ricci::notation;

// A name's first letter says what it stands for.
ri::Argument argument_named(const std::string& name) {
  const auto array = [](const ri::Shape& shape, ri::DType type) { return ri::empty(shape, type, ri::reference()); };
  switch (name[0]) {
    case 'A': return array({3, 4}, ri::float32);
    case 'B': return array({4, 3}, ri::int8).with_axes({"row", "col"});
    case 'M': return array({4, 4}, ri::float64);
    case 'N': return ri::from_fields({{"mass", array({4}, ri::float64)}, {"vel", array({4, 3}, ri::float16)}});
    case 'P': return array({4, 4}, ri::int32);
    case 'Q': return array({4, 4, 4}, ri::float32);
    case 'R': return {array({4}, ri::float32), array({4}, ri::uint8)};
    case 'T': return array({2, 3, 4}, ri::bfloat16);
    case 'b': return array({4}, ri::bool_);
    case 'c': return 2;
    case 'd': return ri::from_fields({{"value", array({4}, ri::float32)}, {"partial", array({4}, ri::float32)}});
    case 'e': return array({0}, ri::float64);
    case 'k': return array({3}, ri::float64).with_origin({-1});
    case 'p': return array({4}, ri::int64);
    case 'r': return 0.5;
    case 's': return array({}, ri::int32);
    case 'u': return array({4}, ri::uint64);
    case 'z': return array({4}, ri::complex64);
    default: return array({4}, ri::float64);
  }
}

void lower_and_verify(std::string_view text) {
  const notation::Script script = notation::parse(text);
  std::vector<ri::Argument> arguments;
  for (const std::string& name : script.inputs) arguments.push_back(argument_named(name));
  const std::vector<ri::detail::ArgumentView> views(arguments.begin(), arguments.end());
  const notation::Request request{script.inputs,   views, {&script.statements.back().target(), 1}, {},
                                  ri::reference(), false};
  const notation::Lowered lowered =
      notation::lower(script, request, [](ri::FunctionRef<notation::Lowered()> make_probe) {
        verify(make_probe().program);
        return notation::Extremes{1, 2};
      });
  verify(lowered.program);
  for (const ri::Device device : {ri::cpu(), ri::cuda()}) {
    ri::ir::Program program = lowered.program;
    program.inputs.clear();
    ri::runtime::Plan(std::move(program), device, {});
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    lower_and_verify({reinterpret_cast<const char*>(data), size});
  } catch (const ri::Error& error) {
    if (error.message().starts_with(ri::internal_error_prefix)) {
      std::fputs(error.what(), stderr);
      std::abort();
    }
  }
  return 0;
}
