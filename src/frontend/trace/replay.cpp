// Native branches: a function is run again for each path through them.
#include <algorithm>
#include <atomic>
#include <bit>
#include <exception>

#include <ricci/paths.hpp>

#include "base/fail.hpp"
#include "base/fork.hpp"
#include "frontend/trace/arms.hpp"
#include "frontend/trace/definition.hpp"
#include "frontend/trace/exceptions.hpp"
#include "frontend/trace/feasible.hpp"
#include "frontend/trace/memory.hpp"
#include "frontend/trace/merger.hpp"
#include "frontend/trace/numbers.hpp"
#include "frontend/trace/promotion.hpp"
#include "frontend/trace/quotients.hpp"
#include "frontend/trace/unsigned.hpp"

namespace ricci::trace {
namespace {

using ir::Expr;
using Known = Context::Known;

// Fewer paths than this compile quickly enough as they are.
constexpr std::size_t paths_worth_merging = 128;
// With no more branches than this on a path, a function stays within the limit on paths.
constexpr std::size_t most_branches = std::bit_width(max_paths) - 1;

Value restamped(const Value& value, std::uint32_t scope) {
  if (is_host(value) || (!is_number(value) && value.size() == 0)) return value;  // neither has a scope
  Context::current().require_alive(value);
  const auto restamp_part = [&](const Value& part) { return restamped(part, scope); };
  detail::ValueData data = (is_number(value) ? value : map_parts(value, restamp_part)).detail_data();
  data.scope = scope;
  data.place = 0;  // a result is a copy
  return Value(data);
}

bool is_traced_float(const Value& number) { return !is_host(number) && !is_integral(number.dtype()); }

bool any_holds(Arguments values, bool (*test)(const Value&)) {
  return std::ranges::any_of(values, [test](const Value& value) { return holds_any(value, test); });
}

void note_argument(Template& generic, const Value& value) {
  for (const Value& part : parts(value)) note_argument(generic, part);
  if (!is_number(value) || value.is_weak()) return;
  generic.may_be_float = generic.may_be_float || !is_integral(value.dtype());
  if (is_unsigned_integer(value.dtype()) &&
      (generic.unsigned_size == 0 || size_of(value.dtype()) < generic.unsigned_size))
    generic.unsigned_size = size_of(value.dtype());
}

void mix_numbers(Digest& digest, const Value& value) {
  if (is_number(value)) digest.mix(std::bit_cast<std::int64_t>(value.detail_data().first));
  for (const Value& part : parts(value)) {
    // A packed Subarray is a record that names its array by a number, which is new each time.
    if (form_of(value) != Form::record || !is_host(part)) mix_numbers(digest, part);
  }
}

bool same_host_number(const Value& a, const Value& b) {
  const detail::ValueData &x = a.detail_data(), &y = b.detail_data();
  return x.form <= Form::real && x.form == y.form && x.dtype == y.dtype &&
         std::bit_cast<std::int64_t>(x.first) == std::bit_cast<std::int64_t>(y.first);
}

}  // namespace

/// Explores a function's paths depth first. A run follows the script of decisions, and extends it where it ends.
class Replay {
 public:
  Replay(Context& context, Arguments given)
      : context_(context),
        outer_(std::exchange(context.replay, this)),
        first_read_(context.first_read, context.reads.size()),
        outer_level_(context.replay_level, context.level),
        outer_unthrown_(context.unthrown, nullptr),
        outer_floats_(context.sees_floats, context.sees_floats || any_holds(given, is_traced_float)),
        given_floats_(context.sees_floats),
        first_token_(context.token),
        first_locals_(context.locals),
        first_fact_(context.facts.size()),
        is_promised_(outer_ != nullptr && outer_->is_promised_),
        by_statements_(outer_ != nullptr && outer_->by_statements_) {
    if (outer_ != nullptr) return;
    context.first_node = context.graph.node_count();
    for (const Value& argument : given) {
      note_input(argument);
      note_argument(context.generic, argument);
      note_possible_types(argument);
    }
  }
  Replay(const Replay&) = delete;
  Replay& operator=(const Replay&) = delete;
  ~Replay() {
    forget();
    context_.replay = outer_;
    if (outer_ == nullptr) context_.generic = {};
  }

