#include "transform/grad/recurrences.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "ir/linear_steps.hpp"
#include "ir/rewrite.hpp"
#include "ir/tangent.hpp"
#include "transform/grad/linear_systems.hpp"
#include "transform/scans/linearity.hpp"

namespace ricci::transform::grad {
namespace {

/// The values at the point that is `distance` further along the row, or `otherwise` where there is none.
Exprs along_row(ir::Graph& graph, const Extents& domain, ExprSpan values, int distance, ExprSpan otherwise) {
  Exprs indices = graph.indices(0, domain);
  const Expr exists = distance > 0 ? graph.lt(indices.back(), graph.size(domain.back() - distance))
                                   : graph.le(graph.integer(-distance), indices.back());
  indices.back() = graph.add(indices.back(), graph.integer(distance));
  Exprs moved = ir::substitute(graph, values, {0, indices});
  for (std::size_t k = 0; k < moved.size(); ++k) moved[k] = choose(graph, exists, moved[k], otherwise[k]);
  return moved;
}

/// The states that the points met, as read from those that the scan stored.
ir::Binding states_met(ir::Graph& graph, const Extents& domain, const ir::Scan& scan) {
  Exprs stored;
  for (const ir::Assignment& one : scan.assignments) stored.push_back(graph.load(one.buffer, one.subscripts));
  return {0, {}, along_row(graph, domain, stored, -1, scan.monoid.identity->operands)};
}

/// How the state after a step moves with the one before. It has no offset yet.
ir::LinearStep slope_of_step(const Builder& out, const ir::Scan& scan, const ir::Binding& met) {
  ir::Graph& graph = out.graph;
  const Exprs step = spelt_step(scan);
  const ir::Type type = step[0]->type;
  const Expr one = graph.real(1, type);
  const Expr restarts = scan.term.back()->type == ir::Type::boolean ? scan.term.back() : graph.boolean(false);
  if (ir::multiplies_gains(scan.monoid)) {
    const ExprSpan gain =
        ExprSpan(scan.term).subspan(step.size(), step.size() * (ir::has_matrix_gain(scan.monoid) ? step.size() : 1));
    return {{gain.begin(), gain.end()}, {}, restarts};
  }
  if (scan.monoid.identity->operands[0]->bits == 0) return {{one}, {}, restarts};
  const Expr state = graph.parameter(0, 0, type);
  const Expr slope = ir::tangents(out.program, step, [&](Expr leaf) { return leaf == state ? one : nullptr; })[0];
  const ArmedGain gain = by_arms(graph, slope != nullptr ? ir::substitute(graph, slope, met) : nullptr);
  return {{gain.value != nullptr ? gain.value : one}, {}, graph.either(restarts, gain.vanishes)};
}

Exprs transposed(ir::Graph& graph, Exprs gain, std::size_t parts) {
  if (gain.size() == 2) gain[1] = graph.prim(ir::Prim::neg, {gain[1]});
  for (std::size_t row = 0; row < parts && gain.size() > parts; ++row) {
    for (std::size_t column = 0; column < row; ++column)
      std::swap(gain[row * parts + column], gain[column * parts + row]);
  }
  return gain;
}

std::size_t part_in_states(Expr load, std::size_t parts) {
  return parts > 1 ? static_cast<std::size_t>(load->subscripts()[0]->integer()) : 0;
}

/// What a step over + and × hands back to the states that it reads from `slot`, given the adjoints of its results as
/// the parameters. It takes the step's operations in reverse, and an arm that is not taken hands back nothing.
Exprs taken_backwards(ir::Graph& graph, ExprSpan step, std::uint32_t slot) {
  struct Owed {
    Expr value, mask;
  };
  std::unordered_map<Expr, std::vector<Owed>> owed;
  const auto total = [&](const std::vector<Owed>& shares, ir::Type type) {
    Expr sum = nullptr;
    for (const Owed& share : shares)
      sum = ir::add_tangents(graph, sum, choose(graph, share.mask, graph.cast(share.value, type), graph.real(0, type)));
    return sum != nullptr ? sum : graph.real(0, type);
  };
  const Exprs nodes = ir::postorder(step);
  for (const Expr node : nodes) {
    const auto moves = [&](Expr operand) { return owed.contains(operand); };
    if (node->op == ir::Op::load ? node->buffer->slot == slot : std::ranges::any_of(node->operands, moves))
      owed.try_emplace(node);
  }
  const auto owe = [&](Expr node, Expr value, Expr mask) {
    if (value != nullptr && owed.contains(node)) owed.at(node).push_back({value, mask});
  };
  for (std::size_t k = 0; k < step.size(); ++k) owe(step[k], graph.parameter(0, k, step[k]->type), graph.boolean(true));
  std::vector<std::vector<Owed>> of_states(step.size());
  for (auto next = nodes.rbegin(); next != nodes.rend(); ++next) {
    const Expr node = *next, choice = node->op == ir::Op::get ? node->operands[0] : node;
    if (!owed.contains(node) || owed.at(node).empty()) continue;
    const std::vector<Owed>& shares = owed.at(node);
    const Expr value = shares.size() == 1 ? graph.cast(shares[0].value, node->type) : total(shares, node->type);
    Expr mask = graph.boolean(false);
    for (const Owed& share : shares) mask = graph.either(mask, share.mask);
    if (node->op == ir::Op::load) {
      of_states[part_in_states(node, step.size())].push_back({value, mask});
    } else if (choice->op == ir::Op::where || choice->op == ir::Op::if_) {
      for (const std::size_t k : {1U, 2U}) {
        const Expr condition = k == 1 ? choice->operands[0] : graph.negation(choice->operands[0]);
        owe(choice == node ? node->operands[k] : graph.get(choice->operands[k], node->position), value,
            choose(graph, mask, condition, graph.boolean(false)));
      }
    } else {
      for (std::size_t k = 0; k < node->operands.size(); ++k) {
        if (!owed.contains(node->operands[k])) continue;
        owe(node->operands[k], node->op == ir::Op::cast ? value : ir::scale_by_partial(graph, node, k, value), mask);
      }
    }
  }
  Exprs adjoints;
  for (const std::vector<Owed>& shares : of_states) adjoints.push_back(total(shares, step[0]->type));
  return adjoints;
}

// Even a plain sum stands for steps here.
ir::Scan scan_of_step(ir::Graph& graph, const ir::LinearStep& step) {
  ir::ScannedSteps steps = ir::over_ring(graph, step);
  steps.monoid.traits = {ir::Reducer::affine};
  return {1, steps.monoid, steps.term, {}};
}

/// Adds the scan, which stores the states that `step` gives, and gives their loads.
Exprs store_steps(const Builder& out, const Extents& domain, ir::Scan scan, ExprSpan step, Direction direction) {
  const auto [shape, subscripts] = placed_like(out.graph, domain, scan.term);
  const ir::Buffer* const states = add_states(out.program, step[0]->type, step.size(), shape);
  Exprs loads;
  for (std::size_t part = 0; part < step.size(); ++part) {
    scan.assignments.push_back({states, at_part(out.graph, subscripts, part, step.size()), step[part]});
    loads.push_back(out.graph.load(states, scan.assignments.back().subscripts));
  }
  add_scan(out, domain, std::move(scan), direction);
  return loads;
}

}  // namespace

void add_with_own_states(const Builder& out, const Extents& domain, ir::Scan scan) {
  const Exprs step = spelt_step(scan);
  ir::Write write{std::exchange(scan.assignments, {})};
  const Exprs states = store_steps(out, domain, std::move(scan), step, Direction::forwards);
  for (ir::Assignment& one : write.assignments)
    one.value = states.at(static_cast<std::size_t>(std::ranges::find(step, one.value) - step.begin()));
  out.add({domain, std::move(write)});
}

// A state's adjoint is its cotangent, and the next state's adjoint times the next step's gain.
ScanStep reverse_steps(const Builder& out, const Extents& domain, const ir::Scan& scan,
                       const Adjoints& of_assignments) {
  ir::Graph& graph = out.graph;
  const ir::Binding met = states_met(graph, domain, scan);
  ir::LinearStep back = slope_of_step(out, scan, met);
  back.gain = transposed(graph, back.gain, of_assignments.size());
  // The last step meets 0, so any finite gain will do.
  Exprs still = back.gain;
  for (Expr& gain : still) gain = gain == graph.real(0, gain->type) ? gain : graph.real(1, gain->type);
  back.gain = along_row(graph, domain, back.gain, 1, still);
  back.restarts = along_row(graph, domain, {&back.restarts, 1}, 1, Exprs{graph.boolean(false)})[0];
  for (const Adjoint& adjoint : of_assignments) {
    back.offset.push_back(adjoint.value != nullptr ? guarded(graph, adjoint.mask, adjoint.value)
                                                   : graph.real(0, scan.term[0]->type));
  }
  const ir::Scan adjoints = scan_of_step(graph, back);
  Exprs step = ir::append(graph, adjoints.monoid, graph.parameters(0, adjoints.monoid.identity->parts), adjoints.term);
  step.resize(back.offset.size());
  ScanStep found{ir::substitute(graph, spelt_step(scan), met), {}};
  if (ir::multiplies_gains(scan.monoid)) {
    const Exprs nothing(step.size(), graph.real(0, step[0]->type));
    step = along_row(graph, domain, taken_backwards(graph, found.state, scan.assignments[0].buffer->slot), 1, nothing);
    for (std::size_t k = 0; k < step.size(); ++k) step[k] = graph.add(back.offset[k], step[k]);
  }
  const bool is_steep = std::ranges::any_of(of_assignments, &Adjoint::is_steep);
  for (const Expr adjoint : store_steps(out, domain, adjoints, step, Direction::backwards))
    found.adjoints.push_back({adjoint, nullptr, is_steep});
  return found;
}

ir::Scan tangent_steps(const Builder& out, const Extents& domain, const ir::Scan& scan, std::uint32_t into,
                       FunctionRef<Exprs(ExprSpan)> tangents_of) {
  ir::Graph& graph = out.graph;
  const ir::Binding met = states_met(graph, domain, scan);
  const Exprs moves = tangents_of(ir::substitute(graph, spelt_step(scan), met));
  const Exprs step = ir::rewrite(graph, moves, [&](Expr node, ExprSpan) -> Expr {
    if (node->op != ir::Op::load || node->buffer->slot != into) return nullptr;
    return graph.parameter(0, part_in_states(node, moves.size()), node->type);
  });
  ir::LinearStep linear = slope_of_step(out, scan, met);
  linear.offset = ir::substitute(graph, step, {0, {}, Exprs(step.size(), graph.real(0, step[0]->type))});
  ir::Scan tangents = scan_of_step(graph, linear);
  for (std::size_t part = 0; part < step.size(); ++part) {
    const ir::Assignment& one = scan.assignments[part];
    tangents.assignments.push_back({out.program.buffer(into), one.subscripts, step[part]});
  }
  return tangents;
}

}  // namespace ricci::transform::grad
