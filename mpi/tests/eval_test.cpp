// Programs on sharded arguments, against one process on the reference device.
#include <ricci/cache.hpp>
#include <ricci/function.hpp>
#include <ricci/math.hpp>
#include <ricci/record.hpp>

#include "support.hpp"

namespace {

using namespace support;

struct Operand {
  std::string name;
  ri::Array whole;
  std::optional<std::size_t> axis = 0;
};
constexpr std::nullopt_t plain = std::nullopt;

// Gives the bytes that this rank sent.
std::int64_t check(const std::string& text, const std::vector<Operand>& operands) {
  ri::Arguments alone;
  ri::mpi::Arguments split;
  for (const auto& [name, whole, axis] : operands) {
    alone.emplace_back(name, whole.to(ri::reference()).copy());
    axis ? split.emplace_back(name, shard(whole, *axis)) : split.emplace_back(name, whole.copy());
  }
  const std::int64_t before = ri::mpi::bytes_sent();
  const ri::mpi::Sharded result = ri::mpi::eval(text, split, {.device = device()});
  const std::int64_t sent = ri::mpi::bytes_sent() - before;
  EXPECT_TRUE(same(result.gather(), ri::eval(text, alone, {.device = ri::reference()}))) << text;
  return sent;
}

TEST(Eval, MapsSendNothing) {
  EXPECT_EQ(check("y[j,i] := A[i,j] * w[j] + i", {{"A", numbers({11, 3})}, {"w", numbers({3}), plain}}), 0);
  EXPECT_EQ(check("y[i] := A[i,j]", {{"A", numbers({11, 3})}}), 0);
  check("z[row=i] := x[i] * im + 1", {{"x", numbers({2}, ri::complex128).with_origin({-4})}});
}

TEST(Eval, SortsAlongAnAxisThatIsNotSplit) {
  EXPECT_EQ(check("y[i,j] := sort[j](A[i,j])", {{"A", numbers({11, 30})}}), 0);
  EXPECT_EQ(check("m[j] := median[i](A[i,j])", {{"A", numbers({30, 11}), 1}}), 0);
  check("N[i,r] := argsort[j](sum[d]((x[i,d] - y[j,d])^2))[r] (r in 0:4)",
        {{"x", numbers({13, 2})}, {"y", numbers({40, 2}, ri::float64, 1)}});
}

TEST(Eval, FindsTheLeastFewAlongTheSplitAxis) {
  EXPECT_LE(check("p[r] := argsort[i](x[i])[r+1] (r in 0:3)", {{"x", numbers({5000})}}), 1000);
  check("y[j,r] := sort[i](A[i,j])[end-r] (r in 0:5)", {{"A", numbers({12, 3})}});
  check("p[r] := argsort[j,i](A[i,j], -j)[end-r] (r in 0:5)", {{"A", numbers({12, 3})}});
  const auto sort_all = [] {
    ri::mpi::eval("y[i] := sort[i](x[i])", {{"x", shard(numbers({20}))}}, {.device = device()});
  };
  EXPECT_TRUE(throws(ri::ErrorKind::shape, "split axis", sort_all));
}

TEST(Eval, StencilsSendOnlyHalos) {
  const std::int64_t two_rows = 2 * 3 * sizeof(double);
  EXPECT_LE(check("d[i,j] := u[i+1,j] - u[i-1,j]", {{"u", numbers({40, 3})}}), two_rows);
  EXPECT_LE(check("d[i,j] := u[mod(i+1),j] - 2u[i,j] + u[mod(i-1),j]", {{"u", numbers({40, 3})}}), two_rows);
  EXPECT_LE(check("d[i,j] := u[j,i] + (i > 0 ? u[j,i-1] : 5)", {{"u", numbers({3, 40}), 1}}), two_rows);
}

TEST(Eval, HalosThatWrapRoundAreStillHalos) {
  const Operand x{"x", numbers({2000})}, filter{"k", numbers({7}, ri::float64, 1).with_origin({-3}), plain};
  EXPECT_LE(check("y[i] := x[mod(i+a)] * k[a] (i in axes(x,0))", {x, filter}), 2 * 3 * 8);
  EXPECT_LE(check("y[i] := x[i] + x[mod(i+4002)]", {x}), 2 * 8);
}

TEST(Eval, GathersReceiveOnlyTheirSlabs) {
  const Operand table{"T", numbers({2000, 2})};
  const ri::Array far_apart = ri::array<std::int32_t>({5}, {1999, 0, 1000, 3, 1500}).to(device());
  EXPECT_LE(check("y[k,j] := T[at[k],j]", {table, {"at", far_apart}}), 8 * 2 * 8);
  EXPECT_LE(check("s := T[at[k],j]", {table, {"at", far_apart, plain}}), 8 * 2 * 8 + 3 * 8);
  const ri::Array offsets = ri::array<std::int64_t>({3}, {-2, 0, 2}).to(device());
  EXPECT_LE(check("y[i] := T[i+off[a],0]", {table, {"off", offsets, plain}}), 2 * 4 * 8);
  check("y[k] := k > 0 ? T[p[p[k-1]],1] : 0 (k in 0:10)", {table, {"p", numbers({9}, ri::int64)}});
}

TEST(Eval, HalosMaySpanSeveralRanks) {
  const Operand x{"x", numbers({9})}, filter{"k", numbers({11}, ri::float64, 1).with_origin({-5}), plain};
  check("y[i] := x[pad(i+a,5)] * k[a] pad=2", {x, filter});
  check("y[i] := x[i] + x[mod(i+13)] + x[clamp(i-4)]", {x});
  check("y[i] := x[2i+1] - x[end-i]", {x});
}

TEST(Eval, ReductionsMergeStatesBeforeTheFinaliser) {
  const Operand a{"A", numbers({9, 3})};
  check("s := A[i,j]^2 |> sqrt init=5", {a});
  check("(mean) m[j] := A[i,j]", {a});
  check("(logsumexp) m[j] := A[i,j]", {a});
  check("(argmax) at[j] := A[i,j]", {{"A", numbers({9, 3}).with_origin({3, 0})}});
}

TEST(Eval, NestedReductionsSendStatesAndNotOperands) {
  const Operand a{"A", numbers({300, 2})};
  EXPECT_LE(check("s := max[j](sum[i](A[i,j]))", {a}), 3 * 2 * 8);
  check("y[p] := max[j](sum[i](A[i,j] * w[j,p]))", {a, {"w", numbers({2, 3}, ri::float64, 1), plain}});
  check("s := min[j](sum[d]((x[i,d] - y[j,d])^2))", {{"x", numbers({7, 2})}, {"y", numbers({9, 2}, ri::float64, 1)}});
}

TEST(Eval, ReductionsRunWhereTheirOperandsAre) {
  const Operand a{"A", numbers({10, 300})};
  const std::int64_t results = 10 * 8 * static_cast<std::int64_t>(world().size());
  EXPECT_LE(check("y[i] += A[i,j]", {a, {"y", numbers({10}), plain}}), results);
  EXPECT_LE(check("(latest) s := A[i,j]", {{"A", a.whole, 1}}), results);
}

TEST(Eval, ReducersThatDoNotCommuteKeepTheirOrder) {
  const SmallBlocks blocks;
  const Operand x{"x", numbers({9})}, y{"y", numbers({8}, ri::float64, 1)};
  check("(latest) s[j] := A[i,j]", {{"A", numbers({9, 4})}});
  check("(latest) s := A[i,j]", {{"A", numbers({3, 8}), 1}});
  check("(latest) s[i] := x[i] * y[j]", {x, y});
  check("(latest) H[at[k]] := x[k]", {x, {"at", numbers({9}, ri::int64, 2)}});
}

TEST(Eval, AllPairsPassBlocksRound) {
  const SmallBlocks blocks;
  const Operand x{"x", numbers({7, 2})}, y{"y", numbers({10, 2}, ri::float64, 1)};
  const std::int64_t sent = check("a[i] := exp(-sum[d]((x[i,d] - y[j,d])^2))", {x, y});
  EXPECT_LE(sent, shard(y.whole).local().size() * 8 * static_cast<std::int64_t>(world().size() - 1));
  check("s := x[i,d] * y[j,d]", {x, y});
  check("C[i,j] := x[i,k] * B[k,j]", {x, {"B", numbers({2, 3})}});
  check("C[i,j] := A[i,j] + 2A[j,i]", {{"A", numbers({6, 6})}});
}

TEST(Eval, AllPairsWithNoReductionOverThePairs) {
  const SmallBlocks blocks;
  const Operand x{"x", numbers({7, 20})}, y{"y", numbers({10, 20}, ri::float64, 1)};
  check("D[i,j] := (x[i,d] - y[j,d])^2", {x, y});
  check("H[int64(abs(x[i,0] - y[j,0]))] := 1", {x, y});
}

TEST(Eval, ManyResultsAreMergedABandAtATime) {
  const SmallBlocks blocks;
  const Operand at{"at", numbers({12}, ri::int64, 2)}, w{"w", numbers({12})};
  check("C[i,j] := A[k,i] * A[k,j]", {{"A", numbers({5, 6})}});
  check("(latest) H[3at[k] in 0:24] := w[k]", {at, w});
  check("H[3at[k]] += H[k] (k in 0:12)", {at, {"H", numbers({24})}});
}

TEST(Eval, Records) {
  const SmallBlocks blocks;
  const Operand bodies{"N", ri::from_fields({{"mass", numbers({7})}, {"pos", numbers({7, 3}, ri::float32, 1)}})};
  check("f[i,d] := N[j].mass * (N[j].pos[d] - N[i].pos[d])", {bodies});
  check("M[k] := N[at[k]]", {bodies, {"at", numbers({9}, ri::int64, 2)}});
  check("N[i] = N[end-i]", {bodies});
}

TEST(Eval, TheFieldsOfAResultLieTogether) {
  const ri::Array a = numbers({6, 5}), b = numbers({6, 5}, ri::float64, 1);
  const ri::Function pair([](const ri::Value& x, const ri::Value& y) { return ri::Dual<ri::Value>(x, y); });
  const std::string text = "P[i,j] := pair(a[i,j], b[i,j])";
  const ri::Array expected = ri::eval(text, {{"pair", pair}, {"a", a}, {"b", b}});
  EXPECT_TRUE(same(ri::mpi::eval(text, {{"pair", pair}, {"a", shard(a, 1)}, {"b", shard(b)}}).gather(), expected));
  EXPECT_TRUE(same(ri::mpi::eval(text, {{"pair", pair}, {"a", a}, {"b", shard(b, 1)}}).gather(), expected));
}

TEST(Eval, ScattersAndGathers) {
  const Operand at{"at", numbers({12}, ri::int64, 2)}, w{"w", numbers({12})};
  check("H[at[k]] := w[k]", {at, w});
  check("(mean) H[at[k] % 2] := w[k] |> sqrt", {at, w});
  check("H[at[k]] += w[k]", {at, w, {"H", numbers({7}), plain}});
  check("H[at[k]] = w[k]", {at, w, {"H", numbers({9})}});
  check("H[i] := w[i] + 1; H[at[k]] = w[k]", {at, w});
  check("y[k] := w[at[k]]", {at, w});
}

TEST(Eval, UpdatesReadBeforeTheyWrite) {
  const Operand x{"x", numbers({12})};
  check("x[i] = x[i-1] + x[i] + x[i+1]", {x});
  check("x[end-2i] += y[i]; x[0] = 9", {x, {"y", numbers({5}, ri::float64, 1)}});
  check("y[i] += x[i]", {x, {"y", numbers({12}), plain}});
}

TEST(Eval, UpdatesMayJoinIndicesOnTheSplitAxis) {
  check("x[4i+j] = 10i + j (i in 0:3, j in 0:4)", {{"x", numbers({12})}});
  check("B[i+j,j] = 10i + j (i in 0:4)", {{"B", numbers({6, 3})}});
  check("B[i,at[i]] += i", {{"B", numbers({6, 7}), 1}, {"at", numbers({6}, ri::int64)}});
}

TEST(Eval, AnUpdateMayOverlapAnotherArgument) {
  const ri::Array whole = numbers({12});
  const ri::mpi::Sharded x = shard(whole);
  ri::mpi::eval("t[i] := y[i] + y[mod(i+1)] + y[mod(i-1)]; x[i] = 0; x[i] += t[i]", {{"x", x}, {"y", x}});
  EXPECT_TRUE(same(x.gather(), ri::eval("t[i] := y[i] + y[mod(i+1)] + y[mod(i-1)]", {{"y", whole}})));
}

TEST(Eval, StatementsFuseIntoTheKernelThatOneProcessRuns) {
  const std::string softmax =
      "m[i] := max[j](A[i,j]); E[i,j] := exp(A[i,j] - m[i]); z[i] := E[i,j]; P[i,j] := E[i,j] / z[i]";
  const ri::Array part = numbers({200, 300});
  const ri::mpi::Sharded whole = ri::mpi::from_local(part);
  const auto kernels_made = [&](const std::function<void()>& work) {
    const ri::CacheCounters before = ri::cache_counters();
    work();
    const ri::CacheCounters after = ri::cache_counters();
    return after.compiled + after.loaded_from_disk - before.compiled - before.loaded_from_disk;
  };
  ri::Array found;
  EXPECT_LE(kernels_made([&] { found = ri::mpi::eval(softmax, {{"A", whole}}).local(); }), 1);
  EXPECT_TRUE(same(found.with_origin({0, 0}), ri::eval(softmax, {{"A", part}})));
  check(softmax, {{"A", numbers({70, 9}), 1}});
}

TEST(Eval, ARowsResultIsAssignedOnceHoweverTheRowsAreSplit) {
  const std::string text =
      "m[i] := max[j](A[i,j]); y[i,j] := exp(A[i,j] - m[i]); z[i,j] := sum[k](y[i,k] * y[j,k]) + m[j]";
  for (const std::size_t axis : {0, 1}) check(text, {{"A", numbers({140, 9}), axis}});
}

TEST(Eval, ProgramsOfSeveralStatements) {
  check("m[j] := max[i](A[i,j]); E[i,j] := exp(A[i,j] - m[j]); P[i,j] := E[i,j] / sum[k](E[k,j])",
        {{"A", numbers({8, 2})}});
  check("u[t,i] = u[t-1,mod(i+1)] + u[t-1,i] (t in 1:3 serial)", {{"u", numbers({3, 7}), 1}});
}

TEST(Eval, ABlockOfStepsExchangesHalos) {
  const std::string leapfrog = "a[i] := u[mod(i+1)] - 2u[i] + u[mod(i-1)]; v[i] += a[i] / 4; u[i] += v[i]";
  const std::vector<Operand> state{{"u", numbers({4000})}, {"v", numbers({4000})}};
  EXPECT_LT(check("for t in 0:5; " + leapfrog + "; end", state), 1000);
  check("for t in 0:3 reverse; for s in 0:2; " + leapfrog + "; end; m := max[i](u[i]); u[i] -= m - t; end", state);
  check("for t in 1:4; u[t,i] = u[t-1,i+1] + u[t-1,i-1]; u[t,0] = t; end; y[i] := u[end,i]",
        {{"u", numbers({4, 9}), 1}});
}

TEST(Eval, WorkWithNoShardedOperandIsSharedToo) {
  check("x[i] := i^2 (i in 2:9); s := x[i]", {});
  check("s := 2i (i in 0:100)", {});
  check("D[i,i] := v[i]", {{"v", numbers({4}), plain}});
}

TEST(Eval, EmptyArrays) {
  check("s := x[i] init=3", {{"x", numbers({0})}});
  check("d[i] := x[i+1] - x[i]", {{"x", numbers({1})}});
}

TEST(Eval, AnErrorOnOneRankIsRaisedOnAll) {
  const ri::Array x = numbers({4});
  const ri::mpi::Sharded at = shard(ri::array<std::int64_t>({5}, {0, 1, 2, 3, 77}).to(device()));
  EXPECT_TRUE(throws(ri::ErrorKind::bounds, "77", [&] { ri::mpi::eval("y[k] := x[at[k]]", {{"x", x}, {"at", at}}); }));
  EXPECT_TRUE(throws(ri::ErrorKind::syntax, "", [&] { ri::mpi::eval(world().rank() == 0 ? "y[" : "s := 1"); }));
  EXPECT_TRUE(throws(ri::ErrorKind::limit, "",
                     [&] { ri::mpi::eval("y[k,j] := at[k] (j in 0:1000000000000000)", {{"at", at}}); }));
  if (world().size() == 1) return;
  EXPECT_TRUE(throws(ri::ErrorKind::shape, "disagree", [&] {
    ri::mpi::eval("y[k,j] := at[k] * x[j]", {{"x", numbers({world().rank() + 1})}, {"at", at}});
  }));
}

TEST(Eval, ValuesThatDifferBetweenRanksAreNoticed) {
  const ri::mpi::Sharded x = shard(numbers({7}));
  const bool is_last = world().rank() + 1 == world().size();
  const double own = is_last ? 2.5 : 1.5;
  const auto differs = [&](std::string_view what, const char* text, const ri::mpi::NamedArgument& argument) {
    return throws(ri::ErrorKind::shape, what, [&] { ri::mpi::eval(text, {{"x", x}, argument}); });
  };
  const auto plain = [](std::vector<float> elements) { return ri::array<float>({2}, elements).to(device()); };
  // One that is only overwritten may hold anything.
  const ri::Array target = plain({static_cast<float>(own), 0});
  ri::mpi::eval("w[j] = x[j] (j in 0:2)", {{"x", shard(numbers({2}))}, {"w", target}});
  EXPECT_TRUE(same(target, numbers({2}, ri::float32)));
  if (world().size() == 1) return;
  EXPECT_TRUE(differs("the value of c", "y[i] := c * x[i]", {"c", own}));
  EXPECT_TRUE(differs("the value of w", "y[i,j] := w[j] * x[i]", {"w", is_last ? plain({1, 2}) : plain({2, 1})}));
  EXPECT_TRUE(differs("captured", "y[i] := f(x[i])", {"f", ri::Function([own](ri::Value v) { return v * own; })}));
  EXPECT_TRUE(throws(ri::ErrorKind::shape, "init", [&] { ri::mpi::reduce(x.local(), ri::plus, own, MPI_COMM_WORLD); }));
}

TEST(Eval, AFailedUpdateChangesNoRanksPart) {
  const ri::mpi::Sharded at = shard(ri::array<std::int64_t>({5}, {0, 1, 2, 8, -1}).to(device()));
  for (const std::int64_t bins : {9, 1'000'000}) {
    const ri::mpi::Sharded h = shard(ri::zeros<double>({bins}, device()));
    EXPECT_TRUE(throws(ri::ErrorKind::bounds, "-1",
                       [&] { ri::mpi::eval("h[i] += 1; h[at[k]] += 1", {{"h", h}, {"at", at}}); }));
    EXPECT_EQ(ri::mpi::eval("s := h[i]", {{"h", h}}).gather().item<double>(), 0);
  }
}

TEST(Eval, AFunctionThatFailsOnOneRankFailsOnAll) {
  const ri::mpi::Sharded at = shard(numbers({5}, ri::int64));
  const ri::Function f([](const ri::Value& x) {
    if (world().rank() == 0) throw ri::Error(ri::ErrorKind::io, "no table here");
    return x;
  });
  for (const char* text : {"y[k] := f(at[k])", "y[k] := f(at[k]); H[at[k]] := y[k]"}) {
    EXPECT_TRUE(throws(ri::ErrorKind::io, "no table here", [&] { ri::mpi::eval(text, {{"f", f}, {"at", at}}); }));
  }
}

TEST(Eval, WhatCannotBeSplitSaysWhy) {
  const ri::mpi::Sharded x = shard(numbers({6}));
  EXPECT_TRUE(throws(ri::ErrorKind::shape, "serial index",
                     [&] { ri::mpi::eval("x[t] += x[t-1] (t in 1:6 serial)", {{"x", x}}); }));
}

}  // namespace
