// Many threads at once, through every front end. The preset `threads` runs these under ThreadSanitizer.
#include <barrier>
#include <thread>

#include <ricci/cache.hpp>
#include <ricci/create.hpp>
#include <ricci/folds.hpp>
#include <ricci/gradient.hpp>
#include <ricci/kernel.hpp>

#include "support/devices.hpp"
#include "support/files.hpp"

// LLVM publishes its lazy statics through atomics, which ThreadSanitizer cannot see in code that is not instrumented.
extern "C" const char* __tsan_default_suppressions() { return "race:llvm::object_creator"; }

namespace faults {
namespace {

constexpr int thread_count = 16;
// oneTBB is not instrumented, so ThreadSanitizer cannot see how its workers are ordered.
const ri::Options alone{.threads = 1};

void on_many_threads(const std::function<void(int)>& work) {
  const support::TemporaryFolder cold;
  const std::string usual = ri::cache_info().directory;
  setenv("RICCI_CACHE_DIR", cold.path().c_str(), 1);
  {
    std::barrier start(thread_count);
    std::vector<std::jthread> threads;
    for (int k = 0; k != thread_count; ++k) {
      threads.emplace_back([&, k] {
        start.arrive_and_wait();
        EXPECT_NO_THROW(work(k));
      });
    }
  }
  setenv("RICCI_CACHE_DIR", usual.c_str(), 1);
}

DEVICE_SUITE(Threads);

TEST_P(Threads, ShareOneKernelOverTypesAndShapes) {
  const ri::Kernel kernel = ri::Kernel("m[i] := mean[j](A[i,j]); s := A[i,j] * m[i]").with(alone);
  on_many_threads([&](int k) {
    const ri::Array a = ri::full<float>({3, 20 + k % 4}, 2, device()).astype(k % 8 < 4 ? ri::float32 : ri::float64);
    if (k % 3 == 0) {
      EXPECT_NE(kernel.explain(a), "");
    }
    for (int round = 0; round != 10; ++round) EXPECT_EQ(kernel(a).item<double>(), 4 * a.size());
    EXPECT_EQ(kernel.value_and_grad({{"A", a}}, {"A"}).gradients.at("A").row(0).row(0).item<double>(), 4);
  });
}

TEST_P(Threads, CompileTheirOwnProgramsWhileTheCacheIsCleared) {
  const ri::Array x = ri::full<int>({50}, 1, device()), outside = ri::full<int>({3}, 50, device());
  on_many_threads([&](int k) {
    std::string text = "s := x[i]";
    for (int term = 0; term != k / 2; ++term) text += " + abs(x[i])";
    EXPECT_EQ(ri::eval(text, {{"x", x}}, alone).item<int>(), 50 * (1 + k / 2));
    if (k % 4 == 0) ri::clear_cache();
    EXPECT_EQ(ri::einsum("i,i->", {x, x}, alone).item<int>(), 50);
    EXPECT_ERROR(bounds, ri::eval("y[i] := x[at[i]]", {{"x", x}, {"at", outside}}, alone), "50");
  });
}

TEST_P(Threads, FoldThroughSharedFunctionsWhileOthersRegisterMore) {
  const ri::Array x = ri::full<double>({40}, -2, device());
  const ri::Function size("size_of_it", [](ri::Value v) { return v < 0 ? -v : v; });
  static std::atomic<int> serial = 0;
  on_many_threads([&](int k) {
    const std::string name = "plus" + std::to_string(serial++);
    ri::register_function(ri::Function(name, [=](ri::Value v) { return size(v) + k; }));
    if (k == 5) size.override_on(device().target(), ri::float64, [](ri::Value v) { return v * -1; });
    EXPECT_EQ(ri::eval("s := " + name + "(x[i])", {{"x", x}}, alone).item<double>(), 40 * (2 + k));
    EXPECT_EQ(ri::sum(x | ri::map([&](ri::Value v) { return size(v) * k; }), alone).item<double>(), 80 * k);
    EXPECT_EQ(ri::scan(x, ri::plus, alone).row(39).item<double>(), -80);
    EXPECT_EQ(size(-3.0), 3);
  });
}

TEST(Workers, AnyNumberOfThemGivesTheSameBits) {
  const ri::Array x = ri::eval("x[i,j] := float32(sin(i * 1201 + j)) (i in 0:1003, j in 0:1201)");
  const ri::Array flat = x.reshape({x.size()});
  const auto results = [&](int threads) {
    const ri::Options options{.threads = threads, .deterministic = true};
    std::vector<std::vector<float>> all = {ri::scan(flat, ri::plus, options).to_vector<float>()};
    for (const char* text : {"s := x[i,j]", "s[i] := x[i,j]", "s[j] := x[i,j]", "(logsumexp) s := x[i,j]",
                             "C[i,j] := x[k,i] * x[k,j]", "H[(i + j) % 7 in 0:7] := x[i,j]"}) {
      all.push_back(ri::eval(text, {{"x", x}}, options).to_vector<float>());
    }
    return all;
  };
  const auto wanted = results(1);
  for (const int threads : {0, 2, 3, 7, 64}) EXPECT_TRUE(results(threads) == wanted) << threads;
}

}  // namespace
}  // namespace faults
