#include "frontend/notation/tables.hpp"

#include <algorithm>
#include <set>

#include "array/access.hpp"

namespace ricci::notation {
namespace {

bool is_used_as_matrix(const Node& element, const Variable& variable) {
  if (!variable.argument || variable.kind != Variable::Kind::array) return false;
  const Array& records = variable.arrays[0];
  if (records.dtype() != DType::record || records.rank() != 1) return false;
  const auto is_column = [](const Array& field) { return field.dtype() != DType::record && field.rank() == 1; };
  const auto is_ellipsis = [](const Node& subscript) { return subscript.is(Node::Kind::ellipsis); };
  return std::ranges::all_of(detail::fields_of(records), is_column) && element.children.size() == 1 &&
         element.children[0].children.size() == 2 && std::ranges::none_of(element.children[0].children, is_ellipsis);
}

void define_matrix(const std::string& name, Symbols& symbols) {
  ir::Program& program = trace::Context::current().program;
  const Variable& variable = *symbols.use(name);
  const Array records = variable.arrays[0];
  const std::span<const Array> fields = detail::fields_of(records);
  trace::ValueType type = trace::element_type(fields[0]);
  for (const Array& field : fields) type = trace::promote(type, trace::element_type(field));

  detail::Layout like;
  like.shape = {records.size(), std::ssize(fields)};
  like.origin = {records.origin()[0], 0};
  const Array matrix = symbols.make_array(type, like, Storage::temporary);
  const ir::Expr row = program.graph->index(0, 0, records.size());
  ir::Write write;
  for (std::size_t k = 0; k < fields.size(); ++k) {
    symbols.assign(write.assignments, matrix, {row, program.graph->integer(static_cast<std::int64_t>(k))},
                   symbols.load(fields[k], {&row, 1}));
  }
  program.kernels.push_back({{records.size()}, std::move(write)});
  symbols.define(name, matrix, {symbols.bounds(variable, records, 0)});
}

}  // namespace

void read_records_as_matrices(const Script& script, Symbols& symbols) {
  std::set<std::string_view> results(script.updated.begin(), script.updated.end());
  for (const Statement& statement : script.statements) {
    std::vector<const Node*> waiting = statement.parts();
    while (!waiting.empty()) {
      const Node& node = *waiting.back();
      waiting.pop_back();
      for (const Node& child : node.children) waiting.push_back(&child);
      if (!node.is(Node::Kind::element) || &node == &statement.left || results.contains(node.name)) continue;
      const Variable* variable = symbols.peek(node.name);
      if (variable != nullptr && is_used_as_matrix(node, *variable)) define_matrix(node.name, symbols);
    }
    results.insert(statement.target());
  }
}

}  // namespace ricci::notation
