// What has one right answer, with the standard library as the oracle: rounding, the parts of floats, integers, and the
// sides of branch cuts.
#include <numeric>

#include "math/batch.hpp"
#include "math/catalogue.hpp"

namespace oracle {
namespace {

template <class T>
struct Exact : Batch<T> {
  T (*ours)(T, T), (*wanted)(T, T);
};

#define CASE(text, ours, wanted)                                            \
  Exact<T> {                                                                \
    {text}, [](T a, [[maybe_unused]] T b) { return static_cast<T>(ours); }, \
        [](T a, [[maybe_unused]] T b) { return static_cast<T>(wanted); }    \
  }
#define EXACT_UNARY(name) CASE(#name "(a[i])", ri::name(a), std::name(a))
#define EXACT_BINARY(name) CASE(#name "(a[i], b[i])", ri::name(a, b), std::name(a, b))

/// Tries every pair of `numbers`.
template <class T>
void check(std::vector<Exact<T>> cases, const std::vector<T>& numbers, ri::Device device) {
  for (Exact<T>& each : cases) {
    for (const T a : numbers) {
      each.a.resize(each.a.size() + numbers.size(), a);
      each.b.insert(each.b.end(), numbers.begin(), numbers.end());
    }
  }
  const auto same = [](T x, T y) { return x == y || (x != x && y != y); };
  const auto results = run_batches(cases, device);
  for (std::size_t c = 0; c < cases.size(); ++c) {
    for (std::size_t k = 0; k < results[c].size(); ++k) {
      const T a = cases[c].a[k], b = cases[c].b[k], want = cases[c].wanted(a, b), host = cases[c].ours(a, b);
      if (same(results[c][k], want) && same(host, want)) continue;
      ADD_FAILURE() << cases[c].expression << " at " << a << ", " << b << " is " << results[c][k]
                    << ", and on the host " << host << ", not " << want;
      break;
    }
  }
}

template <class T>
void check_floats(ri::Device device) {
  using Limits = std::numeric_limits<T>;
  std::vector<T> numbers;
  for (const T size :
       {T(0), Limits::denorm_min(), Limits::min(), std::nextafter(T(0.5), T(0)), T(0.5), T(1), T(2.5), T(3), T(140),
        T(270), T(1060), T(2090), 1 / Limits::epsilon() + 1, Limits::max(), Limits::infinity()}) {
    numbers.insert(numbers.end(), {size, -size});
  }
  numbers.push_back(Limits::quiet_NaN());
  check<T>({EXACT_UNARY(round),
            EXACT_UNARY(nearbyint),
            EXACT_UNARY(logb),
            EXACT_UNARY(ilogb),
            EXACT_UNARY(fabs),
            EXACT_UNARY(isnan),
            EXACT_UNARY(isinf),
            EXACT_UNARY(isfinite),
            EXACT_UNARY(isnormal),
            EXACT_UNARY(signbit),
            EXACT_UNARY(fpclassify),
            EXACT_BINARY(fmin),
            EXACT_BINARY(fmax),
            EXACT_BINARY(fdim),
            EXACT_BINARY(fmod),
            EXACT_BINARY(remainder),
            EXACT_BINARY(nextafter),
            EXACT_BINARY(isless),
            EXACT_BINARY(islessgreater),
            EXACT_BINARY(isunordered),
            CASE("ldexp(a[i], int32(b[i]))", ri::ldexp(a, ri::cast<int>(b)), std::ldexp(a, ri::cast<int>(b))),
            CASE("sign(a[i])", ri::sign(a), a != a ? a : (a > 0) - (a < 0)),
            CASE("lround(a[i])", ri::lround(a), ri::cast<std::int64_t>(std::round(a))),
            CASE("clamp(a[i], -1, 2)", ri::clamp(a, -1, 2), std::clamp<T>(a, -1, 2)),
            CASE("a[i]^4", ri::pow(a, 4), (a * a) * (a * a)),
            CASE("isinf(hypot(a[i], 1, Inf))", ri::isinf(ri::hypot(a, 1, Limits::infinity())), (void(a), true))},
           numbers, device);
}

DEVICE_SUITE(ExactFunctions);

TEST_P(ExactFunctions, OfFloats) {
  check_floats<float>(device());
  check_floats<double>(device());
}

TEST_P(ExactFunctions, OfIntegers) {
  using T = std::int32_t;
  using U = std::uint32_t;
  check<T>({CASE("gcd(a[i], b[i])", ri::gcd(a, b), (std::gcd<std::int64_t, std::int64_t>(a, b))),
            CASE("lcm(a[i] % 999, b[i] % 999)", ri::lcm(a % 999, b % 999), std::lcm(a % 999, b % 999)),
            CASE("sign(a[i])", ri::sign(a), (a > 0) - (a < 0)),
            CASE("int32(countl_one(a[i]))", ri::countl_one(a), std::countl_one(U(a))),
            CASE("int32(countr_one(a[i]))", ri::countr_one(a), std::countr_one(U(a))),
            CASE("int32(bit_width(a[i]))", ri::bit_width(a), std::bit_width(U(a))),
            CASE("fld(a[i], 7)", ri::fld(a, 7), std::floor(a / 7.0)),
            CASE("mod(a[i], -7)", ri::mod(a, -7), a - std::floor(a / -7.0) * -7),
            CASE("a[i]^(b[i] & 1 | 2)", ri::pow(a, (b & 1) | 2), U(a) * U(a) * ((b & 1) != 0 ? U(a) : 1))},
           {0, 1, -1, 12, -18, 35, 255, 1 << 30, INT32_MAX, INT32_MIN}, device());
}

TEST_P(ExactFunctions, BranchCutsFollowTheSignOfZero) {
  using Z = std::complex<double>;
#define CUT(name) {#name, [](Z z) { return std::name(z); }}
  const std::pair<std::string, Z (*)(Z)> functions[] = {CUT(sqrt), CUT(log),   CUT(asin),  CUT(acos),
                                                        CUT(atan), CUT(asinh), CUT(acosh), CUT(atanh)};
  std::vector<Z> points;
  for (const double x : {0.5, -0.5, 3.0, -3.0, 1e300, -1e300}) {
    points.insert(points.end(), {{x, 0.0}, {x, -0.0}, {0.0, x}, {-0.0, x}});
  }
  std::vector<Batch<Z>> batches;
  for (const auto& function : functions) batches.push_back({function.first + "(a[i])", points, points});
  const auto results = run_batches(batches, device());
  for (std::size_t f = 0; f < results.size(); ++f) {
    for (std::size_t k = 0; k < points.size(); ++k) {
      const Z want = functions[f].second(points[k]);
      EXPECT_LE(std::abs(results[f][k] - want), 4e-15 * std::abs(want)) << functions[f].first << points[k];
    }
  }
}

}  // namespace
}  // namespace oracle
