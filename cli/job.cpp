#include "job.hpp"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <fstream>
#include <iostream>

#include <fmt/core.h>

#include <ricci/cache.hpp>
#include <ricci/error.hpp>
#include <ricci/files.hpp>

#include "output.hpp"
#include "values.hpp"

namespace ricci::cli {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

std::string read_program(const std::string& path) {
  // Far past the limit on a program, which Kernel enforces; this one only stops an endless input.
  constexpr std::size_t most_bytes = 64 << 20;
  std::ifstream file(path == "-" ? "/dev/stdin" : path, std::ios::binary);
  std::string text;
  for (char block[1 << 16]; file && text.size() < most_bytes;) {
    file.read(block, sizeof(block));
    text.append(block, static_cast<std::size_t>(file.gcount()));
  }
  if (!file && !file.eof()) {
    throw Error(ErrorKind::io, fmt::format("cannot read the program '{}': {}", path, std::strerror(errno)));
  }
  return text;
}

std::pair<std::string, std::string> name_and_value(const std::string& word) {
  const std::size_t sign = word.find('=');
  if (sign == 0 || sign == std::string::npos || sign + 1 == word.size()) {
    throw UsageError(fmt::format("'{}' is not NAME=VALUE; if it is part of the program, put that in quotes", word));
  }
  return {word.substr(0, sign), word.substr(sign + 1)};
}

std::vector<Binding> read_bindings(const Request& request, std::span<const std::string> words) {
  std::vector<Binding> bindings;
  for (const std::string& word : words) {
    auto [name, value] = name_and_value(word);
    if (std::ranges::count(bindings, name, &Binding::name) != 0) throw UsageError("'" + name + "' is given twice");
    bindings.push_back({std::move(name), std::move(value)});
  }
  const auto named = [&](const std::string& name, std::string_view option) -> Binding& {
    const auto found = std::ranges::find(bindings, name, &Binding::name);
    if (found == bindings.end()) throw UsageError(fmt::format("{} names '{}', which is not an argument", option, name));
    return *found;
  };
  for (const std::string& word : request.origins) {
    const auto [name, value] = name_and_value(word);
    named(name, "--origin").origin = parse_integers(value, ',', "--origin " + word);
  }
  for (const std::string& word : request.axes) {
    const auto [name, value] = name_and_value(word);
    named(name, "--axes").axes = split(value, ',');
  }
  return bindings;
}

Device read_device(const std::string& name) {
  try {
    return parse_device(name);
  } catch (const Error& error) {
    throw UsageError(std::string(error.message()));
  }
}

bool progress_is_shown = false;

void show_progress(double fraction) {
  static const Clock::time_point start = Clock::now();
  if (seconds_since(start) < 0.5) return;
  progress_is_shown = true;
  std::cerr << fmt::format("\rrunning: {:3.0f}%", 100 * fraction) << std::flush;
}

struct ProgressEraser {
  ~ProgressEraser() {
    if (std::exchange(progress_is_shown, false)) std::cerr << "\r\033[K" << std::flush;
  }
};

}  // namespace

Array Binding::label(Array array) const {
  try {
    if (origin) array = array.with_origin(*origin);
    if (axes) array = array.with_axes(*axes);
  } catch (const Error& error) {
    throw Error(error.kind(), fmt::format("argument {}: {}", name, error.message()));
  }
  return array;
}

Argument Job::argument(std::size_t position, Device where) const {
  const Binding& binding = bindings[position];
  const Argument value = parse_value(binding.value, where, position);
  if (value.array() == nullptr && (binding.origin || binding.axes)) {
    throw UsageError(fmt::format("'{}' is a scalar, which has no origin or axes", binding.name));
  }
  if (value.array() == nullptr) return value;
  // A table of one column is a vector, whatever its header, unless the program names that.
  const std::vector<std::string> fields = value.array()->field_names();
  const detail::FileFormat format = detail::format_named(binding.value);
  const bool is_table = format == detail::FileFormat::csv || format == detail::FileFormat::tsv ||
                        binding.value.ends_with(".txt") || binding.value == "-";
  const bool is_column = is_table && fields.size() == 1 && kernel.text().find('.' + fields[0]) == std::string::npos;
  return binding.label(is_column ? value.array()->field(fields[0]) : *value.array());
}

Arguments Job::arguments(Device where) const {
  Arguments all;
  for (const Binding& binding : bindings) all.emplace_back(binding.name, argument(all.size(), where));
  return all;
}

Job prepare(const Request& request) {
  const bool inline_text = request.file.empty();
  if (inline_text && request.words.empty()) throw UsageError("give a program in quotes, or a file with -f");
  std::vector<Binding> bindings = read_bindings(request, std::span(request.words).subspan(inline_text ? 1 : 0));
  // Before the run, whose result would otherwise be lost.
  const std::string& results = request.own.contains("--wrt") ? request.own.at("--wrt") : request.outputs;
  check_destination(request, std::max<std::size_t>(split(results, ',').size(), 1));
  const auto is_standard_input = [](const Binding& binding) {
    return binding.value == "-" || binding.value.starts_with("-:");
  };
  if (std::ranges::count_if(bindings, is_standard_input) + (request.file == "-" ? 1 : 0) > 1)
    throw UsageError("standard input can be read only once: give - for one argument at most");

  Options options{.device = read_device(request.device), .threads = request.threads};
  options.deterministic = request.deterministic;
  if (!request.trap.empty()) options.trap = request.trap == "nan" ? Trap::nan : Trap::nonfinite;
  if (isatty(STDERR_FILENO) != 0) options.progress = show_progress;
  const Kernel kernel(inline_text ? request.words[0] : read_program(request.file),
                      {.outputs = split(request.outputs, ',')});
  for (const Binding& binding : bindings) {
    constexpr std::string_view option_names[] = {"device", "threads", "deterministic", "outputs", "wrt", "trap"};
    if (std::ranges::count(option_names, binding.name) != 0 && kernel.text().find(binding.name) == std::string::npos)
      throw UsageError(fmt::format("{0} is an option, not an argument: write --{0}", binding.name));
  }
  return {kernel.with(std::move(options)), std::move(bindings)};
}

Results run_timed(const Request& request, Device device, std::int64_t bytes, bool repeatable,
                  const std::function<Results()>& work) {
  constexpr double repeat_for_seconds = 0.1;
  constexpr int most_runs = 20;
  Results results;
  const auto run_once = [&] {
    const ProgressEraser eraser;
    results.clear();
    const Clock::time_point start = Clock::now();
    results = work();
    synchronize(device);
    return seconds_since(start);
  };

  synchronize(device);
  const CacheCounters before = cache_counters();
  const double first = run_once();
  if (!request.time) return results;

  const CacheCounters after = cache_counters();
  const double compiling = after.compile_seconds - before.compile_seconds;
  double best = first - compiling, spent = best;
  int runs = 1;
  for (; repeatable && spent < repeat_for_seconds && runs < most_runs; ++runs) {
    const double seconds = run_once();
    best = std::min(best, seconds);
    spent += seconds;
  }
  std::cerr << fmt::format("compile: {:.3f} ms ({} kernels compiled, {} from disk)\n", compiling * 1e3,
                           after.compiled - before.compiled, after.loaded_from_disk - before.loaded_from_disk)
            << fmt::format("run: {:.3f} ms on {} (best of {}), {:.2f} GB/s\n", best * 1e3, to_string(device), runs,
                           static_cast<double>(bytes) / best / 1e9);
  return results;
}

}  // namespace ricci::cli
