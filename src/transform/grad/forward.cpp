// Forward mode: each slot that moves gets a slot of tangents, which a twin of each of its writers fills.
#include "ir/callee.hpp"
#include "ir/linear_steps.hpp"
#include "ir/products.hpp"
#include "ir/rewrite.hpp"
#include "ir/tangent.hpp"
#include "ir/zeros.hpp"
#include "transform/grad/recurrences.hpp"
#include "transform/grad/scatters.hpp"
#include "transform/grad/slopes.hpp"
#include "transform/grad/sorts.hpp"
#include "transform/passes.hpp"
#include "transform/scans/linearity.hpp"

namespace ricci::transform {
namespace {

using namespace grad;

class ForwardMode {
 public:
  ForwardMode(ir::Program& program, const std::vector<Run>& runs, std::span<const Seeded> tangents,
              const Activity& activity)
      : program_(program), graph_(*program.graph), activity_(activity), slopes_(program, runs, activity) {
    for (const auto& [variable, seed] : tangents) {
      if (variable.slot) given_[*variable.slot] = seed;
      for (std::size_t part = 0; part < variable.scalars.size(); ++part) scalars_[variable.scalars[part]] = seed[part];
    }
  }

  /// Lets a result's tangents be written straight to where they are wanted. Gives whether they will be.
  bool write_to(std::uint32_t slot, std::uint32_t into) {
    return activity_.ever(slot) && !given_.contains(slot) && slots_.try_emplace(slot, into).second;
  }

  Exprs elements(const Builder& out, std::uint32_t slot) {
    if (given_.contains(slot)) return given_.at(slot);
    return activity_.ever(slot) ? out.elements(tangent_slot(out, slot)) : Exprs();
  }

  /// The twin comes first, since it reads what the kernel may overwrite.
  void add(Builder out, ir::Kernel kernel) {
    out.statements = kernel.statements;
    bool moves = false;
    for (const ir::Buffer* buffer : ir::buffers_written(kernel)) moves = moves || activity_.ever(buffer->slot);
    const auto* const steps = std::get_if<ir::Scan>(&kernel.sink);
    if (moves && steps != nullptr && !spelt_step(*steps).empty()) return add_steps(out, kernel, *steps);
    if (moves) {
      ir::match(
          kernel, [&](ir::Write& write) { out.add({kernel.domain, twin(out, write)}); },
          [&](ir::Scatter& scatter) {
            has_tangent_by_terms(scatter) ? add_by_terms(out, kernel.domain, scatter) : add_tangents(out, scatter);
          },
          [&](ir::Scan& scan) { add_tangents(out, kernel.domain, scan); },
          [](ir::OneOf<ir::Reduce, ir::Select, ir::Sort> auto&) { fail_sink(); });
    }
    out.add(std::move(kernel));
  }

 private:
  std::uint32_t tangent_slot(const Builder& out, std::uint32_t slot) {
    if (!slots_.contains(slot)) slots_[slot] = program_.add_temporary(out.dtype(slot), out.shape(slot));
    return slots_.at(slot);
  }

  const ir::Buffer* tangent_buffer(const Builder& out, const ir::Buffer& buffer) {
    return out.same_part(buffer, tangent_slot(out, buffer.slot));
  }

  Expr seed(const Builder& out, Expr leaf) {
    if (leaf->op == ir::Op::argument) {
      return scalars_.contains(leaf->position) ? graph_.cast(scalars_.at(leaf->position), leaf->type) : nullptr;
    }
    if (leaf->op != ir::Op::load || !activity_.ever(leaf->buffer->slot)) return nullptr;
    const Expr element = elements(out, leaf->buffer->slot)[static_cast<std::size_t>(part_of(*leaf->buffer))];
    const ExprSpan subscripts = leaf->subscripts();
    return graph_.cast(ir::substitute(graph_, element, {0, {subscripts.begin(), subscripts.end()}}), leaf->type);
  }

  // An infinite divisor makes a slope of 0, and an infinite factor makes an infinite slope.
  Expr through_primitive(Expr node, std::size_t k, Expr change, bool is_steep) {
    const ExprSpan x = node->operands;
    if (node->is(ir::Prim::div) && k == 1) change = ir::finite_where(graph_, ir::is_not_finite(graph_, x[1]), change);
    const Expr scaled = slopes_.scale_by_partial(node, k, change, is_steep);
    const bool multiplies = node->is(ir::Prim::mul) || node->is(ir::Prim::mul_rounded);
    return multiplies && slopes_.may_be_infinite(x[1 - k]) ? ir::yielding_to(graph_, change, scaled) : scaled;
  }

