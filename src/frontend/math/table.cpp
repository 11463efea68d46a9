// One row for each math function: how the tracer, the notation and gradients reach it.
#include "frontend/math/floats.hpp"
#include "frontend/math/higher.hpp"
#include "frontend/math/numerics.hpp"
#include "frontend/trace/library.hpp"

namespace ricci::trace {
namespace {

namespace fn = detail::math::fn;
namespace floats = detail::math::floats;
using detail::math::Parts;

Parts<Value> split(const Value& z) { return {z.real(), z.imag()}; }
Value joined(const Parts<Value>& z) { return detail::make_complex(z.re, z.im); }
Value joined(const Value& x) { return x; }

/// Whatever bodies and derivative the tag `F` has for this many arguments.
template <class F, std::size_t... k>
Row row_of(Rule rule, std::index_sequence<k...>) {
  Row row{.name = F::label, .arity = sizeof...(k), .rule = rule};
  if constexpr (requires(Arguments x) { F::real_body(x[k]...); }) {
    row.body = [](Arguments x) -> Value { return F::real_body(x[k]...); };
  }
  if constexpr (requires(Arguments z) { F::complex_body(split(z[k])...); }) {
    row.complex = [](Arguments z) { return joined(F::complex_body(split(z[k])...)); };
  }
  if constexpr (requires(Arguments x) { slope(F{}, x[0], x[k]...); }) {
    row.derivative = [](Arguments x) { return detail::pack(slope(F{}, F::traced(x[k]...), x[k]...)); };
  }
  if constexpr (F::takes == detail::math::Takes::floats) {
    row.on_host = [](const double* x) -> double { return F::real_body(x[k]...); };
  }
  return row;
}

template <class F, std::size_t arity = 1>
Row row(Rule rule = Rule::floating) {
  return row_of<F>(rule, std::make_index_sequence<arity>{});
}

Row with_body(Row row, RowBody body) {
  row.body = body;
  return row;
}

/// For a body that serves complex numbers as it is.
Row also_complex(Row row) {
  row.complex = row.body;
  return row;
}

/// For a function that only renames or combines others. Overrides reach those instead.
Row inlined(std::string_view name, int arity, RowBody body) {
  return {.name = name, .arity = arity, .rule = Rule::inlined, .body = body};
}

std::vector<Row> make_rows() {
  return {
      row<fn::abs>(),
      row<fn::sqrt>(),
      row<fn::rsqrt>(),
      row<fn::cbrt>(),
      row<fn::exp>(),
      row<fn::exp2>(),
      row<fn::exp10>(),
      row<fn::expm1>(),
      row<fn::log>(),
      row<fn::log2>(),
      row<fn::log10>(),
      row<fn::log1p>(),
      row<fn::pow, 2>(),
      row<fn::divide, 2>(),
      row<fn::hypot, 2>(),
      inlined("hypot", 3, [](Arguments x) { return hypot(hypot(x[0], x[1]), x[2]); }),

      row<fn::sin>(),
      row<fn::cos>(),
      row<fn::tan>(),
      row<fn::asin>(),
      row<fn::acos>(),
      row<fn::atan>(),
      row<fn::sinh>(),
      row<fn::cosh>(),
      row<fn::tanh>(),
      row<fn::asinh>(),
      row<fn::acosh>(),
      row<fn::atanh>(),
      row<fn::sinpi>(),
      row<fn::cospi>(),
      row<fn::atan2, 2>(),
      row<fn::erf>(),
      row<fn::erfc>(),
      row<fn::erfinv>(),
      row<fn::tgamma>(),
      row<fn::lgamma>(),
      row<fn::digamma>(),
      row<fn::trigamma>(),

      row<fn::xlogx>(),
      row<fn::xexpx>(),
      row<fn::logistic>(),
      row<fn::logit>(),
      row<fn::loglogistic>(),
      row<fn::logitexp>(),
      row<fn::log1mlogistic>(),
      row<fn::logit1mexp>(),
      row<fn::log1psq>(),
      row<fn::log1pexp>(),
      row<fn::log1mexp>(),
      row<fn::log2mexp>(),
      row<fn::logexpm1>(),
      row<fn::log1pmx>(),
      row<fn::logmxp1>(),
      row<fn::logcosh>(),
      row<fn::logabssinh>(),
      row<fn::logabstanh>(),
      row<fn::cloglog>(),
      row<fn::cexpexp>(),
      row<fn::softplus>(),
      row<fn::invsoftplus>(),
      row<fn::xlogy, 2>(),
      row<fn::xlog1py, 2>(),
      row<fn::xexpy, 2>(),
      row<fn::logaddexp, 2>(),
      row<fn::logsubexp, 2>(),
      row<fn::softplus, 2>(),
      row<fn::invsoftplus, 2>(),

      with_body(row<fn::round>(), [](Arguments x) { return floats::round(x[0]); }),
      with_body(row<fn::logb>(), [](Arguments x) { return floats::logb(x[0]); }),
      with_body(row<fn::ilogb>(), [](Arguments x) { return floats::ilogb(x[0]); }),
      with_body(row<fn::ldexp, 2>(), [](Arguments x) { return floats::ldexp(x[0], x[1]); }),
      row<fn::lround>(),
      row<fn::lrint>(),
      row<fn::fabs>(),
      row<fn::angle>(),
      row<fn::fmod, 2>(),
      row<fn::remainder, 2>(),
      row<fn::nextafter, 2>(),
      row<fn::fmin, 2>(),
      row<fn::fmax, 2>(),
      row<fn::fdim, 2>(),
      row<fn::lerp, 3>(),
      row<fn::clamp, 3>(Rule::common),
      row<fn::saturate>(Rule::common),
      row<fn::sign>(Rule::common),
      row<fn::abs2>(Rule::common),

      also_complex(row<fn::isnan>()),
      also_complex(row<fn::isinf>()),
      also_complex(row<fn::isfinite>()),
      row<fn::isnormal>(),
      row<fn::signbit>(),
      row<fn::fpclassify>(),
      row<fn::isgreater, 2>(),
      row<fn::isgreaterequal, 2>(),
      row<fn::isless, 2>(),
      row<fn::islessequal, 2>(),
      row<fn::islessgreater, 2>(),
      row<fn::isunordered, 2>(),

      row<fn::gcd, 2>(Rule::integer),
      row<fn::lcm, 2>(Rule::integer),
      row<fn::countl_one>(Rule::integer),
      row<fn::countr_one>(Rule::integer),
      row<fn::bit_width>(Rule::integer),

      inlined("norm", 1, [](Arguments x) { return norm(x[0]); }),
      inlined("arg", 1, [](Arguments x) { return arg(x[0]); }),
      inlined("nearbyint", 1, [](Arguments x) { return nearbyint(x[0]); }),
      inlined("llround", 1, [](Arguments x) { return llround(x[0]); }),
      inlined("llrint", 1, [](Arguments x) { return llrint(x[0]); }),
      inlined("scalbn", 2, [](Arguments x) { return scalbn(x[0], x[1]); }),
      inlined("scalbln", 2, [](Arguments x) { return scalbln(x[0], x[1]); }),
      inlined("nexttoward", 2, [](Arguments x) { return nexttoward(x[0], x[1]); }),
      inlined("sincos", 1, [](Arguments x) { return detail::pack(sincos(x[0])); }),
      inlined("frexp", 1, [](Arguments x) { return detail::pack(frexp(x[0])); }),
      inlined("modf", 1, [](Arguments x) { return detail::pack(modf(x[0])); }),
      inlined("remquo", 2, [](Arguments x) { return detail::pack(remquo(x[0], x[1])); }),
  };
}

}  // namespace

std::span<const Row> library_rows() {
  static const auto* const rows = [] {
    auto* all = new std::vector<Row>(make_rows());
    for (const Row& row : higher_rows()) all->push_back(row);
    return all;
  }();
  return *rows;
}

}  // namespace ricci::trace
