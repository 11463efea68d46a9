#include "backend/cpu/emit/lanes.hpp"

#include <algorithm>

#include "backend/cpu/emit/arithmetic.hpp"

namespace ricci::backend::cpu {
namespace {

// Longer sums are arithmetic on data, not offsets.
constexpr std::size_t most_terms = 16;

std::int64_t multiply_add(std::int64_t a, std::int64_t b, std::int64_t c) {
  return static_cast<std::int64_t>(static_cast<ir::Bits>(a) * static_cast<ir::Bits>(b) + static_cast<ir::Bits>(c));
}

bool made_earlier(const Sum::Term& a, const Sum::Term& b) {
  return a.atom.size() != b.atom.size() ? a.atom.size() < b.atom.size() : a.atom < b.atom;
}

// Multiplied out, so that (i + 1) × stride is seen to be a stride more than i × stride.
Sum product(Code& code, const Sum& a, const Sum& b) {
  if (a.terms.size() > 1 && b.terms.size() > 1) return Sum::of(code.mul(a.emit(code), b.emit(code)));
  Sum result = Sum{}.plus(a, b.constant).plus({0, b.terms}, a.constant);
  for (const Sum::Term& x : a.terms) {
    for (const Sum::Term& y : b.terms) {
      const auto [first, second] = std::minmax(x, y, made_earlier);
      result =
          result.plus(Sum::of(code.mul({first.atom}, {second.atom})), multiply_add(x.coefficient, y.coefficient, 0));
    }
  }
  return result;
}

Sum shortened(Code& code, const Sum& sum) { return sum.terms.size() > most_terms ? Sum::of(sum.emit(code)) : sum; }

}  // namespace

Sum Sum::of(const Reg& scalar) {
  return scalar.bits ? Sum{static_cast<std::int64_t>(*scalar.bits)} : Sum{0, {{scalar.name, 1}}};
}

Sum Sum::plus(const Sum& other, std::int64_t scale) const {
  Sum result{multiply_add(other.constant, scale, constant), terms};
  for (const Term& term : other.terms) {
    auto place = std::lower_bound(result.terms.begin(), result.terms.end(), term, made_earlier);
    if (place == result.terms.end() || place->atom != term.atom) place = result.terms.insert(place, {term.atom, 0});
    place->coefficient = multiply_add(term.coefficient, scale, place->coefficient);
    if (place->coefficient == 0) result.terms.erase(place);
  }
  return result;
}

Reg Sum::emit(Code& code) const {
  Reg total = number(0);
  for (const Term& term : terms) total = code.add(total, code.mul({term.atom}, number(term.coefficient)));
  return code.add(total, number(constant));
}

Lanes::Lanes(const Reg& value) {
  if (value.type == Type::int64 && value.lanes == 1) {
    base_ = Sum::of(value);
  } else {
    reg_ = value;
  }
}

Lanes::Lanes(Sum base, Sum step, int count) : base_(std::move(base)), step_(count == 1 ? Sum{} : std::move(step)) {
  reg_.lanes = step_.is(0) ? 1 : count;
}

Lanes Lanes::counting(const Reg& first, std::int64_t offset, int count) {
  return {Sum::of(first).plus({offset}), {1}, count};
}

Reg Lanes::emit(Code& code) const { return is_linear() ? emit_as(code, Type::int64) : reg_; }

Reg Lanes::emit_as(Code& code, Type type) const {
  const auto scalar = [&](const Sum& sum) { return cast(code, sum.emit(code), type); };
  if (is_uniform()) return scalar(base_);
  const Reg steps = step_.terms.empty() ? ramp(type, count(), step_.constant)
                                        : code.binary("mul", scalar(step_), ramp(type, count()));
  // The constant joins the steps, so that neighbouring vectors share one broadcast.
  const Reg offsets = base_.constant == 0 ? steps : code.binary("add", steps, scalar({base_.constant}));
  return base_.terms.empty() ? offsets : code.binary("add", scalar({0, base_.terms}), offsets);
}

std::optional<Lanes> linear_result(Code& code, Prim prim, const Values& operands) {
  const Lanes &a = operands.front(), &b = operands.back();
  if (!a.is_linear() || !b.is_linear()) return std::nullopt;
  const int count = std::max(a.count(), b.count());
  if (prim == Prim::neg) return Lanes(Sum{}.plus(a.base(), -1), Sum{}.plus(a.step(), -1), count);
  if (prim == Prim::add || prim == Prim::sub) {
    const int sign = prim == Prim::add ? 1 : -1;
    return Lanes(shortened(code, a.base().plus(b.base(), sign)), shortened(code, a.step().plus(b.step(), sign)), count);
  }
  if (prim != Prim::mul || (!a.is_uniform() && !b.is_uniform())) return std::nullopt;
  const Lanes &factor = a.is_uniform() ? a : b, &other = a.is_uniform() ? b : a;
  return Lanes(shortened(code, product(code, other.base(), factor.base())),
               shortened(code, product(code, other.step(), factor.base())), count);
}

Mask Mask::first(Code& code, const Reg& count, int lanes) {
  const Reg held = code.least(count, number(lanes));
  if (lanes == 1 || held.bits == static_cast<ir::Bits>(lanes)) return {lanes};
  return {lanes, code.binary("icmp slt", ramp(Type::int32, lanes), code.convert("trunc", held, Type::int32)), held};
}

Mask Mask::where(Code& code, const Reg& condition) const {
  if (condition.lanes == 1) return *this;
  return {lanes, is_full() ? condition : code.binary("and", bits, condition)};
}

Regs Mask::choose(Code& code, const Regs& taken, const Regs& other) const {
  Regs chosen = taken;
  for (std::size_t k = 0; k < taken.size() && !is_full(); ++k) chosen[k] = code.select(bits, taken[k], other[k]);
  return chosen;
}

Regs emit(Code& code, const Values& values) {
  Regs regs;
  for (const Lanes& value : values) regs.push_back(value.emit(code));
  return regs;
}

Regs splat(Code& code, Regs values, int lanes) {
  for (Reg& value : values) value = code.splat(value, lanes);
  return values;
}

std::vector<Variable> variables(Code& code, const Regs& initial) {
  std::vector<Variable> made;
  for (const Reg& value : initial) made.push_back(code.variable(value));
  return made;
}

Regs get(Code& code, const std::vector<Variable>& variables) {
  Regs values;
  for (const Variable& variable : variables) values.push_back(code.get(variable));
  return values;
}

void set(Code& code, const std::vector<Variable>& variables, const Regs& values) {
  for (std::size_t k = 0; k < variables.size(); ++k) code.set(variables[k], values[k]);
}

void loop_with_rest(Code& code, const Reg& first, const Reg& end, std::int64_t step, std::int64_t small_step,
                    FunctionRef<void(const Reg&)> whole, FunctionRef<void(const Reg&)> rest) {
  if (step == 1) return code.loop(first, end, number(1), whole);
  const Reg count = code.sub(end, first);
  const Reg left = count.bits ? constant(Type::int64, *count.bits % step) : code.binary("urem", count, number(step));
  const Reg middle = code.sub(end, left);
  code.loop(first, middle, number(step), whole);
  if (left.bits == 0U) return;
  if (small_step == step) return code.when(code.less(middle, end), [&] { rest(middle); });
  code.loop(middle, end, number(small_step), rest);
}

void vector_loop(Code& code, const Reg& first, const Reg& end, int lanes, int vectors,
                 FunctionRef<void(const Reg&, int, const Mask&)> body) {
  loop_with_rest(
      code, first, end, std::int64_t{lanes} * vectors, lanes, [&](const Reg& index) { body(index, vectors, {lanes}); },
      [&](const Reg& index) { body(index, 1, Mask::first(code, code.sub(end, index), lanes)); });
}

}  // namespace ricci::backend::cpu
