#include <random>

#include "ir/evaluate.hpp"
#include "ir/listing.hpp"
#include "ir/rewrite.hpp"
#include "schedule/generic.hpp"
#include "support/devices.hpp"

namespace {

using namespace ricci::ir;  // NOLINT

constexpr Type integers[] = {Type::int8, Type::int32, Type::int64, Type::uint8, Type::uint32, Type::uint64};
constexpr Prim integer_prims[] = {Prim::add,      Prim::sub,     Prim::mul,    Prim::div,     Prim::rem,
                                  Prim::neg,      Prim::abs,     Prim::min,    Prim::max,     Prim::shl,
                                  Prim::shr,      Prim::bit_and, Prim::bit_or, Prim::bit_xor, Prim::bit_not,
                                  Prim::popcount, Prim::lt,      Prim::le,     Prim::eq,      Prim::ne};

// Random expressions of one index, each kept beside its true values, which no simplification has touched.
TEST(Graph, SimplifyingKeepsValuesAndRangesHoldThem) {
  constexpr int points = 12;
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    Graph graph;
    std::vector<std::pair<Expr, std::vector<Bits>>> known = {{graph.index(0, 0, points), {}}};
    for (int i = 0; i < points; ++i) known[0].second.push_back(i);
    for (const std::int64_t number : {0, 1, -1, 3, -7, 64, 127}) {
      known.emplace_back(graph.integer(number), std::vector<Bits>(points, number));
    }
    for (int step = 0; step < 30; ++step) {
      const auto [a, left] = known[random() % 2 == 0 ? known.size() - 1 : random() % known.size()];
      const auto [b, right] = known[random() % known.size()];
      const Type type = integers[random() % std::size(integers)];
      const Prim prim = integer_prims[random() % std::size(integer_prims)];
      const Expr operands[] = {graph.cast(a, type), graph.cast(b, type)};
      auto& [made, values] =
          known.emplace_back(graph.prim(prim, ExprSpan(operands).first(arity(prim))), std::vector<Bits>());
      for (int i = 0; i < points; ++i) {
        values.push_back(evaluate(prim, type, convert(left[i], a->type, type), convert(right[i], b->type, type)));
        const Expr at_point = substitute(graph, made, {0, {graph.integer(i)}, {}});
        ASSERT_EQ(at_point->bits, values.back()) << to_string(make_listing({&made, 1}));
        ASSERT_TRUE(at_point->range.within(made->range.low, made->range.high)) << to_string(make_listing({&made, 1}));
      }
    }
  }
}

Expr sum_over(Graph& graph, unsigned level, std::int64_t extent, Expr term) {
  const Expr count = graph.integer(extent);
  return graph.get(graph.fold(primitive_monoid(graph, Prim::add, {&term->type, 1}, level), {&count, 1}, {&term, 1}), 0);
}

TEST(Substitute, RenumbersABinderThatWouldCapture) {
  Graph graph;
  const Expr inner = graph.index(1, 0, 3);
  const Expr sum = sum_over(graph, 1, 3, graph.mul(graph.index(0, 0, 3), inner));
  const Expr moved = substitute(graph, sum, {0, {inner}, {}});
  EXPECT_TRUE(moved->uses_level(1));
  const Expr at_two = substitute(graph, moved, {1, {graph.integer(2)}, {}});
  EXPECT_EQ(unroll(graph, at_two->operands[0]).front()->integer(), 2 * (0 + 1 + 2));
}

std::size_t count_statements(const Block& block, Op op, bool nested) {
  std::size_t count = 0;
  for (const Statement& statement : block.statements) {
    count += statement.node->op == op ? 1 : 0;
    for (const Block& inner : statement.blocks) count += nested ? count_statements(inner, op, true) : 0;
  }
  return count;
}

TEST(Listing, KeepsAnUnprovenLoadUnderItsGuard) {
  Graph graph;
  const Buffer* x = graph.buffer({0, Type::float32, 0, {8}, {1}});
  const Expr i = graph.index(0, 0, 8), before = graph.sub(i, graph.integer(1));
  const Expr root = graph.if_(graph.lt(graph.integer(0), i), graph.load(x, {&before, 1}), graph.real(0, Type::float32));
  const Listing listing = make_listing({&root, 1});
  EXPECT_EQ(count_statements(listing.body, Op::load, false), 0U);
  EXPECT_EQ(count_statements(listing.body, Op::load, true), 1U);
}

