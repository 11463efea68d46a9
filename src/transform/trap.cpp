// After each kernel comes one that searches what it wrote. They share one integer, which keeps the first find, so the
// answer does not depend on how kernels are later fused or on which thread gets there first.
#include "transform/trap.hpp"

#include <algorithm>
#include <limits>
#include <map>

#include "base/fail.hpp"
#include "ir/rewrite.hpp"
#include "ir/statements.hpp"
#include "ir/tangent.hpp"
#include "ir/zeros.hpp"
#include "transform/builder/builder.hpp"

namespace ricci::transform {
namespace {

/// A find is a site, then an element's position, then two flags.
constexpr int site_shift = 46, position_shift = 2;
constexpr std::int64_t is_infinite_flag = 1, came_in_flag = 2, nothing_found = std::numeric_limits<std::int64_t>::max();

struct TrapSite {
  std::vector<std::string> statements;
  Shape shape, origin;
  bool in_derivative;
};

std::string describe_find(const std::vector<TrapSite>& sites, std::int64_t find) {
  const TrapSite& site = sites.at(static_cast<std::size_t>(find >> site_shift));
  Shape element = site.origin;
  std::int64_t position = (find & ((std::int64_t{1} << site_shift) - 1)) >> position_shift;
  for (std::size_t axis = element.size(); axis-- > 0; position /= site.shape[axis])
    element[axis] += position % site.shape[axis];
  std::string text = fmt::format("{} first appears {}{}{}", (find & is_infinite_flag) != 0 ? "an infinity" : "NaN",
                                 element.empty() ? "" : "at element " + to_string(element) + " ",
                                 element.empty() ? "in " : "of ", site.in_derivative ? "a derivative" : "a result");
  if ((find & came_in_flag) != 0) text += ", and an argument that it is made from already holds such a value";
  for (const std::string& statement : site.statements) text += "\n  " + statement;
  return text;
}

class TrapBuilder {
 public:
  TrapBuilder(ir::Program& program, Trap trap)
      : program_(program),
        graph_(*program.graph),
        trap_(trap),
        found_(program.buffer(program.add_temporary(int64, {}))) {}

  void run() {
    ir::attribute_added_kernels(program_);
    for (const ir::Kernel& kernel : program_.kernels) {
      if (!std::holds_alternative<ir::Scatter>(kernel.sink)) continue;
      for (const ir::Buffer* buffer : buffers_written(kernel)) scattered_.insert(buffer->slot);
    }
    std::vector<builder::Run> runs = builder::take_runs(program_);
    builder::Run first, last;
    assign(builder::Builder(program_, first.kernels), found_, graph_.integer(nothing_found));
    for (builder::Run& run : runs) {
      for (ir::Kernel& kernel : std::exchange(run.kernels, {})) {
        run.kernels.push_back(kernel);
        search_after(kernel, builder::Builder(program_, run.kernels), builder::Builder(program_, first.kernels));
      }
    }
    check_results(builder::Builder(program_, last.kernels));
    runs.insert(runs.begin(), std::move(first));
    runs.push_back(std::move(last));
    builder::put_runs(program_, std::move(runs));
  }

 private:
  using Expr = ir::Expr;

  /// The elements of a buffer that a box of points reaches.
  struct Region {
    const ir::Buffer* buffer;
    builder::Extents domain;
    ir::Exprs subscripts;
    Expr mask = nullptr;
  };

  Region whole(const ir::Buffer* buffer) const { return {buffer, buffer->shape, graph_.indices(0, buffer->shape)}; }

  static void assign(const builder::Builder& out, const ir::Buffer* scalar, Expr value) {
    out.add({{}, ir::Write{{{scalar, {}, value}}}});
  }

  Expr is_something(Expr find) const { return graph_.ne(find, graph_.integer(nothing_found)); }

  /// The first bad element's position and flag, or `nothing_found`.
  Expr first_in(const Region& region) const {
    const Expr nothing = graph_.integer(nothing_found);
    if (ir::volume(region.domain) == 0 || ir::volume(region.buffer->shape) == 0) return nothing;
    ir::Exprs extents;
    for (const std::int64_t extent : region.buffer->shape) extents.push_back(graph_.size(extent));
    const Expr value =
        graph_.cast(graph_.load(region.buffer, region.subscripts), builder::adjoint_type(region.buffer->type));
    const Expr is_nan = graph_.ne(value, value);
    const Expr key =
        graph_.add(graph_.mul(ir::position_of(graph_, region.subscripts, extents), graph_.integer(1 << position_shift)),
                   graph_.where(is_nan, graph_.integer(0), graph_.integer(is_infinite_flag)));
    Expr term = graph_.where(trap_ == Trap::nan ? is_nan : ir::is_not_finite(graph_, value), key, nothing);
    if (region.mask != nullptr) term = graph_.if_(region.mask, term, nothing);
    const ir::Monoid least = ir::primitive_monoid(graph_, ir::Prim::min, {&term->type, 1}, 1);
    return builder::fold_axes(graph_, least, {&term, 1}, region.domain, ~std::uint64_t{0}).front();
  }

