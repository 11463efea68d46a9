// A fold over a long sliding window, as in `max[a](x[i+a])`, would take time that grows with the window. Cut the terms
// into blocks of the window's length instead: each window is then the end of one block and the start of the next, and
// two scans give all of those. Nothing is subtracted, so no accuracy is lost, and any monoid will do.
#include <algorithm>
#include <optional>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "ir/cost.hpp"
#include "ir/free_indices.hpp"
#include "ir/linear.hpp"
#include "ir/linear_steps.hpp"
#include "ir/rewrite.hpp"
#include "ir/segments.hpp"
#include "ir/tangent.hpp"
#include "transform/builder/builder.hpp"
#include "transform/large/limit.hpp"
#include "transform/scans/clipped.hpp"
#include "transform/scans/passes.hpp"

namespace ricci::transform {
namespace {

using builder::Extents;
using ir::Expr;
using ir::Exprs;

// The scans cost each term about this many operations, mostly in memory. Windows must also overlap this many deep.
constexpr double operations_of_scans = 256, least_overlap = 16;

/// The window of a fold's `axis` starts `pace` terms later for every `dilation` steps of the index `slider`.
struct Sliding {
  std::size_t axis;
  Expr slider;
  std::int64_t pace, dilation = 1;
};

std::vector<Sliding> ways_to_slide(ir::Graph& graph, Expr fold) {
  // Only the first axis can be taken out with the terms still in order, which decides who wins a tie.
  const bool any_axis = fold->traits.commutative && !fold->traits.exact;
  const Exprs own = ir::indices_of(graph, fold);
  std::vector<Sliding> ways;
  for (const Expr sum :
       ir::postorder(fold->operands.first(1), [&](Expr node) { return node->uses_level(fold->level); })) {
    if (sum->type != ir::Type::int64 || (!sum->is(ir::Prim::add) && !sum->is(ir::Prim::sub))) continue;
    const ir::Linear form = ir::linear_form(sum);
    for (std::size_t axis = 0; axis < (any_axis ? own.size() : 1); ++axis) {
      const std::int64_t step = form.coefficient(own[axis]);
      for (const auto& [atom, coefficient] : form.terms) {
        const auto is_same = [&, slider = atom](const Sliding& way) {
          return way.axis == axis && way.slider == slider;
        };
        if (step == 0 || atom->op != ir::Op::index || atom->level >= fold->level || std::ranges::any_of(ways, is_same))
          continue;
        if (coefficient % step == 0) {
          ways.push_back({axis, atom, coefficient / step});
        } else if (step % coefficient == 0) {
          ways.push_back({axis, atom, step / coefficient > 0 ? 1 : -1, std::abs(step / coefficient)});
        }
      }
    }
  }
  return ways;
}

class WindowScans {
 public:
  WindowScans(ir::Program& program, Expr fold, const Sliding& way)
      : program_(program),
        graph_(*program.graph),
        fold_(fold),
        way_(way),
        monoid_(ir::monoid_of(fold)),
        width_(fold->extents()[way.axis]->integer()) {}

  /// The fold's value, from kernels that are added to `out`; null if that does not pay or cannot be done.
  Expr run(const builder::Builder& out) {
    const double windows = static_cast<double>(way_.slider->integer()), width = static_cast<double>(width_);
    const double terms = (windows - 1) * std::abs(static_cast<double>(way_.pace)) + width,
                 overlap = windows * width / terms;
    double each = ir::operation_count(fold_->operands.first(1)) + ir::operation_count({&monoid_.append, 1});
    for (const Expr extent : fold_->extents()) each *= static_cast<double>(extent->integer());
    if (overlap < least_overlap || overlap * each / width < operations_of_scans || terms > 0x1p60) return nullptr;
    total_ = static_cast<std::int64_t>(terms);
    length_ = (total_ / width_ + 1) * width_;
    const Expr reach = graph_.size(std::abs(way_.pace) * (way_.slider->integer() - 1));
    start_ = graph_.add(graph_.mul(way_.slider, graph_.size(way_.pace)), way_.pace < 0 ? reach : graph_.integer(0));

    const std::optional<Exprs> term = term_by_position();
    if (!term) return nullptr;
    for (const Expr index : indices_) shape_.push_back(index == way_.slider ? length_ : index->integer());
    if (std::ranges::count(shape_, 0) > 0 ||
        static_cast<double>(ir::volume(shape_)) * static_cast<double>(size_of(term->front()->type)) >
            most_bytes_to_hold(program_))
      return nullptr;
    const std::vector<const ir::Buffer*> stored = store(out, *term);
    const Exprs ends = loads(scan_blocks(out, stored, true), indices_, start_);
    const Exprs starts = loads(scan_blocks(out, stored, false), indices_, graph_.add(start_, graph_.size(width_)));
    Exprs state = ir::append(graph_, monoid_, ends, starts);
    if (first_position_) state[1] = graph_.add(graph_.sub(state[1], start_), graph_.size(*first_position_));
    return graph_.tuple(state);
  }

