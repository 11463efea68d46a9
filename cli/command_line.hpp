// Reads the command line, runs one command and turns its failure into an exit status.
#pragma once

#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace ricci::cli {

/// The command was typed wrongly, as opposed to having failed.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// What was typed after the command's name.
struct Request {
  /// The program, unless there is a `file`, and then NAME=VALUE for each argument.
  std::vector<std::string> words;
  std::string file;
  std::vector<std::string> origins, axes;
  std::string outputs;
  std::string device = "auto";
  std::string destination;
  std::string trap;
  int threads = 0;
  bool deterministic = false;
  bool json = false;
  bool time = false;
  /// The value of each of the command's own options, by its name; empty if it was not given.
  std::map<std::string, std::string> own;
  /// Whether each of its own flags was given.
  std::map<std::string, bool> flags;
};

/// One that has a value. A name with no dashes is positional.
struct OwnOption {
  std::string name, description;
  bool required = false;
};

struct OwnFlag {
  std::string name, description;
};

struct Command {
  std::string name, description;
  std::function<void(const Request&)> run;
  /// Whether it takes a program and the options that go with one.
  bool takes_program = false;
  std::vector<OwnOption> own{};
  std::vector<OwnFlag> flags{};
};

struct Tool {
  std::string name, description;
  std::vector<Command> commands;
};

/// Gives 0, 1 after an error or 2 after wrong usage.
int run_command_line(const Tool& tool, int argc, const char* const* argv);

}  // namespace ricci::cli
