#include "random_program.hpp"

#include <set>

#include <fmt/format.h>

#include "support/dice.hpp"

namespace support {
namespace {

using ri::mpi::Share;

/// An integer expression, and the values that it takes.
struct Integer {
  std::string text;
  Share span;
};

struct Variable {
  std::string name;
  std::vector<Share> axes;
};

class Generator : Dice {
 public:
  Generator(std::uint64_t seed, std::size_t ranks) : Dice(seed), ranks_(ranks) {
    for (int k = 0; k < 3; ++k) {
      const std::int64_t first = chance(20) ? between(-3, 3) : 0;
      spans_.push_back({first, first + (chance(3) ? 0 : chance(15) ? between(1, 2) : between(3, k == 0 ? 14 : 7))});
    }
    std::set<std::string> outputs;
    for (std::int64_t left = chance(40) ? 1 : between(2, 4); left > 0; --left) {
      const std::string target = statement();
      if (left == 1 || chance(35)) outputs.insert(target);
    }
    program.outputs.assign(outputs.begin(), outputs.end());
  }

  RandomProgram program;

 private:
  template <class T>
  T one_of(const std::vector<T>& choices) {
    return choices[static_cast<std::size_t>(between(0, std::ssize(choices) - 1))];
  }

  Integer new_index() {
    const Integer index{fmt::format("i{}", ranges_.size()), one_of(spans_)};
    ranges_.push_back(fmt::format("{} in {}:{}", index.text, index.span.first, index.span.end));
    return scope_.emplace_back(index);
  }

  ri::Shape cuts_of(std::int64_t extent) {
    ri::Shape cuts = ri::mpi::even_cuts(extent, ranks_);
    if (chance(50)) return cuts;
    for (std::size_t k = 1; k < ranks_; ++k) cuts[k] = between(0, extent);
    std::ranges::sort(cuts);
    return cuts;
  }

  Variable new_input(const std::vector<Share>& axes, ri::DType type, Share values) {
    ri::Shape shape, origin;
    for (const Share axis : axes) {
      shape.push_back(axis.size());
      origin.push_back(axis.first);
    }
    const ri::Array whole = ri::empty(shape, ri::int64, ri::reference());
    for (std::int64_t& element : whole.span<std::int64_t>()) element = between(values.first, values.end - 1);
    RandomProgram::Input input{fmt::format("A{}", program.inputs.size()), whole.astype(type).with_origin(origin), {}};
    if (!axes.empty() && chance(80)) {
      const auto axis = static_cast<std::size_t>(chance(50) ? 0 : between(0, std::ssize(axes) - 1));
      input.partition = {axis, cuts_of(shape[axis])};
    }
    input.column_major = chance(20);
    return {program.inputs.emplace_back(input).name, axes};
  }

  Integer affine() {
    if (scope_.empty() || chance(5)) return {"1", {1, 2}};
    const Integer a = one_of(scope_), b = one_of(scope_);
    if (chance(65) || a.span.size() == 0 || b.span.size() == 0) return a;
    const std::int64_t shift = between(-9, 9), low = a.span.first, high = a.span.end - 1;
    return one_of<Integer>({{fmt::format("{}{:+}", a.text, shift), {low + shift, high + shift + 1}},
                            {fmt::format("{}{:+}", a.text, shift % 2), {low + shift % 2, high + shift % 2 + 1}},
                            {fmt::format("{}-{}", shift, a.text), {shift - high, shift - low + 1}},
                            {fmt::format("2{}+1", a.text), {2 * low + 1, 2 * high + 2}},
                            {a.text + "+" + b.text, {low + b.span.first, high + b.span.end}}});
  }

  // Now and then one of its values is out of bounds.
  std::string gather(Share axis) {
    const Share values{axis.first, axis.end + (axis.size() == 0 || chance(3) ? 1 : 0)};
    std::vector<Integer> at{affine()};
    if (chance(25)) at.push_back(affine());
    return element(new_input(spans_of(at), ri::int32, values), at);
  }

  std::string subscript(const Integer& wanted, Share axis) {
    if (chance(8)) return gather(axis);
    if (axis.holds(wanted.span) && chance(85)) return wanted.text;
    const std::string moved = fmt::format("{}{:+}", wanted.text, chance(80) ? between(-2, 2) : between(-30, 30));
    return one_of<std::string>({"mod(" + moved + ")", "clamp(" + moved + ")", "pad(" + moved + ",99)",
                                "mod(5(" + moved + "))", "mod((" + moved + ")÷2)"});
  }

  static std::vector<Share> spans_of(const std::vector<Integer>& subscripts) {
    std::vector<Share> spans;
    for (const Integer& one : subscripts) spans.push_back(one.span);
    return spans;
  }

  // An index that suits an axis, if there is one.
  Integer fitting(Share axis) {
    Integer found = affine();
    for (int tries = 0; tries < 6 && !axis.holds(found.span); ++tries) found = affine();
    return found;
  }

