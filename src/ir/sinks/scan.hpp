#pragma once

#include "ir/sinks/rules.hpp"

namespace ricci::ir {

template <>
struct Rules<Scan> {
  static constexpr std::string_view name = "scan";
  static constexpr bool reads_targets = false;

  static SinkParts parts(Scan& sink) { return {&sink.monoid, &sink.term, &sink.folded, &sink.assignments}; }

  static void for_each_root(Scan& sink, RootVisitor visit) {
    for_each_root_of(sink.monoid, sink.term, visit);
    for_each_root_of(sink.assignments, visit);
  }

  static void for_each_target(Scan& sink, TargetVisitor visit) { for_each_target_of(sink.assignments, visit); }

  static bool has_effect(const Scan& /*sink*/, Domain domain) { return volume(domain) != 0; }

  static Exprs sure_roots(const Scan& sink, Domain domain) {
    return sure_roots_of(sink.assignments, volume(domain) != 0 ? sink.term : Exprs());
  }

  static void batch(Scan& sink, Expr member) { batch_assignments(sink.assignments, member); }

  static void verify(const Scan& sink, const Program& program) {
    verify_monoid(sink.monoid, sink.term);
    verify_assignments(program, sink.assignments);
  }

  static std::vector<Section> sections(const Scan& sink) {
    return {{"term", sink.term}, {"combine", {sink.monoid.combine}}, section_of("assignment", sink.assignments)};
  }
};

}  // namespace ricci::ir
