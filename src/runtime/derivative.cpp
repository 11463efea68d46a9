#include "runtime/derivative.hpp"

#include <algorithm>

#include "array/access.hpp"
#include "base/count_bytes.hpp"
#include "base/fail.hpp"
#include "base/nearest.hpp"
#include "base/phrases.hpp"
#include "ir/statements.hpp"
#include "runtime/devices.hpp"
#include "transform/chain/definitions.hpp"
#include "transform/chain/prepare.hpp"
#include "transform/grad/grad.hpp"
#include "transform/passes.hpp"
#include "transform/scans/passes.hpp"

namespace ricci::runtime {
namespace {

using detail::ArgumentView;
using detail::ArrayAccess;
using detail::Layout;
using ir::Computation;
using ir::Result;
using ir::Source;
using Kind = ArgumentView::Kind;
using Role = ir::Slot::Role;

bool has_derivative(DType type) { return is_float(type) || is_complex(type); }

bool holds_floats(const Array& array) {
  return array.dtype() == DType::record ? std::ranges::any_of(detail::fields_of(array), holds_floats)
                                        : has_derivative(array.dtype());
}

Source field_of(Source source, std::size_t field) {
  source.fields.push_back(field);
  return source;
}

/// Records with these fields, shaped like `model`.
Result records_like(Layout model, std::vector<std::string> names, std::vector<Result> fields) {
  Layout layout = detail::row_major(model.shape, uint8, model.device);
  layout.dtype = DType::record;
  layout.item_size = 0;
  layout.origin = std::move(model.origin);
  layout.axes = std::move(model.axes);
  layout.record = std::make_shared<const detail::RecordFields>(detail::RecordFields{std::move(names), {}});
  return {.records = std::make_shared<const Layout>(std::move(layout)), .fields = std::move(fields)};
}

class Differentiation {
 public:
  Differentiation(Computation& computation, const ir::Request& request, const Derivative& derivative)
      : computation_(computation), program_(computation.program), request_(request), derivative_(derivative) {}

  void run() {
    std::vector<Result> values = std::exchange(computation_.results, {});
    for (Result& value : values) {
      if (value.argument) value = slots_of({*value.argument});
    }
    // Results that are never stored must not be stored for the gradient's sake either.
    if (!request_.trapped) {
      transform::drop_temporaries(program_);
      transform::chain::prepare_products(program_);
      transform::chain::recompute_sparse_reads(program_);
    }
    const std::vector<std::uint32_t> final_slots = transform::protect_inputs(program_);
    transform::prepare_scans(program_, backend_of(request_.device).traits(request_.device));
    for (Result& value : values) release(value, final_slots);
    const auto own_slots = static_cast<std::uint32_t>(program_.slots.size());
    derivative_.mode == Derivative::Mode::forward ? forward(values) : reverse(values);
    transform::share_scans(program_);
    computation_.number_outputs();
    name_statements();
    ir::mark_derivative(program_, own_slots);
  }

 private:
  // Each derivative counts as one more statement, for `explain`.
  void name_statements() {
    const bool forward = derivative_.mode == Derivative::Mode::forward;
    const Names& names = forward ? derivative_.outputs : derivative_.wrt;
    const std::span<const Result> results = std::span(computation_.results).last(names.size());
    std::vector<std::optional<std::uint32_t>> statement_of(program_.slots.size());
    for (std::size_t k = 0; k < names.size(); ++k) {
      const std::string text = forward ? "the tangent of " + names[k] : "the gradient with respect to " + names[k];
      mark_slots(results[k], ir::add_statement(program_, text), statement_of);
    }
    for (ir::Kernel& kernel : program_.kernels) {
      for (const ir::Buffer* buffer : buffers_written(kernel)) {
        if (const auto statement = statement_of[buffer->slot]) kernel.statements.insert(*statement);
      }
    }
    ir::attribute_added_kernels(program_);
  }

  static void mark_slots(const Result& result, std::uint32_t mark, std::span<std::optional<std::uint32_t>> marks) {
    if (!result.records) marks[result.slot] = mark;
    for (const Result& field : result.fields) mark_slots(field, mark, marks);
  }

