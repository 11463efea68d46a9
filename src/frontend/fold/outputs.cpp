#include "frontend/fold/outputs.hpp"

#include <algorithm>

#include <ricci/detail/pipeline.hpp>
#include <ricci/record.hpp>

#include "array/placeholder.hpp"
#include "base/fail.hpp"
#include "frontend/fold/job.hpp"
#include "frontend/fold/recording.hpp"
#include "frontend/fold/subarray.hpp"
#include "frontend/trace/memory.hpp"
#include "frontend/trace/numbers.hpp"

namespace ricci::fold {
namespace {

using trace::ValueType;

/// A result may hold a block of this many times its size. Copying a fuller one would add much to the fold's time.
constexpr std::int64_t greatest_slack = 4;
/// A block with room for this many elements costs less to hold than a second launch does to run.
constexpr std::int64_t small_room = 2048;

bool is_fixed_array(const ValueType& type) {
  return type.form == trace::Form::array && !type.parts.empty() &&
         std::count(type.parts.begin(), type.parts.end(), type.parts.front()) == std::ssize(type.parts);
}

Array gather(const ValueType& type, std::vector<Array>::iterator& next) {
  if (type.is_number()) return std::move(*next++);
  if (is_fixed_array(type)) return gather(type.parts.front(), next);
  std::vector<std::pair<std::string, Array>> fields;
  for (std::size_t k = 0; k < type.parts.size(); ++k) {
    std::string name = type.form == trace::Form::dual ? (k == 0 ? "value" : "partial")
                       : type.names.empty()           ? std::to_string(k)
                                                      : type.names[k];
    fields.emplace_back(std::move(name), gather(type.parts[k], next));
  }
  return from_fields(fields);
}

}  // namespace

Outputs::Outputs(const ValueType& type, const Shape& shape) : type_(trace::strengthen(type)), rank_(shape.size()) {
  require_numbers(type_);
  std::size_t next_slot = 0;
  add(type_, shape, 0, next_slot);
}

// `shape` has grown by the extents of the fixed arrays around `type`, in which `offset` is its row-major position.
void Outputs::add(const ValueType& type, const Shape& shape, std::int64_t offset, std::size_t& next_slot) {
  if (is_fixed_array(type)) {
    Shape longer = shape;
    longer.push_back(std::ssize(type.parts));
    const std::size_t first_slot = next_slot;
    for (std::int64_t k = 0; k < longer.back(); ++k) {
      next_slot = first_slot;
      add(type.parts.front(), longer, offset * longer.back() + k, next_slot);
    }
    return;
  }
  for (const ValueType& part : type.parts) add(part, shape, offset, next_slot);
  if (!type.is_number()) return;

  ir::Program& program = trace::Context::current().program;
  if (next_slot == slots_.size()) slots_.push_back(program.add_output(type.dtype, shape));
  for (int part = 0; part < (is_complex(type.dtype) ? 2 : 1); ++part) {
    buffers_.push_back(program.buffer(slots_[next_slot], part));
    if (shape.size() == rank_) continue;
    ir::Buffer view = *buffers_.back();
    view.byte_offset += offset * view.strides.back() * ir::size_of(view.type);
    view.shape.resize(rank_);
    view.strides.resize(rank_);
    buffers_.back() = program.graph->buffer(view);
  }
  ++next_slot;
}

ir::Exprs Outputs::nodes(const Value& element) const {
  if (type_.is_number()) return trace::stored_nodes(element, type_.dtype);
  ir::Exprs all = trace::flatten(element, type_);
  ir::Graph& graph = trace::Context::current().graph;
  for (std::size_t k = 0; k < all.size(); ++k) all[k] = graph.cast(all[k], buffers_[k]->type);
  return all;
}

std::vector<ir::Assignment> Outputs::assignments(ir::ExprSpan subscripts, const Value& element, ir::Expr mask) const {
  std::vector<ir::Assignment> all;
  all.reserve(buffers_.size());
  for (const ir::Expr node : nodes(element)) {
    all.push_back({buffers_[all.size()], {subscripts.begin(), subscripts.end()}, node, mask});
  }
  return all;
}

Array Outputs::assemble(std::vector<Array> arrays) const {
  auto next = arrays.begin();
  return gather(type_, next);
}

Array Outputs::assemble_first(std::vector<Array> arrays, std::int64_t count, const Options& options) const {
  const std::int64_t room = arrays.front().shape().front();
  const bool is_sparse = room > small_room && !Job::is_recording() && count <= room / greatest_slack;
  for (Array& array : std::span(arrays).first(slots_.size())) {
    array = array.slice(0, 0, count);
    if (is_sparse)
      array = array.copy({.stream = options.stream, .threads = options.threads, .allocator = options.allocator});
  }
  return assemble(std::move(arrays));
}

Array Outputs::assemble_as(std::vector<Array> arrays, const Shape& shape, const Shape& origin) const {
  const bool shifted = std::count(origin.begin(), origin.end(), 0) != std::ssize(origin);
  for (Array& array : std::span(arrays).first(slots_.size())) {
    if (shape.size() != rank_) {
      Shape whole = shape;
      whole.insert(whole.end(), array.shape().begin() + static_cast<std::ptrdiff_t>(rank_), array.shape().end());
      array = array.reshape(whole);
    }
    if (shifted) {
      Shape padded = origin;
      padded.resize(array.rank());
      array = array.with_origin(padded);
    }
  }
  return assemble(std::move(arrays));
}

}  // namespace ricci::fold

namespace ricci {

Folded& Folded::operator=(const Value& value) & {
  if (trace::Context::active() == nullptr) {
    fail(ErrorKind::trace,
         "outside a traced function a fold's result is an array, which has no arithmetic; read it with item<T>()");
  }
  return *this = Folded(value);
}

Folded::operator Value() const {
  if (value_) return *value_;
  if (trace::Context::active() != nullptr) return (*this)();
  if (fold::Job::is_recording() && detail::is_placeholder(*this) && size() == 1 && trace::is_integral(dtype())) {
    const std::int64_t number = fold::Recording::current()->read(*this);
    return dtype() == bool_ ? Value(number != 0) : Value(number);
  }
  if (dtype() == bool_) return item<bool>();
  if (is_unsigned_integer(dtype())) return item<std::uint64_t>();
  return is_integer(dtype()) ? Value(item<std::int64_t>()) : Value(item<double>());
}

Folded detail::pipeline::part(const Folded& tuple, std::size_t position, std::size_t count) {
  if (tuple.detail_value()) return Folded(parts_of(*tuple.detail_value(), count)[position]);
  if (tuple.dtype() == DType::record) {
    if (const std::vector<std::string> names = tuple.field_names(); names.size() == count) {
      return Folded(tuple.field(names[position]));
    }
  } else if (tuple.rank() > 0 && tuple.shape().back() == static_cast<std::int64_t>(count)) {
    return Folded(tuple.select(tuple.rank() - 1, static_cast<std::int64_t>(position)));
  }
  fail(ErrorKind::type, "a tuple or aggregate of {} parts was expected, but the result is an array of {} of shape {}",
       count, to_string(tuple.dtype()), to_string(tuple.shape()));
}

}  // namespace ricci
