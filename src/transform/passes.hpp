// The passes between a front end's program and a back end, in the order that they run. Each file says why.
#pragma once

#include "ir/callee.hpp"
#include "ir/program.hpp"

namespace ricci::transform {

void run_passes(ir::Program& program, const ir::Dispatch& dispatch, bool fuses_rows);

void inline_calls(ir::Program& program, const ir::Dispatch& dispatch);
void remove_dead_kernels(ir::Program& program);
void fuse(ir::Program& program, bool fuses_rows);
void protect_reads(ir::Program& program);
void drop_guarded_checks(ir::Program& program);
void simplify(ir::Program& program);
void expose_reductions(ir::Program& program, bool fuses_rows);

/// Replaces each kernel with those that `expand` leaves in its second argument, which start out as none.
void replace_kernels(ir::Program& program, FunctionRef<void(ir::Kernel, std::vector<ir::Kernel>&)> expand);

/// The nodes that every point of a kernel is sure to evaluate.
ir::Exprs unconditional_nodes(const ir::Kernel& kernel);

/// Whether a Write sweeps rows whose folds it can first compute from the same rows, while they are on chip.
bool is_row_pass(const ir::Kernel& kernel);

inline ir::Expr effects_of(const ir::Kernel& kernel) {
  const auto* write = std::get_if<ir::Write>(&kernel.sink);
  return write != nullptr ? write->effects : nullptr;
}

}  // namespace ricci::transform
