// One statement against its arguments' shapes: which axis each subscript is for, and each index's range.
#pragma once

#include <functional>

#include "frontend/notation/symbols.hpp"

namespace ricci::notation {

/// The integers from `first` up to `first + extent`.
struct Interval {
  std::int64_t first = 0, extent = 0;

  Int128 last() const { return Int128{first} + extent - 1; }
  bool holds(Int128 low, Int128 high) const { return low >= first && high <= last(); }
  friend bool operator==(const Interval&, const Interval&) = default;
};
/// Such as "0:4".
std::string to_string(const Interval& interval);
/// In the present call.
inline Interval value_of(const Bounds& bounds) {
  return {static_cast<std::int64_t>(bounds.first.value()), static_cast<std::int64_t>(bounds.extent.value())};
}

/// Indices are numbered as in the Statement; those that `...` stands for come after them.
using IndexIds = std::vector<std::size_t>;

/// `constant + Σ coefficient × index + Σ coefficient × offset`, where an offset is read from an integer array.
struct Affine {
  template <class Atom>
  struct Term {
    Atom atom;
    std::int64_t coefficient;
  };
  std::int64_t constant = 0;
  std::vector<Term<std::size_t>> indices{};
  std::vector<Term<const Node*>> offsets{};
  /// `constant` as a formula, and what must keep its value for that formula and the coefficients to hold.
  ir::Formula formula = constant;
  std::vector<ir::Formula> assumed{};

  bool is_constant() const { return indices.empty() && offsets.empty(); }
};

struct Subscript {
  /// Without its `pad`; null for one of the axes of `...`, and for `_`.
  const Node* node = nullptr;
  Place place = 0;
  /// None for any other integer expression.
  std::optional<Affine> affine{};
  /// The axis's valid indices. For a new axis they are known only once ranges are.
  std::optional<Interval> axis{};
  /// What the subscript may be: the axis with its padding.
  Interval allowed{};
  /// Such as "A (axis 1)".
  std::string owner{};
  /// Just an index.
  bool bare = false;
  /// In a conditional arm.
  bool guarded = false;
  bool padded = false;
  /// `i+_`.
  bool shifted = false;
  /// A probe has shown that its offsets keep it in bounds.
  bool proven = false;
  /// `axis` and `allowed` as formulas.
  std::optional<Bounds> axis_bounds{};
  Bounds allowed_bounds{};

  void set_axis(const Bounds& bounds) {
    axis_bounds = allowed_bounds = bounds;
    axis = allowed = value_of(bounds);
  }
};

/// One element of an array, or of a list's member: then the first subscript picks the member.
struct Access {
  /// Null for a new array.
  const Variable* variable = nullptr;
  std::vector<Array> arrays;
  /// In the order of the axes.
  std::vector<Subscript> subscripts;

  bool of_list() const { return variable != nullptr && variable->kind == Variable::Kind::list; }
};

struct IndexRange {
  std::string name;
  Place place = 0;
  /// A ragged index's holds every value that it takes if `is_enclosed`, and otherwise only sets an origin.
  std::optional<Interval> range{};
  /// The range or axes that the text gives it, if any, and the indices that those use.
  const Node* given = nullptr;
  IndexIds depends{};
  /// Its range depends on indices or locals.
  bool is_ragged = false, is_enclosed = false;
  /// The subscripts that set the ends of a ragged index's `range`, if any do. Each row is checked against them.
  const Subscript *limits_start = nullptr, *limits_end = nullptr;
};

/// Integers whose extremes depend on data: `affine`, if it is given, else `node`, over all values of their indices.
struct Question {
  const Subscript* subscript = nullptr;
  const Affine* affine = nullptr;
  const Node* node = nullptr;
  /// Or else this one integer, which the kernels so far let the program compute.
  ir::Expr value = nullptr;
};

struct Analysis {
  Analysis(const Statement& its_statement, Symbols& its_symbols) : statement(its_statement), symbols(its_symbols) {}

  const Statement& statement;
  Symbols& symbols;
  std::vector<IndexRange> indices;
  /// What each of the statement's own indices stands for: itself, or the axes of a `...`.
  std::vector<IndexIds> expansion;
  /// One for each element node, the left side's too; and the nodes in the order of the text.
  std::unordered_map<const Node*, Access> accesses;
  std::vector<const Node*> elements;
  /// The picks that have a subscript. Each has an entry in `accesses` too, whose axis waits for its binders' ranges.
  std::vector<const Node*> picks;
  /// A new array's axis names.
  std::vector<std::string> axis_names;
  /// The most elements in any array that it reads or makes.
  std::int64_t largest_array = 0;
  /// Runs a probe, or recalls its answer.
  std::function<Extremes(const Question&)> ask;

  const Access& left() const { return accesses.at(&statement.left); }
  const Interval& range(std::size_t index) const { return *indices[index].range; }
  std::vector<std::int64_t> extents(const IndexIds& ids) const;
  /// The number of points, or the most if some are ragged; too many to count are a `limit` error.
  std::int64_t volume(const IndexIds& ids) const;
  /// The indices that are free in `node`, in order of appearance and with no repeats, added to `ids`.
  void add_free_indices(const Node& node, IndexIds& ids) const;
  bool any_ragged(const IndexIds& ids) const;
  /// These and all that their ranges depend on, each after those that it depends on.
  IndexIds with_dependencies(const IndexIds& ids) const;
  IndexIds in_dependency_order(const IndexIds& ids) const;
  /// Whether the ranges of its indices are known to hold their values, as `span` needs.
  bool has_span(const Affine& form) const;
  IndexIds binders_of(const Node& reduction) const;
  IndexIds indices_of(const Subscript& subscript) const;
  IndexIds indices_of(const Question& question) const;
  /// The least and greatest of a form's constant and indices.
  std::pair<Int128, Int128> span(const Affine& form) const;

  template <class... Arguments>
  [[noreturn]] void fail(ErrorKind kind, const Places& carets, fmt::format_string<Arguments...> format,
                         Arguments&&... arguments) const {
    statement.excerpt.fail(kind, carets, format, std::forward<Arguments>(arguments)...);
  }
  /// The array or list that `node` names; anything else is an error.
  const Variable& require_array(const Node& node) const;
  [[noreturn]] void unknown_name(const Node& node, std::string_view what, std::vector<std::string> others = {}) const;
};

inline bool holds(const IndexIds& ids, std::size_t id) {
  for (const std::size_t other : ids) {
    if (other == id) return true;
  }
  return false;
}

/// Refuses any name that stands for nothing, or for the wrong kind of thing. The steps below rely on it.
void check_names(const Analysis& analysis);

/// Finds the array and the axes of every element, and puts subscripts into affine form.
void match_axes(Analysis& analysis);

/// Does the same for a pick's subscript, once the length of its vector is known.
Subscript& match_pick(Analysis& analysis, const Node& pick, const ir::Formula& length);

/// The affine form of an integer expression, if it has one. `axis` is what `end` refers to.
std::optional<Affine> affine_form(const Analysis& analysis, const Node& node, const std::optional<Bounds>& axis);
/// Makes what a form assumes a condition of the program's formulas.
void rely_on(const Analysis& analysis, const Affine& form);

/// For `size` and `axes`.
Bounds queried_axis(const Analysis& analysis, const Node& query);

/// Gives every index and every new axis its range. `trust_answers` says that what probes find will still hold when the
/// statement runs. Returns the axes of the left side.
std::vector<Bounds> infer_ranges(Analysis& analysis, bool trust_answers);

}  // namespace ricci::notation
