#include "backend/cuda/codegen/statements.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "base/fail.hpp"
#include "ir/evaluate.hpp"
#include "ir/listing.hpp"

namespace ricci::backend::cuda {
namespace {

using ir::Op;
using ir::Prim;
using ir::Type;
using Names = std::vector<std::string>;

// A fold that rounds adds this many terms apart before it adds them to its total.
constexpr std::int64_t terms_in_a_block = 256;

// After this many loads a body is written so that it compiles quickly, in blocks of a few.
constexpr std::size_t most_plain_loads = 256, loads_in_a_block = 64;

std::string literal(Type type, ir::Bits bits) {
  if (type == Type::boolean) return bits != 0 ? "true" : "false";
  if (ir::is_half(type)) return fmt::format("{}{{{:#x}}}", type_name(type), bits);
  if (ir::is_float(type)) {
    const double value = ir::to_double(bits, type);
    const bool single = type == Type::float32;
    if (!std::isfinite(value)) return fmt::format("bit_cast<{}>({:#x}{})", type_name(type), bits, single ? "U" : "ULL");
    const std::string digits = single ? fmt::format("{:.8e}f", value) : fmt::format("{:.16e}", value);
    return std::signbit(value) ? "(" + digits + ")" : digits;
  }
  const auto value = static_cast<std::int64_t>(bits);
  if (type == Type::int32 && value >= 0) return std::to_string(value);
  const bool plain =
      value > std::numeric_limits<std::int32_t>::min() && value <= std::numeric_limits<std::int32_t>::max();
  return plain ? fmt::format("{}({})", type_name(type), value) : fmt::format("{}({:#x}ULL)", type_name(type), bits);
}

std::string call(std::string_view function, const Names& arguments) {
  std::string text = fmt::format("{}(", function);
  for (std::size_t k = 0; k < arguments.size(); ++k) text += (k == 0 ? "" : ", ") + arguments[k];
  return text + ")";
}

std::string_view infix(Prim prim, Type type) {
  switch (prim) {
    case Prim::add: return "+";
    case Prim::sub: return "-";
    case Prim::mul: return "*";
    case Prim::div: return ir::is_float(type) ? "/" : "";
    case Prim::bit_and: return "&";
    case Prim::bit_or: return "|";
    case Prim::bit_xor: return "^";
    case Prim::lt: return "<";
    case Prim::le: return "<=";
    case Prim::eq: return "==";
    case Prim::ne: return "!=";
    default: return "";
  }
}

std::string primitive(Prim prim, Type type, const Names& operands) {
  if (prim == Prim::neg) return "-" + operands[0];
  if (prim == Prim::bit_not) return (type == Type::boolean ? "!" : "~") + operands[0];
  // C++ would multiply these as signed integers, which must not overflow.
  if (prim == Prim::mul && type == Type::uint16) return fmt::format("u32({}) * {}", operands[0], operands[1]);
  const std::string_view sign = infix(prim, type);
  if (!sign.empty()) return fmt::format("{} {} {}", operands[0], sign, operands[1]);
  return call(fmt::format("prim_{}", to_string(prim)), operands);
}

// One of CUDA's functions may end in a product, which NVRTC would fuse with this sum.
bool must_not_fuse(ir::Expr node) {
  const auto is_plain_product = [](ir::Expr operand) { return operand->op == Op::prim && operand->prim == Prim::mul; };
  return (node->is(Prim::add) || node->is(Prim::sub)) && ir::is_float(node->type) && node->contains(Op::intrinsic) &&
         std::ranges::none_of(node->operands, is_plain_product);
}

bool may_become_negation(ir::Expr node) {
  if (!ir::is_integer(node->type)) return false;
  const auto keeps_sign = [&](ir::Expr factor) {
    return factor->op == Op::argument ||
           (factor->is_constant() && (factor->bits >> (8 * size_of(node->type) - 1) & 1) == 0);
  };
  if (node->is(Prim::mul)) return std::none_of(node->operands.begin(), node->operands.end(), keeps_sign);
  return node->is(Prim::neg) || node->is(Prim::sub) || node->is(Prim::bit_not) || node->is(Prim::bit_xor);
}

std::string_view intrinsic_name(std::string_view name) {
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  const auto allowed = [&](char c) {
    return c == '_' || is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
  };
  if (name.empty() || is_digit(name.front()) || !std::all_of(name.begin(), name.end(), allowed)) {
    fail(ErrorKind::device, "cuda has no intrinsic '{}'; give the plain name of a CUDA device function", name);
  }
  return name;
}

// The format is a user's text, so every byte of it is escaped.
std::string print_call(ir::Expr node, Names operands) {
  const std::string wanted = std::exchange(operands[0], std::string(1, '"'));
  for (const char c : node->name) operands[0] += fmt::format("\\{:03o}", static_cast<unsigned char>(c));
  operands[0] += '"';
  for (std::size_t k = 1; k < operands.size(); ++k) {
    const Type type = node->operands[k]->type;
    operands[k] = type == Type::boolean ? fmt::format(R"({} ? "true" : "false")", operands[k])
                                        : call(type_name(type), {operands[k]});
  }
  return fmt::format("{} ? ({}, true) : false", wanted, call("printf", operands));
}

bool is_shuffle(ir::Expr node) { return node->op == Op::intrinsic && node->name.starts_with("__shfl"); }

// The compiler moves no load ahead of a shuffle, so a batch of terms would wait for memory once for each.
bool puts_shuffles_last(const ir::Statement& fold) {
  const ir::Expr term = fold.node->operands[0];
  return !term->contains(Op::store) && !term->contains(Op::atomic) && !term->contains(Op::print) &&
         std::ranges::any_of(fold.blocks[0].statements, is_shuffle, &ir::Statement::node);
}

class Writer {
 public:
  Writer(const ir::Listing& listing, std::span<const std::string> leaves)
      : types_(listing.types), leaves_(leaves), names_(types_.size()) {}

