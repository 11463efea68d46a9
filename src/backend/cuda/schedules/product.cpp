// Recognises plain and batched matrix products by their accesses, for cuBLAS.

#include "backend/cuda/driver/cublas.hpp"
#include "backend/cuda/executable.hpp"
#include "backend/cuda/schedules/schedules.hpp"
#include "base/fail.hpp"
#include "ir/rewrite.hpp"

namespace ricci::backend::cuda {
namespace {

using namespace ir;
using schedule::Access;

// Ricci's own tiles do as well on smaller products, and need no library loaded.
constexpr std::int64_t least_side = 32, least_products = 1 << 25;

// With this many terms to an output, another pass over the outputs costs less than cuBLAS saves.
constexpr std::int64_t terms_worth_a_pass = 256;

struct Address {
  std::uint32_t slot;
  std::int64_t byte_offset;
  explicit Address(const Access& access)
      : slot(access.buffer->slot),
        byte_offset(access.buffer->byte_offset + access.offset.constant * size_of(access.buffer->type)) {}
  std::byte* in(const Launch& launch) const { return launch.slots[slot] + byte_offset; }
};

class LibraryProduct final : public Executable {
 public:
  LibraryProduct(Gpu& gpu, const Gemm& gemm, const Access& a, const Access& b, const Access& c,
                 std::unique_ptr<Executable> finish)
      : gpu_(gpu), gemm_(gemm), a_(a), b_(b), c_(c), finish_(std::move(finish)) {}

  void compile() override {
    if (finish_) finish_->compile();
  }
  void run(const Launch& launch) const override {
    multiply(gpu_, launch.options->stream, gemm_, a_.in(launch), b_.in(launch), c_.in(launch));
    if (finish_) finish_->run(launch);
  }
  std::string schedule() const override {
    return fmt::format("cuBLAS, {} products of {}×{} by {}×{}{}", gemm_.batches, gemm_.n, gemm_.k, gemm_.k, gemm_.m,
                       finish_ ? "; then " + finish_->schedule() : "");
  }
  std::string code() const override { return finish_ ? finish_->code() : ""; }

