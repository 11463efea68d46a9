// Calls by name. A few functions are the notation's alone, and give way to a registered function of the same name.
#pragma once

#include "frontend/notation/syntax.hpp"
#include "frontend/trace/types.hpp"

namespace ricci::notation {

inline bool is_random(std::string_view name) { return name == "rand" || name == "randn"; }

bool is_known_function(std::string_view name);
std::vector<std::string> known_function_names();
Value call_by_name(const Node& call, trace::Arguments arguments);

}  // namespace ricci::notation
