// A formula of products that is scattered, or summed over a batch, is no fold along a tile's columns. The gradient of a
// relative or a shared bias is one. A plain product stores its terms a block at a time, and the kernel reads them
// there.
#include <algorithm>
#include <unordered_map>
#include <utility>

#include "ir/cost.hpp"
#include "ir/rewrite.hpp"
#include "schedule/patterns/chain.hpp"
#include "transform/builder/builder.hpp"
#include "transform/chain/chain.hpp"

namespace ricci::transform::chain {
namespace {

using builder::Extents;
using ir::Expr;
using ir::Exprs;

// Fewer terms are best stored whole, and a block stays in a GPU's cache.
constexpr std::int64_t fewest_terms = 1 << 22, block_terms = 1 << 23;
constexpr std::int64_t least_block_side = 128, least_depth = 16;

Exprs products_under(ir::Graph& graph, ir::ExprSpan roots, const Extents& domain) {
  Exprs products = postorder(roots, holds_fold);
  std::erase_if(products, [&](Expr node) { return !schedule::is_contraction(graph, node, domain); });
  return products;
}

/// The axes that every array in a product has.
std::uint64_t batch_of(Expr product) {
  std::uint64_t batch = product->axes;
  for (const Expr node : ir::postorder({&product, 1})) {
    if (node->op == ir::Op::load && node->uses_level(product->level)) batch &= node->axes;
  }
  return batch;
}

/// Terms at each point of a domain whose last `summed` axes are those of sums.
struct Terms {
  Extents domain;
  std::size_t summed = 0;
  Exprs values{}, sums{};
  std::uint64_t batch = 0;
};

std::optional<Terms> if_worth_blocks(ir::Graph& graph, Terms terms) {
  if (terms.domain.size() > 32 || ir::volume(terms.domain) < fewest_terms) return std::nullopt;
  const Exprs products = products_under(graph, terms.values, terms.domain);
  const std::uint64_t all = (std::uint64_t{1} << terms.domain.size()) - 1;
  terms.batch = all;
  for (const Expr product : products) {
    if (product->axes != all || !product->speculatable || ir::trip_count(product) < least_depth) return std::nullopt;
    terms.batch &= batch_of(product);
  }
  const bool sums_batches = (terms.batch | all >> terms.summed) == all;
  return !products.empty() && sums_batches ? std::optional(std::move(terms)) : std::nullopt;
}

std::optional<Terms> terms_of(ir::Graph& graph, const ir::Kernel& kernel) {
  if (!contains(kernel, ir::Op::fold)) return std::nullopt;
  Terms terms{kernel.domain};
  if (const auto* const scatter = std::get_if<ir::Scatter>(&kernel.sink)) {
    if (scatter->monoid.traits.reducer != ir::Reducer::sum || scatter->term.size() != 1 ||
        std::ranges::any_of(scatter->subscripts, holds_fold)) {
      return std::nullopt;
    }
    terms.values = {builder::guarded(graph, scatter->mask, scatter->term[0])};
    return if_worth_blocks(graph, std::move(terms));
  }
  if (!is_plain_write(kernel)) return std::nullopt;
  Exprs summed;
  for (const Expr node : unconditional_nodes(kernel)) {
    if (node->op != ir::Op::fold || !node->operands[0]->contains(ir::Op::fold) || !stands_alone(node)) continue;
    if (node->traits.reducer != ir::Reducer::sum || node->parts.size() != 1 || !has_fixed_extents(node) ||
        (!terms.sums.empty() && !std::ranges::equal(node->extents(), terms.sums[0]->extents()))) {
      return std::nullopt;
    }
    for (; terms.summed < node->extents().size(); ++terms.summed) {
      terms.domain.push_back(node->extents()[terms.summed]->integer());
      summed.push_back(graph.index(0, terms.domain.size() - 1, terms.domain.back()));
    }
    terms.sums.push_back(node);
    terms.values.push_back(substitute(graph, node->operands[0]->operands[0], {node->level, summed}));
  }
  return if_worth_blocks(graph, std::move(terms));
}

// Batches are cut first, since a block needs long sides.
Extents block_of(const Terms& terms) {
  Extents block = terms.domain;
  for (const bool of_batch : {true, false}) {
    for (std::size_t axis = 0; axis + terms.summed < block.size(); ++axis) {
      if (((terms.batch >> axis & 1U) != 0) != of_batch || ir::volume(block) <= block_terms) continue;
      const std::int64_t unit = of_batch ? 1 : least_block_side;
      const std::int64_t fitting = block_terms / (ir::volume(block) / block[axis]) / unit * unit;
      block[axis] = std::min(block[axis], std::max(fitting, unit));
    }
  }
  return block;
}

class TermBlocks {
 public:
  TermBlocks(ir::Program& program, const Terms& terms)
      : program_(program),
        graph_(*program.graph),
        terms_(terms),
        block_(block_of(terms)),
        is_new_(graph_.boolean(true)) {
    const auto count = [&](std::size_t axis) { return (terms.domain[axis] + block_[axis] - 1) / block_[axis]; };
    for (std::size_t axis = 0; axis < block_.size(); ++axis) steps_ *= count(axis);
    indices_ = graph_.indices(0, block_);
    Expr rest = steps_ > 1 ? graph_.step(steps_) : nullptr;
    for (std::size_t axis = block_.size(); axis-- > 0;) {
      if (count(axis) == 1) continue;
      const Expr first =
          graph_.mul(graph_.prim(ir::Prim::rem, {rest, graph_.size(count(axis))}), graph_.size(block_[axis]));
      rest = graph_.prim(ir::Prim::div, {rest, graph_.size(count(axis))});
      // The last block repeats some points of the one before.
      const Expr start = graph_.prim(ir::Prim::min, {first, graph_.size(terms.domain[axis] - block_[axis])});
      indices_[axis] = graph_.add(indices_[axis], start);
      if (terms.domain[axis] % block_[axis] != 0) is_new_ = graph_.both(is_new_, graph_.le(first, indices_[axis]));
    }
  }

