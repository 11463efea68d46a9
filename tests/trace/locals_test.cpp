// State that branches and loops carry: local arrays, generators and a user's own classes.
#include <algorithm>

#include <ricci/ricci.hpp>

#include "support.hpp"

namespace {

template <class T>
class Bracket {
 public:
  Bracket(T low, T high) : low_(low), high_(high) {}
  T low() const { return low_; }
  T high() const { return high_; }

 private:
  T low_, high_;
};

}  // namespace

template <class T>
struct ricci::Structure<Bracket<T>> {
  static std::pair<T, T> to_parts(const Bracket<T>& whole) { return {whole.low(), whole.high()}; }
  static Bracket<T> from_parts(const std::pair<T, T>& parts) { return {parts.first, parts.second}; }
};

namespace {

using ri::Value;

DEVICE_SUITE(Locals);

template <class T, class F>
std::vector<T> for_numbers(ri::Device device, std::int64_t count, F f) {
  return ri::collect(ri::iota(count) | ri::map(f), {.device = device}).template to_vector<T>();
}

TEST_P(Locals, ALoopFillsAHistogram) {
  const ri::Array digits = support::vector_on<int>(device(), {3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5});
  const auto commonest = [&](Value count) {
    ri::Local<int, 10> seen;
    ri::for_loop(0, count, [&](Value k) {
      if (digits(k) != 3) ++seen[digits(k)];
    });
    return ri::argmax(ri::iota(10) | ri::map([&](Value digit) { return seen[digit]; }));
  };
  EXPECT_EQ(for_numbers<long>(device(), 12, commonest), (std::vector<long>{0, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 5}));
}

TEST_P(Locals, NestedLoopsSortOne) {
  const auto ranked = [](Value rank) {
    ri::Local<float, 5> a{4, -1, 7, 0.5, 2};
    const ri::Local<float, 5> before = a;
    ri::for_loop(1, 5, [&](Value k) {
      ri::while_loop(
          k, [&](Value j) { return j > 0 && a[j] < a[j - 1]; },
          [&](Value j) {
            ri::swap(a[j], a[j - 1]);
            return j - 1;
          });
    });
    return a[rank] + 100 * before[rank];
  };
  EXPECT_EQ(for_numbers<float>(device(), 5, ranked), (std::vector<float>{399, -99.5, 702, 54, 207}));
}

TEST_P(Locals, AQueueMovesAlong) {
  const auto delayed = [](Value steps) {
    ri::Local<long, 40> queue;
    ri::for_loop(0, steps, [&](Value k) {
      for (int j = 39; j > 0; --j) queue[j] = queue[j - 1];
      queue[0] = k + 1;
    });
    return queue[39];
  };
  EXPECT_EQ(for_numbers<long>(device(), 43, delayed).back(), 3);
}

TEST_P(Locals, ItHasAGradientAndCanBeAState) {
  const ri::Function power([](Value v, Value n) {
    ri::Local<double, 4> powers{1};
    ri::for_loop(1, 4, [&](Value k) { powers[k] = powers[k - 1] * v; });
    const auto doubled = ri::for_loop(0, 4, powers, [](Value k, ri::Local<double, 4> state) {
      state[k] *= 2;
      return state;
    });
    return doubled[n];
  });
  const ri::Arguments arguments{{"f", power}, {"x", support::vector_on<double>(device(), {3, 3, 3, 3})}};
  EXPECT_EQ(ri::value_and_grad("s := f(x[i], i)", arguments, {"x"}).gradients.at("x").to_vector<double>(),
            (std::vector<double>{0, 2, 12, 54}));
}

TEST_P(Locals, MistakesAreRefused) {
  using Four = ri::Local<float, 4>;
  const auto run = [&](auto f) { for_numbers<float>(device(), 5, f); };
  EXPECT_ERROR(bounds, run([](Value i) { return Four()[i]; }), "index 4", "a local array");
  EXPECT_ERROR(bounds, run([](Value) { return Four()[-1]; }), "index -1", "a local array");
  const auto in_fold = [](Value n) {
    Four a;
    return ri::sum(ri::iota(n) | ri::map([&](Value k) { return a[0] += k; }));
  };
  const auto in_function = [](Value i) {
    const Four a;
    return ri::Function([&](Value k) { return a[k]; })(i);
  };
  EXPECT_ERROR(trace, run(in_fold), "ri::for_loop");
  EXPECT_ERROR(trace, run(in_function), "outside");
  EXPECT_ERROR(trace, Four(), "inside a function");
}

TEST_P(Locals, AGeneratorGoesOnThroughLoops) {
  const auto draws = [](auto i) {
    ri::Philox rng(7, i);
    auto total = ri::cast<std::uint64_t>(rng());
    total = ri::for_loop(0, i, total, [&](auto k, auto sum) {
      if (k % 3 == 0) sum += rng();
      return sum * 3 + rng();
    });
    const auto step = [](auto, auto own, auto sum) {
      sum += own();
      return std::tuple{own, sum};
    };
    auto [copy, last] = ri::for_loop(0, i, std::tuple{rng, total}, step);
    last ^= copy();
    return last + rng();
  };
  std::vector<std::uint64_t> wanted;
  for (long i = 0; i < 20; ++i) wanted.push_back(draws(i));
  EXPECT_EQ(for_numbers<std::uint64_t>(device(), 20, draws), wanted);
}

TEST_P(Locals, AUsersClassIsAState) {
  const auto root = [](auto v) {
    using Range = Bracket<decltype(v)>;
    const auto halve = [&](const Range& range) {
      const auto middle = (range.low() + range.high()) / 2;
      return middle * middle > v ? Range(range.low(), middle) : Range(middle, range.high());
    };
    return ri::while_loop(
               Range(0, v), [](const Range& range) { return range.high() - range.low() > 1e-6; }, halve)
        .low();
  };
  support::expect_as_on_host<double>(device(), root, {2, 9, 1000});
}

}  // namespace
