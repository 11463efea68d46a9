#include "frontend/notation/einsum_statements.hpp"

#include <algorithm>
#include <limits>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/fail.hpp"
#include "frontend/notation/limits.hpp"

namespace ricci::notation {
namespace {

std::string einsum_access(const EinsumFactor& factor) {
  return fmt::format("{}[{}]", factor.name, fmt::join(factor.indices, ","));
}

/// The factors that are still to be multiplied, and which of them hold each index.
class TensorNetwork {
 public:
  TensorNetwork(const EinsumFactor& result, std::vector<EinsumFactor> factors,
                const std::map<std::string, std::int64_t>& extents)
      : free_(result.indices.begin(), result.indices.end()), extents_(extents) {
    for (EinsumFactor& factor : factors) add(std::move(factor));
  }

  std::size_t factor_count() const { return factors_.size(); }

  /// Replaces the two factors whose product frees the most memory with that product, and gives its statement.
  std::string contract_best_pair() {
    Pair best{factors_.begin()->first, std::next(factors_.begin())->first};
    double least_growth = std::numeric_limits<double>::infinity();
    for (const auto& [index, holders] : holders_) {
      if (holders.size() < 2) continue;
      const Pair pair{*holders.begin(), *std::next(holders.begin())};
      const double growth = elements(remaining(pair)) - elements(factors_.at(pair.first).indices) -
                            elements(factors_.at(pair.second).indices);
      if (growth >= least_growth) continue;
      least_growth = growth;
      best = pair;
    }
    EinsumFactor product{fmt::format("t{}", next_), remaining(best)};
    std::string statement =
        fmt::format("{} := {} * {}\n", einsum_access(product), einsum_access(factors_.at(best.first)),
                    einsum_access(factors_.at(best.second)));
    remove(best.first);
    remove(best.second);
    add(std::move(product));
    return statement;
  }

  std::string product() const {
    std::string text;
    for (const auto& [number, factor] : factors_) text += (text.empty() ? "" : " * ") + einsum_access(factor);
    return text;
  }

 private:
  using Pair = std::pair<std::size_t, std::size_t>;

  void add(EinsumFactor factor) {
    for (const std::string& index : factor.indices) {
      if (index != "_") holders_[index].insert(next_);
    }
    factors_.emplace(next_++, std::move(factor));
  }

  void remove(std::size_t number) {
    const EinsumFactor factor = std::move(factors_.extract(number).mapped());
    for (const std::string& index : factor.indices) {
      const auto found = holders_.find(index);
      if (found == holders_.end()) continue;
      found->second.erase(number);
      if (found->second.empty()) holders_.erase(found);
    }
  }

  /// The pair's indices that the result or another factor has.
  std::vector<std::string> remaining(Pair pair) const {
    std::vector<std::string> indices;
    for (const std::size_t number : {pair.first, pair.second}) {
      for (const std::string& index : factors_.at(number).indices) {
        if (index == "_" || std::ranges::count(indices, index) != 0) continue;
        const std::set<std::size_t>& holders = holders_.at(index);
        if (free_.contains(index) || holders.size() > holders.count(pair.first) + holders.count(pair.second))
          indices.push_back(index);
      }
    }
    return indices;
  }

  double elements(const std::vector<std::string>& indices) const {
    double count = 1;
    for (const std::string& index : indices) count *= index == "_" ? 1 : static_cast<double>(extents_.at(index));
    return count;
  }

  std::set<std::string> free_;
  const std::map<std::string, std::int64_t>& extents_;
  std::map<std::size_t, EinsumFactor> factors_;
  std::map<std::string, std::set<std::size_t>> holders_;
  std::size_t next_ = 0;
};

}  // namespace

std::string einsum_statements(const EinsumFactor& result, std::vector<EinsumFactor> factors,
                              const std::map<std::string, std::int64_t>& extents) {
  if (factors.size() > max_arguments)
    fail(ErrorKind::limit, "einsum is given {} operands, and the limit is {}", factors.size(), max_arguments);
  std::string text, product;
  if (extents.size() <= max_indices) {
    for (const EinsumFactor& factor : factors) product += (product.empty() ? "" : " * ") + einsum_access(factor);
  } else {
    TensorNetwork network(result, std::move(factors), extents);
    while (network.factor_count() > 2) text += network.contract_best_pair();
    product = network.product();
  }
  return text + einsum_access(result) + " := " + product;
}

}  // namespace ricci::notation
