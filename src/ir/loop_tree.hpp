// A program's kernels and loops as a tree, which is easier to rearrange than its two lists.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "ir/program.hpp"

namespace ricci::ir {

/// A kernel, or a loop over other items.
struct Item {
  Kernel kernel{};
  std::int64_t count = 0;  // of steps; 0 for a kernel
  std::vector<Item> body{};

  bool is_loop() const { return count > 0; }
};
using Items = std::vector<Item>;

/// Loops with no steps are left out.
Items items_of(const Program& program);
Item item_of(const Program& program, const Loop& loop);
/// Replaces the program's kernels and loops.
void set_items(Program& program, Items items);

/// In the order of the text.
std::vector<Kernel*> kernels_in(Item& item);
std::vector<const Kernel*> kernels_in(const Item& item);

/// One place where a kernel names an array's element.
struct Reference {
  const Buffer* buffer = nullptr;
  Exprs subscripts{};
  bool writes = false;
  /// It is no load, assignment or sole target of a Scatter, so its subscripts are unknown and it cannot be redirected.
  bool is_opaque = false;
};

/// A kernel's reads come before its writes.
std::vector<Reference> references(const Kernel& kernel);
std::vector<Reference> references(const Item& item);

/// Lets `change` alter each reference that is not opaque.
void redirect(Graph& graph, Kernel& kernel, FunctionRef<void(Reference&)> change);
/// Replaces each Op::step with what `replacement` gives for it.
void replace_steps(Graph& graph, Kernel& kernel, FunctionRef<Expr(Expr step)> replacement);

/// Whether it assigns every element of its buffer.
bool overwrites_all(const Kernel& kernel, const Assignment& assignment);

/// A subscript that is `sign × (step + lead)`: it walks an axis forwards or backwards, `lead` elements ahead.
struct Walk {
  std::int64_t sign, lead;
};
std::optional<Walk> walk_of(Expr subscript, std::size_t depth);

/// How some references all walk one axis of an array, in one direction.
struct TimeAxis {
  std::size_t axis;
  std::int64_t sign;
  /// The least and greatest lead, and the same among the writes.
  std::int64_t low, high, low_written, high_written;
};
/// Considers the references to `buffer`, of which one must write.
std::optional<TimeAxis> time_axis(std::span<const Reference> all, const Buffer* buffer, std::size_t depth);

}  // namespace ricci::ir
