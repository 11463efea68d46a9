// Every tuned number of the GPU's schedules, with the trade that it settles.
//
// They were tuned together on an H200, against benchmarks/peers.py and neighbours.py, and no separate measurement of
// any one was kept. Run both when you change one. "Operations" are those of ir::operation_count.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ricci::backend::cuda {

// All schedules

/// Where a schedule has no reason for another number.
inline constexpr int block_threads = 256;
/// A block's static shared memory is limited to 48 KiB, and skeletons take a little for themselves.
inline constexpr std::int64_t shared_bytes = 46 << 10;
/// The manual promises this limit.
inline constexpr std::int64_t most_scratch_bytes = 24 << 20;
/// Below this a launch costs more than the work, and the general schedules share their kernels more widely.
inline constexpr std::int64_t least_points_for_tiles = 1 << 15;
/// With fewer terms to an output, staging their operands costs more than reading them again.
inline constexpr int least_terms_for_tiles = 8;

// Unrolling

/// A longer body takes too long to compile.
inline constexpr double most_unrolled_operations = 1600;
/// One thread takes all of an output's terms if they are fewer than this: where they are neighbours in memory, so that
/// threads could share them; where they are not; and where a loop over several axes would divide at every step.
inline constexpr std::int64_t short_fold = 8, short_strided_fold = 16, short_nested_fold = 50;
/// The last of those leaves only a thread for each output, so they must fill one part in this many of the GPU.
inline constexpr int nested_fold_fill = 4;

// Packs and batches

/// The widest load of one thread.
inline constexpr std::int64_t most_pack_bytes = 16;
/// Each load that is made ahead of time holds registers.
inline constexpr std::size_t most_staged_loads = 32;
/// A batch repeats the body for each of its points, and long code takes long to compile.
inline constexpr std::int64_t most_batch_operations = 1200;
/// Each pack of a batch holds registers, however narrow it is.
inline constexpr int most_batch_packs = 8;
/// Elements this narrow cannot keep memory busy one at a time, so rows of odd length are worth a division for each.
inline constexpr std::int64_t narrow_element_bytes = 2;

// map

/// A short body needs few loads in flight, and small blocks spread a short array over more multiprocessors.
inline constexpr int map_threads = 128, map_batch_bytes = 32;
/// A thread that computes for this long needs twice the loads in flight meanwhile.
inline constexpr int map_long_operations = 24;
/// Loads that cannot be packed coalesce only between neighbouring threads, so with more a thread takes one point.
inline constexpr int map_most_loose_loads = 12;

// strips

/// More rows share more loads, but hold more registers. Packed rows get half as many.
inline constexpr int strip_rows = 8, most_strip_operations = 400, most_strip_loads = 96;
/// In a merged axis, reads that are closer than this are taken for neighbours in one row.
inline constexpr std::int64_t shortest_merged_row = 256;
/// Packs already share a broadcast's index arithmetic, so packed rows gain only with this many broadcast operands.
inline constexpr std::size_t strip_least_packed_broadcasts = 3;
/// The last strip repeats work, which matters along an axis with fewer strips than this.
inline constexpr int few_strips = 8;

// items

/// With a thread for each item, fewer leave the GPU idle.
inline constexpr std::int64_t fewest_items = 1 << 15;
/// An item is written out whole, and these bound the time to do so and to compile it.
inline constexpr std::int64_t most_points_in_item = 512, most_nodes_to_unroll = 1 << 14;
inline constexpr std::size_t most_direct_accesses = 160;
/// The smallest block's items must fit in shared memory.
inline constexpr std::int64_t most_item_bytes = 600;
inline constexpr int item_threads = 128, fewest_item_threads = 64;
/// A thread takes several small items, to have this much in flight.
inline constexpr std::int64_t item_batch_bytes = 64, most_items_for_thread = 8;
/// Two stretches of one array that start fewer items apart would fetch mostly the same memory.
inline constexpr std::int64_t least_items_between_stretches = 32;
/// Past these, other schedules share a reduction's weights better among outputs, and keep more loads in flight.
inline constexpr std::int64_t most_item_weights = 100, most_reduced_item_bytes = 160;