 private:
  // Its own inverse. Temporaries run the way that the slider does.
  Expr oriented(Expr position) const {
    return build(graph_, ir::linear_form(way_.pace < 0 ? graph_.sub(graph_.size(length_ - 1), position) : position));
  }

  Exprs subscripts(Exprs place, Expr position) const {
    place[slid_] = oriented(position);
    return place;
  }

  Exprs loads(std::span<const ir::Buffer* const> buffers, const Exprs& place, Expr position) const {
    Exprs all;
    for (const ir::Buffer* buffer : buffers) all.push_back(graph_.load(buffer, subscripts(place, position)));
    return all;
  }

  // The term, folded over any other axes, with its position among all terms as index 0 at the fold's level.
  std::optional<Exprs> term_by_position() {
    const unsigned level = fold_->level;
    if (level == ir::max_level) return {};
    const Expr position = graph_.index(level, 0, total_);
    Exprs own, extents, term = graph_.parts(fold_->operands[0]);
    for (const Expr extent : fold_->extents()) {
      const bool slides = own.size() == way_.axis;
      own.push_back(slides ? graph_.sub(position, start_) : graph_.index(level + 1, extents.size(), extent->integer()));
      if (!slides) extents.push_back(extent);
    }
    term = with_sums_collected(graph_, substitute(graph_, term, {level, own}));
    // A position that counts from the window's start is scanned as one that does not.
    if (ir::tracks_position(monoid_.traits) && extents.empty()) {
      ir::Linear rank = ir::linear_form(term[1]);
      rank.add(ir::linear_form(own[0]), -1);
      if (rank.terms.empty()) std::tie(first_position_, term[1]) = std::pair(rank.constant, position);
    }
    if (!extents.empty()) term = graph_.parts(graph_.fold(at_level(graph_, monoid_, level + 1), extents, term));
    if (std::ranges::count(ir::free_indices(term, level), way_.slider) > 0) return {};
    Exprs with_slider = term;
    with_slider.push_back(way_.slider);
    indices_ = ir::free_indices(with_slider, level);
    slid_ = static_cast<std::size_t>(std::ranges::find(indices_, way_.slider) - indices_.begin());
    return term;
  }

  std::vector<const ir::Buffer*> allocate() const {
    std::vector<const ir::Buffer*> buffers;
    for (const ir::Type type : monoid_.identity->parts)
      buffers.push_back(program_.buffer(program_.add_temporary(ir::dtype_of(type), shape_)));
    return buffers;
  }

  std::vector<const ir::Buffer*> store(const builder::Builder& out, Exprs term) const {
    const Exprs place = graph_.indices(0, shape_);
    const Expr position = oriented(place[slid_]);
    term =
        substitute(graph_, ir::replace_indices(graph_, std::move(term), indices_, place), {fold_->level, {position}});
    term = with_sums_collected(graph_, term);
    std::vector<const ir::Buffer*> buffers = allocate();
    ir::Write write;
    for (std::size_t k = 0; k < term.size(); ++k)
      write.assignments.push_back(
          {buffers[k], place,
           graph_.if_(graph_.lt(position, graph_.size(total_)), term[k], monoid_.identity->operands[k])});
    out.add({shape_, std::move(write)});
    return buffers;
  }

  // For each position, the fold of its block's terms from it to the end, or else of those before it.
  std::vector<const ir::Buffer*> scan_blocks(const builder::Builder& out, std::span<const ir::Buffer* const> terms,
                                             bool to_end) const {
    Extents domain = shape_;
    domain[slid_] = length_ / width_;
    const Exprs place = graph_.indices(0, domain);
    domain.push_back(width_);
    const Expr along = graph_.indices(0, domain).back();
    const Expr position = graph_.add(graph_.mul(place[slid_], graph_.size(width_)),
                                     to_end ? graph_.sub(graph_.size(width_ - 1), along) : along);
    ir::Scan scan{1, at_level(graph_, monoid_, 1), loads(terms, place, position), {}};
    Exprs results = graph_.parameters(0, monoid_.identity->parts);
    if (to_end) {
      scan.monoid = mirrored(graph_, scan.monoid);
      results = ir::append(graph_, scan.monoid, results, scan.term);
    }
    std::vector<const ir::Buffer*> buffers = allocate();
    for (std::size_t k = 0; k < buffers.size(); ++k)
      scan.assignments.push_back({buffers[k], subscripts(place, position), results[k]});
    out.add({domain, std::move(scan)});
    return buffers;
  }

