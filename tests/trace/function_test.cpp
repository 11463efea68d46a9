// Functions as objects: overrides, intrinsics and registration.
#include <algorithm>
#include <thread>

#include <ricci/math.hpp>

#include "support.hpp"

namespace {

using ri::Value;
using support::mapped;
using support::vector_on;

class Dispatch : public support::OnEveryDevice {
 protected:
  static ri::Target target() { return device().target(); }
  template <class T = float>
  static T at(const ri::Function& f, T x, const ri::Options& options = {}) {
    return mapped(f, vector_on<T>(device(), {x}), options).template item<T>();
  }
};
INSTANTIATE_TEST_SUITE_P(On, Dispatch, testing::ValuesIn(support::test_devices()), support::device_suffix);

TEST_P(Dispatch, AFunctionIsTracedOnceForEachSignature) {
  int traces = 0;
  const ri::Function twice([&](Value v) {
    ++traces;
    return v + v;
  });
  EXPECT_EQ(at(twice, 2.F) + at(twice, 3.F), 10);
  EXPECT_EQ(traces, 1);
  EXPECT_EQ(at(twice, 4.0), 8);
  EXPECT_EQ(traces, 2);
}

TEST_P(Dispatch, ALateOverrideAppliesToItsTargetAndTypeOnly) {
  const ri::Function f("marked", [](auto v) { return v + 1; });
  const ri::Kernel kernel("y[i] := marked(x[i])", {.functions = {f}});
  const ri::Array x = vector_on<float>(device(), {1});
  EXPECT_EQ(kernel(x).item<float>(), 2);
  f.override_on(target() == ri::Target::cpu ? ri::Target::reference : ri::Target::cpu, ri::float32,
                [](Value v) { return -v; });
  EXPECT_EQ(kernel(x).item<float>(), 2);
  f.override_on(target(), ri::float32, [&](Value v) { return f(v) * 10; });
  EXPECT_EQ(kernel(x).item<float>(), 20);
  EXPECT_EQ(at(f, 1.0), 2);
}

TEST_P(Dispatch, OverridesReachInsideOtherFunctionsForOneCall) {
  const ri::Function third_party([](auto v) { return ri::exp(v) + ri::sqrt(v); });
  ri::Overrides mine;
  mine.replace("exp", target(), ri::float32, [](Value v) { return ri::exp(v) * 100; });
  const ri::Overrides only_exp = mine;
  mine.replace("sqrt", target(), ri::float32, [](Value) { return 7; });
  EXPECT_EQ(at(third_party, 0.F, {.overrides = mine}), 107);
  EXPECT_EQ(at(third_party, 0.F, {.overrides = only_exp}), 100);
  EXPECT_EQ(at(third_party, 0.F), 1);
}

TEST_P(Dispatch, OverridesThatCallEachOtherEnd) {
  ri::Overrides swapped;
  swapped.replace("floor", target(), ri::float32, [](Value v) { return ri::ceil(v) + 10; });
  swapped.replace("ceil", target(), ri::float32, [](Value v) { return ri::floor(v) + 100; });
  EXPECT_EQ(at([](Value v) { return ri::floor(v); }, 1.5F, {.overrides = swapped}), 111);
}

TEST_P(Dispatch, RegisteredOverridesMayComeBeforeTheirFunction) {
  const std::string name = "later_on_" + std::string(to_string(target()));
  ri::register_overrides(ri::Overrides().replace(name, target(), ri::float32, [](Value v) { return v * 5; }));
  EXPECT_EQ(at(ri::Function(name, [](Value v) { return v; }), 2.F), 10);
}

TEST_P(Dispatch, ADeviceOnlyFunctionNamesItsTargets) {
  const ri::Function clip("clip");
  clip.override_on(ri::Target::cuda, ri::float32, [](Value v) { return ri::intrinsic("__saturatef", ri::float32, v); });
  if (device().is_host()) {
    EXPECT_ERROR(device, at(clip, 3.F), "clip", "cuda");
  } else {
    EXPECT_EQ(at(clip, 3.F), 1);
  }
  EXPECT_ERROR(device, clip(3.F), "clip", "cuda");
}

TEST_P(Dispatch, AnUnknownIntrinsicIsAShortError) {
  EXPECT_ERROR(device, at([](Value v) { return ri::intrinsic("no_such_thing", ri::float32, v); }, 1.F),
               "no_such_thing");
  EXPECT_ERROR(name, at([](Value v) { return ri::intrinsic("f(x); //", ri::float32, v); }, 1.F), "identifier");
}

TEST_P(Dispatch, FastMathIsClose) {
  const auto formula = [](auto v) { return ri::exp(ri::sin(v)) + ri::log(v) + ri::pow(-v, v + v); };
  EXPECT_NEAR(at(formula, 1.5F, {.overrides = ri::fast_math()}), formula(1.5F), 1e-4);
}

TEST_P(Dispatch, SaturateHoldsToTheUnitRange) {
  support::expect_as_on_host<float>(device(), [](auto v) { return ri::saturate(v); }, {-1, 0.25F, 7, NAN});
}

TEST_P(Dispatch, RegisteredFunctionsAndReducersJoinTheNotation) {
  static const ri::Function squash("squash", [](auto v) { return ri::min(ri::max(v, 0), 1); });
  ri::register_function(squash);
  ri::register_reducer("common", [](auto a, auto b) { return ri::gcd(a, b); }, 0);
  ri::register_reducer("last_nonzero", [](auto a, auto b) { return b != 0 ? b : a; });
  const ri::Array x = vector_on<int>(device(), {12, -18, 30, 0});
  EXPECT_EQ(ri::eval("s := squash(x[i])", {{"x", x}}).item<int>(), 2);
  EXPECT_EQ(ri::eval("(common) g := x[i]", {{"x", x}}).item<int>(), 6);
  EXPECT_EQ(ri::eval("g := last_nonzero[i](x[i])", {{"x", x}}).item<int>(), 30);
}

TEST(Registration, ANameBelongsToOneFunction) {
  const ri::Function first("claimed", [](Value v) { return v; });
  std::vector<std::jthread> threads;
  for (int k = 0; k < 4; ++k) threads.emplace_back([&] { ri::register_function(first); });
  threads.clear();
  EXPECT_ERROR(name, ri::register_function({"claimed", [](Value v) { return -v; }}), "claimed", "already");
  EXPECT_ERROR(name, ri::register_function({"exp", [](Value v) { return v; }}), "built-in");
  EXPECT_ERROR(name, ri::register_function([](Value v) { return v; }), "name");
  EXPECT_ERROR(name, ri::eval("y := claimd(1)"), "claimed");
  EXPECT_ERROR(name, ri::Overrides().replace("min", ri::Target::cpu, ri::float32, first), "operator");

  const auto add = [](Value a, Value b) { return a + b; };
  ri::register_reducer("total", add, 0);
  EXPECT_ERROR(name, ri::register_reducer("total", add, 1), "total", "already");
  EXPECT_ERROR(name, ri::register_reducer("max", add, 0), "built-in");
  EXPECT_ERROR(type, ri::register_reducer("unary", [](Value a) { return a; }, 0), "2 arguments");
}

TEST(Inlining, AFunctionsNumbersArePassedOnceHoweverOftenItIsCalled) {
  const ri::Function step([](Value v) { return v * 99 + 37; });
  const ri::Function chain([&](Value v) { return step(step(step(v))); });
  const std::string account =
      ri::Kernel("y[i] := f(x[i])").explain({{"f", chain}, {"x", ri::zeros<int>({3})}}, {.ir = true});
  EXPECT_NE(account.find("argument#1"), std::string::npos);
  EXPECT_EQ(account.find("argument#2"), std::string::npos);
}

TEST(Inlining, AFunctionsFloatsDoNotShapeTheCode) {
  const auto code = [](double gain) {
    const ri::Function scaled([gain](Value v) { return v * gain + 0.37; });
    const std::string account =
        ri::Kernel("y[i] := f(x[i])").explain({{"f", scaled}, {"x", ri::zeros<float>({3})}}, {.code = true});
    return account.substr(account.find("define"));
  };
  if (std::ranges::count(ri::devices(), ri::cpu()) == 0) GTEST_SKIP() << "this build has no cpu back end";
  EXPECT_EQ(code(0.99), code(1.25));
}

TEST(HostCalls, RunOnNumbers) {
  const ri::Function blend([](auto a, auto b) { return a < b ? a * 0.5 : ri::exp(b); });
  EXPECT_EQ(blend(1.F, 2), 0.5F);
  EXPECT_EQ(blend(3.0, 1.0), std::exp(1.0));
  EXPECT_EQ(ri::Function([](Value v) { return v / 2; })(7), 3);
  EXPECT_ERROR(type, blend(1, 2), "float64");
  EXPECT_ERROR(type, blend(1.0), "2 arguments", "1");
}

}  // namespace
