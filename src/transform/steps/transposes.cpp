// A step's neighbouring points run side by side. Where each folds its own row of a matrix, as in `W[i,j] * h[j]`, they
// would gather their terms at every step. So a matrix that the loop leaves alone is transposed once, before it.
#include <algorithm>
#include <cstdlib>
#include <map>
#include <utility>

#include "ir/queries.hpp"
#include "ir/rewrite.hpp"
#include "ir/work.hpp"
#include "transform/steps/parts.hpp"

namespace ricci::transform::steps {
namespace {

// Shorter rows stay in registers. A larger matrix is multiplied by schedules that suit either layout.
constexpr std::int64_t shortest_transposed_side = 16, most_transposed_elements = 1 << 18;

class Transposer {
 public:
  Transposer(ir::Program& program, const Item& loop)
      : program_(program), graph_(*program.graph), written_(Uses({&loop, 1}).written) {}

  void redirect_rows(ir::Kernel& kernel) {
    if (!ir::is_plain_write(kernel) || kernel.domain.empty() || kernel.domain.back() < shortest_transposed_side) return;
    ir::rewrite(graph_, kernel, [&](Expr node, ExprSpan operands) -> Expr {
      const std::optional<std::size_t> axis = axis_of_rows(node, kernel.domain.size() - 1);
      if (!axis) return nullptr;
      return graph_.load(copy_of(node->buffer, *axis, kernel),
                         moved_last(Exprs(operands.begin() + 1, operands.end()), *axis));
    });
  }

  Items copying;

 private:
  template <class List>
  static List moved_last(List list, std::size_t axis) {
    list.push_back(list[axis]);
    return without(std::move(list), axis);
  }

  // The axis that neighbouring points walk, if this is a load whose fold walks along memory.
  std::optional<std::size_t> axis_of_rows(Expr load, std::size_t last) const {
    if (load->op != ir::Op::load || !load->proven || load->contains(ir::Op::step) ||
        ir::volume(load->buffer->shape) > most_transposed_elements || meet(program_, {load->buffer->slot}, written_))
      return std::nullopt;
    std::optional<std::size_t> rows;
    bool is_folded_along = false;
    for (std::size_t axis = 0; axis < load->subscripts().size(); ++axis) {
      const Expr at = load->subscripts()[axis];
      const bool is_contiguous = std::abs(load->buffer->strides[axis]) == 1;
      if (at->op != ir::Op::index || at->integer() < shortest_transposed_side) continue;
      is_folded_along = is_folded_along || (at->level > 0 && is_contiguous);
      if (at->level == 0 && at->position == last && !is_contiguous) rows = axis;
    }
    return is_folded_along ? rows : std::nullopt;
  }

  const ir::Buffer* copy_of(const ir::Buffer* matrix, std::size_t axis, const ir::Kernel& reader) {
    const ir::Buffer*& copy = copies_[{matrix, axis}];
    if (copy != nullptr) return copy;
    copy = new_temporary(program_, matrix->type, moved_last(matrix->shape, axis));
    const Exprs place = graph_.indices(0, matrix->shape);
    add_kernel(
        program_, copying,
        {matrix->shape, ir::Write{{{copy, moved_last(place, axis), graph_.load(matrix, place)}}}, reader.statements});
    return copy;
  }

  ir::Program& program_;
  ir::Graph& graph_;
  const SlotSet written_;
  std::map<std::pair<const ir::Buffer*, std::size_t>, const ir::Buffer*> copies_;
};

}  // namespace

void transpose_matrices(ir::Program& program, Items& items) {
  constexpr std::int64_t fewest_runs = 4;
  for (std::size_t at = 0; at < items.size(); ++at) {
    if (!items[at].is_loop() || (items[at].count < fewest_runs && std::ranges::none_of(items[at].body, &Item::is_loop)))
      continue;
    Transposer transposer(program, items[at]);
    for (ir::Kernel* kernel : ir::kernels_in(items[at])) transposer.redirect_rows(*kernel);
    const std::size_t added = transposer.copying.size();
    insert_items(items, at, std::move(transposer.copying));
    at += added;
  }
}

}  // namespace ricci::transform::steps