  bool is_outermost() const { return outer_ == nullptr; }
  void promise_merging() { is_promised_ = true; }
  bool by_statements() const { return by_statements_; }

  Explored run(FunctionRef<Value()> function, const Value* stand_in) {
    const std::uint32_t outer_scope = context_.scope;
    std::vector<Outcome> outcomes;
    bool may_merge = true;
    for (bool more = true; more; more = advance(outcomes)) {
      const Outcome outcome = follow_path(function);
      if (paths_ == 1 && failures_.empty() && outcome.result) {
        const InScope inside(context_, outcome.scope);
        return finish({restamped(*outcome.result, outer_scope), outcome.unthrown});
      }
      outcomes.push_back(outcome);
      rewind();
      // A chain of early returns has many paths too, but no more than it has branches.
      const bool multiplies = paths_ > std::clamp(4 * script_.size(), paths_worth_merging, max_paths / 2);
      if (multiplies && context_.runs_cpp() && std::exchange(may_merge, false)) {
        if (const std::optional<Explored> merged = try_merging(function)) return *merged;
      }
      // Joining makes a host number a traced one, so it is kept for functions that may need it.
      if (multiplies && context_.other_language && !by_statements_ && branches() > most_branches &&
          std::exchange(may_merge, false)) {
        if (const std::optional<Explored> joined = try_statements(function, stand_in)) return *joined;
      }
    }
    if (std::ranges::none_of(outcomes, [](const Outcome& outcome) { return outcome.result.has_value(); })) {
      if (stand_in == nullptr) std::rethrow_exception(first_exception_);
      outcomes.front().result = *stand_in;
    }
    return finish(merge(outcomes));
  }

  /// `frames` is where those of the function end on the stack.
  bool decide(Expr condition, const void* frames) {
    context_.just_decided = true;
    if (++decisions_ > max_decisions) fail_limit(fmt::format("takes {} decisions on one path", decisions_));
    if (merger_ != nullptr) {
      const bool answer = merger_->decide(condition, nullptr, frames);
      context_.just_decided = true;
      return answer;
    }
    if (condition->is_constant()) return condition->bits != 0;
    if (condition->is(ir::Prim::bit_not)) return !decide(condition->operands[0], frames);
    if (context_.known.size() <= condition->id) context_.known.resize(2 * condition->id + 16);
    Known& known = context_.known[condition->id];
    if (known != Known::nothing) return known == Known::is_true;

    // The library's own bodies are written to need no such reasoning.
    const bool reasons = context_.mode == Mode::user;
    if (position_ < script_.size()) {
      if (script_[position_].condition != condition) fail_diverged();
    } else if (const std::optional<bool> only = reasons ? implied(context_, condition) : std::nullopt) {
      script_.push_back({condition, *only, Decision::Kind::implied});
    } else {
      if (++paths_ > max_paths) fail_limit(fmt::format("has at least {} paths", paths_));
      // Repeating the last answer keeps a native loop going, so that it meets the limit in one run.
      script_.push_back({condition, script_.empty() || script_.back().answer, Decision::Kind::first});
    }
    const Decision& decision = script_[position_++];
    known = decision.answer ? Known::is_true : Known::is_false;
    if (reasons && decision.kind != Decision::Kind::implied) assume(context_, condition, decision.answer);
    return decision.answer;
  }

  /// A decision whose other outcome is known without a run.
  void require(Expr condition, Expr failure) {
    if (++decisions_ > max_decisions) fail_limit(fmt::format("takes {} decisions on one path", decisions_));
    if (merger_ != nullptr) {
      merger_->decide(condition, failure, nullptr);
      return;
    }
    if (position_ == script_.size()) {
      script_.push_back({condition, true, Decision::Kind::required});
      failures_.push_back({std::nullopt, context_.scope, context_.token,
                           both_unthrown(context_.graph, context_.unthrown, failure), context_.locals});
    }
    if (script_[position_++].condition != condition) fail_diverged();
    assume(context_, condition, true);
  }

  /// Has the current path run once more, which must then give the same. `on_success`, if given, is set afterwards.
  void ask_for_rerun(bool* on_success) {
    wants_rerun_ = true;
    if (on_success != nullptr) seen_to_repeat_.push_back(on_success);
  }

