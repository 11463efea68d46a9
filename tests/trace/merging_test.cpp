// Functions with far more paths than could be explored one by one.
#include <algorithm>
#include <memory>
#include <stdexcept>

#include <ricci/paths.hpp>
#include <ricci/ricci.hpp>

#include "support.hpp"
#include "support/dice.hpp"

namespace {

using ri::Value;

#if defined(__SANITIZE_ADDRESS__)
constexpr bool variables_are_on_the_stack = false;
#elif defined(__has_feature)
constexpr bool variables_are_on_the_stack = !__has_feature(address_sanitizer);
#else
constexpr bool variables_are_on_the_stack = true;
#endif

class Merging : public support::OnEveryDevice {
 protected:
  static constexpr int rows = 40;

  /// Small whole numbers, so that nothing rounds.
  static std::vector<double> numbers(int width) {
    support::Dice dice(width);
    std::vector<double> all(static_cast<std::size_t>(rows * width));
    for (double& number : all) number = static_cast<double>(dice.between(-9, 9));
    return all;
  }
  /// `f` is handed a vector of each row's numbers. Its paths are promised to merge, unless `is_promised` is false.
  template <class Number = Value, class F>
  static std::vector<double> traced(int width, F f, bool is_promised = true) {
    const ri::Array x = support::vector_on(device(), numbers(width)).reshape({rows, width});
    const auto of_row = [&](Value i) {
      if (is_promised) ri::assume_paths_merge();
      std::vector<Number> row;
      for (int k = 0; k < width; ++k) row.push_back(x(i, k));
      return f(row);
    };
    return ri::collect(ri::iota(rows) | ri::map(of_row)).astype(ri::float64).template to_vector<double>();
  }
  template <class Number = Value, class F>
  static void expect_as_on_host(int width, F f, bool is_promised = true) {
    const std::vector<double> all = numbers(width);
    std::vector<double> wanted;
    for (auto row = all.begin(); row != all.end(); row += width) wanted.push_back(f(std::vector(row, row + width)));
    EXPECT_EQ(traced<Number>(width, f, is_promised), wanted);
  }
};
INSTANTIATE_TEST_SUITE_P(On, Merging, testing::ValuesIn(support::test_devices()), support::device_suffix);

template <class T>
bool is_positive(T x) {
  return x > 0;
}

TEST_P(Merging, AComparisonIsABool) {
  expect_as_on_host(4, []<class T>(std::vector<T> x) {
    const bool is_finite = ri::isfinite(x[0]);
    const T greatest = std::max({x[0], x[1], x[2]});
    std::sort(x.begin(), x.end());
    return is_finite && is_positive(x[1]) ? greatest : x[2];
  });
}

const auto positive_part = []<class T>(const std::vector<T>& x) {
  T sum = 0;
  for (const T& v : x) {
    if (v > 0) sum += v;
  }
  return sum;
};
const auto running_maximum = []<class T>(const std::vector<T>& x) {
  T greatest = x[0];
  for (const T& v : x) greatest = std::max(greatest, v);
  return greatest;
};

TEST_P(Merging, PlainLoopsNeedNoPromise) {
  if (!variables_are_on_the_stack) GTEST_SKIP() << "AddressSanitizer moves a function's variables";
  expect_as_on_host(30, positive_part, false);
  expect_as_on_host(64, running_maximum, false);
}

TEST_P(Merging, IndependentBranches) {
  expect_as_on_host(30, positive_part);
  expect_as_on_host<ri::ValueOf<double>>(30, positive_part);
  expect_as_on_host(30, []<class T>(const std::vector<T>& x) {
    T up = 0, down = 1, count = 0;
    for (std::size_t k = 1; k < x.size(); ++k) {
      if (x[k] > 0 && x[k - 1] != x[0]) {
        up += x[k];
      } else {
        down -= up;
        ++count;
      }
    }
    return up * 3 + down + count * 1000;
  });
}

TEST_P(Merging, ARunningMaximumAndItsPosition) {
  expect_as_on_host(64, running_maximum);
  expect_as_on_host(20, []<class T>(const std::vector<T>& x) {
    T least = x[0], position = 0;
    for (std::size_t k = 1; k < x.size(); ++k) {
      if (x[k] >= least) continue;
      least = x[k];
      position = static_cast<double>(k);
    }
    return position;
  });
}

TEST_P(Merging, EarlyReturnsChecksAndThrows) {
  const auto until_large = [](double limit) {
    return [limit]<class T>(const std::vector<T>& x) {
      T sum = 0;
      for (const T& v : x) {
        ri::check(v < limit, "{} is too large", v);
        if (v < -20) throw std::domain_error("too small");
        if (v > 0) sum += v;
        if (sum > 35) return T(-sum);
      }
      return sum;
    };
  };
  expect_as_on_host(16, until_large(10));
  EXPECT_ERROR(arithmetic, traced(16, until_large(9)), "9 is too large");
}

TEST_P(Merging, StoresLocalArraysAndCheckedLoads) {
  constexpr int width = 16;
  std::vector<double> wanted = numbers(width);
  const ri::Array x = support::vector_on(device(), wanted).reshape({rows, width});
  const ri::Array order = ri::collect(ri::iota(rows), {.device = device()});
  const auto update = [](auto&& element, auto& sums) {
    for (int k = 1; k < width; ++k) {
      const auto before = element(k - 1);
      if (element(k) > 0) {
        sums[k % 2] += element(k);
        element(k - 1) = sums[0] - sums[1];
      }
      element(0) += before;
    }
  };
  ri::for_each(order, [&](Value i) {
    ri::assume_paths_merge();
    ri::Local<double, 2> sums;
    update([&](int k) { return x(i, k); }, sums);
  });
  for (int i = 0; i < rows; ++i) {
    std::array<double, 2> sums{};
    update([&](int k) -> double& { return wanted[i * width + k]; }, sums);
  }
  EXPECT_EQ(x.to_vector<double>(), wanted);
}

TEST_P(Merging, AGradientPassesThrough) {
  const ri::Function clipped([](Value v) {
    ri::assume_paths_merge();
    Value sum = 0;
    for (int k = 1; k <= 20; ++k) {
      if (ri::sinpi(v * k) > 0) sum += v * k;
    }
    return sum;
  });
  double slope = 0;
  for (int k = 1; k <= 20; ++k) slope += ri::sinpi(0.137 * k) > 0 ? k : 0;
  const ri::Array x = support::vector_on<double>(device(), {0.137});
  EXPECT_EQ(
      ri::value_and_grad("s := f(x[i])", {{"f", clipped}, {"x", x}}, {"x"}).gradients.at("x").to_vector<double>()[0],
      slope);
}

TEST_P(Merging, BranchesThatChangeTheHostsStateAreExploredOrRefused) {
  const auto counted = []<class T>(const std::vector<T>& x) {
    int count = 0;
    T sum = 0;
    for (const T& v : x) {
      if (v > 0) sum += v, ++count;
    }
    return count == 5 ? sum : -sum;
  };
  const auto alternates = []<class T>(const std::vector<T>& x) {
    bool matches = true;
    for (std::size_t k = 0; k < x.size(); ++k) {
      if (is_positive(x[k]) != (k % 3 == 0)) matches = false;
    }
    return T(matches ? 1 : 0);
  };
  const auto nearly = []<class T>(const std::vector<T>& x) {
    bool matches = true;
    T misses = 0;
    for (std::size_t k = 0; k < x.size(); ++k) {
      if (is_positive(x[k]) != (k % 3 == 0)) matches = false, misses += 1;
    }
    return matches ? x[0] : misses;
  };
  if (device() != ri::reference()) return expect_as_on_host(8, counted);
  expect_as_on_host(9, counted);
  EXPECT_ERROR(limit, traced(24, counted), "make a count, flag or position a Value", "ri::where");
  EXPECT_ERROR(limit, traced(24, alternates), "ri::where");
  EXPECT_ERROR(limit, traced(24, nearly), "ri::where");
}

TEST_P(Merging, NoSampleOfThePathsStandsForThemAll) {
  // The host's mask shows on one path alone.
  const auto rare = []<class T>(const std::vector<T>& x) {
    unsigned mask = 0;
    T sum = 0;
    for (std::size_t k = 0; k < x.size(); ++k) {
      if (x[k] > 0) sum += x[k], mask |= 1U << k;
    }
    return mask == 0x2B5 ? -sum : sum;
  };
  const ri::Array x = support::vector_on<double>(device(), {1, -1, 1, -1, 1, 1, -1, 1, -1, 1});
  const auto of_all = [&](Value i) {
    std::vector<Value> row;
    for (int k = 0; k < 10; ++k) row.push_back(x(i + k));
    return rare(row);
  };
  if (device() != ri::reference()) return expect_as_on_host(5, rare);
  EXPECT_EQ(ri::sum(ri::iota(1) | ri::map(of_all)).item<double>(), -6);
  EXPECT_ERROR(limit, traced(24, rare, false), "ri::assume_paths_merge()");

  const auto on_the_heap = []<class T>(const std::vector<T>& x) {
    std::vector<char> taken(x.size()), wanted(x.size());
    wanted[3] = wanted[7] = wanted[12] = 1;
    T sum = 0;
    for (std::size_t k = 0; k < x.size(); ++k) {
      if (x[k] > 0) sum += x[k], taken[k] = 1;
    }
    return taken == wanted ? -sum : sum;
  };
  const auto beside_a_value = []<class T>(const std::vector<T>& x) {
    const auto both = std::make_unique<std::pair<T, unsigned>>();
    for (std::size_t k = 0; k < x.size(); ++k) {
      if (x[k] > 0) both->first += x[k], both->second |= 1U << k;
    }
    return both->second == 0x2B5 ? -both->first : both->first;
  };
  EXPECT_ERROR(limit, traced(20, on_the_heap, false), "ri::assume_paths_merge()");
  EXPECT_ERROR(limit, traced(20, beside_a_value, false), "ri::assume_paths_merge()");
}

TEST_P(Merging, SortingStaysWithinItsArray) {
  expect_as_on_host(6, []<class T>(std::vector<T> x) {
    std::sort(x.begin(), x.end());
    return x[0] + 20 * x[2] + 400 * x[5];
  });
}

}  // namespace
