#include "backend/cpu/emit/totals.hpp"

#include "backend/cpu/emit/arithmetic.hpp"

namespace ricci::backend::cpu {

Totals::Totals(Code& code, const ir::Monoid& monoid, Combine combine, bool wide)
    : code_(code),
      commutative_(monoid.traits.commutative),
      primitives_(primitives_of(monoid)),
      narrow_(monoid.identity->parts.begin(), monoid.identity->parts.end()),
      wide_(narrow_),
      combine_(std::move(combine)) {
  for (std::size_t k = 0; wide && k < primitives_.size(); ++k) {
    if (primitives_[k] == Prim::add && narrow_[k] == Type::float32) wide_[k] = Type::float64;
  }
}

Regs Totals::converted(Regs parts, const std::vector<Type>& types) const {
  for (std::size_t k = 0; k < parts.size(); ++k) parts[k] = cast(code_, parts[k], types[k]);
  return parts;
}

Regs Totals::combine(const Regs& left, const Regs& right, const Mask& mask) const {
  if (primitives_.empty()) return combine_(left, right, mask);
  Regs result;
  for (std::size_t k = 0; k < left.size(); ++k) result.push_back(primitive(code_, primitives_[k], {left[k], right[k]}));
  return result;
}

Regs Totals::collapse(std::vector<Regs> vectors) const {
  // The lanes of `a` and then `b`, with neighbours combined. Halves are cheaper to take, where order does not matter.
  const auto halve = [&](const Regs& a, const Regs& b, int lanes) {
    Regs left, right;
    for (std::size_t k = 0; k < a.size(); ++k) {
      left.push_back(code_.shuffle(a[k], b[k], lanes, [&](int lane) { return commutative_ ? lane : 2 * lane; }));
      right.push_back(
          code_.shuffle(a[k], b[k], lanes, [&](int lane) { return commutative_ ? lanes + lane : 2 * lane + 1; }));
    }
    return splat(code_, combine(left, right, {lanes}), lanes);
  };
  int lanes = vectors[0][0].lanes;
  for (; vectors.size() > 1; vectors.resize(vectors.size() / 2)) {
    for (std::size_t k = 0; k < vectors.size() / 2; ++k) vectors[k] = halve(vectors[2 * k], vectors[2 * k + 1], lanes);
  }
  for (lanes /= 2; lanes > 0; lanes /= 2) vectors[0] = halve(vectors[0], vectors[0], lanes);
  return vectors[0];
}

}  // namespace ricci::backend::cpu
