// Range inference. Given ranges come first; then subscripts that hold one index; then those that hold several, or
// offsets from arrays, as soon as all but one of their indices are known; and last, those in conditional arms.
#include <algorithm>
#include <limits>

#include "frontend/notation/evaluator.hpp"

namespace ricci::notation {
namespace {

using Limits = std::numeric_limits<std::int64_t>;

Int128 floor_quotient(Int128 a, Int128 b) { return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }
Int128 ceiling_quotient(Int128 a, Int128 b) { return -floor_quotient(-a, b); }

bool holds_float_step(const Node& node) {
  return node.is(Node::Kind::cast) || node.is(Node::Kind::call) || node.is(Node::Kind::conditional) ||
         std::any_of(node.children.begin(), node.children.end(), holds_float_step);
}

// Whether a kernel is sure to find the integers that a probe found. Floats may round differently in each.
bool repeats_exactly(const std::optional<Affine>& form) {
  return form && std::none_of(form->offsets.begin(), form->offsets.end(),
                              [](const auto& term) { return holds_float_step(*term.atom); });
}

void mix_tree(Digest& key, const Node& node) {
  key.mix(node.kind)
      .mix(node.op)
      .mix(node.type)
      .mix(node.id)
      .mix(node.integer)
      .mix(std::bit_cast<std::uint64_t>(node.real));
  key.mix(node.name).mix(node.label).mix(node.children.size());
  for (const Node& child : node.children) mix_tree(key.mix(child.link), child);
}

class Inference {
 public:
  Inference(Analysis& analysis, FunctionRef<Extremes(const Question&)> ask, bool trust_answers)
      : analysis_(analysis), ask_(ask), trust_answers_(trust_answers), facts_(analysis.indices.size()) {}

  void run() {
    apply_given_ranges();
    collect_uses();
    for (const Subscript* use : single_) narrow_by_single(*use);
    while (advance() || admit_guarded()) {
    }
    for (const IndexRange& index : analysis_.indices) {
      if (index.range) continue;
      analysis_.fail(ErrorKind::shape, {index.place},
                     "cannot infer the range of index {0}: use it alone in a subscript, or give it, as in ({0} in 0:n)",
                     index.name);
    }
    std::vector<std::int64_t> shape;
    for (Subscript& subscript : left()) {
      if (!subscript.axis) make_axis(subscript);
      shape.push_back(subscript.axis->extent);
    }
    analysis_.largest_array = std::max(analysis_.largest_array, ir::volume(shape));
  }

 private:
  struct Facts {
    bool given = false, shifted = false, on_left = false;
    /// Its first bare use.
    const Subscript* bare = nullptr;
    /// Rises with each subscript of several indices that is solved. The index solved last gives way first.
    std::size_t solved_at = 0;
  };

  std::vector<Subscript>& left() const { return analysis_.accesses.at(&analysis_.statement.left).subscripts; }
  bool known(std::size_t id) const { return analysis_.indices[id].range.has_value(); }

  Interval interval(Int128 first, Int128 end, Place place) const {
    if (end <= first) end = first = std::clamp<Int128>(first, Limits::min(), Limits::max());
    if (first < Limits::min() || end > Limits::max() || end - first > Limits::max()) {
      analysis_.fail(ErrorKind::limit, {place}, "the range {}:{} does not fit in 64 bits: the limit is {}", first, end,
                     Limits::max());
    }
    return {static_cast<std::int64_t>(first), static_cast<std::int64_t>(end - first)};
  }

  std::int64_t bound(const Node& node) const {
    const std::optional<Affine> form = affine_form(analysis_, node, std::nullopt);
    return form && form->is_constant() ? form->constant : ask_({.node = &node}).least;
  }

  Interval given_range(const Node& range) const {
    if (range.is(Node::Kind::axes)) return Evaluator(analysis_).queried_axis(range);
    const std::int64_t first = bound(range.children[0]);
    return interval(first, bound(range.children[1]), range.place);
  }

