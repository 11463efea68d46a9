#include "backend/compile.hpp"

#include <algorithm>
#include <atomic>
#include <system_error>
#include <thread>

#include "base/container.hpp"
#include "base/debug.hpp"
#include "base/fork.hpp"

namespace ricci::backend {

void compile_all(std::span<Executable* const> executables) {
  std::vector<std::exception_ptr> errors(executables.size());
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t k = next++; k < executables.size(); k = next++) {
      try {
        const ForkDelay compiling;
        const debug::Timer timer("compiling");
        executables[k]->compile();
      } catch (...) {
        errors[k] = std::current_exception();
      }
    }
  };
  const auto cores = std::min<std::size_t>(std::thread::hardware_concurrency(), container_limits().cores);
  std::vector<std::jthread> helpers;
  try {
    while (helpers.size() + 1 < std::min(cores, executables.size())) helpers.emplace_back(work);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the threads that did start do all the work
  }
  work();
  if (!helpers.empty()) {
    const ForkWindow waiting;
    helpers.clear();
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace ricci::backend
