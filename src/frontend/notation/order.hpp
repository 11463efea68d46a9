// `sort`, `argsort` and `searchsorted`.
#pragma once

#include "frontend/notation/vectors.hpp"

namespace ricci::notation {

Value sorted_term(const Vectors& vectors, const Reducing* reducing, Symbols& symbols);
Value sorted_label(const Vectors& vectors, const Reducing* reducing, Symbols& symbols);

/// Whether a call is `searchsorted`, which takes an array by name. Any other function of that name wins.
bool is_search(Symbols& symbols, const Node& call);
/// The array that it looks in. Anything but a vector's name and one more argument is an error.
const Array& searched_vector(const Analysis& analysis, const Node& call);
/// The first subscript of the vector whose element does not come before `wanted`.
Value search_sorted(Symbols& symbols, const Array& vector, const Value& wanted);

}  // namespace ricci::notation
