#include "ir/cycles.hpp"

#include <algorithm>

namespace ricci::ir {

std::vector<std::vector<std::size_t>> strong_components(std::size_t count,
                                                        FunctionRef<bool(std::size_t, std::size_t)> needs) {
  std::vector<std::vector<bool>> reaches(count, std::vector<bool>(count));
  for (std::size_t from = 0; from < count; ++from) {
    for (std::size_t to = 0; to < count; ++to) reaches[from][to] = from == to || needs(from, to);
  }
  for (std::size_t via = 0; via < count; ++via) {
    for (std::vector<bool>& row : reaches) {
      for (std::size_t to = 0; row[via] && to < count; ++to) row[to] = row[to] || reaches[via][to];
    }
  }
  std::vector<std::vector<std::size_t>> sets;
  for (std::size_t k = 0; k < count; ++k) {
    const auto same = std::ranges::find_if(sets, [&](const auto& set) { return reaches[set[0]] == reaches[k]; });
    (same != sets.end() ? *same : sets.emplace_back()).push_back(k);
  }
  std::ranges::stable_sort(
      sets, {}, [&](const auto& set) { return std::count(reaches[set[0]].begin(), reaches[set[0]].end(), true); });
  return sets;
}

}  // namespace ricci::ir
