// Range inference. Given ranges come first; then subscripts that hold one index; then those that hold several, or
// offsets from arrays, as soon as all but one of their indices are known; and last, those in conditional arms.
// Each range is a formula in the arguments' sizes, whose value serves the present call.
#include <algorithm>
#include <limits>

#include "frontend/notation/evaluator.hpp"
#include "frontend/notation/ragged.hpp"

namespace ricci::notation {
namespace {

using Limits = std::numeric_limits<std::int64_t>;

using ir::Formula;

Formula ceiling_quotient(const Formula& a, const Formula& b) { return floor_quotient(a * -1, b) * -1; }

struct Span {
  Formula low, high;
};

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
  Inference(Analysis& analysis, bool trust_answers)
      : analysis_(analysis),
        trust_answers_(trust_answers),
        facts_(analysis.indices.size()),
        bounds_(analysis.indices.size()) {}

  std::vector<Bounds> run() {
    apply_given_ranges();
    collect_uses();
    for (const Subscript* use : single_) narrow_by_single(*use);
    picks_ = analysis_.picks;
    while (admit_pick(false) || advance() || admit_ragged() || admit_pick(true) || admit_guarded()) {
    }
    for (const IndexRange& index : analysis_.indices) {
      if (index.range || index.is_ragged) continue;
      analysis_.fail(ErrorKind::shape, {index.place},
                     "cannot infer the range of index {0}: use it alone in a subscript, or give it, as in ({0} in 0:n)",
                     index.name);
    }
    std::vector<std::int64_t> shape;
    std::vector<Bounds> axes;
    for (Subscript& subscript : left()) {
      if (!subscript.axis) make_axis(subscript);
      shape.push_back(subscript.axis->extent);
      axes.push_back(*subscript.axis_bounds);
    }
    analysis_.largest_array = std::max(analysis_.largest_array, ir::volume(shape));
    return axes;
  }

 private:
  struct Facts {
    bool given = false, admitted = false, shifted = false, on_left = false;
    /// Its first bare use.
    const Subscript* bare = nullptr;
    /// Rises with each subscript of several indices that is solved. The index solved last gives way first.
    std::size_t solved_at = 0;
  };

  std::vector<Subscript>& left() const { return analysis_.accesses.at(&analysis_.statement.left).subscripts; }
  bool is_ragged(std::size_t id) const { return analysis_.indices[id].is_ragged; }
  bool known(std::size_t id) const {
    return is_ragged(id) ? facts_[id].admitted : analysis_.indices[id].range.has_value();
  }

  void set_range(std::size_t id, Bounds bounds) {
    analysis_.indices[id].range = value_of(bounds);
    bounds_[id] = std::move(bounds);
  }

  Bounds between(const Formula& first, const Formula& end, Place place) const {
    const Int128 low = first.value(), high = end.value();
    const bool starts_outside = low < Limits::min() || low > Limits::max();
    if (low < high && (starts_outside || high > Limits::max() || high - low > Limits::max())) {
      analysis_.fail(ErrorKind::limit, {place}, "the range {}:{} does not fit in 64 bits: the limit is {}", low, high,
                     Limits::max());
    }
    return {starts_outside ? least(greatest(first, Limits::min()), Limits::max()) : first, greatest(end - first, 0)};
  }

  Formula bound(const Node& node) const {
    const std::optional<Affine> form = affine_form(analysis_, node, std::nullopt);
    if (!form || !form->is_constant()) return Formula::unknown(analysis_.ask({.node = &node}).least);
    rely_on(analysis_, *form);
    return form->formula;
  }

  Bounds given_range(const Node& range) const {
    if (range.is(Node::Kind::axes)) return queried_axis(analysis_, range);
    const Formula first = bound(range.children[0]);
    return between(first, bound(range.children[1]), range.place);
  }

  // The least and greatest of a form's constant and indices, less the index `except`.
  Span span(const Affine& form, std::optional<std::size_t> except = {}) const {
    Span total{form.formula, form.formula};
    for (const auto& [id, coefficient] : form.indices) {
      if (id == except) continue;
      Span own{bounds_[id].first * coefficient, bounds_[id].last() * coefficient};
      if (coefficient < 0) std::swap(own.low, own.high);
      total = {total.low + own.low, total.high + own.high};
    }
    return total;
  }

  void apply_given_ranges() {
    const Statement& statement = analysis_.statement;
    for (std::size_t id = 0; id < statement.blocks.size(); ++id) {
      set_range(id, analysis_.symbols.blocks()[id].range);
      facts_[id].given = true;
    }
    find_given_ranges(analysis_);
    std::unordered_map<const Node*, Bounds> ranges;
    for (std::size_t id = 0; id < analysis_.indices.size(); ++id) {
      const Node* const given = analysis_.indices[id].given;
      facts_[id].given = facts_[id].given || given != nullptr;
      if (given == nullptr || is_ragged(id)) continue;
      if (!ranges.contains(given)) ranges.emplace(given, given_range(*given));
      set_range(id, ranges.at(given));
    }
    for (Subscript& subscript : left()) {
      if (subscript.node != nullptr && subscript.node->is(Node::Kind::within)) {
        subscript.set_axis(given_range(subscript.node->children[1]));
        subscript.node = &subscript.node->children[0];
        subscript.affine = affine_form(analysis_, *subscript.node, subscript.axis_bounds);
      }
      for (const std::size_t id : analysis_.indices_of(subscript)) facts_[id].on_left = true;
    }
  }

