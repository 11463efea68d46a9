// A Sort is two generated kernels around a sort of integers. One writes the points' entries into scratch memory, and
// the other makes the assignments from the entries that were chosen.
//
// Many rows go a block at a time, each block on one thread and in its cache. All threads share a long row, a piece at
// a time. If only its first or last few ranks are wanted, each piece hands on just its own.
#include "backend/cpu/sort/sort.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <thread>

#include "array/memory.hpp"
#include "backend/cpu/cpu_backend.hpp"
#include "backend/cpu/kernel/task.hpp"
#include "backend/cpu/sort/lanes.hpp"
#include "schedule/sort_entries.hpp"

namespace ricci::backend::cpu {
namespace {

using ir::Expr;
using ir::Exprs;

struct SortTuning {
  enum class Method : std::uint8_t { blocks_of_rows, shared_rows, pieces_of_rows };
  Method method = Method::blocks_of_rows;
  std::int64_t rows = 1, length = 1;
  Ranks ranks{};
  /// What one call of the encoder covers.
  std::int64_t block_rows = 1, piece = 1;
  /// The entries of so many rows are interleaved.
  std::int64_t lanes = 1;

  bool selects() const { return length >= shortest_selection && ranks.count <= length / selection_share; }
};

SortTuning tune_sort(const ir::Kernel& kernel) {
  const auto& sort = std::get<ir::Sort>(kernel.sink);
  SortTuning tuning{.rows = ir::volume(row_extents(kernel)),
                    .length = ir::volume(folded_extents(kernel)),
                    .ranks = {sort.first, sort.count}};
  if (tuning.length < 2 * sort_piece || (tuning.rows >= sort_blocks && tuning.length <= longest_unshared_row)) {
    const std::int64_t in_cache =
        std::max(sort_piece / tuning.length, std::min(rows_in_cache_line, longest_unshared_row / tuning.length));
    tuning.block_rows = std::clamp<std::int64_t>(std::max(tuning.rows / sort_blocks, 4096 / tuning.length), 1,
                                                 std::min(in_cache, tuning.rows));
    tuning.piece = tuning.length;
    return tuning;
  }
  const std::int64_t from_an_end = std::min(sort.first + sort.count, tuning.length - sort.first);
  tuning.method = from_an_end <= sort_piece / 16 ? SortTuning::Method::pieces_of_rows : SortTuning::Method::shared_rows;
  tuning.piece = sort_piece;
  return tuning;
}

void interleave_short_rows(SortTuning& tuning, std::int64_t entry_bytes, const Isa& isa) {
  const std::int64_t lanes = isa.vector_bytes() / entry_bytes;
  if (entry_bytes > 8 || tuning.length > longest_row_in_a_lane || tuning.rows < lanes || tuning.selects()) return;
  tuning.lanes = lanes;
  tuning.block_rows = std::max<std::int64_t>(tuning.block_rows / lanes, 1) * lanes;
}

// The zeros of a row in their first order, for entries that do not hold it.
class ZeroOrder {
 public:
  ZeroOrder(std::span<const std::uint32_t> entries, std::uint32_t zero) : zero_(zero) {
    for (const std::uint32_t entry : entries) {
      below_ += entry < zero ? 1 : 0;
      if (entry - zero < 2) is_negative_.push_back(entry != zero);
    }
  }

  void restore(std::span<std::uint32_t> sorted) const {
    for (std::size_t k = 0; k < is_negative_.size(); ++k) sorted[below_ + k] = zero_ + (is_negative_[k] ? 1 : 0);
  }

