#include <ricci/dlpack.hpp>

#include <ricci/create.hpp>

#include "io/dlpack_abi.hpp"
#include "support/devices.hpp"

namespace {

namespace dl = ri::dlpack;

/// Another library's tensor of the ints 1 to 6, after two that are skipped.
struct Producer {
  int data[8] = {-1, -1, 1, 2, 3, 4, 5, 6};
  std::int64_t shape[2] = {2, 3};
  int deletions = 0;
  dl::Versioned managed{
      .context = &deletions,
      .deleter = [](dl::Versioned* self) { ++*static_cast<int*>(self->context); },
      .flags = dl::read_only_flag,
      .tensor = {data, dl::DeviceType::cpu, 0, 2, {dl::TypeCode::signed_, 32}, shape, nullptr, 2 * sizeof(int)}};

  ri::Array take() { return ri::from_dlpack(reinterpret_cast<DLManagedTensorVersioned*>(&managed)); }
};

DEVICE_SUITE(DlpackOnDevice);

TEST_P(DlpackOnDevice, ATensorKeepsItsStridedArrayAlive) {
  const auto made = [] { return ri::array<float>({2, 2}, {1, 2, 3, 4}, device()).transpose().slice(0, 1, -1, -1); };
  const std::vector<float> expected = {2, 4, 1, 3};
  DLManagedTensorVersioned* const tensor = ri::to_dlpack(made());
  EXPECT_EQ(ri::from_dlpack(tensor).to_vector<float>(), expected);
  DLManagedTensor* const legacy = ri::to_legacy_dlpack(made(), {.stream = ri::Stream(nullptr)});
  const ri::Array back = ri::from_dlpack(legacy);
  EXPECT_EQ(back.strides(), (ri::Shape{-1, 2}));
  EXPECT_EQ(back.device().is_host(), device().is_host());
  EXPECT_EQ(back.to_vector<float>(), expected);
}

TEST_P(DlpackOnDevice, AnEmptyTensorHasNoAddress) {
  DLManagedTensorVersioned* const tensor = ri::to_dlpack(ri::empty({0, 3}, ri::float32, device()));
  EXPECT_EQ(reinterpret_cast<dl::Versioned*>(tensor)->tensor.data, nullptr);
  EXPECT_EQ(ri::from_dlpack(tensor).copy().shape(), (ri::Shape{0, 3}));
}

TEST(Dlpack, EveryTypeKeepsItsAddress) {
  for (int code = 0; code != static_cast<int>(ri::DType::record); ++code) {
    const ri::Array array = ri::empty({3}, static_cast<ri::DType>(code)), back = ri::from_dlpack(ri::to_dlpack(array));
    EXPECT_EQ(back.dtype(), array.dtype());
    EXPECT_EQ(back.data(), array.data());
  }
}

TEST(Dlpack, HonoursOffsetNullStridesAndReadOnly) {
  Producer producer;
  {
    const ri::Array row = producer.take().row(1);
    EXPECT_EQ(row.to_vector<int>(), (std::vector<int>{4, 5, 6}));
    EXPECT_TRUE(ri::from_dlpack(ri::to_dlpack(row)).read_only());
    EXPECT_ERROR(type, ri::to_legacy_dlpack(row), "read-only");
    EXPECT_EQ(producer.deletions, 0);
  }
  EXPECT_EQ(producer.deletions, 1);
}

TEST(Dlpack, ReadsCuPysNegativeStrides) {
  Producer producer;
  const std::int64_t strides[] = {3, (1LL << 62) - 1};
  producer.managed.tensor.strides = strides;
  producer.managed.tensor.byte_offset = 4 * sizeof(int);
  EXPECT_EQ(producer.take().to_vector<int>(), (std::vector<int>{3, 2, 1, 6, 5, 4}));
}

TEST(Dlpack, ARefusedTensorIsStillDeleted) {
  Producer newer, vectors, elsewhere;
  newer.managed.major = 2;
  vectors.managed.tensor.type.lanes = 4;
  elsewhere.managed.tensor.device_type = dl::DeviceType{10};
  EXPECT_ERROR(type, newer.take(), "version 2.0");
  EXPECT_ERROR(type, vectors.take(), "4 lanes");
  EXPECT_ERROR(device, elsewhere.take(), "10");
  EXPECT_EQ(newer.deletions + vectors.deletions + elsewhere.deletions, 3);
}

}  // namespace
