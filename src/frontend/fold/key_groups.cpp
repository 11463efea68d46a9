// Groups by any key: unique and group_by. Keys become unsigned codes, in which all NaNs are equal and so are both
// zeros. A hash table then numbers the groups, or else a sort brings each one's elements together.
#include <algorithm>

#include <ricci/record.hpp>

#include "frontend/fold/order.hpp"
#include "frontend/fold/outputs.hpp"
#include "frontend/fold/subarray.hpp"
#include "frontend/trace/keys.hpp"
#include "ir/order.hpp"

namespace ricci::fold {
namespace {

class KeyCodes {
 public:
  KeyCodes(const Flow& keys, std::string_view name) {
    ir::Program scratch;
    const trace::Context context(scratch);
    const Value key = keys.at(graph().indices(0, domain_of(keys))).value;
    type_ = trace::strengthen(trace::type_of(key));
    require_numbers(type_);
    for (const ir::Expr node : trace::keys_of(key, type_, name)) parts_.push_back(node->type);
    is_packed_ = parts_.size() == 2 && size_of(parts_[0]) <= 4 && size_of(parts_[1]) <= 4;
  }

  /// If not, a code is a tuple.
  bool is_one_number() const { return parts_.size() == 1 || is_packed_; }

  Value code(const Value& key) const {
    std::vector<Value> codes;
    for (const ir::Expr node : trace::flatten(key, type_)) codes.push_back(trace::wrap(key_code(graph(), node)));
    if (is_packed_) return cast(codes[0], uint64) << 32 | cast(codes[1], uint64);
    return codes.size() == 1 ? codes[0] : detail::make_tuple_value(codes);
  }

  Flow codes(const Flow& keys) const {
    return transformed(keys, [this](const Point& point, ir::ExprSpan) { return Point{code(point.value), point.mask}; });
  }

  Value key(const Value& code) const {
    ir::Exprs nodes = trace::flatten(is_packed_ ? make_pair(cast(code >> 32, uint32), cast(code, uint32)) : code);
    for (std::size_t k = 0; k < nodes.size(); ++k) nodes[k] = key_from_code(graph(), nodes[k], parts_[k]);
    return trace::wrap(type_, nodes);
  }

  Array keys(Job& job, const Array& codes) const {
    return collect(job, transformed(stored_flow(job, codes),
                                    [this](const Point& point, ir::ExprSpan) { return Point{key(point.value)}; }));
  }

