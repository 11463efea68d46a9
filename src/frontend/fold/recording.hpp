// While a Recording is open on a thread, folds hand it their programs instead of running them, and get placeholders
// for their results. The programs can then be joined into one Computation.
#pragma once

#include <functional>
#include <variant>

#include "base/digest.hpp"
#include "ir/computation.hpp"

namespace ricci::fold {

/// The programs of some folds, which share arrays through placeholders. It does not change once it is complete.
struct Transcript {
  struct Placeholder {
    /// Row-major, and not of records.
    Array array;
    /// None for what a program makes.
    std::optional<ir::Source> source{};
  };
  struct Step {
    ir::Program program;
    std::vector<Array> outputs;
  };

  /// The position of the placeholder that `view` is a view of; none for a real array.
  std::optional<std::size_t> find(const Array& view) const;
  /// The positions of the arguments that a step stores to, in order.
  std::vector<std::size_t> updated_arguments() const;

  std::vector<Placeholder> placeholders;
  std::vector<Step> steps;
  /// If set, the integer arguments from this one on hold the bits of the steps' scalars, in order.
  std::optional<std::size_t> first_scalar_argument;
};

/// Equal for transcripts that compute the same from their arguments.
Digest digest(const Transcript& transcript, std::span<const Array> results);

// join.cpp
/// Thrown where the folds use a captured array that is not on the request's device.
struct CapturedElsewhere : Error {
  CapturedElsewhere(Device its_device, std::string_view message)
      : Error(ErrorKind::device, message), device(its_device) {}
  Device device;
};

/// A result is an updated argument, by its position, or any view of a placeholder.
using Outcome = std::variant<std::size_t, Array>;
ir::Computation join(const Transcript& transcript, std::span<const Outcome> results, const ir::Request& request);
/// The probe whose answer is the one element of an integer or bool placeholder.
ir::Computation join_probe(const Transcript& transcript, const Array& number, const ir::Request& request);

class Recording {
 public:
  /// Gives the element of a placeholder that has one, when a length depends on it.
  using Read = std::function<std::int64_t(const Transcript&, const Array& number)>;

  explicit Recording(Read read);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  /// Null if there is none.
  static Recording* current();

  /// The placeholder for an argument that is like `model`.
  Array add_argument(const Array& model, const ir::Source& source, bool weak = false);
  /// Gives a placeholder for each output.
  std::vector<Array> add_step(ir::Program program);
  std::int64_t read(const Array& number) const { return read_(transcript, number); }

  Transcript transcript;

 private:
  Array add_placeholder(const detail::Layout& model, std::optional<ir::Source> source, bool weak);
  void expand_capturing_calls(ir::Program& program) const;

  Read read_;
  std::uintptr_t next_address_;
  Recording* outer_;
};

}  // namespace ricci::fold
