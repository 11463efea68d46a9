// The gradient of a softmax over a range needs Σ_k w[k] Σ_f g[i,f] x[k,f]. The program has found y[i,f] = Σ_k w[k]
// x[k,f], so that is Σ_f g[i,f] y[i,f], which takes no pass over the points.
#include <algorithm>

#include "ir/monomials.hpp"
#include "ir/rewrite.hpp"
#include "transform/ragged/ragged.hpp"

namespace ricci::transform {
namespace ragged {
namespace {

using ir::Monomial;
using ir::Op;
using ir::Prim;

constexpr Exprs Monomial::* monomial_lists[] = {&Monomial::guards, &Monomial::factors, &Monomial::divisors};

bool is_plain_sum(Expr node) {
  return node->op == Op::fold && node->traits.reducer == ir::Reducer::sum && node->parts.size() == 1 &&
         node->extents().size() == 1 && is_float(node->parts[0]);
}

// The term of a sum at an index of a kernel, if it is one product.
std::optional<Monomial> product_in(ir::Graph& graph, Expr sum, Expr index) {
  const Expr term = ir::substitute(graph, sum->operands[0]->operands[0], {sum->level, {index}});
  const auto all = ir::monomials(graph, term, [](Expr node) { return !node->is(Prim::add) && !node->is(Prim::sub); });
  return all && all->size() == 1 ? std::optional(all->front()) : std::nullopt;
}

bool divide_out(Monomial& product, const Monomial& part) {
  for (const auto list : monomial_lists) {
    for (const Expr one : part.*list) {
      const auto found = std::ranges::find(product.*list, one);
      if (found == (product.*list).end()) return false;
      (product.*list).erase(found);
    }
  }
  product.negative = product.negative != part.negative;
  return true;
}

/// What `known` must be multiplied by, and summed along `feature`, to give `wanted`. Null if there is no such factor.
/// Both are in the indices of one kernel, which has an axis to spare at `spare`.
Expr factor_of_known_sum(ir::Graph& graph, Expr wanted, Expr known, Expr feature, std::size_t spare) {
  const auto length = [&](Expr sum) { return graph.prim(Prim::max, {sum->extents()[0], graph.integer(0)}); };
  if (length(wanted) != length(known) || wanted->parts[0] != known->parts[0]) return nullptr;
  const Expr point = graph.index(0, spare, ir::most_trips(known->extents()[0]));
  const std::optional<Monomial> outer = product_in(graph, wanted, point), theirs = product_in(graph, known, point);
  for (std::size_t k = 0; outer && theirs && k < outer->factors.size(); ++k) {
    const Expr dense = outer->factors[k]->op == Op::get ? outer->factors[k]->operands[0] : outer->factors[k];
    if (!is_plain_sum(dense) || !has_fixed_extents(dense) || dense->extents()[0]->bits != feature->bits) continue;
    const std::optional<Monomial> inner = product_in(graph, dense, feature);
    if (!inner) continue;
    Monomial ours = *outer;
    ours.factors.erase(ours.factors.begin() + static_cast<std::ptrdiff_t>(k));
    for (const auto list : monomial_lists) std::ranges::copy((*inner).*list, std::back_inserter(ours.*list));
    ours.negative = ours.negative != inner->negative;
    if (!divide_out(ours, *theirs)) continue;
    const Expr factor = build(graph, ours, wanted->parts[0]);
    if ((factor->axes & point->axes) == 0) return factor;
  }
  return nullptr;
}

class SumReuser {
 public:
  explicit SumReuser(ir::Program& program) : program_(program), graph_(*program.graph) {}

  void run() {
    for (std::size_t last = 0; last < program_.kernels.size(); ++last) {
      ir::Kernel& kernel = program_.kernels[last];
      if (!is_plain_write(kernel) || program_.loop_around(last) != nullptr || known_.size() > most_known) continue;
      for (const Expr fold : known_.empty() ? Exprs() : standing_folds(kernel)) {
        if (const Expr total = from_known(last, fold)) replace_node(graph_, kernel, fold, total);
      }
      if (!has_ragged_fold(kernel)) continue;
      for (const Expr node : unconditional_nodes(kernel)) {
        if (ir::is_ragged(node) && is_plain_sum(node) && stands_alone(node)) known_.push_back({last, node});
      }
    }
  }

