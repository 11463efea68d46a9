// Chooses a file's format: by its first bytes when it is read, and by its name when it is written.
#include <ricci/files.hpp>

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/container.hpp"
#include "base/fail.hpp"
#include "base/nearest.hpp"
#include "base/phrases.hpp"
#include "io/formats.hpp"

namespace ricci {
namespace {

using detail::FileFormat;

constexpr const char* lone_name = "array";

FileFormat format_of_ending(const std::string& path) {
  constexpr std::pair<std::string_view, FileFormat> endings[] = {{"", FileFormat::npy},
                                                                 {".npy", FileFormat::npy},
                                                                 {".npz", FileFormat::npz},
                                                                 {".csv", FileFormat::csv},
                                                                 {".tsv", FileFormat::tsv},
                                                                 {".png", FileFormat::png},
                                                                 {".safetensors", FileFormat::safetensors}};
  std::string ending = std::filesystem::path(path).extension();
  for (char& letter : ending) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  for (const auto& [known, format] : endings) {
    if (ending == known) return format;
  }
  return FileFormat::unknown;
}

bool is_archive(FileFormat format) { return format == FileFormat::npz || format == FileFormat::safetensors; }

/// "f.npz:X" as a file and a member. A file that has the whole name wins.
struct Location {
  explicit Location(const std::string& text) : path(text) {
    if (std::error_code unused; std::filesystem::exists(text, unused)) return;
    for (std::size_t colon = text.find(':'); colon != std::string::npos; colon = text.find(':', colon + 1)) {
      const std::string before = text.substr(0, colon);
      if (before != "-" && !is_archive(format_of_ending(before))) continue;
      path = before;
      member = text.substr(colon + 1);
      return;
    }
  }

  /// "-", or "-.csv" and the like.
  bool is_standard_stream() const { return std::filesystem::path(path).replace_extension() == "-"; }

  std::string path;
  std::optional<std::string> member;
};

FileFormat format_to_read(const std::string& path, std::string_view start) {
  const FileFormat named = format_of_ending(path);
  if (start.starts_with("\x93NUMPY") || (named == FileFormat::npy && std::filesystem::path(path).has_extension()))
    return FileFormat::npy;
  if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) return FileFormat::npz;
  if (start.starts_with("\x89PNG")) return FileFormat::png;
  constexpr std::string_view impostors[] = {"version https://git-lfs", "\x1f\x8b", "\xff\xd8\xff"};
  if (start.empty() || std::ranges::any_of(impostors, [&](std::string_view mark) { return start.starts_with(mark); }))
    return FileFormat::npy;  // whose reader says what they are
  if (named != FileFormat::npy && named != FileFormat::unknown) return named;
  if (start.size() > 8 && start[7] == '\0' && start[8] == '{') return FileFormat::safetensors;
  return start.find('\0') == std::string_view::npos ? FileFormat::csv : FileFormat::npy;
}

ArrayInfo info_of(const std::string& name, const io::NpyHeader& header) {
  ArrayInfo info{name, header.element.dtype, header.shape, header.labels.origin, header.labels.axes, {}};
  info.origin.resize(info.shape.size());
  if (header.element.record) {
    for (const Field& field : header.element.record->fields) info.field_names.push_back(field.name);
  }
  return info;
}

class Reader {
 public:
  explicit Reader(const std::string& text)
      : where_(text),
        file_(where_.is_standard_stream()
                  ? InputFile("standard input", Descriptor(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)))
                  : InputFile(where_.path)),
        format_(format_to_read(where_.path, file_.peek(signature_bytes))) {
    if (is_archive(format_)) {
      archive_ = format_ == FileFormat::npz ? io::open_npz(file_) : io::open_safetensors(file_);
      choose_members();
    } else if (where_.member) {
      fail(ErrorKind::io, "'{}' holds one array with no name: leave out ':{}'", file_.path(), *where_.member);
    }
  }

  void require_one() const {
    if (!archive_ || members_.size() == 1) return;
    if (members_.empty()) fail(ErrorKind::io, "'{}' holds no array", file_.path());
    fail(ErrorKind::io, "'{}' holds {} arrays ({}): name one, as in '{}:{}'", file_.path(), members_.size(),
         some_names(), where_.path, archive_->names().front());
  }

  Results read(Device device) {
    const Device host = device.is_host() ? device : cpu();
    Results arrays;
    if (!archive_) {
      arrays.emplace_back(lone_name, read_lone(host).to(device));
      return arrays;
    }
    std::uint64_t bytes = 0;
    for (const std::size_t member : members_) {
      bytes = (device.is_host() ? bytes : 0) + header_of(member).data_bytes;
      if (bytes <= usable_memory()) continue;
      fail(ErrorKind::limit, "'{}' declares {} bytes of arrays or more, but this process may use only {}", file_.path(),
           bytes, usable_memory());
    }
    for (const std::size_t member : members_)
      arrays.emplace_back(archive_->names()[member], archive_->read(member, host).to(device));
    return arrays;
  }

  std::vector<ArrayInfo> describe() {
    if (format_ == FileFormat::npy) return {info_of(lone_name, io::read_npy_header(file_))};
    if (!archive_) {
      const Array array = read_lone(cpu());
      return {{lone_name, array.dtype(), array.shape(), array.origin(), array.axes(), array.field_names()}};
    }
    std::vector<ArrayInfo> all;
    for (const std::size_t member : members_) all.push_back(info_of(archive_->names()[member], header_of(member)));
    return all;
  }

