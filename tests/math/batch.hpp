// Seeded arguments, errors in ulps, and many expressions run by one kernel.
#pragma once

#include <bit>
#include <cmath>
#include <complex>
#include <random>

#include <ricci/create.hpp>
#include <ricci/kernel.hpp>

#include "support/devices.hpp"

namespace oracle {

/// An expression of `a[i]` and `b[i]` in index notation, and the arguments to try.
template <class T>
struct Batch {
  std::string expression;
  std::vector<T> a{}, b{};
};

/// Each batch's results. `batches` may be of any class derived from Batch.
template <class Batches>
auto run_batches(const Batches& batches, ri::Device device) {
  using Column = decltype(batches[0].a);
  Column a, b;
  std::vector<int> which;
  std::string text = "y[i] := ";
  for (std::size_t k = 0; k < batches.size(); ++k) {
    a.insert(a.end(), batches[k].a.begin(), batches[k].a.end());
    b.insert(b.end(), batches[k].b.begin(), batches[k].b.end());
    which.resize(a.size(), static_cast<int>(k));
    text += "which[i] == " + std::to_string(k) + " ? (" + batches[k].expression + ") : ";
  }
  const ri::Array y =
      ri::eval(text + "a[i] + b[i]",
               {{"which", ri::view(which).to(device)}, {"a", ri::view(a).to(device)}, {"b", ri::view(b).to(device)}});
  const Column all = y.to_vector<typename Column::value_type>();

  std::vector<Column> results;
  auto next = all.begin();
  for (const auto& batch : batches) {
    results.emplace_back(next, next + batch.a.size());
    next += batch.a.size();
  }
  return results;
}

/// Finite numbers from the whole range, with more where algorithms change course or results cancel.
template <class T>
T sample(std::mt19937_64& random) {
  static const double landmarks[] = {0.25,
                                     0.5,
                                     1,
                                     1,
                                     2,
                                     3,
                                     0.6931471805599453,
                                     0.881373587019543,
                                     0.6321205588285577,
                                     1.4616321449683623,
                                     1.5707963267948966,
                                     20,
                                     88,
                                     103,
                                     709,
                                     745};
  const auto uniform = [&] { return static_cast<double>(random() >> 11) * 0x1p-53; };
  const auto either_sign = [&](double size) { return random() % 2 == 0 ? size : -size; };
  switch (random() % 6) {
    case 0: {
      using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
      const T number = std::bit_cast<T>(static_cast<Bits>(random()));
      return std::isfinite(number) ? number : std::numeric_limits<T>::max();
    }
    case 1: return static_cast<T>(either_sign(uniform()));
    case 2: return static_cast<T>(either_sign(4 * uniform()));
    case 3: return static_cast<T>(either_sign(std::exp2(21 * uniform() - 10)));
    case 4: {
      const double fraction = 1 + uniform();
      const int from_end = static_cast<int>(random() % 40);
      using Limits = std::numeric_limits<T>;
      const double size = random() % 2 == 0 ? std::ldexp(fraction * Limits::denorm_min(), from_end)
                                            : std::ldexp(Limits::max() / fraction, -from_end / 4);
      return static_cast<T>(either_sign(size));
    }
    default: {
      const double landmark = landmarks[random() % std::size(landmarks)];
      return static_cast<T>(either_sign(landmark * (1 + either_sign(std::exp2(-uniform() * 6.5 * sizeof(T))))));
    }
  }
}

/// How far `got` is from `want`, in units of the last place of `size` as a `T`. Infinity counts as the number after the
/// greatest.
template <class T>
double ulps(T got, long double want, long double size) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(got) || std::isnan(want)) return std::isnan(got) && std::isnan(want) ? 0 : HUGE_VAL;
  const long double beyond = std::ldexp(1.0L, Limits::max_exponent);
  const auto held = [&](long double x) { return std::fmin(std::fmax(x, -beyond), beyond); };
  const int exponent = std::ilogb(std::fmin(std::fmax(std::abs(size), Limits::min()), std::ldexp(beyond, 64)));
  return static_cast<double>(std::ldexp(std::abs(held(got) - held(want)), Limits::digits - 1 - exponent));
}

}  // namespace oracle
