// Leaving a fact out can only make more answers seem possible, so each limit here is safe.
#include "frontend/trace/feasible.hpp"

#include <algorithm>
#include <bitset>
#include <cmath>

#include "ir/evaluate.hpp"

namespace ricci::trace {
namespace {

using ir::Expr;
using ir::Prim;
using Facts = std::vector<Fact>;

constexpr std::size_t most_terms = 64, most_parts = 64;
constexpr int most_cases = 32;

bool is_connective(Expr condition) { return condition->is(Prim::bit_and) || condition->is(Prim::bit_or); }
bool is_relation(Expr condition) { return condition->op == ir::Op::prim && ir::is_comparison(condition->prim); }

/// Looks through the casts that change no number.
Expr uncast(Expr node) {
  while (node->op == ir::Op::cast) {
    const Expr from = node->operands[0];
    const auto holds_range = [&](ir::Range room) { return from->range.within(room.low, room.high); };
    const bool exact = ir::is_float(from->type) ? ir::is_float(node->type) && size_of(node->type) > size_of(from->type)
                                                : ir::is_integer(node->type) && holds_range(ir::full_range(node->type));
    if (!exact) break;
    node = from;
  }
  return node;
}

Fact::Side side_of_relation(const Context& context, Expr operand) {
  const Expr node = uncast(operand);
  const std::optional<ir::Bits> bits = node->is_constant() ? node->bits : context.host_number_in(node);
  if (!bits) return {node, 0};
  if (ir::is_float(node->type)) return {nullptr, ir::to_double(*bits, node->type)};
  return {nullptr, ir::is_signed(node->type) ? static_cast<long double>(static_cast<std::int64_t>(*bits))
                                             : static_cast<long double>(*bits)};
}

/// Splits a conjunction into its parts. A disjunction stays whole.
void add_facts(const Context& context, Expr condition, bool truth, Facts& facts) {
  std::size_t parts = 0;
  for (std::vector<std::pair<Expr, bool>> pending{{condition, truth}}; !pending.empty() && parts < most_parts;
       ++parts) {
    const auto [part, holds] = pending.back();
    pending.pop_back();
    if (part->is(Prim::bit_not)) {
      pending.emplace_back(part->operands[0], !holds);
    } else if (part->is(holds ? Prim::bit_and : Prim::bit_or)) {
      for (const Expr operand : part->operands) pending.emplace_back(operand, holds);
    } else if (is_relation(part)) {
      facts.push_back(
          {part, holds, side_of_relation(context, part->operands[0]), side_of_relation(context, part->operands[1])});
    } else {
      facts.push_back({part, holds, {}, {}});
    }
  }
}

/// The comparisons among some terms, which are the operands that are not known numbers.
class Order {
 public:
  /// Takes the relations that are connected to those from `first_new` on.
  Order(const Facts& facts, std::size_t first_new) {
    for (const Fact& fact : std::span(facts).subspan(first_new)) add_terms(fact);
    for (std::size_t known = 0; known != terms_.size();) {
      known = terms_.size();
      for (const Fact& fact : facts) {
        if (find(fact.left.term) != nullptr || find(fact.right.term) != nullptr) add_terms(fact);
      }
    }
    for (const Fact& fact : facts) {
      if (!rules_out_nan(fact)) continue;
      for (Term* term : {find(fact.left.term), find(fact.right.term)}) {
        if (term != nullptr) term->is_ordered = true;
      }
    }
    for (const Fact& fact : facts) add_relation(fact);
  }

  bool is_possible() { return has_no_cycle() && leaves_room(); }

 private:
  struct Interval {
    long double low, high;
  };
  struct Term {
    Expr node;
    /// A term that may be NaN satisfies every relation that is left, so those are dropped.
    bool is_ordered;
    Interval bounds;
    /// The terms that it is at most, and less than.
    std::bitset<most_terms> at_most{}, less{};
  };
  /// Null stands for the number.
  struct Operand {
    Term* term;
    long double number;
    Interval bounds() const { return term != nullptr ? term->bounds : Interval{number, number}; }
  };
  struct Relation {
    Prim prim;  // lt, le or ne
    Operand left, right;
  };