 private:
  // Shorter than any .npy file, so that one which another follows in a pipe is read exactly.
  static constexpr std::size_t signature_bytes = 32;

  std::string some_names() const {
    constexpr std::size_t most = 8;
    const std::span<const std::string> names = archive_->names();
    return joined(names.first(std::min(names.size(), most))) + (names.size() > most ? ", …" : "");
  }

  // SciPy's sparse matrices, and many people's archives, hold a string beside their numbers.
  io::NpyHeader header_of(std::size_t member) {
    try {
      return archive_->header(member);
    } catch (const Error& error) {
      if (members_.size() == 1) throw;
      fail(error.kind(), "{}. The archive has {}: take the others one at a time, as in '{}:{}'", error.message(),
           some_names(), where_.path, archive_->names()[member == 0 ? 1 : 0]);
    }
  }

  void choose_members() {
    const std::vector<std::string>& names = archive_->names();
    for (std::size_t k = 0; k < names.size(); ++k) {
      if (!where_.member || names[k] == *where_.member) members_.push_back(k);
    }
    if (!where_.member || !members_.empty()) return;
    fail(ErrorKind::io, "'{}' has no array '{}', only {}{}", file_.path(), *where_.member, some_names(),
         suggestion(*where_.member, names));
  }

  Array read_lone(Device host) {
    if (format_ == FileFormat::npy) return io::read_stored(file_, io::read_npy_header(file_), host);
    return format_ == FileFormat::png ? io::read_png(file_, host) : io::read_table(file_, host);
  }

  Location where_;
  InputFile file_;
  FileFormat format_;
  std::unique_ptr<io::Archive> archive_;
  std::vector<std::size_t> members_;
};

Array as_columns(const std::string& path, const Results& arrays) {
  for (const auto& [name, array] : arrays) {
    if (array.rank() <= 1 && array.shape() == arrays[0].second.shape()) continue;
    fail(ErrorKind::shape,
         "cannot write '{}': a table's columns are vectors of one length, but {} has the shape {}; "
         "save them as .npz",
         path, name, to_string(array.shape()));
  }
  Results columns;
  for (const auto& [name, array] : arrays) columns.emplace_back(name, array.to(cpu()).copy().reshape({-1}));
  return from_fields(columns);
}

void write_file(const Location& where, FileFormat format, const Results& arrays) {
  const std::string& path = where.path;
  const bool is_table = format == FileFormat::csv || format == FileFormat::tsv;
  if (!is_archive(format) && (arrays.empty() || (arrays.size() > 1 && !is_table)))
    fail(ErrorKind::io, "cannot write {} arrays to '{}': end the name in .npz or .safetensors", arrays.size(), path);
  std::set<std::string_view> names;
  for (const auto& [name, array] : arrays) {
    if (!names.insert(name).second) fail(ErrorKind::name, "cannot write '{}': two arrays are named {}", path, name);
  }
  OutputFile file(where.is_standard_stream() ? "/dev/stdout" : path);
  if (format == FileFormat::npz) io::write_npz(file, path, arrays);
  if (format == FileFormat::safetensors) io::write_safetensors(file, path, arrays);
  if (format == FileFormat::npy) {
    const io::NpyContents contents = io::npy_contents(arrays[0].second);
    file.write(contents.header);
    file.write(io::bytes_of(contents.data));
  }
  if (format == FileFormat::png) io::write_png(file, path, arrays[0].second);
  if (is_table) {
    io::write_table(file, path, arrays.size() == 1 ? arrays[0].second : as_columns(path, arrays),
                    format == FileFormat::csv ? ',' : '\t');
  }
  file.commit();
}

// Naming a member reads as changing just that one, but a file is only ever written whole.
void require_no_other_members(const Location& where) {
  if (std::error_code unused; !std::filesystem::is_regular_file(where.path, unused)) return;
  for (const ArrayInfo& old : file_info(where.path)) {
    if (old.name == *where.member) continue;
    fail(ErrorKind::io, "cannot write '{}:{}', since that would lose its array {}: save all of them together",
         where.path, *where.member, old.name);
  }
}

}  // namespace

FileFormat detail::format_named(const std::string& path) { return format_of_ending(Location(path).path); }

FileFormat detail::require_format(const std::string& path) {
  const FileFormat format = format_named(path);
  if (format == FileFormat::unknown) {
    fail(ErrorKind::io,
         "cannot write '{}': {} is no known format; end the name in .npy, .npz, .safetensors, .csv, "
         ".tsv or .png",
         path, std::filesystem::path(path).extension().string());
  }
  return format;
}

Array load(const std::string& path, Device device) {
  Reader reader(path);
  reader.require_one();
  return reader.read(device).front().second;
}

Results load_all(const std::string& path, Device device) { return Reader(path).read(device); }

std::vector<ArrayInfo> file_info(const std::string& path) { return Reader(path).describe(); }

void save(const std::string& path, const Array& array) {
  Results one;
  one.emplace_back(lone_name, array);
  save_all(path, one);
}

void save_all(const std::string& path, const Results& arrays) {
  const FileFormat format = detail::require_format(path);
  const Location where(path);
  if (!where.member) return write_file(where, format, arrays);
  if (arrays.size() != 1) fail(ErrorKind::io, "'{}' names one array, but there are {}", path, arrays.size());
  require_no_other_members(where);
  Results renamed;
  renamed.emplace_back(*where.member, arrays[0].second);
  write_file(where, format, renamed);
}

}  // namespace ricci
