// Joins front ends to back ends: takes a Program through the passes once, and then runs it cheaply.
#pragma once

#include <memory>
#include <span>
#include <string>

#include <ricci/options.hpp>

#include "ir/program.hpp"

namespace ricci::runtime {

/// A program, ready to run on any arrays that have the types, shapes and strides it was built for. It holds none of
/// them alive, and may be shared by threads. Inputs that overlap, are misaligned or are read-only, and overrides
/// given or registered later, are dealt with here on every call.
class Runner {
 public:
  Runner(ir::Program program, Device device);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner();

  struct Arguments {
    std::span<const Array* const> inputs;  // for each input slot, in order; all on the runner's device
    std::span<const ir::Bits> scalars;
    /// Replaces the program's own, if not null.
    const std::vector<ir::CheckSite>* checks = nullptr;
  };

  std::size_t output_count() const;
  /// `outputs` receives one array for each output slot, in order.
  void run(const Arguments& arguments, const Options& options, std::span<Array> outputs) const;
  /// These two never touch the inputs' data, which may be on any device. For CUDA they work with no GPU present.
  void compile(const Arguments& arguments, const Options& options) const;
  /// Each kernel's bytes and operations, schedule, IR and generated code.
  std::string explain(const Arguments& arguments, const Options& options) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// The one device of `arrays` and `options.device`; the CPU if neither names one. Two devices are a `device` error
/// that names both. `names`, if given, goes with `arrays`.
Device common_device(std::span<const Array* const> arrays, const Options& options,
                     std::span<const std::string> names = {});

/// Runs a program on its own inputs and scalars, where its inputs are, and gives its outputs. A program like one
/// seen before skips every pass.
std::vector<Array> run(ir::Program program, const Options& options);

/// While set, whatever is planned for `reference` is also compiled for CUDA, so that a machine with no GPU can test
/// the generated code.
void set_shadow_cuda(bool on);

}  // namespace ricci::runtime
