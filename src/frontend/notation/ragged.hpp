// Ranges that depend on indices, as range inference sees them. `Evaluator::ragged_range` gives their ends as IR.
#pragma once

#include "frontend/notation/analysis.hpp"

namespace ricci::notation {

/// Gives each index the range that the text gives it, if any, and notes which are ragged. A cycle is an error.
void find_given_ranges(Analysis& analysis);

/// The same indices, with last those ragged ones that a vector operator in the statement runs along. The operator's
/// total is then found outside their loops.
IndexIds with_vector_indices_last(const Analysis& analysis, IndexIds ids);

/// Keeps a ragged index to the values that a subscript in it alone allows.
void confine(IndexRange& index, const Subscript& use);

/// Gives a ragged index its `range`, once those that it depends on have theirs.
void enclose_ragged_range(Analysis& analysis, std::size_t id);

}  // namespace ricci::notation
