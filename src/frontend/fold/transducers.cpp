// Transducers. map, filter and dedupe change points; the others also need lengths, which may take a pass of their own.
#include "base/fail.hpp"
#include "frontend/fold/folds.hpp"
#include "frontend/trace/control.hpp"

namespace ricci::detail::pipeline {
namespace {

using fold::Flow;
using fold::graph;
using fold::index_node;
using fold::Job;
using fold::Point;
using ir::Expr;
using ir::ExprSpan;
/// Each element of a window is traced on its own.
constexpr std::int64_t widest_window = 1024;

using Expansion = std::function<Sequence(const Value&)>;

/// A point may be evaluated several times or never, so a function that makes one must not store.
Value replay_pure(const Value& element, FunctionRef<Value()> function) {
  const trace::Context& context = trace::Context::current();
  const Expr token = context.token;
  const Value result = trace::replay(function, {&element, 1});
  if (context.token != token) {
    fail(ErrorKind::trace, "this function must not store: only that of for_each may, or of a map outside any body");
  }
  return result;
}

Flow mapped(Flow flow, const Mapping& function) {
  return transformed(std::move(flow), [&function](const Point& point, ExprSpan) {
    return Point{replay_pure(point.value, [&] { return function(point.value); }), point.mask};
  });
}

/// As `mapped`, but outside a body the function may store.
Flow mapped_or_stored(Job& job, const SourceNode& map, const Mapping& function) {
  if (fold::inside_body()) return mapped(map.pointwise_source->open(job), function);
  if (const auto known = job.storing_maps.find(&map); known != job.storing_maps.end()) {
    if (!known->second)
      known->second = std::make_shared<const Flow>(map_with_stores(job, map.pointwise_source->open(job), function));
    return *known->second;
  }
  return transformed(map.pointwise_source->open(job), [&job, &map, &function](const Point& point, ExprSpan) {
    const trace::Context& context = trace::Context::current();
    const Expr token = context.token;
    const Value result = trace::replay([&] { return function(point.value); }, {&point.value, 1});
    if (context.token != token && (job.stores_in_reduction != &map || point.mask != nullptr))
      throw fold::StoringMap(&map);
    return Point{result, point.mask};
  });
}

Value as_count(const Value& count, std::string_view name) {
  const Value index = fold::as_index(count, "a count");
  if (trace::is_host(index) && fold::host_index(index) < 0) {
    fail(ErrorKind::shape, "{} needs a count of 0 or more, not {}", name, fold::host_index(index));
  }
  return max(index, 0);
}

/// The sources that flat_map's function gives, one for each element.
class InnerSources {
 public:
  InnerSources(Job& job, const Expansion& function) : job_(job), function_(function) {}

  /// `masked` is set if any path through the function gives a source with masks.
  Value length(const Value& element, bool& masked) const {
    return within(element, [&](const Flow& inner) {
      masked = masked || inner.masked;
      return fold::length(inner);
    });
  }

  Point at(const Value& element, Expr position) const {
    const Value pair = within(element, [&](const Flow& inner) {
      const Point point = inner.at_position(position);
      return fold::make_pair(point.value, point.mask != nullptr ? trace::wrap(point.mask) : Value(true));
    });
    return {pair[0], trace::is_host(pair[1]) ? nullptr : trace::condition_of(pair[1])};
  }

 private:
  // An inner source holds Values of the function's run, so it is used up within that run.
  Value within(const Value& element, FunctionRef<Value(const Flow&)> use) const {
    return replay_pure(element, [&] {
      const Sequence inner = function_(element);
      return use(inner->open(job_));
    });
  }

