#include "backend/cuda/schedules/schedules.hpp"
#include "backend/cuda/schedules/streams.hpp"

namespace ricci::backend::cuda {
namespace {

constexpr int map_threads = 128;
constexpr int map_batch_bytes = 32;
// A thread that computes for this long needs more loads in flight meanwhile.
constexpr int long_body = 24;

}  // namespace

Plan plan_map(const Problem& problem) {
  const auto& write = std::get<ir::Write>(problem.kernel.sink);
  Streams::Work work{problem.kept, {}, {}, write.assignments};
  if (write.effects != nullptr) {
    // Stores among effects are not packed, and single ones coalesce only between neighbouring threads.
    work.values = {write.effects};
    work.widest = 1;
  }
  Streams streams(problem, work);
  const int unroll = streams.unroll_for(streams.operations() > long_body ? 2 * map_batch_bytes : map_batch_bytes, 8);

  Generator generator = problem.generator();
  generator.constant("threads", map_threads);
  streams.define(generator, unroll);
  streams.define_assign(generator, {}, write.effects);
  generator.include("assign");
  generator.include("map");
  generator.launch({"map", map_threads}, ceil_div(streams.packs, std::int64_t{map_threads} * unroll));
  return generator.finish("elementwise, in " + streams.describe(unroll));
}

}  // namespace ricci::backend::cuda