  void apply_given_ranges() {
    const Statement& statement = analysis_.statement;
    std::vector<Interval> ranges;
    for (const GivenRange& given : statement.ranges) ranges.push_back(given_range(given.range));
    for (std::size_t id = 0; id < statement.indices.size(); ++id) {
      if (!statement.indices[id].given) continue;
      analysis_.indices[id].range = ranges[*statement.indices[id].given];
      facts_[id].given = true;
    }
    for (Subscript& subscript : left()) {
      if (subscript.node != nullptr && subscript.node->is(Node::Kind::within)) {
        subscript.axis = subscript.allowed = given_range(subscript.node->children[1]);
        subscript.node = &subscript.node->children[0];
        subscript.affine = affine_form(analysis_, *subscript.node, subscript.axis);
      }
      for (const std::size_t id : analysis_.indices_of(subscript)) facts_[id].on_left = true;
    }
  }

  void collect_uses() {
    for (const Node* element : analysis_.elements) {
      for (Subscript& use : analysis_.accesses.at(element).subscripts) {
        if (!use.affine || use.affine->indices.empty()) continue;
        const bool constrains = use.axis && (use.bare || !use.guarded);
        if (!use.bare && !use.guarded && !use.shifted && use.axis) {
          for (const auto& term : use.affine->indices) facts_[term.atom].shifted = true;
        }
        if (constrains && use.affine->indices.size() == 1 && use.affine->offsets.empty()) {
          single_.push_back(&use);
        } else if (use.axis) {
          (constrains ? pending_ : guarded_).push_back(&use);
        }
      }
    }
  }

  // Keeps the values of an index for which `coefficient × index + rest` is allowed, whatever the rest is.
  void narrow(const Subscript& use, const Affine::Term<std::size_t>& term, std::pair<Int128, Int128> rest) {
    Int128 low = use.allowed.first - rest.first, high = use.allowed.last() - rest.second;
    if (term.coefficient < 0) std::swap(low, high);
    Int128 first = ceiling_quotient(low, term.coefficient), last = floor_quotient(high, term.coefficient);
    std::optional<Interval>& range = analysis_.indices[term.atom].range;
    if (range) {
      first = std::max<Int128>(first, range->first);
      last = std::min(last, range->last());
    }
    range = interval(first, last + 1, use.place);
  }

  void narrow_by_single(const Subscript& use) {
    const auto& term = use.affine->indices[0];
    Facts& facts = facts_[term.atom];
    if (facts.given) return;
    if (!facts.shifted && facts.bare != nullptr && *facts.bare->axis != *use.axis &&
        (use.axis->extent > 0 || facts.bare->axis->extent > 0)) {
      analysis_.fail(ErrorKind::shape, {facts.bare->place, use.place}, "index {} spans {} in {} but {} in {}",
                     analysis_.indices[term.atom].name, to_string(*facts.bare->axis), facts.bare->owner,
                     to_string(*use.axis), use.owner);
    }
    if (use.bare && facts.bare == nullptr) facts.bare = &use;
    narrow(use, term, {use.affine->constant, use.affine->constant});
  }

  IndexIds offset_indices(const Subscript& use) const {
    const Affine offsets{.offsets = use.affine->offsets};
    return analysis_.indices_of(Question{.affine = &offsets});
  }

  // How many indices keep a use from being solved; more than one if its offsets cannot be read yet.
  std::size_t unknowns(const Subscript& use) const {
    std::size_t count = 0;
    for (const auto& term : use.affine->indices) count += known(term.atom) ? 0 : 1;
    for (const std::size_t id : offset_indices(use)) count += known(id) ? 0 : 2;
    return count;
  }

  // The index that gives way: the unknown one, else the one inferred last, else an output's, else an outer one.
  const Affine::Term<std::size_t>* yielding(const Subscript& use) const {
    const IndexIds in_offsets = offset_indices(use);
    const auto rank = [&](std::size_t id) {
      const bool inner = id < analysis_.statement.indices.size() && analysis_.statement.indices[id].inner;
      return std::tuple(!known(id), facts_[id].solved_at, facts_[id].on_left, !inner);
    };
    const Affine::Term<std::size_t>* best = nullptr;
    bool tied = false;
    for (const auto& term : use.affine->indices) {
      if (facts_[term.atom].given || holds(in_offsets, term.atom)) continue;
      if (best != nullptr && rank(term.atom) == rank(best->atom)) tied = true;
      if (best == nullptr || rank(term.atom) > rank(best->atom)) {
        best = &term;
        tied = false;
      }
    }
    return tied ? nullptr : best;
  }

