// What every fold does with its reducer: several at once, the start value, masks, and the error for no terms.
#pragma once

#include "frontend/fold/folds.hpp"
#include "frontend/trace/reduction.hpp"

namespace ricci::fold {

class Accumulator {
 public:
  /// Whether the state itself keeps track of how many terms it holds.
  enum class Tally : std::uint8_t { never, if_needed, always };
  struct Rules {
    /// Sums and products of narrow integers have 64 bits.
    bool widens = true;
    Tally tally = Tally::never;
    unsigned level = 1;
  };

  Accumulator(const Reducer& reducer, const Value& term, const std::optional<Value>& init, Rules rules);

  const ir::Monoid& monoid() const { return monoid_; }
  /// The state for one point; the identity where it is masked.
  ir::Exprs lift(const Point& point, ir::Expr position) const;
  /// Of a state that is always tallied.
  static ir::Expr count(ir::ExprSpan state) { return state.back(); }
  /// `count` is the number of terms, if they are never tallied.
  Value finish(ir::ExprSpan state, ir::Expr count) const;
  /// The term that argmin or argmax chose.
  Value winner(ir::ExprSpan state, ir::Expr count) const;

 private:
  struct Part {
    trace::Reduction reduction;
    std::optional<Value> init;
    std::string_view name;
    std::size_t offset;
  };

  void add(const Reducer& reducer, const Value& term, const std::optional<Value>& init, Rules rules);
  void join(const ir::Monoid& monoid);
  ir::Exprs state_of(const Part& part, ir::ExprSpan state, ir::Expr count) const;
  Value finish(const Reducer& reducer, const Part*& next, ir::ExprSpan state, ir::Expr count) const;

  const Reducer& reducer_;
  std::vector<Part> parts_;
  ir::Monoid monoid_;
  bool needs_count_ = false, needs_term_ = false;
  /// If set, the state's last part is the number of terms, or whether there is one.
  std::optional<ir::Type> tally_;
};

inline std::optional<Value> value_of(const Init& init) { return init ? std::optional(init()) : std::nullopt; }

}  // namespace ricci::fold
