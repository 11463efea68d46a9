// A team of threads takes one point of a recurrence's batch through all its steps. A team of one keeps the state in
// registers; a larger one keeps it in shared memory, with a barrier after each stage. What the steps read from arrays
// that they leave alone is loaded a chunk of steps ahead.
#include "backend/cuda/schedules/recurrence.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "backend/cuda/codegen/statements.hpp"
#include "backend/cuda/schedules/recurrence_folds.hpp"
#include "backend/cuda/schedules/recurrence_teams.hpp"
#include "backend/cuda/schedules/schedule.hpp"
#include "ir/queries.hpp"
#include "ir/rewrite.hpp"
#include "ir/stabilised.hpp"
#include "ir/work.hpp"
#include "schedule/patterns/recurrence.hpp"

namespace ricci::backend::cuda {
namespace {

using schedule::Recurrence;

class RecurrenceWriter {
 public:
  RecurrenceWriter(const ir::Program& program, const Recurrence& recurrence, const Teams& teams,
                   std::size_t first_total)
      : recurrence_(recurrence),
        teams_(teams),
        first_total_(first_total),
        graph_(*recurrence.graph),
        generator_(program, graph_, {}, 1) {
    place_ = {generator_.coordinate("point", ir::volume(recurrence.batch)), generator_.coordinate("lane", teams.lanes)};
    ir::Expr rest = place_[0].value();
    outer_.resize(recurrence.batch.size());
    for (std::size_t axis = outer_.size(); axis-- > 0;) {
      const ir::Expr extent = graph_.size(recurrence.batch[axis]);
      outer_[axis] = axis > 0 ? graph_.prim(ir::Prim::rem, {rest, extent}) : rest;
      rest = graph_.prim(ir::Prim::div, {rest, extent});
    }
  }

  LaunchPlan write() {
    generator_.run_time_number("points", ir::volume(recurrence_.batch));
    const std::string body = items_text(recurrence_.items, "  ");
    const std::int64_t shared = teams_.lanes > 1 ? teams_.per_block * team_bytes(recurrence_) : 0;
    generator_.launch({"steps", teams_.threads(), 0, static_cast<int>(shared)},
                      ceil_div(ir::volume(recurrence_.batch), teams_.per_block));
    std::string description =
        teams_.lanes == 1 ? "a recurrence in each thread, with its state in registers"
                          : fmt::format("a recurrence for each {} threads, with {} bytes of state in shared memory",
                                        teams_.lanes, recurrence_.bytes_on_chip());
    if (most_ahead_ > 0) description += fmt::format(", loading {} steps ahead", most_ahead_);
    LaunchPlan plan = generator_.finish(std::move(description));
    plan.source.declarations += fmt::format(
        "\ntemplate <class Arguments>\nINLINE void steps(const Arguments& given) {{\n"
        "  const Index team = threadIdx.x / {0}, lane = threadIdx.x % {0}, point = Index(blockIdx.x) * {1} + team;\n"
        "  if (point >= given.points) return;\n  Arguments a = given;\n{2}{3}}}\n",
        teams_.lanes, teams_.per_block, bind_state(plan.source.generic), body);
    return plan;
  }

 private:
  /// Loads that are made early, and the fields of the record that bring them to their stages.
  struct Loaded {
    std::string_view record;
    int most_words;
    ir::Exprs values{}, fields{};
    int words = 0;
  };

  /// For one loop: what is loaded some steps ahead, and what is loaded once, before the first.
  struct Ahead {
    std::size_t counter;  // the loop's axis
    Loaded streamed, fixed;
  };

  // The state's pointers are turned to registers or shared memory, so the launch may pass any address for them.
  std::string bind_state(schedule::Generic& generic) const {
    std::string text = teams_.lanes > 1 ? "  extern __shared__ __align__(16) char on_chip[];\n" : "";
    std::int64_t used = 0;
    for (std::size_t k = 0; k < generic.pointers.size(); ++k) {
      schedule::Generic::Pointer& pointer = generic.pointers[k];
      if (pointer.slot < recurrence_.first_on_chip) continue;
      const std::int64_t length =
          recurrence_.on_chip[std::exchange(pointer.slot, 0) - recurrence_.first_on_chip]->shape[0];
      if (teams_.lanes == 1) {
        text += fmt::format("  {0} state{1}[{2}];\n  a.p{1} = state{1};\n", type_name(pointer.type), k, length);
      } else {
        text += fmt::format("  a.p{} = ({}*)(on_chip + team * {} + {});\n", k, type_name(pointer.type),
                            team_bytes(recurrence_), used);
        used += round_up(length * size_of(pointer.type), 8);
      }
    }
    return text;
  }

