// Operators that give a vector, such as `cumsum[j](x[i,j])[r]`: one element for each point of their binders.
#pragma once

#include "frontend/notation/evaluator.hpp"

namespace ricci::notation {

/// All the vectors that one use of an operator stands for, as the domain of a kernel of their own.
struct Vectors {
  std::string_view name;
  /// An axis for each enclosing index that the terms depend on, which are the rows, and then one for each binder.
  std::vector<std::int64_t> domain{};
  /// How many of those axes are binders.
  std::size_t folded = 0;
  /// In the indices of `domain`, as are the next two.
  std::vector<Value> terms{};
  /// A point's place in its vector, from 0, and what argmin would report for it.
  ir::Expr position = nullptr, label = nullptr;
  /// Of each vector. It is never 0.
  std::int64_t length = 1;

  /// The element that the enclosing kernel wants, in that kernel's indices. The rank has been checked.
  ir::Exprs row{};
  ir::Expr rank = nullptr;
  /// The values that `rank` can take.
  Interval ranks{};

  /// Where a range depends on indices, the vectors lie end to end in one, with padding after them. `position` and
  /// `rank` then count through that.
  struct Segments {
    /// In the indices of `domain`: a point's segment, which is the greatest for padding, and its place in that.
    ir::Expr number, position;
    /// Of the segment that the enclosing kernel wants.
    ir::Expr start, length;
  };
  std::optional<Segments> segments{};

  std::size_t rows() const { return domain.size() - folded; }
};

struct VectorOperator {
  std::string_view name;
  /// The reducer whose types its terms have, if any.
  std::string_view reducer;
  bool takes_several_terms;
  /// Adds the kernels that make the vectors to the current trace's program, and gives the element that is wanted. Null
  /// for a softmax, whose elements need no kernel.
  Value (*element)(const Vectors& vectors, const Reducing* reducing, Symbols& symbols);
};

/// Null if there is none, or if a registered reducer has taken its name.
const VectorOperator* find_vector_operator(std::string_view name);
std::vector<std::string> vector_operator_names();

/// `cumsum` and the like.
Value running_reduction(const Vectors& vectors, const Reducing* reducing, Symbols& symbols);

}  // namespace ricci::notation
