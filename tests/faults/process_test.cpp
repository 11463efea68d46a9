// Forks, statics, dlclose, exit and the end of memory, each in a fresh process.
#include "faults/scenario.hpp"

namespace faults {
namespace {

DEVICE_SUITE(Process);

TEST_P(Process, AChildForkedBeforeUseWorks) { EXPECT_TRUE(passes("fork_before_use", device())); }

TEST_P(Process, AChildForkedAfterUseWorksOrSaysWhyNot) { EXPECT_TRUE(passes("fork_after_use", device())); }

TEST_P(Process, AStaticsDestructorMayCompileAndRun) { EXPECT_TRUE(passes("compile_at_exit", device())); }

TEST_P(Process, ExitsWithWorkUnderWay) { EXPECT_TRUE(passes("exit_with_work_queued", device())); }

TEST_P(Process, OutlivesALibraryThatUsedRicci) { EXPECT_TRUE(passes("close_library", device())); }

TEST_P(Process, WorksAfterRunningOutOfMemory) {
#ifdef RICCI_SANITIZED
  GTEST_SKIP() << "a sanitizer needs address space of its own";
#endif
  if (!device().is_host()) GTEST_SKIP() << "others may be using the GPU, so it is not filled";
  EXPECT_TRUE(passes("run_out_of_memory", device()));
}

}  // namespace
}  // namespace faults