  ir::Program& program_;
  ir::Graph& graph_;
  Expr fold_;
  Sliding way_;
  ir::Monoid monoid_;
  /// The terms in a window, in all windows, and with padding to whole blocks.
  std::int64_t width_, total_ = 0, length_ = 0;
  /// What an argmin reports for each window's first term, if that is the same.
  std::optional<std::int64_t> first_position_;
  /// The position of a window's first term.
  Expr start_ = nullptr;
  /// The enclosing indices, one for each axis of the temporaries. Number `slid_` is the slider, and its axis holds
  /// positions.
  Exprs indices_;
  std::size_t slid_ = 0;
  Extents shape_;
};

// A dilated window, as in `x[i+3a]`, is a plain one over each remainder of its slider. Those may differ in length.
Expr scan_by_remainders(const builder::Builder& out, Expr fold, const Sliding& way) {
  ir::Graph& graph = out.graph;
  const std::int64_t windows = way.slider->integer(), width = fold->extents()[way.axis]->integer();
  constexpr std::size_t spare_axis = 62;
  const auto is_spare = [](Expr index) { return index->position >= spare_axis; };
  if (std::ranges::any_of(ir::free_indices({&fold, 1}, fold->level), is_spare) || way.dilation >= windows ||
      width > INT64_MAX / 4 / way.dilation || windows > INT64_MAX / 4)
    return nullptr;
  const Expr dilation = graph.size(way.dilation);
  const Exprs parts{graph.index(way.slider->level, spare_axis, way.dilation),
                    graph.index(way.slider->level, spare_axis + 1, (windows - 1) / way.dilation + 1)};
  const Expr own = graph.mul(ir::indices_of(graph, fold)[way.axis], dilation);
  const Expr position = graph.add(own, way.pace > 0 ? way.slider : graph.sub(graph.size(windows - 1), way.slider));
  const Exprs whole{graph.add(graph.mul(parts[1], dilation), parts[0])}, slider{way.slider};
  const Expr exists = builder::in_range(graph, ir::replace_indices(graph, {position}, slider, whole)[0],
                                        windows + (width - 1) * way.dilation);
  const Exprs term = ir::replace_indices(graph, graph.parts(fold->operands[0]), slider, whole);
  const Expr plain = graph.fold(ir::monoid_of(fold), fold->extents(),
                                graph.parts(graph.if_(exists, graph.tuple(term), ir::monoid_of(fold).identity)));
  const Expr value =
      plain->op == ir::Op::fold ? WindowScans(out.program, plain, {way.axis, parts[1], way.pace}).run(out) : nullptr;
  if (value == nullptr) return nullptr;
  const Exprs from_slider{graph.prim(ir::Prim::rem, {way.slider, dilation}),
                          graph.prim(ir::Prim::div, {way.slider, dilation})};
  return ir::replace_indices(graph, {value}, parts, from_slider)[0];
}

// Its terms must be safe to evaluate at all values of the indices around it.
bool may_be_scanned(const ir::Kernel& kernel, Expr fold) {
  const std::uint64_t captured =
      (fold->operands[1]->free_levels | fold->operands[2]->free_levels) & ~(std::uint64_t{1} << fold->level);
  if (captured != 0 ||
      std::ranges::any_of(
          ir::postorder({&fold, 1}, [&](Expr node) { return (node->free_levels & fold->free_levels) != 0; }),
          [&](Expr node) { return node->op == ir::Op::parameter; })) {
    return false;
  }
  return fold->speculatable || (fold->free_levels == 1 && std::ranges::count(unconditional_nodes(kernel), fold) > 0);
}

void scan_windows_of(ir::Program& program, ir::Kernel kernel, std::vector<ir::Kernel>& kernels) {
  ir::Graph& graph = *program.graph;
  std::unordered_map<Expr, Expr> scanned;
  std::vector<ir::Kernel> added;
  if (effects_of(kernel) == nullptr && has_effect(kernel)) {
    ir::postorder(roots(std::as_const(kernel)), [&](Expr node) {
      const Expr fold = ir::is_ragged(node) ? as_fixed_window(graph, node) : node;
      const auto is_long = [](Expr extent) { return static_cast<double>(extent->integer()) >= least_overlap; };
      if (fold == nullptr || fold->op != ir::Op::fold || !has_fixed_extents(fold) ||
          std::ranges::none_of(fold->extents(), is_long))
        return holds_fold(node);
      for (const Sliding& way : ways_to_slide(graph, fold)) {
        if (!is_long(fold->extents()[way.axis]) || !may_be_scanned(kernel, node)) continue;
        const builder::Builder out(program, added);
        if (const Expr value =
                way.dilation > 1 ? scan_by_remainders(out, fold, way) : WindowScans(program, fold, way).run(out)) {
          scanned[node] = value;
          return false;
        }
      }
      return true;
    });
  }
  // The stored terms may hold a window along another axis.
  for (ir::Kernel& one : added) scan_windows_of(program, std::move(one), kernels);
  if (!scanned.empty())
    rewrite(graph, kernel,
            [&](Expr node, ir::ExprSpan) { return scanned.contains(node) ? scanned.at(node) : nullptr; });
  kernels.push_back(std::move(kernel));
}

}  // namespace

void scan_windows(ir::Program& program) {
  replace_kernels(program, [&](ir::Kernel kernel, std::vector<ir::Kernel>& kernels) {
    scan_windows_of(program, std::move(kernel), kernels);
  });
}

}  // namespace ricci::transform
