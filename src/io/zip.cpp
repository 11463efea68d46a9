// The numbers here are offsets in the records of PKWARE's APPNOTE.TXT.
#include "io/zip.hpp"

#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "base/fail.hpp"

namespace ricci::io {
namespace {

constexpr std::string_view local_mark = "PK\3\4", entry_mark = "PK\1\2", end_mark = "PK\5\6", end64_mark = "PK\6\6",
                           locator_mark = "PK\6\7";
constexpr std::size_t local_bytes = 30, entry_bytes = 46, end_bytes = 22, end64_bytes = 56, locator_bytes = 20;
/// In a 32-bit field: the value is in the zip64 record.
constexpr std::uint64_t see_zip64 = 0xFFFFFFFF;
constexpr std::uint64_t zip64_tag = 1, zip64_version = 45, stored = 0, deflated = 8, encrypted = 1, utf8_name = 1 << 11;

void require_sound(bool holds, const std::string& path) {
  if (!holds) fail(ErrorKind::io, "'{}' is a damaged or truncated zip archive; write or copy it again", path);
}

std::uint64_t number_at(std::string_view record, std::size_t offset, std::size_t bytes) {
  std::uint64_t number = 0;
  std::memcpy(&number, record.data() + offset, bytes);
  return number;
}

/// Each is a value and its width in bytes.
std::string packed(std::initializer_list<std::pair<std::uint64_t, std::size_t>> fields) {
  std::string record;
  for (const auto& [value, bytes] : fields) record.append(reinterpret_cast<const char*>(&value), bytes);
  return record;
}

class MemberStream {
 public:
  MemberStream(InputFile& file, const ZipMember& member) : file_(file), left_(member) {
    if (inflateInit2(&stream_, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  MemberStream(const MemberStream&) = delete;
  MemberStream& operator=(const MemberStream&) = delete;
  ~MemberStream() { inflateEnd(&stream_); }

  std::size_t read(void* out, std::size_t bytes) {
    constexpr std::uint64_t most_at_once = 1 << 20;
    const auto count = static_cast<uInt>(std::min<std::uint64_t>({bytes, left_.bytes, most_at_once}));
    if (count == 0) return 0;
    require_sound(left_.method == stored ? file_.read(out, count) == count : unpack(out, count), file_.path());
    checksum_ = crc32(checksum_, static_cast<const Bytef*>(out), count);
    left_.bytes -= count;
    require_sound(left_.bytes != 0 || checksum_ == left_.checksum, file_.path());
    return count;
  }

 private:
  bool unpack(void* out, uInt bytes) {
    stream_.next_out = static_cast<Bytef*>(out);
    stream_.avail_out = bytes;
    for (int status = Z_OK; status == Z_OK && stream_.avail_out != 0; status = inflate(&stream_, Z_NO_FLUSH)) {
      if (stream_.avail_in != 0) continue;
      input_ = file_.read(std::min<std::uint64_t>(left_.packed_bytes, 1 << 16));
      left_.packed_bytes -= input_.size();
      stream_.next_in = reinterpret_cast<Bytef*>(input_.data());
      stream_.avail_in = static_cast<uInt>(input_.size());
    }
    return stream_.avail_out == 0;
  }

  InputFile& file_;
  ZipMember left_;  // its sizes count what is still to be read
  z_stream stream_{};
  std::string input_;
  uLong checksum_ = 0;
};

}  // namespace

ZipReader::ZipReader(InputFile& file) : file_(file), length_(file.make_seekable()) {
  constexpr std::uint64_t longest_comment = 0xFFFF;
  const std::uint64_t tail_bytes = std::min(length_, locator_bytes + end_bytes + longest_comment);
  const std::string tail = read_at(length_ - tail_bytes, tail_bytes);
  const std::size_t end = tail.size() < end_bytes ? std::string::npos : tail.rfind(end_mark, tail.size() - end_bytes);
  require_sound(end != std::string::npos, file.path());
  std::uint64_t count = number_at(tail, end + 10, 2), offset = number_at(tail, end + 16, 4);
  if (end >= locator_bytes && std::string_view(tail).substr(end - locator_bytes).starts_with(locator_mark)) {
    const std::string end64 = read_at(number_at(tail, end - locator_bytes + 8, 8), end64_bytes);
    require_sound(end64.starts_with(end64_mark), file.path());
    count = number_at(end64, 32, 8);
    offset = number_at(end64, 48, 8);
  }
  while (members_.size() < count) members_.push_back(read_entry(offset));
}

std::string ZipReader::read_at(std::uint64_t offset, std::uint64_t bytes) {
  require_sound(offset <= length_ && bytes <= length_ - offset, file_.path());
  file_.seek(offset);
  std::string record = file_.read(bytes);
  require_sound(record.size() == bytes, file_.path());
  return record;
}

ZipMember ZipReader::read_entry(std::uint64_t& offset) {
  const std::string entry = read_at(offset, entry_bytes);
  require_sound(entry.starts_with(entry_mark), file_.path());
  const std::uint64_t name_bytes = number_at(entry, 28, 2), extra_bytes = number_at(entry, 30, 2);
  const std::string rest = read_at(offset + entry_bytes, name_bytes + extra_bytes);
  offset += entry_bytes + rest.size() + number_at(entry, 32, 2);
  ZipMember member{.name = rest.substr(0, name_bytes),
                   .flags = number_at(entry, 8, 2),
                   .method = number_at(entry, 10, 2),
                   .checksum = number_at(entry, 16, 4),
                   .bytes = number_at(entry, 24, 4),
                   .packed_bytes = number_at(entry, 20, 4),
                   .offset = number_at(entry, 42, 4)};
  for (std::size_t at = name_bytes; at + 4 <= rest.size(); at += 4 + number_at(rest, at + 2, 2)) {
    if (number_at(rest, at, 2) != zip64_tag) continue;
    std::string_view wide = std::string_view(rest).substr(at + 4, number_at(rest, at + 2, 2));
    for (std::uint64_t* field : {&member.bytes, &member.packed_bytes, &member.offset}) {
      if (*field != see_zip64 || wide.size() < 8) continue;
      *field = number_at(wide, 0, 8);
      wide.remove_prefix(8);
    }
  }
  return member;
}

InputFile ZipReader::open(const ZipMember& member, std::string path) {
  if ((member.flags & encrypted) != 0 || (member.method != stored && member.method != deflated))
    fail(ErrorKind::io, "'{}' is encrypted, or compressed other than by deflate; write it with numpy.savez", path);
  const std::string local = read_at(member.offset, local_bytes);
  const std::uint64_t data = member.offset + local_bytes + number_at(local, 26, 2) + number_at(local, 28, 2);
  require_sound(local.starts_with(local_mark) && data <= length_ && member.packed_bytes <= length_ - data &&
                    (member.method == deflated || member.bytes == member.packed_bytes),
                file_.path());
  file_.seek(data);
  const auto stream = std::make_shared<MemberStream>(file_, member);
  return {std::move(path), [stream](void* out, std::size_t bytes) { return stream->read(out, bytes); }, member.bytes};
}

void ZipWriter::add(std::string_view name, std::span<const std::string_view> pieces) {
  std::uint64_t checksum = 0, bytes = 0;
  for (const std::string_view piece : pieces) {
    if (!piece.empty()) checksum = crc32_z(checksum, reinterpret_cast<const Bytef*>(piece.data()), piece.size());
    bytes += piece.size();
  }
  // A fixed date, the first day of 1980, keeps equal arrays in equal files.
  constexpr std::uint64_t date = 1 << 5 | 1;
  const std::string shared = packed({{zip64_version, 2},
                                     {utf8_name, 2},
                                     {stored, 2},
                                     {0, 2},
                                     {date, 2},
                                     {checksum, 4},
                                     {see_zip64, 4},
                                     {see_zip64, 4},
                                     {name.size(), 2}});
  const std::string sizes = packed({{zip64_tag, 2}, {16, 2}, {bytes, 8}, {bytes, 8}}),
                    sizes_and_offset = packed({{zip64_tag, 2}, {24, 2}, {bytes, 8}, {bytes, 8}, {file_.size(), 8}});
  directory_ +=
      fmt::format("{}{}{}{}{}{}", entry_mark, packed({{zip64_version, 2}}), shared,
                  packed({{sizes_and_offset.size(), 2}, {0, 6}, {0, 4}, {see_zip64, 4}}), name, sizes_and_offset);
  ++count_;
  file_.write(fmt::format("{}{}{}{}{}", local_mark, shared, packed({{sizes.size(), 2}}), name, sizes));
  for (const std::string_view piece : pieces) file_.write(piece);
}

void ZipWriter::finish() {
  const std::uint64_t start = file_.size(), bytes = directory_.size(), few = std::min<std::uint64_t>(count_, 0xFFFF);
  file_.write(directory_);
  if (count_ > 0) {
    file_.write(std::string(end64_mark) + packed({{end64_bytes - 12, 8},
                                                  {zip64_version, 2},
                                                  {zip64_version, 2},
                                                  {0, 8},
                                                  {count_, 8},
                                                  {count_, 8},
                                                  {bytes, 8},
                                                  {start, 8}}));
    file_.write(std::string(locator_mark) + packed({{0, 4}, {start + bytes, 8}, {1, 4}}));
  }
  file_.write(
      std::string(end_mark) +
      packed({{0, 4}, {few, 2}, {few, 2}, {std::min(bytes, see_zip64), 4}, {std::min(start, see_zip64), 4}, {0, 2}}));
}

}  // namespace ricci::io
