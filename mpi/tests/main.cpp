#include <complex>

#include <ricci/reducers.hpp>

#include "support.hpp"

namespace support {

ri::mpi::Group world() { return ri::mpi::Group(MPI_COMM_WORLD); }

ri::Device device() {
  static const ri::Device own = ri::mpi::local_device();
  return own;
}

ri::Array numbers(const ri::Shape& shape, ri::DType type, int seed) {
  const ri::Array array = ri::empty(shape, ri::int64, ri::reference());
  std::int64_t state = seed;
  for (std::int64_t& element : array.span<std::int64_t>()) element = (state = (state * 75 + 74) % 65537) % 7;
  return array.astype(type).to(device());
}

ri::mpi::Sharded shard(const ri::Array& whole, std::size_t axis) {
  const ri::mpi::Group group = world();
  ri::Shape cuts = group.evenly(whole.shape(), axis).cuts;
  if (group.size() > 2) cuts[2] = cuts[1];
  const ri::Array part = ri::mpi::part_of(whole, axis, ri::mpi::share_of(cuts, group.rank()));
  return ri::mpi::from_local(part.to(ri::reference()).copy().to(whole.device()), {static_cast<std::int64_t>(axis)});
}

testing::AssertionResult same(const ri::Array& found, const ri::Array& expected) {
  if (found.dtype() == ri::DType::record) {
    if (found.field_names() != expected.field_names() || found.shape() != expected.shape()) {
      return testing::AssertionFailure() << "found " << found << ", expected " << expected;
    }
    for (const std::string& name : found.field_names()) {
      if (auto result = same(found.field(name), expected.field(name)); !result) return result << " in " << name;
    }
    return testing::AssertionSuccess();
  }
  const auto elements = [](const ri::Array& array) {
    return array.to(ri::reference()).astype(ri::complex128).to_vector<std::complex<double>>();
  };
  const auto close = [](std::complex<double> a, std::complex<double> b) {
    return a == b || std::abs(a - b) <= 1e-13 * std::abs(b);
  };
  if (found.dtype() == expected.dtype() && found.shape() == expected.shape() && found.origin() == expected.origin() &&
      found.axes() == expected.axes() && std::ranges::equal(elements(found), elements(expected), close)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "found " << found << " from " << found.origin() << ", expected " << expected
                                     << " from " << expected.origin();
}

testing::AssertionResult throws(ri::ErrorKind kind, std::string_view fragment, const std::function<void()>& action) {
  try {
    action();
  } catch (const ri::Error& error) {
    if (error.kind() == kind && error.message().find(fragment) != std::string_view::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << error.what();
  }
  return testing::AssertionFailure() << "no error";
}

}  // namespace support

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  GTEST_FLAG_SET(brief, support::world().rank() != 0);
  testing::InitGoogleTest(&argc, argv);
  support::device();
  // It is associative, but does not commute and has no identity that Ricci knows of.
  ri::register_reducer("latest", [](const ri::Value& a, const ri::Value& b) { return ri::where(b != 0, b, a); });
  const int status = RUN_ALL_TESTS();
  MPI_Finalize();
  return status;
}
