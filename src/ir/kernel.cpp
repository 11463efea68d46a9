// What can be asked of a kernel whatever its sink, answered from the sinks' Rules.
#include <algorithm>
#include <unordered_set>

#include "ir/program.hpp"
#include "ir/rewrite.hpp"
#include "ir/sinks/all.hpp"

namespace ricci::ir {
namespace {

// The Rules hand out references, so that one definition serves readers and writers. Readers leave them unchanged.
Kernel& as_mutable(const Kernel& kernel) { return const_cast<Kernel&>(kernel); }

SinkParts parts_of(const Kernel& kernel) {
  return with_rules(as_mutable(kernel), [](auto rules, auto& sink) { return rules.parts(sink); });
}

void for_each_root(const Kernel& kernel, RootVisitor visit) {
  with_rules(as_mutable(kernel), [&](auto rules, auto& sink) { rules.for_each_root(sink, visit); });
}

void for_each_target(const Kernel& kernel, TargetVisitor visit) {
  with_rules(as_mutable(kernel), [&](auto rules, auto& sink) { rules.for_each_target(sink, visit); });
}

std::vector<const Buffer*> without_repeats(std::vector<const Buffer*> buffers) {
  std::unordered_set<const Buffer*> seen;
  if (buffers.size() > 1) std::erase_if(buffers, [&](const Buffer* buffer) { return !seen.insert(buffer).second; });
  return buffers;
}

}  // namespace

void for_each_root_of(Monoid& monoid, Exprs& term, RootVisitor visit) {
  std::ranges::for_each(term, visit);
  visit(monoid.identity);
  visit(monoid.combine);
  visit(monoid.append);
}

void for_each_root_of(std::vector<Assignment>& assignments, RootVisitor visit) {
  for (Assignment& assignment : assignments) {
    visit(assignment.mask);
    std::ranges::for_each(assignment.subscripts, visit);
    visit(assignment.value);
  }
}

void for_each_target_of(std::vector<Assignment>& assignments, TargetVisitor visit) {
  for (Assignment& assignment : assignments) visit(assignment.buffer);
}

void batch_assignments(std::vector<Assignment>& assignments, Expr member) {
  for (Assignment& assignment : assignments) assignment.subscripts.insert(assignment.subscripts.begin(), member);
}

Exprs listed(Exprs first, ExprSpan second, Expr mask) {
  first.insert(first.end(), second.begin(), second.end());
  if (mask != nullptr) first.push_back(mask);
  return first;
}

Exprs sure_roots_of(std::span<const Assignment> assignments, Exprs others) {
  for (const Assignment& one : assignments) {
    if (one.per_row) continue;
    others.push_back(one.mask != nullptr ? one.mask : one.value);
    if (one.mask == nullptr) others = listed(std::move(others), one.subscripts);
  }
  return others;
}

std::vector<Expr*> roots(Kernel& kernel) {
  std::vector<Expr*> all;
  for_each_root(kernel, [&](Expr& root) {
    if (root != nullptr) all.push_back(&root);
  });
  return all;
}

Exprs roots(const Kernel& kernel) {
  Exprs all;
  for_each_root(kernel, [&](Expr root) {
    if (root != nullptr) all.push_back(root);
  });
  return all;
}

Exprs sure_roots(const Kernel& kernel) {
  return with_rules(kernel, [&](auto rules, auto& sink) { return rules.sure_roots(sink, kernel.domain); });
}

std::string_view sink_name(const Kernel& kernel) {
  return with_rules(kernel, [](auto rules, auto&) { return rules.name; });
}

bool has_effect(const Kernel& kernel) {
  return with_rules(kernel, [&](auto rules, auto& sink) { return rules.has_effect(sink, kernel.domain); });
}

bool reads_targets(const Kernel& kernel) {
  return with_rules(kernel, [](auto rules, auto&) { return rules.reads_targets; });
}

std::vector<Assignment>* assignments(Kernel& kernel) { return parts_of(kernel).assignments; }
const std::vector<Assignment>* assignments(const Kernel& kernel) { return parts_of(kernel).assignments; }

std::span<const Assignment> side_outputs(const Kernel& kernel) {
  const std::vector<Assignment>* const outputs = parts_of(kernel).side_outputs;
  return outputs != nullptr ? *outputs : std::span<const Assignment>();
}

Exprs roots_of(std::span<const Assignment> assignments) {
  Exprs all;
  for (const Assignment& one : assignments) {
    if (one.mask != nullptr) all.push_back(one.mask);
    all = listed(std::move(all), one.subscripts, one.value);
  }
  return all;
}

Exprs term_roots(const Reduce& reduce) { return listed(reduce.term, roots_of(reduce.side_outputs)); }

Monoid* sink_monoid(Kernel& kernel) { return parts_of(kernel).monoid; }
const Monoid* sink_monoid(const Kernel& kernel) { return parts_of(kernel).monoid; }

ExprSpan sink_term(const Kernel& kernel) {
  const Exprs* const term = parts_of(kernel).term;
  return term != nullptr ? *term : ExprSpan();
}

std::size_t folded_axes(const Kernel& kernel) {
  const std::size_t* const folded = parts_of(kernel).folded;
  return folded != nullptr ? *folded : 0;
}

void set_folded_axes(Kernel& kernel, std::size_t count) {
  if (std::size_t* const folded = parts_of(kernel).folded) *folded = count;
}

std::vector<const Buffer**> targets(Kernel& kernel) {
  std::vector<const Buffer**> all;
  for_each_target(kernel, [&](const Buffer*& target) { all.push_back(&target); });
  return all;
}

std::vector<const Buffer*> buffers_read(const Kernel& kernel) {
  std::vector<const Buffer*> buffers;
  for (const Expr node : postorder(roots(kernel), [](Expr node) { return node->contains(Op::load); })) {
    if (node->op == Op::load) buffers.push_back(node->buffer);
  }
  return without_repeats(std::move(buffers));
}

std::vector<const Buffer*> buffers_written(const Kernel& kernel) {
  std::vector<const Buffer*> buffers;
  for_each_target(kernel, [&](const Buffer* target) { buffers.push_back(target); });
  const auto writes = [](Expr node) { return node->contains(Op::store) || node->contains(Op::atomic); };
  for (const Expr node : postorder(roots(kernel), writes)) {
    if (node->op == Op::store || node->op == Op::atomic) buffers.push_back(node->buffer);
  }
  return without_repeats(std::move(buffers));
}

Digest digest(const Kernel& kernel) {
  Digest whole;
  whole.mix_all(kernel.domain).mix(kernel.sink.index()).mix(folded_axes(kernel)).mix(side_outputs(kernel).size());
  if (const Monoid* monoid = sink_monoid(kernel)) {
    whole.mix(monoid->level)
        .mix(monoid->traits.reducer)
        .mix(monoid->traits.commutative)
        .mix(monoid->traits.exact)
        .mix(monoid->traits.stabilised);
  }
  if (const auto* sort = std::get_if<Sort>(&kernel.sink))
    whole.mix(sort->first).mix(sort->count).mix(sort->keys.size());
  if (const std::vector<Assignment>* list = assignments(kernel)) {
    for (const Assignment& one : *list) whole.mix(one.per_row);
  }
  for_each_root(kernel, [&](Expr root) { whole.mix(root != nullptr ? root->digest : Digest()); });
  for_each_target(kernel, [&](const Buffer* target) { whole.mix(digest(*target)); });
  return whole;
}

}  // namespace ricci::ir
