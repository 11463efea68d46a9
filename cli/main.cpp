#include <iostream>

#include <fmt/core.h>

#include <ricci/cache.hpp>
#include <ricci/profile.hpp>

#include "job.hpp"
#include "output.hpp"
#include "values.hpp"

namespace ricci::cli {
namespace {

void eval_command(const Request& request) {
  const Job job = prepare(request);
  const Arguments arguments = job.arguments(job.device());
  const std::int64_t bytes = request.time ? job.kernel.bytes_moved(arguments) : 0;
  const bool repeatable = job.kernel.updated().empty();
  emit(request, run_timed(request, job.device(), bytes, repeatable, [&] { return job.kernel.run(arguments); }));
}

/// The backward program and its arguments. With no cotangent, every element of the result has the weight 1.
std::pair<Kernel, Arguments> backward(const Request& request, const Job& job, Device where) {
  if (job.kernel.outputs().size() != 1) throw UsageError("a gradient is of one result: name only one with --outputs");
  const Kernel kernel = job.kernel.vjp_kernel(split(request.own.at("--wrt"), ','));
  Arguments arguments = job.arguments(where);
  const std::string& cotangent = request.own.at("--cotangent");
  arguments.emplace_back(kernel.inputs().back(),
                         cotangent.empty() ? Argument(1.0) : parse_value(cotangent, where, arguments.size()));
  return {kernel, std::move(arguments)};
}

void grad_command(const Request& request) {
  const Job job = prepare(request);
  const auto [kernel, arguments] = backward(request, job, job.device());
  const std::int64_t bytes = request.time ? kernel.bytes_moved(arguments) : 0;
  const auto run = [&kernel = kernel, &arguments = arguments] { return kernel.run(arguments); };
  emit(request, run_timed(request, job.device(), bytes, true, run));
}

/// A first run pays for fresh memory, so it is left out unless the program updates an argument.
void profile_command(const Request& request) {
  const Job job = prepare(request);
  const auto [kernel, arguments] = request.own.at("--wrt").empty() ? std::pair(job.kernel, job.arguments(job.device()))
                                                                   : backward(request, job, job.device());
  if (kernel.updated().empty()) kernel.run(arguments);
  Profiler profiler;
  const Results results = kernel.run(arguments);
  (request.json || request.destination.starts_with('-') ? std::cerr : std::cout) << to_string(profiler.stop());
  if (request.json || !request.destination.empty()) emit(request, results);
}

/// The arguments stay on the host, so that no GPU is needed.
void explain_command(const Request& request) {
  const Job job = prepare(request);
  const Device host = job.device().is_host() ? job.device() : cpu();
  const auto [kernel, arguments] =
      request.own.at("--wrt").empty() ? std::pair(job.kernel, job.arguments(host)) : backward(request, job, host);
  std::cout << kernel.explain(arguments, {.ir = request.flags.at("--ir"), .code = request.flags.at("--code")});
}

void info_command(const Request& request) { print_info(request.own.at("file")); }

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
  const OwnOption cotangent{"--cotangent",
                            "The weight of each element of the result, written as an argument is; 1 by default"};
  const Tool tool{
      "ricci",
      "Runs index notation on the CPU or an NVIDIA GPU.",
      {
          {"eval", "Run a program", eval_command, true},
          {"grad",
           "Give the gradients of a program's result",
           grad_command,
           true,
           {{"--wrt", "The arguments to differentiate by, such as x,w", true}, cotangent}},
          {"explain",
           "Show the kernels that a program becomes",
           explain_command,
           true,
           {{"--wrt", "Show the backward program for these arguments instead"}, cotangent},
           {{"--ir", "Also list the IR"}, {"--code", "Also list the generated code"}}},
          {"profile",
           "Run a program, and show each kernel's time and rates",
           profile_command,
           true,
           {{"--wrt", "Profile the backward program for these arguments instead"}, cotangent}},
          {"info",
           "List the arrays in a file",
           info_command,
           false,
           {{"file", "Any file that an argument may name", true}}},
          {"doctor", "Show what was found on this machine, and how to mend what was not", doctor_command},
          {"cache", "Show or empty the kernel cache", cache_command, false, {{"action", "info or clear", true}}},
      }};
  return run_command_line(tool, argc, argv);
}
