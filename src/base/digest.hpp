#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

namespace ricci {

__extension__ using Int128 = __int128;

/// A 128-bit running hash, wide enough to stand for what was hashed. Mixing a word is inline because traced folds
/// hash their whole graph on every call.
struct Digest {
  std::uint64_t low = 0x243f6a8885a308d3, high = 0x13198a2e03707344;

  template <class Word>
    requires std::is_integral_v<Word> || std::is_enum_v<Word>
  Digest& mix(Word word) {
    const auto bits = static_cast<std::uint64_t>(word);
    const std::uint64_t next_low = fold(low ^ bits, 0x9e3779b97f4a7c15) + high;
    high = fold(high + bits, 0xd6e8feb86659fd93) ^ (low << 29 | low >> 35);
    low = next_low;
    return *this;
  }
  Digest& mix(const Digest& other) { return mix(other.low).mix(other.high); }
  Digest& mix(std::string_view bytes);

  template <class Range>
  Digest& mix_all(const Range& items) {
    for (const auto& item : items) mix(item);
    return mix(items.size());
  }

  std::string hex() const;
  friend bool operator==(const Digest&, const Digest&) = default;

  struct Hash {
    std::size_t operator()(const Digest& digest) const { return digest.low; }
  };

 private:
  static std::uint64_t fold(std::uint64_t a, std::uint64_t b) {
    __extension__ const auto product = static_cast<unsigned __int128>(a) * b;
    return static_cast<std::uint64_t>(product) ^ static_cast<std::uint64_t>(product >> 64);
  }
};

}  // namespace ricci
