#include <fmt/format.h>

#include <algorithm>

#include "ir/callee.hpp"
#include "ir/evaluate.hpp"
#include "ir/listing.hpp"
#include "ir/program.hpp"
#include "ir/sinks/all.hpp"

namespace ricci::ir {
namespace {

std::string registers(std::span<const Register> list) {
  return list.empty() ? "" : fmt::format("%{}", fmt::join(list, ", %"));
}

std::string buffer_name(const Buffer& buffer) {
  return buffer.byte_offset == 0 ? fmt::format("@{}", buffer.slot)
                                 : fmt::format("@{}+{}B", buffer.slot, buffer.byte_offset);
}

std::string operation(const Node& node) {
  switch (node.op) {
    case Op::constant:
      if (is_float(node.type)) return fmt::format("{}", to_double(node.bits, node.type));
      return is_signed(node.type) ? fmt::format("{}", node.integer()) : fmt::format("{}", node.bits);
    case Op::argument:
    case Op::step:
    case Op::index:
    case Op::parameter:
    case Op::check: return fmt::format("{}#{}", to_string(node.op), node.position);
    case Op::prim: return std::string(to_string(node.prim));
    case Op::call: return fmt::format("call {}", node.callee->name());
    case Op::print: return fmt::format("print {:?}", node.name);
    case Op::intrinsic: return fmt::format("intrinsic {}", node.name);
    case Op::load:
    case Op::store: return fmt::format("{} {}", to_string(node.op), buffer_name(*node.buffer));
    case Op::atomic: return fmt::format("atomic {} {}", to_string(node.prim), buffer_name(*node.buffer));
    default: return std::string(to_string(node.op));
  }
}

void print(std::string& out, const Listing& listing, const Block& block, int indent) {
  for (const Statement& statement : block.statements) {
    out.append(static_cast<std::size_t>(indent), ' ');
    for (const Register result : statement.results) {
      out += fmt::format("%{}: {}{} ", result, to_string(listing.types[result]),
                         result == statement.results.back() ? " =" : ",");
    }
    out += operation(*statement.node);
    out += statement.operands.empty() ? "\n" : fmt::format("({})\n", registers(statement.operands));
    for (const Block& inner : statement.blocks) {
      out += fmt::format("{:{}}({}) {{\n", "", indent + 2, registers(inner.parameters));
      print(out, listing, inner, indent + 4);
      out += fmt::format("{:{}}}} -> ({})\n", "", indent + 2, registers(inner.results));
    }
  }
}

std::string sink_summary(const Kernel& kernel) {
  std::string text = fmt::format("{} over [{}]", sink_name(kernel), fmt::join(kernel.domain, ", "));
  if (folded_axes(kernel) != 0) text += fmt::format(", folding the last {},", folded_axes(kernel));
  text += " into";
  for (const Buffer* buffer : buffers_written(kernel)) {
    const auto is_per_row = [&](const Assignment& one) { return one.per_row && one.buffer == buffer; };
    text += " " + buffer_name(*buffer);
    if (assignments(kernel) != nullptr && std::ranges::any_of(*assignments(kernel), is_per_row)) text += " (per row)";
  }
  return text;
}

}  // namespace

Section section_of(std::string_view kind, std::span<const Assignment> assignments) {
  Section section{fmt::format("value, subscripts and any mask of each {}", kind), {}};
  for (const Assignment& one : assignments)
    section.values = listed(section.values, listed({one.value}, one.subscripts, one.mask));
  return section;
}

std::string to_string(const Listing& listing, int indent) {
  std::string out;
  print(out, listing, listing.body, indent);
  return out + fmt::format("{:{}}-> ({})\n", "", indent, registers(listing.body.results));
}

std::string to_string(const Kernel& kernel) {
  std::string out = sink_summary(kernel) + "\n";
  for (const Section& section : with_rules(kernel, [](auto rules, const auto& sink) { return rules.sections(sink); })) {
    if (!section.values.empty())
      out += fmt::format("  {}:\n{}", section.title, to_string(make_listing(section.values), 4));
  }
  return out;
}

std::string to_string(const Program& program) {
  constexpr std::string_view roles[] = {"input", "output", "temporary"};
  std::string out;
  std::vector<bool> used(program.slots.size());
  for (const Kernel& kernel : program.kernels) {
    for (const Buffer* buffer : buffers_read(kernel)) used[buffer->slot] = true;
    for (const Buffer* buffer : buffers_written(kernel)) used[buffer->slot] = true;
  }
  for (std::size_t k = 0; k < program.slots.size(); ++k) {
    const auto& [role, layout, aligned] = program.slots[k];
    if (role == Slot::Role::temporary && !used[k]) continue;  // it is never allocated
    out += fmt::format("@{}: {} {}{}, strides {}\n", k, roles[static_cast<std::size_t>(role)],
                       ricci::to_string(layout->dtype), to_string(layout->shape), to_string(layout->strides));
  }
  for (std::size_t k = 0; k < program.kernels.size(); ++k) {
    for (const Loop& loop : program.loops) {
      if (loop.first == k) out += fmt::format("repeat the next {} for {} steps\n", loop.last - loop.first, loop.count);
    }
    out += to_string(program.kernels[k]);
  }
  return out;
}

}  // namespace ricci::ir
