// Turns a statement's expressions into IR, by evaluating them with Values in the current trace.
// Its parts are in evaluator.cpp (values), narrow_integers.cpp, subscripts.cpp (elements and exact integers),
// reductions.cpp, ragged.cpp, pairwise.cpp and vectors.cpp.
#pragma once

#include <deque>
#include <map>

#include "frontend/notation/analysis.hpp"
#include "frontend/trace/reduction.hpp"

namespace ricci::notation {

/// A statement's reduction, or an inner one.
struct Reducing {
  trace::Reducer reducer;
  std::string_view name;
  Place place = 0;
  std::optional<Value> init{};
  std::optional<DType> dtype{};
  /// It counts as a reduction over at least one index, so a sum, product or mean of narrow integers is wide.
  bool over_indices = true;
  /// An old value stands in for the identity.
  bool updates = false;
  /// Null, or where to leave the state that the result is made from.
  ir::Exprs* state = nullptr;
  /// It is a median, for which `reducer` is a mean: the two have the same types, and neither has a start.
  bool sorts = false;

  bool widens() const;
  /// Whether its state is just its result, so that one term is its own reduction.
  bool is_plain() const;
  /// What it accumulates in.
  trace::ValueType accumulator(const trace::ValueType& term) const;
};

struct VectorOperator;
struct Vectors;

/// The range of a ragged index in one row. It is empty if `length` is below 1.
struct RaggedRange {
  /// The ends are positions in the index's `range`. Only a `length` that may fail makes `end` unsafe to use alone.
  ir::Expr start, end, length;
};

/// Indices that are the axes of one kernel or fold.
struct Points {
  /// A box that holds them, and where in it they are; null for everywhere.
  std::vector<std::int64_t> domain;
  ir::Expr mask = nullptr;
  ir::Exprs extents;
};

class Evaluator {
 public:
  explicit Evaluator(const Analysis& analysis);

  Value value(const Node& node);
  /// The same, as a reduction's term.
  Value term(const Node& node, const Reducing& reducing);
  /// `total` after each finaliser in turn.
  Value finalised(Value total, std::span<const Node> finalisers);
  /// `operand`, ready to meet a value of `type`. A weak integer must fit that type, whether it is a literal, a host
  /// scalar or an index. What cannot be settled here is checked when the program runs.
  Value fitted(const Value& operand, const trace::ValueType& type, Place place) const;

  /// An int64 in which nothing has wrapped. `axis` is what `end`, `mod` and `clamp` refer to.
  ir::Expr integer(const Node& node, const std::optional<Interval>& axis);
  ir::Expr integer(const Question& question);
  /// Counted from the start of the axis, and checked unless ranges or a probe prove it. Only a padded one may be
  /// outside.
  ir::Expr position(const Subscript& subscript);

  Reducing reducing(std::string_view name, Place place) const;
  /// `body` reduced over indices that are not bound yet.
  Value reduce(const Reducing& reducing, const Node& body, const IndexIds& over);
  /// What argmin and argmax report for the present values of these indices.
  ir::Expr rank_among(const IndexIds& ids) const;
  /// An operator's terms at every point of its binders, for a kernel of their own. `reducing` may be null.
  Vectors vectors(std::string_view name, Place place, std::span<const Node> terms, const IndexIds& binders,
                  const Reducing* reducing);

  /// Gives indices their values, as positions in their ranges.
  void bind(std::size_t index, ir::Expr position) { positions_[index] = position; }
  /// Makes these indices the axes of a new kernel, in place of the last one's.
  /// Each comes after those that its range depends on.
  Points enter_kernel(const IndexIds& ids);
  /// Binds an index for all kernels to come.
  void bind_serial(std::size_t index, ir::Expr position);

  /// Runs one step of tracing. Its errors and its run-time checks point at `place`.
  template <class Step>
  auto at(Place place, Step&& step) const {
    const trace::Setting located(context_.locate,
                                 [this, place](ir::CheckSite site) { return locate(std::move(site), place); });
    try {
      return step();
    } catch (const Error& error) {
      analysis_.fail(error.kind(), {place}, "{}", error.message());
    }
  }

  /// The orders of contraction that were chosen, for `explain`.
  std::string notes;

 private:
  friend class Loops;
  /// Each ragged index that has a value here, as the IR counts it from 0, with its length.
  using OpenRanges = std::vector<std::pair<ir::Expr, ir::Expr>>;

  struct Local {
    Value plain, exact;
  };

  Value evaluate(const Node& node);
  Value named(const Node& node);
  Value scalar(const Variable& variable, const Node& node);
  Value index_value(const Node& node) const;
  Value unary(const Node& node);
  Value chain(const Node& node);
  Value conditional(const Node& node);
  Value arm(const Node& node);
  Value arm(const Node& node, const Value& condition, bool truth);
  Value call(const Node& node);
  Value cast_to_type(const Node& node);
  Value block(const Node& node);

  Value apply_without_wrapping(const Function& function, std::span<Value> arguments, const Node& call) const;
  void fit_arguments(std::span<Value> arguments, const Node& call) const;
  ir::Expr fitted_node(ir::Expr integer, DType type, Place place, bool conditional) const;
  /// A narrow unsigned integer that is computed in 64 bits, as an int64; any other value unchanged.
  Value signed_if_widened(const Value& value) const;
  /// A library function hands such integers back as uint64. This gives them their own type again, still in 64 bits.
  Value narrow_again(const Value& result, std::string_view function, std::span<const Value> arguments) const;

