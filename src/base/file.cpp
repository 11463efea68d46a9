#include "base/file.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "base/container.hpp"
#include "base/fail.hpp"

namespace ricci {
namespace {

constexpr std::string_view temporary_prefix = ".ricci-partial-";

std::filesystem::path folder_of(const std::filesystem::path& file) {
  return file.has_parent_path() ? file.parent_path() : ".";
}

/// A link in /proc stands for an open file, whatever name that file has or had.
bool is_descriptor_link(const std::filesystem::path& path) {
  struct statfs system{};
  std::error_code unused;
  return is_symlink(path, unused) && statfs(folder_of(path).c_str(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

/// Where a chain of symbolic links ends, whether or not a file is there.
std::filesystem::path follow_links(std::filesystem::path path) {
  constexpr int most_links = 40;  // as many as Linux follows
  std::error_code unused;
  for (int k = 0; k < most_links && is_symlink(path, unused) && !is_descriptor_link(path); ++k) {
    path = folder_of(path) / read_symlink(path, unused);
  }
  return path;
}

/// One of this process's descriptors is shared, so that its other writers carry on after these bytes.
Descriptor open_descriptor_link(const std::filesystem::path& link) {
  std::error_code unused;
  const bool is_own = equivalent(folder_of(link), "/proc/self/fd", unused);
  return Descriptor(is_own ? fcntl(std::atoi(link.filename().c_str()), F_DUPFD_CLOEXEC, 0)
                           : open(link.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
}

/// Some file systems have nothing to sync, and say so with EINVAL.
bool synced(const Descriptor& file) { return fsync(file.get()) == 0 || errno == EINVAL; }

}  // namespace

std::string describe_errno(int error) { return std::generic_category().message(error); }

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

InputFile::InputFile(std::string path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (!descriptor_) fail(ErrorKind::io, "cannot open '{}': {}; check the path", path_, describe_errno(errno));
}

std::size_t InputFile::read_some(void* out, std::size_t bytes) {
  if (source_) {
    const std::size_t count = source_(out, bytes);
    left_in_source_ -= std::min<std::uint64_t>(count, left_in_source_);
    return count;
  }
  while (true) {
    const ssize_t count = ::read(descriptor_.get(), out, bytes);
    if (count >= 0) return static_cast<std::size_t>(count);
    if (errno != EINTR) fail(ErrorKind::io, "cannot read '{}': {}", path_, describe_errno(errno));
  }
}

std::size_t InputFile::read(void* out, std::size_t bytes) {
  std::size_t done = bytes == 0 ? 0 : peeked_.copy(static_cast<char*>(out), bytes);
  peeked_.erase(0, done);
  while (done != bytes) {
    const std::size_t count = read_some(static_cast<char*>(out) + done, bytes - done);
    if (count == 0) break;
    done += count;
  }
  return done;
}

std::string_view InputFile::peek(std::size_t bytes) {
  if (peeked_.size() < bytes) peeked_ = read(bytes);
  return std::string_view(peeked_).substr(0, bytes);
}

std::uint64_t InputFile::make_seekable() {
  if (const std::optional<std::uint64_t> length = remaining()) {
    start_ = static_cast<std::uint64_t>(lseek(descriptor_.get(), 0, SEEK_CUR)) - peeked_.size();
    return *length;
  }
  Descriptor copy(memfd_create("ricci", MFD_CLOEXEC));
  std::uint64_t length = 0;
  for (std::string block; !(block = read(1 << 20)).empty();) {
    length += block.size();
    if (length > usable_memory() / 2 || ::write(copy.get(), block.data(), block.size()) != std::ssize(block))
      fail(ErrorKind::limit, "'{}' is a pipe that is too long to hold in memory; save it to a file first", path_);
  }
  descriptor_ = std::move(copy);
  seek(0);
  return length;
}

void InputFile::seek(std::uint64_t offset) {
  peeked_.clear();
  if (lseek(descriptor_.get(), static_cast<off_t>(start_ + offset), SEEK_SET) < 0)
    fail(ErrorKind::io, "cannot read '{}' at byte {}: {}", path_, offset, describe_errno(errno));
}

std::string InputFile::read(std::size_t bytes) {
  std::string text(bytes, '\0');
  text.resize(read(text.data(), bytes));
  return text;
}

std::optional<std::uint64_t> InputFile::remaining() const {
  if (source_) return left_in_source_ + peeked_.size();
  struct stat status{};
  if (fstat(descriptor_.get(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  const off_t position = lseek(descriptor_.get(), 0, SEEK_CUR);
  return (status.st_size > position ? status.st_size - position : 0) + peeked_.size();
}

// A rename would replace a symbolic link, so the destination is what the link points to.
OutputFile::OutputFile(std::string path, unsigned mode) : path_(std::move(path)), destination_(follow_links(path_)) {
  struct stat old{};
  const bool exists = stat(path_.c_str(), &old) == 0;
  if (!exists && errno == ELOOP) fail_with(errno);
  if (exists && (!S_ISREG(old.st_mode) || is_descriptor_link(destination_))) {
    descriptor_ = S_ISREG(old.st_mode) ? open_descriptor_link(destination_)
                                       : Descriptor(open(path_.c_str(), O_WRONLY | O_CLOEXEC));
    if (!descriptor_) fail_with(errno);
    return;
  }
  // A rename would replace a file that is protected against writing.
  if (exists && access(path_.c_str(), W_OK) != 0) fail_with(errno);

  static std::atomic<unsigned> serial{0};
  const std::string folder = destination_.substr(0, destination_.rfind('/') + 1);
  while (!descriptor_) {
    temporary_ = fmt::format("{}{}{}-{}", folder, temporary_prefix, getpid(), serial++);
    descriptor_ = Descriptor(open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    if (!descriptor_ && errno != EEXIST) fail_with(errno);
  }
  if (exists) fchmod(descriptor_.get(), old.st_mode & 0777);
}

OutputFile::~OutputFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void OutputFile::write(std::string_view bytes) {
  written_ += bytes.size();
  // Writing past this limit would kill the process with SIGXFSZ.
  if (rlimit limit{}; !temporary_.empty() && getrlimit(RLIMIT_FSIZE, &limit) == 0 && written_ > limit.rlim_cur) {
    fail_with(EFBIG);
  }
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_.get(), bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(count));
    } else if (errno != EINTR) {
      fail_with(errno);
    }
  }
}

void OutputFile::commit(Sync sync) {
  const bool syncs = sync == Sync::always && !temporary_.empty();
  if (syncs && !synced(descriptor_)) fail_with(errno);
  if (close(descriptor_.release()) != 0) fail_with(errno);
  if (!temporary_.empty() && rename(temporary_.c_str(), destination_.c_str()) != 0) fail_with(errno);
  temporary_.clear();
  if (!syncs) return;
  // The new name is on the disk once its folder is. A folder that may be written but not read cannot be synced.
  const Descriptor folder(open(folder_of(destination_).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder && !synced(folder)) fail_with(errno);
}

bool OutputFile::is_temporary(std::string_view name) { return name.starts_with(temporary_prefix); }

void OutputFile::fail_with(int error) const {
  const char* remedy = error == ENOENT                      ? "make its folder first"
                       : error == ENOSPC || error == EDQUOT ? "free some space or choose another path"
                                                            : "choose another path";
  fail(ErrorKind::io, "cannot write '{}': {}; {}", path_, describe_errno(error), remedy);
}

}  // namespace ricci
