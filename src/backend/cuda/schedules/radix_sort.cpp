#include "backend/cuda/schedules/radix_sort.hpp"

#include "backend/cuda/schedules/schedules.hpp"

namespace ricci::backend::cuda {
namespace {

constexpr std::int64_t radix_digits = 256;  // as in kernels/digit_sums.cuh

std::int64_t tiles_in_row(const RadixSort& sort) { return ceil_div(sort.length, sort.tile()); }

std::int64_t counters_of_row(const RadixSort& sort, const Problem& problem) {
  return std::min(ceil_div(problem.resident_threads() / radix_threads, sort.rows), tiles_in_row(sort));
}

std::int64_t tally_bytes(const RadixSort& sort) { return sort.is_wide ? 8 : 4; }

std::int64_t cleared_bytes(const RadixSort& sort) {
  return sort.rows * (sort.key_bytes + tiles_in_row(sort)) * radix_digits * tally_bytes(sort);
}

}  // namespace

int RadixSort::each() const { return std::max(radix_words / static_cast<int>(words), 2); }

std::int64_t RadixSort::tile() const { return std::int64_t{radix_threads} * each(); }

std::int64_t RadixSort::scratch_bytes() const {
  const std::int64_t lists = assigns ? std::min<std::int64_t>(key_bytes - 1, 2) : 2;
  return cleared_bytes(*this) + round_up(rows, 4) * tally_bytes(*this) + lists * rows * length * 4 * words;
}

void RadixSort::define(Generator& generator, const Problem& problem, std::int64_t negative_zero) const {
  generator.constant("key_bytes", key_bytes);
  generator.constant("count_batch", least_batch);
  generator.constant("count_copies",
                     power_of_2(radix_count_copies, std::max<std::int64_t>(radix_count_copies * 4 / key_bytes, 1)));
  generator.constant("negative_zero", negative_zero);
  generator.constant("assigns", assigns);
  generator.constant("phases", phases);
  generator.run_time_number("tiles", tiles_in_row(*this));
  generator.run_time_number("counters", counters_of_row(*this, problem));
}

void RadixSort::launch(Generator& generator, const Problem& problem, std::int64_t bytes, std::int64_t turn) const {
  generator.launch({"clear_counts", radix_threads}, ceil_div(cleared_bytes(*this) / 16, radix_threads));
  generator.launch({"count_digits", radix_threads}, rows * counters_of_row(*this, problem), turn * phases);
  generator.launch({"sum_counts", radix_threads}, rows);
  for (std::int64_t byte = 0; byte < bytes; ++byte) {
    generator.launch({"move_entries", radix_threads, radix_resident_blocks}, rows * tiles_in_row(*this),
                     turn * phases + byte);
  }
}

}  // namespace ricci::backend::cuda
