// Runs folds: each opens its source in a job whose programs go to the runtime.
#include "runtime/fold.hpp"

namespace ricci::detail::pipeline {
namespace {

using fold::Flow;
using fold::Job;
using runtime::fold_to_array;
using runtime::with_flow;

/// Whether only maps and filters lie between a source and `map`.
bool follows_pointwise(const SourceNode* source, const SourceNode* map) {
  while (source != nullptr && source != map) source = source->pointwise_source;
  return source != nullptr;
}

}  // namespace

Folded reduce(const Sequence& source, const Reducer& reducer, const Init& init, const Options& options) {
  return with_flow(source, options, [&](Job& job, const Flow& flow) {
    try {
      return job.evaluate([&] { return fold::reduce(flow, reducer, init); });
    } catch (const fold::StoringMap& storing) {
      if (fold::inside_body() || !follows_pointwise(source.get(), storing.map)) throw;
      const trace::Setting allowed(job.stores_in_reduction, storing.map);
      if (std::optional<Folded> total = fold::reduce_with_stores(job, flow, reducer, init)) return *total;
      throw;
    }
  });
}

Folded count(const Sequence& source, const Options& options) {
  return with_flow(source, options,
                   [](Job& job, const Flow& flow) { return job.evaluate([&] { return fold::count(flow); }); });
}

Folded find_extreme(const Sequence& source, Extreme extreme, bool with_value, const Options& options) {
  return with_flow(source, options,
                   [&](Job& job, const Flow& flow) { return fold::find_extreme(job, flow, extreme, with_value); });
}

Folded search(const Sequence& source, Search search, const Options& options) {
  return with_flow(source, options, [&](Job& job, const Flow& flow) { return fold::search(job, flow, search); });
}

Array find_all(const Sequence& source, const Options& options) {
  return fold_to_array("find_all", source, options, fold::find_all);
}

Array collect(const Sequence& source, const Options& options) {
  return fold_to_array("collect", source, options, fold::collect);
}

Array scan(const Sequence& source, const Reducer& reducer, const Init& init, ScanKind kind, const Options& options) {
  return fold_to_array("scan", source, options, [&](Job& job, const Flow& flow) {
    const auto rank = static_cast<std::int64_t>(flow.masked ? 1 : flow.rank);
    if (kind.axis && *kind.axis < 0 && *kind.axis >= -rank) *kind.axis += rank;
    return fold::scan(job, flow, reducer, init, kind);
  });
}

Array reduce_by_key(const Sequence& pairs, const Reducer& reducer, const Init& init, const Options& options) {
  return fold_to_array("reduce_by_key", pairs, options,
                       [&](Job& job, Flow flow) { return fold::reduce_by_key(job, std::move(flow), reducer, init); });
}

Array group_by(const Sequence& pairs, std::int64_t groups, const Reducer& reducer, const Init& init,
               const Options& options) {
  return fold_to_array("group_by", pairs, options,
                       [&](Job& job, const Flow& flow) { return fold::group_by(job, flow, groups, reducer, init); });
}

Array histogram(const Sequence& keys, std::int64_t bins, const Options& options) {
  return fold_to_array("histogram", keys, options,
                       [&](Job& job, Flow flow) { return fold::histogram(job, std::move(flow), bins); });
}

Array histogram(const Sequence& numbers, std::int64_t bins, double low, double high, const Options& options) {
  return fold_to_array("histogram", numbers, options,
                       [&](Job& job, Flow flow) { return fold::histogram(job, std::move(flow), bins, low, high); });
}

void for_each(const Sequence& source, const std::function<void(const Value&)>& body, const Options& options) {
  with_flow(source, options, [&](Job& job, const Flow& flow) { fold::for_each(job, flow, body); });
}

}  // namespace ricci::detail::pipeline
