// What shares a kernel and what is never stored; and that neither changes a result.
#include <algorithm>
#include <cstdlib>
#include <random>

#include <ricci/create.hpp>
#include <ricci/random.hpp>

#include "notation/fixture.hpp"

namespace {

constexpr std::int64_t rows = 70, columns = 131;

const std::string softmax =
    "m[i] := max[j](A[i,j]); E[i,j] := exp(A[i,j] - m[i]); z[i] := E[i,j]; P[i,j] := E[i,j] / z[i]";
const std::string moments = "m[i] := mean[j](A[i,j]); D[i,j] := A[i,j] - m[i]; v[i] := mean[j](D[i,j]^2)";
const std::string layer_norm = moments + "; r[i] := 1 / sqrt(v[i] + 1e-5); y[i,j] := D[i,j] * r[i] * w[j] + b[j]";

ri::Arguments arguments_for(const ri::Kernel& kernel, ri::Device device) {
  ri::Arguments arguments;
  for (const std::string& name : kernel.inputs()) {
    if (name.starts_with("d_result") || name == "d_w") {
      arguments.emplace_back(name, 0.5);
      continue;
    }
    const ri::Shape shape = name == "w" || name == "b" ? ri::Shape{columns}
                            : name == "X"              ? ri::Shape{rows, 7, 19}
                                                       : ri::Shape{rows, columns};
    arguments.emplace_back(name, ri::rand<double>(shape, arguments.size(), ri::cpu()).to(device));
  }
  return arguments;
}

/// The most bytes that each kernel touches. It is planned for a GPU, which needs none to be present.
std::vector<std::int64_t> kernel_bytes(const ri::Kernel& kernel, const ri::Arguments& arguments) {
  std::vector<std::int64_t> bytes;
  for (const auto& summary : kernel.with({.device = ri::cuda()}).explanation(arguments).kernels)
    bytes.push_back(static_cast<std::int64_t>(summary.bytes));
  return bytes;
}

TEST(FusionPlan, AHalfThatIsAlsoAnOutputIsNotStoredTwice) {
  const ri::Array x = ri::zeros({rows, 1024}, ri::float16, ri::cpu());
  const ri::Kernel kernel("r[i,j] := x[i,j] + y[i,j]; n[i,j] := r[i,j] * rsqrt(mean[k](r[i,k]^2))",
                          {.outputs = {"r", "n"}});
  EXPECT_EQ(kernel_bytes(kernel, {{"x", x}, {"y", x.copy()}}), std::vector<std::int64_t>{4 * rows * 1024 * 2});
}

class Fusion : public Notation {
 protected:
  /// `reference` fuses nothing, so it gives the wanted results.
  static void expect_same_results(const ri::Kernel& kernel) {
    const ri::Results got = kernel.run(arguments_for(kernel, device()));
    for (const auto& [name, array] : kernel.run(arguments_for(kernel, ri::reference())))
      EXPECT_TRUE(support::arrays_match(got.at(name), array, 1e-11, 1)) << name << " of " << kernel.text();
  }
  static void expect_kernels(std::size_t count, const ri::Kernel& kernel) {
    EXPECT_EQ(kernel_bytes(kernel, arguments_for(kernel, ri::reference())).size(), count) << kernel.text();
    expect_same_results(kernel);
  }
  static void expect_kernels(std::size_t count, const std::string& text, const ri::Names& outputs = {}) {
    expect_kernels(count, ri::Kernel(text, {.outputs = outputs}));
  }
};
INSTANTIATE_TEST_SUITE_P(On, Fusion, testing::ValuesIn(support::test_devices()), support::device_suffix);

TEST_P(Fusion, NormalisingARowIsOnePass) {
  expect_kernels(1, softmax);
  expect_kernels(1, layer_norm);
  expect_kernels(
      1, "m[i] := max[j](A[i,j]); S[i,j] := A[i,j] - m[i]; z[i] := exp(S[i,j]) |> log; L[i,j] := S[i,j] - z[i]");
  expect_kernels(1, "H[i,j] := A[i,j] + B[i,j]; (mean) r[i] := H[i,j]^2 |> sqrt; y[i,j] := H[i,j] / r[i] * w[j]");
}

TEST_P(Fusion, ARowMaySpanSeveralAxes) {
  const std::string start = "m[n] := mean[i,j](X[n,i,j]); v[n] := mean[i,j]((X[n,i,j] - m[n])^2); ";
  expect_kernels(1, start + "y[n,i,j] := (X[n,i,j] - m[n]) / sqrt(v[n]) * X[0,i,j]");
  expect_kernels(3, start + "y[n,i,j] := (X[n,i,j] - m[n]) / sqrt(v[n]) * X[n,0,j]");
}

TEST_P(Fusion, ARecurrenceComputesWhatItReadsOnce) {
  // One kernel reads the first slice, and one takes all the steps.
  expect_kernels(2, "E[t,j] := exp(B[t,j]); A[t,j] += sin(A[t-1,j]) / E[t,j] (t in 1:70 serial)");
  expect_same_results(ri::Kernel("E[t,j] := exp(A[t,j]); A[t,j] += A[t-1,j] / E[t-1,j] (t in 1:70 serial)"));
}

TEST_P(Fusion, ARowsStatisticsComeFromTheSamePass) {
  expect_kernels(1, layer_norm, {"y", "m", "r"});
  expect_kernels(1, moments, {"m", "v"});
  expect_kernels(1, "m[i] := max[j](A[i,j]); z[i] := exp(A[i,j] - m[i]); l[i] := m[i] + log(z[i])");
}

TEST(FusionOnAGpu, ThreadsShareARowThatHasOnlyStatistics) {
  const ri::Kernel kernel(moments, {.outputs = {"m", "v"}});
  const std::string account = kernel.with({.device = ri::cuda()}).explain(arguments_for(kernel, ri::reference()));
  EXPECT_NE(account.find("2 folds of each row"), std::string::npos);
}

TEST_P(Fusion, BackwardRowPassesAreOnePassToo) {
  expect_kernels(1, ri::Kernel(softmax).vjp_kernel({"A"}));
  expect_kernels(1, ri::Kernel("L[i,j] := A[i,j] - logsumexp[k](A[i,k])").vjp_kernel({"A"}));
  expect_kernels(1, ri::Kernel(layer_norm).vjp_kernel({"A"}));
  expect_kernels(2, ri::Kernel(layer_norm).vjp_kernel({"A", "w", "b"}));
}

TEST_P(Fusion, ABatchNormsBackwardSumsShareAPass) {
  const ri::Kernel norm(
      "m[j] := mean[i](A[i,j]); v[j] := mean[i]((A[i,j] - m[j])^2); "
      "result[i,j] := (A[i,j] - m[j]) / sqrt(v[j]) * B[i,j]");
  expect_kernels(3, norm.vjp_kernel({"A"}));
}

TEST_P(Fusion, AReductionMakesElementwiseResultsInPassing) {
  expect_kernels(1, "S[i,j] := sin(A[i,j]); s := S[i,j] * B[i,j]", {"S", "s"});
  expect_kernels(1, "t[j] := A[i,j] * B[i,j]; S[i,j] := A[i,j] * w[j]; T[i,j] := B[i,j] > 0.5", {"t", "S", "T"});
  expect_kernels(1, "(argmax) n[i] := A[i,j]; S[i,j] := A[i,j] + j", {"n", "S"});
  expect_kernels(1, "(logsumexp) l[k] := X[n,i,k]; S[n,i,k] := 2X[n,i,k]", {"l", "S"});
  expect_kernels(1, ri::Kernel("result[i,j] := tanh(A[i,j] * w[j] + b[j])").vjp_kernel({"A", "w", "b"}));
}

TEST_P(Fusion, NothingIsMadeInPassingThatTheReductionNeedsOrSpoils) {
  expect_kernels(2, "t[j] := A[i,j]; S[i,j] := A[i,j] / t[j]", {"t", "S"});
  expect_kernels(2, "S[i,j] := 2A[i,j]; s := S[i,j] * S[i,end-j]", {"S", "s"});
  expect_kernels(2, "t[j] := A[i,j] * A[end-i,j]; A[i,j] = 2A[i,j]", {"t", "A"});
  expect_kernels(2, "t[j] := A[i,j]; S[j,i] := 2A[i,j]", {"t", "S"});
}

TEST(FusionOnAGpu, AGatherIsNotRepeatedForItsGradient) {
  const ri::Kernel backward = ri::Kernel("y[i,d] := E[t[i],d]").vjp_kernel({"E"});
  const ri::Arguments arguments{{"E", ri::zeros<float>({5, 3})}, {"t", ri::array<int>({2}, {1, 5})}, {"d_y", 1.0}};
  EXPECT_EQ(kernel_bytes(backward, arguments).size(), 2U);
  EXPECT_ERROR(bounds, backward.run(arguments), "5", "0:5");
}

TEST_P(Fusion, StatementsOverTheSameRangesShareAPass) {
  expect_kernels(1, "s[j] := sin(w[j]); t[j] := 2b[j]", {"s", "t"});
  expect_kernels(1, "S[i,j] := 2A[i,j]; T[i,j] := S[i,j] + B[i,j]", {"S", "T"});
  expect_kernels(2, "S[i,j] := sin(A[i,j]); t[j] := 2w[j]; U[i,j] := A[i,j] + b[j]", {"S", "t", "U"});
  expect_kernels(1, "m[j] := mean[i](A[i,j]); q[j] := mean[i](A[i,j]^2); v[j] := q[j] - m[j]^2", {"m", "v"});
  expect_kernels(1, "(min) lo := A[i,j]; (max) hi := A[i,j]; s := A[i,j]; r := (hi - lo) / s");
  expect_kernels(1, "w[j] += b[j]; t[j] := w[j] * b[j]", {"w", "t"});
}

TEST_P(Fusion, AStatementWaitsForWhatItReadsElsewhere) {
  expect_kernels(2, "s[j] := 2w[j]; t[j] := s[end-j] + w[j]", {"s", "t"});
  expect_kernels(2, "s[j] := 2w[j]; u := s[j]; t[j] := u * w[j]", {"s", "u", "t"});
  expect_kernels(2, "s[j] := w[j] + b[j]; b[j] = w[j]; t[j] := b[j] + w[j]", {"s", "b", "t"});
}

/// Statements that make and update matrices, and vectors over their rows and columns, from whatever came before.
class RandomStatements {
 public:
  explicit RandomStatements(std::uint64_t seed) : random_(seed) {
    for (std::uint64_t count = 3 + random_() % 5; count-- > 0;) add_statement();
  }

