// Chained contractions on tensor cores: what they become, and that each multiplier and loader is right.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <span>

#include <ricci/create.hpp>
#include <ricci/kernel.hpp>

#include "backend_cuda/compare.hpp"
#include "schedule/choice.hpp"
#include "support/dice.hpp"

namespace {

using Inputs = std::vector<std::pair<std::string, ri::Array>>;

ri::Arguments inputs_on(ri::Device device, const Inputs& inputs) {
  ri::Arguments arguments;
  for (const auto& [name, array] : inputs)
    arguments.emplace_back(name, array.device() == device ? array : array.to(device));
  return arguments;
}

// Nothing reads them, so their memory is never touched.
Inputs large(const ri::Names& names, const ri::Shape& shape, ri::DType type = ri::bfloat16) {
  Inputs inputs;
  for (const std::string& name : names) inputs.emplace_back(name, ri::empty(shape, type, ri::cpu()));
  return inputs;
}

ri::Explanation on_gpu(const ri::Kernel& kernel, const Inputs& inputs) {
  return kernel.with({.device = ri::cuda()}).explanation(inputs_on(ri::cpu(), inputs));
}

std::size_t tiled_kernels(const ri::Kernel& kernel, const Inputs& inputs) {
  const ri::schedule::Choices choices;
  on_gpu(kernel, inputs);
  return std::ranges::count_if(choices.verdicts(), [](const ri::schedule::Verdict& verdict) {
    return verdict.taken && (verdict.schedule == "wgmma" || verdict.schedule == "mma_sync");
  });
}

const std::string products = "sum[d](Q[h,i,d] * K[h,j,d])";
const std::vector<std::string> spellings = {
    "O[h,i,e] := softmax[j](j <= i ? " + products + " / 8 : -Inf) * V[h,j,e]",
    "S[h,i,j] := j <= i ? " + products +
        " / 8 : -Inf; l[h,i] := logsumexp[j](S[h,i,j]);"
        "O[h,i,e] := exp(S[h,i,j] - l[h,i]) * V[h,j,e]",
    "M[i,j] := j <= i ? 0 : -Inf (i in axes(Q,1), j in axes(K,1)); S[h,i,j] := Q[h,i,d] * K[h,j,d] / 8;"
    "P[h,i,j] := softmax[j](S[h,i,j] + M[i,j]); O[h,i,e] := P[h,i,j] * V[h,j,e]",
    "S[h,i,j] := j > i ? -Inf : " + products +
        "; m[h,i] := max[j](S[h,i,j]); P[h,i,j] := exp(S[h,i,j] - m[h,i]);"
        "z[h,i] := P[h,i,j]; O[h,i,e] := P[h,i,j] / z[h,i] * V[h,j,e]",
};

TEST(CudaTiles, EverySpellingOfAttentionIsOneKernelThatSkipsTiles) {
  const Inputs inputs = large({"Q", "K", "V"}, {64, 4096, 64});
  for (const std::string& text : spellings) {
    SCOPED_TRACE(text);
    const ri::Kernel kernel = ri::Kernel(text).with({.device = ri::cuda()});
    const ri::Explanation plan = on_gpu(kernel, inputs);
    EXPECT_EQ(plan.launches, 1);
    EXPECT_TRUE(plan.temporaries.empty());
    support::expect_constants(kernel, inputs_on(ri::cpu(), inputs),
                              {{"stabilised", 1}, {"masked", 1}, {"last_rows_first", 1}});
  }
}

TEST(CudaTiles, DerivativesOfAttentionStoreNoPairs) {
  const ri::Shape shape = {2, 65'536, 64};
  const std::size_t wide_array = 4 * 2 * 65'536 * 64;
  for (const std::string& text : spellings) {
    SCOPED_TRACE(text);
    const ri::Kernel backward = ri::Kernel(text).vjp_kernel({"Q", "K", "V"});
    EXPECT_LE(on_gpu(backward, large(backward.inputs(), shape)).peak_temporary_bytes, 4 * wide_array);
    const ri::Kernel forward = ri::Kernel(text).jvp_kernel({"Q", "K", "V"});
    EXPECT_LE(on_gpu(forward, large(forward.inputs(), shape)).peak_temporary_bytes, 4 * wide_array);
  }
  for (const std::string& text : std::span(spellings).first(3)) {
    const ri::Kernel second = ri::Kernel(text).vjp_kernel({"Q"}).jvp_kernel({"Q"});
    EXPECT_LE(on_gpu(second, large(second.inputs(), shape)).peak_temporary_bytes, 6 * wide_array) << text;
  }
  const ri::Kernel backward = ri::Kernel(spellings[0]).vjp_kernel({"Q", "K", "V"});
  EXPECT_EQ(tiled_kernels(backward, large(backward.inputs(), shape)), 3U);
}

TEST(CudaTiles, TheGradientsOfALossShareBlocksOfWeights) {
  const ri::Kernel backward = ri::Kernel("l[i] := logsumexp[v](sum[d](x[i,d] * W[v,d]))").vjp_kernel({"x", "W"});
  const Inputs inputs = {large({"x"}, {16'384, 2048})[0], large({"W"}, {32'768, 2048})[0], large({"d_l"}, {16'384})[0]};
  EXPECT_EQ(tiled_kernels(backward, inputs), 4U);
  EXPECT_LE(on_gpu(backward, inputs).peak_temporary_bytes, std::size_t{200} << 20);
}

TEST(CudaTiles, AResultThatIsOnlyAFactorIsStoredNarrow) {
  const ri::Kernel kernel("h[i,j] := tanh <| x[i,k] * W[j,k]; y[i,o] := h[i,j] * V[o,j]");
  const ri::Explanation plan = on_gpu(kernel, large({"x", "W", "V"}, {2048, 2048}));
  ASSERT_EQ(plan.temporaries.size(), 1U);
  EXPECT_EQ(plan.temporaries[0].dtype, ri::bfloat16);
}

TEST(CudaTiles, AMaskedProductThatIsStoredIsStillAProduct) {
  const ri::Kernel kernel("S[h,i,j] := j <= i ? " + products + " : -Inf");
  EXPECT_EQ(tiled_kernels(kernel, large({"Q", "K"}, {2, 1024, 64})), 1U);
}

TEST(CudaTiles, ADistanceAndItsGradientsAreProducts) {
  const ri::Kernel kernel("y[i] := exp(-sum[d]((x[i,d] - c[j,d])^2))");
  Inputs inputs = large({"x", "c"}, {8192, 64}, ri::float32);
  EXPECT_EQ(tiled_kernels(kernel, inputs), 1U);
  inputs.push_back(large({"d_y"}, {8192}, ri::float32)[0]);
  EXPECT_EQ(tiled_kernels(kernel.vjp_kernel({"x", "c"}), inputs), 2U);
}

TEST(CudaTiles, ATallOperandIsNotPacked) {
  const Inputs inputs = {large({"x"}, {1 << 20, 128}, ri::float32)[0], large({"c"}, {1000, 128}, ri::float32)[0]};
  const ri::Kernel kernel("(argmin) n[i] := sum[d]((x[i,d] - c[j,d])^2)");
  EXPECT_EQ(tiled_kernels(kernel, inputs), 1U);
  EXPECT_LE(on_gpu(kernel, inputs).peak_temporary_bytes, std::size_t{1} << 20);
}

TEST(CudaTiles, DecodingReadsItsKeysAndValuesInOneKernel) {
  Inputs inputs = large({"K", "V"}, {8, 16'384, 128});
  inputs.push_back(large({"Q"}, {8, 4, 128})[0]);
  const ri::Kernel kernel("O[h,i,e] := softmax[j](" + products + ") * V[h,j,e]");
  support::expect_constants(kernel.with({.device = ri::cuda()}), inputs_on(ri::cpu(), inputs),
                            {{"has_few_rows", 1}, {"split", 1}, {"stabilised", 1}});
}

TEST(CudaTiles, EveryKindCompiles) {
  const auto compile = [](const std::string& text, const Inputs& inputs) {
    ri::Kernel(text).with({.device = ri::cuda()}).compile(inputs_on(ri::cpu(), inputs));
  };
  compile(spellings[0], large({"Q", "K", "V"}, {2, 500, 40}, ri::float16));
  compile("y[i,j] := tanh <| x[i,k] * W[k,j]", large({"x", "W"}, {520, 520}));
  compile("a[i,d] := exp(-sum[k]((x[i,k] - c[j,k])^2)) * (c[j,d] - x[i,d])",
          large({"x", "c"}, {4000, 20}, ri::float32));
  compile("(argmax) n[i] := sum[k](x[i,k] * W[j,k])", large({"x", "W"}, {1024, 1024}, ri::float32));
}

// An array of small numbers with these axes in some order, perhaps starting off a 16-byte boundary.
ri::Array random_operand(support::Dice& dice, const ri::Shape& shape, ri::DType type, ri::Device device) {
  const bool transposed = dice.chance(35);
  ri::Shape stored = shape;
  if (transposed) std::swap(stored[1], stored[2]);
  const std::int64_t skipped = dice.chance(20) ? 1 : 0;
  stored[2] += skipped;
  const ri::Array whole =
      ri::eval("y[h,i,j] := x[h,i,j] / 4", {{"x", support::whole_numbers(stored, type)}}).to(device);
  const ri::Array part = whole.slice(2, skipped, stored[2]);
  return transposed ? part.transpose({0, 2, 1}) : part;
}

std::string random_chain(support::Dice& dice) {
  const char* const keys[] = {"K[h,j,d]", "K[h÷2,j,d]", "K[h,mod(j+3),d]", "K[h,j,d] * K[h,j,d]"};
  const char* const masks[] = {"true", "j <= i", "abs(i - j) < 70", "j ÷ 48 == i ÷ 48 || j < 3"};
  const char* const key = keys[dice.below(4)];
  const std::string mask = masks[dice.below(4)];
  const auto form = dice.below(5);
  const std::string score = form != 0 && dice.chance(30) ? fmt::format("-sum[d]((Q[h,i,d] - {})^2) / 64", key)
                                                         : fmt::format("sum[d](Q[h,i,d] * {}) / 4", key);
  const std::string ranges = " (j in axes(K,1))";
  switch (form) {
    case 0: return fmt::format("y[h,i,j] := tanh({}) + V[h,j,0]", score) + ranges;
    case 1: return fmt::format("(max) y[h,i] := {} ? {} + V[h,j,0] : -Inf", mask, score) + ranges;
    case 2: return fmt::format("y[h,i] := logsumexp[j]({} ? {} - V[h,j,0] : -Inf)", mask, score) + ranges;
    case 3: return fmt::format("y[h,i,e] := {} ? logistic({}) * V[h,j,e] : 0", mask, score) + ranges;
    default: return fmt::format("y[h,i,e] := softmax[j]({} ? {} : -Inf) * V[h,j,e]", mask, score) + ranges;
  }
}

class CudaMultipliers : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Of, CudaMultipliers, testing::Values("wgmma", "mma_sync"),
                         [](const auto& each) { return each.param; });

struct RandomCase {
  ri::Kernel kernel;
  Inputs inputs;
};

RandomCase random_case(std::uint64_t seed, ri::Device device) {
  support::Dice dice(seed);
  const ri::DType type = std::array{ri::bfloat16, ri::float16, ri::float32}[seed % 3];
  const std::int64_t rows = dice.between(17, 150), columns = dice.between(17, 140);
  const std::int64_t depth = dice.chance(60) ? 8 * dice.between(2, 3) : dice.between(17, 23);
  const std::int64_t features = dice.between(1, 2) * 4;
  return {ri::Kernel(random_chain(dice)),
          {{"Q", random_operand(dice, {2, rows, depth}, type, device)},
           {"K", random_operand(dice, {2, columns, depth}, type, device)},
           {"V", random_operand(dice, {2, columns, features}, type, device)}}};
}

constexpr std::uint64_t random_cases = 14;

TEST_P(CudaMultipliers, TakeRandomChainsWhenForced) {
  const ri::schedule::Choices probe(GetParam());
  on_gpu(ri::Kernel("y[i,j] := x[i,k] * W[j,k]"), large({"x", "W"}, {64, 64}));
  if (!probe.took(GetParam())) GTEST_SKIP() << "this GPU lacks the instruction";
  for (std::uint64_t seed = 0; seed < random_cases; ++seed) {
    const auto [kernel, inputs] = random_case(seed + 300 * GetParam().size(), ri::cpu());
    const ri::schedule::Choices choices(GetParam());
    on_gpu(kernel, inputs);
    std::string reasons;
    for (const auto& verdict : choices.verdicts()) reasons += "\n" + verdict.schedule + ": " + verdict.reason;
    EXPECT_TRUE(choices.took(GetParam())) << kernel.text() << reasons;
  }
}

// The oracle is the CPU in float64, which shares no tiles with the GPU and is far quicker than `reference`.
TEST_P(CudaMultipliers, AgreeWithFloat64OnRandomChains) {
  if (!support::has_gpu()) GTEST_SKIP() << "needs a GPU";
  for (std::uint64_t seed = 0; seed < random_cases; ++seed) {
    const auto [kernel, inputs] = random_case(seed + 300 * GetParam().size(), ri::cuda());
    ri::Arguments wide;
    for (const auto& [name, array] : inputs) wide.emplace_back(name, array.to(ri::cpu()).astype(ri::float64));
    const ri::Array want = kernel.run(wide).at("y");
    const ri::schedule::Choices choices(GetParam());
    const ri::Array got = kernel.run(inputs_on(ri::cuda(), inputs)).at("y");
    EXPECT_TRUE(support::agree(got, want.astype(got.dtype()), std::array{1e-2, 2e-3, 2e-6}[seed % 3]))
        << seed << ": " << kernel.text();
  }
}

}  // namespace
