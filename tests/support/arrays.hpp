// Making and comparing arrays of any type, with plain host loops that share nothing with the kernels under test.
#pragma once

#include <gtest/gtest.h>

#include <ricci/array.hpp>

namespace support {

/// A row-major host array. A complex element takes two numbers.
ricci::Array array_of(ricci::DType type, const ricci::Shape& shape, const std::vector<long double>& numbers);

/// The elements in row-major order, from any device. A complex element gives two numbers.
std::vector<long double> numbers_of(const ricci::Array& array);

/// The usual tolerance for a type: 1e-12, 2e-5 and 2e-3 for 64, 32 and 16 bits, and 0 for integers.
double default_tolerance(ricci::DType type);

/// Passes if types, shapes, origins and axis names are equal, integers and non-finite floats match exactly, and other
/// floats lie within `tolerance` times the largest finite magnitude of `want`, or times `least_scale` if that is more.
testing::AssertionResult arrays_match(const ricci::Array& got, const ricci::Array& want, double tolerance,
                                      double least_scale = 0);

}  // namespace support
