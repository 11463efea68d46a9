#include <ricci/detail/adapters.hpp>

#include <algorithm>
#include <deque>
#include <limits>

#include "array/access.hpp"
#include "base/fail.hpp"
#include "base/nearest.hpp"
#include "frontend/trace/captures.hpp"
#include "ir/rewrite.hpp"
#include "ir/statements.hpp"
#include "ir/stored_ranges.hpp"
#include "runtime/kernel_state.hpp"
#include "runtime/stand_ins.hpp"
#include "transform/builder/builder.hpp"
#include "transform/grad/grad.hpp"

namespace ricci::runtime {
namespace {

bool is_among(const Names& names, std::string_view name) { return std::ranges::count(names, name) != 0; }

std::shared_ptr<const detail::Layout> row_major_like(const detail::Layout& model, DType type) {
  detail::Layout layout = detail::row_major(model.shape, type, model.device);
  layout.origin = model.origin;
  layout.axes = model.axes;
  return std::make_shared<const detail::Layout>(std::move(layout));
}

/// The slot of an argument that is one array of numbers. It is added if the program has none.
std::uint32_t slot_of_argument(ir::Computation& computation, const ir::Request& request, std::size_t argument) {
  for (const ir::Computation::Input& input : computation.inputs) {
    if (input.source.argument == argument) return input.slot;
  }
  const std::size_t position = computation.program.inputs.size();
  const std::uint32_t slot = computation.program.add_input(
      detail::stand_in(detail::ArrayAccess::shared_layout(*request.arguments[argument].arrays)));
  computation.inputs.push_back({slot, position, {argument}});
  return slot;
}

class WithoutUpdates final : public Recipe {
 public:
  explicit WithoutUpdates(const RecipePointer& inner) : Recipe(adapted(inner->interface())), inner_(inner) {}

  ir::Computation make(const ir::Request& request, ir::Oracle oracle) const override {
    const Names& updated = inner_->interface().updated;
    std::vector<detail::ArgumentView> arguments(request.arguments.begin(), request.arguments.end());
    std::deque<Array> targets;
    for (std::size_t k = 0; k < arguments.size(); ++k) {
      if (arguments[k].kind != detail::ArgumentView::Kind::array || !is_among(updated, request.names[k])) continue;
      if (arguments[k].arrays->dtype() == DType::record)
        fail(ErrorKind::type, "{} holds records, which cannot be updated here; use :=", request.names[k]);
      arguments[k].arrays = &targets.emplace_back(as_if_writable(*arguments[k].arrays));
    }
    ir::Computation computation = inner_->make({request.names, arguments, request.device, false}, oracle);
    trace::bind_captures(computation, request, updated);

    ir::Program& program = computation.program;
    for (ir::Result& result : computation.results) {
      if (result.argument) result.slot = slot_of_argument(computation, request, *result.argument);
    }
    const std::vector<std::uint32_t> final_slots = transform::protect_inputs(program);
    for (ir::Result& result : computation.results) {
      if (!result.argument) continue;
      const std::shared_ptr<const detail::Layout> given = program.slots[result.slot].layout;
      std::uint32_t slot = final_slots[result.slot];
      if (slot == result.slot) {  // it is never written after all
        slot = program.add_temporary(given->dtype, given->shape);
        transform::copy_slot(program, slot, result.slot);
      }
      program.slots[slot] = {ir::Slot::Role::output, row_major_like(*given, given->dtype)};
      result = {.slot = slot};
    }
    computation.number_outputs();
    ir::attribute_added_kernels(program);
    return computation;
  }

 private:
  static Interface adapted(Interface interface) {
    interface.updated.clear();
    interface.asks_about_aliases = false;
    return interface;
  }

  RecipePointer inner_;
};

class WithOutputs final : public Recipe {
 public:
  WithOutputs(const RecipePointer& inner, const Names& outputs)
      : Recipe(adapted(inner->interface(), outputs)), inner_(inner) {}

