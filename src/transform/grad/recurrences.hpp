// Derivatives of the Scans that run recurrences. They come from the step as the program spelt it, and not from the gain
// and the offset that it was multiplied out to, so that infinities fall as they do in the steps.
#pragma once

#include "transform/grad/scans.hpp"

namespace ricci::transform::grad {

/// Adds the scan with a new temporary for its states, and a Write that makes its assignments from there. The functions
/// below take a scan in that form.
void add_with_own_states(const Builder& out, const Extents& domain, ir::Scan scan);

ScanStep reverse_steps(const Builder& out, const Extents& domain, const ir::Scan& scan, const Adjoints& of_assignments);

/// The scan, to be run after this one, that leaves the tangents of its states in the slot `into`. `tangents_of` must
/// find them there.
ir::Scan tangent_steps(const Builder& out, const Extents& domain, const ir::Scan& scan, std::uint32_t into,
                       FunctionRef<Exprs(ExprSpan)> tangents_of);

}  // namespace ricci::transform::grad
