// Every function against the reference table and against MPFR, on the host and on each device.
//
// RICCI_MATH_SAMPLES=N sweeps N arguments a function, and prints the greatest errors as rows of docs/math.md.
#include <fmt/core.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <optional>

#include "math/batch.hpp"
#include "math/catalogue.hpp"

namespace oracle {
namespace {

using Wide = std::complex<long double>;
template <class T>
constexpr bool is_complex = ri::detail::ComplexLike<T>;
template <class T>
using Part = decltype(std::real(T{}));

template <class T>
struct Trial : Batch<T> {
  const typename std::remove_cvref_t<decltype(functions_of<T>())>::value_type* entry = nullptr;
  double bound = 0;
  std::vector<Wide> want{};
  std::vector<long double> scale{};
};

template <class T>
T narrowed(Wide z) {
  if constexpr (is_complex<T>) {
    return T(z);
  } else {
    return static_cast<T>(z.real());
  }
}

Wide parse(const nlohmann::json& number) {
  if (number.is_array()) return {parse(number[0]).real(), parse(number[1]).real()};
  return std::strtod(number.get<std::string>().c_str(), nullptr);
}

template <class T>
std::vector<Trial<T>> table_rows() {
  std::vector<Trial<T>> trials;
  std::ifstream file("tests/data/math.jsonl");
  for (std::string line; std::getline(file, line);) {
    const auto row = nlohmann::json::parse(line);
    if (row["dtype"].get<std::string>() != to_string(ri::dtype_of<T>)) continue;
    Trial<T>& trial = trials.emplace_back();
    for (const auto& entry : functions_of<T>()) {
      if (row["fn"] == entry.name && row["args"].size() == static_cast<std::size_t>(entry.arity)) trial.entry = &entry;
    }
    if (trial.entry == nullptr) throw std::runtime_error("the catalogue lacks " + row["fn"].get<std::string>());
    trial.expression = row["fn"] == "divide" ? "a[i] / b[i]" : trial.entry->call();
    trial.bound = row["ulp"];
    for (const auto& number : row["args"].front()) trial.a.push_back(narrowed<T>(parse(number)));
    for (const auto& number : row["args"].back()) trial.b.push_back(narrowed<T>(parse(number)));
    for (const auto& number : row["want"]) trial.want.push_back(parse(number));
    trial.scale.resize(trial.want.size());
  }
  return trials;
}

const char* requested_samples() { return std::getenv("RICCI_MATH_SAMPLES"); }

/// Enough bits that textbook formulas survive the cancellation that arguments of this size cause.
int bits_for(Wide z) {
  const auto of = [](long double x) { return x == 0 ? 0 : 2 * std::abs(std::ilogb(x)); };
  return 192 + std::max(of(z.real()), of(z.imag()));
}

template <class T>
void add_sample(Trial<T>& trial, std::mt19937_64& random) {
  const auto draw = [&] { return narrowed<T>({sample<Part<T>>(random), sample<Part<T>>(random)}); };
  const T a = trial.a.emplace_back(draw()), b = trial.b.emplace_back(draw());
  const auto& entry = *trial.entry;
  mpfr_set_default_prec(bits_for(Wide(a)));
  if constexpr (is_complex<T>) {
    const BigComplex x(a.real(), a.imag()), y(b.real(), b.imag()), want = entry.exact(x, y);
    trial.want.emplace_back(want.re.rounded(), want.im.rounded());
    trial.scale.push_back(entry.scale ? entry.scale(x, y).rounded() : 0);
  } else {
    // The special functions do not cancel, and are slow with many bits.
    if (entry.name.find("gamma") != std::string::npos || entry.name.starts_with("erf")) mpfr_set_default_prec(160);
    trial.want.emplace_back(entry.exact(a, b).rounded());
    trial.scale.push_back(entry.scale ? entry.scale(a, b).rounded() : 0);
  }
}

template <class T>
const std::vector<Trial<T>>& sweep() {
  static const auto trials = [] {
    const int samples = requested_samples() ? std::atoi(requested_samples()) : 400;
    std::vector<Trial<T>> made;
    std::mt19937_64 random(1);
    for (const auto& entry : functions_of<T>()) {
      Trial<T>& trial = made.emplace_back(Trial<T>{{entry.call()}, &entry, entry.bound});
      for (int k = 0; k < (is_complex<T> ? samples / 4 : samples); ++k) add_sample(trial, random);
    }
    return made;
  }();
  return trials;
}

template <class T>
double error_of(const Trial<T>& trial, std::size_t k, T got) {
  const Wide want = trial.want[k];
  // An exponent so large that its rounding exceeds a turn leaves no digit of a complex power.
  if (is_complex<T> && trial.entry->scale && !(trial.scale[k] < 1000 * std::abs(want))) return 0;
  const long double size = std::fmax(std::fmax(std::abs(want.real()), std::abs(want.imag())), std::abs(trial.scale[k]));
  return std::max(ulps(std::real(got), want.real(), size), ulps<Part<T>>(std::imag(got), want.imag(), size));
}

/// Gives each trial's greatest error. With no device it runs on the host.
template <class T>
std::vector<double> check(const std::vector<Trial<T>>& trials, std::optional<ri::Device> device) {
  std::vector<double> greatest;
  const auto on_device = device ? run_batches(trials, *device) : std::vector<std::vector<T>>{};
  for (const Trial<T>& trial : trials) {
    const auto result = [&](std::size_t k) {
      return device ? on_device[greatest.size()][k] : (*trial.entry)(trial.a[k], trial.b[k]);
    };
    std::size_t worst = 0;
    double error = 0;
    for (std::size_t k = 0; k < trial.want.size(); ++k) {
      if (const double next = error_of(trial, k, result(k)); next > error) std::tie(worst, error) = std::pair(k, next);
    }
    EXPECT_LE(error, trial.bound) << std::setprecision(18) << ri::dtype_of<T> << " " << trial.expression
                                  << " at a = " << trial.a[worst] << ", b = " << trial.b[worst] << " is "
                                  << result(worst) << ", not " << trial.want[worst];
    greatest.push_back(error);
  }
  return greatest;
}

void check_table(std::optional<ri::Device> device) {
  const std::size_t rows = check(table_rows<float>(), device).size() + check(table_rows<double>(), device).size() +
                           check(table_rows<std::complex<float>>(), device).size() +
                           check(table_rows<std::complex<double>>(), device).size();
  EXPECT_EQ(rows, 106U);
}

template <class Single, class Double>
void check_sweep(std::optional<ri::Device> device) {
  const std::vector<double> singles = check(sweep<Single>(), device), doubles = check(sweep<Double>(), device);
  if (requested_samples() == nullptr) return;
  for (std::size_t k = 0; k < singles.size(); ++k) {
    const auto& entry = functions_of<Single>()[k];
    const char* arguments[2][2] = {{"x", "x, y"}, {"z", "z, w"}};
    fmt::print("| `{}({})` | {} | {:.1f} / {:.1f} |\n", entry.name, arguments[is_complex<Single>][entry.arity - 1],
               entry.bound, singles[k], doubles[k]);
  }
}

TEST(HostAccuracy, ReferenceTable) { check_table({}); }
TEST(HostAccuracy, RealSweep) { check_sweep<float, double>({}); }
TEST(HostAccuracy, ComplexSweep) { check_sweep<std::complex<float>, std::complex<double>>({}); }

DEVICE_SUITE(Accuracy);
TEST_P(Accuracy, ReferenceTable) { check_table(device()); }
TEST_P(Accuracy, RealSweep) { check_sweep<float, double>(device()); }
TEST_P(Accuracy, ComplexSweep) { check_sweep<std::complex<float>, std::complex<double>>(device()); }

/// Each multiplication rounds, so a power that is written out is held to as many ulps as its exponent's size.
template <class T>
void check_whole_powers(ri::Device device) {
  constexpr int exponents[] = {2, 3, 4, 7, 12, 16, -1, -2, -4, -15};
  std::mt19937_64 random(1);
  std::vector<T> bases(400);
  for (T& base : bases) base = std::uniform_real_distribution<T>(0.25, 4)(random);
  std::vector<Batch<T>> batches;
  for (const int exponent : exponents) batches.push_back({fmt::format("a[i]^({})", exponent), bases, bases});
  const auto results = run_batches(batches, device);
  for (std::size_t n = 0; n < batches.size(); ++n) {
    for (std::size_t k = 0; k < bases.size(); ++k) {
      const long double want = std::pow(static_cast<long double>(bases[k]), exponents[n]);
      ASSERT_LE(ulps(results[n][k], want, want), std::abs(exponents[n])) << bases[k] << "^" << exponents[n];
      ASSERT_EQ(results[n][k], ri::pow(bases[k], exponents[n]));
    }
  }
}

TEST_P(Accuracy, WholePowers) {
  check_whole_powers<float>(device());
  check_whole_powers<double>(device());
}

}  // namespace
}  // namespace oracle
