// Recording calls: each function's rule for its arguments, dual numbers, and one recording for each signature.
#include "frontend/trace/definition.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/loaded.hpp"
#include "frontend/trace/control.hpp"
#include "frontend/trace/exceptions.hpp"
#include "frontend/trace/numbers.hpp"
#include "frontend/trace/promotion.hpp"
#include "frontend/trace/unsigned.hpp"

namespace ricci::detail {
namespace {

using namespace trace;

constexpr std::size_t max_call_depth = 256;

bool holds_complex(Arguments arguments) {
  return std::any_of(arguments.begin(), arguments.end(),
                     [](const Value& argument) { return is_complex(innermost_type(type_of(argument)).dtype); });
}

Callable body_of(const Row& row) {
  const auto call = [&row](Arguments arguments) {
    const bool has_own_complex = row.rule != Rule::inlined || row.complex != nullptr;
    const RowBody chosen = has_own_complex && holds_complex(arguments) ? row.complex : row.body;
    if (chosen == nullptr)
      fail(ErrorKind::type, "{} is not defined for {}", row.name, to_string(common_type(arguments)));
    return chosen(arguments);
  };
  return {call, row.arity};
}

/// The type that a built-in function's arguments meet in.
ValueType ruled_type(const Row& row, Arguments arguments) {
  ValueType type = common_type(arguments);
  const ValueType& numbers = innermost_type(type);
  if (!numbers.is_number() || (row.rule == Rule::integer && !is_integral(numbers.dtype))) {
    fail(ErrorKind::type, "{} needs {}, not {}", row.name, row.rule == Rule::integer ? "integers" : "numbers",
         to_string(type));
  }
  return row.rule == Rule::floating ? as_floating(std::move(type)) : as_arithmetic(std::move(type));
}

/// The strong type that numbers of this type are computed in.
ValueType computed_type(const ValueType& type) {
  if (type.is_number()) return number_type(is_complex(type.dtype) ? type.dtype : ir::dtype_of(node_type(type.dtype)));
  ValueType whole = type;
  for (ValueType& part : whole.parts) part = computed_type(part);
  return whole;
}

/// Gives the results of a function that was computed in a strong type the weakness or half precision of its arguments.
Value relabelled(const Value& result, const ValueType& like) {
  if (!is_number(result)) return map_parts(result, [&](const Value& part) { return relabelled(part, like); });
  ValueData data = result.detail_data();
  if (is_host(result)) return result;
  if (like.weak && (size_of(real_dtype(data.dtype)) == 8 || data.dtype == bool_)) data.weak = true;
  if (data.dtype == float32 && is_float(like.dtype) && size_of(like.dtype) == 2) data.dtype = like.dtype;
  return Value(data);
}

std::vector<Value> transformed(Arguments arguments, FunctionRef<Value(const Value&)> change) {
  std::vector<Value> all;
  all.reserve(arguments.size());
  for (const Value& argument : arguments) all.push_back(change(argument));
  return all;
}

Value computed_on_host(const Row& row, Arguments arguments) {
  std::vector<double> numbers;
  for (const Value& argument : arguments) numbers.push_back(host_real(argument.detail_data()));
  const Value result = row.on_host(numbers.data());
  const auto is_literal = [](const Value& argument) { return argument.detail_data().literal; };
  return std::all_of(arguments.begin(), arguments.end(), is_literal) ? literal(result) : result;
}

/// A body cannot see the range of the notation's index, nor a host integer, so it is told which must fit what they
/// meet.
ValueType type_in_call(const Context& context, const Value& argument) {
  ValueType type = type_of(argument);
  const bool must_fit = context.mode == Mode::notation || (context.other_language && is_host(argument));
  if (must_fit && type.weak && type.dtype == int64) type.promoted = Promoted::from_index;
  return type;
}

/// The recordings in progress on this thread, innermost first.
struct InProgress {
  const Definition* definition;
  const Signature* signature;
  const InProgress* outer;
};
thread_local const InProgress* in_progress = nullptr;

void require_no_recursion(const Definition& definition, const Signature& signature) {
  std::size_t depth = 1;
  for (const InProgress* outer = in_progress; outer != nullptr; outer = outer->outer, ++depth) {
    if (outer->definition == &definition && *outer->signature == signature) {
      fail(ErrorKind::trace, "{} calls itself, which cannot be recorded; use ri::while_loop",
           definition.attributes->description());
    }
  }
  if (depth > max_call_depth)
    fail(ErrorKind::limit, "functions call each other {} deep; the limit is {}", depth, max_call_depth);
}

}  // namespace

Definition::Definition(std::string_view name, Callable body)
    : attributes(std::make_shared<Attributes>(name)), body(std::move(body)) {
  // The registry and the caches may hold the body for longer than its user does.
  keep_loaded(&this->body.call.target_type());
}

Definition::Definition(const Row& row) : Definition(row.name, body_of(row)) {
  attributes->row = &row;
  mode = Mode::library;
  if (row.derivative != nullptr) {
    const Function slope(row.name, Callable{row.derivative, row.arity});
    slope.detail_definition()->mode = Mode::library;
    attributes->set_derivative(slope);
  }
}

void Definition::require_arity(std::size_t given) const {
  if (body.arity >= 0 && given != static_cast<std::size_t>(body.arity)) {
    fail(ErrorKind::type, "{} takes {} argument{}, not {}", attributes->description(), body.arity,
         body.arity == 1 ? "" : "s", given);
  }
}

bool Definition::has_body() const {
  return attributes->row != nullptr ? attributes->row->body != nullptr : static_cast<bool>(body.call);
}

Value Definition::run_inline(Arguments arguments) const {
  require_arity(arguments.size());
  if (!body.call) fail(ErrorKind::type, "{} has no body to record", attributes->description());
  Context* const context = Context::active();
  if (context == nullptr) return body.call(arguments);
  const Setting own_mode(context->mode, mode);
  return replay_on(body.call, arguments);
}

Value Definition::call(Arguments arguments) const {
  require_arity(arguments.size());
  const Row* const row = attributes->row;
  if (row != nullptr && std::any_of(arguments.begin(), arguments.end(), is_promoted))
    return call(transformed(arguments, [](const Value& one) { return without_promotion(require_unwrapped(one)); }));
  if (std::ranges::any_of(arguments, [](const Value& one) { return one.detail_data().may_be_unsigned; }))
    return call(transformed(arguments, [](const Value& one) { return as_signed(require_clear_sign(one)); }));
  if (row != nullptr && row->rule == Rule::inlined) {
    // The tracer's own are operators, which treat numbers as their caller does and never branch.
    return is_primitive ? body.call(arguments) : run_inline(arguments);
  }
  if (row != nullptr && row->rule != Rule::as_given)
    return counts_may_wrap() ? call_built_in(transformed(arguments, &require_unwrapped_counts))
                             : call_built_in(arguments);
  if (std::any_of(arguments.begin(), arguments.end(), is_dual)) {
    if (const std::optional<Function> slope = attributes->derivative(arguments))
      return call_on_duals(arguments, *slope);
  }
  Signature signature;
  const Context& context = Context::current();
  for (const Value& argument : arguments) signature.push_back(type_in_call(context, argument));
  return emit_call(arguments, context.widen_integers ? widened(std::move(signature)) : signature);
}

// A body is recorded with no widening, so it is handed integers that are wide already. Narrow unsigned ones become
// int64 if it subtracts them, as they would if its formula were written in its place.
Signature Definition::widened(Signature signature) const {
  const bool had_uint64 = std::ranges::count(signature, uint64, &ValueType::dtype) > 0;
  for (ValueType& type : signature) {
    if (is_integer(type.dtype)) type = widen(type);
  }
  if (had_uint64 || attributes->row != nullptr || std::ranges::count(signature, uint64, &ValueType::dtype) == 0 ||
      !instance_at(signature).subtracts_unsigned())
    return signature;
  for (ValueType& type : signature) {
    if (type.dtype == uint64) type.dtype = int64;
  }
  return signature;
}

Value Definition::call_built_in(Arguments arguments) const {
  const Row& row = *attributes->row;
  const ValueType type = ruled_type(row, arguments);
  if (type.form == Form::twin) {
    const auto in_lane = [&](bool single) {
      return call(transformed(arguments, [&](const Value& argument) { return lane(argument, single); }));
    };
    return from_lanes(in_lane(false), in_lane(true));
  }
  if (type.is_number() && !is_complex(type.dtype)) {
    const bool on_host = std::all_of(arguments.begin(), arguments.end(), is_host);
    if (is_primitive && (on_host || is_integer(type.dtype) || Context::current().mode == Mode::library))
      return row.body(arguments);
    if (on_host && row.on_host != nullptr && is_float(type.dtype)) return computed_on_host(row, arguments);
  }
  const ValueType computed = computed_type(type);
  if (type.is_number()) {
    for (const Value& argument : arguments) require_fit(argument, type.dtype);
    return relabelled(emit_call(arguments, Signature(arguments.size(), computed)), type);
  }
  const std::optional<Function> slope = attributes->derivative(arguments);
  // A constant stays one, so that its slope, which may be NaN, is never used.
  const std::vector<Value> converted = transformed(arguments, [&](const Value& argument) {
    return convert(argument, !slope || dual_depth(argument) == dual_depth(computed)
                                 ? computed
                                 : promote(innermost_type(computed), type_of(argument)));
  });
  return relabelled(slope ? call_on_duals(converted, *slope) : run_inline(converted), innermost_type(type));
}

Value Definition::call_on_duals(Arguments arguments, const Function& slope) const {
  int depth = 0;
  for (const Value& argument : arguments) depth = std::max(depth, dual_depth(argument));
  std::vector<Value> values;
  std::vector<std::optional<Value>> tangents;
  for (const Value& argument : arguments) {
    const bool moves = dual_depth(argument) == depth;
    values.push_back(moves ? argument[0] : argument);
    tangents.push_back(moves ? std::optional(argument[1]) : std::nullopt);
  }
  const Value result = call(values);
  const Value tangent = chain_rule(*attributes, slope.detail_definition()->run_inline(values), tangents);
  if (form_of(result) <= Form::dual) return make_dual(result, tangent);
  const Value* next = parts_of(tangent, result.size()).data();
  return map_parts(result, [&](const Value& part) { return make_dual(part, *next++); });
}

const Instance& Definition::instance_at(const Signature& signature) const {
  Digest digest;
  digest.mix(attributes->id);
  for (const ValueType& type : signature) mix(digest, type);

  std::unique_lock lock(mutex_);
  auto found = instances_.find(digest);
  if (found == instances_.end()) {
    // The body is the user's code, which may wait for other threads.
    lock.unlock();
    std::shared_ptr<const Instance> made = make_instance(signature, digest);
    const ForkDelay changing;
    lock.lock();
    found = instances_.try_emplace(digest, std::move(made)).first;
  }
  return *found->second;
}

Value Definition::emit_call(Arguments arguments, const Signature& signature) const {
  const Instance& instance = instance_at(signature);
  Context& context = Context::current();
  context.subtracts_unsigned = context.subtracts_unsigned || instance.subtracts_unsigned();
  context.prints = context.prints || instance.prints();
  const bool from_cpp = context.runs_cpp();
  const Setting as_recorded(context.widen_integers, false);
  ir::Exprs nodes;
  for (std::size_t k = 0; k < arguments.size(); ++k) flatten(arguments[k], signature[k], nodes);
  const ir::Exprs results = context.graph.parts(context.graph.call(instance, nodes));
  Value result = wrap(instance.result(), results);
  // A reducer's result and a host call's go back into the arguments' type, as they do on the host. No other does.
  if (body.is_template && from_cpp) context.generic.shows_result = true;
  if (body.is_template && context.mode == Mode::notation && context.replay == nullptr)
    result = require_unwrapped(result, Promoted::to_int);
  return pass_on_exception(from_cpp ? result : without_promotion(result), instance.throws() ? results.back() : nullptr,
                           instance.prints());
}

std::shared_ptr<const Instance> Definition::make_instance(const Signature& signature, const Digest& digest) const {
  const DType type = dispatch_type(signature);
  if (has_body() || (attributes->row != nullptr && !is_float(type))) {
    std::unique_ptr<const Recording> recording = record(signature, mode);
    ValueType result = recording->result;
    return std::make_shared<Instance>(attributes, signature, digest, std::move(result), std::move(recording));
  }
  if (attributes->row != nullptr)
    return std::make_shared<Instance>(attributes, signature, digest, number_type(type), nullptr);

  // With no body, an override tells the result's type.
  const Overrides overrides = attributes->overrides();
  ValueType result = number_type(type);
  for (const Target target : {Target::reference, Target::cpu, Target::cuda}) {
    const auto& table = overrides.detail_table();
    if (const Function* version = table ? table->find(attributes->name, target, type) : nullptr) {
      result = version->detail_definition()->record(signature, mode)->result;
    }
  }
  return std::make_shared<Instance>(attributes, signature, digest, std::move(result), nullptr);
}

std::unique_ptr<const Recording> Definition::record(const Signature& signature, Mode as) const {
  require_no_recursion(*this, signature);
  const InProgress self{this, &signature, in_progress};
  const Setting mark(in_progress, &self);
  require_arity(signature.size());
  if (!body.call) fail(ErrorKind::type, "{} has no body to record", attributes->description());

  auto recording = std::make_unique<Recording>();
  Context context(recording->program, as);
  std::vector<Value> arguments;
  std::size_t position = 0;
  for (const ValueType& type : signature) {
    const std::vector<ir::Type> types = node_types(type);
    arguments.push_back(wrap(type, context.graph.parameters(0, types, position)));
    position += types.size();
  }
  const auto run = [&] {
    context.generic.is_generic = body.is_template;
    return body.call(arguments);
  };
  const auto [result, unthrown] = explore(run, arguments);
  if (context.token != context.graph.start()) {
    fail(ErrorKind::trace, "{} stores to an array, which a ri::Function may not; call a plain lambda from for_each",
         attributes->description());
  }
  recording->result = type_of(result);
  // A built-in function that gives only constants still gives its arguments' precision.
  if (attributes->row != nullptr && result.is_weak() && is_float(result.dtype())) {
    recording->result = promote(number_type(real_dtype(dispatch_type(signature))), recording->result);
  }
  recording->nodes = flatten(result, recording->result);
  recording->subtracts_unsigned = context.subtracts_unsigned;
  recording->prints = context.prints;
  recording->throws = unthrown != nullptr;
  if (recording->throws) recording->nodes.push_back(unthrown);
  return recording;
}

}  // namespace ricci::detail
