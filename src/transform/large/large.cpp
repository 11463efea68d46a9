// Nothing large is stored behind the user's back. A temporary that is far larger than a program's arguments and
// results, and that fusion would not remove, is made a block of rows at a time by the kernels that read it. Where they
// do not read it by rows, they compute each element again.
#include <algorithm>
#include <utility>

#include "ir/compared_sums.hpp"
#include "ir/rewrite.hpp"
#include "transform/large/limit.hpp"
#include "transform/large/strip.hpp"
#include "transform/sums/passes.hpp"

namespace ricci::transform {
namespace {

using namespace large;

// Several blocks are alive at once, and each should stay in a cache.
constexpr double least_block_bytes = 16 << 20, blocks_in_limit = 16;

std::set<std::uint32_t> slots_over(const ir::Program& program, double limit) {
  std::set<std::uint32_t> slots;
  if (std::ranges::none_of(program.slots, [&](const ir::Slot& slot) { return bytes_of(slot) > limit; })) return slots;
  for (const ir::Kernel& kernel : program.kernels) {
    for (const auto& buffers : {ir::buffers_read(kernel), ir::buffers_written(kernel)}) {
      for (const ir::Buffer* buffer : buffers) {
        if (bytes_of(program.slots[buffer->slot]) > limit) slots.insert(buffer->slot);
      }
    }
  }
  return slots;
}

// Later passes take the largest slot for what a program may store, so those that nothing uses any more are emptied.
void shrink_unused(ir::Program& program, double limit) {
  const std::set<std::uint32_t> used = slots_over(program, limit);
  for (std::uint32_t slot = 0; slot < program.slots.size(); ++slot) {
    if (bytes_of(program.slots[slot]) <= limit || used.contains(slot)) continue;
    const std::uint32_t stand_in = program.add_temporary(program.slots[slot].layout->dtype, {});
    program.slots[slot] = program.slots[stand_in];
  }
}

// Those that one kernel writes, outside loops, from arrays that stay as they are.
Formulas find_formulas(const ir::Program& program, std::set<std::uint32_t> slots) {
  std::map<std::uint32_t, std::set<std::size_t>> writers;
  for (std::size_t k = 0; k < program.kernels.size(); ++k) {
    for (const ir::Buffer* buffer : ir::buffers_written(program.kernels[k])) writers[buffer->slot].insert(k);
  }
  // Nothing can be moved into a kernel that runs in tiles.
  for (const ir::Kernel& kernel : program.kernels) {
    if (!ir::is_tiled(kernel)) continue;
    for (const ir::Buffer* buffer : ir::buffers_read(kernel)) slots.erase(buffer->slot);
  }
  const ir::ComparedSums compared(program);
  Formulas formulas;
  for (const std::uint32_t slot : slots) {
    if (!writers.contains(slot)) continue;
    const std::size_t number = *writers.at(slot).begin();
    const ir::Kernel& kernel = program.kernels[number];
    const auto changes = [&](const ir::Buffer* read) {
      return std::ranges::any_of(writers, [&](const auto& written) {
        return program.may_overlap(read->slot, written.first) && *written.second.rbegin() >= number;
      });
    };
    if (writers.at(slot).size() != 1 || !is_plain_write(kernel) || program.loop_around(number) != nullptr ||
        std::ranges::any_of(ir::buffers_read(kernel), changes))
      continue;
    for (const ir::Assignment& one : *ir::assignments(kernel)) {
      if (const Expr value = one.buffer->slot == slot ? over_own_shape(*program.graph, kernel.domain, one) : nullptr)
        formulas[one.buffer] = {value, kernel.statements, compared.any_in({&one.value, 1})};
    }
  }
  return formulas;
}

/// For each large result of a Scan, which cannot be computed again where it is read, the last kernel that reads it.
using ScanResults = std::map<const ir::Buffer*, std::size_t>;

ScanResults find_scan_results(const ir::Program& program, const std::set<std::uint32_t>& slots) {
  ScanResults results;
  std::map<const ir::Buffer*, int> writers;
  for (std::size_t k = 0; k < program.kernels.size(); ++k) {
    const ir::Kernel& kernel = program.kernels[k];
    for (const ir::Buffer* buffer : ir::buffers_read(kernel)) {
      if (results.contains(buffer)) results[buffer] = k;
    }
    for (const ir::Buffer* buffer : ir::buffers_written(kernel)) {
      if (++writers[buffer] > 1) {
        results.erase(buffer);
      } else if (std::holds_alternative<ir::Scan>(kernel.sink) && slots.contains(buffer->slot) &&
                 program.loop_around(k) == nullptr) {
        results[buffer] = k;
      }
    }
  }
  return results;
}

class LargeTemporaries {
 public:
  LargeTemporaries(ir::Program& program, Formulas formulas, ScanResults scanned, double block_bytes)
      : program_(program),
        graph_(*program.graph),
        formulas_(std::move(formulas)),
        scanned_(std::move(scanned)),
        strip_(program, formulas_, block_bytes) {}

