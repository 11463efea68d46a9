// Seeded choices that are the same with every standard library, which its distributions are not.
#pragma once

#include <cstdint>
#include <random>

namespace support {

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : random_(seed) {}

  std::size_t below(std::size_t count) { return random_() % count; }
  std::int64_t between(std::int64_t least, std::int64_t greatest) {
    return least + static_cast<std::int64_t>(below(static_cast<std::size_t>(greatest - least + 1)));
  }
  bool chance(int percent) { return between(0, 99) < percent; }

 private:
  std::mt19937_64 random_;
};

}  // namespace support
