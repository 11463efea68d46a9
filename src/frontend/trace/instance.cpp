// What the passes ask of a call: the version that applies on a target, and its tangents.
#include <algorithm>
#include <map>
#include <set>

#include <ricci/detail/math_call.hpp>

#include "base/fail.hpp"
#include "base/per_thread.hpp"
#include "frontend/trace/definition.hpp"
#include "frontend/trace/exceptions.hpp"
#include "frontend/trace/numbers.hpp"
#include "ir/rewrite.hpp"
#include "ir/tangent.hpp"

namespace ricci::trace {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::ExprSpan;

/// Where a version of a function may come from, in the order that they are tried.
enum Layer : std::uint8_t { of_call, of_process, of_function, of_backend, of_body };

// A function that is called a thousand times must not add its numbers a thousand times. Only those that came from
// functions are shared, since the program's own may change from run to run.
Expr shared_scalar(ir::Program& program, ir::Type type, ir::Bits bits) {
  struct Shared {
    std::weak_ptr<ir::Graph> graph;
    std::map<std::pair<ir::Type, ir::Bits>, std::size_t> positions;
  };
  Shared* const shared = per_thread<Shared>();
  if (shared == nullptr) return program.add_scalar(type, bits);
  auto& [graph, positions] = *shared;
  if (graph.lock() != program.graph) {
    graph = program.graph;
    positions.clear();
  }
  // Copies of a program share its graph, but each has scalars of its own.
  std::size_t& position = positions.try_emplace({type, bits}, SIZE_MAX).first->second;
  if (position >= program.scalars.size() || program.scalars[position] != bits)
    position = program.add_scalar(type, bits)->position;
  return program.graph->argument(type, position);
}

/// A recording's nodes in another program, which gains its arrays, scalars and checks.
Exprs import(ir::Program& program, const Recording& recording, ir::Rule on_call) {
  ir::Graph& graph = *program.graph;
  const ir::Program& source = recording.program;
  std::vector<std::size_t> checks;
  for (const ir::CheckSite& site : source.checks) checks.push_back(program.add_check(site));
  return ir::rewrite(graph, recording.nodes, [&](Expr node, ExprSpan operands) -> Expr {
    switch (node->op) {
      case ir::Op::argument: {
        // The program lists every captured number, so that MPI's ranks can compare them.
        const Expr scalar = shared_scalar(program, node->type, source.scalars[node->position]);
        // As a constant, a float is seen to be the notation's literal, so that both products have one rounding. Kernels
        // still take it as an argument.
        return ir::is_float(node->type) ? graph.constant(node->type, source.scalars[node->position], true) : scalar;
      }
      case ir::Op::call: return on_call(node, operands);
      case ir::Op::load: {
        ir::Buffer buffer = *node->buffer;
        buffer.slot = program.find_or_add_input(source.inputs[buffer.slot]);
        return graph.load(graph.buffer(buffer), operands.subspan(1), operands[0]);
      }
      case ir::Op::check: {
        ir::Node moved = *node;
        moved.position = static_cast<std::uint32_t>(checks[node->position]);
        return graph.rebuild(&moved, operands);
      }
      default: return nullptr;
    }
  });
}

void join_numbers(const ValueType& type, ValueType& joined) {
  if (type.form == Form::dual) joined.dtype = DType::record;
  if (joined.dtype == DType::record) return;
  const bool clash = std::max(type.dtype, joined.dtype) == uint64;
  if (type.is_number()) joined = clash ? number_type(uint64) : promote(joined, type);
  for (const ValueType& part : type.parts) join_numbers(part, joined);
}

Value scaled(const Value& slope, const Value& tangent) {
  if (form_of(slope) <= Form::dual) return detail::math::along(slope, tangent);
  return map_parts(slope, [&](const Value& part) { return scaled(part, tangent); });
}

Value added(const Value& a, const Value& b) {
  if (form_of(a) <= Form::dual) return a + b;
  const Value* next = detail::parts_of(b, a.size()).data();
  return map_parts(a, [&](const Value& part) { return added(part, *next++); });
}

}  // namespace

DType dispatch_type(const Signature& signature) {
  ValueType joined = number_type(signature.empty() ? float64 : bool_, true);
  for (const ValueType& type : signature) join_numbers(type, joined);
  return joined.dtype;
}

