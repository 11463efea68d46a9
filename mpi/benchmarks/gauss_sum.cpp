// Time and memory on single-threaded ranks. Compare `mpirun -n 1 bench_mpi_gauss_sum [POINTS]` with `-n 2`.
//
// Google Benchmark picks each process's number of runs for itself, which collective calls cannot follow.
#include <sys/resource.h>

#include <algorithm>
#include <cstdio>
#include <string>

#include <ricci/mpi.hpp>

namespace ri = ricci;

namespace {

constexpr int runs = 7;

double peak_mebibytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

double greatest(double own) {
  MPI_Allreduce(MPI_IN_PLACE, &own, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return own;
}

ri::mpi::Sharded table(std::int64_t rows, std::int64_t columns, const ri::Options& options) {
  return ri::mpi::eval("x[i,d] := (7919i + 31d) % 1000 / 1000 (i in 0:n, d in 0:m) dtype=float32",
                       {{"n", rows}, {"m", columns}}, options);
}

// The best of some runs, each as long as its slowest rank. Both operands are sharded.
double gauss_sum_seconds(std::int64_t points, const ri::Options& options) {
  const ri::mpi::Sharded x = table(points, 3, options), y = table(points, 3, options);
  const ri::mpi::Sharded b = ri::mpi::eval("b[j] := y[j,0]", {{"y", y}}, options);
  double best = 1e9;
  for (int run = 0; run < runs; ++run) {
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    ri::mpi::eval("a[i] := exp(-sum[d]((x[i,d] - y[j,d])^2)) * b[j]", {{"x", x}, {"y", y}, {"b", b}}, options);
    best = std::min(best, greatest(MPI_Wtime() - start));
  }
  return best;
}

// What a stencil adds to the peak, over the rank's share of its operand and result.
double stencil_memory_ratio(std::int64_t rows, const ri::Options& options) {
  const double before = peak_mebibytes();
  const ri::mpi::Sharded u = table(rows, 4096, options);
  const ri::mpi::Sharded d = ri::mpi::eval("d[i,j] := u[mod(i+1),j] - 2u[i,j] + u[mod(i-1),j]", {{"u", u}}, options);
  const auto elements = static_cast<double>(u.local().size() + d.local().size());
  return greatest((peak_mebibytes() - before) / (elements * sizeof(float) / (1 << 20)));
}

}  // namespace

int main(int argc, char** argv) {
  int provided = 0, rank = 0, size = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  const std::int64_t points = argc > 1 ? std::stoll(argv[1]) : 16384;
  const ri::Options options{.device = ri::mpi::local_device(), .threads = 1};

  gauss_sum_seconds(256, options);
  const double start_up = peak_mebibytes();
  const double seconds = gauss_sum_seconds(points, options);
  const double added = greatest(peak_mebibytes() - start_up);
  const double ratio = stencil_memory_ratio(8192, options);
  if (rank == 0) {
    std::printf("%d ranks: gauss-sum %.2f ms, peak memory %.0f MiB at start-up + %.1f MiB\n", size, seconds * 1e3,
                start_up, added);
    std::printf("a stencil's peak host memory is %.3f times the rank's share\n", ratio);
  }
  MPI_Finalize();
}
