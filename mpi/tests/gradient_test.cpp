// Gradients on sharded arguments, against one process on the reference device.
#include "support.hpp"

namespace {

using namespace support;

// The argument x is sharded, and w is plain.
void check_gradients(const ri::Kernel& kernel, const ri::Array& x, const ri::Array& w) {
  const ri::ValueAndGrad expected =
      kernel.value_and_grad({{"x", x.to(ri::reference())}, {"w", w.to(ri::reference())}}, {"x", "w"});
  const ri::mpi::ValueAndGrad found =
      ri::mpi::value_and_grad(kernel.with({.device = device()}), {{"x", shard(x)}, {"w", w}}, {"x", "w"});
  EXPECT_TRUE(same(found.value, expected.value)) << kernel.text();
  EXPECT_TRUE(same(found.gradients[0].gather(), expected.gradients.at("x"))) << kernel.text();
  EXPECT_TRUE(same(found.gradients[1].local(), expected.gradients.at("w"))) << kernel.text();
}

template <class F>
ri::Kernel loss_of(F function) {
  return ri::fold_kernel(function, {.inputs = {"x", "w"}});
}

TEST(Gradient, OfTheNotation) {
  const ri::Array w = numbers({3}, ri::float64, 1);
  check_gradients(ri::Kernel("r[i] := x[i,j] * w[j]; s := (r[i] - 1)^2"), numbers({23, 3}), w);
  check_gradients(ri::Kernel("d[i] := x[i+a] * w[a]; s := d[i]^2"), numbers({23}), w);
  check_gradients(ri::Kernel("m[j] := max[i](x[i,j] * w[j]); s := m[j]^2"), numbers({23, 3}), w);
  check_gradients(ri::Kernel("c[i,j] := cumsum[i](x[i,j] * w[j]); s := c[i,j]^2"), numbers({23, 3}), w);
  check_gradients(ri::Kernel("c[i,j] := cumsum[j](x[i,j] * w[j]); s := c[i,j]^2"), numbers({23, 3}), w);
}

TEST(Gradient, OfAScannedRecurrence) {
  const ri::Array w = numbers({3}, ri::float64, 1);
  check_gradients(ri::Kernel("c[i] := cumprod[i](sin(x[i] + w[0])); s := c[i]"), numbers({23}), w);
  const std::string ending = " (t in 1:size(x,0) serial); s := h[t,j]^2";
  check_gradients(ri::Kernel("h[t,j] := x[t,j]; h[t,j] = sin(w[j]) * (h[t-1,j] + x[t,j])" + ending), numbers({23, 3}),
                  w);
  check_gradients(ri::Kernel("h[t] := x[t]; h[t] += sin(w[0]) * h[t-1] (t in 1:size(x,0) serial); s := h[t]^2"),
                  numbers({23}), w);
  // Multiplied out, the infinite gain at step 11 would meet a term of 0.
  check_gradients(ri::Kernel("h[t] := 1 + x[t]^2; h[t] = (t == 11 ? Inf : 0.5) * (h[t-1] + (t == 11 ? 0 : w[0]^2)) "
                             "(t in 1:size(x,0) serial); s := h[end]"),
                  numbers({23}), w);
}

TEST(Gradient, OfFolds) {
  const auto square = ri::map([](auto v) { return v * v; });
  const auto weighted = [](const ri::Array& x, const ri::Array& w) {
    return ri::enumerate(x) | ri::map([w](auto k, auto v) { return v * w(k % 3); });
  };
  const auto positive = ri::filter([](auto v) { return v > 0; });
  const ri::Array x = numbers({23}), w = numbers({3}, ri::float64, 1);
  using Given = const ri::Array&;
  check_gradients(loss_of([=](Given a, Given b) { return ri::sum(weighted(a, b) | positive | square); }), x, w);
  check_gradients(loss_of([=](Given a, Given b) { return ri::sum(ri::scan(weighted(a, b), ri::plus) | square); }), x,
                  w);
  check_gradients(loss_of([=](Given a, Given b) { return ri::sum(ri::collect(weighted(a, b) | positive) | square); }),
                  x, w);
  check_gradients(loss_of([=](Given a, Given b) {
                    const auto keys = ri::iota(a.size()) | ri::map([](auto k) { return k % 4; });
                    return ri::sum(ri::group_by(keys, weighted(a, b), 4, ri::maximum) | square);
                  }),
                  x, w);
}

TEST(Gradient, OfAModelSendsOnlyTheParameters) {
  const ri::Kernel loss("r[i] := x[i,j] * w[j]; s := (r[i] - 1)^2");
  const ri::mpi::Sharded x = shard(numbers({4000, 3}));
  const std::int64_t before = ri::mpi::bytes_sent();
  ri::mpi::value_and_grad(loss.with({.device = device()}), {{"x", x}, {"w", numbers({3})}}, {"w"});
  EXPECT_LE(ri::mpi::bytes_sent() - before, 400);
}

TEST(Gradient, TangentsAndBackwardKernelsRun) {
  const ri::Kernel cube("y[i] := x[i]^3");
  const ri::Array x = numbers({17}), seed = numbers({17}, ri::float64, 1);
  const ri::Array expected = ri::eval("y[i] := 3x[i]^2 * d[i]", {{"x", x}, {"d", seed}});
  EXPECT_TRUE(
      same(ri::mpi::run(cube.jvp_kernel({"x"}), {{"x", shard(x)}, {"d_x", shard(seed)}})[0].gather(), expected));
  EXPECT_TRUE(same(ri::mpi::run(cube.vjp_kernel({"x"}), {{"x", shard(x)}, {"d_y", seed}})[0].gather(), expected));
}

TEST(Gradient, ALoopWithAtomicsIsRefused) {
  const auto count = [](const ri::Array& x, const ri::Array& total) {
    ri::for_each(x, [&](auto v) { ri::atomic_add(total(0), v); });
  };
  const ri::Kernel kernel = ri::fold_kernel(count, {.inputs = {"x", "total"}, .outputs = {"total"}});
  EXPECT_TRUE(throws(ri::ErrorKind::type, "cannot be split",
                     [&] { ri::mpi::run(kernel, {{"x", shard(numbers({9}))}, {"total", numbers({1})}}); }));
}

}  // namespace
