// ri::check and ri::print. A format's fields become printf's conversions, which every back end can write.
#include <ricci/debug.hpp>

#include <algorithm>

#include "base/fail.hpp"
#include "frontend/trace/control.hpp"
#include "frontend/trace/exceptions.hpp"
#include "frontend/trace/numbers.hpp"
#include "frontend/trace/promotion.hpp"
#include "ir/line.hpp"

namespace ricci::trace {
namespace {

using detail::Shown;

// CUDA's printf takes no more.
constexpr std::size_t most_printed_numbers = 32;

/// A format of ir/line.hpp, and the traced numbers that it shows. Host numbers are text already.
class Line {
 public:
  Line(std::string_view text, std::span<const Shown> fields) : text_(text) {
    std::size_t used = 0;
    for (std::string_view rest = text; !rest.empty();) {
      const bool is_brace = rest.front() == '{' || rest.front() == '}';
      const bool is_doubled = is_brace && rest.size() > 1 && rest[1] == rest.front();
      if (!is_brace || is_doubled) {
        add_text(rest.substr(0, 1));
        rest.remove_prefix(is_doubled ? 2 : 1);
        continue;
      }
      const std::size_t end = rest.find('}');
      if (end == 0 || end == std::string_view::npos) refuse("has a lone brace; double it");
      if (end > 1 && rest[1] != ':') refuse("numbers or names a field; write {} or {:.3f}");
      if (used == fields.size()) refuse(fmt::format("has more fields than the {} values given", fields.size()));
      const Shown& field = fields[used++];
      const std::string_view style = end > 1 ? rest.substr(2, end - 2) : std::string_view();
      field.is_text ? add_text(field.text) : add_value(field.value, style, field.is_single);
      rest.remove_prefix(end + 1);
    }
    if (used != fields.size())
      refuse(fmt::format("has {} fields for {} values; write {{}} for each", used, fields.size()));
  }

  std::string format;
  /// Each is an int64, uint64, float64 or boolean.
  ir::Exprs numbers;

 private:
  [[noreturn]] void refuse(std::string_view fault) const {
    fail(ErrorKind::syntax, "the format \"{}\" {}", text_, fault);
  }

  void add_text(std::string_view text) {
    for (const char c : text) format += c == '%' ? "%%" : c == '\0' ? "\\0" : std::string(1, c);
  }

  void add_value(const Value& value, std::string_view style, bool is_single) {
    if (is_real(value)) return add_number(value, style, is_single);
    const std::array halves{is_number(value) ? value.real() : 0, is_number(value) ? value.imag() : 0};
    std::string_view separator;
    format += '(';
    for (const Value& part : is_number(value) ? Arguments(halves) : parts(value)) {
      format += std::exchange(separator, ", ");
      add_value(part, style, is_single);
    }
    format += ')';
  }

  /// A style is [< or >][sign][#][0][width][.precision][type], as in std::format and Python.
  void add_number(const Value& number, std::string_view style, bool is_single) {
    const auto take = [&](std::string_view allowed, std::size_t most) {
      const std::string_view taken = style.substr(0, std::min(style.find_first_not_of(allowed), most));
      style.remove_prefix(taken.size());
      return taken;
    };
    constexpr std::string_view digits = "0123456789";
    std::string conversion = take("<>", 1) == "<" ? "%-" : "%";
    conversion += take("+ #0", 3);
    conversion += take(digits, 3);
    const bool has_precision = !take(".", 1).empty();
    if (has_precision) conversion += fmt::format(".{}", take(digits, 2));
    const std::string_view letter = take(is_float(number.dtype()) ? "eEfFgG" : "dxXoeEfFgG", 1);
    if (!style.empty()) refuse(fmt::format("has a field that cannot show a {}; write {{}}", to_string(number.dtype())));

    ir::Type type = ir::Type::float64;
    if (letter.empty() && !has_precision && number.dtype() == bool_) {
      type = ir::Type::boolean;
      conversion += 's';
    } else if (is_integral(number.dtype()) && (letter.empty() ? !has_precision : letter.find_first_of("dxXo") == 0)) {
      type = number.dtype() == uint64 ? ir::Type::uint64 : ir::Type::int64;
      conversion += fmt::format("ll{}", !letter.empty() && letter != "d" ? letter
                                        : type == ir::Type::uint64       ? "u"
                                                                         : "d");
    } else if (letter.empty()) {
      // As many digits as always survive in the type, so that 0.1 reads 0.1.
      conversion += has_precision ? "g" : is_single || number.dtype() != float64 ? ".7g" : ".15g";
    } else {
      conversion += letter;
    }
    if (is_host(number)) {
      const ir::Bits bits = host_bits(number, type);
      return add_text(ir::format_line(conversion.c_str(), &bits));
    }
    format += conversion;
    numbers.push_back(node_of(without_promotion(number), type));
  }

