// Sizes near 2^63, of the kinds that the fuzzers have found. Under UBSan, an overflow on the way to the answer fails.
#include <ricci/create.hpp>
#include <ricci/folds.hpp>
#include <ricci/kernel.hpp>

#include "support/devices.hpp"

namespace faults {
namespace {

DEVICE_SUITE(Extremes);

TEST_P(Extremes, ALoopTooLongToRoundUpIsRefused) {
  const ri::Options options{.device = device()};
  EXPECT_ERROR(limit, ri::eval("(*) f := k (k in 1:9223372036854775807)", {}, options), "9223372036854775806",
               "4611686018427387904");
  EXPECT_ERROR(limit, ri::sum(ri::iota(INT64_MAX - 1), options), "4611686018427387904");
  EXPECT_NE(ri::Kernel("f := k * j (k in 0:2^52, j in 0:1024)").with(options).explain(ri::Arguments()), "");
}

TEST_P(Extremes, ResultsTooLargeToCountAreRefused) {
  const ri::Array x = ri::zeros<double>({4}, device());
  EXPECT_ERROR(limit, ri::eval("y[i] := x[clamp(i)] (i in 0:2^60 - 1)", {{"x", x}}), "split");
}

}  // namespace
}  // namespace faults
