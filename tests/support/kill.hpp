#pragma once

#include <sys/types.h>

#include "support/files.hpp"

namespace support {

/// Kills a child that keeps writing to `folder`, at a moment when it has a file half written there. False if the child
/// ends first.
bool kill_while_writing(pid_t child, const TemporaryFolder& folder);

}  // namespace support
