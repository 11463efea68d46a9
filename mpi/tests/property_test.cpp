// Random programs on randomly cut arrays, against one process on the reference device. For a longer run, set
// RICCI_MPI_SEEDS to FIRST:END.
#include <cstdio>

#include "random_program.hpp"

namespace {

using namespace support;

ri::mpi::Arguments split(const RandomProgram& program, ri::Device where) {
  const ri::mpi::Group group = world();
  ri::mpi::Arguments arguments;
  for (const auto& [name, whole, partition, column_major] : program.inputs) {
    ri::Array own = partition ? group.cut_from(whole, *partition).local() : whole;
    own = column_major ? own.transpose().copy().to(where).transpose() : own.copy().to(where);
    partition ? arguments.emplace_back(name, group.sharded(own, *partition, whole.origin()))
              : arguments.emplace_back(name, own);
  }
  return arguments;
}

// The kind of the error, if there is one.
std::string outcome(const std::function<void()>& action) {
  try {
    action();
  } catch (const ri::Error& error) {
    if (error.message().starts_with("the program cannot be split: a serial index")) return "serial";
    return error.message().find("internal") != std::string_view::npos ? error.what()
                                                                      : std::string(to_string(error.kind()));
  }
  return "";
}

// Whether the program ran to its end.
bool check(std::uint64_t seed, ri::Device where) {
  const RandomProgram program = random_program(seed, world().size());
  SCOPED_TRACE("seed " + std::to_string(seed) + "\n" + program.describe());
  const ri::Kernel kernel(program.text, {.outputs = program.outputs});
  ri::Arguments alone;
  for (const RandomProgram::Input& input : program.inputs) alone.emplace_back(input.name, input.whole.copy());
  ri::Results expected;
  std::vector<ri::mpi::Sharded> found;
  const std::string error = outcome([&] { expected = kernel.with({.device = ri::reference()}).run(alone); });
  const std::string split_error =
      outcome([&] { found = ri::mpi::run(kernel.with({.device = where}), split(program, where)); });
  if (split_error == "serial") return false;
  EXPECT_EQ(split_error, error);
  for (std::size_t k = 0; k < found.size() && error.empty(); ++k) {
    EXPECT_TRUE(same(found[k].gather(), expected[k].second)) << program.outputs[k];
  }
  return error.empty();
}

void check_seeds(unsigned first, unsigned end, ri::Device where) {
  if (const char* const seeds = std::getenv("RICCI_MPI_SEEDS")) {
    EXPECT_EQ(std::sscanf(seeds, "%u:%u", &first, &end), 2);  // NOLINT(cert-err34-c)
  }
  unsigned completed = 0;
  for (unsigned seed = first; seed < end; ++seed) completed += check(seed, where) ? 1 : 0;
  EXPECT_GE(completed, (end - first) / 2);
}

TEST(RandomPrograms, AgreeOnTheReferenceDevice) {
  const auto first = static_cast<unsigned>(1000 * world().size());
  check_seeds(first, first + 80, ri::reference());
}

TEST(RandomPrograms, AgreeWhenCutUpAsGreatArraysAre) {
  const auto first = static_cast<unsigned>(1000 * world().size() + 500);
  const SmallBlocks blocks(24);
  check_seeds(first, first + 100, ri::reference());
}

TEST(RandomPrograms, AgreeWhenCompiled) {
  const SmallBlocks blocks;
  const auto first = static_cast<unsigned>(10 * world().size());
  check_seeds(first, first + 8, device());
}

}  // namespace