  std::string arguments(std::string_view last_count = {}) const {
    std::string text = "a, point, lane";
    for (std::size_t k = 2; k < place_.size(); ++k)
      text +=
          k + 1 == place_.size() && !last_count.empty() ? fmt::format(", {}", last_count) : fmt::format(", t{}", k - 2);
    return text;
  }

  std::string items_text(const ir::Items& items, const std::string& indent, Ahead* ahead = nullptr) {
    std::string text;
    for (const ir::Item& item : items)
      text += item.is_loop() ? loop_text(item, indent) : stage_text(item.kernel, indent, ahead);
    return text;
  }

  std::string loop_text(const ir::Item& loop, const std::string& indent) {
    const std::size_t id = loops_++;
    const std::string t = fmt::format("t{}", place_.size() - 2), count = fmt::format("a.count{}", id);
    generator_.run_time_number(count.substr(2), loop.count);
    place_.push_back(generator_.coordinate(t, loop.count));
    outer_.push_back(place_.back().value());
    Ahead early{outer_.size() - 1,
                {"ahead", std::max(teams_.spare_registers, recurrence_least_words_ahead)},
                {"fixed", teams_.fixed_words}};
    const Loaded& ahead = early.streamed;
    const bool is_innermost = std::ranges::none_of(loop.body, &ir::Item::is_loop);
    operations_ = 0;
    const std::string step = items_text(loop.body, indent + "    ", is_innermost ? &early : nullptr);
    std::string text;
    if (!is_innermost) {
      text = fmt::format("{0}for (Index {1} = 0; {1} < {2}; ++{1}) {{\n{3}{0}}}\n", indent, t, count, step);
    } else {
      const double most =
          std::min(recurrence_unrolled_operations / std::max(operations_, 1.0), recurrence_most_steps_ahead);
      const int chunk =
          std::max(1, std::min(ahead.words > 0 ? teams_.spare_registers / ahead.words : 4, static_cast<int>(most)));
      if (ahead.words > 0) most_ahead_ = std::max(most_ahead_, chunk);
      const std::string record = fmt::format("Ahead{}", id);
      generator_.record(record, "unused", types_of(ahead.values));
      generator_.function(Returns::record(record), fmt::format("fetch{}", id), place_, {ahead.values});
      generator_.record(fmt::format("Fixed{}", id), "unused", types_of(early.fixed.values));
      generator_.function(Returns::record(fmt::format("Fixed{}", id)), fmt::format("fetch_fixed{}", id), place_,
                          {early.fixed.values});
      // The last chunk's loads are repeated rather than guarded, which also warms the cache for the steps left over.
      text = fmt::format(
          "{0}{{\n"
          "{0}  const Fixed{5} fixed = fetch_fixed{5}({9});\n"
          "{0}  Index first = 0;\n"
          "{0}  {3} next[{4}];\n"
          "{0}  if ({2} >= {4}) UNROLL for (int k = 0; k < {4}; ++k) next[k] = fetch{5}({6});\n"
          "{0}  NO_UNROLL for (; first <= {2} - {4}; first += {4}) {{\n"
          "{0}    {3} now[{4}];\n"
          "{0}    const Index later = prim_min<Index>(first + {4}, {2} - {4});\n"
          "{0}    UNROLL for (int k = 0; k < {4}; ++k) now[k] = next[k], next[k] = fetch{5}({7});\n"
          "{0}    UNROLL for (int k = 0; k < {4}; ++k) {{\n"
          "{0}    const Index {1} = first + k;\n"
          "{0}    const {3}& ahead = now[k];\n{8}{0}    }}\n"
          "{0}  }}\n",
          indent, t, count, record, chunk, id, arguments("k"), arguments("later + k"), step, arguments("0"));
      if (chunk > 1) {
        text += fmt::format(
            "{0}  NO_UNROLL for (Index {1} = first; {1} < {2}; ++{1}) {{\n{0}    const {3} ahead = "
            "fetch{4}({5});\n{6}{0}  }}\n",
            indent, t, count, record, id, arguments(), step);
      }
      text += indent + "}\n";
    }
    place_.pop_back();
    outer_.pop_back();
    return text;
  }

