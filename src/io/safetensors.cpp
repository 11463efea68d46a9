// A safetensors file is the length of a JSON header, that header, and then row-major, little-endian data.
#include <algorithm>
#include <cstring>
#include <numeric>

#include <nlohmann/json.hpp>

#include "base/fail.hpp"
#include "io/formats.hpp"

namespace ricci::io {
namespace {

using Json = nlohmann::json;

/// In the order of DType. The format has no complex128.
constexpr std::string_view tensor_types[] = {"BOOL", "I8",  "I16", "I32",  "I64", "U8",  "U16",
                                             "U32",  "U64", "F16", "BF16", "F32", "F64", "C64"};
constexpr const char* metadata_key = "__metadata__";
/// An array's origins and axis names are metadata under this and its name.
constexpr std::string_view labels_prefix = "ricci:";
/// The format's own limit.
constexpr std::uint64_t longest_json = 100'000'000;

class Safetensors final : public Archive {
 public:
  explicit Safetensors(InputFile& file) : file_(file), length_(file.make_seekable()) {
    std::uint64_t json_bytes = 0;
    require(file.read(&json_bytes, sizeof json_bytes) == sizeof json_bytes && json_bytes <= length_ - sizeof json_bytes,
            "it ends inside its header");
    if (json_bytes > longest_json)
      fail(ErrorKind::limit, "the header of '{}' has {} bytes, but the limit is {}", file.path(), json_bytes,
           longest_json);
    data_start_ = sizeof json_bytes + json_bytes;
    index_ = Json::parse(file.read(json_bytes), nullptr, false);
    require(index_.is_object(), "its header is not a JSON object");
    for (const auto& entry : index_.items()) {
      if (entry.key() != metadata_key) names_.push_back(entry.key());
    }
  }

  const std::vector<std::string>& names() const override { return names_; }

  NpyHeader header(std::size_t member) override {
    const std::string& name = names_[member];
    const Json& entry = index_.at(name);
    require(entry.is_object() && entry.contains("dtype") && entry["dtype"].is_string(), name + " has no dtype");
    const auto& code = entry["dtype"].get_ref<const std::string&>();
    const auto* const type = std::ranges::find(tensor_types, code);
    if (type == std::end(tensor_types)) {
      fail(ErrorKind::io, "'{}:{}' holds {:.20}, which Ricci cannot compute with; convert it before saving",
           file_.path(), name, code);
    }
    NpyHeader header{{.dtype = static_cast<DType>(type - std::begin(tensor_types))}, counts(entry, name, "shape")};
    header.big_endian = {false};
    header.data_bytes = std::ranges::count(header.shape, 0) != 0 ? 0 : size_of(header.element.dtype);
    for (const std::int64_t extent : header.shape) {
      require(!__builtin_mul_overflow(header.data_bytes, extent, &header.data_bytes), name + " has too many elements");
    }
    const Shape offsets = counts(entry, name, "data_offsets");
    require(offsets.size() == 2 && offsets[0] <= offsets[1] &&
                static_cast<std::uint64_t>(offsets[1] - offsets[0]) == header.data_bytes,
            "the offsets of " + name + " do not fit its shape");
    header.data_offset = data_start_ + static_cast<std::uint64_t>(offsets[0]);
    if (data_start_ + static_cast<std::uint64_t>(offsets[1]) > length_)
      fail_truncated(file_.path(), header, length_ - std::min(length_, header.data_offset));
    header.labels = labels_of(name);
    return header;
  }

  Array read(std::size_t member, Device host) override {
    const NpyHeader described = header(member);
    file_.seek(described.data_offset);
    return read_stored(file_, described, host);
  }

 private:
  void require(bool holds, std::string_view otherwise) const {
    if (!holds)
      fail(ErrorKind::io, "'{}' is no sound safetensors file: {}; write or copy it again", file_.path(), otherwise);
  }

  Shape counts(const Json& entry, const std::string& name, const char* key) const {
    const auto is_count = [](const Json& item) { return item.is_number_unsigned() && item.get<std::int64_t>() >= 0; };
    require(entry.contains(key) && entry[key].is_array() && std::all_of(entry[key].begin(), entry[key].end(), is_count),
            fmt::format("the {} of {} is not a list of counts", key, name));
    return entry[key].get<std::vector<std::int64_t>>();
  }

  Labels labels_of(const std::string& name) const {
    const std::string key = std::string(labels_prefix) + name;
    if (!index_.contains(metadata_key) || !index_[metadata_key].contains(key)) return {};
    try {
      const Json labels = Json::parse(index_[metadata_key][key].get<std::string>());
      return {labels.at("origin").get<std::vector<std::int64_t>>(), labels.at("axes").get<std::vector<std::string>>()};
    } catch (const Json::exception&) {
      require(false, "the labels of " + name + " are damaged");
      return {};
    }
  }

  InputFile& file_;
  std::uint64_t length_, data_start_ = 0;
  Json index_;
  std::vector<std::string> names_;
};

std::string json_text(const Json& value, const std::string& path) {
  try {
    return value.dump();
  } catch (const Json::type_error&) {
    fail(ErrorKind::name, "cannot write '{}': a name is not UTF-8", path);
  }
}

}  // namespace

std::unique_ptr<Archive> open_safetensors(InputFile& file) { return std::make_unique<Safetensors>(file); }

void write_safetensors(OutputFile& file, const std::string& path, const Results& arrays) {
  // With the widest elements first, every array is aligned, as readers that map the file need.
  Results ordered = arrays;
  std::ranges::stable_sort(ordered, std::greater(), [](const auto& named) { return named.second.item_size(); });
  Json index = Json::object();
  std::uint64_t end = 0;
  for (const auto& [name, array] : ordered) {
    const auto type = static_cast<std::size_t>(array.dtype());
    if (type >= std::size(tensor_types)) {
      fail(ErrorKind::type, "cannot write '{}': safetensors has no {}, the type of {}; save it as .npz", path,
           to_string(array.dtype()), name);
    }
    if (name == metadata_key) fail(ErrorKind::name, "cannot write '{}': safetensors reserves the name {}", path, name);
    const std::vector<std::int64_t>&shape = array.shape(), &origin = array.origin();
    const std::uint64_t start = std::exchange(end, end + static_cast<std::uint64_t>(array.size()) * array.item_size());
    index[name] = {{"dtype", tensor_types[type]}, {"shape", shape}, {"data_offsets", {start, end}}};
    if (!array.axes().empty() || std::ranges::count(origin, 0) != std::ssize(origin))
      index[metadata_key][std::string(labels_prefix) + name] =
          json_text({{"origin", origin}, {"axes", array.axes()}}, path);
  }
  std::string text = json_text(index, path);
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const std::uint64_t length = text.size();
  file.write({reinterpret_cast<const char*>(&length), sizeof length});
  file.write(text);
  for (const auto& [name, array] : ordered) file.write(bytes_of(to_stored(array, {.dtype = array.dtype()})));
}

}  // namespace ricci::io
