// Somebody else's library.
#pragma once

#include <ricci/array.hpp>

/// The sum of the activations of a vector's elements.
ricci::Array total_activation(const ricci::Array& x);
