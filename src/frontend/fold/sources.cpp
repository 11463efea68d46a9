// Sources: arrays, ranges of integers, and the ways of joining several.
#include <algorithm>

#include "base/fail.hpp"
#include "frontend/fold/folds.hpp"
#include "frontend/fold/subarray.hpp"
#include "frontend/trace/memory.hpp"
#include "frontend/trace/promotion.hpp"

namespace ricci::detail::pipeline {
namespace {

using fold::Flow;
using fold::graph;
using fold::host_index;
using fold::index_node;
using fold::index_value;
using fold::Job;
using fold::Point;
using ir::ExprSpan;
using trace::is_host;

Value array_element(const Array& array, ExprSpan indices) {
  if (array.rank() == 0) return fold::read_element(array, {});
  if (indices.size() == array.rank()) return trace::load(array, indices);
  if (array.is_contiguous() && array.dtype() != DType::record)
    return trace::load(array.reshape({array.size()}), indices);
  return trace::load(array, fold::spread_indices(fold::extents_of(array.shape()), indices));
}

Value iota_length(const Value& start, const Value& stop, const Value& step) {
  if (is_host(step) && host_index(step) == 0) fail(ErrorKind::shape, "iota's step is 0, so it would never end");
  if (is_host(start) && is_host(stop) && is_host(step)) {
    const Int128 stride = host_index(step), distance = Int128{host_index(stop)} - host_index(start);
    const Int128 count = std::max((distance + stride + (stride > 0 ? -1 : 1)) / stride, Int128{0});
    if (count > std::numeric_limits<std::int64_t>::max()) {
      fail(ErrorKind::limit, "iota from {} to {} has too many elements; the limit is {}", host_index(start),
           host_index(stop), std::numeric_limits<std::int64_t>::max());
    }
    return static_cast<std::int64_t>(count);
  }
  if (is_host(step) && host_index(step) == 1) return max(stop - start, 0);
  return max(div(stop - start + step + where(step > 0, -1, 1), step), 0);
}

bool same_extents(const Flow& a, const Flow& b) {
  return std::equal(a.extents.begin(), a.extents.end(), b.extents.begin(), b.extents.end(),
                    [](const Value& x, const Value& y) { return is_host(x) && is_host(y) && x == y; });
}

/// The one length of two sources; 0 after a failure.
Value agreed_length(const Value& a, const Value& b) {
  if (is_host(a) && is_host(b)) {
    if (a == b) return a;
    fail(ErrorKind::shape, "zip needs sources of one length, but they have {} and {} elements", host_index(a),
         host_index(b));
  }
  const std::size_t site = trace::Context::current().check(Digest().mix(std::string_view("zip")), [] {
    return ir::CheckSite{ErrorKind::shape, [](std::int64_t excess) {
                           return fmt::format("zip needs sources of one length, but theirs differ by {}", excess);
                         }};
  });
  const ir::Expr length = index_node(a);
  return index_value(
      graph().check(graph().eq(length, index_node(b)), length, graph().integer(0), index_node(abs(a - b)), site));
}

void require_some(const std::vector<Sequence>& sources, std::string_view name) {
  if (sources.empty()) fail(ErrorKind::shape, "{} needs at least one source", name);
}

}  // namespace

Sequence elements(Array array) {
  return make_source([array = std::move(array)](Job&) {
    const auto at = [&array](ExprSpan indices) { return Point{array_element(array, indices)}; };
    return Flow{fold::extents_of(array.shape()), at, false, array.rank(), array.origin()};
  });
}

Sequence elements(Subarray array) {
  return make_source([array = std::move(array)](Job&) {
    const std::vector<Value> extents = fold::extents_of(array.shape());
    const auto at = [&array, extents](ExprSpan indices) {
      return Point{SubarrayAccess::load(array, ExprSpan(fold::spread_indices(extents, indices)).first(array.rank()))};
    };
    return Flow{extents, at, false, array.rank(), array.origin()};
  });
}

Sequence iota(const Value& start, const Value& stop, const Value& step) {
  const Value first = fold::as_index(start, "iota's start"), stride = fold::as_index(step, "iota's step");
  const Value length = iota_length(first, fold::as_index(stop, "iota's end"), stride);
  return make_source([=](Job&) {
    return Flow{{length}, [first, stride](ExprSpan indices) {
                  const ir::Expr number = graph().add(graph().mul(indices[0], index_node(stride)), index_node(first));
                  return Point{trace::as_long(index_value(number))};
                }};
  });
}

Sequence slices(Subarray array, std::size_t axis) {
  fold::require_axis(array.shape(), static_cast<std::int64_t>(axis));
  return make_source([array = std::move(array), axis](Job&) {
    const auto at = [&array, axis](ExprSpan indices) {
      return Point{pack(SubarrayAccess::select(array, axis, indices[0]))};
    };
    return Flow{{array.shape()[axis]}, at, false, 1, {array.origin()[axis]}};
  });
}

Sequence zip(std::vector<Sequence> sources) {
  require_some(sources, "zip");
  return make_source([sources = std::move(sources)](Job& job) {
    std::vector<Flow> flows;
    for (const Sequence& source : sources) flows.push_back(fold::dense(job, source->open(job)));
    const Flow& first = flows.front();
    Flow zipped{first.extents, nullptr, false, first.rank, first.origin};
    zipped.cartesian = first.cartesian;
    for (const Flow& other : std::span(flows).subspan(1)) {
      zipped.cartesian = zipped.cartesian || (other.cartesian && other.rank == zipped.rank);
      if (!same_extents(zipped, other)) zipped = {{agreed_length(length(zipped), length(other))}, nullptr};
    }
    zipped.at = [flows = std::move(flows)](ExprSpan indices) {
      std::vector<Value> parts;
      for (const Flow& flow : flows) parts.push_back(flow.at(indices).value);
      return Point{make_tuple_value(parts)};
    };
    return zipped;
  });
}

Sequence cartesian_product(std::vector<Sequence> sources) {
  require_some(sources, "cartesian_product");
  return make_source([sources = std::move(sources)](Job& job) {
    std::vector<Flow> flows;
    Flow product{.extents{}, .at{}, .rank = 0};
    for (const Sequence& source : sources) {
      const Flow& flow = flows.emplace_back(source->open(job));
      product.extents.insert(product.extents.end(), flow.extents.begin(), flow.extents.end());
      product.masked = product.masked || flow.masked;
      product.rank += std::max<std::size_t>(flow.rank, 1);
    }
    if (product.rank != product.extents.size()) product.rank = 1;
    static_cast<void>(length(product));  // rejects one that is too long
    product.at = [flows = std::move(flows), extents = product.extents](ExprSpan indices) {
      const ir::Exprs spread = fold::spread_indices(extents, indices);
      ExprSpan rest = spread;
      std::vector<Value> parts;
      ir::Expr mask = nullptr;
      for (const Flow& flow : flows) {
        const Point point = flow.at(rest.first(flow.extents.size()));
        rest = rest.subspan(flow.extents.size());
        parts.push_back(point.value);
        mask = fold::both_masks(mask, point.mask);
      }
      return Point{make_tuple_value(parts), mask};
    };
    return product;
  });
}

Sequence enumerate(Sequence source) {
  return make_source([source = std::move(source)](Job& job) {
    Flow flow = fold::dense(job, source->open(job));
    auto number = [extents = flow.extents](const Point& point, ExprSpan indices) {
      const Value count = trace::as_long(index_value(fold::row_major_position(extents, indices)));
      return Point{fold::make_pair(count, point.value)};
    };
    return transformed(std::move(flow), std::move(number));
  });
}

}  // namespace ricci::detail::pipeline
