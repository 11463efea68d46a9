// Sharded arrays, their files, and folds over their parts.
#include <unistd.h>

#include <filesystem>

#include <ricci/npy.hpp>

#include "support.hpp"
#include "transfer.hpp"

namespace {

using namespace support;

class Files : public testing::Test {
 protected:
  void SetUp() override {
    folder = world().broadcast(testing::TempDir() + "ricci-mpi-" + std::to_string(getpid()), 0);
    on_one_rank([&] { std::filesystem::create_directories(folder); });
  }
  void TearDown() override {
    MPI_Barrier(MPI_COMM_WORLD);
    on_one_rank([&] { std::filesystem::remove_all(folder); });
  }
  static void on_one_rank(const std::function<void()>& work) {
    const ri::mpi::Group group = world();
    group.together([&] { group.rank() == 0 ? work() : void(); });
  }
  std::string folder;
};

TEST_F(Files, RoundTripAlongEveryAxis) {
  const ri::Array whole = numbers({4, 7, 3}, ri::int16);
  const std::string path = folder + "/a.npy";
  for (const int axis : {0, 1, 2}) {
    ri::mpi::save(path, shard(whole, axis));
    EXPECT_TRUE(same(ri::load(path), whole));
    EXPECT_TRUE(same(ri::mpi::load(path, ri::axis(2 - axis), MPI_COMM_WORLD, device()).gather(), whole));
  }
}

TEST_F(Files, FailuresReachEveryRankAndLeaveNothing) {
  const ri::mpi::Sharded array = shard(numbers({5}));
  EXPECT_TRUE(throws(ri::ErrorKind::io, "a.npy", [&] { ri::mpi::save(folder + "/none/a.npy", array); }));
  EXPECT_TRUE(std::filesystem::is_empty(folder));
  MPI_Barrier(MPI_COMM_WORLD);
  ri::mpi::save(folder + "/a.npy", array);
  const bool last = world().rank() + 1 == world().size();
  EXPECT_TRUE(throws(ri::ErrorKind::io, "b.npy", [&] { ri::mpi::load(folder + (last ? "/b.npy" : "/a.npy")); }));
  EXPECT_TRUE(throws(ri::ErrorKind::shape, "no axis 1", [&] { ri::mpi::load(folder + "/a.npy", ri::axis(1)); }));
}

TEST(Sharded, PartsThatStartAtZeroAreJoinedInRankOrder) {
  const auto rank = static_cast<std::int64_t>(world().rank()), size = static_cast<std::int64_t>(world().size());
  const ri::mpi::Sharded array = ri::mpi::from_local(numbers({rank, 2}));
  EXPECT_EQ(array.shape(), (ri::Shape{size * (size - 1) / 2, 2}));
  EXPECT_EQ(array.local().origin(), (ri::Shape{rank * (rank - 1) / 2, 0}));
  if (size == 1) return;
  EXPECT_TRUE(throws(ri::ErrorKind::shape, "gaps", [&] { ri::mpi::from_local(numbers({2}).with_origin({rank})); }));
}

// It is associative, but does not commute and has no identity that Ricci knows of.
const auto latest = [](const ri::Value& a, const ri::Value& b) { return ri::where(b > 3, b, a); };
const auto digits = [](const std::tuple<ri::Value, ri::Value>& a, const std::tuple<ri::Value, ri::Value>& b) {
  return std::tuple(get<0>(a) * get<1>(b) + get<0>(b), get<1>(a) * get<1>(b));
};

TEST(Folds, ReduceInRankOrderWithInitOnce) {
  const ri::Array whole = numbers({9}, ri::int64), part = shard(whole).local();
  const auto odd = ri::filter([](const ri::Value& x) { return x % 2 == 1; });
  const auto digit = ri::map([](const ri::Value& x) { return std::tuple(x, x * 0 + 10); });
  EXPECT_TRUE(same(ri::mpi::reduce(part, ri::plus, 100, MPI_COMM_WORLD), ri::reduce(whole, ri::plus, 100)));
  EXPECT_TRUE(same(ri::mpi::reduce(part | odd, ri::reducer("mean"), MPI_COMM_WORLD), ri::mean(whole | odd)));
  EXPECT_TRUE(same(ri::mpi::reduce(part, ri::reducer("argmax"), MPI_COMM_WORLD), ri::argmax(whole)));
  EXPECT_TRUE(
      same(get<0>(ri::mpi::reduce(part | digit, digits, MPI_COMM_WORLD)), get<0>(ri::reduce(whole | digit, digits))));
  EXPECT_TRUE(
      throws(ri::ErrorKind::shape, "0 elements", [&] { ri::mpi::reduce(numbers({0}), ri::maximum, MPI_COMM_WORLD); }));
}

TEST(Folds, ScansCarryOnFromTheRanksBefore) {
  const ri::Array whole = numbers({9}, ri::int64), part = shard(whole).local();
  const auto joined = [](const ri::Array& own) { return ri::mpi::from_local(own).gather(); };
  const auto odd = ri::filter([](const ri::Value& x) { return x % 2 == 1; });
  EXPECT_TRUE(same(joined(ri::mpi::scan(part, ri::plus, MPI_COMM_WORLD)), ri::scan(whole, ri::plus)));
  EXPECT_TRUE(same(joined(ri::mpi::scan(part | odd, ri::plus, 7, MPI_COMM_WORLD)), ri::scan(whole | odd, ri::plus, 7)));
  EXPECT_TRUE(
      same(joined(ri::mpi::exclusive_scan(part, latest, 9, MPI_COMM_WORLD)), ri::exclusive_scan(whole, latest, 9)));
}

// It needs 4 GiB, so it runs only with --gtest_also_run_disabled_tests.
TEST(Sharded, DISABLED_MessagesPassTwoGibibytes) {
  const ri::mpi::Group group = world();
  if (group.size() != 2) return;
  const ri::Array bytes = ri::empty({(std::int64_t{1} << 31) + 5}, ri::uint8);
  const std::span<std::uint8_t> all = bytes.span<std::uint8_t>();
  const auto marks = [&] { return std::vector<int>{all.front(), all[std::size_t{1} << 30], all.back()}; };
  all.front() = all[std::size_t{1} << 30] = all.back() = group.rank() == 0 ? 42 : 0;
  const std::vector<ri::mpi::Transfer> one{{1 - group.rank(), bytes}}, none;
  group.rank() == 0 ? exchange(group, one, none) : exchange(group, none, one);
  EXPECT_EQ(marks(), (std::vector{42, 42, 42}));
}

}  // namespace
