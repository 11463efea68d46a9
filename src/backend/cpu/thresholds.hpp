// The sizes at which the CPU back end changes its mind, each with its reason. `benchmarks/peers.py` and `neighbours.py`
// show the effect of changing one, and `scripts/replay-kernels` shows which kernels it touches. What an instruction
// costs is in `schedules/cost_model.cpp`.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ricci::backend::cpu {

// Compile time

/// Larger kernels stay scalar, since they would take too long to compile.
inline constexpr std::size_t most_vectorised_statements = 5'000;
/// How many statements the copies in an unrolled loop may add up to.
inline constexpr std::size_t unrolling_budget = 280;
/// With less work, unrolling and tiling would not repay the time that it takes to compile them.
inline constexpr double least_tuned_cycles = 2'000;
/// With fewer points, a short axis does not get narrower vectors, so that small calls share a kernel.
inline constexpr double least_points_for_own_lanes = 1e4;
/// A fold or an axis this short is written out, since a loop would cost more than its body.
inline constexpr std::int64_t longest_unrolled = 4;
/// Writing out an axis copies the whole body, which pays only for much work in a short one.
inline constexpr std::int64_t least_points_to_unroll_axis = 1 << 15;
inline constexpr std::size_t most_nodes_to_unroll_axis = 200;

// Tasks

/// Below this many cycles, waking a thread costs more than it saves.
inline constexpr double least_shared_cycles = 80e3;
/// Long tasks stream well. The longest are short enough for progress to be reported and a run to be stopped.
inline constexpr double least_task_cycles = 30e3, most_task_cycles = 30e6;
/// Enough for many cores to even out their shares. The number must not depend on the cores, or the bits would.
inline constexpr double usual_tasks = 128;
/// With fewer tasks than this, they share the folded axes. A split scan reads its terms twice, and a split tile packs
/// and merges more, so those wait until there are fewer still.
inline constexpr double enough_unsplit_tasks = 32, enough_scan_tasks = 8, enough_tile_tasks = 4;
/// A longer task is split however many there are, so that progress is still reported.
inline constexpr double longest_unsplit_cycles = 1e9;
/// A share of a fold must be long enough to repay clearing and merging a strip of states.
inline constexpr double least_terms_in_a_split = 64;
/// The bytes of all the states that wait to be merged, and the number in one task, which stay in cache.
inline constexpr double split_state_budget = 16 << 20;
inline constexpr std::int64_t most_states = 1 << 17, most_state_columns = 4096;
/// Boxes that pack their own panels grow until each core has only this many.
inline constexpr double tall_boxes_for_a_core = 8;

// Accuracy

/// An accumulator may take this many terms in a row before rounding errors matter. A fold inside a term, and a large
/// tile, go further, since ending a block costs them more.
inline constexpr double most_unblocked_terms = 64, most_unblocked_inner_terms = 4 * 64,
                        most_unblocked_tile_terms = 6 * 64;
/// An accumulator takes about this many terms before its block ends.
inline constexpr std::int64_t terms_in_a_block = 32;
/// With more terms, the totals of blocks wait in float64. A strip's blocks are short, and a tile's are deep.
inline constexpr double most_narrow_strip_terms = 128, most_narrow_tile_terms = 4096;
/// A monoid that rounds may go on from block to block for this many terms, which saves combining their states.
inline constexpr double most_resumed_terms = 4096;

// Memory

/// The part of the last cache that a kernel can hope to keep, since other cores and programs use it too.
inline constexpr double own_share_of_cache = 0.65, least_cache_bytes = 16e6, most_cache_bytes = 40e6;
/// An operand smaller than this stays in the first-level cache however it is laid out.
inline constexpr double first_cache_budget = 24e3;
/// Rows that are a multiple of this apart share one set of the first-level cache, which holds so many lines.
inline constexpr int colliding_stride_bytes = 4096, cache_ways = 8;
/// The hardware prefetches about this many runs of memory at once.
inline constexpr double most_streams = 8;
/// Less than this comes from a near cache, where one stream is as fast as several.
inline constexpr int least_spread_points = 1 << 17;
/// With fewer outputs, the rows of a tile cannot lie far enough apart to be streams of their own.
inline constexpr std::int64_t least_spread_rows = 256;
/// In a shorter row, the unaligned ends are too much of it for stores around the cache to pay.
inline constexpr std::int64_t least_streamed_columns = 1024;
/// Up to this stride, whole vectors and shuffles beat a load for each lane.
inline constexpr std::int64_t widest_shuffled_stride = 4;

/// Prefetching starts once the data is this share of the cache, and looks this many bytes ahead.
struct Prefetch {
  double least_share_of_cache;
  int bytes;
};
/// The stores and carried totals of a scatter, scan or filter hold up the loads that show the processor what to fetch.
inline constexpr Prefetch prefetch_past_stores{0.5, 2048};
/// A transposing tile reads a line from each of too many streams for the processor to follow.
inline constexpr Prefetch prefetch_crossings{0.05, 128};
/// The rows of a spread tile are followed well until they come from main memory.
inline constexpr Prefetch prefetch_spread_rows{2, 1024};
/// Each ragged row asks for the line this many bytes on, which a row a little later will read.
inline constexpr std::int64_t ragged_lookahead = 1024;

