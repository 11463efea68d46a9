#include "runtime/kernel_timer.hpp"

#include <array>
#include <chrono>

#include "backend/timing.hpp"
#include "ir/evaluate.hpp"
#include "ir/statements.hpp"

namespace ricci::runtime {

void KernelTimer::run(const backend::Executable& executable, std::size_t first, std::size_t last,
                      const backend::Launch& launch) {
  std::optional<double> seconds;
  if (device_.is_host()) {
    const auto start = std::chrono::steady_clock::now();
    executable.run(launch);
    seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  } else {
    seconds = backend::time_on_gpu(launch.options->stream, [&] { executable.run(launch); });
  }
  if (!seconds) return;
  Tally& tally = tallies_[first];
  // Later kernels may overwrite what this one read. One that runs a whole loop may keep its arrays out of memory.
  for (std::size_t k = first; k < last && tally.runs == 0; ++k) {
    const auto runs = static_cast<double>(program_.runs_of(k));
    const auto read = [&](const ir::Buffer& buffer, std::int64_t offset) -> std::optional<ir::Bits> {
      if ((last != first + 1 || runs != 1) && program_.slots[buffer.slot].role != ir::Slot::Role::input)
        return std::nullopt;
      const std::size_t size = size_of(buffer.type);
      const std::byte* const element =
          launch.slots[buffer.slot] + buffer.byte_offset + offset * static_cast<std::int64_t>(size);
      if (device_.is_host()) return ir::read_scalar(element, buffer.type);
      std::array<std::byte, sizeof(ir::Bits)> copy{};
      backend::read_from_gpu(launch.options->stream, element, std::span(copy).first(size));
      return ir::read_scalar(copy.data(), buffer.type);
    };
    tally.workload.add(program_.kernels[k], runs, launch, read);
  }
  tally.executable = &executable;
  tally.last = last;
  tally.runs += 1;
  tally.seconds += *seconds;
}

void KernelTimer::report() const {
  ir::Program program = program_;
  ir::attribute_added_kernels(program);
  for (const auto& [first, tally] : tallies_) {
    const Workload& workload = tally.workload;
    std::set<std::uint32_t> statements;
    for (std::size_t k = first; k < tally.last; ++k)
      statements.insert(program.kernels[k].statements.begin(), program.kernels[k].statements.end());
    report_timing({{device_, ir::texts_of(program, statements), tally.executable->schedule(), tally.runs, tally.seconds,
                    workload.bytes(static_cast<double>(tally.runs)), workload.operations()},
                   workload.arithmetic()});
  }
}

}  // namespace ricci::runtime
