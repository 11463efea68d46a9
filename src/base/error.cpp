#include <ostream>

#include "base/fail.hpp"

namespace ricci {

std::string_view to_string(ErrorKind kind) {
  constexpr std::string_view names[] = {"syntax",     "name",   "shape", "type", "bounds",
                                        "arithmetic", "device", "trace", "io",   "limit"};
  return names[static_cast<std::size_t>(kind)];
}

std::ostream& operator<<(std::ostream& out, ErrorKind kind) { return out << to_string(kind); }

Error::Error(ErrorKind kind, std::string_view message)
    : std::runtime_error(fmt::format("ricci: {} error: {}", to_string(kind), message)), kind_(kind) {}

Error::~Error() = default;

std::string_view Error::message() const noexcept {
  constexpr std::string_view end_of_prefix = " error: ";
  const std::string_view text = what();
  return text.substr(text.find(end_of_prefix) + end_of_prefix.size());
}

void throw_error(ErrorKind kind, fmt::string_view format, fmt::format_args arguments) {
  throw Error(kind, fmt::vformat(format, arguments));
}

void internal_error(std::string_view what) { fail(ErrorKind::device, "{}{}", internal_error_prefix, what); }

}  // namespace ricci