// Folds

/// How many terms a stabilised fold takes at once: each group rescales the total only once.
inline constexpr int terms_in_a_group = 8;
/// Fewer steps of a min or max than this do not repay watching for NaN.
inline constexpr int least_watched_steps = 48;
/// An inner fold gets several accumulators once it has enough vectors of terms to repay combining them.
inline constexpr int least_unrolled_vectors = 8;

// Strips: a run of accumulators that takes in a few rows of terms at a time

/// A box is wide enough to read long runs of each row, and narrow enough for its states to stay in the first cache.
inline constexpr std::int64_t least_strip_columns = 256, blocked_strip_columns = 2048, scan_strip_columns = 1024;
/// The vectors of features that share the scores of a ragged row, however long the code for those is.
inline constexpr int scored_strip_vectors = 4;

// Row passes

/// Each box of a row runs the row's folds again, so it takes this many columns for each of their terms.
inline constexpr std::int64_t columns_for_each_term = 16;
/// A cached row stays in the second-level cache; a prefetched one must fit beside the row that is in use.
inline constexpr std::int64_t longest_cached_row = 1 << 18, longest_fetched_row = 1 << 14;
/// Smaller arrays are in cache already.
inline constexpr double least_fetched_share_of_cache = 0.1;
/// A shorter chain of operations costs less than a store and a load.
inline constexpr int least_cached_depth = 10;

// Contractions

/// Panels stay in the second-level cache, beside the rows that stream past them.
inline constexpr std::int64_t panel_budget = 128 << 10;
/// More panels than this would take too many registers for their addresses.
inline constexpr std::size_t most_panels = 16;
/// A block is deep enough to repay loading and storing its tile. If its operand is neither packed nor small, it is
/// shallow, so that the rows which it reads stay in cache.
inline constexpr std::int64_t deepest_block = 256, unpacked_block = 16;
/// A box's outputs stay in the second-level cache from one block to the next.
inline constexpr std::int64_t most_tile_box_columns = 1024, most_tile_box_rows = 512;
/// A box has enough rows to repay packing its panels, and a short axis still makes several boxes.
inline constexpr std::int64_t fewest_tile_box_rows = 16, enough_tile_box_rows = 48;
/// Packing copies an operand once, so several tiles must use it; more, if it could be read in place with vectors.
inline constexpr std::int64_t least_tiles_to_reorder = 2, least_tiles_to_pack = 4, least_tiles_to_pack_narrow = 16;
/// A step with so few operations is bound by its loop's own instructions, which shows in a long fold with much work.
inline constexpr double most_unrolled_step_operations = 4, least_unrolled_cycles = 1e6;
inline constexpr std::int64_t least_unrolled_depth = 32;
/// A longer term has chains of dependent operations, which overlap if two are evaluated side by side.
inline constexpr std::size_t most_uninterleaved_statements = 30;
/// With fewer terms to an output, a tile across the fold would stay mostly empty.
inline constexpr double least_terms_across_a_fold = 8;

// Windows

/// The taps are unrolled for every row of a tile, which a wider window or a longer term would make too long.
inline constexpr std::int64_t widest_window = 11;
inline constexpr std::size_t most_window_statements = 40;
/// Stores across the lanes leave lines half written, which must stay in the cache for the next row of tiles.
inline constexpr std::int64_t most_crossed_window_columns = 128;
/// Edges are thin, so a taller tile would mostly repeat rows.
inline constexpr int most_edge_rows = 4;
/// Below this, a kernel for the interior takes longer to compile than it could ever save.
inline constexpr std::int64_t least_interior_points = 4096;
/// A test that this many outputs share costs less as panels are packed than separate edges would.
inline constexpr std::int64_t least_outputs_sharing_a_test = 16;
/// If the edges are more of a padded stencil than this, masked loads everywhere cost less.
inline constexpr double most_share_of_edges = 0.15;

// Scatters

/// The bytes of all the tasks' private bins, and the number of such tasks, which bound the time that merging takes.
inline constexpr double private_budget = 16 << 20, most_private_tasks = 64;
/// Clearing and merging a private bin costs about as much as a few points do.
inline constexpr double least_points_per_bin = 8;
/// With few bins, an update often waits for the last one to the same bin. Copies avoid that while they fit in cache.
inline constexpr double most_bins_for_4_replicas = 512, most_bins_for_2_replicas = 2048;
/// Tasks share an axis that separates the bins if it gives this many pieces, each wide enough to own its cache lines.
inline constexpr std::int64_t enough_scatter_pieces = 8, least_scatter_columns = 64;

// Transposes

