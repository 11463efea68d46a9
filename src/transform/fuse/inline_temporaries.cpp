// A temporary costs a write and a read of memory, so its expression moves into the kernels that read it, where that
// repeats little work or lets a row be read once.
#include <algorithm>
#include <set>
#include <utility>

#include "ir/rewrite.hpp"
#include "ir/work.hpp"
#include "transform/fuse/fuse.hpp"
#include "transform/order/order.hpp"

namespace ricci::transform {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Op;

constexpr std::size_t most_readers = 4;
// About what writing an element and reading it back costs.
constexpr double round_trip_operations = 32;
// Below this many elements, storing results that can fail costs less than checking them apart.
constexpr double few_checked = 1 << 16;
// So few results stay in cache, and their reduction is better off with a schedule of its own.
constexpr double few_results = 1 << 20;

// A checked subscript is checked only where the expression that replaces the load is sure to use it.
bool keeps_checks(const ir::Kernel& producer, const ir::Assignment& result, ir::ExprSpan subscripts) {
  for (std::size_t k = 0; k < subscripts.size(); ++k) {
    if (!subscripts[k]->contains(Op::check)) continue;
    const Exprs sure = unconditional_nodes({producer.domain, ir::Write{{{result.buffer, {}, result.value}}}});
    const Expr index = result.subscripts[k];
    if (index->op != Op::index || std::ranges::find(sure, index) == sure.end()) return false;
  }
  return true;
}

double points_of(const ir::Kernel& kernel) { return static_cast<double>(ir::volume(kernel.domain)); }

const ir::Assignment* result_for(const ir::Kernel& producer, Expr load) {
  const std::vector<ir::Assignment>& results = *assignments(producer);
  const auto found = std::ranges::find(results, load->buffer, &ir::Assignment::buffer);
  return found != results.end() ? &*found : nullptr;
}

// Each reader can compute a light result for itself, from no more memory than it would read for the result.
bool is_worth_repeating(const ir::Kernel& producer, std::size_t readers) {
  if (readers > most_readers || contains(producer, Op::fold) || contains(producer, Op::check)) return false;
  const Exprs nodes = postorder(roots(producer));
  const std::uint64_t all_axes = producer.domain.size() < 64 ? (std::uint64_t{1} << producer.domain.size()) - 1 : ~0ULL;
  std::int64_t extra_arrays = 0, extra_bytes = 0;
  for (const Expr node : nodes) {
    if (node->op != Op::load || node->axes != all_axes) continue;
    ++extra_arrays;
    extra_bytes += size_of(node->type);
  }
  for (const ir::Assignment& result : *assignments(producer)) {
    --extra_arrays;
    extra_bytes -= size_of(result.buffer->type);
  }
  return (extra_arrays <= 0 || extra_bytes <= 0) &&
         static_cast<double>(readers - 1) * ir::operation_count(roots(producer)) <= round_trip_operations;
}

// Evaluates every result for the sake of its errors, and stores one bit.
ir::Kernel only_checks(ir::Program& program, const ir::Kernel& producer) {
  ir::Graph& graph = *program.graph;
  Exprs terms, extents;
  for (const ir::Assignment& result : *assignments(producer))
    terms.push_back(graph.cast(result.value, ir::Type::boolean));
  for (const std::int64_t extent : producer.domain) extents.push_back(graph.size(extent));
  terms = substitute(graph, terms, {0, graph.indices(1, producer.domain)});
  const ir::Monoid any = primitive_monoid(graph, ir::Prim::bit_or, graph.tuple(terms)->parts, 1);
  ir::Write write;
  for (const Expr total : graph.parts(graph.fold(any, extents, terms)))
    write.assignments.push_back({program.buffer(program.add_temporary(bool_, {})), {}, total});
  return {{}, std::move(write), producer.statements};
}

/// How a consumer reads a producer's results.
struct Use {
  double reads = 0;
  /// It is sure to meet every error that the producer would, which an element that is never read must still report.
  bool reports_errors = true;
};

class Inliner {
 public:
  Inliner(ir::Program& program, const Traits& traits, std::size_t node_limit)
      : program_(program),
        traits_(traits),
        node_limit_(node_limit),
        readers_(program.slots.size()),
        writers_(program.slots.size()) {
    for (std::size_t k = 0; k < program.kernels.size(); ++k) {
      for (const ir::Buffer* buffer : buffers_read(program.kernels[k])) readers_[buffer->slot].insert(k);
      for (const ir::Buffer* buffer : buffers_written(program.kernels[k])) writers_[buffer->slot].insert(k);
    }
    for (const auto& [a, b] : program.overlaps) {
      writers_[a].insert(writers_[b].begin(), writers_[b].end());
      writers_[b].insert(writers_[a].begin(), writers_[a].end());
    }
  }

