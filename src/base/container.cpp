#include "base/container.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <sstream>
#include <vector>

#include "base/fork.hpp"

namespace ricci {
namespace {

bool lists(const std::string& commas, const std::string& item) {
  return ("," + commas + ",").find("," + item + ",") != std::string::npos;
}

/// The process's group in the hierarchy that has this controller, which is "" for version 2. Empty if there is none.
std::string group_of(const std::string& process, const std::string& controller) {
  std::ifstream file(process + "/cgroup");
  for (std::string id, controllers, path;
       std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, path);) {
    if (lists(controllers, controller)) return path;
  }
  return {};
}

/// The folders of that group, and of its ancestors as far as they are mounted.
std::vector<std::string> group_folders(const std::string& process, const std::string& controller) {
  std::vector<std::string> folders;
  const std::string group = group_of(process, controller);
  std::ifstream mounts(process + "/mountinfo");
  for (std::string line; !group.empty() && std::getline(mounts, line);) {
    std::istringstream fields(line);
    std::string skipped, root, mount_point, type, options;
    fields >> skipped >> skipped >> skipped >> root >> mount_point;
    while (fields >> skipped && skipped != "-") {
    }
    fields >> type >> skipped >> options;
    if (controller.empty() ? type != "cgroup2" : type != "cgroup" || !lists(options, controller)) continue;
    if (root == "/") root.clear();
    if (!(group + "/").starts_with(root + "/")) continue;
    for (std::string below = group.substr(root.size());; below.resize(below.rfind('/'))) {
      folders.push_back(mount_point + below);
      if (below.empty()) break;
    }
  }
  return folders;
}

/// The numbers that a file begins with. "max", which means no limit, is none.
std::vector<std::int64_t> numbers_in(const std::string& path) {
  std::ifstream file(path);
  std::vector<std::int64_t> numbers;
  for (std::int64_t number = 0; file >> number && number > 0;) numbers.push_back(number);
  return numbers;
}

}  // namespace

ContainerLimits read_container_limits(const std::string& process) {
  ContainerLimits limits;
  const auto limit_bytes = [&](const std::string& path) {
    for (const std::int64_t bytes : numbers_in(path))
      limits.bytes = std::min(limits.bytes, static_cast<std::size_t>(bytes));
  };
  const auto limit_cores = [&](const std::vector<std::int64_t>& quota, const std::vector<std::int64_t>& period) {
    if (quota.empty() || period.empty()) return;
    limits.cores = static_cast<int>(std::min<std::int64_t>(limits.cores, (quota.front() - 1) / period.back() + 1));
  };
  for (const std::string& folder : group_folders(process, "")) {
    limit_bytes(folder + "/memory.max");
    const std::vector<std::int64_t> quota_and_period = numbers_in(folder + "/cpu.max");
    limit_cores(quota_and_period, quota_and_period);
  }
  for (const std::string& folder : group_folders(process, "memory")) limit_bytes(folder + "/memory.limit_in_bytes");
  for (const std::string& folder : group_folders(process, "cpu"))
    limit_cores(numbers_in(folder + "/cpu.cfs_quota_us"), numbers_in(folder + "/cpu.cfs_period_us"));
  return limits;
}

const ContainerLimits& container_limits() {
  return made_once([] { return read_container_limits("/proc/self"); });
}

std::size_t usable_memory() {
  return made_once([] {
    return std::min(static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)),
                    container_limits().bytes);
  });
}

}  // namespace ricci
