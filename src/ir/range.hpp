#pragma once

#include "ir/node.hpp"

namespace ricci::ir {

/// Interval arithmetic: a node's range from those of its operands, in order. Whatever might wrap has its type's whole
/// range.
Range derive_range(const Node& node, std::span<const Range> operands);
/// From the ranges that its operands hold.
Range derive_range(const Node& node);

}  // namespace ricci::ir