  // Last first: what has two readers may have one, once they have been joined.
  bool run() {
    bool changed = false;
    for (std::size_t producer = program_.kernels.size(); producer-- > 0;)
      changed = move_to_readers(producer) || changed;
    return changed;
  }

 private:
  bool move_to_readers(std::size_t producer) {
    ir::Kernel& from = program_.kernels[producer];
    const std::set<std::size_t> consumers = readers_of(producer);
    if (consumers.empty() || (consumers.size() > 1 && !is_worth_repeating(from, consumers.size()))) return false;
    std::vector<ir::Kernel> fused;
    bool reports_errors = true;
    for (const std::size_t consumer : consumers) {
      const ir::Kernel& into = program_.kernels[consumer];
      std::optional<Use> use = can_move(producer, consumer) ? use_of(from, into) : std::nullopt;
      if (use && program_.loop_around(consumer) != program_.loop_around(producer))
        use->reads *= static_cast<double>(program_.runs_of(consumer));
      std::optional<ir::Kernel> better = use ? fused_if_better(from, into, *use) : std::nullopt;
      if (!better) return false;
      better->statements.insert(from.statements.begin(), from.statements.end());
      fused.push_back(std::move(*better));
      reports_errors = use->reports_errors;
    }
    for (const ir::Buffer* buffer : buffers_read(from)) {
      if (reports_errors) readers_[buffer->slot].erase(producer);
      readers_[buffer->slot].insert(consumers.begin(), consumers.end());
    }
    auto next = fused.begin();
    for (const std::size_t consumer : consumers) program_.kernels[consumer] = std::move(*next++);
    from = reports_errors ? ir::Kernel{{}, ir::Write()} : only_checks(program_, from);
    return true;
  }

  /// None, unless it alone writes the whole of some temporaries, which only a few later kernels read.
  std::set<std::size_t> readers_of(std::size_t producer) const {
    const ir::Kernel& kernel = program_.kernels[producer];
    if (!is_plain_write(kernel)) return {};
    std::set<std::size_t> readers;
    for (const ir::Assignment& assignment : *assignments(kernel)) {
      const std::uint32_t slot = assignment.buffer->slot;
      if (program_.slots[slot].role != ir::Slot::Role::temporary || writers_[slot].size() != 1 ||
          readers_[slot].size() > most_readers || !covers_buffer(kernel, assignment)) {
        return {};
      }
      readers.insert(readers_[slot].begin(), readers_[slot].end());
    }
    if (!readers.empty() && *readers.begin() <= producer) return {};
    return readers;
  }

  // A reduction stays out of a recurrence, whose steps are too small to run it well.
  bool can_move(std::size_t producer, std::size_t consumer) const {
    const ir::Kernel& moved = program_.kernels[producer];
    if (std::holds_alternative<ir::Sort>(program_.kernels[consumer].sink) && order::hold_long_fold(roots(moved)))
      return false;
    const ir::Loop *const from = program_.loop_around(producer), *const into = program_.loop_around(consumer);
    if (effects_of(program_.kernels[consumer]) != nullptr || is_tiled(program_.kernels[consumer]) ||
        (from != into && (from != nullptr || contains(moved, Op::fold) || contains(moved, Op::check)))) {
      return false;
    }
    // A step that overwrote the producer's operands would have to copy them first.
    const std::size_t last_read =
        from == into ? consumer + (into != nullptr ? 1 : 0) : program_.loops_around(consumer).front()->last;
    return std::ranges::none_of(buffers_read(moved), [&](const ir::Buffer* buffer) {
      const auto writer = writers_[buffer->slot].upper_bound(producer);
      return writer != writers_[buffer->slot].end() && *writer < last_read;
    });
  }

