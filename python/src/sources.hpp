// Python's pipelines, functions and reducers, as the folds take them. These need the GIL; what they give does not.
#pragma once

#include <ricci/detail/pipeline.hpp>

#include "module.hpp"

namespace ricci::python {

/// From a `ricci.Pipeline`, an array, or a tuple of arrays, which is a source of tuples.
detail::pipeline::Sequence to_sequence(nb::handle source);
/// A function of several parameters gets a tuple's parts.
detail::pipeline::Mapping to_mapping(nb::handle function);
std::function<void(const Value&)> to_body(nb::handle function);
/// From a name, a function, or a tuple of those.
detail::pipeline::Reducer to_reducer(nb::handle operation);
/// None gives no start value.
detail::pipeline::Init to_init(nb::handle init);

}  // namespace ricci::python