  void reverse(const std::vector<Result>& values) {
    for (std::size_t k = 0; k < values.size(); ++k) {
      seed(values[k], {position_of(derivative_.seeds[k])}, "the cotangent of " + derivative_.outputs[k]);
    }
    if (seeded_.empty()) fail_integer_result();
    if (derivative_.mode == Derivative::Mode::reverse_with_values) computation_.results = values;
    for (const std::string& name : derivative_.wrt)
      computation_.results.push_back(gradient_of(variable_position(name)));
    // A gradient has the extents of its argument.
    if (derivative_.mode == Derivative::Mode::reverse) computation_.shapes.extents.clear();
    computation_.shapes.extents.resize(computation_.results.size());
    transform::reverse_mode(program_, seeded_, wanted_, backend_of(request_.device).traits(request_.device));
    for (ir::Kernel& kernel : stacking_) program_.kernels.push_back(std::move(kernel));
    for (const std::uint32_t slot : members_) program_.slots[slot].role = Role::temporary;
    // The scatter that undoes a gather checks the same subscripts, so the gather need not run for its errors.
    transform::remove_dead_kernels(program_, /*trusts_later_checks=*/true);
  }

  void forward(const std::vector<Result>& values) {
    for (std::size_t k = 0; k < derivative_.wrt.size(); ++k) {
      const std::size_t position = variable_position(derivative_.wrt[k]), tangent = position_of(derivative_.seeds[k]);
      const std::string what = "the tangent of " + derivative_.wrt[k];
      const std::size_t count = request_.arguments[position].count;
      if (is_scalar(position)) {
        seeded_.push_back({scalar_variable(position), read({tangent}, {}, type_of(position), what)});
        continue;
      }
      if (count > 1 && request_.arguments[tangent].count != count)
        fail(ErrorKind::shape, "{} must be a list of {} arrays", what, count);
      for (std::size_t member = 0; member < count; ++member)
        seed(slots_of({position, member}), {tangent, member}, what);
    }
    for (const Result& value : values) computation_.results.push_back(derivative_like(value));
    if (std::ranges::none_of(values, [&](const Result& value) { return moves(value); })) fail_integer_result();
    transform::forward_mode(program_, seeded_, wanted_);
  }

  [[noreturn]] void fail_integer_result() const {
    fail(ErrorKind::type, "the result {} holds no floats, so it has no derivative", derivative_.outputs.front());
  }

  std::size_t position_of(const std::string& name) const {
    const auto found = std::find(request_.names.begin(), request_.names.end(), name);
    if (found == request_.names.end())
      fail(ErrorKind::name, "there is no argument {}{}", name, suggestion(name, request_.names));
    return static_cast<std::size_t>(found - request_.names.begin());
  }

  DType type_of(std::size_t position) const {
    const ArgumentView& given = request_.arguments[position];
    return given.count > 0 ? given.arrays->dtype() : given.type;
  }

  bool is_scalar(std::size_t position) const {
    const ArgumentView& given = request_.arguments[position];
    return given.kind == Kind::scalar ||
           (given.kind == Kind::array && ir::joins_as_scalar(*given.arrays, request_.device));
  }

  std::string_view kind_of(std::size_t position) const {
    const ArgumentView& given = request_.arguments[position];
    if (given.kind == Kind::function) return "a function";
    if (given.kind == Kind::list && given.count == 0) return "an empty list";
    return type_of(position) == DType::record ? "a record with no floats" : to_string(type_of(position));
  }

  std::size_t variable_position(const std::string& name) const {
    const std::size_t position = position_of(name);
    const ArgumentView& given = request_.arguments[position];
    if (given.kind == Kind::scalar ? !has_derivative(given.type) : given.count == 0 || !holds_floats(*given.arrays)) {
      fail(ErrorKind::type,
           "there is no gradient with respect to {}, which is {}; only floats and complex numbers have one", name,
           kind_of(position));
    }
    return position;
  }

  transform::Variable scalar_variable(std::size_t position) const {
    transform::Variable variable;
    for (const Computation::Scalar& scalar : computation_.scalars) {
      if (scalar.argument == position) variable.scalars.push_back(scalar.position);
    }
    return variable;
  }

  std::uint32_t input_slot(const Source& source) {
    for (const Computation::Input& input : computation_.inputs) {
      if (input.source.argument == source.argument && input.source.member == source.member &&
          input.source.fields == source.fields)
        return input.slot;
    }
    // A stand-in, since the program outlives this call's arrays.
    const auto layout = std::make_shared<const Layout>(ArrayAccess::layout(source.find(request_.arguments)));
    const std::size_t position = program_.inputs.size();
    count_bytes(computation_.bytes, layout->size, layout->item_size);
    return computation_.inputs
        .emplace_back(Computation::Input{program_.add_input(detail::stand_in(layout)), position, source})
        .slot;
  }

