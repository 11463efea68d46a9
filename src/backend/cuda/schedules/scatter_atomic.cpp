// Scatters whose terms may meet in any order, by atomics.
#include "backend/cuda/schedules/idle.hpp"
#include "backend/cuda/schedules/lane_folds.hpp"
#include "backend/cuda/schedules/scatter_bins.hpp"
#include "backend/cuda/schedules/schedules.hpp"
#include "backend/cuda/schedules/streams.hpp"
#include "ir/rewrite.hpp"

namespace ricci::backend::cuda {
namespace {

using namespace ir;

bool has_atomics(const Monoid& monoid) {
  constexpr Prim atomic[] = {Prim::add, Prim::mul, Prim::min, Prim::max, Prim::bit_and, Prim::bit_or, Prim::bit_xor};
  for (std::size_t k = 0; k < monoid.size(); ++k) {
    if (std::find(std::begin(atomic), std::end(atomic), monoid.primitive(k)) == std::end(atomic)) return false;
  }
  return true;
}

constexpr int sums_in_pack = 4, pack_bytes = 16, first_capability_with_packed_atomics = 90;

// Whether the parts of a state are neighbouring sums in one array, as only `scatter_in_packs` makes them.
bool is_packed(const Scatter& sink) {
  return sink.targets.size() == sums_in_pack && sink.targets.back()->slot == sink.targets.front()->slot &&
         sink.targets.back()->byte_offset == sink.targets.front()->byte_offset + pack_bytes - size_of(Type::float32);
}

void define_commits(Generator& generator, const ScatterBins& bins) {
  Graph& graph = bins.graph;
  const Monoid& monoid = bins.sink.monoid;
  const Variable bin = generator.coordinate("bin", bins.count);
  const Variable state = generator.record("State", "state", monoid.identity->parts);
  Expr token = graph.start();
  std::string shared = "\nINLINE void commit_shared(State& slot, const State& state) {\n";
  for (std::size_t k = 0; k < monoid.size(); ++k) {
    const Assignment place = bins.place(k, bin.value());
    const Prim prim = *monoid.primitive(k);
    const Expr done = graph.after(token, graph.atomic(token, prim, place.buffer, place.subscripts, state.parts[k]));
    token = graph.if_(graph.ne(state.parts[k], monoid.identity->operands[k]), done, token);
    shared += fmt::format("  atomic_{0}(&slot.v{1}, state.v{1});\n", to_string(prim), k);
  }
  generator.constant("packed", is_packed(bins.sink));
  generator.function(Returns::nothing(), "commit_parts", {bin, state}, {.effects = token});
  generator.declare(shared + "}\n");
}

bool is_single_sum(const Monoid& monoid, std::size_t part) {
  return monoid.primitive(part) == Prim::add && monoid.identity->parts[part] == Type::float32;
}

// How many additions a sum takes, on average, before it is drained; 0 if none can grow long enough to need that.
int choose_drain_period(const Problem& problem, const ScatterBins& bins) {
  const Monoid& monoid = bins.sink.monoid;
  bool has_single_sum = false;
  for (std::size_t k = 0; k < monoid.size(); ++k) has_single_sum = has_single_sum || is_single_sum(monoid, k);
  const std::int64_t most_terms = problem.points(axes_in(problem.kept, ~mask_of(bins.separating)));
  if (!has_single_sum || most_terms <= longest_undrained_sum) return 0;
  return std::max(least_drain_period, power_of_2(most_terms / most_drains_for_bin, std::int64_t{1} << 24));
}

// Of one entry in a block's list.
std::int64_t drained_bytes(const ScatterBins& bins) {
  return 8 + round_up(record_bytes(bins.sink.monoid.identity->operands), 8);
}

// The float32 sums of a state, wherever it lies, and how to take them out of it.
void define_sums(Generator& generator, const ScatterBins& bins) {
  Graph& graph = bins.graph;
  const Variable bin = generator.coordinate("bin", bins.count);
  std::string members, addresses, exchanges;
  Generator::Body in_bin;
  for (std::size_t k = 0; k < bins.sink.monoid.size(); ++k) {
    if (!is_single_sum(bins.sink.monoid, k)) continue;
    const Assignment place = bins.place(k, bin.value());
    in_bin.addresses.push_back(
        graph.store(graph.start(), place.buffer, place.subscripts, graph.real(0, Type::float32)));
    members += fmt::format(" f32* v{};", k);
    addresses += fmt::format("&slot.v{}, ", k);
    exchanges += fmt::format(" taken.v{0} = atomicExch(sums.v{0}, 0.0f);", k);
  }
  generator.declare(fmt::format(R"(struct Sums {{{} }};
INLINE Sums sums_in_slot(State& slot) {{ return {{{}}}; }}
INLINE void take_sums(const Sums& sums, State& taken) {{{} }}
)",
                                members, addresses, exchanges));
  generator.function(Returns::record("Sums"), "sums_in_bin", {bin}, in_bin);
}

// A block's private states, as in kernels/scatter_atomic.cuh.
struct Table {
  std::int64_t slots = 0, copies = 0, bytes = 0, slices = 1;
  std::int64_t window = 0;  // bins
  /// For a window that moves: the least bin of a point's row, and the points of a block.
  Expr least_bin = nullptr;
  std::int64_t run = 0;
};

// Where each step along the first axis has bins of its own, a block needs only those of its few rows.
std::optional<Table> moving_table(const Problem& problem, const ScatterBins& bins, std::int64_t state_bytes) {
  if (problem.kept.size() < 2 || bins.sink.mask != nullptr) return std::nullopt;
  const std::int64_t rows = problem.kernel.domain[0], row_points = problem.points(problem.kept) / rows;
  const std::int64_t step = schedule::bins_per_step(problem.graph, bins, 0).value_or(0);
  if (step == 0 || row_points < 2 * step) return std::nullopt;
  const std::int64_t window = (moving_run / row_points + 2) * step, room = table_bytes / state_bytes - 8;
  if (window > room) return std::nullopt;
  const std::int64_t copies = power_of_2(most_copies, room / window);
  const Expr least_bin = problem.graph.mul(problem.graph.index(0, 0, rows), problem.graph.size(step));
  return Table{room, copies, table_bytes, 1, window, least_bin, moving_run};
}

Table choose_table(const Problem& problem, const ScatterBins& all, std::int64_t state_bytes, bool drains) {
  const std::int64_t bins = all.count;
  const std::int64_t points = problem.points(problem.kept), most = problem.chip.most_shared_bytes;
  const std::int64_t padding = 4 * state_bytes + 16;
  // Sums that are drained from memory cost a second launch, which a table of all the bins saves.
  const bool saves_a_launch = drains && bins * state_bytes <= table_bytes - padding;
  if ((points < least_points_for_table && !saves_a_launch) || bins >> 31 != 0) return {0, 0, padding};
  if (bins * state_bytes > table_bytes) {
    if (const std::optional<Table> moving = moving_table(problem, all, state_bytes)) return *moving;
  }
  std::int64_t bytes = table_bytes;
  if (points >= std::min(table_points_for_bin * bins, 2 * most / state_bytes) * problem.chip.multiprocessors) {
    while (bytes - padding < bins * state_bytes && bytes < most) bytes = std::min(bytes * 3 / 2, most);
  }
  const std::int64_t room = (bytes - padding) / state_bytes;
  if (bins <= room) return {room, power_of_2(most_copies, room / bins), bytes, 1, bins};
  if (bytes == most && bins <= most_slices * room) return {room, 1, bytes, ceil_div(bins, room), room};
  return {table_bytes / 2 / (state_bytes + 4), 0, table_bytes / 2 + padding};
}

// As the gradient of an embedding does.
bool fills_rows_of_bins(const Problem& problem, const ScatterBins& bins) {
  return !problem.kept.empty() && problem.kernel.domain.back() >= problem.chip.warp_size &&
         (bins.contiguous_axes >> problem.kept.back() & 1U) != 0 && bins.sink.targets.front()->strides.back() == 1;
}

std::optional<ScatterBins> match_scatter_atomic(const Problem& problem) {
  const Monoid& monoid = std::get<Scatter>(problem.kernel.sink).monoid;
  if (!monoid.traits.commutative) return decline("its terms must stay in order");
  if (!monoid.traits.exact && problem.numerics.deterministic) return decline("its rounding must be repeatable");
  if (!has_atomics(monoid)) return decline("no atomic instruction combines its states");
  return ScatterBins(problem);
}

struct AtomicTuning {
  Table table;
  Streams streams;
  int unroll, threads;
  std::int64_t run;
  int drain_period;
  std::int64_t drain_group;
};

AtomicTuning tune_scatter_atomic(const Problem& problem, const ScatterBins& bins) {
  const Chip& chip = problem.chip;
  int drain_period = choose_drain_period(problem, bins);
  Table table = choose_table(problem, bins, record_bytes(bins.sink.monoid.identity->operands), drain_period != 0);
  // A warp's atomics on one stretch of memory travel together, which is worth more than catching popular bins.
  const bool coalesces = is_packed(bins.sink) || (table.copies == 0 && fills_rows_of_bins(problem, bins));
  if (coalesces) table = {0, 0, table.copies == 0 ? table.bytes : table_bytes};
  if (drain_period != 0 && table.copies == 0) {
    // The lists take two entries for each drain that is expected, and a little more.
    const std::int64_t affordable = 3 * drained_bytes(bins) * problem.points(problem.kept) / most_scratch_bytes;
    drain_period = std::max(drain_period, power_of_2(affordable, longest_period_for_scratch));
  }
  Streams::Work work{
      problem.kept, {}, bins.sink.term, {}, coalesces ? 1 : scatter_widest_pack, true, scatter_table_operations};
  work.values.push_back(bins.of_point);
  const Streams streams(problem, work);
  const int unroll = streams.unroll_for(scatter_batch_bytes, most_batch_packs);
  const int threads = table.bytes > table_bytes ? 2 * scatter_threads : scatter_threads;
  const std::int64_t residents =
      std::min<std::int64_t>(chip.threads_per_multiprocessor / threads, chip.most_shared_bytes / table.bytes);
  const std::int64_t shares = std::max<std::int64_t>(residents * chip.multiprocessors / table.slices, 1);
  const std::int64_t run =
      table.run != 0 ? table.run / streams.width
                     : std::max(round_up(ceil_div(streams.packs, shares), threads), std::int64_t{threads} * unroll);
  const std::int64_t lanes_in_row = is_packed(bins.sink) ? power_of_2(chip.warp_size, problem.kernel.domain.back())
                                    : fills_rows_of_bins(problem, bins) ? chip.warp_size / streams.width
                                                                        : 1;
  return {table, streams, unroll, threads, run, drain_period, std::max(table.copies, lanes_in_row)};
}

LaunchPlan emit_scatter_atomic(const Problem& problem, const ScatterBins& bins, AtomicTuning tuning) {
  auto& [chosen, streams, unroll, threads, run, drain_period, drain_group] = tuning;
  const auto [slots, copies, bytes, slices, window, least_bin, fixed_run] = chosen;
  const std::int64_t blocks = slices * std::max<std::int64_t>(ceil_div(streams.packs, run), 1);
  Generator generator = problem.generator();
  define_state(generator, problem.graph, bins.sink.monoid);
  define_commits(generator, bins);
  define_sums(generator, bins);
  define_is_wanted(generator, problem.graph, bins.sink.mask);
  generator.constant("threads", threads);
  generator.constant("slots", slots);
  generator.constant("copies", copies);
  generator.constant("slices", slices);
  generator.constant("drain_period", drain_period);
  generator.constant("drain_group", drain_group);
  // A list has room for twice the drains that are expected, and for chance.
  const std::int64_t list =
      drain_period == 0 ? 0 : 2 * (run * streams.width / drain_period) + 4 * problem.chip.warp_size;
  generator.number("list", list);
  generator.number("run", run);
  generator.number("window", window);
  generator.number("bins", bins.count);
  streams.define(generator, unroll);
  streams.define_function(generator, Returns::index(), "least_bin",
                          {{least_bin != nullptr ? least_bin : problem.graph.integer(0)}});
  streams.define_function(generator, Returns::index(), "bin_of", {{bins.of_point}});
  streams.define_function(generator, Returns::record("State"), "term", {bins.sink.term});
  if (is_packed(bins.sink)) generator.declare_alignment();
  generator.include("scatter_atomic");
  const bool is_light =
      drain_period != 0 && streams.operations() <= scatter_table_operations + light_scatter_operations;
  const int residents = is_light ? light_scatter_threads / threads : 0;
  generator.launch({"scatter_atomic", threads, residents, static_cast<int>(bytes)}, blocks);
  if (drain_period != 0 && copies == 0) {
    generator.scratch(blocks * (list + 1) * drained_bytes(bins));
    generator.launch({"restore_drained", block_threads}, blocks);
  }
  const std::string table = least_bin != nullptr ? "the bins of a few rows private to a block"
                            : slices > 1  ? fmt::format("one of {} slices of the bins private to a block", slices)
                            : copies != 0 ? fmt::format("{} copies of the bins private to a block", copies)
                            : slots != 0  ? "popular bins private to a block"
                            : is_packed(bins.sink) ? "four sums to an instruction"
                                                   : "no private bins";
  return generator.finish(fmt::format("atomic scatter with {}, in {}", table, streams.describe(unroll)));
}

}  // namespace