// reduce_along and reduce_across

/// The loads that a thread has in flight.
inline constexpr int along_batch_bytes = 64, across_batch_bytes = 128, across_unroll = 16;
/// A warp folds without a barrier. It takes a whole output if there is an output for every so many resident threads,
/// and each has no more than so many batches.
inline constexpr int threads_for_warp_output = 8, most_batches_for_warp = 512;
/// A warp's worth, so that it reads one stretch of a row.
inline constexpr int across_columns = 32;
/// Rows of this many single elements get twice the columns, which makes up for the lack of packs.
inline constexpr int across_wide_row = 512;
/// A thread holds a state for each lane of its pack.
inline constexpr int across_widest_pack = 4, across_state_bytes = 64;
/// A short term waits only for memory. It gets wider blocks, whole batches with no tests, and registers for its loads.
inline constexpr int short_term = 16, short_term_residents = 4;
/// Outputs that are interleaved with the rows are read in whole lines only by this many threads together.
inline constexpr int interleaved_threads = 128;
/// Below this many points, the work is over before the GPU is full, and is spread as thinly as it can be.
inline constexpr std::int64_t few_points = 1 << 22;
/// Where few points and few outputs would leave multiprocessors idle, blocks are narrower and deeper.
inline constexpr int small_columns = 16, small_threads = 512;
/// A split costs a launch, so it must save each thread more than this many batches.
inline constexpr int steps_worth_a_launch = 8;
/// Split work aims to fill the GPU this many times over, so that the last blocks leave little of it idle.
inline constexpr int along_waves = 2, across_waves = 1;
/// Side outputs reach memory best when neighbours are written at about the same time: by many short blocks, and,
/// where rows do not start on a pack, by blocks that span as much of a row as they can.
inline constexpr int along_writing_waves = 64, across_writing_waves = 8, spanning_threads = 1024;
/// So large a block leaves each thread few registers.
inline constexpr int most_spanning_operations = 100;

// The merge of a split reduction

/// The widest block leaves each thread few registers, so it takes only small states.
inline constexpr int wide_merge_threads = 1024, wide_merge_state_bytes = 32;
/// A cheap `combine` waits for memory, so a thread loads several states at once.
inline constexpr int cheap_merge_operations = 20, cheap_merge_unroll = 4;
/// Past this many threads in all, more for each output only add barriers.
inline constexpr std::int64_t most_merge_threads = 1 << 17;

// rows

/// A thread's loads in flight, if the row is read again for each pass.
inline constexpr int rows_batch_bytes = 64, rows_batch_packs = 16;
/// What a thread holds in registers through all passes.
inline constexpr int most_resident_bytes = 128, most_resident_packs = 32;
/// A block takes at least this many columns, so that it reads whole sectors, and a thread about this much of one.
inline constexpr int least_columns = 16, column_packs = 12;
/// A row gets as many threads as leave each this much to load: in packs, singly, or if they need no barrier.
inline constexpr int row_packed_bytes = 28, row_single_bytes = 22, row_warp_bytes = 12;
/// With more arithmetic for each byte moved, a thread needs this many times more to cover its overhead: if elements
/// are not 4 bytes wide, and if a row has only one result.
inline constexpr int row_width_factor = 2, row_one_result_factor = 4;

// transpose_map and transpose_reduce