 private:
  Gpu& gpu_;
  Gemm gemm_;
  Address a_, b_, c_;
  std::unique_ptr<Executable> finish_;  // in place, if the results are not the products themselves
};

// cuBLAS, like Ricci, multiplies and adds 16-bit floats in float32.
Expr without_widening(Expr value) {
  const bool widens = value->op == Op::cast && value->type == Type::float32 && is_half(value->operands[0]->type);
  return widens ? value->operands[0] : value;
}

// Takes the factors that are the same at every point out of a product, and into `total`.
Expr without_scale(Graph& graph, Expr value, Expr& total) {
  while (value->is(Prim::mul)) {
    const std::size_t fixed = value->operands[0]->axes == 0 ? 0 : 1;
    if (value->operands[fixed]->axes != 0) break;
    total = graph.mul(total, value->operands[fixed]);
    value = value->operands[1 - fixed];
  }
  return value;
}

// What is left to do once cuBLAS has the products.
struct Rest {
  bool adds_to_c = false;
  std::optional<Assignment> pass{};
};

std::optional<Rest> find_rest(const Problem& problem, Assignment result, Expr scaled_total) {
  Graph& graph = problem.graph;
  const Expr total = graph.parameter(0, 0, scaled_total->type), old = graph.load(result.buffer, result.subscripts);
  result.value = substitute(graph, result.value, {0, {}, {scaled_total}});
  if (result.value == graph.cast(total, old->type)) return Rest{};
  // Any more would round a 16-bit result twice.
  if (old->type != total->type) return std::nullopt;
  if (result.value == graph.add(old, total) || result.value == graph.add(total, old)) return Rest{true};
  const bool reads_old = std::any_of(problem.accesses.begin(), problem.accesses.end(), [&](const Access& access) {
    return !access.writes && problem.program.may_overlap(access.buffer->slot, result.buffer->slot);
  });
  if (reads_old || problem.points(problem.folded) < terms_worth_a_pass) return std::nullopt;
  result.value = substitute(graph, result.value, {0, {}, {old}});
  return Rest{false, result};
}

// The access that is `node`, if it is affine in the indices alone.
const Access* plain_access(const Problem& problem, Expr node) {
  for (const Access& access : problem.accesses) {
    const auto& terms = access.offset.terms;
    const auto forwards = [](const Linear::Term& term) { return term.atom->op == Op::index && term.coefficient > 0; };
    if (access.node == node && std::all_of(terms.begin(), terms.end(), forwards)) return &access;
  }
  return nullptr;
}

std::optional<Gemm::Matrix> as_matrix(const Problem& problem, const Access& access, std::size_t rows,
                                      std::size_t columns, const Axes& batch) {
  const bool transposed = access.strides[rows] != 1;
  if (transposed) std::swap(rows, columns);
  const std::int64_t leading = access.strides[columns];
  if (access.strides[rows] != 1 || leading < problem.kernel.domain[rows] || leading >> 31 != 0) return std::nullopt;
  return Gemm::Matrix{access.buffer->type, transposed, static_cast<int>(leading),
                      batch.empty() ? 0 : access.strides[batch[0]]};
}

}  // namespace

std::unique_ptr<Executable> library_product(const Problem& problem, Gpu& gpu) {
  const auto* reduce = std::get_if<Reduce>(&problem.kernel.sink);
  const std::vector<std::int64_t>& domain = problem.kernel.domain;
  if (reduce == nullptr || reduce->folded != 1 || domain.size() < 3 || domain.size() > 4) return nullptr;
  if (volume(domain) < least_products || *std::max_element(domain.begin(), domain.end()) >> 31 != 0) return nullptr;
  if (reduce->term.size() != 1 || reduce->monoid.primitive(0) != Prim::add) return nullptr;
  if (reduce->assignments.size() != 1 || reduce->assignments[0].mask != nullptr) return nullptr;
  Expr total = problem.graph.parameter(0, 0, reduce->term[0]->type);
  const Expr term = without_scale(problem.graph, reduce->term[0], total);
  if (!term->is(Prim::mul)) return nullptr;

  const auto factor = [&](Expr value) {
    return plain_access(problem, without_widening(without_scale(problem.graph, value, total)));
  };
  const Access *a = factor(term->operands[0]),
               *b = factor(term->operands[1]), *const c = plain_access(problem, nullptr);
  if (a == nullptr || b == nullptr || c == nullptr) return nullptr;
  const Type element = a->buffer->type, result = c->buffer->type;
  if (!is_float(element) || b->buffer->type != element || (result != element && result != total->type)) return nullptr;
  const std::optional<Rest> rest = find_rest(problem, reduce->assignments[0], total);
  if (!rest) return nullptr;

  // In column-major terms the output's rows lie along its unit stride, and `a` is the operand that has them.
  const std::size_t m = fastest_axis(*c, problem.kept).value_or(0), k = problem.folded[0];
  if (b->uses(m)) std::swap(a, b);
  const Axes others = axes_in(problem.kept, axes_of(*b) & ~axes_of(*a));
  if (b->uses(m) || others.empty()) return nullptr;
  const std::size_t n = others.back();
  const Axes batch = axes_in(problem.kept, ~mask_of({m, n}));
  const auto left = as_matrix(problem, *a, m, k, batch), right = as_matrix(problem, *b, k, n, batch);
  const auto out = as_matrix(problem, *c, m, n, batch);
  if (!left || !right || !out || out->transposed) return nullptr;
  if (std::max(domain[m], domain[n]) < least_side || cublas_path().empty()) return nullptr;

  const auto extent = [&](const Axes& axes) { return static_cast<int>(problem.points(axes)); };
  const Gemm gemm{extent({m}), extent({n}), extent({k}), extent(batch), *left, *right, *out, rest->adds_to_c};
  std::unique_ptr<Executable> finish;
  if (rest->pass) {
    const Problem pass(problem, {{domain.begin(), domain.end() - 1}, Write{{*rest->pass}}});
    finish = make_executable(plan_map(pass), problem.chip, &gpu);
  }
  return std::make_unique<LibraryProduct>(gpu, gemm, *a, *b, *c, std::move(finish));
}

}  // namespace ricci::backend::cuda
