// Ranges that depend on indices, on sharded arguments.
#include <string>
#include <vector>

#include "support.hpp"

namespace {

using namespace support;

// Rows of 0 to 4 entries. Bit k of `sharded` says whether the kth of p, c, v and x is.
void check_rows(const std::string& statement, std::int64_t rows, unsigned sharded) {
  std::vector<std::int64_t> offsets{0}, columns;
  for (std::int64_t row = 0; row < rows; ++row) offsets.push_back(offsets.back() + row * 7 % 5);
  for (std::int64_t k = 0; k < offsets.back(); ++k) columns.push_back(k * 13 % rows);
  const std::pair<std::string, ri::Array> operands[] = {{"p", ri::array<std::int64_t>({rows + 1}, offsets)},
                                                        {"c", ri::array<std::int64_t>({offsets.back()}, columns)},
                                                        {"v", numbers({offsets.back()})},
                                                        {"x", numbers({rows}, ri::float64, 1)}};
  ri::Arguments alone;
  ri::mpi::Arguments split;
  for (const auto& [name, whole] : operands) {
    (sharded >> alone.size() & 1U) != 0 ? split.emplace_back(name, shard(whole))
                                        : split.emplace_back(name, whole.copy());
    alone.emplace_back(name, whole);
  }
  const std::string text = statement + " (k in p[i]:p[i+1])";
  EXPECT_TRUE(same(ri::mpi::eval(text, split, {.device = device()}).gather(), ri::eval(text, alone)))
      << text << ", sharded " << sharded;
}

TEST(Ragged, RowsAreSharedAmongRanks) {
  for (const std::int64_t rows : {23, 3000}) {
    for (const unsigned sharded : {1U, 9U, 15U}) {
      check_rows("y[i] := v[k] * x[c[k]]", rows, sharded);
      check_rows("y[c[k]] := v[k] * x[i]", rows, sharded);
    }
  }
}

}  // namespace
