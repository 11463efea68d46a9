#pragma once

#include "ir/sinks/rules.hpp"

namespace ricci::ir {

template <>
struct Rules<Select> {
  static constexpr std::string_view name = "select";
  static constexpr bool reads_targets = false;

  static SinkParts parts(Select& /*sink*/) { return {}; }

  static void for_each_root(Select& sink, RootVisitor visit) {
    visit(sink.mask);
    std::ranges::for_each(sink.values, visit);
  }

  static void for_each_target(Select& sink, TargetVisitor visit) {
    std::ranges::for_each(sink.targets, visit);
    visit(sink.count);
  }

  // It always writes its count.
  static bool has_effect(const Select& /*sink*/, Domain /*domain*/) { return true; }

  static Exprs sure_roots(const Select& sink, Domain /*domain*/) {
    return sink.mask != nullptr ? Exprs{sink.mask} : sink.values;
  }

  static void batch(Select& /*sink*/, Expr /*member*/) {
    throw Error(
        ErrorKind::shape,
        "the members of a batch would each keep their own number of elements; reduce them, or use a conditional");
  }

  static void verify(const Select& sink, const Program& /*program*/) {
    verify_mask(sink.mask);
    require_rule(sink.targets.size() == sink.values.size() && sink.count->type == Type::int64,
                 "a select has a target for each value, and an int64 count");
  }

  static std::vector<Section> sections(const Select& sink) {
    return {{"values, mask", listed(sink.values, {}, sink.mask)}};
  }
};

}  // namespace ricci::ir
