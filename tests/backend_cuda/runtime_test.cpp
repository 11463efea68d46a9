// Streams, memory, waiting, and sizes that only a real GPU can show.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cmath>
#include <thread>

#include <ricci/create.hpp>
#include <ricci/folds.hpp>
#include <ricci/kernel.hpp>

#include "backend/cuda/driver/gpu.hpp"
#include "backend/cuda/driver/library.hpp"
#include "backend_cuda/compare.hpp"
#include "runtime/runner.hpp"

namespace {

namespace cuda = ricci::backend::cuda;
const ri::Device gpu = ri::cuda();

class CudaRuntime : public testing::Test {
 protected:
  void SetUp() override {
    if (!support::has_gpu()) GTEST_SKIP() << "needs a GPU";
  }
};

// A stream of the caller's, on which nothing runs until it is released.
class HeldStream {
 public:
  HeldStream() : scope_(cuda::Gpu::at(0).context()) {
    const cuda::Library library = cuda::Library::open("libcuda.so.1");
    int (*call_on_host)(cuda::StreamHandle, void (*)(void*), void*) = nullptr;
    library.bind(call_on_host, "cuLaunchHostFunc");
    library.bind(destroy_, "cuStreamDestroy_v2");
    cuda::driver().create_stream(&handle_, cuda::stream_non_blocking);
    const auto wait = [](void* flag) {
      for (int k = 0; k < 10'000 && !static_cast<std::atomic<bool>*>(flag)->load(); ++k) usleep(1000);
    };
    released = false;
    call_on_host(handle_, wait, &released);
  }
  ~HeldStream() { destroy_(handle_); }

  ri::Options options() const { return {.stream = ri::Stream(handle_)}; }
  static inline std::atomic<bool> released;

 private:
  cuda::ContextScope scope_;
  cuda::StreamHandle handle_ = nullptr;
  int (*destroy_)(cuda::StreamHandle) = nullptr;
};

const ri::Kernel twice("y[i] := 2 * x[i]"), total("s := x[i]");

TEST(CudaReport, NamesEachPiece) {
  for (const char* piece : {"cuda driver: ", "cuda compiler: "}) EXPECT_NE(ri::doctor().find(piece), std::string::npos);
  if (cuda::working_driver() != nullptr) {
    EXPECT_ERROR(device, ri::empty({1}, ri::int8, ri::cuda(99)), "no cuda:99");
  } else {
    EXPECT_ERROR(device, ri::empty({1}, ri::int8, gpu), "NVIDIA driver");
  }
}

TEST_F(CudaRuntime, MemoryFreedWhileAStreamNeedsItIsNotReused) {
  ri::Array x = ri::full<float>({1000}, 1, gpu), y = twice(x);
  ri::synchronize(gpu);
  {
    const HeldStream stream;
    y = twice.with(stream.options())(x);
    std::thread([&] { x = {}; }).join();
    EXPECT_EQ(ri::full<float>({1000}, 7, gpu).to_vector<float>().back(), 7);
  }
  std::thread late([] {
    usleep(50'000);
    HeldStream::released = true;
  });
  EXPECT_EQ(y.to_vector<float>(), std::vector<float>(1000, 2));
  late.join();
}

TEST_F(CudaRuntime, AnOwnerLivesUntilItsWorkHasRun) {
  const ri::Array memory = ri::full<float>({1000}, 1, gpu);
  twice(memory);
  ri::synchronize(gpu);
  auto owner = std::make_shared<int>();
  const std::weak_ptr<int> watcher = owner;
  const HeldStream stream;
  twice.with(stream.options())(ri::view(memory.data(), ri::float32, {1000}, {1}, gpu, true, std::move(owner)));
  EXPECT_FALSE(watcher.expired());
  HeldStream::released = true;
  ri::synchronize(gpu);
  EXPECT_TRUE(watcher.expired());
}

TEST_F(CudaRuntime, ADeferredCheckThrowsOnceAtTheNextWait) {
  const ri::Kernel gather("y[i] := x[at[i]]");
  const ri::Array x = ri::full<float>({4}, 1, gpu), bad = ri::full<int>({100'000}, 41, gpu);
  gather.with({.checks = ri::deferred})(x, bad);
  EXPECT_ERROR(bounds, x.to_vector<float>(), "41");
  EXPECT_NO_THROW(ri::synchronize(gpu));
  EXPECT_ERROR(bounds, gather(x, bad), "41");
  EXPECT_EQ(gather(x, ri::full<int>({2}, 3, gpu)).to_vector<float>(), std::vector<float>(2, 1));
}

TEST_F(CudaRuntime, ThreadsShareArraysAndKernels) {
  const ri::Array x = ri::full<float>({100'000}, 1, gpu);
  std::vector<std::jthread> threads;
  for (int k = 0; k < 8; ++k) {
    threads.emplace_back([&] {
      for (int round = 0; round < 20; ++round) EXPECT_EQ(total(twice(x)).item<float>(), 200'000);
    });
  }
}

TEST_F(CudaRuntime, ForkAfterUseIsAnError) {
  ri::Array x = ri::full<float>({10}, 1, gpu);
  const pid_t child = fork();
  if (child == 0) {
    const bool refused = support::throws(ri::ErrorKind::device, {"forked"}, [&] { x.to_vector<float>(); });
    x = {};
    _exit(refused ? 0 : 1);
  }
  int status = 1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(CudaRuntime, SumsHaveTheSameBitsOnEveryRunAndAtAnyAlignment) {
  const ri::Array x = ri::eval("x[i] := float32(sin(i)) (i in 0:3000001)", {}, {.device = gpu});
  const ri::Array shifted = x.slice(0, 1, x.size());
  const auto wanted = total(shifted.copy()).item<float>();
  for (int run = 0; run < 100; ++run) EXPECT_EQ(total(shifted).item<float>(), wanted);
}

TEST_F(CudaRuntime, ALongScanRoundsTheSameWayOnEveryRun) {
  const ri::Array x = ri::eval("x[i] := float32(sin(i) + 1) (i in 0:50000001)", {}, {.device = gpu});
  const ri::Array first = ri::scan(x, ri::plus);
  EXPECT_NEAR(first.row(x.size() - 1).item<float>(), total(x).item<float>(), 50);
  for (int run = 0; run < 100; ++run) {
    const ri::Array again = ri::scan(x, ri::plus);
    EXPECT_EQ(ri::eval("n := a[i] != b[i]", {{"a", first}, {"b", again}}).item<int>(), 0);
  }
}

TEST_F(CudaRuntime, ScattersAreRightWithEverySizeOfTable) {
  for (const int bins : {9'000, 20'000, 57'000, 500'000}) {
    const ri::Array counts =
        ri::eval("H[k % $n in 0:n] := float32(1) (k in 0:700 * n)", {{"n", bins}}, {.device = gpu});
    EXPECT_EQ(ri::eval("wrong := H[i] != 700", {{"H", counts}}).item<int>(), 0) << bins;
  }
}

// These need much of the GPU's memory.
class CudaCapacity : public CudaRuntime {};

TEST_F(CudaCapacity, RunningOutOfMemoryIsAnErrorThatLeavesAllWorking) {
  const auto all = static_cast<std::int64_t>(cuda::Gpu::at(0).info().memory);
  EXPECT_ERROR(limit, ri::empty({2 * all}, ri::int8, gpu), std::to_string(2 * all), std::to_string(all));
  EXPECT_ERROR(limit, ri::empty({all - 4096}, ri::int8, gpu), std::to_string(all - 4096), "free");
  EXPECT_EQ(total(ri::full<float>({10}, 1, gpu)).item<float>(), 10);
}

TEST_F(CudaCapacity, ABillionTermsSumAccurately) {
  EXPECT_NEAR(total(ri::full<float>({1'000'000'000}, 0.1F, gpu)).item<float>(), 1e9 * 0.1F, 1e8 * 1e-6);
}

TEST_F(CudaCapacity, IndicesGoPastTwoToThe32) {
  if (cuda::Gpu::at(0).info().memory < std::size_t{12} << 30) GTEST_SKIP() << "needs 12 GiB";
  const std::int64_t count = (std::int64_t{1} << 32) + 1003;
  const ri::Array x = ri::eval("x[i] := uint8(i % 251) (i in 0:n)", {{"n", count}}, {.device = gpu});
  const auto sum_before = [](std::int64_t n) { return n / 251 * (250 * 251 / 2) + n % 251 * (n % 251 - 1) / 2; };
  EXPECT_EQ(total(x).item<std::int64_t>(), sum_before(count));
  const ri::Array at = ri::array<std::int64_t>({1}, {count - 2}, gpu);
  EXPECT_EQ(ri::eval("y[k] := x[at[k]]", {{"x", x}, {"at", at}}).item<int>(), (count - 2) % 251);

  using namespace ri::ir;
  Program program;
  Graph& graph = *program.graph;
  const Type type = Type::uint8;
  const Expr i = graph.index(0, 0, count), term = graph.load(program.buffer(program.add_input(x)), {&i, 1});
  const Assignment before{program.buffer(program.add_output(ri::uint8, {count})), {i}, graph.parameter(0, 0, type)};
  program.kernels.push_back({{count}, Scan{1, primitive_monoid(graph, Prim::add, {&type, 1}, 1), {term}, {before}}});
  const ri::Array sums = ri::runtime::run(program, {})[0];
  for (const std::int64_t k : {count / 3, count - 500, count - 1})
    EXPECT_EQ(sums.row(k).item<int>(), sum_before(k) % 256);
}

}  // namespace
