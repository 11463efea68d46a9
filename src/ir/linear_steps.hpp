// Steps that are linear in their state compose into such steps, so a scan can run them in parallel.
#pragma once

#include "base/function_ref.hpp"
#include "ir/program.hpp"

namespace ricci::ir {

/// h ↦ gain × h + offset. Each has one part, or two for complex numbers; or h has n parts, and the gain is a matrix
/// of n × n in rows.
struct LinearStep {
  Exprs gain, offset;
  /// Null, or where the step is h ↦ offset. Unlike a gain of 0, that lets no NaN through.
  Expr restarts = nullptr;
};

/// What a scan needs to run such steps. Its state begins with h's parts, which start from the semiring's zero.
struct ScannedSteps {
  Monoid monoid;
  Exprs term;
};

/// Over + and ×. Unless it is a plain sum, the monoid is `Reducer::affine`: h, the gain, and perhaps a last part for
/// `restarts`.
ScannedSteps over_ring(Graph& graph, const LinearStep& step);

/// With `plus` for +, whose identity is `zero`, and + for ×. `plus` is given the side that holds h first.
ScannedSteps over_semiring(Graph& graph, const LinearStep& step, Expr zero, FunctionRef<Expr(Expr, Expr)> plus);

/// The same steps, but for forgetting the state where `restarts` holds. It may be null.
ScannedSteps with_restarts(Graph& graph, ScannedSteps steps, Expr restarts);

/// Whether it is `Reducer::affine` with a state of floats. The scan of a recurrence is so marked over any semiring.
bool composes_float_steps(const Monoid& monoid);

/// Whether it is a scan of `Reducer::affine`. Its length is a number of steps, which must not decide its code.
bool scans_steps(const Kernel& kernel);

/// How many of such a monoid's parts hold h.
std::size_t parts_of_state(const Monoid& monoid);

/// Whether its gain is a matrix.
bool has_matrix_gain(const Monoid& monoid);

/// Whether it is a product of floats, or holds one of gains. Regrouped, that may overflow though no state does.
bool multiplies_gains(const Monoid& monoid);

/// Has a scan's assignments see these values in place of the parts of its state.
void substitute_states(Graph& graph, Scan& scan, Exprs states);

/// The product of two real or complex numbers.
Exprs times(Graph& graph, ExprSpan a, ExprSpan b);

/// The same operation with its sides exchanged, for a scan from the other end.
Monoid mirrored(Graph& graph, Monoid monoid);

/// The same operation with a last, boolean part. A state in which that is true forgets those to its left.
Monoid restarting(Graph& graph, const Monoid& monoid);

}  // namespace ricci::ir
