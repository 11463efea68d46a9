#include "support/kill.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

namespace support {

bool kill_while_writing(pid_t child, const TemporaryFolder& folder) {
  const std::string prefix = ".ricci-partial-" + std::to_string(child) + '-';
  const auto is_its_file = [&](const std::string& name) { return name.starts_with(prefix); };
  int status = 0;
  while (kill(child, SIGSTOP) == 0 && waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status)) {
    if (std::ranges::any_of(folder.names(), is_its_file)) {
      return kill(child, SIGKILL) == 0 && waitpid(child, &status, 0) == child;
    }
    kill(child, SIGCONT);
    usleep(1000);
  }
  return false;
}

}  // namespace support
