#include "runtime/kernel_timer.hpp"

#include <algorithm>
#include <chrono>

#include "backend/timing.hpp"
#include "ir/statements.hpp"
#include "ir/work.hpp"

namespace ricci::runtime {
namespace {

/// What some kernels do in all their runs.
struct Workload {
  void add(const ir::Kernel& kernel, double runs) {
    for (const auto& [node, count] : ir::evaluations(kernel)) {
      if (node->op == ir::Op::load) reads[node->buffer] += count * runs;
      // Subscripts are no part of the work that was asked for.
      const bool computes = node->op == ir::Op::prim || node->op == ir::Op::intrinsic;
      if (computes && (ir::is_float(node->type) || node->contains(ir::Op::load) || node->contains(ir::Op::parameter)))
        operations += count * runs * (node->is(ir::Prim::fma) ? 2 : 1);
    }
    for (const ir::Buffer* buffer : buffers_written(kernel))
      writes[buffer] += static_cast<double>(ir::volume(kernel.domain)) * runs;
  }

  /// An element counts once in each launch, however often it is used, since caches serve the rest.
  double bytes(double launches) const {
    double total = 0;
    for (const auto* accesses : {&reads, &writes}) {
      for (const auto& [buffer, count] : *accesses) {
        total += std::min(count, static_cast<double>(ir::volume(buffer->shape)) * launches) *
                 static_cast<double>(size_of(buffer->type));
      }
    }
    return total;
  }

  /// Goes by the array that is read most.
  DType arithmetic() const {
    if (reads.empty()) return float32;
    const ir::Type type =
        std::ranges::max_element(reads, {}, [](const auto& read) { return read.second; })->first->type;
    return ir::is_half(type) ? bfloat16 : size_of(type) == 8 ? float64 : float32;
  }

  std::map<const ir::Buffer*, double> reads, writes;
  double operations = 0;
};

}  // namespace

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
  tally = {&executable, last, tally.runs + 1, tally.seconds + *seconds};
}

void KernelTimer::report() const {
  ir::Program program = program_;
  ir::attribute_added_kernels(program);
  for (const auto& [first, tally] : tallies_) {
    Workload workload;
    std::set<std::uint32_t> statements;
    for (std::size_t k = first; k < tally.last; ++k) {
      workload.add(program.kernels[k], static_cast<double>(program.runs_of(k)));
      statements.insert(program.kernels[k].statements.begin(), program.kernels[k].statements.end());
    }
    report_timing({{device_, ir::texts_of(program, statements), tally.executable->schedule(), tally.runs, tally.seconds,
                    workload.bytes(static_cast<double>(tally.runs)), workload.operations},
                   workload.arithmetic()});
  }
}

}  // namespace ricci::runtime