  Job& job_;
  const Expansion& function_;
};

/// The length of every inner source, if they are known to share one.
std::optional<std::int64_t> common_length(const Flow& outer, const InnerSources& inner, bool& masked) {
  ir::Program scratch;
  std::optional<trace::Context> context;
  if (!fold::inside_body()) context.emplace(scratch);
  const trace::Binder binder;
  const Value length = inner.length(outer.at_position(index_node(binder.index(0, 0))).value, masked);
  return trace::is_host(length) ? std::optional(fold::host_index(length)) : std::nullopt;
}

Flow joined_evenly(Flow outer, const InnerSources& inner, std::int64_t width, bool masked) {
  Flow joined{outer.extents, nullptr, outer.masked || masked};
  joined.extents.emplace_back(width);
  const std::array<Value, 2> halves{length(outer), width};
  joined.at = [outer = std::move(outer), inner, halves](ExprSpan given) {
    const ir::Exprs indices =
        given.size() == 1 ? fold::spread_indices(halves, given) : ir::Exprs(given.begin(), given.end());
    const Point owner = outer.at(ExprSpan(indices).first(indices.size() - 1));
    const Point point = inner.at(owner.value, indices.back());
    return Point{point.value, fold::both_masks(owner.mask, point.mask)};
  };
  return joined;
}

Flow joined_raggedly(Job& job, const Flow& outer, const InnerSources& inner, bool masked) {
  const auto to_length = [inner](const Point& point, ExprSpan) {
    bool unused = false;
    return Point{inner.length(point.value, unused), point.mask};
  };
  Flow places = fold::expanded(job, transformed(outer, to_length));
  places.masked = masked;
  return transformed(std::move(places), [outer, inner](const Point& place, ExprSpan) {
    return inner.at(outer.at_position(index_node(place.value[0])).value, index_node(place.value[1]));
  });
}

}  // namespace

Sequence map(Sequence source, Mapping function) {
  auto node = std::make_shared<SourceNode>(SourceNode{nullptr, source.get()});
  node->open = [&self = *node, source = std::move(source), function = std::move(function)](Job& job) {
    return mapped_or_stored(job, self, function);
  };
  return node;
}

Sequence filter(Sequence source, Mapping predicate) {
  const SourceNode* const pointwise_source = source.get();
  auto open = [source = std::move(source), predicate = std::move(predicate)](Job& job) {
    Flow flow = source->open(job);
    flow.masked = true;
    return transformed(std::move(flow), [&predicate](const Point& point, ExprSpan) {
      const Expr keeps = trace::condition_of(replay_pure(point.value, [&] { return predicate(point.value); }));
      return Point{point.value, fold::both_masks(point.mask, keeps)};
    });
  };
  return std::make_shared<const SourceNode>(SourceNode{std::move(open), pointwise_source});
}

Sequence flat_map(Sequence source, Expansion function) {
  return make_source([source = std::move(source), function = std::move(function)](Job& job) {
    Flow outer = source->open(job);
    const InnerSources inner(job, function);
    bool masked = false;
    const std::optional<std::int64_t> width = common_length(outer, inner, masked);
    return width ? joined_evenly(std::move(outer), inner, *width, masked) : joined_raggedly(job, outer, inner, masked);
  });
}

Sequence take(Sequence source, const Value& count) {
  return make_source([source = std::move(source), count = as_count(count, "take")](Job& job) {
    const Flow flow = source->open(job);
    return window(flow, 0, points_holding(job, flow, count));
  });
}

Sequence drop(Sequence source, const Value& count) {
  return make_source([source = std::move(source), count = as_count(count, "drop")](Job& job) {
    const Flow flow = source->open(job);
    const Value dropped = points_holding(job, flow, count);
    return window(flow, dropped, length(flow) - dropped);
  });
}

Sequence take_while(Sequence source, Mapping predicate) {
  return make_source([source = std::move(source), predicate = std::move(predicate)](Job& job) {
    const Flow flow = source->open(job);
    return window(flow, 0, first_element(job, keep_where(mapped(flow, predicate), false)));
  });
}

Sequence drop_while(Sequence source, Mapping predicate) {
  return make_source([source = std::move(source), predicate = std::move(predicate)](Job& job) {
    const Flow flow = source->open(job);
    const Value dropped = first_element(job, keep_where(mapped(flow, predicate), false));
    return window(flow, dropped, length(flow) - dropped);
  });
}

Sequence stride(Sequence source, std::int64_t step) {
  return map(windows(std::move(source), 1, step), [](const Value& single) { return single[0]; });
}

Sequence windows(Sequence source, std::int64_t width, std::int64_t step) {
  if (step < 1) fail(ErrorKind::shape, "a step must be 1 or more, not {}", step);
  if (width < 1) fail(ErrorKind::shape, "a window needs 1 element or more, not {}", width);
  if (width > widest_window) {
    fail(ErrorKind::limit,
         "a window has {} elements, and the limit is {}; fold a range of subscripts in a body instead", width,
         widest_window);
  }
  return make_source([source = std::move(source), width, step](Job& job) {
    const Flow flow = fold::dense(job, source->open(job));
    const Value starts = max(length(flow) - (width - 1), 0);
    const auto at = [flow, width, step](ExprSpan given) {
      const Expr start = graph().mul(given[0], graph().integer(step));
      std::vector<Value> parts;
      for (std::int64_t k = 0; k < width; ++k)
        parts.push_back(flow.at_position(graph().add(start, graph().integer(k))).value);
      return Point{make_tuple_value(parts)};
    };
    return Flow{{step == 1 ? starts : fld(starts - 1, step) + 1}, at};
  });
}

Sequence dedupe(Sequence source) {
  return make_source([source = std::move(source)](Job& job) {
    const Flow flow = fold::dense(job, source->open(job));
    const auto at = [flow](ExprSpan position) {
      const Value element = flow.at(position).value;
      return Point{element, fold::differs_from_neighbour(flow, position[0], -1, element)};
    };
    return Flow{{length(flow)}, at, true};
  });
}

}  // namespace ricci::detail::pipeline
