#include "frontend/notation/symbols.hpp"

#include <algorithm>
#include <unordered_set>

#include "array/access.hpp"
#include "base/count_bytes.hpp"
#include "frontend/trace/captures.hpp"
#include "frontend/trace/memory.hpp"

namespace ricci::notation {

using detail::ArgumentView;
using detail::ArrayAccess;
using detail::fields_of;

namespace {

Array with_fields(detail::Layout layout, std::vector<std::string> names, std::vector<Array> fields) {
  layout.record =
      std::make_shared<const detail::RecordFields>(detail::RecordFields{std::move(names), std::move(fields)});
  return ArrayAccess::make(std::make_shared<const detail::Layout>(std::move(layout)), nullptr, nullptr);
}

const std::vector<std::string>& field_names_of(const Array& records) {
  return ArrayAccess::layout(records).record->names;
}

DType scalar_type(const ArgumentView& argument) {
  return argument.kind == ArgumentView::Kind::array ? argument.arrays->dtype() : argument.type;
}

}  // namespace

Symbols::Symbols(const Script& script, const Signature& signature, const ir::Request& request, ir::Computation& lowered)
    : signature_(signature), request_(request), lowered_(lowered), used_(request.arguments.size()) {
  const std::unordered_set<std::string_view> shaping(script.shaping.begin(), script.shaping.end());
  for (std::size_t k = 0; k < request.arguments.size(); ++k) {
    const ArgumentView& given = request.arguments[k];
    const std::string& name = request.names[k];
    Variable variable{.kind = given.kind, .argument = k};
    variable.shaping = given.kind == Variable::Kind::scalar && is_integer(given.type) && shaping.contains(name);
    if (given.kind == Variable::Kind::array && ir::joins_as_scalar(*given.arrays, request.device) &&
        std::find(script.updated.begin(), script.updated.end(), name) == script.updated.end()) {
      variable.kind = Variable::Kind::scalar;
    } else {
      for (std::size_t m = 0; m < given.count; ++m) variable.arrays.push_back(stand_in_for(given.arrays[m], {k, m}));
    }
    if (!variables_.try_emplace(name, std::move(variable)).second) {
      fail(ErrorKind::name, "the argument {} is given twice", name);
    }
  }
}

Array Symbols::add_leaf(std::shared_ptr<const detail::Layout> layout, Leaf leaf) {
  return ArrayAccess::make(std::move(layout), nullptr, &leaves_.emplace_back(std::move(leaf)));
}

Array Symbols::stand_in_for(const Array& array, const ir::Source& source) {
  const detail::Layout& layout = ArrayAccess::layout(array);
  if (array.dtype() != DType::record) return add_leaf(std::make_shared<const detail::Layout>(layout), {source});
  std::vector<Array> fields;
  for (const Array& field : fields_of(array)) {
    ir::Source inner = source;
    inner.fields.push_back(fields.size());
    fields.push_back(stand_in_for(field, inner));
  }
  return with_fields(layout, field_names_of(array), std::move(fields));
}

const Variable* Symbols::peek(const std::string& name) const {
  const auto entry = variables_.find(name);
  return entry == variables_.end() ? nullptr : &entry->second;
}

Variable* Symbols::use(const std::string& name) {
  const auto entry = variables_.find(name);
  if (entry == variables_.end()) return nullptr;
  if (entry->second.argument) used_[*entry->second.argument] = true;
  return &entry->second;
}

const Function* Symbols::function(const std::string& name) {
  if (const Variable* variable = peek(name); variable != nullptr && variable->kind == Variable::Kind::function) {
    return argument(*use(name)).function;
  }
  for (const NamedFunction& own : signature_.functions) {
    if (own.name() == name) return &own.function();
  }
  return nullptr;
}

void Symbols::define(const std::string& name, Array stand_in, std::vector<Bounds> axes) {
  if (!hidden_.empty()) hidden_.back().try_emplace(name, peek(name) ? std::optional(*peek(name)) : std::nullopt);
  variables_[name] = {.arrays = {std::move(stand_in)}, .axes = std::move(axes)};
}

ir::Expr OpenBlock::position(ir::Graph& graph, std::size_t depth) const {
  const std::int64_t count = std::max<std::int64_t>(static_cast<std::int64_t>(range.extent.value()), 1);
  return reverse ? graph.sub(graph.size(count - 1), graph.step(count, depth)) : graph.step(count, depth);
}

void Symbols::open_block(OpenBlock block) {
  blocks_.push_back(std::move(block));
  hidden_.emplace_back();
}

void Symbols::close_block() {
  for (auto& [name, outer] : hidden_.back()) {
    variables_.erase(name);
    if (outer) variables_.emplace(name, std::move(*outer));
  }
  hidden_.pop_back();
  blocks_.pop_back();
}

Bounds Symbols::bounds(const Variable& variable, const Array& array, std::size_t k) const {
  if (k < variable.axes.size()) return variable.axes[k];
  if (!variable.argument || k >= variable.arrays[0].rank()) return {array.origin()[k], array.shape()[k]};
  return {array.origin()[k], ir::Formula::extent(request_.names[*variable.argument], k, array.shape()[k])};
}

std::vector<std::string> Symbols::value_names() const {
  std::vector<std::string> names;
  for (const auto& [name, variable] : variables_) {
    if (variable.kind != Variable::Kind::function) names.push_back(name);
  }
  // Among names that are equally near, an argument that nothing has used is the likeliest to be meant.
  const auto rank = [&](const std::string& name) {
    const std::optional<std::size_t>& position = peek(name)->argument;
    return std::pair<bool, std::string_view>(!position || used_[*position], name);
  };
  std::sort(names.begin(), names.end(), [&](const std::string& a, const std::string& b) { return rank(a) < rank(b); });
  return names;
}

std::vector<std::string> Symbols::function_names() const {
  std::vector<std::string> names;
  for (std::size_t k = 0; k < request_.arguments.size(); ++k) {
    if (request_.arguments[k].kind == Variable::Kind::function) names.push_back(request_.names[k]);
  }
  for (const NamedFunction& own : signature_.functions) names.push_back(own.name());
  return names;
}

const std::string* Symbols::unused_argument() const {
  for (std::size_t k = 0; k < used_.size(); ++k) {
    if (!used_[k] && !trace::is_captured(lowered_.program, request_.arguments[k])) return &request_.names[k];
  }
  return nullptr;
}

Value Symbols::scalar(const Variable& variable) {
  const DType type = scalar_type(argument(variable));
  const bool weak = argument(variable).kind == Variable::Kind::scalar;
  ir::Exprs& nodes = scalars_[*variable.argument];
  for (int part = static_cast<int>(nodes.size()); part < (is_complex(type) ? 2 : 1); ++part) {
    const ir::Computation::Scalar source{lowered_.program.scalars.size(), *variable.argument, part};
    lowered_.scalars.push_back(source);
    nodes.push_back(lowered_.program.add_scalar(ir::type_of(type), source.read(request_.arguments)));
  }
  return is_complex(type) ? trace::wrap(trace::number_type(type, weak), nodes) : trace::wrap(nodes[0], weak);
}

Value Symbols::host_number(const Variable& variable) const {
  const ArgumentView& given = argument(variable);
  return Value(detail::host_integer(given.integer, given.type));
}

void Symbols::require_fit(HostInteger integer) {
  integer.require_fit(lowered_.program.scalars);
  lowered_.preconditions.emplace_back(
      [integer = std::move(integer)](std::span<const ir::Bits> scalars) { integer.require_fit(scalars); });
}

bool Symbols::loads_integers() const {
  return std::ranges::any_of(request_.arguments, [](const ArgumentView& given) {
    return given.kind == Variable::Kind::scalar && given.arrays != nullptr;
  });
}

Array Symbols::make_array(const trace::ValueType& type, const detail::Layout& like, Storage storage) {
  if (type.form == trace::Form::array) {
    detail::Layout longer = like;
    longer.shape.push_back(static_cast<std::int64_t>(type.parts.size()));
    longer.origin.push_back(0);
    if (!longer.axes.empty()) longer.axes.emplace_back();
    return make_array(type.parts.empty() ? trace::number_type(float64) : type.parts[0], longer,
                      storage == Storage::unrounded ? Storage::temporary : storage);
  }
  detail::Layout layout = detail::row_major(like.shape, type.is_number() ? type.dtype : uint8, request_.device);
  layout.origin = like.origin;
  layout.axes = like.axes;
  if (type.is_number()) {
    auto shared = std::make_shared<const detail::Layout>(std::move(layout));
    ir::Program& program = lowered_.program;
    if (storage != Storage::output) {
      const bool unrounded = storage == Storage::unrounded && ir::is_half(ir::type_of(type.dtype));
      const std::uint32_t slot = program.add_temporary(unrounded ? float32 : type.dtype, like.shape);
      // So that a message can name an element as the user would.
      detail::Layout labelled = *program.slots[slot].layout;
      labelled.origin = like.origin;
      program.slots[slot].layout = std::make_shared<const detail::Layout>(std::move(labelled));
      return add_leaf(shared, {.slot = slot, .weak = type.weak, .unrounded = unrounded});
    }
    count_bytes(lowered_.bytes, shared->size, shared->item_size);
    return add_leaf(shared, {.slot = program.add_output(shared), .output = outputs_++, .weak = type.weak});
  }
  std::vector<Array> fields;
  for (const trace::ValueType& part : type.parts) fields.push_back(make_array(part, like, storage));
  layout.dtype = DType::record;
  layout.item_size = 0;
  return with_fields(std::move(layout),
                     type.form == trace::Form::dual ? std::vector<std::string>{"value", "partial"} : type.names,
                     std::move(fields));
}

Array Symbols::make_temporary(DType type, const Shape& shape) {
  return make_array(trace::number_type(type), detail::row_major(shape, type, request_.device), Storage::temporary);
}

std::uint32_t Symbols::slot(const Array& stand_in) {
  Leaf& leaf = *static_cast<Leaf*>(stand_in.data());
  if (!leaf.slot) {
    const std::size_t position = lowered_.program.inputs.size();
    leaf.slot = lowered_.program.add_input(ArrayAccess::make(ArrayAccess::shared_layout(stand_in), nullptr, nullptr));
    lowered_.inputs.push_back({*leaf.slot, position, leaf.source});
    count_bytes(lowered_.bytes, stand_in.size(), stand_in.item_size());
  }
  return *leaf.slot;
}

ir::Result Symbols::result(const Array& stand_in) {
  if (stand_in.dtype() != DType::record)
    return {.slot = slot(stand_in), .output = static_cast<Leaf*>(stand_in.data())->output};
  ir::Result records{.records = ArrayAccess::shared_layout(stand_in)};
  for (const Array& field : fields_of(stand_in)) records.fields.push_back(result(field));
  return records;
}

bool Symbols::is_unrounded(const Array& stand_in) {
  if (stand_in.dtype() == DType::record) return std::ranges::any_of(fields_of(stand_in), is_unrounded);
  return static_cast<const Leaf*>(stand_in.data())->unrounded;
}

Value Symbols::load(const Array& stand_in, ir::ExprSpan subscripts) {
  const Value stored = trace::load(stand_in, subscripts, [&](const Array& leaf) { return slot(leaf); });
  if (is_unrounded(stand_in)) return trace::convert(stored, trace::element_type(stand_in));
  const bool weak = stand_in.dtype() != DType::record && static_cast<const Leaf*>(stand_in.data())->weak;
  return weak ? trace::convert(stored, trace::number_type(stand_in.dtype(), true)) : stored;
}

void Symbols::assign(std::vector<ir::Assignment>& out, const Array& stand_in, ir::Exprs subscripts, const Value& value,
                     ir::Expr mask) {
  const trace::Arguments parts = trace::parts(value);
  const auto mismatch = [&] {
    fail(ErrorKind::type, "a value of type {} cannot be written to an array of {}", to_string(trace::type_of(value)),
         to_string(trace::element_type(stand_in)));
  };
  if (subscripts.size() < stand_in.rank()) {
    if (static_cast<std::int64_t>(parts.size()) != stand_in.shape()[subscripts.size()]) mismatch();
    subscripts.push_back(nullptr);
    for (std::size_t k = 0; k < parts.size(); ++k) {
      subscripts.back() = lowered_.program.graph->integer(static_cast<std::int64_t>(k));
      assign(out, stand_in, subscripts, parts[k], mask);
    }
  } else if (stand_in.dtype() == DType::record) {
    const std::vector<std::string>& names = field_names_of(stand_in);
    if (parts.size() != names.size()) mismatch();
    for (std::size_t k = 0; k < names.size(); ++k)
      assign(out, fields_of(stand_in)[k], subscripts, value.field(names[k]), mask);
  } else {
    if (!trace::is_number(value)) mismatch();
    trace::assign(out, slot(stand_in), subscripts, value, mask);
  }
}

}  // namespace ricci::notation
