// NumPy's .npz: a zip archive of .npy files, through MiniZip.
#include <minizip/unzip.h>
#include <minizip/zip.h>

#include <algorithm>
#include <exception>

#include "base/fail.hpp"
#include "io/formats.hpp"

namespace ricci::io {
namespace {

constexpr std::string_view member_ending = ".npy";
// MiniZip counts in 32 bits.
constexpr std::size_t most_at_once = 1 << 30;

/// A file as MiniZip sees it. An exception must not cross C code, so it waits here.
struct ZipStream {
  InputFile* input = nullptr;
  OutputFile* output = nullptr;
  std::uint64_t length = 0, position = 0;
  std::exception_ptr failure{};

  static ZipStream& of(void* stream) { return *static_cast<ZipStream*>(stream); }

  uLong transfer(FunctionRef<std::size_t()> work) {
    try {
      const std::size_t count = work();
      position += count;
      length = std::max(length, position);
      return count;
    } catch (...) {
      failure = std::current_exception();
      return 0;
    }
  }

  zlib_filefunc64_def functions() {
    zlib_filefunc64_def table{};
    table.opaque = this;
    table.zopen64_file = [](void* self, const void*, int) { return self; };
    table.zread_file = [](void*, void* stream, void* out, uLong bytes) {
      ZipStream& self = of(stream);
      return self.transfer([&] {
        self.input->seek(self.position);
        return self.input->read(out, bytes);
      });
    };
    table.zwrite_file = [](void*, void* stream, const void* data, uLong bytes) {
      ZipStream& self = of(stream);
      return self.transfer([&] {
        const std::string_view text(static_cast<const char*>(data), bytes);
        self.position == self.length ? self.output->write(text) : self.output->overwrite(self.position, text);
        return bytes;
      });
    };
    table.ztell64_file = [](void*, void* stream) -> ZPOS64_T { return of(stream).position; };
    table.zseek64_file = [](void*, void* stream, ZPOS64_T offset, int from) -> long {
      ZipStream& self = of(stream);
      self.position = offset + (from == ZLIB_FILEFUNC_SEEK_CUR   ? self.position
                                : from == ZLIB_FILEFUNC_SEEK_END ? self.length
                                                                 : 0);
      return self.position <= self.length ? 0 : -1;
    };
    table.zclose_file = [](void*, void*) { return 0; };
    table.zerror_file = [](void*, void* stream) { return of(stream).failure ? 1 : 0; };
    return table;
  }
};

class Npz final : public Archive {
 public:
  explicit Npz(InputFile& file) : path_(file.path()), stream_{.input = &file, .length = file.make_seekable()} {
    zlib_filefunc64_def functions = stream_.functions();
    zip_.reset(unzOpen2_64("", &functions));
    require(zip_ != nullptr);
    unz_global_info64 whole{};
    require(unzGetGlobalInfo64(zip_.get(), &whole) == UNZ_OK);
    std::string name(0xFFFF, '\0'), other;
    for (std::uint64_t k = 0; k < whole.number_entry; ++k) {
      Member member{};
      unz_file_info64 info{};
      require((k == 0 ? unzGoToFirstFile(zip_.get()) : unzGoToNextFile(zip_.get())) == UNZ_OK &&
              unzGetCurrentFileInfo64(zip_.get(), &info, name.data(), name.size(), nullptr, 0, nullptr, 0) == UNZ_OK &&
              unzGetFilePos64(zip_.get(), &member.place) == UNZ_OK);
      const std::string_view own(name.data(), info.size_filename);
      if (!own.ends_with(member_ending) || own.starts_with("__MACOSX/")) {
        other = own;
        continue;
      }
      member.bytes = info.uncompressed_size;
      members_.push_back(member);
      names_.emplace_back(own.substr(0, own.size() - member_ending.size()));
    }
    if (names_.empty() && !other.empty()) {
      fail(ErrorKind::io, "'{}' is a zip archive with no .npy file in it, as a workbook or a PyTorch checkpoint is; "
           "save its numbers as CSV, .npz or safetensors", path_);
    }
  }

