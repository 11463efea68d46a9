// Files, through descriptors: every failure is an `io` error that names the path.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace ricci {

/// Owns a file descriptor, or -1.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_;
};

/// A file or a pipe, read from its start.
class InputFile {
 public:
  explicit InputFile(std::string path);
  InputFile(std::string path, Descriptor descriptor) : path_(std::move(path)), descriptor_(std::move(descriptor)) {}
  /// Bytes that come from elsewhere, such as an archive. `source` gives how many it has read, and 0 at the end.
  InputFile(std::string path, std::function<std::size_t(void*, std::size_t)> source, std::uint64_t bytes)
      : path_(std::move(path)), source_(std::move(source)), left_in_source_(bytes) {}

  const std::string& path() const { return path_; }
  /// Gives fewer than `bytes` only at the end of the file.
  std::size_t read(void* out, std::size_t bytes);
  std::string read(std::size_t bytes);
  /// Unknown for a pipe.
  std::optional<std::uint64_t> remaining() const;
  /// The next bytes, which stay to be read.
  std::string_view peek(std::size_t bytes);
  /// Lets `seek` work, from 0 at the present place, by copying the rest of a pipe to memory. Gives the length.
  std::uint64_t make_seekable();
  void seek(std::uint64_t offset);

 private:
  std::size_t read_some(void* out, std::size_t bytes);

  std::string path_, peeked_;
  Descriptor descriptor_;
  std::function<std::size_t(void*, std::size_t)> source_;
  std::uint64_t left_in_source_ = 0, start_ = 0;
};

/// Written under a temporary name and renamed by `commit`, so that readers see the old file or all of the new one.
/// A pipe, a device or an open descriptor, such as /dev/stdout, is written in place.
class OutputFile {
 public:
  /// Whether the data must be on the disk before the rename. If not, a crash may leave an empty or torn file.
  enum class Sync : std::uint8_t { always, never };

  explicit OutputFile(std::string path, unsigned mode = 0666);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::string_view bytes);
  std::uint64_t size() const { return written_; }
  void commit(Sync sync = Sync::always);
  /// Where other processes may write too, before `commit`. Empty if it is written in place.
  const std::string& temporary_path() const { return temporary_; }

  /// Whether a name is one that a killed writer may have left behind.
  static bool is_temporary(std::string_view name);

 private:
  [[noreturn]] void fail_with(int error) const;

  std::string path_, destination_, temporary_;
  Descriptor descriptor_;
  std::uint64_t written_ = 0;
};

/// The system's words for an `errno`.
std::string describe_errno(int error);

}  // namespace ricci
