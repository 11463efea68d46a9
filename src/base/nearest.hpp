#pragma once

#include <span>
#include <string>
#include <string_view>

namespace ricci {

/// "; did you mean exp?", with the known name that is nearest to a misspelt one. Empty if none is close.
std::string suggestion(std::string_view name, std::span<const std::string> known);

}  // namespace ricci