  builder::Run run(ir::Kernel reader) {
    const Exprs stored = store(substitute(graph_, terms_.values, {0, indices_}));
    if (auto* const scatter = std::get_if<ir::Scatter>(&reader.sink)) {
      substitute_indices(graph_, reader, indices_);
      scatter->term = stored;
      if (scatter->mask != nullptr && holds_fold(scatter->mask))
        scatter->mask = graph_.ne(stored[0], graph_.constant(stored[0]->type, 0));
      if (!is_new_->is_constant())
        scatter->mask = scatter->mask != nullptr ? graph_.if_(is_new_, scatter->mask, graph_.boolean(false)) : is_new_;
    } else {
      read_sums(reader, stored);
    }
    reader.domain.assign(block_.begin(), block_.end() - static_cast<std::ptrdiff_t>(terms_.summed));
    for (ir::Kernel& kernel : kernels_) kernel.statements = reader.statements;
    kernels_.push_back(std::move(reader));
    return {std::move(kernels_), steps_ > 1 ? std::optional<builder::Steps>(steps_) : std::nullopt};
  }

 private:
  // The products of one kernel have one depth, so any others are stored before it.
  Exprs store(Exprs values) {
    const Exprs products = products_under(graph_, values, block_);
    for (const Expr product : products) {
      if (std::ranges::equal(product->extents(), products[0]->extents())) continue;
      const Expr stored = graph_.tuple(store(graph_.parts(product)));
      values = rewrite(graph_, values, [&](Expr node, ir::ExprSpan) { return node == product ? stored : nullptr; });
    }
    std::vector<ir::Assignment> assignments;
    // Summed axes are batches, and come first, so that tiles are stored in rows.
    Extents shape = block_;
    Exprs subscripts = graph_.indices(0, block_);
    std::rotate(shape.begin(), shape.end() - static_cast<std::ptrdiff_t>(terms_.summed), shape.end());
    std::rotate(subscripts.begin(), subscripts.end() - static_cast<std::ptrdiff_t>(terms_.summed), subscripts.end());
    for (Expr& value : values) {
      const ir::Buffer* const buffer = program_.buffer(program_.add_temporary(ir::dtype_of(value->type), shape));
      assignments.push_back({buffer, subscripts, value});
      value = graph_.load(buffer, subscripts);
    }
    kernels_.push_back(kernel_of_products(graph_, block_, std::move(assignments)));
    return values;
  }

  void read_sums(ir::Kernel& reader, const Exprs& stored) const {
    const std::size_t kept = block_.size() - terms_.summed;
    const std::uint64_t summed = ((std::uint64_t{1} << terms_.summed) - 1) << kept;
    const Exprs own = graph_.indices(0, reader.domain);
    rewrite(graph_, reader, [&](Expr node, ir::ExprSpan) -> Expr {
      const auto sum = std::ranges::find(terms_.sums, node);
      if (sum != terms_.sums.end()) {
        const Expr term = stored[static_cast<std::size_t>(sum - terms_.sums.begin())];
        return graph_.tuple(builder::fold_axes(graph_, monoid_of(node), {&term, 1}, block_, summed));
      }
      return std::ranges::count(own, node) != 0 ? indices_[node->position] : nullptr;
    });
  }

