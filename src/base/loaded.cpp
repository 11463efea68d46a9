#include "base/loaded.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>

namespace ricci {
namespace {

struct LoadedObject {
  const char* path = "";  // empty for the program itself
  std::uintptr_t base = 0;
  std::span<const ElfW(Phdr)> segments{};

  bool holds(const void* address) const {
    const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(address) - base;
    return std::ranges::any_of(
        segments, [&](const auto& part) { return part.p_type == PT_LOAD && offset - part.p_vaddr < part.p_memsz; });
  }
};

LoadedObject object_holding(const void* address) {
  struct Search {
    const void* address;
    LoadedObject found{};
  } search{address};
  const auto visit = [](dl_phdr_info* info, std::size_t, void* state) {
    auto& [wanted, found] = *static_cast<Search*>(state);
    const LoadedObject object{info->dlpi_name, info->dlpi_addr, {info->dlpi_phdr, info->dlpi_phnum}};
    if (!object.holds(wanted)) return 0;
    found = object;
    return 1;
  };
  dl_iterate_phdr(visit, &search);
  return search.found;
}

const LoadedObject& this_library() {
  static const LoadedObject object = object_holding(&object);
  return object;
}

std::string_view find_build_id(const LoadedObject& object) {
  for (const auto& part : object.segments) {
    if (part.p_type != PT_NOTE) continue;
    const std::size_t step = part.p_align == 8 ? 8 : 4;
    const auto padded = [step](std::size_t bytes) { return (bytes + step - 1) / step * step; };
    const char* const notes = reinterpret_cast<const char*>(object.base + part.p_vaddr);
    for (std::size_t at = 0; at + sizeof(ElfW(Nhdr)) <= part.p_memsz;) {
      const auto* note = reinterpret_cast<const ElfW(Nhdr)*>(notes + at);
      const std::size_t body = padded(at + sizeof(*note) + note->n_namesz);
      if (note->n_type == NT_GNU_BUILD_ID) return {notes + body, note->n_descsz};
      at = padded(body + note->n_descsz);
    }
  }
  return {};
}

}  // namespace

std::string_view build_id() {
  static const std::string_view id = find_build_id(this_library());
  return id;
}

void keep_loaded(const void* address) {
  thread_local const void* latest = nullptr;
  if (std::exchange(latest, address) == address || this_library().holds(address)) return;
  const char* const path = object_holding(address).path;
  if (*path != '\0') dlopen(path, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

}  // namespace ricci

// The linker sends here each request to destroy one of this library's statics at exit, LLVM's included. None is
// granted: a static of the user's, or another thread, may still be compiling by then.
extern "C" int __wrap___cxa_atexit(void (*)(void*), void*, void*) { return 0; }
