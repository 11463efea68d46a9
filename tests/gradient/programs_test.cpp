// Derivatives of every form of program, chosen and random.
#include <algorithm>

#include <ricci/control.hpp>
#include <ricci/function.hpp>

#include "frontend/trace/library.hpp"
#include "gradient/check.hpp"
#include "support/cases.hpp"

namespace {

/// The arguments that a program names, from a fixed stock.
ri::Arguments arguments_for(const ri::Kernel& kernel, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto real = [&](const ri::Shape& shape) { return gradient::random_array(random, shape); };
  const auto complex = [&](const ri::Shape& shape) { return gradient::random_array(random, shape, ri::complex128); };
  const std::map<std::string, ri::Array> stock{
      {"x", real({12})},       {"w", real({12})},
      {"b", real({4})},        {"K", real({3}).with_origin({-1})},
      {"A", real({4, 12})},    {"B", real({12, 5})},
      {"S", real({4, 4})},     {"P", real({9, 2})},
      {"Q", real({12, 2})},    {"L", real({70})},
      {"c", real({})},         {"z", complex({12})},
      {"Z", complex({4, 12})}, {"bin", support::array_of(ri::int64, {12}, {0, 3, 1, 3, 3, 0, 1, 1, 3, 0, 0, 3})},
  };
  ri::Arguments arguments;
  for (const std::string& name : kernel.inputs()) arguments.emplace_back(name, stock.at(name));
  return arguments;
}

class Gradients : public support::OnEveryDevice {
 protected:
  static void check(std::initializer_list<const char*> texts, int order = 1, const ri::Signature& signature = {}) {
    for (const char* text : texts) {
      SCOPED_TRACE(text);
      const ri::Kernel kernel(text, signature);
      EXPECT_NO_THROW(EXPECT_TRUE(gradient::derivatives_agree(kernel, arguments_for(kernel, 1), device(), order)));
    }
  }
};
INSTANTIATE_TEST_SUITE_P(On, Gradients, testing::ValuesIn(support::test_devices()), support::device_suffix);

TEST_P(Gradients, MatchTheReferenceCases) {
  int count = 0;
  for (const support::NotationCase& one : support::notation_cases()) {
    if (!one.cotangent) continue;
    SCOPED_TRACE(one.id);
    ri::Names wrt;
    for (const auto& [name, gradient] : one.gradients) wrt.push_back(name);
    const auto [value, gradients] =
        ri::Kernel(one.text).value_and_grad(one.inputs_on(device()), one.cotangent->to(device()), wrt);
    EXPECT_TRUE(one.matches(value, one.outputs.front().second));
    for (const auto& [name, want] : one.gradients) EXPECT_TRUE(one.matches(gradients.at(name), want)) << name;
    ++count;
  }
  EXPECT_GE(count, 18);
}

TEST_P(Gradients, OfEverySubscript) {
  check({"y[i] := x[3i+a] * K[a] + x[end-i]", "y[i] := x[mod(i+a)] * x[clamp(i-a)] * K[a] (i in 0:12)",
         "y[i] := x[pad(2i-a,2)]^2 * K[a] pad=1", "y[i] := x[i] * (i > 0 ? x[i-1] : 2)", "y[k,j] := S[bin[k],j] * x[k]",
         "y[i] := S[i,i] * S[i,0] * x[i÷2]", "y[i,j] := A[i,i+j] * A[3-i,j+0] (j in 0:9)", "y[i+j] := b[i] * x[j]",
         "D[i,i] := sin(b[i])", "y[k,h] := x[k] > 1 ? S[bin[k],d] * A[d,h] : 0"});
}

TEST_P(Gradients, OfAConvolutionOfALargeImage) {
  std::mt19937_64 random(2);
  const ri::Arguments image{{"x", gradient::random_array(random, {67, 71})},
                            {"k", gradient::random_array(random, {2, 3})}};
  EXPECT_TRUE(gradient::derivatives_agree(ri::Kernel("y[i,j] := x[i+a,pad(j-b,1)] * k[a,b]"), image, device()));
}

TEST_P(Gradients, OfEveryReducer) {
  check({"(*) p[i] := A[i,j]", "(*) p := b[i] init=2", "(max) m[j] := A[i,j] * b[i] init=2",
         "(mean) m[i] := A[i,j]^2 |> log", "(logsumexp) s[i] := A[i,j] * x[j] init=1",
         "y[i] := min[j](P[i,0] * L[j] + sum[d](P[i,d] / L[j]))", "y[i] := x[argmax[j](A[i,j])]"});
}

TEST_P(Gradients, OfEveryScatter) {
  check({"H[bin[k]] := x[k] * w[k]", "(max) H[bin[k]] := x[k]^2", "(*) b[bin[k]] ^= x[k]", "b[bin[k]] = x[k] * c",
         "(logsumexp) H[bin[k]] := x[k] * c", "(logsumexp) b[bin[k]] ^= x[k]", "(mean) b[bin[k]] = x[k]^2",
         "b[bin[k]] += x[k] * b[0]", "(min) b[bin[k]] ^= x[k] |> sqrt"});
}

TEST_P(Gradients, OfTheTangentOfAScatter) {
  const ri::Kernel kernel("(*) b[bin[k]] ^= x[k]");
  ri::Arguments arguments = arguments_for(kernel, 1);
  std::mt19937_64 random(4);
  arguments.emplace_back("d_x", gradient::random_array(random, {12}));
  EXPECT_TRUE(gradient::derivatives_agree(kernel.jvp_kernel({"x"}), arguments, device()));
}

TEST_P(Gradients, OfScattersThatRepeatOrSkipTargets) {
  check({"(logsumexp) H[bin[k]] := x[k] * c", "t[k] := x[k]^2; x[bin[k]] = t[k] * w[k]",
         "L[bin[k]] += L[k+t] * L[t] / 9 (t in 0:3 serial)"},
        2);
}

TEST_P(Gradients, OfUpdatesAndRecurrences) {
  check({"S[i,j] = S[j,i] * b[i]", "S[i,j] += A[i,k] * A[j,k]; s := S[i,j]^2",
         "t[i] := x[i]^2; u := sin(t[i]); t[i] *= u * t[i]", "x[t] = sin(x[t-1]) * w[t] + c (t in 1:12 serial)",
         "x[t] += x[t+1]^2 / 9 (t in 0:11 serial reverse)"});
  check({"A[j,t] = logsumexp[i](A[i,t-1] + S[i,j]) (t in 1:12 serial); s := A[j,11]^2"}, 2);
}

TEST_P(Gradients, OfMaximaThatCancelOrNearlyDo) {
  const std::string start = "m[i] := max[j](S[i,j]); n[i] := exp(S[i,j] - m[i]); ";
  for (const char* end : {"y[i] := m[i] + log(n[i])", "y[i] := log(n[i]) - m[i]", "y[i,j] := exp(S[i,j] - m[i]) / n[j]",
                          "y[i,j] := exp(S[i,j] - m[i]) / (1 + n[i])", "y[j] := exp(S[i,j] - m[i]) |> _ / n[j]"}) {
    check({(start + end).c_str()});
  }
}

TEST_P(Gradients, OfRowPasses) {
  std::mt19937_64 random(3);
  const ri::Arguments rows{{"A", gradient::random_array(random, {65, 67})},
                           {"w", gradient::random_array(random, {67})}};
  for (const char* text :
       {"m[i] := max[j](A[i,j]); E[i,j] := exp(A[i,j] - m[i]); z[i] := E[i,j] * w[j]; P[i,j] := E[i,j] / z[i]",
        "m[i] := mean[j](A[i,j]); v[i] := mean[j]((A[i,j] - m[i])^2); y[i,j] := (A[i,j] - m[i]) / sqrt(v[i]) * w[j]"}) {
    EXPECT_TRUE(gradient::derivatives_agree(ri::Kernel(text), rows, device())) << text;
  }
}

TEST_P(Gradients, OfSeveralOutputs) {
  check({"m[i] := mean[j](A[i,j]); v[i] := mean[j]((A[i,j] - m[i])^2)"}, 1, {.outputs = {"m", "v"}});
}

TEST_P(Gradients, OfComplexPrograms) {
  check({"y[i] := exp(Z[i,j] / z[j]') * x[j]", "(*) p[i] := Z[i,j] / 2", "y[i] := sqrt(z[i]) + log(z[i])^w[i]"});
  check({"s := abs(z[i] * z[i] + c) + angle(z[i])"}, 2);
}

TEST_P(Gradients, CanBeDifferentiatedAgain) {
  check({"R[i,j] := exp(A[i,j] - logsumexp[k](A[i,k]))", "a[i] := exp(-sum[d]((P[i,d] - Q[j,d])^2)) * x[j]",
         "m[i] := max[j](A[i,j]); n[i] := exp(A[i,j] - m[i]); R[i,j] := exp(A[i,j] - m[i]) / n[i]", "(*) p := x[i]",
         "H[bin[k]] := tanh(x[k] * b[bin[k]])", "y[i] := x[2i+a]^3 * K[a] |> _ > 9 ? log(_) : _"},
        2);
}

TEST_P(Gradients, OfTracedFunctions) {
  const ri::Function bent("bent", [](ri::Value u, ri::Value v) { return u > v ? u * u * 0.3 : sqrt(u) * v; });
  const ri::Function root("root", [](ri::Value v) {
    return ri::for_loop(0, 4, 1.0, [&](ri::Value, ri::Value guess) { return (guess + v / guess) / 2; });
  });
  check({"y[i] := bent(x[i], root(w[i]))"}, 2, {.functions = {bent, root}});
}

TEST_P(Gradients, OfARegisteredReducerThatHasADerivative) {
  static const ri::Function join = ri::Function([](ri::Value a, ri::Value b) {
                                     return a + b + a * b;
                                   }).derivative([](ri::Value a, ri::Value b) { return std::pair{1 + b, 1 + a}; });
  ri::register_reducer("compound", join, 0);
  check({"(compound) s[i] := A[i,j] / 9", "(compound) s := L[i] / 50", "(compound) b[bin[k]] ^= x[k] / 9",
         "(compound) H[i,bin[k]] := A[i,k] / 9 |> log1p"});
  check({"(compound) H[bin[k]] := x[k] * c / 9", "(compound) s := L[i] / 50"}, 2);
}

TEST_P(Gradients, OfARegisteredReducerInARecurrence) {
  // It does not commute and has no identity.
  static const ri::Function join = ri::Function([](ri::Value a, ri::Value b) {
                                     return ri::where(b > 1, b, a * b);
                                   }).derivative([](ri::Value a, ri::Value b) {
    return std::pair{ri::where(b > 1, 0.0, b), ri::where(b > 1, 1.0, a)};
  });
  static const ri::Function blend = ri::Function([](ri::Value a, ri::Value b) {
                                      return a + b - a * b;
                                    }).derivative([](ri::Value a, ri::Value b) { return std::pair{1 - b, 1 - a}; });
  ri::register_reducer("restarting", join);
  ri::register_reducer("blend", blend, 0);
  check({"(blend) b[bin[k]] ^= A[t,k] * b[t] / 9 (t in 0:4 serial)"}, 2);
  check({"(blend) S[i,bin[k]] = A[t,k] * S[t,i] / 9 (t in 0:3 serial)",
         "(restarting) b[bin[k]] = A[t,k] / 3 + b[t] / 9 (t in 0:4 serial)"});
  check({"(restarting) b[t] = 1 - L[i] * b[t-1] / 99 (t in 1:4 serial)"}, 2);
}

// At the first point where each function of one or two floats gives a finite float.
TEST(MathGradients, EveryFunctionHasFirstAndSecondDerivatives) {
  // Not `reference` if there is a choice, since its hundreds of kernels would each be compiled for CUDA too.
  const ri::Device device = std::ranges::count(support::test_devices(), ri::cpu()) != 0 ? ri::cpu() : ri::reference();
  int checked = 0;
  for (const std::string& name : ri::trace::function_names()) {
    for (const std::string arguments : {"(x)", "(x, w)"}) {
      const ri::Kernel kernel("y := " + name + arguments);
      for (const double x : {0.6, 1.7, -0.6}) {
        ri::Arguments point{{"x", support::array_of(ri::float64, {}, {x})}};
        if (kernel.inputs().size() == 2) point.emplace_back("w", support::array_of(ri::float64, {}, {0.35}));
        try {
          const ri::Array value = kernel.run(gradient::copies_on(device, point)).at("y");
          if (value.dtype() != ri::float64 || !std::isfinite(value.item<double>())) continue;
        } catch (const ri::Error& error) {
          EXPECT_EQ(error.kind(), ri::ErrorKind::type) << error.what();
          break;
        }
        EXPECT_NO_THROW(EXPECT_TRUE(gradient::derivatives_agree(kernel, point, device, 2)) << kernel.text())
            << kernel.text();
        ++checked;
        break;
      }
    }
  }
  EXPECT_GT(checked, 80);
}

class RandomProgram {
 public:
  explicit RandomProgram(std::uint64_t seed) : random_(seed) {}

