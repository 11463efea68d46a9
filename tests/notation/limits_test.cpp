// Past each limit, a prompt error; up to it, a result.
#include "notation/fixture.hpp"

TEST(NotationLimits, GiveBothNumbers) {
  EXPECT_ERROR(limit, ri::Kernel("s := 1" + std::string(1 << 20, ' ')), "1048582", "1048576");
  EXPECT_ERROR(limit, ri::Kernel(repeated("s := 1\n", 10001)), "10001", "10000");
  EXPECT_ERROR(limit, ri::Kernel("s := " + repeated("(", 300) + "1" + repeated(")", 300)), "300", "256");
  for (const char* opening : {"-", "2^", "f(", "x[", "begin ", "1 ? 1 : ", "sum[k]("}) {
    EXPECT_ERROR(limit, ri::Kernel("s := " + repeated(opening, 100000) + "1"), "256");
  }
  std::string indices = "i0";
  for (int k = 1; k < 65; ++k) indices += ",i" + std::to_string(k);
  EXPECT_ERROR(limit, ri::Kernel("s := x[" + indices + "]"), "65", "64");
  ri::Arguments many;
  for (int k = 0; k < 4097; ++k) many.emplace_back("c" + std::to_string(k), k);
  EXPECT_ERROR(limit, ri::eval("s := c0", many), "4097", "4096");
  EXPECT_ERROR(limit, ri::eval("s := 1 (i in 0:2^40, j in 0:2^40)"), "points");
}

// These would take a compiler long, and test only the front end and the passes.
TEST(NotationLimits, AllowWhatLiesBelowThem) {
  const ri::Arguments one{{"x", support::array_of(ri::int64, {1}, {1}).to(ri::reference())}};
  const auto value = [&](const std::string& text) { return numbers_of(ri::eval(text, one)).at(0); };
  EXPECT_EQ(value("y[i] := x[i]" + repeated(" + x[i]", 9999)), 10000);
  EXPECT_EQ(value("y[i] := begin a = x[i]; " + repeated("a = a*a; ", 5000) + "a end"), 1);
  EXPECT_EQ(value("y[i] := " + repeated("-(", 254) + "x[i]" + repeated(")", 254)), 1);
  EXPECT_EQ(value("y[i] := x[i]\n" + repeated("y[i] := y[i] + 1\n", 9999)), 10000);
}

TEST_P(Notation, RefusesAnAllocationBeyondTheDevice) {
  EXPECT_ERROR(limit, eval("H[b[k]] := 1", {{"b", ints({1e14L})}}));
  EXPECT_ERROR(limit, eval("H[b[k]] := 1", {{"b", ints({0x1p63L - 1})}}));
}

TEST_P(Notation, NestsReductionsAsDeepAsBrackets) {
  const ri::Array halves = reals({0.5, 0.5}), three = reals({3});
  EXPECT_EQ(values("s := " + repeated("sum[k](x[k] * ", 255) + "7" + repeated(")", 255), {{"x", halves}}), Numbers{7});
  std::string opening, indices = "0";
  for (int k = 0; k < 64; ++k) {
    opening += "sum[i" + std::to_string(k) + "](x[i" + std::to_string(k) + "] + ";
    indices += " + i" + std::to_string(k);
  }
  EXPECT_EQ(values("s := " + opening + indices + repeated(")", 64), {{"x", three}}), Numbers{192});
}

TEST_P(Notation, AReductionDoesNotCaptureTheIndexOfALocal) {
  EXPECT_EQ(values("s := sum[j](begin a = x[j]; sum[k](a * x[k]^2) end)", {{"x", ints({1, 2})}}), Numbers{15});
  EXPECT_EQ(values("s := sum[j](sum[k](x[j] * x[k]) |> max[l](_ * x[l]^2))", {{"x", ints({1, 2})}}), Numbers{36});
}

TEST_P(Notation, AProbeRepeatsOnlyTheStatementsThatItsSubscriptNeeds) {
  const ri::Arguments arguments{{"x", ints({1, 2, 3})}, {"p", ints({1, 2, 0})}};
  EXPECT_EQ(values("y[i] := x[i]\n" + repeated("y[p[i]] := y[i]\n", 31), arguments), (Numbers{3, 1, 2}));
  EXPECT_EQ(values("y[i] := 2p[i]; q[i] := y[i]; y[i] := 10x[i]; H[q[i]] := y[i]", arguments),
            (Numbers{30, 0, 10, 0, 20}));
}
