#include "frontend/notation/ragged.hpp"

#include <algorithm>
#include <limits>

#include "frontend/notation/evaluator.hpp"
#include "ir/linear.hpp"
#include "ir/segments.hpp"

namespace ricci::notation {
namespace {

using ir::Expr;
using ir::Prim;

bool holds_local(const Node& node) {
  return node.is(Node::Kind::local) || std::ranges::any_of(node.children, holds_local);
}

bool same_text(const Node& a, const Node& b) {
  const auto own = [](const Node& node) {
    return std::tie(node.kind, node.op, node.link, node.type, node.id, node.integer, node.real, node.name, node.label);
  };
  return own(a) == own(b) && std::ranges::equal(a.children, b.children, same_text);
}

class RangeFinder {
 public:
  explicit RangeFinder(Analysis& analysis) : analysis_(analysis), arms_of_binder_(analysis.indices.size()) {}

  void run() {
    const Statement& statement = analysis_.statement;
    for (std::size_t id = 0; id < statement.indices.size(); ++id) {
      if (const auto given = statement.indices[id].given) analysis_.indices[id].given = &statement.ranges[*given].range;
    }
    for (const Node* part : statement.parts()) visit(*part, 0);
    for (IndexRange& index : analysis_.indices) {
      if (index.given == nullptr) continue;
      analysis_.add_free_indices(*index.given, index.depends);
      index.is_ragged = !index.depends.empty() || holds_local(*index.given);
    }
    std::vector<bool> cleared(analysis_.indices.size());
    for (std::size_t id = 0; id < cleared.size(); ++id) refuse_cycles({id}, cleared);
    for (const auto& [element, arms] : elements_) {
      for (const Subscript& use : analysis_.accesses.at(element).subscripts) {
        if (!use.axis || !use.affine || use.affine->indices.size() != 1 || !use.affine->offsets.empty()) continue;
        const std::size_t id = use.affine->indices[0].atom;
        if (analysis_.indices[id].is_ragged && arms == arms_of_binder_[id]) confine(analysis_.indices[id], use);
      }
    }
  }

 private:
  // `arms` counts the conditional arms around the node.
  void visit(const Node& node, int arms) {
    if (node.is(Node::Kind::element)) elements_.emplace_back(&node, arms);
    if (node.is(Node::Kind::index) && !node.children.empty()) give(analysis_.indices[node.id], node.children[0]);
    const bool binds_enclosing = node.is(Node::Kind::pick) && node.children.size() == 1;
    const Node& parent = binds_enclosing ? node.children[0] : node;
    if (node.is(Node::Kind::reduction)) {
      for (const std::size_t id : analysis_.binders_of(node)) arms_of_binder_[id] = arms;
    }
    for (std::size_t k = 0; k < parent.children.size(); ++k)
      visit(parent.children[k], arms + (parent.guards(k) ? 1 : 0));
  }

  void give(IndexRange& index, const Node& range) const {
    if (index.given != nullptr && !same_text(*index.given, range))
      analysis_.fail(ErrorKind::syntax, {range.place, index.given->place}, "index {} is given two ranges", index.name);
    if (index.given == nullptr) index.given = &range;
  }

  void refuse_cycles(IndexIds path, std::vector<bool>& cleared) const {
    const std::size_t id = path.back();
    if (cleared[id]) return;
    if (const auto first = std::ranges::find(path, id); first + 1 != path.end()) {
      Places carets;
      std::string chain = analysis_.indices[id].name;
      for (auto step = first + 1; step != path.end(); ++step) {
        carets.push_back(analysis_.indices[*step].given->place);
        chain += fmt::format("{} depends on {}", step == first + 1 ? "" : ", which", analysis_.indices[*step].name);
      }
      std::ranges::sort(carets);
      analysis_.fail(ErrorKind::name, carets, "these ranges form a cycle: {}", chain);
    }
    path.push_back(id);
    for (const std::size_t next : analysis_.indices[id].depends) {
      path.back() = next;
      refuse_cycles(path, cleared);
    }
    cleared[id] = true;
  }

