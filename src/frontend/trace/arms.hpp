// What the ways through a branch give, and the choice among them.
#pragma once

#include <optional>

#include "frontend/trace/control.hpp"

namespace ricci::trace {

/// What one way through a branch gives.
struct Outcome {
  /// Nothing if it has thrown.
  std::optional<Value> result;
  std::uint32_t scope;
  ir::Expr token;
  ir::Expr unthrown = nullptr;
  /// The local arrays that were there before the branch come first.
  ir::Exprs locals{};
};

/// Makes the Values of one run usable, for as long as it lives.
class InScope {
 public:
  InScope(Context& context, std::uint32_t scope) : context_(context) {
    context.outer_scopes.push_back(std::exchange(context.scope, scope));
  }
  InScope(const InScope&) = delete;
  InScope& operator=(const InScope&) = delete;
  ~InScope() {
    context_.scope = context_.outer_scopes.back();
    context_.outer_scopes.pop_back();
  }

 private:
  Context& context_;
};

/// Outcomes brought to one type, each as one node that a choice can take as an arm.
class Arms {
 public:
  /// The context's token and local arrays must be as they were before the branch.
  Arms(Context& context, std::span<const Outcome> outcomes);

  const ir::Exprs& nodes() const { return nodes_; }
  /// The Value of a choice among the nodes. Its stores and local arrays become the context's.
  Explored finish(ir::Expr choice) const;

 private:
  Context& context_;
  ValueType type_;
  ir::Exprs nodes_;
  std::vector<std::size_t> changed_locals_;
  bool stores_ = false, throws_ = false;
};

}  // namespace ricci::trace
