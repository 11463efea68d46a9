// The special functions at seeded arguments, against their definitions: finite sums, power series and integrals.
//
// RICCI_MATH_SAMPLES=N sweeps N arguments a function, and prints the greatest errors as rows of docs/math.md.
#include <fmt/core.h>

#include <functional>

#include <ricci/special.hpp>

#include "math/batch.hpp"
#include "math/big.hpp"

namespace oracle {
namespace {

using Point = std::vector<double>;
using Wide = long double;

Big factorial(const Big& n) { return tgamma(n + 1); }

/// The sum of `count` terms from `term`, where term k + 1 is term k times `ratio(k)`.
Big series(Big term, double count, const std::function<Big(double)>& ratio) {
  Big sum = 0;
  for (double k = 0; k < count; ++k) {
    sum = sum + term;
    term = term * ratio(k);
  }
  return sum;
}

Big hermite(double n, const Big& x) {
  return series(pow(2 * x, n), (n + 1) / 2,
                [&](double k) { return -(n - 2 * k) * (n - 2 * k - 1) / (4 * (k + 1) * x * x); });
}

Big laguerre(double n, double m, const Big& x) {
  return series(factorial(n + m) / factorial(n) / factorial(m), n + 1,
                [&](double k) { return -x * (n - k) / ((k + 1) * (k + m + 1)); });
}

Big legendre(double l, double m, const Big& x) {
  if (m > l) return 0;
  const Big first = factorial(l + m) / factorial(l - m) / factorial(m) * pow(sqrt(1 - x * x) / 2, m);
  return series(first, l - m + 1,
                [&](double k) { return (1 - x) * (m - l + k) * (m + l + 1 + k) / (2 * (k + 1) * (k + m + 1)); });
}

Big spherical_legendre(double l, double m, const Big& angle) {
  if (m > l) return 0;
  return pow(Big(-1), m) * sqrt((2 * l + 1) / (4 * big_pi()) * factorial(l - m) / factorial(l + m)) *
         legendre(l, m, cos(angle));
}

/// J for a `sign` of -1, and I for 1.
Big first_kind(const Big& order, const Big& x, int sign) {
  return series(pow(x / 2, order) / factorial(order), 100 + 3 * x.as<double>(),
                [&](double k) { return sign * x * x / (4 * (k + 1) * (order + k + 1)); });
}

/// Y for a `sign` of -1, and K for 1. A whole order is approached from beside it.
Big second_kind(const Big& given, const Big& x, int sign) {
  const Big order = given + 0x1p-100, own = first_kind(order, x, sign), mirrored = first_kind(-order, x, sign);
  return (sign < 0 ? own * cospi(order) - mirrored : (mirrored - own) * big_pi() / 2) / sinpi(order);
}

Big to_spherical(const Big& x) { return sqrt(big_pi() / (2 * x)); }

/// The integral of (1 - k² sin²)^power / (1 - n sin²) up to an angle within a quarter turn, by the tanh-sinh rule.
Big elliptic(Wide k, Wide power, Wide n, Wide angle) {
  constexpr Wide step = 1.0L / 32;
  Wide sum = 0;
  for (int node = -128; node <= 128; ++node) {
    const Wide inner = std::sinh(node * step) * 1.5L, at = angle / (1 + std::exp(-2 * inner));
    const Wide sine = std::pow(std::sin(at), 2), cosine = std::pow(std::cos(at), 2);
    const Wide weight = 0.75L * std::cosh(node * step) / std::pow(std::cosh(inner), 2);
    sum += weight * std::pow(cosine + (1 - k) * (1 + k) * sine, power) / (cosine + (1 - n) * sine);
  }
  return sum * step * angle;
}

struct Range {
  double low, high;
  bool whole = false;
};

struct Entry {
  std::string name;
  double (*on_host)(const double*);
  double bound;
  std::vector<Range> ranges;
  Big (*exact)(const Point&);
};

constexpr Range degree{0, 41, true}, unit{-1, 1}, modulus{-0.999, 0.999}, characteristic{-10, 0.99}, angle{-1.57, 1.57},
    order{0, 50}, radius{0, 100};
constexpr Wide quarter = 1.57079632679489661923L;

#define ENTRY(name, bound, formula, ...) \
  {#name, ri::detail::special::name, bound, {__VA_ARGS__}, [](const Point& a) { return formula; }}
const Entry entries[] = {
    ENTRY(hermite, 16, hermite(a[0], a[1]), degree, {-20, 20}),
    ENTRY(laguerre, 32, laguerre(a[0], 0, a[1]), degree, radius),
    ENTRY(assoc_laguerre, 32, laguerre(a[0], a[1], a[2]), degree, degree, radius),
    ENTRY(legendre, 16, legendre(a[0], 0, a[1]), degree, unit),
    ENTRY(assoc_legendre, 32, legendre(a[0], a[1], a[2]), degree, degree, unit),
    ENTRY(sph_legendre, 1024, spherical_legendre(a[0], a[1], a[2]), degree, degree, {0, 3.14}),
    ENTRY(beta, 1024, tgamma(Big(a[0])) * tgamma(Big(a[1])) / tgamma(Big(a[0]) + a[1]), {0, 200}, {0, 200}),
    ENTRY(expint, 16, Big::of(mpfr_eint, Big(a[0])), {-100, 100}),
    ENTRY(riemann_zeta, 256, Big::of(mpfr_zeta, Big(a[0])), {-60, 60}),
    ENTRY(comp_ellint_1, 16, elliptic(a[0], -0.5, 0, quarter), modulus),
    ENTRY(comp_ellint_2, 32, elliptic(a[0], 0.5, 0, quarter), modulus),
    ENTRY(comp_ellint_3, 64, elliptic(a[0], -0.5, a[1], quarter), modulus, characteristic),
    ENTRY(ellint_1, 16, elliptic(a[0], -0.5, 0, a[1]), modulus, angle),
    ENTRY(ellint_2, 32, elliptic(a[0], 0.5, 0, a[1]), modulus, angle),
    ENTRY(ellint_3, 64, elliptic(a[0], -0.5, a[1], a[2]), modulus, characteristic, angle),
    ENTRY(cyl_bessel_j, 32, first_kind(a[0], a[1], -1), order, radius),
    ENTRY(cyl_bessel_i, 32, first_kind(a[0], a[1], 1), order, radius),
    ENTRY(cyl_neumann, 32, second_kind(a[0], a[1], -1), order, radius),
    ENTRY(cyl_bessel_k, 32, second_kind(a[0], a[1], 1), order, radius),
    ENTRY(sph_bessel, 32, first_kind(a[0] + 0.5, a[1], -1) * to_spherical(a[1]), degree, radius),
    ENTRY(sph_neumann, 32, second_kind(a[0] + 0.5, a[1], -1) * to_spherical(a[1]), degree, radius),
};

struct Sample {
  Point arguments;
  Wide want;
  /// Near a zero, errors count in ulps of x f′(x), since a change of x in its last place moves the result that much.
  Wide size;
};

/// One number in three is drawn near 0.
Sample draw(const Entry& entry, std::mt19937_64& random) {
  const auto uniform = [&] { return static_cast<double>(random() >> 11) * 0x1p-53; };
  Point point;
  for (const auto& [low, high, whole] : entry.ranges) {
    double number = low + (high - low) * uniform();
    if (random() % 3 == 0) number *= std::exp2((whole ? -3 : -12) * uniform());
    point.push_back(whole ? std::floor(number) : number);
  }
  Point beside = point;
  beside.back() *= 1 - 0x1p-30;
  const Wide want = entry.exact(point).rounded(), change = entry.exact(beside).rounded() - want;
  return {point, want, std::max(std::abs(want), std::abs(change) * 0x1p30)};
}

const char* requested_samples() { return std::getenv("RICCI_MATH_SAMPLES"); }

const std::vector<std::vector<Sample>>& samples() {
  static const auto all = [] {
    mpfr_set_default_prec(512);
    std::mt19937_64 random(1);
    std::vector<std::vector<Sample>> made;
    for (const Entry& entry : entries) {
      std::vector<Sample>& own = made.emplace_back(requested_samples() ? std::atoi(requested_samples()) : 40);
      for (Sample& sample : own) sample = draw(entry, random);
    }
    return made;
  }();
  return all;
}

void check_sweep(const std::function<Point(const Entry&, const Point& arguments)>& run) {
  auto own = samples().begin();
  for (const Entry& entry : entries) {
    Point flat;
    for (const Sample& sample : *own) flat.insert(flat.end(), sample.arguments.begin(), sample.arguments.end());
    const Point got = run(entry, flat);
    double greatest = 0;
    for (std::size_t k = 0; k < own->size(); ++k) {
      const Sample& sample = (*own)[k];
      const double error = ulps(got[k], sample.want, sample.size);
      EXPECT_LE(error, entry.bound) << entry.name << testing::PrintToString(sample.arguments);
      greatest = std::max(greatest, error);
    }
    if (requested_samples() != nullptr) fmt::print("| `{}` | {} | {:.1f} |\n", entry.name, entry.bound, greatest);
    ++own;
  }
}

TEST(SpecialOnHost, Sweep) {
  check_sweep([](const Entry& entry, const Point& arguments) {
    Point results;
    for (std::size_t k = 0; k < arguments.size(); k += entry.ranges.size())
      results.push_back(entry.on_host(&arguments[k]));
    return results;
  });
}

DEVICE_SUITE(SpecialAccuracy);

TEST_P(SpecialAccuracy, Sweep) {
  check_sweep([](const Entry& entry, const Point& arguments) {
    std::string call = entry.name + "(a[i,0]";
    for (std::size_t k = 1; k < entry.ranges.size(); ++k) call += ", a[i," + std::to_string(k) + "]";
    const ri::Array a = ri::view(arguments).reshape({-1, entry.ranges.size()}).to(device());
    return ri::eval("y[i] := " + call + ")", {{"a", a}}).to_vector<double>();
  });
}

}  // namespace
}  // namespace oracle
