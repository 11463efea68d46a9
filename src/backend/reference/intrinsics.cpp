#include "backend/reference/intrinsics.hpp"

#include <cmath>
#include <numbers>

#include <ricci/function.hpp>

#include "base/fail.hpp"
#include "ir/evaluate.hpp"

namespace ricci::backend::reference {
namespace {

struct Row {
  std::string_view name;
  std::size_t arity;
  double (*function)(double, double);
};

template <double (*Function)(double)>
constexpr Row unary(std::string_view name) {
  return {name, 1, [](double x, double) { return Function(x); }};
}

// sin(πx + quarters·π/2), with the turns removed exactly.
double sine_of_half_turns(double x, int quarters) {
  if (!std::isfinite(x)) return std::nan("");
  const double reduced = std::remainder(x, 2.0), nearest = std::nearbyint(2 * reduced);
  const long double angle = std::numbers::pi_v<long double> * (reduced - nearest / 2);
  const int quadrant = (static_cast<int>(nearest) + quarters) & 3;
  const auto value = static_cast<double>(quadrant % 2 == 0 ? std::sin(angle) : std::cos(angle));
  if (value == 0) return quarters == 0 ? std::copysign(0.0, x) : 0.0;
  return quadrant < 2 ? value : -value;
}

double sine_pi(double x) { return sine_of_half_turns(x, 0); }
double cosine_pi(double x) { return sine_of_half_turns(x, 1); }

double lgamma_without_sign(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}

double next_float(double from, double to) { return std::nextafter(static_cast<float>(from), static_cast<float>(to)); }

constexpr Row rows[] = {
    unary<::exp>("exp"),
    unary<::exp2>("exp2"),
    unary<::exp10>("exp10"),
    unary<::expm1>("expm1"),
    unary<::log>("log"),
    unary<::log2>("log2"),
    unary<::log10>("log10"),
    unary<::log1p>("log1p"),
    unary<::sin>("sin"),
    unary<::cos>("cos"),
    unary<::tan>("tan"),
    unary<::asin>("asin"),
    unary<::acos>("acos"),
    unary<::atan>("atan"),
    unary<::sinh>("sinh"),
    unary<::cosh>("cosh"),
    unary<::tanh>("tanh"),
    unary<::asinh>("asinh"),
    unary<::acosh>("acosh"),
    unary<::atanh>("atanh"),
    unary<::cbrt>("cbrt"),
    unary<::erf>("erf"),
    unary<::erfc>("erfc"),
    unary<lgamma_without_sign>("lgamma"),
    unary<::tgamma>("tgamma"),
    unary<sine_pi>("sinpi"),
    unary<cosine_pi>("cospi"),
    {"atan2", 2, ::atan2},
    {"pow", 2, ::pow},
    {"hypot", 2, ::hypot},
    {"fmod", 2, ::fmod},
    {"remainder", 2, ::remainder},
    {"nextafter", 2, ::nextafter},
};

}  // namespace

Intrinsic::Intrinsic(ir::Expr node) : node_(node) {
  for (const Row& row : rows) {
    if ((node->name == row.name || node->name == std::string(row.name) + "f") && node->operands.size() == row.arity) {
      function_ = row.name == "nextafter" && node->type == ir::Type::float32 ? next_float : row.function;
      return;
    }
  }
  fail(ErrorKind::device,
       "the reference device has no intrinsic {} of {} arguments; it has the C library's math functions", node->name,
       node->operands.size());
}

// Single precision is computed in double and rounded.
ir::Bits Intrinsic::operator()(ir::Bits a, ir::Bits b) const {
  const double x = ir::to_double(a, node_->operands.front()->type), y = ir::to_double(b, node_->operands.back()->type);
  return ir::from_double(function_(x, y), node_->type);
}

const Overrides& math_overrides() {
  static const Overrides& all = *[] {
    auto* overrides = new Overrides;
    for (const Row& row : rows) {
      for (const DType type : {float32, float64}) {
        const Function lowering =
            row.arity == 1 ? Function([&row, type](Value x) { return intrinsic(row.name, type, x); })
                           : Function([&row, type](Value x, Value y) { return intrinsic(row.name, type, x, y); });
        overrides->replace(row.name, Target::reference, type, lowering);
      }
    }
    return overrides;
  }();
  return all;
}

}  // namespace ricci::backend::reference