std::optional<Kernel> scatter_in_packs(const Problem& problem) {
  Kernel kernel = problem.kernel;
  auto& sink = std::get<Scatter>(kernel.sink);
  Graph& graph = problem.graph;
  if (problem.chip.capability < first_capability_with_packed_atomics || problem.numerics.deterministic ||
      sink.term.size() != 1 || !is_single_sum(sink.monoid, 0) || kernel.domain.empty() || sink.subscripts.empty())
    return std::nullopt;
  const Buffer& target = *sink.targets[0];
  const Exprs own = graph.indices(0, kernel.domain);
  std::int64_t row = 1;
  for (auto index = own.rbegin(), subscript = sink.subscripts.crbegin();
       index != own.rend() && subscript != sink.subscripts.crend() && *index == *subscript; ++index, ++subscript)
    row *= (*index)->integer();
  const auto moves_along_row = [&](Expr value) { return value != nullptr && (value->axes & own.back()->axes) != 0; };
  const auto keeps_alignment = [](std::int64_t stride) { return stride % sums_in_pack == 0; };
  if (row < shortest_packed_row || kernel.domain.back() % sums_in_pack != 0 || moves_along_row(sink.mask) ||
      std::ranges::count_if(sink.subscripts, moves_along_row) != 1 || target.strides.back() != 1 ||
      !std::all_of(target.strides.begin(), target.strides.end() - 1, keeps_alignment) ||
      !problem.program.slots[target.slot].aligned || target.byte_offset % pack_bytes != 0)
    return std::nullopt;
  const ScatterBins bins(problem);
  if (choose_table(problem, bins, size_of(Type::float32), choose_drain_period(problem, bins) != 0).copies != 0)
    return std::nullopt;

  kernel.domain.back() /= sums_in_pack;
  const Expr first = graph.mul(graph.indices(0, kernel.domain).back(), graph.integer(sums_in_pack)),
             term = sink.term[0];
  sink.subscripts.back() = first;
  sink.term.clear();
  sink.targets.clear();
  for (int k = 0; k < sums_in_pack; ++k) {
    Exprs images(own.size());
    images.back() = graph.add(first, graph.integer(k));
    sink.term.push_back(substitute(graph, term, {0, images}));
    Buffer shifted = target;
    shifted.byte_offset += k * size_of(Type::float32);
    sink.targets.push_back(graph.buffer(shifted));
  }
  sink.term = with_aligned_offsets(graph, sink.term);
  sink.monoid = primitive_monoid(graph, Prim::add, types_of(sink.term), sink.monoid.level);
  return kernel;
}

const Schedule scatter_atomic_schedule =
    make_schedule<match_scatter_atomic, tune_scatter_atomic, emit_scatter_atomic>("scatter_atomic");

}  // namespace ricci::backend::cuda
