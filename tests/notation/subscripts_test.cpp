// Ranges, gathers, scatters, records, lists and recurrences, beyond what tests/data/notation.jsonl holds.
#include <cmath>

#include <ricci/create.hpp>

#include "notation/fixture.hpp"

INSTANTIATE_TEST_SUITE_P(On, Notation, testing::ValuesIn(support::test_devices()), support::device_suffix);

TEST_P(Notation, EllipsisStandsForAnyNumberOfAxes) {
  const ri::Kernel product("C[...,i,j] := A[...,i,k] * B[...,k,j]");
  EXPECT_ARRAY(product(counting({2, 2}), counting({2, 1})), make(ri::int64, {2, 1}, {1, 3}));
  EXPECT_ARRAY(product(counting({2, 1, 2, 2}), counting({2, 1, 2, 1})), make(ri::int64, {2, 1, 2, 1}, {1, 3, 23, 33}));
  EXPECT_EQ(values("s[j] := A[...,j]", {{"A", counting({2, 2, 2})}}), (Numbers{12, 16}));
  EXPECT_EQ(values("y[i] := max[...](A[i,...])", {{"A", counting({2, 2, 2})}}), (Numbers{3, 7}));
}

TEST_P(Notation, AnOutputIndexGivesWayBeforeAFilterDoes) {
  EXPECT_EQ(
      values("y[i] = x[i+a] * k[a]", {{"y", ints({-1, -1, -1, -1})}, {"x", ints({1, 2, 3, 4})}, {"k", ints({10, 1})}}),
      (Numbers{12, 23, 34, -1}));
}

TEST_P(Notation, ConditionalShiftsGiveARangeOnlyIfNothingElseDoes) {
  EXPECT_ARRAY(eval("y[i] := i > 1 ? x[i-1] : 0", {{"x", ints({5, 6, 7})}}), ints({0, 6, 7}).with_origin({1}));
  EXPECT_EQ(values("y[i] := i < 2 && x[i+1] > x[i]", {{"x", ints({5, 6, 1})}}), (Numbers{1, 0, 0}));
  EXPECT_EQ(values("y[i] := i < size(x,0) ? x[i] : -1 (i in 0:4)", {{"x", ints({5, 6})}}), (Numbers{5, 6, -1, -1}));
  EXPECT_ERROR(bounds, eval("y[i] := x[i] + (i >= 0 ? x[i-1] : 0)", {{"x", ints({5, 6})}}), "subscript -1", "0:2");
}

TEST_P(Notation, RangesMayDependOnData) {
  const ri::Array x = ints({1, 2, 4, 8});
  const ri::Kernel prefix("n := keep[k]; s := x[i] (i in 0:n)");
  EXPECT_EQ(numbers_of(prefix(vec(ri::bool_, {1, 0, 1}), x)), Numbers{3});
  EXPECT_EQ(numbers_of(prefix(vec(ri::bool_, {1, 1, 1}), x)), Numbers{7});
  EXPECT_ARRAY(eval("y[i] := x[i+$lag]", {{"x", x}, {"lag", make(ri::int32, {}, {2})}}), x.with_origin({-2}));
  EXPECT_EQ(values("(argmax) n := x[i]; y := x[$n - 1]", {{"x", x}}), Numbers{4});
}

TEST_P(Notation, OffsetsNarrowAnIndexByTheirExtremes) {
  const ri::Arguments data{{"x", counting({10})}, {"p", ints({-1, 2})}};
  EXPECT_ARRAY(eval("y[i] := x[i+p[k]+2] - x[i+p[k]] + 0x[i-p[k]]", data), ints({4, 4, 4, 4}).with_origin({2}));
  EXPECT_ERROR(bounds, eval("y[i] := x[i+p[k]] (i in 1:9)", data), "subscript 10");
}

TEST_P(Notation, AxesMayBeAskedForByName) {
  const ri::Array m = counting({2, 3}).with_axes({"row", "col"});
  EXPECT_EQ(values("y[j] := M[col=j, i] ÷ size(M,row) (j in axes(M,col))", {{"M", m}}), (Numbers{1, 2, 3}));
}

TEST_P(Notation, AProbeDoesNotRepeatAnEarlierUpdate) {
  const ri::Array b = ints({0, 1, 1});
  EXPECT_EQ(values("b[k] += 1; H[b[k]] := 1", {{"b", b}}), (Numbers{0, 1, 2}));
  EXPECT_EQ(numbers_of(b), (Numbers{1, 2, 2}));
}