  std::string text() {
    const std::string first = pick({"", "(max) ", "(logsumexp) ", "(mean) "}) + "t[i] := A[i,j] * " + expression(2);
    const std::string second = pick({"y[i,j] := ", "y[j] := ", "(min) y[i] := ", "y[bin[j],i] := ", "A[i,j] -= "});
    return first + "; " + second + "t[i] * A[i,j] + " + expression(3) + pick({"", " |> tanh", " |> _^2"});
  }

 private:
  std::string pick(std::initializer_list<const char*> choices) { return choices.begin()[random_() % choices.size()]; }

  std::string expression(int depth) {
    if (depth == 0) {
      return pick({"A[i,j]", "x[j]", "b[i]", "c", "S[i,i]", "x[mod(i+j)]", "b[bin[j]]", "w[pad(j+1,1)]", "x[11-j]",
                   "sum[k](S[i,k] * B[j,k+1])", "max[k](B[j,k] - b[i])", "logsumexp[k](A[k,j])", "prod[k](S[k,i])"});
    }
    const std::string a = expression(depth - 1);
    switch (random_() % 5) {
      case 0: return pick({"sin(", "atan(", "log1pexp(", "abs(", "erf("}) + a + ")";
      case 1: return "(" + a + " / (1 + " + expression(depth - 1) + "^2))";
      case 2: return "(x[j] > b[i] ? " + a + " : " + expression(depth - 1) + ")";
      default: return "(" + a + pick({" + ", " - ", " * "}) + expression(depth - 1) + ")";
    }
  }

  std::mt19937_64 random_;
};

TEST_P(Gradients, OfRandomPrograms) {
  const char* const more = std::getenv("RICCI_GRADIENT_PROGRAMS");
  for (int seed = 0; seed < (more != nullptr ? std::atoi(more) : 8); ++seed) {
    const ri::Kernel kernel(RandomProgram(static_cast<std::uint64_t>(seed)).text());
    EXPECT_TRUE(gradient::derivatives_agree(kernel, arguments_for(kernel, static_cast<std::uint64_t>(seed)), device()))
        << kernel.text();
  }
}

}  // namespace
