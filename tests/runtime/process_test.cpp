// Runs that must stop when asked, and that share a process with forks, float modes and a container's limits.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <filesystem>
#include <stdexcept>
#include <thread>

#include <ricci/ricci.hpp>

#include "base/container.hpp"
#include "support/devices.hpp"
#include "support/files.hpp"

namespace {

class OnTheHost : public support::OnEveryDevice {
 protected:
  void SetUp() override {
    if (!device().is_host()) GTEST_SKIP() << "this concerns the host's threads";
  }

  static bool holds_in_child(const std::function<bool()>& body) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      _exit(body() ? 0 : 1);
    }
    int status = -1;
    return waitpid(child, &status, 0) == child && status == 0;
  }

  /// Stops a run at its third report, which a task that has begun must make.
  static ri::Options stopping() {
    return {.device = device(), .progress = [reports = 0](double) mutable {
              if (++reports == 3) throw std::range_error("enough");
            }};
  }
};
INSTANTIATE_TEST_SUITE_P(On, OnTheHost, testing::ValuesIn(support::test_devices()), support::device_suffix);

TEST_P(OnTheHost, AnEndlessLoopCanBeStoppedOnWhicheverThreadItRuns) {
  const ri::Function collatz([](ri::Value start) {
    return ri::while_loop(
        start, [](ri::Value n) { return n != 1; },
        [](ri::Value n) { return ri::where((n & 1) == 0, n >> 1, 3 * n + 1); });
  });
  const ri::Kernel steps("y[i] := f(i == k ? 0 : 8) (i in 0:n)", {.inputs = {"k", "n"}, .functions = {{"f", collatz}}});
  for (const auto& [stuck, count] : {std::pair(0, 4), std::pair(0, 1 << 20), std::pair((1 << 20) - 1, 1 << 20)})
    EXPECT_THROW(steps.with(stopping())(stuck, count), std::range_error) << stuck << " of " << count;
}

TEST_P(OnTheHost, ProgressRisesInALongRecurrenceAndCanStopIt) {
  for (const auto& [text, points] : {std::pair("for t in 0:10^12; x[i] = sin(x[i]) + 1; end", 100),
                                     {"for t in 0:10^6; for s in 0:10^6; x[i] = sin(x[i]) + t; end; end", 1},
                                     {"for t in 0:10^12; x[i] = sort[i](-x[i]); end", 100}}) {
    std::vector<double> fractions;
    const auto progress = [&](double fraction) {
      fractions.push_back(fraction);
      if (fractions.size() == 4) throw std::range_error("enough");
    };
    EXPECT_THROW(ri::eval(text, {{"x", ri::zeros<float>({points}, device())}}, {.progress = progress}),
                 std::range_error);
    EXPECT_TRUE(std::ranges::is_sorted(fractions)) << text;
    EXPECT_GT(fractions.back(), 0) << text;
    EXPECT_LT(fractions.back(), 1) << text;
  }
}

TEST_P(OnTheHost, ALongScatterOrSumCanBeStopped) {
  const ri::Array p = ri::zeros<int>({1000}, device());
  for (const std::int64_t bins : {8, 8'000'000}) {
    const ri::Arguments arguments{{"h", ri::empty({bins}, ri::int32, device())}, {"p", p}};
    EXPECT_THROW(ri::eval("h[p[i] + (j & 7)] += 1 (j in 0:2^40)", arguments, stopping()), std::range_error) << bins;
  }
  EXPECT_THROW(ri::eval("s := sqrt(j) (j in 0:2^50)", {}, stopping()), std::range_error);
}

TEST_P(OnTheHost, AnInnerLoopThatIsLongOrThatDataMakesSoCanBeStopped) {
  const ri::Array counts = ri::full<std::int64_t>({2}, std::int64_t{1} << 60, device());
  const auto roots = [](ri::Value n) {
    return ri::sum(ri::iota(n) | ri::map([](ri::Value k) { return ri::sqrt(k); }));
  };
  EXPECT_THROW(ri::collect(counts | ri::map(roots), stopping()), std::range_error);
  EXPECT_THROW(ri::eval("y[i] := i > 0 ? sum[j](sqrt(i + j)) : 0 (i in 0:2, j in 0:2^50)", {}, stopping()),
               std::range_error);
}

