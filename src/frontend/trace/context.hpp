// The trace in progress on this thread. Operations on Values add their nodes to its program.
#pragma once

#include <functional>
#include <memory_resource>
#include <optional>
#include <unordered_map>

#include <ricci/detail/pack.hpp>
#include <ricci/value.hpp>

#include "ir/program.hpp"

namespace ricci::trace {

using detail::Arguments;
using detail::Body;
using detail::Form;

/// What becomes of host numbers, and whether a product may fuse with a sum.
enum class Mode : std::uint8_t {
  user,      // numbers become the program's scalars, but for 0, ±1, 2, ½, infinities and detail::literal
  notation,  // numbers are constants
  library,   // numbers are constants, and every product is rounded
};

/// An element of a local array, whose nodes start at `first` among the context's.
struct LocalElement {
  DType dtype = float64;
  std::size_t first = 0, size = 0;
  ir::Expr subscript = nullptr;
};

/// Where a number was loaded from: one load, or two for a complex number, and the first one's entry in the reads. One
/// that has no loads lies in a local array.
struct Place {
  ir::Expr loads[2];
  std::size_t read;
  LocalElement local{};
};

/// A condition that the current path has decided.
struct Fact {
  ir::Expr condition;
  bool truth;
  /// An operand of a comparison: a node, or else a number that is known.
  struct Side {
    ir::Expr term = nullptr;
    long double number = 0;
  } left, right;
};

/// What is known of a function's divisions of integers: see quotients.hpp.
struct Divisions {
  struct Quotient {
    ir::Expr node;
    Digest operands;
    bool near_floats;
  };
  std::vector<Quotient> quotients;
  /// Whether two host integers have been divided, which gives a fraction.
  bool has_fraction = false;
  /// How many of the function's arguments and loads, which are what a `T` may be taken from, are of each kind.
  int integers = 0, floats = 0;
  std::vector<Digest> remainders;
  ir::Exprs integer_uses, float_uses;
  std::vector<std::pair<ir::Expr, ir::Expr>> states;
};

/// What the outermost function's `T` may be. A generic lambda also runs on the host, and must give the same there.
struct Template {
  bool is_generic = false;
  /// Whether its result goes on as it is, so that a wrap in it would show.
  bool shows_result = false;
  bool may_be_float = false;
  /// The size of the narrowest unsigned type that it may be; 0 if there is none.
  std::size_t unsigned_size = 0;
  /// The numbers that some type which it may be can hold. Both are 0 until one is known.
  std::int64_t least = 0, greatest = 0;
};

class Replay;

/// Current from its construction to its destruction. Contexts nest, and a Value serves only the one that made it.
class Context {
 public:
  explicit Context(ir::Program& program, Mode mode = Mode::user);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  /// A `trace` error if there is none.
  static Context& current();
  /// Null if there is none.
  static Context* active();

  ir::Program& program;
  ir::Graph& graph;
  Mode mode;
  /// The innermost binder's; see Binder.
  unsigned level = 0;
  /// Memory as the next load sees it. If it is not `graph.start()` at the end, it is the kernel's `effects`.
  ir::Expr token;
  /// While set, narrow integers keep their types for promotion but are computed in 64 bits, as the terms of a sum or
  /// product and subscripts are.
  bool widen_integers = false;
  /// A user's function has subtracted or negated a uint64.
  bool subtracts_unsigned = false;
  /// If set, each check that an operation adds passes through it, so that the notation can show the place.
  std::function<ir::CheckSite(ir::CheckSite)> locate;

  /// A scalar of the program with this value. Equal ones are shared, so that a replay makes the same nodes.
  ir::Expr scalar(ir::Type type, ir::Bits bits);
  /// The value of a node that `scalar` made.
  std::optional<ir::Bits> host_number_in(ir::Expr node) const;
  /// The position of a check. For the same reason, `make` is called only for a new `key`, unless `locate` is set.
  std::size_t check(const Digest& key, FunctionRef<ir::CheckSite()> make);

