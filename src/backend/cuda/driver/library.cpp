#include "backend/cuda/driver/library.hpp"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>

#include "base/fail.hpp"

namespace ricci::backend::cuda {
namespace {

std::vector<std::string> matches(const std::string& pattern) {
  glob_t found{};
  std::vector<std::string> paths;
  if (glob(pattern.c_str(), 0, nullptr, &found) == 0) paths.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

// The Python environments that this process has loaded anything from.
std::vector<std::string> package_folders() {
  std::vector<std::string> folders;
  const auto note = [](dl_phdr_info* object, std::size_t, void* list) {
    auto& known = *static_cast<std::vector<std::string>*>(list);
    const std::string_view path = object->dlpi_name, marker = "-packages/";
    if (const std::size_t at = path.rfind(marker); at != std::string_view::npos) {
      const std::string folder(path.substr(0, at + marker.size()));
      if (std::find(known.begin(), known.end(), folder) == known.end()) known.push_back(folder);
    }
    return 0;
  };
  dl_iterate_phdr(note, &folders);
  return folders;
}

Library first_match(const std::string& pattern) {
  for (const std::string& path : matches(pattern)) {
    if (const Library library = Library::open(path)) return library;
  }
  return {};
}

Library already_open(const std::string& file) {
  return dlopen(file.c_str(), RTLD_LAZY | RTLD_NOLOAD) != nullptr ? Library::open(file) : Library();
}

Library installed(const std::string& file) {
  for (const std::string& folder : package_folders()) {
    if (const Library library = first_match(fmt::format("{}nvidia/*/lib/{}", folder, file))) return library;
  }
  if (const Library library = Library::open(file)) return library;
  for (const char* root : {secure_getenv("CUDA_HOME"), secure_getenv("CUDA_PATH")}) {
    if (root == nullptr) continue;
    if (const Library library = first_match(fmt::format("{}/lib*/{}", root, file))) return library;
  }
  return first_match("/usr/local/cuda*/lib64/" + file);
}

}  // namespace

Library Library::open(const std::string& file) {
  Library library;
  library.handle_ = dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
  return library;
}

Library Library::of_toolkit(std::string_view name, const std::vector<int>& majors) {
  for (const auto find : {already_open, installed}) {
    for (const int major : majors) {
      const Library library = find(fmt::format("lib{}.so.{}", name, major));
      if (!library) continue;
      // NVRTC opens its builtins by bare name, which fails outside the loader's path unless they are open already.
      const std::string path = library.path();
      first_match(fmt::format("{}lib{}-builtins.so.{}*", path.substr(0, path.rfind('/') + 1), name, major));
      return library;
    }
  }
  return {};
}

std::string Library::path() const {
  link_map* map = nullptr;
  return dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 ? map->l_name : "";
}

void* Library::symbol(const char* name) const {
  void* const address = dlsym(handle_, name);
  if (address == nullptr) fail(ErrorKind::device, "{} lacks {}; update it to CUDA 12 or newer", path(), name);
  return address;
}

std::string version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

std::vector<int> toolkit_majors(int driver_version) {
  return driver_version == 0 || driver_version >= 13000 ? std::vector{13, 12} : std::vector{12};
}

}  // namespace ricci::backend::cuda
