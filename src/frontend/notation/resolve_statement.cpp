#include "frontend/notation/resolve_statement.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "frontend/notation/constants.hpp"
#include "frontend/notation/limits.hpp"
#include "frontend/notation/vectors.hpp"

namespace ricci::notation {
namespace {

using Kind = Node::Kind;

std::string with_primes(const Node& node, std::uint32_t primes) {
  std::string name = node.name;
  for (std::uint32_t k = 0; k < primes; ++k) name += "′";
  return name;
}

bool is_constant(const std::string& name) { return find_constant(name).has_value(); }

bool is_linear_step(const Node& node) {
  const auto linear = [](const Node& operand) {
    return operand.link == Operator::add || operand.link == Operator::subtract || operand.link == Operator::multiply;
  };
  return node.op == Operator::negate || node.is_pad() || node.is_wrap() || node.is(Kind::within) ||
         (node.is(Kind::chain) && std::all_of(node.children.begin() + 1, node.children.end(), linear));
}

// The pick takes over the node's place in its parent.
void wrap_in_pick(Node& node) {
  Node vector = std::move(node);
  node = Node();
  node.kind = Kind::pick;
  node.place = vector.place;
  node.link = std::exchange(vector.link, Operator::none);
  node.link_place = vector.link_place;
  node.label = std::exchange(vector.label, {});
  node.children.push_back(std::move(vector));
}

// Every name that stands in a subscript or as a binder.
void add_index_names(const Node& node, bool in_subscript, std::unordered_set<std::string>& names) {
  if (node.is(Kind::name) && in_subscript) names.insert(with_primes(node, node.primes));
  for (const Node& child : node.children) {
    const bool is_binder = node.is(Kind::reduction) && &child != node.children.data();
    const bool is_apart = node.is(Kind::size) || node.is(Kind::range) || node.is(Kind::axes);
    add_index_names(child, is_binder || node.is(Kind::subscripts) || (in_subscript && !is_apart), names);
  }
}

bool names_any(const Node& node, const std::unordered_set<std::string>& names) {
  return (node.is(Kind::name) && names.contains(with_primes(node, node.primes))) ||
         std::ranges::any_of(node.children, [&](const Node& child) { return names_any(child, names); });
}

bool holds_index_or_local(const Node& node) {
  return node.is(Kind::index) || node.is(Kind::ellipsis) || node.is(Kind::local) ||
         std::ranges::any_of(node.children, holds_index_or_local);
}

// The tree is walked twice. The first walk settles locals, bound indices and subscripts, and so finds the outer
// indices; only then can the second tell which of the names that are left are indices used as numbers.
class Resolver {
 public:
  Resolver(Statement& statement, Usage& usage) : statement_(statement), usage_(usage) {}

  void run(const std::vector<StepBlock>& blocks) {
    check_left();
    for (const std::size_t block : statement_.blocks) {
      const Node& index = blocks[block].index();
      statement_.indices[outer_index(with_primes(index, index.primes), statement_.left.place)].of_block = true;
    }
    find_ragged_ranges();
    bind(statement_.left, {.left = true});
    bind(statement_.right, {});
    for (Node& finaliser : statement_.finalisers) bind(finaliser, {.finaliser = true});
    for (std::optional<Node>* option : {&statement_.init, &statement_.pad}) {
      if (*option) bind(**option, {});
    }
    collect_ranges();
    bind_ranges();

    if (statement_.updates()) read(statement_.left, false);
    for (Node& selector : statement_.left.children) settle(selector, false);
    settle(statement_.right, false);
    for (Node& finaliser : statement_.finalisers) settle(finaliser, false);
    if (statement_.init) settle(*statement_.init, false);
    if (statement_.pad) settle_fixed(*statement_.pad, false, "the padding value");
    settle_ranges();
    attach_ranges();
    check_steps();
    check_padding();
    spread_subscript_use();
    statement_.reads = std::move(reads_.names);
  }

 private:
  struct Where {
    bool left = false, finaliser = false, subscript = false, bound = false;
    /// Under nothing but sums and products since the subscript began.
    bool linear = false;
    std::optional<std::uint32_t> defining{};
  };
  struct Bound {
    Kind kind;
    std::uint32_t id;
  };

  [[noreturn]] void refuse(const Node& node, std::string_view why) const {
    statement_.excerpt.fail(ErrorKind::syntax, {node.place}, "{}", why);
  }

  void check_left() const {
    const std::vector<Node>& selectors = statement_.left.children;
    if (statement_.updates() || selectors.empty()) return;
    if (selectors.size() > 1 || selectors[0].is(Kind::field)) {
      refuse(selectors.back(), ":= makes a whole array, with one list of subscripts: write = to update a part of one");
    }
  }

