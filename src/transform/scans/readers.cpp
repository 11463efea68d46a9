// A Scan cannot move into its readers as a formula can, so an elementwise reader moves into the Scan. Each point then
// does the work of the reader's point that wants its element, and what nothing else reads is never stored.
#include <algorithm>
#include <unordered_map>
#include <utility>

#include "ir/linear.hpp"
#include "ir/rewrite.hpp"
#include "transform/builder/builder.hpp"
#include "transform/fuse/footprint.hpp"
#include "transform/fuse/fuse.hpp"
#include "transform/scans/passes.hpp"

namespace ricci::transform {
namespace {

using ir::Expr;
using ir::Exprs;

/// The reader's point that each point of the scan stands for, where `mask` holds.
struct Pairing {
  Exprs indices;
  Expr mask;
};

bool is_kernel_index(const ir::Linear::Term& term) { return term.atom->op == ir::Op::index && term.atom->level == 0; }

// Solves `read == written` for the reader's indices. Those of a row-major position pair off one by one.
bool solve(ir::Graph& graph, Expr read, Expr written, Pairing& pairing) {
  const ir::Linear wanted = ir::linear_form(read);
  ir::Linear given = ir::linear_form(written);
  given.constant -= wanted.constant;
  if (!std::ranges::all_of(wanted.terms, is_kernel_index)) return false;
  const auto bind = [&](Expr index, Expr value) {
    return std::exchange(pairing.indices[index->position], value) == nullptr;
  };
  if (wanted.terms.empty()) {
    pairing.mask = graph.both(pairing.mask, graph.eq(build(graph, given), graph.integer(0)));
    return true;
  }
  if (const auto [index, coefficient] = wanted.terms[0]; wanted.terms.size() == 1) {
    ir::Linear value;
    value.add(given, coefficient);
    const Expr solution = build(graph, value);
    pairing.mask = graph.both(pairing.mask, builder::in_range(graph, solution, index->integer()));
    return std::abs(coefficient) == 1 && bind(index, solution);
  }
  if (given.constant != 0 || given.terms.size() != wanted.terms.size()) return false;
  std::int64_t points = 1;
  for (const auto& [index, coefficient] : wanted.terms) {
    const auto same = std::ranges::find(given.terms, coefficient, &ir::Linear::Term::coefficient);
    if (same == given.terms.end() || !is_kernel_index(*same) || same->atom->bits != index->bits ||
        !bind(index, same->atom))
      return false;
    points *= index->integer();
  }
  return read->range.high - read->range.low + 1 == points;
}

std::optional<Pairing> pair_points(ir::Graph& graph, const ir::Kernel& reader, Expr load,
                                   const ir::Assignment& written) {
  if (std::ranges::any_of(written.subscripts, [](Expr at) { return at->contains(ir::Op::parameter); })) return {};
  Pairing pairing{Exprs(reader.domain.size()), written.mask != nullptr ? written.mask : graph.boolean(true)};
  for (std::size_t k = 0; k < written.subscripts.size(); ++k) {
    if (!solve(graph, load->subscripts()[k], written.subscripts[k], pairing)) return {};
  }
  for (std::size_t axis = 0; axis < reader.domain.size(); ++axis) {
    if (reader.domain[axis] == 1) pairing.indices[axis] = graph.integer(0);
    if (pairing.indices[axis] == nullptr) return {};
  }
  return pairing;
}

// The parts of a state share an array, and differ in a constant subscript.
bool may_write(const ir::Assignment& one, Expr load) {
  return one.buffer == load->buffer && std::ranges::equal(one.subscripts, load->subscripts(), [](Expr a, Expr b) {
           return a->range.low <= b->range.high && b->range.low <= a->range.high;
         });
}

class ReaderFusion {
 public:
  explicit ReaderFusion(ir::Program& program)
      : program_(program), graph_(*program.graph), writers_(program.slots.size()) {
    for (const ir::Kernel& kernel : program.kernels) {
      for (const ir::Buffer* buffer : footprints_.emplace_back(kernel).written) ++writers_[buffer->slot];
    }
  }

  bool run() {
    bool changed = false;
    for (std::size_t scan = 0; scan < program_.kernels.size(); ++scan) {
      const std::size_t end = std::min(program_.kernels.size(), scan + 1 + furthest_partner);
      for (std::size_t reader = scan + 1; reader < end; ++reader) changed = fuse_pair(scan, reader) || changed;
    }
    return changed;
  }

