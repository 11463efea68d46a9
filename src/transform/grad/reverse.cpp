// Reverse mode over a program: its kernels are taken last to first. What a kernel overwrites is saved before it runs
// and put back before its turn comes, which is all the tape that a recurrence needs.
#include <algorithm>
#include <set>

#include "ir/cost.hpp"
#include "ir/rewrite.hpp"
#include "ir/tangent.hpp"
#include "transform/grad/arms.hpp"
#include "transform/grad/pullback.hpp"
#include "transform/grad/scatters.hpp"
#include "transform/grad/sinks.hpp"
#include "transform/grad/sorts.hpp"
#include "transform/grad/stabilisers.hpp"
#include "transform/passes.hpp"
#include "transform/steps/steps.hpp"

namespace ricci::transform {
namespace {

using namespace grad;

// A shorter fold takes no longer to compute again than to write and read.
constexpr double fewest_taped_terms = 16;

/// The adjoint of one slot.
struct Account {
  std::optional<std::uint32_t> storage{};
  /// Its value but for `pending`: a cotangent, the elements of `storage`, or nothing for zeros.
  Exprs current{};
  /// Put off until it is read, so that they share a kernel.
  std::vector<Contribution> pending{};
  /// Those whose gradients are pending.
  std::set<std::uint32_t> statements{};
};

class ReverseMode {
 public:
  ReverseMode(ir::Program& program, const std::vector<Run>& runs, const Activity& activity)
      : readers(program, runs),
        program_(program),
        graph_(*program.graph),
        activity_(activity),
        slopes_(program, runs, activity) {
    std::size_t number = 0;
    for (std::size_t k = 0; k < runs.size();) {
      const std::size_t first = number;
      for (const std::size_t end = end_of_nest(runs, k); k < end; ++k) {
        for (const ir::Kernel& kernel : runs[k].kernels) {
          for (const ir::Buffer* buffer : ir::buffers_read(kernel)) note_read(*buffer, runs[k].steps ? first : number);
          for (const ir::Buffer* buffer : ir::buffers_written(kernel))
            budget_ = std::max(budget_, ir::volume(buffer->shape));
          ++number;
        }
      }
    }
  }

  /// The slot that stands for a variable. A scalar gets one, though only its adjoint is ever touched.
  std::uint32_t slot_of(const Variable& variable, DType type) {
    if (variable.slot) return *variable.slot;
    const std::uint32_t slot = program_.add_temporary(type, {});
    for (std::size_t part = 0; part < variable.scalars.size(); ++part)
      scalars_[variable.scalars[part]] = {slot, static_cast<int>(part)};
    return slot;
  }

  /// Reverses a run, or all those of one outermost loop. `number` is that of the kernel after them, and becomes that of
  /// their first. They gain the kernels that save what is needed.
  void reverse_nest(std::span<Run> nest, std::size_t& number, std::vector<Run>& backward) {
    if (nest[0].steps) {
      Run whole;
      for (const Run& run : nest) whole.kernels.insert(whole.kernels.end(), run.kernels.begin(), run.kernels.end());
      open_accounts(Builder(program_, backward.emplace_back().kernels), whole);
    }
    for (auto run = nest.rbegin(); run != nest.rend(); ++run) reverse(*run, number -= run->kernels.size(), backward);
  }

  void reverse(Run& run, std::size_t first, std::vector<Run>& backward) {
    Run reversed{{}, run.steps};
    Builder out(program_, reversed.kernels);
    std::vector<std::vector<ir::Kernel>> saving(run.kernels.size());
    for (std::size_t k = run.kernels.size(); k-- > 0;) {
      Builder before(program_, saving[k]);
      before.statements = out.statements = run.kernels[k].statements;
      undo(before, out, run.kernels[k], first + k, run.steps);
      pull_back(before, out, run.kernels[k], first + k, run.steps);
      if (run.steps) settle_all(out);
    }
    auto saves = saving.begin();
    for (ir::Kernel& kernel : std::exchange(run.kernels, {})) {
      std::move(saves->begin(), saves->end(), std::back_inserter(run.kernels));
      run.kernels.push_back(std::move(kernel));
      ++saves;
    }
    if (run.steps) count_backwards(reversed);
    backward.push_back(std::move(reversed));
  }

