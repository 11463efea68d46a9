// The heat equation on a periodic grid whose rows are split among the ranks: mpirun -n 4 example_mpi_heat
#include <cmath>
#include <cstdio>
#include <numbers>

#include <ricci/mpi.hpp>

namespace ri = ricci;

namespace {

constexpr int side = 128, steps = 20;
constexpr double rate = 0.2;

// Starts from one wave, which keeps its shape and fades by a known factor. Gives the greatest error.
double simulate() {
  ri::mpi::Sharded u = ri::mpi::eval("u[i,j] := sin(2pi * i / n) * cos(2pi * j / n) (i in 0:n, j in 0:n)",
                                     {{"n", side}}, {.device = ri::mpi::local_device()});
  const ri::mpi::Sharded start = u;
  for (int step = 0; step < steps; ++step) {
    u = ri::mpi::eval(
        "v[i,j] := u[i,j] + rate * (u[mod(i-1),j] + u[mod(i+1),j] + u[i,mod(j-1)] + u[i,mod(j+1)] - 4u[i,j])",
        {{"u", u}, {"rate", rate}});
  }
  const double faded = std::pow(1 - 4 * rate * (1 - std::cos(2 * std::numbers::pi / side)), steps);
  return ri::mpi::eval("(max) e := abs(u[i,j] - faded * start[i,j])", {{"u", u}, {"start", start}, {"faded", faded}})
      .gather()
      .item<double>();
}

}  // namespace

int main(int argc, char** argv) {
  int provided = 0, rank = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const double error = simulate();
  if (rank == 0) std::printf("after %d steps the greatest error is %.1e\n", steps, error);
  MPI_Finalize();
  return error < 1e-12 ? 0 : 1;
}
