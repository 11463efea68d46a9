// Folds that stop early: inside a body by a While, and otherwise by folding chunks that grow geometrically.
#include <algorithm>

#include "frontend/fold/folds.hpp"
#include "frontend/trace/control.hpp"

namespace ricci::fold {
namespace {

using detail::Arguments;

constexpr std::int64_t first_chunk = 1 << 15, growth = 8, largest_chunk = 1 << 30;
/// For a chunk whose positions may have to be stored.
constexpr std::int64_t largest_stored_chunk = 1 << 22;

/// Calls `visit(start, count)` for one chunk after another, at least once, until it gives true. The last call that can
/// be made is told so.
void visit_chunks(const Flow& flow, bool backwards, std::int64_t largest,
                  FunctionRef<bool(std::int64_t start, std::int64_t count, bool last)> visit) {
  const std::int64_t points = host_index(length(flow));
  // A Kernel's launches are fixed before it sees any element, and the lines of an array are searched side by side.
  if (Job::is_recording() || flow.is_line) return static_cast<void>(visit(0, points, true));
  const std::int64_t row = points == 0 ? 1 : points / host_index(flow.extents.front());
  const std::int64_t unit = row <= largest_stored_chunk ? row : 1;
  for (std::int64_t done = 0, size = first_chunk;; size = std::min(size * growth, largest)) {
    const std::int64_t wanted = std::max(size / unit, std::int64_t{1}) * unit;
    // No short chunk is left over, since a short extent would get a kernel of its own.
    const std::int64_t count = points - done < 2 * wanted ? points - done : wanted;
    const bool last = done + count == points;
    if (visit(backwards ? points - done - count : done, count, last) || last) return;
    done += count;
  }
}

/// The first point whose mask holds, or the length; `backwards`, the last, or -1.
Value walk_to_kept(const Flow& flow, bool backwards) {
  const Value points = index_value(index_node(length(flow)));
  const auto keep_going = [&](Arguments at) {
    const ir::Expr within = trace::condition_of(backwards ? at[0] >= 0 : at[0] < points);
    return trace::wrap(both_masks(within, graph().negation(flow.at_position(index_node(at[0])).mask)));
  };
  const auto step = [&](Arguments at) { return backwards ? at[0] - 1 : at[0] + 1; };
  return detail::trace_while(backwards ? points - 1 : Value(0), keep_going, step);
}

/// `origin` plus the position of the first or last point whose mask holds, or else `none`.
Folded find_element(Job& job, const Flow& flow, bool backwards, std::int64_t origin, const Value& none) {
  const auto answer = [&](const Value& point, const Value& found) {
    return trace::wrap(graph().where(trace::condition_of(found), graph().add(index_node(point), graph().size(origin)),
                                     index_node(none)));
  };
  if (inside_body() && !flow.is_line) {
    const Value point = walk_to_kept(flow, backwards);
    return Folded(answer(point, backwards ? point >= 0 : point < length(flow)));
  }
  const Value beyond = detail::literal(backwards ? -1 : std::numeric_limits<std::int64_t>::max());
  Folded result;
  visit_chunks(flow, backwards, largest_chunk, [&](std::int64_t start, std::int64_t count, bool last) {
    result = job.evaluate([&] {
      const Value point =
          reduce(positions(window(flow, start, count), start), {backwards ? "max" : "min"}, [&] { return beyond; });
      return answer(point, point != beyond);
    });
    return last || job.read<std::int64_t>(result) != host_index(none);
  });
  return result;
}

/// Whether the mask holds at some point, or `negated` at none.
Folded any_element(Job& job, const Flow& flow, bool negated) {
  const auto answer = [&](const Value& found) { return negated ? !found : found; };
  if (inside_body() && !flow.is_line) return Folded(answer(cast<bool>(walk_to_kept(flow, false) < length(flow))));
  const Flow masks = transformed(flow, [](const Point& point, ir::ExprSpan) { return Point{true, point.mask}; });
  Folded result;
  visit_chunks(flow, false, largest_chunk, [&](std::int64_t start, std::int64_t count, bool last) {
    result = job.evaluate([&] { return answer(reduce(window(masks, start, count), {"any"})); });
    return last || job.read<bool>(result) != negated;
  });
  return result;
}

}  // namespace

Folded search(Job& job, const Flow& flow, Search search) {
  const trace::Setting reading(job.reads_values, true);
  const Flow hits = keep_where(flow, search != Search::all);
  if (search == Search::any || search == Search::all) return any_element(job, hits, search == Search::all);
  const std::int64_t origin = first_position(flow);
  Folded found = find_element(job, hits, search == Search::last, origin, std::min<std::int64_t>(origin, 0) - 1);
  if (!flow.masked) return found;

  // Its position among the elements is the number of them at earlier points.
  const Value point = found;
  const Flow earlier = window(flow, 0, max(point, 0));
  return job.evaluate([&] { return count(earlier) + min(point, 0); });
}

Value first_element(Job& job, const Flow& flow) {
  return as_index(find_element(job, flow, false, 0, length(flow)), "a point");
}

Value points_holding(Job& job, const Flow& flow, const Value& count) {
  if (!flow.masked) return min(count, length(flow));
  if (inside_body()) {
    const auto keep_going = [&](Arguments state) { return (state[0][0] < length(flow)) & (state[0][1] > 0); };
    const auto step = [&](Arguments state) {
      const Value point = state[0][0];
      return make_pair(point + 1, state[0][1] - trace::wrap(flow.at_position(index_node(point)).mask));
    };
    return detail::trace_while(make_pair(0, count), keep_going, step)[0];
  }
  std::int64_t missing = host_index(count), points = host_index(length(flow));
  if (missing == 0) return 0;
  visit_chunks(flow, false, largest_stored_chunk, [&](std::int64_t start, std::int64_t size, bool) {
    const Array found = collect(job, positions(window(flow, start, size), start));
    if (found.size() >= missing) points = job.read<std::int64_t>(found.select(0, missing - 1)) + 1;
    missing -= found.size();
    return missing <= 0;
  });
  return points;
}

}  // namespace ricci::fold