 private:
  std::uint32_t zero_;
  std::size_t below_ = 0;
  std::vector<bool> is_negative_;
};

class SortExecutable final : public Executable {
 public:
  SortExecutable(const ir::Program& program, const schedule::Nest& nest, const Isa& isa)
      : isa_(isa), tuning_(tune_sort(nest.kernel)), slots_(program.slots.size()), scalars_(program.scalars.size()) {
    const schedule::SortEntries entries(
        *nest.graph, nest.kernel,
        {.word = ir::Type::uint64, .sorter_keeps_zeros = tuning_.method == Method::shared_rows});
    const std::vector<ir::Type> words = entries.word_types();
    entry_bytes_ = words.size() * static_cast<std::size_t>(size_of(words[0]));
    interleave_short_rows(tuning_, static_cast<std::int64_t>(entry_bytes_), isa);
    untagged_zero_ = entries.untagged_zero();
    encoder_ = prepare_for(isa, program, encoding_kernel(*nest.graph, nest.kernel, entries));
    decoder_ = prepare_for(isa, program, decoding_kernel(*nest.graph, nest.kernel, entries));
  }

  void compile() override {
    encoder_->compile();
    decoder_->compile();
  }

  void run(const Launch& launch) const override {
    if (has_failed(launch.status)) return;
    const double points = static_cast<double>(tuning_.rows) * static_cast<double>(tuning_.length);
    Team team{threads_for(launch, points * cycles_to_sort_an_entry), 0, launch.progress};
    if (tuning_.method == Method::blocks_of_rows) return run_blocks(launch, team);
    const std::int64_t held = tuning_.method == Method::shared_rows ? tuning_.length : candidates();
    const auto memory = detail::host_memory().allocate(ricci::cpu(), bytes_of(held), {});
    for (std::int64_t row = 0; row < tuning_.rows && !has_failed(launch.status); ++row) {
      const auto report_row = [&](double) {
        (*launch.progress)(static_cast<double>(row) / static_cast<double>(tuning_.rows));
      };
      const FunctionRef<void(double)> progress = report_row;
      team.progress = launch.progress != nullptr ? &progress : nullptr;
      const EntrySpan entries{memory->bytes, held, entry_bytes_};
      const Ranks ranks = tuning_.method == Method::shared_rows ? sort_shared(launch, team, row, entries)
                                                                : select_in_pieces(launch, team, row, entries);
      call(*decoder_, launch, entries.at(ranks.first), row, 0, team.threads);
    }
  }

  std::string schedule() const override {
    const std::string_view work = tuning_.lanes > 1   ? "bitonic sort, a row to a lane,"
                                  : tuning_.selects() ? "selection by sampling"
                                                      : "vector quicksort";
    const std::string shares = tuning_.method == Method::blocks_of_rows
                                   ? fmt::format("{} rows to a task", tuning_.block_rows)
                               : tuning_.method == Method::shared_rows ? "each row partitioned among the threads"
                                                                       : fmt::format("in pieces of {}", tuning_.piece);
    return fmt::format("{} of {}-byte entries, {}", work, entry_bytes_, shares);
  }

  std::size_t scratch_bytes() const override {
    if (tuning_.method == Method::shared_rows) return bytes_of(tuning_.length);
    return bytes_of(tuning_.block_rows * tuning_.piece) * std::thread::hardware_concurrency() +
           (tuning_.method == Method::pieces_of_rows ? bytes_of(candidates()) : 0);
  }

  std::string code() const override { return encoder_->code() + "\n; The assignments\n" + decoder_->code(); }

 private:
  using Method = SortTuning::Method;

  // Both kernels see the entries as one more slot, and where they start as two more scalars.
  Expr start(ir::Graph& graph, std::size_t which, std::int64_t greatest) const {
    return known_below(graph, graph.argument(ir::Type::int64, scalars_ + which), greatest + 1);
  }

  // The first two axes of both kernels.
  std::vector<std::int64_t> block() const { return {tuning_.block_rows / tuning_.lanes, tuning_.lanes}; }

  Exprs row_indices(ir::Graph& graph, const ir::Kernel& kernel) const {
    const Expr row = graph.add(flat_position(graph, block(), graph.indices(0, block())),
                               start(graph, 0, tuning_.rows - tuning_.block_rows));
    return indices_at(graph, row_extents(kernel), row);
  }

