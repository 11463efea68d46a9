#pragma once

#include "ir/sinks/rules.hpp"

namespace ricci::ir {

template <>
struct Rules<Scatter> {
  static constexpr std::string_view name = "scatter";
  static constexpr bool reads_targets = true;

  static SinkParts parts(Scatter& sink) { return {.monoid = &sink.monoid, .term = &sink.term}; }

  static void for_each_root(Scatter& sink, RootVisitor visit) {
    for_each_root_of(sink.monoid, sink.term, visit);
    visit(sink.mask);
    std::ranges::for_each(sink.subscripts, visit);
  }

  static void for_each_target(Scatter& sink, TargetVisitor visit) { std::ranges::for_each(sink.targets, visit); }

  static bool has_effect(const Scatter& /*sink*/, Domain domain) { return volume(domain) != 0; }

  static Exprs sure_roots(const Scatter& sink, Domain /*domain*/) {
    return sink.mask != nullptr ? Exprs{sink.mask} : listed(sink.term, sink.subscripts);
  }

  static void batch(Scatter& sink, Expr member) { sink.subscripts.insert(sink.subscripts.begin(), member); }

  static void verify(const Scatter& sink, const Program& program) {
    verify_monoid(sink.monoid, sink.term);
    verify_mask(sink.mask);
    require_rule(sink.targets.size() == sink.term.size(), "a scatter has a target for each part");
    for (std::size_t k = 0; k < sink.term.size(); ++k)
      verify_access(program, *sink.targets[k], sink.subscripts, sink.term[k]->type);
  }

  static std::vector<Section> sections(const Scatter& sink) {
    return {{"term, subscripts, mask", listed(sink.term, sink.subscripts, sink.mask)},
            {"combine", {sink.monoid.combine}}};
  }
};

}  // namespace ricci::ir
