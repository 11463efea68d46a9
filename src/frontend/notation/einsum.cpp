#include <ricci/detail/einsum.hpp>

#include <algorithm>
#include <map>
#include <optional>

#include "frontend/notation/diagnostics.hpp"
#include "frontend/notation/einsum_statements.hpp"
#include "frontend/notation/limits.hpp"
#include "frontend/notation/unicode.hpp"

namespace ricci::notation {
namespace {

struct Label {
  /// An ASCII letter; "u" and the code of any other character; or for an axis of the ellipsis, "e" and its distance
  /// from the last.
  std::string name;
  Place place;
  char32_t code = 0;  // 0 for an axis of the ellipsis
};

struct Term {
  Place place = 0;
  std::vector<Label> labels{};
  std::optional<std::size_t> ellipsis{};  // how many labels come before it
};

class Translator {
 public:
  Translator(std::string_view subscripts, std::span<const Array> operands) : text_(subscripts), operands_(operands) {}

  std::string run() {
    read_terms();
    if (terms_.size() != operands_.size()) {
      refuse(ErrorKind::shape, {},
             fmt::format("einsum's subscripts are for {}, but it is given {}",
                         count_of(terms_.size(), "operand", "operands"), operands_.size()));
    }
    for (std::size_t k = 0; k < terms_.size(); ++k) match_operand(k);
    output_ ? check_output() : imply_output();
    std::vector<EinsumFactor> factors;
    for (std::size_t k = 0; k < terms_.size(); ++k)
      factors.push_back({"x" + std::to_string(k), indices_of(terms_[k], &operands_[k])});
    std::map<std::string, std::int64_t> extents;
    for (const auto& [name, axis] : axes_) extents[name] = axis.extent;
    return einsum_statements({"y", indices_of(*output_, nullptr)}, std::move(factors), extents);
  }

 private:
  struct Axis {
    std::int64_t extent;
    std::size_t operand;
    Place place;
    int uses = 0;
    char32_t code = 0;
  };

  [[noreturn]] void refuse(ErrorKind kind, const Places& carets, std::string_view why) const {
    Excerpt{std::make_shared<const std::string>(text_), 0, static_cast<Place>(text_.size())}.fail(kind, carets, "{}",
                                                                                                  why);
  }

  void read_terms() {
    if (text_.size() > max_program_bytes) {
      fail(ErrorKind::limit, "einsum's subscripts have {} bytes, and the limit is {}", text_.size(), max_program_bytes);
    }
    Term* term = &terms_.emplace_back();
    for (Place at = 0; at < text_.size(); ++at) {
      const char c = text_[at];
      if ((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z')) {
        term->labels.push_back({std::string(1, c), at, static_cast<char32_t>(c)});
      } else if (const auto [code, bytes] = decode(text_.substr(at)); bytes > 1 && code != Character::invalid) {
        term->labels.push_back({fmt::format("u{:x}", static_cast<std::uint32_t>(code)), at, code});
        at += static_cast<Place>(bytes - 1);
      } else if (c == ',' && !output_) {
        term = &terms_.emplace_back(Term{at + 1});
      } else if (text_.substr(at).starts_with("->") && !output_) {
        term = &output_.emplace(Term{at++});
      } else if (text_.substr(at).starts_with("...") && !term->ellipsis) {
        term->ellipsis = term->labels.size();
        at += 2;
      } else if (c != ' ') {
        refuse(ErrorKind::syntax, {at},
               describe_stray(text_.substr(at)) + "; einsum takes letters, commas, one -> and one ... a term");
      }
    }
  }

  static void expand_ellipsis(Term& term, std::size_t width) {
    for (std::size_t k = 0; k < width; ++k) {
      term.labels.insert(term.labels.begin() + static_cast<std::ptrdiff_t>(*term.ellipsis),
                         {"e" + std::to_string(k), term.place});
    }
  }

  void match_operand(std::size_t k) {
    Term& term = terms_[k];
    const Shape& shape = operands_[k].shape();
    if (term.ellipsis ? term.labels.size() > shape.size() : term.labels.size() != shape.size()) {
      refuse(ErrorKind::shape, {term.place},
             fmt::format("operand {} has {} (shape {}) but is given {}", k, count_of(shape.size(), "axis", "axes"),
                         to_string(shape), count_of(term.labels.size(), "subscript", "subscripts")));
    }
    widest_ = std::max(widest_, shape.size() - term.labels.size());
    expand_ellipsis(term, shape.size() - term.labels.size());
    std::map<std::string_view, Axis> own;
    for (std::size_t m = 0; m < shape.size(); ++m) {
      const Label& label = term.labels[m];
      const Axis here{shape[m], k, label.place};
      Axis& axis = axes_.try_emplace(label.name, here).first->second;
      if (const Axis& diagonal = own.try_emplace(label.name, here).first->second; diagonal.extent != here.extent)
        disagree(label, diagonal, here);
      if (axis.extent == 1) axis = {here.extent, k, label.place, axis.uses};
      if (here.extent != axis.extent && here.extent != 1) disagree(label, axis, here);
      ++axis.uses;
      axis.code = label.code;
    }
  }

  std::string spelling(const Label& label) const {
    return std::string(text_.substr(label.place, decode(text_.substr(label.place)).bytes));
  }

  [[noreturn]] void disagree(const Label& label, const Axis& a, const Axis& b) const {
    refuse(ErrorKind::shape, {a.place, b.place},
           fmt::format("{} has length {} in operand {} but {} in operand {}",
                       label.code != 0 ? "index '" + spelling(label) + "'" : "an axis of ...", a.extent, a.operand,
                       b.extent, b.operand));
  }

  void imply_output() {
    output_ = Term{.ellipsis = 0};
    for (const auto& [name, axis] : axes_) {
      if (axis.code != 0 && axis.uses == 1) output_->labels.push_back({name, axis.place, axis.code});
    }
    std::ranges::sort(output_->labels, {}, &Label::code);
    expand_ellipsis(*output_, widest_);
  }

  void check_output() {
    std::map<std::string_view, Place> seen;
    for (const Label& label : output_->labels) {
      if (!axes_.contains(label.name))
        refuse(ErrorKind::shape, {label.place}, "no operand has the output's index " + spelling(label));
      if (!seen.try_emplace(label.name, label.place).second) {
        refuse(ErrorKind::syntax, {seen[label.name], label.place},
               "einsum's output repeats an index: eval can write a diagonal, as D[i,i] := v[i]");
      }
    }
    if (output_->ellipsis) expand_ellipsis(*output_, widest_);
  }

  std::vector<std::string> indices_of(const Term& term, const Array* operand) const {
    std::vector<std::string> indices;
    for (std::size_t m = 0; m < term.labels.size(); ++m) {
      const std::string& name = term.labels[m].name;
      indices.push_back(operand != nullptr && operand->shape()[m] != axes_.at(name).extent ? "_" : name);
    }
    return indices;
  }

  std::string_view text_;
  std::span<const Array> operands_;
  std::vector<Term> terms_;
  std::optional<Term> output_;
  std::map<std::string, Axis> axes_;
  std::size_t widest_ = 0;
};

}  // namespace
}  // namespace ricci::notation

std::string ricci::detail::einsum_to_notation(std::string_view subscripts, std::span<const Array> operands) {
  return notation::Translator(subscripts, operands).run();
}
