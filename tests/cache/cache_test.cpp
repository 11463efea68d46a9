#include "cache/cache.hpp"

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include <ricci/cache.hpp>

#include "support/devices.hpp"
#include "support/files.hpp"
#include "support/kill.hpp"

namespace {

class Cache : public testing::Test {
 protected:
  Cache() {
    setenv("RICCI_CACHE_DIR", folder.path().c_str(), 1);
    unsetenv("RICCI_CACHE_MB");
    ri::clear_cache();
  }

  static std::string binary_of(int key) { return std::string(3000, 'k') + std::to_string(key); }

  std::shared_ptr<const void> obtain(int key, const std::function<void()>& while_compiling = [] {}) {
    const auto compile = [&] {
      ++compiles;
      while_compiling();
      return binary_of(key);
    };
    const auto load = [](const std::string& binary) -> std::shared_ptr<const void> {
      return std::make_shared<std::string>(binary);
    };
    return ri::cache::obtain(ri::Digest().mix(key), compile, load);
  }

  bool is_right(int key) { return *static_cast<const std::string*>(obtain(key).get()) == binary_of(key); }

  /// As a new process would find the cache.
  void forget_memory() {
    const support::TemporaryFolder elsewhere;
    setenv("RICCI_CACHE_DIR", elsewhere.path().c_str(), 1);
    ri::clear_cache();
    setenv("RICCI_CACHE_DIR", folder.path().c_str(), 1);
  }

  static pid_t in_child(const std::function<bool()>& body) {
    const pid_t child = fork();
    if (child == 0) _exit(body() ? 0 : 1);
    return child;
  }

  static bool succeeded(pid_t child) {
    int status = -1;
    return waitpid(child, &status, 0) == child && status == 0;
  }