TEST_P(Notation, SubscriptsNeverWrap) {
  const ri::Array x = counting({600}), big = ints({0x1p62L});
  EXPECT_EQ(values("y[k] := x[2p[k]+1]", {{"x", x}, {"p", vec(ri::uint8, {255})}}), Numbers{511});
  EXPECT_EQ(values("y[k] := begin q = p[k] + p[k]; x[q] + q end", {{"x", x}, {"p", vec(ri::uint8, {200})}}),
            Numbers{400 + 144});
  EXPECT_ERROR(bounds, eval("y[k] := x[4p[k]]", {{"x", x}, {"p", big}}), "4611686018427387904");
  EXPECT_ERROR(bounds, eval("y[k] := x[p[k] << 2]", {{"x", x}, {"p", big}}), "64 bits");
  const ri::Array huge = vec(ri::uint64, {0x1p64L - 1});
  EXPECT_ERROR(bounds, eval("y[k] := x[p[k]]", {{"x", x.with_origin({-5})}, {"p", huge}}), "18446744073709551615");
  EXPECT_EQ(values("y[k] := x[mod(p[k])]", {{"x", x}, {"p", huge}}), Numbers{15});
  EXPECT_ERROR(bounds, eval("y[k] := x[floor(Int, t[k])]", {{"x", x}, {"t", reals({NAN})}}), "NaN");
  EXPECT_ERROR(bounds, eval("y[k] := x[clamp(floor(Int, t[k]))]", {{"x", x}, {"t", reals({-INFINITY})}}), "-Inf");
  const ri::Array far = ints({1, 2, 4}).with_origin({std::int64_t{1} << 62});
  EXPECT_EQ(values("d[i] := x[i+1] - x[i]", {{"x", far}}), (Numbers{1, 2}));
}

TEST_P(Notation, PaddingMayDifferAtEachEndAndSurroundAGather) {
  EXPECT_ARRAY(eval("y[i] := x[pad(i,1,2)] pad=9", {{"x", ints({1, 2})}}), ints({9, 1, 2, 9, 9}).with_origin({-1}));
  EXPECT_EQ(values("y[k] := x[pad(p[k],1)]", {{"x", ints({1, 2})}, {"p", ints({-1, 1, 2})}}), (Numbers{0, 2, 0}));
  EXPECT_ERROR(bounds, eval("y[k] := x[pad(p[k],1)]", {{"x", ints({1, 2})}, {"p", ints({3})}}), "subscript 3", "-1:3");
}

TEST_P(Notation, AScatterMakesItsAxisFromDataOrAsGiven) {
  const ri::Arguments data{{"b", ints({3, 1, 3})}, {"w", reals({1, 2, 4})}};
  EXPECT_ARRAY(eval("H[b[k] in -1:5] := w[k]", data), reals({0, 0, 2, 0, 5, 0}).with_origin({-1}));
  EXPECT_ARRAY(eval("H[b[k]+_] := w[k]", data), reals({2, 0, 5}));
  EXPECT_ERROR(bounds, eval("H[b[k] in 0:3] := w[k]", data), "subscript 3", "0:3");
  EXPECT_ERROR(bounds, eval("H[b[k]-2] := w[k]", data), "subscript -1");
  EXPECT_ARRAY(eval("H[b[k]] := 1", {{"b", ints({})}}), ints({}));
  EXPECT_EQ(values("c[i+j] := a[i] * a[j]", {{"a", ints({1, 2})}}), (Numbers{1, 4, 4}));
  EXPECT_EQ(values("(max) y[2i] := a[i]", {{"a", reals({1, 2})}}), (Numbers{1, -INFINITY, 2}));
  EXPECT_EQ(values("Y[i,b[i]] := 1", {{"b", ints({1, 0})}}), (Numbers{0, 1, 1, 0}));
}

TEST_P(Notation, AScatterTakesEveryReducerAndOption) {
  const ri::Arguments data{{"b", ints({2, 0, 2})}, {"w", reals({1, 2, 3})}};
  EXPECT_ARRAY(eval("(mean) H[b[k]] := w[k]", data), reals({2, NAN, 2}));
  EXPECT_ARRAY(eval("(logsumexp) H[b[k]] := w[k]", data), reals({2, -INFINITY, std::log(std::exp(1) + std::exp(3))}));
  EXPECT_ARRAY(eval("H[b[k]] := w[k] |> sqrt init=0.0", data), reals({std::sqrt(2), 0, 2}));
  EXPECT_EQ(values("(max) H[b[k]] := w[k] init=2.5", data), (Numbers{2.5, 2.5, 3}));
  EXPECT_EQ(values("(argmax) H[b[k]] := w[k]", {{"b", ints({1, 0, 1})}, {"w", reals({1, 2, 3})}}), (Numbers{1, 2}));
  EXPECT_EQ(values("H[b[k]] += 1 |> _^2", {{"H", ints({5, 5, 5})}, {"b", ints({2, 0, 2})}}), (Numbers{6, 5, 9}));
  EXPECT_EQ(values("H[b[k]] -= 1", {{"H", vec(ri::uint8, {5, 5, 1})}, {"b", ints({2, 0, 2})}}), (Numbers{4, 5, 255}));
}