  void check_steps() const {
    std::size_t depth = statement_.blocks.size();
    for (const Index& index : statement_.indices) {
      if (!index.of_block || !index.given) continue;
      refuse(
          statement_.ranges[*index.given].index,
          fmt::format("index {} counts the steps of a block, which gives it its range: use another name", index.name));
    }
    for (const GivenRange& given : statement_.ranges) {
      if (given.order == GivenRange::Order::parallel || ++depth <= max_loop_depth) continue;
      statement_.excerpt.fail(ErrorKind::limit, {given.index.place}, "steps nest over {} deep, the limit",
                              max_loop_depth);
    }
    if (statement_.updates() || statement_.left.children.empty()) return;
    for (const Node& subscript : statement_.left.children[0].children) {
      if (!subscript.is(Kind::index) || !statement_.indices[subscript.id].of_block) continue;
      refuse(subscript, fmt::format("what := makes in a block lasts for one step, so it has no axis for {}: make {} "
                                    "before the block, and write = here",
                                    statement_.indices[subscript.id].name, statement_.target()));
    }
  }

  void check_padding() const {
    if (statement_.pad && !pads_)
      refuse(*statement_.pad,
             "pad= has no effect, since no subscript is padded: write one as x[pad(i, 1)], or remove it");
  }

  std::uint32_t add_index(const std::string& name, Place place, bool inner) {
    index_names_.insert(name);
    statement_.indices.push_back({name, place, inner});
    return static_cast<std::uint32_t>(statement_.indices.size() - 1);
  }

  std::uint32_t outer_index(const std::string& name, Place place) {
    const auto [entry, added] = outer_.try_emplace(name);
    if (added) entry->second = add_index(name, place, false);
    return entry->second;
  }

  const Bound* in_scope(const std::string& name) const {
    const auto entry = scopes_.find(name);
    return entry == scopes_.end() || entry->second.empty() ? nullptr : &entry->second.back();
  }

  // The apostrophes of a name that is not an index conjugate it.
  static Node& apply_primes(Node& node) {
    if (std::exchange(node.primes, 0) % 2 == 0) return node;
    Node operand = node;
    node.kind = Kind::unary;
    node.op = Operator::conjugate;
    node.children.push_back(std::move(operand));
    return node.children.back();
  }

  static void become(Node& node, Bound bound) {
    if (!node.is(Kind::ellipsis)) node.kind = bound.kind;
    node.id = bound.id;
    node.primes = 0;
  }

  void bind_name(Node& node, const Where& where) {
    const std::string name = with_primes(node, node.primes);
    const Bound* bound = in_scope(name);
    Node* named = &node;
    if (bound == nullptr && (bound = in_scope(node.name)) != nullptr) {
      if (bound->kind == Kind::local) {
        named = &apply_primes(node);
      } else {
        bound = nullptr;
      }
    }
    if (bound != nullptr) {
      become(*named, *bound);
      if (bound->kind != Kind::local) return;
      if (where.subscript || where.bound) statement_.local_in_subscript[bound->id] = true;
      if (where.defining) local_uses_.emplace_back(*where.defining, bound->id);
    } else if (where.subscript && (where.linear || !is_constant(name))) {
      become(node, {Kind::index, outer_index(name, node.place)});
    }
  }

  void bind_subscript(Node& node, Where where) {
    where.subscript = where.linear = true;
    const bool left = std::exchange(where.left, false);
    const bool makes_axis = left && !statement_.updates();
    if (node.is(Kind::blank)) return;
    if (node.is(Kind::within)) {
      if (!makes_axis) refuse(node, "only a new axis, on the left of :=, takes a range here");
      bind(node.children[0], where);
      bind_range(node.children[1]);
    } else if (node.is_pad()) {
      pads_ = true;
      if (left) refuse(node, "padding cannot be written to: use clamp, or a longer array");
      if (node.children.size() != 2 && node.children.size() != 3) {
        refuse(node, "pad takes a subscript and one or two lengths, as in pad(i+j, 3)");
      }
      for (Node& child : node.children) bind(child, where);
    } else if (makes_axis && node.is(Kind::chain)) {
      where.linear = is_linear_step(node);
      const bool sum = node.children[1].link == Operator::add || node.children[1].link == Operator::subtract;
      for (Node& child : node.children) {
        const bool shifts = sum && where.linear && child.is(Kind::blank) && child.link != Operator::subtract;
        if (shifts) child.kind = Kind::integer;
        node.shifted = node.shifted || shifts;
        bind(child, where);
      }
    } else {
      bind(node, where);
    }
  }

