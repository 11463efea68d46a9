#include <iostream>

#include <fmt/core.h>

#include <ricci/cache.hpp>

#include "job.hpp"
#include "output.hpp"

namespace ricci::cli {
namespace {

void eval_command(const Request& request) {
  const Job job = prepare(request);
  const Arguments arguments = job.arguments(job.device());
  const std::int64_t bytes = request.time ? job.kernel.bytes_moved(arguments) : 0;
  const bool repeatable = job.kernel.updated().empty();
  emit(request, run_timed(request, job.device(), bytes, repeatable, [&] { return job.kernel.run(arguments); }));
}

/// The arguments stay on the host, so that no GPU is needed.
void explain_command(const Request& request) {
  const Job job = prepare(request);
  std::cout << job.kernel.explain(job.arguments(job.device().is_host() ? job.device() : cpu()));
}

void doctor_command(const Request&) { std::cout << doctor(); }

void cache_command(const Request& request) {
  const std::string& action = request.own.at("action");
  if (action != "info" && action != "clear") throw UsageError("cache takes info or clear, not '" + action + "'");
  if (action == "clear") clear_cache();
  const CacheInfo info = cache_info();
  std::cout << fmt::format("directory: {}\nkernels: {}\nbytes: {}\nlimit: {} MiB\n", info.directory, info.kernels,
                           info.bytes, info.byte_limit >> 20);
  if (!info.problem.empty()) std::cout << "not saving kernels: " << info.problem << '\n';
}

}  // namespace
}  // namespace ricci::cli

int main(int argc, char** argv) {
  using namespace ricci::cli;
  const Tool tool{
      "ricci",
      "Runs index notation on the CPU or an NVIDIA GPU.",
      {
          {"eval", "Run a program", eval_command, true},
          {"explain", "Show a program's ranges, schedules and generated code", explain_command, true},
          {"doctor", "Show what was found on this machine, and how to mend what was not", doctor_command},
          {"cache", "Show or empty the kernel cache", cache_command, false, {{"action", "info or clear", true}}},
      }};
  return run_command_line(tool, argc, argv);
}