 private:
  // Each sum is compared with all the earlier ones.
  static constexpr std::size_t most_known = 64;

  struct Known {
    std::size_t kernel;
    Expr sum;
  };

  Expr from_known(std::size_t last, Expr fold) {
    if (!is_plain_sum(fold) || !holds_fold(fold->operands[0])) return nullptr;
    const Expr narrowed = narrow_folds(graph_, Exprs{graph_.get(fold, 0)}, Narrowing::by_data).front();
    const Expr wanted = narrowed->op == Op::get ? narrowed->operands[0] : narrowed;
    if (!ir::is_ragged(wanted) || !is_plain_sum(wanted)) return nullptr;
    for (const Known& known : known_) {
      for (std::size_t axis = 0; axis < program_.kernels[known.kernel].domain.size(); ++axis) {
        if (const Expr total = along(known, axis, wanted, last)) return total;
      }
    }
    return nullptr;
  }

  // The axes of the known sum's kernel are those of the wanted one's, and the features at `axis`.
  Expr along(const Known& known, std::size_t axis, Expr wanted, std::size_t last) {
    const Extents &domain = program_.kernels[last].domain, &theirs = program_.kernels[known.kernel].domain;
    const Expr feature = graph_.index(0, domain.size(), theirs[axis]);
    Extents rows;
    Exprs images;
    for (std::size_t k = 0; k < theirs.size(); ++k) {
      images.push_back(k == axis        ? feature
                       : theirs[k] == 1 ? graph_.integer(0)
                                        : graph_.index(0, rows.size(), theirs[k]));
      if (k != axis && theirs[k] != 1) rows.push_back(theirs[k]);
    }
    if (rows != domain || theirs[axis] < 2) return nullptr;
    const Expr sum = ir::substitute(graph_, known.sum, {0, images});
    const Expr factor =
        ir::is_ragged(sum) ? factor_of_known_sum(graph_, wanted, sum, feature, domain.size() + 1) : nullptr;
    if (factor == nullptr || !still_holds(known.kernel, last)) return nullptr;

    const Expr term = graph_.mul(factor, ir::substitute(graph_, stored(known), {0, images}));
    Extents with_features = domain;
    with_features.push_back(theirs[axis]);
    const ir::Monoid plus = ir::primitive_monoid(graph_, Prim::add, {&term->type, 1}, 1);
    const Expr total = fold_axes(graph_, plus, {&term, 1}, with_features, feature->axes).front();
    const Expr has_points = graph_.lt(graph_.integer(0), wanted->extents()[0]);
    return graph_.tuple(Exprs{total->speculatable ? graph_.where(has_points, total, graph_.integer(0, total->type))
                                                  : guarded(graph_, has_points, total)});
  }

  // What the first reads and writes is as it found or left it when the last runs.
  bool still_holds(std::size_t first, std::size_t last) const {
    std::vector<const ir::Buffer*> used = buffers_read(program_.kernels[first]);
    for (std::size_t k = first; k <= last; ++k) {
      for (const ir::Buffer* target : buffers_written(program_.kernels[k])) {
        if (std::ranges::any_of(used, [&](auto* one) { return program_.may_overlap(one->slot, target->slot); }))
          return false;
      }
      if (k == first) std::ranges::copy(buffers_written(program_.kernels[k]), std::back_inserter(used));
    }
    return true;
  }

  // A load of the sum, which its kernel is made to store unless it does already.
  Expr stored(const Known& known) {
    ir::Kernel& kernel = program_.kernels[known.kernel];
    const Expr total = graph_.get(known.sum, 0);
    std::vector<ir::Assignment>& results = *assignments(kernel);
    auto own = std::ranges::find_if(
        results, [&](const ir::Assignment& one) { return one.value == total && ir::covers_buffer(kernel, one); });
    if (own == results.end()) {
      const ir::Buffer* const buffer =
          program_.buffer(program_.add_temporary(ir::dtype_of(total->type), kernel.domain));
      own = results.insert(results.end(), {buffer, graph_.indices(0, kernel.domain), total});
    }
    return graph_.load(own->buffer, own->subscripts);
  }

  ir::Program& program_;
  ir::Graph& graph_;
  std::vector<Known> known_;
};

}  // namespace
}  // namespace ragged

void reuse_ragged_sums(ir::Program& program) { ragged::SumReuser(program).run(); }

}  // namespace ricci::transform