/// In a tile of 4-byte values: 16 loads in flight for each thread. Tiles of narrower ones have up to twice as many.
inline constexpr int transpose_points = 4096;
/// Large tiles need a short body, which is repeated for each point of a thread, and enough points for each resident
/// thread to fill the GPU. Other tiles have a quarter of the points.
inline constexpr int large_tile_operations = 75, large_tile_fill = 8;
/// Past these, even a small tile takes too many registers and too much code.
inline constexpr int most_transposed_bytes = 32, most_transposed_operations = 300, most_transposed_state_bytes = 16;
/// Short axes are joined until a side has this many points, so that few tiles are ragged.
inline constexpr int transpose_long_side = 96;
/// Stores suffer more from ragged ends than loads, so a tile that is written is wide rather than square.
inline constexpr int square_tile_height = 64, wide_tile_height = 32;
/// A last axis up to this long, such as a pixel's colours, moves as part of each element.
inline constexpr int most_tiny_axis = 8;
/// A split reduction fills the GPU this many times over.
inline constexpr int transpose_waves = 4;
/// Blocks on a multiprocessor, so that one loads while another waits at its barrier. A light reduction, with a state
/// of one word, two operands and a short term, needs few registers and allows more.
inline constexpr int transpose_residents = 4, light_residents = 6, light_operations = 32;

// pairs and folded_pairs

/// Past these, even a 4×4 tile takes too many registers and too much code.
inline constexpr int most_pair_state_bytes = 24, most_pair_value_bytes = 16, most_pair_operations = 150;
/// Within these a thread has registers for 8 rows, and with half the bytes for 8 columns as well.
inline constexpr int roomy_pair_bytes = 8, roomy_pair_operations = 16;
/// A side this short, or with fewer threads than a square block has, would leave much of such a tile empty.
inline constexpr int short_pair_side = 64, pair_side_threads = 16;
/// Where the batch is the unit stride, a tile takes this many, so that it reads whole sectors.
inline constexpr int pairs_batch = 8;
/// The words that a thread holds for the next tile while it computes, with 8 rows and with 4.
inline constexpr int pairs_loads = 16, pairs_batched_loads = 12;
/// Each tile costs a barrier, which is spread over at least this many steps.
inline constexpr int least_pair_steps = 8;
/// A formula that fewer outputs share is left to the threads that hold those outputs in registers.
inline constexpr std::int64_t least_uses_of_formula = 12;
/// A fold up to this long is cut into equal tiles, since a ragged last one would be much of it.
inline constexpr int short_pair_fold = 64;
/// Blocks on a multiprocessor, so that one computes while another waits, if their states leave registers for that.
inline constexpr int pairs_residents = 2, resident_pair_state_bytes = 8;
/// Steps are unrolled up to this length, which bounds the time to compile.
inline constexpr int pairs_unrolled_operations = 400;
/// A split must leave each block this many tiles, to cover the delivery of its states.
inline constexpr int least_tiles_for_split = 8;
/// Rows are split until each multiprocessor has this many blocks, so that the last leave little idle.
inline constexpr int folded_pairs_blocks = 16;
/// A shorter inner fold is better written out, for `nbody`.
inline constexpr int least_tiled_fold = 33;

// nbody

/// Each thread loads one member of a tile. Fewer outputs than half of this leave most of a block idle.
inline constexpr int nbody_threads = 128;
/// More outputs in a thread share each read of a member, as far as registers and the length of code allow.
inline constexpr int nbody_rows = 8, nbody_register_bytes = 320, nbody_operations = 600, nbody_step_unroll = 8;
/// Past these, a tile holds too few members, and one output's operands do not fit in registers.
inline constexpr int most_member_bytes = 1024, most_own_bytes = 640;
/// Split work fills the GPU this many times over. With fewer points, the merge's launch costs more than it saves.
inline constexpr int nbody_waves = 4, nbody_least_split_points = 1 << 20;
/// A fold with a guard makes do with threads for one part in this many of the GPU.
inline constexpr int nbody_guarded_fill = 5;
/// An inner fold this short is written out, so that an output's operands can stay in registers.
inline constexpr int longest_inner_fold = 64;

// window

