// Runs a fold from Python: at once, or as a Kernel if an array is being differentiated or the pipeline is used again.
#pragma once

#include <type_traits>

#include "sources.hpp"

namespace ricci::python {

/// Runs without the GIL, and perhaps several times. It gives nothing if it only stores.
using Fold = std::function<std::optional<Folded>(const detail::pipeline::Sequence&, const Options&)>;

/// `make_fold` is called with the GIL, and is the place to use `to_mapping` and its like. `options` is a dict.
nb::object run_fold(nb::handle source, nb::handle options, const std::function<Fold()>& make_fold);

/// The same for a fold that needs no functions of its own.
template <class Work>
  requires std::is_invocable_v<const Work&, const detail::pipeline::Sequence&, const Options&>
nb::object run_fold(nb::handle source, nb::handle options, const Work& work) {
  return run_fold(source, options, [&]() -> Fold {
    return
        [&](const detail::pipeline::Sequence& sequence, const Options& ready) { return Folded(work(sequence, ready)); };
  });
}

void bind_fold_kernels(nb::module_& module);
void bind_order(nb::module_& module);

}  // namespace ricci::python