TEST_P(Notation, AScatterReadsBeforeItWritesUnderAnyName) {
  const ri::Array p = ints({1, 2, 0}), x = ints({10, 20, 30}), y = ints({10, 20, 30});
  EXPECT_EQ(values("x[p[k]] = x[k]", {{"x", x}, {"p", p}}), (Numbers{30, 10, 20}));
  const ri::Kernel permute("y[p[k]] = x[k]");
  EXPECT_EQ(numbers_of(permute(ints({0, 0, 0}), p, y)), (Numbers{30, 10, 20}));
  EXPECT_EQ(numbers_of(permute(y, p, y)), (Numbers{30, 10, 20}));
}

TEST_P(Notation, RecordsHaveFieldsThatMayBeTargets) {
  struct Body {
    double mass;
    float vel[2];
  };
  std::vector<Body> bodies{{2, {1, 2}}, {3, {3, 4}}};
  const ri::Array n =
      ri::view(bodies, ri::record<Body>(ri::field("mass", &Body::mass), ri::field("vel", &Body::vel))).to(device());
  EXPECT_ARRAY(eval("p[d] := N[i].mass * N[i].vel[d]", {{"N", n}}), reals({11, 16}));
  EXPECT_EQ(numbers_of(eval("N[i].vel[d] += N[i].mass", {{"N", n}}).field("vel")), (Numbers{3, 4, 6, 7}));
  const ri::Array reversed = eval("M[i] := N[end-i]", {{"N", n}});
  EXPECT_EQ(numbers_of(reversed.field("mass")), (Numbers{3, 2}));
  EXPECT_EQ(numbers_of(reversed.field("vel")), (Numbers{6, 7, 3, 4}));
  EXPECT_ERROR(name, eval("s := N[i].mas", {{"N", n}}), "did you mean mass?");
  EXPECT_ERROR(shape, eval("s := N[i].vel", {{"N", n}}), "N.vel has 2 axes");
  EXPECT_ERROR(type, eval("s := N[i] + 1", {{"N", n}}));
}

TEST_P(Notation, ArraysOfDualNumbersAreRecordsAndNumbers) {
  const ri::Array d = ri::from_fields({{"value", reals({2, 3})}, {"partial", reals({1, 0})}});
  EXPECT_EQ(values("s := d[i].value * d[i].partial", {{"d", d}}), Numbers{2});
  const ri::Array product = eval("(*) p := d[i]^2", {{"d", d}});
  EXPECT_EQ(numbers_of(product.field("value")), Numbers{36});
  EXPECT_EQ(numbers_of(product.field("partial")), Numbers{36});
}

TEST_P(Notation, AListIsSubscriptedTwice) {
  const std::vector<ri::Array> list{ints({1, 2}), ints({3, 4}), ints({5, 6, 0, 0}).slice(0, 0, 2)};
  EXPECT_EQ(values("y[i,d] := R[d][i] + R[end][0]", {{"R", list}}), (Numbers{6, 8, 10, 7, 9, 11}));
  EXPECT_EQ(values("y[i] := R[p[i]][i]", {{"R", list}, {"p", ints({2, 0})}}), (Numbers{5, 2}));
  EXPECT_ERROR(bounds, eval("y[i] := R[3][i]", {{"R", list}}), "subscript 3", "the list R");
  EXPECT_ERROR(shape, eval("y[i] := R[d][i]", {{"R", {ints({1}), ints({1, 2})}}}), "[1]", "[2]");
}

TEST_P(Notation, ASerialRangeSeesEarlierSteps) {
  EXPECT_EQ(values("f[t] = f[t-1] + f[t-2] (t in 2:7 serial)", {{"f", ints({1, 1, 0, 0, 0, 0, 0})}}),
            (Numbers{1, 1, 2, 3, 5, 8, 13}));
  EXPECT_EQ(values("x[t] += x[t+1] (t in 0:3 serial reverse)", {{"x", ints({1, 2, 3, 4})}}), (Numbers{10, 9, 7, 4}));
  EXPECT_EQ(values("x[i] = x[mod(i+1)] (t in 0:2 serial)", {{"x", ints({1, 2, 3})}}), (Numbers{3, 1, 2}));
  EXPECT_EQ(values("x[t] = 0 (t in 3:3 serial)", {{"x", ints({1})}}), Numbers{1});
  EXPECT_EQ(
      values("P[i,j] = 1; P[i,j] = P[i-1,j] + P[i,j-1] (i in 1:3 serial, j in 1:3 serial)", {{"P", counting({3, 3})}}),
      (Numbers{1, 1, 1, 1, 2, 3, 1, 3, 6}));
  const ri::Array a =
      eval("a[t,j] = logsumexp[i](a[t-1,i] + T[i,j]) (t in 1:n serial)",
           {{"a", ri::zeros<double>({3, 2}, device())}, {"T", ri::zeros<double>({2, 2}, device())}, {"n", 3}});
  EXPECT_ARRAY(a.row(2), reals({std::log(4), std::log(4)}));
}
