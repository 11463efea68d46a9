// Finding CUDA's shared libraries at run time.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ricci::backend::cuda {

/// A shared library that stays open for the life of the process.
class Library {
 public:
  /// Empty if it cannot be opened.
  static Library open(const std::string& file);
  /// Looks for `lib<name>.so.<major>`: for any of `majors` in the process, then for each in turn in pip's `nvidia/`
  /// folders and on the system.
  static Library of_toolkit(std::string_view name, const std::vector<int>& majors);

  explicit operator bool() const { return handle_ != nullptr; }
  std::string path() const;

  /// A missing function is a `device` error.
  template <class Function>
  void bind(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(symbol(name));
  }

 private:
  void* symbol(const char* name) const;

  void* handle_ = nullptr;
};

/// The major versions of CUDA whose code a driver can run, newest first. With no driver (0), all that Ricci knows.
std::vector<int> toolkit_majors(int driver_version);

/// "12.4" for 12040.
std::string version_text(int version);

}  // namespace ricci::backend::cuda