  /// An argument's input slots, in the form of a result.
  Result slots_of(const Source& source) {
    const Array& array = source.find(request_.arguments);
    if (array.dtype() != DType::record) return {.slot = input_slot(source)};
    std::vector<Result> fields;
    for (std::size_t k = 0; k < detail::fields_of(array).size(); ++k) fields.push_back(slots_of(field_of(source, k)));
    return records_like(ArrayAccess::layout(array), array.field_names(), std::move(fields));
  }

  std::shared_ptr<const Layout> output_like(const Layout& model) {
    Layout layout = detail::row_major(model.shape, model.dtype, request_.device);
    layout.origin = model.origin;
    layout.axes = model.axes;
    count_bytes(computation_.bytes, layout.size, layout.item_size);
    return std::make_shared<const Layout>(std::move(layout));
  }

  /// Points a result at the slot that ends with its value, which stays an output only if values are wanted.
  void release(Result& value, std::span<const std::uint32_t> final_slots) {
    for (Result& field : value.fields) release(field, final_slots);
    if (value.records) return;
    const std::uint32_t given = std::exchange(value.slot, final_slots[value.slot]);
    const bool wanted = derivative_.mode == Derivative::Mode::reverse_with_values;
    if (program_.slots[value.slot].role == Role::input) {
      // An argument that was never written after all.
      if (!wanted) return;
      value.slot = program_.add_temporary(program_.slots[given].layout->dtype, program_.slots[given].layout->shape);
      transform::copy_slot(program_, value.slot, given);
    }
    program_.slots[value.slot] = {
        wanted ? Role::output : Role::temporary,
        value.slot == given ? program_.slots[given].layout : output_like(*program_.slots[given].layout)};
  }

  /// The elements of a seed, for a variable of this shape and type.
  ir::Exprs read(const Source& source, const Shape& shape, DType type, const std::string& what) {
    const ArgumentView& given = request_.arguments[source.argument];
    const Array* const array = given.count > source.member ? &source.find(request_.arguments) : nullptr;
    const DType given_type = array != nullptr ? array->dtype() : given.type;
    if (given.kind == Kind::function || given_type == DType::record || (is_complex(given_type) && !is_complex(type))) {
      fail(ErrorKind::type, "{} must be {}, not {}", what, to_string(type),
           given.kind == Kind::function ? "a function" : to_string(given_type));
    }
    // A host number is the same seed for every element.
    if (array != nullptr && array->shape() != shape) {
      fail(ErrorKind::shape, "{} must have the shape {}, not {}", what, to_string(shape), to_string(array->shape()));
    }
    ir::Graph& graph = *program_.graph;
    ir::Exprs parts;
    for (int part = 0; part < (is_complex(type) ? 2 : 1); ++part) {
      ir::Expr value = graph.integer(0);
      if (part == 0 || is_complex(given_type)) {
        value = is_scalar(source.argument)
                    ? scalar(source.argument, part)
                    : graph.load(program_.buffer(input_slot(source), part), graph.indices(0, shape));
      }
      parts.push_back(graph.cast(value, ir::is_half(ir::type_of(type)) ? ir::Type::float32 : ir::type_of(type)));
    }
    return parts;
  }

  ir::Expr scalar(std::size_t position, int part) {
    computation_.scalars.push_back({program_.scalars.size(), position, part});
    return program_.add_scalar(ir::type_of(type_of(position)), computation_.scalars.back().read(request_.arguments));
  }

  /// Seeds each float of `variable` from the same field of `source`. A field that `source` lacks has the seed 0.
  void seed(const Result& variable, const Source& source, const std::string& what) {
    if (!variable.records) {
      const std::shared_ptr<const Layout> layout = program_.slots[variable.slot].layout;
      if (has_derivative(layout->dtype))
        seeded_.push_back({{variable.slot}, read(source, layout->shape, layout->dtype, what)});
      return;
    }
    if (request_.arguments[source.argument].count == 0 || source.find(request_.arguments).dtype() != DType::record) {
      fail(ErrorKind::type, "{} must be an array of records", what);
    }
    const std::vector<std::string>& names = variable.records->record->names;
    const std::vector<std::string> given = source.find(request_.arguments).field_names();
    for (std::size_t k = 0; k < given.size(); ++k) {
      const auto field = std::find(names.begin(), names.end(), given[k]);
      if (field == names.end())
        fail(ErrorKind::name, "{} has the unknown field {}{}", what, given[k], suggestion(given[k], names));
      seed(variable.fields[static_cast<std::size_t>(field - names.begin())], field_of(source, k),
           what + "." + given[k]);
    }
  }

