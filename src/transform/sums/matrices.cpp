// A processor's tiles reuse their panels along one axis of rows and one of columns. A contraction of tensors may have
// many of each, all short. Its operands and totals are then stored as matrices, in which those axes merge.
// So is a transposed left operand, which a layer's gradient has.
#include "ir/rewrite.hpp"
#include "ir/work.hpp"
#include "schedule/patterns/chain.hpp"
#include "transform/sums/sums.hpp"

namespace ricci::transform {
namespace {

using namespace sums;
using Axes = schedule::Chain::Axes;

// With shorter sides the copies cost more than they save, and an axis this long needs no others.
constexpr std::int64_t least_matrix_side = 192, long_matrix_axis = 64;
// A greater copy is not worth its memory.
constexpr std::int64_t most_transposed_elements = 1 << 24;

class MatrixStorer {
 public:
  MatrixStorer(const Builder& out, const ir::Kernel& kernel, const schedule::Chain& chain)
      : out_(out),
        graph_(out.graph),
        kernel_(kernel),
        chain_(chain),
        depth_(chain.scores[0].depth),
        factors_(chain.scores[0].products[0]) {}

  bool pays() const {
    if (std::min({chain_.points(chain_.rows), chain_.points(chain_.columns), chain_.points(depth_)}) <
            least_matrix_side ||
        !is_cheap_to_copy(factors_.left) || !is_cheap_to_copy(factors_.right)) {
      return false;
    }
    return is_cut_short(chain_.rows, factors_.left) || is_cut_short(chain_.columns, factors_.right) ||
           (is_transposed() && merges_in_results(chain_.rows) && merges_in_results(chain_.columns) &&
            is_matrix(factors_.right, depth_, chain_.columns));
  }

  void run() const {
    const Expr left = is_matrix(factors_.left, chain_.rows, depth_) && !is_transposed()
                          ? factors_.left
                          : stored(factors_.left, chain_.rows, depth_);
    const Expr right = is_matrix(factors_.right, depth_, chain_.columns)
                           ? factors_.right
                           : stored(factors_.right, depth_, chain_.columns);
    const Expr total = graph_.parameter(0, 0, left->type);
    ir::Reduce product{depth_.size(), *sink_monoid(kernel_), {graph_.mul(left, right)}, results(total)};
    if (merges_in_results(chain_.rows) && merges_in_results(chain_.columns))
      return out_.add({kernel_.domain, std::move(product)});

    const Axes kept = joined(chain_.rows, chain_.columns);
    const ir::Buffer* const totals = out_.program.buffer(out_.program.add_temporary(float32, extents(kept)));
    product.assignments = {{totals, indices(kept), total}};
    out_.add({kernel_.domain, std::move(product)});
    out_.add({{kernel_.domain.begin(), kernel_.domain.end() - std::ssize(depth_)},
              ir::Write{results(graph_.load(totals, indices(kept)))}});
  }

 private:
  Axes joined(const Axes& slow, const Axes& fast) const {
    Axes all = chain_.batch;
    for (const Axes* group : {&slow, &fast}) all.insert(all.end(), group->begin(), group->end());
    return all;
  }

  Extents extents(const Axes& axes) const {
    Extents found;
    for (const std::size_t axis : axes) found.push_back(chain_.domain[axis]);
    return found;
  }

  Exprs indices(const Axes& axes) const {
    Exprs found;
    for (const std::size_t axis : axes) found.push_back(graph_.index(0, axis, chain_.domain[axis]));
    return found;
  }

  ir::Binding in_order(const Axes& axes) const {
    ir::Binding binding{0, Exprs(chain_.domain.size())};
    for (std::size_t k = 0; k < axes.size(); ++k) binding.indices[axes[k]] = graph_.index(0, k, chain_.domain[axes[k]]);
    return binding;
  }

