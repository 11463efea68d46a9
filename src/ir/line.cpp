#include "ir/line.hpp"

#include <fmt/printf.h>

#include <bit>
#include <cstdio>
#include <string_view>

namespace ricci::ir {

Expr print_node(Graph& graph, std::string_view format, ExprSpan operands, std::uint32_t position) {
  Node node;
  node.op = Op::print;
  node.type = Type::boolean;
  node.position = position;
  node.name = format;
  node.operands = operands;
  return graph.intern(node);
}

std::string format_line(const char* format, const std::uint64_t* words) {
  std::string line;
  for (std::string_view rest = format; !rest.empty();) {
    const std::size_t end = rest.front() == '%' ? rest.find_first_of("%duxXoeEfFgGs", 1) + 1 : rest.find('%');
    const std::string_view piece = rest.substr(0, end);
    rest.remove_prefix(piece.size());
    if (piece.front() != '%' || piece == "%%") {
      line += piece == "%%" ? "%" : piece;
    } else if (piece.back() == 's') {
      line += fmt::sprintf(piece, *words++ != 0 ? "true" : "false");
    } else if (piece.find("ll") != std::string_view::npos) {
      line += fmt::sprintf(piece, static_cast<long long>(*words++));
    } else {
      line += fmt::sprintf(piece, std::bit_cast<double>(*words++));
    }
  }
  return line;
}

void write_line(const char* format, const std::uint64_t* words) noexcept {
  const std::string line = format_line(format, words);
  std::fwrite(line.data(), 1, line.size(), stdout);
  std::fflush(stdout);
}

}  // namespace ricci::ir
