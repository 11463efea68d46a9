#include "backend/cuda/tensor/operands.hpp"

#include <cfloat>

#include "ir/cost.hpp"
#include "ir/queries.hpp"
#include "ir/rewrite.hpp"
#include "ir/work.hpp"
#include "schedule/choice.hpp"

namespace ricci::backend::cuda {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Op;
using ir::Prim;
using ir::Type;

constexpr int piece_elements = 8;

class Packer {
 public:
  Packer(const Problem& problem, Chain& chain, FactorFormat format)
      : problem_(problem),
        graph_(problem.graph),
        chain_(chain),
        type_(format.type),
        pieces_(format.pieces),
        operands_{Preparations(problem)} {}

  std::optional<Operands> run() {
    operands_.distances = centre_distances(chain_, operands_.preparations);
    const bool holds_rows = row_registers(chain_, pieces_) != 0;
    for (std::size_t k = 0; k < chain_.scores.size(); ++k) {
      Chain::Score& score = chain_.scores[k];
      scale_if_needed(k, &Chain::Product::left, chain_.rows);
      scale_if_needed(k, &Chain::Product::right, chain_.columns);
      for (const auto& [left, right] : score.products) {
        if (!holds_rows) add(left, chain_.rows, score.depth);
        add(right, chain_.columns, score.depth);
      }
    }
    for (const Chain::Weighted& one : chain_.weighted) add(one.value, chain_.columns, chain_.features);
    const double limit = std::max(static_cast<double>(most_unnoticed_bytes), 2 * ir::bytes_touched(problem_.kernel));
    // A fold over products has no better way, and what it packs grows only with its sides.
    if (operands_.preparations.bytes > limit && !is_tiled(problem_.kernel))
      return schedule::decline("its factors would take {:.0f} bytes to pack", operands_.preparations.bytes);
    return std::move(operands_);
  }

 private:
  // float16 has little range, so a factor that is rounded to it is first scaled by a power of 2 for each of its lines.
  void scale_if_needed(std::size_t position, Expr Chain::Product::* factor, const Axes& side) {
    Chain::Score& score = chain_.scores[position];
    const auto is_narrow = [&](const Chain::Product& product) {
      return schedule::narrow_type(product.*factor).has_value();
    };
    if (type_ != Type::float16 || std::ranges::all_of(score.products, is_narrow)) return;
    const Expr zero = graph_.real(0, Type::float32);
    Expr size = zero;
    for (const Chain::Product& product : score.products) {
      const Expr own = graph_.prim(Prim::abs, {product.*factor});
      size =
          graph_.prim(Prim::max, {size, graph_.where(graph_.le(own, graph_.real(FLT_MAX, Type::float32)), own, zero)});
    }
    const auto word = [&](ir::Bits bits) { return graph_.constant(Type::uint32, bits); };
    // The greatest element comes to lie between 2^14 and 2^15.
    const Expr exponent =
        graph_.both(graph_.bitcast(graph_.parameter(0, 0, Type::float32), Type::uint32), word(0xffU << 23));
    const Expr power = graph_.sub(graph_.prim(Prim::max, {exponent, word(15U << 23)}), word(14U << 23));
    const Axes batch = axes_in(chain_.batch, size->axes);
    const Expr scale = operands_.preparations.add_reduction(chain_, Prim::max, joined({batch, side}), score.depth, size,
                                                            graph_.bitcast(power, Type::float32));
    for (Chain::Product& product : score.products) product.*factor = graph_.prim(Prim::div, {product.*factor, scale});
    ir::Binding binding{0, {}, Exprs(chain_.formula.size() + position)};
    binding.parameters.push_back(graph_.mul(chain_.score(graph_, position), scale));
    chain_.formula = substitute(graph_, chain_.formula, binding);
    for (Chain::Weighted& one : chain_.weighted) one.weight = substitute(graph_, one.weight, binding);
  }

  void add(Expr factor, const Axes& side, const Axes& other) {
    if (operands_.of.contains({factor, other})) return;
    std::vector<Operand>& pieces = operands_.of[{factor, other}];
    if (const std::optional<Operand> whole = pieces_ == 1 ? as_it_lies(factor, side, other) : std::nullopt)
      return pieces.push_back(*whole);
    for (const Expr piece : packed(factor, side, other)) pieces.push_back(as_it_lies(piece, side, other).value());
  }

  std::optional<Operand> as_it_lies(Expr factor, const Axes& side, const Axes& other) const {
    Expr present = graph_.boolean(true);
    const Expr zero = graph_.real(0, Type::float32);
    for (; (factor->op == Op::if_ || factor->op == Op::where) && factor->operands[2] == zero;
         factor = factor->operands[1]) {
      present = graph_.both(present, factor->operands[0]);
    }
    if (factor->op != Op::cast || factor->operands[0]->op != Op::load || factor->operands[0]->type != type_)
      return std::nullopt;
    const Expr load = factor->operands[0], offset = load->subscripts()[0];
    if (!present->speculatable || (!present->is_constant() && !offset->speculatable)) return std::nullopt;
    for (const auto& [slow, fast] : {std::pair(side, other), std::pair(other, side)}) {
      const ir::Linear form = ir::linear_form(offset);
      const bool is_line = common_stride(form, fast, chain_) == 1;
      if (!lies_in_runs(*operands_.preparations.program, *load->buffer, offset, fast, chain_, piece_elements) ||
          (present->axes >> fast.back() & 1U) != 0 ||
          ((present->axes & mask_of(fast)) != 0 && chain_.domain[fast.back()] % piece_elements != 0)) {
        continue;
      }
      const std::optional<std::int64_t> stride = common_stride(form, slow, chain_);
      const bool is_matrix = present->is_constant() && is_line && stride > 0;
      return Operand{load, present, slow, fast, is_matrix ? stride : std::nullopt};
    }
    return std::nullopt;
  }

