// The gradient of an array that is read whole is a sum over a box, under masks. What each of its points folds can be
// stored only once the points are numbered, which is done for scatters. So such a sum becomes a scatter if another
// scatter needs those folds too, or if the points of an inner range share them.
#include <algorithm>

#include "ir/rewrite.hpp"
#include "transform/fuse/footprint.hpp"
#include "transform/ragged/ragged.hpp"

namespace ricci::transform::ragged {
namespace {

class Unfolder {
 public:
  Unfolder(ir::Program& program, Narrowing narrowing)
      : program_(program), graph_(*program.graph), narrowing_(narrowing) {}

  void run() {
    for (const ir::Kernel& kernel : program_.kernels) {
      if (!std::holds_alternative<ir::Scatter>(kernel.sink) || !contains(kernel, ir::Op::fold)) continue;
      const std::optional<RaggedKernel> ragged = find_axis_to_flatten(graph_, kernel, narrowing_);
      if (!ragged || has_one_bin_for_row(*ragged)) continue;
      for (const Expr fold : folds_of_points(*ragged)) scattered_folds_.insert(fold);
    }
    replace_kernels(program_, [&](ir::Kernel kernel, std::vector<ir::Kernel>& out) {
      if (is_plain_write(kernel) && ir::volume(kernel.domain) > 0 &&
          (!scattered_folds_.empty() || has_ragged_fold(kernel))) {
        for (const Expr node : unconditional_nodes(kernel)) {
          if (is_candidate(node) && pays(kernel.domain, node)) unfold(kernel, node, out);
        }
      }
      if (!is_plain_write(kernel) || !assignments(kernel)->empty()) out.push_back(std::move(kernel));
    });
  }

 private:
  static bool is_candidate(Expr node) {
    return stands_alone(node) && node->traits.reducer == ir::Reducer::sum && has_fixed_extents(node) &&
           holds_fold(node->operands[0]) &&
           std::ranges::all_of(node->parts, [](ir::Type type) { return is_float(type) && !ir::is_half(type); });
  }

  // One for each addend of a part.
  std::vector<ir::Kernel> as_scatters(const ir::Buffer* target, Expr sum, std::size_t part) const {
    Extents domain = target->shape;
    const Exprs place = graph_.indices(0, domain);
    Exprs indices;
    for (const Expr extent : sum->extents()) {
      indices.push_back(graph_.index(0, domain.size(), extent->integer()));
      domain.push_back(extent->integer());
    }
    std::vector<ir::Kernel> scatters;
    for (Exprs terms{ir::substitute(graph_, sum->operands[0]->operands[part], {sum->level, indices})};
         !terms.empty();) {
      const Expr term = terms.back();
      terms.pop_back();
      if (term->is(ir::Prim::add) && scatters.size() + terms.size() < most_addends) {
        terms.insert(terms.end(), term->operands.begin(), term->operands.end());
        continue;
      }
      const bool is_masked = term->op == ir::Op::if_ && term->operands[2] == graph_.real(0, term->type);
      scatters.push_back({domain, ir::Scatter{ir::primitive_monoid(graph_, ir::Prim::add, {&term->type, 1}, 1),
                                              {is_masked ? term->operands[1] : term},
                                              {target},
                                              place,
                                              is_masked ? term->operands[0] : nullptr}});
    }
    return scatters;
  }

  bool pays(const Extents& domain, Expr sum) const {
    bool found = false;
    for (std::size_t part = 0; part < sum->parts.size(); ++part) {
      const ir::Buffer* const stand_in = graph_.buffer({0, sum->parts[part], 0, domain, Extents(domain.size())});
      for (const ir::Kernel& scatter : as_scatters(stand_in, sum, part)) {
        const std::optional<RaggedKernel> ragged = find_axis_to_flatten(graph_, scatter, narrowing_);
        if (!ragged) return false;
        found =
            found || has_inner_range_to_share_folds(*ragged) ||
            std::ranges::any_of(folds_of_points(*ragged), [&](Expr fold) { return scattered_folds_.contains(fold); });
      }
    }
    return found;
  }

  // A result that is just the sum is scattered into at once.
  void unfold(ir::Kernel& kernel, Expr sum, std::vector<ir::Kernel>& kernels) const {
    const Builder out(program_, kernels);
    const Exprs place = graph_.indices(0, kernel.domain);
    std::vector<ir::Assignment>& results = *assignments(kernel);
    Exprs totals;
    for (std::size_t part = 0; part < sum->parts.size(); ++part) {
      const auto own = std::ranges::find_if(results, [&](const ir::Assignment& one) {
        return one.value == graph_.get(sum, part) && one.subscripts == place && ir::covers_buffer(kernel, one) &&
               !overlap(program_, {one.buffer}, buffers_read(kernel));
      });
      const ir::Buffer* const target =
          own != results.end() ? own->buffer
                               : program_.buffer(program_.add_temporary(ir::dtype_of(sum->parts[part]), kernel.domain));
      if (own != results.end()) results.erase(own);
      out.add({kernel.domain, ir::Write{{{target, place, graph_.real(0, target->type)}}}});
      totals.push_back(graph_.load(target, place));
    }
    for (std::size_t part = 0; part < totals.size(); ++part) {
      for (ir::Kernel& scatter : as_scatters(totals[part]->buffer, sum, part)) out.add(std::move(scatter));
    }
    replace_node(graph_, kernel, sum, graph_.tuple(totals));
  }

  static constexpr std::size_t most_addends = 16;

  ir::Program& program_;
  ir::Graph& graph_;
  Narrowing narrowing_;
  std::set<Expr> scattered_folds_;
};

}  // namespace

void unfold_sums(ir::Program& program, Narrowing narrowing) { Unfolder(program, narrowing).run(); }

}  // namespace ricci::transform::ragged
