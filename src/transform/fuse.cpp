// A temporary costs a write and a read of memory, so its expression moves into the kernel that reads it, where that
// repeats little work or lets a row be read once. Neighbours that sweep the same data then share one pass.
#include <algorithm>
#include <set>
#include <utility>

#include "ir/cost.hpp"
#include "ir/rewrite.hpp"
#include "transform/passes.hpp"

namespace ricci::transform {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Op;

// Past this a kernel takes no more in, which keeps compile time in step with the program's length.
constexpr std::size_t most_nodes = 1500;
// Taking a statement in rewrites the whole kernel, so a long program is first joined into small pieces.
constexpr std::size_t long_program = 200, most_nodes_in_piece = 32;
// About what writing an element and reading it back costs.
constexpr double round_trip_operations = 32;
// So few results stay in cache, and their reduction is better off with a schedule of its own.
constexpr double few_results = 1 << 20;

bool is_plain_write(const ir::Kernel& kernel) {
  return std::holds_alternative<ir::Write>(kernel.sink) && effects_of(kernel) == nullptr;
}

bool contains(const ir::Kernel& kernel, Op op) {
  return std::ranges::any_of(roots(kernel), [&](Expr root) { return root->contains(op); });
}

// The kernel's indices are its subscripts, in order, with perhaps axes of length 1 between them.
bool covers_buffer(const ir::Kernel& kernel, const ir::Assignment& assignment) {
  std::size_t axis = 0;
  for (std::size_t k = 0; k < assignment.subscripts.size(); ++k) {
    const Expr at = assignment.subscripts[k];
    const std::int64_t extent = assignment.buffer->shape[k];
    if (at->is_constant() && extent == 1) continue;
    if (at->op != Op::index || at->position != axis || extent != kernel.domain[axis]) return false;
    ++axis;
  }
  return assignment.mask == nullptr && axis == kernel.domain.size();
}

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

class Inliner {
 public:
  Inliner(ir::Program& program, bool fuses_rows, std::size_t node_limit)
      : program_(program),
        fuses_rows_(fuses_rows),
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
  void run() {
    for (std::size_t producer = program_.kernels.size(); producer-- > 0;) {
      const std::optional<std::size_t> consumer = only_reader(producer);
      if (!consumer || !can_move(producer, *consumer)) continue;
      ir::Kernel &from = program_.kernels[producer], &into = program_.kernels[*consumer];
      std::optional<ir::Kernel> fused = fused_if_better(from, into);
      if (!fused) continue;
      for (const ir::Buffer* buffer : buffers_read(from)) {
        readers_[buffer->slot].erase(producer);
        readers_[buffer->slot].insert(*consumer);
      }
      into = std::move(*fused);
      from.sink = ir::Write();
    }
  }

 private:
  std::optional<std::size_t> only_reader(std::size_t producer) const {
    const ir::Kernel& kernel = program_.kernels[producer];
    if (!is_plain_write(kernel)) return std::nullopt;
    std::set<std::size_t> readers;
    for (const ir::Assignment& assignment : *assignments(kernel)) {
      const std::uint32_t slot = assignment.buffer->slot;
      if (program_.slots[slot].role != ir::Slot::Role::temporary || writers_[slot].size() != 1 ||
          readers_[slot].size() > 1 || !covers_buffer(kernel, assignment)) {
        return std::nullopt;
      }
      readers.insert(readers_[slot].begin(), readers_[slot].end());
    }
    return readers.size() == 1 && *readers.begin() > producer ? std::optional(*readers.begin()) : std::nullopt;
  }

  bool can_move(std::size_t producer, std::size_t consumer) const {
    if (program_.loop_around(producer) != program_.loop_around(consumer) ||
        effects_of(program_.kernels[consumer]) != nullptr) {
      return false;
    }
    return std::ranges::none_of(buffers_read(program_.kernels[producer]), [&](const ir::Buffer* buffer) {
      const auto writer = writers_[buffer->slot].upper_bound(producer);
      return writer != writers_[buffer->slot].end() && *writer < consumer;
    });
  }