  void bind_range(Node& range, std::optional<std::uint32_t> defining = {}) {
    for (Node& child : range.children) bind(child, {.bound = true, .defining = defining});
  }

  // The statement's ranges that name an index. A binder takes a copy, so that the names are those of its own scope.
  void find_ragged_ranges() {
    std::unordered_set<std::string> indices = index_names_;
    for (const Node* part : statement_.parts()) add_index_names(*part, false, indices);
    for (const GivenRange& given : statement_.ranges) indices.insert(with_primes(given.index, given.index.primes));
    for (const GivenRange& given : statement_.ranges) {
      if (names_any(given.range, indices))
        ragged_.try_emplace(with_primes(given.index, given.index.primes), given.range);
    }
  }

  // A range that only binders have taken is never bound itself. Gives whether it bound any.
  bool bind_ranges() {
    const std::size_t before = bound_ranges_.size();
    for (std::size_t count = SIZE_MAX; count != bound_ranges_.size();) {
      count = bound_ranges_.size();
      for (std::size_t k = 0; k < statement_.ranges.size(); ++k) {
        const Node& index = statement_.ranges[k].index;
        const std::string name = with_primes(index, index.primes);
        if (std::ranges::count(bound_ranges_, k) != 0 || (ragged_.contains(name) && !outer_.contains(name))) continue;
        bound_ranges_.push_back(k);
        bind_range(statement_.ranges[k].range);
      }
    }
    return bound_ranges_.size() != before;
  }

  void settle_ranges() {
    for (std::size_t next = 0; next < bound_ranges_.size() || bind_ranges(); ++next) {
      GivenRange& given = statement_.ranges[bound_ranges_[next]];
      given.order == GivenRange::Order::parallel ? settle_bounds(given.range)
                                                 : settle_fixed(given.range, true, "a serial range");
    }
    for (std::size_t k = 0; k < statement_.ranges.size(); ++k) {
      if (std::ranges::count(bound_ranges_, k) == 0) statement_.ranges[k].range = Node();
    }
  }

  void settle_bounds(Node& range) {
    settle(range, true);
    statement_.has_ragged_ranges = statement_.has_ragged_ranges || holds_index_or_local(range);
  }

  void bind_pick(Node& node, Where where) {
    Node& vector = node.children[0];
    const VectorOperator* op = find_vector_operator(vector.name);
    if (op == nullptr) {
      statement_.excerpt.fail(ErrorKind::syntax, {node.children[1].place},
                              "{} gives no vector, so it takes no subscript{}", vector.name,
                              suggestion(vector.name, vector_operator_names()));
    }
    Node& body = vector.children[0];
    if (body.is(Kind::pipeline))
      refuse(body, fmt::format("{} takes no finaliser: apply the function to its result", vector.name));
    if (body.is(Kind::terms) && !op->takes_several_terms)
      refuse(body.children[1], fmt::format("{} takes one term", vector.name));
    where.left = false;
    if (node.children.size() == 1) {
      bind_enclosing_indices(vector, where);
      return bind(body, where);
    }
    bind_reduction(vector, where);
    std::vector<Node>& subscripts = node.children[1].children;
    if (subscripts.size() != 1 || subscripts[0].is(Kind::ellipsis) || !subscripts[0].label.empty())
      refuse(node.children[1], fmt::format("{} gives a vector, which takes one subscript", vector.name));
    bind_subscript(subscripts[0], where);
  }

  void bind_enclosing_indices(Node& vector, const Where& where) {
    for (auto index = vector.children.begin() + 1; index != vector.children.end(); ++index) {
      std::vector<Node> range = std::exchange(index->children, {});
      for (Node& own : range) bind_range(own, where.defining);
      bind_subscript(*index, {});
      if (index->is(Kind::index)) index->children = std::move(range);
      if (index->is(Kind::local)) refuse(*index, fmt::format("{} is a local here, not an index", index->name));
      if (std::any_of(vector.children.begin() + 1, index, [&](const Node& other) { return other.id == index->id; }))
        refuse(*index, fmt::format("index {} is bound twice", statement_.indices[index->id].name));
    }
  }

