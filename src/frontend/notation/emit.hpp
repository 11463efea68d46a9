// One statement's kernels.
#pragma once

#include "frontend/notation/evaluator.hpp"

namespace ricci::notation {

/// Adds a statement's kernels to the current trace's program. Its parts are in emit.cpp and scatter.cpp.
class Emitter {
 public:
  /// `output` says that a new array goes to the caller; `aliased`, that the target may be read under another name.
  Emitter(const Analysis& analysis, bool output, bool aliased);

  /// Gives the new array's stand-in, or the updated one's.
  Array run();
  /// Whether the new array is `Storage::unrounded`, so that an output has yet to be copied from it.
  bool is_unrounded() const { return storage_ == Storage::unrounded; }
  /// The statement with its ranges and its order of contraction.
  std::string describe() const;

 private:
  void sort_indices();
  bool are_digits(const Affine& sum, const IndexIds& ids) const;
  bool each_point_has_its_own_target() const;
  bool covers_target() const;
  void bind_steps();
  Reducing reducing();

  void require_right_side_fits();
  Value fitted_to_target(const Value& term) const;
  void write();
  void scatter();
  bool scatter_in_place(const Reducing& reducing, const Points& points, const Value& term, ir::ExprSpan positions);
  ir::Expr first_point_at(const Points& points, ir::ExprSpan positions, ir::Expr number);
  void scatter_through_states(Reducing reducing, const IndexIds& domain, const Points& points, const Value& term,
                              ir::ExprSpan positions);

  ir::Exprs target_positions();
  Shape target_shape() const;
  /// `rounded` says that the elements have no more precision than their type.
  void make_target(const trace::ValueType& type, bool rounded = false);
  void fill(const Array& array, const Value& value);
  /// After the finalisers and the `dtype` option.
  Value finished(const Value& total);
  /// The kernel that stores `value`, or for an update combines it with what is there.
  void store(std::vector<std::int64_t> domain, const ir::Exprs& positions, const Value& value, ir::Expr mask = nullptr);

  const Analysis& analysis_;
  const Statement& statement_;
  const std::vector<Subscript>& left_;
  Symbols& symbols_;
  ir::Program& program_;
  ir::Graph& graph_;
  Evaluator evaluator_;
  Storage storage_;
  bool aliased_;
  /// The outer indices: those that run in order (the blocks' first), those on the left, and the rest.
  IndexIds serial_, free_, reduced_;
  Array target_;
};

/// Adds the kernel that answers a question, and its output.
void emit_probe(const Analysis& analysis, const Question& question);

/// Adds a kernel that copies an array, and gives the copy's stand-in.
Array emit_copy(Symbols& symbols, const Array& array, Storage storage);

}  // namespace ricci::notation
