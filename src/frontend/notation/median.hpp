// `median`. It is written as a reducer, but no monoid computes it, so each use is a Sort.
#pragma once

#include "frontend/notation/evaluator.hpp"

namespace ricci::notation {

/// False if a registered reducer has taken the name.
bool is_median(std::string_view name);

/// A scatter whose reducer is `median`.
struct ScatteredTerms {
  const Points& points;
  /// At each of the points: its term, and which of the states of this shape it goes to.
  const Value& term;
  ir::ExprSpan bin;
  const Shape& shape;
};

/// Adds the kernels that sort the terms, and gives the median of the `count` that have gone to `bin`.
Value median_of_bin(const ScatteredTerms& terms, ir::ExprSpan bin, ir::Expr count);

}  // namespace ricci::notation