Value chain_rule(const Attributes& function, const Value& slopes, std::span<const std::optional<Value>> tangents) {
  if (tangents.size() > 1 && (form_of(slopes) <= Form::dual || slopes.size() != tangents.size())) {
    fail(ErrorKind::type, "the derivative of {} must give a tuple of {} partial derivatives, not a {}",
         function.description(), tangents.size(), to_string(type_of(slopes)));
  }
  std::optional<Value> total;
  for (std::size_t k = 0; k < tangents.size(); ++k) {
    if (!tangents[k]) continue;
    const Value term = scaled(tangents.size() > 1 ? slopes[k] : slopes, *tangents[k]);
    total = total ? added(*total, term) : term;
  }
  return total.value_or(0);
}

/// The versions being expanded around a call. Within an override, its own function starts at the next layer.
struct Instance::Expansion {
  const Attributes* function;
  DType type;
  int layer;
  const Expansion* outer;
};

Instance::Instance(std::shared_ptr<const Attributes> attributes, Signature signature, const Digest& digest,
                   ValueType result, std::unique_ptr<const Recording> recording)
    : attributes_(std::move(attributes)),
      signature_(std::move(signature)),
      digest_(digest),
      result_(std::move(result)),
      recording_(std::move(recording)) {
  ir::Program unused;
  const Context without_widening(unused);
  result_types_ = node_types(result_);
  if (throws()) result_types_.push_back(ir::Type::boolean);
  if (recording_) {
    speculatable_ =
        std::all_of(recording_->nodes.begin(), recording_->nodes.end(), [](Expr node) { return node->speculatable; });
    captured_ = captured_by(recording_->nodes);
    captured_.insert(captured_.end(), recording_->program.inputs.begin(), recording_->program.inputs.end());
    numbers_ = numbers_of_calls(recording_->nodes);
    numbers_.insert(numbers_.end(), recording_->program.scalars.begin(), recording_->program.scalars.end());
  }
}

std::vector<ir::Bits> numbers_of_calls(ExprSpan roots) {
  std::set<ir::Bits> numbers;
  for (const Expr node : ir::postorder(roots, [](Expr one) { return one->contains(ir::Op::call); })) {
    if (node->op != ir::Op::call) continue;
    const std::span<const ir::Bits> own = static_cast<const Instance*>(node->callee)->numbers();
    numbers.insert(own.begin(), own.end());
  }
  return {numbers.begin(), numbers.end()};
}

Exprs Instance::body(ir::Program& program, ExprSpan arguments) const {
  const Exprs nodes = import(program, *recording_, [](Expr, ExprSpan) -> Expr { return nullptr; });
  return ir::substitute(*program.graph, nodes, {0, {}, {arguments.begin(), arguments.end()}});
}

Exprs Instance::expand(ir::Program& program, ExprSpan arguments, const ir::Dispatch& dispatch) const {
  return expand(program, arguments, dispatch, nullptr);
}

Exprs Instance::expand(ir::Program& program, ExprSpan arguments, const ir::Dispatch& dispatch,
                       const Expansion* outer) const {
  const DType type = dispatch_type(signature_);
  Expansion self{attributes_.get(), type, of_call, outer};
  for (const Expansion* around = outer; around != nullptr; around = around->outer) {
    const bool same = around->function == self.function || (!name().empty() && around->function->name == name());
    // A back end may compute one type by way of another.
    if (same && around->layer != of_body && (around->layer != of_backend || around->type == type)) {
      self.layer = std::max(self.layer, around->layer + 1);
    }
  }

  std::unique_ptr<const Recording> replacement;
  const Overrides layers[] = {dispatch.of_call, process_overrides(), attributes_->overrides(), dispatch.of_backend};
  for (; self.layer < of_body; ++self.layer) {
    const auto& table = layers[self.layer].detail_table();
    const bool applies = table && (self.layer == of_function || !name().empty());
    if (const Function* version = applies ? table->find(name(), dispatch.target, type) : nullptr) {
      const detail::Definition& body = *version->detail_definition();
      replacement = body.record(signature_, self.layer == of_backend ? Mode::library : body.mode);
      break;
    }
  }
  const Recording* const recording = replacement ? replacement.get() : recording_.get();
  if (recording == nullptr) fail_absent(dispatch.target);

  ir::Graph& graph = *program.graph;
  Exprs nodes = import(program, *recording, [&](Expr call, ExprSpan operands) {
    return graph.tuple(static_cast<const Instance*>(call->callee)->expand(program, operands, dispatch, &self));
  });
  const Expr unthrown = recording->throws ? nodes.back() : graph.boolean(true);
  if (recording->throws) nodes.pop_back();
  if (recording->result != result_) {
    const Context context(program);
    nodes = flatten(wrap(recording->result, nodes), result_);
  }
  // Callers expect a check only if the function's own body throws, but an override may too.
  throws() ? nodes.push_back(unthrown) : guard(graph, unthrown, nodes);
  return ir::substitute(graph, nodes, {0, {}, {arguments.begin(), arguments.end()}});
}

