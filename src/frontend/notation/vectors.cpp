// The terms of a vector operator are evaluated where they stand, so that they see locals and enclosing binders, and
// are then moved to a domain of their own.
#include "frontend/notation/vectors.hpp"

#include <algorithm>
#include <cmath>

#include "frontend/notation/limits.hpp"
#include "frontend/notation/order.hpp"
#include "frontend/trace/numbers.hpp"
#include "ir/free_indices.hpp"
#include "ir/order.hpp"
#include "ir/rewrite.hpp"

namespace ricci::notation {
namespace {

using ir::Expr;
using ir::Exprs;
using trace::Setting;

constexpr VectorOperator vector_operators[] = {
    {"softmax", "logsumexp", false, nullptr},
    {"logsoftmax", "logsumexp", false, nullptr},
    {"sort", "", false, sorted_term},
    {"argsort", "", true, sorted_label},
    {"cumsum", "sum", false, running_reduction},
    {"cumprod", "prod", false, running_reduction},
    {"cummin", "min", false, running_reduction},
    {"cummax", "max", false, running_reduction},
    {"cumlogsumexp", "logsumexp", false, running_reduction},
};

std::int64_t extent_of_index(Expr index) { return static_cast<std::int64_t>(index->bits); }

// Whether any point that has these values of the indices `rows` meets the condition.
Expr holds_somewhere(ir::Graph& graph, Expr condition, const Exprs& rows, unsigned level) {
  Exprs others = ir::free_indices({&condition, 1}, level), images, extents;
  std::erase_if(others, [&](Expr index) { return std::ranges::count(rows, index) > 0; });
  if (others.empty()) return condition;
  for (const Expr index : others) {
    images.push_back(graph.index(level, images.size(), extent_of_index(index)));
    extents.push_back(graph.size(extent_of_index(index)));
  }
  const ir::Monoid any = ir::primitive_monoid(graph, ir::Prim::bit_or, {&condition->type, 1}, level);
  return graph.get(graph.fold(any, extents, ir::replace_indices(graph, {condition}, others, images)), 0);
}

std::span<const Node> terms_of(const Node& reduction) {
  const Node& body = reduction.children[0];
  return body.is(Node::Kind::terms) ? std::span(body.children) : std::span(&body, 1);
}

}  // namespace

const VectorOperator* find_vector_operator(std::string_view name) {
  const auto* found = std::ranges::find(vector_operators, name, &VectorOperator::name);
  return found == std::end(vector_operators) || trace::find_reducer(name) ? nullptr : found;
}

std::vector<std::string> vector_operator_names() {
  std::vector<std::string> names;
  for (const VectorOperator& known : vector_operators) names.emplace_back(known.name);
  return names;
}

Expr Evaluator::position_among(const IndexIds& ids, Place place) const {
  Expr position = graph_.integer(0);
  for (const std::size_t id : ids)
    position = graph_.add(graph_.mul(position, graph_.size(analysis_.range(id).extent)), bound_position(id, place));
  return position;
}

Vectors Evaluator::vectors(std::string_view name, Place place, std::span<const Node> terms, const IndexIds& binders,
                           const Reducing* reducing) {
  const std::int64_t length = analysis_.volume(binders);
  const Setting outer_positions(positions_, positions_);
  const Setting unreached(perhaps_unreached_, perhaps_unreached_ || length == 0);
  std::optional<trace::Binder> binder;
  at(place, [&] { binder.emplace(); });
  const unsigned level = binder->level();
  const Setting open(open_ranges_, open_ranges_);
  const Setting masks(masks_, masks_);
  for (const std::size_t id : binders) masks_.erase(id);
  const Points own = open_indices(analysis_.in_dependency_order(binders), level);

  Exprs nodes;
  std::vector<trace::ValueType> types;
  for (const Node& each : terms) {
    const Value evaluated = reducing != nullptr ? term(each, *reducing) : value(each);
    trace::flatten(evaluated, types.emplace_back(trace::type_of(evaluated)), nodes);
  }
  Exprs roots = nodes;
  roots.insert(roots.end(), own.extents.begin(), own.extents.end());
  roots.push_back(rank_among(binders));
  Vectors made{.name = name, .folded = binders.size(), .row = rows_of(roots, level)};

  // A row that only an untaken arm reads raises no error, and its terms get no gradient.
  const bool may_fail = !std::ranges::all_of(nodes, &ir::Node::speculatable);
  Expr reached = graph_.boolean(true);
  for (const auto& [index, its_length] : open_ranges_) {
    if (!guards_.empty() && index->level < level)
      reached = graph_.if_(reached, graph_.lt(index, its_length), graph_.boolean(false));
  }
  for (const auto& [condition, truth] : guards_) {
    const Expr met = at(place, [&guard = condition] { return trace::condition_of(guard); });
    reached = graph_.if_(reached, truth ? met : graph_.negation(met), graph_.boolean(false));
  }
  const Expr anywhere = holds_somewhere(graph_, reached, made.row, level);
  if (may_fail || anywhere == reached) {
    for (Expr& part : nodes) part = graph_.if_(anywhere, part, graph_.integer(0, part->type));
  }
  nodes.insert(nodes.end(), {position_among(binders, place), rank_among(binders)});

  for (const Expr index : made.row) made.domain.push_back(extent_of_index(index));
  made.domain.insert(made.domain.end(), own.domain.begin(), own.domain.end());
  if (ir::volume(made.domain) == 0) {
    // No element can be read, so only its type matters.
    made.domain = {1};
    made.folded = 1;
    made.row.clear();
    for (Expr& part : nodes) part = graph_.integer(0, part->type);
  } else if (analysis_.any_ragged(binders) ||
             std::ranges::any_of(made.row, [&](Expr row) { return open_length(row) != nullptr; })) {
    nodes = lay_end_to_end(made, std::move(nodes), graph_.indices(level, own.domain), anywhere, place);
  } else {
    if (made.domain.size() > max_indices)
      analysis_.fail(ErrorKind::limit, {place}, "{} uses over {} indices, the limit", name, max_indices);
    const Exprs images = graph_.indices(0, made.domain);
    nodes = ir::replace_indices(graph_, std::move(nodes), made.row, images);
    nodes = ir::substitute(graph_, nodes, {level, Exprs(images.begin() + std::ssize(made.row), images.end())});
    made.length = length;
  }
  ir::ExprSpan rest = nodes;
  for (const trace::ValueType& type : types) {
    made.terms.push_back(trace::wrap(type, rest.first(trace::node_types(type).size())));
    rest = rest.subspan(trace::node_types(type).size());
  }
  made.position = rest[0];
  made.label = rest[1];
  made.ranks = {0, made.length};
  return made;
}

// Weights are taken from the peak, not from the logsumexp, whose rounding would swamp them where terms are large.
Value Evaluator::softmax(const Node& node, Reducing logsumexp, Expr rank) {
  const Node& body = node.children[0];
  const IndexIds binders = analysis_.binders_of(node);
  Exprs state;
  logsumexp.state = &state;
  const trace::ValueType type = [&] {
    const Setting outer_positions(positions_, positions_);
    for (const std::size_t id : binders) positions_.erase(id);
    const Setting lowest(context_.level, deepest_level_used(node));
    return trace::type_of(fold(logsumexp, binders, [&] { return term(body, logsumexp); }));
  }();
  const Setting outer_positions(positions_, positions_);
  for (std::size_t k = binders.size(); rank != nullptr && k-- > 0;) {
    const Expr extent = graph_.size(analysis_.range(binders[k]).extent);
    bind(binders[k], k == 0 ? rank : graph_.prim(ir::Prim::rem, {rank, extent}));
    rank = graph_.prim(ir::Prim::div, {rank, extent});
  }
  const Setting unreached(perhaps_unreached_, perhaps_unreached_ || any_empty(binders));
  const Value own = term(body, logsumexp);
  return at(node.place, [&] {
    const ir::Type real = state[0]->type;
    const auto number = [&](double value) { return graph_.real(value, real); };
    const auto call = [&](std::string_view name, Expr operand) {
      return trace::node_of(detail::call_library(name, {trace::wrap(operand)}), real);
    };
    // A row of -Inf has no weight, and no derivative may meet its sum.
    const Expr least = number(-HUGE_VAL), is_empty = graph_.eq(state[0], least);
    const Expr others = graph_.where(is_empty, number(0), state[1]);
    Expr score = graph_.cast(trace::flatten(own, type).front(), real);
    // Written as the total's term is, so that tiles find both from one product.
    for (const std::size_t id : binders) score = masks_.contains(id) ? graph_.if_(masks_.at(id), score, least) : score;
    const Expr gap = graph_.sub(score, graph_.where(is_empty, number(HUGE_VAL), state[0]));
    const Expr result = node.name == "softmax"
                            ? graph_.prim(ir::Prim::div, {call("exp", gap), graph_.add(others, number(1))})
                            : graph_.where(graph_.eq(score, least), least, graph_.sub(gap, call("log1p", others)));
    return trace::wrap(type, {&result, 1});
  });
}

Value Evaluator::stored_element(const Node& pick, const VectorOperator& op, const Reducing* reducing, Expr rank) {
  const Node& node = pick.children[0];
  const std::size_t kernels = context_.program.kernels.size();
  Vectors made = vectors(node.name, node.place, terms_of(node), analysis_.binders_of(node), reducing);
  if (rank == nullptr) rank = ragged_rank(pick, made.segments ? made.segments->length : graph_.integer(0));
  if (made.segments) rank = graph_.add(made.segments->start, rank);
  if (made.segments || analysis_.any_ragged(analysis_.binders_of(node)))
    rank = ir::known_below(graph_, rank, made.length);
  made.rank = rank;
  const Int128 first = std::clamp<Int128>(rank->range.low, 0, made.length - 1);
  const Int128 last = std::clamp<Int128>(rank->range.high, first, made.length - 1);
  made.ranks = {static_cast<std::int64_t>(first), static_cast<std::int64_t>(last - first + 1)};
  const Value element = at(node.place, [&] { return op.element(made, reducing, analysis_.symbols); });
  if (only_for_type_) context_.program.kernels.resize(kernels);
  return element;
}

Value Evaluator::pick(const Node& node) {
  const Node& vector = node.children[0];
  const VectorOperator* op = find_vector_operator(vector.name);
  if (op == nullptr)
    analysis_.fail(ErrorKind::name, {node.place}, "{} has been registered as a reducer: parse again", vector.name);
  std::optional<Reducing> how;
  if (!op->reducer.empty()) how = Reducing{trace::find_reducer(op->reducer).value(), vector.name, node.place};
  const Reducing* reducing = how ? &*how : nullptr;
  if (analysis_.any_ragged(analysis_.binders_of(vector))) {
    if (op->element != nullptr) return stored_element(node, *op, reducing, nullptr);
    if (node.children.size() > 1) return ragged_softmax(node, *how);
  }
  if (node.children.size() == 1) {
    if (op->element == nullptr) return softmax(vector, *how, nullptr);
    return stored_element(node, *op, reducing, position_among(analysis_.binders_of(vector), node.place));
  }
  const std::vector<Subscript>& subscripts = analysis_.accesses.at(&node).subscripts;
  const Expr rank = position(subscripts[0]);
  const Value element =
      op->element == nullptr ? softmax(vector, *how, rank) : stored_element(node, *op, reducing, rank);
  return padded(element, subscripts, {&rank, 1}, node.place);
}

}  // namespace ricci::notation