  void run() {
    for (Run& run : take_runs(program_)) {
      if (run.steps) {
        finish_strip();
        for (ir::Kernel& kernel : run.kernels) recompute(kernel);
        number_ += run.kernels.size();
        runs_.push_back(std::move(run));
        continue;
      }
      for (ir::Kernel& kernel : run.kernels) {
        if (is_plain_write(kernel)) {
          std::erase_if(*ir::assignments(kernel),
                        [&](const ir::Assignment& one) { return formulas_.contains(one.buffer); });
        }
        if (!is_plain_write(kernel) || !ir::assignments(kernel)->empty()) add(std::move(kernel));
        ++number_;
      }
    }
    finish_strip();
    // An element that nothing reads must still report its errors.
    for (const auto& [buffer, formula] : formulas_) {
      if (!computed_.contains(buffer) && formula.value->contains(ir::Op::check)) add_checks(*buffer, formula);
    }
    put_runs(program_, std::move(runs_));
  }

  /// Whether `run` computed a formula's elements in more than one kernel.
  bool is_made_again(const ir::Buffer* buffer) const { return computed_.count(buffer) + recomputed_.count(buffer) > 1; }

 private:
  bool reads_large(ExprSpan values) const {
    return std::ranges::any_of(ir::postorder(values),
                               [&](Expr node) { return node->op == ir::Op::load && formulas_.contains(node->buffer); });
  }

  bool reads_scanned(ExprSpan values) const {
    const auto is_scanned = [&](Expr node) { return node->op == ir::Op::load && scanned_.contains(node->buffer); };
    return !strip_.is_empty() && std::ranges::any_of(ir::postorder(values), is_scanned);
  }

  void finish_strip() {
    std::set<const ir::Buffer*> passing;
    for (const auto& [buffer, last_reader] : scanned_) {
      if (last_reader < number_) passing.insert(buffer);
    }
    strip_.finish(runs_, computed_, std::move(passing));
  }

  void add(ir::Kernel kernel) {
    const auto is_scanned = [&](const ir::Buffer* buffer) { return scanned_.contains(buffer); };
    const bool needs_blocks =
        reads_large(ir::roots(std::as_const(kernel))) || std::ranges::any_of(ir::buffers_written(kernel), is_scanned);
    if (!needs_blocks && strip_.is_independent(kernel)) return runs_.push_back({{std::move(kernel)}});
    if (strip_.add_by_rows(kernel)) return;
    if (const Expr fold = fold_over_large(kernel)) {
      const auto is_part = [&](const ir::Assignment& one) {
        return one.mask == nullptr && one.value->op == ir::Op::get && one.value->operands[0] == fold;
      };
      if (!std::ranges::all_of(*ir::assignments(kernel), is_part)) return add_apart(std::move(kernel), fold);
      if (strip_.add_by_terms(kernel, fold)) return;
    }
    if (strip_.is_empty()) {
      recompute(kernel);
      return runs_.push_back({{std::move(kernel)}});
    }
    finish_strip();
    add(std::move(kernel));
  }

  Expr fold_over_large(const ir::Kernel& kernel) const {
    if (!is_plain_write(kernel)) return nullptr;
    const Exprs sure = unconditional_nodes(kernel);
    const auto found = std::find_if(sure.rbegin(), sure.rend(), [&](Expr node) {
      return stands_alone(node) && has_fixed_extents(node) && kernel.domain.size() + node->extents().size() < 64 &&
             (reads_large({&node, 1}) || reads_scanned({&node, 1}));
    });
    return found != sure.rend() ? *found : nullptr;
  }