  // Short folds are written out, so that their loads can be shared and made ahead.
  ir::Kernel unrolled(ir::Kernel stage) const {
    ir::rewrite(graph_, stage, [&](ir::Expr node, ir::ExprSpan operands) {
      const bool is_short = node->op == ir::Op::fold && ir::trip_count(node) <= recurrence_unrolled_terms;
      return is_short && ir::is_logsumexp(node) ? ir::peak_then_sum(graph_, graph_.rebuild(node, operands)) : nullptr;
    });
    ir::rewrite(graph_, stage, [&](ir::Expr node, ir::ExprSpan operands) -> ir::Expr {
      if (node->op != ir::Op::fold || !ir::has_fixed_extents(node) || ir::trip_count(node) > recurrence_unrolled_terms)
        return nullptr;
      const ir::Expr fold = graph_.rebuild(node, operands);
      const bool is_light = ir::operation_count({&fold, 1}) <= recurrence_unrolled_operations;
      return is_light && fold->op == ir::Op::fold ? graph_.tuple(ir::unroll(graph_, fold)) : fold;
    });
    // Where one of the lanes that share a fold stores its total, all must still compute it.
    for (ir::Assignment& one : *ir::assignments(stage)) {
      if (one.buffer->slot < first_total_) guard(one, std::exchange(one.mask, nullptr));
    }
    return stage;
  }

  void guard(ir::Assignment& one, ir::Expr mask) const {
    if (mask == nullptr || mask == graph_.boolean(true)) return;
    for (ir::Expr* part : {&one.value, &one.subscripts[0], &one.mask}) {
      if (*part != nullptr && !(*part)->speculatable)
        *part = graph_.if_(mask, *part, graph_.constant((*part)->type, 0));
    }
    one.mask = one.mask != nullptr ? graph_.both(mask, one.mask) : mask;
  }

  // The stage's indices at the point with this row-major number.
  ir::Binding at_point(const ir::Kernel& stage, ir::Expr number) const {
    ir::Binding binding{0, outer_};
    binding.indices.resize(stage.domain.size());
    for (std::size_t axis = stage.domain.size(); axis-- > recurrence_.first_own_axis();) {
      const ir::Expr extent = graph_.integer(stage.domain[axis]);
      binding.indices[axis] =
          axis > recurrence_.first_own_axis() ? graph_.prim(ir::Prim::rem, {number, extent}) : number;
      number = graph_.prim(ir::Prim::div, {number, extent});
    }
    return binding;
  }

  ir::Exprs loads_to_advance(const ir::Kernel& stage, const Ahead& ahead) const {
    const auto is_stale = [&](ir::Expr node) {
      return node->op == ir::Op::load && !recurrence_.readable_ahead.contains(node->buffer->slot);
    };
    return separable_parts(ir::roots(stage), [&](ir::Expr node) {
      const bool is_padded =
          node->op == ir::Op::if_ && node->operands[1]->op == ir::Op::load && node->operands[2]->is_constant();
      const bool has_room = (node->axes >> ahead.counter & 1U) != 0 || ahead.fixed.most_words > 0;
      return (node->op == ir::Op::load || is_padded) && has_room &&
             std::ranges::none_of(ir::postorder({&node, 1}), is_stale);
    });
  }

  // Null if there are no registers left.
  ir::Expr field_for(Loaded& ahead, ir::Expr value) {
    const auto known = std::ranges::find(ahead.values, value);
    if (known != ahead.values.end()) return ahead.fields[static_cast<std::size_t>(known - ahead.values.begin())];
    if (ahead.words >= ahead.most_words) return nullptr;
    ahead.words += size_of(value->type) > 4 ? 2 : 1;
    ahead.fields.push_back(generator_.leaf(fmt::format("{}.v{}", ahead.record, ahead.values.size()), value->type));
    ahead.values.push_back(value);
    return ahead.fields.back();
  }

