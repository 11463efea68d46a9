#pragma once

#include <cstdint>
#include <iosfwd>
#include <stdexcept>
#include <string>
#include <string_view>

namespace ricci {

enum class ErrorKind : std::uint8_t { syntax, name, shape, type, bounds, arithmetic, device, trace, io, limit };

std::string_view to_string(ErrorKind kind);
std::ostream& operator<<(std::ostream& out, ErrorKind kind);

/// Every failure that Ricci reports. `what()` reads "ricci: <kind> error: <message>".
class Error : public std::runtime_error {
 public:
  using Kind = ErrorKind;

  Error(ErrorKind kind, std::string_view message);
  ~Error() override;

  ErrorKind kind() const noexcept { return kind_; }
  /// `what()` without its prefix.
  std::string_view message() const noexcept;

 private:
  ErrorKind kind_;
};

}  // namespace ricci