  /// Brings these accounts' storage up to date.
  void settle(Builder out, const std::set<std::uint32_t>& slots) {
    out.statements.clear();
    std::vector<Accumulation> accumulations;
    for (const std::uint32_t slot : slots) {
      Account& account = accounts[slot];
      const DType type = out.dtype(slot);
      if (!account.storage)
        account.storage = program_.add_temporary(size_of(type) == 2 ? float32 : type, out.shape(slot));
      out.statements.merge(std::exchange(account.statements, {}));
      if (std::optional<Accumulation> count = readers.count(out, slot, account.pending))
        accumulations.push_back(std::move(*count));
      accumulations.push_back({*account.storage, std::exchange(account.current, out.elements(*account.storage)),
                               std::exchange(account.pending, {})});
      unsettled_.erase(slot);
    }
    accumulate(out, accumulations);
  }

  std::map<std::uint32_t, Account> accounts;
  ReaderCounts readers;
  /// The slots that the backward pass takes back to earlier values.
  std::set<std::uint32_t> undone;

 private:
  void note_read(const ir::Buffer& buffer, std::size_t number) {
    first_read_.try_emplace(buffer.slot, number);
    budget_ = std::max(budget_, ir::volume(buffer.shape));
  }

  void settle_all(const Builder& out) { settle(out, std::set(unsettled_)); }

  // Every step adds to the same storage, so it must exist before the first.
  void open_accounts(const Builder& out, const Run& loop) {
    std::set<std::uint32_t> slots = unsettled_;
    for (const ir::Kernel& kernel : loop.kernels) {
      for (const auto& buffers : {ir::buffers_read(kernel), ir::buffers_written(kernel)}) {
        for (const ir::Buffer* buffer : buffers) {
          if (activity_.ever(buffer->slot)) slots.insert(buffer->slot);
        }
      }
    }
    for (const auto& [position, owner] : scalars_) slots.insert(owner.first);
    readers.note_loop(loop);
    settle(out, slots);
  }

  void count_backwards(Run& loop) {
    for (std::int64_t& name : loop.steps->names) name = -name;
    for (ir::Kernel& kernel : loop.kernels) {
      ir::rewrite(graph_, kernel, [&](Expr node, ExprSpan) {
        return node->op == ir::Op::step ? graph_.sub(graph_.size(node->integer() - 1), node) : nullptr;
      });
    }
  }

  /// Writes a value to a new tape, at every point and step, and gives the load.
  Expr record(const Builder& before, const Extents& domain, Expr value, Expr mask, const std::optional<Steps>& steps) {
    Extents shape = domain;
    Exprs place = graph_.indices(0, domain);
    for (std::size_t depth = steps ? steps->counts.size() : 0; depth-- > 0;) {
      shape.insert(shape.begin(), steps->counts[depth]);
      place.insert(place.begin(), graph_.step(steps->counts[depth], depth));
    }
    const ir::Buffer* const tape = program_.buffer(program_.add_temporary(ir::dtype_of(value->type), shape));
    before.add({domain, ir::Write{{{tape, place, value, mask}}}});
    return graph_.load(tape, place);
  }

  void undo(const Builder& before, const Builder& out, const ir::Kernel& kernel, std::size_t number,
            const std::optional<Steps>& steps) {
    const auto save = [&](const Extents& domain, const ir::Assignment& written, bool repeats) {
      const auto read = first_read_.find(written.buffer->slot);
      if (read == first_read_.end() || read->second > number) return;
      const Expr saved = record(before, domain, graph_.load(written.buffer, written.subscripts), written.mask, steps);
      settle_all(out);
      const ir::Assignment restoring{written.buffer, written.subscripts, saved, written.mask};
      repeats ? assign_repeatedly(out, domain, restoring) : out.add({domain, ir::Write{{restoring}}});
      undone.insert(written.buffer->slot);
    };
    for (const ir::Assignment& written : writes_of(graph_, kernel)) {
      const Extents& shape = written.buffer->shape;
      const Extents places = restricted(kernel.domain, axes_of(written.subscripts) | axes_of({&written.mask, 1}));
      if (!ir::reads_targets(kernel) && (written.mask == nullptr || ir::volume(kernel.domain) <= budget_)) {
        // The assignments that clear a scatter's targets may share an element.
        const bool clears = written.value->axes == 0 && !ir::is_half(written.buffer->type);
        save(kernel.domain, written, clears && may_repeat(kernel.domain, written.subscripts));
      } else if (ir::volume(places) < ir::volume(shape) / 4) {
        save(places, written, may_repeat(places, written.subscripts));
      } else {
        save(shape, {written.buffer, graph_.indices(0, shape)}, false);
      }
    }
  }

  /// The adjoint of what is written at one place; null for zero.
  Expr adjoint_at(const Builder& out, const ir::Buffer& buffer, const Exprs& subscripts) {
    if (!activity_.ever(buffer.slot)) return nullptr;
    if (unsettled_.contains(buffer.slot)) settle(out, {buffer.slot});
    const Exprs& current = accounts[buffer.slot].current;
    if (current.empty()) return nullptr;
    const Expr value = ir::substitute(graph_, current[static_cast<std::size_t>(part_of(buffer))], {0, subscripts});
    return graph_.cast(value, adjoint_type(buffer.type));
  }

