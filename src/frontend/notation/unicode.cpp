#include "frontend/notation/unicode.hpp"

#include <fmt/core.h>
#include <utf8proc.h>

namespace ricci::notation {
namespace {

struct Run {
  char32_t first, last;
  bool holds(char32_t code) const { return code >= first && code <= last; }
};

struct Stray {
  Run run;
  std::string_view what, remedy;
};

constexpr std::string_view power = "write a power with ^", minus = "write a minus sign as -",
                           quote = "write a conjugate or a prime as '";
constexpr Stray strays[] = {{{0xB2, 0xB3}, "superscript", power},
                            {{0xB9, 0xB9}, "superscript", power},
                            {{0x2070, 0x207F}, "superscript", power},
                            {{0x1D2C, 0x1D61}, "superscript", "transpose by swapping subscripts"},
                            {{0x2080, 0x208E}, "subscript", "write subscripts in square brackets"},
                            {{0x2010, 0x2012}, "hyphen", minus},
                            {{0x2013, 0x2013}, "en dash", minus},
                            {{0x2014, 0x2015}, "em dash", minus},
                            {{0x2018, 0x201F}, "curly quote", quote},
                            {{0x2026, 0x2026}, "ellipsis", "write three full stops"},
                            {{0x2211, 0x2211}, "summation sign", "indices that the left side lacks are summed"},
                            {{0x221E, 0x221E}, "infinity sign", "write Inf"}};

// Raised letters and free-standing accents read as operators, and fillers and variation selectors cannot be seen.
bool is_misleading(char32_t code, const utf8proc_property_t& character) {
  constexpr Run spacing_modifiers{0x2B0, 0x2FF};
  constexpr char32_t first_variation_selector = 0xFE00;
  const bool spells = character.category == UTF8PROC_CATEGORY_MN && code < first_variation_selector;
  return character.decomp_type == UTF8PROC_DECOMP_TYPE_SUPER || spacing_modifiers.holds(code) ||
         (character.ignorable != 0 && !spells);
}

}  // namespace

Character decode(std::string_view text) {
  utf8proc_int32_t code = 0;
  const utf8proc_ssize_t bytes =
      utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
  if (bytes <= 0) return {Character::invalid, 1};
  return {static_cast<char32_t>(code), static_cast<std::size_t>(bytes)};
}

bool is_letter(char32_t code) {
  if (code == Character::invalid) return false;
  const utf8proc_property_t& character = *utf8proc_get_property(static_cast<utf8proc_int32_t>(code));
  const bool letter_or_mark = character.category >= UTF8PROC_CATEGORY_LU && character.category <= UTF8PROC_CATEGORY_ME;
  return code == '_' || (letter_or_mark && !is_misleading(code, character));
}

bool is_prime(char32_t code) { return Run{0x2032, 0x2034}.holds(code) || code == 0x2057; }

bool is_blank(char32_t code) {
  constexpr char32_t no_break = 0xA0, figure = 0x2007, narrow_no_break = 0x202F, byte_order_mark = 0xFEFF;
  return code == ' ' || code == '\t' || code == '\r' || code == no_break || code == figure || code == narrow_no_break ||
         code == byte_order_mark;
}

std::string describe_stray(std::string_view text) {
  const auto [code, bytes] = decode(text);
  if (code == Character::invalid) {
    return fmt::format("the byte 0x{:02X} is not valid UTF-8: save the text as UTF-8",
                       static_cast<unsigned char>(text[0]));
  }
  const std::string number = fmt::format("U+{:04X}", static_cast<unsigned>(code));
  if (code < ' ' || Run{0x7F, 0x9F}.holds(code)) return fmt::format("unexpected control character {}", number);
  for (const Stray& stray : strays) {
    if (stray.run.holds(code)) {
      return fmt::format("unexpected {} '{}' ({}): {}", stray.what, text.substr(0, bytes), number, stray.remedy);
    }
  }
  return fmt::format("unexpected character '{}' ({})", text.substr(0, bytes), number);
}

}  // namespace ricci::notation