  void bind_reduction(Node& node, const Where& where) {
    std::unordered_set<std::string> names;
    for (auto index = node.children.begin() + 1; index != node.children.end(); ++index) {
      const std::string name = with_primes(*index, index->primes);
      if (!names.insert(name).second) refuse(*index, fmt::format("index {} is bound twice", name));
      become(*index, {Kind::index, add_index(name, index->place, true)});
      scopes_[name].push_back({Kind::index, index->id});
    }
    for (auto index = node.children.begin() + 1; index != node.children.end(); ++index) bind_own_range(*index, where);
    if (Node& body = node.children[0]; body.is(Kind::pipeline)) {
      bind(body.children[0], where);
    } else {
      bind(body, where);
    }
    for (const std::string& name : names) scopes_[name].pop_back();
    if (!node.children[0].is(Kind::pipeline)) return;
    Where after = where;
    after.finaliser = true;
    for (std::size_t k = 1; k < node.children[0].children.size(); ++k) bind(node.children[0].children[k], after);
  }

  // It sees the reduction's other binders, but not its own.
  void bind_own_range(Node& binder, const Where& where) {
    const std::string name = statement_.indices[binder.id].name;
    const bool copies = binder.children.empty() && ragged_.contains(name) && copying_.insert(name).second;
    if (copies) binder.children.push_back(ragged_.at(name));
    if (binder.children.empty()) return;
    with_own_range_.insert(binder.id);
    scopes_[name].pop_back();
    bind_range(binder.children[0], where.defining);
    scopes_[name].push_back({Kind::index, binder.id});
    if (copies) copying_.erase(name);
  }

  void bind_block(Node& node, const Where& where) {
    for (Node& item : node.children) {
      if (!item.is(Kind::definition)) break;
      item.id = static_cast<std::uint32_t>(statement_.local_in_subscript.size());
      statement_.local_in_subscript.push_back(false);
      Where inside = where;
      inside.defining = item.id;
      bind(item.children[0], inside);
      scopes_[item.name].push_back({Kind::local, item.id});
    }
    bind(node.children.back(), where);
    for (const Node& item : node.children) {
      if (item.is(Kind::definition)) scopes_[item.name].pop_back();
    }
  }

  void bind_subscripts(Node& list, const Where& where) {
    const auto is_ellipsis = [](const Node& node) { return node.is(Kind::ellipsis); };
    if (std::count_if(list.children.begin(), list.children.end(), is_ellipsis) > 1) {
      refuse(list, "a list of subscripts may hold ... only once");
    }
    for (Node& subscript : list.children) bind_subscript(subscript, where);
  }

  void bind(Node& node, Where where) {
    if (node.is(Kind::name) || node.is(Kind::ellipsis)) return bind_name(node, where);
    where.linear = where.linear && is_linear_step(node);
    if (node.is(Kind::subscripts)) return bind_subscripts(node, where);
    if (node.is(Kind::reduction) && find_vector_operator(node.name) != nullptr) wrap_in_pick(node);
    if (node.is(Kind::pick)) return bind_pick(node, where);
    if (node.is(Kind::reduction) && node.children[0].is(Kind::terms))
      refuse(node.children[0].children[1], fmt::format("{} takes one term", node.name));
    if (node.is(Kind::reduction)) return bind_reduction(node, where);
    if (node.is(Kind::block)) return bind_block(node, where);
    if (node.is(Kind::size)) where.subscript = false;
    if (node.is(Kind::pipeline)) {
      refuse(node, "a finaliser follows a whole reduction: move it to the end of the right side, or call the function");
    }
    if (node.is(Kind::axes)) refuse(node, "axes(…) is a range: write it as (i in axes(A, 0))");
    if (node.is_pad() && where.subscript) refuse(node, "pad(…) must be a whole subscript, as in x[pad(i+1, 2)]");
    if (node.is(Kind::blank) && !where.finaliser) {
      refuse(node, "_ is a finaliser's value, an axis of length 1, or a shift such as y[i+_] on the left of :=");
    }
    for (Node& child : node.children) {
      // A name there is an array's, even inside a subscript.
      const bool is_searched = node.is(Kind::call) && node.name == "searchsorted" && node.children.size() == 2 &&
                               &child == node.children.data() && child.is(Kind::name) &&
                               in_scope(child.name) == nullptr;
      if (!is_searched) bind(child, where);
    }
  }

  void collect_ranges() {
    for (std::size_t k = 0; k < statement_.ranges.size(); ++k) {
      const Node& index = statement_.ranges[k].index;
      const std::string name = with_primes(index, index.primes);
      if (!given_.try_emplace(name, k).second) refuse(index, fmt::format("index {} is given two ranges", name));
      if (!index_names_.contains(name)) outer_index(name, index.place);
    }
  }

