#include <cmath>

#include <ricci/create.hpp>
#include <ricci/gradient.hpp>
#include <ricci/kernel.hpp>

#include "support/arrays.hpp"
#include "support/devices.hpp"

namespace {

class Softmax : public testing::TestWithParam<ri::Device> {
 protected:
  ri::Array numbers(const ri::Shape& shape, const std::vector<long double>& values,
                    ri::DType type = ri::float64) const {
    return support::array_of(type, shape, values).to(GetParam());
  }
  void expect_near(const ri::Array& got, const ri::Array& want) const {
    EXPECT_TRUE(support::arrays_match(got, want, support::default_tolerance(want.dtype())));
  }
};
INSTANTIATE_TEST_SUITE_P(On, Softmax, testing::ValuesIn(support::test_devices()), support::device_suffix);

TEST_P(Softmax, ATermOfMinusInfinityHasNoWeightAndNoGradient) {
  const ri::Array x = numbers({2, 3}, {0, std::log(3.0L), -INFINITY, -INFINITY, -INFINITY, -INFINITY});
  expect_near(ri::eval("P[i,j] := softmax[j](x[i,j])", {{"x", x}}), numbers({2, 3}, {0.25, 0.75, 0, 0, 0, 0}));
  expect_near(ri::eval("P[i,j] := logsoftmax[j](x[i,j])", {{"x", x}}),
              numbers({2, 3}, {std::log(0.25L), std::log(0.75L), -INFINITY, -INFINITY, -INFINITY, -INFINITY}));
  expect_near(ri::vjp("s := softmax[j](x[i,j]) * j", {{"x", x}}, numbers({}, {1}), {"x"}).at("x"),
              numbers({2, 3}, {-0.1875, 0.1875, 0, 0, 0, 0}));
  expect_near(ri::vjp("y[i] := logsoftmax[j](x[i,j])", {{"x", x}}, numbers({2}, {1, 1}), {"x"}).at("x"),
              numbers({2, 3}, {0.5, -0.5, 0, 0, 0, 0}));
}

TEST_P(Softmax, LargeTermsKeepTheirWeights) {
  expect_near(ri::eval("P[j] := softmax[j](x[j])", {{"x", numbers({2}, {1e9, 1e9}, ri::float32)}}),
              numbers({2}, {0.5, 0.5}, ri::float32));
}

TEST_P(Softmax, ItsIndexHasTheRangeOfTheEnclosingOne) {
  const ri::Array v = numbers({2}, {4, 8});
  expect_near(ri::eval("s := softmax[j](j * log(3)) * v[j]", {{"v", v}}), numbers({}, {7}));
  expect_near(ri::eval("s := sum[j](softmax[j](x[j+1]) * v[j])", {{"x", numbers({4}, {9, 1, 1, 9})}, {"v", v}}),
              numbers({}, {6}));
  expect_near(ri::eval("P[a,b] := softmax[a,b](v[a] - v[a] + 0v[b])", {{"v", v}}),
              numbers({2, 2}, {0.25, 0.25, 0.25, 0.25}));
}

TEST(SoftmaxErrors, NameTheSpelling) {
  const auto run = [](const char* text) { return [text] { ri::eval(text, {{"x", ri::zeros<double>({2})}}); }; };
  EXPECT_TRUE(support::throws(ri::ErrorKind::name, {"softmax[k](x[k])"}, run("y[j] := softmax(x[j])")));
  EXPECT_TRUE(support::throws(ri::ErrorKind::name, {"gives a vector"}, run("(softmax) y[j] := x[j]")));
  EXPECT_TRUE(support::throws(ri::ErrorKind::syntax, {"one term"}, run("y[j] := softmax[j](x[j], x[j])")));
}

}  // namespace
