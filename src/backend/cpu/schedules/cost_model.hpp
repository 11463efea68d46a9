// The cost model: what a nest reads, writes and computes, and what that costs for each way of laying lanes over it.
// Costs count instructions for each point of the domain.
#pragma once

#include <map>

#include "backend/cpu/native/isa.hpp"
#include "schedule/nest.hpp"

namespace ricci::backend::cpu {

struct Use : schedule::Access {
  /// How often it happens for each point.
  double weight = 1;
  /// Along the last index of the inner fold that it depends on; 0 if there is none.
  std::int64_t inner_stride = 0;

  std::int64_t bytes() const { return size_of(buffer->type); }
  bool is_hot_read() const { return !writes && weight >= 1; }
  bool is_contiguous(std::size_t axis) const { return is_regular(axis) && std::abs(strides[axis]) == 1; }
  bool is_strided(std::size_t axis) const { return is_regular(axis) && std::abs(strides[axis]) > 1; }
};

struct InnerFold {
  ir::Expr node;
  double operations;  // of all its trips, loads and subscripts aside
  /// Of its last axis, and its number of terms; a guess, where an extent depends on data.
  std::int64_t length, terms;
  std::uint64_t ragged_axes;
};

/// Whether `kernel/tiles.cpp` writes its loops, so that its points can be taken in any order and any boxes.
bool runs_in_tiles(const ir::Kernel& kernel);

class CostModel {
 public:
  CostModel(const ir::Kernel& kernel, const Isa& isa);

  const ir::Kernel& kernel;
  const std::vector<std::int64_t>& domain;
  /// The axes before this one are not folded.
  std::size_t outputs;
  double points, terms;
  std::vector<Use> uses;
  /// Those that are evaluated at every point, and not inside another.
  std::vector<InnerFold> inner_folds;
  /// At every point, inner folds, loads and subscripts aside; and once for each output of a Reduce.
  double operations = 0, final_operations = 0;
  /// The statements that one point takes, however often they run.
  std::size_t code_size = 0;
  std::uint32_t contents = 0;
  bool multiplies_floats = false;
  /// How many of its main type fill a vector.
  int lanes = 1;

  bool contains(ir::Op op) const { return (contents >> static_cast<unsigned>(op) & 1U) != 0; }
  bool has_effects() const { return contains(ir::Op::store) || contains(ir::Op::atomic) || contains(ir::Op::print); }
  bool keeps_order() const;
  /// Whether it moves along every axis, so that no element is used twice.
  bool is_dense(const Use& use) const;

  double cost_with_lanes_along(std::size_t axis) const;
  /// In scalar code, where only inner folds have lanes.
  double cost_with_inner_lanes() const;

  /// The operations at every point that do not use all of `axes`.
  double operations_lacking(std::uint64_t axes) const;

  /// The lanes for an axis: fewer if it would leave most of them idle.
  int lanes_for(std::int64_t extent) const;

 private:
  double access_cost(const Use& use, std::size_t axis, int width) const;
  double scatter_cost(std::size_t axis, int width) const;
  double shared_operations(std::size_t axis) const;
  double combine_operations_ = 0;
  /// The operations at every point, by the axes that they use.
  std::map<std::uint64_t, double> operations_by_axes_;
};

}  // namespace ricci::backend::cpu