 private:
  struct Decision {
    /// Whether the other answer is still to be explored, has been, is ruled out by earlier decisions, or fails a check.
    enum class Kind : std::uint8_t { first, second, implied, required };
    Expr condition;
    bool answer;
    Kind kind;
  };

  [[noreturn]] void fail_diverged() const {
    fail(
        ErrorKind::trace,
        "a function took another course when it was run again with the same decisions. It is recorded, and not run for "
        "each element, so it must not change outside state, or depend on state that changes. Keep a count in a loop's "
        "state, and make a generator inside the function: {}",
        context_.other_language ? "ricci.Philox(seed, i)" : "ri::Philox rng(seed, i)");
  }

  [[noreturn]] void fail_limit(const std::string& excess) const {
    const char* const merging =
        context_.other_language
            ? "Paths join after an `if` only if the function's source can be read, and the `if` changes nothing but "
              "local variables that hold numbers, with no return or break. Keep a list's numbers in ricci.local, and "
              "pass an object's attributes as variables; or make the loop a ricci.for_loop"
        : is_promised_
            ? "Paths merge only where their branches change nothing but Values, so make a count, flag or position a "
              "Value too"
            : "Paths merge where their branches change nothing but Values, so make a count, flag or position a Value "
              "too. Where that is so already but the tracer cannot confirm it, as beside a container on the heap, call "
              "ri::assume_paths_merge() of <ricci/paths.hpp> at the function's start";
    fail(
        ErrorKind::limit,
        "a traced function {}; the limits are {} paths and {} decisions on a path. Use ri::while_loop for a loop whose "
        "length depends on data, and ri::where, ri::min or ri::max for choices that need no branch. {}",
        excess, max_paths, max_decisions, merging);
  }

  /// How many decisions of the last path could have gone either way.
  std::size_t branches() const {
    return static_cast<std::size_t>(std::ranges::count_if(script_, [](const Decision& decision) {
      return decision.kind == Decision::Kind::first || decision.kind == Decision::Kind::second;
    }));
  }

  /// One run of the function, as far as the script leads and then onward.
  Outcome run_once(FunctionRef<Value()> function) {
    const InScope inside(context_, merger_ != nullptr ? merger_->scope() : Context::new_scope());
    context_.sees_floats = given_floats_;
    context_.just_decided = false;
    std::optional<Value> result;
    try {
      const Setting deeper(detail::trace_depth, static_cast<std::uint16_t>(detail::trace_depth + 1));
      const Value returned = require_clear_sign(merger_ != nullptr ? merger_->call(function) : function());
      if (outer_ == nullptr) require_in_range(returned);
      result.emplace(outer_ == nullptr ? require_unwrapped_counts(returned) : returned);
    } catch (...) {
      const Expr check = context_.runs_cpp() ? check_for_current_exception(context_) : nullptr;
      if (check == nullptr) throw;
      if (!first_exception_) first_exception_ = std::current_exception();
      context_.unthrown = both_unthrown(context_.graph, context_.unthrown, check);
    }
    if (position_ != script_.size()) fail_diverged();
    if (result && outer_ == nullptr)
      result.emplace(require_unwrapped(*result, context_.generic.shows_result ? Promoted::to_int : Promoted::to_long));
    context_.locals.resize(first_locals_.size());
    return {result, context_.scope, context_.token, std::exchange(context_.unthrown, nullptr), context_.locals};
  }

  /// Nothing if the paths cannot be merged, and must be explored to the end.
  std::optional<Explored> try_merging(FunctionRef<Value()> function) {
    const Setting no_script(script_, {});
    const Divisions divisions = context_.divisions;
    const auto run = [&] {
      const Outcome outcome = run_once(function);
      rewind();
      return outcome;
    };
    Merger merger(context_, run);
    const Setting merging(merger_, &merger);
    try {
      if (const std::optional<Explored> merged = merger.merge(is_promised_)) return finish(*merged);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a merged number may be refused where a host number is not
    }
    rewind();
    context_.unthrown = nullptr;
    context_.divisions = divisions;
    return std::nullopt;
  }

  /// The same for another language, whose binding can see the function's variables.
  std::optional<Explored> try_statements(FunctionRef<Value()> function, const Value* stand_in) {
    const Setting joining(by_statements_, true);
    try {
      return Replay(context_, {}).run(function, stand_in);
    } catch (const Error&) {
      rewind();
      return std::nullopt;
    }
  }

