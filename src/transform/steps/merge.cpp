// Each kernel of a step costs a launch or a barrier at every step. Those over one domain become one, even where the
// later overwrites what the earlier reads or writes, as long as it does so at the same point.
#include <algorithm>
#include <bit>
#include <set>
#include <utility>

#include "ir/linear.hpp"
#include "ir/queries.hpp"
#include "ir/rewrite.hpp"
#include "transform/steps/parts.hpp"

namespace ricci::transform::steps {
namespace {

constexpr std::size_t furthest_merge = 24, most_merged_nodes = 4000;

// Whether no two points name one element by these subscripts.
bool are_apart(ExprSpan a, ExprSpan b) {
  return !std::ranges::equal(a, b, [](Expr x, Expr y) {
    if (x->range.high < y->range.low || y->range.high < x->range.low) return false;
    if (x->free_levels != 0 || y->free_levels != 0) return true;
    ir::Linear difference = ir::linear_form(x);
    difference.add(ir::linear_form(y), -1);
    return !difference.terms.empty() || difference.constant == 0;
  });
}

enum class Meeting : std::uint8_t { never, at_own_point, anywhere };

Meeting meeting_of(const ir::Program& program, const ir::Assignment& written, const ir::Buffer* buffer,
                   ExprSpan subscripts) {
  if (!program.may_overlap(written.buffer->slot, buffer->slot)) return Meeting::never;
  if (written.buffer != buffer) {
    const bool are_parts = written.buffer == program.buffer(buffer->slot, 1 - part_of(*buffer)) &&
                           parts_in(program.slots[buffer->slot].layout->dtype) == 2;
    return are_parts ? Meeting::never : Meeting::anywhere;
  }
  if (written.is_at_every_point() && std::ranges::equal(written.subscripts, subscripts)) return Meeting::at_own_point;
  return are_apart(written.subscripts, subscripts) ? Meeting::never : Meeting::anywhere;
}

// A masked assignment to state keeps the old value instead, so that later kernels can take its value from it.
void remove_masks(ir::Graph& graph, ir::Kernel& kernel) {
  for (ir::Assignment& one : *ir::assignments(kernel)) {
    if (one.mask == graph.boolean(true)) one.mask = nullptr;
    if (one.mask == nullptr || over_own_shape(graph, kernel.domain, {one.buffer, one.subscripts, one.value}) == nullptr)
      continue;
    const Expr old = graph.load(one.buffer, one.subscripts);
    if (old->proven && std::popcount(axes_of(one.subscripts)) == std::ssize(kernel.domain))
      one.value = graph.if_(std::exchange(one.mask, nullptr), one.value, old);
  }
}

// Such a fold, as in a matrix product, needs a schedule to itself, which may be a library's.
bool reuses_operands(const ir::Kernel& kernel) {
  return std::ranges::any_of(ir::postorder(ir::roots(kernel), ir::holds_fold), [](Expr fold) {
    return fold->op == ir::Op::fold && std::ranges::none_of(ir::postorder(fold->operands.first(1)), [&](Expr node) {
             return node->op == ir::Op::load && node->axes == fold->axes && node->uses_level(fold->level);
           });
  });
}

// Where a kernel gives one value to two arrays, the rest of the step reads the one that the next step reads too. The
// other is then often dead, as the newest slice of a window is.
void read_one_copy(ir::Program& program, Items& step) {
  for (std::size_t k = 0; k < step.size(); ++k) {
    if (step[k].is_loop() || !ir::is_plain_write(step[k].kernel)) continue;
    const SlotSet read = Uses(std::span(step).first(k + 1)).read;
    const std::vector<ir::Assignment>& all = *ir::assignments(step[k].kernel);
    for (const ir::Assignment& spare : all) {
      const auto state = std::ranges::find_if(all, [&](const ir::Assignment& one) {
        return read.contains(one.buffer->slot) && one.value == spare.value && one.subscripts == spare.subscripts &&
               one.buffer->shape == spare.buffer->shape && ir::overwrites_all(step[k].kernel, one);
      });
      if (state == all.end() || read.contains(spare.buffer->slot) || !ir::overwrites_all(step[k].kernel, spare))
        continue;
      for (Item& later : std::span(step).subspan(k + 1)) {
        if (meet(program, Uses({&later, 1}).written, {spare.buffer->slot, state->buffer->slot})) break;
        for (ir::Kernel* kernel : ir::kernels_in(later)) {
          ir::redirect(*program.graph, *kernel, [&](Reference& one) {
            if (one.buffer == spare.buffer) one.buffer = state->buffer;
          });
        }
      }
    }
  }
}

std::optional<ir::Kernel> merged(const ir::Program& program, const ir::Kernel& early, ir::Kernel late) {
  const auto clashes = [&](const ir::Kernel& writer, const ir::Kernel& other) {
    for (const Reference& one : ir::references(other)) {
      for (const ir::Assignment& written : *ir::assignments(writer)) {
        if (meeting_of(program, written, one.buffer, one.subscripts) == Meeting::anywhere) return true;
      }
    }
    return false;
  };
  const bool both_fold = ir::contains(early, ir::Op::fold) && ir::contains(late, ir::Op::fold);
  if ((both_fold && (reuses_operands(early) || reuses_operands(late))) || clashes(early, late) || clashes(late, early))
    return std::nullopt;
  ir::rewrite(*program.graph, late, [&](Expr node, ExprSpan) -> Expr {
    if (node->op != ir::Op::load) return nullptr;
    for (const ir::Assignment& written : *ir::assignments(early)) {
      if (meeting_of(program, written, node->buffer, node->subscripts()) == Meeting::at_own_point) return written.value;
    }
    return nullptr;
  });
  std::vector<ir::Assignment> kept;
  for (const ir::Assignment& written : *ir::assignments(early)) {
    const auto replaces = [&](const ir::Assignment& other) {
      return meeting_of(program, written, other.buffer, other.subscripts) == Meeting::at_own_point;
    };
    if (std::ranges::none_of(*ir::assignments(late), replaces)) {
      kept.push_back(written);
    } else if (written.value->contains(ir::Op::check) &&
               std::ranges::count(ir::unconditional_nodes(late), written.value) == 0) {
      return std::nullopt;
    }
  }
  ir::assignments(late)->insert(ir::assignments(late)->begin(), kept.begin(), kept.end());
  late.statements.insert(early.statements.begin(), early.statements.end());
  if (ir::postorder(ir::roots(std::as_const(late))).size() > most_merged_nodes) return std::nullopt;
  return late;
}

void merge_step(ir::Program& program, Items& step) {
  Items done;
  std::vector<Uses> uses;
  const auto can_merge = [](const Item& item) { return !item.is_loop() && ir::is_plain_write(item.kernel); };
  for (Item& item : step) {
    if (item.is_loop()) merge_step(program, item.body);
    const std::size_t count = done.size();
    can_merge(item) ? add_kernel(program, done, std::move(item.kernel)) : done.push_back(std::move(item));
    if (done.size() == count) continue;
    if (can_merge(done.back())) remove_masks(*program.graph, done.back().kernel);
    uses.emplace_back(std::span(done).last(1));
    for (std::size_t late = count, early = count;
         can_merge(done[late]) && early-- > 0 && late - early < furthest_merge;) {
      if (!can_merge(done[early]) || done[early].kernel.domain != done[late].kernel.domain) continue;
      const auto passes_between = [&](std::size_t moved) {
        const auto between = std::span(uses).subspan(early + 1, late - early - 1);
        return std::ranges::all_of(between, [&](const Uses& other) { return commute(program, uses[moved], other); });
      };
      const bool rises = passes_between(late);
      if (!rises && !passes_between(early)) continue;
      std::optional<ir::Kernel> both = merged(program, done[early].kernel, done[late].kernel);
      if (!both) continue;
      const std::size_t stays = rises ? early : late, goes = rises ? late : early;
      uses[stays] = Uses(done[stays].kernel = std::move(*both));
      done = without(std::move(done), goes);
      uses = without(std::move(uses), goes);
      late = rises ? early : late - 1;
    }
  }
  step = std::move(done);
  read_one_copy(program, step);
}

}  // namespace

void widen_interiors(ir::Program& program, Items& items) {
  constexpr std::int64_t fewest_points = 1 << 14;
  ir::Graph& graph = *program.graph;
  for (Item& loop : items) {
    widen_interiors(program, loop.body);
    std::set<const ir::Buffer*> filled;
    for (Item& item : loop.body) {
      ir::Kernel& kernel = item.kernel;
      if (item.is_loop() || !ir::is_plain_write(kernel)) continue;
      for (const ir::Assignment& one : *ir::assignments(kernel)) {
        if (ir::overwrites_all(kernel, one)) filled.insert(one.buffer);
      }
      if (ir::assignments(kernel)->size() != 1 || ir::contains(kernel, ir::Op::fold)) continue;
      ir::Assignment& only = ir::assignments(kernel)->front();
      const std::int64_t points = ir::volume(kernel.domain), elements = ir::volume(only.buffer->shape);
      if (!filled.contains(only.buffer) || points < fewest_points || points >= elements || points < elements / 2)
        continue;
      const Exprs place = graph.indices(0, only.buffer->shape);
      const Expr value = overlaid(graph, graph.load(only.buffer, place), kernel.domain, only);
      if (value == nullptr) continue;
      only = {only.buffer, place, value};
      kernel.domain = only.buffer->shape;
      // Its own element is known by its subscripts, which must be spelt alike.
      ir::redirect(graph, kernel, [&](Reference& one) {
        for (Expr& subscript : one.subscripts) subscript = ir::build(graph, ir::linear_form(subscript));
      });
    }
  }
}

void merge_kernels(ir::Program& program, Items& items) {
  for (Item& item : items) {
    if (item.is_loop()) merge_step(program, item.body);
  }
}

}  // namespace ricci::transform::steps
