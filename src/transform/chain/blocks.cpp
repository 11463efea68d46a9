// A chain that is too deep or too wide to stay on chip, such as a loss's gradient over a large vocabulary, stores its
// weights a block at a time, and two plain products make and use them. Sums along each side share the blocks.
#include <algorithm>
#include <utility>

#include "ir/monomials.hpp"
#include "ir/rewrite.hpp"
#include "schedule/patterns/chain.hpp"
#include "transform/builder/builder.hpp"
#include "transform/chain/chain.hpp"

namespace ricci::transform::chain {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Monomial;

constexpr ir::Type single = ir::Type::float32;
// A block's products must fill the device, so its side is a multiple of the greatest tile's.
constexpr std::int64_t block_bytes = 64 << 20, side_multiple = 256;
// With fewer, storing a weight costs more than using it.
constexpr std::int64_t fewest_features = 32;

/// A tiled kernel's term as weight × value.
struct Factors {
  Monomial weight;
  Expr value;
  ir::Type type;
  std::uint64_t pairs;  // the weight's axes
  bool is_guarded;
};

std::optional<Factors> factors_of(ir::Graph& graph, const ir::Kernel& kernel) {
  const std::optional<schedule::Chain> found = schedule::find_chain(graph, kernel);
  if (!found || found->weighted.size() != 1 || found->formula.size() != 1) return std::nullopt;
  const Expr value = found->weighted[0].value;
  auto sum = monomials(graph, sink_term(kernel)[0], [&](Expr node) {
    const bool adds = node->is(ir::Prim::add) || node->is(ir::Prim::sub) || node->is(ir::Prim::fma);
    return node != value && (!adds || std::ranges::count(ir::postorder({&node, 1}), value) != 0);
  });
  if (!sum || sum->empty()) return std::nullopt;
  for (Monomial& one : *sum) {
    if (std::erase(one.factors, value) != 1) return std::nullopt;
  }
  const bool is_guarded = std::ranges::none_of(*sum, [](const Monomial& one) { return one.guards.empty(); });
  Expr total = nullptr;
  for (const Monomial& one : *sum) total = add_if_any(graph, total, build(graph, one, single));
  const Monomial weight = sum->size() == 1 ? sum->front() : Monomial{.factors = {total}};
  // float16 lacks the range for a weight, so it is rounded later, with a scale.
  const ir::Type type = schedule::factor_type(*found) == ir::Type::bfloat16 ? ir::Type::bfloat16 : single;
  return Factors{weight, value, type, total->axes, is_guarded};
}

class Blocker {
 public:
  Blocker(ir::Program& program, std::size_t first) : program_(program), graph_(*program.graph), first_(first) {}

  void run(const Traits& traits) {
    kept_ = program_.kernels[first_];
    ours_ = factors_of(graph_, kept_).value();
    std::size_t last = first_;
    for (std::size_t k = first_ + 1; k < program_.kernels.size() && last == first_; ++k) {
      if (!needs_blocks(program_, program_.kernels[k], traits)) continue;
      if (take_partner(k)) last = k;
      // One that needs blocks of its own may not move in front, where its loop would come out of order.
      if (!dependents(program_, first_, k + 1).contains(k)) break;
    }
    if (last == first_) {
      const schedule::Chain chain = schedule::find_chain(graph_, kept_).value();
      for (const std::size_t row : chain.rows) {
        if (axis_ == no_axis || kept_.domain[row] > kept_.domain[axis_]) axis_ = row;
      }
    }

    const std::size_t start = last == first_ ? first_ : last - 1 - dependents(program_, first_, last).size();
    if (last != first_) replace_pair(program_, first_, last, program_.kernels[first_]);
    const auto place = program_.kernels.begin() + static_cast<std::ptrdiff_t>(start);
    std::vector<ir::Kernel> kernels = in_blocks(start);
    for (ir::Kernel& kernel : kernels) kernel.statements = place->statements;
    program_.kernels.insert(program_.kernels.erase(place), kernels.begin(), kernels.end());
  }

 private:
  static constexpr std::size_t no_axis = SIZE_MAX;

