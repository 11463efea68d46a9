// Results' shapes with no run, results in the caller's arrays, and batches.
#include <vector>

#include <ricci/create.hpp>
#include <ricci/kernel.hpp>

#include "support/arrays.hpp"
#include "support/devices.hpp"

namespace {

using Elements = std::vector<long double>;

DEVICE_SUITE(Outputs);

TEST(EvalShape, NeedsNoElements) {
  const ri::Array x = ri::placeholder({1'000'000'000, 7}, ri::int8);
  EXPECT_EQ(ri::eval_shape("y[j] := x[i,j+1]", {{"x", x}}), (ri::ArraySpec{ri::int64, {7}, {-1}}));
  const ri::Kernel both("x[i,j] += 1; m := max[i,j](x[i,j])", {.outputs = {"x", "m"}});
  EXPECT_EQ(both.eval_shape({{"x", x}}),
            (std::vector<ri::ArraySpec>{{ri::int8, x.shape(), {0, 0}}, {ri::int8, {}, {}}}));
  EXPECT_ERROR(shape, ri::eval_shape("H[x[i,j]] := 1", {{"x", x}}), "depends on data", "give the range");
}

TEST_P(Outputs, GoToTheCallersArrays) {
  const ri::Array a = support::array_of(ri::float32, {2, 2}, {1, 2, 3, 4}).to(device());
  const ri::Array table = ri::zeros<float>({2, 2}, device());
  ri::eval_into("y[i] := a[i,j]", {{"a", a}}, table.col(1));
  ri::einsum_into("ii->i", {a}, table.col(0));
  EXPECT_EQ(support::numbers_of(table), (Elements{1, 3, 4, 7}));
  EXPECT_ERROR(shape, ri::einsum_into("ii->i", {a}, table), "[2, 2]");
}

TEST_P(Outputs, GainTheAxisOfABatch) {
  const ri::Array a = support::array_of(ri::float64, {3, 2}, {1, 2, 3, 4, 5, 6}).to(device());
  const ri::Kernel loss("s := (w[i] * x[i])^2", {.inputs = {"w", "x"}});
  EXPECT_EQ(support::numbers_of(loss.vmap_kernel({"x"})(a.row(0), a)), (Elements{17, 73, 169}));
  const ri::Array per_sample = loss.vjp_kernel({"w"}).vmap_kernel({"x"})(a.row(0), a, 1.0);
  EXPECT_EQ(support::numbers_of(per_sample), (Elements{2, 16, 18, 64, 50, 144}));
  const ri::Array summed = loss.vmap_kernel({"x"}).vjp_kernel({"w"})(a.row(0), a, 1.0);
  EXPECT_EQ(support::numbers_of(summed), (Elements{70, 224}));
}

}  // namespace
