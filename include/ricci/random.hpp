// Counter-based random numbers, the same on the host and on every device: see docs/folds.md.
#pragma once

#include <array>
#include <cstdint>
#include <tuple>
#include <type_traits>

#include <ricci/array.hpp>
#include <ricci/local.hpp>
#include <ricci/value.hpp>

namespace ricci {
namespace detail {

constexpr std::uint32_t multiply_high(std::uint32_t a, std::uint32_t b) {
  return static_cast<std::uint32_t>(std::uint64_t{a} * b >> 32);
}
std::uint64_t multiply_high(std::uint64_t a, std::uint64_t b);

/// A constant of the algorithm, which is compiled into kernels rather than passed to them.
template <class Word, class T>
constexpr auto fixed(T number) {
  if constexpr (std::is_same_v<Word, Value>) {
    return literal(number);
  } else {
    return number;
  }
}

/// A standard normal number from two uniform ones in [0, 1).
float box_muller(float radius, float angle);
double box_muller(double radius, double angle);
Value box_muller(const Value& radius, const Value& angle);

/// How many words a generator has given, and the four that it made last.
template <class Word>
struct Draws {
  std::array<std::uint64_t, 1> count{};
  std::array<Word, 4> block{};
  Home home{};
};
/// As local arrays, they are carried through branches and loops.
template <>
struct Draws<Value> {
  Local<std::uint64_t, 1> count;
  Local<std::uint32_t, 4> block;
};

Value next_word(Draws<Value>& draws, const std::array<Value, 2>& key, const std::array<Value, 2>& stream,
                const Value& substream);
[[noreturn]] void refuse_outer_generator();

}  // namespace detail

/// The Philox4x32-10 bijection. A `Word` is a std::uint32_t, or a Value of that type.
template <class Word>
constexpr std::array<Word, 4> philox4x32(std::array<Word, 4> counter, std::array<Word, 2> key) {
  const auto first = detail::fixed<Word>(0xD2511F53U), second = detail::fixed<Word>(0xCD9E8D57U);
  for (int round = 0; round < 10; ++round) {
    counter = {detail::multiply_high(counter[2], second) ^ counter[1] ^ key[0], counter[2] * second,
               detail::multiply_high(counter[0], first) ^ counter[3] ^ key[1], counter[0] * first};
    key = {key[0] + detail::fixed<Word>(0x9E3779B9U), key[1] + detail::fixed<Word>(0xBB67AE85U)};
  }
  return counter;
}

namespace detail {

/// A generator's words from `4 * number` on.
template <class Word, class Wide>
constexpr std::array<Word, 4> block_of_draws(const Wide& number, const std::array<Word, 2>& key,
                                             const std::array<Word, 2>& stream, const Word& substream) {
  return philox4x32<Word>(
      {cast<std::uint32_t>(number), cast<std::uint32_t>(number >> 32) + substream, stream[0], stream[1]}, key);
}

}  // namespace detail

/// An independent sequence of draws for each 64-bit seed, 64-bit stream and 32-bit substream. It gives Values if any of
/// the three is a Value, and host numbers otherwise.
template <class Word = std::uint32_t>
class Philox {
  template <class T>
  using Number = std::conditional_t<std::is_same_v<Word, Value>, Value, T>;
  using Wide = Number<std::uint64_t>;

 public:
  explicit constexpr Philox(const Wide& seed, const Wide& stream = 0, const Word& substream = 0)
      : key_(halves(seed)), stream_(halves(stream)), substream_(cast<std::uint32_t>(substream)) {}

  /// The next 32 bits.
  constexpr Word operator()() {
    if constexpr (std::is_same_v<Word, Value>) {
      return detail::next_word(draws_, key_, stream_, substream_);
    } else {
      if (draws_.home.is_outer()) detail::refuse_outer_generator();
      const std::uint64_t drawn = draws_.count[0]++;
      if (drawn % 4 == 0) draws_.block = detail::block_of_draws(drawn / 4, key_, stream_, substream_);
      return draws_.block[drawn % 4];
    }
  }

