// A Program together with how a call's arguments reach it and how its outputs become results. Every front end makes
// one, derivatives and MPI's split map one, and the runtime runs one.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <ricci/arguments.hpp>

#include "ir/formula.hpp"
#include "ir/program.hpp"

namespace ricci::ir {

using ArgumentViews = std::span<const detail::ArgumentView>;

/// Where among the arguments an input slot's array is.
struct Source {
  std::size_t argument = 0;
  std::size_t member = 0;             // of a list
  std::vector<std::size_t> fields{};  // the way down through records

  const Array& find(ArgumentViews arguments) const;
};

/// How one result is put together after a run.
struct Result {
  /// An updated argument.
  std::optional<std::size_t> argument{};
  /// Otherwise its slot, and that slot's position among the output slots.
  std::uint32_t slot = 0;
  std::size_t output = 0;
  /// Or, for records, their layout and each field's Result.
  std::shared_ptr<const detail::Layout> records{};
  std::vector<Result> fields{};

  Array assemble(ArgumentViews arguments, std::span<const Array> outputs) const;
};

struct Computation {
  struct Input {
    std::uint32_t slot;
    std::size_t position;  // in `program.inputs`
    Source source;
  };
  struct Scalar {
    std::size_t position;  // in `program.scalars`
    std::size_t argument;
    int part;  // 1 for an imaginary part

    Bits read(ArgumentViews arguments) const;
  };
  /// See frontend/trace/captures.hpp.
  struct Captures {
    /// What its functions have captured. It serves only arguments that share memory with these as the request's did.
    std::vector<Array> arrays;
    /// The named functions whose bodies have taken the place of their calls.
    std::vector<std::string> inlined;
  };
  /// Throws unless a run may go ahead with these values of the program's scalars.
  using Precondition = std::function<void(std::span<const Bits> scalars)>;

  Program program;
  /// Each run replaces these inputs and scalars. Any others belong to functions.
  std::vector<Input> inputs{};
  std::vector<Scalar> scalars{};
  std::vector<Precondition> preconditions{};
  std::vector<Result> results{};
  Captures captures{};
  /// Whether a run that fails a check must leave its arguments as they were.
  bool all_or_nothing = false;
  /// What the front end decided, such as each statement's ranges, for `explain`.
  std::string account{};
  /// The bytes of the arrays that it reads, makes and updates.
  std::int64_t bytes = 0;
  /// For each result of the front end's program; a derivative leaves them as they are.
  ShapeFormulas shapes{};

  /// Finds each result's position among the output slots, once a transform has changed those.
  void number_outputs();
  /// Makes its bindings refer to the argument `positions[k]` wherever they referred to the argument k.
  void renumber_arguments(std::span<const std::size_t> positions);
};

/// The computation whose arguments are the program's inputs, and whose results are its outputs, both in order.
Computation computation_of(Program program);

/// One call, as far as a front end sees it. No array's elements are read.
struct Request {
  std::span<const std::string> names;
  ArgumentViews arguments;
  /// Where it will run. A 0-d array that is on the host instead is passed as a scalar.
  Device device{};
  /// Whether an updated argument may share memory with another.
  bool aliased = true;
  /// `Options::trap` is set, so a derivative keeps statements apart, for the trap to tell which one fails.
  bool trapped = false;
};

/// The least and greatest of some integers.
struct Extremes {
  std::int64_t least = 0, greatest = 0;
};

/// Finds an extent that depends on data. `make_probe` gives a computation that writes no argument and has no results,
/// and whose one output is an int64 pair: the Extremes. The same request always asks the same questions, given the same
/// answers.
using Oracle = FunctionRef<Extremes(FunctionRef<Computation()> make_probe)>;

/// Whether this argument is passed as a scalar although it is an array.
inline bool joins_as_scalar(const Array& array, Device device) {
  return array.rank() == 0 && array.device() != device && array.device().is_host() && array.dtype() != DType::record;
}

}  // namespace ricci::ir
