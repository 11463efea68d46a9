// What the passes over recurrences share. Each file says why its pass exists.
#pragma once

#include <optional>
#include <set>

#include "ir/loop_tree.hpp"
#include "transform/builder/builder.hpp"

namespace ricci::transform::steps {

using namespace builder;
using ir::Item, ir::Items, ir::Reference;
using SlotSet = std::set<std::uint32_t>;

/// A step that reaches further back than this reads its history from memory.
inline constexpr std::int64_t widest_window = 8;

// These three take the outermost loop `items[at]`, and keep `at` pointing to it.
void skew_into_waves(ir::Program& program, Items& items, std::size_t& at, bool for_gradient);
void sink_readers(ir::Program& program, Items& items, std::size_t& at, bool for_gradient);
void roll_histories(ir::Program& program, Items& items, std::size_t& at, bool for_gradient);

void merge_kernels(ir::Program& program, Items& items);
/// Lets a large stencil's interior merge with the kernel that fills its edges.
void widen_interiors(ir::Program& program, Items& items);
void transpose_matrices(ir::Program& program, Items& items);
void add_checkpoints(ir::Program& program, Items& items);
void distribute_loops(ir::Program& program, Items& items);

/// Drops the assignments that no slot in `live` depends on, unless `keeps_checks` and they can fail. `live` becomes the
/// slots whose earlier contents matter.
void remove_dead_stores(const ir::Program& program, Items& items, SlotSet& live, bool keeps_checks = true);

/// The slots that something reads and writes.
struct Uses {
  explicit Uses(const ir::Kernel& kernel);
  explicit Uses(std::span<const Item> items);
  SlotSet read, written;
};
bool meet(const ir::Program& program, const SlotSet& some, const SlotSet& others);
/// Whether their order makes no difference.
bool commute(const ir::Program& program, const Uses& a, const Uses& b);

/// What a buffer holds after an assignment, given what it held `before`, both in indices over its shape. Null unless
/// each subscript is a constant or a shifted index of its own.
Expr overlaid(ir::Graph& graph, Expr before, const Extents& domain, const ir::Assignment& one);

/// What a buffer holds just before `items[at]`, in indices over its shape, if that is a formula which gives the same
/// until that item has run. The kernels before it then no longer write the buffer, nor read it.
Expr take_contents(ir::Program& program, Items& items, std::size_t& at, const ir::Buffer* buffer,
                   bool may_gather = true);

/// The buffers that a loop writes, in order, if each is a whole part of a slot that has no other name.
std::vector<const ir::Buffer*> own_targets(const ir::Program& program, const Item& loop);
bool is_temporary(const ir::Program& program, const ir::Buffer* buffer);
const ir::Buffer* new_temporary(ir::Program& program, ir::Type type, const Extents& shape);
double bytes_of(const ir::Buffer* buffer);
std::set<std::uint32_t> statements_of(const Item& item);
/// Both conditions; either may be null. The second is evaluated only under the first.
Expr conjunction(ir::Graph& graph, Expr first, Expr second);

/// The length nearest to `best`, and no further than `limit`, at which no segment of the steps is so short that a
/// kernel over all of it would have its length compiled in. Failing that, `best`.
std::int64_t segment_length(std::int64_t steps, std::int64_t best, std::int64_t limit);

/// Adds a kernel to a list, without its axes of length 1.
void add_kernel(ir::Program& program, Items& items, ir::Kernel kernel);
void insert_items(Items& items, std::size_t at, Items more);

template <class List>
List without(List list, std::size_t position) {
  list.erase(list.begin() + static_cast<std::ptrdiff_t>(position));
  return list;
}

template <class List, class Value>
List with(List list, std::size_t position, Value value) {
  list.insert(list.begin() + static_cast<std::ptrdiff_t>(position), value);
  return list;
}

/// A copy of the body of a loop at `depth`, with `step` for its count and its inner loops `deeper` levels further in.
Items retimed(ir::Graph& graph, Items body, std::size_t depth, Expr step, std::size_t deeper);

}  // namespace ricci::transform::steps