TEST_P(OnTheHost, TheCallersRoundingModeChangesNothingAndIsLeftAsItWas) {
  const ri::Array x = ri::full<float>({device() == ri::cpu() ? 1 << 22 : 8}, 1, device());
  const ri::Kernel count("y[i] := x[i] + 2.0^-30; s := y[i] != 1");
  std::fesetround(FE_UPWARD);
  const std::int64_t rounded_up = count(x).item<std::int64_t>();
  volatile float one = 1;
  const volatile float own = one + 0x1p-30F;
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(rounded_up, 0);
  EXPECT_GT(own, 1);
}

TEST_P(OnTheHost, AChildWorksThoughAnotherThreadWasPlanningAndCompiling) {
  const ri::Kernel kernel("s := sin(x[i]) + x[i]^n");
  const auto works = [&](int round) {
    return kernel(ri::zeros<double>({round + 1}, device()), 2 + round % 7).item<double>() == 0;
  };
  std::atomic<int> round = 0;
  std::atomic<bool> done = false;
  std::thread busy([&] {
    for (; !done; ++round) EXPECT_TRUE(works(round));
  });
  for (int k = 0; k < 8; ++k) {
    std::this_thread::sleep_for(std::chrono::milliseconds(3));
    EXPECT_TRUE(holds_in_child([&] { return works(round); }));
  }
  done = true;
  busy.join();
}

TEST_P(OnTheHost, AChildWorksThoughAnotherThreadWasInsideAnOverride) {
  std::atomic<bool> entered = false, forked = false;
  const pid_t parent = getpid();
  const ri::Function waiting([&](ri::Value v) {
    entered = true;
    while (!forked && getpid() == parent) std::this_thread::yield();
    return v + 1;
  });
  const ri::Kernel kernel =
      ri::Kernel("y := sin(x)")
          .with({.overrides = ri::Overrides().replace("sin", device().target(), ri::float64, waiting)});
  const auto works = [&] { return kernel(ri::zeros<double>({}, device())).item<double>() == 1; };
  std::thread busy([&] { EXPECT_TRUE(works()); });
  while (!entered) std::this_thread::yield();
  EXPECT_TRUE(holds_in_child(works));
  forked = true;
  busy.join();
}

TEST(Container, TheTightestLimitOfAGroupAndItsAncestorsHolds) {
  const support::TemporaryFolder folder;
  std::filesystem::create_directories(folder / "two/pod/box");
  folder.write("cgroup", "0::/pod/box\n");
  folder.write("mountinfo", "30 20 0:26 / " + folder / "two" + " rw shared:4 - cgroup2 cgroup2 rw\n");
  folder.write("two/pod/memory.max", "1000000\n");
  folder.write("two/pod/cpu.max", "max 100000\n");
  folder.write("two/pod/box/memory.max", "max\n");
  folder.write("two/pod/box/cpu.max", "250000 100000\n");
  const ri::ContainerLimits limits = ri::read_container_limits(folder.path());
  EXPECT_EQ(limits.bytes, 1'000'000U);
  EXPECT_EQ(limits.cores, 3);
}

TEST(Container, VersionOneMayMountTheGroupItself) {
  const support::TemporaryFolder folder;
  std::filesystem::create_directories(folder / "cpu");
  std::filesystem::create_directories(folder / "memory");
  folder.write("cgroup", "5:cpuset:/\n4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n");
  folder.write("mountinfo", "31 20 0:27 /docker/a " + folder / "cpu" + " ro - cgroup cgroup rw,cpu,cpuacct\n" +
                                "32 20 0:28 /docker/a " + folder / "memory" + " ro - cgroup cgroup rw,memory\n");
  folder.write("memory/memory.limit_in_bytes", "4096\n");
  folder.write("cpu/cpu.cfs_period_us", "100000\n");
  folder.write("cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(ri::read_container_limits(folder.path()).bytes, 4096U);
  EXPECT_EQ(ri::read_container_limits(folder.path()).cores, ri::ContainerLimits().cores);
  folder.write("cpu/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(ri::read_container_limits(folder.path()).cores, 1);
  EXPECT_EQ(ri::read_container_limits(folder / "absent").bytes, ri::ContainerLimits().bytes);
}

}  // namespace
