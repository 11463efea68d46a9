// Sources and folds with no C++ types left in them: an element is one packed Value, whose type is known at run time.
// The templates of sources.hpp and folds.hpp are thin layers over these, as are the bindings for other languages.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <ricci/loops.hpp>
#include <ricci/options.hpp>

namespace ricci {

/// A fold's result: an Array, or inside a traced function something that converts to a Value.
class Folded : public Array {
 public:
  Folded() = default;
  explicit Folded(Array array) : Array(std::move(array)) {}
  explicit Folded(const Value& value) : value_(value) {}

  Folded& operator=(Array array) & { return *this = Folded(std::move(array)); }
  /// Inside a traced function it is a variable like any other.
  Folded& operator=(const Value& value) &;

  /// A result from outside the function is read as its one element.
  operator Value() const;
  explicit operator bool() const { return static_cast<bool>(operator Value()); }
  Value operator!() const { return !operator Value(); }

  const std::optional<Value>& detail_value() const { return value_; }

 private:
  std::optional<Value> value_;
};

namespace detail::pipeline {

struct SourceNode;
/// Describes a source; it does nothing until it is folded.
using Sequence = std::shared_ptr<const SourceNode>;
using Mapping = std::function<Value(const Value&)>;

Sequence elements(Array array);
Sequence elements(Subarray array);
Sequence iota(const Value& start, const Value& stop, const Value& step);
Sequence slices(Subarray array, std::size_t axis);
/// Fixed arrays of subscripts. `origin` may be empty.
Sequence indices(const Shape& shape, const Shape& origin);
/// Tuples, by NumPy's rules.
Sequence broadcast(std::vector<Array> arrays);
/// For each index of the other axes, what `fold_line` makes of the elements along these.
Sequence lines(Sequence source, const Shape& axes, std::function<Value(const Sequence&)> fold_line);
Sequence zip(std::vector<Sequence> sources);
Sequence cartesian_product(std::vector<Sequence> sources);
Sequence enumerate(Sequence source);

Sequence map(Sequence source, Mapping function);
Sequence filter(Sequence source, Mapping predicate);
Sequence flat_map(Sequence source, std::function<Sequence(const Value&)> function);
Sequence take(Sequence source, const Value& count);
Sequence drop(Sequence source, const Value& count);
Sequence take_while(Sequence source, Mapping predicate);
Sequence drop_while(Sequence source, Mapping predicate);
Sequence stride(Sequence source, std::int64_t step);
Sequence windows(Sequence source, std::int64_t width, std::int64_t step);
Sequence dedupe(Sequence source);

/// One of: a reducer that the notation knows by `name`; an `operation` on (left, right); several `parts` at once.
struct Reducer {
  std::string name{};
  std::function<Value(Arguments)> operation{};
  std::vector<Reducer> parts{};
};
/// Empty if there is none. It is called during the trace, since only then can a tuple be packed.
using Init = std::function<Value()>;

// A result whose elements are tuples is one array of records, with the fields "0", "1" and so on.
Folded part(const Folded& tuple, std::size_t position, std::size_t count);

enum class Extreme : std::uint8_t { least, greatest };
enum class Search : std::uint8_t { any, all, first, last };

Folded reduce(const Sequence& source, const Reducer& reducer, const Init& init, const Options& options);
Folded count(const Sequence& source, const Options& options);
/// The position, or `with_value` the tuple (value, position).
Folded find_extreme(const Sequence& source, Extreme extreme, bool with_value, const Options& options);
/// These two take the truth of each element.
Folded search(const Sequence& source, Search search, const Options& options);
Array find_all(const Sequence& source, const Options& options);

struct ScanKind {
  bool exclusive = false;
  /// With none, the whole source in row-major order.
  std::optional<std::int64_t> axis{};
};

Array collect(const Sequence& source, const Options& options);
Array scan(const Sequence& source, const Reducer& reducer, const Init& init, ScanKind kind, const Options& options);
/// These two take pairs (key, value). The first gives pairs (key, total).
Array reduce_by_key(const Sequence& pairs, const Reducer& reducer, const Init& init, const Options& options);
Array group_by(const Sequence& pairs, std::int64_t groups, const Reducer& reducer, const Init& init,
               const Options& options);
Array histogram(const Sequence& keys, std::int64_t bins, const Options& options);
Array histogram(const Sequence& numbers, std::int64_t bins, double low, double high, const Options& options);
void for_each(const Sequence& source, const std::function<void(const Value&)>& body, const Options& options);

}  // namespace detail::pipeline
}  // namespace ricci