  // Where the old contents count too, the adjoints are about to change: they are copied first, and those of the
  // elements that are overwritten are cleared.
  void detach(const Builder& out, const ir::Kernel& kernel, const ir::Assignment& written, Adjoint& adjoint) {
    if (written.mask != nullptr && ir::volume(kernel.domain) > budget_) {
      detach_whole(out, written, adjoint);
    } else {
      const Expr value = guarded(graph_, adjoint.mask, adjoint.value);
      adjoint.value = out.store({&value, 1}, kernel.domain).front();
      if (adjoint.mask != written.mask) adjoint.mask = out.store({&adjoint.mask, 1}, kernel.domain).front();
    }
    if (ir::reads_targets(kernel)) return;
    settle(out, {written.buffer->slot});
    const ir::Buffer* const storage = out.same_part(*written.buffer, *accounts[written.buffer->slot].storage);
    out.add(
        {kernel.domain, ir::Write{{{storage, written.subscripts, graph_.integer(0, storage->type), written.mask}}}});
  }

  // The box around a ragged kernel's points is far larger than the array that it writes.
  void detach_whole(const Builder& out, const ir::Assignment& written, Adjoint& adjoint) {
    const Extents& shape = written.buffer->shape;
    const ir::Assignment each{written.buffer, graph_.indices(0, shape)};
    const auto from_copy = [&](Expr value) {
      return ir::substitute(graph_, out.store({&value, 1}, shape).front(), {0, written.subscripts});
    };
    adjoint.value = from_copy(adjoint_at(out, *written.buffer, each.subscripts));
    if (adjoint.mask != written.mask)
      adjoint.mask = graph_.if_(written.mask, from_copy(readers.is_read(each)), graph_.boolean(false));
  }

  void post(const ir::Kernel& kernel, std::vector<Contribution> contributions) {
    for (Contribution& owed : contributions) {
      Account& account = accounts[owed.slot];
      account.statements.insert(kernel.statements.begin(), kernel.statements.end());
      unsettled_.insert(owed.slot);
      account.pending.push_back(std::move(owed));
    }
  }

  /// `before` takes kernels to run just before this one.
  void pull_back(const Builder& before, const Builder& out, ir::Kernel& kernel, std::size_t number,
                 const std::optional<Steps>& steps) {
    const std::vector<ir::Assignment> writes = writes_of(graph_, kernel);
    const auto had_value = [&](const ir::Assignment& written) {
      return activity_.before(number, written.buffer->slot);
    };
    const bool overwrites = std::any_of(writes.begin(), writes.end(), had_value);
    if (overwrites) settle_all(out);
    Exprs values;
    Adjoints adjoints;
    bool lies_in_arms = false;
    for (const ir::Assignment& written : writes) {
      values.push_back(written.value);
      const Expr value = adjoint_at(out, *written.buffer, written.subscripts);
      Adjoint& adjoint =
          adjoints.emplace_back(Adjoint{value, written.mask, slopes_.has_steep_adjoint(written.buffer->slot)});
      if (const Expr is_read = readers.is_read(written)) {
        adjoint.mask = written.mask != nullptr ? graph_.if_(written.mask, is_read, graph_.boolean(false)) : is_read;
        lies_in_arms = true;
      }
      if (had_value(written) && value != nullptr) detach(out, kernel, written, adjoint);
    }
    for (const ir::Assignment& written : writes) {
      if (had_value(written) && !ir::reads_targets(kernel)) readers.clear(out, kernel.domain, written);
    }
    if (std::all_of(adjoints.begin(), adjoints.end(), [](const Adjoint& adjoint) { return adjoint.value == nullptr; }))
      return;

    const auto owner = [&](Expr leaf) -> std::optional<std::pair<std::uint32_t, int>> {
      if (leaf->op == ir::Op::argument)
        return scalars_.contains(leaf->position) ? std::optional(scalars_.at(leaf->position)) : std::nullopt;
      if (!activity_.before(number, leaf->buffer->slot)) return std::nullopt;
      return std::pair(leaf->buffer->slot, part_of(*leaf->buffer));
    };
    // A fold that the kernel itself computes is stored on the way forward, so that it is computed once. In a loop it
    // goes on the tape, if it is long and has no more totals than the kernel has points.
    const Exprs own = ir::postorder(values, [](Expr node) { return node->contains(ir::Op::fold); });
    std::unordered_map<Expr, Expr> shared;
    const auto store_fold = [&](Expr fold, const Extents& domain) {
      const bool is_worth_a_tape =
          domain == kernel.domain && ir::is_plain_write(kernel) && ir::trip_count(fold) >= fewest_taped_terms;
      if ((steps && !is_worth_a_tape) || std::find(own.begin(), own.end(), fold) == own.end())
        return out.store(graph_.parts(fold), domain);
      Exprs totals = before.store(graph_.parts(fold), domain);
      shared[fold] = graph_.tuple(totals);
      for (Expr& total : totals)
        total = steps ? record(before, restricted(domain, fold->axes), total, nullptr, steps) : total;
      return totals;
    };
    Pullback pullback(out, slopes_, budget_, owner, store_fold);
    enter_sink(out, pullback.masks, kernel, values, adjoints);
    const bool always = std::all_of(writes.begin(), writes.end(),
                                    [](const ir::Assignment& written) { return written.mask == nullptr; });
    pullback.run(kernel.domain, values, adjoints, always);

    readers.note(kernel, pullback.contributions, lies_in_arms, steps.has_value());
    post(kernel, std::move(pullback.contributions));
    if (overwrites) settle_all(out);
    if (!shared.empty())
      ir::rewrite(graph_, kernel,
                  [&](Expr node, ExprSpan) { return shared.contains(node) ? shared.at(node) : nullptr; });
  }

