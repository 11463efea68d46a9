#pragma once

#include "ir/graph.hpp"

namespace ricci::ir {

/// An integer expression as `constant + Σ coefficient × atom`. An atom is an index, or whatever else is not a sum or a
/// product with a constant.
struct Linear {
  struct Term {
    Expr atom;
    std::int64_t coefficient;
    friend bool operator==(const Term&, const Term&) = default;
  };
  std::int64_t constant = 0;
  std::vector<Term> terms;  // none with coefficient 0; loop-invariant atoms and outer indices first

  std::int64_t coefficient(Expr atom) const;
  /// Of the index at `level` and `position`.
  std::int64_t coefficient(unsigned level, std::size_t position) const;
  /// The kernel's axes that are used by atoms other than the indices themselves.
  std::uint64_t irregular_axes() const;
  void add(const Linear& other, std::int64_t scale = 1);
  friend bool operator==(const Linear&, const Linear&) = default;
};

Linear linear_form(Expr value);

/// The sum in canonical order, with the constant added last. Its numbers are incidental.
Expr build(Graph& graph, const Linear& form, Type type = Type::int64);

}  // namespace ricci::ir
