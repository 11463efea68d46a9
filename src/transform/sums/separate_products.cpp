// Several matrix products in one loop share a processor's few registers, so each gets a small tile and waits for its
// loads. Deep ones run faster one after another, even though that stores their results.
#include <algorithm>
#include <utility>

#include "ir/rewrite.hpp"
#include "transform/builder/builder.hpp"
#include "transform/sums/passes.hpp"

namespace ricci::transform {
namespace {

// Storing a result costs as much as a few dozen terms, and short sides leave no room for a larger tile.
constexpr std::int64_t least_separate_depth = 128, least_separate_side = 64;
// Each takes a temporary of the result's size.
constexpr std::size_t most_separate_products = 4;

class ProductSeparator {
 public:
  ProductSeparator(ir::Program& program, ir::Kernel& kernel, ir::Reduce& reduce)
      : program_(program),
        graph_(*program.graph),
        kernel_(kernel),
        reduce_(reduce),
        results_(kernel.domain.begin(), kernel.domain.end() - static_cast<std::ptrdiff_t>(reduce.folded)) {}

  /// Adds a kernel for each product but the last, which is all that the given kernel then folds.
  void run(std::vector<ir::Kernel>& out) {
    if (reduce_.tiled || ir::volume(std::span(kernel_.domain).last(reduce_.folded)) < least_separate_depth) return;
    for (std::size_t part = 0; part < reduce_.term.size(); ++part) {
      if (reduce_.monoid.primitive(part) != ir::Prim::add || !collect(reduce_.term[part], part)) return;
    }
    if (products_.size() < 2) return;
    ir::Exprs totals(reduce_.term.size());
    for (const auto& [product, part] : products_) {
      const ir::Expr total =
          &product == &products_.back().first ? graph_.parameter(0, 0, product->type) : stored_sum(product, out);
      totals[part] = totals[part] != nullptr ? graph_.add(totals[part], total) : total;
    }
    std::vector<ir::Assignment> results = reduce_.assignments;
    for (ir::Assignment& one : results) {
      const auto with_totals = [&](ir::Expr value) { return substitute(graph_, value, {0, {}, totals}); };
      one.value = with_totals(one.value);
      std::ranges::transform(one.subscripts, one.subscripts.begin(), with_totals);
      if (one.mask != nullptr) one.mask = with_totals(one.mask);
    }
    reduce_ = sum_of(products_.back().first, std::move(results));
  }

 private:
  // Gives whether the term is a sum of a few matrix products.
  bool collect(ir::Expr term, std::size_t part) {
    if (products_.size() == most_separate_products || !is_float(term->type)) return false;
    if (term->is(ir::Prim::add)) return collect(term->operands[0], part) && collect(term->operands[1], part);
    products_.emplace_back(term, part);
    return term->is(ir::Prim::mul) && is_factor(term->operands[0], term->operands[1]) &&
           is_factor(term->operands[1], term->operands[0]) &&
           ir::volume(builder::restricted(kernel_.domain, ~term->axes)) == 1;
  }

  bool is_factor(ir::Expr factor, ir::Expr other) const {
    const ir::Expr read = factor->op == ir::Op::cast ? factor->operands[0] : factor;
    return read->op == ir::Op::load && read->speculatable &&
           ir::volume(builder::restricted(results_, factor->axes & ~other->axes)) >= least_separate_side;
  }

  ir::Reduce sum_of(ir::Expr product, std::vector<ir::Assignment> results) const {
    const ir::Monoid sum = ir::primitive_monoid(graph_, ir::Prim::add, {&product->type, 1}, reduce_.monoid.level);
    return {reduce_.folded, sum, {product}, std::move(results)};
  }

  ir::Expr stored_sum(ir::Expr product, std::vector<ir::Kernel>& out) const {
    const ir::Buffer* const buffer = program_.buffer(program_.add_temporary(ir::dtype_of(product->type), results_));
    const ir::Exprs place = graph_.indices(0, results_);
    out.push_back({kernel_.domain, sum_of(product, {{buffer, place, graph_.parameter(0, 0, product->type)}}),
                   kernel_.statements});
    return graph_.load(buffer, place);
  }

  ir::Program& program_;
  ir::Graph& graph_;
  const ir::Kernel& kernel_;
  ir::Reduce& reduce_;
  const builder::Extents results_;
  /// Each with the part of the total that it adds to.
  std::vector<std::pair<ir::Expr, std::size_t>> products_;
};

}  // namespace

void separate_products(ir::Program& program) {
  replace_kernels(program, [&](ir::Kernel kernel, std::vector<ir::Kernel>& out) {
    if (auto* const reduce = std::get_if<ir::Reduce>(&kernel.sink)) ProductSeparator(program, kernel, *reduce).run(out);
    out.push_back(std::move(kernel));
  });
}

}  // namespace ricci::transform
