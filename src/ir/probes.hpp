// The ends of probes, which are the programs that an Oracle runs.
#pragma once

#include "ir/program.hpp"

namespace ricci::ir {

/// Adds the probe's output, and the kernel that writes it.
void answer_with_extremes(Program& probe, Expr least, Expr greatest);

/// The same for a count that only sizes temporaries, so that any greater answer would serve too.
void answer_with_room(Program& probe, Expr count);
bool asks_for_room(const Program& probe);

/// Makes a probe for room that has been batched give one answer, which serves all the members.
void answer_for_whole_batch(Program& probe);

}  // namespace ricci::ir
