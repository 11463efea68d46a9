// ricci-mpi: `ricci eval`, with the arguments that an index runs through split among the ranks.
#include <iostream>
#include <sstream>

#include <fmt/core.h>

#include <ricci/files.hpp>

#include "arguments.hpp"
#include "output.hpp"
#include "transfer.hpp"

namespace ricci::cli {
namespace {

void emit_all(const mpi::Group& group, const Request& request, const Names& names,
              const std::vector<mpi::Sharded>& results) {
  Results printed;
  for (std::size_t k = 0; k < results.size(); ++k) {
    if (request.json || request.destination.empty()) {
      printed.emplace_back(names[k], mpi::gather_on_first(group, results[k]));
    }
    if (request.destination.empty()) continue;
    std::string path;
    group.together([&] { path = group.rank() == 0 ? output_path(request, names[k], results.size()) : ""; });
    mpi::save(group.broadcast(path, 0), results[k]);
  }
  Request to_print = request;
  to_print.destination.clear();
  group.together([&] { group.rank() == 0 ? emit(to_print, printed) : void(); });
}

void eval_command(const Request& typed) {
  const mpi::Group group(MPI_COMM_WORLD);
  Request request = typed;
  if (request.file == "-") throw UsageError("only one rank sees standard input: give -f a file that all can read");
  if (request.device == "auto" || request.device == "cuda") {
    const Device own = mpi::local_device();
    if (request.device == "auto" || !own.is_host()) request.device = to_string(own);
  }
  std::optional<Job> job;
  group.together([&] {
    job = prepare(request);
    if (!is_folder(request, job->kernel.outputs().size()) &&
        (detail::format_named(request.destination) != detail::FileFormat::npy || request.destination == "-"))
      throw UsageError("-o takes a .npy file or a folder");
  });
  const mpi::Arguments arguments = split_arguments(group, *job, typed.own.at("--split"));

  const double start = MPI_Wtime();
  const std::vector<mpi::Sharded> results = mpi::run(job->kernel, arguments);
  if (request.time) {
    std::cerr << fmt::format("run: {:.3f} ms on {} ranks, compiling included; rank 0 ran on {} and sent {} bytes\n",
                             (MPI_Wtime() - start) * 1e3, group.size(), to_string(job->device()), mpi::bytes_sent());
  }
  emit_all(group, request, job->kernel.outputs(), results);
}

}  // namespace
}  // namespace ricci::cli

int main(int argc, char** argv) {
  using namespace ricci::cli;
  // Only this thread calls MPI, but kernels run on others.
  int provided = 0, rank = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  // All ranks would say the same.
  std::stringbuf unheard;
  std::streambuf* const out = std::cout.rdbuf(rank == 0 ? std::cout.rdbuf() : &unheard);
  std::streambuf* const err = std::cerr.rdbuf(rank == 0 ? std::cerr.rdbuf() : &unheard);

  const OwnOption split{"--split", "The index that each rank takes a share of", true};
  const Tool tool{"ricci-mpi",
                  "Runs index notation on several processes. Start it with mpirun.",
                  {{"eval", "Run a program", eval_command, true, {split}}}};
  const int status = run_command_line(tool, argc, argv);
  // Once one rank has exited with an error, mpirun ends the others.
  std::cout.flush();
  MPI_Barrier(MPI_COMM_WORLD);
  std::cout.rdbuf(out);
  std::cerr.rdbuf(err);
  MPI_Finalize();
  return status;
}
