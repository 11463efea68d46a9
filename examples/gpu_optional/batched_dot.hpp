#pragma once

#include <ricci/array.hpp>

/// Dot products along the middle axis, computed wherever `a` and `b` are.
ricci::Array batched_dot(const ricci::Array& a, const ricci::Array& b);
