// What a program's names stand for while it is lowered.
//
// Arrays are handled through *stand-ins*: Arrays with the layout of an argument or result, and no elements. So
// nothing that is lowered, or cached, keeps a caller's memory alive.
#pragma once

#include <deque>
#include <unordered_map>

#include "frontend/notation/lower.hpp"
#include "frontend/trace/types.hpp"

namespace ricci::notation {

/// The integers from `first` up to `first + extent`, as formulas in the arguments' sizes.
struct Bounds {
  ir::Formula first, extent;

  ir::Formula last() const { return first + extent - 1; }
};

struct Variable {
  using Kind = detail::ArgumentView::Kind;

  Kind kind = Kind::array;
  /// Stand-ins: one, or each member of a list.
  std::vector<Array> arrays{};
  /// Its position among the arguments; none for a result.
  std::optional<std::size_t> argument{};
  /// A host integer whose value may be compiled in.
  bool shaping = false;
  /// The probe that is being built has its own copy.
  bool copied = false;
  /// A result's axes, but for those of its elements.
  std::vector<Bounds> axes{};

  bool is_scalar() const { return kind == Kind::scalar || (kind == Kind::array && arrays[0].rank() == 0); }
};

enum class Storage : std::uint8_t {
  output,
  temporary,
  /// A temporary that holds 16-bit floats as float32, though they keep their own type for promotion.
  unrounded,
};

/// A block of steps that is being lowered.
struct OpenBlock {
  Bounds range;
  bool reverse = false;
  /// It, or a block around it, runs only some of the steps of `range`.
  bool skips_steps = false;

  /// The present step's place in `range`, for a block at this depth.
  ir::Expr position(ir::Graph& graph, std::size_t depth) const;
};

class Symbols {
 public:
  /// Slots and scalars are added to `lowered` as they are first used.
  Symbols(const Script& script, const Signature& signature, const ir::Request& request, ir::Computation& lowered);

  /// Null if there is no such name. Unlike `use`, it does not count as a use.
  const Variable* peek(const std::string& name) const;
  Variable* use(const std::string& name);
  /// An argument or one of the Kernel's own; null if there is none.
  const Function* function(const std::string& name);
  void define(const std::string& name, Array stand_in, std::vector<Bounds> axes = {});
  /// What is defined until the block is closed is local to it.
  void open_block(OpenBlock block);
  void close_block();
  /// From the outermost.
  const std::vector<OpenBlock>& blocks() const { return blocks_; }
  /// Axis `k` of a variable's array, or of one of its fields.
  Bounds bounds(const Variable& variable, const Array& array, std::size_t k) const;
  /// The conditions under which formulas hold are added here.
  ir::ShapeFormulas& shapes() { return lowered_.shapes; }

  std::vector<std::string> value_names() const;
  std::vector<std::string> function_names() const;
  /// The first argument that nothing has used.
  const std::string* unused_argument() const;

  const detail::ArgumentView& argument(const Variable& variable) const {
    return request_.arguments[*variable.argument];
  }
  /// A scalar argument as the program reads it at run time.
  Value scalar(const Variable& variable);
  /// A host number as it is in this call.
  Value host_number(const Variable& variable) const;

  /// Checks it now, and has every run check it.
  void require_fit(HostInteger integer);
  /// Whether a host integer only stands for one that the kernels will load, which they must then check themselves.
  bool loads_integers() const;

  /// New memory for elements of this type. `like` gives the shape, origins and axis names. If the type is weak, so is
  /// what is loaded.
  Array make_array(const trace::ValueType& type, const detail::Layout& like, Storage storage);
  Array make_temporary(DType type, const Shape& shape);
  /// For a stand-in that is not of records.
  std::uint32_t slot(const Array& stand_in);
  ir::Result result(const Array& stand_in);

  /// Subscripts count from 0, and are in bounds wherever these are evaluated.
  Value load(const Array& stand_in, ir::ExprSpan subscripts);
  void assign(std::vector<ir::Assignment>& out, const Array& stand_in, ir::Exprs subscripts, const Value& value,
              ir::Expr mask = nullptr);

 private:
  // A stand-in's `data()` points at one of these.
  struct Leaf {
    ir::Source source{};
    std::optional<std::uint32_t> slot{};
    std::size_t output = 0;
    bool weak = false, unrounded = false;
  };

  Array stand_in_for(const Array& array, const ir::Source& source);
  static bool is_unrounded(const Array& stand_in);
  Array add_leaf(std::shared_ptr<const detail::Layout> layout, Leaf leaf);

  const Signature& signature_;
  const ir::Request& request_;
  ir::Computation& lowered_;
  std::unordered_map<std::string, Variable> variables_;
  std::vector<OpenBlock> blocks_;
  /// For each open block, what its locals' names stood for outside it.
  std::vector<std::unordered_map<std::string, std::optional<Variable>>> hidden_;
  std::vector<bool> used_;
  std::deque<Leaf> leaves_;
  std::unordered_map<std::size_t, ir::Exprs> scalars_;
  std::size_t outputs_ = 0;
};

}  // namespace ricci::notation