  std::string_view text_;
};

}  // namespace
}  // namespace ricci::trace

namespace ricci {

void detail::check_condition(const Value& condition, std::string_view message, std::span<const Shown> fields) {
  if (trace::is_host(condition) && condition) return;
  // A message with no values is plain text, braces and all.
  const Shown whole{.is_text = true, .text = message};
  const trace::Line line = fields.empty() ? trace::Line("{}", {&whole, 1}) : trace::Line(message, fields);
  if (line.numbers.size() > 1) {
    fail(ErrorKind::limit, "a check's message shows {} traced numbers; the limit is 1. Print the others",
         line.numbers.size());
  }
  const auto describe = [format = line.format](std::int64_t culprit) {
    const auto word = static_cast<std::uint64_t>(culprit);
    return ir::format_line(format.c_str(), &word);
  };
  const trace::Context* const active = trace::Context::active();
  if (trace::is_host(condition) && line.numbers.empty() && (active == nullptr || active->runs_cpp()))
    throw Error(ErrorKind::arithmetic, describe(0));

  trace::Context& context = trace::Context::current();
  ir::Graph& graph = context.graph;
  const std::size_t site = context.check(Digest().mix(std::string_view("check")).mix(line.format),
                                         [&] { return ir::CheckSite{ErrorKind::arithmetic, describe}; });
  const ir::Expr no = graph.boolean(false), shown = line.numbers.empty() ? no : line.numbers.front();
  const ir::Expr culprit =
      ir::is_float(shown->type) ? graph.bitcast(shown, ir::Type::int64) : graph.cast(shown, ir::Type::int64);
  trace::require_on_path(trace::condition_of(condition), graph.check(no, no, no, culprit, site));
}

void detail::print_line(std::string_view format, std::span<const Shown> fields) {
  trace::Line line(format, fields);
  if (!line.format.ends_with('\n')) line.format += '\n';
  trace::Context* const context = trace::Context::active();
  if (context == nullptr || context->replay == nullptr) {
    if (!line.numbers.empty()) fail(ErrorKind::trace, "a traced value can be printed only inside a traced function");
    return ir::write_line(line.format.c_str(), nullptr);
  }
  if (line.numbers.size() > trace::most_printed_numbers) {
    fail(ErrorKind::limit, "a line shows {} numbers; the limit is {}. Print several lines", line.numbers.size(),
         trace::most_printed_numbers);
  }
  ir::Graph& graph = context->graph;
  line.numbers.insert(line.numbers.begin(), context->unthrown != nullptr ? context->unthrown : graph.boolean(true));
  // The level keeps a line in a loop apart from the same line outside it.
  const ir::Expr printed = ir::print_node(graph, line.format, line.numbers, context->level);
  // No pass drops a check, and a call that has one waits for its kernels. This one fails only after another has.
  const ir::Expr never = trace::failure(*context, ErrorKind::arithmetic, "a traced function has failed a check");
  context->unthrown =
      graph.check(printed, graph.boolean(true), graph.boolean(false), graph.integer(0), never->position);
  context->prints = true;
}

}  // namespace ricci