  /// Constants, such as a reducer's identity, and the unspecified end of a selection are left out.
  std::vector<Region> regions_written(const ir::Kernel& kernel) const {
    std::vector<Region> regions;
    const std::vector<const ir::Buffer*> written = buffers_written(kernel);
    const auto* const write = std::get_if<ir::Write>(&kernel.sink);
    const auto is_written = [&](Expr node) {
      return node->op == ir::Op::load && std::ranges::count(written, node->buffer) != 0;
    };
    if (write == nullptr || write->effects != nullptr) {
      for (const ir::Buffer* buffer : written) {
        if (!partly_set_.contains(buffer->slot)) regions.push_back(whole(buffer));
      }
      return regions;
    }
    for (const ir::Assignment& one : write->assignments) {
      const std::uint32_t slot = one.buffer->slot;
      const bool is_a_start = program_.slots[slot].role == ir::Slot::Role::temporary || scattered_.contains(slot);
      if (one.value->is_constant() && is_a_start) continue;
      ir::Exprs place = one.subscripts;
      if (one.mask != nullptr) place.push_back(one.mask);
      const bool has_moved = std::ranges::any_of(ir::postorder(place), is_written);
      regions.push_back(has_moved ? whole(one.buffer) : Region{one.buffer, kernel.domain, one.subscripts, one.mask});
    }
    return regions;
  }

  void note_writes(const ir::Kernel& kernel) {
    const std::vector<ir::Assignment>* const made = ir::assignments(kernel);
    const bool has_gaps = std::holds_alternative<ir::Select>(kernel.sink) ||
                          (made != nullptr && std::ranges::any_of(*made, &ir::Assignment::mask));
    for (const ir::Buffer* buffer : buffers_written(kernel)) {
      const bool is_input = program_.slots[buffer->slot].role == ir::Slot::Role::input;
      if (written_.insert(buffer->slot).second && has_gaps && !is_input) partly_set_.insert(buffer->slot);
    }
  }

  /// Whether an input that the kernel reads held a bad value when the program began.
  Expr reads_bad_input(const ir::Kernel& kernel, const builder::Builder& at_start) {
    Expr any = graph_.boolean(false);
    for (const ir::Buffer* buffer : buffers_read(kernel)) {
      if (program_.slots[buffer->slot].role != ir::Slot::Role::input || !ir::is_float(buffer->type)) continue;
      const ir::Buffer*& find = finds_in_inputs_[buffer];
      if (find == nullptr) {
        find = program_.buffer(program_.add_temporary(int64, {}));
        assign(at_start, find, first_in(whole(buffer)));
      }
      any = graph_.either(any, is_something(graph_.load(find, {})));
    }
    return any;
  }

  void search_after(const ir::Kernel& kernel, builder::Builder out, const builder::Builder& at_start) {
    note_writes(kernel);
    out.statements = kernel.statements;
    for (const Region& region : regions_written(kernel)) {
      if (!ir::is_float(region.buffer->type)) continue;
      if (sites_.size() >> (62 - site_shift) != 0) fail(ErrorKind::limit, "the program has too many kernels to trap");
      const Expr site = graph_.integer(std::ssize(sites_) << site_shift);
      const detail::Layout& layout = *program_.slots[region.buffer->slot].layout;
      const Shape shape(region.buffer->shape);
      Shape origin = layout.shape == shape ? layout.origin : Shape();
      origin.resize(shape.size());
      sites_.push_back({ir::texts_of(program_, kernel.statements), shape, origin, ir::is_derivative(program_, kernel)});
      const Expr flag =
          graph_.where(reads_bad_input(kernel, at_start), graph_.integer(came_in_flag), graph_.integer(0));
      const Expr own = first_in(region), earlier = graph_.load(found_, {});
      // `nothing_found` has all of a find's bits, so it stays as it is.
      const Expr find = graph_.prim(ir::Prim::bit_or, {own, graph_.add(site, flag)});
      assign(out, found_, graph_.where(is_something(earlier), earlier, find));
    }
  }

  // A value that reaches no result is no fault: masks and conditionals drop many on purpose.
  void check_results(const builder::Builder& out) {
    Expr spoilt = graph_.boolean(false);
    for (const std::uint32_t slot : written_) {
      if (program_.slots[slot].role == ir::Slot::Role::temporary || partly_set_.contains(slot)) continue;
      for (int part = 0; part < builder::parts_in(out.dtype(slot)); ++part) {
        const ir::Buffer* const buffer = program_.buffer(slot, part);
        if (ir::is_float(buffer->type)) spoilt = graph_.either(spoilt, is_something(first_in(whole(buffer))));
      }
    }
    const std::size_t check = program_.add_check(
        {ErrorKind::arithmetic, [sites = std::move(sites_)](std::int64_t find) { return describe_find(sites, find); }});
    const Expr find = graph_.load(found_, {}), zero = graph_.integer(0);
    const Expr is_sound = graph_.negation(graph_.both(spoilt, is_something(find)));
    assign(out, program_.buffer(program_.add_temporary(int64, {})), graph_.check(is_sound, find, zero, find, check));
  }

  ir::Program& program_;
  ir::Graph& graph_;
  Trap trap_;
  const ir::Buffer* found_;
  std::vector<TrapSite> sites_;
  std::set<std::uint32_t> written_, partly_set_, scattered_;
  std::map<const ir::Buffer*, const ir::Buffer*> finds_in_inputs_;
};

}  // namespace

void add_trap(ir::Program& program, Trap trap) {
  if (trap != Trap::none) TrapBuilder(program, trap).run();
}

}  // namespace ricci::transform