  // The partner folds along one axis that the kept kernel keeps. It adds to its totals for each block, so it is the one
  // with fewer of them.
  bool take_partner(std::size_t position) {
    std::set<std::size_t> before = dependents(program_, first_, position);
    before.insert(first_);
    ir::Kernel kept = program_.kernels[first_], summed = program_.kernels[position];
    if (std::ranges::any_of(before, [&](std::size_t k) { return conflict(program_, program_.kernels[k], summed); }))
      return false;
    const auto outputs = [](const ir::Kernel& kernel) {
      return ir::volume(builder::restricted(kernel.domain, ~folded_bits(kernel)));
    };
    if (folded_axes(kept) == 1 && (folded_axes(summed) != 1 || outputs(summed) > outputs(kept)))
      std::swap(kept, summed);
    if (folded_axes(summed) != 1) return false;
    const Factors ours = factors_of(graph_, kept).value(), theirs = factors_of(graph_, summed).value();
    if (ours.type != theirs.type) return false;

    const auto as_box = [](const ir::Kernel& kernel) { return ir::Kernel{kernel.domain, ir::Write()}; };
    return kept.domain.size() == summed.domain.size() &&
           for_each_embedding(graph_, as_box(kept), as_box(summed), [&](const Exprs& indices) {
             Monomial moved = ours.weight;
             for (Exprs* list : {&moved.guards, &moved.factors, &moved.divisors})
               *list = substitute(graph_, *list, {0, indices});
             const auto axis =
                 std::ranges::find(indices, summed.domain.size() - 1, &ir::Node::position) - indices.begin();
             if (moved.negative != theirs.weight.negative || (folded_bits(kept) >> axis & 1U) != 0 ||
                 !std::ranges::is_permutation(moved.factors, theirs.weight.factors) ||
                 !std::ranges::is_permutation(moved.divisors, theirs.weight.divisors) ||
                 !std::ranges::is_permutation(moved.guards, theirs.weight.guards)) {
               return false;
             }
             kept_ = kept;
             ours_ = ours;
             axis_ = static_cast<std::size_t>(axis);
             partner_ = Partner{summed, theirs.value, indices};
             return true;
           });
  }

  std::vector<ir::Kernel> in_blocks(std::size_t start) {
    std::vector<std::int64_t> shape;
    for (std::size_t axis = 0; axis < kept_.domain.size(); ++axis) {
      if ((ours_.pairs >> axis & 1U) == 0 || axis == axis_) continue;
      shape.push_back(kept_.domain[axis]);
      axes_.push_back(axis);
    }
    const std::int64_t length = kept_.domain[axis_], fitting = block_bytes / size_of(ours_.type) / ir::volume(shape);
    const std::int64_t side = std::max<std::int64_t>(fitting / side_multiple, 1) * side_multiple;
    // A thin last block would not be a product at all, so it joins the one before.
    const bool is_thin = length > side && length % side != 0 && length % side < side_multiple;
    const std::int64_t steps = length / side - (is_thin ? 1 : 0), rest = length - steps * side;
    shape.push_back(std::max(steps > 0 ? side : 0, (rest + 7) / 8 * 8));
    axes_.push_back(axis_);
    block_ = program_.buffer(program_.add_temporary(ir::dtype_of(ours_.type), shape));
    if (partner_)
      totals_ = assign_temporary(program_, partner_->kernel.domain, ~folded_bits(partner_->kernel),
                                 graph_.parameter(0, 0, single));

    std::vector<ir::Kernel> kernels;
    if (steps > 0)
      add_block(kernels, steps > 1 ? graph_.mul(graph_.step(steps), graph_.size(side)) : graph_.integer(0), side);
    if (steps > 1) program_.loops.push_back({start, start + kernels.size(), steps});
    if (rest != 0) add_block(kernels, graph_.size(steps * side), rest);
    if (partner_) {
      const std::vector<std::int64_t>& domain = partner_->kernel.domain;
      ir::Write finish{*assignments(partner_->kernel)};
      for (ir::Assignment& one : finish.assignments) {
        one.value = substitute(graph_, one.value, {0, {}, {graph_.load(totals_.buffer, totals_.subscripts)}});
      }
      kernels.push_back({{domain.begin(), domain.end() - 1}, std::move(finish)});
    }
    return kernels;
  }

