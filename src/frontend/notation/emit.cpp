#include "frontend/notation/emit.hpp"

#include <algorithm>

#include "array/access.hpp"
#include "frontend/trace/exceptions.hpp"
#include "frontend/trace/memory.hpp"
#include "frontend/trace/numbers.hpp"
#include "ir/probes.hpp"

namespace ricci::notation {

using Mode = Statement::Mode;
using ReducerKind = trace::Reducer::Kind;

namespace {

bool varies(const Node& node) {
  return node.is(Node::Kind::element) || node.is(Node::Kind::index) || node.is(Node::Kind::ellipsis) ||
         std::ranges::any_of(node.children, varies);
}

bool holds_half(const trace::ValueType& type) {
  return type.is_number() ? ir::is_half(ir::type_of(type.dtype)) : std::ranges::any_of(type.parts, holds_half);
}

// Whether all its 16-bit floats come straight from a cast or from memory.
bool is_rounded(const Value& value) {
  if (!trace::is_number(value)) return std::ranges::all_of(trace::parts(value), is_rounded);
  if (!holds_half(trace::type_of(value))) return true;
  const ir::Expr node = trace::node_of(value, ir::Type::float32);
  return node == trace::node_of(cast(value, value.dtype()), ir::Type::float32);
}

// The last two kernels fill an array, and write it under a mask. As one they are a formula, so a named triangle need
// not be stored.
void join_with_fill(ir::Program& program) {
  const std::vector<ir::Assignment> masked = *assignments(program.kernels.back());
  program.kernels.pop_back();
  std::vector<ir::Assignment>& whole = *assignments(program.kernels.back());
  for (std::size_t k = 0; k < whole.size(); ++k)
    whole[k].value = program.graph->if_(masked[k].mask, masked[k].value, whole[k].value);
}

}  // namespace

Emitter::Emitter(const Analysis& analysis, bool output, bool aliased)
    : analysis_(analysis),
      statement_(analysis.statement),
      left_(analysis.left().subscripts),
      symbols_(analysis.symbols),
      program_(trace::Context::current().program),
      graph_(*program_.graph),
      evaluator_(analysis),
      storage_(output ? Storage::output : Storage::temporary),
      aliased_(aliased) {}

Array Emitter::run() {
  if (statement_.updates()) target_ = analysis_.left().arrays[0];
  sort_indices();
  const std::size_t first_kernel = program_.kernels.size();
  bind_steps();
  // Untouched elements of a new array pass through a finaliser only in a scatter.
  const bool by_data = std::any_of(left_.begin(), left_.end(),
                                   [](const Subscript& s) { return !s.affine || !s.affine->offsets.empty(); });
  const bool is_ragged = analysis_.any_ragged(free_);
  const bool finalises_gaps =
      !statement_.updates() &&
      (((by_data || is_ragged) && !statement_.finalisers.empty()) ||
       (is_ragged && !evaluator_.reducing(statement_.reducer, statement_.reducer_place).is_plain()));
  require_right_side_fits();
  each_point_has_its_own_target() && !finalises_gaps ? write() : scatter();
  if (analysis_.volume(serial_) == 0) program_.kernels.resize(first_kernel);
  for (std::size_t depth = statement_.blocks.size(); depth < serial_.size(); ++depth) {
    if (program_.kernels.size() > first_kernel)
      program_.loops.push_back({first_kernel, program_.kernels.size(), analysis_.range(serial_[depth]).extent});
  }
  return target_;
}

void Emitter::sort_indices() {
  for (std::size_t id = 0; id < statement_.blocks.size(); ++id) serial_.push_back(id);
  for (std::size_t k = 0; k < statement_.ranges.size(); ++k) {
    if (statement_.ranges[k].order == GivenRange::Order::parallel) continue;
    const auto outer = std::find_if(statement_.indices.begin(), statement_.indices.end(),
                                    [&](const Index& index) { return !index.inner && index.given == k; });
    serial_.push_back(static_cast<std::size_t>(outer - statement_.indices.begin()));
  }
  for (const Subscript& subscript : left_) {
    for (const std::size_t id : analysis_.with_dependencies(analysis_.indices_of(subscript))) {
      if (!holds(serial_, id) && !holds(free_, id)) free_.push_back(id);
    }
  }
  for (std::size_t own = 0; own < statement_.indices.size(); ++own) {
    if (statement_.indices[own].inner) continue;
    for (const std::size_t id : analysis_.expansion[own]) {
      if (!holds(serial_, id) && !holds(free_, id)) reduced_.push_back(id);
    }
  }
}

// True if these indices are the digits of the sum, as in `32h + d`: each one's step passes all that the lesser reach.
bool Emitter::are_digits(const Affine& sum, const IndexIds& ids) const {
  std::vector<std::pair<Int128, std::int64_t>> digits;  // step and extent
  for (const auto& [id, coefficient] : sum.indices) {
    if (holds(ids, id))
      digits.emplace_back(std::max(Int128{coefficient}, -Int128{coefficient}), analysis_.range(id).extent);
  }
  std::ranges::sort(digits);
  Int128 reach = 0;
  for (const auto& [step, extent] : digits) {
    if (extent == 0 || (extent > 1 && step <= reach)) return false;
    reach += step * (extent - 1);
  }
  return true;
}

// True if the left's indices can be read back, one after another, from its subscripts.
bool Emitter::each_point_has_its_own_target() const {
  // A scatter counts such indices in argmin's positions, and passes its gaps through the finalisers.
  const bool may_be_digits =
      evaluator_.reducing(statement_.reducer, statement_.reducer_place).is_plain() && statement_.finalisers.empty();
  IndexIds found = serial_;
  for (std::size_t before = found.size() + 1; found.size() != before;) {
    before = found.size();
    for (const Subscript& subscript : left_) {
      if (!subscript.affine) continue;
      IndexIds open = analysis_.indices_of(subscript);
      std::erase_if(open, [&](std::size_t id) { return holds(found, id); });
      const Affine offsets{.offsets = subscript.affine->offsets};
      const IndexIds in_offsets = analysis_.indices_of(Question{.affine = &offsets});
      if (std::ranges::any_of(open, [&](std::size_t id) { return holds(in_offsets, id); })) continue;
      if (open.size() == 1 || (may_be_digits && !analysis_.any_ragged(open) && are_digits(*subscript.affine, open)))
        found.insert(found.end(), open.begin(), open.end());
    }
  }
  return found.size() == serial_.size() + free_.size();
}

// Points that each have their own target reach all of it if there are as many of them.
bool Emitter::covers_target() const {
  return !analysis_.any_ragged(free_) && analysis_.volume(free_) == ir::volume(target_shape());
}

void Emitter::bind_steps() {
  for (std::size_t depth = 0; depth < serial_.size(); ++depth) {
    const std::size_t id = serial_[depth];
    const Index& index = statement_.indices[id];
    const OpenBlock steps = index.of_block
                                ? symbols_.blocks()[id]
                                : OpenBlock{{0, analysis_.range(id).extent},
                                            statement_.ranges[*index.given].order == GivenRange::Order::backward};
    evaluator_.bind_serial(id, steps.position(graph_, depth));
  }
}

Reducing Emitter::reducing() {
  Reducing reducing = evaluator_.reducing(statement_.reducer, statement_.reducer_place);
  const ReducerKind kind = reducing.reducer.kind;
  const bool has_no_start = kind == ReducerKind::mean || reducing.reducer.measures_spread() ||
                            kind == ReducerKind::argmin || kind == ReducerKind::argmax;
  if (has_no_start && statement_.init) {
    analysis_.fail(ErrorKind::syntax, {statement_.reducer_place, statement_.init->place},
                   "{} has no start to give with init: remove the option", statement_.reducer);
  }
  if (has_no_start && statement_.mode == Mode::combine) {
    analysis_.fail(ErrorKind::syntax, {statement_.reducer_place, statement_.sign_place},
                   "an old value cannot be combined by {}: write = to overwrite it", statement_.reducer);
  }
  if (statement_.init) reducing.init = evaluator_.value(*statement_.init);
  reducing.dtype = statement_.dtype;
  reducing.updates = statement_.mode == Mode::combine;
  return reducing;
}

ir::Exprs Emitter::target_positions() {
  ir::Exprs positions;
  for (const Subscript& subscript : left_) positions.push_back(evaluator_.position(subscript));
  return positions;
}

Shape Emitter::target_shape() const {
  Shape shape;
  for (const Subscript& subscript : left_) shape.push_back(subscript.axis->extent);
  return shape;
}

void Emitter::make_target(const trace::ValueType& type, bool rounded) {
  detail::Layout like;
  like.shape = target_shape();
  for (const Subscript& subscript : left_) like.origin.push_back(subscript.shifted ? 0 : subscript.axis->first);
  like.axes = analysis_.axis_names;
  if (statement_.read_later && holds_half(type) && (!rounded || statement_.updated_later))
    storage_ = Storage::unrounded;
  const bool stays_weak = type.weak && (is_float(type.dtype) || is_complex(type.dtype)) && !statement_.updated_later;
  const trace::ValueType stored = stays_weak ? trace::number_type(type.dtype, true) : trace::strengthen(type);
  target_ = evaluator_.at(statement_.left.place, [&] { return symbols_.make_array(stored, like, storage_); });
}

void Emitter::fill(const Array& array, const Value& value) {
  ir::Write write;
  symbols_.assign(write.assignments, array, graph_.indices(0, array.shape()), value);
  program_.kernels.push_back({array.shape(), std::move(write)});
}

Value Emitter::finished(const Value& total) {
  const Value result = evaluator_.finalised(total, statement_.finalisers);
  return statement_.dtype ? evaluator_.at(statement_.sign_place, [&] { return cast(result, *statement_.dtype); })
                          : result;
}

void Emitter::store(std::vector<std::int64_t> domain, const ir::Exprs& positions, const Value& value, ir::Expr mask) {
  const Reducing how = evaluator_.reducing(statement_.reducer, statement_.reducer_place);
  const auto combined = [&] {
    const Value old = symbols_.load(target_, positions);
    const ReducerKind kind = how.reducer.kind;
    if (trace::is_number(old)) trace::stored_nodes(value, old.dtype());  // refuses a loss of kind
    const bool wraps = is_integer(old.dtype()) && (kind == ReducerKind::sum || kind == ReducerKind::product);
    const Value change = wraps ? cast(value, old.dtype()) : value;
    if (statement_.mode == Mode::subtract) return old - change;
    if (kind == ReducerKind::sum) return old + change;
    // As one call, a recurrence can be told to be linear in it.
    if (kind == ReducerKind::logsumexp && is_float(old.dtype()))
      return detail::call_library("logaddexp", {old, change});
    const trace::Binder binder;
    const trace::Reduction reduction(how.reducer, trace::promote(trace::type_of(old), trace::type_of(change)),
                                     binder.level());
    return reduction.finish(reduction.append(reduction.lift(old), reduction.lift(change)));
  };
  ir::Write write;
  evaluator_.at(statement_.sign_place, [&] {
    const bool combines = statement_.mode == Mode::combine || statement_.mode == Mode::subtract;
    symbols_.assign(write.assignments, target_, positions, combines ? combined() : value, mask);
  });
  program_.kernels.push_back({std::move(domain), std::move(write)});
}

// A number that is written as it is meets the target's type, however many times it is summed.
void Emitter::require_right_side_fits() {
  if (!statement_.updates() || !statement_.finalisers.empty() || statement_.dtype || varies(statement_.right)) return;
  evaluator_.fitted(evaluator_.value(statement_.right), trace::element_type(target_), statement_.right.place);
}

Value Emitter::fitted_to_target(const Value& term) const {
  const bool is_checked = !varies(statement_.right) && !symbols_.loads_integers();
  if (!statement_.updates() || !statement_.finalisers.empty() || statement_.dtype || is_checked) return term;
  return evaluator_.fitted(term, trace::element_type(target_), statement_.right.place);
}

void Emitter::write() {
  const Points points = evaluator_.enter_kernel(free_);
  const ir::Exprs positions = target_positions();
  Reducing how = reducing();
  how.over_indices = !reduced_.empty();
  const Value total = evaluator_.reduce(how, statement_.right, reduced_);
  const bool is_one_term = reduced_.empty() && how.is_plain();
  Value result = finished(is_one_term ? fitted_to_target(total) : total);
  // The host checks its own numbers, but one that is loaded is checked only if the result depends on the check.
  const auto keep_check = [&](const Value& number, const Value& checked) {
    if (symbols_.loads_integers() && number.is_weak() && is_integer(number.dtype()))
      result = trace::guarded(result, trace::condition_of(checked == number));
  };
  if (statement_.init)
    keep_check(*how.init, evaluator_.fitted(*how.init, trace::type_of(total), statement_.init->place));
  if (!is_one_term && symbols_.loads_integers() && !varies(statement_.right)) {
    const Value number = evaluator_.value(statement_.right);
    keep_check(number, fitted_to_target(number));
  }
  // Combining with nothing changes nothing, even for a reducer that has no identity.
  const bool may_change_nothing = how.updates && !how.init && statement_.finalisers.empty();
  ir::Expr mask = points.mask;
  if (may_change_nothing && how.reducer.kind == ReducerKind::custom && analysis_.any_ragged(reduced_)) {
    const ir::Expr has_terms = graph_.lt(graph_.integer(0), Loops(evaluator_, reduced_).count());
    mask = mask != nullptr ? graph_.if_(mask, has_terms, graph_.boolean(false)) : has_terms;
  }
  if (!statement_.updates()) make_target(trace::type_of(result), is_rounded(result));
  if (!statement_.updates() && !covers_target()) {
    const bool diagonal =
        !analysis_.any_ragged(free_) &&
        std::all_of(left_.begin(), left_.end(), [](const Subscript& s) { return s.bare || s.axis->extent == 1; });
    const trace::ValueType type = trace::element_type(target_);
    evaluator_.enter_kernel({});
    how = reducing();
    const auto identity = [&] {
      const trace::Binder binder;
      const trace::Reduction reduction(how.reducer, trace::type_of(total), binder.level());
      return reduction.finish(reduction.identity(), graph_.integer(0));
    };
    const bool zero = diagonal || (how.reducer.kind == ReducerKind::sum && !how.init);
    evaluator_.at(statement_.sign_place,
                  [&] { fill(target_, zero ? zero_of(type) : cast(how.init ? *how.init : identity(), type.dtype)); });
  }
  store(points.domain, positions, result, mask);
  if (!statement_.updates() && storage_ != Storage::output && mask != nullptr && points.domain == target_shape() &&
      positions == graph_.indices(0, points.domain))
    join_with_fill(program_);
  if (may_change_nothing && !analysis_.any_ragged(reduced_) && ir::volume(analysis_.extents(reduced_)) == 0)
    program_.kernels.pop_back();
}

std::string Emitter::describe() const {
  const Excerpt& excerpt = statement_.excerpt;
  std::vector<std::string> ranges;
  for (std::size_t own = 0; own < statement_.indices.size(); ++own) {
    for (const std::size_t id : analysis_.expansion[own]) {
      const std::string_view role = holds(free_, id) ? "" : holds(serial_, id) ? " (serial)" : " (reduced)";
      const IndexRange& index = analysis_.indices[id];
      const std::string range = !index.is_ragged    ? to_string(*index.range)
                                : index.is_enclosed ? "a ragged part of " + to_string(*index.range)
                                                    : "a ragged range";
      ranges.push_back(fmt::format("{} in {}{}", index.name, range, role));
    }
  }
  return fmt::format("{}\n  ranges: {}\n  result: {}, shape {}, origin {}\n{}",
                     std::string_view(*excerpt.text).substr(excerpt.begin, excerpt.end - excerpt.begin),
                     ranges.empty() ? "none" : joined(ranges), to_string(target_.dtype()), to_string(target_.shape()),
                     to_string(target_.origin()), evaluator_.notes);
}

void emit_probe(const Analysis& analysis, const Question& question) {
  trace::Context& context = trace::Context::current();
  ir::Graph& graph = context.graph;
  if (question.value != nullptr) return ir::answer_with_room(context.program, question.value);
  Evaluator evaluator(analysis);
  const Loops loops(evaluator, analysis.with_dependencies(analysis.indices_of(question)));
  const auto monoid = [&](ir::Prim prim) {
    return ir::primitive_monoid(graph, prim, std::array{ir::Type::int64}, loops.level());
  };
  const ir::Exprs pair =
      loops.fold(ir::product_monoid(graph, monoid(ir::Prim::min), monoid(ir::Prim::max), loops.level()),
                 ir::Exprs(2, evaluator.integer(question)));
  ir::answer_with_extremes(context.program, pair[0], pair[1]);
}

Array emit_copy(Symbols& symbols, const Array& array, Storage storage) {
  ir::Program& program = trace::Context::current().program;
  const Array copy = symbols.make_array(trace::element_type(array), detail::ArrayAccess::layout(array), storage);
  const ir::Exprs positions = program.graph->indices(0, array.shape());
  ir::Write write;
  symbols.assign(write.assignments, copy, positions, symbols.load(array, positions));
  program.kernels.push_back({array.shape(), std::move(write)});
  return copy;
}

}  // namespace ricci::notation
