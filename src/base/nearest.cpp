#include "base/nearest.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

namespace ricci {
namespace {

// Only the start of a name counts, so that a huge one costs no time.
constexpr std::size_t compared_length = 64;

std::string comparable(std::string_view name) {
  std::string folded(name.substr(0, compared_length));
  for (char& letter : folded) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return folded;
}

// An edit adds, drops or replaces a letter, or swaps two neighbours.
std::size_t edits_between(std::string_view from, std::string_view to) {
  std::vector<std::size_t> older(to.size() + 1), old(older), costs(older);
  std::iota(costs.begin(), costs.end(), 0);
  for (std::size_t m = 1; m <= from.size(); ++m) {
    older.swap(old);
    old.swap(costs);
    costs[0] = m;
    for (std::size_t k = 1; k <= to.size(); ++k) {
      costs[k] = std::min({old[k - 1] + (from[m - 1] == to[k - 1] ? 0 : 1), old[k] + 1, costs[k - 1] + 1});
      if (m > 1 && k > 1 && from[m - 1] == to[k - 2] && from[m - 2] == to[k - 1])
        costs[k] = std::min(costs[k], older[k - 2] + 1);
    }
  }
  return costs.back();
}

}  // namespace

std::string suggestion(std::string_view name, std::span<const std::string> known) {
  const std::string wanted = comparable(name);
  std::string_view best;
  std::size_t fewest = std::string_view::npos;
  for (const std::string_view other : known) {
    const std::string candidate = comparable(other);
    const std::size_t edits = edits_between(wanted, candidate), length = std::max(wanted.size(), candidate.size());
    const bool is_close = edits <= (length + 1) / 4 || (edits == 1 && length == 2);
    if (other != name && is_close && edits < fewest) {
      best = other;
      fewest = edits;
    }
  }
  return best.empty() ? "" : "; did you mean " + std::string(best) + "?";
}

}  // namespace ricci
