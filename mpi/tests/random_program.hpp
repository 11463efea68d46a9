// Programs drawn from a seed, which is the same on every rank. They compute with small whole numbers, so every order of
// summing gives the same bits.
#pragma once

#include "support.hpp"

namespace support {

struct RandomProgram {
  struct Input {
    std::string name;
    ri::Array whole;
    /// None if it is not sharded.
    std::optional<ri::mpi::Partition> partition;
    bool column_major = false;
  };

  std::string text;
  std::vector<Input> inputs;
  std::vector<std::string> outputs;

  /// The text, with each input's shape and cuts.
  std::string describe() const;
};

RandomProgram random_program(std::uint64_t seed, std::size_t ranks);

}  // namespace support
