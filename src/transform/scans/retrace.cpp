// Steps compose only while their numbers are finite. An infinite gain keeps just the sign of a state, and a state that
// overflows never returns, but a scan's partial results know nothing of either. So a scan of steps notes the rows that
// leave the finite numbers, and a second kernel takes those step by step.
#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/linear_steps.hpp"
#include "ir/order.hpp"
#include "ir/rewrite.hpp"
#include "transform/scans/linearity.hpp"
#include "transform/scans/passes.hpp"

namespace ricci::transform {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::ExprSpan;

class Retracer {
 public:
  /// `step` gives the state from the one before, as the program spelt it. If it is empty, the monoid does.
  Retracer(ir::Program& program, const ir::Kernel& kernel, const Exprs& step)
      : graph_(*program.graph),
        kernel_(kernel),
        scan_(std::get<ir::Scan>(kernel.sink)),
        rows_(ir::row_extents(kernel)),
        before_(graph_.parameters(0, scan_.monoid.identity->parts)),
        composed_(ir::append(graph_, scan_.monoid, before_, scan_.term)),
        after_(composed_) {
    std::ranges::copy(step, after_.begin());
    Shape shape(rows_);
    shape.insert(shape.begin(), causes);
    notes_ = program.buffer(program.add_temporary(ir::dtype_of(ir::Type::int32), shape));
  }

  ir::Kernel clearing() const {
    const ir::Assignment none{notes_, graph_.indices(0, notes_->shape), graph_.integer(0, notes_->type)};
    return {notes_->shape, ir::Write{{none}}, kernel_.statements};
  }

  // Many points may make one note, but they all store the same value.
  ir::Kernel noting(bool in_turn) const {
    const std::size_t parts = ir::parts_of_state(scan_.monoid);
    Expr strays = graph_.boolean(false);
    for (std::size_t k = 0; k < parts; ++k) {
      const Expr zero = scan_.monoid.identity->operands[k];
      strays = graph_.either(strays, graph_.either(is_astray(after_[k], zero), is_astray(composed_[k], zero)));
    }
    const Expr in_state = has_nan(ExprSpan(before_).first(parts));
    // The zeros of a matrix would spread a NaN sooner than the steps do.
    const Expr is_given = ir::has_matrix_gain(scan_.monoid)
                              ? graph_.boolean(false)
                              : graph_.both(has_nan(scan_.term), has_nan(ExprSpan(after_).first(parts)));
    const Expr cause = graph_.where(in_state, graph_.integer(nan_state),
                                    graph_.where(is_given, graph_.integer(nan_term), graph_.integer(infinite)));
    const Expr mark = graph_.integer(1, notes_->type);
    ir::Kernel kernel = kernel_;
    std::vector<ir::Assignment>& all = *assignments(kernel);
    // In turn, each mask costs a branch. Side by side, a place that varies along the row would rule out wide loads.
    if (in_turn) {
      all.push_back({notes_, note(cause), mark, strays});
    } else {
      for (const Expr place : {graph_.integer(nan_term), graph_.integer(nan_state), graph_.integer(infinite)})
        all.push_back({notes_, note(place), mark, graph_.both(strays, graph_.eq(cause, place))});
    }
    return kernel;
  }

  ir::Kernel stepping() const {
    const std::vector<std::int64_t> extents = ir::folded_extents(kernel_);
    const Exprs state = graph_.parameters(1, scan_.monoid.identity->parts);
    const Expr step = graph_.parameter(1, state.size(), ir::Type::int64);
    Expr token = graph_.parameter(1, state.size() + 1, ir::Type::token);
    ir::Binding at_step{0, Exprs(rows_.size()), state};
    for (const Expr index : ir::indices_at(graph_, extents, ir::known_below(graph_, step, ir::volume(extents))))
      at_step.indices.push_back(index);
    for (const ir::Assignment& one : ir::substitute(graph_, scan_.assignments, at_step)) {
      const Expr stored = graph_.store(token, one.buffer, one.subscripts, one.value);
      token = one.mask != nullptr ? graph_.if_(one.mask, stored, token) : stored;
    }
    Exprs start = graph_.parts(scan_.monoid.identity);
    Exprs next = ir::substitute(graph_, after_, at_step);
    start.insert(start.end(), {graph_.integer(0), graph_.start()});
    next.insert(next.end(), {graph_.add(step, graph_.integer(1)), token});
    const Expr steps = graph_.while_(1, start, graph_.lt(step, graph_.size(ir::volume(extents))), next);
    // A NaN among the terms spreads alike in any grouping, so missing data alone costs no second run.
    const Expr differs =
        graph_.either(is_noted(infinite), graph_.both(is_noted(nan_state), graph_.negation(is_noted(nan_term))));
    return {rows_, ir::Write{{}, graph_.if_(differs, graph_.parts(steps).back(), graph_.start())}, kernel_.statements};
  }

