// One .npy file, read and written by all ranks.
#include <sys/resource.h>

#include <filesystem>
#include <fstream>

#include <ricci/files.hpp>
#include <ricci/record.hpp>

#include "support.hpp"
#include "support/files.hpp"

namespace {

using namespace support;

class Files : public testing::Test {
 protected:
  void SetUp() override {
    on_one_rank([&] { owner.emplace(); });
    folder = world().broadcast(owner ? owner->path() : "", 0);
  }
  void TearDown() override { MPI_Barrier(MPI_COMM_WORLD); }

  static void on_one_rank(const std::function<void()>& work) {
    const ri::mpi::Group group = world();
    group.together([&] { group.rank() == 0 ? work() : void(); });
  }
  static bool is_last_rank() { return world().rank() + 1 == world().size(); }

  static void round_trip(const ri::Array& whole, const std::string& path) {
    for (std::size_t axis = 0; axis < whole.rank(); ++axis) {
      ri::mpi::save(path, shard(whole, axis));
      EXPECT_TRUE(same(ri::load(path), whole));
      EXPECT_TRUE(same(ri::mpi::load(path, ri::axis(axis), MPI_COMM_WORLD, device()).gather(), whole));
    }
  }

  std::optional<TemporaryFolder> owner;
  std::string folder;
};

TEST_F(Files, RoundTripAlongEveryAxis) {
  round_trip(numbers({4, 7, 3}, ri::int16), folder + "/a.npy");
  round_trip(numbers({0, 2}, ri::complex128), folder + "/a.npy");
}

TEST_F(Files, LabelsComeBack) {
  const std::vector<std::string> names{"row", ""};
  ri::mpi::save(folder + "/a.npy", shard(numbers({5, 3}), 0).with_origin({-2, 7}).with_axes(names));
  for (const ri::Array& back : {ri::load(folder + "/a.npy"), ri::mpi::load(folder + "/a.npy", ri::axis(1)).gather()}) {
    EXPECT_EQ(back.origin(), (ri::Shape{-2, 7}));
    EXPECT_EQ(back.axes(), names);
  }
}

TEST_F(Files, ManyShortRowsFillSeveralChunks) { round_trip(numbers({70001, 4}), folder + "/a.npy"); }

TEST_F(Files, Records) {
  round_trip(ri::from_fields({{"id", numbers({300, 2}, ri::int16)}, {"pos", numbers({300, 2, 3}, ri::float64, 1)}}),
             folder + "/a.npy");
}

TEST_F(Files, FortranOrderAndBigEndian) {
  const std::string path = folder + "/a.npy", copy = folder + "/b.npy";
  on_one_rank([&] {
    std::string bytes("\x93NUMPY\1\0\x76\0", 10);
    bytes += "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3, 5), }";
    bytes.resize(127, ' ');
    bytes += '\n';
    for (char k = 0; k < 30; ++k) bytes += {1, k};
    std::ofstream(path) << bytes;
  });
  for (const int axis : {0, 1, 2}) {
    const ri::mpi::Sharded array = ri::mpi::load(path, ri::axis(axis), MPI_COMM_WORLD, device());
    EXPECT_EQ(array.gather().row(1).row(2).row(4).item<int>(), 256 + 29);
    ri::mpi::save(copy, array);
    EXPECT_TRUE(same(ri::load(copy), ri::load(path)));
  }
}

TEST_F(Files, AnyPathWillDo) {
  const std::string deep = folder + "/nfs:" + std::string(240, 'd');
  on_one_rank([&] { std::filesystem::create_directory(deep); });
  round_trip(numbers({5}), deep + "/" + std::string(250, 'f'));
  round_trip(numbers({5}), deep + "/f");
}

TEST_F(Files, DevicesAreWrittenInPlace) {
  ri::mpi::save("/dev/null", shard(numbers({5})));
  EXPECT_TRUE(throws(ri::ErrorKind::io, "/dev/full", [&] { ri::mpi::save("/dev/full", shard(numbers({5}))); }));
}

TEST_F(Files, AFailedSaveLeavesNothing) {
  const ri::mpi::Sharded array = shard(numbers({500}));
  EXPECT_TRUE(throws(ri::ErrorKind::io, "a.npy", [&] { ri::mpi::save(folder + "/none/a.npy", array); }));
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit capped{is_last_rank() ? 1000 : before.rlim_cur, before.rlim_max};
  setrlimit(RLIMIT_FSIZE, &capped);
  const auto refused = throws(ri::ErrorKind::io, "limit is 1000", [&] { ri::mpi::save(folder + "/a.npy", array); });
  setrlimit(RLIMIT_FSIZE, &before);
  EXPECT_TRUE(refused);
  EXPECT_TRUE(std::filesystem::is_empty(folder));
}

TEST_F(Files, AFailedLoadReachesEveryRank) {
  const std::string path = folder + "/a.npy";
  ri::mpi::save(path, shard(numbers({5})));
  EXPECT_TRUE(throws(ri::ErrorKind::io, "b.npy", [&] { ri::mpi::load(is_last_rank() ? folder + "/b.npy" : path); }));
  EXPECT_TRUE(throws(ri::ErrorKind::shape, "no axis 1", [&] { ri::mpi::load(path, ri::axis(1)); }));
  on_one_rank([&] { std::filesystem::resize_file(path, std::filesystem::file_size(path) - 1); });
  EXPECT_TRUE(throws(ri::ErrorKind::io, "a.npy", [&] { ri::mpi::load(path); }));
}

}  // namespace
