#pragma once

#include "frontend/notation/syntax.hpp"

namespace ricci::notation {

/// Tells indices and locals from other names, refuses what is out of place, and lists what each statement reads.
void resolve(Script& script);

}  // namespace ricci::notation