/// A shorter stride is served by shuffling whole vectors.
inline constexpr std::int64_t least_crossed_stride = 4;
/// The lines that one row of tiles leaves half used are still in the cache for the next.
inline constexpr std::int64_t most_transposed_columns = 256, transposed_block = 16;

// Chains

/// A tile's scores stay in the first-level cache, and a mask's edge wastes little. It is a whole number of register
/// tiles.
inline constexpr std::int64_t tile_columns = 64;
/// Totals take so many terms in float32, a tile at a time, before they are merged in pairs.
inline constexpr std::int64_t segment_columns = 32 * tile_columns;
/// So much of a strip's panel is multiplied at once, and stays in the first-level cache meanwhile.
inline constexpr std::int64_t resident_strip_bytes = 16 << 10;
/// The panels and totals of a task's strips stay in the second-level cache. More strips would save little packing.
inline constexpr std::int64_t strip_cache_bytes = 320 << 10, most_strips_in_a_task = 16;
/// With fewer tasks, threads would finish far apart.
inline constexpr std::int64_t chain_tasks_for_a_thread = 8;
/// With fewer strips, tasks share the columns too.
inline constexpr std::int64_t least_chain_tasks = 64;
/// Fewer rows would leave lanes idle, and fewer pairs cost nothing to store.
inline constexpr std::int64_t least_chain_side = 16;
inline constexpr double least_chain_pairs = 1 << 14;
/// With fewer, packing and finishing a strip cost more than its products.
inline constexpr double least_pairs_in_a_batch = 1 << 10;
/// Shallower products stay in registers from their factors to their reducer, in the tiles of `all_pairs`.
inline constexpr std::int64_t least_chain_depth = 8;
/// Up to here those tiles also pick the best of a row's products sooner. A `max` gets less, as it may be a softmax's.
inline constexpr std::int64_t least_depth_to_pick = 32, least_depth_for_peak = 16;
/// A gradient computes each product again, which beyond this depth costs more than storing it, if there is room.
inline constexpr std::int64_t most_recomputed_depth = 256;
inline constexpr double most_stored_product_bytes = 1 << 30;
/// Beyond this, one strip's panels would overflow every cache that a core has to itself.
inline constexpr std::int64_t most_chain_depth = 8192;
/// A formula is written out for each vector of a strip, and twice if it has a mask.
inline constexpr double most_chain_operations = 2'000;
/// Packing gains little from strides that are compiled in, and without them all shapes share their code.
inline constexpr std::int64_t largest_chain_constant = 1;

// Sorts

inline constexpr double cycles_to_sort_an_entry = 10;
/// So many entries stay in a core's own cache while they are made, sorted and used.
inline constexpr std::int64_t sort_piece = 1 << 15;
/// With this many rows, each thread takes whole ones, unless they are so long that a copy for each would be large.
inline constexpr std::int64_t sort_blocks = 32, longest_unshared_row = 1 << 20;
/// A task takes this many rows if it can, since they may lie side by side in memory.
inline constexpr std::int64_t rows_in_cache_line = 16;
/// Up to here a network on interleaved rows took under half the time of Highway's quicksort, and they fit a cache.
inline constexpr std::int64_t longest_row_in_a_lane = 1 << 14;
/// A sample pays only in a row this long, of which at most one part in `selection_share` is wanted.
inline constexpr std::int64_t shortest_selection = 512, selection_share = 8;
/// A pivot from so many entries splits the threads' work evenly, to about 2%.
inline constexpr std::size_t pivot_sample = 4096;
/// Highway's sort cannot be interrupted, so a longer run is partitioned first.
inline constexpr std::int64_t longest_uninterrupted_sort = 1 << 25;

// Recurrences.

/// A task's state stays within the second cache, and a tile's within the first, beside the lines that it streams.
inline constexpr std::int64_t recurrence_state_bytes = 512 << 10, recurrence_tile_bytes = 16 << 10;
/// A tile this wide reads enough neighbouring lines at each step for the prefetcher to follow.
inline constexpr std::int64_t recurrence_widest_tile = 512;
/// Threads of the caller's may have small stacks.
inline constexpr std::int64_t recurrence_stack_bytes = 4096;
/// Rough costs, by which the lanes are laid along the batch or within a state.
inline constexpr double recurrence_operations_in_cycle = 2, recurrence_stage_cycles = 4,
                        recurrence_collapse_cycles = 20;
/// For each lane of a gather or scatter.
inline constexpr double recurrence_gather_cycles = 3;
/// Steps run in parts of about a hundredth of a second, which are long enough to pay for moving the state.
inline constexpr double recurrence_part_cycles = 40e6, recurrence_least_part_steps = 16;
inline constexpr std::int64_t recurrence_tasks_for_a_thread = 8, recurrence_teams_between_polls = 16;
/// With fewer recurrences than this, large steps are shared among threads instead.
inline constexpr double recurrence_enough_teams = 16;
/// The terms of one recurrence's fold, at one step. More would not stay in the first cache.
inline constexpr double recurrence_most_terms = 1 << 14;

}  // namespace ricci::backend::cpu