  // The copy keeps the unit stride of what it mostly reads, so that packing transposes nothing.
  Exprs packed(Expr factor, const Axes& side, const Axes& other) {
    int votes = 0;
    for (const Expr node : ir::postorder({&factor, 1})) {
      if (node->op != Op::load || (node->axes & mask_of(side)) == 0 || (node->axes & mask_of(other)) == 0) continue;
      const ir::Linear offset = ir::linear_form(node->subscripts()[0]);
      votes += std::ranges::any_of(side, [&](std::size_t axis) { return offset.coefficient(0, axis) == 1; }) ? 1 : -1;
    }
    const Axes &slow = votes > 0 ? other : side, &fast = votes > 0 ? side : other;
    const Axes batch = axes_in(chain_.batch, factor->axes);
    ir::Write write;
    Exprs loads;
    Expr rest = graph_.prim(Prim::mul_rounded, {factor, graph_.real(pieces_ > 1 ? piece_scale : 1, Type::float32)});
    for (int piece = 0; piece < pieces_; ++piece) {
      const Expr rounded = pieces_ > 1 ? graph_.cast(rest, type_) : schedule::round_factor(graph_, rest, type_);
      const ir::Assignment& stored = write.assignments.emplace_back(
          operands_.preparations.assign_array(chain_, {batch, slow, fast}, piece_elements, rounded));
      loads.push_back(graph_.cast(graph_.load(stored.buffer, stored.subscripts), Type::float32));
      rest = graph_.sub(rest, graph_.cast(rounded, Type::float32));
    }
    operands_.preparations.add(chain_, joined({batch, slow, fast}), std::move(write));
    return loads;
  }

  const Problem& problem_;
  ir::Graph& graph_;
  Chain& chain_;
  Type type_;
  int pieces_;
  Operands operands_;
};

}  // namespace

// Two pieces hold 16 bits, which is more than TF32's 11.
FactorFormat format_for(const Chain& chain, Precision precision) {
  if (const std::optional<Type> type = schedule::factor_type(chain)) return {*type, 1};
  return {Type::bfloat16, precision == Precision::full ? 3 : 2};
}

int row_registers(const Chain& chain, int pieces) {
  if (pieces == 1 || !chain.folds_columns) return 0;
  std::int64_t held = 0;
  for (const Chain::Score& score : chain.scores) {
    if (score.products.size() != 1 || ir::operation_count({&score.products[0].left, 1}) > most_held_factor_operations)
      return 0;
    held += 4 * pieces * ceil_div(chain.points(score.depth), 16);
  }
  // What the narrowest tile needs beside them, if each weight has totals of its own.
  const std::int64_t weights = std::ssize(chain.weighted), features = round_up(chain.points(chain.features), 32);
  const std::int64_t others = 32 * std::max(std::ssize(chain.scores), weights) + weights * (features + 16);
  // As in `fit`, a long state takes the place of totals.
  const std::int64_t state =
      weights != 0 ? 0 : std::max<std::int64_t>(record_bytes(chain.formula) - short_state_bytes, 0) / 2;
  return held + others + state <= most_totals_with_rows ? static_cast<int>(held) : 0;
}

std::optional<Operands> find_operands(const Problem& problem, Chain& chain, FactorFormat format) {
  return Packer(problem, chain, format).run();
}

std::optional<std::int64_t> common_stride(const ir::Linear& offset, const Axes& axes, const Chain& chain) {
  if ((offset.irregular_axes() & mask_of(axes)) != 0) return std::nullopt;
  for (std::size_t k = 1; k < axes.size(); ++k) {
    if (offset.coefficient(0, axes[k - 1]) != offset.coefficient(0, axes[k]) * chain.domain[axes[k]])
      return std::nullopt;
  }
  return offset.coefficient(0, axes.back());
}

bool lies_in_runs(const ir::Program& program, const ir::Buffer& buffer, Expr offset, const Axes& axes,
                  const Chain& chain, int count) {
  const ir::Linear form = ir::linear_form(offset);
  const bool is_line = common_stride(form, axes, chain) == 1;
  const std::uint64_t within = is_line ? mask_of(axes) : mask_of({axes.back()});
  if ((form.irregular_axes() & within) != 0 || form.coefficient(0, axes.back()) != 1 ||
      (!is_line && chain.domain[axes.back()] % count != 0)) {
    return false;
  }
  const std::int64_t alignment = std::min<std::int64_t>(count, 16 / size_of(buffer.type));
  return program.slots[buffer.slot].aligned && buffer.byte_offset % (alignment * size_of(buffer.type)) == 0 &&
         form.constant % alignment == 0 && std::ranges::all_of(form.terms, [&](const ir::Linear::Term& term) {
           return (term.atom->axes & within) != 0 || term.coefficient % alignment == 0;
         });
}

}  // namespace ricci::backend::cuda