  ir::Computation make(const ir::Request& request, ir::Oracle oracle) const override {
    ir::Computation computation = inner_->make(request, oracle);
    const Names& all = inner_->interface().outputs;
    const std::vector<ir::Result> results = std::exchange(computation.results, {});
    const std::vector<std::vector<ir::Formula>> extents = std::exchange(computation.shapes.extents, {});
    for (const ir::Result& result : results) set_role(computation.program, result, ir::Slot::Role::temporary);
    for (const std::string& name : interface().outputs) {
      const auto k = static_cast<std::size_t>(std::ranges::find(all, name) - all.begin());
      set_role(computation.program, computation.results.emplace_back(results[k]), ir::Slot::Role::output);
      if (k < extents.size()) computation.shapes.extents.push_back(extents[k]);
    }
    computation.number_outputs();
    return computation;
  }

 private:
  static Interface adapted(Interface interface, const Names& outputs) {
    for (const std::string& name : outputs) {
      if (!is_among(interface.outputs, name))
        fail(ErrorKind::name, "there is no output {}{}", name, suggestion(name, interface.outputs));
    }
    interface.outputs = outputs;
    return interface;
  }

  static void set_role(ir::Program& program, const ir::Result& result, ir::Slot::Role role) {
    if (!result.argument && !result.records) program.slots[result.slot].role = role;
    for (const ir::Result& field : result.fields) set_role(program, field, role);
  }

  RecipePointer inner_;
};

/// Shows the inner recipe host numbers, and then loads them from the arrays instead.
class WithWeakArguments final : public Recipe {
 public:
  WithWeakArguments(const RecipePointer& inner, Names weak)
      : Recipe(inner->interface()), inner_(inner), weak_(std::move(weak)) {}

  ir::Computation make(const ir::Request& request, ir::Oracle oracle) const override {
    std::vector<detail::ArgumentView> arguments(request.arguments.begin(), request.arguments.end());
    for (std::size_t k = 0; k < arguments.size(); ++k) {
      if (!is_replaced(request, k)) continue;
      const DType type = arguments[k].arrays->dtype();
      arguments[k] = is_float(type) || is_complex(type) ? detail::ArgumentView(1.0) : detail::ArgumentView(1);
      if (is_complex(type)) arguments[k].type = complex128;
      // This tells the notation that the host cannot check the number.
      if (is_integer(type)) arguments[k].arrays = request.arguments[k].arrays;
    }
    const auto ask = [&](FunctionRef<ir::Computation()> make_probe) {
      return oracle([&] { return with_loads(make_probe(), request); });
    };
    return with_loads(inner_->make({request.names, arguments, request.device, request.aliased}, ask), request);
  }

 private:
  // The value of a host integer that shapes the program must be known.
  bool is_replaced(const ir::Request& request, std::size_t k) const {
    const detail::ArgumentView& given = request.arguments[k];
    const std::string& name = request.names[k];
    return is_among(weak_, name) && !is_among(interface().updated, name) &&
           given.kind == detail::ArgumentView::Kind::array && given.arrays->rank() == 0 &&
           given.arrays->device() == request.device && given.arrays->dtype() != bool_ &&
           !(is_integer(given.arrays->dtype()) && interface().shaping.contains(name));
  }

  ir::Computation with_loads(ir::Computation computation, const ir::Request& request) const {
    ir::Program& program = computation.program;
    ir::Graph& graph = *program.graph;
    ir::Exprs loads(program.scalars.size());
    for (const ir::Computation::Scalar& scalar : std::exchange(computation.scalars, {})) {
      if (is_replaced(request, scalar.argument)) {
        const std::uint32_t slot = slot_of_argument(computation, request, scalar.argument);
        loads[scalar.position] = graph.load(program.buffer(slot, scalar.part), {});
      } else {
        computation.scalars.push_back(scalar);
      }
    }
    for (ir::Kernel& kernel : program.kernels) {
      ir::rewrite(graph, kernel, [&](ir::Expr node, ir::ExprSpan) -> ir::Expr {
        if (node->op != ir::Op::argument || loads[node->position] == nullptr) return nullptr;
        return graph.cast(loads[node->position], node->type);
      });
    }
    return computation;
  }

