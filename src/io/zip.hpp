// The part of the zip format that .npz uses: stored or deflated members, with 64-bit sizes. zlib does the work on data.
//
// MiniZip as Debian 12 has it misreads 64-bit sizes, and libzip would put a second OpenSSL into a Python process.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/file.hpp"

namespace ricci::io {

struct ZipMember {
  std::string name;
  std::uint64_t flags = 0, method = 0, checksum = 0, bytes = 0, packed_bytes = 0, offset = 0;
};

class ZipReader {
 public:
  /// `file` must outlive it.
  explicit ZipReader(InputFile& file);

  const std::vector<ZipMember>& members() const { return members_; }
  /// It may be read until the next is opened. Reading its last byte verifies its checksum.
  InputFile open(const ZipMember& member, std::string path);

 private:
  std::string read_at(std::uint64_t offset, std::uint64_t bytes);
  ZipMember read_entry(std::uint64_t& offset);

  InputFile& file_;
  std::uint64_t length_;
  std::vector<ZipMember> members_;
};

/// Members are not compressed.
class ZipWriter {
 public:
  explicit ZipWriter(OutputFile& file) : file_(file) {}

  void add(std::string_view name, std::span<const std::string_view> pieces);
  void finish();

 private:
  OutputFile& file_;
  std::string directory_;
  std::uint64_t count_ = 0;
};

}  // namespace ricci::io