  // A function's own rule already lets a tangent of 0 win over its slope.
  Exprs chain_rule(Expr node, Exprs given) {
    Exprs total(node->op == ir::Op::call ? node->parts.size() : 1);
    for (std::size_t k = 0; k < given.size(); ++k) {
      if (given[k] == nullptr) continue;
      const bool is_steep = slopes_.has_steep_tangent(node->operands[k]);
      if (node->op == ir::Op::prim) {
        total[0] = ir::add_tangents(graph_, total[0], through_primitive(node, k, given[k], is_steep));
      } else if (is_steep || slopes_.may_be_infinite(node->operands[k])) {
        const Exprs partials = ir::partials(program_, node, node->operands, k);
        for (std::size_t part = 0; part < partials.size(); ++part) {
          if (partials[part] == nullptr) continue;
          const ir::Type type = adjoint_type(partials[part]->type);
          const Expr slope = graph_.cast(partials[part], type), change = graph_.cast(given[k], type);
          const Expr product =
              graph_.mul(ir::yielding_to(graph_, slope, change), ir::yielding_to(graph_, change, slope));
          total[part] = ir::add_tangents(graph_, total[part], product);
        }
        given[k] = nullptr;
      }
    }
    if (node->op == ir::Op::prim) return {total[0] != nullptr ? slopes_.unless_cancelled(node, total[0]) : nullptr};
    const Exprs rest = std::ranges::any_of(given, std::identity())
                           ? node->callee->tangents(program_, node->operands, given)
                           : Exprs(total.size());
    for (std::size_t part = 0; part < total.size(); ++part) {
      if (total[part] == nullptr) {
        total[part] = rest[part];
        continue;
      }
      if (rest[part] != nullptr) total[part] = graph_.add(total[part], graph_.cast(rest[part], total[part]->type));
      total[part] = graph_.cast(total[part], node->parts[part]);
    }
    return total;
  }

  Exprs tangents_of(const Builder& out, ExprSpan values) {
    Exprs all = ir::tangents(
        program_, values, [&](Expr leaf) { return seed(out, leaf); },
        [&](Expr node, const Exprs& given) { return chain_rule(node, given); });
    for (std::size_t k = 0; k < all.size(); ++k) {
      if (all[k] == nullptr) all[k] = graph_.integer(0, values[k]->type);
    }
    return all;
  }

  ir::Write twin(const Builder& out, const ir::Write& write) {
    ir::Write result;
    Exprs values;
    for (const ir::Assignment& assignment : write.assignments) {
      if (!activity_.ever(assignment.buffer->slot)) continue;
      result.assignments.push_back(
          {tangent_buffer(out, *assignment.buffer), assignment.subscripts, nullptr, assignment.mask});
      values.push_back(assignment.value);
    }
    values = tangents_of(out, values);
    for (std::size_t k = 0; k < values.size(); ++k) result.assignments[k].value = values[k];
    return result;
  }

  // States and their tangents combine together. Only a sum's do so independently.
  void add_tangents(const Builder& out, ir::Scatter& scatter) {
    const Exprs moves = tangents_of(out, scatter.term);
    const ir::MonoidTraits traits = scatter.monoid.traits;
    for (std::size_t k = 0; k < moves.size(); ++k) {
      if (!ir::is_float(moves[k]->type)) continue;
      scatter.term.push_back(moves[k]);
      scatter.targets.push_back(tangent_buffer(out, *scatter.targets[k]));
    }
    scatter.monoid = ir::with_tangents(program_, scatter.monoid, [&](Expr leaf) { return seed(out, leaf); });
    if (traits.reducer == ir::Reducer::sum) scatter.monoid.traits = traits;
  }

  // Here the twin comes last, since it reads the states.
  void add_steps(const Builder& out, const ir::Kernel& kernel, const ir::Scan& scan) {
    const std::uint32_t into = tangent_slot(out, scan.assignments[0].buffer->slot);
    out.add(kernel);
    out.add({kernel.domain,
             tangent_steps(out, kernel.domain, scan, into, [&](ExprSpan values) { return tangents_of(out, values); })});
  }

