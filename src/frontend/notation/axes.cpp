// Pairs each subscript with an axis: through fields, lists, axis names and `...`.
#include <algorithm>
#include <limits>

#include "array/access.hpp"
#include "frontend/notation/analysis.hpp"
#include "frontend/notation/limits.hpp"

namespace ricci::notation {
namespace {

using Kind = Node::Kind;

// A subscript as written, or one of the axes of a `...`.
struct Written {
  const Node* node = nullptr;
  std::size_t ellipsis_axis = 0;
};

class AxisMatcher {
 public:
  explicit AxisMatcher(Analysis& analysis) : analysis_(analysis), statement_(analysis.statement) {}

  void run() {
    for (const Index& index : statement_.indices) {
      analysis_.expansion.push_back({analysis_.indices.size()});
      analysis_.indices.push_back({index.name, index.place});
    }
    for (const Node* part : statement_.parts()) gather(*part, false);
    expand_ellipses();
    for (std::size_t k = 0; k < analysis_.elements.size(); ++k) {
      const Node& element = *analysis_.elements[k];
      Access& access = analysis_.accesses.at(&element);
      access.variable == nullptr ? match_new(element, access) : match(element, access);
      for (Subscript& subscript : access.subscripts) subscript.guarded = guarded_[k];
    }
  }

  Subscript& match_pick(const Node& pick, const ir::Formula& length) const {
    Subscript& subscript = analysis_.accesses.at(&pick).subscripts[0];
    const bool guarded = subscript.guarded;
    subscript = describe({&pick.children[1].children[0]}, Bounds{0, length}, pick.children[0].name + "'s elements");
    subscript.guarded = guarded;
    return subscript;
  }

 private:
  void gather(const Node& node, bool guarded) {
    if (node.is(Kind::element)) {
      analysis_.elements.push_back(&node);
      guarded_.push_back(guarded);
      Access& access = analysis_.accesses[&node];
      if (&node != &statement_.left || statement_.updates()) find_arrays(node, access);
    }
    for (std::size_t k = 0; k < node.children.size(); ++k) gather(node.children[k], guarded || node.guards(k));
    if (node.is(Kind::pick) && node.children.size() > 1) {
      analysis_.picks.push_back(&node);
      analysis_.accesses[&node].subscripts.push_back({.guarded = guarded});
    }
  }

  static std::vector<const Node*> subscripts_of(const Node& element) {
    std::vector<const Node*> all;
    for (const Node& selector : element.children) {
      for (const Node& subscript : selector.children) all.push_back(&subscript);
    }
    return all;
  }

  static std::string title(const Node& element) {
    std::string name = element.name;
    for (const Node& selector : element.children) {
      if (selector.is(Kind::field)) name += "." + selector.name;
    }
    return name;
  }

  Array field_of(const Array& array, const Node& element, const Node& field) const {
    if (array.dtype() != DType::record) {
      analysis_.fail(ErrorKind::type, {field.place}, "{} has no field {}: it holds {}, not records", element.name,
                     field.name, to_string(array.dtype()));
    }
    const std::vector<std::string> names = array.field_names();
    const auto found = std::find(names.begin(), names.end(), field.name);
    if (found == names.end()) {
      analysis_.fail(ErrorKind::name, {field.place}, "{} has no field {}, only {}{}", element.name, field.name,
                     joined(names), suggestion(field.name, names));
    }
    return detail::fields_of(array)[static_cast<std::size_t>(found - names.begin())];
  }

  void find_arrays(const Node& element, Access& access) {
    access.variable = &analysis_.require_array(element);
    access.arrays = access.variable->arrays;
    for (const Node& selector : element.children) {
      if (!selector.is(Kind::field)) continue;
      if (access.arrays.empty())
        analysis_.fail(ErrorKind::type, {selector.place}, "{} is a number, and has no fields", element.name);
      for (Array& array : access.arrays) {
        array = field_of(array, element, selector);
        if (array.shape() != access.arrays[0].shape()) {
          analysis_.fail(ErrorKind::shape, {selector.place},
                         "the arrays of the list {} differ in the shape of this field", element.name);
        }
      }
    }
    if (access.of_list() && (element.children.empty() || element.children[0].children.size() != 1 ||
                             element.children[0].children[0].is(Kind::ellipsis))) {
      analysis_.fail(ErrorKind::shape, {element.place},
                     "{0} is a list of {1} arrays: choose one first, as in {0}[d][i]", element.name,
                     access.arrays.size());
    }
    count_axes(element, access);
  }

