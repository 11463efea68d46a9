// Random templates, run on the host and traced. A template here is an interpreter of a random tree, written once for
// any number type, so that C++ itself decides every conversion.
#include <algorithm>
#include <stdexcept>

#include <ricci/ricci.hpp>

#include "support.hpp"
#include "support/dice.hpp"

namespace {

enum class Step : std::uint8_t {
  argument,
  constant,
  sum,
  difference,
  product,
  mean,
  long_product,
  accumulate,
  branch,
  choice,
  ramp,
  count,
  median,
  shift,
  check,
};

struct Tree {
  Step step = Step::argument;
  int number = 0;
  std::vector<Tree> parts{};
};

Tree random_tree(support::Dice& dice, int depth) {
  if (depth == 0) return {dice.chance(60) ? Step::argument : Step::constant, static_cast<int>(dice.between(1, 9))};
  Tree tree{static_cast<Step>(dice.between(2, static_cast<int>(Step::check))), static_cast<int>(dice.between(2, 9))};
  for (int k = 0; k < 2; ++k) tree.parts.push_back(random_tree(dice, static_cast<int>(dice.between(0, depth - 1))));
  return tree;
}

/// With trees three deep and arguments under 200, nothing here overflows an `int`, which the host leaves undefined.
template <class Plain, class T>
T evaluate(const Tree& tree, T x) {
  if (tree.step == Step::argument) return x;
  if (tree.step == Step::constant) return T(tree.number);
  T a = evaluate<Plain>(tree.parts[0], x), b = evaluate<Plain>(tree.parts[1], x);
  const int n = tree.number;
  const T small = ri::min(ri::max(b, T(0)), T(9));
  switch (tree.step) {
    case Step::sum: return T(a + b);
    case Step::difference: return T(a - b);
    case Step::product: return T(a * small);
    case Step::mean: return T((a + b) / 2);
    case Step::long_product: return T(a * 1'000LL / 4'096LL);
    case Step::accumulate: return (a += b) /= T(4);
    case Step::branch: return a - b < T(n) ? a : b;
    case Step::choice: return T(ri::where(a < b, T(n), T(1)) / T(2) + a);
    case Step::ramp: return T(ri::for_loop(0, n, a, [](auto i, T total) { return T(total + T(i) / T(4)); }));
    case Step::count: {
      const auto halve = [](T rest, T steps) { return std::tuple{T(rest / 2), T(steps + 1)}; };
      return T(std::get<1>(ri::while_loop(std::tuple{a, T(0)}, [](T rest, T) { return rest > 1; }, halve)) / 2);
    }
    case Step::median: {
      std::array three{a, b, x};
      std::nth_element(three.begin(), three.begin() + 1, three.end(), [](T p, T q) { return p < q; });
      return three[1];
    }
    case Step::shift:
      if constexpr (std::is_integral_v<Plain>) return T((a * 3 ^ ~b) >> 2);
      return T(-a);
    default:
      if (a == T(n)) throw std::domain_error("met " + std::to_string(n));
      return b;
  }
}

struct Tally {
  int equal = 0, refused = 0;
};

/// Every float here is a short binary fraction, so even rounding leaves no difference.
template <class Plain>
void compare_runs(ri::Device device, int trees, Tally& untyped) {
  support::Dice dice(sizeof(Plain) + (std::is_signed_v<Plain> ? 100 : 0) + (std::is_integral_v<Plain> ? 10 : 0));
  for (int round = 0; round < trees; ++round) {
    SCOPED_TRACE(testing::Message() << ri::dtype_of<Plain> << ", tree " << round);
    const Tree tree = random_tree(dice, 2 + round % 2);
    const auto f = [&](auto v) { return evaluate<Plain>(tree, v); };
    std::vector<Plain> numbers;
    std::vector<double> wanted;
    std::optional<Plain> thrower;
    for (int k = 0; k < 6; ++k) {
      const auto number =
          static_cast<Plain>(dice.between(std::is_signed_v<Plain> ? -12 : 0, round % 3 == 0 ? 120 : 12));
      try {
        wanted.push_back(static_cast<double>(f(number)));
        numbers.push_back(number);
      } catch (const std::domain_error&) {
        thrower = number;
      }
    }
    if (numbers.empty()) continue;
    const auto run = [&](const std::vector<Plain>& given, const auto& transducer) {
      return ri::collect(support::vector_on(device, given) | transducer)
          .astype(ri::float64)
          .template to_vector<double>();
    };
    EXPECT_EQ(run(numbers, ri::map<Plain>(f)), wanted);
    if (thrower) {
      EXPECT_ERROR(arithmetic, run({*thrower}, ri::map<Plain>(f)), "met ");
    }
    try {
      EXPECT_EQ(run(numbers, ri::map(f)), wanted);
      ++untyped.equal;
    } catch (const ri::Error& error) {
      // A bitwise operator may be the first to meet a fraction.
      const auto says = [&](std::string_view words) { return error.message().find(words) != std::string_view::npos; };
      EXPECT_TRUE(says("ri::map<") || says("cast") || says("not defined for float64") || says("and float64"))
          << error.what();
      ++untyped.refused;
    }
  }
}

DEVICE_SUITE(RandomTemplates);

TEST_P(RandomTemplates, EqualTheirHostRunsOrAreRefused) {
  const int trees = device() == ri::reference() ? 120 : 6;
  Tally untyped;
  compare_runs<std::uint8_t>(device(), trees, untyped);
  compare_runs<std::int8_t>(device(), trees, untyped);
  compare_runs<int>(device(), trees, untyped);
  compare_runs<unsigned>(device(), trees, untyped);
  compare_runs<double>(device(), trees, untyped);
  EXPECT_GT(untyped.equal, trees);
  EXPECT_GT(untyped.refused, 0);
}

}  // namespace
