// A core takes part of a recurrence's batch through many steps, with its state in the first cache. The lanes of a
// vector are either neighbours in the batch, a tile of which then goes together, or neighbours within one state.
#include "backend/cpu/recurrence.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>

#include "backend/cpu/emit/arithmetic.hpp"
#include "backend/cpu/kernel/frame.hpp"
#include "backend/cpu/native/jit.hpp"
#include "backend/cpu/schedules/boxes.hpp"
#include "backend/cpu/schedules/prepare.hpp"
#include "backend/cpu/wavefront.hpp"
#include "base/fork.hpp"
#include "ir/queries.hpp"
#include "ir/rewrite.hpp"
#include "ir/work.hpp"
#include "schedule/choice.hpp"
#include "schedule/patterns/recurrence.hpp"

namespace ricci::backend::cpu {
namespace {

using schedule::Recurrence;

// Shorter rows are as fast either way.
constexpr std::int64_t least_descending_row_bytes = 512;

struct Vectors {
  int lanes = 1;
  /// The most points along the batch's last axis that go together, in the lanes; 0 if those lie within a state.
  std::int64_t tile = 0;
  /// A tile's points are taken from the last to the first.
  bool descends = false;
  /// For one step of the outermost loop, in the whole batch.
  double step_cycles = 0;
};

const ir::Item& main_loop(const Recurrence& recurrence) {
  return *std::ranges::find_if(recurrence.items, &ir::Item::is_loop);
}

bool is_scattered(const schedule::Access& access, std::size_t axis) {
  return !access.is_regular(axis) || std::abs(access.strides[axis]) > 1;
}

// Each point then keeps a line in use for many steps, and a wide tile's lines would push each other out of the cache.
bool streams_apart(const Recurrence& recurrence) {
  bool found = false;
  for (const ir::Kernel* stage : ir::kernels_in(main_loop(recurrence))) {
    for (const schedule::Access& access : schedule::accesses(*stage))
      found = found ||
              (access.buffer->slot < recurrence.first_on_chip && is_scattered(access, recurrence.batch.size() - 1));
  }
  return found;
}

// A prefetcher follows addresses that keep falling, but not rows that each rise and start below the last.
bool walks_down_memory(const Recurrence& recurrence, std::int64_t tile) {
  std::int64_t rising = 0, falling = 0;
  for (const ir::Kernel* stage : ir::kernels_in(main_loop(recurrence))) {
    for (const schedule::Access& access : schedule::accesses(*stage)) {
      if (access.buffer->slot >= recurrence.first_on_chip || access.strides[recurrence.batch.size() - 1] != 1) continue;
      const std::int64_t pace = access.strides[recurrence.first_own_axis() - 1];
      rising += pace > 0 ? 1 : 0;
      falling += -pace <= tile && -pace * size_of(access.buffer->type) >= least_descending_row_bytes ? 1 : 0;
    }
  }
  return falling > rising;
}

// Roughly the cycles of one point of the batch, with the lanes along the batch or not.
double cycles_of(const Recurrence& recurrence, int lanes, bool along_batch) {
  double cycles = 0;
  recurrence.each_stage([&](const ir::Kernel& stage, double runs) {
    const bool has_axes = stage.domain.size() > recurrence.first_own_axis();
    const std::size_t axis = along_batch ? recurrence.batch.size() - 1 : stage.domain.size() - 1;
    const std::int64_t extent = along_batch || has_axes ? stage.domain[axis] : 1;
    double each = ir::operation_count(ir::roots(stage)) / recurrence_operations_in_cycle;
    for (const schedule::Access& access : schedule::accesses(stage)) {
      if (extent > 1 && is_scattered(access, axis) && !(along_batch && access.buffer->slot >= recurrence.first_on_chip))
        each += lanes * recurrence_gather_cycles;
    }
    if (extent == 1 && ir::contains(stage, ir::Op::fold)) each = each / lanes + recurrence_collapse_cycles;
    const double vectors = static_cast<double>(divide_up(extent, lanes)) / static_cast<double>(extent);
    cycles += runs * (static_cast<double>(recurrence.points_of(stage)) * vectors * each +
                      (along_batch ? 0 : recurrence_stage_cycles));
  });
  return cycles;
}

Vectors choose_vectors(const Recurrence& recurrence, const Isa& isa) {
  std::int64_t widest = 4;
  recurrence.each_stage([&](const ir::Kernel& stage, double) {
    for (const ir::Assignment& one : *ir::assignments(stage)) widest = std::max(widest, size_of(one.buffer->type));
  });
  Vectors vectors{isa.vector_bytes() / static_cast<int>(widest)};
  double cycles = cycles_of(recurrence, vectors.lanes, false);
  const std::int64_t room = recurrence_tile_bytes / std::max<std::int64_t>(recurrence.bytes_on_chip(), 1);
  if (!recurrence.batch.empty() && recurrence.bytes_on_chip() * vectors.lanes <= recurrence_state_bytes &&
      cycles_of(recurrence, vectors.lanes, true) < cycles) {
    cycles = cycles_of(recurrence, vectors.lanes, true);
    vectors.tile =
        std::clamp<std::int64_t>(room / vectors.lanes * vectors.lanes, vectors.lanes, recurrence_widest_tile);
    if (streams_apart(recurrence)) vectors.tile = vectors.lanes;
    vectors.descends = vectors.tile > vectors.lanes && walks_down_memory(recurrence, vectors.tile);
  }
  vectors.step_cycles =
      cycles * static_cast<double>(ir::volume(recurrence.batch)) / static_cast<double>(main_loop(recurrence).count);
  return vectors;
}

class RecurrenceExecutable final : public Executable {
 public:
  RecurrenceExecutable(const ir::Program& program, Recurrence recurrence, const Vectors& vectors, const Isa& isa)
      : isa_(isa), recurrence_(std::move(recurrence)), vectors_(vectors), steps_(main_loop(recurrence_).count) {
    ir::Write all;
    for (ir::Item& item : recurrence_.items) {
      for (ir::Kernel* stage : ir::kernels_in(item)) {
        prepare_stage(*stage);
        all.assignments.insert(all.assignments.end(), ir::assignments(*stage)->begin(), ir::assignments(*stage)->end());
      }
    }
    schedule::Generic& generic = blueprint_.generic = schedule::generalise({{}, std::move(all)}, 1);
    blueprint_.polls_in_folds = true;
    for (const schedule::Generic::Pointer& pointer : generic.pointers) {
      blueprint_.invariant.push_back(std::ranges::none_of(generic.pointers, [&](const auto& other) {
        return other.written && program.may_overlap(other.slot, pointer.slot);
      }));
    }
    key_ = blueprint_.key().mix(vectors_.lanes).mix(vectors_.tile).mix(recurrence_.batch.size()).mix(recurrence_.depth);
    // The state lies in scratch memory, so a run may pass any address for it.
    for (schedule::Generic::Pointer& pointer : generic.pointers) {
      const bool is_on_chip = pointer.slot >= recurrence_.first_on_chip;
      const std::int64_t length =
          is_on_chip ? recurrence_.on_chip[std::exchange(pointer.slot, 0) - recurrence_.first_on_chip]->shape[0] : 0;
      places_.push_back(is_on_chip ? state_bytes_ : -1);
      state_bytes_ += round_up(length * size_of(pointer.type) * std::max<std::int64_t>(vectors_.tile, 1), cache_line);
      key_.mix(places_.back());
    }
    describe(recurrence_.items);
    key_.mix(state_bytes_);
  }

