// A scan multiplies runs of gains that the steps themselves never multiply. Such a product may overflow or underflow
// though no state does, and with a steady gain its rounding errors add up. So it is kept in float64, as a fraction
// between 1/4 and 1 and a power of 4. The same goes for the factors of a running product.
#include <utility>

#include "ir/cost.hpp"
#include "ir/linear_steps.hpp"
#include "ir/rewrite.hpp"
#include "transform/scans/passes.hpp"

namespace ricci::transform {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::ExprSpan;
using ir::Prim;
using ir::Type;

// On a CPU, wide gains and the second pass that sharing a row takes cost about this many operations for each point.
constexpr double most_operations_in_turn = 256;

/// A real or complex gain is held as its fraction's parts and then its exponent.
class WideGains {
 public:
  explicit WideGains(ir::Graph& graph) : graph_(graph) {}

  Exprs from(ExprSpan gain) const {
    Exprs wide;
    Expr largest = nullptr;
    for (const Expr part : gain) {
      const Expr size = graph_.prim(Prim::abs, {wide.emplace_back(graph_.cast(part, Type::float64))});
      largest = largest != nullptr ? graph_.prim(Prim::max, {largest, size}) : size;
    }
    // A complex number's parts are brought under 1/2, so that its size is under 1.
    const Expr biased =
        graph_.cast(shifted(Prim::shr, graph_.bitcast(largest, Type::uint64), fraction_bits), Type::int32);
    const Expr exponent = shifted(Prim::shr, graph_.sub(biased, whole(gain.size() == 1 ? 1021 : 1020)), 1);
    const Expr inverse = two_to_the(graph_.prim(Prim::neg, {exponent}));
    for (Expr& part : wide) part = graph_.mul(graph_.mul(part, inverse), inverse);
    wide.push_back(exponent);
    return gain.size() == 1 ? wide : normalised(wide);
  }

  Exprs product(ExprSpan a, ExprSpan b) const {
    Exprs wide = times(graph_, a.first(a.size() - 1), b.first(b.size() - 1));
    wide.push_back(held(graph_.add(a.back(), b.back()), -greatest_exponent, greatest_exponent));
    return normalised(wide);
  }

  /// The power of 2 is finite and not 0, so a state of 0 or an infinite one stays so.
  Exprs applied(ExprSpan wide, ExprSpan state) const {
    const Expr root = two_to_the(held(wide.back(), -1020, 1023));
    Exprs scaled;
    for (const Expr part : wide.first(wide.size() - 1)) scaled.push_back(graph_.mul(part, root));
    if (!state.empty()) scaled = times(graph_, state, scaled);
    for (Expr& part : scaled) part = graph_.mul(part, root);
    return scaled;
  }

  Expr number(double value) const { return graph_.real(value, Type::float64); }
  Expr whole(int value) const { return graph_.integer(value, Type::int32); }

 private:
  static constexpr int fraction_bits = 52, greatest_exponent = 1 << 29;

  Expr held(Expr exponent, int least, int greatest) const {
    return graph_.prim(Prim::min, {graph_.prim(Prim::max, {exponent, whole(least)}), whole(greatest)});
  }

  Expr shifted(Prim way, Expr value, int count) const {
    return graph_.prim(way, {value, graph_.integer(count, value->type)});
  }

  Expr two_to_the(Expr exponent) const {
    const Expr bits = graph_.cast(graph_.cast(graph_.add(exponent, whole(1023)), Type::uint32), Type::uint64);
    return graph_.bitcast(shifted(Prim::shl, bits, fraction_bits), Type::float64);
  }

  Exprs normalised(Exprs wide) const {
    const Expr is_small =
        wide.size() == 2
            ? graph_.lt(graph_.prim(Prim::abs, {wide[0]}), number(0.25))
            : graph_.lt(graph_.add(graph_.mul(wide[0], wide[0]), graph_.mul(wide[1], wide[1])), number(0.0625));
    for (Expr& part : std::span(wide).first(wide.size() - 1))
      part = graph_.mul(part, graph_.where(is_small, number(4), number(1)));
    wide.back() = graph_.sub(wide.back(), graph_.cast(is_small, Type::int32));
    return wide;
  }