  RecipePointer inner_;
  Names weak_;
};

class WithNarrowOutputs final : public Recipe {
 public:
  explicit WithNarrowOutputs(const RecipePointer& inner) : Recipe(inner->interface()), inner_(inner) {}

  ir::Computation make(const ir::Request& request, ir::Oracle oracle) const override {
    ir::Computation computation = inner_->make(request, oracle);
    ir::Program& program = computation.program;
    const transform::builder::Builder out(program, program.kernels);
    const std::vector<ir::Range> stored = ir::stored_ranges(program);
    for (std::size_t k = 0; k < computation.results.size(); ++k) {
      ir::Result& result = computation.results[k];
      if (result.argument || result.records) continue;
      const DType wide = out.dtype(result.slot), narrow = narrowed(wide);
      if (narrow == wide) continue;
      const std::string message =
          fmt::format("the {} result {} does not fit in the {} that JAX makes of it; turn on jax_enable_x64",
                      to_string(wide), interface().outputs[k], to_string(narrow));
      const std::size_t site = program.add_check({ErrorKind::type, [message](std::int64_t) { return message; }});
      ir::Exprs parts = out.elements(result.slot);
      // A check would make the call wait for a GPU, and positions and counts need none.
      const bool is_sure = wide == int64 && stored[result.slot].within(INT32_MIN, INT32_MAX);
      for (ir::Expr& part : std::span(parts).first(is_sure ? 0 : parts.size())) {
        const ir::Expr zero = out.graph.integer(0, part->type);
        part = out.graph.check(fits(out.graph, part, narrow), part, zero, out.graph.integer(0), site);
      }
      program.slots[result.slot].role = ir::Slot::Role::temporary;
      result.slot = program.add_output(row_major_like(*program.slots[result.slot].layout, narrow));
      out.fill(result.slot, parts);
    }
    computation.number_outputs();
    ir::attribute_added_kernels(program);
    return computation;
  }

 private:
  static DType narrowed(DType type) {
    return type == int64        ? int32
           : type == uint64     ? uint32
           : type == float64    ? float32
           : type == complex128 ? complex64
                                : type;
  }

  static ir::Expr fits(ir::Graph& graph, ir::Expr value, DType narrow) {
    if (narrow == uint32) return graph.le(value, graph.integer(UINT32_MAX, value->type));
    if (narrow == int32)
      return graph.both(graph.le(graph.integer(INT32_MIN), value), graph.le(value, graph.integer(INT32_MAX)));
    const auto is_infinite = [&](ir::Expr number) {
      return graph.eq(graph.prim(ir::Prim::abs, {number}),
                      graph.real(std::numeric_limits<double>::infinity(), number->type));
    };
    return graph.eq(is_infinite(value), is_infinite(graph.cast(value, ir::Type::float32)));
  }

  RecipePointer inner_;
};

template <class Adapter, class... Lists>
Kernel adapted_by(const Kernel& kernel, std::string_view label, const Lists&... lists) {
  Digest key;
  key.mix(label);
  (key.mix_all(lists), ...);
  return transformed(kernel, key, [&](const RecipePointer& inner) -> RecipePointer {
    return std::make_shared<const Adapter>(inner, lists...);
  });
}

}  // namespace
}  // namespace ricci::runtime

namespace ricci::detail {

Kernel without_updates(const Kernel& kernel) {
  return runtime::adapted_by<runtime::WithoutUpdates>(kernel, "without updates");
}

Kernel with_outputs(const Kernel& kernel, const Names& outputs) {
  return runtime::adapted_by<runtime::WithOutputs>(kernel, "outputs", outputs);
}

Kernel with_weak_arguments(const Kernel& kernel, const Names& weak) {
  return runtime::adapted_by<runtime::WithWeakArguments>(kernel, "weak", weak);
}

Kernel with_narrow_outputs(const Kernel& kernel) {
  return runtime::adapted_by<runtime::WithNarrowOutputs>(kernel, "narrow");
}

}  // namespace ricci::detail
