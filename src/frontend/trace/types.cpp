// Describing and promoting types.
#include "frontend/trace/types.hpp"

#include <algorithm>

#include "array/access.hpp"
#include "base/fail.hpp"
#include "frontend/trace/numbers.hpp"
#include "frontend/trace/unsigned.hpp"

namespace ricci::trace {
namespace {

enum class NumberKind : std::uint8_t { boolean, integer, real, complex };

NumberKind kind_of(DType type) {
  return type == bool_      ? NumberKind::boolean
         : is_integer(type) ? NumberKind::integer
         : is_float(type)   ? NumberKind::real
                            : NumberKind::complex;
}

DType promote_integers(DType a, DType b) {
  if (is_signed_integer(a) == is_signed_integer(b)) return std::max(a, b);
  const auto [signed_type, unsigned_type] = std::minmax(a, b);
  if (unsigned_type == uint64) {
    fail(ErrorKind::type, "no type holds both uint64 and {}; cast one of them", to_string(signed_type));
  }
  return std::max(signed_type, unsigned_type == uint8 ? int16 : unsigned_type == uint16 ? int32 : int64);
}

DType promote_strong(DType a, DType b) {
  if (a == b) return a;
  const auto [low, high] = std::minmax(a, b);
  if (is_integer(low) && is_integer(high)) return promote_integers(a, b);
  if (low == float16 && high == bfloat16) return float32;
  return low == float64 && high == complex64 ? complex128 : high;
}

DType promote_with_weak(DType strong, const ValueType& weak) {
  if (kind_of(weak.dtype) <= kind_of(strong) || (weak.bound && is_integer(strong))) return strong;
  return is_float(strong) && strong != float64 ? complex64 : weak.dtype;
}

ValueType promote_dtypes(const ValueType& a, const ValueType& b) {
  if (a.weak != b.weak) return number_type(a.weak ? promote_with_weak(b.dtype, a) : promote_with_weak(a.dtype, b));
  if (!a.weak) return number_type(promote_strong(a.dtype, b.dtype));
  ValueType type = number_type(std::max(a.dtype, b.dtype), true);
  if (type.dtype == float64 && (a.form == Form::twin || b.form == Form::twin)) type.form = Form::twin;
  return type;
}

ValueType promote_numbers(const ValueType& a, const ValueType& b) {
  using detail::Promoted;
  ValueType type = promote_dtypes(a, b);
  const auto own = [&](const ValueType& one) { return one.weak == type.weak ? one.promoted : Promoted::no; };
  const Promoted promoted = std::max(own(a), own(b));
  if (is_integer(type.dtype) && (type.weak || size_of(type.dtype) < (promoted == Promoted::to_long ? 8 : 4)))
    type.promoted = promoted;
  return type;
}

ValueType dual_of(const ValueType& part) { return {.form = Form::dual, .dtype = DType::record, .parts = {part, part}}; }

template <class Change>
ValueType change_numbers(ValueType type, Change change) {
  if (type.is_number()) return change(std::move(type));
  for (ValueType& part : type.parts) part = change_numbers(std::move(part), change);
  return type;
}

ValueType type_below(const Array& array, std::size_t axis) {
  if (axis < array.rank()) {
    const auto count = static_cast<std::size_t>(array.shape()[axis]);
    return {.form = Form::array, .dtype = DType::record, .parts = std::vector(count, type_below(array, axis + 1))};
  }
  if (array.dtype() != DType::record) return number_type(array.dtype());
  const detail::RecordFields& fields = *detail::ArrayAccess::layout(array).record;
  ValueType type{.form = Form::record, .dtype = DType::record, .names = fields.names};
  for (const Array& field : fields.arrays) type.parts.push_back(type_below(field, array.rank()));
  return names_a_dual(type.names) ? dual_of(promote(type.parts[0], type.parts[1])) : type;
}

void add_node_types(const ValueType& type, std::vector<ir::Type>& out) {
  if (type.is_number()) out.insert(out.end(), node_count(type), node_type(type.dtype));
  if (type.promoted != detail::Promoted::no && !type.weak) out.back() = ir::Type::int64;
  for (const ValueType& part : type.parts) add_node_types(part, out);
}

DType widened(DType type) { return is_unsigned_integer(type) ? uint64 : is_integral(type) ? int64 : type; }

}  // namespace

std::size_t node_count(const ValueType& number) {
  const bool is_promoted = number.promoted != detail::Promoted::no && !number.weak;
  return is_complex(number.dtype) || number.form == Form::twin || is_promoted ? 2 : 1;
}

bool names_a_dual(std::span<const std::string> names) {
  return names.size() == 2 && std::min(names[0], names[1]) == "partial" && std::max(names[0], names[1]) == "value";
}

ValueType type_of(const Value& value) {
  const detail::ValueData& data = value.detail_data();
  if (is_number(value)) {
    const bool varies = data.form == Form::by_precision || data.form == Form::twin;
    ValueType type{
        .form = varies ? Form::twin : Form::node, .dtype = data.dtype, .weak = data.weak, .bound = data.bound != 0};
    if (data.promoted == detail::Promoted::no) {
      if (data.form == Form::integer && data.dtype == int64 && !data.bare && !data.literal && counts_may_wrap())
        type.promoted = detail::Promoted::to_int;
      return type;
    }
    // The width of a host integer matters only to C++.
    const Context* const context = Context::active();
    if (!data.weak || data.promoted == detail::Promoted::from_index || (context != nullptr && context->runs_cpp()))
      type.promoted = data.promoted;
    return type;
  }
  if (data.form == Form::dual) return dual_of(common_type(parts(value)));
  ValueType type{.form = data.form, .dtype = DType::record};
  for (const Value& part : parts(value)) type.parts.push_back(type_of(part));
  for (const std::string_view name : field_names(value)) type.names.emplace_back(name);
  return type;
}

ValueType element_type(const Array& array) { return type_below(array, array.rank()); }

void mix(Digest& digest, const ValueType& type) {
  digest.mix(static_cast<std::uint64_t>(type.form) | static_cast<std::uint64_t>(type.dtype) << 8 |
             std::uint64_t{type.weak} << 16 | static_cast<std::uint64_t>(type.promoted) << 20 |
             type.parts.size() << 24);
  for (const ValueType& part : type.parts) mix(digest, part);
  for (const std::string& name : type.names) digest.mix(name);
}

std::string to_string(const ValueType& type) {
  if (type.is_number()) return std::string(to_string(type.dtype));
  if (type.form == Form::dual) return "dual of " + to_string(type.parts[0]);
  if (type.form == Form::array && !type.parts.empty())
    return fmt::format("{}[{}]", to_string(type.parts[0]), type.parts.size());
  std::string text;
  for (std::size_t k = 0; k < type.parts.size(); ++k) {
    text += (k == 0 ? "" : ", ") + (type.names.empty() ? "" : type.names[k] + ": ") + to_string(type.parts[k]);
  }
  return type.form == Form::record ? "record {" + text + "}" : "(" + text + ")";
}

ValueType promote(const ValueType& a, const ValueType& b) {
  if (a.is_number() && b.is_number()) return promote_numbers(a, b);
  if (a.form <= Form::dual && b.form <= Form::dual) {
    const int depth = std::max(dual_depth(a), dual_depth(b));
    return dual_of(promote(dual_depth(a) == depth ? a.parts[0] : a, dual_depth(b) == depth ? b.parts[0] : b));
  }
  const bool other_names = !a.names.empty() && !b.names.empty() && a.names != b.names;
  if (a.form <= Form::dual || b.form <= Form::dual || a.parts.size() != b.parts.size() || other_names) {
    fail(ErrorKind::type, "{} and {} have no common type", to_string(a), to_string(b));
  }
  ValueType type = a.form <= b.form ? a : b;
  for (std::size_t k = 0; k < type.parts.size(); ++k) type.parts[k] = promote(a.parts[k], b.parts[k]);
  return type;
}

ValueType common_type(Arguments values) {
  // Strong types first, so that each weak one meets the final type.
  ValueType type = number_type(bool_, true);
  bool started = false;
  for (const bool weak : {false, true}) {
    for (const Value& value : values) {
      if (value.is_weak() != weak) continue;
      type = std::exchange(started, true) ? promote(type, type_of(value)) : type_of(value);
    }
  }
  return type;
}

ValueType strengthen(ValueType type) {
  return change_numbers(std::move(type), [](const ValueType& number) { return number_type(number.dtype); });
}

ValueType widen(ValueType type) {
  return change_numbers(std::move(type), [](ValueType number) {
    number.dtype = widened(number.dtype);
    if (number.promoted != detail::Promoted::from_index) number.promoted = detail::Promoted::no;
    return number;
  });
}

ValueType as_floating(ValueType type) {
  return change_numbers(std::move(type), [](ValueType number) {
    if (is_integral(number.dtype)) number.dtype = float64;
    number.promoted = detail::Promoted::no;
    return number;
  });
}

ValueType as_arithmetic(ValueType type) {
  return change_numbers(std::move(type), [](ValueType number) {
    if (number.dtype == bool_) number.dtype = int64;
    return number;
  });
}

int dual_depth(const ValueType& type) { return type.form == Form::dual ? 1 + dual_depth(type.parts[0]) : 0; }

const ValueType& innermost_type(const ValueType& type) {
  return type.form == Form::dual ? innermost_type(type.parts[0]) : type;
}

ir::Type node_type(DType dtype) {
  if (dtype == float16 || dtype == bfloat16) return ir::Type::float32;
  const Context* context = is_integer(dtype) && size_of(dtype) < 8 ? Context::active() : nullptr;
  return ir::type_of(context != nullptr && context->widen_integers ? widened(dtype) : dtype);
}

std::vector<ir::Type> node_types(const ValueType& type) {
  std::vector<ir::Type> types;
  add_node_types(type, types);
  return types;
}

}  // namespace ricci::trace
