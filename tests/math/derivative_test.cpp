// Dual numbers against differences taken in MPFR, and at the edges where a plain formula gives NaN.
#include "math/batch.hpp"
#include "math/catalogue.hpp"

namespace oracle {
namespace {

using ri::Dual;
constexpr double inf = std::numeric_limits<double>::infinity();
constexpr double points[] = {-30.25, -2.25, -0.75, -0x1p-20, 0x1p-20, 0.375, 0.875, 1.75, 9.25, 30.25};
constexpr double second_argument = 1.375, direction = 0.5;

/// The function along a line that moves both arguments.
Big on_line(const RealEntry& entry, double x, double step) {
  mpfr_set_default_prec(500);
  return entry.exact(Big(x) + step, Big(second_argument) + direction * step);
}

/// NaN outside the domain.
double first_derivative(const RealEntry& entry, double x) {
  return ((on_line(entry, x, 0x1p-70) - on_line(entry, x, -0x1p-70)) * 0x1p69).as<double>();
}

void expect_close(double got, double want, double tolerance, const std::string& what, double x) {
  if (std::isfinite(want)) {
    EXPECT_NEAR(got, want, tolerance * std::abs(want) + 1e-100) << what << " at " << x;
  }
}

TEST(Derivatives, FirstAndSecondOnTheHost) {
  for (const RealEntry& entry : real_functions()) {
    for (const double x : points) {
      const double first = entry(Dual{x, 1}, Dual{second_argument, direction}).partial;
      expect_close(first, first_derivative(entry, x), 1e-12, entry.name, x);

      const Dual2 nested = entry(Dual2{{x, 1}, {1, 0}}, Dual2{{second_argument, direction}, {direction, 0}});
      const Big curve = on_line(entry, x, 0x1p-70) - 2 * on_line(entry, x, 0) + on_line(entry, x, -0x1p-70);
      expect_close(nested.partial.partial, (curve * 0x1p140).as<double>(), 1e-8, entry.name + "''", x);
    }
  }
}

const std::complex<double> complex_points[] = {{0.5, 0.25}, {-1.5, 2}, {-0.25, -3}, {2, -0.5}};
const std::complex<double> complex_second(1.25, -0.5), complex_direction(0.5, 1);

void expect_complex_derivative(std::complex<double> got, const ComplexEntry& entry, std::complex<double> z) {
  mpfr_set_default_prec(200);
  const auto at = [&](double step) {
    const BigComplex move(step * complex_direction.real(), step * complex_direction.imag());
    return entry.exact(BigComplex(z.real(), z.imag()) + move,
                       BigComplex(complex_second.real(), complex_second.imag()) + move);
  };
  const BigComplex slope = (at(0x1p-60) - at(-0x1p-60)) / 0x1p-59;
  const std::complex want(slope.re.as<double>(), slope.im.as<double>());
  EXPECT_LE(std::abs(got - want), 1e-13 * std::abs(want)) << entry.name << " at " << z << " has the slope " << got;
}

TEST(Derivatives, ComplexOnTheHost) {
  for (const ComplexEntry& entry : complex_functions()) {
    for (const auto z : complex_points) {
      const auto result = entry(Dual{z, complex_direction}, Dual{complex_second, complex_direction});
      expect_complex_derivative(result.partial, entry, z);
    }
  }
}

struct Edge {
  const char* name;
  Dual1 a, b;
  double slope;
};
const Edge edges[] = {
    {"sqrt", {0, 0}, {}, 0},
    {"log", {0, 0}, {}, 0},
    {"log1mexp", {0, 1}, {}, -inf},
    {"log1mexp", {-inf, 1}, {}, 0},
    {"logistic", {-800, 1}, {}, 0},
    {"log1pexp", {0, 1}, {}, 0.5},
    {"log1pexp", {inf, 1}, {}, 1},
    {"tanh", {800, 1}, {}, 0},
    {"cexpexp", {inf, 1}, {}, 0},
    {"xexpx", {-inf, 1}, {}, 0},
    {"asinh", {0x1p600, 1}, {}, 0x1p-600},
    {"log1psq", {0x1p600, 1}, {}, 0x1p-599},
    {"pow", {0, 1}, {0, 0}, 0},
    {"pow", {0, 1}, {2, 1}, 0},
    {"pow", {-2, 1}, {2, 0}, -4},
    {"hypot", {0, 1}, {0, 1}, 0},
    {"xlogy", {0, 0}, {0, 1}, 0},
    {"logaddexp", {3, 1}, {3, 0}, 0.5},
    {"logaddexp", {-inf, 1}, {-inf, 1}, 0},
    {"logaddexp", {-inf, 1}, {2, 3}, 3},
};

const RealEntry& entry_of(const Edge& edge) {
  return *std::find_if(real_functions().begin(), real_functions().end(),
                       [&](const RealEntry& entry) { return entry.name == edge.name; });
}

TEST(Derivatives, EdgesOnTheHost) {
  for (const Edge& edge : edges) EXPECT_EQ(entry_of(edge)(edge.a, edge.b).partial, edge.slope) << edge.name;
  EXPECT_EQ(ri::max(ri::sqrt(Dual{0.0, 1}), 1).partial, 0);
  EXPECT_EQ(ri::pow(Dual{-2.0, 1}, 3).partial, 12);
  EXPECT_EQ((Dual{inf, 1} * 2).partial, 2);
}

DEVICE_SUITE(Duals);

TEST_P(Duals, RealFunctionsAndEdges) {
  std::vector<Batch<Dual1>> batches;
  for (const RealEntry& entry : real_functions()) {
    Batch<Dual1>& batch = batches.emplace_back(Batch<Dual1>{entry.call()});
    for (const double x : points) {
      batch.a.emplace_back(x, 1);
      batch.b.emplace_back(second_argument, direction);
    }
  }
  for (const Edge& edge : edges) batches.push_back({entry_of(edge).call(), {edge.a}, {edge.b}});

  const auto results = run_batches(batches, device());
  auto result = results.begin();
  for (const RealEntry& entry : real_functions()) {
    for (std::size_t k = 0; k < std::size(points); ++k) {
      expect_close((*result)[k].partial, first_derivative(entry, points[k]), 1e-12, entry.name, points[k]);
    }
    ++result;
  }
  for (const Edge& edge : edges) EXPECT_EQ((*result++)[0].partial, edge.slope) << edge.name << " at " << edge.a;
}

TEST_P(Duals, ComplexFunctions) {
  std::vector<Batch<Dual<std::complex<double>>>> batches;
  for (const ComplexEntry& entry : complex_functions()) {
    batches.push_back({entry.call(), {{complex_points[1], complex_direction}}, {{complex_second, complex_direction}}});
  }
  const auto results = run_batches(batches, device());
  for (std::size_t k = 0; k < results.size(); ++k) {
    expect_complex_derivative(results[k][0].partial, complex_functions()[k], complex_points[1]);
  }
}

}  // namespace
}  // namespace oracle
