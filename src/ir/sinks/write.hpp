#pragma once

#include "ir/sinks/rules.hpp"

namespace ricci::ir {

template <>
struct Rules<Write> {
  static constexpr std::string_view name = "write";
  static constexpr bool reads_targets = false;

  static SinkParts parts(Write& sink) { return {.assignments = &sink.assignments}; }

  static void for_each_root(Write& sink, RootVisitor visit) {
    visit(sink.effects);
    for_each_root_of(sink.assignments, visit);
  }

  static void for_each_target(Write& sink, TargetVisitor visit) { for_each_target_of(sink.assignments, visit); }

  static bool has_effect(const Write& /*sink*/, Domain domain) { return volume(domain) != 0; }

  static Exprs sure_roots(const Write& sink, Domain /*domain*/) {
    return sure_roots_of(sink.assignments, listed({}, {}, sink.effects));
  }

  static void batch(Write& sink, Expr member) { batch_assignments(sink.assignments, member); }

  static void verify(const Write& sink, const Program& program) { verify_assignments(program, sink.assignments); }

  static std::vector<Section> sections(const Write& sink) {
    return {{"effects", listed({}, {}, sink.effects)}, section_of("assignment", sink.assignments)};
  }
};

}  // namespace ricci::ir
