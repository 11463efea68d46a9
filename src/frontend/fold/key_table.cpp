// Where keys repeat, a hash table finds the distinct ones with far less traffic than a sort of them all.
//
// One pass estimates their number, by HyperLogLog, and a second inserts them. The table is ordered, after Amble and
// Knuth: the lesser of two keys keeps a slot and the greater moves on, so an atomic minimum is all that it needs.
#include <bit>

#include "frontend/fold/order.hpp"
#include "frontend/trace/memory.hpp"
#include "ir/order.hpp"

namespace ricci::fold {
namespace {

/// Fewer elements are sorted in less time than the further programs take to start.
constexpr std::int64_t least_hashed_elements = 1 << 15;
/// If keys repeat less often than this, the table outgrows the caches and saves little sorting.
constexpr std::int64_t least_repeats = 8;
/// A key that is not at home costs a mispredicted branch, so a table that the caches can hold is left mostly vacant. A
/// greater one is up to two thirds full.
constexpr std::int64_t sparse_share = 12, most_sparse_slots = 1 << 18;
/// The estimate has 2^this registers, and an error of about 3%.
constexpr int estimate_bits = 10;
/// A key that passes so many slots gives up, and the keys are sorted instead. Only keys chosen to collide get so far.
constexpr std::int64_t most_probes = 256;

ir::Expr hash_of(ir::Expr key) {
  const auto number = [](ir::Bits bits) { return graph().constant(ir::Type::uint64, bits); };
  const ir::Expr spread = graph().mul(graph().cast(key, ir::Type::uint64), number(0x9e3779b97f4a7c15));
  const ir::Expr folded = graph().prim(ir::Prim::bit_xor, {spread, graph().prim(ir::Prim::shr, {spread, number(32)})});
  return graph().mul(folded, number(0xd6e8feb86659fd93));
}

ir::Expr top_bits(ir::Expr hash, int bits) {
  return graph().cast(graph().prim(ir::Prim::shr, {hash, graph().size(64 - bits, hash->type)}), ir::Type::int64);
}

// It is at least about 700, which does no harm.
std::int64_t estimate_distinct(Job& job, const Flow& keys) {
  constexpr std::int64_t registers = 1 << estimate_bits;
  const Flow runs = transformed(keys, [](const Point& point, ir::ExprSpan) {
    const ir::Expr hash = hash_of(trace::flatten(point.value)[0]);
    const ir::Expr rest = graph().cast(top_bits(hash, estimate_bits + 32), ir::Type::uint32);
    const ir::Expr zeros = graph().cast(graph().prim(ir::Prim::leading_zeros, {rest}), ir::Type::int32);
    return Point{make_pair(trace::wrap(top_bits(hash, estimate_bits)), trace::wrap(zeros)), point.mask};
  });
  const Array longest = group_by(job, runs, registers, {"max"}, [] { return Value(-1); });
  const Flow weights = transformed(stored_flow(job, longest), [](const Point& point, ir::ExprSpan) {
    return Point{Value(std::int64_t{1} << 32) >> cast(point.value + 1, int64)};
  });
  const auto total =
      static_cast<double>(job.read<std::int64_t>(job.evaluate([&] { return reduce(weights, {"sum"}); })));
  return static_cast<std::int64_t>(0.72 * registers * registers * 0x1p32 / (total + 1));
}

// A key's home is among the first 2^bits slots. After the spare ones come a slot that stays vacant, which ends every
// search, and a slot that says whether the greatest key occurs, since that one looks like a vacancy.
struct Slots {
  int bits;

