// What ricci/loops.hpp declares.
#include "frontend/fold/subarray.hpp"

#include <numeric>

#include "array/placeholder.hpp"
#include "base/fail.hpp"
#include "frontend/fold/job.hpp"
#include "frontend/trace/memory.hpp"

namespace ricci {
namespace {

using detail::SubarrayAccess;

// The first field of a packed Subarray, which no record of a user's is likely to have.
constexpr std::string_view array_field = "(subarray)";

Shape pick(const Shape& numbers, const std::vector<std::size_t>& axes) {
  Shape picked;
  for (const std::size_t axis : axes) picked.push_back(numbers[axis]);
  return picked;
}

std::vector<Array>& packed_arrays() {
  fold::Job* const job = fold::Job::outermost();
  if (job == nullptr) fail(ErrorKind::trace, "a Subarray can be passed on only inside a fold; pass its index instead");
  return job->packed_arrays;
}

/// One tuple of subscripts, such as `indices` gives, stands for its parts.
detail::Arguments spread_subscripts(detail::Arguments subscripts) {
  return subscripts.size() == 1 && !trace::is_number(subscripts[0]) && trace::field_names(subscripts[0]).empty()
             ? trace::parts(subscripts[0])
             : subscripts;
}

}  // namespace

Value fold::read_element(const Array& array, ir::ExprSpan subscripts) {
  const Value element = trace::load(array, subscripts);
  if (!detail::is_weak_placeholder(array)) return element;
  const DType type = array.dtype();
  const DType widest = is_complex(type)                  ? complex128
                       : is_float(type)                  ? float64
                       : type == bool_ || type == uint64 ? type
                                                         : int64;
  trace::ValueType weak = trace::number_type(widest, true);
  // Like the host integer that it stands for, it must fit whatever it meets.
  if (widest == int64) weak.promoted = detail::Promoted::from_index;
  return trace::wrap(weak, trace::flatten(element, trace::number_type(widest)));
}

bool detail::is_packed_subarray(const Value& value) {
  const auto names = trace::field_names(value);
  return !names.empty() && names.front() == array_field;
}

void fold::require_numbers(const trace::ValueType& type) {
  if (!type.names.empty() && type.names.front() == array_field) {
    fail(ErrorKind::type, "the elements are slices of an array, not numbers; map each to a number, or use flat_map");
  }
  if (!type.is_number() && type.parts.empty()) fail(ErrorKind::type, "the elements hold no number");
  for (const trace::ValueType& part : type.parts) require_numbers(part);
}

void fold::require_axis(const Shape& shape, std::int64_t axis) {
  if (axis < 0 || axis >= std::ssize(shape)) {
    fail(ErrorKind::shape, "the shape {} has no axis {}", to_string(shape), axis);
  }
}

Subarray::Subarray(Array whole) : whole_(std::move(whole)), free_axes_(whole_.rank()), subscripts_(whole_.rank()) {
  std::iota(free_axes_.begin(), free_axes_.end(), 0);
}

Shape Subarray::shape() const { return pick(whole_.shape(), free_axes_); }
Shape Subarray::origin() const { return pick(whole_.origin(), free_axes_); }
std::int64_t Subarray::size() const { return ir::volume(shape()); }

Subarray Subarray::select(std::size_t axis, const Value& index, std::string_view name) const {
  if (axis >= rank()) fold::require_axis(shape(), static_cast<std::int64_t>(axis));
  return SubarrayAccess::select(*this, axis, trace::checked_subscript(index, whole_, free_axes_[axis], name));
}

Value Subarray::element(detail::Arguments subscripts) const {
  subscripts = spread_subscripts(subscripts);
  if (subscripts.size() != rank()) {
    fail(ErrorKind::shape, "a slice of shape {} takes {} subscripts, not {}", to_string(shape()), rank(),
         subscripts.size());
  }
  Subarray rest = *this;
  for (const Value& subscript : subscripts) rest = rest.select(0, subscript);
  return SubarrayAccess::load(rest, {});
}

Subarray Array::row(const Value& index) const { return Subarray(*this).row(index); }
Subarray Array::col(const Value& index) const { return Subarray(*this).col(index); }

Value detail::element(const Array& array, Arguments subscripts) {
  subscripts = spread_subscripts(subscripts);
  return subscripts.empty() && array.rank() == 0 ? fold::read_element(array, {}) : trace::element(array, subscripts);
}

Subarray SubarrayAccess::select(Subarray array, std::size_t axis, ir::Expr subscript) {
  array.subscripts_[array.free_axes_[axis]] = trace::wrap(subscript);
  array.free_axes_.erase(array.free_axes_.begin() + static_cast<std::ptrdiff_t>(axis));
  return array;
}

Value SubarrayAccess::load(const Subarray& array, ir::ExprSpan subscripts) {
  ir::Exprs all;
  for (const Value& subscript : array.subscripts_) all.push_back(trace::node_of(subscript, ir::Type::int64));
  for (std::size_t k = 0; k < subscripts.size(); ++k) all[array.free_axes_[k]] = subscripts[k];
  return trace::load(array.whole_, all);
}

Value SubarrayAccess::pack(const Subarray& array) {
  std::vector<Array>& arrays = packed_arrays();
  arrays.push_back(array.whole_);
  const std::vector<Value> axes(array.free_axes_.begin(), array.free_axes_.end());
  const std::string names[] = {std::string(array_field), "axes", "subscripts"};
  const Value fields[] = {arrays.size() - 1, make_tuple_value(axes), make_tuple_value(array.subscripts_)};
  return trace::make_compound(Form::record, fields, names);
}

Subarray SubarrayAccess::unpack(const Value& value) {
  if (!is_packed_subarray(value)) {
    fail(ErrorKind::type, "a slice of an array was expected, but this is a {}", to_string(trace::type_of(value)));
  }
  const Arguments fields = trace::parts(value), subscripts = trace::parts(fields[2]);
  if (!trace::is_host(fields[0])) {
    fail(ErrorKind::trace, "a slice cannot come out of a branch or loop; choose its index, and then take the slice");
  }
  Subarray array(packed_arrays().at(detail::unpack<std::size_t>(fields[0])));
  array.free_axes_.clear();
  for (const Value& axis : trace::parts(fields[1])) array.free_axes_.push_back(detail::unpack<std::size_t>(axis));
  array.subscripts_.assign(subscripts.begin(), subscripts.end());
  return array;
}

template <>
Value detail::pack<Subarray>(const Subarray& whole) {
  return SubarrayAccess::pack(whole);
}

template <>
Subarray detail::unpack<Subarray>(const Value& value) {
  return SubarrayAccess::unpack(value);
}

Value atomic_add(Value&& element, const Value& value) { return trace::atomic(ir::Prim::add, element, value); }
Value atomic_min(Value&& element, const Value& value) { return trace::atomic(ir::Prim::min, element, value); }
Value atomic_max(Value&& element, const Value& value) { return trace::atomic(ir::Prim::max, element, value); }
Value atomic_and(Value&& element, const Value& value) { return trace::atomic(ir::Prim::bit_and, element, value); }
Value atomic_or(Value&& element, const Value& value) { return trace::atomic(ir::Prim::bit_or, element, value); }
Value atomic_xor(Value&& element, const Value& value) { return trace::atomic(ir::Prim::bit_xor, element, value); }

}  // namespace ricci
