#include "frontend/notation/analysis.hpp"

#include <algorithm>
#include <limits>

namespace ricci::notation {

std::string to_string(const Interval& interval) { return fmt::format("{}:{}", interval.first, interval.last() + 1); }

std::vector<std::int64_t> Analysis::extents(const IndexIds& ids) const {
  std::vector<std::int64_t> all;
  for (const std::size_t id : ids) all.push_back(range(id).extent);
  return all;
}

std::int64_t Analysis::volume(const IndexIds& ids) const {
  constexpr std::int64_t most = std::numeric_limits<std::int64_t>::max();
  const std::int64_t points = ir::volume(extents(ids));
  if (points < most || any_ragged(ids)) return points;
  double count = 1;
  for (const std::size_t id : ids) count *= static_cast<double>(range(id).extent);
  fail(ErrorKind::limit, {indices[ids.back()].place}, "these ranges hold {:.3g} points, and the limit is {}", count,
       most - 1);
}

void Analysis::add_free_indices(const Node& node, IndexIds& ids) const {
  if (node.is(Node::Kind::index) || node.is(Node::Kind::ellipsis)) {
    for (const std::size_t id : expansion[node.id]) {
      if (!holds(ids, id)) ids.push_back(id);
    }
  }
  const bool picks_by_binders = node.is(Node::Kind::pick) && node.children.size() == 1;
  for (const Node& child : picks_by_binders ? node.children[0].children : node.children) add_free_indices(child, ids);
  if (!node.is(Node::Kind::reduction)) return;
  for (const std::size_t bound : binders_of(node)) std::erase(ids, bound);
}

bool Analysis::any_ragged(const IndexIds& ids) const {
  return std::ranges::any_of(ids, [&](std::size_t id) { return indices[id].is_ragged; });
}

IndexIds Analysis::with_dependencies(const IndexIds& ids) const {
  IndexIds all;
  const auto add = [&](const auto& self, std::size_t id) -> void {
    if (holds(all, id)) return;
    for (const std::size_t earlier : indices[id].depends) self(self, earlier);
    all.push_back(id);
  };
  for (const std::size_t id : ids) add(add, id);
  return all;
}

IndexIds Analysis::in_dependency_order(const IndexIds& ids) const {
  IndexIds all = with_dependencies(ids);
  std::erase_if(all, [&](std::size_t id) { return !holds(ids, id); });
  return all;
}

bool Analysis::has_span(const Affine& form) const {
  return std::ranges::all_of(
      form.indices, [&](const auto& term) { return !indices[term.atom].is_ragged || indices[term.atom].is_enclosed; });
}

IndexIds Analysis::binders_of(const Node& reduction) const {
  IndexIds ids;
  for (const Node& binder : std::span(reduction.children).subspan(1))
    ids.insert(ids.end(), expansion[binder.id].begin(), expansion[binder.id].end());
  return ids;
}

IndexIds Analysis::indices_of(const Subscript& subscript) const {
  return indices_of(Question{&subscript, subscript.affine ? &*subscript.affine : nullptr, subscript.node});
}

IndexIds Analysis::indices_of(const Question& question) const {
  IndexIds ids;
  if (question.affine == nullptr) {
    add_free_indices(*question.node, ids);
    return ids;
  }
  for (const auto& term : question.affine->indices) ids.push_back(term.atom);
  for (const auto& term : question.affine->offsets) add_free_indices(*term.atom, ids);
  return ids;
}

std::pair<Int128, Int128> Analysis::span(const Affine& form) const {
  // Far outside every axis, and yet safe to add up.
  constexpr Int128 far = Int128{1} << 100;
  const auto held = [](Int128 value) { return value > far ? far : value < -far ? -far : value; };
  Int128 low = form.constant, high = form.constant;
  for (const auto& [id, coefficient] : form.indices) {
    const Int128 at_first = held(Int128{coefficient} * range(id).first), at_last = held(coefficient * range(id).last());
    low += coefficient > 0 ? at_first : at_last;
    high += coefficient > 0 ? at_last : at_first;
  }
  return {low, high};
}

void Analysis::unknown_name(const Node& node, std::string_view what, std::vector<std::string> others) const {
  std::vector<std::string> known = symbols.value_names();
  known.insert(known.end(), others.begin(), others.end());
  if (&node == &statement.left) {
    fail(ErrorKind::name, {node.place}, "there is no array {} to update: pass it, or make it with :={}", node.name,
         suggestion(node.name, known));
  }
  std::string hint = suggestion(node.name, known);
  if (constexpr std::size_t most_listed = 8; hint.empty() && known.size() != others.size()) {
    known.resize(std::min(known.size() - others.size(), most_listed + 1));
    if (known.size() > most_listed) known.back() = "…";
    hint = "; the arguments and results so far are " + joined(known);
  }
  fail(ErrorKind::name, {node.place}, "unknown {} {}{}", what, node.name, hint);
}

const Variable& Analysis::require_array(const Node& node) const {
  const Variable* variable = symbols.use(node.name);
  if (variable == nullptr) unknown_name(node, "array");
  if (variable->kind == Variable::Kind::function) {
    fail(ErrorKind::type, {node.place}, "{0} is a function, not an array: call it as {0}(…)", node.name);
  }
  if (variable->kind != Variable::Kind::list) return *variable;
  if (variable->arrays.empty())
    fail(ErrorKind::shape, {node.place}, "the list {} is empty, so it has no shape", node.name);
  const Array& first = variable->arrays[0];
  for (const Array& member : variable->arrays) {
    if (member.shape() == first.shape() && member.origin() == first.origin()) continue;
    const bool by_shape = member.shape() != first.shape();
    fail(ErrorKind::shape, {node.place},
         "the arrays of a list must be alike, but {0}[0] has the {1} {2} and {0}[{3}] has {4}", node.name,
         by_shape ? "shape" : "origin", ricci::to_string(by_shape ? first.shape() : first.origin()), &member - &first,
         ricci::to_string(by_shape ? member.shape() : member.origin()));
  }
  return *variable;
}

}  // namespace ricci::notation