 private:
  bool fuse_pair(std::size_t first, std::size_t second) {
    const ir::Kernel &scan = program_.kernels[first], &reader = program_.kernels[second];
    if (!std::holds_alternative<ir::Scan>(scan.sink) || !is_plain_write(reader) || contains(reader, ir::Op::fold) ||
        !has_effect(scan) || !has_effect(reader) || overwrites(program_, footprints_[second], footprints_[first]) ||
        overlap(program_, footprints_[second].written, footprints_[second].read)) {
      return false;
    }
    const auto footprint = [&](std::size_t k) -> const Footprint& { return footprints_[k]; };
    const std::optional<std::size_t> place = meeting_place(program_, footprint, first, second);
    std::optional<ir::Kernel> fused = place ? joined(scan, reader) : std::nullopt;
    if (!fused) return false;
    for (const std::size_t k : {first, second}) {
      program_.kernels[k] = k == *place ? *fused : ir::Kernel{{}, ir::Write()};
      footprints_[k] = Footprint(program_.kernels[k]);
    }
    return true;
  }

  std::optional<ir::Kernel> joined(ir::Kernel scan, ir::Kernel reader) const {
    std::vector<ir::Assignment>& results = *assignments(scan);
    const Exprs nodes = postorder(roots(std::as_const(reader)));
    if (nodes.size() + postorder(roots(std::as_const(scan))).size() > most_fused_nodes) return {};
    std::optional<Pairing> pairing;
    std::unordered_map<Expr, Expr> values;
    for (const Expr load : nodes) {
      if (load->op != ir::Op::load || !overlap(program_, {load->buffer}, buffers_written(scan))) continue;
      const auto may_give = [&](const ir::Assignment& one) { return may_write(one, load); };
      const auto result = std::ranges::find_if(results, may_give);
      if (std::ranges::count_if(results, may_give) != 1 || !is_only_writer(scan, *result)) return {};
      const std::optional<Pairing> own = pair_points(graph_, reader, load, *result);
      // A load in an arm may stray from the elements that there are, and its point would then be lost.
      if (!own || !load->proven || (pairing && (own->indices != pairing->indices || own->mask != pairing->mask)))
        return {};
      pairing = own;
      values[load] = result->value;
    }
    if (!pairing) return {};

    // Results stand in as parameters past the scan's own while the reader's indices change.
    ir::Binding binding{0, pairing->indices, Exprs(sink_monoid(scan)->size())};
    rewrite(graph_, reader, [&](Expr node, ir::ExprSpan) -> Expr {
      if (!values.contains(node)) return nullptr;
      binding.parameters.push_back(values.at(node));
      return graph_.parameter(0, binding.parameters.size() - 1, node->type);
    });
    for (Expr* root : roots(reader)) *root = substitute(graph_, *root, binding);
    for (ir::Assignment& one : *assignments(reader)) {
      if (one.per_row) return {};
      const Expr mask =
          one.mask != nullptr ? graph_.if_(pairing->mask, one.mask, graph_.boolean(false)) : pairing->mask;
      one.mask = mask == graph_.boolean(true) ? nullptr : mask;
      results.push_back(std::move(one));
    }
    scan.statements.merge(reader.statements);
    return scan;
  }

  // Then the scan has written whichever element is read.
  bool is_only_writer(const ir::Kernel& scan, const ir::Assignment& result) const {
    const Buffers written = buffers_written(scan);
    return program_.slots[result.buffer->slot].role != ir::Slot::Role::input &&
           writers_[result.buffer->slot] == std::ranges::count(written, result.buffer->slot, &ir::Buffer::slot);
  }

  ir::Program& program_;
  ir::Graph& graph_;
  std::vector<Footprint> footprints_;
  std::vector<std::ptrdiff_t> writers_;  // for each slot
};

}  // namespace

void fuse_scan_readers(ir::Program& program) {
  const auto is_scan = [](const ir::Kernel& kernel) { return std::holds_alternative<ir::Scan>(kernel.sink); };
  if (std::ranges::any_of(program.kernels, is_scan) && ReaderFusion(program).run()) remove_dead_kernels(program);
}

}  // namespace ricci::transform