  void count_axes(const Node& element, const Access& access) {
    const std::vector<const Node*> written = subscripts_of(element);
    const auto ellipsis =
        std::find_if(written.begin(), written.end(), [](const Node* node) { return node->is(Kind::ellipsis); });
    const std::size_t rank = access.arrays.empty() ? 0 : access.arrays[0].rank();
    const std::size_t plain = written.size() - (access.of_list() ? 1 : 0) - (ellipsis != written.end() ? 1 : 0);
    const bool repeated = ellipsis != written.end() && std::any_of(ellipsis + 1, written.end(), [](const Node* node) {
                            return node->is(Kind::ellipsis);
                          });
    if (repeated) analysis_.fail(ErrorKind::syntax, {(*ellipsis)->place}, "an element may hold ... only once");
    if (ellipsis == written.end() ? plain != rank : plain > rank) {
      analysis_.fail(ErrorKind::shape, {element.place}, "{} has {} (shape {}) but is given {}", title(element),
                     count_of(rank, "axis", "axes"),
                     ricci::to_string(access.arrays.empty() ? Shape{} : access.arrays[0].shape()),
                     count_of(plain, "subscript", "subscripts"));
    }
    if (ellipsis == written.end()) return;
    if (first_ellipsis_ == nullptr) {
      first_ellipsis_ = *ellipsis;
      ellipsis_owner_ = element.name;
      ellipsis_width_ = rank - plain;
    } else if (ellipsis_width_ != rank - plain) {
      analysis_.fail(ErrorKind::shape, {first_ellipsis_->place, (*ellipsis)->place},
                     "... stands for {} in {} but {} in {}", count_of(ellipsis_width_, "axis", "axes"), ellipsis_owner_,
                     rank - plain, element.name);
    }
  }

  void expand_ellipses() {
    std::vector<std::string_view> names;
    for (std::size_t id = 0; id < statement_.indices.size(); ++id) {
      const Index& index = statement_.indices[id];
      if (!index.is_ellipsis()) {
        if (std::find(names.begin(), names.end(), index.name) == names.end()) names.push_back(index.name);
        continue;
      }
      if (first_ellipsis_ == nullptr) {
        analysis_.fail(ErrorKind::shape, {index.place},
                       "cannot tell how many axes ... stands for: no existing array has it");
      }
      analysis_.indices[id].range = Interval{0, 1};
      analysis_.expansion[id].clear();
      for (std::size_t k = 0; k < ellipsis_width_; ++k) {
        analysis_.expansion[id].push_back(analysis_.indices.size());
        analysis_.indices.push_back({fmt::format("...{}", k), index.place});
      }
    }
    if (names.size() + ellipsis_width_ > max_indices) {
      analysis_.fail(ErrorKind::limit, {}, "this statement has {} indices, those of ... included, and the limit is {}",
                     names.size() + ellipsis_width_, max_indices);
    }
  }

  std::vector<Written> expanded(const Node& element) const {
    std::vector<Written> all;
    for (const Node* node : subscripts_of(element)) {
      for (std::size_t k = 0; k < (node->is(Kind::ellipsis) ? ellipsis_width_ : 1); ++k) all.push_back({node, k});
    }
    return all;
  }

  // Named subscripts go to their axes, and the others fill what is left, in order.
  std::vector<Written> in_axis_order(std::span<const Written> written, const Node& element, const Array& array) const {
    std::vector<Written> ordered(written.size());
    const std::vector<std::string>& names = array.axes();
    for (const Written& item : written) {
      const Node& node = *item.node;
      if (node.label.empty()) continue;
      const auto found = std::find(names.begin(), names.end(), node.label);
      if (found == names.end()) {
        analysis_.fail(ErrorKind::name, {node.link_place}, "{} has no axis named {}: {}{}", element.name, node.label,
                       names.empty() ? "name its axes with with_axes" : "its axes are " + joined(names),
                       suggestion(node.label, names));
      }
      Written& entry = ordered[static_cast<std::size_t>(found - names.begin())];
      if (entry.node != nullptr) repeated_label(*entry.node, node);
      entry = item;
    }
    auto next = ordered.begin();
    for (const Written& item : written) {
      if (!item.node->label.empty()) continue;
      while (next->node != nullptr) ++next;
      *next = item;
    }
    return ordered;
  }

  [[noreturn]] void repeated_label(const Node& first, const Node& second) const {
    analysis_.fail(ErrorKind::name, {first.link_place, second.link_place}, "the axis {} is named twice", second.label);
  }

  ir::Formula pad_length(const Node& node) const {
    const std::optional<Affine> form = affine_form(analysis_, node, std::nullopt);
    if (!form || !form->is_constant()) {
      analysis_.fail(ErrorKind::shape, {node.place},
                     "the length of padding must be fixed: a number, or an integer scalar written $n");
    }
    if (form->constant < 0)
      analysis_.fail(ErrorKind::shape, {node.place}, "the length of padding is {}, below 0", form->constant);
    rely_on(analysis_, *form);
    return form->formula;
  }

  void unwrap_pad(Subscript& subscript) const {
    const Node& call = *subscript.node;
    const ir::Formula before = pad_length(call.children[1]), after = pad_length(call.children.back());
    subscript.allowed_bounds = {subscript.axis_bounds->first - before, subscript.axis_bounds->extent + before + after};
    const Int128 first = subscript.allowed_bounds.first.value(), extent = subscript.allowed_bounds.extent.value();
    using Limits = std::numeric_limits<std::int64_t>;
    if (first < Limits::min() || extent > Limits::max() || first + extent > Limits::max()) {
      analysis_.fail(ErrorKind::bounds, {call.place}, "the padded axis {}:{} does not fit in 64 bits", first,
                     first + extent);
    }
    subscript.allowed = value_of(subscript.allowed_bounds);
    subscript.padded = true;
    subscript.node = &call.children[0];
  }

