// The folds of ricci/detail/pipeline.hpp, on flows. Those that give a Value record it in the current trace.
#pragma once

#include "frontend/fold/flow.hpp"

namespace ricci::fold {

using detail::pipeline::Extreme;
using detail::pipeline::Init;
using detail::pipeline::Reducer;
using detail::pipeline::ScanKind;
using detail::pipeline::Search;

// reductions.cpp
Value reduce(const Flow& flow, const Reducer& reducer, const Init& init = {});
Value count(const Flow& flow);
Folded find_extreme(Job& job, const Flow& flow, Extreme extreme, bool with_value);

// searches.cpp
Folded search(Job& job, const Flow& flow, Search search);
/// The position of the first point whose mask holds; the length if there is none.
Value first_element(Job& job, const Flow& flow);
/// The fewest leading points that hold `count` elements; the length if there are not so many.
Value points_holding(Job& job, const Flow& flow, const Value& count);

// packing.cpp
/// The same elements with no masks, so that the k-th is at point k.
Flow dense(Job& job, Flow flow);
/// For a flow of counts, a flow with that many points for each. Their elements are pairs: the position that they come
/// from, and which of its points they are.
Flow expanded(Job& job, Flow counts);

// scans.cpp
Array collect(Job& job, const Flow& flow);
Array find_all(Job& job, Flow flow);
Array scan(Job& job, const Flow& flow, const Reducer& reducer, const Init& init, ScanKind kind);
/// `source_of`, if given, says what argmin and argmax report for a pair's position.
Array reduce_by_key(Job& job, Flow pairs, const Reducer& reducer, const Init& init,
                    const std::function<ir::Expr(ir::Expr)>& source_of = {});
Array scan_by_key(Job& job, Flow pairs, const Reducer& reducer, const Init& init);

// groups.cpp
Array group_by(Job& job, const Flow& pairs, std::int64_t groups, const Reducer& reducer, const Init& init);
Array histogram(Job& job, Flow keys, std::int64_t bins);
Array histogram(Job& job, Flow numbers, std::int64_t bins, double low, double high);

// stores.cpp
/// Runs the function once for each element, now, and gives the flow of its results.
Flow map_with_stores(Job& job, Flow flow, const detail::pipeline::Mapping& function);
/// For a flow that makes stores as its points are evaluated. None, with nothing run, if their order may matter.
std::optional<Folded> reduce_with_stores(Job& job, const Flow& flow, const Reducer& reducer, const Init& init);

// for_each.cpp
void for_each(Job& job, const Flow& flow, const std::function<void(const Value&)>& body);

}  // namespace ricci::fold
