// Types, reducers, text, Kernel and einsum, beyond what tests/data/notation.jsonl holds.
#include <cmath>
#include <complex>
#include <thread>

#include <ricci/cache.hpp>

#include "frontend/notation/contraction.hpp"
#include "notation/fixture.hpp"

TEST_P(Notation, RefusesPromotionsThatLoseValues) {
  const ri::Array small = vec(ri::int8, {1}), natural = vec(ri::uint64, {1});
  EXPECT_ERROR(type, eval("y[i] := a[i] + b[i]", {{"a", small}, {"b", natural}}), "uint64", "int8");
  EXPECT_ERROR(type, eval("y[i] := a[i] + 300", {{"a", small}}), "300", "int8");
  const ri::Kernel add("y[i] := a[i] + c");
  EXPECT_ARRAY(add(small, 100), vec(ri::int8, {101}));
  EXPECT_ERROR(type, add(small, 300), "300", "int8");
  EXPECT_ERROR(type, eval("x[i] = x[i] * im", {{"x", reals({1})}}), "complex128", "float64");
  EXPECT_ERROR(type, eval("n[i] += 0.5", {{"n", small}}), "cast");
  EXPECT_ERROR(type, eval("(&) s := x[i]", {{"x", reals({1})}}), "float64");
  EXPECT_ERROR(type, eval("y[i] := sincos(x[i])", {{"x", reals({1})}}), "2 results");
}

TEST_P(Notation, AHostIntegerMustFitWhereverItIsNarrowed) {
  const ri::Array small = vec(ri::int8, {1});
  for (const char* text : {"y[i] := max(a[i], c)", "y[i] := mod(a[i], c)", "y[i] := a[i] > 0 ? c : a[i]",
                           "y[i] := a[pad(i,1)] pad=c", "a[i] = c", "(max) m := a[i] init=c"}) {
    EXPECT_ERROR(type, eval(text, {{"a", small}, {"c", 300}}), "300", "int8");
  }
  EXPECT_EQ(values("y[i] := max(a[i], c)", {{"a", small}, {"c", 100}}), Numbers{100});
  EXPECT_EQ(values("y[i] := a[i] < c", {{"a", small}, {"c", 256}}), Numbers{1});
}

TEST_P(Notation, SumsWidenAfterTheyPromote) {
  const ri::Array a = vec(ri::int8, {-100, 100}), b = vec(ri::uint8, {250, 200});
  EXPECT_ARRAY(eval("s := a[i] * b[i] * b[i]", {{"a", a}, {"b", b}}), make(ri::int64, {}, {-2250000}));
  EXPECT_ARRAY(eval("s := b[i] + b[i]", {{"b", b}}), make(ri::uint64, {}, {900}));
  EXPECT_ARRAY(eval("y[i] := b[i] + b[i]", {{"b", b}}), vec(ri::uint8, {244, 144}));
  EXPECT_ARRAY(eval("(max) m := b[i] + b[i]", {{"b", b}}), make(ri::uint8, {}, {244}));
  EXPECT_ARRAY(eval("y[i] := b[i] > 220", {{"b", b}}), vec(ri::bool_, {1, 0}));
  EXPECT_ARRAY(eval("H[b[i]÷200] := b[i]", {{"b", b}}), vec(ri::uint64, {0, 450}));
}

TEST_P(Notation, HalfFloatsAccumulateInFloat32AndRoundOnce) {
  for (const ri::DType type : {ri::float16, ri::bfloat16}) {
    const ri::Array one = vec(type, {1});
    EXPECT_TRUE(support::arrays_match(eval("s := x[mod(k)] (k in 0:4096)", {{"x", one}}), make(type, {}, {4096}), 0));
    EXPECT_ARRAY(eval("y[i] := (x[i] + 4096) - 4096", {{"x", one}}), one);
    EXPECT_ARRAY(eval("H[k÷4096] := x[0] (k in 0:4096)", {{"x", one}}), vec(type, {4096}));
  }
}

TEST_P(Notation, WeakNumbersTakeTheArraysPrecision) {
  const ri::Array x = vec(ri::float32, {2});
  EXPECT_ARRAY(eval("y[i] := x[i] * sum[k](0.5k) / size(x,0) (k in 0:3)", {{"x", x}}), vec(ri::float32, {3}));
  EXPECT_ARRAY(eval("y[i] := x[i] * c", {{"x", x}, {"c", std::complex(0.0, 1.0)}}), make(ri::complex64, {1}, {0, 2}));
  EXPECT_ARRAY(eval("y[i] := on ? x[i] : 0", {{"x", x}, {"on", true}}), x);
  EXPECT_ARRAY(eval("y[i] := x[i] * c", {{"x", x}, {"c", support::array_of(ri::float64, {}, {3})}}), reals({6}));
}