  Subscript describe(const Written& written, const std::optional<Bounds>& axis, std::string owner) const {
    const Node& node = *written.node;
    Subscript subscript{.place = node.place, .owner = std::move(owner)};
    if (axis) subscript.set_axis(*axis);
    subscript.bare = node.is(Kind::index) || node.is(Kind::ellipsis);
    if (node.is(Kind::ellipsis)) {
      subscript.affine = Affine{.indices = {{analysis_.expansion[node.id][written.ellipsis_axis], 1}}};
    } else if (node.is(Kind::blank)) {
      if (axis && subscript.axis->extent != 1) {
        analysis_.fail(ErrorKind::shape, {node.place}, "_ stands for an axis of length 1, but {} spans {}",
                       subscript.owner, to_string(*subscript.axis));
      }
      subscript.affine = Affine{.constant = subscript.allowed.first, .formula = subscript.allowed_bounds.first};
    } else {
      subscript.node = &node;
      if (node.is_pad()) unwrap_pad(subscript);
      // A new axis's own range comes first, since `end` may refer to it.
      if (!node.is(Kind::within)) subscript.affine = affine_form(analysis_, *subscript.node, axis);
    }
    return subscript;
  }

  void match(const Node& element, Access& access) const {
    if (access.arrays.empty()) return;
    const Array& array = access.arrays[0];
    analysis_.largest_array = std::max(analysis_.largest_array, array.size());
    const std::vector<Written> written = expanded(element);
    const std::string name = title(element);
    if (access.of_list()) {
      access.subscripts.push_back(describe(written[0], Bounds{0, access.arrays.size()}, "the list " + element.name));
    }
    std::size_t k = 0;
    for (const Written& item : in_axis_order(std::span(written).subspan(access.of_list() ? 1 : 0), element, array)) {
      access.subscripts.push_back(
          describe(item, analysis_.symbols.bounds(*access.variable, array, k), fmt::format("{} (axis {})", name, k)));
      ++k;
    }
  }

  void match_new(const Node& element, Access& access) const {
    const std::vector<Written> written = expanded(element);
    if (written.size() > max_indices) {
      analysis_.fail(ErrorKind::limit, {element.place}, "{} would have {} axes, and the limit is {}", element.name,
                     written.size(), max_indices);
    }
    for (std::size_t k = 0; k < written.size(); ++k) {
      const Node& node = *written[k].node;
      access.subscripts.push_back(describe(written[k], std::nullopt, fmt::format("{} (axis {})", element.name, k)));
      access.subscripts.back().shifted = node.shifted;
      if (node.label.empty()) continue;
      for (std::size_t earlier = 0; earlier < k; ++earlier) {
        if (written[earlier].node->label == node.label) repeated_label(*written[earlier].node, node);
      }
      analysis_.axis_names.resize(written.size());
      analysis_.axis_names[k] = node.label;
    }
  }

  Analysis& analysis_;
  const Statement& statement_;
  std::vector<bool> guarded_;
  const Node* first_ellipsis_ = nullptr;
  std::string ellipsis_owner_;
  std::size_t ellipsis_width_ = 0;
};

}  // namespace

Bounds queried_axis(const Analysis& analysis, const Node& query) {
  const Variable& variable = analysis.require_array(query);
  std::vector<Bounds> axes;
  if (variable.kind == Variable::Kind::list) axes.push_back({0, variable.arrays.size()});
  const Node& which = query.children[0];
  if (!variable.arrays.empty()) {
    const Array& array = variable.arrays[0];
    for (std::size_t k = 0; k < array.rank(); ++k) {
      axes.push_back(analysis.symbols.bounds(variable, array, k));
      if (which.is(Kind::name) && !array.axes().empty() && array.axes()[k] == which.name) return axes.back();
    }
  }
  const std::optional<Affine> number = affine_form(analysis, which, std::nullopt);
  if (!number || !number->is_constant()) {
    analysis.fail(ErrorKind::shape, {which.place},
                  "the axis must be fixed: a number, an integer scalar or the axis's name");
  }
  if (number->constant < 0 || number->constant >= std::ssize(axes)) {
    analysis.fail(ErrorKind::shape, {which.place}, "{} has {}, counted from 0, so it has no axis {}", query.name,
                  count_of(axes.size(), "axis", "axes"), number->constant);
  }
  rely_on(analysis, *number);
  analysis.symbols.shapes().assume_equal(number->formula, number->constant);
  return axes[static_cast<std::size_t>(number->constant)];
}

void match_axes(Analysis& analysis) { AxisMatcher(analysis).run(); }

Subscript& match_pick(Analysis& analysis, const Node& pick, const ir::Formula& length) {
  return AxisMatcher(analysis).match_pick(pick, length);
}

}  // namespace ricci::notation
