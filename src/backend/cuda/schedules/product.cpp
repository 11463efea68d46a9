// Recognises plain and batched matrix products by their accesses, for cuBLAS.
#include <limits>

#include "backend/cuda/driver/cublas.hpp"
#include "backend/cuda/schedules/schedules.hpp"
#include "base/fail.hpp"

namespace ricci::backend::cuda {
namespace {

using namespace ir;
using schedule::Access;

// Ricci's own tiles do as well on smaller products, and need no library loaded.
constexpr std::int64_t least_side = 32, least_products = 1 << 24;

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
  LibraryProduct(int gpu, const Gemm& gemm, const Access& a, const Access& b, const Access& c)
      : gpu_(gpu), gemm_(gemm), a_(a), b_(b), c_(c) {}

  void compile() override {}
  void run(const Launch& launch) const override {
    const auto stream = static_cast<StreamHandle>(launch.options->stream.handle());
    multiply(gpu_, stream, gemm_, a_.in(launch), b_.in(launch), c_.in(launch));
  }
  std::string schedule() const override {
    return fmt::format("cuBLAS, {} products of {}×{} by {}×{}", gemm_.batches, gemm_.n, gemm_.k, gemm_.k, gemm_.m);
  }
  std::string code() const override { return {}; }

 private:
  int gpu_;
  Gemm gemm_;
  Address a_, b_, c_;
};

// cuBLAS, like Ricci, multiplies and adds 16-bit floats in float32.
Expr without_widening(Expr value) {
  const bool widens = value->op == Op::cast && value->type == Type::float32 && is_half(value->operands[0]->type);
  return widens ? value->operands[0] : value;
}

bool stores_total(const Reduce& reduce, Type element) {
  if (reduce.assignments.size() != 1 || reduce.assignments[0].mask != nullptr) return false;
  Expr value = reduce.assignments[0].value;
  if (value->op == Op::cast && value->type == element && is_half(element)) value = value->operands[0];
  return value->op == Op::parameter;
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

std::unique_ptr<Executable> library_product(const Problem& problem, int gpu) {
  const auto* reduce = std::get_if<Reduce>(&problem.kernel.sink);
  const std::vector<std::int64_t>& domain = problem.kernel.domain;
  if (reduce == nullptr || reduce->folded != 1 || domain.size() < 3 || domain.size() > 4) return nullptr;
  if (volume(domain) < least_products || *std::max_element(domain.begin(), domain.end()) >> 31 != 0) return nullptr;
  const Expr term = reduce->term[0];
  if (reduce->term.size() != 1 || reduce->monoid.primitive(0) != Prim::add || !term->is(Prim::mul)) return nullptr;

  const Access* a = plain_access(problem, without_widening(term->operands[0]));
  const Access* b = plain_access(problem, without_widening(term->operands[1]));
  const Access* const c = plain_access(problem, nullptr);
  if (a == nullptr || b == nullptr || c == nullptr) return nullptr;
  const Type element = a->buffer->type;
  if (!is_float(element) || b->buffer->type != element || !stores_total(*reduce, element)) return nullptr;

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
  const Gemm gemm{extent({m}), extent({n}), extent({k}), extent(batch), *left, *right, *out};
  return std::make_unique<LibraryProduct>(gpu, gemm, *a, *b, *c);
}

}  // namespace ricci::backend::cuda
