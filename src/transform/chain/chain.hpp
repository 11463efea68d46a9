// The steps of `tile_products` and `join_tiled_kernels`. They work on tiled kernels: Reduces over a formula of
// products, which the back end has agreed to run a tile at a time.
#pragma once

#include <set>

#include "transform/passes.hpp"

namespace ricci::transform::chain {

/// A value from under any binders, in a domain that has an axis for each index that it uses.
struct Apart {
  Apart(ir::Graph& graph, ir::Expr node);

  ir::Exprs indices;
  std::vector<std::int64_t> domain;
  ir::Expr value = nullptr;
};

/// Whether the back end would tile a Reduce whose term holds products.
bool can_tile(const ir::Program& program, const ir::Kernel& kernel, const Traits& traits);

/// Whether it would run the two plain products that make and use the weights of such a Reduce.
bool can_block(const ir::Program& program, const ir::Kernel& kernel, const Traits& traits);
/// Whether a kernel is marked as tiled for that reason alone.
bool needs_blocks(const ir::Program& program, const ir::Kernel& kernel, const Traits& traits);

/// The products in a Reduce's term that change along its folded axes.
ir::Exprs products_in(ir::Graph& graph, const ir::Kernel& kernel);

std::uint64_t folded_bits(const ir::Kernel& kernel);

/// Null unless the node is a call of this function, with one argument.
ir::Expr argument_of(std::string_view function, ir::Expr node);

/// Makes tiled kernels of folds over products, and recomputes named products in them so that none is stored.
void recompute_products(ir::Program& program, const Traits& traits);

/// Finds Σ_j w[i,j] (Σ_e a[i,e] v[j,e]) from Σ_j w[i,j] v[j,e], where a kernel has that.
void reassociate_sums(ir::Program& program);

/// Finds a logsumexp's weights from exp(x - logsumexp), where a kernel has that.
void share_exponentials(ir::Program& program);

/// Joins tiled kernels that share a product, with an online softmax where one needs another's peak.
void join_tiled(ir::Program& program, const Traits& traits);

/// Moves elementwise readers of a tiled kernel's results into it.
void fuse_epilogues(ir::Program& program);

/// Joins the 16-bit products that a program gives out with the kernel that is their epilogue.
void join_given_products(ir::Program& program, const Traits& traits);

/// Runs the kernels that need it a block of weights at a time.
void store_weights_in_blocks(ir::Program& program, const Traits& traits);

/// Whether a kernel scatters a formula of many products, or sums one over a batch.
bool needs_term_blocks(const ir::Program& program, const ir::Kernel& kernel);
/// Runs such kernels a block of terms at a time.
void store_terms_in_blocks(ir::Program& program);

/// Calls `chain` with each run of kernels as a program without loops, and keeps what it tiles.
void chain_each_run(ir::Program& program, FunctionRef<void(ir::Program&)> chain);

/// A Reduce that sums the products in these values, which have one depth, and then assigns them. So no product is
/// evaluated under a value's conditions.
ir::Kernel kernel_of_products(ir::Graph& graph, std::vector<std::int64_t> domain,
                              std::vector<ir::Assignment> assignments);

// Moving kernels about.

/// Whether two kernels must keep their order.
bool conflict(const ir::Program& program, const ir::Kernel& a, const ir::Kernel& b);

/// Whether a kernel writes memory that a value reads.
bool changes(const ir::Program& program, const ir::Kernel& kernel, ir::Expr value);

/// The kernels after `first` and before `last` that must follow `first`, directly or not.
std::set<std::size_t> dependents(const ir::Program& program, std::size_t first, std::size_t last);

/// Puts `joined` in place of kernel `first`, after those before `last` that do not depend on it. `rest` takes the place
/// of kernel `last`.
void replace_pair(ir::Program& program, std::size_t first, std::size_t last, ir::Kernel joined,
                  std::optional<ir::Kernel> rest = std::nullopt);

/// Calls `attempt` with indices of `large` for each axis of `small`, until it gives true. Each axis gets one of its own
/// length, and folded axes get folded ones.
bool for_each_embedding(ir::Graph& graph, const ir::Kernel& small, const ir::Kernel& large,
                        FunctionRef<bool(const ir::Exprs&)> attempt);

/// A kernel's expressions with these indices, in the domain of `large`. Where that has further axes, assignments are
/// made at their start.
ir::Kernel embedded(ir::Graph& graph, ir::Kernel small, const ir::Kernel& large, const ir::Exprs& indices);

/// A new temporary with an element for each point of these axes, and the assignment of `value` to it.
ir::Assignment assign_temporary(ir::Program& program, std::span<const std::int64_t> domain, std::uint64_t axes,
                                ir::Expr value);

/// `mask`, and that each of these axes is at its start.
ir::Expr at_start(ir::Graph& graph, std::span<const std::int64_t> domain, std::uint64_t axes, ir::Expr mask);

}  // namespace ricci::transform::chain