/// A thread's outputs share the cells that they read. It reads its columns 16 bytes at a time.
inline constexpr int window_threads = 256, window_rows = 4, window_columns = 4;
/// With fewer rows than this, all of a block's threads go along them.
inline constexpr int flat_window_rows = 8;
/// Narrower rows leave most of a tile empty.
inline constexpr int narrowest_window = 24;
/// With no taps across, a smaller window shares as much in a strip.
inline constexpr int fewest_taps_down = 16;
/// The halo is staged with every tile, so it must not dwarf it: along a lone axis, across rows, and down them.
inline constexpr int longest_line_halo = 4096, longest_halo_across = 128, longest_halo_down = 64;
/// Unrolled taps share their reads, and these bound the time to compile them.
inline constexpr int most_window_nodes = 400, window_unrolled_operations = 16000, most_unrolled_taps = 64;
/// A thread holds the cells under one run of taps in registers.
inline constexpr int window_held_bytes = 320, longest_tap_run = 16;

// scan and select

/// A thread holds its batch while it waits for its carry, so large batches mean fewer waits.
inline constexpr int scan_threads = 256, scan_batch_bytes = 128, select_threads = 256, select_batch_bytes = 128;
/// A thread holds a state for each pack of its batch. Single elements of many rows get the larger batches.
inline constexpr int scan_state_bytes = 64, scan_packs = 8, scan_single_packs = 16, select_packs = 32;
/// A point is appended about this many times, which counts towards the length of a batch's code.
inline constexpr int scan_appends = 4;
/// Shuffling a larger state costs more than loads that do not coalesce, so each thread then takes so many neighbouring
/// points, as far as their code stays within so many operations.
inline constexpr std::int64_t most_striped_state_bytes = 8, blocked_scan_points = 16;
inline constexpr double blocked_scan_operations = 4800;
/// Past this many packs, tiles of twice the size save more in looking back than they cost to compile.
inline constexpr std::int64_t long_scan = 1 << 21;
/// Rows are cut into tiles if each is more than this many segments, and there are more resident threads for each.
inline constexpr int short_scan_segments = 4, scan_threads_for_row = 64;
/// However many rows a scanned recurrence has, each gets these, since its length is not looked at.
inline constexpr int least_lanes_for_steps = 8;
/// Splitting a row reads it twice. That pays if it has more segments, and rows fill less than this part of the GPU.
inline constexpr int unsplit_scan_segments = 16, unsplit_scan_fill = 4;

// ragged_rows and gathered_rows

/// A block lasts as long as its longest row, so it has few.
inline constexpr int ragged_threads = 64;
/// The terms and the packs of features that a lane has in flight, and the registers and code that those may take.
inline constexpr std::int64_t ragged_unroll = 4, ragged_most_packs = 2, ragged_most_words = 24;
inline constexpr double ragged_most_nodes = 1024;
/// Shorter rows take half a warp, or else two groups of lanes across their features.
inline constexpr double ragged_long_row = 64;
inline constexpr int ragged_short_lanes = 16;
/// Short rows of so light a term wait on memory, so a full multiprocessor pays better than more terms in flight.
inline constexpr int ragged_light_nodes = 64, ragged_light_unroll = 2;
/// Heavier terms get 64 registers.
inline constexpr int ragged_heavy_threads = 1024;
/// A lane's share of a fixed fold is written out up to this many terms, in packs of up to this many.
inline constexpr std::int64_t most_terms_written_out_for_lane = 16, widest_lane_pack = 4;
/// Eight lanes read a whole cache line. A shorter row is left to one thread, and a longer one repays its own
/// subscripts.
inline constexpr int gathered_lanes = 8, gathered_shortest_row = 8, gathered_longest_row = 512;
/// Each value that an output's terms share costs a shuffle. More loads in flight than this gain nothing.
inline constexpr int gathered_most_picks = 8, gathered_packs_in_flight = 2;

// scatter_atomic and scatter_sorted

