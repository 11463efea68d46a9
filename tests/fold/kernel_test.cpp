// Functions of folds as Kernels. Their derivatives are also checked against finite differences, from Python.
#include <complex>

#include <ricci/fold_kernel.hpp>
#include <ricci/record.hpp>

#include "fold/samples.hpp"

namespace {

using namespace samples;
using Doubles = std::vector<double>;

DEVICE_SUITE(FoldKernel);

Doubles doubles(const ri::Array& result) { return result.to_vector<double>(); }

TEST_P(FoldKernel, IsTracedOnceForEachSignature) {
  int traces = 0;
  const ri::Kernel energy = ri::fold_kernel([&](const ri::Array& x, auto scale) {
    ++traces;
    return ri::sum(x | ri::filter([](auto v) { return v > 0; }) | ri::map([&](auto v) { return scale * v * v; }));
  });
  const ri::Array x = on<float>(device(), {1, -2, 3}), y = on<float>(device(), {2, 2, -1});
  EXPECT_EQ(energy(x, 2.0).to_vector<float>(), std::vector{20.0F});
  EXPECT_EQ(energy(y, 0.5).to_vector<float>(), std::vector{4.0F});
  EXPECT_EQ(traces, 1);
  EXPECT_EQ(energy(x.slice(0, 2, -1, -2), 1.0).item<float>(), 10);
  EXPECT_EQ(energy.explanation(x, 1.0).kernels.size(), 1U);
}

TEST_P(FoldKernel, RunsWhereTheArraysThatItCapturesAre) {
  const ri::Array x = on<double>(device(), {1, 2});
  const ri::Kernel total = ri::fold_kernel([x] { return ri::sum(x); });
  EXPECT_EQ(total().item<double>(), 3);
  x.copy_from(on<double>(device(), {5, 6}));
  EXPECT_EQ(total().item<double>(), 11);
  EXPECT_EQ(total().device(), device());
}

TEST_P(FoldKernel, HasGradientsForSourcesCapturesAndNumbers) {
  const auto loss = [](const ri::Array& x, const ri::Array& w, const ri::Folded& c) {
    const ri::Function weigh([w](ri::Value k, ri::Value v) { return w(k % 2) * v; });
    const ri::Array running =
        ri::scan(ri::enumerate(x) | ri::map([&](auto k, auto v) { return weigh(k, v); }), ri::plus);
    return ri::sum(running | ri::map([&](auto v) { return c * v; }));
  };
  const ri::Kernel kernel = ri::fold_kernel(loss, {.inputs = {"x", "w", "c"}});
  const ri::Arguments point{{"c", 2.0}, {"x", on<double>(device(), {1, 2, 3})}, {"w", on<double>(device(), {10, 1})}};
  const auto [value, gradients] = kernel.value_and_grad(point, {"x", "w", "c"});
  EXPECT_EQ(value.item<double>(), 128);
  EXPECT_EQ(doubles(gradients.at("x")), (Doubles{60, 4, 20}));
  EXPECT_EQ(doubles(gradients.at("w")), (Doubles{12, 8}));
  EXPECT_EQ(gradients.at("c").item<double>(), 64);
  EXPECT_EQ(kernel.jvp(point, {{"w", on<double>(device(), {1, -1})}}).item<double>(), 4);
}

TEST_P(FoldKernel, ViewsOfItsArgumentsKeepTheirGradients) {
  const ri::Kernel kernel = ri::fold_kernel([](const ri::Array& a) {
    const auto product = ri::map([](auto p, auto q) { return p * q; });
    return std::tuple{ri::sum(ri::zip(a.col(1), a.transpose().row(0).slice(0, 1, -1, -1)) | product),
                      ri::collect(a.reshape({6}).slice(0, 1, 5, 3))};
  });
  const ri::Array a = on<double>(device(), {1, 2, 3, 4, 5, 6}).reshape({3, 2}).transpose();
  const auto [total, picked] = kernel.call<2>(a);
  EXPECT_EQ(total.item<double>(), 3 * 2 + 4 * 1);
  EXPECT_EQ(doubles(picked), (Doubles{3, 4}));
  const ri::Array cotangents[] = {on<double>(device(), {1}).reshape({}), on<double>(device(), {10, 100})};
  EXPECT_EQ(doubles(kernel.vjp({{"x0", a}}, cotangents, {"x0"}).at("x0")), (Doubles{4, 12, 0, 3, 101, 0}));
}

TEST_P(FoldKernel, LengthsFollowTheDataAndTheIntegers) {
  const ri::Kernel kernel = ri::fold_kernel([](const ri::Array& x, int most) {
    return ri::collect(x | ri::filter([](auto v) { return v > 0; }) | ri::take(most));
  });
  const ri::Array x = on<double>(device(), {1, -2, 3, 4});
  EXPECT_EQ(doubles(kernel(x, 2)), (Doubles{1, 3}));
  EXPECT_EQ(doubles(kernel(x, 5)), (Doubles{1, 3, 4}));
  x.copy_from(on<double>(device(), {-1, -2, -3, 7}));
  EXPECT_EQ(doubles(kernel(x, 2)), Doubles{7});
  x.copy_from(on<double>(device(), {-1, -2, -3, -7}));
  EXPECT_EQ(doubles(kernel(x, 2)), Doubles{});
}

TEST_P(FoldKernel, TakesRecordsAndComplexNumbersAndKeepsOrigins) {
  const ri::Kernel kernel = ri::fold_kernel([](const ri::Array& bodies) {
    return ri::collect(bodies | ri::map([](auto body) { return body.field("m") * body.field("z"); }));
  });
  using Complex = std::complex<double>;
  const ri::Array bodies =
      ri::from_fields({{"m", on<double>(device(), {2, 3})}, {"z", on<Complex>(device(), {{1, 2}, {0, 1}})}});
  const ri::Array moments = kernel(bodies.with_origin({5}));
  EXPECT_EQ(moments.to_vector<Complex>(), (std::vector<Complex>{{2, 4}, {0, 3}}));
  EXPECT_EQ(moments.origin(), ri::Shape{5});
}

TEST_P(FoldKernel, StoresToTheInputsAmongItsOutputs) {
  const auto step = [](const ri::Array& r, const ri::Array& q) {
    return ri::sum(ri::iota(r.size()) | ri::map([&](auto i) {
                     r(i) -= q(i);
                     return r(i) * r(i);
                   }));
  };
  const ri::Kernel kernel = ri::fold_kernel(step, {.inputs = {"r", "q"}, .outputs = {"norm", "r"}});
  const ri::Array r = on<double>(device(), {3, 5}), q = on<double>(device(), {1, 2});
  EXPECT_EQ(kernel.call<2>(r, q)[0].item<double>(), 13);
  EXPECT_EQ(kernel.call<2>(r, q)[0].item<double>(), 2);
  EXPECT_EQ(doubles(r), (Doubles{1, 1}));
  EXPECT_ERROR(name, ri::fold_kernel(step)(r, q), "stores to its argument x0");
}

TEST_P(FoldKernel, RejectsBadInput) {
  const ri::Array x = on<double>(device(), {1, 2});
  const auto total = [](const ri::Array& a) { return ri::sum(a); };
  EXPECT_ERROR(name, ri::fold_kernel(total, {.inputs = {"a", "b"}}), "1 parameter");
  EXPECT_ERROR(name, ri::fold_kernel(total).run({{"y", x}}), "no parameter y");
  EXPECT_ERROR(name, ri::fold_kernel([](const ri::Array&) {}), "returns nothing");
  const auto peek = [](const ri::Array& a) { return ri::sum(a | ri::take(ri::sum(a).item<double>() > 0 ? 1 : 2)); };
  EXPECT_ERROR(trace, ri::fold_kernel(peek)(x), "hold no elements");
  const auto tally = [](const ri::Array& a, const ri::Array& sum) {
    ri::for_each(a, [&](auto v) { ri::atomic_add(sum(0), v); });
  };
  const ri::Kernel atomic = ri::fold_kernel(tally, {.inputs = {"a", "sum"}, .outputs = {"sum"}});
  EXPECT_ERROR(type, atomic.vjp({{"a", x}, {"sum", x.copy()}}, x, {"a"}), "no derivative");
}

}  // namespace
