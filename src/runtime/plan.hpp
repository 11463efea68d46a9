#pragma once

#include <atomic>

#include "backend/backend.hpp"
#include "base/fork.hpp"
#include "runtime/runner.hpp"
#include "runtime/swaps.hpp"

namespace ricci::runtime {

class UpdateGuard;

/// A program after every pass, with a back end's schedule for each kernel.
class Plan {
 public:
  /// `program` holds only those inputs that functions captured, which come last. It says which of its slots are aligned
  /// and which overlap. The passes add to its graph. For `all_or_nothing`, see ir::Computation.
  Plan(ir::Program program, Device device, const Options& options, bool all_or_nothing = false);
  ~Plan();

  void compile() const;
  /// Throws unless the device works.
  void require_device() const;
  /// `outputs` has a row-major, aligned array for each output slot, which shares no memory with any other operand.
  void run(const Operands& operands, const Options& options, std::span<const Array> outputs) const;
  Explanation explain(Listings listings) const;

 private:
  /// Where one run finds a slot's memory.
  struct Placement {
    enum class Kind : std::uint8_t { unused, argument, captured, output, block } kind = Kind::unused;
    std::size_t position = 0;
  };

  /// The program's kernels `first` up to `last`. With only a count it is a loop, which the commands for those
  /// kernels follow.
  struct Command {
    std::size_t first, last;
    std::int64_t count;  // of steps; 0 for a single kernel
    std::unique_ptr<backend::Executable> executable;
    /// If there are any, they stand for the kernel.
    Swaps swaps{};

    bool is_loop() const { return count > 0 && !executable; }
  };

  void prepare_commands(const backend::Numerics& numerics);
  void place_slots(std::size_t argument_count);
  void submit(const Operands& operands, const Options& options, std::span<const Array> outputs) const;
  void launch_all(backend::Launch launch, std::span<std::byte*> addresses) const;

  ir::Program program_;
  Device device_;
  backend::Backend& backend_;
  Overrides overrides_;  // held, so that no other table takes the address by which this plan is found
  std::vector<Command> commands_;
  std::size_t executables_ = 0;
  std::vector<Placement> placements_;
  std::vector<std::size_t> block_bytes_;
  std::shared_ptr<const std::vector<ir::CheckSite>> checks_;  // null if no kernel can fail
  std::unique_ptr<const UpdateGuard> guard_;                  // null if no argument needs one
  mutable Mutex compile_mutex_;
  mutable std::atomic<bool> compiled_{false};
};

}  // namespace ricci::runtime