  // The assignments of one of a thread's points, which may lie past the end.
  void add_point(const ir::Kernel& stage, ir::Expr number, const ir::Exprs& advanced, Ahead* ahead,
                 std::vector<ir::Assignment>& all) {
    const std::int64_t points = recurrence_.points_of(stage);
    const ir::Binding inside = at_point(stage, graph_.prim(ir::Prim::min, {number, graph_.integer(points - 1)}));
    std::unordered_map<ir::Expr, ir::Expr> fields;
    for (const ir::Expr load : advanced) {
      Loaded& loaded = (load->axes >> ahead->counter & 1U) != 0 ? ahead->streamed : ahead->fixed;
      fields[load] = field_for(loaded, ir::substitute(graph_, load, inside));
    }
    ir::Kernel copy = stage;
    ir::rewrite(graph_, copy,
                [&](ir::Expr node, ir::ExprSpan) { return fields.contains(node) ? fields.at(node) : nullptr; });
    ir::substitute_indices(graph_, copy, at_point(stage, number).indices);
    const ir::Expr exists = graph_.lt(number, graph_.integer(points));
    for (ir::Assignment& one : *ir::assignments(copy)) {
      // A lane with no point must not read what another is writing.
      if (exists != graph_.boolean(true))
        one.value = graph_.if_(exists, one.value, graph_.constant(one.value->type, 0));
      guard(one, exists);
      all.push_back(std::move(one));
    }
  }

  std::string stage_text(const ir::Kernel& given, const std::string& indent, Ahead* ahead) {
    const ir::Kernel stage = unrolled(given);
    const std::int64_t points = recurrence_.points_of(stage), each = ceil_div(points, teams_.lanes);
    const std::string name = fmt::format("stage{}", stages_++);
    operations_ += static_cast<double>(each) * operations_at_point(stage);
    std::vector<ir::Assignment> all;
    Variables parameters = place_;
    std::string text;
    if (teams_.lanes > 1 && each > recurrence_lane_points) {
      parameters.push_back(generator_.coordinate("at", points));
      add_point(stage, parameters.back().value(), {}, nullptr, all);
      text = fmt::format("{}for (Index at = lane; at < {}; at += {}) {}({}, at);\n", indent, points, teams_.lanes, name,
                         arguments());
    } else {
      const ir::Exprs advanced = ahead != nullptr ? loads_to_advance(stage, *ahead) : ir::Exprs();
      const ir::Expr lane = teams_.lanes > 1 ? place_[1].value() : graph_.integer(0);
      for (std::int64_t k = 0; k < each; ++k)
        add_point(stage, graph_.add(lane, graph_.integer(k * teams_.lanes)), advanced, ahead, all);
      if (ahead != nullptr)
        parameters.push_back({fmt::format("const Ahead{0}& ahead, const Fixed{0}& fixed", loops_ - 1), {}});
      text = fmt::format("{}{}({}{});\n", indent, name, arguments(), ahead != nullptr ? ", ahead, fixed" : "");
    }
    generator_.function(Returns::nothing(), name, parameters, {.assignments = std::move(all)});
    if (teams_.lanes == 1) return text;
    return text + indent +
           (teams_.lanes > 32
                ? "__syncthreads();\n"
                : fmt::format("__syncwarp({:#x}U);\n", (std::uint64_t{1} << std::min(teams_.threads(), 32)) - 1));
  }

  const Recurrence& recurrence_;
  const Teams teams_;
  /// The slots from here on hold the totals of shared folds.
  const std::size_t first_total_;
  ir::Graph& graph_;
  Generator generator_;
  /// The point of the batch, the lane, and the counts of the loops that are open.
  Variables place_;
  /// The same as a stage's first indices.
  ir::Exprs outer_;
  std::size_t loops_ = 0, stages_ = 0;
  double operations_ = 0;  // of a thread in the present step
  int most_ahead_ = 0;
};

}  // namespace

std::optional<LaunchPlan> plan_recurrence(const ir::Program& program, const ir::Loop& loop, const Chip& chip) {
  constexpr std::int64_t most_bytes = recurrence_shared_bytes - 1024;
  std::optional<Recurrence> recurrence =
      schedule::find_recurrence(program, loop, {most_bytes, recurrence_threads_enough, false});
  if (!recurrence) return std::nullopt;
  const Teams teams = tune_teams(*recurrence, chip);
  const std::size_t first_total = recurrence->first_on_chip + recurrence->on_chip.size();
  share_folds(*recurrence, {teams.lanes, std::min(teams.threads(), chip.warp_size), teams.fixed_words,
                            most_bytes / teams.per_block});
  if (unprofitable(is_faster_apart(*recurrence, teams, ir::item_of(program, loop), chip),
                   "a step has too much work for the blocks that could share it"))
    return std::nullopt;
  return RecurrenceWriter(program, *recurrence, teams, first_total).write();
}

}  // namespace ricci::backend::cuda
