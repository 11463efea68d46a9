#pragma once

#include "frontend/notation/cursor.hpp"
#include "frontend/notation/syntax.hpp"

namespace ricci::notation {

/// Reads expressions by precedence climbing. Names are left unresolved.
class ExpressionParser {
 public:
  explicit ExpressionParser(Cursor& cursor) : in_(cursor) {}

  Node pipeline();
  Node conditional();
  /// `first:end` or `axes(A, k)`.
  Node range();
  /// A name with its subscripts and fields, if any.
  Node element();
  /// A name with its apostrophes.
  Node primed_name(std::string_view what);

 private:
  Node binary(int least_precedence);
  Node prefixed();
  Node power();
  Node primary();
  Node number();
  Node named();
  Node subscripts();
  Node call(Node head);
  Node axis_query(Node::Kind kind, Place place);
  Node reduction(Node head);
  Node block();
  Node finaliser(Node function) const;

  Cursor& in_;
  std::size_t open_subscripts_ = 0;
};

/// A type as the notation spells it: NumPy's names, and `Int`.
std::optional<DType> type_named(std::string_view name);
std::vector<std::string> type_names();

}  // namespace ricci::notation
