#include "io/npy_header.hpp"

#include <algorithm>

#include "array/record.hpp"
#include "base/fail.hpp"
#include "io/literal.hpp"

namespace ricci::io {
namespace {

using namespace std::string_view_literals;
using Kind = Literal::Kind;

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::string_view labels_mark = "# ricci: ";
constexpr std::size_t max_header_bytes = 1 << 20, data_alignment = 64;

/// In the order of DType. NumPy has no bfloat16; "<V2" is what it writes for the one in ml_dtypes.
constexpr std::string_view type_codes[] = {"b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4",
                                           "u8", "f2", "V2", "f4", "f8", "c8", "c16"};

[[noreturn]] void fail_not_npy(const std::string& path, std::string_view start) {
  constexpr std::pair<std::string_view, std::string_view> known[] = {
      {"PK", "a zip archive, such as an .npz; end its name in .npz"},
      {"\x89PNG", "a PNG image; end its name in .png"},
      {"\xff\xd8\xff", "a JPEG image; convert it to PNG"},
      {"PAR1", "a Parquet file; write it as CSV"},
      {"version https://git-lfs", "a Git LFS pointer; fetch the real file with `git lfs pull`"},
      {"\x1f\x8b", "compressed with gzip; unpack it with gunzip"},
      {"\x89HDF", "an HDF5 file; read it with h5py and write it with numpy.save"},
      {"\x80", "a Python pickle; read it in Python and write it with numpy.save"},
  };
  std::string_view what = "of an unknown format; write the array with numpy.save";
  const auto is_control = [](unsigned char letter) { return letter < ' ' && (letter < '\t' || letter > '\r'); };
  if (std::ranges::none_of(start, is_control)) {
    what = "text, such as a CSV; end its name in .csv";
  }
  for (const auto& [signature, description] : known) {
    if (start.starts_with(signature)) what = description;
  }
  if (start.empty()) fail(ErrorKind::io, "'{}' is empty, perhaps truncated; write or copy it again", path);
  fail(ErrorKind::io, "'{}' is not a .npy file: it is {}", path, what);
}

class HeaderReader {
 public:
  explicit HeaderReader(InputFile& file) : file_(file) {}

  NpyHeader read() {
    const std::string start = file_.read(magic.size());
    if (start.empty() || !magic.starts_with(start)) fail_not_npy(file_.path(), start + file_.read(256));
    header_.data_offset = start.size();
    const std::uint64_t version = little_endian(1), minor = little_endian(1);
    if (version < 1 || version > 3 || minor != 0) {
      fail(ErrorKind::io,
           "'{}' is a .npy file of version {}.{}, but only 1.0 to 3.0 are known; write it again with "
           "numpy.save",
           file_.path(), version, minor);
    }
    const std::uint64_t length = little_endian(version == 1 ? 2 : 4);
    if (length > max_header_bytes) {
      fail(ErrorKind::limit, "the header of '{}' has {} bytes, but the limit is {}", file_.path(), length,
           max_header_bytes);
    }
    const std::string text = take(length);
    std::string_view comment;
    const std::optional<Literal> dict = parse_literal(text, version == 3, &comment);
    if (!dict || dict->kind != Kind::dict) damaged("it is not a Python dict");

    header_.element = element(entry(*dict, "descr"));
    if (!header_.element.shape.empty()) unsupported("elements that are arrays", "save them as further axes");
    const Literal& order = entry(*dict, "fortran_order");
    if (order.kind != Kind::boolean) damaged("'fortran_order' is not True or False");
    header_.fortran_order = order.number != 0;
    header_.shape = shape(entry(*dict, "shape"));
    if (comment.starts_with(labels_mark)) read_labels(comment.substr(labels_mark.size()), version == 3);
    header_.data_bytes = bytes(header_.element, header_.shape);
    if (const auto found = file_.remaining(); found && *found < header_.data_bytes) {
      fail_truncated(file_.path(), header_, *found);
    }
    return std::move(header_);
  }

 private:
  [[noreturn]] void damaged(std::string_view why) const {
    fail(ErrorKind::io, "the .npy header of '{}' is damaged: {}; write the file again with numpy.save", file_.path(),
         why);
  }

  std::string take(std::size_t count) {
    std::string text = file_.read(count);
    header_.data_offset += text.size();
    if (text.size() != count) {
      fail(ErrorKind::io, "'{}' is truncated: it ends inside its header, after {} bytes; write or copy it again",
           file_.path(), header_.data_offset);
    }
    return text;
  }

  std::uint64_t little_endian(std::size_t count) {
    std::uint64_t number = 0;
    const std::string digits = take(count);
    for (std::size_t k = 0; k != count; ++k) number |= std::uint64_t{static_cast<unsigned char>(digits[k])} << 8 * k;
    return number;
  }

  const Literal& entry(const Literal& dict, std::string_view key) const {
    const Literal* value = dict.find(key);
    if (value == nullptr) damaged(fmt::format("it lacks '{}'", key));
    return *value;
  }

