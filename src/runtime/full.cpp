// Arrays that hold one value throughout.
#include <ricci/create.hpp>

#include <algorithm>
#include <cstring>

#include "array/access.hpp"
#include "array/record.hpp"
#include "base/fail.hpp"
#include "runtime/runner.hpp"

namespace ricci {
namespace {

using detail::ArrayAccess;

/// Doubles the filled part until it is a block that stays in cache, then repeats that block.
void fill_on_host(std::byte* out, std::size_t bytes, std::span<const std::byte> pattern) {
  constexpr std::size_t cached_bytes = 16 << 10;
  if (std::ranges::count(pattern, pattern[0]) == std::ssize(pattern)) {
    std::memset(out, static_cast<int>(pattern[0]), bytes);
    return;
  }
  std::memcpy(out, pattern.data(), pattern.size());
  std::size_t block = pattern.size();
  for (std::size_t done = block; done < bytes;) {
    const std::size_t step = std::min(block, bytes - done);
    std::memcpy(out + done, out, step);
    done += step;
    if (block < cached_bytes) block = done;
  }
}

/// Writes whole words, so that all types of one size share a kernel.
void fill_by_kernel(const Array& out, std::span<const std::byte> pattern) {
  const DType word = pattern.size() % 8 == 0   ? uint64
                     : pattern.size() % 4 == 0 ? uint32
                     : pattern.size() % 2 == 0 ? uint16
                                               : uint8;
  const std::size_t word_count = pattern.size() / size_of(word);
  auto layout = std::make_shared<const detail::Layout>(detail::row_major({out.size(), word_count}, word, out.device()));

  ir::Program program;
  ir::Graph& graph = *program.graph;
  const std::uint32_t slot =
      program.add_input(ArrayAccess::make(std::move(layout), ArrayAccess::storage(out), out.data()));
  ir::Write write;
  for (std::size_t k = 0; k != word_count; ++k) {
    ir::Bits bits = 0;
    std::memcpy(&bits, &pattern[k * size_of(word)], size_of(word));
    const ir::Exprs subscripts = {graph.index(0, 0, out.size()), graph.integer(static_cast<std::int64_t>(k))};
    write.assignments.push_back({program.buffer(slot), subscripts, program.add_scalar(ir::type_of(word), bits)});
  }
  program.kernels.push_back({{out.size()}, std::move(write)});
  runtime::run(std::move(program), {});
}

}  // namespace

Array full(const Shape& shape, const Array& value, Device device) {
  if (value.size() != 1) {
    fail(ErrorKind::shape, "full() needs one value, but got an array of shape {}", to_string(value.shape()));
  }
  Array element = value.device().is_host() ? value : value.to(cpu());
  Array out;
  if (value.dtype() == DType::record) {
    const RecordType type = record_type(value);
    element = empty(value.shape(), type);
    std::memset(element.data(), 0, type.size);
    element.copy_from(value);
    out = empty(shape, type, device);
  } else {
    out = empty(shape, value.dtype(), device);
  }
  if (out.size() == 0) return out;

  const std::span pattern(static_cast<const std::byte*>(element.data()), element.item_size());
  if (device.is_host()) {
    fill_on_host(static_cast<std::byte*>(out.data()), static_cast<std::size_t>(out.size()) * pattern.size(), pattern);
  } else {
    fill_by_kernel(out, pattern);
  }
  return out;
}

}  // namespace ricci
