// Checks, printing, and what an error says of where it arose.
#include <algorithm>
#include <complex>
#include <sstream>

#include <ricci/ricci.hpp>

#include "support.hpp"

namespace {

using ri::Value;
using Lines = std::vector<std::string>;

DEVICE_SUITE(Debugging);

template <class F>
Lines printed_by(F work) {
  testing::internal::CaptureStdout();
  EXPECT_NO_THROW(work());
  std::istringstream text(testing::internal::GetCapturedStdout());
  Lines lines;
  for (std::string line; std::getline(text, line);) lines.push_back(line);
  return lines;
}

Lines in_order(Lines lines) {
  std::ranges::sort(lines);
  return lines;
}

TEST_P(Debugging, ACheckCarriesItsMessage) {
  const auto root = [](auto v) {
    ri::check(v >= 0, "a {negative} 100%");
    ri::check(v < 100, "{} has {:.1f}, which is over {}", "v", v, 100);
    return ri::sqrt(v);
  };
  const auto total = [&](const std::vector<double>& numbers) {
    return ri::sum(support::vector_on(device(), numbers) | ri::map(root)).item<double>();
  };
  EXPECT_EQ(total({4, 9}), 5);
  EXPECT_ERROR(arithmetic, total({4, -9}), "a {negative} 100%");
  EXPECT_ERROR(arithmetic, total({4, 123.44}), "v has 123.4, which is over 100");
  EXPECT_EQ(root(4.0), 2);
  EXPECT_ERROR(arithmetic, root(123.44), "v has 123.4, which is over 100");
  EXPECT_ERROR(arithmetic, support::mapped(root, support::vector_on<float>(device(), {-1})), "negative");
}

TEST_P(Debugging, AFailedCheckEndsItsElement) {
  const ri::Array x = support::vector_on<int>(device(), {1, 2, 3});
  const auto reads_past_end = [&](Value i) {
    ri::check(i < 3, "no element {}", i);
    if (x(i) > 1) x(i) += 0;
  };
  const auto never_ends = [](Value v) {
    const auto step = [](Value n) { return ri::check(n > -5, "missed"), n - 2; };
    ri::while_loop(v, [](Value n) { return n != 0; }, step);
  };
  EXPECT_ERROR(arithmetic, ri::for_each(ri::iota(4), reads_past_end), "no element 3");
  EXPECT_ERROR(arithmetic, ri::for_each(x, never_ends), "missed");
  ri::for_each(x, [](Value v) {
    if (v > 5) ri::check(false, "not reached");
  });
}

TEST_P(Debugging, ChecksAddNoPaths) {
  int runs = 0;
  const ri::Function checked([&](Value v) {
    ++runs;
    for (int k = 0; k < 50; ++k) ri::check(v != k, "met {}", k);
    return v;
  });
  EXPECT_ERROR(arithmetic, support::mapped(checked, support::vector_on<int>(device(), {-1, 42})), "met 42");
  EXPECT_EQ(runs, 1);
}

TEST_P(Debugging, EachElementPrintsItsLine) {
  const ri::Array x =
      ri::collect(ri::iota(37) | ri::map([](Value i) { return ri::cast<float>(i) / 10; }), {.device = device()});
  Lines wanted(37, "plain");
  for (int i = 0; i < 37; i += 2) wanted.push_back((std::ostringstream() << "x[" << i << "]=" << i / 10.0).str());
  const auto show = [](Value i, Value v) {
    ri::print("plain");
    if (i % 2 == 0) ri::print("x[{}]={}", i, v);
  };
  EXPECT_EQ(in_order(printed_by([&] { ri::for_each(ri::enumerate(x), show); })), in_order(wanted));

  const ri::Function twice([](Value v) { return ri::print("got {}", v), 2 * v; });
  const ri::Array two = support::vector_on<int>(device(), {4, 5});
  EXPECT_EQ(
      in_order(printed_by([&] { EXPECT_EQ(ri::eval("s := f(x[i])", {{"f", twice}, {"x", two}}).item<int>(), 18); })),
      (Lines{"got 4", "got 5"}));
}

TEST_P(Debugging, AnElementsLinesKeepTheirOrder) {
  const auto story = [](Value n) {
    ri::print("again");
    ri::print("again");
    const Value sum = ri::for_loop(0, n, 0, [](Value k, Value total) {
      ri::print("again");
      ri::print("k={}", k);
      return total + k;
    });
    ri::for_each(ri::iota(n) | ri::filter([](Value k) { return k > 0; }), [](Value k) { ri::print("kept {}", k); });
    ri::print("done");
    return sum;
  };
  const ri::Array n = support::vector_on<int>(device(), {2});
  EXPECT_EQ(printed_by([&] { EXPECT_EQ(ri::collect(n | ri::map(story)).to_vector<long>()[0], 1); }),
            (Lines{"again", "again", "again", "k=0", "again", "k=1", "kept 1", "done"}));
}

TEST_P(Debugging, FormatsAreAsOnTheHost) {
  const auto show = [](auto v) {
    ri::print("\"{}\" \\ 5%d {{é}} {} {:+08.2f}|{:<4}|{:#x} {}", v, v > 0, v, ri::cast<int>(v), ri::cast<int>(v * 100),
              ri::cast<std::uint64_t>(v * 1e30));
  };
  const Lines wanted{"\"2.55\" \\ 5%d {é} true +0002.55|2   |0xfe 18446744073709551615"};
  EXPECT_EQ(printed_by([&] { show(2.55); }), wanted);
  EXPECT_EQ(printed_by([&] { ri::for_each(support::vector_on<double>(device(), {2.55}), show); }), wanted);
  const ri::Array z = support::vector_on<std::complex<float>>(device(), {{0.1F, -2}});
  EXPECT_EQ(printed_by([&] { ri::for_each(z, [](Value v) { ri::print("{}", std::pair{v, 1}); }); }),
            Lines{"((0.1, -2), 1)"});

  EXPECT_ERROR(syntax, ri::print("{} {}", 1), "more fields");
  EXPECT_ERROR(syntax, ri::print("i=%d", 1), "write {}");
  EXPECT_ERROR(syntax, ri::print("{", 1), "lone brace");
  EXPECT_ERROR(syntax, ri::print("{:n}", 1), "cannot show");
}

TEST_P(Debugging, ABoundsErrorSaysWhichArray) {
  const ri::Array x = support::vector_on<float>(device(), {1, 2, 3, 4}), grid = ri::zeros<int>({3, 2}, device());
  EXPECT_ERROR(bounds, ri::sum(ri::iota(4) | ri::map([&](Value i) { return x(i) + grid(i, 0); })),
               "index 3 is outside 0:3 on axis 0 of the int32 array of shape");
}

}  // namespace
