#include "frontend/notation/hints.hpp"

namespace ricci::notation {

std::string syntax_hint(std::span<const Token> tokens, std::size_t first, std::size_t stuck) {
  const Token& found = tokens[stuck];
  if (found.kind == Token::Kind::stray && found.text.starts_with('@'))
    return "there is no @: a matrix product names its indices, as in C[i,j] := A[i,k] * B[k,j]";
  int open_subscripts = 0;
  for (const Token& token : tokens.subspan(first, stuck - first)) open_subscripts += token.is("[") - token.is("]");
  if (found.is(":") && open_subscripts > 0) {
    return "there are no slices: write an index in place of the colon, as in x[i,j], and for a part of the axis give "
           "it a range, as in (j in 1:5)";
  }
  return {};
}

}  // namespace ricci::notation
