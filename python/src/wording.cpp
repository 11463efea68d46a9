#include "wording.hpp"

#include <algorithm>
#include <utility>

namespace ricci::python {

std::string in_python_terms(std::string_view message) {
  // Longer phrases come before those that they hold.
  constexpr std::pair<std::string_view, std::string_view> wordings[] = {
      {"name its axes with with_axes", "name its axes with ricci.asarray(x, axes=[…])"},
      {"align them with with_origin()", "align them with ricci.asarray(x, origin=[…])"},
      {", or view data that is not const", ""},
      {", not records", ", not records (a DataFrame becomes records with to_records(index=False))"},
      {"ri::Philox rng(", "rng = ricci.Philox("},
      {"a ri::Function that has a derivative()", "a ricci.Function(f, derivative=…)"},
      {"ri::min or ri::max for choices", "ricci.math.min or ricci.math.max for choices"},
      {" ri::where", " ricci.math.where"},
      {" ri::", " ricci."}};
  // Later lines quote the user's program.
  const std::size_t line_end = std::min(message.find('\n'), message.size());
  std::string text(message.substr(0, line_end));
  for (const auto& [in_cpp, in_python] : wordings) {
    for (std::size_t at = text.find(in_cpp); at != std::string::npos; at = text.find(in_cpp, at + in_python.size()))
      text.replace(at, in_cpp.size(), in_python);
  }
  return text.append(message.substr(line_end));
}

}  // namespace ricci::python