  ir::Program& program_;
  ir::Graph& graph_;
  const Activity& activity_;
  Slopes slopes_;
  /// The size of the largest array that the program touches.
  std::int64_t budget_ = 1;
  std::map<std::uint32_t, std::size_t> first_read_;
  std::map<std::size_t, std::pair<std::uint32_t, int>> scalars_;
  std::set<std::uint32_t> unsettled_;
};

}  // namespace

void reverse_mode(ir::Program& program, std::span<const Seeded> cotangents, std::span<const Wanted> gradients,
                  const Traits& traits) {
  std::vector<Variable> variables;
  for (const Wanted& gradient : gradients) variables.push_back(gradient.variable);
  gather_sorted_points(program);
  std::set<std::uint32_t> results;
  for (const Seeded& cotangent : cotangents) results.insert(*cotangent.variable.slot);
  if (traits.optimises) roll_recurrences(program, results);
  std::vector<Run> runs = prepare_scatters(program, take_runs(program), variables), backward;
  std::size_t number = 0;
  for (const Run& run : runs) number += run.kernels.size();
  const Activity activity(runs, variables,
                          traits.optimises ? find_stabilisers(program, runs, results) : std::set<std::uint32_t>());
  ReverseMode mode(program, runs, activity);

  for (const auto& [variable, seed] : cotangents) {
    mode.readers.read_everywhere(*variable.slot);
    Exprs& current = mode.accounts[*variable.slot].current;
    current.resize(seed.size());
    for (std::size_t part = 0; part < seed.size(); ++part)
      current[part] = ir::add_tangents(*program.graph, current[part], seed[part]);
  }
  std::vector<std::uint32_t> slots;
  for (const auto& [variable, into] : gradients) {
    const DType type = program.slots[into].layout->dtype;
    slots.push_back(mode.slot_of(variable, type));
    if (size_of(type) > 2) mode.accounts[slots.back()].storage = into;
  }
  std::vector<std::span<Run>> nests;
  for (std::size_t k = 0; k < runs.size(); k += nests.back().size())
    nests.push_back(std::span(runs).subspan(k, end_of_nest(runs, k) - k));
  for (auto nest = nests.rbegin(); nest != nests.rend(); ++nest) mode.reverse_nest(*nest, number, backward);

  const Builder after_forward(program, runs.emplace_back().kernels), at_end(program, backward.emplace_back().kernels);
  mode.settle(at_end, {slots.begin(), slots.end()});
  for (std::size_t k = 0; k < slots.size(); ++k) {
    if (const std::uint32_t storage = *mode.accounts[slots[k]].storage; storage != gradients[k].into)
      at_end.copy(gradients[k].into, storage);
  }
  for (const std::uint32_t slot : mode.undone) {
    if (program.slots[slot].role != ir::Slot::Role::output) continue;
    const std::uint32_t result = program.add_temporary(at_end.dtype(slot), at_end.shape(slot));
    after_forward.copy(result, slot);
    at_end.copy(slot, result);
  }
  std::move(backward.begin(), backward.end(), std::back_inserter(runs));
  put_runs(program, std::move(runs));
  remove_dead_kernels(program);
}

}  // namespace ricci::transform
