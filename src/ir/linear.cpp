#include "ir/linear.hpp"

#include <algorithm>
#include <map>
#include <tuple>

namespace ricci::ir {
namespace {

// Coefficients wrap as the IR's integers do.
std::int64_t plus_product(std::int64_t sum, std::int64_t a, std::int64_t b) {
  return static_cast<std::int64_t>(static_cast<Bits>(sum) + static_cast<Bits>(a) * static_cast<Bits>(b));
}

// Atoms that change least often come first, so that partial sums leave inner loops.
bool comes_before(const Linear::Term& a, const Linear::Term& b) {
  const auto key = [](Expr atom) {
    return std::tuple(std::bit_width(atom->free_levels), std::bit_width(atom->axes), atom->op != Op::index,
                      atom->position, atom->id);
  };
  return key(a.atom) < key(b.atom);
}

}  // namespace

std::int64_t Linear::coefficient(Expr atom) const {
  const auto found = std::find_if(terms.begin(), terms.end(), [&](const Term& term) { return term.atom == atom; });
  return found != terms.end() ? found->coefficient : 0;
}

std::int64_t Linear::coefficient(unsigned level, std::size_t position) const {
  std::int64_t sum = 0;
  for (const auto& [atom, scale] : terms) {
    if (atom->op == Op::index && atom->level == level && atom->position == position) sum += scale;
  }
  return sum;
}

std::uint64_t Linear::irregular_axes() const {
  std::uint64_t axes = 0;
  for (const Term& term : terms) axes |= term.atom->op != Op::index ? term.atom->axes : 0;
  return axes;
}

void Linear::add(const Linear& other, std::int64_t scale) {
  constant = plus_product(constant, other.constant, scale);
  for (const Term& term : other.terms) {
    auto at = std::lower_bound(terms.begin(), terms.end(), term, comes_before);
    if (at == terms.end() || at->atom != term.atom) at = terms.insert(at, {term.atom, 0});
    at->coefficient = plus_product(at->coefficient, term.coefficient, scale);
    if (at->coefficient == 0) terms.erase(at);
  }
}

Linear linear_form(Expr value) {
  // Users come before their operands, so each node is opened once, with its whole coefficient.
  const auto later = [](Expr a, Expr b) { return a->id > b->id; };
  std::map<Expr, std::int64_t, decltype(later)> pending = {{value, 1}};
  Linear form;
  while (!pending.empty()) {
    const Expr node = pending.begin()->first;
    const std::int64_t scale = pending.begin()->second;
    pending.erase(pending.begin());
    const auto pass_on = [&](std::size_t k, std::int64_t factor) {
      std::int64_t& sum = pending[node->operands[k]];
      sum = plus_product(sum, scale, factor);
    };
    if (node->is_constant()) {
      form.constant = plus_product(form.constant, scale, node->integer());
    } else if (node->is(Prim::add) || node->is(Prim::sub)) {
      pass_on(0, 1);
      pass_on(1, node->is(Prim::add) ? 1 : -1);
    } else if (node->is(Prim::neg)) {
      pass_on(0, -1);
    } else if (node->is(Prim::mul) && node->operands[1]->is_constant()) {
      pass_on(0, node->operands[1]->integer());
    } else if (scale != 0) {
      form.terms.push_back({node, scale});
    }
  }
  std::sort(form.terms.begin(), form.terms.end(), comes_before);
  return form;
}

Expr build(Graph& graph, const Linear& form, Type type) {
  Expr sum = graph.integer(0, type);
  for (const auto& [atom, coefficient] : form.terms) {
    sum = graph.add(sum, graph.mul(graph.cast(atom, type), graph.size(coefficient, type)));
  }
  return graph.add(sum, graph.size(form.constant, type));
}

}  // namespace ricci::ir