  /// Notes a value that reads memory, such as a Fold, so that it is evaluated before the next store.
  void note_read(ir::Expr value);
  /// Makes `token` follow the reads so far, and gives it. Loads that cannot see a store to `written` are left out.
  ir::Expr token_after_reads(const ir::Buffer* written = nullptr);

  // The rest is the tracer's own.

  /// Memory that lasts as long as the context.
  template <class T>
  T* allocate(std::size_t count) {
    return static_cast<T*>(arena_.allocate(count * sizeof(T), alignof(T)));
  }
  /// Each run of a user's function is a scope, and its Values end with it.
  std::uint32_t scope;
  void require_alive(const Value& value) const {
    if (value.detail_data().scope != scope) require_outer(value.detail_data().scope);
  }
  bool is_alive(const Value& value) const;
  static std::uint32_t new_scope();

  /// Whether a user's C++ function is running, which must give the host's answer or an error.
  bool runs_cpp() const { return replay != nullptr && mode == Mode::user && !other_language && !widen_integers; }

 private:
  void require_outer(std::uint32_t wanted) const;

  alignas(std::max_align_t) std::byte first_block_[2048];
  std::pmr::monotonic_buffer_resource arena_{first_block_, sizeof first_block_};
  std::pmr::unordered_map<Digest, ir::Expr, Digest::Hash> scalars_{&arena_};
  std::pmr::unordered_map<Digest, std::size_t, Digest::Hash> checks_{&arena_};
  Context* outer_;

 public:
  std::pmr::vector<std::uint32_t> outer_scopes{&arena_};
  /// What `token_after_reads` must follow, or nulls. Those before `first_read` belong to code around this branch or
  /// loop, so they stay.
  std::pmr::vector<ir::Expr> reads{&arena_};
  std::size_t first_read = 0;
  std::pmr::vector<Place> places{&arena_};
  Replay* replay = nullptr;
  /// The level that it began at.
  unsigned replay_level = 0;
  /// What the local arrays hold on the current path. Those before `first_writable` lie outside a fold.
  ir::Exprs locals;
  std::size_t first_writable = 0;
  /// For each node, by its id, what the current path has taken it to be.
  enum class Known : std::uint8_t { nothing, is_false, is_true };
  std::pmr::vector<Known> known{&arena_};
  /// The same decisions, taken apart: see feasible.hpp.
  std::vector<Fact> facts;
  /// Whether no number has been made since the last native branch.
  bool just_decided = false;
  bool other_language = false;
  /// Whether the running function, or one around it, has had a traced float, whose type may be its `T`.
  bool sees_floats = false;
  Divisions divisions;
  Template generic;
  /// Whether the current path has come through its loops and calls with no `throw`; null if it must have. Evaluating it
  /// prints the path's lines.
  ir::Expr unthrown = nullptr;
  bool prints = false;
  /// Whether the token carries the check for a `throw`, besides stores.
  bool token_has_checks = false;
  /// The parameters of the `for_each` bodies that are running, which refer to elements.
  std::vector<Value*> references;
  /// The graph's size when the outermost replay began.
  std::size_t first_node = 0;
};

/// Opens the next level, for the indices of a Fold or the parameters of a While or Monoid. Reads noted inside are
/// forgotten at its end: note the node that binds the level instead.
class Binder {
 public:
  Binder();
  Binder(const Binder&) = delete;
  Binder& operator=(const Binder&) = delete;
  ~Binder();

  unsigned level() const { return level_; }
  /// A weak int64. `extent` is 0 if it is not known.
  Value index(std::size_t position, std::int64_t extent) const;

 private:
  Context& context_;
  unsigned level_;
  std::size_t reads_, first_read_, first_writable_;
};

/// Gives a variable another value for a while: `Setting wide(context.widen_integers, true);`.
template <class T>
class Setting {
 public:
  Setting(T& variable, std::type_identity_t<T> value)
      : variable_(variable), old_(std::exchange(variable, std::move(value))) {}
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;
  ~Setting() { variable_ = std::move(old_); }

 private:
  T& variable_;
  T old_;
};

}  // namespace ricci::trace
