// Assertions and printing, on the host and in kernels.
#pragma once

#include <span>
#include <string_view>

#include <ricci/detail/pack.hpp>

namespace ricci {
namespace detail {

/// What fills one `{}` of a format.
struct Shown {
  Value value{};
  /// A host number has lost its type by now.
  bool is_single = false;
  bool is_text = false;
  std::string_view text{};
};

template <class T>
Shown shown(const T& given) {
  if constexpr (std::is_convertible_v<const T&, std::string_view>) {
    return {.is_text = true, .text = given};
  } else {
    return {.value = pack(given), .is_single = std::is_same_v<Plain<T>, float>};
  }
}

void check_condition(const Value& condition, std::string_view message, std::span<const Shown> fields);
void print_line(std::string_view format, std::span<const Shown> fields);

// As objects, they are never found by an unqualified call of a program's own `check` or `print`.
struct Check {
  template <class Condition, class... Given>
  void operator()(const Condition& condition, std::string_view message, const Given&... given) const {
    if constexpr (Arithmetic<Condition>) {
      if (condition != Condition{}) return;
    }
    check_condition(condition, message, std::array<Shown, sizeof...(Given)>{shown(given)...});
  }
};

struct Print {
  template <class... Given>
  void operator()(std::string_view format, const Given&... given) const {
    print_line(format, std::array<Shown, sizeof...(Given)>{shown(given)...});
  }
};

}  // namespace detail

/// `check(condition, "message")` is an `arithmetic` error with that message, unless the condition holds. The message
/// may show one traced number, as in `check(v > 0, "v is {}", v)`.
inline constexpr detail::Check check{};

/// `print("i={}", i)` writes a line to the standard output, each time that a kernel comes to it.
inline constexpr detail::Print print{};

}  // namespace ricci