  void compile() override {
    module_ = obtain_module(key_, isa_, [&] { return code(); });
  }

  // The steps go in parts, between which progress is reported.
  void run(const Launch& launch) const override {
    std::vector<std::uint64_t> words(blueprint_.generic.words());
    blueprint_.generic.pack(launch.slots, launch.scalars, launch.step, words.data());
    const int threads = threads_for(launch, vectors_.step_cycles * static_cast<double>(steps_));
    const std::int64_t last = recurrence_.batch.empty() ? 1 : recurrence_.batch.back(),
                       rows = ir::volume(recurrence_.batch) / last;
    const std::int64_t tile =
        vectors_.tile == 0
            ? 1
            : std::min(vectors_.tile, round_up(divide_up(last, divide_up(threads, rows)), vectors_.lanes));
    const std::int64_t tiles = divide_up(last, tile), teams = rows * tiles;
    const std::int64_t tasks = std::min<std::int64_t>(teams, recurrence_tasks_for_a_thread * threads);
    const double affordable =
        recurrence_part_cycles * static_cast<double>(std::min<std::int64_t>(threads, tasks)) / vectors_.step_cycles;
    const auto length = static_cast<std::int64_t>(
        std::min(std::max(affordable, recurrence_least_part_steps), static_cast<double>(steps_ - steps_ % 2 + 2)));
    const auto function = reinterpret_cast<void (*)(Task*)>(module_->functions()[static_cast<std::size_t>(Entry::run)]);
    for (std::int64_t first = 0; first < steps_ && !has_failed(launch.status); first += length) {
      const std::int64_t count = std::min(length, steps_ - first);
      const auto report = [&](double fraction) {
        (*launch.progress)((static_cast<double>(first) + fraction * static_cast<double>(count)) /
                           static_cast<double>(steps_));
      };
      const FunctionRef<void(double)> progress = report;
      const Team team{threads, static_cast<std::size_t>(state_bytes_),
                      launch.progress != nullptr ? &progress : nullptr};
      run_tasks(team, tasks, [&](std::int64_t number, std::byte* scratch, const Poll& poll) {
        std::vector<std::int64_t> box(recurrence_.batch.size() + 1);
        box.insert(box.end(), counts_.begin(), counts_.end());
        Task task{.words = words.data(),
                  .box = box.data(),
                  .status = launch.status,
                  .panels = scratch,
                  .first = first,
                  .end = first + count,
                  .poll = &poll};
        const auto start = [&](std::int64_t k) { return k * (teams / tasks) + std::min(k, teams % tasks); };
        for (std::int64_t own = start(number); own < start(number + 1); ++own) {
          std::int64_t rest = own / tiles;
          box[0] = std::min(tile, last - own % tiles * tile);
          for (std::size_t axis = recurrence_.batch.size(); axis-- > 0;) {
            const bool is_last = axis + 1 == recurrence_.batch.size();
            box[axis + 1] = is_last ? own % tiles * tile
                                    : std::exchange(rest, rest / recurrence_.batch[axis]) % recurrence_.batch[axis];
          }
          if (vectors_.descends) box[recurrence_.batch.size()] += box[0] - 1;
          function(&task);
          if (has_failed(launch.status) || (own % recurrence_teams_between_polls == 0 && poll())) return false;
        }
        return true;
      });
    }
  }

