// The folds of ricci/order.hpp, on flows.
#pragma once

#include <ricci/order.hpp>

#include "frontend/fold/folds.hpp"

namespace ricci::fold {

using detail::pipeline::Ordering;

// sorts.cpp
/// These two trace the user's functions. The second needs a comparator.
Value key_of(const Ordering& ordering, const Value& element);
ir::Expr is_less(const Ordering& ordering, const Value& a, const Value& b);

Array sort(Job& job, const Flow& flow, const Ordering& ordering);
Array argsort(Job& job, const Flow& flow, const Ordering& ordering);
Array top_k(Job& job, const Flow& flow, std::int64_t k, const Ordering& ordering);
/// Pairs (element, its row-major position), in the order of the elements.
Array sort_with_positions(Job& job, const Flow& flow);

// merges.cpp
Array searchsorted(Job& job, const Flow& sorted, const Flow& wanted);
Array merge(Job& job, const Flow& first, const Flow& second, const Ordering& ordering);

// key_groups.cpp
Array unique(Job& job, const Flow& flow);
Array unique_counts(Job& job, const Flow& flow);
std::pair<Array, Array> unique_inverse(Job& job, const Flow& flow);
Array group_by_key(Job& job, const Flow& pairs, const Reducer& reducer, const Init& init);

// key_table.cpp
/// A hash table of the distinct elements of a flow of unsigned integers.
struct KeyTable {
  /// Those elements, ascending.
  Array keys;
  /// The position in `keys` of one of them.
  std::function<ir::Expr(ir::Expr key)> find;
  /// Whether it outgrows a core's own cache.
  bool is_large = false;
};
/// None if a sort would be quicker, as it is when few elements repeat.
std::optional<KeyTable> make_key_table(Job& job, const Flow& keys);

/// The elements of a vector that an earlier program of the job has made.
Flow stored_flow(Job& job, const Array& vector);

}  // namespace ricci::fold
