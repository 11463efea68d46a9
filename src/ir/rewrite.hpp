// Walking and rebuilding graphs. Nothing here recurses on a graph's depth, only on the nesting of binders.
#pragma once

#include "base/function_ref.hpp"
#include "ir/graph.hpp"

namespace ricci::ir {

struct Kernel;

/// Every node at or under `roots`, once, operands first.
Exprs postorder(ExprSpan roots);
/// Leaves out nodes that `enter` refuses, and what lies only under them.
Exprs postorder(ExprSpan roots, FunctionRef<bool(Expr)> enter);

/// Given a node and its rewritten operands, gives its replacement, or null to rebuild it from them.
using Rule = FunctionRef<Expr(Expr node, ExprSpan operands)>;

/// Applies a rule bottom-up. Every node is rebuilt, so `roots` may belong to another Graph. A replacement must not
/// bring in free levels that a binder above might capture: `substitute` is for that.
Exprs rewrite(Graph& graph, ExprSpan roots, Rule rule);
/// The same for all of a kernel's expressions; its sink's buffers move to `graph` too.
void rewrite(Graph& graph, Kernel& kernel, Rule rule);

/// What stands for each index and parameter of one level. A null or missing entry keeps the leaf.
struct Binding {
  unsigned level = 0;
  Exprs indices{}, parameters{};
};

/// Replaces free leaves, all at once, renumbering the binders on the way so that nothing is captured.
Exprs substitute(Graph& graph, ExprSpan roots, const Binding& binding);
Expr substitute(Graph& graph, Expr root, const Binding& binding);
/// Replaces a kernel's indices in all of its expressions. The caller sets the domain.
void substitute_indices(Graph& graph, Kernel& kernel, ExprSpan indices);

/// A fold with constant extents, written out as a chain of `append`s.
Exprs unroll(Graph& graph, Expr fold);

}  // namespace ricci::ir