  support::TemporaryFolder folder;
  std::atomic<int> compiles = 0;
};

TEST_F(Cache, ServesFromMemoryThenFromDisk) {
  const ri::CacheCounters before = ri::cache_counters();
  EXPECT_EQ(obtain(1), obtain(1));
  forget_memory();
  EXPECT_TRUE(is_right(1));
  EXPECT_EQ(compiles, 1);
  const ri::CacheCounters after = ri::cache_counters();
  EXPECT_EQ(after.compiled - before.compiled, 1U);
  EXPECT_EQ(after.loaded_from_disk - before.loaded_from_disk, 1U);
  EXPECT_GT(after.compile_seconds, before.compile_seconds);
  EXPECT_EQ(ri::cache_info().kernels, 1U);
  EXPECT_EQ(ri::cache_info().problem, "");
}

TEST_F(Cache, ThreadsThatAskAtOnceCompileOnce) {
  std::atomic<int> arrived = 0;
  std::vector<std::shared_ptr<const void>> kernels(16);
  std::vector<std::thread> threads;
  for (auto& kernel : kernels) {
    threads.emplace_back([&] {
      ++arrived;
      kernel = obtain(1, [&] {
        while (arrived != 16) std::this_thread::yield();
      });
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(compiles, 1);
  for (const auto& kernel : kernels) EXPECT_EQ(kernel, kernels[0]);
}

TEST_F(Cache, AFailureIsNotRemembered) {
  EXPECT_ERROR(device, obtain(1, [] { throw ri::Error(ri::ErrorKind::device, "no compiler"); }), "no compiler");
  EXPECT_TRUE(folder.names().empty());
  EXPECT_TRUE(is_right(1));
}

TEST_F(Cache, ADamagedFileIsReplaced) {
  obtain(1);
  const std::string name = folder.names().at(0), good = folder.read(name);
  std::string flipped = good;
  flipped[1000] ^= 1;
  for (const std::string& bad : {flipped, good.substr(0, 100), std::string(), good + "x"}) {
    folder.write(name, bad);
    forget_memory();
    EXPECT_TRUE(is_right(1));
    EXPECT_EQ(folder.read(name), good);
  }
  EXPECT_EQ(compiles, 5);
}

TEST_F(Cache, AFileThatOthersCanWriteIsReplaced) {
  obtain(1);
  chmod((folder / folder.names().at(0)).c_str(), 0666);
  forget_memory();
  EXPECT_TRUE(is_right(1));
  EXPECT_EQ(compiles, 2);
}

TEST_F(Cache, AFolderThatOthersCanWriteIsNeitherReadNorWritten) {
  obtain(1);
  chmod(folder.path().c_str(), 0777);
  forget_memory();
  EXPECT_TRUE(is_right(1) && is_right(2));
  EXPECT_EQ(compiles, 3);
  EXPECT_EQ(folder.names().size(), 1U);
  EXPECT_NE(ri::cache_info().problem.find("not trusted"), std::string::npos);
}

TEST_F(Cache, AMissingFolderIsMadeAndAnImpossibleOneOnlyCostsTime) {
  setenv("RICCI_CACHE_DIR", (folder / "a/b").c_str(), 1);
  EXPECT_TRUE(is_right(1));
  EXPECT_EQ(ri::cache_info().kernels, 1U);
  setenv("RICCI_CACHE_DIR", (folder.write("file", "") + "/c").c_str(), 1);
  EXPECT_TRUE(is_right(2));
  EXPECT_NE(ri::cache_info().problem, "");
}

TEST_F(Cache, AReadOnlyFolderStillServes) {
  EXPECT_TRUE(succeeded(in_child([&] {
    constexpr uid_t nobody = 65534;  // for root, nothing is read-only
    if (geteuid() == 0 && (chown(folder.path().c_str(), nobody, -1) != 0 || setuid(nobody) != 0)) return false;
    obtain(1);
    forget_memory();
    chmod(folder.path().c_str(), 0500);
    return is_right(1) && is_right(2) && compiles == 2 &&
           ri::cache_info().problem.find("read-only") != std::string::npos;
  })));
  chmod(folder.path().c_str(), 0700);
  EXPECT_EQ(folder.names().size(), 1U);
}

TEST_F(Cache, AFullDiskOnlyCostsTime) {
  EXPECT_TRUE(succeeded(in_child([&] {
    const rlimit tiny{100, 100};
    return setrlimit(RLIMIT_FSIZE, &tiny) == 0 && is_right(1);
  })));
  EXPECT_TRUE(folder.names().empty());
}

TEST_F(Cache, StaysWithinItsBoundsOverTenThousandKernels) {
  setenv("RICCI_CACHE_MB", "1", 1);
  const auto held = obtain(0);
  const std::weak_ptr<const void> dropped = obtain(1);
  for (int key = 2; key != 10'000; ++key) obtain(key);
  EXPECT_EQ(ri::cache_counters().in_memory, ri::cache::most_kernels_in_memory);
  EXPECT_LE(ri::cache_info().bytes, 1U << 20);
  EXPECT_GT(ri::cache_info().kernels, 100U);
  EXPECT_TRUE(dropped.expired());
  EXPECT_EQ(*static_cast<const std::string*>(held.get()), binary_of(0));
}

TEST_F(Cache, ProcessesShareAColdFolderThoughSomeAreKilled) {
  const auto all_are_right = [&] {
    for (int key = 0; key != 200; ++key) {
      if (!is_right(key)) return false;
    }
    return true;
  };
  std::vector<pid_t> children;
  // With keys of its own among the shared ones, so that it always has something to write.
  const auto keep_writing = [&] {
    const int first_own = 10'000'000 * static_cast<int>(children.size() + 1);
    for (int key = 0; is_right(key % 200) && is_right(first_own + key); ++key) continue;
    return false;
  };
  for (int k = 0; k != 8; ++k) children.push_back(k < 3 ? in_child(keep_writing) : in_child(all_are_right));
  for (int k = 0; k != 3; ++k) EXPECT_TRUE(support::kill_while_writing(children[k], folder));
  for (int k = 3; k != 8; ++k) EXPECT_TRUE(succeeded(children[k]));
  EXPECT_TRUE(all_are_right());
  EXPECT_LE(compiles, 3);
  ri::clear_cache();
  EXPECT_TRUE(folder.names().empty());
}

TEST_F(Cache, AChildForkedDuringACompileDoesNotWaitForIt) {
  std::atomic<bool> forked = false;
  std::thread compiler([&] {
    obtain(1, [&] {
      while (!forked) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    });
  });
  while (compiles == 0) std::this_thread::yield();
  EXPECT_TRUE(succeeded(in_child([&] { return is_right(1); })));
  forked = true;
  compiler.join();
}

TEST_F(Cache, ClearingLeavesOtherFiles) {
  obtain(1);
  folder.write("notes.kernel", "mine");
  ri::clear_cache();
  EXPECT_EQ(folder.names(), std::vector<std::string>{"notes.kernel"});
}

}  // namespace