  // Subscripts that differ only by a constant share one probe.
  std::pair<Int128, Int128> measure(const Subscript& subscript, std::optional<Affine> form) {
    const Int128 constant = form ? std::exchange(form->constant, 0) : 0;
    const Question question{&subscript, form ? &*form : nullptr, subscript.node};
    const IndexIds ids = analysis_.indices_of(question);
    if (analysis_.volume(ids) == 0) return {constant, constant};
    Digest key;
    for (const std::size_t id : ids) key.mix(id).mix(analysis_.range(id).first).mix(analysis_.range(id).extent);
    if (form) {
      for (const auto& term : form->indices) key.mix(term.coefficient);
      for (const auto& term : form->offsets) {
        mix_tree(key.mix(term.coefficient), *term.atom);
        if (!term.atom->is(Node::Kind::element)) key.mix(term.atom->place);  // it may hold `end`
      }
    } else {
      key.mix(subscript.place);
    }
    if (!measured_.contains(key)) measured_[key] = ask_(question);
    return {constant + measured_[key].least, constant + measured_[key].greatest};
  }

  // A use that nothing can give way for is left to be checked.
  void solve(Subscript& use) {
    const Affine& form = *use.affine;
    const Affine::Term<std::size_t>* term = yielding(use);
    if (term == nullptr) return;
    if (!known(term->atom)) facts_[term->atom].solved_at = ++solved_;
    if (form.offsets.empty()) return narrow(use, *term, analysis_.span(form, term->atom));
    Affine rest = form;
    std::erase_if(rest.indices, [&](const auto& other) { return other.atom == term->atom; });
    narrow(use, *term, measure(use, std::move(rest)));
    use.proven = trust_answers_ && repeats_exactly(form);
  }

  // Solves every use that is as near to solved as any, those that need no probe first.
  bool advance() {
    for (const bool with_offsets : {false, true}) {
      for (const std::size_t missing : {0U, 1U}) {
        const auto ready = std::stable_partition(pending_.begin(), pending_.end(), [&](const Subscript* use) {
          return use->affine->offsets.empty() == with_offsets || unknowns(*use) != missing;
        });
        if (ready == pending_.end()) continue;
        for (auto use = ready; use != pending_.end(); ++use) solve(**use);
        pending_.erase(ready, pending_.end());
        return true;
      }
    }
    return false;
  }

  bool admit_guarded() {
    const auto needed = std::stable_partition(guarded_.begin(), guarded_.end(),
                                              [&](const Subscript* use) { return unknowns(*use) != 1; });
    if (needed == guarded_.end()) return false;
    // Only indices that have no range yet may give way to these.
    std::vector<Facts> before = facts_;
    for (std::size_t id = 0; id < facts_.size(); ++id) facts_[id].given = known(id);
    for (auto use = needed; use != guarded_.end(); ++use) solve(**use);
    for (std::size_t id = 0; id < facts_.size(); ++id) facts_[id].given = before[id].given;
    guarded_.erase(needed, guarded_.end());
    return true;
  }

  void make_axis(Subscript& subscript) {
    const std::optional<Affine>& form = subscript.affine;
    const IndexIds ids = analysis_.indices_of(subscript);
    if (subscript.bare) {
      subscript.axis = analysis_.range(ids[0]);
    } else if (analysis_.volume(ids) == 0) {
      subscript.axis = Interval{};
    } else {
      const bool fixed = form && form->offsets.empty();
      const auto [low, high] = fixed ? analysis_.span(*form) : measure(subscript, form);
      if (low < 0 && !subscript.shifted) {
        analysis_.fail(
            ErrorKind::bounds, {subscript.place},
            "subscript {} is below 0, where the new axis of {} starts: shift it with +_, or give its range with in",
            low, subscript.owner);
      }
      subscript.axis = interval(subscript.shifted ? low : 0, high + 1, subscript.place);
      subscript.proven = trust_answers_ && repeats_exactly(form);
    }
    subscript.allowed = *subscript.axis;
  }

  Analysis& analysis_;
  FunctionRef<Extremes(const Question&)> ask_;
  bool trust_answers_;
  std::vector<Facts> facts_;
  std::vector<Subscript*> single_, pending_, guarded_;
  std::unordered_map<Digest, Extremes, Digest::Hash> measured_;
  std::size_t solved_ = 0;
};

}  // namespace

void infer_ranges(Analysis& analysis, FunctionRef<Extremes(const Question&)> ask, bool trust_answers) {
  Inference(analysis, ask, trust_answers).run();
}

}  // namespace ricci::notation
