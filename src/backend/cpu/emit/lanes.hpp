// A value in every lane of a vector. Offsets stay symbolic for as long as they are linear, which is how a load finds
// out that its lanes are contiguous, and how two loads find out that they are the same or side by side.
#pragma once

#include "backend/cpu/emit/code.hpp"

namespace ricci::backend::cpu {

/// `constant + Σ coefficient × atom` over int64 scalars, wrapping.
struct Sum {
  struct Term {
    std::string atom;
    std::int64_t coefficient;
    friend bool operator==(const Term&, const Term&) = default;
  };
  std::int64_t constant = 0;
  std::vector<Term> terms{};  // in the order in which the atoms were made, which puts loop invariants first

  static Sum of(const Reg& scalar);
  bool is(std::int64_t value) const { return terms.empty() && constant == value; }
  Sum plus(const Sum& other, std::int64_t scale = 1) const;
  Reg emit(Code& code) const;
  friend bool operator==(const Sum&, const Sum&) = default;
};

class Lanes {
 public:
  Lanes() = default;
  Lanes(const Reg& value);
  /// Lane k holds `base + k × step`.
  Lanes(Sum base, Sum step, int count);
  /// `first + offset`, and on from there in each further lane.
  static Lanes counting(const Reg& first, std::int64_t offset = 0, int count = 1);

  Type type() const { return reg_.type; }
  bool is_uniform() const { return reg_.lanes == 1; }
  bool is_linear() const { return !reg_.exists(); }
  const Sum& base() const { return base_; }
  const Sum& step() const { return step_; }
  int count() const { return reg_.lanes; }
  /// A scalar if it is uniform, else a vector.
  Reg emit(Code& code) const;
  /// A linear value, wrapped into a narrower integer type.
  Reg emit_as(Code& code, Type type) const;

 private:
  Reg reg_;
  Sum base_, step_;
};
using Values = std::vector<Lanes>;

/// A primitive's result, if that is linear as well.
std::optional<Lanes> linear_result(Code& code, Prim prim, const Values& operands);

/// Which of `lanes` lanes take part. Code runs only when at least one does.
struct Mask {
  int lanes = 1;
  Reg bits{};   // missing if all do
  Reg count{};  // if they are known to be the first so many

  static Mask first(Code& code, const Reg& count, int lanes);
  bool is_full() const { return !bits.exists(); }
  Mask where(Code& code, const Reg& condition) const;
  Reg booleans() const { return is_full() ? constant(Type::boolean, 1, lanes) : bits; }
  /// `taken` in the lanes that take part, `other` in the rest.
  Regs choose(Code& code, const Regs& taken, const Regs& other) const;
};

Regs emit(Code& code, const Values& values);
Regs splat(Code& code, Regs values, int lanes);
std::vector<Variable> variables(Code& code, const Regs& initial);
Regs get(Code& code, const std::vector<Variable>& variables);
void set(Code& code, const std::vector<Variable>& variables, const Regs& values);

/// Covers `first..end` with calls of `whole` for each full `step`, and then of `rest` for each `small_step` that is
/// left. The last of those may reach past the end.
void loop_with_rest(Code& code, const Reg& first, const Reg& end, std::int64_t step, std::int64_t small_step,
                    FunctionRef<void(const Reg&)> whole, FunctionRef<void(const Reg&)> rest);

/// Covers `first..end` with runs of `vectors` full vectors, and then with single masked ones.
void vector_loop(Code& code, const Reg& first, const Reg& end, int lanes, int vectors,
                 FunctionRef<void(const Reg& index, int vectors, const Mask& mask)> body);

}  // namespace ricci::backend::cpu
