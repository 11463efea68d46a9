#pragma once

#include "ir/sinks/rules.hpp"

namespace ricci::ir {

template <>
struct Rules<Reduce> {
  static constexpr std::string_view name = "reduce";
  static constexpr bool reads_targets = false;

  static SinkParts parts(Reduce& sink) {
    return {&sink.monoid, &sink.term, &sink.folded, &sink.assignments, &sink.side_outputs};
  }

  static void for_each_root(Reduce& sink, RootVisitor visit) {
    for_each_root_of(sink.monoid, sink.term, visit);
    for_each_root_of(sink.assignments, visit);
    for_each_root_of(sink.side_outputs, visit);
  }

  static void for_each_target(Reduce& sink, TargetVisitor visit) {
    for_each_target_of(sink.assignments, visit);
    for_each_target_of(sink.side_outputs, visit);
  }

  // The total of no terms is still assigned.
  static bool has_effect(const Reduce& sink, Domain domain) {
    return volume(domain.first(domain.size() - sink.folded)) != 0;
  }

  static Exprs sure_roots(const Reduce& sink, Domain domain) {
    return sure_roots_of(sink.assignments, volume(domain) != 0 ? sink.term : Exprs());
  }

  static void batch(Reduce& sink, Expr member) {
    batch_assignments(sink.assignments, member);
    batch_assignments(sink.side_outputs, member);
  }

  static void verify(const Reduce& sink, const Program& program) {
    verify_monoid(sink.monoid, sink.term);
    verify_assignments(program, sink.assignments);
    verify_assignments(program, sink.side_outputs);
    for (const Assignment& output : sink.side_outputs)
      require_rule(output.mask == nullptr, "a side output has no mask");
  }

  static std::vector<Section> sections(const Reduce& sink) {
    return {{"term", sink.term},
            {"combine", {sink.monoid.combine}},
            section_of("assignment", sink.assignments),
            section_of("side output", sink.side_outputs)};
  }
};

}  // namespace ricci::ir
