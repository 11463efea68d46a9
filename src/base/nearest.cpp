#include "base/nearest.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

namespace ricci {
namespace {

// Only the start of a name counts, so that a huge one costs no time.
constexpr std::size_t compared_length = 64;

std::size_t edits_between(std::string_view from, std::string_view to) {
  std::vector<std::size_t> costs(to.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = costs[0]++;
    for (std::size_t k = 1; k < costs.size(); ++k) {
      const std::size_t replacing = diagonal + (letter == to[k - 1] ? 0 : 1);
      diagonal = costs[k];
      costs[k] = std::min({replacing, costs[k] + 1, costs[k - 1] + 1});
    }
  }
  return costs.back();
}

}  // namespace

std::string suggestion(std::string_view name, std::span<const std::string> known) {
  std::string_view best;
  std::size_t fewest = std::string_view::npos;
  for (const std::string_view other : known) {
    const std::size_t edits = edits_between(name.substr(0, compared_length), other.substr(0, compared_length));
    if (other != name && edits < fewest) {
      best = other;
      fewest = edits;
    }
  }
  return best.empty() ? "" : "; did you mean " + std::string(best) + "?";
}

}  // namespace ricci
