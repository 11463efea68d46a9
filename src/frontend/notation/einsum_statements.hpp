// Writes a sum of products as notation, in several statements if it has more indices than one may.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace ricci::notation {

struct EinsumFactor {
  std::string name;
  /// `_` stands for an axis of length 1 that is stretched.
  std::vector<std::string> indices;
};

std::string einsum_statements(const EinsumFactor& result, std::vector<EinsumFactor> factors,
                              const std::map<std::string, std::int64_t>& extents);

}  // namespace ricci::notation