/// A block's threads share its table, so large blocks leave fewer tables to empty. Larger tables get twice as many.
inline constexpr int scatter_threads = 512;
/// The loads that a thread has in flight. Each lane of a pack repeats the code for the table, which is about this long.
inline constexpr int scatter_batch_bytes = 96, scatter_widest_pack = 4, scatter_table_operations = 60;
/// This leaves room for as many blocks as a multiprocessor has threads for.
inline constexpr int table_bytes = 36864;
/// A table pays once a block has more points than it has slots to clear and to empty.
inline constexpr int least_points_for_table = 16384, table_points_for_bin = 4;
/// One for each lane of a warp, after which more prevent no conflict within it.
inline constexpr int most_copies = 32;
/// Reading the points this many times over costs less than an atomic on memory for each.
inline constexpr int most_slices = 4;
/// The points of a block whose table holds only the bins of its own rows.
inline constexpr int moving_run = 1 << 14;
/// A float32 sum of this many equal terms is off by about 4e-5 at worst. Draining shorter ones would cost a launch.
inline constexpr std::int64_t longest_undrained_sum = 4096;
/// A sum is drained after about this many additions, which keeps its drift to a few parts in a million, and adds less
/// than 1% to the atomics. The period grows where the drained amounts themselves would make too long a sum.
inline constexpr int least_drain_period = 256, most_drains_for_bin = 1 << 17;
/// It also grows to keep the lists within the scratch memory allowed, but not so far that sums drift.
inline constexpr int longest_period_for_scratch = 2048;
/// Drains bring a short term to 63 registers, and one more than 64 would halve the threads on a multiprocessor.
inline constexpr int light_scatter_operations = 40, light_scatter_threads = 1024;
/// Shorter rows of bins gain more from a table of the popular ones than from atomics on four sums at once.
inline constexpr int shortest_packed_row = 16;
/// A warp sorts and folds this many points, and has a table of counts of its own.
inline constexpr int sorted_share = 512, sort_threads = 128;

// Tensor cores

/// A smaller product is over in about a launch's time anyway, and these kernels take longer to compile.
inline constexpr double least_tensor_products = 1 << 23;
/// With a shorter side, reading the other operand takes longer than plain arithmetic does.
inline constexpr std::int64_t least_tensor_side = 16, least_tensor_features = 8;
/// A float32 factor is read, written in pieces and read again, which only this much use of it repays. Six `mma.sync`
/// products never do.
inline constexpr double least_products_in_pieces = 1 << 28;
inline constexpr std::int64_t least_side_in_pieces = 384, least_chained_side_in_pieces = 128;
/// The formula is written out for each of the 32 to 128 points that a thread holds. A longer epilogue becomes a loop.
inline constexpr double most_tile_operations = 600, most_unrolled_epilogue = 48;
/// Registers for totals and scores, out of the 240 that `wgmma`'s consumers get: with no weights; with weights; and
/// with the last tile's weights too. `mma.sync` leaves a thread 168.
inline constexpr int most_plain_totals = 128, most_chained_totals = 192, most_overlapped_totals = 192;
inline constexpr int most_warp_totals = 128;
inline constexpr std::int64_t short_state_bytes = 16;
/// Rows stay in registers only if that leaves these for the formula, and if their factor is short to write out.
inline constexpr int most_totals_with_rows = 168;
inline constexpr double most_held_factor_operations = 32;
/// The widest `wgmma`, and the most lines in a box of the copy engine. Further tiles of features repeat the scores.
inline constexpr std::int64_t most_tile_features = 256, most_resident_depth = 256, most_feature_tiles = 4;
/// More operands in flight than this hide no more latency.
inline constexpr int most_chunk_slots = 6, most_tile_slots = 4;
/// The cost model that picks among tiles and splits. The first is an H200's rate by its data sheet; the rest are
/// estimates for one multiprocessor.
inline constexpr double tensor_products_per_clock = 2048, cache_bytes_per_clock = 40;
inline constexpr double clocks_per_tile = 300, clocks_per_work = 1500, clocks_per_launch = 8000;
/// A packed factor may always take this much. Beyond it, it takes at most twice the bytes of the kernel's arrays.
inline constexpr std::int64_t most_unnoticed_bytes = 64 << 20;