  Names block(const ir::Block& body, const Names& parameters = {}, bool shuffles_last = false) {
    for (std::size_t k = 0; k < parameters.size(); ++k) names_[body.parameters[k]] = parameters[k];
    std::set<ir::Register> late;
    std::vector<const ir::Statement*> waiting;
    for (const ir::Statement& statement : body.statements) {
      const bool waits = shuffles_last && (!statement.blocks.empty() || is_shuffle(statement.node) ||
                                           std::ranges::any_of(statement.operands,
                                                               [&](ir::Register one) { return late.contains(one); }));
      if (!waits) {
        write(statement);
        continue;
      }
      late.insert(statement.results.begin(), statement.results.end());
      waiting.push_back(&statement);
    }
    for (const ir::Statement* statement : waiting) write(*statement);
    return names_of(body.results);
  }

  std::string text;

 private:
  void line(std::string_view code) {
    if (code.front() == '}') --depth_;
    text.append(2 * static_cast<std::size_t>(std::min(depth_, 16)), ' ').append(code).push_back('\n');
    if (code.back() == '{') ++depth_;
  }

  Names names_of(std::span<const ir::Register> registers) const {
    Names names;
    for (const ir::Register at : registers) names.push_back(names_[at]);
    return names;
  }

  std::string declare(Type type, std::string_view value) {
    std::string name = fmt::format("r{}", declared_++);
    line(fmt::format("{} {}{}{};", type_name(type), name, value.empty() ? "" : " = ", value));
    return name;
  }

  // Variables of the statement's result types, which start at `values` if there are any.
  Names declare_state(const ir::Statement& statement, const Names& values) {
    Names state;
    for (std::size_t k = 0; k < statement.results.size(); ++k) {
      state.push_back(declare(types_[statement.results[k]], values.empty() ? "" : values[k]));
    }
    return state;
  }

  void assign(const ir::Statement& statement, const Names& state, Names values) {
    const auto is_state = [&](const std::string& value) { return std::count(state.begin(), state.end(), value) != 0; };
    if (std::any_of(values.begin(), values.end(), is_state)) values = declare_state(statement, values);
    for (std::size_t k = 0; k < state.size(); ++k) line(fmt::format("{} = {};", state[k], values[k]));
  }

  void write(const ir::Statement& statement) {
    const ir::Expr node = statement.node;
    const Names operands = names_of(statement.operands);
    Names results;
    switch (node->op) {
      case Op::constant: results = {literal(node->type, node->bits)}; break;
      case Op::argument: results = {fmt::format("a.s{}", node->position)}; break;
      case Op::parameter: results = {leaves_[node->position]}; break;
      case Op::load: results = {load(node, operands[0])}; break;
      case Op::store: line(fmt::format("a.p{}[{}] = {};", node->buffer->slot, operands[1], operands[0])); break;
      case Op::if_: results = branch(statement, operands[0]); break;
      case Op::while_: results = loop(statement, operands); break;
      case Op::fold: results = fold(statement, operands); break;
      default: results = {declare(node->type, expression(node, operands))};
    }
    for (std::size_t k = 0; k < results.size(); ++k) names_[statement.results[k]] = std::move(results[k]);
  }

  std::string load(ir::Expr node, const std::string& offset) {
    if (++loads_ <= most_plain_loads) return declare(node->type, fmt::format("a.p{}[{}]", node->buffer->slot, offset));
    if (loads_ % loads_in_a_block == 0) line(fmt::format("END_OF_BLOCK({});", loads_));
    return declare(node->type, fmt::format("load_opaquely(a.p{} + {})", node->buffer->slot, offset));
  }