TEST(Listing, GrowsInStepWithAChainOfBranches) {
  Graph graph;
  const Buffer* x = graph.buffer({0, Type::float32, 0, {8}, {1}});
  const Expr anywhere = graph.argument(Type::int64, 0);
  Expr value = graph.load(x, {&anywhere, 1});
  for (int k = 0; k < 20000; ++k) {
    value = graph.if_(graph.lt(anywhere, graph.integer(k)), graph.prim(Prim::sqrt, {value}), graph.mul(value, value));
  }
  EXPECT_EQ(count_statements(make_listing({&value, 1}).body, Op::if_, true), 20000U);
}

Kernel copy_kernel(Graph& graph, const std::vector<std::int64_t>& shape, const std::vector<std::int64_t>& strides) {
  const Exprs at = graph.indices(0, shape);
  const Buffer* to = graph.buffer({0, Type::float32, 0, shape, {shape[1] * shape[2], shape[2], 1}});
  return {shape, Write{{{to, at, graph.load(graph.buffer({1, Type::float32, 0, shape, strides}), at)}}}};
}

TEST(Nest, MergesOnlyAxesThatEveryAccessWalksAsOne) {
  Graph graph;
  using Domain = std::vector<std::int64_t>;
  EXPECT_EQ(ri::schedule::make_nest(copy_kernel(graph, {4, 5, 6}, {30, 6, 1})).kernel.domain, (Domain{120}));
  EXPECT_EQ(ri::schedule::make_nest(copy_kernel(graph, {4, 5, 6}, {40, 6, 1})).kernel.domain, (Domain{4, 30}));
  EXPECT_EQ(ri::schedule::make_nest(copy_kernel(graph, {4, 1, 6}, {1, 7, 4})).kernel.domain, (Domain{4, 6}));
}

TEST(Generic, OtherSizesShareAKeyAndOtherLayoutsDoNot) {
  Graph graph;
  const auto key = [&](const Kernel& kernel) {
    return ri::schedule::generalise(ri::schedule::make_nest(kernel).kernel, 1).key;
  };
  EXPECT_EQ(key(copy_kernel(graph, {4, 5, 6}, {40, 6, 1})), key(copy_kernel(graph, {9, 7, 3}, {25, 3, 1})));
  EXPECT_NE(key(copy_kernel(graph, {4, 5, 6}, {40, 6, 1})), key(copy_kernel(graph, {4, 5, 6}, {1, 24, 4})));
}

// A list of cases must name every sink, so it stops compiling once there is one more.
struct DummySink {};
constexpr auto assigning = [](const OneOf<Write, Reduce, Scan, Sort> auto&) { return true; };
constexpr auto others = [](const OneOf<Scatter, Select> auto&) { return false; };
constexpr auto anything = [](const auto&) { return false; };
using EveryCase = SinkCases<decltype(assigning), decltype(others)>;
static_assert(is_exhaustive<EveryCase, Sink>);
static_assert(!is_exhaustive<EveryCase, std::variant<Write, Reduce, Scatter, Scan, Select, Sort, DummySink>>);
static_assert(!is_exhaustive<SinkCases<decltype(assigning)>, Sink>);
static_assert(!is_exhaustive<SinkCases<decltype(assigning), decltype(anything)>, Sink>);

TEST(Sinks, OnlyAReduceOrASelectHasAnEffectWithNoPoints) {
  const auto has_effect_when_empty = [](Sink sink) { return has_effect({{3, 0}, std::move(sink)}); };
  EXPECT_FALSE(has_effect_when_empty(Write{}));
  EXPECT_FALSE(has_effect_when_empty(Scatter{}));
  EXPECT_FALSE(has_effect_when_empty(Scan{1, {}, {}, {}}));
  EXPECT_TRUE(has_effect_when_empty(Reduce{1, {}, {}, {}}));
  EXPECT_TRUE(has_effect_when_empty(Select{}));
}

TEST(Verify, RefusesAnUnboundIndex) {
  Program program;
  const Buffer* out = program.buffer(program.add_output(ri::int64, {}));
  program.kernels.push_back({{}, Write{{{out, {}, program.graph->index(1, 0, 5)}}}});
  EXPECT_ERROR(device, verify(program), "bound");
}

}  // namespace