TEST_P(Notation, PositionsAreFirstAndRowMajor) {
  EXPECT_EQ(values("(argmax) n := x[i,j]", {{"x", make(ri::bool_, {2, 2}, {1, 0, 0, 1})}}), Numbers{0});
  EXPECT_EQ(
      values("(argmin) n := x[i,j]", {{"x", make(ri::float64, {2, 3}, {1, 0, 0, 5, NAN, NAN}).with_origin({4, 4})}}),
      Numbers{4});
  EXPECT_EQ(values("y := x[argmin[k](abs(x[k] - 5))]", {{"x", ints({1, 4, 6}).with_origin({-7})}}), Numbers{4});
}

TEST_P(Notation, EmptyReductionsGiveTheirIdentity) {
  const ri::Arguments none{{"x", reals({})}};
  EXPECT_ARRAY(eval("(mean) m := x[i]", none), make(ri::float64, {}, {NAN}));
  EXPECT_EQ(values("(logsumexp) m := x[i]", none), Numbers{-INFINITY});
  EXPECT_EQ(values("m := size(x,0) > 0 ? max[i](x[i]) : -1", none), Numbers{-1});
  EXPECT_EQ(values("(max) m ^= x[i]", {{"m", make(ri::float64, {}, {3})}, {"x", reals({})}}), Numbers{3});
  EXPECT_ERROR(shape, eval("(argmin) n := x[i]", none), "argmin of nothing", "0:0");
}

TEST_P(Notation, FinalisersComeBeforeTheOldValue) {
  EXPECT_EQ(values("s += x[i]^2 |> sqrt", {{"s", make(ri::float64, {}, {1})}, {"x", reals({3, 4})}}), Numbers{6});
  EXPECT_EQ(values("s := 2 * _ <| x[i]^2 |> sqrt |> _ + 1", {{"x", reals({3, 4})}}), Numbers{12});
}

TEST_P(Notation, ReadsTextAsPastedFromAPaper) {
  const ri::Array x = ints({1, 2});
  EXPECT_EQ(values("\xEF\xBB\xBF"
                   "y[i′]\t:=\xC2\xA0μ·x[i'] − 2×i' ⋅ (x[i′] ≥ 2) + (1 ≤ 0) + (1 ≠ 1)\r\n",
                   {{"x", x}, {"μ", 10}}),
            (Numbers{10, 18}));
  EXPECT_EQ(values("G[i,i'] := x[i] - x[i']", {{"x", x}}), (Numbers{0, -1, 1, 0}));
  EXPECT_EQ(values("y := z' * 1e−1 * 10 + 2e-3 * 0 + 2e", {{"z", std::complex(1.0, 2.0)}, {"e", 0.5}}),
            (Numbers{2, -2}));
  EXPECT_EQ(values("y := begin\n  a = 2\n  a = a^-1.0 * 8\n  1/2a\nend + (1 << 2 * 3) - 2^3^0"),
            Numbers{0.125 + 12 - 2});
  EXPECT_EQ(values("y[k] := c (k in 0:2)", {{"c", 7}}), (Numbers{7, 7}));
}

TEST_P(Notation, UsesFunctionsAndReducersOfTheUsers) {
  const ri::Array x = ints({1, 2, 3});
  const ri::Function twice("twice_over", [](ri::Value v) { return 2 * v; }), square([](ri::Value v) { return v * v; });
  const ri::Kernel apply("y[i] := f(x[i])", {.inputs = {"f", "x"}});
  EXPECT_EQ(numbers_of(apply(twice, x)), (Numbers{2, 4, 6}));
  EXPECT_EQ(numbers_of(apply(square, x)), (Numbers{1, 4, 9}));
  EXPECT_EQ(numbers_of(ri::Kernel("s := twice_over(x[i]) |> g", {.functions = {twice, {"g", square}}})(x)),
            Numbers{144});

  const std::string name = "late_" + std::string(to_string(device().target())) + std::to_string(device().index());
  const ri::Kernel late("(" + name + ") s := x[i] init=7");
  EXPECT_ERROR(name, late(x), "unknown reducer");
  ri::register_reducer(name, [](ri::Value a, ri::Value b) { return ri::where(a != 0, a, b); }, 0);
  EXPECT_EQ(numbers_of(late(x)), Numbers{7});
}

