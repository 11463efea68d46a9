// The terms of a vector operator are evaluated where they stand, so that they see locals and enclosing binders, and
// are then moved to a domain of their own.
#include "frontend/notation/vectors.hpp"

#include <algorithm>
#include <cmath>

#include "frontend/notation/limits.hpp"
#include "frontend/notation/order.hpp"
#include "frontend/trace/numbers.hpp"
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

// The indices of the levels below `level` that are free in `roots`, outermost first.
Exprs enclosing_indices(ir::ExprSpan roots, unsigned level) {
  Exprs leaves;
  for (unsigned outer = 0; outer < level; ++outer) {
    for (const Expr node : ir::postorder(roots, [&](Expr part) { return part->uses_level(outer); })) {
      if (node->op == ir::Op::index) leaves.push_back(node);
    }
  }
  std::ranges::sort(leaves, {}, [](Expr leaf) { return std::pair(leaf->level, leaf->position); });
  return leaves;
}

std::int64_t extent_of_index(Expr index) { return static_cast<std::int64_t>(index->bits); }

// Puts `images` for `indices`, which are in order of level. No image may use a later index's level.
Exprs with_indices_replaced(ir::Graph& graph, Exprs roots, ir::ExprSpan indices, ir::ExprSpan images) {
  for (std::size_t k = 0; k < indices.size();) {
    ir::Binding binding{indices[k]->level};
    for (; k < indices.size() && indices[k]->level == binding.level; ++k) {
      binding.indices.resize(indices[k]->position + 1);
      binding.indices.back() = images[k];
    }
    roots = ir::substitute(graph, roots, binding);
  }
  return roots;
}

// Whether any point that has these values of the indices `rows` meets the condition.
Expr holds_somewhere(ir::Graph& graph, Expr condition, const Exprs& rows, unsigned level) {
  Exprs others = enclosing_indices({&condition, 1}, level), images, extents;
  std::erase_if(others, [&](Expr index) { return std::ranges::count(rows, index) > 0; });
  if (others.empty()) return condition;
  for (const Expr index : others) {
    images.push_back(graph.index(level, images.size(), extent_of_index(index)));
    extents.push_back(graph.size(extent_of_index(index)));
  }
  const ir::Monoid any = ir::primitive_monoid(graph, ir::Prim::bit_or, {&condition->type, 1}, level);
  return graph.get(graph.fold(any, extents, with_indices_replaced(graph, {condition}, others, images)), 0);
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
  if (analysis_.any_ragged(binders) || !open_ranges_.empty())
    analysis_.fail(ErrorKind::limit, {place}, "{} does not take a range that depends on indices", name);
  const std::int64_t length = analysis_.volume(binders);
  const Setting outer_positions(positions_, positions_);
  const Setting unreached(perhaps_unreached_, perhaps_unreached_ || length == 0);
  std::optional<trace::Binder> binder;
  at(place, [&] { binder.emplace(); });
  const unsigned level = binder->level();
  for (std::size_t k = 0; k < binders.size(); ++k)
    bind(binders[k], graph_.index(level, k, analysis_.range(binders[k]).extent));

  Exprs nodes;
  std::vector<trace::ValueType> types;
  for (const Node& each : terms) {
    const Value evaluated = reducing != nullptr ? term(each, *reducing) : value(each);
    trace::flatten(evaluated, types.emplace_back(trace::type_of(evaluated)), nodes);
  }
  Vectors made{.name = name, .folded = binders.size(), .row = enclosing_indices(nodes, level)};

  // A row that only an untaken arm reads raises no error, and its terms get no gradient.
  const bool may_fail = !std::ranges::all_of(nodes, &ir::Node::speculatable);
  Expr reached = graph_.boolean(true);
  for (const auto& [condition, truth] : guards_) {
    const Expr met = at(place, [&] { return trace::condition_of(condition); });
    reached = graph_.if_(reached, truth ? met : graph_.negation(met), graph_.boolean(false));
  }
  if (const Expr anywhere = holds_somewhere(graph_, reached, made.row, level); may_fail || anywhere == reached) {
    for (Expr& part : nodes) part = graph_.if_(anywhere, part, graph_.integer(0, part->type));
  }
  nodes.insert(nodes.end(), {position_among(binders, place), rank_among(binders)});

  for (const Expr index : made.row) made.domain.push_back(extent_of_index(index));
  for (const std::int64_t extent : analysis_.extents(binders)) made.domain.push_back(extent);
  if (ir::volume(made.domain) == 0) {
    // No element can be read, so only its type matters.
    made.domain = {1};
    made.folded = 1;
    made.row.clear();
    for (Expr& part : nodes) part = graph_.integer(0, part->type);
  } else {
    if (made.domain.size() > max_indices)
      analysis_.fail(ErrorKind::limit, {place}, "{} uses over {} indices, the limit", name, max_indices);
    const Exprs images = graph_.indices(0, made.domain);
    nodes = with_indices_replaced(graph_, std::move(nodes), made.row, images);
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
  if (rank != nullptr && analysis_.any_ragged(binders))
    analysis_.fail(ErrorKind::limit, {node.place}, "{} does not take a range that depends on indices", node.name);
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

Value Evaluator::stored_element(const Node& node, const VectorOperator& op, const Reducing* reducing, Expr rank) {
  const std::size_t kernels = context_.program.kernels.size();
  Vectors made = vectors(node.name, node.place, terms_of(node), analysis_.binders_of(node), reducing);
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
  if (node.children.size() == 1) {
    if (op->element == nullptr) return softmax(vector, *how, nullptr);
    return stored_element(vector, *op, reducing, position_among(analysis_.binders_of(vector), node.place));
  }
  const std::vector<Subscript>& subscripts = analysis_.accesses.at(&node).subscripts;
  const Expr rank = position(subscripts[0]);
  const Value element =
      op->element == nullptr ? softmax(vector, *how, rank) : stored_element(vector, *op, reducing, rank);
  return padded(element, subscripts, {&rank, 1}, node.place);
}

}  // namespace ricci::notation
