// A parsed program. It says all that can be known without the arguments, and never changes once it is made.
#pragma once

#include <optional>

#include <ricci/dtype.hpp>

#include "frontend/notation/diagnostics.hpp"

namespace ricci::notation {

enum class Operator : std::uint8_t {
  none,
  logical_or,
  logical_and,
  less,
  less_equal,
  greater,
  greater_equal,
  equal,
  not_equal,
  add,
  subtract,
  bit_or,
  multiply,
  divide,
  quotient,
  floor_quotient,
  remainder,
  bit_and,
  shift_left,
  shift_right,
  power,
  negate,
  logical_not,
  bit_not,
  conjugate,
};

struct Node {
  enum class Kind : std::uint8_t {
    integer,      // `integer`
    real,         // `real`
    name,         // an argument, an earlier result or a constant
    argument,     // `$name`
    index,        // the statement's index number `id`; as a binder, perhaps with (range or axes)
    local,        // the statement's local number `id`
    blank,        // `_`
    last,         // `end`
    ellipsis,     // `...`, which is index number `id`
    element,      // `name`, then (subscripts | field)...
    subscripts,   // (subscript...), each perhaps with a `label`
    field,        // `name`
    within,       // (subscript, range or axes), on the left
    range,        // (first, end)
    axes,         // of the array `name`: (axis), by number or name
    size,         // likewise
    unary,        // `op` (operand)
    chain,        // (operand...), each after the first joined on by its `link`, from the left
    conditional,  // (condition, a, b)
    call,         // `name` (argument...); a random number has a `type`
    cast,         // (value) to `type`, first rounded by the function `name`, if any
    reduction,    // `name` (body, bound index...)
    terms,        // (term...), the body of a reduction that has several
    pick,         // (reduction[, subscripts]): an element of a vector. With no subscripts, the bound indices are the
                  // enclosing scope's own, and their values choose it
    block,        // (definition..., result)
    definition,   // (value) of local number `id`
    pipeline,     // (value, finaliser...), in the order in which they apply
  };

  Kind kind = Kind::integer;
  Operator op = Operator::none, link = Operator::none;
  DType type = float64;
  /// A new axis's subscript that had `+_`, which now adds 0.
  bool shifted = false;
  /// It was written in brackets.
  bool bracketed = false;
  Place place = 0, link_place = 0;
  /// Apostrophes after a name: primes if that names an index or local, else conjugates.
  std::uint32_t primes = 0;
  std::uint32_t id = 0;
  std::uint64_t integer = 0;
  double real = 0;
  std::string name, label;
  std::vector<Node> children;

  bool is(Kind wanted) const { return kind == wanted; }
  /// Whether it is `pad(…)`, or `mod` or `clamp` of one argument, all of which refer to the axis that they subscript.
  bool is_pad() const { return kind == Kind::call && name == "pad"; }
  bool is_wrap() const { return kind == Kind::call && children.size() == 1 && (name == "mod" || name == "clamp"); }
  /// Whether child `k` is evaluated only under a condition.
  bool guards(std::size_t k) const {
    const Operator joined_by = children[k].link;
    return k > 0 && (kind == Kind::conditional || (kind == Kind::chain && (joined_by == Operator::logical_and ||
                                                                           joined_by == Operator::logical_or)));
  }
};

struct Index {
  std::string name;
  Place place = 0;
  /// Bound by an inner reduction.
  bool inner = false;
  /// Its entry in the statement's `ranges`.
  std::optional<std::size_t> given{};
  /// It counts the steps of an enclosing block. Such indices come first, from the outermost.
  bool of_block = false;

  bool is_ellipsis() const { return name == "..."; }
};

struct GivenRange {
  enum class Order : std::uint8_t { parallel, forward, backward };
  Node index, range;
  Order order = Order::parallel;
};

struct Statement {
  /// `+=`, `-=`, `*=` and `^=` all combine by the reducer; `-=` negates first.
  enum class Mode : std::uint8_t { define, assign, combine, subtract };

  Excerpt excerpt;
  Mode mode = Mode::define;
  std::string reducer = "+";
  Place reducer_place = 0, sign_place = 0;
  Node left;  // an element
  Node right;
  std::vector<Node> finalisers;
  std::vector<GivenRange> ranges;
  std::optional<Node> init, pad;
  std::optional<DType> dtype;

  /// Outer indices come in the order in which subscripts first name them, the left's first.
  std::vector<Index> indices;
  /// For each local, whether a subscript depends on it.
  std::vector<bool> local_in_subscript;
  /// The arguments and earlier results that it may read, its target too if it updates.
  std::vector<std::string> reads;
  /// Whether anything but the left side's head names the target.
  bool reads_target = false;
  /// Whether a bound holds an index or a local.
  bool has_ragged_ranges = false;
  /// What later statements do with the target, before another `:=` takes its name. An update counts as a read too.
  bool read_later = false, updated_later = false;

  /// The blocks of steps around it, from the outermost, as positions in Script::blocks.
  std::vector<std::size_t> blocks;
  /// Whether its target lasts only for one step.
  bool is_local = false;

  const std::string& target() const { return left.name; }
  bool updates() const { return mode != Mode::define; }
  /// Every tree that it holds.
  std::vector<const Node*> parts() const {
    std::vector<const Node*> all{&left, &right};
    for (const Node& finaliser : finalisers) all.push_back(&finaliser);
    for (const GivenRange& given : ranges) all.push_back(&given.range);
    if (init) all.push_back(&*init);
    if (pad) all.push_back(&*pad);
    return all;
  }
};

/// `for t in a:b`, then statements `first` up to `last`, then `end`.
struct StepBlock {
  /// Reads as `for[t] := 0 (t in a:b)`, so that its range is found as any other is.
  Statement header;
  std::size_t first = 0, last = 0;
  bool reverse = false;
  /// Its range depends on the indices of the blocks around it.
  bool is_ragged = false;

  const Node& index() const { return header.ranges[0].index; }
};

struct Script {
  std::shared_ptr<const std::string> text;
  std::vector<Statement> statements;
  /// In the order in which they open. None is empty.
  std::vector<StepBlock> blocks;
  /// Names that no earlier statement makes and that are not the language's own, in order of appearance.
  std::vector<std::string> inputs;
  /// Those of them that it writes to.
  std::vector<std::string> updated;
  /// Names whose values, if they are host integers, shape what is compiled: in subscripts, ranges and exponents.
  std::vector<std::string> shaping;
  /// Whether lowering must know if an updated argument shares memory with another.
  bool asks_about_aliases = false;
  /// The soft keywords that it uses. If the caller defines one, the text must be parsed again.
  std::vector<std::string> keywords;
};

/// Parses a program and resolves its indices and locals. `defined` names arguments and functions of the caller's.
Script parse(std::string_view text, std::vector<std::string> defined = {});

}  // namespace ricci::notation