  bool is_large() const { return std::int64_t{1} << bits >= most_sparse_slots; }
  std::int64_t guard() const { return (std::int64_t{1} << bits) + most_probes; }
  std::int64_t of_greatest() const { return guard() + 1; }
  std::int64_t size() const { return guard() + 2; }
  static ir::Expr vacant(ir::Type type) { return graph().constant(type, ~ir::Bits{0}); }
};

struct Probe {
  ir::Expr slot, held;
};

// The start of a search, which finds nearly every key. A large table is fuller, so there it has a second step. A CPU
// takes that with no branch, and so keeps the loads of many keys in flight.
Probe first_probes(ir::Expr key, const Slots& slots, FunctionRef<ir::Expr(ir::Expr slot)> read) {
  ir::Graph& g = graph();
  const ir::Expr home = top_bits(hash_of(key), slots.bits), next = g.add(home, g.integer(1));
  const ir::Expr held = read(home), passes = g.both(g.boolean(slots.is_large()), g.lt(held, key));
  return {g.where(passes, next, home), g.if_(passes, read(next), held)};
}

ir::Expr insert_key(ir::Expr key, const Slots& slots, const ir::Buffer* table, const ir::Buffer* overflows) {
  ir::Graph& g = graph();
  const ir::Expr vacant = Slots::vacant(key->type), home = top_bits(hash_of(key), slots.bits);
  const ir::Expr end = g.prim(ir::Prim::min, {g.add(home, g.integer(most_probes)), g.size(slots.guard())});
  const unsigned level = ir::level_above({&key, 1});
  const ir::Expr token = g.parameter(level, 0, ir::Type::token), carried = g.parameter(level, 1, key->type);
  const ir::Expr slot = g.parameter(level, 2, ir::Type::int64);

  // Slots only decrease, so a stale reading does no harm, and it spares most keys the atomic.
  const ir::Expr seen = g.load(table, {&slot, 1}, token), looked = g.after(token, seen);
  const ir::Expr old = g.atomic(looked, ir::Prim::min, table, {&slot, 1}, carried);
  const ir::Exprs met = g.parts(
      g.if_(g.lt(carried, seen), g.tuple(ir::Exprs{g.after(looked, old), old}), g.tuple(ir::Exprs{looked, seen})));
  const ir::Expr onward = g.where(g.eq(met[1], carried), vacant, g.prim(ir::Prim::max, {met[1], carried}));
  const ir::Exprs last =
      g.parts(g.while_(level, ir::Exprs{g.start(), key, home}, g.both(g.ne(carried, vacant), g.lt(slot, end)),
                       ir::Exprs{met[0], onward, g.add(slot, g.integer(1))}));

  const ir::Expr marked = g.store(last[0], table, ir::Exprs{g.size(slots.of_greatest())}, g.integer(0, key->type));
  const ir::Expr done = g.if_(g.eq(key, vacant), marked, last[0]);
  const ir::Expr inserted = g.if_(g.ne(last[1], vacant), g.store(done, overflows, {}, g.boolean(true)), done);

  const ir::Expr held = first_probes(key, slots, [&](ir::Expr at) { return g.load(table, {&at, 1}); }).held;
  return g.if_(g.both(g.eq(held, key), g.ne(key, vacant)), g.start(), inserted);
}

struct FilledTable {
  Array table, keys, slots;
  /// How many of `keys` and `slots` are set, or -1 after an overflow.
  Array count;
};

FilledTable fill_table(Job& job, const Flow& keys, const Slots& slots) {
  ir::Program program;
  {
    const trace::Context context(program);
    ir::Graph& g = graph();
    const Point point = keys.at(g.indices(0, domain_of(keys)));
    const ir::Expr key = trace::flatten(point.value)[0], vacant = Slots::vacant(key->type);
    const auto output = [&](DType type) { return program.buffer(program.add_output(type, {slots.size()})); };
    const ir::Buffer *const table = output(ir::dtype_of(key->type)), *const found = output(ir::dtype_of(key->type));
    const ir::Buffer *const places = output(int64), *const answer = program.buffer(program.add_output(int64, {}));
    const ir::Buffer* const count = program.buffer(program.add_temporary(int64, {}));
    const ir::Buffer* const overflows = program.buffer(program.add_temporary(bool_, {}));

    const ir::Expr inserted = insert_key(key, slots, table, overflows);
    const ir::Expr slot = g.index(0, 0, slots.size()), held = g.load(table, {&slot, 1});
    const ir::Expr stands_for = g.where(g.eq(slot, g.size(slots.of_greatest())), vacant, held);
    program.kernels = {
        {{slots.size()}, ir::Write{{{table, {slot}, vacant}}}},
        {{}, ir::Write{{{overflows, {}, g.boolean(false)}}}},
        {domain_of(keys), ir::Write{{}, point.mask != nullptr ? g.if_(point.mask, inserted, g.start()) : inserted}},
        {{slots.size()}, ir::Select{g.ne(held, vacant), {stands_for, slot}, {found, places}, count}},
        {{}, ir::Write{{{answer, {}, g.where(g.load(overflows, {}), g.integer(-1), g.load(count, {}))}}}}};
  }
  const std::vector<Array> arrays = job.run(std::move(program));
  for (const Array& array : arrays) job.adopt(array);
  return {arrays[0], arrays[1], arrays[2], arrays[3]};
}

// Gives the keys in order, and for each slot in use the rank of its key.
std::vector<Array> rank_keys(Job& job, const FilledTable& filled, std::int64_t count) {
  ir::Program program;
  {
    const trace::Context context(program);
    const ir::Exprs at{graph().index(0, 0, count)};
    const ir::Exprs key = trace::flatten(trace::load(filled.keys, at)),
                    slot = trace::flatten(trace::load(filled.slots, at));
    const ir::Buffer* const sorted = program.buffer(program.add_output(filled.keys.dtype(), {count}));
    const ir::Buffer* const ranks =
        program.buffer(program.add_output(count >> 31 == 0 ? int32 : int64, filled.table.shape()));
    const ir::Expr rank = rank_parameter(graph());
    program.kernels.push_back({{count},
                               ir::Sort{1,
                                        key,
                                        0,
                                        count,
                                        {{sorted, {rank}, key_parameters(graph(), key)[0]},
                                         {ranks, slot, graph().cast(rank, ranks->type)}}}});
  }
  return job.run(std::move(program));
}

}  // namespace

std::optional<KeyTable> make_key_table(Job& job, const Flow& keys) {
  const std::int64_t elements = host_index(length(keys));
  // A Kernel would run the passes again for each number that it reads.
  if (elements < least_hashed_elements || Job::is_recording()) return std::nullopt;
  const trace::Setting reading(job.reads_values, true);
  const std::int64_t estimate = estimate_distinct(job, keys);
  if (estimate > elements / least_repeats) return std::nullopt;

  const std::int64_t wanted = std::max(estimate + estimate / 2, std::min(sparse_share * estimate, most_sparse_slots));
  const Slots slots{static_cast<int>(std::bit_width(static_cast<std::uint64_t>(wanted - 1)))};
  const FilledTable filled = fill_table(job, keys, slots);
  const std::int64_t count = job.read<std::int64_t>(filled.count);
  if (count <= 0) return std::nullopt;
  const std::vector<Array> ranked = rank_keys(job, filled, count);
  job.adopt(ranked[1]);
  const auto find = [slots, count, table = filled.table, ranks = ranked[1]](ir::Expr key) {
    ir::Graph& g = graph();
    const auto element = [&](const Array& array, ir::Expr slot) {
      return trace::flatten(trace::load(array, ir::Exprs{known_below(g, slot, slots.size())}))[0];
    };
    const unsigned level = ir::level_above({&key, 1});
    const ir::Expr slot = g.parameter(level, 0, ir::Type::int64);
    const Probe near = first_probes(key, slots, [&](ir::Expr at) { return element(table, at); });
    const ir::Expr search = g.while_(level, ir::Exprs{g.add(near.slot, g.integer(1))}, g.lt(element(table, slot), key),
                                     ir::Exprs{g.add(slot, g.integer(1))});
    const ir::Expr found = g.where(g.eq(key, Slots::vacant(key->type)), g.size(slots.of_greatest()),
                                   g.if_(g.lt(near.held, key), g.get(search, 0), near.slot));
    return known_below(g, element(ranks, found), count);
  };
  return KeyTable{ranked[0], find, slots.is_large()};
}

}  // namespace ricci::fold
