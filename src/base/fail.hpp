#pragma once

#include <fmt/core.h>

#include <ricci/error.hpp>

namespace ricci {

[[noreturn]] void throw_error(ErrorKind kind, fmt::string_view format, fmt::format_args arguments);

template <class... Arguments>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw_error(kind, format, fmt::make_format_args(arguments...));
}

/// A broken invariant of Ricci's own, which no input should be able to cause.
[[noreturn]] void internal_error(std::string_view what);
inline constexpr std::string_view internal_error_prefix = "a fault in Ricci itself: ";

}  // namespace ricci