  void attach_ranges() {
    for (std::uint32_t id = 0; id < statement_.indices.size(); ++id) {
      Index& index = statement_.indices[id];
      const auto entry = given_.find(index.name);
      if (entry != given_.end() && !with_own_range_.contains(id) && !(index.inner && ragged_.contains(index.name)))
        index.given = entry->second;
    }
    for (const auto& [name, k] : given_) {
      if (statement_.ranges[k].order != GivenRange::Order::parallel && !outer_.contains(name)) {
        refuse(statement_.ranges[k].index,
               fmt::format("index {} is bound by a reduction, so it cannot be serial", name));
      }
    }
    if (index_names_.size() > max_indices) {
      statement_.excerpt.fail(ErrorKind::limit, {}, "this statement has {} indices, and the limit is {}: split it",
                              index_names_.size(), max_indices);
    }
  }

  void read(const Node& node, bool shaping) {
    if (usage_.expired.contains(node.name) && !usage_.made.contains(node.name) &&
        !usage_.inputs.seen.contains(node.name)) {
      statement_.excerpt.fail(
          ErrorKind::name, {node.place},
          "{} is local to a block that has ended: make it before the block, and update it there with =", node.name);
    }
    reads_.add(node.name);
    if (&node != &statement_.left && node.name == statement_.target()) statement_.reads_target = true;
    if (shaping) usage_.shaping.add(node.name);
    if (!usage_.made.contains(node.name) && !(node.is(Kind::name) && is_constant(node.name)))
      usage_.inputs.add(node.name);
  }

  void settle(Node& node, bool shaping) {
    if (node.is(Kind::name)) {
      const std::string name = with_primes(node, node.primes);
      if (outer_.contains(name) || given_.contains(name))
        return become(node, {Kind::index, outer_index(name, node.place)});
      return read(apply_primes(node), shaping);
    }
    if (node.is(Kind::argument) || node.is(Kind::element)) read(node, shaping);
    if (node.is(Kind::size) || node.is(Kind::axes)) {
      read(node, false);
      // A bare name may be an axis's own, so it is not an input for sure.
      if (const Node& axis = node.children[0]; axis.is(Kind::name)) {
        reads_.add(axis.name);
        return usage_.shaping.add(axis.name);
      }
    }
    if (node.is(Kind::index) && !node.children.empty()) return settle_bounds(node.children[0]);
    if (node.is(Kind::within)) {
      settle(node.children[0], true);
      return settle_fixed(node.children[1], true, "a new axis's range");
    }
    shaping = shaping || node.is(Kind::subscripts) || node.is(Kind::size);
    // Inputs count in the text's order, and `a if c else b` holds `c` first.
    const bool value_first = node.is(Kind::conditional) && node.children[1].place < node.place;
    for (std::size_t k = 0; k < node.children.size(); ++k) {
      Node& child = node.children[value_first && k < 2 ? 1 - k : k];
      settle(child, shaping || child.link == Operator::power);
    }
  }

  void settle_fixed(Node& node, bool shaping, std::string_view what) {
    settle(node, shaping);
    const auto require_no_index = [&](const auto& self, const Node& part) -> void {
      if (part.is(Kind::index) || part.is(Kind::ellipsis)) {
        statement_.excerpt.fail(ErrorKind::name, {part.place}, "{} cannot depend on index {}", what,
                                statement_.indices[part.id].name);
      }
      if (part.is_pad()) refuse(part, fmt::format("{} cannot itself be padded", what));
      for (const Node& child : part.children) self(self, child);
    };
    require_no_index(require_no_index, node);
  }

  void spread_subscript_use() {
    std::vector<bool>& marked = statement_.local_in_subscript;
    for (auto use = local_uses_.rbegin(); use != local_uses_.rend(); ++use) {
      if (marked[use->first]) marked[use->second] = true;
    }
  }

  Statement& statement_;
  Usage& usage_;
  std::unordered_map<std::string, std::vector<Bound>> scopes_;
  std::unordered_map<std::string, std::uint32_t> outer_;
  std::unordered_map<std::string, std::size_t> given_;
  std::unordered_set<std::string> index_names_, copying_;
  std::unordered_map<std::string, Node> ragged_;
  std::unordered_set<std::uint32_t> with_own_range_;
  std::vector<std::size_t> bound_ranges_;
  std::vector<std::pair<std::uint32_t, std::uint32_t>> local_uses_;  // (a local, one that its definition uses)
  NameList reads_;
  bool pads_ = false;
};

}  // namespace

void resolve_statement(Statement& statement, const std::vector<StepBlock>& blocks, Usage& usage) {
  Resolver(statement, usage).run(blocks);
}

}  // namespace ricci::notation
