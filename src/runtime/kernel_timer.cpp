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
    const auto points_along = [&](std::uint64_t axes) {
      double points = runs;
      for (std::size_t axis = 0; axis < kernel.domain.size(); ++axis)
        points *= (axes >> axis & 1U) != 0 ? static_cast<double>(kernel.domain[axis]) : 1;
      return points;
    };
    // What a schedule can share between points counts once, and a reducer counts as one operation for each term.
    const ir::Exprs all = roots(kernel);
    const bool iterates = std::ranges::any_of(all, [](ir::Expr root) { return root->contains(ir::Op::while_); });
    const auto at_a_point = ir::evaluation_counts(all);
    for (const auto& [node, count] : ir::evaluations(kernel)) {
      const double needed = std::min(count * runs, at_a_point.at(node) * points_along(node->axes));
      if (node->op == ir::Op::load) reads[node->buffer] += count * runs;
      if (node->op == ir::Op::fold) operations += at_a_point.at(node->operands[0]) * points_along(node->axes);
      // Subscripts are no part of the work that was asked for.
      const bool computes = (node->op == ir::Op::prim || node->op == ir::Op::intrinsic) &&
                            (ir::is_float(node->type) || node->contains(ir::Op::load));
      const bool of_state = node->contains(ir::Op::parameter) && !node->contains(ir::Op::load);
      if (computes && (!of_state || iterates))
        operations += (of_state ? count * runs : needed) * (node->is(ir::Prim::fma) ? 2 : 1);
    }
    if (const ir::Monoid* monoid = ir::sink_monoid(kernel)) {
      // The parts of a stabilised state are also multiplied by their weights.
      const ir::ExprSpan term = ir::sink_term(kernel);
      for (const ir::Expr part : term)
        operations += points_along(part->axes | term[0]->axes) * (monoid->traits.stabilised ? 2 : 1);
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
