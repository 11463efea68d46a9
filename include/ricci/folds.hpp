// Folds, scans and parallel loops over a source: see docs/folds.md.
//
// Those that give a Folded also work inside a traced function, where they are inner loops. Where elements are tuples or
// aggregates, the result is a std::tuple with one result for each part.
#pragma once

#include <ricci/explanation.hpp>
#include <ricci/reducers.hpp>

namespace ricci {
namespace detail {

template <class T>
concept Predicate = !std::is_same_v<T, Options> && !std::is_same_v<T, Axis> && !std::is_arithmetic_v<T>;

template <class Init, class S, class Op>
auto reduce_from(const S& source, Op& op, const pipeline::Init& init, const Options& options) {
  using Traits = Reducing<ItemOf<S>, Init, Op>;
  return split<typename Traits::Result, Folded>(
      pipeline::reduce(sequence_of(source), Traits::erase(op), init, options));
}

template <class Init, class S, class Op>
auto scan_from(const S& source, Op& op, const pipeline::Init& init, pipeline::ScanKind kind, const Options& options) {
  using Traits = Reducing<ItemOf<S>, Init, Op>;
  return split_array<typename Traits::Result>(
      pipeline::scan(sequence_of(source), Traits::erase(op), init, kind, options));
}

template <class Init, class Keys, class Values, class Op>
auto reduce_runs(const Keys& keys, const Values& values, Op& op, const pipeline::Init& init, const Options& options) {
  using Traits = Reducing<ItemOf<Values>, Init, Op>;
  return split_array<std::tuple<ItemOf<Keys>, typename Traits::Result>>(
      pipeline::reduce_by_key(sequence_of(ricci::zip(keys, values)), Traits::erase(op), init, options));
}

template <class Init, class Keys, class Values, class Op>
auto reduce_groups(const Keys& keys, const Values& values, std::int64_t groups, Op& op, const pipeline::Init& init,
                   const Options& options) {
  using Traits = Reducing<ItemOf<Values>, Init, Op>;
  return split_array<typename Traits::Result>(
      pipeline::group_by(sequence_of(ricci::zip(keys, values)), groups, Traits::erase(op), init, options));
}

template <class S>
std::tuple<Folded, Folded> find_extreme(const S& source, pipeline::Extreme extreme, const Options& options) {
  return split<std::tuple<Value, Value>, Folded>(pipeline::find_extreme(sequence_of(source), extreme, true, options));
}

/// What `fold` gives for each line of a source along an axis.
template <class S, class Fold>
auto fold_lines(const S& source, Axis along, const Options& options, const Fold& fold) {
  using Line = Source<ItemOf<S>>;
  const auto fold_line = [&](const pipeline::Sequence& line) { return pack(fold(Line(line))); };
  return split_array<Traced<std::invoke_result_t<const Fold&, const Line&>>>(
      pipeline::collect(pipeline::lines(sequence_of(source), {along.index}, fold_line), options));
}

template <class Number>
void refuse_bare_number() {
  static_assert(sizeof(Number) == 0,
                "this fold takes no number: write ri::axis(k) for an axis, ri::reduce(source, op, init) for a start "
                "value, or a predicate to count or find one");
}

}  // namespace detail

/// `op` must be associative. It need not commute or have an identity, and it sees `init`, if any, once and first.
template <detail::SourceLike S, class Op>
auto reduce(const S& source, Op op, const Options& options = {}) {
  return detail::reduce_from<Value>(source, op, {}, options);
}
template <detail::SourceLike S, class Op, detail::InitLike Init>
auto reduce(const S& source, Op op, const Init& init, const Options& options = {}) {
  return detail::reduce_from<Init>(source, op, detail::make_init(init), options);
}

/// The standard library's order of arguments works too, and as there, a start value alone gives a sum.
template <detail::SourceLike S, detail::Arithmetic Init, detail::InitLike Op>
auto reduce(const S& source, Init init, const Op& op, const Options& options = {}) {
  return ricci::reduce(source, op, init, options);
}
template <detail::SourceLike S, detail::Arithmetic Init>
auto reduce(const S& source, Init init, const Options& options = {}) {
  return ricci::reduce(source, plus, init, options);
}

/// Sums and products of bools and narrow integers have 64 bits.
template <detail::SourceLike S>
auto sum(const S& source, const Options& options = {}) {
  return ricci::reduce(source, plus, options);
}
template <detail::SourceLike S>
auto prod(const S& source, const Options& options = {}) {
  return ricci::reduce(source, multiplies, options);
}
template <detail::SourceLike S>
auto mean(const S& source, const Options& options = {}) {
  return ricci::reduce(source, reducer("mean"), options);
}
template <detail::SourceLike S>
auto logsumexp(const S& source, const Options& options = {}) {
  return ricci::reduce(source, reducer("logsumexp"), options);
}
/// (least, greatest).
template <detail::SourceLike S>
auto extrema(const S& source, const Options& options = {}) {
  return ricci::reduce(source, tee(minimum, maximum), options);
}

/// The number of elements, or of those that satisfy `predicate`.
template <detail::SourceLike S>
Folded count(const S& source, const Options& options = {}) {
  return detail::pipeline::count(detail::sequence_of(source), options);
}
template <detail::SourceLike S, detail::Predicate F>
Folded count(const S& source, F predicate, const Options& options = {}) {
  return ricci::count(source | filter(std::move(predicate)), options);
}

/// (value, position) of the first least or greatest element, or of the first NaN.
template <detail::SourceLike S>
auto findmin(const S& source, const Options& options = {}) {
  return detail::find_extreme(source, detail::pipeline::Extreme::least, options);
}
template <detail::SourceLike S>
auto findmax(const S& source, const Options& options = {}) {
  return detail::find_extreme(source, detail::pipeline::Extreme::greatest, options);
}
template <detail::SourceLike S>
Folded argmin(const S& source, const Options& options = {}) {
  return detail::pipeline::find_extreme(detail::sequence_of(source), detail::pipeline::Extreme::least, false, options);
}
template <detail::SourceLike S>
Folded argmax(const S& source, const Options& options = {}) {
  return detail::pipeline::find_extreme(detail::sequence_of(source), detail::pipeline::Extreme::greatest, false,
                                        options);
}

// With a function, each compares what that gives for the elements.
#define RICCI_EXTREME_OF(name)                                          \
  template <detail::SourceLike S, detail::Predicate F>                  \
  auto name(const S& source, F function, const Options& options = {}) { \
    return ricci::name(source | map(std::move(function)), options);     \
  }
RICCI_EXTREME_OF(findmin)
RICCI_EXTREME_OF(findmax)
RICCI_EXTREME_OF(argmin)
RICCI_EXTREME_OF(argmax)
#undef RICCI_EXTREME_OF

// Each search takes a predicate, or else the truth of each element. It stops soon after it has its answer.
#define RICCI_SEARCH(name, kind)                                                                           \
  template <detail::SourceLike S>                                                                          \
  Folded name(const S& source, const Options& options = {}) {                                              \
    return detail::pipeline::search(detail::sequence_of(source), detail::pipeline::Search::kind, options); \
  }                                                                                                        \
  template <detail::SourceLike S, detail::Predicate F>                                                     \
  Folded name(const S& source, F predicate, const Options& options = {}) {                                 \
    return ricci::name(source | map(std::move(predicate)), options);                                       \
  }
RICCI_SEARCH(any, any)
RICCI_SEARCH(all, all)
// These two give a position, or -1 if there is none; under a negative origin, the index before the first.
RICCI_SEARCH(find_first, first)
RICCI_SEARCH(find_last, last)
#undef RICCI_SEARCH

/// Every position that a search would accept, in order.
template <detail::SourceLike S>
Array find_all(const S& source, const Options& options = {}) {
  return detail::pipeline::find_all(detail::sequence_of(source), options);
}
template <detail::SourceLike S, detail::Predicate F>
Array find_all(const S& source, F predicate, const Options& options = {}) {
  return ricci::find_all(source | map(std::move(predicate)), options);
}

/// Whether no element is `less` than the one before it.
template <detail::SourceLike S, detail::Predicate F>
Folded is_sorted(const S& source, F less, const Options& options = {}) {
  const auto in_order = [&](const Value& pair) {
    return !detail::pack(detail::ReducerTraits<detail::ItemOf<S>, F>::combine(less, std::array{pair[1], pair[0]}));
  };
  return ricci::all(source | adjacent, in_order, options);
}
template <detail::SourceLike S>
Folded is_sorted(const S& source, const Options& options = {}) {
  return ricci::is_sorted(source, [](const Value& a, const Value& b) { return a < b; }, options);
}

/// The elements, in order. An array that is only mapped or zipped keeps its shape and origins.
template <detail::SourceLike S>
auto collect(const S& source, const Options& options = {}) {
  return detail::split_array<detail::ItemOf<S>>(detail::pipeline::collect(detail::sequence_of(source), options));
}

/// For each element, the fold of it and those before it: in row-major order, or along one axis.
template <detail::SourceLike S, class Op>
auto scan(const S& source, Op op, const Options& options = {}) {
  return detail::scan_from<Value>(source, op, {}, {}, options);
}
template <detail::SourceLike S, class Op>
auto scan(const S& source, Op op, Axis along, const Options& options = {}) {
  return detail::scan_from<Value>(source, op, {}, {.axis = along.index}, options);
}
template <detail::SourceLike S, class Op, detail::InitLike Init>
auto scan(const S& source, Op op, const Init& init, const Options& options = {}) {
  return detail::scan_from<Init>(source, op, detail::make_init(init), {}, options);
}
template <detail::SourceLike S, class Op, detail::InitLike Init>
auto scan(const S& source, Op op, const Init& init, Axis along, const Options& options = {}) {
  return detail::scan_from<Init>(source, op, detail::make_init(init), {.axis = along.index}, options);
}

/// For each element, the fold of `init` and those before it.
template <detail::SourceLike S, class Op, detail::InitLike Init>
auto exclusive_scan(const S& source, Op op, const Init& init, const Options& options = {}) {
  return detail::scan_from<Init>(source, op, detail::make_init(init), {.exclusive = true}, options);
}
template <detail::SourceLike S, class Op, detail::InitLike Init>
auto exclusive_scan(const S& source, Op op, const Init& init, Axis along, const Options& options = {}) {
  return detail::scan_from<Init>(source, op, detail::make_init(init), {true, along.index}, options);
}

template <detail::SourceLike S, detail::Arithmetic Init, detail::InitLike Op>
auto exclusive_scan(const S& source, Init init, const Op& op, const Options& options = {}) {
  return ricci::exclusive_scan(source, op, init, options);
}

/// (keys, totals), with one entry for each run of equal keys.
template <detail::SourceLike Keys, detail::SourceLike Values, class Op>
auto reduce_by_key(const Keys& keys, const Values& values, Op op, const Options& options = {}) {
  return detail::reduce_runs<Value>(keys, values, op, {}, options);
}
template <detail::SourceLike Keys, detail::SourceLike Values, class Op, detail::InitLike Init>
auto reduce_by_key(const Keys& keys, const Values& values, Op op, const Init& init, const Options& options = {}) {
  return detail::reduce_runs<Init>(keys, values, op, detail::make_init(init), options);
}

/// For each integer key in `0 : groups`, the fold of its values in order.
template <detail::SourceLike Keys, detail::SourceLike Values, class Op>
auto group_by(const Keys& keys, const Values& values, std::int64_t groups, Op op, const Options& options = {}) {
  return detail::reduce_groups<Value>(keys, values, groups, op, {}, options);
}
template <detail::SourceLike Keys, detail::SourceLike Values, class Op, detail::InitLike Init>
auto group_by(const Keys& keys, const Values& values, std::int64_t groups, Op op, const Init& init,
              const Options& options = {}) {
  return detail::reduce_groups<Init>(keys, values, groups, op, detail::make_init(init), options);
}

/// How often each integer in `0 : bins` occurs. Any other is a `bounds` error.
template <detail::SourceLike S>
Array histogram(const S& keys, std::int64_t bins, const Options& options = {}) {
  return detail::pipeline::histogram(detail::sequence_of(keys), bins, options);
}
/// Counts in equal bins from `low` to `high`, both included. Other numbers, and NaN, are left out.
template <detail::SourceLike S>
Array histogram(const S& numbers, std::int64_t bins, double low, double high, const Options& options = {}) {
  return detail::pipeline::histogram(detail::sequence_of(numbers), bins, low, high, options);
}

/// Runs `body` for each element, in no order, where the arrays that it touches are. Inside another body it is a
/// sequential loop. A parameter that is a reference refers to the array's element, so assigning to it stores.
template <detail::SourceLike S, class F>
void for_each(const S& source, F body, const Options& options = {}) {
  const auto run = [&body](const Value& element) {
    detail::require_repeatable(&detail::repeats<F>);
    auto arguments = detail::arguments_for<detail::ItemOf<S>, F>(element);
    detail::bind_references(arguments);
    static_cast<void>(detail::call_with(body, arguments));
  };
  detail::pipeline::for_each(detail::sequence_of(source), run, options);
}
/// With types, as in `for_each<float>(x, body)`, it traces `body` by C++'s own rules: see `typed`.
template <class T, class... More, detail::SourceLike S, class F>
void for_each(const S& source, F body, const Options& options = {}) {
  ricci::for_each(source, typed<T, More...>(std::move(body)), options);
}

template <class Count, class F>
  requires std::is_integral_v<Count>
void for_each(Count, F, const Options& = {}) {
  static_assert(sizeof(Count) == 0, "for_each takes a source, not a count: write ri::for_each(ri::iota(n), body)");
}

// Along an axis, each of these folds gives an array that has the other axes.

template <detail::SourceLike S, class Op>
auto reduce(const S& source, Op op, Axis along, const Options& options = {}) {
  return detail::fold_lines(source, along, options, [&](const auto& line) { return ricci::reduce(line, op); });
}
template <detail::SourceLike S, class Op, detail::InitLike Init>
auto reduce(const S& source, Op op, const Init& init, Axis along, const Options& options = {}) {
  return detail::fold_lines(source, along, options, [&](const auto& line) { return ricci::reduce(line, op, init); });
}

#define RICCI_FOLD_ALONG(name)                                                                             \
  template <detail::SourceLike S>                                                                          \
  auto name(const S& source, Axis along, const Options& options = {}) {                                    \
    return detail::fold_lines(source, along, options, [](const auto& line) { return ricci::name(line); }); \
  }                                                                                                        \
  template <detail::SourceLike S, detail::Arithmetic Number>                                               \
  auto name(const S& source, Number, const Options& = {}) {                                                \
    detail::refuse_bare_number<Number>();                                                                  \
    return ricci::name(source);                                                                            \
  }
#define RICCI_TEST_ALONG(name)                                                                                    \
  RICCI_FOLD_ALONG(name)                                                                                          \
  template <detail::SourceLike S, detail::Predicate F>                                                            \
  auto name(const S& source, F test, Axis along, const Options& options = {}) {                                   \
    return detail::fold_lines(source, along, options, [&](const auto& line) { return ricci::name(line, test); }); \
  }
RICCI_FOLD_ALONG(sum)
RICCI_FOLD_ALONG(prod)
RICCI_FOLD_ALONG(mean)
RICCI_FOLD_ALONG(logsumexp)
RICCI_FOLD_ALONG(extrema)
RICCI_FOLD_ALONG(findmin)
RICCI_FOLD_ALONG(findmax)
RICCI_FOLD_ALONG(argmin)
RICCI_FOLD_ALONG(argmax)
RICCI_TEST_ALONG(count)
RICCI_TEST_ALONG(any)
RICCI_TEST_ALONG(all)
RICCI_TEST_ALONG(find_first)
RICCI_TEST_ALONG(find_last)
RICCI_TEST_ALONG(is_sorted)
#undef RICCI_TEST_ALONG
#undef RICCI_FOLD_ALONG

/// The kernels of the folds that `folds` calls, as in `explain([&] { sum(x | map(f)); })`. Only the passes that find a
/// length or a position are run. So results hold no values, and `for_each` stores nothing.
std::string explain(const std::function<void()>& folds, Listings listings = {});
Explanation explanation(const std::function<void()>& folds, Listings listings = {});
/// In the same way, does ahead of time the work that the first such calls would.
void compile(const std::function<void()>& folds);

}  // namespace ricci
