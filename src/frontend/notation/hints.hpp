// Hints for errors that come from the habits of NumPy and Python. Each is empty if it sees no such habit.
#pragma once

#include <span>
#include <string>

#include "frontend/notation/lexer.hpp"
#include "frontend/notation/syntax.hpp"

namespace ricci::notation {

/// For a parser that is stuck at a token, in the statement that starts at `first`.
std::string syntax_hint(std::span<const Token> tokens, std::size_t first, std::size_t stuck);
/// For a name that is unknown: as a function, or as a number in the program `text`.
std::string function_hint(std::string_view name);
std::string scalar_hint(const Node& name, std::string_view text);
/// For an element such as `np.pi` or `x.shape[0]`, whose name has no such field.
std::string attribute_hint(const Node& element, bool is_array);

}  // namespace ricci::notation
