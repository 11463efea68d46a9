#include "command_line.hpp"

#include <iostream>

#include <CLI/CLI.hpp>

#include <ricci/error.hpp>

namespace ricci::cli {
namespace {

constexpr int failed = 1, wrong_usage = 2;

constexpr const char* values_help = R"(A VALUE is one of:
  a.npy  f.npz:X  -       a file, one of its arrays, or standard input; also .safetensors, .csv, .tsv and .png
  2  2.5  true  1+2im     a scalar
  [[1,2],[3,4]]           an array; [1,2]:float32 sets its type
  rand:3x4:float32:7      random numbers; the type and seed are optional; also randn, zeros and ones

Example:
  ricci eval 'C[i,j] := A[i,k] * B[k,j]' A=a.npy B=rand:4x5 -o c.npy)";

void add_program_options(CLI::App& app, Request& request) {
  app.add_option("program", request.words, "The program, then NAME=VALUE for each argument");
  app.add_option("-f,--file", request.file, "Read the program from a file; - is standard input");
  app.add_option("-o,--output", request.destination,
                 "Save to a file, in the format that its ending names, or to a folder; - is standard output");
  app.add_option("--outputs", request.outputs, "The results, such as m,z; by default the last statement's");
  app.add_option("--origin", request.origins, "An argument's first indices, such as K=-1,0")->allow_extra_args(false);
  app.add_option("--axes", request.axes, "An argument's axis names, such as x=row,col")->allow_extra_args(false);
  app.add_option("--device", request.device, "auto (the default), cpu, cuda[:N] or reference");
  app.add_option("--threads", request.threads, "The most CPU threads to use")->check(CLI::Range(0, 1 << 20));
  app.add_flag("--deterministic", request.deterministic, "Give the same bits on every run in float scatters too");
  app.add_option("--trap", request.trap, "Fail if a result holds such a value, and say where it first appears")
      ->check(CLI::IsMember({"nan", "nonfinite"}));
  app.add_flag("--json", request.json, "Print the results in full, as JSON");
  app.add_flag("--time", request.time, "Report compile time, run time and GB/s on standard error");
  app.footer(values_help);
}

int report_usage(const Tool& tool, const char* message) {
  std::cerr << tool.name << ": " << message << "\nSee `" << tool.name << " --help` and `" << tool.name
            << " COMMAND --help`.\n";
  return wrong_usage;
}

int report(const Error& error) {
  // The library's messages speak of C++.
  constexpr std::pair<std::string_view, std::string_view> wordings[] = {
      {"name its axes with with_axes", "name its axes with --axes"},
      {"a product needs *, and register_reducer makes a reducer", "a product needs *"},
      {", and pass that function as an argument", " with functions that the notation has"}};
  std::string message = error.what();
  for (const auto& [in_cpp, here] : wordings) {
    if (const std::size_t at = message.find(in_cpp); at != std::string::npos) message.replace(at, in_cpp.size(), here);
  }
  std::cerr << message << '\n';
  return failed;
}

}  // namespace

int run_command_line(const Tool& tool, int argc, const char* const* argv) {
  CLI::App app(tool.description, tool.name);
  app.set_version_flag("--version", tool.name + " " RICCI_VERSION);
  app.require_subcommand(0, 1);
  Request request;
  for (const Command& command : tool.commands) {
    CLI::App& subcommand = *app.add_subcommand(command.name, command.description);
    if (command.takes_program) add_program_options(subcommand, request);
    for (const OwnOption& option : command.own) {
      subcommand.add_option(option.name, request.own[option.name], option.description)->required(option.required);
    }
    for (const OwnFlag& flag : command.flags)
      subcommand.add_flag(flag.name, request.flags[flag.name], flag.description);
    subcommand.callback([&] { command.run(request); });
  }

  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) {
      std::cerr << app.help();
      return wrong_usage;
    }
    if (!std::cout.flush()) throw Error(ErrorKind::io, "cannot write to standard output");
    return 0;
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    return report_usage(tool, error.what());
  } catch (const UsageError& error) {
    return report_usage(tool, error.what());
  } catch (const Error& error) {
    return report(error);
  } catch (const std::bad_alloc&) {
    return report(Error(ErrorKind::limit, "out of memory; save large results with -o instead of printing them"));
  }
}

}  // namespace ricci::cli
