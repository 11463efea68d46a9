// A merge sort made of Writes, for comparators and for keys too wide for a back end's own sort.
//
// Each point of a kernel makes one chunk of its output. A binary search first finds where each chunk starts in the two
// runs that it merges. A comparator that is not an ordering may give starts that overlap, and then a row's runs are
// left as they are, so that it stays a permutation.
#include <algorithm>
#include <utility>

#include "transform/order/order.hpp"

namespace ricci::transform::order {
namespace {

constexpr std::int64_t merge_chunk = 8;

class MergeSort {
 public:
  MergeSort(const Builder& out, const ir::Kernel& kernel)
      : out_(out),
        graph_(out.graph),
        kernel_(kernel),
        sort_(std::get<ir::Sort>(kernel.sink)),
        length_(ir::volume(folded_extents(kernel))),
        chunks_((length_ + merge_chunk - 1) / merge_chunk),
        row_(graph_.indices(0, row_extents(kernel))),
        chunk_(graph_.index(0, row_.size(), chunks_)),
        first_(graph_.mul(chunk_, graph_.integer(merge_chunk))),
        starts_(new_column(ir::Type::int64, chunks_)),
        overlaps_(new_column(ir::Type::boolean, 1)) {}

  void add() {
    for (Columns* columns : {&from_, &to_}) {
      for (const Expr key : sort_.keys) columns->push_back(new_column(key->type, length_));
      columns->push_back(new_column(ir::Type::int64, length_));
    }
    store_points();
    sort_chunks();
    for (std::int64_t run = merge_chunk; run < length_; run *= 2) merge_runs(run);
    const Expr rank = graph_.index(0, row_.size(), sort_.count);
    const Exprs point = load(graph_.add(rank, graph_.size(sort_.first)));
    const ir::Ranked ranked{known_below(graph_, point.back(), length_), {point.begin(), point.end() - 1}};
    out_.add({rows_by(sort_.count), ir::Write{assignments_for(graph_, kernel_, rank, ranked)}});
  }

 private:
  /// One for each key, and then the positions.
  using Columns = std::vector<const ir::Buffer*>;

  Extents rows_by(std::int64_t extent) const {
    Extents domain = row_extents(kernel_);
    domain.push_back(extent);
    return domain;
  }
  const ir::Buffer* new_column(ir::Type type, std::int64_t extent) const {
    return out_.program.buffer(out_.program.add_temporary(ir::dtype_of(type), rows_by(extent)));
  }
  Exprs in_row(Expr position) const {
    Exprs subscripts = row_;
    subscripts.push_back(position);
    return subscripts;
  }
  Expr plus(Expr value, std::int64_t step) const { return graph_.add(value, graph_.integer(step)); }
  Expr least(Expr a, Expr b) const { return graph_.prim(ir::Prim::min, {a, b}); }
  Expr greatest(Expr a, Expr b) const { return graph_.prim(ir::Prim::max, {a, b}); }

  Exprs load(Expr position) const {
    Exprs point;
    for (const ir::Buffer* column : from_)
      point.push_back(graph_.load(column, in_row(known_below(graph_, position, length_))));
    return point;
  }
  Expr precedes(ExprSpan a, ExprSpan b) const {
    return ir::precedes(graph_, sort_, a.first(sort_.keys.size()), b.first(sort_.keys.size()));
  }
  Exprs either_point(Expr condition, Exprs a, const Exprs& b) const {
    for (std::size_t part = 0; part < a.size(); ++part) a[part] = graph_.where(condition, a[part], b[part]);
    return a;
  }
  Expr is_in_row(std::size_t offset) const {
    return graph_.lt(plus(first_, static_cast<std::int64_t>(offset)), graph_.size(length_));
  }

  void store_points() {
    const Expr position = graph_.index(0, row_.size(), length_);
    Exprs point = keys_at(graph_, kernel_, position);
    point.push_back(position);
    ir::Write write;
    for (std::size_t part = 0; part < point.size(); ++part)
      write.assignments.push_back({from_[part], in_row(position), point[part]});
    out_.add({rows_by(length_), std::move(write)});
  }