  Analysis& analysis_;
  std::vector<int> arms_of_binder_;
  std::vector<std::pair<const Node*, int>> elements_;
};

Int128 floor_of(Int128 a, Int128 b) { return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }

// The most that `end - first` can be. A band such as max(0, i-3):min(n, i+4) is far narrower than its ends' ranges say.
Int128 greatest_gap(Expr first, Expr end, int depth = 0) {
  const Int128 plain = end->range.high - first->range.low;
  const auto is_moderate = [](Expr value) { return value->range.within(-(Int128{1} << 61), Int128{1} << 61); };
  if (depth < 4 && end->is(Prim::min))
    return std::min(greatest_gap(first, end->operands[0], depth + 1), greatest_gap(first, end->operands[1], depth + 1));
  if (depth < 4 && first->is(Prim::max))
    return std::min(greatest_gap(first->operands[0], end, depth + 1), greatest_gap(first->operands[1], end, depth + 1));
  if (!is_moderate(first) || !is_moderate(end)) return plain;
  ir::Linear gap = ir::linear_form(end);
  gap.add(ir::linear_form(first), -1);
  Int128 most = gap.constant;
  for (const auto& [atom, scale] : gap.terms) {
    if (!is_moderate(atom) || scale != static_cast<std::int32_t>(scale)) return plain;
    most += scale * (scale > 0 ? atom->range.high : atom->range.low);
  }
  return std::min(plain, most);
}

ir::CheckSite leaves_axis(const IndexRange& index, const Subscript& use, bool at_end) {
  return {ErrorKind::bounds,
          [name = index.name, owner = use.owner, allowed = use.allowed, at_end,
           scale = use.affine->indices[0].coefficient, shift = use.affine->constant](std::int64_t bound) {
            return fmt::format("subscript {} is outside {}, the range of {}, where the range of {} {} at {}",
                               (Int128{bound} - (at_end ? 1 : 0)) * scale + shift, to_string(allowed), owner, name,
                               at_end ? "ends" : "starts", bound);
          }};
}

}  // namespace

void find_given_ranges(Analysis& analysis) { RangeFinder(analysis).run(); }

IndexIds with_vector_indices_last(const Analysis& analysis, IndexIds ids) {
  IndexIds along;
  const auto visit = [&](const auto& self, const Node& node) -> void {
    if (node.is(Node::Kind::pick) && node.children.size() == 1)
      std::ranges::copy(analysis.binders_of(node.children[0]), std::back_inserter(along));
    for (const Node& child : node.children) self(self, child);
  };
  for (const Node* part : analysis.statement.parts()) visit(visit, *part);
  std::ranges::stable_sort(ids, {}, [&](std::size_t id) { return analysis.indices[id].is_ragged && holds(along, id); });
  return ids;
}

void confine(IndexRange& index, const Subscript& use) {
  using Limits = std::numeric_limits<std::int64_t>;
  const std::int64_t scale = use.affine->indices[0].coefficient;
  Int128 low = Int128{use.allowed.first} - use.affine->constant, high = use.allowed.last() - use.affine->constant;
  if (scale < 0) std::swap(low, high);
  Int128 first = std::clamp<Int128>(-floor_of(-low, scale), Limits::min(), Limits::max());
  Int128 end = std::min<Int128>(floor_of(high, scale) + 1, Limits::max());
  const bool is_new = index.limits_start == nullptr;
  if (is_new || first > index.range->first) index.limits_start = &use;
  if (is_new || end <= index.range->last()) index.limits_end = &use;
  if (!is_new) {
    first = std::max<Int128>(first, index.range->first);
    end = std::min(end, index.range->last() + 1);
  }
  index.range = Interval{static_cast<std::int64_t>(first), static_cast<std::int64_t>(std::max<Int128>(end - first, 0))};
  index.is_enclosed = true;
}

void enclose_ragged_range(Analysis& analysis, std::size_t id) {
  IndexRange& index = analysis.indices[id];
  if (index.is_enclosed) return;
  index.range = Interval{0, ir::longest_ragged_range};
  const auto extremes = [&](const Node& bound) -> std::optional<std::pair<Int128, Int128>> {
    const std::optional<Affine> form = affine_form(analysis, bound, std::nullopt);
    if (!form || !form->offsets.empty() || !analysis.has_span(*form)) return std::nullopt;
    return analysis.span(*form);
  };
  const auto first = extremes(index.given->children[0]), end = extremes(index.given->children[1]);
  if (!first || !end || first->first < -ir::longest_ragged_range || first->first > ir::longest_ragged_range ||
      end->second > ir::longest_ragged_range)
    return;
  index.range = Interval{static_cast<std::int64_t>(first->first),
                         static_cast<std::int64_t>(std::max<Int128>(end->second - first->first, 0))};
  index.is_enclosed = true;
}

// Subscripts in the index alone are checked here, once for the whole range.
RaggedRange Evaluator::ragged_range(std::size_t id) {
  const IndexRange& index = analysis_.indices[id];
  const Node& bounds = *index.given;
  if (!bounds.is(Node::Kind::range))
    analysis_.fail(ErrorKind::shape, {bounds.place},
                   "the axis must be fixed: a number, an integer scalar or the axis's name");
  std::pair<std::size_t, ir::Exprs> key{id, {}};
  for (const std::size_t other : index.depends) key.second.push_back(bound_position(other, bounds.place));
  if (const auto known = ragged_ranges_.find(key); known != ragged_ranges_.end() && !holds_local(bounds))
    return known->second;

  const Expr first = integer(bounds.children[0], std::nullopt), end = integer(bounds.children[1], std::nullopt);
  const Expr zero = graph_.integer(0), is_empty = graph_.le(end, first);
  const ir::Range whole = ir::full_range(ir::Type::int64);
  const bool may_wrap =
      !ir::Range{end->range.low - first->range.high, end->range.high - first->range.low}.within(whole.low, whole.high);
  ir::Linear difference = ir::linear_form(end);
  difference.add(ir::linear_form(first), -1);
  Expr length = may_wrap ? graph_.where(is_empty, zero, graph_.sub(end, first)) : ir::build(graph_, difference);
  Int128 most = std::max<Int128>(greatest_gap(first, end), 0);

  const Interval range = *index.range;
  const Expr lowest = graph_.size(range.first), highest = graph_.size(range.first + range.extent);
  Expr start = first;
  if (index.limits_start != nullptr) {
    if (first->range.low < range.first) {
      length = require(graph_.either(is_empty, graph_.le(lowest, first)), length, first,
                       leaves_axis(index, *index.limits_start, false), index.limits_start->place);
    }
    if (end->range.high > highest->integer()) {
      length = require(graph_.either(is_empty, graph_.le(end, highest)), length, end,
                       leaves_axis(index, *index.limits_end, true), index.limits_end->place);
    }
    if (first->range.low < range.first) start = graph_.prim(Prim::max, {start, lowest});
    if (first->range.high > highest->integer()) start = graph_.prim(Prim::min, {start, highest});
  }
  if (index.is_enclosed) most = std::min<Int128>(most, range.extent);
  if (most > ir::longest_ragged_range) {
    most = ir::longest_ragged_range;
    const ir::CheckSite site{ErrorKind::bounds, [name = index.name](std::int64_t count) {
                               return fmt::format("the range of {} holds {} points, and the limit is {}", name,
                                                  static_cast<std::uint64_t>(count), ir::longest_ragged_range);
                             }};
    const Expr fits =
        graph_.le(graph_.cast(length, ir::Type::uint64), graph_.integer(ir::longest_ragged_range, ir::Type::uint64));
    length = require(graph_.either(is_empty, fits), length, length, site, bounds.place);
  }
  if (length->range.high > most)
    length = graph_.prim(Prim::min, {length, graph_.size(static_cast<std::int64_t>(most))});
  if (length->range.low < -ir::longest_ragged_range) length = graph_.prim(Prim::max, {length, zero});
  return ragged_ranges_[key] = {graph_.sub(start, lowest), graph_.sub(end, lowest), length};
}

Points Evaluator::open_indices(const IndexIds& ids, unsigned level) {
  std::erase_if(open_ranges_, [&](const auto& open) { return open.first->level >= level; });
  Points points;
  for (const std::size_t id : ids) {
    const std::size_t axis = points.domain.size();
    if (!analysis_.indices[id].is_ragged) {
      const std::int64_t extent = points.domain.emplace_back(analysis_.range(id).extent);
      points.extents.push_back(graph_.size(extent));
      bind(id, extent == 1 && level != 0 ? graph_.integer(0) : graph_.index(level, axis, extent));
      perhaps_unreached_ = perhaps_unreached_ || extent == 0;
      continue;
    }
    const auto [start, end, length] = ragged_range(id);
    const Expr index = graph_.index(level, axis, points.domain.emplace_back(ir::most_trips(length)));
    points.extents.push_back(length);
    open_ranges_.emplace_back(index, length);
    bind(id, graph_.add(index, start));
    perhaps_unreached_ = true;
    const Expr inside = graph_.lt(index, length);
    if (inside == graph_.boolean(true)) continue;
    points.mask = points.mask != nullptr ? graph_.if_(points.mask, inside, graph_.boolean(false)) : inside;
  }
  return points;
}

Loops::Loops(Evaluator& evaluator, const IndexIds& ids)
    : evaluator_(evaluator),
      ids_(evaluator.analysis_.in_dependency_order(ids)),
      unreached_(evaluator.perhaps_unreached_, evaluator.perhaps_unreached_),
      open_ranges_(evaluator.open_ranges_, evaluator.open_ranges_),
      masks_(evaluator.masks_, evaluator.masks_) {
  const auto is_ragged = [&](std::size_t id) { return evaluator.analysis_.indices[id].is_ragged; };
  auto first = ids_.begin();
  do {
    const auto end = first != ids_.end() && is_ragged(*first) ? first + 1 : std::find_if(first, ids_.end(), is_ragged);
    const bool may_tile = first != end && is_ragged(*first);
    const std::optional<RaggedRange> masked = may_tile ? evaluator.range_for_tiles(*first) : std::nullopt;
    const unsigned level = binders_.emplace_back().level();
    if (masked) {
      const std::int64_t extent = evaluator.analysis_.range(*first).extent;
      const Expr index = evaluator.graph_.index(level, 0, extent), mask = evaluator.mask_of(*masked, index);
      evaluator.open_indices({}, level);
      evaluator.bind(*first, index);
      evaluator.masks_[*first] = mask;
      evaluator.perhaps_unreached_ = true;
      loops_.push_back({{evaluator.graph_.size(extent)}, {masked->length}, mask});
    } else {
      if (may_tile) evaluator.masks_.erase(*first);
      const ir::Exprs extents = evaluator.open_indices({first, end}, level).extents;
      loops_.push_back({extents, extents});
    }
    first = end;
  } while (first != ids_.end());
}

Loops::~Loops() {
  for (const std::size_t id : ids_) evaluator_.positions_.erase(id);
  while (!binders_.empty()) binders_.pop_back();
}

ir::Exprs Loops::fold(const ir::Monoid& monoid, ir::Exprs term) const {
  ir::Graph& graph = evaluator_.graph_;
  for (std::size_t k = loops_.size(); k-- > 0;) {
    const auto& [extents, lengths, mask] = loops_[k];
    // A term of -Inf weighs nothing in a logsumexp, whatever its other part is.
    const std::size_t masked = monoid.traits.reducer == ir::Reducer::logsumexp ? 1 : term.size();
    for (std::size_t part = 0; mask != nullptr && part < masked; ++part)
      term[part] = graph.if_(mask, term[part], monoid.identity->operands[part]);
    const unsigned level = binders_[k].level();
    if (!extents.empty())
      term =
          graph.parts(graph.fold(level == monoid.level ? monoid : ir::at_level(graph, monoid, level), extents, term));
  }
  return term;
}

Expr Loops::count() const {
  ir::Graph& graph = evaluator_.graph_;
  Expr count = graph.integer(1);
  for (std::size_t k = loops_.size(); k-- > 0;) {
    const auto& [extents, lengths, mask] = loops_[k];
    const unsigned level = binders_[k].level();
    if (!count->uses_level(level)) {
      for (const Expr length : lengths) count = graph.mul(count, graph.prim(Prim::max, {length, graph.integer(0)}));
      continue;
    }
    if (mask != nullptr) count = graph.if_(mask, count, graph.integer(0));
    count = graph.get(
        graph.fold(ir::primitive_monoid(graph, Prim::add, {&count->type, 1}, level), extents, {&count, 1}), 0);
  }
  return count;
}

}  // namespace ricci::notation