  void add_block(std::vector<ir::Kernel>& out, Expr first, std::int64_t length) const {
    out.push_back(weights(first, length));
    out.push_back(with_block(kept_, ours_.value, graph_.indices(0, kept_.domain), first, length));
    if (!partner_) return;
    ir::Kernel adding = partner_->kernel;
    const Expr so_far = graph_.where(graph_.eq(first, graph_.integer(0)), graph_.real(0, single),
                                     graph_.load(totals_.buffer, totals_.subscripts));
    *assignments(adding) = {{totals_.buffer, totals_.subscripts, graph_.add(so_far, totals_.value)}};
    out.push_back(with_block(std::move(adding), partner_->value, partner_->indices, first, length));
  }

  ir::Kernel weights(Expr first, std::int64_t length) const {
    std::vector<std::int64_t> domain;
    ir::Binding binding{0, Exprs(kept_.domain.size())};
    Exprs subscripts;
    for (const std::size_t axis : axes_) {
      domain.push_back(axis == axis_ ? length : kept_.domain[axis]);
      subscripts.push_back(graph_.index(0, subscripts.size(), domain.back()));
      binding.indices[axis] = axis == axis_ ? graph_.add(subscripts.back(), first) : subscripts.back();
    }
    const Expr weight = substitute(graph_, build(graph_, ours_.weight, single), binding);
    return kernel_of_products(graph_, domain,
                              {{block_, subscripts, schedule::round_factor(graph_, weight, ours_.type)}});
  }

  /// `indices` has the kernel's index for each of the kept kernel's axes.
  ir::Kernel with_block(ir::Kernel kernel, Expr value, const Exprs& indices, Expr first, std::int64_t length) const {
    const std::size_t axis = indices[axis_]->position;
    Exprs moved = graph_.indices(0, kernel.domain), subscripts;
    const Expr within = graph_.index(0, axis, length);
    moved[axis] = graph_.add(within, first);
    for (const std::size_t each : axes_) subscripts.push_back(each == axis_ ? within : indices[each]);
    auto& reduce = std::get<ir::Reduce>(kernel.sink);
    reduce.term = {value};
    substitute_indices(graph_, kernel, moved);
    kernel.domain[axis] = length;
    const Expr weight = graph_.cast(graph_.load(block_, subscripts), single), zero = graph_.real(0, single);
    const Expr guard = ours_.is_guarded ? graph_.ne(weight, zero) : graph_.boolean(true);
    reduce.term = {graph_.if_(guard, graph_.mul(weight, reduce.term[0]), zero)};
    return kernel;
  }

  struct Partner {
    ir::Kernel kernel;
    Expr value;
    Exprs indices;
  };

  ir::Program& program_;
  ir::Graph& graph_;
  std::size_t first_;
  ir::Kernel kept_;
  Factors ours_{};
  std::optional<Partner> partner_;
  std::size_t axis_ = no_axis;
  std::vector<std::size_t> axes_;  // of a block
  const ir::Buffer* block_ = nullptr;
  ir::Assignment totals_;
};

}  // namespace

bool can_block(const ir::Program& program, const ir::Kernel& kernel, const Traits& traits) {
  ir::Graph& graph = *program.graph;
  const std::optional<Factors> factors = factors_of(graph, kernel);
  if (!factors || !factors->value->speculatable || !build(graph, factors->weight, single)->speculatable) return false;
  schedule::Chain scores = schedule::find_chain(graph, kernel).value();
  const auto is_as_deep = [&](const schedule::Chain::Score& score) { return score.depth == scores.scores[0].depth; };
  if (scores.points(scores.features) < fewest_features || !std::ranges::all_of(scores.scores, is_as_deep)) return false;
  scores.folds_columns = false;
  scores.formula = {scores.weighted[0].weight};
  scores.weighted.clear();
  scores.features.clear();
  return traits.tiles(scores);
}

bool needs_blocks(const ir::Program& program, const ir::Kernel& kernel, const Traits& traits) {
  return is_tiled(kernel) && !can_tile(program, kernel, traits) && can_block(program, kernel, traits);
}

void store_weights_in_blocks(ir::Program& program, const Traits& traits) {
  for (std::size_t k = 0; k < program.kernels.size();) {
    if (needs_blocks(program, program.kernels[k], traits)) {
      Blocker(program, k).run(traits);
    } else {
      ++k;
    }
  }
}

}  // namespace ricci::transform::chain
