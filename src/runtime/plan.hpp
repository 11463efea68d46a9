#pragma once

#include <atomic>
#include <mutex>

#include "backend/backend.hpp"
#include "runtime/runner.hpp"

namespace ricci::runtime {

/// A program after every pass, with a back end's schedule for each kernel.
class Plan {
 public:
  /// `program` holds no inputs, and says which of its slots are aligned and which overlap. The passes add to its graph.
  Plan(ir::Program program, Device device, const Options& options);

  void compile() const;
  void run(const Runner::Arguments& arguments, const Options& options, std::span<Array> outputs) const;
  std::string explain() const;

 private:
  /// Where one run finds a slot's memory.
  struct Source {
    enum class Kind : std::uint8_t { unused, argument, captured, output, block } kind = Kind::unused;
    std::size_t position = 0;
  };

  void place_slots(std::size_t argument_count);
  void launch_all(backend::Launch launch) const;

  ir::Program program_;
  Device device_;
  backend::Backend& backend_;
  std::vector<std::unique_ptr<backend::Executable>> executables_;
  std::vector<Source> sources_;
  std::vector<std::shared_ptr<const detail::Layout>> output_layouts_;
  std::vector<std::size_t> block_bytes_;
  std::shared_ptr<const std::vector<ir::CheckSite>> checks_;  // null if no kernel can fail
  mutable std::mutex compile_mutex_;
  mutable std::atomic<bool> compiled_{false};
};

}  // namespace ricci::runtime