// Sorts

/// A longer formula for an entry, or for its assignments, is not written out for each of a thread's entries.
inline constexpr double light_sort_operations = 48;
inline constexpr int sort_assign_unroll = 4;
/// Words of entries in a thread of a network. Exchanges within a thread cost a third of those between threads.
inline constexpr int network_words = 32;
/// Short rows share a block of this size.
inline constexpr int network_threads = 128;
/// A selection's list has room for this many times what it seeks, so that it is seldom sorted.
inline constexpr int least_list_slack = 8;
/// Loads in flight for each thread, while it selects or counts.
inline constexpr int least_batch = 8;
/// A block that takes part of a row reads at least so many lists' worth, since it must sort its list a few times.
inline constexpr std::int64_t least_lists_in_part = 16;
/// A crowded prefix takes another pass over the row, and a longer list takes longer to sort.
inline constexpr std::int64_t most_entries_in_prefix = 120;
/// A greater tile writes longer runs of each digit, but leaves fewer blocks to hide each other's waits.
inline constexpr int radix_threads = 256, radix_words = 28, radix_resident_blocks = 3;
/// Of the counts for a key of 4 bytes. Wider keys have fewer, in the same shared memory.
inline constexpr int radix_count_copies = 4;

// Recurrences.

/// A block's state fits in the shared memory that every chip gives without being asked.
inline constexpr std::int64_t recurrence_shared_bytes = 48 << 10;
/// One thread takes a whole recurrence if its code and registers stay within these, and such threads occupy the GPU.
inline constexpr std::int64_t recurrence_thread_points = 32, recurrence_thread_bytes = 384,
                              recurrence_threads_enough = 8192;
inline constexpr double recurrence_thread_operations = 2500;
/// A thread of a team has its points written out, up to this many.
inline constexpr std::int64_t recurrence_lane_points = 4;
/// Small blocks spread a few thousand recurrences over all multiprocessors.
inline constexpr int recurrence_block_threads = 64;
/// Memory is kept busy by about 48 KiB of loads in flight from each multiprocessor. Each word takes two registers.
inline constexpr double recurrence_words_in_flight = 12 << 10, recurrence_most_words_ahead = 72,
                        recurrence_most_steps_ahead = 32;
inline constexpr int recurrence_least_words_ahead = 16;
/// Registers that are left over hold what a team's threads read at every step, such as a row of a matrix.
inline constexpr double recurrence_registers = 64 << 10, recurrence_thread_registers = 255,
                        recurrence_working_registers = 32, recurrence_fixed_words = 128;
/// Idle lanes share folds that repay another barrier. A team grows for that only while each lane keeps
/// far more to do.
inline constexpr double recurrence_least_shared_operations = 48, recurrence_operations_for_lane = 400;
/// Lanes that share a fold so as to read a matrix along its rows each take at least so many terms.
inline constexpr std::int64_t recurrence_terms_for_lane = 8;
/// Bounds on the code that is written out, for a chunk of steps and for a fold.
inline constexpr double recurrence_unrolled_operations = 2000, recurrence_unrolled_terms = 64;
/// Rough costs, by which one launch is weighed against a launch for each kernel of each step.
inline constexpr double recurrence_operation_cycles = 2, recurrence_operations_in_cycle = 128,
                        recurrence_launch_cycles = 5000;
/// A larger matrix does not stay in a multiprocessor's own cache, and comes from the second at this rate.
inline constexpr double recurrence_cached_bytes = 200 << 10, recurrence_bytes_in_cycle = 32;
inline constexpr double recurrence_step_cycles = 200, recurrence_slowdown_allowed = 1.25;

}  // namespace ricci::backend::cuda
