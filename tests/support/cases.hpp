// The cases of tests/data/notation.jsonl.
#pragma once

#include <optional>

#include <ricci/arguments.hpp>
#include <ricci/error.hpp>

#include "support/arrays.hpp"

namespace support {

/// Its arrays are on the host.
struct NotationCase {
  std::string id, text;
  ricci::Arguments inputs;
  ricci::Results outputs, gradients;
  std::optional<ricci::Array> cotangent;
  /// The name of the kind of error, if one is expected.
  std::string error;
  std::optional<double> rtol;

  /// Fresh copies, which may be updated.
  ricci::Arguments inputs_on(ricci::Device device) const;
  ricci::Names output_names() const;
  testing::AssertionResult matches(const ricci::Array& got, const ricci::Array& want) const;
};

const std::vector<NotationCase>& notation_cases();

}  // namespace support
