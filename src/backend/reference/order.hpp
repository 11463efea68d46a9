// What a Sort means, with none of the encodings that the other back ends use.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <numeric>

#include "backend/reference/interpreter.hpp"
#include "ir/evaluate.hpp"

namespace ricci::backend::reference {

inline Values concatenated(std::initializer_list<Values> lists) {
  Values all;
  for (const Values& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

/// Whether `a` comes before `b`. Both are values of `keys`.
inline bool keys_ascend(ir::ExprSpan keys, const Values& a, const Values& b) {
  for (std::size_t k = 0; k < keys.size(); ++k) {
    const auto holds = [&](ir::Prim prim, ir::Bits x, ir::Bits y) {
      return ir::evaluate(prim, keys[k]->type, x, y) != 0;
    };
    const bool a_is_nan = holds(ir::Prim::ne, a[k], a[k]), b_is_nan = holds(ir::Prim::ne, b[k], b[k]);
    if (a_is_nan != b_is_nan) return b_is_nan;
    if (!a_is_nan && holds(ir::Prim::ne, a[k], b[k])) return holds(ir::Prim::lt, a[k], b[k]);
  }
  return false;
}

/// A merge sort of 0 to `count`. Unlike std::stable_sort, it stays in bounds if `less` is not an ordering.
inline std::vector<std::size_t> stable_order(std::size_t count, FunctionRef<bool(std::size_t, std::size_t)> less) {
  std::vector<std::size_t> order(count), merged(count);
  std::iota(order.begin(), order.end(), std::size_t{0});
  for (std::size_t width = 1; width < count; width *= 2) {
    for (std::size_t first = 0; first < count; first += 2 * width) {
      const std::size_t middle = std::min(first + width, count), end = std::min(middle + width, count);
      for (std::size_t at = first, a = first, b = middle; at < end; ++at)
        merged[at] = a == middle || (b < end && less(order[b], order[a])) ? order[b++] : order[a++];
    }
    order.swap(merged);
  }
  return order;
}

}  // namespace ricci::backend::reference