  void collect_uses() {
    for (const Node* element : analysis_.elements) {
      for (Subscript& use : analysis_.accesses.at(element).subscripts) collect(use);
    }
  }

  void collect(Subscript& use) {
    if (!use.affine || use.affine->indices.empty()) return;
    if (const std::size_t id = use.affine->indices[0].atom; use.bare && is_ragged(id)) {
      if (use.axis && facts_[id].bare == nullptr) facts_[id].bare = &use;
      return;
    }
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

  // Keeps the values of an index for which `coefficient × index + rest` is allowed, whatever the rest is.
  void narrow(const Subscript& use, const Affine::Term<std::size_t>& term, const Span& rest) {
    rely_on(analysis_, *use.affine);
    Formula low = use.allowed_bounds.first - rest.low, high = use.allowed_bounds.last() - rest.high;
    if (term.coefficient < 0) std::swap(low, high);
    Formula first = ceiling_quotient(low, term.coefficient), end = floor_quotient(high, term.coefficient) + 1;
    if (known(term.atom)) {
      const Bounds& range = bounds_[term.atom];
      first = greatest(first, range.first);
      end = least(end, range.first + range.extent);
    }
    set_range(term.atom, between(first, end, use.place));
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
    if (!facts.shifted && use.bare && facts.bare != nullptr && *facts.bare->axis == *use.axis) {
      analysis_.symbols.shapes().assume_equal(facts.bare->axis_bounds->extent, use.axis_bounds->extent);
      analysis_.symbols.shapes().assume_equal(facts.bare->axis_bounds->first, use.axis_bounds->first);
      return;
    }
    if (use.bare && facts.bare == nullptr) facts.bare = &use;
    narrow(use, term, {use.affine->formula, use.affine->formula});
  }

  IndexIds offset_indices(const Subscript& use) const {
    const Affine offsets{.offsets = use.affine->offsets};
    return analysis_.indices_of(Question{.affine = &offsets});
  }

  // How many indices keep a use from being solved; more than one if its offsets cannot be read yet.
  std::size_t unknowns(const Subscript& use) const {
    std::size_t count = 0;
    for (const auto& term : use.affine->indices) count += known(term.atom) ? 0 : is_ragged(term.atom) ? 2 : 1;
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
  // None if there are no points.
  std::optional<Span> measure(const Subscript& subscript, std::optional<Affine> form) {
    const Int128 constant = form ? std::exchange(form->constant, 0) : 0;
    const Question question{&subscript, form ? &*form : nullptr, subscript.node};
    const IndexIds ids = analysis_.with_dependencies(analysis_.indices_of(question));
    if (!analysis_.any_ragged(ids) && analysis_.volume(ids) == 0) return std::nullopt;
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
    if (!measured_.contains(key)) measured_[key] = analysis_.ask(question);
    const auto [least, greatest] = measured_[key];
    if (least > greatest) return std::nullopt;
    return Span{Formula::unknown(constant + least), Formula::unknown(constant + greatest)};
  }

  // A use that nothing can give way for is left to be checked.
  void solve(Subscript& use) {
    const Affine& form = *use.affine;
    const Affine::Term<std::size_t>* term = yielding(use);
    // What a ragged index adds to a subscript may depend on the very index that would give way.
    const bool has_ragged = analysis_.any_ragged(analysis_.indices_of(use));
    if (term == nullptr || (has_ragged && known(term->atom))) return;
    if (!known(term->atom)) facts_[term->atom].solved_at = ++solved_;
    if (form.offsets.empty() && !has_ragged) return narrow(use, *term, span(form, term->atom));
    Affine rest = form;
    std::erase_if(rest.indices, [&](const auto& other) { return other.atom == term->atom; });
    const Formula constant = Formula::unknown(form.constant);
    narrow(use, *term, measure(use, std::move(rest)).value_or(Span{constant, constant}));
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

  bool admit_ragged() {
    for (std::size_t id = 0; id < facts_.size(); ++id) {
      const IndexIds& depends = analysis_.indices[id].depends;
      if (!is_ragged(id) || known(id) || !std::ranges::all_of(depends, [&](std::size_t other) { return known(other); }))
        continue;
      enclose_ragged_range(analysis_, id);
      bounds_[id] = {Formula::unknown(analysis_.range(id).first), Formula::unknown(analysis_.range(id).extent)};
      return facts_[id].admitted = true;
    }
    return false;
  }

  // The least and greatest of a ragged range's bound, over all the rows.
  std::optional<Span> extremes_of(const Node& bound, const IndexIds& rows) {
    const std::optional<Affine> form = affine_form(analysis_, bound, std::nullopt);
    if (form && form->offsets.empty() && !analysis_.any_ragged(rows)) {
      rely_on(analysis_, *form);
      return analysis_.volume(rows) > 0 ? std::optional(span(*form)) : std::nullopt;
    }
    return measure({.node = &bound, .place = bound.place}, std::nullopt);
  }

  void make_ragged_axis(Subscript& subscript, std::size_t id) {
    IndexRange& index = analysis_.indices[id];
    if (facts_[id].bare != nullptr) {
      subscript.set_axis(*facts_[id].bare->axis_bounds);
    } else {
      const std::optional<Span> first = extremes_of(index.given->children[0], index.depends);
      const std::optional<Span> end = extremes_of(index.given->children[1], index.depends);
      subscript.set_axis(first && end ? between(first->low, end->high, subscript.place)
                                      : Bounds{0, Formula::unknown(0)});
    }
    confine(index, subscript);
  }

  // A vector's subscript is a use like an array's, once its binders have their ranges. These then no longer give way.
  bool admit_pick(bool even_if_pending) {
    const auto is_settled = [&](std::size_t id) {
      const auto uses = [&](const Subscript* use) { return holds(analysis_.indices_of(*use), id); };
      return known(id) && (even_if_pending || std::ranges::none_of(pending_, uses));
    };
    const auto pick = std::ranges::find_if(picks_, [&](const Node* node) {
      return std::ranges::all_of(analysis_.binders_of(node->children[0]), is_settled);
    });
    if (pick == picks_.end()) return false;
    const IndexIds binders = analysis_.binders_of((*pick)->children[0]);
    if (analysis_.any_ragged(binders)) {
      picks_.erase(pick);  // its length is not known, so its subscript gives no range
      return true;
    }
    analysis_.volume(binders);  // refuses too many points
    Formula length = 1;
    for (const std::size_t id : binders) {
      length = length * bounds_[id].extent;
      facts_[id].given = true;
    }
    single_.clear();
    collect(match_pick(analysis_, **pick, length));
    for (const Subscript* use : single_) narrow_by_single(*use);
    picks_.erase(pick);
    return true;
  }

  bool admit_guarded() {
    const auto needed = std::stable_partition(guarded_.begin(), guarded_.end(),
                                              [&](const Subscript* use) { return unknowns(*use) != 1; });
    if (needed == guarded_.end()) return false;
    // Only indices that have no range yet may give way to these.
    std::vector<Facts> before = facts_;
    for (std::size_t id = 0; id < facts_.size(); ++id) facts_[id].given = known(id) || is_ragged(id);
    for (auto use = needed; use != guarded_.end(); ++use) solve(**use);
    for (std::size_t id = 0; id < facts_.size(); ++id) facts_[id].given = before[id].given;
    guarded_.erase(needed, guarded_.end());
    return true;
  }

  void make_axis(Subscript& subscript) {
    const std::optional<Affine>& form = subscript.affine;
    const IndexIds ids = analysis_.indices_of(subscript);
    if (subscript.bare)
      return is_ragged(ids[0]) ? make_ragged_axis(subscript, ids[0]) : subscript.set_axis(bounds_[ids[0]]);
    const bool has_ragged = analysis_.any_ragged(ids), fixed = form && form->offsets.empty() && !has_ragged;
    if (fixed) rely_on(analysis_, *form);
    const std::optional<Span> found = fixed ? span(*form) : measure(subscript, form);
    const auto [low, high] = found.value_or(Span{Formula::unknown(0), Formula::unknown(0)});
    const bool is_empty = has_ragged ? !found : analysis_.volume(ids) == 0;
    Formula any_point = 1;  // or else 0, and so is the axis
    for (const std::size_t id : ids) any_point = least(any_point, bounds_[id].extent);
    if (has_ragged) any_point = Formula::unknown(is_empty ? 0 : 1);
    if (!is_empty && low.value() < 0 && !subscript.shifted) {
      analysis_.fail(
          ErrorKind::bounds, {subscript.place},
          "subscript {} is below 0, where the new axis of {} starts: shift it with +_, or give its range with in",
          low.value(), subscript.owner);
    }
    subscript.set_axis(between(subscript.shifted ? low * any_point : 0, (high + 1) * any_point, subscript.place));
    subscript.proven = !is_empty && trust_answers_ && repeats_exactly(form);
  }

  Analysis& analysis_;
  bool trust_answers_;
  std::vector<Facts> facts_;
  std::vector<Bounds> bounds_;  // of each index that is known
  std::vector<Subscript*> single_, pending_, guarded_;
  std::vector<const Node*> picks_;  // whose vectors have no length yet
  std::unordered_map<Digest, Extremes, Digest::Hash> measured_;
  std::size_t solved_ = 0;
};

}  // namespace

std::vector<Bounds> infer_ranges(Analysis& analysis, bool trust_answers) {
  return Inference(analysis, trust_answers).run();
}

}  // namespace ricci::notation
