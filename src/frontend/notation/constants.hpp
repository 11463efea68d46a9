#pragma once

#include <optional>
#include <string>
#include <vector>

#include <ricci/value.hpp>

namespace ricci::notation {

/// `im`, `Inf`, `NaN`, `true`, `false` or a named irrational, as a weak host number.
std::optional<Value> find_constant(std::string_view name);
std::vector<std::string> constant_names();

}  // namespace ricci::notation
