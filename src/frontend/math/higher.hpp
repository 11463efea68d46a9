#pragma once

#include <vector>

#include "frontend/trace/library.hpp"

namespace ricci::trace {

/// The rows of ricci/special.hpp's functions.
std::vector<Row> higher_rows();

}  // namespace ricci::trace
