// The folds behind ricci/_order.py.
#include <nanobind/stl/optional.h>

#include <ricci/fold_kernel.hpp>
#include <ricci/order.hpp>

#include "folds.hpp"

namespace ricci::python {
namespace {

namespace pipeline = detail::pipeline;
using pipeline::Ordering;
using pipeline::Sequence;
using SortAxis = std::optional<std::int64_t>;

Ordering to_ordering(nb::handle key, nb::handle less, SortAxis axis = {}) {
  if (!less.is_none() && PyCallable_Check(less.ptr()) == 0) throw Error(ErrorKind::type, "less must be a function");
  return {key.is_none() ? pipeline::Mapping() : to_mapping(key),
          less.is_none() ? pipeline::Comparison() : to_reducer(less).operation, axis};
}

template <Array (*sort)(const Sequence&, const Ordering&, const Options&)>
nb::object run_sort(nb::handle source, nb::handle key, nb::handle less, SortAxis axis, const nb::dict& options) {
  return run_fold(source, options, [&]() -> Fold {
    return [ordering = to_ordering(key, less, axis)](const Sequence& all, const Options& ready) {
      return Folded(sort(all, ordering, ready));
    };
  });
}

nb::object run_top_k(nb::handle source, std::int64_t k, nb::handle key, SortAxis axis, const nb::dict& options) {
  return run_fold(source, options, [&]() -> Fold {
    return [k, ordering = to_ordering(key, nb::none(), axis)](const Sequence& all, const Options& ready) {
      return Folded(pipeline::top_k(all, k, ordering, ready));
    };
  });
}

nb::object run_searchsorted(nb::handle sorted, nb::handle wanted, const nb::dict& options) {
  return run_fold(sorted, options, [&]() -> Fold {
    return [other = to_sequence(wanted)](const Sequence& all, const Options& ready) {
      return Folded(pipeline::searchsorted(all, other, ready));
    };
  });
}

nb::object run_merge(nb::handle first, nb::handle second, nb::handle key, nb::handle less, const nb::dict& options) {
  return run_fold(first, options, [&]() -> Fold {
    return [other = to_sequence(second), ordering = to_ordering(key, less)](const Sequence& all, const Options& ready) {
      return Folded(pipeline::merge(all, other, ordering, ready));
    };
  });
}

// A fold gives arrays of one shape, so a second call hands over the inverse that the first has found.
nb::tuple run_unique_inverse(nb::handle source, const nb::dict& options) {
  std::optional<Array> inverse;
  const nb::object values = run_fold(source, options, [&](const Sequence& all, const Options& ready) {
    auto [found, places] = pipeline::unique_inverse(all, ready);
    if (!detail::is_fold_placeholder(places)) inverse = places;
    return found;
  });
  return nb::make_tuple(values, run_fold(source, options, [&](const Sequence& all, const Options& ready) {
                          return inverse ? *inverse : pipeline::unique_inverse(all, ready).second;
                        }));
}

template <Array (*fold)(const Sequence&, const pipeline::Reducer&, const pipeline::Init&, const Options&)>
nb::object run_by_key(nb::handle pairs, nb::handle operation, nb::handle init, const nb::dict& options) {
  return run_fold(pairs, options, [&]() -> Fold {
    return [reducer = to_reducer(operation), start = to_init(init)](const Sequence& all, const Options& ready) {
      return Folded(fold(all, reducer, start, ready));
    };
  });
}

}  // namespace

void bind_order(nb::module_& module) {
  const auto any = [] { return nb::arg().none(); };
  module.def("fold_sort", run_sort<pipeline::sort>, any(), any(), any(), any(), any());
  module.def("fold_argsort", run_sort<pipeline::argsort>, any(), any(), any(), any(), any());
  module.def("fold_top_k", run_top_k, any(), any(), any(), any(), any());
  module.def("fold_searchsorted", run_searchsorted, any(), any(), any());
  module.def("fold_merge", run_merge, any(), any(), any(), any(), any());
  module.def("fold_unique",
             [](nb::handle source, const nb::dict& options) { return run_fold(source, options, pipeline::unique); });
  module.def("fold_unique_counts", [](nb::handle source, const nb::dict& options) {
    return run_fold(source, options, pipeline::unique_counts);
  });
  module.def("fold_unique_inverse", run_unique_inverse);
  module.def("fold_group_by_key", run_by_key<pipeline::group_by_key>, any(), any(), any(), any());
  module.def("fold_scan_by_key", run_by_key<pipeline::scan_by_key>, any(), any(), any(), any());
}

}  // namespace ricci::python