  static bool rules_out_nan(const Fact& fact) {
    return is_relation(fact.condition) && fact.truth != fact.condition->is(Prim::ne);
  }

  Term* find(Expr node) {
    for (Term& term : terms_) {
      if (term.node == node) return &term;
    }
    return nullptr;
  }

  void add_terms(const Fact& fact) {
    for (const Expr node : {fact.left.term, fact.right.term}) {
      if (node == nullptr || terms_.size() == most_terms || find(node) != nullptr) continue;
      const Interval whole{static_cast<long double>(node->range.low), static_cast<long double>(node->range.high)};
      terms_.push_back(ir::is_float(node->type) ? Term{node, false, {-HUGE_VALL, HUGE_VALL}} : Term{node, true, whole});
    }
  }

  void add_relation(const Fact& fact) {
    const Operand a{find(fact.left.term), fact.left.number}, b{find(fact.right.term), fact.right.number};
    const auto is_usable = [](const Operand& operand, const Fact::Side& side) {
      return side.term == nullptr ? !std::isnan(side.number) : operand.term != nullptr && operand.term->is_ordered;
    };
    if ((a.term == nullptr && b.term == nullptr) || !is_usable(a, fact.left) || !is_usable(b, fact.right)) return;
    const Prim prim = fact.condition->prim;
    if (prim == Prim::lt || prim == Prim::le) {
      relations_.push_back(fact.truth ? Relation{prim, a, b} : Relation{prim == Prim::lt ? Prim::le : Prim::lt, b, a});
    } else if (rules_out_nan(fact)) {
      relations_.insert(relations_.end(), {{Prim::le, a, b}, {Prim::le, b, a}});
    } else {
      relations_.push_back({Prim::ne, a, b});
    }
  }

  std::size_t position(const Term* term) const { return static_cast<std::size_t>(term - terms_.data()); }

  /// No term may be less than itself, and two that differ may not each be at most the other.
  bool has_no_cycle() {
    for (Term& term : terms_) term.at_most.set(position(&term));
    for (const auto& [prim, a, b] : relations_) {
      if (a.term == nullptr || b.term == nullptr || prim == Prim::ne) continue;
      a.term->at_most.set(position(b.term));
      if (prim == Prim::lt) a.term->less.set(position(b.term));
    }
    for (const Term& middle : terms_) {
      for (Term& term : terms_) {
        if (!term.at_most[position(&middle)]) continue;
        term.less |= term.less[position(&middle)] ? middle.at_most : middle.less;
        term.at_most |= middle.at_most;
      }
    }
    const auto is_forced_equal = [&](const Relation& one) {
      const Term *a = one.left.term, *b = one.right.term;
      return one.prim == Prim::ne && a != nullptr && b != nullptr && a->at_most[position(b)] && b->at_most[position(a)];
    };
    return std::ranges::none_of(terms_, [&](const Term& term) { return term.less[position(&term)]; }) &&
           std::ranges::none_of(relations_, is_forced_equal);
  }

  /// Narrows each term's bounds by those of the others, until one has no value left or nothing changes.
  bool leaves_room() {
    for (std::size_t round = 0; round < terms_.size() + most_cases; ++round) {
      narrowed_ = false;
      for (const auto& [prim, a, b] : relations_) {
        if (prim == Prim::ne) {
          exclude(a.term, b.bounds());
          exclude(b.term, a.bounds());
        } else {
          narrow(a.term, {-HUGE_VALL, prim == Prim::lt ? beside(a.term, b.bounds().high, -1) : b.bounds().high});
          narrow(b.term, {prim == Prim::lt ? beside(b.term, a.bounds().low, 1) : a.bounds().low, HUGE_VALL});
        }
      }
      if (std::ranges::any_of(terms_, [](const Term& term) { return term.bounds.low > term.bounds.high; }))
        return false;
      if (!narrowed_) break;
    }
    return true;
  }