  const std::vector<std::string>& names() const override { return names_; }

  NpyHeader header(std::size_t member) override {
    InputFile file = open(member);
    return read_npy_header(file);
  }

  Array read(std::size_t member, Device host) override {
    InputFile file = open(member);
    Array array = read_stored(file, read_npy_header(file), host);
    // The checksum is compared only if all has been read.
    require(file.read(1).empty() && unzCloseCurrentFile(zip_.get()) == UNZ_OK);
    return array;
  }

 private:
  struct Member {
    unz64_file_pos place;
    std::uint64_t bytes;
  };

  void require(bool worked) const {
    if (stream_.failure) std::rethrow_exception(stream_.failure);
    if (!worked)
      fail(ErrorKind::io, "'{}' is a damaged, truncated or encrypted zip archive; write or copy it again", path_);
  }

  InputFile open(std::size_t member) {
    require(unzGoToFilePos64(zip_.get(), &members_[member].place) == UNZ_OK && unzOpenCurrentFile(zip_.get()) == UNZ_OK);
    const auto source = [this](void* out, std::size_t bytes) {
      const int count = unzReadCurrentFile(zip_.get(), out, static_cast<unsigned>(std::min(bytes, most_at_once)));
      require(count >= 0);
      return static_cast<std::size_t>(count);
    };
    return {path_ + ":" + names_[member], source, members_[member].bytes};
  }

  std::string path_;
  ZipStream stream_;
  std::unique_ptr<void, int (*)(unzFile)> zip_{nullptr, unzClose};
  std::vector<Member> members_;
  std::vector<std::string> names_;
};

}  // namespace

std::unique_ptr<Archive> open_npz(InputFile& file) { return std::make_unique<Npz>(file); }

void write_npz(OutputFile& file, const std::string& path, const Results& arrays) {
  ZipStream stream{.output = &file};
  zlib_filefunc64_def functions = stream.functions();
  const auto require = [&](int status) {
    if (stream.failure) std::rethrow_exception(stream.failure);
    if (status != ZIP_OK) fail(ErrorKind::io, "cannot write '{}': MiniZip reports error {}", path, status);
  };
  const auto close = [](zipFile zip) { return zipClose(zip, nullptr); };
  std::unique_ptr<void, decltype(close)> zip(zipOpen2_64("", APPEND_STATUS_CREATE, nullptr, &functions), close);
  require(zip ? ZIP_OK : ZIP_INTERNALERROR);
  for (const auto& [name, array] : arrays) {
    // Whoever unzips the file would take such a name for a path.
    constexpr std::size_t longest_name = 4096;
    const std::string as_path = "/" + name + "/";
    if (name.empty() || name.size() > longest_name || name.starts_with('/') || as_path.find("/../") != name.npos ||
        name.find_first_of(std::string_view("\\\0", 2)) != name.npos)
      fail(ErrorKind::name, "cannot write '{}': \"{:.80}\" cannot name a member of a zip archive", path, name);
    constexpr uLong utf8_names = 1 << 11;
    zip_fileinfo info{};
    info.tmz_date.tm_year = 1980;
    info.tmz_date.tm_mday = 1;
    require(zipOpenNewFileInZip4_64(zip.get(), (name + std::string(member_ending)).c_str(), &info, nullptr, 0, nullptr,
                                    0, nullptr, /*method=*/0, /*level=*/0, /*raw=*/0, -MAX_WBITS, DEF_MEM_LEVEL,
                                    Z_DEFAULT_STRATEGY, nullptr, 0, 0, utf8_names, /*zip64=*/1));
    write_npy(array, [&](std::string_view bytes) {
      for (std::size_t at = 0; at < bytes.size(); at += most_at_once) {
        require(zipWriteInFileInZip(zip.get(), bytes.data() + at,
                                    static_cast<unsigned>(std::min(bytes.size() - at, most_at_once))));
      }
    });
    require(zipCloseFileInZip(zip.get()));
  }
  require(close(zip.release()));
}

}  // namespace ricci::io
