#include "backend/cuda/tensor/preparations.hpp"

#include <fmt/format.h>

#include "backend/compile.hpp"
#include "backend/cuda/driver/gpu.hpp"
#include "backend/cuda/schedules/choose.hpp"
#include "ir/linear.hpp"
#include "ir/rewrite.hpp"

namespace ricci::backend::cuda {
namespace {

class Prepared final : public Executable {
 public:
  Prepared(const Problem& problem, const Preparations& preparations, std::unique_ptr<Executable> main)
      : gpu_(problem.gpu), given_slots_(problem.program.slots.size()) {
    const ir::Program& program = *preparations.program;
    for (std::size_t slot = given_slots_; slot < program.slots.size(); ++slot) {
      const detail::Layout& layout = *program.slots[slot].layout;
      offsets_.push_back(bytes_);
      bytes_ += static_cast<std::size_t>(round_up(layout.size * static_cast<std::int64_t>(layout.item_size), 256));
    }
    for (const ir::Kernel& kernel : preparations.kernels) {
      steps_.push_back(choose_schedule(program, kernel, problem.chip, gpu_, problem.numerics));
    }
    steps_.push_back(std::move(main));
  }

  void compile() override {
    std::vector<Executable*> steps;
    for (const auto& step : steps_) steps.push_back(step.get());
    compile_all(steps);
  }

  void run(const Launch& launch) const override {
    const std::shared_ptr<detail::Storage> memory = gpu_->allocate(bytes_, launch.options->stream);
    std::vector<std::byte*> slots(launch.slots, launch.slots + given_slots_);
    for (const std::size_t offset : offsets_) slots.push_back(memory->bytes + offset);
    Launch inner = launch;
    inner.slots = slots.data();
    for (const auto& step : steps_) step->run(inner);
    gpu_->mark(launch.options->stream);
  }

  std::string schedule() const override { return steps_.back()->schedule(); }
  std::vector<std::string> notes() const override {
    std::vector<std::string> notes = steps_.back()->notes();
    notes.push_back(fmt::format(
        "A factor is computed, or does not lie in aligned runs of 16 bytes, so it is first packed into {} bytes.",
        bytes_));
    return notes;
  }
  std::size_t launches() const override {
    std::size_t count = 0;
    for (const auto& step : steps_) count += step->launches();
    return count;
  }
  std::size_t scratch_bytes() const override {
    std::size_t most = 0;
    for (const auto& step : steps_) most = std::max(most, step->scratch_bytes());
    return bytes_ + most;
  }
  std::string code() const override {
    std::string text;
    for (const auto& step : steps_) text += step->code();
    return text;
  }

 private:
  Gpu* gpu_;
  std::size_t given_slots_, bytes_ = 0;
  std::vector<std::size_t> offsets_;
  std::vector<std::unique_ptr<Executable>> steps_;
};

}  // namespace

Preparations::Preparations(const Problem& problem) : program(std::make_shared<ir::Program>()) {
  program->graph = problem.nest.graph;
  program->slots = problem.program.slots;
  program->overlaps = problem.program.overlaps;
  program->coincident = problem.program.coincident;
}

ir::Assignment Preparations::assign_array(const Chain& chain, std::initializer_list<Axes> groups, int padding,
                                          ir::Expr value) {
  ir::Graph& graph = *program->graph;
  ir::Linear offset;
  std::int64_t stride = 1;
  for (auto group = std::rbegin(groups); group != std::rend(groups); ++group) {
    for (auto axis = group->rbegin(); axis != group->rend(); ++axis) {
      offset.add(ir::linear_form(graph.index(0, *axis, chain.domain[*axis])), stride);
      stride *= chain.domain[*axis];
    }
    stride = round_up(stride, padding);
  }
  bytes += static_cast<double>(stride * size_of(value->type));
  const std::uint32_t slot = program->add_temporary(ir::dtype_of(value->type), {stride});
  return {graph.buffer({slot, value->type, 0, {stride}, {1}}), {build(graph, offset)}, value};
}

void Preparations::add(const Chain& chain, const Axes& axes, ir::Sink sink) {
  ir::Kernel kernel{{}, std::move(sink)};
  ir::Exprs indices(chain.domain.size());
  for (const std::size_t axis : axes) {
    indices[axis] = program->graph->index(0, kernel.domain.size(), chain.domain[axis]);
    kernel.domain.push_back(chain.domain[axis]);
  }
  substitute_indices(*program->graph, kernel, indices);
  kernels.push_back(std::move(kernel));
}

ir::Expr Preparations::add_reduction(const Chain& chain, ir::Prim reducer, const Axes& kept, const Axes& folded,
                                     ir::Expr term, ir::Expr finish) {
  ir::Graph& graph = *program->graph;
  const ir::Assignment stored = assign_array(chain, {kept}, 1, finish);
  add(chain, joined({kept, folded}),
      ir::Reduce{folded.size(), primitive_monoid(graph, reducer, {&term->type, 1}, 1), {term}, {stored}});
  return graph.load(stored.buffer, stored.subscripts);
}

std::unique_ptr<Executable> after_preparations(const Problem& problem, const Preparations& preparations,
                                               std::unique_ptr<Executable> main) {
  if (preparations.kernels.empty()) return main;
  return std::make_unique<Prepared>(problem, preparations, std::move(main));
}

}  // namespace ricci::backend::cuda
