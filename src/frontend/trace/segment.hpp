// A stretch of a function between two places where its paths meet: see merger.hpp.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "frontend/trace/arms.hpp"

namespace ricci::trace {

/// All that can be seen of a run at a decision.
struct Snapshot {
  /// Has no result.
  Outcome effects{};
  std::vector<detail::ValueData> values{};
  std::vector<Digest> digests{};
  Digest digest{};
};
Snapshot take_snapshot(const Context& context, std::span<Value* const> values);
Digest digest_of(Context& context, const Outcome& outcome);

/// What a run does next.
struct Step {
  enum class Kind : std::uint8_t {
    unknown,
    impossible,  // the segment's own decisions rule it out
    unreached,   // no run could be made to come here, so it is a check that fails
    decision,
    end,
  };
  Kind kind = Kind::unknown;
  Step* parent = nullptr;

  // A decision.
  ir::Expr condition = nullptr;
  Digest place{};
  Snapshot snapshot{};
  /// After false, and after true.
  std::array<std::unique_ptr<Step>, 2> next{};
  /// Whether it is left to the next segment, and then its own version of each of the join's `choices`.
  bool joins = false;
  ir::Exprs versions{};
  /// Whether a path through it comes to the join, and the answer that changes fewer Values on the way.
  bool arrives = false;
  std::optional<bool> quiet_answer{};

  // An end.
  Outcome outcome{};
  Digest digest{};
};

/// What every run continues with once it has come to the end of a segment.
struct Join {
  /// The Values that differ between paths, and the tuple that takes their places.
  std::vector<std::size_t> positions;
  ValueType type;
  ir::Exprs nodes;
  ir::Expr condition = nullptr;
  Outcome effects{};
  /// Every node that is a choice among the paths' own.
  ir::Exprs choices;
};

struct Segment {
  std::unique_ptr<Step> root = std::make_unique<Step>();
  std::optional<Join> join{};
};

/// Marks the arrivals, which are at one place and have as many Values each, and gives the choice among them.
Join join_paths(Context& context, Step& root, std::span<Step* const> arrivals);
/// Undoes the marks.
void unjoin(Step& step);
/// How many decisions before the join leave the same whichever way they go. They may be there to change something else.
std::size_t count_idle(const Step& step);

/// The whole function. Nothing if no path returns.
std::optional<Explored> chain_segments(Context& context, std::span<const Segment> segments);

}  // namespace ricci::trace
