// In `i > 0 ? x[i-1] : 0` the condition proves the subscript. A check left there would make every GPU call wait for
// its status, so each arm's checks are tried against what its condition says of the indices.
#include <algorithm>
#include <unordered_map>

#include "ir/evaluate.hpp"
#include "ir/linear.hpp"
#include "ir/rewrite.hpp"
#include "transform/passes.hpp"

namespace ricci::transform {
namespace {

using ir::Expr;
using ir::Linear;
using ir::Op;
using ir::Prim;

// Bounds the pass's time on a program with very many conditions.
constexpr std::size_t most_visits = 1'000'000, most_facts = 64;

// Whether it is small enough that sums of it cannot wrap.
bool is_modest(const Linear& form) {
  constexpr std::int64_t atom_limit = std::int64_t{1} << 44, scale_limit = 1 << 10;
  return form.terms.size() <= 64 && ir::Range{form.constant, form.constant}.within(-atom_limit, atom_limit) &&
         std::ranges::all_of(form.terms, [](const Linear::Term& term) {
           return term.atom->range.within(-atom_limit, atom_limit) && term.coefficient >= -scale_limit &&
                  term.coefficient <= scale_limit;
         });
}

Int128 least_value(const Linear& form) {
  Int128 least = form.constant;
  for (const auto& [atom, scale] : form.terms) least += scale * (scale > 0 ? atom->range.low : atom->range.high);
  return least;
}

Linear difference(Linear a, const Linear& b, std::int64_t less = 0) {
  a.add(b, -1);
  a.constant -= less;
  return a;
}

// Sums that are at least 0 wherever `condition` is `truth`.
std::vector<Linear> facts_from(Expr condition, bool truth) {
  std::vector<Linear> facts;
  std::vector<std::pair<Expr, bool>> pending = {{condition, truth}};
  for (std::size_t visits = 0; !pending.empty() && visits < most_facts; ++visits) {
    const auto [node, holds] = pending.back();
    const ir::ExprSpan operands = node->operands;
    pending.pop_back();
    if (node->is(Prim::bit_not)) {
      pending.emplace_back(operands[0], !holds);
    } else if (node->is(holds ? Prim::bit_and : Prim::bit_or)) {
      pending.insert(pending.end(), {{operands[0], holds}, {operands[1], holds}});
    } else if (node->op == Op::if_ || node->op == Op::where) {
      // `a && b` and `a || b` are choices with a constant arm.
      for (const std::size_t arm : {1, 2}) {
        if (!operands[arm]->is_constant() || (operands[arm]->bits != 0) == holds) continue;
        pending.insert(pending.end(), {{operands[0], arm == 2}, {operands[3 - arm], holds}});
      }
    } else if (node->op == Op::prim && ir::is_comparison(node->prim) && operands[0]->type == ir::Type::int64) {
      const Linear a = ir::linear_form(operands[0]), b = ir::linear_form(operands[1]);
      if (!is_modest(a) || !is_modest(b)) continue;
      if (node->is(Prim::lt) || node->is(Prim::le)) {
        const std::int64_t strict = node->is(Prim::lt) == holds ? 1 : 0;
        facts.push_back(holds ? difference(b, a, strict) : difference(a, b, strict));
      } else if (node->is(Prim::eq) == holds) {
        facts.insert(facts.end(), {difference(a, b), difference(b, a)});
      } else {
        if (least_value(difference(a, b)) >= 0) facts.push_back(difference(a, b, 1));
        if (least_value(difference(b, a)) >= 0) facts.push_back(difference(b, a, 1));
      }
    }
  }
  return facts;
}

bool proves(const std::vector<Linear>& facts, const Linear& claim) {
  return least_value(claim) >= 0 ||
         std::ranges::any_of(facts, [&](const Linear& fact) { return least_value(difference(claim, fact)) >= 0; });
}

class CheckDropper {
 public:
  explicit CheckDropper(ir::Graph& graph) : graph_(graph) {}

  // `known` holds wherever `root` is evaluated. It recurses only on the nesting of conditions, up to `most_facts`.
  Expr under(Expr root, const std::vector<Linear>& known, std::size_t depth) {
    if (!root->contains(Op::check) || visits_ > most_visits || depth > most_facts) return root;
    std::unordered_map<Expr, Expr> done;
    for (const Expr node : ir::postorder({&root, 1}, [](Expr node) { return node->contains(Op::check); })) {
      ++visits_;
      ir::Exprs operands(node->operands.begin(), node->operands.end());
      for (std::size_t k = 0; k < operands.size(); ++k) {
        if (!done.contains(operands[k])) continue;
        if (node->op == Op::if_ && k > 0) {
          std::vector<Linear> facts = facts_from(node->operands[0], k == 1);
          const bool learns = !facts.empty();
          facts.insert(facts.end(), known.begin(), known.end());
          operands[k] = learns ? under(operands[k], facts, depth + 1) : done.at(operands[k]);
        } else {
          operands[k] = node->binds(k) && rebinds(node, known) ? operands[k] : done.at(operands[k]);
        }
      }
      done[node] = is_proved(node, known) ? operands[1] : graph_.rebuild(node, operands);
    }
    return done.at(root);
  }

 private:
  // Inside it, the facts' indices would be another loop's.
  static bool rebinds(Expr binder, const std::vector<Linear>& facts) {
    return std::ranges::any_of(facts, [&](const Linear& fact) {
      return std::ranges::any_of(fact.terms,
                                 [&](const Linear::Term& term) { return term.atom->uses_level(binder->level); });
    });
  }

  static bool is_proved(Expr node, const std::vector<Linear>& facts) {
    if (node->op != Op::check || node->integer() <= 1 || facts.empty()) return false;
    const Linear offset = ir::linear_form(node->operands[1]);
    return is_modest(offset) && proves(facts, offset) && proves(facts, difference({node->integer() - 1, {}}, offset));
  }

  ir::Graph& graph_;
  std::size_t visits_ = 0;
};

}  // namespace

void drop_guarded_checks(ir::Program& program) {
  for (ir::Kernel& kernel : program.kernels) {
    // Rewriting an arm copies what it shares with the rest, and a store must not be made twice.
    if (effects_of(kernel) != nullptr) continue;
    CheckDropper dropper(*program.graph);
    for (Expr* root : roots(kernel)) {
      if ((*root)->contains(Op::if_)) *root = dropper.under(*root, {}, 0);
    }
  }
}

}  // namespace ricci::transform
