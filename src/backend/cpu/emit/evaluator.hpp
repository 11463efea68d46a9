// The inside of `evaluate`, shared by the files that implement it.
#pragma once

#include <unordered_set>

#include "backend/cpu/emit/evaluate.hpp"

namespace ricci::backend::cpu {

/// A site on its way through a listing.
struct Point {
  Mask mask;
  Values registers;

  Values operator[](std::span<const ir::Register> numbers) const;
  void bind(std::span<const ir::Register> numbers, const Regs& values, std::size_t first = 0);
};
using Points = std::span<Point>;

/// What must be known before a loop or branch is written: which of its results can differ between lanes.
class Variance {
 public:
  /// `leaves` marks the registers that are known to vary.
  Variance(const Environment& environment, const ir::Listing& listing, std::vector<bool> leaves, bool in_vectors);

  bool varies(ir::Register number) const { return varies_[number]; }
  bool any_varies(std::span<const ir::Register> numbers) const;
  /// Whether a fold brings its own lanes.
  bool is_vectorised(const ir::Statement& fold) const { return vectorised_.contains(&fold); }
  /// Whether it does so in vector code, as it can since it is the same in all the lanes around it.
  bool is_uniform(const ir::Statement& fold) const { return uniform_.contains(&fold); }

 private:
  void visit(const ir::Block& block, bool in_vectors);
  void visit_while(const ir::Statement& loop);
  void visit_fold(const ir::Statement& fold, bool in_vectors);
  void mark(ir::Register number, bool varies);
  void mark(std::span<const ir::Register> numbers, bool varies);

  const Environment& environment_;
  std::vector<bool> varies_;
  std::unordered_set<const ir::Statement*> vectorised_, uniform_;
  bool changed_ = true;
};

class Evaluator {
 public:
  Evaluator(const Environment& environment, const ir::Listing& listing, Variance variance)
      : code(environment.code), environment(environment), variance(std::move(variance)), listing_(listing) {}

  Code& code;
  const Environment& environment;
  const Variance variance;
  /// If it exists, a 1 that LLVM cannot see, by which floats of its type are added.
  Reg hidden_one;
  /// The digests of comparisons that are taken to hold.
  std::vector<Digest> assumed;

  void run(const ir::Block& block, Points points);
  /// The results of a block, run at one point under another mask.
  Regs run(const ir::Block& block, Point& point, const Mask& mask);

 private:
  void run(const ir::Statement& statement, Point& point);
  Lanes value_of(ir::Expr node, const Values& operands, const Mask& mask);
  void run_loads(const ir::Statement& statement, Points points);
  void run_check(ir::Expr node, const Values& operands, const Mask& mask);
  /// Gives false, and does nothing, unless all the points are sure to take the same arm.
  bool run_if_together(const ir::Statement& statement, Points points);
  void run_if(const ir::Statement& statement, Point& point);
  bool run_padded_load(const ir::Statement& statement, Point& point, const Reg& condition);
  void run_while(const ir::Statement& statement, Point& point);
  Regs shaped_like(std::span<const ir::Register> numbers, Regs values, const Mask& mask);

  const ir::Listing& listing_;
};

/// The registers that a statement reads from outside itself.
std::vector<ir::Register> free_registers(const ir::Statement& statement);

void run_fold(Evaluator& evaluator, const ir::Statement& fold, Points points);

}  // namespace ricci::backend::cpu
