#include "runtime/workload.hpp"

#include <algorithm>
#include <random>
#include <set>

#include "ir/cost.hpp"
#include "ir/evaluate.hpp"
#include "ir/rewrite.hpp"
#include "ir/work.hpp"
#include "schedule/bounds.hpp"

namespace ricci::runtime {
namespace {

/// Finds the values that a kernel's bounds and conditions have at random points of its domain.
class PointSampler {
 public:
  static constexpr int samples = 1024;

  PointSampler(const ir::Kernel& kernel, const backend::Launch& launch, ElementReader read)
      : domain_(kernel.domain), launch_(launch), read_(read), random_(domain_.size()) {}

  void next_point() {
    point_.clear();
    known_.clear();
    for (const std::int64_t extent : domain_) point_.push_back(random_() % static_cast<std::uint64_t>(extent));
  }

  /// Nothing if it takes a loop, or memory that may not be read.
  std::optional<ir::Bits> value(ir::Expr node) {
    if (const auto found = known_.find(node); found != known_.end()) return found->second;
    if (depth_ == deepest) return std::nullopt;
    ++depth_;
    const std::optional<ir::Bits> result = compute(node);
    --depth_;
    return known_[node] = result;
  }

 private:
  static constexpr int deepest = 200;

  std::optional<ir::Bits> compute(ir::Expr node) {
    if (node->free_levels > 1) return std::nullopt;
    switch (node->op) {
      case ir::Op::constant: return node->bits;
      case ir::Op::argument: return ir::normalise(launch_.scalars[node->position], node->type);
      case ir::Op::index: return point_[node->position];
      case ir::Op::load: return load(node);
      case ir::Op::where:
      case ir::Op::if_:
      case ir::Op::check: {
        const std::optional<ir::Bits> holds = value(node->operands[0]);
        return holds ? value(node->operands[*holds != 0 ? 1 : 2]) : std::nullopt;
      }
      case ir::Op::cast:
      case ir::Op::prim: {
        ir::Bits operands[3] = {};
        for (std::size_t k = 0; k < node->operands.size(); ++k) {
          const std::optional<ir::Bits> operand = value(node->operands[k]);
          if (!operand) return std::nullopt;
          operands[k] = *operand;
        }
        const ir::Type type = node->operands[0]->type;
        return node->op == ir::Op::cast ? ir::convert(operands[0], type, node->type)
                                        : ir::evaluate(node->prim, type, operands[0], operands[1], operands[2]);
      }
      default: return std::nullopt;
    }
  }

  // The kernel may guard a load in ways that are not followed here, so its subscripts are tested.
  std::optional<ir::Bits> load(ir::Expr node) {
    const ir::Buffer& buffer = *node->buffer;
    std::int64_t offset = 0;
    for (std::size_t axis = 0; axis < buffer.shape.size(); ++axis) {
      const std::optional<ir::Bits> subscript = value(node->subscripts()[axis]);
      if (!subscript || *subscript >= static_cast<ir::Bits>(buffer.shape[axis])) return std::nullopt;
      offset += static_cast<std::int64_t>(*subscript) * buffer.strides[axis];
    }
    return read_(buffer, offset);
  }

