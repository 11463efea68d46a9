// The gradient of attention that is written with a logsumexp has exp(x - logsumexp) beside that reducer's own weight,
// exp(x - peak). The second is the first times a number for each row, so tiles need only one exponential.
#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "ir/callee.hpp"
#include "ir/rewrite.hpp"
#include "transform/builder/builder.hpp"
#include "transform/chain/chain.hpp"
#include "transform/chain/definitions.hpp"

namespace ricci::transform::chain {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Op;
using ir::Prim;

/// The x - shift of exp(x - shift); else null.
Expr shifted_exponent(Expr node) {
  const Expr exponent = argument_of("exp", node);
  return exponent != nullptr && exponent->is(Prim::sub) ? exponent : nullptr;
}

bool is_read_whole(Expr load) {
  const ir::ExprSpan subscripts = load->subscripts();
  for (std::size_t axis = 0; axis < subscripts.size(); ++axis) {
    const Expr one = subscripts[axis];
    const bool is_own = one->op == Op::index && one->level == 0 && one->integer() == load->buffer->shape[axis] &&
                        std::ranges::count(subscripts, one) == 1;
    if (load->buffer->shape[axis] == 1 ? !one->is_constant() : !is_own) return false;
  }
  return true;
}

class ExponentialSharer {
 public:
  explicit ExponentialSharer(ir::Program& program) : program_(program), graph_(*program.graph) {
    for (std::size_t k = 0; k < program.kernels.size(); ++k) {
      const ir::Kernel& kernel = program.kernels[k];
      const auto is_logsumexp = [](const ir::Assignment& one) {
        return one.value->is(Prim::add) && argument_of("log1p", one.value->operands[1]) != nullptr;
      };
      if (is_plain_write(kernel) && std::ranges::all_of(*assignments(kernel), is_logsumexp) &&
          defines_temporaries(program, k))
        add_definitions(logsumexps_, kernel);
    }
  }

  void run() {
    if (logsumexps_.empty()) return;
    replace_kernels(program_, [&](ir::Kernel kernel, std::vector<ir::Kernel>& out) {
      if (is_tiled(kernel)) {
        const Exprs nodes = ir::postorder(sink_term(kernel));
        rewrite(graph_, kernel,
                [&](Expr node, ir::ExprSpan operands) { return under_guard(node, operands, nodes, out); });
      }
      std::erase_if(stored_, [&](const auto& one) { return changes(program_, kernel, one.first); });
      out.push_back(std::move(kernel));
    });
  }

 private:
  // Under the guard x ≠ -Inf the row is not empty, so its logsumexp is not -Inf.
  Expr under_guard(Expr node, ir::ExprSpan operands, const Exprs& nodes, std::vector<ir::Kernel>& out) {
    if (node->op != Op::if_ || !operands[0]->is(Prim::ne) ||
        operands[0]->operands[1] != graph_.real(-HUGE_VAL, ir::Type::float32))
      return nullptr;
    const Exprs arm = rewrite(graph_, operands.subspan(1, 1), [&](Expr inner, ir::ExprSpan) {
      return shared(inner, operands[0]->operands[0], nodes, out);
    });
    return graph_.if_(operands[0], arm[0], operands[2]);
  }

  // The node is scale × exp(term - peak).
  Expr shared(Expr node, Expr term, const Exprs& nodes, std::vector<ir::Kernel>& out) {
    if (!node->is(Prim::mul)) return nullptr;
    const Expr scale = node->operands[0], gap = shifted_exponent(node->operands[1]);
    if (gap == nullptr || gap->operands[0] != term || gap->operands[1]->op != Op::where || !scale->speculatable ||
        holds_fold(scale) || scale->free_levels > 1)
      return nullptr;
    const Expr peak = gap->operands[1]->operands[2];
    if (gap->operands[1]->operands[0] != graph_.eq(peak, graph_.real(-HUGE_VAL, node->type))) return nullptr;
    for (const Expr weight : nodes) {
      const Expr other = shifted_exponent(weight);
      if (other == nullptr || other->operands[0] != term) continue;
      const Expr total = other->operands[1];
      if (total->op != Op::load || !total->speculatable || !logsumexps_.contains(total->buffer) ||
          (scale->axes & ~total->axes) != 0 || !is_read_whole(total) ||
          value_at(graph_, logsumexps_.at(total->buffer), total->subscripts())->operands[0] != peak) {
        continue;
      }
      const Expr rise = graph_.where(graph_.eq(total, peak), graph_.real(0, node->type), graph_.sub(total, peak));
      const Expr own = graph_.mul(scale, graph_.get(graph_.call(*weight->operands[0]->callee, {&rise, 1}), 0));
      return graph_.mul(stored(own, total, out), weight);
    }
    return nullptr;
  }

  // Once for all kernels, so that they find their weights to be the same.
  Expr stored(Expr value, Expr total, std::vector<ir::Kernel>& out) {
    const Shape& shape = total->buffer->shape;
    ir::Binding binding{0, Exprs(static_cast<std::size_t>(std::bit_width(total->axes)))};
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != 1) binding.indices[total->subscripts()[axis]->position] = graph_.index(0, axis, shape[axis]);
    }
    value = substitute(graph_, value, binding);
    Expr& load = stored_[value];
    if (load == nullptr) load = builder::Builder(program_, out).store({&value, 1}, shape).front();
    return substitute(graph_, load, {0, {total->subscripts().begin(), total->subscripts().end()}});
  }

  ir::Program& program_;
  ir::Graph& graph_;
  Definitions logsumexps_;
  std::map<Expr, Expr> stored_;
};

}  // namespace

Expr argument_of(std::string_view function, Expr node) {
  const Expr call = node->op == Op::get ? node->operands[0] : node;
  const bool is_it =
      call != node && call->op == Op::call && call->callee->name() == function && call->operands.size() == 1;
  return is_it ? call->operands[0] : nullptr;
}

void share_exponentials(ir::Program& program) { ExponentialSharer(program).run(); }

}  // namespace ricci::transform::chain