 private:
  /// Why a step leaves a state that is not finite.
  static constexpr std::int64_t nan_term = 0, nan_state = 1, infinite = 2, causes = 3;

  // The zero of a maximum is an infinity that composes like any number.
  Expr is_astray(Expr state, Expr zero) const {
    const Expr infinity = graph_.real(HUGE_VAL, state->type);
    const Expr size = zero->bits == 0    ? graph_.prim(ir::Prim::abs, {state})
                      : zero == infinity ? graph_.prim(ir::Prim::neg, {state})
                                         : state;
    // A matrix's products have no exponent of their own, and one that underflows could lose a far larger state.
    const bool may_be_lost = ir::has_matrix_gain(scan_.monoid) && state->type == ir::Type::float64;
    return graph_.negation(graph_.lt(size, may_be_lost ? graph_.real(0x1p100, state->type) : infinity));
  }

  Exprs note(Expr cause) const {
    Exprs place = graph_.indices(0, rows_);
    place.insert(place.begin(), cause);
    return place;
  }

  Expr is_noted(std::int64_t cause) const {
    return graph_.ne(graph_.load(notes_, note(graph_.integer(cause))), graph_.integer(0, notes_->type));
  }

  Expr has_nan(ExprSpan values) const {
    Expr any = graph_.boolean(false);
    for (const Expr value : values) {
      if (is_float(value->type)) any = graph_.either(any, graph_.ne(value, value));
    }
    return any;
  }

  ir::Graph& graph_;
  const ir::Kernel& kernel_;
  const ir::Scan& scan_;
  const std::vector<std::int64_t> rows_;
  /// The state that a point meets, and the one that it leaves by the monoid and by the step.
  Exprs before_, composed_, after_;
  const ir::Buffer* notes_ = nullptr;
};

bool may_stray(const ir::Kernel& kernel) {
  const auto* const scan = std::get_if<ir::Scan>(&kernel.sink);
  return scan != nullptr && ir::composes_float_steps(scan->monoid) && has_effect(kernel);
}

}  // namespace

// `a * (h + u)` is no longer `a * h + a * u` if `a` is infinite, so each step is kept as its scan first assigns it. The
// scan's readers must then move in, since nothing can move into a second kernel.
void retrace_infinities(ir::Program& program, const Traits& traits) {
  if (std::ranges::none_of(program.kernels, may_stray)) return;
  const auto name_of = [&](const ir::Kernel& kernel) {
    const auto& scan = std::get<ir::Scan>(kernel.sink);
    return program.graph->tuple(
        ir::append(*program.graph, scan.monoid, program.graph->parameters(0, scan.monoid.identity->parts), scan.term));
  };
  std::vector<std::pair<Expr, Exprs>> steps;
  for (const ir::Kernel& kernel : program.kernels) {
    if (may_stray(kernel)) steps.emplace_back(name_of(kernel), spelt_step(std::get<ir::Scan>(kernel.sink)));
  }
  // Two spellings may multiply out alike. A scan's own is the one that its readers have taken in.
  const auto step_of = [&](const ir::Kernel& kernel) {
    const Exprs nodes = ir::postorder(roots(kernel));
    for (const auto& [name, step] : steps) {
      if (name == name_of(kernel) && std::ranges::find_first_of(step, nodes) != step.end()) return step;
    }
    return Exprs();
  };
  fuse_scan_readers(program);
  replace_kernels(program, [&](ir::Kernel kernel, std::vector<ir::Kernel>& out) {
    if (!may_stray(kernel)) return out.push_back(std::move(kernel));
    const Retracer retracer(program, kernel, step_of(kernel));
    out.insert(out.end(), {retracer.clearing(), retracer.noting(traits.scans_in_turn), retracer.stepping()});
  });
}

}  // namespace ricci::transform
