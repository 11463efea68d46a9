#pragma once

#include "backend/backend.hpp"

namespace ricci::runtime {

backend::Backend& backend_of(Device device);

}  // namespace ricci::runtime