  bool moves(const Result& variable) const {
    return variable.records ? std::ranges::any_of(variable.fields, [&](const Result& field) { return moves(field); })
                            : has_derivative(program_.slots[variable.slot].layout->dtype);
  }

  /// New outputs for the derivatives of a variable. An integer's is 0, or among fields is left out.
  Result derivative_like(const Result& variable) {
    if (!variable.records) {
      const std::uint32_t slot = program_.add_output(output_like(*program_.slots[variable.slot].layout));
      wanted_.push_back({{variable.slot}, slot});
      return {.slot = slot};
    }
    std::vector<std::string> names;
    std::vector<Result> fields;
    for (std::size_t k = 0; k < variable.fields.size(); ++k) {
      const Result& field = variable.fields[k];
      if (!moves(field)) continue;
      names.push_back(variable.records->record->names[k]);
      fields.push_back(derivative_like(field));
    }
    return records_like(*variable.records, std::move(names), std::move(fields));
  }

  Result gradient_of(std::size_t position) {
    if (is_scalar(position)) {
      wanted_.push_back({scalar_variable(position), program_.add_output(type_of(position), {})});
      return {.slot = wanted_.back().into};
    }
    std::vector<Result> members;
    for (std::size_t member = 0; member < request_.arguments[position].count; ++member)
      members.push_back(derivative_like(slots_of({position, member})));
    return request_.arguments[position].kind == Kind::list ? stacked(members) : members.front();
  }

  /// A list's gradient is one array, with an axis in front for the members.
  Result stacked(std::span<const Result> members) {
    const Result& first = members.front();
    Layout model = first.records ? *first.records : *program_.slots[first.slot].layout;
    const Shape shape = model.shape;
    model.shape.insert(model.shape.begin(), std::ssize(members));
    model.origin.insert(model.origin.begin(), 0);
    if (!model.axes.empty()) model.axes.emplace(model.axes.begin());
    if (first.records) {
      std::vector<Result> fields;
      for (std::size_t k = 0; k < first.fields.size(); ++k) {
        std::vector<Result> of_field;
        for (const Result& member : members) of_field.push_back(member.fields.at(k));
        fields.push_back(stacked(of_field));
      }
      return records_like(std::move(model), first.records->record->names, std::move(fields));
    }
    const std::uint32_t stack = program_.add_output(output_like(model));
    ir::Graph& graph = *program_.graph;
    for (std::size_t member = 0; member < members.size(); ++member) {
      members_.push_back(members[member].slot);
      ir::Exprs place = graph.indices(0, shape);
      place.insert(place.begin(), graph.integer(static_cast<std::int64_t>(member)));
      ir::Write write;
      for (int part = 0; part < (is_complex(model.dtype) ? 2 : 1); ++part) {
        const ir::Buffer* const to = program_.buffer(stack, part);
        write.assignments.push_back(
            {to, place,
             graph.cast(graph.load(program_.buffer(members_.back(), part), graph.indices(0, shape)), to->type)});
      }
      stacking_.push_back({shape, std::move(write)});
    }
    return {.slot = stack};
  }

  Computation& computation_;
  ir::Program& program_;
  const ir::Request& request_;
  const Derivative& derivative_;
  std::vector<transform::Seeded> seeded_;
  std::vector<transform::Wanted> wanted_;
  std::vector<std::uint32_t> members_;
  std::vector<ir::Kernel> stacking_;
};

}  // namespace

Computation differentiate(Computation computation, const ir::Request& request, const Derivative& derivative) {
  Differentiation(computation, request, derivative).run();
  computation.account +=
      fmt::format("{}-mode derivative with respect to {}\n",
                  derivative.mode == Derivative::Mode::forward ? "forward" : "reverse", joined(derivative.wrt));
  return computation;
}

}  // namespace ricci::runtime
