// The summary of a call.
#include <algorithm>
#include <string>
#include <vector>

#include <ricci/create.hpp>
#include <ricci/kernel.hpp>

#include "support/devices.hpp"

namespace {

using Statements = std::vector<std::string>;

class Summary : public support::OnEveryDevice {
 protected:
  static ri::Array ones(const ri::Shape& shape) { return ri::full<float>(shape, 1, device()); }
};
INSTANTIATE_TEST_SUITE_P(On, Summary, testing::ValuesIn(support::test_devices()), support::device_suffix);

TEST_P(Summary, FusedStatementsShareAKernelAndStoreNothing) {
  if (device() == ri::reference()) GTEST_SKIP() << "it fuses nothing";
  const ri::Kernel kernel("q[i] := x[i]^2; r[i] := q[i] + 1; y[i] := 2r[i]");
  const ri::Explanation plan = kernel.explanation({{"x", ones({1000})}}, {.ir = true});
  ASSERT_EQ(plan.kernels.size(), 1U);
  EXPECT_EQ(plan.kernels[0].statements, (Statements{"q[i] := x[i]^2", "r[i] := q[i] + 1", "y[i] := 2r[i]"}));
  EXPECT_EQ(plan.kernels[0].bytes, 8000);
  EXPECT_EQ(plan.launches, 1);
  EXPECT_TRUE(plan.temporaries.empty());
  EXPECT_EQ(plan.peak_temporary_bytes, 0U);
  EXPECT_EQ(plan.ir.find("temporary"), std::string::npos);
}

TEST_P(Summary, AStoredResultIsATemporary) {
  const ri::Explanation plan =
      ri::Kernel("T[i,j] := A[i,k] * A[k,j]; U[i,j] := T[i,k] * A[k,j]").explanation(ones({40, 40}));
  ASSERT_EQ(plan.kernels.size(), 2U);
  EXPECT_EQ(plan.kernels[1].statements, Statements{"U[i,j] := T[i,k] * A[k,j]"});
  ASSERT_EQ(plan.temporaries.size(), 1U);
  EXPECT_EQ(plan.temporaries[0].shape, (ri::Shape{40, 40}));
  EXPECT_GE(plan.peak_temporary_bytes, 6400U);
}

TEST_P(Summary, EveryStepOfALargeCoupledGridIsALaunch) {
  const ri::Explanation plan =
      ri::Kernel("x[t,i] = 2x[t-1,mod(i+1)] (t in 1:9 serial)").explanation(ones({9, 1 << 20}));
  EXPECT_EQ(plan.kernels.back().runs, 8);
  EXPECT_GE(plan.launches, 8);
}

TEST_P(Summary, EveryKernelOfADerivativeHasAStatement) {
  const ri::Kernel softmax("m[i] := max[j](A[i,j]); z[i] := exp(A[i,j] - m[i]); P[i,j] := exp(A[i,j] - m[i]) / z[i]");
  for (const ri::Kernel& derived : {softmax.vjp_kernel({"A"}), softmax.jvp_kernel({"A"})}) {
    for (const auto& kernel : derived.explanation(ones({9, 99}), ones({9, 99})).kernels)
      EXPECT_FALSE(kernel.statements.empty()) << kernel.schedule;
  }
}

TEST_P(Summary, ListingsComeOnlyOnRequestAndLast) {
  const ri::Kernel kernel("y[i] := 2x[i]");
  const ri::Arguments arguments{{"x", ones({3})}};
  const ri::Explanation bare = kernel.explanation(arguments),
                        full = kernel.explanation(arguments, {.ir = true, .code = true});
  EXPECT_TRUE(bare.ir.empty() && bare.kernels[0].code.empty());
  EXPECT_FALSE(full.ir.empty() || full.kernels[0].code.empty());
  EXPECT_TRUE(ri::to_string(full).starts_with(kernel.explain(arguments)));
}

}  // namespace