  // As a linear recurrence, whose gains are kept from overflowing and whose ties fall as in reverse mode.
  void add_linear_tangents(const Builder& out, const Extents& domain, const ir::Scan& scan) {
    const Exprs moves = forward_scan(out, domain, scan, [&](ExprSpan values) { return tangents_of(out, values); });
    for (const ir::Assignment& one : scan.assignments) {
      if (!activity_.ever(one.buffer->slot)) continue;
      const Expr move = moves[one.value->position];
      const Expr value = graph_.cast(move != nullptr ? move : graph_.integer(0), one.buffer->type);
      out.add({domain, ir::Write{{{tangent_buffer(out, *one.buffer), one.subscripts, value}}}});
    }
  }

  void add_tangents(const Builder& out, const Extents& domain, ir::Scan& scan) {
    const ir::MonoidTraits traits = scan.monoid.traits;
    if (ir::composes_float_steps(scan.monoid) || ir::multiplies_gains(scan.monoid) ||
        traits.reducer == ir::Reducer::min || traits.reducer == ir::Reducer::max)
      return add_linear_tangents(out, domain, scan);
    const Exprs moves = tangents_of(out, scan.term);
    const std::vector<ir::Assignment> given = scan.assignments;
    for (std::size_t part = 0; part < moves.size(); ++part) {
      if (!ir::is_float(moves[part]->type)) continue;
      const Expr tangent = graph_.parameter(0, scan.term.size(), moves[part]->type);
      scan.term.push_back(moves[part]);
      for (const ir::Assignment& one : given) {
        if (one.value->position == part)
          scan.assignments.push_back({tangent_buffer(out, *one.buffer), one.subscripts, tangent});
      }
    }
    scan.monoid = ir::with_tangents(program_, scan.monoid, [&](Expr leaf) { return seed(out, leaf); });
    if (traits.reducer == ir::Reducer::sum) scan.monoid.traits = traits;
  }

  // The targets start from the identity, whose tangent is 0. Each gains that of its first winner, or of each factor.
  void add_by_terms(const Builder& out, const Extents& domain, const ir::Scatter& scatter) {
    ir::Scatter twin = scatter;
    twin.term = tangents_of(out, scatter.term);
    if (scatter.monoid.traits.reducer == ir::Reducer::product) {
      const auto total = [&](const ir::Monoid& monoid, ExprSpan term) {
        return group_totals(out, domain, scatter, monoid, term);
      };
      twin.term = ir::times_others(
          graph_, scatter.monoid, twin.term,
          ir::other_factors(graph_, scatter.monoid, scatter.term, static_cast<double>(ir::volume(domain)), total));
    } else {
      Masks masks(graph_);
      twin.mask = share_in_scatter(out, masks, domain, scatter, {{twin.term[0], scatter.mask}}).front().mask;
    }
    twin.monoid = ir::primitive_monoid(graph_, ir::Prim::add, graph_.tuple(twin.term)->parts, 1);
    for (const ir::Buffer*& target : twin.targets) target = tangent_buffer(out, *target);
    out.add({domain, std::move(twin)});
  }

  ir::Program& program_;
  ir::Graph& graph_;
  const Activity& activity_;
  Slopes slopes_;
  std::map<std::uint32_t, Exprs> given_;
  std::map<std::size_t, Expr> scalars_;
  std::map<std::uint32_t, std::uint32_t> slots_;
};

}  // namespace

void forward_mode(ir::Program& program, std::span<const Seeded> tangents, std::span<const Wanted> results) {
  std::vector<Variable> variables;
  for (const Seeded& tangent : tangents) variables.push_back(tangent.variable);
  gather_sorted_points(program);
  std::vector<Run> runs = prepare_for_tangents(program, take_runs(program), variables);
  const Activity activity(runs, variables);
  ForwardMode mode(program, runs, tangents, activity);
  std::vector<Wanted> to_copy;
  for (const Wanted& result : results) {
    if (!mode.write_to(*result.variable.slot, result.into)) to_copy.push_back(result);
  }
  for (Run& run : runs) {
    const Builder out(program, run.kernels);
    for (ir::Kernel& kernel : std::exchange(run.kernels, {})) mode.add(out, std::move(kernel));
  }
  const Builder out(program, runs.emplace_back().kernels);
  for (const Wanted& result : to_copy) out.fill(result.into, mode.elements(out, *result.variable.slot));
  put_runs(program, std::move(runs));
  remove_dead_kernels(program);
}

}  // namespace ricci::transform
