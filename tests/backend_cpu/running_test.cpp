// Threads, forks, progress, and sizes that only generated code can get through in a test.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "backend_cpu/compare.hpp"

namespace backend_cpu {
namespace {

using ir::Expr;
using ir::Prim;
using ir::Type;

// The sum over the last axis of a term that reads no memory.
ri::Array sum(const std::vector<std::int64_t>& domain, const std::function<Expr(Builder&)>& term,
              const ri::Options& options = {}) {
  Builder b(ri::cpu(), domain);
  const Expr value = term(b);
  const ir::Monoid plus = primitive_monoid(b.graph, Prim::add, {&value->type, 1}, 1);
  return b.run(ir::Reduce{1, plus, {value}, {b.assign(b.graph.parameter(0, 0, value->type), domain.size() - 1)}},
               options)[0];
}

Expr root_of_index(Builder& b) { return b.graph.prim(Prim::sqrt, {b.graph.cast(b.index[0], Type::float64)}); }

TEST_F(Cpu, ABillionFloat32TermsSumToSixDigits) {
  const auto tenth = [](Builder& b) { return b.graph.real(0.1, Type::float32); };
  EXPECT_NEAR(sum({1'000'000'000}, tenth).item<float>(), 1e8, 100);
  for (const float total : sum({32, 30'000'000}, tenth).to_vector<float>()) EXPECT_NEAR(total, 3e6, 3);
}

TEST_F(Cpu, IndicesPassTwoToThe32) {
  const std::int64_t count = (std::int64_t{1} << 32) + 5;
  const auto high_half = [](Builder& b) { return b.graph.prim(Prim::shr, {b.index[0], b.graph.integer(32)}); };
  EXPECT_EQ(sum({count}, high_half).item<std::int64_t>(), 5);
}

TEST_F(Cpu, ResultsDoNotDependOnThreads) {
  const ri::Array alone = sum({3'000'017}, root_of_index, {.threads = 1});
  for (const int threads : {0, 2, 7}) EXPECT_TRUE(same(sum({3'000'017}, root_of_index, {.threads = threads}), alone));
}

TEST_F(Cpu, ProgressRisesOnTheCallingThreadAndCanStopARun) {
  const std::thread::id caller = std::this_thread::get_id();
  std::vector<double> fractions;
  const auto progress = [&](double fraction) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    fractions.push_back(fraction);
    if (fractions.size() == 3) throw std::logic_error("enough");
  };
  EXPECT_THROW(sum({std::int64_t{1} << 40}, root_of_index, {.progress = progress}), std::logic_error);
  EXPECT_TRUE(std::is_sorted(fractions.begin(), fractions.end()));
  EXPECT_LT(fractions.back(), 1);
}

TEST_F(Cpu, ManyEndlessSumsAreCutIntoTasksThatEnd) {
  const auto root = [](Builder& b) {
    return b.graph.prim(Prim::sqrt, {b.graph.cast(b.graph.add(b.index[0], b.index[1]), Type::float64)});
  };
  const auto stop = [](double fraction) {
    if (fraction > 0) throw std::range_error(std::to_string(fraction));
  };
  try {
    sum({256, std::int64_t{1} << 32}, root, {.threads = 1, .progress = stop});
    ADD_FAILURE() << "the run was not stopped";
  } catch (const std::range_error& first_report) {
    EXPECT_LT(std::stod(first_report.what()), 1e-3);
  }
}

TEST_F(Cpu, AForkedChildCompilesAndRunsWithoutItsParentsWorkers) {
  const ri::Array want = sum({2'000'003}, root_of_index);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    const auto index = [](Builder& b) { return b.index[0]; };
    _exit(same(sum({2'000'003}, root_of_index), want) && sum({1'000'001}, index).item<std::int64_t>() == 500'000'500'000
              ? 0
              : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace backend_cpu
