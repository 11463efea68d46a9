// Seeded inputs for the tests of folds, and an operation that shows any change of order.
#pragma once

#include <random>

#include <ricci/create.hpp>
#include <ricci/folds.hpp>

#include "support/devices.hpp"

namespace samples {

using Ints = std::vector<std::int32_t>;
using Longs = std::vector<std::int64_t>;

/// Enough elements for many blocks and threads, and a multiple of no block. The interpreter gets fewer.
inline std::int64_t many(ri::Device device) { return device == ri::reference() ? 3001 : 1'000'003; }

/// Lengths on both sides of the usual block sizes.
inline Longs lengths(ri::Device device) { return {1, 255, 2049, many(device)}; }

inline Ints integers(std::int64_t count, int low, int high, unsigned seed = 1) {
  std::mt19937 generator(seed);
  Ints numbers(static_cast<std::size_t>(count));
  for (std::int32_t& number : numbers) number = low + static_cast<int>(generator() % static_cast<unsigned>(high - low));
  return numbers;
}

template <class T>
ri::Array on(ri::Device device, const std::vector<T>& elements) {
  return ri::array<T>({elements.size()}, elements, device);
}

inline std::int64_t number(const ri::Array& result) { return result.item<std::int64_t>(); }
inline Ints ints(const ri::Array& result) { return result.to_vector<std::int32_t>(); }
inline Longs longs(const ri::Array& result) { return result.to_vector<std::int64_t>(); }

/// Appends digits: (x, g) then (y, h) is (x·h + y, g·h). It is associative, and does not commute.
inline constexpr auto append = [](auto left, auto right) {
  const auto [x, g] = left;
  const auto [y, h] = right;
  return std::tuple{x * h + y, g * h};
};

/// Terms for `append` with odd factors, so that wrapping never loses an earlier term.
struct Digits {
  using Pair = std::tuple<std::uint32_t, std::uint32_t>;

  explicit Digits(std::int64_t count) {
    for (const std::int32_t digit : integers(count, 0, 1 << 20, 7)) {
      x.push_back(static_cast<std::uint32_t>(digit));
      g.push_back(static_cast<std::uint32_t>(digit % 1000 * 2 + 3));
    }
  }
  Pair operator[](std::size_t k) const { return {x[k], g[k]}; }
  auto source(ri::Device device) const { return ri::zip(on(device, x), on(device, g)); }

  std::vector<std::uint32_t> x, g;
};

}  // namespace samples