  ir::Graph& graph_;
};

void widen(ir::Graph& graph, ir::Scan& scan) {
  const WideGains gains(graph);
  const std::span<const Type> types = scan.monoid.identity->parts;
  const bool restarts = types.back() == Type::boolean;
  const std::size_t states = scan.monoid.traits.reducer == ir::Reducer::affine ? parts_of_state(scan.monoid) : 0;
  const std::size_t parts = states != 0 ? states : types.size(), size = states + parts + 1;

  Exprs identity(size, gains.number(0));
  identity[states] = gains.number(1);
  identity.back() = gains.whole(0);
  const Expr empty = graph.tuple(identity);
  const Exprs left = graph.parameters(1, empty->parts), right = graph.parameters(1, empty->parts, size);
  const auto gain_in = [&](const Exprs& state) { return ExprSpan(state).subspan(states, parts + 1); };
  Exprs composed = states != 0 ? gains.applied(gain_in(right), ExprSpan(left).first(states)) : Exprs();
  for (std::size_t k = 0; k < states; ++k) composed[k] = graph.add(composed[k], right[k]);
  for (const Expr part : gains.product(gain_in(left), gain_in(right))) composed.push_back(part);
  const ir::Monoid wide{{states != 0 ? ir::Reducer::affine : ir::Reducer::custom},
                        1,
                        empty,
                        graph.tuple(composed),
                        graph.tuple(composed)};

  Exprs term, before = graph.parameters(0, empty->parts);
  for (std::size_t k = 0; k < states; ++k) term.push_back(graph.cast(scan.term[k], Type::float64));
  for (const Expr part : gains.from(ExprSpan(scan.term).subspan(states, parts))) term.push_back(part);
  const Exprs gain = gains.applied(gain_in(before), {});
  before.resize(states);
  before.insert(before.end(), gain.begin(), gain.end());
  if (restarts) {
    term.push_back(scan.term.back());
    before.push_back(graph.parameter(0, size, Type::boolean));
  }
  for (std::size_t k = 0; k < before.size(); ++k) before[k] = graph.cast(before[k], types[k]);

  substitute_states(graph, scan, before);
  scan.monoid = restarts ? restarting(graph, wide) : wide;
  scan.term = term;
}

// One exponent would not suit all the entries of a matrix. Where float64 is not enough, its row is retraced.
void widen_matrix(ir::Graph& graph, ir::Scan& scan) {
  Exprs term = scan.term;
  for (Expr& part : term) part = graph.cast(part, Type::float64);
  const auto gains = term.begin() + static_cast<std::ptrdiff_t>(parts_of_state(scan.monoid));
  const ir::Monoid wide = over_ring(graph, {{gains, term.end()}, {term.begin(), gains}}).monoid;
  Exprs before = graph.parameters(0, wide.identity->parts);
  for (std::size_t k = 0; k < before.size(); ++k) before[k] = graph.cast(before[k], scan.term[k]->type);
  substitute_states(graph, scan, before);
  scan.monoid = wide;
  scan.term = term;
}

}  // namespace

void widen_gains(ir::Program& program, const Traits& traits) {
  for (ir::Kernel& kernel : program.kernels) {
    auto* const scan = std::get_if<ir::Scan>(&kernel.sink);
    if (scan == nullptr || !multiplies_gains(scan->monoid)) continue;
    if (has_matrix_gain(scan->monoid)) {
      widen_matrix(*program.graph, *scan);
    } else if (!traits.scans_in_turn || ir::operation_count(roots(std::as_const(kernel))) > most_operations_in_turn) {
      widen(*program.graph, *scan);
    }
  }
}

}  // namespace ricci::transform