  std::string text;
  ri::Names outputs;

 private:
  std::string pick(const std::vector<std::string>& choices) { return choices[random_() % choices.size()]; }
  /// Mostly one of the latest.
  const std::string& recent(const std::vector<std::string>& names) {
    return names[names.size() - 1 - std::min(random_() % names.size(), random_() % names.size())];
  }

  std::string term() {
    const std::string first = recent(matrices_) + "[i,j]", matrix = recent(matrices_), row = recent(of_rows_);
    const std::string second = pick({matrix + "[i,j]", matrix + "[i,end-j]", row + "[i]", row + "[i]", row + "[end-i]",
                                     recent(of_columns_) + "[j]"});
    const std::string both = "(" + first + pick({" - ", " * ", " + "}) + second + ")";
    return pick({"", "", "sin", "tanh"}) + both;
  }

  void add_statement() {
    const std::uint64_t kind = of_rows_.empty() ? 0 : random_() % 7;
    std::vector<std::string>& names = kind < 3 ? of_rows_ : kind == 3 ? of_columns_ : matrices_;
    const std::string right = of_rows_.empty() ? "A[i,j]"
                              : kind == 2      ? "cos(" + recent(of_rows_) + "[i]) + " + recent(of_rows_) + "[i]"
                                               : term();
    const bool updates = !names.empty() && random_() % 6 == 0;
    if (!updates) names.push_back("result" + std::to_string(text.size()));
    const std::string target = updates ? recent(names) : names.back();
    text += (kind < 4 ? pick({"(mean) ", "(mean) ", "(max) ", "(logsumexp) "}) : "") + target;
    text += (kind < 3 ? "[i]" : kind == 3 ? "[j]" : "[i,j]") + std::string(updates ? " = " : " := ") + right + "\n";
    if (!outputs.empty() && random_() % 3 != 0) outputs.pop_back();
    if (std::ranges::count(outputs, target) == 0) outputs.push_back(target);
  }