  /// A bound for the term's next value above (1) or below (-1) a number.
  static long double beside(const Term* term, long double number, int side) {
    return term != nullptr && ir::is_float(term->node->type) ? std::nextafter(number, side * HUGE_VALL) : number + side;
  }

  void narrow(Term* term, Interval to) {
    if (term == nullptr || (to.low <= term->bounds.low && to.high >= term->bounds.high)) return;
    term->bounds = {std::max(term->bounds.low, to.low), std::min(term->bounds.high, to.high)};
    narrowed_ = true;
  }

  void exclude(Term* term, Interval other) {
    if (term == nullptr || other.low != other.high) return;
    if (term->bounds.low == other.low) narrow(term, {beside(term, other.low, 1), HUGE_VALL});
    if (term->bounds.high == other.low) narrow(term, {-HUGE_VALL, beside(term, other.low, -1)});
  }

  std::vector<Term> terms_;
  std::vector<Relation> relations_;
  bool narrowed_ = false;
};

/// Whether the facts from `first_new` on can join those before. It tries both cases of each disjunction from `next` on.
bool can_hold(const Context& context, Facts& facts, std::size_t first_new, std::size_t next, int& cases) {
  for (const Fact& added : std::span(facts).subspan(first_new)) {
    const auto denies = [&](const Fact& fact) {
      return fact.condition == added.condition && fact.truth != added.truth;
    };
    if (std::ranges::any_of(facts, denies)) return false;
  }
  if (!Order(facts, first_new).is_possible()) return false;
  while (next < facts.size() && !is_connective(facts[next].condition)) ++next;
  if (next == facts.size() || --cases < 0) return true;
  const Fact either = facts[next];
  return std::ranges::any_of(either.condition->operands, [&](Expr operand) {
    const std::size_t count = facts.size();
    add_facts(context, operand, either.truth, facts);
    const bool holds = can_hold(context, facts, first_new, next + 1, cases);
    facts.resize(count);
    return holds;
  });
}

/// Whether any fact may bear on a simple condition. If none does, the numbers that it compares with do not shape the
/// kernel.
bool concerns(const Context& context, Expr condition) {
  const bool compares = is_relation(condition);
  const Expr a = compares ? side_of_relation(context, condition->operands[0]).term : condition;
  const Expr b = compares ? side_of_relation(context, condition->operands[1]).term : nullptr;
  if (a == b) return a != nullptr;
  bool knows_a = false, knows_b = false;
  for (const Fact& fact : context.facts) {
    const Expr left = fact.left.term, right = fact.right.term;
    if (left == nullptr && right == nullptr) return true;
    knows_a = knows_a || (a != nullptr && (a == left || a == right));
    knows_b = knows_b || (b != nullptr && (b == left || b == right));
  }
  // A float that nothing is known of may lie on either side of any term.
  const auto is_free = [](Expr term, bool known, Expr other) {
    return term != nullptr && other != nullptr && !known && ir::is_float(term->type);
  };
  return (knows_a || knows_b) && !is_free(a, knows_a, b) && !is_free(b, knows_b, a);
}

}  // namespace

void assume(Context& context, Expr condition, bool truth) { add_facts(context, condition, truth, context.facts); }

std::optional<bool> implied(const Context& context, Expr condition) {
  if (!is_connective(condition) && !concerns(context, condition)) return std::nullopt;
  Facts facts = context.facts;
  for (const bool truth : {true, false}) {
    facts.resize(context.facts.size());
    add_facts(context, condition, truth, facts);
    int cases = most_cases;
    if (!can_hold(context, facts, context.facts.size(), 0, cases)) return !truth;
  }
  return std::nullopt;
}

}  // namespace ricci::trace
