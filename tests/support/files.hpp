#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace support {

/// A new private folder, removed with all that it holds.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + '/' + name; }
  /// Sorted.
  std::vector<std::string> names() const;
  std::string read(const std::string& name) const;
  /// Gives the file's path.
  std::string write(const std::string& name, std::string_view contents) const;

 private:
  std::string path_;
};

}  // namespace support