void Instance::fail_absent(Target target) const {
  const Overrides own = attributes_->overrides();
  std::string versions;
  if (own.detail_table()) {
    for (const detail::OverrideTable::Entry& entry : own.detail_table()->entries) {
      versions +=
          fmt::format("{}{} ({})", versions.empty() ? "" : ", ", to_string(entry.target), to_string(entry.type));
    }
  }
  fail(ErrorKind::device, "{} has no version for {} ({}); it exists {}. Run it there, or add one with override_on",
       attributes_->description(), to_string(target), to_string(dispatch_type(signature_)),
       versions.empty() ? "on no target" : "only on " + versions);
}

Exprs Instance::tangents(ir::Program& program, ExprSpan arguments, ExprSpan argument_tangents) const {
  ir::Graph& graph = *program.graph;
  Context context(program, Mode::notation);
  context.level = std::max(ir::level_above(arguments), ir::level_above(argument_tangents)) - 1;

  std::vector<Value> values;
  std::vector<std::optional<Value>> moves;
  std::size_t first = 0;
  for (const ValueType& type : signature_) {
    const std::size_t count = node_types(type).size();
    const ExprSpan given = argument_tangents.subspan(first, count);
    Exprs filled(given.begin(), given.end());
    for (std::size_t k = 0; k < count; ++k) {
      if (filled[k] == nullptr) filled[k] = graph.integer(0, arguments[first + k]->type);
    }
    const bool still = std::all_of(given.begin(), given.end(), [](Expr tangent) { return tangent == nullptr; });
    values.push_back(wrap(type, arguments.subspan(first, count)));
    moves.push_back(still ? std::nullopt : std::optional(wrap(type, filled)));
    first += count;
  }

  if (const std::optional<Function> slope = attributes_->derivative(values)) {
    Value tangent = chain_rule(*attributes_, slope->detail_definition()->run_inline(values), moves);
    if (is_float(result_.dtype)) tangent = tangent.real();
    Exprs results = flatten(tangent, result_);
    for (Expr& result : results) {
      if (!ir::is_float(result->type) || (result->is_constant() && result->bits == 0)) result = nullptr;
    }
    if (throws()) results.push_back(nullptr);
    return results;
  }
  if (!recording_) {
    fail(ErrorKind::type, "{} has no body to differentiate; give it a derivative()", attributes_->description());
  }

  // The tangents are further parameters, until all are substituted at once.
  ir::Binding binding{0, {}, {arguments.begin(), arguments.end()}};
  binding.parameters.insert(binding.parameters.end(), argument_tangents.begin(), argument_tangents.end());
  const auto seed = [&](Expr leaf) -> Expr {
    if (leaf->op != ir::Op::parameter || leaf->level != 0 || argument_tangents[leaf->position] == nullptr)
      return nullptr;
    return graph.parameter(0, arguments.size() + leaf->position, leaf->type);
  };
  const Exprs body = import(program, *recording_, [](Expr, ExprSpan) -> Expr { return nullptr; });
  try {
    return ir::substitute(graph, ir::tangents(program, body, seed), binding);
  } catch (const Error& error) {
    fail(error.kind(), "in {}: {}", attributes_->description(), error.message());
  }
}

}  // namespace ricci::trace
