// Sharded arrays, the messages between them, and folds over their parts.
#include <numeric>

#include <ricci/record.hpp>

#include "ir/program.hpp"
#include "support.hpp"
#include "transfer.hpp"

namespace {

using namespace support;

TEST(Sharded, RanksHaveTheGpuWhenItIsAskedFor) {
  const char* const asked = std::getenv("RICCI_TEST_DEVICES");
  if (asked == nullptr || std::string_view(asked) != "cuda") GTEST_SKIP() << "RICCI_TEST_DEVICES is not cuda";
  EXPECT_FALSE(shard(numbers({5})).device().is_host());
}

TEST(Sharded, PartsThatStartAtZeroAreJoinedInRankOrder) {
  const auto rank = static_cast<std::int64_t>(world().rank()), size = static_cast<std::int64_t>(world().size());
  const ri::mpi::Sharded array = ri::mpi::from_local(numbers({rank, 2}));
  EXPECT_EQ(array.shape(), (ri::Shape{size * (size - 1) / 2, 2}));
  EXPECT_EQ(array.local().origin(), (ri::Shape{rank * (rank - 1) / 2, 0}));
  if (size == 1) return;
  EXPECT_TRUE(throws(ri::ErrorKind::shape, "gaps", [&] { ri::mpi::from_local(numbers({2}).with_origin({rank})); }));
}

TEST(Sharded, InterleavedRecords) {
  struct Body {
    float mass;
    double place;
  };
  const auto type = ri::record<Body>(ri::field("mass", &Body::mass), ri::field("place", &Body::place));
  std::vector<Body> own(world().rank() % 2 == 0 ? 2 : 0, {2, static_cast<double>(world().rank())});
  const ri::mpi::Sharded bodies = ri::mpi::from_local(ri::view(own, type));
  ri::mpi::eval("N[i].place += N[mod(i+1)].mass", {{"N", bodies}});
  const std::vector<Body> all = bodies.gather().to_vector<Body>();
  EXPECT_EQ(all.size(), (world().size() + 1) / 2 * 2);
  for (std::size_t k = 0; k < all.size(); ++k) EXPECT_EQ(all[k].place, k - k % 2 + 2);
  EXPECT_TRUE(same(bodies.field("mass").gather(), ri::full<float>({all.size()}, 2)));
}

TEST(Sharded, CommunicatorsWorkApart) {
  const int half = static_cast<int>(world().rank() % 2);
  MPI_Comm communicator = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, half, 0, &communicator);
  const ri::mpi::Sharded x = ri::mpi::from_local(ri::full<double>({2}, half + 1), ri::axis(0), communicator);
  EXPECT_EQ(ri::mpi::eval("(max) s := x[i]", {{"x", x}}).gather().item<double>(), half + 1);
  MPI_Comm_free(&communicator);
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

TEST(Messages, ChunksOfAnyArrayFitAnInt) {
  for (const ri::Shape& shape : {ri::Shape{5'000'000'001}, ri::Shape{3, 1'000'000'007}, ri::Shape{700'001, 2, 999}}) {
    std::int64_t filled = 0;
    for (const ri::mpi::Box& chunk : ri::mpi::chunks_of(shape, 8, 1 << 30)) {
      std::int64_t start = 0;
      for (std::size_t axis = 0; axis < shape.size(); ++axis) start = start * shape[axis] + chunk.first[axis];
      EXPECT_EQ(start, filled);
      EXPECT_LE(ri::ir::volume(chunk.extent) * 8, 1 << 30);
      filled += ri::ir::volume(chunk.extent);
    }
    EXPECT_EQ(filled, ri::ir::volume(shape));
  }
}

// RICCI_MPI_MESSAGE_BYTES=2200000000 makes it pass 2^31 bytes.
TEST(Messages, ALongOneArrivesWhole) {
  const ri::mpi::Group group = world();
  if (group.size() == 1) GTEST_SKIP() << "it takes two ranks";
  const char* const setting = std::getenv("RICCI_MPI_MESSAGE_BYTES");
  const ri::Array words = ri::zeros<std::int64_t>({(setting != nullptr ? std::stoll(setting) : 5'000'008) / 8});
  const std::span<std::int64_t> all = words.span<std::int64_t>();
  if (group.rank() == 0) std::iota(all.begin(), all.end(), 1);
  const ri::Array placed = words.to(device());
  const std::vector<ri::mpi::Transfer> one{{group.rank() == 0 ? 1U : 0U, placed}}, none;
  exchange(group, group.rank() == 0 ? one : none, group.rank() == 1 ? one : none);
  if (group.rank() != 1) return;
  words.copy_from(placed);
  EXPECT_EQ(all.front(), 1);
  EXPECT_TRUE(std::ranges::adjacent_find(all, [](std::int64_t a, std::int64_t b) { return b != a + 1; }) == all.end());
}

TEST(Messages, StridedOnesPassThroughABuffer) {
  const ri::Array whole = numbers({3, 300'001});
  EXPECT_TRUE(same(shard(whole, 1).gather(), whole));
}

}  // namespace
