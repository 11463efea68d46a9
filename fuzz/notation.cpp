// Any text must be refused with an Error that is not Ricci's own fault, or lower to a program that the verifier
// accepts and that each back end can schedule.
#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <random>

#include <ricci/create.hpp>

#include "base/fail.hpp"
#include "frontend/notation/functions.hpp"
#include "frontend/notation/lower.hpp"
#include "frontend/notation/vectors.hpp"
#include "frontend/trace/reduction.hpp"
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
  const ri::Signature signature{.outputs = {script.statements.back().target()}};
  const ri::ir::Request request{script.inputs, views, ri::reference(), false};
  const ri::ir::Computation lowered =
      notation::lower(script, signature, request, [](ri::FunctionRef<ri::ir::Computation()> make_probe) {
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

bool is_in_word(unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; }

// What could stand in for the word text[start:end]. An @ is the word itself.
const std::vector<std::string>& alternatives(std::string_view text, std::size_t start, std::size_t end) {
  using Words = std::vector<std::string>;
  static const Words arrays = {"A", "B", "M", "P", "Q", "T", "b", "d", "e", "k", "p", "u", "x", "z", "y"};
  static const Words numbers = {"0",
                                "1",
                                "-1",
                                "3",
                                "64",
                                "0.5",
                                "1e308",
                                "2147483648",
                                "4294967297",
                                "3037000500",
                                "4611686018427387904",
                                "9223372036854775807",
                                "-9223372036854775807",
                                "0xFF",
                                "1_000",
                                "p[i]",
                                "t",
                                "$c",
                                "$s"};
  static const Words indices = {"i",
                                "j",
                                "a",
                                "_",
                                "0",
                                "end",
                                "@+1",
                                "@-j",
                                "2@",
                                "-@",
                                "@+_",
                                "@*@",
                                "@%3",
                                "@<<2",
                                "p[@]",
                                "u[@]",
                                "b[@]",
                                "mod(@+1)",
                                "clamp(@-1)",
                                "pad(@,1)",
                                "@+$s",
                                "...,@",
                                "(@ > 1 ? @ : 0)",
                                "(@ if not b[0] else @//2)",
                                "@ in 0:i",
                                "@ in p[i]:p[i+1]",
                                "argsort[n](x[n])[@]",
                                "cumsum[n](p[n])[@]",
                                "searchsorted(x, @)",
                                "sum[n in 0:@](p[n])",
                                "sum[n](p[n]*@)"};
  static const Words functions = notation::known_function_names(), reducers = [] {
    Words all = ri::trace::reducer_names();
    for (const auto& name : notation::vector_operator_names()) all.emplace_back(name);
    return all;
  }();
  const std::string_view rest = text.substr(end);
  if (std::isdigit(static_cast<unsigned char>(text[start])) != 0) return numbers;
  if (rest.starts_with('(')) return functions;
  if (end - start > 2 && (rest.starts_with(')') || rest.starts_with('['))) return reducers;
  return rest.starts_with('[') ? arrays : indices;
}

}  // namespace

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t capacity);

// Few changes of bytes get past the parser, so most of these exchange a word for another of its kind.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t capacity,
                                               unsigned seed) {
  std::minstd_rand random(seed);
  std::string text(data, data + size);
  std::size_t start = size == 0 ? 0 : random() % size;
  while (start != size && !is_in_word(text[start])) ++start;
  if (start == size || random() % 4 == 0) return LLVMFuzzerMutate(data, size, capacity);
  std::size_t end = start;
  while (start != 0 && is_in_word(text[start - 1])) --start;
  while (end != size && is_in_word(text[end])) ++end;

  const std::vector<std::string>& words = alternatives(text, start, end);
  std::string replacement;
  for (const char letter : words[random() % words.size()]) {
    replacement += letter == '@' ? text.substr(start, end - start) : std::string(1, letter);
  }
  text.replace(start, end - start, replacement);
  return text.copy(reinterpret_cast<char*>(data), capacity);
}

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
