#pragma once

#include <memory>

#include <ricci/overrides.hpp>

#include "ir/node.hpp"

namespace ricci::ir {

struct Program;

/// Which version of a function applies: first the call's overrides, then the function's own, then the back end's.
struct Dispatch {
  Target target;
  const Overrides& of_call;
  const Overrides& of_backend;
};

/// A function at one signature, with its arguments and results flattened to scalars. The tracer implements it, and
/// always holds it in a shared_ptr.
class Callee : public std::enable_shared_from_this<Callee> {
 public:
  virtual ~Callee() = default;

  virtual std::string_view name() const = 0;
  virtual std::span<const Type> results() const = 0;
  /// Tells it from every other function and signature in this process.
  virtual Digest digest() const = 0;
  /// False if its body might fail a check or loop for ever.
  virtual bool speculatable() const = 0;

  /// Its results, as its body gives them on a target. They may hold further calls; slots, scalars and checks that the
  /// body needs are added to `program`.
  virtual Exprs expand(Program& program, ExprSpan arguments, const Dispatch& dispatch) const = 0;

  /// Forward mode: the tangent of each result, given one for each argument. Null stands for zero, both ways.
  virtual Exprs tangents(Program& program, ExprSpan arguments, ExprSpan argument_tangents) const = 0;
};

/// Rises whenever a function gains an override or derivative or is registered, which outdates what was planned before.
std::uint64_t dispatch_epoch();
void advance_dispatch_epoch();

}  // namespace ricci::ir
