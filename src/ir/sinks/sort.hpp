#pragma once

#include "ir/sinks/rules.hpp"

namespace ricci::ir {

template <>
struct Rules<Sort> {
  static constexpr std::string_view name = "sort";
  static constexpr bool reads_targets = false;

  static SinkParts parts(Sort& sink) { return {nullptr, &sink.keys, &sink.folded, &sink.assignments}; }

  static void for_each_root(Sort& sink, RootVisitor visit) {
    std::ranges::for_each(sink.keys, visit);
    visit(sink.less);
    for_each_root_of(sink.assignments, visit);
  }

  static void for_each_target(Sort& sink, TargetVisitor visit) { for_each_target_of(sink.assignments, visit); }

  static bool has_effect(const Sort& sink, Domain domain) { return sink.count != 0 && volume(domain) != 0; }

  // Only the points that are chosen assign.
  static Exprs sure_roots(const Sort& sink, Domain domain) { return has_effect(sink, domain) ? sink.keys : Exprs(); }

  static void batch(Sort& sink, Expr member) { batch_assignments(sink.assignments, member); }

  static void verify(const Sort& sink, const Program& program) {
    require_rule(!sink.keys.empty() && sink.first >= 0 && sink.count >= 0, "a sort has a key, and a range of ranks");
    require_rule(std::ranges::none_of(sink.keys, is_half, &Node::type), "keys are widened before they are compared");
    verify_mask(sink.less);
    verify_assignments(program, sink.assignments);
  }

  static std::vector<Section> sections(const Sort& sink) {
    return {
        {"keys, for ranks " + std::to_string(sink.first) + ":" + std::to_string(sink.first + sink.count), sink.keys},
        {"less", listed({}, {}, sink.less)},
        section_of("assignment", sink.assignments)};
  }
};

}  // namespace ricci::ir