  std::string schedule() const override {
    const std::string lanes =
        vectors_.tile > 0 ? fmt::format("tiles of up to {} recurrences in vectors of {}", vectors_.tile, vectors_.lanes)
                          : fmt::format("a recurrence for each core in vectors of {}", vectors_.lanes);
    return fmt::format("{}, {}, with {} bytes of state in cache", isa_.name(), lanes, state_bytes_);
  }

  std::size_t scratch_bytes() const override {
    return static_cast<std::size_t>(state_bytes_) * std::thread::hardware_concurrency();
  }

  std::string code() const override {
    const std::lock_guard lock(generating_);
    Code code(isa_);
    add_entry(code, blueprint_, Entry::run, [&](Frame& frame) { Writer(*this, frame).write(); });
    return code.text(entry_names);
  }

 private:
  // A task's box holds the length of its tile, its point of the batch, and the counts of the loops.
  class Writer {
   public:
    Writer(const RecurrenceExecutable& owner, Frame& frame)
        : owner_(owner),
          recurrence_(owner.recurrence_),
          frame_(frame),
          code_(frame.code),
          box_(frame.address(&Task::box)),
          next_(ir::assignments(frame.kernel)->begin()),
          tile_(next_number()) {}

    void write() {
      for (std::size_t axis = 0; axis < recurrence_.batch.size(); ++axis) frame_.site.indices.push_back(next_number());
      const Reg scratch = frame_.address(&Task::panels);
      for (std::size_t k = 0; k < owner_.places_.size(); ++k) {
        if (owner_.places_[k] < 0) continue;
        // On the stack, scalar state moves into registers.
        frame_.environment.pointers[k].address = owner_.state_bytes_ <= recurrence_stack_bytes
                                                     ? code_.stack_bytes(owner_.bytes_at(k))
                                                     : code_.offset(scratch, Type::uint8, number(owner_.places_[k]));
      }
      write(recurrence_.items, 0);
    }

   private:
    Reg next_number() { return code_.load(code_.offset(box_, Type::int64, number(numbers_++)), Type::int64, 1, true); }

