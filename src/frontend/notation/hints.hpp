// Hints for errors that come from the habits of NumPy and Python.
#pragma once

#include <span>
#include <string>

#include "frontend/notation/lexer.hpp"

namespace ricci::notation {

/// What to write instead, if the token at `stuck`, in the statement that starts at `first`, shows such a habit.
std::string syntax_hint(std::span<const Token> tokens, std::size_t first, std::size_t stuck);

}  // namespace ricci::notation