  bool merges(const ir::Buffer& buffer, ir::ExprSpan subscripts, const Axes& axes) const {
    for (std::size_t k = 1; k < axes.size(); ++k) {
      const std::int64_t inner = ir::stride_along(buffer, subscripts, 0, axes[k]);
      if (ir::stride_along(buffer, subscripts, 0, axes[k - 1]) != inner * chain_.domain[axes[k]]) return false;
    }
    return true;
  }

  bool merges_in(Expr factor, const Axes& axes) const {
    return std::ranges::all_of(ir::postorder({&factor, 1}), [&](Expr node) {
      return node->op != ir::Op::load || merges(*node->buffer, node->subscripts(), axes);
    });
  }

  bool merges_in_results(const Axes& axes) const {
    return std::ranges::all_of(*assignments(kernel_),
                               [&](const ir::Assignment& one) { return merges(*one.buffer, one.subscripts, axes); });
  }

  // The windows of a convolution are many times their image.
  bool is_cheap_to_copy(Expr factor) const {
    return factor->speculatable && std::ranges::any_of(ir::postorder({&factor, 1}), [&](Expr node) {
             return node->op == ir::Op::load && ir::volume(node->buffer->shape) >= elements_of(factor);
           });
  }

  bool is_matrix(Expr factor, const Axes& slow, const Axes& fast) const {
    return merges_in(factor, slow) && merges_in(factor, fast);
  }

  bool is_cut_short(const Axes& side, Expr factor) const {
    const auto is_short = [&](std::size_t axis) { return chain_.domain[axis] < long_matrix_axis; };
    return std::ranges::all_of(side, is_short) && !(merges_in(factor, side) && merges_in_results(side));
  }

  // Each box of columns would fetch a cache line for every few of its elements.
  bool is_transposed() const {
    const auto is_across = [&](Expr node) {
      return node->op == ir::Op::load &&
             ir::stride_along(*node->buffer, node->subscripts(), 0, chain_.rows.back()) == 1 &&
             ir::stride_along(*node->buffer, node->subscripts(), 0, depth_.back()) >= least_matrix_side;
    };
    return elements_of(factors_.left) <= most_transposed_elements &&
           std::ranges::any_of(ir::postorder({&factors_.left, 1}), is_across);
  }

  std::int64_t elements_of(Expr factor) const { return ir::volume(restricted(chain_.domain, factor->axes)); }

  std::vector<ir::Assignment> results(Expr product) const {
    const Expr total = substitute(graph_, chain_.formula[0], {0, {}, {nullptr, product}});
    std::vector<ir::Assignment> all = *assignments(kernel_);
    for (ir::Assignment& one : all) one.value = substitute(graph_, one.value, {0, {}, {total}});
    return all;
  }

  Expr stored(Expr factor, const Axes& slow, const Axes& fast) const {
    Axes order = joined(slow, fast);
    std::erase_if(order, [&](std::size_t axis) { return (factor->axes >> axis & 1U) == 0; });
    const Expr moved = substitute(graph_, factor, in_order(order));
    return substitute(graph_, out_.store({&moved, 1}, extents(order)).front(), {0, indices(order)});
  }

  const Builder& out_;
  ir::Graph& graph_;
  const ir::Kernel& kernel_;
  const schedule::Chain& chain_;
  const Axes& depth_;
  schedule::Chain::Product factors_;
};

}  // namespace

void store_tensors_as_matrices(ir::Program& program) {
  replace_kernels(program, [&](ir::Kernel kernel, std::vector<ir::Kernel>& kernels) {
    const std::optional<schedule::Chain> chain = schedule::find_chain(*program.graph, kernel);
    if (chain && !chain->folds_columns && !chain->drops_guards && chain->formula.size() == 1 &&
        chain->scores.size() == 1 && chain->scores[0].products.size() == 1) {
      const Builder out(program, kernels);
      if (const MatrixStorer storer(out, kernel, *chain); storer.pays()) return storer.run();
    }
    kernels.push_back(std::move(kernel));
  });
}

}  // namespace ricci::transform
