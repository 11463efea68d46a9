#include "cli/shell.hpp"

#include <sys/wait.h>
#include <unistd.h>

Shell::Outcome Shell::ricci(const std::string& arguments, const std::string& before) const {
  const std::string binary = "\"$(dirname \"$(readlink /proc/" + std::to_string(getpid()) + "/exe)\")/ricci\"";
  const std::string command = "cd " + folder.path() + " && " + before + ' ' + binary + " >.out 2>.err " + arguments;
  const int status = std::system(command.c_str());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, folder.read(".out"), folder.read(".err")};
}

nlohmann::json Shell::json(const std::string& arguments) const {
  const Outcome outcome = ricci(arguments + " --json");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  return nlohmann::json::parse(outcome.out);
}

testing::AssertionResult Shell::fails(int status, const std::string& arguments,
                                      const std::vector<std::string>& fragments, const std::string& before) const {
  const Outcome outcome = ricci(arguments, before);
  bool as_expected = outcome.status == status && outcome.out.empty();
  for (const std::string& fragment : fragments) as_expected &= outcome.err.find(fragment) != std::string::npos;
  return testing::AssertionResult(as_expected) << "status " << outcome.status << ": " << outcome.out << outcome.err;
}