  Outcome follow_path(FunctionRef<Value()> function) {
    wants_rerun_ = false;
    const Outcome first = run_once(function);
    if (!wants_rerun_) return first;
    const std::pair made(functions_made(), context_.program.slots.size());
    rewind();
    const Outcome second = run_once(function);
    // A function or an array that the body makes is a new one each time, so such a body cannot be compared.
    if (made == std::pair(functions_made(), context_.program.slots.size()) && digest(first) != digest(second))
      fail_diverged();
    for (bool* const flag : std::exchange(seen_to_repeat_, {})) std::atomic_ref(*flag).store(true);
    return second;
  }

  Digest digest(const Outcome& outcome) const {
    const InScope inside(context_, outcome.scope);
    Digest all = outcome.token->digest;
    if (outcome.result) mix_numbers(all, *outcome.result);
    for (const Expr local : outcome.locals) all.mix(local->digest);
    return all;
  }

  Explored finish(const Explored& explored) const {
    if (outer_ == nullptr) require_clear_quotients(context_);
    return explored;
  }

  void forget() {
    for (const Decision& decision : script_) {
      if (decision.kind != Decision::Kind::required) context_.known[decision.condition->id] = Known::nothing;
    }
    context_.facts.resize(first_fact_);
  }

  /// Goes back to where the function starts.
  void rewind() {
    forget();
    position_ = decisions_ = 0;
    context_.token = first_token_;
    context_.locals = first_locals_;
    context_.reads.resize(context_.first_read);
  }

  bool advance(std::vector<Outcome>& outcomes) {
    postfix_.push_back({});
    for (; !script_.empty() && script_.back().kind != Decision::Kind::first; script_.pop_back()) {
      if (script_.back().kind == Decision::Kind::second) postfix_.push_back(script_.back());
      if (script_.back().kind != Decision::Kind::required) continue;
      outcomes.push_back(std::move(failures_.back()));
      failures_.pop_back();
      postfix_.insert(postfix_.end(), {Decision{}, {script_.back().condition, false, Decision::Kind::second}});
    }
    if (script_.empty()) return false;
    script_.back() = {script_.back().condition, !script_.back().answer, Decision::Kind::second};
    return true;
  }

  Explored merge(std::span<const Outcome> outcomes) {
    const auto as_first = [&](const Outcome& outcome) {
      return outcome.token == first_token_ && outcome.unthrown == nullptr && outcome.locals == first_locals_ &&
             same_host_number(*outcome.result, *outcomes.front().result);
    };
    if (std::all_of(outcomes.begin(), outcomes.end(), as_first)) return {*outcomes.front().result};
    const Arms arms(context_, outcomes);
    auto next_arm = arms.nodes().begin();
    ir::Exprs stack;
    for (const Decision& step : postfix_) {
      if (step.condition == nullptr) {
        stack.push_back(*next_arm++);
        continue;
      }
      const Expr later = stack.back();
      stack.pop_back();
      Expr& earlier = stack.back();
      earlier = context_.graph.if_(step.condition, step.answer ? later : earlier, step.answer ? earlier : later);
    }
    return arms.finish(stack.back());
  }

