// Time and memory on single-threaded ranks. Run it as `mpirun -n 2 bench_mpi_gauss_sum [POINTS]`.
//
// Google Benchmark picks each process's number of runs for itself, which collective calls cannot follow.
#include <algorithm>
#include <cstdio>
#include <fstream>
#include <string>
#include <thread>

#include <ricci/mpi.hpp>

namespace ri = ricci;

namespace {

using Arrays = std::vector<ri::mpi::Sharded>;

constexpr int runs = 15;

// A field of /proc/self/status, such as "VmRSS:".
double status_mebibytes(std::string_view field) {
  std::ifstream status("/proc/self/status");
  double kibibytes = 0;
  for (std::string word; status >> word && word != field;) {
  }
  status >> kibibytes;
  return kibibytes / 1024;
}

double greatest(double own) {
  MPI_Allreduce(MPI_IN_PLACE, &own, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return own;
}

ri::mpi::Sharded table(std::int64_t rows, std::int64_t columns, const ri::Options& options) {
  return ri::mpi::eval("x[i,d] := (7919i + 31d) % 1000 / 1000 (i in 0:n, d in 0:m) dtype=float32",
                       {{"n", rows}, {"m", columns}}, options);
}

// Every operand is sharded.
struct GaussSum {
  GaussSum(std::int64_t targets, std::int64_t sources, const ri::Options& given)
      : options(given),
        x(table(targets, 3, options)),
        y(table(sources, 3, options)),
        b(ri::mpi::eval("b[j] := y[j,0]", {{"y", y}}, options)) {}

  ri::mpi::Sharded operator()() const {
    return ri::mpi::eval("a[i] := exp(-sum[d]((x[i,d] - y[j,d])^2)) * b[j]", {{"x", x}, {"y", y}, {"b", b}}, options);
  }

  ri::Options options;
  ri::mpi::Sharded x, y, b;
};

// The same operands, whole, with each rank on its own.
GaussSum on_one_rank(GaussSum sum) {
  for (ri::mpi::Sharded* array : {&sum.x, &sum.y, &sum.b})
    *array = ri::mpi::from_local(array->gather(), {}, MPI_COMM_SELF);
  return sum;
}

// As long as the slowest rank takes. One that has no work sleeps, since MPI would spin and slow its neighbour.
double seconds_for(const GaussSum& sum, bool takes_part) {
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  if (takes_part) sum();
  const double seconds = MPI_Wtime() - start;
  MPI_Request all_finished = MPI_REQUEST_NULL;
  MPI_Ibarrier(MPI_COMM_WORLD, &all_finished);
  for (int finished = 0; finished == 0; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    MPI_Test(&all_finished, &finished, MPI_STATUS_IGNORE);
  }
  return greatest(seconds);
}

// What `work` adds to the peak, over the rank's share of the arrays that it gives. Those are added to `kept`, so that
// no later work can take their memory.
double memory_ratio(const std::function<Arrays()>& work, Arrays& kept) {
  const double before = status_mebibytes("VmRSS:");
  double share = 0;
  for (const ri::mpi::Sharded& array : work()) {
    share += static_cast<double>(array.local().size()) * sizeof(float) / (1 << 20);
    kept.push_back(array);
  }
  return greatest((status_mebibytes("VmHWM:") - before) / share);
}

Arrays stencil(const ri::Options& options) {
  const ri::mpi::Sharded u = table(8192, 4096, options);
  return {u, ri::mpi::eval("d[i,j] := u[mod(i+1),j] - 2u[i,j] + u[mod(i-1),j]", {{"u", u}}, options)};
}

Arrays ring(const ri::Options& options) {
  const GaussSum sum(64, 1 << 24, options);
  return {sum.x, sum.y, sum.b, sum()};
}

}  // namespace

int main(int argc, char** argv) {
  int provided = 0, rank = 0, size = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  const std::int64_t points = argc > 1 ? std::stoll(argv[1]) : 16384;
  const ri::Options options{.device = ri::cpu(), .threads = 1};

  // The best of some runs. They alternate, so that a slow spell of the machine falls on both.
  const GaussSum shared(points, points, options), alone = on_one_rank(shared);
  double on_one = 1e9, on_all = 1e9, side_by_side = 1e9;
  for (int run = 0; run < runs; ++run) {
    on_one = std::min(on_one, seconds_for(alone, rank == 0));
    on_all = std::min(on_all, seconds_for(shared, true));
    side_by_side = std::min(side_by_side, seconds_for(alone, true));
  }
  const double start_up = status_mebibytes("VmRSS:");
  Arrays kept;
  const double of_stencil = memory_ratio([&] { return stencil(options); }, kept);
  const double of_ring = memory_ratio([&] { return ring(options); }, kept);
  if (rank == 0) {
    std::printf("gauss-sum: %.1f ms on one rank, %.1f ms on %d, which is %.2f times as fast\n", on_one * 1e3,
                on_all * 1e3, size, on_one / on_all);
    std::printf("ranks that never communicate reach %.2f on this machine\n", size * on_one / side_by_side);
    std::printf("peak memory beyond %.0f MiB at start-up, over the rank's share: stencil %.3f, gauss-sum %.3f\n",
                start_up, of_stencil, of_ring);
  }
  MPI_Finalize();
}
