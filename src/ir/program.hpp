// A Program is built for arrays whose shapes and strides are known. Sizes turn into kernel arguments only after
// scheduling. Where an extent depends on data, the front end runs one program to find it and then builds the next.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include <ricci/array.hpp>
#include <ricci/error.hpp>

#include "base/function_ref.hpp"
#include "ir/graph.hpp"

namespace ricci::ir {

/// `buffer[subscripts] = value`, where `mask` is null or true. Only then are value and subscripts evaluated. Two
/// iterations never give one element two values, and an iteration evaluates all its assignments before it stores any.
struct Assignment {
  const Buffer* buffer = nullptr;
  Exprs subscripts;
  Expr value = nullptr;
  Expr mask = nullptr;
  /// A row result of a Write. The points along the axes that its subscripts do not use are a row. They would all make
  /// the same assignment, so it is enough that one does.
  bool per_row = false;

  bool is_at_every_point() const { return mask == nullptr && !per_row; }
};

/// Each point of the domain makes its assignments, or runs the stores and atomics that lead to the token `effects`.
struct Write {
  std::vector<Assignment> assignments;
  Expr effects = nullptr;
};

/// The domain's last `folded` axes are folded. For each point of the others, the assignments see the total as
/// parameters at level 0. Front ends write a Fold instead, which a pass lifts to this so that threads can share it.
struct Reduce {
  std::size_t folded = 0;
  Monoid monoid;
  Exprs term;
  std::vector<Assignment> assignments;
  /// Made at every point of the whole domain, from what the term reads anyway. Only the last pass adds any. They have
  /// no masks, and write nothing that the kernel reads.
  std::vector<Assignment> side_outputs{};
  /// The back end computes the products in its term a tile at a time, so no pass moves them out or adds to them.
  bool tiled = false;
};

/// Each point combines its term into `targets[part][subscripts]`, where `mask` is null or true. The targets have one
/// shape and already hold states. A monoid that does not commute sees its terms in row-major order.
struct Scatter {
  Monoid monoid;
  Exprs term;
  std::vector<const Buffer*> targets;
  Exprs subscripts;
  Expr mask = nullptr;
};

/// The domain's last `folded` axes are scanned in row-major order. At every point the assignments see, as parameters
/// at level 0, the fold of the terms before it.
struct Scan {
  std::size_t folded = 0;
  Monoid monoid;
  Exprs term;
  std::vector<Assignment> assignments;
};

/// The values of the points where `mask` holds, packed in row-major order into vectors that have room for all points.
/// Values are evaluated only there. Their number goes to the 0-d int64 `count`; the rest of a target is unspecified.
struct Select {
  Expr mask = nullptr;
  Exprs values;
  std::vector<const Buffer*> targets;
  const Buffer* count = nullptr;
};

/// The points that differ only in the domain's last `folded` axes are a row. Each row is ranked by its keys, of which
/// the first counts most: ascending, NaN last, -0 equal to 0, and equals in row-major order. The points whose ranks lie
/// in `first : first + count` make the assignments. Those see `rank - first` as parameter 0 at level 0, and the point's
/// keys as the next parameters. A key that is NaN may arrive as another NaN.
struct Sort {
  std::size_t folded = 0;
  Exprs keys;
  std::int64_t first = 0, count = 0;
  std::vector<Assignment> assignments;
  /// If not null, it ranks the points instead. It says whether the keys in parameters 1 to n come before those in the
  /// next n. If it is not an ordering, each point still gets a rank of its own.
  Expr less = nullptr;
};

using Sink = std::variant<Write, Reduce, Scatter, Scan, Select, Sort>;

/// Parallel work over a box of indices at level 0. A load whose token is `start` sees memory as it was before the
/// kernel, whatever the sink writes; a pass makes the copies that this takes. Kernels with `effects` order their own.
struct Kernel {
  std::vector<std::int64_t> domain;
  Sink sink;
  /// Those of Program::statements whose work it does. Only `explain` reads them.
  std::set<std::uint32_t> statements{};
};

/// For a case of `match` that serves several sinks: `[](const OneOf<Write, Scan> auto& sink) { ... }`.
template <class T, class... Sinks>
concept OneOf = (std::is_same_v<T, Sinks> || ...);

template <class... Cases>
struct SinkCases : Cases... {
  using Cases::operator()...;
};

/// Stands for a sink that is yet to be added.
struct UnknownSink {};

template <class Cases, class Sinks>
inline constexpr bool is_exhaustive = false;
template <class Cases, class... Sinks>
inline constexpr bool is_exhaustive<Cases, std::variant<Sinks...>> =
    (std::is_invocable_v<Cases, Sinks&> && ...) && !std::is_invocable_v<Cases, UnknownSink&>;

/// Calls the case that takes the kernel's sink. Every sink must have one, and none may take whatever is left, so a new
/// sink stops the build wherever it needs thought. Code that only looks for one sink, and leaves the others alone, may
/// use `std::get_if` instead.
template <OneOf<Kernel, const Kernel> KernelType, class... Cases>
decltype(auto) match(KernelType& kernel, Cases... cases) {
  static_assert(is_exhaustive<SinkCases<Cases...>, Sink>, "each sink needs a case that names it");
  return std::visit(SinkCases<Cases...>{cases...}, kernel.sink);
}

/// Kernels `first` up to `last` run `count` times over, seeing the count as Op::step. Loops may nest. A program lists
/// them by their first kernels, each before those inside it.
struct Loop {
  std::size_t first = 0, last = 0;
  std::int64_t count = 0;
};

/// The notation nests half as deep, which leaves room for the loops that passes add.
inline constexpr std::size_t deepest_loop = 64;

/// One block of memory. An input is an array of the caller's, which may be written. The rest are allocated by each run.
struct Slot {
  enum class Role : std::uint8_t { input, output, temporary };
  Role role = Role::input;
  /// Never a record's. An output comes back with its origins and axis names; its device is the run's.
  std::shared_ptr<const detail::Layout> layout;
  /// Set by the runtime before passes and back ends see it: whether the first element is on a 16-byte boundary.
  bool aligned = true;
};

/// What a failed Op::check throws.
struct CheckSite {
  ErrorKind kind = ErrorKind::bounds;
  std::function<std::string(std::int64_t culprit)> message;
};

struct Program {
  std::shared_ptr<Graph> graph = std::make_shared<Graph>();
  std::vector<Slot> slots;
  std::vector<Kernel> kernels;
  std::vector<Loop> loops;
  /// What the user wrote, a line for each step, for kernels to refer to.
  std::vector<std::string> statements;
  /// Pairs of input slots that may share bytes. Set by the runtime.
  std::vector<std::pair<std::uint32_t, std::uint32_t>> overlaps;
  /// Those of them whose first elements are at one address.
  std::vector<std::pair<std::uint32_t, std::uint32_t>> coincident;