  // Word `k` of each entry, counted from the most significant.
  const ir::Buffer* word_buffer(ir::Graph& graph, ir::Type word, std::size_t k, std::int64_t length) const {
    const std::int64_t words = static_cast<std::int64_t>(entry_bytes_) / size_of(word), step = tuning_.lanes * words;
    const std::int64_t offset = (words - 1 - static_cast<std::int64_t>(k)) * size_of(word);
    return graph.buffer({static_cast<std::uint32_t>(slots_),
                         word,
                         offset,
                         {block()[0], block()[1], length},
                         {tuning_.piece * step, words, step}});
  }

  ir::Kernel encoding_kernel(ir::Graph& graph, const ir::Kernel& kernel, const schedule::SortEntries& entries) const {
    const bool whole_rows = tuning_.piece == tuning_.length;
    const std::vector<std::int64_t> extents = whole_rows ? folded_extents(kernel) : std::vector{tuning_.piece};
    std::vector<std::int64_t> domain = block();
    domain.insert(domain.end(), extents.begin(), extents.end());
    const Exprs own = graph.indices(0, domain);
    Exprs along(own.begin() + 2, own.end()), indices = row_indices(graph, kernel);
    const Exprs place{own[0], own[1], flat_position(graph, extents, along)};
    if (!whole_rows)
      along =
          indices_at(graph, folded_extents(kernel), graph.add(own[2], start(graph, 1, tuning_.length - tuning_.piece)));
    indices.insert(indices.end(), along.begin(), along.end());
    ir::Write write;
    for (const Expr word : ir::substitute(graph, entries.encode(), {0, indices}))
      write.assignments.push_back(
          {word_buffer(graph, word->type, write.assignments.size(), tuning_.piece), place, word});
    return {domain, std::move(write)};
  }

  ir::Kernel decoding_kernel(ir::Graph& graph, const ir::Kernel& kernel, const schedule::SortEntries& entries) const {
    const std::vector<std::int64_t> domain{block()[0], block()[1], tuning_.ranks.count};
    const std::vector<ir::Type> types = entries.word_types();
    const std::vector<ir::Assignment> in_parameters =
        assignments_for(graph, kernel, rank_parameter(graph), entries.decode(graph.parameters(0, types, 1)));
    const Exprs place = graph.indices(0, domain);
    Exprs parameters{place[2]};
    for (std::size_t k = 0; k < types.size(); ++k)
      parameters.push_back(graph.load(word_buffer(graph, types[k], k, domain[2]), place));
    return {domain, ir::Write{substitute(graph, in_parameters, {0, row_indices(graph, kernel), parameters})}};
  }

  void call(const Executable& kernel, Launch launch, std::byte* entries, std::int64_t row, std::int64_t position,
            int threads = 1) const {
    std::vector<std::byte*> slots(launch.slots, launch.slots + slots_);
    std::vector<ir::Bits> scalars(launch.scalars, launch.scalars + scalars_);
    slots.push_back(entries);
    scalars.insert(scalars.end(), {static_cast<ir::Bits>(row), static_cast<ir::Bits>(position)});
    const Options options{.threads = threads};
    launch.slots = slots.data();
    launch.scalars = scalars.data();
    launch.options = &options;
    launch.progress = nullptr;
    kernel.run(launch);
  }

  // Calls `work(first, repeated, scratch)` for each run of `size` in `0 : extent`. The last run starts early rather
  // than being short, so it repeats some of the run before, and the same task does both.
  static void each_run(const Launch& launch, const Team& team, std::int64_t extent, std::int64_t size,
                       FunctionRef<void(std::int64_t, std::int64_t, std::byte*)> work) {
    const std::int64_t whole = extent / size;
    run_tasks(team, whole, [&](std::int64_t run, std::byte* scratch, const Poll&) {
      work(run * size, 0, scratch);
      if (run + 1 == whole && extent % size != 0) work(extent - size, size - extent % size, scratch);
      return !has_failed(launch.status);
    });
  }

