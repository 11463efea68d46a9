// What the IR itself knows of each sink: one file for each, which specialises `Rules`.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.hpp"
#include "ir/program.hpp"

namespace ricci::ir {

/// It sees null roots too.
using RootVisitor = FunctionRef<void(Expr&)>;
using TargetVisitor = FunctionRef<void(const Buffer*&)>;

/// Values that print together.
struct Section {
  std::string title;
  Exprs values;
};

/// The parts that several sinks have. Each is null or empty in a sink that lacks it.
struct SinkParts {
  Monoid* monoid = nullptr;
  Exprs* term = nullptr;
  std::size_t* folded = nullptr;
  std::vector<Assignment>* assignments = nullptr;
  std::vector<Assignment>* side_outputs = nullptr;
};

/// A specialisation has these static members:
///
///     name                        as it prints
///     reads_targets               whether the result depends on what its targets held
///     parts(sink)                 its SinkParts
///     for_each_root(sink, visit)  every expression
///     for_each_target(sink, visit)
///     has_effect(sink, domain)    false if it writes nothing over this domain
///     sure_roots(sink, domain)    the roots that no mask guards
///     batch(sink, member)         gives its targets a first subscript, for a kernel that has gained a first axis
///     verify(sink, program)       throws unless its types and ranks agree
///     sections(sink)              for the printer
template <class SinkType>
struct Rules;

using Domain = std::span<const std::int64_t>;

// What the specialisations share.

void for_each_root_of(Monoid& monoid, Exprs& term, RootVisitor visit);
void for_each_root_of(std::vector<Assignment>& assignments, RootVisitor visit);
void for_each_target_of(std::vector<Assignment>& assignments, TargetVisitor visit);
void batch_assignments(std::vector<Assignment>& assignments, Expr member);
Exprs sure_roots_of(std::span<const Assignment> assignments, Exprs others = {});
Section section_of(std::string_view kind, std::span<const Assignment> assignments);
/// Both lists and then the mask, unless it is null.
Exprs listed(Exprs first, ExprSpan second = {}, Expr mask = nullptr);

void require_rule(bool holds, std::string_view rule);
void verify_mask(Expr mask);
void verify_access(const Program& program, const Buffer& buffer, ExprSpan subscripts, Type type);
void verify_monoid(const Monoid& monoid, ExprSpan term);
void verify_assignments(const Program& program, std::span<const Assignment> assignments);

}  // namespace ricci::ir
