// What a schedule writes its kernel with.
//
// A schedule's fixed file decides which thread visits which coordinates. The schedule says how those coordinates walk
// the kernel's axes, and turns the kernel's expressions into the small functions that the file calls.
#pragma once

#include "backend/cuda/codegen/source.hpp"

namespace ricci::backend::cuda {

using Axes = std::vector<std::size_t>;

/// A parameter of generated functions: a coordinate, or a record whose fields are `v0`, `v1`, ….
struct Variable {
  std::string declaration;
  ir::Exprs parts;
  ir::Expr value() const { return parts.front(); }
};
using Variables = std::vector<Variable>;

/// A source, and how to launch it for one set of shapes.
struct Plan {
  struct Launch {
    std::size_t entry;
    std::int64_t blocks, phase;
  };
  std::string description;
  Source source;
  std::vector<std::int64_t> numbers;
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

  void constant(std::string_view name, std::int64_t value);
  /// `a.name`, which is compiled in only if it is small and the work is large.
  void number(std::string_view name, std::int64_t value);
  void declare(std::string_view text) { plan_.source.declarations += text; }

  struct Body {
    ir::Exprs results{};
    std::vector<ir::Assignment> assignments{};
    /// For a function named `VERB_packs`: a load or store for each of a record's first fields, to hand to `VERB_pack`.
    /// Any other function returns their addresses.
    ir::Exprs packs{};
    ir::Expr effects = nullptr;
  };
  /// `returns` is a record's type, which starts with a capital, or a scalar's. `Index` counts as a scalar.
  void function(std::string_view returns, std::string_view name, const Variables& parameters, const Body& body);

  void include(std::string_view file) { plan_.source.files.emplace_back(file); }
  void launch(const Source::Entry& entry, std::int64_t blocks, std::int64_t phase = 0);
  void scratch(std::int64_t bytes, bool cleared = false);

  Plan finish(std::string description);

 private:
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
  std::vector<std::string> records_;
  ir::Exprs roots_;
  Plan plan_;
};

}  // namespace ricci::backend::cuda
