// From a parsed program and the types and shapes of its arguments to an ir::Program.
#pragma once

#include <ricci/kernel.hpp>

#include "frontend/notation/host_integer.hpp"
#include "frontend/notation/syntax.hpp"
#include "ir/program.hpp"

namespace ricci::notation {

/// The least and greatest of some integers.
struct Extremes {
  std::int64_t least = 0, greatest = 0;
};

/// One call, as far as lowering sees it. No array's elements are read.
struct Request {
  std::span<const std::string> names;
  std::span<const detail::ArgumentView> arguments;
  std::span<const std::string> outputs;
  std::span<const NamedFunction> functions{};
  /// Where it will run. A 0-d array that is on the host instead is passed as a scalar.
  Device device{};
  /// Whether an updated argument may share memory with another.
  bool aliased = true;
};

/// Where among the arguments an input slot's array is.
struct Source {
  std::size_t argument = 0;
  std::size_t member = 0;             // of a list
  std::vector<std::size_t> fields{};  // the way down through records

  const Array& find(std::span<const detail::ArgumentView> arguments) const;
};

/// How one result is put together after a run.
struct Product {
  /// An updated argument.
  std::optional<std::size_t> argument{};
  /// Otherwise its slot, and that slot's position among the output slots.
  std::uint32_t slot = 0;
  std::size_t output = 0;
  /// Or, for records, their layout and each field's Product.
  std::shared_ptr<const detail::Layout> records{};
  std::vector<Product> fields{};

  Array assemble(std::span<const detail::ArgumentView> arguments, std::span<const Array> outputs) const;
};

struct Lowered {
  struct Input {
    std::uint32_t slot;
    std::size_t position;  // in `program.inputs`
    Source source;
  };
  struct Scalar {
    std::size_t position;  // in `program.scalars`
    std::size_t argument;
    int part;  // 1 for an imaginary part

    ir::Bits read(std::span<const detail::ArgumentView> arguments) const;
  };

  /// The inputs and scalars that the next two list must be replaced for each run. Any others belong to functions.
  ir::Program program;
  std::vector<Input> inputs;
  std::vector<Scalar> scalars;
  /// To be checked for each run.
  std::vector<HostInteger> host_integers;
  /// One for each of the request's outputs.
  std::vector<Product> results;
  /// Each statement with its ranges and its order of contraction, for `explain`.
  std::string account;
  /// The bytes of the arrays that it reads, makes and updates.
  std::int64_t bytes = 0;
};

/// Finds an extent that depends on data. `make_probe` gives a program that writes no argument, and whose one output
/// is an int64 pair: the Extremes. The same request always asks the same questions, given the same answers.
using Oracle = FunctionRef<Extremes(FunctionRef<Lowered()> make_probe)>;

/// The whole program, whatever the oracle was asked on the way.
Lowered lower(const Script& script, const Request& request, Oracle oracle);

/// Whether this argument is passed as a scalar although it is an array.
inline bool joins_as_scalar(const Array& array, Device device) {
  return array.rank() == 0 && array.device() != device && array.device().is_host() && array.dtype() != DType::record;
}

}  // namespace ricci::notation
