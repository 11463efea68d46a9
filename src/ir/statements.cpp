#include "ir/statements.hpp"

#include <algorithm>
#include <set>

namespace ricci::ir {

std::uint32_t add_statement(Program& program, std::string text) {
  program.statements.push_back(std::move(text));
  return static_cast<std::uint32_t>(program.statements.size() - 1);
}

std::vector<std::string> texts_of(const Program& program, const std::set<std::uint32_t>& statements) {
  std::vector<std::string> texts;
  for (const std::uint32_t statement : statements) {
    if (!program.statements.at(statement).empty()) texts.push_back(program.statements[statement]);
  }
  return texts;
}

void mark_derivative(Program& program, std::uint32_t first_slot) {
  const std::uint32_t mark = add_statement(program, "");
  for (Kernel& kernel : program.kernels) {
    for (const Buffer* buffer : buffers_written(kernel)) {
      if (buffer->slot >= first_slot) kernel.statements.insert(mark);
    }
  }
}

bool is_derivative(const Program& program, const Kernel& kernel) {
  return std::ranges::any_of(kernel.statements, [&](std::uint32_t k) { return program.statements.at(k).empty(); });
}

void attribute_added_kernels(Program& program) {
  // For each slot, the statements of the next kernel that uses it. An update counts as a use.
  std::vector<const std::set<std::uint32_t>*> served(program.slots.size());
  for (auto kernel = program.kernels.rbegin(); kernel != program.kernels.rend(); ++kernel) {
    const std::vector<const Buffer*> written = buffers_written(*kernel);
    if (kernel->statements.empty()) {
      for (const Buffer* buffer : written) {
        if (const auto* later = served[buffer->slot]) kernel->statements.insert(later->begin(), later->end());
      }
    }
    if (kernel->statements.empty()) continue;
    for (const Buffer* buffer : written) served[buffer->slot] = &kernel->statements;
    for (const Buffer* buffer : buffers_read(*kernel)) served[buffer->slot] = &kernel->statements;
  }
}

}  // namespace ricci::ir