  // What one run is given, and the next may replace.
  std::vector<Array> inputs;  // one for each input slot, in order
  std::vector<Bits> scalars;
  std::vector<CheckSite> checks;

  /// A new input slot, for an array that is not of records.
  std::uint32_t add_input(const Array& array);
  /// The input slot that holds this very view, added if there is none.
  std::uint32_t find_or_add_input(const Array& array);
  std::uint32_t add_output(std::shared_ptr<const detail::Layout> row_major_layout);
  std::uint32_t add_output(DType type, const Shape& shape);
  std::uint32_t add_temporary(DType type, const Shape& shape);
  Expr add_scalar(Type type, Bits value);
  std::size_t add_check(CheckSite site);

  /// All of a slot; of a complex one, its real (0) or imaginary (1) parts. An empty slot has strides 0 and one
  /// element of scratch behind it, so that subscript 0 is safe after a failed check.
  const Buffer* buffer(std::uint32_t slot, int part = 0) const;

  bool may_overlap(std::uint32_t a, std::uint32_t b) const;
  /// The innermost, or null if the kernel runs once.
  const Loop* loop_around(std::size_t kernel) const;
  /// The outermost comes first.
  std::vector<const Loop*> loops_around(std::size_t kernel) const;
  /// How often a kernel runs, held to the greatest int64.
  std::int64_t runs_of(std::size_t kernel) const;
};

/// Every expression that a kernel holds, by reference, so that it can be replaced. Nulls are left out.
std::vector<Expr*> roots(Kernel& kernel);
Exprs roots(const Kernel& kernel);
/// Those that no mask guards.
Exprs sure_roots(const Kernel& kernel);

/// "write", "reduce" and so on.
std::string_view sink_name(const Kernel& kernel);
/// False if its domain leaves it nothing to write.
bool has_effect(const Kernel& kernel);
/// Whether it combines its terms with what its targets hold.
bool reads_targets(const Kernel& kernel);

/// The sink's assignments, or null for a Scatter or Select.
std::vector<Assignment>* assignments(Kernel& kernel);
const std::vector<Assignment>* assignments(const Kernel& kernel);
/// None for a sink other than Reduce.
std::span<const Assignment> side_outputs(const Kernel& kernel);
/// The values, subscripts and masks.
Exprs roots_of(std::span<const Assignment> assignments);
/// What a Reduce evaluates at every point: its term and its side outputs.
Exprs term_roots(const Reduce& reduce);
/// The sink's monoid, or null for a Write, Select or Sort.
Monoid* sink_monoid(Kernel& kernel);
const Monoid* sink_monoid(const Kernel& kernel);
/// The term that the monoid combines; a Sort's keys; empty for a Write or Select.
ExprSpan sink_term(const Kernel& kernel);
/// How many of the last axes a Reduce, Scan or Sort folds; 0 for other sinks.
std::size_t folded_axes(const Kernel& kernel);
/// Other sinks are left as they are.
void set_folded_axes(Kernel& kernel, std::size_t count);

/// The buffers that the sink itself writes, by reference.
std::vector<const Buffer**> targets(Kernel& kernel);
std::vector<const Buffer*> buffers_read(const Kernel& kernel);
std::vector<const Buffer*> buffers_written(const Kernel& kernel);

/// The number of points in a box, held to the greatest int64.
std::int64_t volume(std::span<const std::int64_t> extents);

/// Of structure, types, shapes and strides; not of addresses, scalars' values or checks' messages.
Digest digest(const Kernel& kernel);
Digest digest(const Program& program);

std::string to_string(const Kernel& kernel);
std::string to_string(const Program& program);

/// Throws unless types, ranks and binders are consistent.
void verify(const Program& program);

}  // namespace ricci::ir