  std::string element(const Variable& array, std::vector<Integer> wanted = {}) {
    std::vector<std::string> subscripts;
    for (const Share axis : array.axes) {
      if (wanted.size() == subscripts.size()) wanted.push_back(fitting(axis));
      subscripts.push_back(subscript(wanted[subscripts.size()], axis));
    }
    return fmt::format("{}[{}]", array.name, fmt::join(subscripts, ","));
  }

  std::string operand() {
    if (!variables_.empty() && chance(50)) return element(chance(60) ? variables_.back() : one_of(variables_));
    std::vector<Integer> at;
    for (std::int64_t rank = between(1, chance(85) ? 2 : 3); rank > 0; --rank) at.push_back(affine());
    const ri::DType type = one_of<ri::DType>({ri::float64, ri::float64, ri::int64, ri::int16});
    return element(variables_.emplace_back(new_input(spans_of(at), type, {0, 4})), at);
  }

  std::string expression(int depth) {
    const std::int64_t form = depth == 0 ? 0 : between(0, 9);
    if (form <= 2) return !scope_.empty() && chance(10) ? one_of(scope_).text : operand();
    if (form <= 4 && ranges_.size() < 4) {
      const std::string reducer = one_of<std::string>({"sum", "max", "latest", "argmin"}), index = new_index().text;
      const std::string term = expression(depth - 1);
      scope_.pop_back();
      return fmt::format("{}[{}]({})", reducer, index, term);
    }
    const std::string a = expression(depth - 1), b = expression(depth - 1);
    if (form == 5) return fmt::format("({} > 1 ? {} : {})", chance(50) ? affine().text : operand(), a, b);
    return fmt::format("({} {} {})", a, form == 6 ? '*' : form == 7 ? '-' : '+', b);
  }

  std::string definition(Variable& target) {
    std::vector<std::string> left;
    for (const Integer& index : std::vector(scope_)) {
      if (chance(30)) continue;
      const bool scatters = chance(10);
      target.axes.push_back(scatters ? Share{0, 5} : index.span);
      left.push_back(scatters ? gather({0, 5}) + " in 0:5" : index.text);
    }
    if (left.size() == 1 && chance(5) && left[0].starts_with('i')) {
      target.axes.push_back(target.axes[0]);
      left.push_back(left[0]);
    }
    const std::string reducer = one_of<std::string>({"+", "+", "+", "max", "latest", "argmax"});
    const std::string right = expression(2);
    options_ = reducer != "argmax" && chance(15) ? " init=2" : "";
    return fmt::format("({}) {}[{}] := 1.0 * {}{}", reducer, target.name, fmt::join(left, ","), right,
                       chance(10) ? " |> _ + 1" : "");
  }

  std::string update(Variable& target) {
    std::vector<std::string> left;
    if (!updatable_.empty() && chance(60)) {
      target = one_of(updatable_);
      for (const Share axis : target.axes) {
        const Integer at = fitting(axis);
        left.push_back(axis.holds(at.span) && chance(85) ? at.text : gather(axis));
      }
    } else {
      std::vector<Integer> at{affine()};
      if (chance(50)) at.push_back(affine());
      target = new_input(spans_of(at), ri::float64, {0, 4});
      for (const Integer& one : at) left.push_back(chance(85) ? one.text : gather(one.span));
    }
    variables_.push_back(target);
    if (chance(10)) ranges_[0] += " serial";
    const auto [reducer, sign] = one_of<std::pair<std::string, std::string>>(
        {{"", "="}, {"", "="}, {"", "+="}, {"(max)", "^="}, {"(latest)", "^="}});
    return fmt::format("{} {}[{}] {} {} % 7", reducer, target.name, fmt::join(left, ","), sign, expression(2));
  }

  // Gives the name of its target.
  std::string statement() {
    scope_.clear();
    ranges_.clear();
    options_.clear();
    for (std::int64_t count = between(1, chance(75) ? 2 : 3); count > 0; --count) new_index();
    Variable target{fmt::format("T{}", updatable_.size()), {}};
    const std::string text = chance(70) ? definition(target) : update(target);
    program.text += fmt::format("{} ({}){}\n", text, fmt::join(ranges_, ", "), options_);
    variables_.push_back(target);
    updatable_.push_back(target);
    return target.name;
  }

  std::size_t ranks_;
  std::vector<Share> spans_;
  std::vector<Variable> variables_, updatable_;
  // Of the current statement.
  std::vector<Integer> scope_;
  std::vector<std::string> ranges_;
  std::string options_;
};

}  // namespace

std::string RandomProgram::describe() const {
  std::string lines = fmt::format("{}outputs {}\n", text, fmt::join(outputs, ", "));
  for (const auto& [name, whole, partition, column_major] : inputs) {
    lines +=
        fmt::format("{}: {} from {}{}{}\n", name, to_string(whole.shape()), to_string(whole.origin()),
                    partition ? fmt::format(", axis {} cut at {}", partition->axis, to_string(partition->cuts)) : "",
                    column_major ? ", column-major" : "");
  }
  return lines;
}

RandomProgram random_program(std::uint64_t seed, std::size_t ranks) { return Generator(seed, ranks).program; }

}  // namespace support