  void add_apart(ir::Kernel kernel, Expr fold) {
    std::vector<ir::Kernel> storing;
    const Expr stored = graph_.tuple(Builder(program_, storing).store(graph_.parts(fold), kernel.domain));
    ir::rewrite(graph_, kernel, [&](Expr node, ExprSpan) { return node == fold ? stored : nullptr; });
    for (ir::Kernel& own : storing) {
      own.statements = kernel.statements;
      add(std::move(own));
    }
    add(std::move(kernel));
  }

  // A subscript that is checked stays checked, even if the formula has no use for it.
  void recompute(ir::Kernel& kernel) {
    while (reads_large(ir::roots(std::as_const(kernel)))) {
      ir::rewrite(graph_, kernel, [&](Expr node, ExprSpan operands) -> Expr {
        if (node->op != ir::Op::load || !formulas_.contains(node->buffer)) return nullptr;
        const Formula& formula = formulas_.at(node->buffer);
        recomputed_.insert(node->buffer);
        kernel.statements.insert(formula.statements.begin(), formula.statements.end());
        const Expr value = ir::substitute(graph_, formula.value, {0, {operands.begin() + 1, operands.end()}});
        return builder::after_checks(graph_, operands.subspan(1), value);
      });
    }
  }

  void add_checks(const ir::Buffer& buffer, const Formula& formula) {
    const Expr bit = graph_.cast(formula.value, ir::Type::boolean);
    const ir::Monoid any = ir::primitive_monoid(graph_, ir::Prim::bit_or, {&bit->type, 1}, 1);
    std::vector<ir::Kernel>& kernels = runs_.emplace_back().kernels;
    Builder(program_, kernels).store(fold_axes(graph_, any, {&bit, 1}, buffer.shape, ~std::uint64_t{0}), {});
    recompute(kernels.front());
  }

  ir::Program& program_;
  ir::Graph& graph_;
  const Formulas formulas_;
  const ScanResults scanned_;
  /// Of the kernel that is being added.
  std::size_t number_ = 0;
  Strip strip_;
  std::vector<Run> runs_;
  std::multiset<const ir::Buffer*> computed_, recomputed_;
};

// A sum that is compared with itself is computed once, in blocks, if its readers allow. Otherwise its order is fixed.
void keep_one_value(const ir::Program& program, Formulas& formulas, const ScanResults& scanned, double block_bytes) {
  if (std::ranges::none_of(formulas, [](const auto& one) { return one.second.is_compared; })) return;
  for (const ir::Kernel& kernel : program.kernels) {
    for (const Expr node : ir::postorder(ir::roots(kernel))) {
      const auto read = node->op == ir::Op::load ? formulas.find(node->buffer) : formulas.end();
      if (read != formulas.end() && read->second.is_compared && ir::reads_whole_axes(node))
        read->second.is_only_read_in_blocks = true;
    }
  }
  ir::Program tried = program;
  LargeTemporaries trial(tried, formulas, scanned, block_bytes);
  trial.run();
  for (auto& [buffer, formula] : formulas) {
    if (formula.is_compared && trial.is_made_again(buffer))
      formula = {ir::in_fixed_order(*program.graph, formula.value), formula.statements};
  }
}

}  // namespace

void avoid_large_temporaries(ir::Program& program, const Traits& traits) {
  const double limit = most_bytes_to_hold(program);
  shrink_unused(program, limit);
  if (slots_over(program, limit).empty()) return;
  ir::Program fused = program;
  remove_dead_kernels(fused);
  fuse(fused, traits);
  if (slots_over(fused, limit).empty()) return;
  remove_dead_kernels(program);
  drop_temporaries(program);
  Formulas formulas = find_formulas(program, slots_over(program, limit));
  const ScanResults scanned = find_scan_results(program, slots_over(program, limit));
  const double block_bytes = std::max(least_block_bytes, limit / blocks_in_limit);
  keep_one_value(program, formulas, scanned, block_bytes);
  LargeTemporaries(program, std::move(formulas), scanned, block_bytes).run();
  shrink_unused(program, limit);
}

}  // namespace ricci::transform
