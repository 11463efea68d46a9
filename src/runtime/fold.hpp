// Opens a source for a fold, in a job whose programs go to the runtime.
#pragma once

#include "frontend/fold/folds.hpp"
#include "runtime/fold_inspection.hpp"

namespace ricci::runtime {

/// Gives `use(job, flow)`. If a map turns out to store, nothing after it has run yet, and the fold starts again.
template <class Use>
auto with_flow(const detail::pipeline::Sequence& source, const Options& options, Use use) {
  fold::Job job(fold_runners(), options);
  while (true) {
    try {
      job.reads_values = true;
      fold::Flow flow = source->open(job);
      job.reads_values = false;
      return use(job, std::move(flow));
    } catch (const fold::StoringMap& storing) {
      if (fold::inside_body()) throw;
      job.storing_maps.try_emplace(storing.map);
    }
  }
}

/// The same for a fold that makes an array, which cannot be done in a body.
template <class Use>
auto fold_to_array(std::string_view name, const detail::pipeline::Sequence& source, const Options& options, Use use) {
  fold::require_outside_body(name);
  return with_flow(source, options, std::move(use));
}

}  // namespace ricci::runtime