    void write(const ir::Items& items, std::size_t depth) {
      for (const ir::Item& item : items) {
        if (!item.is_loop()) {
          write(item.kernel);
          continue;
        }
        const Reg count = next_number();
        code_.loop(depth == 0 ? frame_.integer(&Task::first) : number(0),
                   depth == 0 ? frame_.integer(&Task::end) : count, number(1), [&](const Reg& step) {
                     frame_.site.indices.resize(recurrence_.first_own_axis(), number(0));
                     frame_.site.indices[recurrence_.batch.size() + depth] = step;
                     if (depth > 0) count_trip(frame_.environment);
                     write(item.body, depth + 1);
                   });
      }
    }

    void write(const ir::Kernel& stage) {
      const auto first = std::exchange(next_, next_ + std::ssize(*ir::assignments(stage)));
      const Assigner assigner(*owner_.blueprint_.generic.graph, {first, next_});
      const bool along_batch = owner_.vectors_.tile > 0;
      const bool in_lanes =
          along_batch || (stage.domain.size() > recurrence_.first_own_axis() &&
                          (stage.domain.back() * 4 > owner_.vectors_.lanes || !ir::contains(stage, ir::Op::fold)));
      style_folds(stage, in_lanes);
      // One more index is the place within the tile, or else the first point of the vector.
      frame_.site.indices.resize(stage.domain.size() + 1, number(0));
      const std::size_t end = stage.domain.size() - (in_lanes && !along_batch ? 1 : 0);
      frame_.low.assign(stage.domain.size() + 1, number(0));
      frame_.high.clear();
      for (const std::int64_t extent : stage.domain) frame_.high.push_back(number(extent));
      frame_.high.push_back(tile_);
      const std::size_t size = assigner.listing().types.size();
      const int vectors = size > unrolling_budget || !ir::contains(stage, ir::Op::fold) ? 1 : 2;
      frame_.each_point(recurrence_.first_own_axis(), end, [&] {
        if (!in_lanes) return assigner.assign(frame_, frame_.site);
        frame_.each_vector(end, owner_.vectors_.lanes, vectors, [&](std::vector<Site>& sites) {
          for (Site& site : sites) {
            if (!along_batch) site.indices.back() = Lanes(site.indices[end].base(), site.indices[end].step(), 1);
          }
          const std::vector<Values> results = evaluate(frame_.environment, assigner.listing(), sites);
          for (std::size_t k = 0; k < sites.size(); ++k) assigner.store(frame_, results[k], sites[k].mask);
        });
      });
    }

    void style_folds(const ir::Kernel& stage, bool in_lanes) const {
      double terms = 0;
      bool are_stabilised = true;
      for (const ir::Expr node : ir::postorder(ir::roots(stage), ir::holds_fold)) {
        if (node->op != ir::Op::fold) continue;
        terms = std::max(terms, ir::has_fixed_extents(node) ? ir::trip_count(node) : HUGE_VAL);
        are_stabilised = are_stabilised && node->traits.stabilised;
      }
      FoldStyle style{.lanes = in_lanes ? 1 : owner_.vectors_.lanes, .blocked = terms > most_unblocked_inner_terms};
      if (in_lanes) style.unroll = are_stabilised ? terms_in_a_group : 4;
      if (in_lanes) style.interleave = 2;
      if (in_lanes && !are_stabilised) style.accumulators = 2;
      frame_.environment.inner_style = style;
      frame_.environment.polls_in_folds = terms > recurrence_part_cycles;
    }

    const RecurrenceExecutable& owner_;
    const Recurrence& recurrence_;
    Frame& frame_;
    Code& code_;
    const Reg box_;
    std::int64_t numbers_ = 0;
    std::vector<ir::Assignment>::const_iterator next_;
    const Reg tile_;
  };

  std::int64_t bytes_at(std::size_t pointer) const {
    const auto next =
        std::ranges::find_if(std::span(places_).subspan(pointer + 1), [](std::int64_t place) { return place >= 0; });
    return (next != std::span(places_).end() ? *next : state_bytes_) - places_[pointer];
  }

