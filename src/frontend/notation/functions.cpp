#include "frontend/notation/functions.hpp"

#include <algorithm>
#include <array>
#include <numbers>

#include <ricci/random.hpp>

#include "frontend/trace/control.hpp"
#include "frontend/trace/library.hpp"
#include "frontend/trace/numbers.hpp"

namespace ricci::notation {
namespace {

using detail::call_library;
using detail::literal;
using trace::Arguments;

// 1 + erf cancels in the negative tail, and erfc is several times slower, so each has its part of the line.
Value gelu(Arguments x) {
  const Value z = x[0] * literal(std::numbers::sqrt2 / 2);
  const Value twice_normal_cdf = trace::if_else(
      z < literal(-2), [&] { return call_library("erfc", {-z}); },
      [&] { return literal(1) + call_library("erf", {z}); });
  return x[0] * literal(0.5) * twice_normal_cdf;
}

struct Shorthand {
  std::string_view name;
  std::size_t arity;
  Value (*body)(Arguments);
};

constexpr Shorthand shorthands[] = {
    {"clip", 3, [](Arguments x) { return min(max(x[0], x[1]), x[2]); }},
    // NaN passes through, and the slope at 0 is 0.
    {"relu", 1, [](Arguments x) { return where(x[0] <= literal(0), literal(0), x[0]); }},
    {"sigmoid", 1, [](Arguments x) { return call_library("logistic", {x[0]}); }},
    {"silu", 1, [](Arguments x) { return x[0] * call_library("logistic", {x[0]}); }},
    {"gelu", 1, gelu}};

const Shorthand* find_shorthand(std::string_view name) {
  const Shorthand* const found = std::ranges::find(shorthands, name, &Shorthand::name);
  return found != std::end(shorthands) ? found : nullptr;
}

std::array<Value, 2> words_of(const Value& bits) {
  return {cast<std::uint32_t>(bits), cast<std::uint32_t>(bits >> literal(32))};
}

// A Philox counter holds two 64-bit integers, so each further pair is drawn under a key made from the last. The key
// also counts the integers, or rand(seed, i, 0) would repeat rand(seed, i).
std::array<Value, 4> random_words(std::span<const Value> integers) {
  constexpr std::uint64_t odd_constant = 0x9E3779B97F4A7C15;
  const std::uint64_t extra = integers.size() - 2;
  std::array<Value, 2> key = words_of(integers[0] ^ literal(extra * odd_constant));
  const auto words_at = [&](std::size_t k) {
    return words_of(k < integers.size() ? integers[k] : cast<std::uint64_t>(literal(0)));
  };
  std::array<Value, 4> block;
  for (std::size_t k = 1; k == 1 || k < integers.size(); k += 2) {
    const std::array<Value, 2> stream = words_at(k), position = words_at(k + 1);
    block = philox4x32<Value>({position[0], position[1], stream[0], stream[1]}, key);
    key = {block[0], block[1]};
  }
  return block;
}

// No more bits than the type holds, or rounding could give 1.
Value uniform_from(const std::array<Value, 4>& words, std::size_t draw, DType type) {
  if (type == float64) {
    const Value bits = cast<std::uint64_t>(words[2 * draw + 1]) << literal(32) | cast<std::uint64_t>(words[2 * draw]);
    return cast<double>(bits >> literal(11)) * literal(0x1p-53);
  }
  const int bits = type == float32 ? 24 : type == float16 ? 11 : 8;
  return cast<float>(words[draw] >> literal(32 - bits)) * literal(1.0 / (1 << bits));
}

Value random_number(const Node& call, Arguments arguments) {
  const bool all_integers = std::ranges::all_of(
      arguments, [](const Value& argument) { return trace::is_number(argument) && is_integer(argument.dtype()); });
  if (arguments.empty() || !all_integers)
    fail(ErrorKind::type, "{0} takes integers: a seed and then the element's indices, as in {0}(seed, i, j)",
         call.name);
  if (!is_float(call.type))
    fail(ErrorKind::type, "{} gives floats, not {}: scale its result and cast that", call.name, to_string(call.type));
  std::vector<Value> integers;
  for (const Value& argument : arguments) {
    const ir::Expr node = trace::node_of(argument, argument.dtype() == uint64 ? ir::Type::uint64 : ir::Type::int64);
    integers.push_back(cast<std::uint64_t>(trace::wrap(node)));
  }
  const trace::Setting words_wrap(trace::Context::current().widen_integers, false);
  const std::array<Value, 4> words = random_words(integers);
  if (call.name == "rand") return cast(uniform_from(words, 0, call.type), call.type);
  const DType real = call.type == float64 ? float64 : float32;
  return cast(detail::box_muller(uniform_from(words, 0, real), uniform_from(words, 1, real)), call.type);
}

}  // namespace

bool is_known_function(std::string_view name) {
  return trace::is_function(name) || is_random(name) || name == "where" || find_shorthand(name) != nullptr;
}

std::vector<std::string> known_function_names() {
  std::vector<std::string> names = trace::function_names();
  for (const Shorthand& shorthand : shorthands) names.emplace_back(shorthand.name);
  names.insert(names.end(), {"rand", "randn", "where", "ifelse", "size"});
  return names;
}

Value call_by_name(const Node& call, Arguments arguments) {
  const std::string& name = call.name;
  if ((name == "min" || name == "max") && arguments.size() == 1)
    fail(ErrorKind::type, "{0} needs two values or more; over an array it names its index, as in {0}[i](x[i])", name);
  if ((name == "min" || name == "max") && arguments.size() > 2) {
    Value extreme = arguments[0];
    for (const Value& next : arguments.subspan(1)) extreme = trace::call(name, std::array{extreme, next});
    return extreme;
  }
  if (trace::is_function(name)) return trace::call(name, arguments);
  if (is_random(name)) return random_number(call, arguments);
  if (name == "where") fail(ErrorKind::type, "where takes a condition and two values");
  const Shorthand* const shorthand = find_shorthand(name);
  if (shorthand == nullptr) return trace::call(name, arguments);
  if (arguments.size() != shorthand->arity) {
    fail(ErrorKind::type, "{} takes {}, not {}", name, count_of(shorthand->arity, "argument", "arguments"),
         arguments.size());
  }
  return shorthand->body(arguments);
}

}  // namespace ricci::notation
