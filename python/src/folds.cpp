// The folds behind the methods of `ricci.Pipeline`.
#include "folds.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "bodies.hpp"
#include "values.hpp"

namespace ricci::python {
namespace {

namespace pipeline = detail::pipeline;
using pipeline::Sequence;
using LineFold = std::function<Folded(const Sequence&, const Options&)>;

Shape to_axes(nb::handle axes) {
  if (std::int64_t one = 0; nb::try_cast(axes, one)) return {one};
  if (std::vector<std::int64_t> several; nb::try_cast(axes, several)) return several;
  throw Error(ErrorKind::type, std::string("an axis is an integer or a tuple of them, not ") + nb::repr(axes).c_str());
}

/// Over the whole source, or for each line along some axes.
Fold along(nb::handle axes, LineFold fold) {
  if (axes.is_none()) return fold;
  return [chosen = to_axes(axes), fold = std::move(fold)](const Sequence& source, const Options& options) {
    const auto fold_line = [&](const Sequence& line) -> Value { return fold(line, options); };
    return Folded(pipeline::collect(pipeline::lines(source, chosen, fold_line), options));
  };
}

nb::object reduce(nb::handle source, nb::handle operation, nb::handle init, nb::handle axes, const nb::dict& options) {
  return run_fold(source, options, [&] {
    return along(axes,
                 [reducer = to_reducer(operation), start = to_init(init)](const Sequence& line, const Options& ready) {
                   return pipeline::reduce(line, reducer, start, ready);
                 });
  });
}

nb::object count(nb::handle source, nb::handle axes, const nb::dict& options) {
  return run_fold(source, options, [&] { return along(axes, pipeline::count); });
}

nb::object find_extreme(nb::handle source, bool greatest, bool with_value, nb::handle axes, const nb::dict& options) {
  const auto fold = [&](const Sequence& line, const Options& ready) {
    return pipeline::find_extreme(line, greatest ? pipeline::Extreme::greatest : pipeline::Extreme::least, with_value,
                                  ready);
  };
  return run_fold(source, options, [&] { return along(axes, fold); });
}

nb::object search(nb::handle source, std::string_view name, nb::handle axes, const nb::dict& options) {
  using pipeline::Search;
  const Search kind = name == "any"     ? Search::any
                      : name == "all"   ? Search::all
                      : name == "first" ? Search::first
                                        : Search::last;
  const auto fold = [&](const Sequence& line, const Options& ready) { return pipeline::search(line, kind, ready); };
  return run_fold(source, options, [&] { return along(axes, fold); });
}

nb::object is_sorted(nb::handle source, nb::handle less, nb::handle axes, const nb::dict& options) {
  return run_fold(source, options, [&] {
    return along(axes, [compare = to_reducer(less).operation](const Sequence& line, const Options& ready) {
      const auto in_order = [&](const Value& pair) { return !compare(std::array{pair[1], pair[0]}); };
      return pipeline::search(pipeline::map(pipeline::windows(line, 2, 1), in_order), pipeline::Search::all, ready);
    });
  });
}

/// For a fold that takes a reducer and a start value, and makes an array.
template <class Work>
nb::object run_reducing(nb::handle source, nb::handle operation, nb::handle init, nb::handle options,
                        const Work& work) {
  return run_fold(source, options, [&]() -> Fold {
    return [&work, reducer = to_reducer(operation), start = to_init(init)](const Sequence& all, const Options& ready) {
      return Folded(work(all, reducer, start, ready));
    };
  });
}

nb::object scan(nb::handle source, nb::handle operation, nb::handle init, std::optional<std::int64_t> axis,
                bool exclusive, const nb::dict& options) {
  if (exclusive && init.is_none()) throw Error(ErrorKind::type, "an exclusive scan needs an init");
  return run_reducing(source, operation, init, options,
                      [&](const Sequence& all, const auto& reducer, const auto& start, const Options& ready) {
                        return pipeline::scan(all, reducer, start, {exclusive, axis}, ready);
                      });
}

nb::object reduce_by_key(nb::handle pairs, nb::handle operation, nb::handle init, const nb::dict& options) {
  return run_reducing(pairs, operation, init, options, pipeline::reduce_by_key);
}

nb::object group_by(nb::handle pairs, std::int64_t groups, nb::handle operation, nb::handle init,
                    const nb::dict& options) {
  return run_reducing(pairs, operation, init, options,
                      [&](const Sequence& all, const auto& reducer, const auto& start, const Options& ready) {
                        return pipeline::group_by(all, groups, reducer, start, ready);
                      });
}

nb::object histogram(nb::handle source, std::int64_t bins, std::optional<double> low, std::optional<double> high,
                     const nb::dict& options) {
  if (low.has_value() != high.has_value()) throw Error(ErrorKind::type, "a histogram takes both ends, or neither");
  return run_fold(source, options, [&](const Sequence& all, const Options& ready) {
    return low && high ? pipeline::histogram(all, bins, *low, *high, ready) : pipeline::histogram(all, bins, ready);
  });
}

nb::object for_each(nb::handle source, nb::handle function, const nb::dict& options) {
  return run_fold(source, options, [&]() -> Fold {
    return [body = to_body(function)](const Sequence& all, const Options& ready) {
      pipeline::for_each(all, body, ready);
      return std::nullopt;
    };
  });
}

}  // namespace

void bind_folds(nb::module_& module) {
  bind_bodies(module);
  bind_fold_kernels(module);
  bind_order(module);
  const auto any = [] { return nb::arg().none(); };
  module.def("fold_reduce", reduce, any(), any(), any(), any(), any());
  module.def("fold_count", count, any(), any(), any());
  module.def("fold_extreme", find_extreme, any(), any(), any(), any(), any());
  module.def("fold_search", search, any(), any(), any(), any());
  module.def("fold_is_sorted", is_sorted, any(), any(), any(), any());
  module.def("fold_scan", scan, any(), any(), any(), any(), any(), any());
  module.def("fold_by_key", reduce_by_key, any(), any(), any(), any());
  module.def("fold_groups", group_by, any(), any(), any(), any(), any());
  module.def("fold_histogram", histogram, any(), any(), any(), any(), any());
  module.def("fold_for_each", for_each, any(), any(), any());
  module.def("fold_collect",
             [](nb::handle source, const nb::dict& options) { return run_fold(source, options, pipeline::collect); });
  module.def("fold_find_all",
             [](nb::handle source, const nb::dict& options) { return run_fold(source, options, pipeline::find_all); });
}

}  // namespace ricci::python