  std::optional<ir::Kernel> fused_if_better(const ir::Kernel& producer, const ir::Kernel& consumer) const {
    const std::vector<ir::Assignment>& results = *assignments(producer);
    const auto result_for = [&](Expr load) {
      return std::ranges::find(results, load->buffer, &ir::Assignment::buffer);
    };
    const Exprs nodes = postorder(roots(consumer));
    if (nodes.size() > node_limit_) return std::nullopt;

    // The parts of one element are computed together, so each subscript counts once.
    const auto counts = ir::evaluation_counts(roots(consumer));
    const bool can_fail = contains(producer, Op::check);
    const Exprs sure = can_fail ? unconditional_nodes(consumer) : Exprs();
    std::set<Exprs> places;
    std::set<const ir::Buffer*> parts_read;
    double reads = 0;
    for (const Expr node : nodes) {
      if (node->op != Op::load) continue;
      if (result_for(node) == results.end()) {
        const auto same_slot = [&](const ir::Assignment& result) { return result.buffer->slot == node->buffer->slot; };
        if (std::ranges::any_of(results, same_slot)) return std::nullopt;
        continue;
      }
      if (!keeps_checks(producer, *result_for(node), node->subscripts())) return std::nullopt;
      parts_read.insert(node->buffer);
      const bool bare = std::ranges::all_of(node->subscripts(), [](Expr at) { return at->op == Op::index; });
      if (can_fail && (!bare || std::ranges::find(sure, node) == sure.end())) return std::nullopt;
      if (places.emplace(node->subscripts().begin(), node->subscripts().end()).second) {
        reads += counts.at(node) * static_cast<double>(ir::volume(consumer.domain));
      }
    }
    const auto elements = static_cast<double>(ir::volume(producer.domain));
    // An element that is never read must still report its error.
    if (can_fail && (reads != elements || parts_read.size() != results.size())) return std::nullopt;

    const bool reduces = contains(producer, Op::fold);
    const double extra_work = (reads / elements - 1) * ir::operation_count(roots(producer));
    const bool nests_badly =
        reduces && elements < few_results && (!is_plain_write(consumer) || contains(consumer, Op::fold));
    const bool pays =
        reduces ? reads <= elements && !nests_badly : extra_work <= round_trip_operations && reads <= 8 * elements;
    if (!pays && !(reduces && fuses_rows_)) return std::nullopt;

    ir::Kernel fused = consumer;
    ir::Graph& graph = *program_.graph;
    rewrite(graph, fused, [&](Expr node, ir::ExprSpan operands) -> Expr {
      if (node->op != Op::load || result_for(node) == results.end()) return nullptr;
      const ir::Assignment& result = *result_for(node);
      Exprs indices;
      for (std::size_t k = 0; k < result.subscripts.size(); ++k) {
        if (result.subscripts[k]->op == Op::index) indices.push_back(operands[k + 1]);
      }
      return substitute(graph, result.value, {0, indices, {}});
    });
    return pays || is_row_pass(fused) ? std::optional(std::move(fused)) : std::nullopt;
  }

  ir::Program& program_;
  bool fuses_rows_;
  std::size_t node_limit_;
  std::vector<std::set<std::size_t>> readers_, writers_;  // kernels, for each slot
};

bool any_overlap(const ir::Program& program, const std::vector<const ir::Buffer*>& some,
                 const std::vector<const ir::Buffer*>& others) {
  return std::ranges::any_of(some, [&](const ir::Buffer* a) {
    return std::ranges::any_of(others, [&](const ir::Buffer* b) { return program.may_overlap(a->slot, b->slot); });
  });
}

// Loads that touch each element about once, so that sharing them saves traffic.
Exprs streamed_loads(const ir::Kernel& kernel) {
  Exprs loads;
  for (const auto& [node, count] : ir::evaluation_counts(roots(kernel))) {
    const double reads = count * static_cast<double>(ir::volume(kernel.domain));
    if (node->op == Op::load && reads <= 2 * static_cast<double>(ir::volume(node->buffer->shape)))
      loads.push_back(node);
  }
  return loads;
}

bool should_share_pass(const ir::Program& program, const ir::Kernel& first, const ir::Kernel& second) {
  constexpr std::size_t most_results = 16;
  if (!is_plain_write(first) || !is_plain_write(second) || first.domain != second.domain ||
      assignments(first)->size() + assignments(second)->size() > most_results ||
      is_row_pass(first) != is_row_pass(second)) {
    return false;
  }
  const auto written_first = buffers_written(first), written_second = buffers_written(second);
  if (any_overlap(program, written_first, buffers_read(second)) ||
      any_overlap(program, written_first, written_second) ||
      any_overlap(program, written_second, buffers_read(first))) {
    return false;
  }
  const Exprs ours = streamed_loads(first), theirs = streamed_loads(second);
  return std::ranges::find_first_of(ours, theirs) != ours.end();
}

void join_neighbours(ir::Program& program) {
  for (std::size_t k = 1; k < program.kernels.size(); ++k) {
    ir::Kernel &first = program.kernels[k - 1], &second = program.kernels[k];
    if (program.loop_around(k - 1) != program.loop_around(k) || !should_share_pass(program, first, second)) continue;
    const std::vector<ir::Assignment> moved = std::exchange(*assignments(first), {});
    assignments(second)->insert(assignments(second)->begin(), moved.begin(), moved.end());
  }
}

}  // namespace

void fuse(ir::Program& program, bool fuses_rows) {
  if (program.kernels.size() < 2) return;
  if (program.kernels.size() > long_program) {
    Inliner(program, fuses_rows, most_nodes_in_piece).run();
    remove_dead_kernels(program);
  }
  Inliner(program, fuses_rows, most_nodes).run();
  remove_dead_kernels(program);
  join_neighbours(program);
  remove_dead_kernels(program);
}

}  // namespace ricci::transform
