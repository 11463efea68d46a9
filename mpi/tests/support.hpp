// Every rank runs every test. A test must not return early on one rank, so none uses ASSERT.
#pragma once

#include <gtest/gtest.h>

#include <ricci/create.hpp>
#include <ricci/error.hpp>

#include "splitter.hpp"

namespace ri = ricci;

namespace support {

ri::mpi::Group world();
/// The GPU if there is one. RICCI_DEVICE overrides it.
ri::Device device();

/// Small whole numbers, so that every order of summing gives the same bits.
ri::Array numbers(const ri::Shape& shape, ri::DType type = ri::float64, int seed = 0);
/// Uneven parts; with three or more ranks, rank 1's is empty.
ri::mpi::Sharded shard(const ri::Array& whole, std::size_t axis = 0);

/// While one lasts, small arrays go round rings and are merged in bands, as great ones are.
class SmallBlocks {
 public:
  explicit SmallBlocks(std::int64_t bytes = 56) : usual_(ri::mpi::set_least_block_bytes(bytes)) {}
  SmallBlocks(const SmallBlocks&) = delete;
  SmallBlocks& operator=(const SmallBlocks&) = delete;
  ~SmallBlocks() { ri::mpi::set_least_block_bytes(usual_); }

 private:
  std::int64_t usual_;
};

testing::AssertionResult same(const ri::Array& found, const ri::Array& expected);
testing::AssertionResult throws(ri::ErrorKind kind, std::string_view fragment, const std::function<void()>& action);

}  // namespace support
