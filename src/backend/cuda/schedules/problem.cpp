#include "backend/cuda/schedules/problem.hpp"

#include <map>
#include <unordered_map>
#include <unordered_set>

#include "backend/cuda/schedules/unroll.hpp"
#include "ir/order.hpp"
#include "ir/queries.hpp"
#include "ir/rewrite.hpp"
#include "ir/stabilised.hpp"
#include "schedule/guards.hpp"

namespace ricci::backend::cuda {
namespace {

using namespace ir;

// Where `mask` does not hold, the values become zeros and are not evaluated.
void guard(Graph& graph, Expr mask, const std::vector<std::span<Expr>>& lists) {
  if (mask == nullptr) return;
  Exprs values, zeros;
  for (const std::span<Expr> list : lists) values.insert(values.end(), list.begin(), list.end());
  if (std::all_of(values.begin(), values.end(), [](Expr value) { return value->speculatable; })) return;
  for (const Expr value : values) zeros.push_back(graph.constant(value->type, 0));
  const Exprs guarded = graph.parts(graph.if_(mask, graph.tuple(values), graph.tuple(zeros)));
  auto next = guarded.begin();
  for (const std::span<Expr> list : lists) {
    for (Expr& value : list) value = *next++;
  }
}

// Whether an assignment needs no fold or load but those that every point makes, as a row's totals beside its results.
bool is_evaluated_anyway(const Kernel& kernel, const Assignment& one) {
  const Exprs sure = unconditional_nodes(kernel);
  const std::unordered_set<Expr> known(sure.begin(), sure.end());
  const Exprs rest =
      postorder(roots_of({&one, 1}), [&](Expr node) { return !node->speculatable && !known.contains(node); });
  return std::ranges::all_of(
      rest, [](Expr node) { return node->op == Op::prim || node->op == Op::cast || node->op == Op::get; });
}

void guard_masked(Graph& graph, Kernel& kernel) {
  match(
      kernel,
      [&](Scatter& scatter) {
        guard(graph, scatter.mask, {scatter.subscripts});
        guard(graph, scatter.mask, {scatter.term});
      },
      [&](Select& select) { guard(graph, select.mask, {select.values}); },
      [&](OneOf<Write, Reduce, Scan, Sort> auto& sink) {
        // The parts of a fold share one branch, or it would run once for each.
        std::map<Expr, std::vector<std::span<Expr>>> with_folds;
        for (Assignment& each : sink.assignments) {
          if (!holds_fold(each.value)) {
            guard(graph, each.mask, {each.subscripts, {&each.value, 1}});
          } else if (each.mask != nullptr && !is_evaluated_anyway(kernel, each)) {
            with_folds[each.mask].emplace_back(each.subscripts);
            with_folds[each.mask].emplace_back(&each.value, 1);
          }
        }
        for (const Assignment& each : sink.assignments) {
          if (const auto group = with_folds.extract(each.mask)) guard(graph, each.mask, group.mapped());
        }
      });
}

bool is_lazy_operand(Expr node, std::size_t k) { return node->binds(k) || (node->op == Op::if_ && k != 0); }

// The nodes that are evaluated whenever the roots are.
std::unordered_set<Expr> certain_nodes(ExprSpan roots) {
  std::unordered_set<Expr> certain(roots.begin(), roots.end());
  for (Exprs pending(roots.begin(), roots.end()); !pending.empty();) {
    const Expr node = pending.back();
    pending.pop_back();
    for (std::size_t k = 0; k < node->operands.size(); ++k) {
      if (!is_lazy_operand(node, k) && certain.insert(node->operands[k]).second) pending.push_back(node->operands[k]);
    }
  }
  return certain;
}

// For a stabilised monoid: `combine`, given that the left state has the greater peak.
void define_rescaling(Generator& generator, Graph& graph, const Monoid& monoid) {
  generator.constant("rescales", monoid.traits.stabilised);
  if (!monoid.traits.stabilised) return;
  const Variable left = generator.record("State", "left", monoid.identity->parts);
  const Variable right = generator.record("State", "right", monoid.identity->parts);
  generator.function(Returns::record("State"), "add_below_peak", {left, right},
                     {rescaled_into(graph, monoid, left.parts, right.parts)});
}

}  // namespace

Problem::Problem(const Program& source, const Kernel& original, const Chip& target, Gpu* device, const Numerics& rules)
    : program(source),
      chip(target),
      gpu(device),
      numerics(rules),
      nest(schedule::make_nest(original)),
      graph(*nest.graph),
      kernel(nest.kernel) {
  largest_constant = schedule::worthwhile_constant(kernel);
  const bool may_share_folds = match(
      kernel, [](const Write&) { return true; },
      [](const OneOf<Reduce, Scan, Scatter, Select, Sort> auto&) { return false; });
  // The folds of a tiled kernel are its scores.
  if (!may_share_folds && !is_tiled(kernel)) kernel = without_short_folds(*this);
  guard_masked(graph, kernel);
  find_axes_and_accesses();
}

Problem::Problem(const Problem& outer, Kernel inner)
    : program(outer.program),
      chip(outer.chip),
      gpu(outer.gpu),
      numerics(outer.numerics),
      nest{outer.nest.graph, std::move(inner)},
      graph(outer.graph),
      kernel(nest.kernel),
      largest_constant(outer.largest_constant) {
  find_axes_and_accesses();
}

void Problem::find_axes_and_accesses() {
  accesses = schedule::accesses(kernel);
  for (std::size_t axis = 0; axis < kernel.domain.size(); ++axis) {
    (axis + folded_axes(kernel) < kernel.domain.size() ? kept : folded).push_back(axis);
  }
}

std::int64_t Problem::points(const Axes& axes) const {
  std::vector<std::int64_t> extents;
  for (const std::size_t axis : axes) extents.push_back(kernel.domain[axis]);
  return volume(extents);
}

Axes joined(std::initializer_list<Axes> groups) {
  Axes all;
  for (const Axes& group : groups) all.insert(all.end(), group.begin(), group.end());
  return all;
}

Axes axes_in(const Axes& axes, std::uint64_t mask) {
  Axes chosen;
  std::copy_if(axes.begin(), axes.end(), std::back_inserter(chosen),
               [&](std::size_t axis) { return mask >> axis & 1U; });
  return chosen;
}

std::optional<std::size_t> fastest_axis(const schedule::Access& access, const Axes& axes) {
  std::optional<std::size_t> fastest;
  for (const std::size_t axis : axes) {
    const std::int64_t stride = std::abs(access.strides[axis]);
    if (stride != 0 && (!fastest || stride <= std::abs(access.strides[*fastest]))) fastest = axis;
  }
  return fastest;
}

const Buffer* as_vector(Graph& graph, const Buffer& buffer) {
  return graph.buffer({buffer.slot, buffer.type, buffer.byte_offset, {0}, {1}});
}

std::vector<Type> types_of(ExprSpan values) {
  std::vector<Type> types;
  for (const Expr value : values) types.push_back(value->type);
  return types;
}

std::int64_t record_bytes(ExprSpan values) {
  std::int64_t bytes = 0, alignment = 1;
  for (const Expr value : values) {
    bytes = round_up(bytes, size_of(value->type)) + size_of(value->type);
    alignment = std::max(alignment, size_of(value->type));
  }
  return round_up(std::max<std::int64_t>(bytes, 1), alignment);
}

bool starts_aligned(const Problem& problem, const schedule::Access& access, std::int64_t bytes) {
  const std::int64_t first = access.buffer->byte_offset + access.offset.constant * size_of(access.buffer->type);
  return problem.program.slots[access.buffer->slot].aligned && first % bytes == 0;
}

void replace_roots(Kernel& kernel, FunctionRef<Exprs(ExprSpan)> change) {
  const Exprs changed = change(roots(std::as_const(kernel)));
  auto next = changed.begin();
  for (Expr* root : roots(kernel)) *root = *next++;
}

bool is_linear(Expr node) {
  return is_integer(node->type) && (node->op == Op::index || node->is(Prim::add) || node->is(Prim::sub) ||
                                    node->is(Prim::neg) || (node->is(Prim::mul) && node->operands[1]->is_constant()));
}

std::vector<Linear> index_sums(ExprSpan roots) {
  std::vector<Linear> sums;
  const auto note = [&](ExprSpan values) {
    for (const Expr value : values) {
      if (is_linear(value)) sums.push_back(linear_form(value));
    }
  };
  note(roots);
  for (const Expr node : postorder(roots)) {
    if (!is_linear(node)) note(node->operands);
  }
  return sums;
}

Exprs separable_parts(ExprSpan roots, FunctionRef<bool(Expr)> wanted) {
  const std::unordered_set<Expr> certain = certain_nodes(roots);
  // Inner binders have parameters of their own, so `contains` cannot tell what depends on a total.
  std::unordered_set<Expr> bound;
  for (const Expr node : postorder(roots)) {
    const bool is_bound =
        (node->op == Op::parameter && node->level == 0) || (node->type == Type::token && node->op != Op::start);
    if (is_bound || node->op == Op::atomic ||
        std::any_of(node->operands.begin(), node->operands.end(),
                    [&](Expr operand) { return bound.contains(operand); })) {
      bound.insert(node);
    }
  }
  Exprs parts;
  postorder(roots, [&](Expr node) {
    const bool separable = node->type < Type::token && node->free_levels <= 1 && !bound.contains(node) &&
                           (node->speculatable || certain.contains(node));
    if (!separable || !wanted(node)) return true;
    parts.push_back(node);
    return false;
  });
  return parts;
}

Staged stage(Generator& generator, std::string_view type, std::string_view name, Exprs values) {
  Variable record = generator.record(type, name, types_of(values));
  return {std::move(values), std::move(record)};
}

Exprs with_staged(Graph& graph, ExprSpan roots, std::span<const Staged> staged) {
  std::unordered_map<Expr, Expr> fields;
  for (const auto& [values, record] : staged) {
    for (std::size_t k = 0; k < values.size(); ++k) fields.emplace(values[k], record.parts[k]);
  }
  return rewrite(graph, roots, [&](Expr node, ExprSpan) {
    const auto found = fields.find(node);
    return found != fields.end() ? found->second : nullptr;
  });
}

double operations_after_staging(Graph& graph, ExprSpan roots, std::initializer_list<ExprSpan> staged) {
  constexpr std::size_t past_any_total = 1 << 15;
  Staged all;
  for (const ExprSpan values : staged) all.values.insert(all.values.end(), values.begin(), values.end());
  all.record.parts = graph.parameters(0, types_of(all.values), past_any_total);
  return schedule::operation_count(with_staged(graph, roots, {&all, 1}));
}

std::vector<Assignment> with_staged(Graph& graph, std::vector<Assignment> assignments, std::span<const Staged> staged) {
  Kernel kernel{{}, Write{std::move(assignments)}};
  replace_roots(kernel, [&](ExprSpan old) { return with_staged(graph, old, staged); });
  return std::get<Write>(kernel.sink).assignments;
}

void define_monoid(Generator& generator, Graph& graph, const Monoid& monoid, std::string_view type,
                   const Variables& tag) {
  const Variable left = generator.record(type, "left", monoid.identity->parts);
  const Variable right = generator.record(type, "right", monoid.identity->parts);
  generator.function(Returns::record(type), "identity", tag, {graph.parts(monoid.identity)});
  generator.function(Returns::record(type), "combine", {left, right},
                     {combine(graph, monoid, left.parts, right.parts)});
  generator.function(Returns::record(type), "append", {left, right}, {append(graph, monoid, left.parts, right.parts)});
}

Expr guard_of(Graph& graph, const Monoid& monoid) {
  if (!schedule::is_guarded(monoid)) return nullptr;
  Monoid in_any_order = monoid;
  in_any_order.append = monoid.combine;
  const Expr guard = append_guard(graph, in_any_order);
  // Where a quick test comes before a closer one, the closer is enough, since a tile shares most of its work.
  if (guard == nullptr || guard->op != Op::if_) return guard;
  const Expr never = graph.boolean(false);
  return guard->operands[1] == never ? guard->operands[2] : guard->operands[2] == never ? guard->operands[1] : guard;
}

void define_guard(Generator& generator, Graph& graph, const Reduce& reduce) {
  const Monoid& monoid = reduce.monoid;
  const Variable left = generator.record("State", "left", monoid.identity->parts);
  const Variable right = generator.record("State", "right", monoid.identity->parts);
  Exprs both = left.parts;
  // The parts that all terms share show which branches are dead, which saves compiling them.
  for (std::size_t k = 0; k < monoid.size(); ++k)
    both.push_back(reduce.term[k]->is_constant() ? reduce.term[k] : right.parts[k]);
  const Expr guard = guard_of(graph, monoid);
  generator.function(Returns::scalar(Type::boolean), "may_change", {left, right},
                     {{guard != nullptr ? substitute(graph, guard, {monoid.level, {}, both}) : graph.boolean(true)}});
  generator.constant("guarded", guard != nullptr);
  if (guard == nullptr) return generator.function(Returns::record("State"), "admit", {left, right}, {left.parts});
  const Expr choice = monoid.combine->operands[0]->operands[0];
  const bool keeps_first = choice->operands[1] == graph.tuple(graph.parameters(monoid.level, monoid.identity->parts));
  generator.function(Returns::record("State"), "admit", {left, right},
                     {substitute(graph, graph.parts(choice->operands[keeps_first ? 2 : 1]), {monoid.level, {}, both})});
}

void define_state(Generator& generator, Graph& graph, const Monoid& monoid) {
  define_monoid(generator, graph, monoid);
  define_rescaling(generator, graph, monoid);
  generator.constant("exact", monoid.traits.exact);
  generator.constant("commutative", monoid.traits.commutative);
}

}  // namespace ricci::backend::cuda