  Value element(const Node& node);
  /// `loaded`, or the padding where a padded subscript is outside its axis.
  Value padded(const Value& loaded, std::span<const Subscript> subscripts, ir::ExprSpan positions, Place place);
  Value member(const Access& access, ir::Expr which, std::size_t first, std::size_t end, ir::ExprSpan positions);
  ir::Expr bound_position(std::size_t index, Place place) const;
  ir::Expr affine_position(const Subscript& subscript, std::int64_t origin);
  ir::Expr sum_of(const Affine& form, const std::optional<Interval>& axis, Place place, bool checked);
  ir::Expr wrapped_position(const Node& node, const Interval& axis);
  /// The same for `mod` of indices that stay in the axis plus a shift from an array; null for any other sum.
  ir::Expr turned_position(const Node& sum, const Interval& axis);
  Value exact_value(const Node& node, const std::optional<Interval>& axis);
  ir::Expr as_int64(const Value& value, Place place) const;
  ir::Expr exactly(ir::Prim prim, ir::Expr a, ir::Expr b, Place place) const;
  Value exact_operation(Operator op, const Value& a, const Value& b, Place place) const;
  ir::Expr require(ir::Expr ok, ir::Expr value, ir::Expr culprit, ir::CheckSite site, Place place) const;
  ir::CheckSite locate(ir::CheckSite site, Place place) const;

  Value inner_reduction(const Node& node);
  Value median(const Reducing& reducing, const Node& body, const IndexIds& over);
  unsigned deepest_level_used(const Node& node) const;
  Value fold(const Reducing& reducing, const IndexIds& over, FunctionRef<Value()> make_term);
  std::optional<Value> contract(const Reducing& reducing, const Node& body, const IndexIds& over);
  bool any_empty(const IndexIds& ids) const;

  RaggedRange ragged_range(std::size_t id);
  /// The range, if it should be a mask for the sake of tiles.
  std::optional<RaggedRange> range_for_tiles(std::size_t id);
  ir::Expr mask_of(const RaggedRange& range, ir::Expr position) const;
  Points open_indices(const IndexIds& ids, unsigned level);
  /// Null unless the index is ragged.
  ir::Expr open_length(ir::Expr index) const;
  /// The indices below `level` that the values depend on, directly or through a ragged range.
  ir::Exprs rows_of(ir::Exprs values, unsigned level) const;
  /// Makes the vectors the segments of one, and gives the values in its index. The last but one becomes that index.
  ir::Exprs lay_end_to_end(Vectors& made, ir::Exprs values, const ir::Exprs& binders, ir::Expr is_needed, Place place);
  /// What a pick asks for, in a vector whose binders are ragged.
  ir::Expr ragged_rank(const Node& pick, ir::Expr length);
  Value ragged_softmax(const Node& pick, const Reducing& logsumexp);

  Value pick(const Node& node);
  /// With no rank, the element at the binders' present values.
  Value softmax(const Node& node, Reducing logsumexp, ir::Expr rank);
  /// With no rank, the one that `pick` asks of a ragged vector.
  Value stored_element(const Node& pick, const VectorOperator& op, const Reducing* reducing, ir::Expr rank);
  /// The row-major position of these indices' present values.
  ir::Expr position_among(const IndexIds& ids, Place place) const;

  const Analysis& analysis_;
  trace::Context& context_;
  ir::Graph& graph_;
  std::unordered_map<std::size_t, ir::Expr> positions_, serial_positions_;
  std::unordered_map<std::uint32_t, Local> locals_;
  std::map<std::tuple<ir::Expr, std::int64_t, std::int64_t>, ir::Expr> checked_;
  std::map<std::pair<std::size_t, ir::Exprs>, RaggedRange> ragged_ranges_;
  OpenRanges open_ranges_;
  /// For ranges that are masks: the mask of each index that has a value here, and the ends that have been stored.
  std::map<std::size_t, ir::Expr> masks_;
  std::map<std::size_t, std::pair<const ir::Buffer*, const ir::Buffer*>> stored_ranges_;
  /// What `end` stands for in the subscript of a ragged vector.
  ir::Expr last_rank_ = nullptr;
  /// What `_` stands for.
  Value blank_;
  /// Inside a subscript, where integers never wrap; and that subscript's axis.
  bool exact_ = false;
  std::optional<Interval> axis_;
  /// In a conditional arm, or over an empty range: what is out of bounds here may never be reached.
  bool perhaps_unreached_ = false, in_arm_ = false;
  /// The conditions of the arms around, each with the truth that leads here.
  std::vector<std::pair<Value, bool>> guards_;
  /// The value will be dropped, so its loops are neither contracted pairwise nor held to the limit on points.
  bool only_for_type_ = false;
};

/// Binds indices to nested folds for as long as it lasts: one for each ragged index, and one for each run of others.
class Loops {
 public:
  Loops(Evaluator& evaluator, const IndexIds& ids);
  Loops(const Loops&) = delete;
  Loops& operator=(const Loops&) = delete;
  ~Loops();

  /// The innermost's.
  unsigned level() const { return binders_.back().level(); }
  ir::Exprs fold(const ir::Monoid& monoid, ir::Exprs term) const;
  /// The number of points.
  ir::Expr count() const;

 private:
  Evaluator& evaluator_;
  IndexIds ids_;
  trace::Setting<bool> unreached_;
  trace::Setting<Evaluator::OpenRanges> open_ranges_;
  trace::Setting<std::map<std::size_t, ir::Expr>> masks_;
  struct Loop {
    /// `lengths` differ from `extents` where a mask picks the points.
    ir::Exprs extents, lengths;
    ir::Expr mask = nullptr;
  };
  std::vector<Loop> loops_;
  std::deque<trace::Binder> binders_;
};

/// The operators other than `&&` and `||`, by the tracer's rules.
Value apply(Operator op, const Value& a, const Value& b);
/// Zero in every part of any type.
Value zero_of(const trace::ValueType& type);

}  // namespace ricci::notation
