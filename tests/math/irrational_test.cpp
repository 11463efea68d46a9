#include <fstream>
#include <nlohmann/json.hpp>

#include "frontend/math/constants.hpp"
#include "math/batch.hpp"
#include "math/big.hpp"

namespace oracle {
namespace {

static_assert(static_cast<float>(ri::pi) > ri::pi && static_cast<double>(ri::pi) < ri::pi);
static_assert(ri::pi != 3.141592653589793 && 3 < ri::π && -ri::logtwo == ri::loghalf && ri::ℯ < ri::pi);
static_assert(!(ri::pi < std::numeric_limits<float>::quiet_NaN()) && ri::pi < std::numeric_limits<float>::infinity());
static_assert(std::is_same_v<decltype(1.F * ri::pi), float> && std::is_same_v<decltype(ri::pi / 2), double>);
static_assert(std::is_same_v<decltype(std::complex<float>() * ri::pi), std::complex<float>>);
static_assert(ri::Irrational("3.14159265358979323846264338327950288") > 3.141592653589793);
static_assert(ri::Irrational("0.5") == 0.5F && ri::Irrational("0.1") < 0.1 && ri::Irrational("-12e2") == -1200);
static_assert(ri::Irrational("0.50000000000000000000000000000000000000000000000001") > 0.5L);
// Just above a tie between floats, which rounding through a double would break downward.
static_assert(static_cast<float>(ri::Irrational("1.00000005960464477539062500000001")) > 1);

template <class T>
struct Neighbours : Batch<T> {
  ri::Irrational constant;
};

/// Each row has the arguments (below, above), to be weighed against `nearest`.
template <class T>
std::vector<Neighbours<T>> rows() {
  std::vector<Neighbours<T>> all;
  std::ifstream file("tests/data/constants.jsonl");
  for (std::string line; std::getline(file, line);) {
    const auto row = nlohmann::json::parse(line);
    if (row["dtype"].get<std::string>() != to_string(ri::dtype_of<T>)) continue;
    const auto number = [&](const char* key) { return static_cast<T>(std::stod(row[key].get<std::string>())); };
    const std::string c = row["constant"];
    const std::string flags = "(a[i] < " + c + ") + 2(a[i] <= " + c + ") + 4(" + c + " < a[i]) + 8(a[i] >= " + c +
                              ") + 16(a[i] == " + c + ") + 32(b[i] - " + c + " == 0)";
    for (const auto& [name, constant] : ri::detail::math::named_constants) {
      if (name != c) continue;
      all.push_back({{flags, {number("below"), number("above")}, {number("nearest"), number("nearest")}}, constant});
    }
  }
  EXPECT_EQ(all.size(), 26U);
  return all;
}

template <class T>
void check_on_host() {
  for (const auto& row : rows<T>()) {
    const T below = row.a[0], above = row.a[1];
    const ri::Irrational c = row.constant;
    EXPECT_TRUE(below < c && below <= c && below != c && !(below >= c) && c > below) << row.expression;
    EXPECT_TRUE(above > c && above >= c && above != c && !(above <= c) && c < above) << row.expression;
    EXPECT_EQ(T(1) * c, row.b[0]) << row.expression;
  }
}

TEST(Irrationals, CompareExactlyOnTheHost) {
  check_on_host<float>();
  check_on_host<double>();
}

TEST(Irrationals, DecimalsAgreeWithMpfr) {
  mpfr_set_default_prec(2000);
  std::mt19937_64 random(2);
  for (int k = 0; k < 500; ++k) {
    const std::string text = (k % 2 == 0 ? "-" : "") + std::to_string(random() % 100) + "." + std::to_string(random()) +
                             std::to_string(random()) + "e" + std::to_string(static_cast<int>(random() % 560) - 270);
    const ri::Irrational constant(text);
    const Big exact = Big::parse(text.c_str());
    EXPECT_EQ(static_cast<double>(constant), exact.as<double>()) << text;
    EXPECT_EQ(static_cast<float>(constant), exact.as<float>()) << text;
    EXPECT_EQ(constant < exact.rounded(), exact < exact.rounded()) << text;
  }
}

TEST(Irrationals, BadDecimalsAreErrors) {
  for (const char* text : {"", ".", "1e", "1.2.3", "pi", " 1", "0x10"}) {
    EXPECT_ERROR(syntax, ri::Irrational(text), "not a decimal");
  }
  EXPECT_ERROR(limit, ri::Irrational("1e99999999999999999999"), "1e308");
  EXPECT_ERROR(limit, ri::Irrational(std::string(201, '1')), "200");
}

DEVICE_SUITE(Constants);

TEST_P(Constants, CompareExactlyInTheNotation) {
  const auto check = [](const auto& batches) {
    const auto results = run_batches(batches, device());
    for (std::size_t k = 0; k < results.size(); ++k) {
      EXPECT_EQ(results[k][0], 1 + 2 + 32) << batches[k].expression;
      EXPECT_EQ(results[k][1], 4 + 8 + 32) << batches[k].expression;
    }
  };
  check(rows<float>());
  check(rows<double>());
}

}  // namespace
}  // namespace oracle
