// Values that are made of Values: dual numbers, records, fixed arrays and tuples.
#include <algorithm>

#include "base/fail.hpp"
#include "frontend/trace/memory.hpp"
#include "frontend/trace/numbers.hpp"

namespace ricci::trace {
namespace {

struct Compound {
  Arguments parts;
  std::span<const std::string_view> names;
};

constexpr std::string_view dual_names[] = {"value", "partial"};

const Compound& compound_of(const Value& value) {
  static constexpr Compound none;
  if (is_number(value) || value.detail_data().first.pointer == nullptr) return none;
  Context::current().require_alive(value);
  return *static_cast<const Compound*>(value.detail_data().first.pointer);
}

Value assemble(Form form, Arguments parts, std::span<const std::string_view> names) {
  detail::ValueData data{.first{.pointer = nullptr}, .form = form, .dtype = DType::record, .weak = false};
  if (parts.empty()) return Value(data);
  Context& context = Context::current();
  Value* const copies = context.allocate<Value>(parts.size());
  const Setting never_destroyed(detail::watches_values, false);
  std::uninitialized_copy(parts.begin(), parts.end(), copies);
  data.first.pointer = new (context.allocate<Compound>(1)) Compound{{copies, parts.size()}, names};
  data.scope = context.scope;
  return Value(data);
}

std::span<const std::string_view> copied_names(std::span<const std::string> names) {
  if (names.empty()) return {};
  Context& context = Context::current();
  auto* const copies = context.allocate<std::string_view>(names.size());
  for (std::size_t k = 0; k < names.size(); ++k) {
    char* const text = context.allocate<char>(names[k].size() + 1);
    new (copies + k) std::string_view(text, names[k].copy(text, names[k].size()));
  }
  return {copies, names.size()};
}

Value find_field(const Value& record, std::string_view name) {
  const Compound& compound = compound_of(record);
  const auto found = std::find(compound.names.begin(), compound.names.end(), name);
  if (found == compound.names.end()) {
    fail(compound.names.empty() ? ErrorKind::type : ErrorKind::name, "a {} has no field {}", to_string(type_of(record)),
         name);
  }
  return compound.parts[static_cast<std::size_t>(found - compound.names.begin())];
}

Value find_part(const Value& whole, const Value& index) {
  const Arguments all = parts(whole);
  if (is_number(whole)) fail(ErrorKind::type, "a {} has no parts to subscript", to_string(type_of(whole)));
  const auto count = std::ssize(all);
  if (form_of(index) == Form::integer || all.empty()) {
    const std::int64_t position = index.detail_data().first.integer;
    if (all.empty() || position < 0 || position >= count) {
      fail(ErrorKind::bounds, "part {} is outside 0:{} in a {}", is_host(index) ? position : 0, count,
           to_string(type_of(whole)));
    }
    return all[static_cast<std::size_t>(position)];
  }
  const Value position = wrap(checked_subscript(index, 0, 0, count));
  Value chosen = all.back();
  for (auto k = count - 1; k-- > 0;)
    chosen = where(position == detail::literal(k), all[static_cast<std::size_t>(k)], chosen);
  return chosen;
}

// A part of a variable is a copy, so assigning to it must not store.
Value without_place(const Value& value) {
  if (!is_number(value)) return map_parts(value, &without_place);
  detail::ValueData data = value.detail_data();
  data.place = 0;
  return Value(data);
}

void add_leaves(const Value& value, std::vector<Value>& out) {
  if (is_number(value)) out.push_back(value);
  for (const Value& part : parts(value)) add_leaves(part, out);
}

}  // namespace

Value make_compound(Form form, Arguments parts, std::span<const std::string> names) {
  if (names_a_dual(names) && form_of(parts[0]) <= Form::dual && form_of(parts[1]) <= Form::dual) {
    return names[0] == "value" ? detail::make_dual(parts[0], parts[1]) : detail::make_dual(parts[1], parts[0]);
  }
  return assemble(form, parts, form == Form::dual ? dual_names : copied_names(names));
}

Arguments parts(const Value& value) { return compound_of(value).parts; }

std::span<const std::string_view> field_names(const Value& value) { return compound_of(value).names; }

Value map_parts(const Value& whole, FunctionRef<Value(const Value&)> change) {
  std::vector<Value> changed;
  changed.reserve(whole.size());
  for (const Value& part : parts(whole)) changed.push_back(change(part));
  return assemble(form_of(whole), changed, field_names(whole));
}

bool holds_any(const Value& value, bool (*test)(const Value&)) {
  if (is_number(value)) return test(value);
  return std::ranges::any_of(parts(value), [test](const Value& part) { return holds_any(part, test); });
}

int dual_depth(const Value& value) {
  return detail::is_dual(value) ? 1 + std::max(dual_depth(parts(value)[0]), dual_depth(parts(value)[1])) : 0;
}

std::vector<Value> leaves(const Value& value) {
  std::vector<Value> all;
  add_leaves(value, all);
  return all;
}

}  // namespace ricci::trace

namespace ricci {

Value Value::field(std::string_view name) const& {
  return is_reference_ ? trace::find_field(*this, name) : trace::without_place(trace::find_field(*this, name));
}
Value Value::field(std::string_view name) && { return trace::find_field(*this, name); }
Value Value::operator[](const Value& index) const& {
  return is_reference_ ? trace::find_part(*this, index) : trace::without_place(trace::find_part(*this, index));
}
Value Value::operator[](const Value& index) && { return trace::find_part(*this, index); }
std::size_t Value::size() const { return trace::parts(*this).size(); }

Value detail::make_dual(const Value& value, const Value& partial) {
  if (trace::form_of(value) > Form::dual || trace::form_of(partial) > Form::dual) {
    fail(ErrorKind::type, "a dual number is made of numbers, not of {} and {}", to_string(trace::type_of(value)),
         to_string(trace::type_of(partial)));
  }
  return trace::assemble(Form::dual, std::array{value, partial}, trace::dual_names);
}

Value detail::make_tuple_value(Arguments parts) { return trace::assemble(Form::tuple, parts, {}); }

detail::Arguments detail::parts_of(const Value& value, std::size_t count) {
  if (trace::is_number(value) || value.size() != count) {
    fail(ErrorKind::type, "a tuple or aggregate of {} parts was expected, but this is a {}", count,
         to_string(trace::type_of(value)));
  }
  return trace::parts(value);
}

}  // namespace ricci
