#include "batched_dot.hpp"

#include <ricci/kernel.hpp>

ricci::Array batched_dot(const ricci::Array& a, const ricci::Array& b) {
  static const ricci::Kernel kernel("C[i,j] := A[i,k,j] * B[i,k,j]", {.inputs = {"A", "B"}});
  return kernel(a, b);
}
