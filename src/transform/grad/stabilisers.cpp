#include "transform/grad/stabilisers.hpp"

#include <algorithm>
#include <unordered_map>

#include "ir/callee.hpp"
#include "ir/rewrite.hpp"

namespace ricci::transform::grad {
namespace {

using ir::Op;
using ir::Prim;

/// What happens to a value when δ is added to the candidate's element at `element`: it gains `times × δ`, or is
/// multiplied by `exp(times × δ)`.
struct Effect {
  enum class Kind : std::uint8_t { none, shift, scale, unknown };
  Kind kind = Kind::none;
  std::int64_t times = 0;
  Exprs element{};

  friend bool operator==(const Effect&, const Effect&) = default;
};
using Kind = Effect::Kind;
using Effects = std::map<std::uint32_t, Effect>;

Effect combined(Kind kind, const Effect& a, const Effect& b, int sign) {
  const auto fits = [&](const Effect& effect) {
    return effect.kind == Kind::none || (effect.kind == kind && std::abs(effect.times) < 1024);
  };
  if (!fits(a) || !fits(b) || (a.kind == b.kind && a.element != b.element)) return {Kind::unknown};
  const std::int64_t times = a.times + sign * b.times;
  return times == 0 ? Effect() : Effect{kind, times, a.kind == kind ? a.element : b.element};
}

Effect converted(Effect effect, Kind from, Kind to) {
  effect.kind = effect.kind == from ? to : Kind::unknown;
  return effect;
}

Effect effect_on(Expr node, const std::vector<Effect>& given) {
  const auto is_fixed = [](const Effect& effect) { return effect.kind == Kind::none; };
  if (std::all_of(given.begin(), given.end(), is_fixed)) return {};
  const Effect& a = given.front();
  if (node->op == Op::get || (node->op == Op::tuple && given.size() == 1)) return a;
  if (node->op == Op::cast && ir::is_float(node->type)) return a;
  if (node->is(Prim::add) || node->is(Prim::sub)) {
    return a.kind == Kind::scale && a == given[1] ? a
                                                  : combined(Kind::shift, a, given[1], node->is(Prim::add) ? 1 : -1);
  }
  if (node->is(Prim::mul) || node->is(Prim::div))
    return combined(Kind::scale, a, given[1], node->is(Prim::mul) ? 1 : -1);
  if (node->op == Op::call && given.size() == 1) {
    if (node->callee->name() == "exp") return converted(a, Kind::shift, Kind::scale);
    if (node->callee->name() == "log") return converted(a, Kind::scale, Kind::shift);
  }
  if (node->op == Op::fold && node->traits.reducer == ir::Reducer::sum && a.kind == Kind::scale) {
    const auto varies = [&](Expr subscript) { return subscript->uses_level(node->level); };
    if (std::none_of(a.element.begin(), a.element.end(), varies)) return a;
  }
  return {Kind::unknown};
}

/// The one assignment of a kernel that sets each element of a buffer from its own indices, or null.
const ir::Assignment* definition(ir::Graph& graph, const ir::Kernel& kernel) {
  const auto* const write = std::get_if<ir::Write>(&kernel.sink);
  if (write == nullptr || write->assignments.size() != 1) return nullptr;
  const ir::Assignment& only = write->assignments.front();
  const bool whole =
      only.mask == nullptr && only.buffer->shape == kernel.domain && only.subscripts == graph.indices(0, kernel.domain);
  return whole ? &only : nullptr;
}

Effect effect_on(ir::Graph& graph, Expr value, const Effects& slots) {
  std::unordered_map<Expr, Effect> effects;
  for (const Expr node : ir::postorder({&value, 1})) {
    std::vector<Effect> given;
    for (const Expr operand : node->operands) given.push_back(effects.at(operand));
    Effect& effect = effects[node] = effect_on(node, given);
    if (node->op != Op::load || effect.kind != Kind::none || !slots.contains(node->buffer->slot)) continue;
    effect = slots.at(node->buffer->slot);
    effect.element = ir::substitute(graph, effect.element, {0, {node->subscripts().begin(), node->subscripts().end()}});
  }
  return effects.at(value);
}

class Search {
 public:
  Search(ir::Graph& graph, const std::vector<Run>& runs) : graph_(graph) {
    for (const Run& run : runs) {
      for (const ir::Kernel& kernel : run.kernels) {
        for (const ir::Buffer* buffer : ir::buffers_read(kernel)) readers_[buffer->slot].insert(definitions.size());
        for (const ir::Buffer* buffer : ir::buffers_written(kernel)) ++writers_[buffer->slot];
        definitions.push_back(run.steps ? nullptr : definition(graph, kernel));
      }
    }
    for (const ir::Assignment*& written : definitions) {
      if (written != nullptr && writers_[written->buffer->slot] != 1) written = nullptr;
    }
  }

  bool cancels(const ir::Assignment& candidate, const std::set<std::uint32_t>& results) {
    Effects effects{{candidate.buffer->slot, {Kind::shift, 1, candidate.subscripts}}};
    for (std::set<std::size_t> affected = readers_[candidate.buffer->slot]; !affected.empty();) {
      const ir::Assignment* const written = definitions[affected.extract(affected.begin()).value()];
      const Effect effect = written != nullptr ? effect_on(graph_, written->value, effects) : Effect{Kind::unknown};
      if (effect.kind == Kind::unknown) return false;
      if (effect.kind == Kind::none) continue;
      effects[written->buffer->slot] = effect;
      affected.insert(readers_[written->buffer->slot].begin(), readers_[written->buffer->slot].end());
    }
    return std::none_of(results.begin(), results.end(), [&](std::uint32_t slot) { return effects.contains(slot); });
  }

  /// For each kernel, the assignment by which it alone writes a whole slot; or null.
  std::vector<const ir::Assignment*> definitions;

 private:
  ir::Graph& graph_;
  std::map<std::uint32_t, std::set<std::size_t>> readers_;
  std::map<std::uint32_t, int> writers_;
};

}  // namespace

std::set<std::uint32_t> find_stabilisers(ir::Graph& graph, const std::vector<Run>& runs,
                                         const std::set<std::uint32_t>& results) {
  Search search(graph, runs);
  std::set<std::uint32_t> found;
  for (const ir::Assignment* written : search.definitions) {
    if (written == nullptr || written->value->op != Op::get || written->value->operands[0]->op != Op::fold) continue;
    const ir::Reducer reducer = written->value->operands[0]->traits.reducer;
    if ((reducer == ir::Reducer::min || reducer == ir::Reducer::max) && search.cancels(*written, results))
      found.insert(written->buffer->slot);
  }
  return found;
}

}  // namespace ricci::transform::grad