  // In a tile, the points' states are interleaved, and the last index of the batch gives where the tile starts.
  void prepare_stage(ir::Kernel& stage) const {
    ir::Graph& graph = *recurrence_.graph;
    if (vectors_.tile == 0) test_whole_vectors(recurrence_, stage, vectors_.lanes);
    schedule::Nest nest{recurrence_.graph, std::move(stage)};
    prepare_for_scheduling(nest);
    stage = std::move(nest.kernel);
    if (vectors_.tile == 0) return;
    const ir::Expr place = graph.index(0, stage.domain.size(), vectors_.tile);
    const std::size_t last = recurrence_.batch.size() - 1;
    // Nodes are copied as they are, since their sum no longer shows that loads are in bounds.
    ir::rewrite(graph, stage, [&](ir::Expr node, ir::ExprSpan operands) -> ir::Expr {
      if (node->op == ir::Op::index && node->level == 0 && node->position == last)
        return vectors_.descends ? graph.sub(node, place) : graph.add(node, place);
      if (node->op != ir::Op::load) return nullptr;
      const ir::Exprs moved{operands[0], interleaved(node->buffer, operands[1], place)};
      ir::Node load = *node;
      load.operands = moved;
      return graph.intern(load);
    });
    for (ir::Assignment& one : *ir::assignments(stage))
      one.subscripts = {interleaved(one.buffer, one.subscripts[0], place)};
  }

  ir::Expr interleaved(const ir::Buffer* buffer, ir::Expr offset, ir::Expr place) const {
    ir::Graph& graph = *recurrence_.graph;
    return buffer->slot < recurrence_.first_on_chip ? offset
                                                    : graph.add(graph.mul(offset, graph.integer(vectors_.tile)), place);
  }

  // Notes the loops' counts, and mixes all else that shapes the code into the key.
  void describe(const ir::Items& items) {
    key_.mix(items.size());
    for (const ir::Item& item : items) {
      key_.mix(item.is_loop());
      if (item.is_loop()) {
        counts_.push_back(item.count);
        describe(item.body);
        continue;
      }
      key_.mix(ir::assignments(item.kernel)->size())
          .mix_all(std::span(item.kernel.domain).subspan(recurrence_.first_own_axis()));
      for (const ir::Expr node : ir::postorder(ir::roots(item.kernel), ir::holds_fold)) {
        if (node->op != ir::Op::fold) continue;
        key_.mix(ir::has_fixed_extents(node))
            .mix(ir::trip_count(node) > most_unblocked_inner_terms)
            .mix(ir::trip_count(node) > recurrence_part_cycles);
      }
    }
  }

  const Isa& isa_;
  Recurrence recurrence_;
  const Vectors vectors_;
  const std::int64_t steps_;
  Blueprint blueprint_;
  /// For each pointer, where its array starts among the state, or -1.
  std::vector<std::int64_t> places_;
  std::int64_t state_bytes_ = 0;
  std::vector<std::int64_t> counts_;
  Digest key_;
  std::shared_ptr<const Module> module_;
  /// Generating code adds to the graph.
  mutable Mutex generating_;
};

}  // namespace

std::unique_ptr<Executable> prepare_recurrence(const ir::Program& program, const ir::Loop& loop, const Isa& isa) {
  std::optional<Recurrence> recurrence = schedule::find_recurrence(program, loop, {recurrence_state_bytes, 0, true});
  if (!recurrence) return nullptr;
  const Vectors vectors = choose_vectors(*recurrence, isa);
  double heaviest = 0, terms = 0;
  std::size_t nodes = 0;
  recurrence->each_stage([&](const ir::Kernel& stage, double) {
    const ir::Exprs all = ir::postorder(ir::roots(stage));
    nodes += all.size();
    heaviest =
        std::max(heaviest, static_cast<double>(recurrence->points_of(stage)) * ir::operation_count(ir::roots(stage)));
    for (const ir::Expr node : all) {
      if (node->op == ir::Op::intrinsic) require_intrinsic(node);
      if (node->op == ir::Op::fold)
        terms = std::max(terms, ir::trip_count(node) * static_cast<double>(recurrence->points_of(stage)));
    }
  });
  const double teams = static_cast<double>(ir::volume(recurrence->batch)) / (vectors.tile > 0 ? vectors.lanes : 1);
  const double kernel_cycles =
      heaviest * static_cast<double>(ir::volume(recurrence->batch)) / vectors.lanes / recurrence_operations_in_cycle;
  // An inner loop may have a wider batch.
  const double part_cycles = recurrence->depth > 1 ? vectors.step_cycles : kernel_cycles;
  if (schedule::unprofitable(teams < recurrence_enough_teams && part_cycles > least_shared_cycles,
                             "threads can share each of its steps") ||
      schedule::unprofitable(terms > recurrence_most_terms, "a step has products that register tiles run faster") ||
      schedule::unprofitable(nodes > most_vectorised_statements, "its code would be too long"))
    return nullptr;
  return std::make_unique<RecurrenceExecutable>(program, std::move(*recurrence), vectors, isa);
}

}  // namespace ricci::backend::cpu
