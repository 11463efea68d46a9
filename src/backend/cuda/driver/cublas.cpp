#include "backend/cuda/driver/cublas.hpp"

#include <map>
#include <mutex>

#include "backend/cuda/driver/library.hpp"
#include "base/fail.hpp"

namespace ricci::backend::cuda {
namespace {

using Handle = struct cublasContext*;
constexpr int allocation_failed = 3, compute_float32 = 68, compute_float64 = 70, default_algorithm = -1;
// CUBLAS_DEFAULT_MATH, which uses no TF32, with CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION.
constexpr int full_precision = 16;

struct Cublas {
  std::string path;
  int (*create)(Handle*) = nullptr;
  int (*set_math_mode)(Handle, int) = nullptr;
  int (*set_stream)(Handle, StreamHandle) = nullptr;
  int (*set_workspace)(Handle, void*, std::size_t) = nullptr;
  const char* (*status_string)(int) = nullptr;
  int (*gemm)(Handle, int transpose_a, int transpose_b, int m, int n, int k, const void* alpha, const void* a,
              int type_a, int leading_a, const void* b, int type_b, int leading_b, const void* beta, void* c,
              int type_c, int leading_c, int compute_type, int algorithm) = nullptr;
  int (*batched_gemm)(Handle, int transpose_a, int transpose_b, int m, int n, int k, const void* alpha, const void* a,
                      int type_a, int leading_a, long long stride_a, const void* b, int type_b, int leading_b,
                      long long stride_b, const void* beta, void* c, int type_c, int leading_c, long long stride_c,
                      int batches, int compute_type, int algorithm) = nullptr;

  std::mutex mutex;  // a handle's stream is set for each product
  std::map<int, Handle> handles;

  Cublas() {
    const Library library = Library::of_toolkit("cublas", toolkit_majors(driver().version));
    if (!library) return;
    library.bind(create, "cublasCreate_v2");
    library.bind(set_math_mode, "cublasSetMathMode");
    library.bind(set_stream, "cublasSetStream_v2");
    library.bind(set_workspace, "cublasSetWorkspace_v2");
    library.bind(status_string, "cublasGetStatusString");
    library.bind(gemm, "cublasGemmEx");
    library.bind(batched_gemm, "cublasGemmStridedBatchedEx");
    path = library.path();
  }

  void require(int status) const {
    if (status == 0) return;
    fail(status == allocation_failed ? ErrorKind::limit : ErrorKind::device,
         "cuBLAS failed: {}; check that the GPU has memory free", status_string(status));
  }
};

Cublas& cublas() {
  static auto* const api = new Cublas;
  return *api;
}

// cublasOperation_t
int operation(const Gemm::Matrix& matrix) { return matrix.conjugated ? 2 : matrix.transposed ? 1 : 0; }

// cudaDataType
int data_type(ir::Type type, bool complex) {
  if (complex) return type == ir::Type::float64 ? 5 : 4;
  switch (type) {
    case ir::Type::float64: return 1;
    case ir::Type::float16: return 2;
    case ir::Type::bfloat16: return 14;
    default: return 0;
  }
}

}  // namespace

const std::string& cublas_path() { return cublas().path; }

void multiply(Gpu& gpu, Stream stream, const Gemm& gemm, const void* a, const void* b, void* c) {
  // Streams that share a handle's own workspace may get other algorithms, and so other bits, from run to run.
  const std::size_t workspace_bytes = gpu.info().chip.capability >= 90 ? 32 << 20 : 4 << 20;  // as cuBLAS advises
  const auto workspace = stream.handle() != nullptr ? gpu.allocate(workspace_bytes, stream) : nullptr;

  Cublas& api = cublas();
  const std::lock_guard lock(api.mutex);
  Handle& handle = api.handles[gpu.info().handle];
  if (handle == nullptr) {
    Handle made = nullptr;
    api.require(api.create(&made));
    api.require(api.set_math_mode(made, full_precision));
    handle = made;
  }
  api.require(api.set_stream(handle, static_cast<StreamHandle>(stream.handle())));  // which also resets the workspace
  if (workspace != nullptr) api.require(api.set_workspace(handle, workspace->bytes, workspace_bytes));

  // 1 and 0, as real or complex numbers.
  alignas(16) static constexpr float singles[] = {1, 0, 0, 0};
  alignas(16) static constexpr double doubles[] = {1, 0, 0, 0};
  const bool wide = gemm.c.type == ir::Type::float64;
  const void* const one = wide ? static_cast<const void*>(&doubles[0]) : &singles[0];
  const void* const zero = wide ? static_cast<const void*>(&doubles[2]) : &singles[2];
  const void* const beta = gemm.adds_to_c ? one : zero;
  const int compute = wide ? compute_float64 : compute_float32;
  const auto& [m, n, k, batches, left, right, out, adds_to_c, complex] = gemm;
  if (batches == 1) {
    api.require(api.gemm(handle, operation(left), operation(right), m, n, k, one, a, data_type(left.type, complex),
                         left.leading, b, data_type(right.type, complex), right.leading, beta, c,
                         data_type(out.type, complex), out.leading, compute, default_algorithm));
  } else {
    api.require(api.batched_gemm(
        handle, operation(left), operation(right), m, n, k, one, a, data_type(left.type, complex), left.leading,
        left.batch_stride, b, data_type(right.type, complex), right.leading, right.batch_stride, beta, c,
        data_type(out.type, complex), out.leading, out.batch_stride, batches, compute, default_algorithm));
  }
  if (workspace != nullptr) gpu.mark(stream);
}

}  // namespace ricci::backend::cuda
