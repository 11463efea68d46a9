// A running sum or a sort in a recurrence, as in `sort[k](x[k])[t]`, would be made whole at every step. One whose
// terms no step changes is made once, before the loop.
#include <algorithm>
#include <utility>

#include "transform/builder/builder.hpp"
#include "transform/fuse/footprint.hpp"
#include "transform/scans/passes.hpp"

namespace ricci::transform {

void hoist_vectors(ir::Program& program) {
  const auto makes_vectors = [](const ir::Kernel& kernel) {
    return (std::holds_alternative<ir::Scan>(kernel.sink) || std::holds_alternative<ir::Sort>(kernel.sink)) &&
           !contains(kernel, ir::Op::step);
  };
  if (program.loops.empty() || std::ranges::none_of(program.kernels, makes_vectors)) return;
  std::vector<builder::Run> runs = builder::take_runs(program);
  for (std::size_t first = 0; first < runs.size(); first = builder::end_of_nest(runs, first)) {
    if (!runs[first].steps) continue;
    std::vector<ir::Kernel*> body;
    for (std::size_t k = first; k < builder::end_of_nest(runs, first); ++k) {
      for (ir::Kernel& kernel : runs[k].kernels) body.push_back(&kernel);
    }
    builder::Run before;
    for (std::size_t k = 0; k < body.size(); ++k) {
      if (!makes_vectors(*body[k])) continue;
      const Footprint own(*body[k]);
      bool may_move = true;
      for (std::size_t other = 0; other < body.size() && may_move; ++other) {
        const Footprint theirs(*body[other]);
        may_move = !overlap(program, own.read, theirs.written) &&
                   (other == k || !overlap(program, own.written, theirs.written)) &&
                   (other >= k || !overlap(program, own.written, theirs.read));
      }
      if (may_move) before.kernels.push_back(std::exchange(*body[k], {{}, ir::Write()}));
    }
    for (std::size_t k = first; k < builder::end_of_nest(runs, first); ++k)
      std::erase_if(runs[k].kernels, [](const ir::Kernel& kernel) { return roots(kernel).empty(); });
    runs.insert(runs.begin() + static_cast<std::ptrdiff_t>(first++), std::move(before));
  }
  builder::put_runs(program, std::move(runs));
}

}  // namespace ricci::transform