  static std::string expression(ir::Expr node, const Names& operands) {
    switch (node->op) {
      case Op::prim: {
        if (must_not_fuse(node)) return call(fmt::format("prim_{}_rounded", to_string(node->prim)), operands);
        const std::string text = primitive(node->prim, node->operands[0]->type, operands);
        return may_become_negation(node) ? call("OPAQUE", {text}) : text;
      }
      case Op::cast:
        if (!ir::is_float(node->type) && !ir::is_float(node->operands[0]->type)) return operands[0];
        return call(fmt::format("convert<{}>", type_name(node->type)), operands);
      case Op::bitcast: return call(fmt::format("bit_cast<{}>", type_name(node->type)), operands);
      case Op::intrinsic:
        if (node->name == rough_exp) return call("rough_exp", operands);
        if (node->name == rough_tanh) return call("rough_tanh", operands);
        if (node->name == rough_divide) return call("rough_divide", operands);
        return call(fmt::format("::{}", intrinsic_name(node->name)), operands);
      case Op::where: return fmt::format("{} ? {} : {}", operands[0], operands[1], operands[2]);
      case Op::atomic:
        return fmt::format("atomic_{}(a.p{} + {}, {})", to_string(node->prim), node->buffer->slot, operands[1],
                           operands[0]);
      case Op::print: return print_call(node, operands);
      case Op::check:
        return fmt::format("checked(a.status, {}, {}, {}) ? {} : {}", operands[0], node->position, operands[3],
                           operands[1], operands[2]);
      default: internal_error(fmt::format("a {} in a CUDA kernel", to_string(node->op)));
    }
  }

  Names branch(const ir::Statement& statement, const std::string& condition) {
    const Names state = declare_state(statement, {});
    line(fmt::format("if ({}) {{", condition));
    assign(statement, state, block(statement.blocks[0]));
    line("} else {");
    assign(statement, state, block(statement.blocks[1]));
    line("}");
    return state;
  }

  Names loop(const ir::Statement& statement, const Names& start) {
    const Names state = declare_state(statement, start);
    line("while (true) {");
    line(fmt::format("if (!{}) break;", block(statement.blocks[0], state)[0]));
    assign(statement, state, block(statement.blocks[1], state));
    line("}");
    return state;
  }

  void accumulate(const ir::Statement& statement, const ir::Block& operation, const Names& state, const Names& right) {
    Names both = state;
    both.insert(both.end(), right.begin(), right.end());
    assign(statement, state, block(operation, both));
  }

  std::string open_loop(std::string_view type, std::string_view first, std::string_view end, std::int64_t step) {
    std::string name = fmt::format("k{}", declared_++);
    line(fmt::format("for ({0} {1} = {2}; {1} < {3}; {1} += {4}) {{", type, name, first, end, step));
    return name;
  }

  Names fold(const ir::Statement& statement, const Names& operands) {
    const ir::ExprSpan extents = statement.node->extents();
    const Names identity(operands.begin(), operands.end() - std::ssize(extents));
    const bool blocked =
        !statement.node->traits.exact && !extents.empty() && extents.back()->range.high > terms_in_a_block;
    const Names total = declare_state(statement, identity);
    Names state = total, indices;
    for (std::size_t k = 0; k < extents.size(); ++k) {
      const std::string_view type = type_name(extents[k]->type);
      const std::string& extent = operands[identity.size() + k];
      // The threads of a warp leave such a loop at different times, and each remainder loop would part them further.
      const bool rolled = extents[k]->contains(Op::load) && extents[k]->range.high > terms_in_a_block;
      if (blocked && k + 1 == extents.size()) {
        const std::string first = open_loop("i64", "0", extent, terms_in_a_block);
        state = declare_state(statement, identity);
        const std::string end = fmt::format("prim_min<i64>({} + {}, {})", first, terms_in_a_block, extent);
        const std::string last = declare(extents[k]->type, end);
        if (rolled) line("NO_UNROLL");
        indices.push_back(open_loop(type, first, last, 1));
      } else {
        if (rolled) line("NO_UNROLL");
        indices.push_back(open_loop(type, "0", extent, 1));
      }
    }
    accumulate(statement, statement.blocks[2], state,
               block(statement.blocks[0], indices, puts_shuffles_last(statement)));
    if (blocked) {
      line("}");
      accumulate(statement, statement.blocks[1], total, state);
    }
    for (std::size_t k = 0; k < extents.size(); ++k) line("}");
    return total;
  }

  std::span<const Type> types_;
  std::span<const std::string> leaves_;
  Names names_;
  std::size_t declared_ = 0, loads_ = 0;
  int depth_ = 1;
};

}  // namespace

std::string_view type_name(Type type) {
  constexpr std::string_view names[] = {"bool", "i8",  "i16", "i32",  "i64", "u8", "u16",
                                        "u32",  "u64", "f16", "bf16", "f32", "f64"};
  return names[static_cast<std::size_t>(type)];
}

Statements write_statements(ir::ExprSpan roots, std::span<const std::string> names) {
  const ir::Listing listing = ir::make_listing(roots);
  Writer writer(listing, names);
  Names results = writer.block(listing.body);
  return {std::move(writer.text), std::move(results)};
}

}  // namespace ricci::backend::cuda
