// Matrix products through cuBLAS, which is optional.
#pragma once

#include <string>

#include "backend/cuda/driver/gpu.hpp"
#include "ir/type.hpp"

namespace ricci::backend::cuda {

/// Opens cuBLAS on first use; empty if it is not installed.
const std::string& cublas_path();

/// `C = A B` for each of `batches`, in cuBLAS's column-major terms. Strides count elements.
struct Gemm {
  struct Matrix {
    ir::Type type;
    bool transposed;
    int leading;
    std::int64_t batch_stride;
    bool conjugated = false;  // only if transposed
  };
  int m, n, k, batches;
  Matrix a, b, c;
  bool adds_to_c = false;
  bool complex = false;  // each element is two of the matrices' `type`
};

/// In full precision. The GPU's context must be current.
void multiply(Gpu& gpu, Stream stream, const Gemm& gemm, const void* a, const void* b, void* c);

}  // namespace ricci::backend::cuda