TEST_P(Notation, AKernelNamesItsInputsAndOutputs) {
  const ri::Kernel stats("m[j] := mean[i](x[i,j]); v[j] := mean[i]((x[i,j] - m[j])^2); n += 1",
                         {.inputs = {"n", "x"}, .outputs = {"v", "n", "m"}});
  const ri::Array n = make(ri::int64, {}, {0}), x = counting({2, 2}, ri::float64);
  const auto [v, same, m] = stats.call<3>(n, x);
  EXPECT_ARRAY(m, reals({1, 2}));
  EXPECT_ARRAY(v, reals({1, 1}));
  EXPECT_EQ(same.data(), n.data());
  EXPECT_EQ(stats.updated(), ri::Names{"n"});
  stats.compile(n, x);
  EXPECT_EQ(numbers_of(stats.run({{"x", x}, {"n", n}}).at("n")), Numbers{2});
  EXPECT_ERROR(name, stats(n, x), "call<3>");
  EXPECT_ERROR(name, stats.call<3>(n), "takes 2 arguments (n, x)");
  EXPECT_ERROR(name, ri::Kernel("y := 1", {.outputs = {"z"}}), "output z");
  EXPECT_EQ(ri::Kernel("t := b[i] * c * pi; y[i] := t + a[i]").inputs(), (ri::Names{"b", "c", "a"}));
}

TEST_P(Notation, OtherScalarsAndLengthsCompileLittle) {
  if (device() == ri::reference()) GTEST_SKIP() << "it compiles nothing";
  const ri::Kernel scale("y[i] := c * x[i+$lag] + n");
  const std::uint64_t before = ri::cache_counters().compiled;
  for (int k = 3; k < 200; ++k) {
    ASSERT_EQ(numbers_of(scale(0.5 * k, counting({100 + k}, ri::float64), k, k)).back(), 0.5 * k * (99 + k) + k);
  }
  EXPECT_LE(ri::cache_counters().compiled - before, 8U);
}

TEST_P(Notation, ThreadsShareAKernel) {
  const ri::Kernel sum("s := x[i]");
  const ri::Device where = device();
  std::vector<std::jthread> threads;
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back([&] {
      for (std::size_t n = 1; n < 200; ++n) {
        EXPECT_EQ(
            sum.with({.threads = 1})(support::array_of(ri::int64, {n}, Numbers(n, 2)).to(where)).item<std::size_t>(),
            2 * n);
      }
    });
  }
}

TEST_P(Notation, ADivisionDoesNotStopPairwiseContraction) {
  const ri::Array a = counting({9, 9}, ri::float64), w = reals({1, 2, 4, 8, 1, 2, 4, 8, 16});
  const ri::Kernel kernel("D[i,l] := A[i,j] / w[j] * A[j,k] * A[k,l] / (2 * w[k]) / 1000");
  EXPECT_NE(kernel.explain(a, w).find("contraction order"), std::string::npos);
  EXPECT_ARRAY(kernel(a, w),
               eval("D[i,l] := 0 + A[i,j] / w[j] * A[j,k] * A[k,l] / (2 * w[k]) / 1000", {{"A", a}, {"w", w}}));
}

TEST_P(Notation, ACommentEndsAtAnyLineEnd) {
  for (const std::string line_end : {"\n", "\r\n", "\r"}) {
    EXPECT_EQ(values("a := 2 # two" + line_end + "b := a + 1 # three" + line_end), Numbers{3});
  }
  EXPECT_EQ(values("a := 2\r+ 1"), Numbers{3});
  EXPECT_ERROR(syntax, eval("a := 2\rb := a"), "carriage return");
}

TEST_P(Notation, AnIntegerComputedFromHostScalarsMustFitOnEveryCall) {
  for (const char* text : {"y[i] := x[i] + 2c", "y[i] := max(x[i], c + c)", "x[p[i]] += c * 2", "x[i] = 2c (j in 0:1)",
                           "(max) y[p[i]] := x[i] init=2c"}) {
    const ri::Kernel kernel(text);
    const auto run = [&](int c) {
      ri::Arguments arguments{{"x", vec(ri::int8, {0})}, {"c", c}};
      if (kernel.inputs().size() == 3) arguments.emplace_back("p", ints({0}));
      return numbers_of(kernel.run(arguments).front().second);
    };
    EXPECT_EQ(run(63), Numbers{126}) << text;
    EXPECT_ERROR(type, run(64), "128", "int8");
    EXPECT_EQ(run(1), Numbers{2}) << text;
  }
}

