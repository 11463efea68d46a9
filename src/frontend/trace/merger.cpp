#include "frontend/trace/merger.hpp"

#include <algorithm>
#include <cmath>
#include <deque>

#include "frontend/trace/exceptions.hpp"
#include "frontend/trace/feasible.hpp"
#include "frontend/trace/numbers.hpp"
#include "ir/rewrite.hpp"

namespace ricci::trace {
namespace {

using ir::Expr;

constexpr std::size_t most_segments = 512, deepest_segment = 16, most_leaves = 64, most_candidates = 8;
/// How many walks may try to come to one step, and how many test a chain that has too many paths to try all.
constexpr std::size_t most_attempts = 24, test_walks = 256;
/// The test walks try every combination of so many decisions that seem to change nothing.
constexpr std::size_t most_idle_decisions = 4;
constexpr std::size_t most_host_states = 8192;

double next_fraction(Digest& random) { return static_cast<double>(random.mix(1).low >> 11) * 0x1p-53; }

std::optional<bool> only_answer(const Context& context, Expr condition) {
  if (condition->is_constant()) return condition->bits != 0;
  if (!condition->is(ir::Prim::bit_not)) return implied(context, condition);
  const std::optional<bool> opposite = implied(context, condition->operands[0]);
  return opposite ? std::optional(!*opposite) : std::nullopt;
}

void note_reads_of(Context& context, const Value& value) {
  if (is_host(value) || !context.is_alive(value)) return;
  for (const Value& part : parts(value)) note_reads_of(context, part);
  if (!is_number(value)) return;
  for (const void* const node : {value.detail_data().first.pointer, value.detail_data().second.pointer}) {
    if (node != nullptr) context.note_read(static_cast<Expr>(node));
  }
}

}  // namespace

Merger::Merger(Context& context, FunctionRef<Outcome()> run)
    : context_(context), run_(run), first_fact_(context.facts.size()) {
  segments_.emplace_back();
}

// Finding the segments.

std::optional<Explored> Merger::merge(bool is_promised) {
  reach(*segments_.front().root);
  while (!is_complete_) {
    if (segments_.size() > most_segments || !add_segment()) return std::nullopt;
  }
  return passes_tests(is_promised) ? chain_segments(context_, segments_) : std::nullopt;
}

bool Merger::add_segment() {
  for (const Digest& place : candidate_places()) {
    std::vector<Step*> arrivals;
    std::size_t leaves = 0;
    const bool is_small = gather(*segments_.back().root, place, 0, arrivals, leaves);
    if (contradicted_) return false;
    is_complete_ = is_small && arrivals.empty();
    if (is_complete_ || (is_small && try_join(arrivals))) return true;
  }
  return false;
}

/// The places that the last segment comes to, nearest first, and then none, for the function's end.
std::vector<Digest> Merger::candidate_places() const {
  const Step* const root = segments_.back().root.get();
  std::vector<Digest> places;
  for (std::deque<const Step*> pending{root}; !pending.empty() && places.size() < most_candidates;
       pending.pop_front()) {
    const Step& step = *pending.front();
    if (step.kind != Step::Kind::decision) continue;
    for (const auto& next : step.next) pending.push_back(next.get());
    if (&step == root || std::ranges::find(places, step.place) != places.end()) continue;
    // In a loop, the next pass through the same branch is the likeliest.
    places.insert(step.parent == root && step.place == root->place ? places.begin() : places.end(), step.place);
  }
  places.emplace_back();
  return places;
}

/// Explores every path until it ends or comes to `place`. False if that takes too many.
bool Merger::gather(Step& step, const Digest& place, std::size_t depth, std::vector<Step*>& arrivals,
                    std::size_t& leaves) {
  if (step.kind == Step::Kind::impossible) return true;
  if (depth > deepest_segment || contradicted_) return false;
  if (step.kind == Step::Kind::unknown && !reach(step)) {
    if (step.parent == nullptr) return false;
    step.kind = Step::Kind::unreached;
    step.outcome = step.parent->snapshot.effects;
    step.outcome.unthrown =
        failure(context_, ErrorKind::limit,
                "an element takes a path that the tracer could not find among too many; use ri::where for choices "
                "that need no branch");
  }
  if (step.kind != Step::Kind::decision) return ++leaves <= most_leaves;
  if (depth > 0 && step.place == place) {
    arrivals.push_back(&step);
    return ++leaves <= most_leaves;
  }
  return std::ranges::all_of(step.next, [&](auto& next) { return gather(*next, place, depth + 1, arrivals, leaves); });
}

/// Starts a new segment at the arrivals, if the function goes on alike from each.
bool Merger::try_join(const std::vector<Step*>& arrivals) {
  Step& root = *segments_.back().root;
  segments_.back().join = join_paths(context_, root, arrivals);
  segments_.emplace_back();
  for (const Step* const arrival : arrivals) {
    if (!contradicted_) reach(*arrival);
  }
  if (!contradicted_ && segments_.back().root->kind == Step::Kind::decision) {
    for (Step* const arrival : arrivals) arrival->next = {};
    return true;
  }
  contradicted_ = false;
  segments_.pop_back();
  segments_.back().join.reset();
  unjoin(root);
  return false;
}

/// The way that a run took through earlier segments may rule a step out, so it tries several.
bool Merger::reach(const Step& step) {
  for (std::size_t attempt = 0; attempt < most_attempts && !contradicted_; ++attempt) {
    const std::size_t number = (lucky_walk_ + attempt) % most_attempts;
    Walk walk = numbered_walk(number);
    for (const Step* above = &step; above != nullptr; above = above->parent) walk.route.insert(above);
    walk.goal = &step;
    take(walk);
    if (!reached_) continue;
    lucky_walk_ = number;
    return true;
  }
  return false;
}

// The first walks are the extremes, which are where a flag or a count of the host's is likeliest to show.
Merger::Walk Merger::numbered_walk(std::size_t number) {
  Walk walk{.by_effect = number % 4 >= 2, .random = Digest().mix(number)};
  const bool is_extreme = number < 4 || (walk.by_effect && number >= test_walks / 2);
  walk.chance = is_extreme ? static_cast<double>(number % 2) : next_fraction(walk.random);
  return walk;
}

bool Merger::passes_tests(bool is_promised) {
  // Knuth's estimate of the number of paths that come to the end.
  constexpr std::size_t samples = 8;
  double paths = 0;
  for (std::size_t k = 0; k < samples && !contradicted_; ++k) {
    Walk walk{.random = Digest().mix(k).mix(samples)};
    take(walk);
    paths += std::exp2(static_cast<double>(walk.forks)) / samples;
  }
  if (paths <= 4 * max_paths) {
    std::vector<bool> script;
    for (std::size_t count = 0; count < max_paths && !contradicted_; ++count) {
      Walk walk{.script = &script};
      take(walk);
      while (!script.empty() && script.back()) script.pop_back();
      if (script.empty()) return !contradicted_;
      script.back() = true;
    }
  }
  std::size_t idle = 0;
  for (const Segment& segment : segments_) idle += count_idle(*segment.root);
  if (idle > most_idle_decisions) return false;
  for (std::size_t number = 0; number < test_walks && !contradicted_; ++number) {
    Walk walk = numbered_walk(number);
    take(walk);
  }
  return !contradicted_ && (is_promised || tries_every_state());
}

bool Merger::tries_every_state() {
  std::size_t number = 0;
  for (std::size_t runs = 0; runs < max_paths && host_states_.size() <= most_host_states; ++runs) {
    const std::vector<bool>* const route = host_states_.next_route();
    // Earlier decisions have so far ruled out the answers that are left, but another path may allow them.
    if (route == nullptr && number == test_walks) return false;
    std::vector<bool> script = route != nullptr ? *route : std::vector<bool>();
    Walk walk = route != nullptr ? Walk{.script = &script} : numbered_walk(number++);
    if (!take_twice(walk)) return false;
    if (host_states_.are_all_tried()) return true;
  }
  return false;
}

/// False if the function holds memory that its frames do not show.
bool Merger::take_twice(Walk& walk) {
  // A loaded Value has a number among the places, which must be the same in every run.
  const std::size_t places = context_.places.size();
  walk.reads_host = true;
  take(walk);
  context_.places.resize(places);
  const auto blocks = take_free_blocks();
  Walk again{.script = &walk.answers, .reads_host = true};
  take(again);
  context_.places.resize(places);
  return !contradicted_ && again.states == walk.states;
}

// One run.

void Merger::take(Walk& walk) {
  walk_ = &walk;
  step_ = segments_.front().root.get();
  segment_ = depth_ = 0;
  reached_ = false;
  actual_.clear();
  actual_facts_ = context_.facts;
  const Outcome outcome = [&] {
    Watcher watcher;
    const Setting watching(watcher_, &watcher);
    return run_();
  }();
  if (step_ == nullptr) return;
  reached_ = reached_ || step_ == walk.goal;
  const Digest digest = digest_of(context_, outcome);
  if (step_->kind == Step::Kind::unknown) {
    step_->kind = Step::Kind::end;
    step_->outcome = outcome;
    step_->digest = digest;
  }
  if (step_->kind != Step::Kind::end || step_->digest != digest) lose_track();
}

void Merger::lose_track() {
  contradicted_ = true;
  step_ = nullptr;
}

bool Merger::decide(Expr condition, Expr failure, const void* frames) {
  if (step_ != nullptr) visit(condition, failure);
  if (step_ != nullptr && step_->joins) {
    condition = pass_join();
    visit(condition, failure);
  }
  const Expr actual = on_this_path(condition);
  std::optional<bool> only;
  for (const bool answer : {false, true}) {
    if (step_ != nullptr && step_->next[answer ? 0 : 1]->kind == Step::Kind::impossible) only = answer;
  }
  const bool is_new_to_segment = !only;
  context_.facts.swap(actual_facts_);
  if (!only) only = only_answer(context_, actual);
  HostStates::State* const state = walk_->reads_host && failure == nullptr ? meet_state(frames, !only) : nullptr;
  const bool answer = only ? *only : failure != nullptr || choose(state);
  if (walk_->reads_host && !only && failure == nullptr) walk_->answers.push_back(answer);
  if (state != nullptr) host_states_.note_tried(*state, answer);
  if (!only) assume(context_, actual, answer);
  context_.facts.swap(actual_facts_);
  if (failure != nullptr && !answer) {
    step_ = nullptr;
    throw Error(ErrorKind::arithmetic, "this path fails a check");
  }
  if (is_new_to_segment && !condition->is_constant()) assume(context_, condition, answer);
  if (step_ != nullptr) step_ = ++depth_ <= deepest_segment ? step_->next[answer ? 1 : 0].get() : nullptr;
  return answer;
}

/// Records the current step, or holds the run to what was recorded.
void Merger::visit(Expr condition, Expr failure) {
  Step& step = *step_;
  reached_ = reached_ || &step == walk_->goal;
  const bool is_new = step.kind == Step::Kind::unknown;
  if (!is_new && (step.kind != Step::Kind::decision || step.condition != condition)) return lose_track();
  if (!is_new && !step.joins && segment_ + 1 < segments_.size()) return;
  Snapshot snapshot = take_snapshot(context_, watcher_->values());
  if (failure != nullptr) snapshot.digest.mix(failure->digest);
  if (!is_new) return snapshot.digest == step.snapshot.digest ? void() : lose_track();

  step.kind = Step::Kind::decision;
  step.condition = condition;
  step.place = watcher_->call_site().mix(snapshot.values.size()).mix(context_.locals.size());
  step.snapshot = std::move(snapshot);
  for (std::unique_ptr<Step>& next : step.next) next = std::make_unique<Step>(Step{.parent = &step});
  if (failure != nullptr) {
    step.next[0]->kind = Step::Kind::end;
    step.next[0]->outcome = step.snapshot.effects;
    step.next[0]->outcome.unthrown = both_unthrown(context_.graph, context_.unthrown, failure);
  }
  if (const std::optional<bool> only = only_answer(context_, condition))
    step.next[*only ? 0 : 1]->kind = Step::Kind::impossible;
}

/// Puts the choices in the place of this path's own Values, and gives the condition that is then to be decided.
Expr Merger::pass_join() {
  const Join& join = segments_[segment_].join.value();
  for (std::size_t k = 0; k < join.choices.size(); ++k) {
    if (join.choices[k]->type != ir::Type::token) actual_[join.choices[k]] = on_this_path(step_->versions[k]);
  }
  const std::vector<Value*> values = watcher_->values();
  const Value tuple = wrap(join.type, join.nodes);
  for (std::size_t k = 0; k < join.positions.size(); ++k) {
    Value& variable = *values[join.positions[k]];
    detail::ValueData data = parts(tuple)[k].detail_data();
    data.place = variable.detail_data().place;
    variable.detail_rebind(data);
  }
  context_.token = join.effects.token;
  context_.unthrown = join.effects.unthrown;
  context_.locals = join.effects.locals;
  context_.facts.resize(first_fact_);
  // An arm's reads happen only if it is taken, so later stores follow what is left of them instead.
  context_.reads.resize(context_.first_read);
  for (const Value* const value : values) note_reads_of(context_, *value);
  for (const Expr node : context_.locals) context_.note_read(node);
  if (context_.unthrown != nullptr) context_.note_read(context_.unthrown);

  step_ = segments_[++segment_].root.get();
  depth_ = 0;
  return join.condition;
}

HostStates::State* Merger::meet_state(const void* frames, bool is_free) {
  std::optional<Digest> key = watcher_->host_state(frames);
  if (!key || step_ == nullptr) return lose_track(), nullptr;
  walk_->states.mix(key->mix(reinterpret_cast<std::uintptr_t>(step_)));
  const auto leads_on = [](const Step& next) {
    return next.kind == Step::Kind::decision || next.kind == Step::Kind::end;
  };
  return &host_states_.meet(*key, {leads_on(*step_->next[0]), leads_on(*step_->next[1])},
                            is_free ? &walk_->answers : nullptr);
}

bool Merger::choose(const HostStates::State* state) {
  Walk& walk = *walk_;
  const std::size_t count = walk.choices++;
  if (walk.script != nullptr) {
    if (count == walk.script->size()) {
      // An untried answer first; but an early return would end the run before the states that follow.
      const bool ends = state != nullptr && step_->next[0]->arrives != step_->next[1]->arrives;
      const auto by_default = [&] { return ends ? step_->next[1]->arrives : next_fraction(walk.random) < 0.5; };
      walk.script->push_back(state != nullptr && !state->is_untried[0] && (state->is_untried[1] || by_default()));
    }
    return (*walk.script)[count];
  }
  if (step_ != nullptr && walk.goal != nullptr) {
    const Step &no = *step_->next[0], &yes = *step_->next[1];
    if (walk.route.contains(&no) || walk.route.contains(&yes)) return walk.route.contains(&yes);
    // Runs that come from different arrivals go the same way, so that they can be compared.
    if (segment_ + 1 == segments_.size()) return depth_ % 3 == 1;
    if (no.arrives != yes.arrives) return yes.arrives;
  }
  const double drawn = next_fraction(walk.random);
  if (step_ == nullptr) return drawn < 0.5;
  // A test must not end at the first of many early returns.
  if (step_->next[0]->arrives != step_->next[1]->arrives)
    return step_->next[1]->arrives == (drawn * static_cast<double>(segments_.size()) >= 0.25);
  ++walk.forks;
  if (!walk.by_effect) return drawn < walk.chance;
  const std::optional<bool> quiet = step_->quiet_answer;
  return quiet ? *quiet == (drawn < walk.chance) : drawn < 0.5;
}

Expr Merger::on_this_path(Expr node) {
  ir::Graph& graph = context_.graph;
  const auto is_new = [&](Expr one) { return one->type != ir::Type::token && !actual_.contains(one); };
  for (const Expr one : ir::postorder({&node, 1}, is_new)) {
    ir::Exprs operands;
    for (const Expr operand : one->operands)
      operands.push_back(operand->type == ir::Type::token ? operand : actual_.at(operand));
    const std::optional<ir::Bits> number = context_.host_number_in(one);
    actual_[one] = number                                        ? graph.constant(one->type, *number)
                   : std::ranges::equal(operands, one->operands) ? one
                                                                 : graph.rebuild(one, operands);
  }
  return actual_.at(node);
}

}  // namespace ricci::trace
