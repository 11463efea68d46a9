// Runs the folds of ricci/order.hpp.
#include "frontend/fold/order.hpp"
#include "runtime/fold.hpp"

namespace ricci::detail::pipeline {
namespace {

fold::Flow open_another(fold::Job& job, const Sequence& source) {
  const trace::Setting reading(job.reads_values, true);
  return source->open(job);
}

}  // namespace

Array sort(const Sequence& source, const Ordering& ordering, const Options& options) {
  return runtime::fold_to_array(
      "sort", source, options, [&](fold::Job& job, const fold::Flow& flow) { return fold::sort(job, flow, ordering); });
}

Array argsort(const Sequence& source, const Ordering& ordering, const Options& options) {
  return runtime::fold_to_array("argsort", source, options, [&](fold::Job& job, const fold::Flow& flow) {
    return fold::argsort(job, flow, ordering);
  });
}

Array top_k(const Sequence& source, std::int64_t k, const Ordering& ordering, const Options& options) {
  return runtime::fold_to_array("top_k", source, options, [&](fold::Job& job, const fold::Flow& flow) {
    return fold::top_k(job, flow, k, ordering);
  });
}

Array searchsorted(const Sequence& sorted, const Sequence& wanted, const Options& options) {
  return runtime::fold_to_array("searchsorted", sorted, options, [&](fold::Job& job, const fold::Flow& flow) {
    return fold::searchsorted(job, flow, open_another(job, wanted));
  });
}

Array merge(const Sequence& first, const Sequence& second, const Ordering& ordering, const Options& options) {
  return runtime::fold_to_array("merge", first, options, [&](fold::Job& job, const fold::Flow& flow) {
    return fold::merge(job, flow, open_another(job, second), ordering);
  });
}

Array unique(const Sequence& source, const Options& options) {
  return runtime::fold_to_array("unique", source, options, fold::unique);
}

Array unique_counts(const Sequence& source, const Options& options) {
  return runtime::fold_to_array("unique_counts", source, options, fold::unique_counts);
}

std::pair<Array, Array> unique_inverse(const Sequence& source, const Options& options) {
  return runtime::fold_to_array("unique_inverse", source, options, fold::unique_inverse);
}

Array group_by_key(const Sequence& pairs, const Reducer& reducer, const Init& init, const Options& options) {
  return runtime::fold_to_array("group_by", pairs, options, [&](fold::Job& job, const fold::Flow& flow) {
    return fold::group_by_key(job, flow, reducer, init);
  });
}

Array scan_by_key(const Sequence& pairs, const Reducer& reducer, const Init& init, const Options& options) {
  return runtime::fold_to_array("scan_by_key", pairs, options, [&](fold::Job& job, const fold::Flow& flow) {
    return fold::scan_by_key(job, flow, reducer, init);
  });
}

}  // namespace ricci::detail::pipeline