  Shape shape(const Literal& literal) const {
    if (literal.kind != Kind::tuple && literal.kind != Kind::list) damaged("a shape is not a tuple");
    Shape extents;
    for (const Literal& extent : literal.items) {
      if (extent.kind != Kind::integer || extent.number < 0) damaged("a shape holds other than counts");
      extents.push_back(extent.number);
    }
    return extents;
  }

  /// A field's shape may be a bare count.
  Shape field_shape(const Literal& literal) const {
    return shape(literal.kind == Kind::integer ? Literal{Kind::tuple, 0, "", {literal}} : literal);
  }

  void read_labels(std::string_view text, bool utf8) {
    const std::optional<Literal> labels = parse_literal(text, utf8);
    if (!labels || labels->kind != Kind::dict) damaged("its labels are not a Python dict");
    const auto one_for_each_axis = [&](std::string_view key, Kind kind) -> std::span<const Literal> {
      const Literal* const list = labels->find(key);
      if (list == nullptr) return {};
      if (list->items.size() != header_.shape.size() ||
          std::ranges::count(list->items, kind, &Literal::kind) != std::ssize(list->items)) {
        damaged(fmt::format("'{}' does not have one label for each axis", key));
      }
      return list->items;
    };
    auto& [origin, axes] = header_.labels;
    for (const Literal& first : one_for_each_axis("origin", Kind::integer)) origin.push_back(first.number);
    for (const Literal& name : one_for_each_axis("axes", Kind::string)) axes.push_back(name.text);
  }

  std::uint64_t bytes(const Field& element, const Shape& extents) const {
    auto total = static_cast<std::int64_t>(detail::element_size(element));
    for (const std::int64_t extent : extents) {
      if (__builtin_mul_overflow(total, std::max<std::int64_t>(extent, 1), &total)) {
        damaged(fmt::format("no file could hold the shape {}", to_string(extents)));
      }
    }
    return std::ranges::count(extents, 0) != 0 ? 0 : total;
  }

  Field element(const Literal& descr) {
    if (descr.kind == Kind::string) return {.dtype = number_type(descr.text)};
    if (descr.kind == Kind::tuple && descr.items.size() == 2) {
      // (dtype, shape), or (dtype, metadata) from an older NumPy.
      Field inner = element(descr.items[0]);
      return descr.items[1].kind == Kind::dict ? inner : repeated(std::move(inner), descr.items[1]);
    }
    if (descr.kind != Kind::list) damaged("a dtype is not a string, a list or (dtype, shape)");
    RecordType type;
    for (const Literal& item : descr.items) add_field(type, item);
    if (type.fields.empty() || type.size == 0)
      unsupported("records with nothing in them", "save a field that has data");
    return {.dtype = DType::record, .record = std::make_shared<const RecordType>(std::move(type))};
  }

  /// An array of `inner`, which may itself be one.
  Field repeated(Field inner, const Literal& extents) const {
    const Shape outer = field_shape(extents);
    inner.shape.insert(inner.shape.begin(), outer.begin(), outer.end());
    return inner;
  }

  /// (name or (title, name), dtype, optional shape). Padding is a nameless field of raw bytes.
  void add_field(RecordType& type, const Literal& item) {
    if (item.items.size() < 2 || item.items.size() > 3) damaged("a field is not (name, dtype) or (name, dtype, shape)");
    const Literal &label = item.items[0], &descr = item.items[1];
    const Literal& name = label.items.size() == 2 ? label.items[1] : label;
    if (name.kind != Kind::string) damaged("a field's name is not a string");

    const bool padding = name.text.empty() && descr.text.starts_with("|V");
    Field field = padding ? Field{.dtype = uint8} : element(descr);
    if (item.items.size() == 3) field = repeated(std::move(field), item.items[2]);
    if (padding) field.shape.push_back(std::max(std::strtoll(descr.text.c_str() + 2, nullptr, 10), 0LL));
    field.name = name.text;
    field.offset = type.size;
    type.size += bytes(field, field.shape);
    if (type.size >> 62 != 0) damaged("no file could hold one of its records");
    if (!padding) type.fields.push_back(std::move(field));
  }

  DType number_type(std::string_view descr) {
    std::string_view code = descr;
    if (!code.empty() && "<>|="sv.find(code[0]) != std::string_view::npos) code.remove_prefix(1);
    const auto* const found = std::ranges::find(type_codes, code);
    if (found != std::end(type_codes) && (code != "V2" || descr == "<V2")) {
      header_.big_endian.push_back(descr.starts_with('>'));
      return static_cast<DType>(found - std::begin(type_codes));
    }
    const std::string dtype = fmt::format(" (dtype {})", string_literal(descr.substr(0, 20)));
    switch (code.empty() ? '\0' : code[0]) {
      case 'O': unsupported("pickled Python objects" + dtype, "convert it with astype(float) before saving");
      case 'S':
      case 'U': unsupported("strings" + dtype, "convert them to numbers before saving");
      case 'M':
      case 'm': unsupported("dates or times" + dtype, "convert them with astype('int64') before saving");
      default: unsupported("elements of an unsupported type" + dtype, "convert it with astype before saving");
    }
  }