  Context& context_;
  Replay* outer_;
  Setting<std::size_t> first_read_;
  Setting<unsigned> outer_level_;
  Setting<Expr> outer_unthrown_;
  Setting<bool> outer_floats_;
  bool given_floats_;
  Expr first_token_;
  ir::Exprs first_locals_;
  std::size_t first_fact_;
  bool is_promised_, by_statements_;
  std::vector<Decision> script_;
  /// For each decision of the script that is required, what the function gives if it fails.
  std::vector<Outcome> failures_;
  Merger* merger_ = nullptr;
  /// The tree of paths: an entry with no condition is the next outcome, and any other joins the two before it.
  std::vector<Decision> postfix_;
  std::size_t position_ = 0, decisions_ = 0, paths_ = 1;
  std::exception_ptr first_exception_;
  bool wants_rerun_ = false;
  std::vector<bool*> seen_to_repeat_;
};

namespace {

bool truth_of(const Value& value, const void* frames) {
  if (is_host(value)) return (value.dtype() == bool_ ? value : value != 0).detail_data().first.integer != 0;
  const Context& context = Context::current();
  const Expr condition = condition_of(value);
  if (context.replay != nullptr) return context.replay->decide(condition, frames);
  if (condition->is_constant()) return condition->bits != 0;
  fail(ErrorKind::trace, "a native branch on a Value needs a function that can be run again; use ri::where here");
}

/// It gives a whole word, since the rest of a `bool`'s register would carry leftovers into the function's frames.
[[gnu::noinline]] std::uintptr_t branch_on(const Value& value) {
  return truth_of(value, __builtin_dwarf_cfa()) ? 1 : 0;
}

}  // namespace

Explored explore(FunctionRef<Value()> function, Arguments given, const Value* stand_in) {
  const ForkWindow users_code;
  Context* const context = Context::active();
  return context != nullptr ? Replay(*context, given).run(function, stand_in) : Explored{function()};
}

Value replay(FunctionRef<Value()> function, Arguments given, const Value* stand_in) {
  const Explored explored = explore(function, given, stand_in);
  // With no number to guard, the check is left to the function around this one.
  const bool is_void = !is_number(explored.result) && explored.result.size() == 0;
  return is_void ? pass_on_exception(explored.result, explored.unthrown, true)
                 : guarded(explored.result, explored.unthrown);
}

void require_on_path(Expr condition, Expr failure) {
  Replay* const running = Context::current().replay;
  if (running == nullptr) fail(ErrorKind::trace, "a check of a traced value must stand inside a traced function");
  if (!condition->is_constant() || condition->bits == 0) running->require(condition, failure);
}

}  // namespace ricci::trace

namespace ricci {

Value& Value::assign_elsewhere(const Value& value) {
  is_reference_ ? trace::store(*this, value) : detail_rebind(value.data_);
  trace::Context* const context = trace::Context::active();
  if (!home_.is_outer() || context == nullptr || !context->runs_cpp()) return *this;
  // The variable outlives this run, which stands for many or none. So what it now holds must end with the run, and a
  // second run shows whether the function reads it before it assigns it.
  if (trace::is_host(*this)) data_ = trace::convert(*this, trace::type_of(*this)).data_;
  context->replay->ask_for_rerun(nullptr);
  return *this;
}

void assume_paths_merge() {
  const trace::Context* const context = trace::Context::active();
  if (context != nullptr && context->replay != nullptr) context->replay->promise_merging();
}

bool detail::wants_statements() {
  const trace::Context* const context = trace::Context::active();
  return context != nullptr && context->replay != nullptr && context->replay->by_statements();
}

Value detail::trace_statement(Body statement) {
  ir::Graph& graph = trace::Context::current().graph;
  bool is_first = true;
  const auto marked = [&] {
    return make_tuple_value(std::array{statement({}), Value(std::exchange(is_first, false))});
  };
  auto [result, unthrown] = trace::explore(marked, {});
  // A choice that can fail is copied into each later arm that needs it, unless it is known to be needed outside them.
  if (const ir::Expr mark = trace::condition_of(result[1]); !mark->speculatable)
    unthrown = trace::both_unthrown(graph, unthrown, graph.either(mark, graph.negation(mark)));
  return trace::pass_on_exception(result[0], unthrown, trace::Context::current().prints);
}

void detail::trace_as_template() {
  trace::Context* const context = trace::Context::active();
  if (context != nullptr && context->replay != nullptr && context->replay->is_outermost())
    context->generic.is_generic = context->generic.shows_result = true;
}

void detail::require_repeatable(bool* seen_to_repeat) {
  if (std::atomic_ref(*seen_to_repeat).load(std::memory_order_relaxed)) return;
  if (const trace::Context* const context = trace::Context::active();
      context != nullptr && context->replay != nullptr && (context->runs_cpp() || context->other_language))
    context->replay->ask_for_rerun(seen_to_repeat);
}

[[gnu::noinline]] Value::operator bool() const {
  // This puts the caller's registers on the stack, where the rest of its variables are.
  __builtin_unwind_init();
  const std::uintptr_t answer = trace::branch_on(*this);
  trace::Watcher::clear_leftovers();
  return answer != 0;
}

}  // namespace ricci
