// Merging a C++ function's paths, so that n independent branches take about n runs rather than 2^n.
//
// Where the ways through a branch meet again at a later decision, they differ only in the Values that exist there. Each
// of those is replaced, in place, by the choice between its versions, and from there on one run stands for them all. So
// the function becomes a chain of segments, each a small tree of decisions that ends in such a join.
//
// That is right only if no host variable, such as an `int`, tells the paths apart later. So the chain is tested: every
// path must make the very nodes that it predicts. Where the paths are too many, every way out of each state of the
// host's variables is run instead: see host_state.hpp. A sample could miss the one path on which such a variable shows,
// so it serves only to catch a false promise. No run takes a path that no data could.
#pragma once

#include <memory>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "frontend/trace/arms.hpp"
#include "frontend/trace/host_state.hpp"
#include "frontend/trace/segment.hpp"
#include "frontend/trace/watch.hpp"

namespace ricci::trace {

class Merger {
 public:
  /// `run` runs the function once, which calls `decide`, and then puts the context back as it was.
  Merger(Context& context, FunctionRef<Outcome()> run);

  /// Nothing if the paths do not merge, or cannot all be tested and the user has not promised that they do.
  std::optional<Explored> merge(bool is_promised);
  /// With a `failure`, the condition is a check: the answer is true, and the function would otherwise end with that.
  /// Otherwise `frames` is where those of the function end on the stack.
  bool decide(ir::Expr condition, ir::Expr failure, const void* frames);
  /// What `run` must use as its scope, and to call the function.
  std::uint32_t scope() const { return walk_->reads_host ? readable_scope_ : Context::new_scope(); }
  Value call(FunctionRef<Value()> function) {
    return walk_->reads_host ? watcher_->run_readably(function) : function();
  }

 private:
  /// How one run answers where it has a choice.
  struct Walk {
    /// The chance of true or, `by_effect`, of the arm that changes fewer Values.
    double chance = 0.5;
    bool by_effect = false;
    Digest random{};
    /// Where it is bound, if anywhere, and the steps of that segment that lead there.
    const Step* goal = nullptr;
    std::unordered_set<const Step*> route{};
    /// If given, the answers, which it extends with false unless it reads the host's state.
    std::vector<bool>* script = nullptr;
    /// How many it has made, and how many of them were between two ways to a join.
    std::size_t choices = 0, forks = 0;
    bool reads_host = false;
    /// If so, its choices and the states that it has met.
    std::vector<bool> answers{};
    Digest states{};
  };
  static Walk numbered_walk(std::size_t number);

  bool add_segment();
  std::vector<Digest> candidate_places() const;
  bool gather(Step& step, const Digest& place, std::size_t depth, std::vector<Step*>& arrivals, std::size_t& leaves);
  bool try_join(const std::vector<Step*>& arrivals);
  bool reach(const Step& step);
  bool passes_tests(bool is_promised);
  bool tries_every_state();
  bool take_twice(Walk& walk);

  void take(Walk& walk);
  ir::Expr pass_join();
  void visit(ir::Expr condition, ir::Expr failure);
  HostStates::State* meet_state(const void* frames, bool is_free);
  bool choose(const HostStates::State* state);
  ir::Expr on_this_path(ir::Expr node);
  void lose_track();

  Context& context_;
  FunctionRef<Outcome()> run_;
  std::size_t first_fact_;
  /// The last has no join yet, or never will.
  std::vector<Segment> segments_;
  bool is_complete_ = false;
  /// A run has done what the chain does not predict.
  bool contradicted_ = false;
  std::size_t lucky_walk_ = 0;
  HostStates host_states_;
  /// The runs that read the host's state share it, since it shows in their frames.
  std::uint32_t readable_scope_ = Context::new_scope();

  // The run in progress.
  Walk* walk_ = nullptr;
  Watcher* watcher_ = nullptr;
  /// Null once it has gone past what is recorded.
  Step* step_ = nullptr;
  std::size_t segment_ = 0, depth_ = 0;
  bool reached_ = false;
  /// What each node is on this path, with no choice left in it, and what the path has decided in those terms.
  std::unordered_map<ir::Expr, ir::Expr> actual_;
  std::vector<Fact> actual_facts_;
};

}  // namespace ricci::trace
