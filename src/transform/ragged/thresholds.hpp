// The sizes at which the passes for ragged ranges change their choices.
#pragma once

#include <cstdint>

namespace ricci::transform::ragged {

/// A loop this short is run whole, whatever its mask.
inline constexpr std::int64_t longest_masked_loop = 32;
/// A fold that indices cut short leaves its tuned schedules only if it is this long, and keeps no more than this share.
inline constexpr std::int64_t shortest_profitable_fold = 512;
inline constexpr double most_profitable_share = 0.65;
/// Finding the rows whose ranges hold each element takes six kernels.
inline constexpr std::int64_t fewest_pairs_to_transpose = 1 << 20;
/// No tile is narrower, and an axis of a few blocks has too little to skip.
inline constexpr std::int64_t block_length = 32, shortest_blocked_axis = 256;

/// Numbering points takes several kernels, so a box stays as it is if it is small, or not much more than its points.
inline constexpr std::int64_t small_box = 1 << 15, most_waste = 4;
/// Room for so few points costs nothing.
inline constexpr std::int64_t least_room = 1 << 12;
/// Enough to fill a GPU, and few enough to cost nothing where there are no points left.
inline constexpr std::int64_t overflow_threads = 1 << 18;
/// Fewer features repeat a point's work for less than it costs to store.
inline constexpr std::int64_t fewest_features = 8;
/// A point may have a value for each of several heads, if they come to no more than this many times any argument.
inline constexpr std::int64_t most_growth = 4;

/// Cutting costs two kernels, which rows with fewer operations than this between them cannot repay.
inline constexpr double least_work_to_cut = 1 << 20;
/// No fewer terms make a piece, however much work each is.
inline constexpr std::int64_t shortest_piece = 256;

}  // namespace ricci::transform::ragged