  std::optional<Use> use_of(const ir::Kernel& producer, const ir::Kernel& consumer) const {
    const Exprs nodes = postorder(roots(consumer));
    if (nodes.size() > node_limit_) return std::nullopt;
    const std::vector<ir::Assignment>& results = *assignments(producer);
    const auto counts = evaluations(consumer);
    const bool can_fail = contains(producer, Op::check);
    const Exprs sure = can_fail ? unconditional_nodes(consumer) : Exprs();
    std::set<Exprs> places;
    std::set<const ir::Buffer*> parts_read;
    Use use;
    for (const Expr node : nodes) {
      if (node->op != Op::load) continue;
      const ir::Assignment* const result = result_for(producer, node);
      if (result == nullptr) {
        const auto same_slot = [&](const ir::Assignment& one) { return one.buffer->slot == node->buffer->slot; };
        if (std::ranges::any_of(results, same_slot)) return std::nullopt;
        continue;
      }
      if (!keeps_checks(producer, *result, node->subscripts())) return std::nullopt;
      parts_read.insert(node->buffer);
      const bool bare = std::ranges::all_of(node->subscripts(), [](Expr at) { return at->op == Op::index; });
      if (can_fail && (!bare || std::ranges::find(sure, node) == sure.end())) use.reports_errors = false;
      // The parts of one element are computed together, so each subscript counts once.
      if (places.emplace(node->subscripts().begin(), node->subscripts().end()).second) use.reads += counts.at(node);
    }
    if (can_fail && (use.reads != points_of(producer) || parts_read.size() != results.size()))
      use.reports_errors = false;
    return use;
  }

  std::optional<ir::Kernel> fused_if_better(const ir::Kernel& producer, const ir::Kernel& consumer,
                                            const Use& use) const {
    const double elements = points_of(producer);
    if (!use.reports_errors && (elements < few_checked || use.reads > elements)) return std::nullopt;
    const bool reduces = contains(producer, Op::fold);
    const double extra_work = (use.reads / elements - 1) * ir::operation_count(roots(producer));
    const bool nests_badly =
        reduces && elements < few_results && (!is_plain_write(consumer) || contains(consumer, Op::fold));
    const bool pays = reduces ? use.reads <= elements && !nests_badly
                              : extra_work <= round_trip_operations && use.reads <= 8 * elements;
    const bool for_each_row = producer.domain.size() < consumer.domain.size();
    if (!pays && !(traits_.fuses_rows && (reduces || for_each_row))) return std::nullopt;

    ir::Kernel fused = consumer;
    ir::Graph& graph = *program_.graph;
    rewrite(graph, fused, [&](Expr node, ir::ExprSpan operands) -> Expr {
      const ir::Assignment* const result = node->op == Op::load ? result_for(producer, node) : nullptr;
      if (result == nullptr) return nullptr;
      Exprs indices;
      for (std::size_t k = 0; k < result->subscripts.size(); ++k) {
        if (result->subscripts[k]->op == Op::index) indices.push_back(operands[k + 1]);
      }
      return substitute(graph, result->value, {0, indices, {}});
    });
    if (pays) return fused;
    const double affordable =
        operations(producer) + operations(consumer) + 2 * round_trip_operations * points_of(consumer);
    const bool one_pass = (traits_.fuses_columns && is_column_pass(fused)) || as_row_pass(graph, fused);
    if (!one_pass || operations(fused) > affordable) return std::nullopt;
    return fused;
  }

  ir::Program& program_;
  Traits traits_;
  std::size_t node_limit_;
  std::vector<std::set<std::size_t>> readers_, writers_;  // kernels, for each slot
};

}  // namespace

bool inline_temporaries(ir::Program& program, const Traits& traits, std::size_t node_limit) {
  return program.kernels.size() > 1 && Inliner(program, traits, node_limit).run();
}

}  // namespace ricci::transform