 private:
  trace::ValueType type_;
  std::vector<ir::Type> parts_;
  bool is_packed_ = false;
};

Flow part_of_pairs(const Flow& pairs, std::size_t part) {
  return transformed(pairs, [part](const Point& point, ir::ExprSpan) {
    return Point{detail::parts_of(point.value, 2)[part], point.mask};
  });
}

// Its tuples come back as tuples, where `stored_flow` gives records.
Flow stored_codes(Job& job, const Array& codes) {
  return transformed(stored_flow(job, codes), [](const Point& point, ir::ExprSpan) {
    return trace::is_number(point.value) ? point : Point{detail::make_tuple_value(trace::parts(point.value))};
  });
}

Array pair_of_arrays(const Array& first, const Array& second) { return from_fields({{"0", first}, {"1", second}}); }

std::optional<KeyTable> table_of(Job& job, const KeyCodes& coding, const Flow& keys) {
  return coding.is_one_number() ? make_key_table(job, coding.codes(keys)) : std::nullopt;
}

Flow groups_of(const KeyTable& table, const KeyCodes& coding, const Flow& keys) {
  return transformed(keys, [&](const Point& point, ir::ExprSpan) {
    return Point{trace::wrap(table.find(trace::flatten(coding.code(point.value))[0])), point.mask};
  });
}

// Lets a program's results be read by the next, even while the fold is only being explained.
template <class Make>
Array intermediate(Job& job, Make make) {
  const trace::Setting reading(job.reads_values, true);
  return make();
}

// A large table and its bins would push each other out of the cache, so then the search has a pass of its own.
Flow bins_of(Job& job, const KeyTable& table, const KeyCodes& coding, const Flow& keys) {
  Flow groups = groups_of(table, coding, keys);
  if (!table.is_large || table.keys.size() >> 31 != 0) return groups;
  const Flow narrow =
      transformed(groups, [](const Point& point, ir::ExprSpan) { return Point{cast(point.value, int32), point.mask}; });
  const Array stored = intermediate(job, [&] { return collect(job, narrow); });
  return stored_flow(job, stored.reshape({stored.size()}));
}

Flow sorted_codes(Job& job, const KeyCodes& coding, const Flow& keys) {
  return stored_codes(job, intermediate(job, [&] { return sort(job, coding.codes(keys), {}); }));
}

Array first_of_each_run(Job& job, const KeyCodes& coding, const Flow& codes) {
  Flow firsts = transformed(codes, [&](const Point& point, ir::ExprSpan at) {
    return Point{coding.key(point.value), differs_from_neighbour(codes, at[0], -1, point.value)};
  });
  firsts.masked = true;
  return collect(job, firsts);
}

// For the pairs (code, total) of a sort and a segmented reduction.
Array with_keys(Job& job, const KeyCodes& coding, const Array& totals) {
  return pair_of_arrays(coding.keys(job, totals.field("0")), totals.field("1"));
}

}  // namespace

Array unique(Job& job, const Flow& flow) {
  const KeyCodes coding(flow, "unique");
  if (const std::optional<KeyTable> table = table_of(job, coding, flow)) return coding.keys(job, table->keys);
  return first_of_each_run(job, coding, sorted_codes(job, coding, flow));
}

Array unique_counts(Job& job, const Flow& flow) {
  const KeyCodes coding(flow, "unique_counts");
  if (const std::optional<KeyTable> table = table_of(job, coding, flow)) {
    return pair_of_arrays(coding.keys(job, table->keys),
                          histogram(job, bins_of(job, *table, coding, flow), table->keys.size()));
  }
  const Flow ones = transformed(sorted_codes(job, coding, flow),
                                [](const Point& point, ir::ExprSpan) { return Point{make_pair(point.value, 1)}; });
  return with_keys(job, coding, intermediate(job, [&] { return reduce_by_key(job, ones, {"sum"}, {}); }));
}

std::pair<Array, Array> unique_inverse(Job& job, const Flow& source) {
  const Flow flow = dense(job, source);
  const KeyCodes coding(flow, "unique_inverse");
  if (const std::optional<KeyTable> table = table_of(job, coding, flow)) {
    return {coding.keys(job, table->keys), collect(job, groups_of(*table, coding, flow))};
  }
  const Array sorted = intermediate(job, [&] { return sort_with_positions(job, coding.codes(flow)); });
  const Flow codes = stored_codes(job, sorted.field("0")), places = stored_flow(job, sorted.field("1"));
  const Shape domain = domain_of(codes);
  ir::Program program;
  Outputs inverse;
  {
    const trace::Context context(program);
    const ir::Expr rank = graph().index(0, 0, domain[0]);
    const ir::Expr ends_run =
        graph().cast(differs_from_neighbour(codes, rank, 1, codes.at_position(rank).value), ir::Type::int64);
    const ir::Exprs place{known_below(graph(), index_node(places.at_position(rank).value), domain[0])};
    inverse = Outputs(trace::number_type(int64), domain);
    program.kernels.push_back(
        {domain, ir::Scan{1,
                          ir::primitive_monoid(graph(), ir::Prim::add, {&ends_run->type, 1}, 1),
                          {ends_run},
                          inverse.assignments(place, trace::wrap(graph().parameter(0, 0, ir::Type::int64)))}});
  }
  return {first_of_each_run(job, coding, codes),
          inverse.assemble_as(job.run(std::move(program)), shape_of(flow), flow.origin)};
}

Array group_by_key(Job& job, const Flow& source, const Reducer& reducer, const Init& init) {
  const Flow pairs = dense(job, source), keys = part_of_pairs(pairs, 0), values = part_of_pairs(pairs, 1);
  const KeyCodes coding(keys, "group_by");
  if (const std::optional<KeyTable> table = table_of(job, coding, keys)) {
    const Flow bins = bins_of(job, *table, coding, keys);
    const Flow numbered = transformed(values, [&](const Point& point, ir::ExprSpan at) {
      const Point bin = table->is_large ? bins.at_position(row_major_position(values.extents, at)) : bins.at(at);
      return Point{make_pair(bin.value, point.value)};
    });
    return pair_of_arrays(coding.keys(job, table->keys), group_by(job, numbered, table->keys.size(), reducer, init));
  }
  const Array sorted = intermediate(job, [&] { return sort_with_positions(job, coding.codes(keys)); });
  const Flow places = stored_flow(job, sorted.field("1"));
  const auto place_of = [&](ir::Expr rank) {
    return known_below(graph(), index_node(places.at_position(rank).value), sorted.size());
  };
  const Flow in_order = transformed(stored_codes(job, sorted.field("0")), [&](const Point& point, ir::ExprSpan at) {
    return Point{make_pair(point.value, values.at_position(place_of(at[0])).value)};
  });
  return with_keys(job, coding,
                   intermediate(job, [&] { return reduce_by_key(job, in_order, reducer, init, place_of); }));
}

}  // namespace ricci::fold