  void store_chunks(const std::vector<Exprs>& points) {
    ir::Write write;
    for (std::size_t k = 0; k < points.size(); ++k) {
      for (std::size_t part = 0; part < to_.size(); ++part)
        write.assignments.push_back(
            {to_[part], in_row(plus(first_, static_cast<std::int64_t>(k))), points[k][part], is_in_row(k)});
    }
    out_.add({rows_by(chunks_), std::move(write)});
    from_.swap(to_);
  }

  // Only neighbours change places, which keeps equals in order.
  void sort_chunks() {
    std::vector<Exprs> points;
    for (std::int64_t k = 0; k < std::min(merge_chunk, length_); ++k) points.push_back(load(plus(first_, k)));
    for (std::size_t round = 0; round < points.size(); ++round) {
      for (std::size_t k = round % 2; k + 1 < points.size(); k += 2) {
        const Exprs a = points[k], b = points[k + 1];
        const Expr swaps = graph_.both(is_in_row(k + 1), precedes(b, a));
        points[k] = either_point(swaps, b, a);
        points[k + 1] = either_point(swaps, a, b);
      }
    }
    store_chunks(points);
  }

  void merge_runs(std::int64_t run) {
    // The runs are `left : middle` and `middle : end`. A chunk takes `a : a_end` of one and `b : b_end` of the other.
    const Expr left = graph_.sub(first_, graph_.prim(ir::Prim::rem, {first_, graph_.size(2 * run)}));
    const Expr middle = least(graph_.add(left, graph_.size(run)), graph_.size(length_));
    const Expr end = least(graph_.add(left, graph_.size(2 * run)), graph_.size(length_));
    const Expr last = least(plus(first_, merge_chunk), end);
    const auto beside = [&](Expr a, Expr output) { return graph_.sub(graph_.add(middle, output), a); };

    const Expr low = greatest(left, graph_.sub(graph_.add(middle, first_), end)), high = least(middle, first_);
    const Expr found = partition_point(graph_, 1, graph_.sub(high, low), [&](Expr offset) {
      const Expr a = graph_.add(low, offset);
      return graph_.negation(precedes(load(plus(beside(a, first_), -1)), load(a)));
    });
    out_.add({rows_by(chunks_), ir::Write{{{starts_, in_row(chunk_), graph_.add(low, found)}}}});

    const Expr start = graph_.load(starts_, in_row(chunk_));
    const Expr stop = graph_.where(graph_.eq(last, end), middle,
                                   graph_.load(starts_, in_row(known_below(graph_, plus(chunk_, 1), chunks_))));
    const Expr overlap = graph_.either(graph_.lt(stop, start), graph_.lt(beside(stop, last), beside(start, first_)));
    const ir::Monoid any = ir::primitive_monoid(graph_, ir::Prim::bit_or, {&overlap->type, 1}, 1);
    const Expr any_overlap = fold_axes(graph_, any, {&overlap, 1}, rows_by(chunks_), chunk_->axes).front();
    out_.add({row_extents(kernel_), ir::Write{{{overlaps_, in_row(graph_.integer(0)), any_overlap}}}});

    const Expr stays = graph_.load(overlaps_, in_row(graph_.integer(0)));
    Expr a = graph_.where(stays, least(first_, middle), start);
    const Expr a_end = graph_.where(stays, least(last, middle), stop), b_end = beside(a_end, last);
    std::vector<Exprs> points;
    for (std::int64_t k = 0; k < merge_chunk; ++k) {
      const Expr b = beside(a, plus(first_, k));
      const Exprs of_a = load(a), of_b = load(b);
      const Expr takes_b = graph_.either(graph_.le(a_end, a), graph_.both(graph_.lt(b, b_end), precedes(of_b, of_a)));
      points.push_back(either_point(takes_b, of_b, of_a));
      a = graph_.where(takes_b, a, plus(a, 1));
    }
    store_chunks(points);
  }

  const Builder& out_;
  ir::Graph& graph_;
  const ir::Kernel& kernel_;
  const ir::Sort& sort_;
  std::int64_t length_, chunks_;
  Exprs row_;
  Expr chunk_, first_;
  const ir::Buffer *starts_, *overlaps_;
  Columns from_, to_;
};

}  // namespace

void add_merge_sort(const Builder& out, const ir::Kernel& kernel) { MergeSort(out, kernel).add(); }

}  // namespace ricci::transform::order
