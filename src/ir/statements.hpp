// Which of the user's statements each kernel serves, for `explain`.
#pragma once

#include <cstdint>
#include <string>

#include "ir/program.hpp"

namespace ricci::ir {

/// Gives the new statement's position.
std::uint32_t add_statement(Program& program, std::string text);

/// Marks the kernels that write a slot from `first_slot` on as steps of a derivative, by a statement with no text.
void mark_derivative(Program& program, std::uint32_t first_slot);
bool is_derivative(const Program& program, const Kernel& kernel);

std::vector<std::string> texts_of(const Program& program, const std::set<std::uint32_t>& statements);

/// A kernel that a transform added without a statement serves those of the kernels that read what it writes.
void attribute_added_kernels(Program& program);

}  // namespace ricci::ir
