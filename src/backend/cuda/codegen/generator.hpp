// What a schedule writes its kernel with.
//
// A schedule's skeleton decides which thread visits which coordinates. The schedule says how those coordinates walk
// the kernel's axes, and turns the kernel's expressions into the small functions that the skeleton calls.
#pragma once

#include "backend/cuda/chip.hpp"
#include "backend/cuda/codegen/skeleton.hpp"
#include "backend/cuda/codegen/source.hpp"

namespace ricci::backend::cuda {

using Axes = std::vector<std::size_t>;

/// `Index` has 64 bits if a coordinate is longer, since skeletons may step past its end by as much again.
inline constexpr std::int64_t largest_narrow_extent = std::int64_t{1} << 30;

/// A parameter of generated functions: a coordinate, or a record whose fields are `v0`, `v1`, ….
struct Variable {
  std::string declaration;
  ir::Exprs parts;
  ir::Expr value() const { return parts.front(); }
};
using Variables = std::vector<Variable>;

/// What a generated function returns.
struct Returns {
  static Returns nothing() { return {"void", false}; }
  static Returns index() { return {"Index", false}; }
  static Returns scalar(ir::Type type);
  /// Its fields are the function's results, in order.
  static Returns record(std::string_view type) { return {std::string(type), true}; }

  std::string type;
  bool is_record;
};

enum class PackMove : std::uint8_t { load, store, load_backward, store_backward, prefetch, spread };

/// Describes to the copy engine a stack of matrices of 16-bit elements, whose layers start 16 bytes apart. A box is 64
/// elements of each of `box_lines` lines, swizzled in shared memory.
struct TensorMap {
  std::uint32_t slot;
  std::int64_t byte_offset;
  std::int64_t line_length, lines, layers, line_bytes;
  int box_lines;
};

/// A source, and how to launch it for one set of shapes.
struct LaunchPlan {
  struct Launch {
    std::size_t entry;
    std::int64_t blocks, phase;
  };
  std::string description;
  std::vector<std::string> notes;  // for `explain`
  Source source;
  std::vector<std::int64_t> numbers;
  std::vector<TensorMap> tensor_maps;
  std::vector<Launch> launches;
  std::int64_t scratch_bytes = 0;
  bool clear_scratch = false;
};

class Generator {
 public:
  /// `domain` is the nest's. Sizes up to `largest_constant` are compiled in.
  Generator(const ir::Program& program, ir::Graph& graph, std::vector<std::int64_t> domain,
            std::int64_t largest_constant);

  Variable coordinate(std::string_view name, std::int64_t extent);
  /// Declares the type unless it has been.
  Variable record(std::string_view type, std::string_view name, std::span<const ir::Type> fields);
  /// A value that generated functions spell as `text`.
  ir::Expr leaf(std::string text, ir::Type type);
  /// The state that a Reduce's or Scan's assignments see. It comes before any other variable.
  Variable total(std::span<const ir::Type> fields) { return record("State", "total", fields); }
  /// From now on, `flat` counts through these axes in row-major order.
  void walk(const Axes& axes, ir::Expr flat);
  /// A new coordinate that walks these axes.
  Variable walking(std::string_view name, const Axes& axes);
  /// Walks with the last axis in packs of `width` lanes.
  void walk(const Axes& axes, ir::Expr pack, ir::Expr lane, int width);

  /// `constexpr int name`. Each value makes another kernel to compile.
  void constant(std::string_view name, std::int64_t value);
  /// `a.name`, which is compiled in only if it is small and the work is large.
  void number(std::string_view name, std::int64_t value);
  /// The same, never compiled in.
  void run_time_number(std::string_view name, std::int64_t value);
  /// Gives its position in `a.tensor_maps`.
  std::size_t tensor_map(const TensorMap& map);
  /// Tells the compiler which pointers lie on 16-byte boundaries, so that it can join neighbouring loads itself.
  void declare_alignment() { declares_alignment_ = true; }
  void declare(std::string_view text) { plan_.source.declarations += text; }

  struct Body {
    ir::Exprs results{};
    std::vector<ir::Assignment> assignments{};
    /// Loads or stores whose addresses are returned, after the results.
    ir::Exprs addresses{};
    ir::Expr effects = nullptr;
  };
  /// `name(const Args& a, parameters…)`, whose expressions see the axes as they are walked at this moment.
  void function(const Returns& returns, std::string_view name, const Variables& parameters, const Body& body);
  /// `name<count>(const Args& a, parameters…, Record* records)`, which moves `count` neighbouring elements between the
  /// address of each of `accesses` and one field of as many records, starting with `v0`.
  void pack_function(PackMove move, std::string_view name, const Variables& parameters, ir::Exprs accesses);

  /// Adds kernels/`skeleton`.cuh, and all that it includes.
  void include(std::string_view skeleton) { add_skeleton(skeleton, plan_.source.skeletons); }
  /// Puts a skeleton with no needs before the generated code, which may then call it. It comes before any `include`.
  void include_early(std::string_view skeleton);
  /// Says that a skeleton issues this instruction, which may narrow the chips that the kernel is compiled for.
  void use(const Chip& chip, const MatrixInstruction& instruction);
  /// Launches run in order. A skeleton sees `phase` as `a.phase`.
  void launch(const Source::Entry& entry, std::int64_t blocks, std::int64_t phase = 0);
  /// `a.scratch`, which lasts through all the launches of one run.
  void scratch(std::int64_t bytes, bool cleared = false);

  /// It is an internal error if a skeleton needs something that has not been defined.
  LaunchPlan finish(std::string description);

 private:
  bool is_defined(Need::Kind kind, std::string_view name) const;
  void add_function(std::string_view name, Source::Function function, const Body& body);
  void check_needs() const;

  const ir::Program& program_;
  ir::Graph& graph_;
  std::vector<std::int64_t> domain_;
  std::int64_t largest_constant_;
  ir::Exprs axes_;  // each axis in terms of coordinates, which are numbered after the axes
  struct Coordinate {
    std::size_t leaf;
    std::int64_t extent;
  };
  std::vector<Coordinate> coordinates_;
  std::vector<std::pair<Need::Kind, std::string>> defined_;
  ir::Exprs roots_;
  bool declares_alignment_ = false;
  LaunchPlan plan_;
};

}  // namespace ricci::backend::cuda
