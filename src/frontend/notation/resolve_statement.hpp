// Finds what each name in one statement is: an index, a local or an argument.
#pragma once

#include <unordered_set>

#include "frontend/notation/syntax.hpp"

namespace ricci::notation {

struct NameList {
  void add(const std::string& name) {
    if (seen.insert(name).second) names.push_back(name);
  }
  std::vector<std::string> names;
  std::unordered_set<std::string> seen;
};

/// What the statements so far have done with their arrays.
struct Usage {
  NameList inputs, updated, shaping;
  std::unordered_set<std::string> made;
  /// The locals of blocks that have ended.
  std::unordered_set<std::string> expired;
};

void resolve_statement(Statement& statement, const std::vector<StepBlock>& blocks, Usage& usage);

}  // namespace ricci::notation
