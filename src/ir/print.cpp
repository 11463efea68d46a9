#include <fmt/format.h>

#include "ir/callee.hpp"
#include "ir/evaluate.hpp"
#include "ir/listing.hpp"
#include "ir/program.hpp"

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
    case Op::index:
    case Op::parameter:
    case Op::check: return fmt::format("{}#{}", to_string(node.op), node.position);
    case Op::prim: return std::string(to_string(node.prim));
    case Op::call: return fmt::format("call {}", node.callee->name());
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
  constexpr std::string_view kinds[] = {"write", "reduce", "scatter", "scan", "select"};
  std::string text = fmt::format("{} over [{}]", kinds[kernel.sink.index()], fmt::join(kernel.domain, ", "));
  if (folded_axes(kernel) != 0) text += fmt::format(", folding the last {},", folded_axes(kernel));
  text += " into";
  for (const Buffer* buffer : buffers_written(kernel)) text += " " + buffer_name(*buffer);
  return text;
}

}  // namespace

std::string to_string(const Listing& listing, int indent) {
  std::string out;
  print(out, listing, listing.body, indent);
  return out + fmt::format("{:{}}-> ({})\n", "", indent, registers(listing.body.results));
}

std::string to_string(const Kernel& kernel) {
  std::string out = sink_summary(kernel) + "\n";
  const auto section = [&](std::string_view title, ExprSpan values) {
    out += fmt::format("  {}:\n{}", title, to_string(make_listing(values), 4));
  };
  const auto masked = [](Expr mask, Exprs values, ExprSpan more = {}) {
    values.insert(values.end(), more.begin(), more.end());
    if (mask != nullptr) values.push_back(mask);
    return values;
  };
  std::visit(
      [&](const auto& sink) {
        if constexpr (requires { sink.folded; }) section("term", sink.term);
        if constexpr (requires { sink.subscripts; }) {
          section("term, subscripts, mask", masked(sink.mask, sink.term, sink.subscripts));
        }
        if constexpr (requires { sink.monoid; }) section("combine", {&sink.monoid.combine, 1});
        if constexpr (requires { sink.values; }) section("values, mask", masked(sink.mask, sink.values));
        if constexpr (requires { sink.effects; }) {
          if (sink.effects != nullptr) section("effects", {&sink.effects, 1});
        }
      },
      kernel.sink);
  if (const auto* list = assignments(kernel); list != nullptr && !list->empty()) {
    Exprs values;
    for (const Assignment& assignment : *list) {
      values.push_back(assignment.value);
      values = masked(assignment.mask, std::move(values), assignment.subscripts);
    }
    section("value, subscripts and any mask of each assignment", values);
  }
  if (const Exprs passing = roots_of(assignments_in_passing(kernel)); !passing.empty())
    section("subscripts and value of each assignment in passing", passing);
  return out;
}

std::string to_string(const Program& program) {
  constexpr std::string_view roles[] = {"input", "output", "temporary"};
  std::string out;
  for (std::size_t k = 0; k < program.slots.size(); ++k) {
    const auto& [role, layout, aligned] = program.slots[k];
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
