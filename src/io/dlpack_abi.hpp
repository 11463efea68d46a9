// The layout of DLPack 1.x, from its specification. Debian 12's header predates the versioned tensor.
#pragma once

#include <array>
#include <cstdint>

namespace ricci::dlpack {

inline constexpr std::uint32_t major_version = 1;
inline constexpr std::uint64_t read_only_flag = 1;

enum class DeviceType : std::int32_t { cpu = 1, cuda = 2, cuda_host = 3, cuda_managed = 13 };
enum class TypeCode : std::uint8_t { signed_ = 0, unsigned_ = 1, float_ = 2, bfloat = 4, complex = 5, bool_ = 6 };

struct DataType {
  TypeCode code;
  std::uint8_t bits;
  std::uint16_t lanes = 1;
  friend bool operator==(DataType, DataType) = default;
};

/// In the order of DType.
inline constexpr std::array<DataType, 15> data_types = {{
    {TypeCode::bool_, 8},
    {TypeCode::signed_, 8},
    {TypeCode::signed_, 16},
    {TypeCode::signed_, 32},
    {TypeCode::signed_, 64},
    {TypeCode::unsigned_, 8},
    {TypeCode::unsigned_, 16},
    {TypeCode::unsigned_, 32},
    {TypeCode::unsigned_, 64},
    {TypeCode::float_, 16},
    {TypeCode::bfloat, 16},
    {TypeCode::float_, 32},
    {TypeCode::float_, 64},
    {TypeCode::complex, 64},
    {TypeCode::complex, 128},
}};

struct Tensor {
  void* data;
  DeviceType device_type;
  std::int32_t device_index;
  std::int32_t rank;
  DataType type;
  const std::int64_t* shape;
  const std::int64_t* strides;  // in elements; null for row-major
  std::uint64_t byte_offset;
};

struct Legacy {
  Tensor tensor;
  void* context;
  void (*deleter)(Legacy*);
};

/// Other major versions keep the members up to `deleter`.
struct Versioned {
  std::uint32_t major = major_version, minor = 0;
  void* context;
  void (*deleter)(Versioned*);
  std::uint64_t flags;
  Tensor tensor;
};

static_assert(sizeof(Tensor) == 48 && sizeof(Legacy) == 64 && sizeof(Versioned) == 80);

}  // namespace ricci::dlpack