TEST_P(Notation, LongProductsAreContractedPairwise) {
  const ri::Array a = counting({6, 6}), x = counting({6});
  const ri::Array want =
      eval("p[k] := A[k,l] * x[l]; q[j] := A[j,k] * p[k]; y[i] := 2A[i,j] * q[j]", {{"A", a}, {"x", x}});
  for (const char* text :
       {"y[i] := 2A[i,j] * A[j,k] * A[k,l] * x[l]", "y[i] := 2sum[j,k,l](A[i,j] * A[j,k] * A[k,l] * x[l])"}) {
    const ri::Kernel chain(text);
    EXPECT_ARRAY(chain(a, x), want);
    EXPECT_NE(chain.explain(a, x).find("t1[k] = A[k,l] * x[l], summed over l"), std::string::npos)
        << chain.explain(a, x);
  }
  EXPECT_EQ(ri::Kernel("y[i] := A[i,j] * A[j,i] * x[j]").explain(a, x).find("contraction order"), std::string::npos);

  // One loop over these 27 indices would not end.
  std::string subscripts = "aA";
  for (char c = 'A'; c < 'Z'; ++c) subscripts += {',', c, static_cast<char>(c + 1)};
  const ri::Array shift = eval("S[i,j] := Int(j == (i+1) % 4) (i in 0:4, j in 0:4)");
  EXPECT_EQ(numbers_of(ri::einsum(subscripts + "->aZ", std::vector(26, shift)).row(0)), (Numbers{0, 0, 1, 0}));
}

TEST(Explain, PlansForCudaWithHostArrays) {
  const ri::Kernel histogram("H[b[k]] := 1; (max) most ^= H[n]", {.inputs = {"b", "most"}});
  const ri::Array b = support::array_of(ri::int64, {3}, {4, 0, 4}), most = support::array_of(ri::int64, {}, {0});
  const std::string account =
      histogram.with({.device = ri::cuda()}).explain({{"b", b}, {"most", most}}, {.code = true});
  EXPECT_NE(account.find("n in 0:5 (reduced)"), std::string::npos) << account;
  EXPECT_NE(account.find("__global__"), std::string::npos) << account;
  EXPECT_EQ(numbers_of(most), Numbers{0});
}

TEST(Contraction, StoresNothingFarLargerThanItsArrays) {
  const std::vector<ricci::notation::IndexSet> triangle{0b011, 0b110, 0b101};
  const std::vector<std::int64_t> extents(3, 100'000);
  EXPECT_EQ(ricci::notation::order_contraction(triangle, 0, extents, 10'000'000'000).steps.size(), 2U);
  EXPECT_TRUE(ricci::notation::order_contraction(triangle, 0, extents, 100'000).steps.empty());
}

TEST_P(Notation, EinsumFollowsNumPy) {
  const ri::Array a = counting({2, 2}), v = ints({1, 10});
  EXPECT_EQ(numbers_of(ri::einsum("ij,jk", {a, a})), (Numbers{2, 3, 6, 11}));
  EXPECT_EQ(numbers_of(ri::einsum("aB", {a})), (Numbers{0, 2, 1, 3}));
  EXPECT_EQ(numbers_of(ri::einsum("ii", {a})), Numbers{3});
  EXPECT_EQ(numbers_of(ri::einsum("i i -> i", {a})), (Numbers{0, 3}));
  EXPECT_EQ(numbers_of(ri::einsum(",i", {make(ri::int64, {}, {3}), v})), (Numbers{3, 30}));
  EXPECT_ARRAY(ri::einsum("...j,...j", {counting({2, 1, 2}), a}), make(ri::int64, {2, 2}, {1, 3, 3, 13}));
  EXPECT_EQ(numbers_of(ri::einsum("i,i->", {ints({2}), v})), Numbers{22});
  EXPECT_ERROR(shape, ri::einsum("ij,j", {a, ints({1, 2, 3})}), "length 2", "but 3");
  EXPECT_ERROR(shape, ri::einsum("ij,jk", {a}), "2 operands");
  EXPECT_ERROR(shape, ri::einsum("i", {a}), "2 axes");
  EXPECT_EQ(numbers_of(ri::einsum("...i->i", {a})), (Numbers{2, 4}));
  EXPECT_ERROR(syntax, ri::einsum("i->ii", {v}), "repeats");
  EXPECT_ERROR(syntax, ri::einsum("i1", {a}), "'1'");
}
