#include "transform/pipeline.hpp"

#include <algorithm>

#include "base/debug.hpp"
#include "base/fail.hpp"
#include "ir/rounding.hpp"
#include "transform/chain/prepare.hpp"
#include "transform/order/order.hpp"
#include "transform/passes.hpp"
#include "transform/ragged/passes.hpp"
#include "transform/scans/passes.hpp"
#include "transform/steps/steps.hpp"
#include "transform/sums/passes.hpp"

namespace ricci::transform {
namespace {

// A pass takes the program, and perhaps the traits or the dispatch.
template <void (*pass)(ir::Program&)>
void plain(ir::Program& program, const PassContext& /*context*/) {
  pass(program);
}

template <void (*pass)(ir::Program&, const Traits&)>
void with_traits(ir::Program& program, const PassContext& context) {
  pass(program, context.traits);
}

template <void (*pass)(ir::Program&, const ir::Dispatch&)>
void with_dispatch(ir::Program& program, const PassContext& context) {
  pass(program, context.dispatch);
}

void check_program(ir::Program& program) { verify(program); }
void remove_dead(ir::Program& program) { remove_dead_kernels(program); }

constexpr bool Traits::* always = nullptr;

constexpr Pass pass_table[] = {
    {"prepare_products", &Traits::optimises, plain<chain::prepare_products>},
    {"reuse_ragged_sums", &Traits::optimises, plain<reuse_ragged_sums>},
    {"narrow_to_ranges", always, with_traits<narrow_to_ranges>},
    {"hoist_vectors", &Traits::optimises, plain<hoist_vectors>},
    {"scan_recurrences", &Traits::optimises, with_traits<scan_recurrences>},
    {"invert_scatters", &Traits::optimises, plain<invert_scatters>},
    {"reshape_recurrences", &Traits::optimises, plain<reshape_recurrences>},
    {"fuse_sorts", &Traits::optimises, plain<fuse_sorts>},
    {"lower_sorts", &Traits::optimises, with_traits<lower_sorts>},
    {"tile_products", &Traits::optimises, with_traits<tile_products>},
    {"join_tiled_kernels", &Traits::optimises, with_traits<join_tiled_kernels>},
    {"bound_masks_by_blocks", &Traits::optimises, plain<bound_masks_by_blocks>},
    {"narrow_to_masks", &Traits::optimises, with_traits<narrow_to_masks>},
    {"join_ragged_softmaxes", &Traits::optimises, plain<join_ragged_softmaxes>},
    {"scan_windows", &Traits::optimises, plain<scan_windows>},
    {"store_margins", &Traits::optimises, plain<store_margins>},
    {"unroll_short_axes", &Traits::optimises, with_traits<unroll_short_axes>},
    {"factor_sums", &Traits::optimises, plain<factor_sums>},
    {"avoid_large_temporaries", &Traits::optimises, with_traits<avoid_large_temporaries>},
    {"compute_in_blocks", &Traits::optimises, plain<compute_in_blocks>},
    {"unguard_products", &Traits::optimises, plain<unguard_products>},
    {"widen_scatters", &Traits::scatters_in_turn, plain<widen_scatters>},
    {"inline_calls", always, with_dispatch<inline_calls>},
    {"verify", always, plain<check_program>},
    {"round_shared_products", &Traits::has_fma, plain<ir::round_shared_products>},
    {"remove_dead_kernels", always, plain<remove_dead>},
    {"fuse", &Traits::optimises, with_traits<fuse>},
    {"share_scans", &Traits::optimises, plain<share_scans>},
    {"retrace_infinities", &Traits::optimises, with_traits<retrace_infinities>},
    {"fuse_scan_readers", &Traits::optimises, plain<fuse_scan_readers>},
    {"widen_gains", &Traits::optimises, with_traits<widen_gains>},
    {"protect_reads", always, plain<protect_reads>},
    {"drop_guarded_checks", &Traits::optimises, plain<drop_guarded_checks>},
    {"split_periods", &Traits::optimises, plain<split_periods>},
    {"simplify", &Traits::optimises, plain<simplify>},
    {"expose_reductions", &Traits::optimises, with_traits<expose_reductions>},
    {"balance_ragged_folds", &Traits::optimises, with_traits<balance_ragged_folds>},
    {"guard_ragged_folds", always, plain<guard_ragged_folds>},
    {"round_stored_factors", &Traits::optimises, with_traits<round_stored_factors>},
    {"separate_products", &Traits::repeats_column_work, plain<separate_products>},
    {"store_tensors_as_matrices", &Traits::repeats_column_work, plain<store_tensors_as_matrices>},
    {"fuse_multiply_adds", &Traits::has_fma, plain<ir::fuse_multiply_adds>},
    {"store_layer_operands", &Traits::repeats_column_work, plain<store_layer_operands>},
    {"store_column_work", &Traits::repeats_column_work, plain<store_column_work>},
    {"fuse_side_outputs", &Traits::optimises, plain<fuse_side_outputs>},
};

// Prints the program unless it reads as it did last time.
void show(std::string_view heading, const ir::Program& program, std::string& shown) {
  std::string text = to_string(program);
  debug::print(debug::Topic::passes, fmt::format("{}:{}", heading, text == shown ? " no change" : "\n" + text));
  shown = std::move(text);
}

}  // namespace

std::span<const Pass> all_passes() { return pass_table; }

std::span<const Pass> passes_between(std::string_view first, std::string_view last) {
  const Pass* const end = std::end(pass_table);
  const Pass* const from = std::ranges::find(pass_table, first, &Pass::name);
  const Pass* const to = std::ranges::find(from, end, last, &Pass::name);
  if (to == end) internal_error(fmt::format("no passes run from {} to {}", first, last));
  return {from, to + 1};
}

void run_passes(ir::Program& program, const ir::Dispatch& dispatch, const Traits& traits,
                std::span<const Pass> passes) {
  const bool shows = debug::wants(debug::Topic::passes);
  std::string shown;
  if (shows) show("at the start", program, shown);
  for (const Pass& pass : passes) {
    if (pass.needs != always && !(traits.*pass.needs)) continue;
    {
      const debug::Timer timer(pass.name);
      pass.run(program, {dispatch, traits});
    }
    if (!shows) continue;
    show(fmt::format("after {}", pass.name), program, shown);
    verify(program);
  }
  verify(program);
}

}  // namespace ricci::transform