  void run_blocks(const Launch& launch, Team team) const {
    const std::int64_t length = tuning_.length;
    team.scratch_bytes = bytes_of(tuning_.block_rows * length);
    each_run(launch, team, tuning_.rows, tuning_.block_rows, [&](std::int64_t row, std::int64_t, std::byte* scratch) {
      const EntrySpan entries{scratch, tuning_.block_rows * length, entry_bytes_};
      call(*encoder_, launch, scratch, row, 0);
      if (has_failed(launch.status)) return;
      tuning_.lanes > 1 ? sort_lanes(entries, length, isa_) : place_ranks(entries, length, tuning_.ranks);
      call(*decoder_, launch, entries.at(tuning_.ranks.first * tuning_.lanes), row, 0);
    });
  }

  // This and the next give the places that the wanted ranks have in `entries`.
  Ranks sort_shared(const Launch& launch, const Team& team, std::int64_t row, EntrySpan entries) const {
    const std::span codes(reinterpret_cast<std::uint32_t*>(entries.data), static_cast<std::size_t>(entries.size));
    const auto zero = static_cast<std::uint32_t>(untagged_zero_.value_or(0));
    std::atomic<bool> has_negative_zero = false;
    each_run(launch, team, entries.size, tuning_.piece, [&](std::int64_t first, std::int64_t, std::byte*) {
      call(*encoder_, launch, entries.at(first), row, first);
      if (untagged_zero_ && std::count(codes.begin() + first, codes.begin() + first + tuning_.piece, zero + 1) != 0)
        has_negative_zero = true;
    });
    if (has_failed(launch.status)) return tuning_.ranks;
    const ZeroOrder zeros(codes.first(has_negative_zero ? codes.size() : 0), zero);
    place_ranks(entries, tuning_.ranks, team);
    zeros.restore(codes);
    return tuning_.ranks;
  }

  Ranks select_in_pieces(const Launch& launch, Team team, std::int64_t row, EntrySpan entries) const {
    std::atomic<std::int64_t> filled = 0;
    team.scratch_bytes = bytes_of(tuning_.piece);
    each_run(launch, team, tuning_.length, tuning_.piece,
             [&](std::int64_t first, std::int64_t repeated, std::byte* scratch) {
               call(*encoder_, launch, scratch, row, first);
               if (has_failed(launch.status)) return;
               const EntrySpan fresh{scratch + bytes_of(repeated), tuning_.piece - repeated, entry_bytes_};
               const std::int64_t count = std::min(from_an_end(), fresh.size);
               const Ranks own{wants_least() ? 0 : fresh.size - count, count};
               place_ranks(fresh, fresh.size, own);
               std::memcpy(entries.at(filled.fetch_add(count)), fresh.at(own.first), bytes_of(count));
             });
    if (has_failed(launch.status)) return {};
    entries.size = filled;
    const Ranks ranks{tuning_.ranks.first - (wants_least() ? 0 : tuning_.length - entries.size), tuning_.ranks.count};
    place_ranks(entries, entries.size, ranks);
    return ranks;
  }

  bool wants_least() const { return tuning_.ranks.first + tuning_.ranks.count == from_an_end(); }
  std::int64_t from_an_end() const {
    return std::min(tuning_.ranks.first + tuning_.ranks.count, tuning_.length - tuning_.ranks.first);
  }
  std::int64_t candidates() const { return (tuning_.length / tuning_.piece + 1) * from_an_end(); }
  std::size_t bytes_of(std::int64_t entries) const { return static_cast<std::size_t>(entries) * entry_bytes_; }

  const Isa& isa_;
  SortTuning tuning_;
  std::size_t slots_, scalars_, entry_bytes_ = 0;
  std::optional<ir::Bits> untagged_zero_;
  std::unique_ptr<Executable> encoder_, decoder_;
};

}  // namespace

std::unique_ptr<Executable> prepare_sort(const ir::Program& program, const schedule::Nest& nest, const Isa& isa) {
  return std::make_unique<SortExecutable>(program, nest, isa);
}

}  // namespace ricci::backend::cpu
