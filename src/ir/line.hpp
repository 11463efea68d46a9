// The lines that Op::print writes. A format is printf's, with 64 bits for each conversion: %lld and the other integer
// ones, those of a double, and %s for a boolean.
#pragma once

#include <cstdint>
#include <string>

#include "ir/graph.hpp"

namespace ricci::ir {

/// Nodes with different positions stay apart, though they print the same.
Expr print_node(Graph& graph, std::string_view format, ExprSpan operands, std::uint32_t position);

std::string format_line(const char* format, const std::uint64_t* words);
/// To the standard output, in one piece. Generated code calls it.
void write_line(const char* format, const std::uint64_t* words) noexcept;

}  // namespace ricci::ir
