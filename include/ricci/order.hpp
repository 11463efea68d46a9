// Sorting, selection and grouping of a source: see docs/order.md.
//
// Keys ascend, with NaN last and -0 equal to 0. Tuples and records compare part by part, and equals keep their order.
#pragma once

#include <ricci/reducers.hpp>

namespace ricci {
namespace detail {
namespace pipeline {

/// Whether the first of two keys comes before the second.
using Comparison = std::function<Value(Arguments)>;

struct Ordering {
  /// With none, an element is its own key.
  Mapping key{};
  Comparison less{};
  /// With none, the whole source in row-major order, as a vector. A negative one counts from the last.
  std::optional<std::int64_t> axis{};
};

Array sort(const Sequence& source, const Ordering& ordering, const Options& options);
Array argsort(const Sequence& source, const Ordering& ordering, const Options& options);
/// Pairs (value, position).
Array top_k(const Sequence& source, std::int64_t k, const Ordering& ordering, const Options& options);
Array searchsorted(const Sequence& sorted, const Sequence& wanted, const Options& options);
Array merge(const Sequence& first, const Sequence& second, const Ordering& ordering, const Options& options);

Array unique(const Sequence& source, const Options& options);
/// Pairs (value, count).
Array unique_counts(const Sequence& source, const Options& options);
std::pair<Array, Array> unique_inverse(const Sequence& source, const Options& options);
/// These two take pairs (key, value). The first gives pairs (key, total).
Array group_by_key(const Sequence& pairs, const Reducer& reducer, const Init& init, const Options& options);
Array scan_by_key(const Sequence& pairs, const Reducer& reducer, const Init& init, const Options& options);

}  // namespace pipeline

template <class F>
struct ByKey {
  F function;
};

template <class T>
concept OrderLike = InitLike<T>;

/// `order` must outlive the result.
template <class Element, class Less>
pipeline::Ordering ordering_of(Less& order, std::optional<std::int64_t> axis = {}) {
  return {{}, [&order](Arguments pair) { return pack(ReducerTraits<Element, Less>::combine(order, pair)); }, axis};
}
template <class Element, class F>
pipeline::Ordering ordering_of(ByKey<F>& order, std::optional<std::int64_t> axis = {}) {
  return {mapping<Element>(order.function), {}, axis};
}

template <class S>
auto sort_with(const S& source, const pipeline::Ordering& ordering, const Options& options) {
  return split_array<ItemOf<S>>(pipeline::sort(sequence_of(source), ordering, options));
}

template <class S>
auto top_k_with(const S& source, std::int64_t k, const pipeline::Ordering& ordering, const Options& options) {
  return split_array<std::tuple<ItemOf<S>, Value>>(pipeline::top_k(sequence_of(source), k, ordering, options));
}

template <class Init, class Keys, class Values, class Op>
auto reduce_keys(const Keys& keys, const Values& values, Op& op, const pipeline::Init& init, const Options& options) {
  using Traits = Reducing<ItemOf<Values>, Init, Op>;
  return split_array<std::tuple<ItemOf<Keys>, typename Traits::Result>>(
      pipeline::group_by_key(sequence_of(ricci::zip(keys, values)), Traits::erase(op), init, options));
}

template <class Init, class Keys, class Values, class Op>
auto scan_runs(const Keys& keys, const Values& values, Op& op, const pipeline::Init& init, const Options& options) {
  using Traits = Reducing<ItemOf<Values>, Init, Op>;
  return split_array<typename Traits::Result>(
      pipeline::scan_by_key(sequence_of(ricci::zip(keys, values)), Traits::erase(op), init, options));
}

}  // namespace detail

/// Stands where a comparator may, and orders elements by what `function` gives for each.
template <class F>
detail::ByKey<F> by_key(F function) {
  return {std::move(function)};
}

/// The elements in order: all of them, as a vector, or each line along one axis. `order` is a comparator or a `by_key`.
template <detail::SourceLike S>
auto sort(const S& source, const Options& options = {}) {
  return detail::sort_with(source, {}, options);
}
template <detail::SourceLike S>
auto sort(const S& source, Axis along, const Options& options = {}) {
  return detail::sort_with(source, {.axis = along.index}, options);
}
template <detail::SourceLike S, detail::OrderLike Order>
auto sort(const S& source, Order order, const Options& options = {}) {
  return detail::sort_with(source, detail::ordering_of<detail::ItemOf<S>>(order), options);
}
template <detail::SourceLike S, detail::OrderLike Order>
auto sort(const S& source, Order order, Axis along, const Options& options = {}) {
  return detail::sort_with(source, detail::ordering_of<detail::ItemOf<S>>(order, along.index), options);
}

/// The positions that `sort` takes its elements from.
template <detail::SourceLike S>
Array argsort(const S& source, const Options& options = {}) {
  return detail::pipeline::argsort(detail::sequence_of(source), {}, options);
}
template <detail::SourceLike S>
Array argsort(const S& source, Axis along, const Options& options = {}) {
  return detail::pipeline::argsort(detail::sequence_of(source), {.axis = along.index}, options);
}
template <detail::SourceLike S, detail::OrderLike Order>
Array argsort(const S& source, Order order, const Options& options = {}) {
  return detail::pipeline::argsort(detail::sequence_of(source), detail::ordering_of<detail::ItemOf<S>>(order), options);
}
template <detail::SourceLike S, detail::OrderLike Order>
Array argsort(const S& source, Order order, Axis along, const Options& options = {}) {
  return detail::pipeline::argsort(detail::sequence_of(source),
                                   detail::ordering_of<detail::ItemOf<S>>(order, along.index), options);
}

/// (values, positions) of the `k` greatest elements: the greatest first, and the earlier of equals first.
template <detail::SourceLike S>
auto top_k(const S& source, std::int64_t k, const Options& options = {}) {
  return detail::top_k_with(source, k, {}, options);
}
template <detail::SourceLike S>
auto top_k(const S& source, std::int64_t k, Axis along, const Options& options = {}) {
  return detail::top_k_with(source, k, {.axis = along.index}, options);
}

/// For each element of `wanted`, the first position in `sorted` whose element is not less, or one past the last.
template <detail::SourceLike Sorted, detail::SourceLike Wanted>
Array searchsorted(const Sorted& sorted, const Wanted& wanted, const Options& options = {}) {
  return detail::pipeline::searchsorted(detail::sequence_of(sorted), detail::sequence_of(wanted), options);
}

/// The elements of two sorted sources, in order. Among equals, those of `first` come first.
template <detail::SourceLike First, detail::SourceLike Second>
auto merge(const First& first, const Second& second, const Options& options = {}) {
  return detail::split_array<detail::ItemOf<First>>(
      detail::pipeline::merge(detail::sequence_of(first), detail::sequence_of(second), {}, options));
}
template <detail::SourceLike First, detail::SourceLike Second, detail::OrderLike Order>
auto merge(const First& first, const Second& second, Order order, const Options& options = {}) {
  return detail::split_array<detail::ItemOf<First>>(
      detail::pipeline::merge(detail::sequence_of(first), detail::sequence_of(second),
                              detail::ordering_of<detail::ItemOf<First>>(order), options));
}

/// The distinct elements, ascending. All NaNs count as one.
template <detail::SourceLike S>
auto unique(const S& source, const Options& options = {}) {
  return detail::split_array<detail::ItemOf<S>>(detail::pipeline::unique(detail::sequence_of(source), options));
}
/// (those, how often each occurs).
template <detail::SourceLike S>
auto unique_counts(const S& source, const Options& options = {}) {
  return detail::split_array<std::tuple<detail::ItemOf<S>, Value>>(
      detail::pipeline::unique_counts(detail::sequence_of(source), options));
}
/// (those, each element's position among them). The second has the source's shape.
template <detail::SourceLike S>
auto unique_inverse(const S& source, const Options& options = {}) {
  auto [values, inverse] = detail::pipeline::unique_inverse(detail::sequence_of(source), options);
  return std::make_tuple(detail::split_array<detail::ItemOf<S>>(std::move(values)), std::move(inverse));
}

/// (the distinct keys ascending, the fold of each one's values in order).
template <detail::SourceLike Keys, detail::SourceLike Values, class Op>
  requires(!std::is_arithmetic_v<Op>)
auto group_by(const Keys& keys, const Values& values, Op op, const Options& options = {}) {
  return detail::reduce_keys<Value>(keys, values, op, {}, options);
}
template <detail::SourceLike Keys, detail::SourceLike Values, class Op, detail::InitLike Init>
  requires(!std::is_arithmetic_v<Op>)
auto group_by(const Keys& keys, const Values& values, Op op, const Init& init, const Options& options = {}) {
  return detail::reduce_keys<Init>(keys, values, op, detail::make_init(init), options);
}

/// A `scan` of the values that starts again with each run of equal keys.
template <detail::SourceLike Keys, detail::SourceLike Values, class Op>
auto scan_by_key(const Keys& keys, const Values& values, Op op, const Options& options = {}) {
  return detail::scan_runs<Value>(keys, values, op, {}, options);
}
template <detail::SourceLike Keys, detail::SourceLike Values, class Op, detail::InitLike Init>
auto scan_by_key(const Keys& keys, const Values& values, Op op, const Init& init, const Options& options = {}) {
  return detail::scan_runs<Init>(keys, values, op, detail::make_init(init), options);
}

}  // namespace ricci
