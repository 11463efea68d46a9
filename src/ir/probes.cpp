#include "ir/probes.hpp"

#include <algorithm>

#include "array/access.hpp"

namespace ricci::ir {
namespace {

// The name of the output's axis tells a probe for room.
constexpr std::string_view room_axis = "room";

std::uint32_t answer_slot(const Program& probe) {
  return static_cast<std::uint32_t>(std::ranges::find(probe.slots, Slot::Role::output, &Slot::role) -
                                    probe.slots.begin());
}

}  // namespace

void answer_with_extremes(Program& probe, Expr least, Expr greatest) {
  Graph& graph = *probe.graph;
  const Buffer* answer = probe.buffer(probe.add_output(int64, {2}));
  probe.kernels.push_back({{}, Write{{{answer, {graph.integer(0)}, least}, {answer, {graph.integer(1)}, greatest}}}});
}

void answer_with_room(Program& probe, Expr count) {
  answer_with_extremes(probe, count, count);
  detail::Layout named = *probe.slots.back().layout;
  named.axes = {std::string(room_axis)};
  probe.slots.back().layout = std::make_shared<const detail::Layout>(std::move(named));
}

bool asks_for_room(const Program& probe) {
  return std::ranges::count(probe.slots[answer_slot(probe)].layout->axes, room_axis) != 0;
}

void answer_for_whole_batch(Program& probe) {
  Graph& graph = *probe.graph;
  const std::uint32_t slot = answer_slot(probe);
  probe.slots[slot].role = Slot::Role::temporary;
  const Buffer* const each = probe.buffer(slot);
  const Expr members = graph.size(each->shape[0]), one = graph.integer(1);
  const Expr own = graph.load(each, Exprs{graph.index(1, 0, each->shape[0]), one});
  const Expr most = graph.fold(primitive_monoid(graph, Prim::max, {&own->type, 1}, 1), {&members, 1}, {&own, 1});
  answer_with_room(probe, graph.prim(Prim::max, {graph.get(most, 0), one}));
}

}  // namespace ricci::ir