  ir::Program& program_;
  ir::Graph& graph_;
  const Terms& terms_;
  Extents block_;
  Expr is_new_;
  Exprs indices_;
  std::int64_t steps_ = 1;
  std::vector<ir::Kernel> kernels_;
};

// The parts of one gradient share their products, and cancel better before they are scattered.
bool add_to(ir::Graph& graph, ir::Kernel& earlier, const ir::Kernel& later) {
  auto* const ours = std::get_if<ir::Scatter>(&earlier.sink);
  const auto* const theirs = std::get_if<ir::Scatter>(&later.sink);
  if (ours == nullptr || theirs == nullptr || earlier.domain != later.domain || ours->targets != theirs->targets ||
      ours->subscripts != theirs->subscripts || !terms_of(graph, earlier) || !terms_of(graph, later)) {
    return false;
  }
  ours->term[0] = graph.add(builder::guarded(graph, ours->mask, ours->term[0]),
                            builder::guarded(graph, theirs->mask, theirs->term[0]));
  ours->mask = ours->mask != nullptr && theirs->mask != nullptr ? graph.either(ours->mask, theirs->mask) : nullptr;
  earlier.statements.insert(later.statements.begin(), later.statements.end());
  return true;
}

}  // namespace

ir::Kernel kernel_of_products(ir::Graph& graph, Extents domain, std::vector<ir::Assignment> assignments) {
  Exprs values, depth, term;
  for (const ir::Assignment& one : assignments) values.push_back(one.value);
  const Exprs products = products_under(graph, values, domain);
  for (const Expr extent : products.front()->extents()) {
    depth.push_back(graph.index(0, domain.size(), extent->integer()));
    domain.push_back(extent->integer());
  }
  std::unordered_map<Expr, Expr> totals;
  for (const Expr product : products) {
    Exprs parts;
    for (const Expr own : substitute(graph, product->operands[0]->operands, {product->level, depth})) {
      const auto known = static_cast<std::size_t>(std::ranges::find(term, own) - term.begin());
      if (known == term.size()) term.push_back(own);
      parts.push_back(graph.parameter(0, known, own->type));
    }
    totals[product] = graph.tuple(parts);
  }
  values = rewrite(graph, values,
                   [&](Expr node, ir::ExprSpan) { return totals.contains(node) ? totals.at(node) : nullptr; });
  for (std::size_t k = 0; k < values.size(); ++k) assignments[k].value = values[k];
  const ir::Monoid sum = primitive_monoid(graph, ir::Prim::add, graph.tuple(term)->parts, 1);
  return {std::move(domain), ir::Reduce{depth.size(), sum, term, std::move(assignments), {}, true}};
}

bool needs_term_blocks(const ir::Program& program, const ir::Kernel& kernel) {
  if (!terms_of(*program.graph, kernel)) return false;
  const std::vector<const ir::Buffer*> read = buffers_read(kernel), written = buffers_written(kernel);
  return std::ranges::find_first_of(read, written, [&](const ir::Buffer* x, const ir::Buffer* y) {
           return program.may_overlap(x->slot, y->slot);
         }) == read.end();
}

void store_terms_in_blocks(ir::Program& program) {
  const auto needs_them = [&](const ir::Kernel& kernel) { return needs_term_blocks(program, kernel); };
  if (std::ranges::none_of(program.kernels, needs_them)) return;
  std::vector<builder::Run> runs;
  for (builder::Run& run : builder::take_runs(program)) {
    if (run.steps) {
      runs.push_back(std::move(run));
      continue;
    }
    for (auto kernel = run.kernels.begin(); kernel != run.kernels.end();) {
      ir::Kernel own = std::move(*kernel++);
      if (!needs_them(own)) {
        runs.emplace_back().kernels.push_back(std::move(own));
        continue;
      }
      while (kernel != run.kernels.end() && needs_them(*kernel) && add_to(*program.graph, own, *kernel)) ++kernel;
      const Terms terms = terms_of(*program.graph, own).value();
      runs.push_back(TermBlocks(program, terms).run(std::move(own)));
    }
  }
  builder::put_runs(program, std::move(runs));
}

}  // namespace ricci::transform::chain