  [[noreturn]] void unsupported(std::string_view what, std::string_view remedy) const {
    fail(ErrorKind::io, "'{}' holds {}, which Ricci cannot compute with; {}", file_.path(), what, remedy);
  }

  InputFile& file_;
  NpyHeader header_;
};

std::size_t count_of(const Shape& shape) {
  std::size_t count = 1;
  for (const std::int64_t extent : shape) count *= static_cast<std::size_t>(extent);
  return count;
}

/// Decodes one field of each of `count` elements, and gives the position in `big_endian` after it.
std::size_t decode(const Field& field, std::byte* data, std::size_t count, std::size_t stride,
                   const std::vector<bool>& big_endian, std::size_t position) {
  const std::size_t size = detail::element_size(field), repeats = count == 0 ? 0 : count_of(field.shape);
  if (field.record) {
    std::size_t after = position;
    // With no elements, one pass over none of them still steps over the field's numbers.
    for (std::size_t k = 0; k != std::max<std::size_t>(repeats, 1); ++k) {
      after = position;
      for (const Field& inner : field.record->fields) {
        std::byte* const first = repeats == 0 ? data : data + field.offset + k * size;
        after = decode(inner, first, repeats == 0 ? 0 : count, stride, big_endian, after);
      }
    }
    return after;
  }
  const std::size_t width = is_complex(field.dtype) ? size / 2 : size;
  if (field.dtype != bool_ && !big_endian[position]) return position + 1;
  for (std::size_t k = 0; k != count; ++k) {
    std::byte* const first = data + k * stride + field.offset;
    for (std::byte* number = first; number != first + repeats * size; number += width) {
      if (field.dtype == bool_) *number = std::min(*number, std::byte{1});
      std::reverse(number, number + width);
    }
  }
  return position + 1;
}

std::string tuple_text(const Shape& shape) {
  const std::string list = to_string(shape);
  return "(" + list.substr(1, list.size() - 2) + (shape.size() == 1 ? ",)" : ")");
}

std::string descr_text(const Field& element) {
  if (!element.record) {
    const std::string_view code = type_codes[static_cast<std::size_t>(element.dtype)];
    return fmt::format("'{}{}'", size_of(element.dtype) == 1 ? '|' : '<', code);
  }
  std::string text = "[";
  std::size_t end = 0;
  const auto pad_to = [&](std::size_t offset) {
    if (offset != end) text += fmt::format("('', '|V{}'), ", offset - end);
  };
  for (const Field& field : element.record->fields) {
    pad_to(field.offset);
    const std::string extents = field.shape.empty() ? "" : ", " + tuple_text(field.shape);
    text += fmt::format("({}, {}{}), ", string_literal(field.name), descr_text(field), extents);
    end = field.offset + count_of(field.shape) * detail::element_size(field);
  }
  pad_to(element.record->size);
  return text.substr(0, text.size() - 2) + "]";
}

std::string labels_text(const Labels& labels) {
  std::string entries;
  if (std::ranges::count(labels.origin, 0) != std::ssize(labels.origin)) {
    entries += fmt::format("'origin': {}, ", tuple_text(labels.origin));
  }
  if (std::ranges::count(labels.axes, "") != std::ssize(labels.axes)) {
    entries += "'axes': (";
    for (const std::string& name : labels.axes) entries += string_literal(name) + ", ";
    entries += "), ";
  }
  return entries.empty() ? "" : fmt::format(" {}{{{}}}", labels_mark, entries);
}

}  // namespace

NpyHeader read_npy_header(InputFile& file) { return HeaderReader(file).read(); }

void fail_truncated(const std::string& path, const NpyHeader& header, std::uint64_t bytes_found) {
  fail(ErrorKind::io, "'{}' is truncated: {} of shape {} needs {} bytes of data, but it has {}; write or copy it again",
       path, to_string(header.element.dtype), to_string(header.shape), header.data_bytes, bytes_found);
}

void decode_elements(const NpyHeader& header, std::byte* data, std::size_t count) {
  decode(header.element, data, count, detail::element_size(header.element), header.big_endian, 0);
}

std::string format_npy_header(const Field& element, const Shape& shape, const Labels& labels) {
  std::string dict =
      fmt::format("{{'descr': {}, 'fortran_order': False, 'shape': {}, }}", descr_text(element), tuple_text(shape));
  dict += labels_text(labels);
  const bool ascii = std::ranges::all_of(dict, [](unsigned char letter) { return letter < 0x80; });
  const char version = !ascii ? 3 : dict.size() + data_alignment > 0xffff ? 2 : 1;
  const std::size_t length_bytes = version == 1 ? 2 : 4;
  dict.append(data_alignment - 1 - (magic.size() + 2 + length_bytes + dict.size()) % data_alignment, ' ');
  dict += '\n';
  if (dict.size() > max_header_bytes) {
    fail(ErrorKind::limit, "the header of a .npy file may have {} bytes, but this array's names need {}",
         max_header_bytes, dict.size());
  }

  std::string header = std::string(magic) + version + '\0';
  for (std::size_t k = 0; k != length_bytes; ++k) header += static_cast<char>(dict.size() >> 8 * k);
  return header + dict;
}

}  // namespace ricci::io
