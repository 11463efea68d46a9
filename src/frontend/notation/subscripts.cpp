// Elements, and the integers that choose them: these never wrap, and never leave their axis unnoticed.
#include <limits>

#include "frontend/notation/evaluator.hpp"
#include "frontend/trace/control.hpp"
#include "ir/linear.hpp"

namespace ricci::notation {
namespace {

using ir::Expr;
using ir::Prim;
using trace::Setting;
using Limits = std::numeric_limits<std::int64_t>;

template <class Number>
std::string outside(Number subscript, const Interval& allowed, const std::string& owner, bool padded) {
  return fmt::format("subscript {} is outside {}, the range of {}{}", subscript, to_string(allowed), owner,
                     padded ? " with its padding" : "");
}

ir::CheckSite overflow() {
  return {ErrorKind::bounds, [](std::int64_t operand) {
            return fmt::format("a subscript computed from {} does not fit in 64 bits", operand);
          }};
}

bool may_overflow(Prim prim, const ir::Range& a, const ir::Range& b) {
  for (const Int128 x : {a.low, a.high}) {
    for (const Int128 y : {b.low, b.high}) {
      const Int128 result = prim == Prim::add ? x + y : prim == Prim::sub ? x - y : x * y;
      if (result < Limits::min() || result > Limits::max()) return true;
    }
  }
  return false;
}

Expr wrapped(ir::Graph& graph, Expr position, std::int64_t length) {
  const Expr zero = graph.integer(0), extent = graph.size(length);
  // A stencil strays by less than one turn, which needs no division.
  if (position->range.within(-Int128{length}, 2 * Int128{length} - 1)) {
    const Expr lowered = graph.where(graph.lt(position, extent), position, graph.sub(position, extent));
    return graph.where(graph.lt(position, zero), graph.add(position, extent), lowered);
  }
  // Whole turns that keep it from being negative save mending the remainder's sign.
  const Int128 turns = position->range.low < 0 ? (length - 1 - position->range.low) / length * length : 0;
  if (std::max<Int128>(position->range.high, 0) + turns <= Limits::max())
    position = graph.add(position, graph.size(static_cast<std::int64_t>(turns)));
  position = graph.prim(Prim::rem, {position, extent});
  return graph.where(graph.lt(position, zero), graph.add(position, extent), position);
}

}  // namespace

Expr Evaluator::require(Expr ok, Expr value, Expr culprit, ir::CheckSite site, Place place) const {
  if (ok->is_constant() && ok->bits != 0) return value;
  const std::size_t position = context_.program.add_check(locate(std::move(site), place));
  return graph_.check(ok, value, graph_.integer(0, value->type), culprit, position);
}

Expr Evaluator::exactly(Prim prim, Expr a, Expr b, Place place) const {
  const Expr result = graph_.prim(prim, {a, b}), zero = graph_.integer(0);
  if (!may_overflow(prim, a->range, b->range)) return result;
  if (prim != Prim::mul) {
    const Expr fell = prim == Prim::add ? graph_.lt(result, a) : graph_.lt(a, result);
    return require(graph_.eq(fell, graph_.lt(b, zero)), result, a->is_constant() ? b : a, overflow(), place);
  }
  // The product in floats is near the true one, and a product that has wrapped is at least 2^64 from that.
  const auto real = [&](Expr integer) { return graph_.cast(integer, ir::Type::float64); };
  const Expr error = graph_.prim(Prim::abs, {graph_.sub(graph_.mul(real(a), real(b)), real(result))});
  return require(graph_.lt(error, graph_.real(0x1p62, ir::Type::float64)), result, a->is_constant() ? b : a, overflow(),
                 place);
}

Expr Evaluator::as_int64(const Value& value, Place place) const {
  if (!is_integer(value.dtype())) {
    analysis_.fail(ErrorKind::type, {place}, "a subscript or a range needs an integer, not {}: cast it, as in {}",
                   to_string(trace::type_of(value)), value.dtype() == bool_ ? "Int(b)" : "floor(Int, x)");
  }
  const Expr node = trace::node_of(value, ir::Type::int64);
  if (value.dtype() != uint64) return node;
  const ir::CheckSite site{ErrorKind::bounds, [](std::int64_t bits) {
                             return fmt::format("subscript {} is past the end of any axis",
                                                static_cast<std::uint64_t>(bits));
                           }};
  return require(graph_.le(graph_.integer(0), node), node, node, site, place);
}

Value Evaluator::exact_operation(Operator op, const Value& a, const Value& b, Place place) const {
  const bool weak = a.is_weak() && b.is_weak();
  if (op == Operator::add || op == Operator::subtract || op == Operator::multiply) {
    const Prim prim = op == Operator::add ? Prim::add : op == Operator::subtract ? Prim::sub : Prim::mul;
    return trace::wrap(exactly(prim, as_int64(a, place), as_int64(b, place), place), weak);
  }
  const Value result = at(place, [&] { return apply(op, a, b); });
  if (op != Operator::shift_left && op != Operator::power) return result;
  const Value fits = op == Operator::shift_left               ? (result >> b) == a
                     : trace::is_host(a) && trace::is_host(b) ? abs(pow(a * 1.0, b)) < 0x1p63
                                                              : abs(pow(cast(a, float64), b)) < 0x1p63;
  return trace::wrap(require(trace::condition_of(fits), as_int64(result, place), as_int64(a, place), overflow(), place),
                     weak);
}

Value Evaluator::exact_value(const Node& node, const std::optional<Interval>& axis) {
  const Setting exact(exact_, true);
  const Setting its_axis(axis_, axis);
  const Setting widened_already(context_.widen_integers, false);
  return value(node);
}

Expr Evaluator::integer(const Node& node, const std::optional<Interval>& axis) {
  return as_int64(exact_value(node, axis), node.place);
}

Expr Evaluator::integer(const Question& question) {
  const std::optional<Interval> axis = question.subscript != nullptr ? question.subscript->axis : std::nullopt;
  return question.affine != nullptr ? sum_of(*question.affine, axis, question.subscript->place, true)
                                    : integer(*question.node, axis);
}

Expr Evaluator::sum_of(const Affine& form, const std::optional<Interval>& axis, Place place, bool checked) {
  const auto step = [&](Prim prim, Expr a, Expr b) {
    return checked ? exactly(prim, a, b, place) : graph_.prim(prim, {a, b});
  };
  Expr total = graph_.size(form.constant);
  for (const auto& [id, coefficient] : form.indices) {
    const Expr index = graph_.add(bound_position(id, place), graph_.size(analysis_.range(id).first));
    total = step(Prim::add, step(Prim::mul, index, graph_.size(coefficient)), total);
  }
  for (const auto& [node, coefficient] : form.offsets) {
    total = step(Prim::add, step(Prim::mul, integer(*node, axis), graph_.size(coefficient)), total);
  }
  return total;
}

// For a subscript that is known to be allowed. Its origins cancel here, so that no part of the sum can overflow.
Expr Evaluator::affine_position(const Subscript& subscript, std::int64_t origin) {
  auto constant = static_cast<std::uint64_t>(subscript.affine->constant) - static_cast<std::uint64_t>(origin);
  ir::Linear form;
  for (const auto& [id, coefficient] : subscript.affine->indices) {
    form.add(ir::linear_form(bound_position(id, subscript.place)), coefficient);
    constant += static_cast<std::uint64_t>(coefficient) * static_cast<std::uint64_t>(analysis_.range(id).first);
  }
  form.add({static_cast<std::int64_t>(constant), {}});
  return ir::build(graph_, form);
}

Expr Evaluator::wrapped_position(const Node& node, const Interval& axis) {
  const Expr zero = graph_.integer(0), extent = graph_.size(axis.extent);
  if (const Expr turned = node.name == "mod" && axis.extent > 0 ? turned_position(node.children[0], axis) : nullptr)
    return turned;
  Value given = exact_value(node.children[0], axis);
  if (given.dtype() == uint64 && axis.extent > 0) {
    given = node.name == "mod" ? rem(given, trace::wrap(extent, true)) : min(given, Limits::max());
  }
  const Expr subscript = as_int64(given, node.children[0].place);
  if (axis.extent == 0) {
    const ir::CheckSite site{ErrorKind::bounds, [axis](std::int64_t culprit) {
                               return fmt::format("subscript {} cannot be brought into the empty axis {}", culprit,
                                                  to_string(axis));
                             }};
    return require(graph_.boolean(false), zero, subscript, site, node.place);
  }
  const Expr first = graph_.size(axis.first);
  if (node.name == "clamp") {
    const Expr last = graph_.size(static_cast<std::int64_t>(axis.last()));
    return graph_.sub(graph_.prim(Prim::min, {graph_.prim(Prim::max, {subscript, first}), last}), first);
  }
  return wrapped(graph_, exactly(Prim::sub, subscript, first, node.place), axis.extent);
}

// In `x[mod(i - c[q])]` the shift is wrapped by itself, once for all `i`, and the sum then strays by less than a turn.
Expr Evaluator::turned_position(const Node& sum, const Interval& axis) {
  std::optional<Affine> form = affine_form(analysis_, sum, Bounds{axis.first, axis.extent});
  if (!form || form->indices.empty() || form->offsets.size() != 1 || axis.extent > Limits::max() / 4) return nullptr;
  const auto [node, sign] = std::exchange(form->offsets, {}).front();
  const auto [low, high] = analysis_.span(*form);
  if ((sign != 1 && sign != -1) || !axis.holds(low, high)) return nullptr;
  const Expr shift = wrapped(graph_, integer(*node, axis), axis.extent);
  const Expr held =
      graph_.prim(Prim::min, {graph_.prim(Prim::max, {shift, graph_.integer(0)}), graph_.size(axis.extent - 1)});
  const Expr position = graph_.sub(sum_of(*form, axis, sum.place, false), graph_.size(axis.first));
  return wrapped(graph_, graph_.prim(sign > 0 ? Prim::add : Prim::sub, {position, held}), axis.extent);
}

Expr Evaluator::position(const Subscript& subscript) {
  const Interval axis = *subscript.axis, allowed = subscript.allowed;
  const std::optional<Affine>& form = subscript.affine;
  if (form && form->offsets.empty() && analysis_.has_span(*form)) {
    const auto [low, high] = analysis_.span(*form);
    if (allowed.holds(low, high) || any_empty(analysis_.indices_of(subscript)))
      return affine_position(subscript, axis.first);
    const std::vector<OpenBlock>& blocks = analysis_.symbols.blocks();
    if (!perhaps_unreached_ && (blocks.empty() || !blocks.back().skips_steps)) {
      std::string ranges;
      for (const auto& term : form->indices) {
        ranges += fmt::format("{} {} spans {}", ranges.empty() ? ", where" : " and", analysis_.indices[term.atom].name,
                              to_string(analysis_.range(term.atom)));
      }
      if (form->indices.empty() && low < 0 && allowed.first == 0) {
        ranges = fmt::format("; subscripts do not wrap around, so count from the last element with end{}",
                             low == -1 ? "" : fmt::format("{}", low + 1));
      }
      analysis_.fail(ErrorKind::bounds, {subscript.place}, "{}{}",
                     outside(low < allowed.first ? low : high, allowed, subscript.owner, subscript.padded), ranges);
    }
  }
  if (subscript.node != nullptr && subscript.node->is_wrap()) return wrapped_position(*subscript.node, axis);

  const Expr given = form ? sum_of(*form, axis, subscript.place, !subscript.proven) : integer(*subscript.node, axis);
  if (subscript.proven || given->range.within(allowed.first, allowed.last()))
    return graph_.sub(given, graph_.size(axis.first));
  Expr& checked = checked_[{given, allowed.first, allowed.extent}];
  if (checked == nullptr) {
    const auto message = [allowed, owner = subscript.owner, padded = subscript.padded](std::int64_t culprit) {
      return outside(culprit, allowed, owner, padded);
    };
    const std::size_t site = context_.program.add_check(locate({ErrorKind::bounds, message}, subscript.place));
    checked = graph_.checked_subscript(given, allowed.first, allowed.extent, site);
  }
  return graph_.sub(checked, graph_.size(axis.first - allowed.first));
}

// A balanced tree of choices, so that a long list does not nest deeply.
Value Evaluator::member(const Access& access, Expr which, std::size_t first, std::size_t end, ir::ExprSpan positions) {
  if (end - first == 1) return analysis_.symbols.load(access.arrays[first], positions);
  const std::size_t middle = first + (end - first) / 2;
  const Expr early = graph_.lt(which, graph_.integer(static_cast<std::int64_t>(middle)));
  if (early->is_constant()) {
    return early->bits != 0 ? member(access, which, first, middle, positions)
                            : member(access, which, middle, end, positions);
  }
  return trace::if_else(
      trace::wrap(early), [&] { return member(access, which, first, middle, positions); },
      [&] { return member(access, which, middle, end, positions); });
}

Value Evaluator::element(const Node& node) {
  const Access& access = analysis_.accesses.at(&node);
  if (access.arrays.empty()) return scalar(*access.variable, node);
  ir::Exprs positions;
  for (const Subscript& subscript : access.subscripts) positions.push_back(position(subscript));
  const Value loaded = at(node.place, [&] {
    return access.of_list() ? member(access, positions[0], 0, access.arrays.size(), std::span(positions).subspan(1))
                            : analysis_.symbols.load(access.arrays[0], positions);
  });
  return padded(loaded, access.subscripts, positions, node.place);
}

Value Evaluator::padded(const Value& loaded, std::span<const Subscript> subscripts, ir::ExprSpan positions,
                        Place place) {
  Expr inside = nullptr;
  for (std::size_t k = 0; k < subscripts.size(); ++k) {
    if (!subscripts[k].padded) continue;
    const Expr within = graph_.both(graph_.le(graph_.integer(0), positions[k]),
                                    graph_.lt(positions[k], graph_.size(subscripts[k].axis->extent)));
    inside = inside == nullptr ? within : graph_.both(inside, within);
  }
  if (inside == nullptr) return loaded;
  const std::optional<Node>& pad = analysis_.statement.pad;
  const Value padding = pad ? fitted(arm(*pad), trace::type_of(loaded), pad->place) : zero_of(trace::type_of(loaded));
  return at(place,
            [&] { return trace::if_else(trace::wrap(inside), [&] { return loaded; }, [&] { return padding; }); });
}

}  // namespace ricci::notation
