// NumPy's .npz: a zip archive of .npy files.
#include <array>

#include "base/fail.hpp"
#include "io/formats.hpp"
#include "io/zip.hpp"

namespace ricci::io {
namespace {

constexpr std::string_view member_ending = ".npy";

class Npz final : public Archive {
 public:
  explicit Npz(InputFile& file) : path_(file.path()), zip_(file) {
    for (const ZipMember& member : zip_.members()) {
      if (!member.name.ends_with(member_ending) || member.name.starts_with("__MACOSX/")) continue;
      members_.push_back(&member);
      names_.push_back(member.name.substr(0, member.name.size() - member_ending.size()));
    }
    if (names_.empty() && !zip_.members().empty()) {
      fail(ErrorKind::io,
           "'{}' is a zip archive with no .npy file in it, as a workbook or a PyTorch checkpoint is; "
           "save its numbers as CSV, .npz or safetensors",
           path_);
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
    if (file.remaining() != 0U) fail(ErrorKind::io, "'{}' is damaged: it is longer than its header says", file.path());
    return array;
  }

 private:
  InputFile open(std::size_t member) { return zip_.open(*members_[member], path_ + ":" + names_[member]); }

  std::string path_;
  ZipReader zip_;
  std::vector<const ZipMember*> members_;
  std::vector<std::string> names_;
};

// Whoever unzips the file takes a name for a path, which must stay inside their folder.
bool is_member_name(const std::string& name) {
  constexpr std::size_t longest = 4096;
  return !name.empty() && name.size() <= longest && !name.starts_with('/') &&
         ("/" + name + "/").find("/../") == std::string::npos &&
         name.find_first_of(std::string_view("\\\0", 2)) == std::string::npos;
}

}  // namespace

std::unique_ptr<Archive> open_npz(InputFile& file) { return std::make_unique<Npz>(file); }

void write_npz(OutputFile& file, const std::string& path, const Results& arrays) {
  ZipWriter zip(file);
  for (const auto& [name, array] : arrays) {
    if (!is_member_name(name))
      fail(ErrorKind::name, "cannot write '{}': \"{:.80}\" cannot name a member of a zip archive", path, name);
    const NpyContents contents = npy_contents(array);
    zip.add(name + std::string(member_ending),
            std::array<std::string_view, 2>{contents.header, bytes_of(contents.data)});
  }
  zip.finish();
}

}  // namespace ricci::io
