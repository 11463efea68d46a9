#pragma once

#include "frontend/notation/symbols.hpp"

namespace ricci::notation {

/// A table with a header loads as records. Where a program gives such an argument one subscript too many, as in
/// `X[i,j]`, the name stands for the matrix whose columns are its fields.
void read_records_as_matrices(const Script& script, Symbols& symbols);

}  // namespace ricci::notation