  std::span<const std::int64_t> domain_;
  const backend::Launch& launch_;
  ElementReader read_;
  std::mt19937_64 random_;
  std::vector<ir::Bits> point_;
  std::unordered_map<ir::Expr, std::optional<ir::Bits>> known_;
  int depth_ = 0;
};

/// The fraction of a reduction's terms that no mask rules out.
double unmasked_share(const ir::Kernel& kernel, PointSampler sampler) {
  const auto* const reduce = std::get_if<ir::Reduce>(&kernel.sink);
  if (reduce == nullptr) return 1;
  // Other threads may be reading the plan's own graph.
  ir::Graph graph;
  const std::size_t parts = reduce->monoid.traits.stabilised ? 1 : reduce->monoid.size();
  const auto copied = [&](ir::ExprSpan all) {
    return ir::rewrite(graph, all.first(parts), [](ir::Expr, ir::ExprSpan) -> ir::Expr { return nullptr; });
  };
  const auto is_exp = [](ir::Expr node) { return node->op == ir::Op::intrinsic && node->name.ends_with("expf"); };
  const std::vector<schedule::Literal> mask = schedule::mask_of_terms(
      graph, copied(ir::sink_term(kernel)), copied(reduce->monoid.identity->operands), ~std::uint64_t{0}, is_exp);
  if (mask.empty()) return 1;
  const auto rules_out = [&](const schedule::Literal& one) {
    return sampler.value(one.condition) == ir::Bits{one.value ? 0U : 1U};
  };
  double kept = 0;
  for (int k = 0; k < PointSampler::samples; ++k) {
    sampler.next_point();
    kept += std::ranges::any_of(mask, rules_out) ? 0 : 1;
  }
  return kept / PointSampler::samples;
}

/// Whether a Write runs only if a stored value says so, as those do that passes add for rare cases.
bool is_for_rare_case(const ir::Kernel& kernel, PointSampler sampler) {
  const auto* const write = std::get_if<ir::Write>(&kernel.sink);
  if (write == nullptr || write->effects != nullptr) return false;
  sampler.next_point();
  return std::ranges::all_of(write->assignments, [&](const ir::Assignment& one) {
    return one.mask != nullptr && one.mask->axes == 0 && one.mask->contains(ir::Op::load) &&
           sampler.value(one.mask).value_or(0) == 0;
  });
}

bool is_ragged_fold(ir::Expr node) {
  return node->op == ir::Op::fold && node->free_levels <= 1 &&
         !std::ranges::all_of(node->extents(), &ir::Node::is_constant);
}

/// For each node inside a ragged fold, the fold's mean length over the guess that `ir::evaluations` makes.
std::map<ir::Expr, double> ragged_corrections(const ir::Exprs& roots, PointSampler sampler) {
  const ir::Exprs order = ir::postorder(roots, [](ir::Expr node) { return node->contains(ir::Op::fold); });
  std::map<ir::Expr, double> terms, corrections;
  for (const ir::Expr node : order) {
    if (is_ragged_fold(node)) terms[node] = 0;
  }
  for (int k = 0; k < PointSampler::samples && !terms.empty(); ++k) {
    sampler.next_point();
    std::set<ir::Expr> reached(roots.begin(), roots.end());
    for (auto user = order.rbegin(); user != order.rend(); ++user) {
      const ir::Expr node = *user;
      if (!reached.contains(node)) continue;
      const auto holds = node->op == ir::Op::if_ ? sampler.value(node->operands[0]) : std::nullopt;
      for (std::size_t m = 0; m < node->operands.size(); ++m) {
        if (!holds || m != (*holds != 0 ? 2U : 1U)) reached.insert(node->operands[m]);
      }
      if (!is_ragged_fold(node)) continue;
      const auto length = node->extents().size() == 1 ? sampler.value(node->extents()[0]) : std::nullopt;
      terms[node] += length ? std::max(ir::to_double(*length, node->extents()[0]->type), 0.0) : ir::trip_count(node);
    }
  }
  for (const auto& [fold, total] : terms) {
    const unsigned level = fold->level;
    const double correction = total / PointSampler::samples / ir::trip_count(fold);
    corrections[fold] = correction;
    // Folds that are alternatives share the nodes that they have in common.
    for (const ir::Expr node : ir::postorder(fold->operands.first(1), [=](ir::Expr n) { return n->uses_level(level); }))
      corrections[node] += correction;
  }
  return corrections;
}

/// The nodes that values are made from. Subscripts, bounds and checks are no part of the work that was asked for.
std::set<ir::Expr> value_nodes(const ir::Exprs& roots) {
  std::set<ir::Expr> found(roots.begin(), roots.end());
  const ir::Exprs order = ir::postorder(roots);
  for (auto user = order.rbegin(); user != order.rend(); ++user) {
    const ir::Expr node = *user;
    if (!found.contains(node) || node->op == ir::Op::load) continue;
    const ir::ExprSpan operands = node->op == ir::Op::check  ? node->operands.subspan(1, 1)
                                  : node->op == ir::Op::fold ? node->operands.first(4)
                                                             : node->operands;
    found.insert(operands.begin(), operands.end());
  }
  return found;
}

}  // namespace

void Workload::add(const ir::Kernel& kernel, double runs, const backend::Launch& launch, ElementReader read) {
  if (ir::volume(kernel.domain) == 0) return;
  const auto points_along = [&](std::uint64_t axes) {
    double points = runs;
    for (std::size_t axis = 0; axis < kernel.domain.size(); ++axis)
      points *= (axes >> axis & 1U) != 0 ? static_cast<double>(kernel.domain[axis]) : 1;
    return points;
  };
  const PointSampler sampler(kernel, launch, read);
  if (is_for_rare_case(kernel, sampler)) return;
  const ir::Exprs all = roots(kernel);
  const bool iterates = std::ranges::any_of(all, [](ir::Expr root) { return root->contains(ir::Op::while_); });
  const auto at_a_point = ir::evaluation_counts(all);
  const std::set<ir::Expr> values = value_nodes(all);
  const std::map<ir::Expr, double> corrections = ragged_corrections(all, sampler);
  // What a schedule can share between points counts once, and a reducer counts as one operation for each term.
  double own = 0;
  for (const auto& [node, count] : ir::evaluations(kernel)) {
    const double correction = corrections.contains(node) ? corrections.at(node) : 1;
    const double needed = std::min(count * runs, at_a_point.at(node) * points_along(node->axes));
    if (node->op == ir::Op::load) reads_[node->buffer] += correction * count * runs;
    if (node->op == ir::Op::fold) own += correction * at_a_point.at(node->operands[0]) * points_along(node->axes);
    const bool computes = (node->op == ir::Op::prim || node->op == ir::Op::intrinsic) && values.contains(node) &&
                          (ir::is_float(node->type) || node->contains(ir::Op::load));
    const bool of_state = node->contains(ir::Op::parameter) && !node->contains(ir::Op::load);
    if (computes && (!of_state || iterates))
      own += correction * (of_state ? count * runs : needed) * (node->is(ir::Prim::fma) ? 2 : 1);
  }
  if (const ir::Monoid* monoid = ir::sink_monoid(kernel)) {
    // The parts of a stabilised state are also multiplied by their weights.
    const ir::ExprSpan term = ir::sink_term(kernel);
    for (const ir::Expr part : term)
      own += points_along(part->axes | term[0]->axes) * (monoid->traits.stabilised ? 2 : 1);
  }
  operations_ += own * unmasked_share(kernel, sampler);
  for (const ir::Buffer* buffer : buffers_written(kernel))
    writes_[buffer] += static_cast<double>(ir::volume(kernel.domain)) * runs;
}

double Workload::bytes(double launches) const {
  double total = 0;
  for (const auto* accesses : {&reads_, &writes_}) {
    for (const auto& [buffer, count] : *accesses) {
      total += std::min(count, static_cast<double>(ir::volume(buffer->shape)) * launches) *
               static_cast<double>(size_of(buffer->type));
    }
  }
  return total;
}

DType Workload::arithmetic() const {
  if (reads_.empty()) return float32;
  const ir::Type type = std::ranges::max_element(reads_, {}, [](const auto& read) { return read.second; })->first->type;
  return ir::is_half(type) ? bfloat16 : size_of(type) == 8 ? float64 : float32;
}

}  // namespace ricci::runtime
