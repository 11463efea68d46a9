// The cpu back end. A kernel is put in normal form, its interior is split off if it has edges, and each piece is
// scheduled (schedules/), written as LLVM's assembly language (kernel/, emit/), compiled and run (native/).
#include "backend/cpu/cpu_backend.hpp"

#include "backend/cpu/chain/chain.hpp"
#include "backend/cpu/emit/arithmetic.hpp"
#include "backend/cpu/math/math.hpp"
#include "backend/cpu/native/workers.hpp"
#include "backend/cpu/piece.hpp"
#include "backend/cpu/recurrence.hpp"
#include "backend/cpu/schedules/prepare.hpp"
#include "backend/cpu/sort/sort.hpp"
#include "base/fail.hpp"
#include "ir/queries.hpp"
#include "ir/rewrite.hpp"
#include "schedule/choice.hpp"

namespace ricci::backend {
namespace cpu {
namespace {

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(const ir::Program& program, schedule::Nest nest, const Isa& isa) {
    std::optional<Interior> interior = split_interior(nest, isa);
    if (interior) edges_.emplace(program, std::exchange(nest, std::move(interior->nest)), interior->edges, isa);
    main_.emplace(program, std::move(nest), std::vector<Region>(), isa);
  }

  void compile() override {
    main_->compile();
    if (edges_) edges_->compile();
  }

  void run(const Launch& launch) const override {
    main_->run(launch);
    if (!edges_) return;
    const auto report_done = [&](double) { (*launch.progress)(1); };
    const FunctionRef<void(double)> progress = report_done;
    Launch of_edges = launch;
    if (launch.progress != nullptr) of_edges.progress = &progress;
    edges_->run(of_edges);
  }

  std::string schedule() const override {
    return edges_ ? fmt::format("interior: {}; edges: {}", main_->schedule(), edges_->schedule()) : main_->schedule();
  }

  std::size_t scratch_bytes() const override {
    return std::max(main_->scratch_bytes(), edges_ ? edges_->scratch_bytes() : 0);
  }

  std::string code() const override { return main_->code() + (edges_ ? "\n; The edges\n" + edges_->code() : ""); }

 private:
  std::optional<Piece> main_, edges_;
};

class CpuBackend final : public Backend {
 public:
  int device_count() noexcept override { return 1; }

  void require(Device device) override {
    if (device.index() != 0)
      fail(ErrorKind::device, "there is no cpu {}; all cores make one device, cpu", device.index());
  }

  std::string report() override {
    try {
      const Isa& isa = host_isa();
      return fmt::format("cpu: {} ({}), {} threads, LLVM {}\n", isa.processor, isa.name(), available_threads(),
                         llvm_version());
    } catch (const Error& error) {
      return fmt::format("cpu: {}\n", error.message());
    }
  }

  detail::Memory& memory() override { return detail::host_memory(); }
  const Overrides& math() override { return math_overrides(); }
  schedule::Traits traits(Device /*device*/) const override {
    return {.optimises = true,
            .fuses_rows = true,
            .repeats_column_work = true,
            .has_fma = host_isa().level != Isa::Level::sse2,
            .most_scanned_points = 4,
            .tiles = [](const schedule::Chain& chain) {
              return schedule::attempt("chain", [&] { return tiles_chain(chain, host_isa()); });
            }};
  }

  std::unique_ptr<Executable> prepare(const ir::Program& program, const ir::Kernel& kernel, Device /*device*/,
                                      const Numerics& /*numerics*/) override {
    return prepare_for(host_isa(), program, kernel);
  }

  std::unique_ptr<Executable> prepare_loop(const ir::Program& program, const ir::Loop& loop, Device /*device*/,
                                           const Numerics& /*numerics*/) override {
    return schedule::attempt("recurrence", [&] { return prepare_recurrence(program, loop, host_isa()); });
  }
};

}  // namespace

std::unique_ptr<Executable> prepare_for(const Isa& isa, const ir::Program& program, const ir::Kernel& kernel) {
  const auto holds_intrinsic = [](ir::Expr node) { return node->contains(ir::Op::intrinsic); };
  for (const ir::Expr node : ir::postorder(ir::roots(kernel), holds_intrinsic)) {
    if (node->op == ir::Op::intrinsic) require_intrinsic(node);
  }
  schedule::Nest nest = schedule::make_nest(kernel);
  if (std::holds_alternative<ir::Sort>(kernel.sink))
    return schedule::fall_back("sort", [&] { return prepare_sort(program, nest, isa); });
  if (ir::is_tiled(kernel)) {
    if (auto chain = schedule::attempt("chain", [&] { return prepare_chain(program, nest, isa); })) return chain;
  }
  return std::make_unique<CpuExecutable>(program, with_tiny_axis_unrolled(std::move(nest)), isa);
}

}  // namespace cpu

Backend& cpu_backend() {
  static auto* const backend = new cpu::CpuBackend;
  return *backend;
}

}  // namespace ricci::backend