  /// A float in [0, 1), or any value of an integer type or bool.
  template <class T>
    requires std::is_arithmetic_v<T>
  constexpr Number<T> uniform() {
    if constexpr (std::is_same_v<T, float>) {
      return cast<T>((*this)() >> 8) * detail::fixed<Word>(0x1p-24F);
    } else if constexpr (std::is_floating_point_v<T>) {
      return cast<T>(uniform<std::uint64_t>() >> 11) * detail::fixed<Word>(0x1p-53);
    } else if constexpr (sizeof(T) == 8) {
      const Wide low = cast<std::uint64_t>((*this)());
      return cast<T>(cast<std::uint64_t>((*this)()) << 32 | low);
    } else {
      return cast<T>((*this)() >> (std::is_same_v<T, bool> ? 31 : 0));
    }
  }

  /// A float between `low` and `high`, or an integer in `low : high`.
  template <class T>
    requires std::is_arithmetic_v<T>
  constexpr Number<T> uniform(const Number<T>& low, const Number<T>& high) {
    if constexpr (std::is_floating_point_v<T>) {
      return cast<T>(low) + cast<T>(high - low) * uniform<T>();
    } else {
      const Wide first = cast<std::uint64_t>(low), width = cast<std::uint64_t>(high) - first;
      return cast<T>(first + detail::multiply_high(uniform<std::uint64_t>(), width));
    }
  }

  /// An int64 in `low : high`.
  constexpr Number<std::int64_t> integer(const Number<std::int64_t>& low, const Number<std::int64_t>& high) {
    return uniform<std::int64_t>(low, high);
  }

  /// Of mean 0 and variance 1.
  template <class T>
    requires std::is_floating_point_v<T>
  Number<T> normal() {
    const Number<T> radius = uniform<T>();
    return detail::box_muller(radius, uniform<T>());
  }

 private:
  friend struct Structure<Philox>;

  static constexpr std::array<Word, 2> halves(const Wide& number) {
    const Wide bits = cast<std::uint64_t>(number);
    return {cast<std::uint32_t>(bits), cast<std::uint32_t>(bits >> 32)};
  }

  std::array<Word, 2> key_, stream_;
  Word substream_;
  detail::Draws<Word> draws_{};
};

template <class Word>
struct Structure<Philox<Word>> {
  using Parts =
      std::tuple<std::array<Word, 2>, std::array<Word, 2>, Word, typename Philox<Word>::Wide, std::array<Word, 4>>;

  static Parts to_parts(const Philox<Word>& whole) {
    const auto& block = whole.draws_.block;
    return {whole.key_, whole.stream_, whole.substream_, whole.draws_.count[0],
            std::array<Word, 4>{block[0], block[1], block[2], block[3]}};
  }
  static Philox<Word> from_parts(const Parts& parts) {
    const auto& [key, stream, substream, count, block] = parts;
    Philox<Word> whole(0, 0, substream);
    for (std::size_t k = 0; k < 2; ++k) {
      whole.key_[k] = cast<std::uint32_t>(key[k]);
      whole.stream_[k] = cast<std::uint32_t>(stream[k]);
    }
    whole.draws_.count[0] = count;
    for (std::size_t k = 0; k < 4; ++k) whole.draws_.block[k] = block[k];
    return whole;
  }
};

template <class... Given>
Philox(Given...) -> Philox<std::conditional_t<(std::is_arithmetic_v<Given> && ...), std::uint32_t, Value>>;

/// Element k, in row-major order, is `Philox(seed, k).uniform<T>()`. A complex number takes two draws.
Array rand(const Shape& shape, DType type, std::uint64_t seed = 0, Device device = cpu());
/// The same with `normal<T>()`. Each part of a complex number has variance ½.
Array randn(const Shape& shape, DType type, std::uint64_t seed = 0, Device device = cpu());

template <class T>
Array rand(const Shape& shape, std::uint64_t seed = 0, Device device = cpu()) {
  return rand(shape, dtype_of<T>, seed, device);
}

template <class T>
Array randn(const Shape& shape, std::uint64_t seed = 0, Device device = cpu()) {
  return randn(shape, dtype_of<T>, seed, device);
}

}  // namespace ricci
