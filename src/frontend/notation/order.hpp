// `sort`, `argsort`, `median` and `searchsorted`.
#pragma once

#include "frontend/notation/vectors.hpp"

namespace ricci::notation {

Value sorted_term(const Vectors& vectors, const Reducing* reducing, Symbols& symbols);
Value sorted_label(const Vectors& vectors, const Reducing* reducing, Symbols& symbols);

/// The median of each vector. Its rank is not used.
Value median_of(const Vectors& vectors);

/// The first subscript of the vector whose element does not come before `wanted`.
Value search_sorted(Symbols& symbols, const Array& vector, const Value& wanted);

}  // namespace ricci::notation
