// Every operation of the IR, in full vectors and masked tails.
#include <cmath>

#include "backend_cpu/compare.hpp"
#include "ir/evaluate.hpp"

namespace backend_cpu {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Prim;
using ir::Type;

std::vector<Type> scalar_types() {
  std::vector<Type> types;
  for (int k = 0; k < static_cast<int>(Type::token); ++k) types.push_back(static_cast<Type>(k));
  return types;
}

ri::Array awkward_values(Type type) {
  std::vector<ir::Bits> values;
  for (const double x : {0.0,    0.5,    1.0,    1.5,     2.5,      3.0,         7.0,  31.0,  64.0,
                         127.9,  255.0,  2049.0, 65504.0, 65520.0,  3e-8,        6e-6, 1e-40, 1.00390625 + 1e-12,
                         0x1p31, 0x1p32, 0x1p63, 1e300,   HUGE_VAL, std::nan("")}) {
    for (const double sign : {1, -1}) values.push_back(ir::from_double(sign * x, type));
  }
  for (const ir::Bits bits : {0x4000004000000001UL, 0x8000008000000001UL, 0xfedcba9876543211UL}) {
    values.push_back(ir::convert(bits, Type::uint64, type));
  }
  const ri::Array array = ri::empty({values.size()}, ir::dtype_of(type));
  for (std::size_t k = 0; k < values.size(); ++k) {
    ir::write_scalar(static_cast<std::byte*>(array.data()) + k * array.item_size(), type, values[k]);
  }
  return array;
}

std::vector<Prim> primitives_of(Type type) {
  using enum Prim;
  if (type == Type::boolean) return {bit_and, bit_or, bit_xor, bit_not, lt, le, eq, ne};
  if (is_float(type))
    return {add,   sub,  mul_rounded, div,  neg,      abs, min, max, sqrt, fma,
            floor, ceil, trunc,       rint, copysign, lt,  le,  eq,  ne};
  std::vector<Prim> all = {add,     sub,    mul,     div,     rem, neg, abs,      min,           max,
                           bit_and, bit_or, bit_xor, bit_not, shl, shr, popcount, leading_zeros, trailing_zeros,
                           lt,      le,     eq,      ne};
  if (type == Type::uint32 || type == Type::uint64) all.push_back(mul_high);
  return all;
}

TEST_F(Cpu, PrimitivesAgreeOnEveryPairOfAwkwardValues) {
  for (const Type type : scalar_types()) {
    if (is_half(type)) continue;
    SCOPED_TRACE(to_string(type));
    const ri::Array x = awkward_values(type);
    expect_agreement({x.size(), x.size()}, [&](Builder& b) {
      const Exprs operands = {b.load(x, {b.index[1]}), b.load(x, {b.index[0]}), b.load(x, {b.index[1]})};
      ir::Write write;
      for (const Prim prim : primitives_of(type)) {
        write.assignments.push_back(b.assign(b.graph.prim(prim, std::span(operands).first(ir::arity(prim)))));
      }
      return write;
    });
  }
}

TEST_F(Cpu, CastsAgreeBetweenAllTypes) {
  for (const Type from : scalar_types()) {
    SCOPED_TRACE(to_string(from));
    const ri::Array x = awkward_values(from);
    expect_agreement({x.size()}, [&](Builder& b) {
      ir::Write write;
      for (const Type to : scalar_types()) write.assignments.push_back(b.assign(b.graph.cast(b.load(x), to)));
      return write;
    });
  }
}

TEST_F(Cpu, EveryStrideIsReadAndWrittenUnderAMask) {
  for (const ri::DType type : {ri::int8, ri::float32}) {
    for (const std::int64_t step : {1, -1, 3, 9}) {
      const std::int64_t count = 33'005;
      const ri::Array x = whole_numbers({count * std::abs(step)}, type), y = whole_numbers(x.shape(), type);
      expect_agreement({count}, [&](Builder& b) {
        ir::Graph& g = b.graph;
        const Expr place = g.add(g.mul(b.index[0], g.size(step)), g.size(step < 0 ? count - 1 : 0));
        const Expr value = b.load(x, {place}), zero = g.integer(0, value->type);
        return ir::Write{{{b.updated(y), {place}, value, g.lt(zero, value)}, {b.updated(y), {place}, value}}};
      });
    }
  }
}

TEST_F(Cpu, LanesLeaveLoopsAndSkipArmsOnTheirOwn) {
  const ri::Array starts = whole_numbers({203}, ri::int64, -3, 40), table = whole_numbers({40}, ri::float32);
  expect_agreement({203}, [&](Builder& b) {
    ir::Graph& g = b.graph;
    const std::size_t site = b.program.add_check({ri::ErrorKind::bounds, [](std::int64_t) { return "speculated"; }});
    const auto look_up = [&](Expr place) { return b.load(table, {g.checked_subscript(place, 0, 40, site)}); };
    const Expr start = b.load(starts), left = g.parameter(1, 0, Type::int64), sum = g.parameter(1, 1, Type::float32);
    const Expr halving = g.while_(1, Exprs{start, g.real(0, Type::float32)}, g.lt(g.integer(0), left),
                                  Exprs{g.prim(Prim::div, {left, g.integer(2)}), g.add(sum, look_up(left))});
    const ir::Monoid plus = primitive_monoid(g, Prim::add, std::array{Type::float32}, 1);
    const Expr ragged = g.fold(plus, Exprs{start}, Exprs{look_up(g.sub(start, g.index(1, 0, 0)))});
    const Expr lazy = g.if_(g.le(g.integer(0), start), look_up(start), g.real(-9, Type::float32));
    return ir::Write{{b.assign(g.get(halving, 1)), b.assign(g.get(ragged, 0)), b.assign(lazy)}};
  });
}

TEST_F(Cpu, AnIterationSeesItsOwnStoresAndAtomicsLoseNothing) {
  const std::int64_t count = 100'003;
  const ri::Array keys = whole_numbers({count}, ri::uint8, 0, 3), x = whole_numbers({count}, ri::float32);
  const ri::Array sums = whole_numbers({256}, ri::float32), tops = whole_numbers({256}, ri::int16);
  expect_agreement({count}, [&](Builder& b) {
    ir::Graph& g = b.graph;
    const ir::Buffer* own = b.updated(x);
    const Exprs key = {g.cast(b.load(keys), Type::int64)};
    Expr token = g.store(g.start(), own, b.index, g.add(b.load(x), g.real(1, Type::float32)));
    const Expr seen = g.load(own, b.index, token);
    token = g.after(token, g.atomic(token, Prim::add, b.updated(sums), key, seen));
    const Expr raised = g.after(token, g.atomic(token, Prim::max, b.updated(tops), key, g.cast(seen, Type::int16)));
    return ir::Write{{}, g.if_(g.lt(seen, g.real(3, Type::float32)), raised, token)};
  });
}

TEST_F(Cpu, AVeryLongKernelStillCompiles) {
  const ri::Array x = whole_numbers({10'020}, ri::float32);
  expect_agreement({19}, [&](Builder& b) {
    Expr total = b.load(x);
    for (int k = 1; k < 10'000; ++k)
      total = b.graph.add(total, b.load(x, {b.graph.add(b.index[0], b.graph.integer(k))}));
    return ir::Write{{b.assign(total)}};
  });
}

TEST_F(Cpu, AFailedCheckNamesItsCulpritAndReadsNothing) {
  const ri::Array places = whole_numbers({100'001}, ri::int64, 0, 5), table = whole_numbers({5}, ri::float32);
  places.span<std::int64_t>().back() = std::int64_t{1} << 44;
  Builder b(ri::cpu(), {places.size()});
  const std::size_t site =
      b.program.add_check({ri::ErrorKind::bounds, [](std::int64_t k) { return std::to_string(k); }});
  const ir::Write write{{b.assign(b.load(table, {b.graph.checked_subscript(b.load(places), 0, 5, site)}))}};
  EXPECT_ERROR(bounds, b.run(write), "17592186044416");
}

TEST_F(Cpu, AnUnknownIntrinsicIsAnError) {
  const ri::Array x = whole_numbers({3}, ri::float32);
  for (const char* name : {"__expf", "system", "pow_u10"}) {
    Builder b(ri::cpu(), {3});
    const ir::Write write{{b.assign(b.graph.intrinsic(name, Type::float32, Exprs{b.load(x)}))}};
    EXPECT_ERROR(device, b.run(write), name);
  }
}

}  // namespace
}  // namespace backend_cpu