  std::mt19937_64 random_;
  std::vector<std::string> matrices_{"A"}, of_rows_, of_columns_{"w"};
};

TEST_P(Fusion, ChangesNoResultOfRandomPrograms) {
  if (device() == ri::reference()) GTEST_SKIP() << "it fuses nothing";
  const char* const more = std::getenv("RICCI_FUSION_PROGRAMS");
  for (int seed = 0; seed < (more != nullptr ? std::atoi(more) : 12); ++seed) {
    const RandomStatements program(static_cast<std::uint64_t>(seed));
    const ri::Kernel kernel(program.text, {.outputs = program.outputs});
    expect_same_results(kernel);
    if (seed % 3 == 0) expect_same_results(kernel.vjp_kernel({"A"}));
  }
}

TEST_P(Fusion, AResultThatCanFailIsCheckedButNotStored) {
  const ri::Kernel kernel("T[i,j] := x[p[i] + q[j]]; s := i > j ? T[i,j] : 0");
  const auto arguments = [](long double first) {
    Numbers p(300, 1), q(300, 1);
    p[0] = first;
    return ri::Arguments{{"x", reals({1, 2, 4})}, {"p", ints(p)}, {"q", ints(q)}};
  };
  for (const std::int64_t bytes : kernel_bytes(kernel, arguments(0))) EXPECT_LT(bytes, 300 * 300);
  EXPECT_EQ(numbers_of(kernel.run(arguments(0)).at("s")), Numbers{4 * 300 * 299 / 2.0});
  EXPECT_ERROR(bounds, kernel.run(arguments(7)), "8", "0:3");
}

}  // namespace
