#include "schedule/sort_entries.hpp"

#include <algorithm>
#include <bit>

namespace ricci::schedule {
namespace {

// A key that is never negative, such as a row's number, takes only the bytes that its range needs.
int bits_of_key(ir::Expr key) {
  if (is_float(key->type) || key->range.low < 0) return 8 * static_cast<int>(size_of(key->type));
  return std::max((static_cast<int>(std::bit_width(static_cast<std::uint64_t>(key->range.high))) + 7) / 8 * 8, 8);
}

// Moves bits up, or down if `distance` is negative, and converts.
ir::Expr shifted_bits(ir::Graph& graph, ir::Expr value, int distance, ir::Type type) {
  if (distance > 0) return graph.prim(ir::Prim::shl, {graph.cast(value, type), graph.integer(distance, type)});
  return graph.cast(distance == 0 ? value : graph.prim(ir::Prim::shr, {value, graph.integer(-distance, value->type)}),
                    type);
}

ir::Type unsigned_for(int bits) { return bits > 32 ? ir::Type::uint64 : ir::Type::uint32; }

}  // namespace

SortEntries::SortEntries(ir::Graph& graph, const ir::Kernel& kernel, Format format)
    : graph_(graph), kernel_(kernel), format_(format), length_(ir::volume(folded_extents(kernel))) {
  const ir::ExprSpan keys = sink_term(kernel);
  for (const ir::Expr key : keys) {
    keys_.push_back({key_bits_, bits_of_key(key)});
    key_bits_ += keys_.back().bits;
  }
  bool needs_position = assigns_by_position(kernel);
  if (!needs_position && assigns_keys(kernel) && std::ranges::any_of(keys, ir::is_float, &ir::Node::type)) {
    const ir::Type type = keys[0]->type;
    tags_zeros_ = keys.size() == 1 && static_cast<ir::Bits>(length_) <= ir::zero_codes(type) / 2;
    if (keys.size() == 1 && !tags_zeros_ && format.sorter_keeps_zeros) untagged_zero_ = ir::zero_code(type);
    needs_position = !tags_zeros_ && !untagged_zero_;
  }
  if (needs_position) position_bits_ = key_bits_ % 32 != 0 && length_ <= 1 << 16 ? 16 : length_ >> 32 == 0 ? 32 : 64;
  if (bits() <= 32) format_.word = ir::Type::uint32;
}

std::vector<ir::Type> SortEntries::word_types() const {
  std::vector<ir::Type> types(static_cast<std::size_t>((bits() + word_bits() - 1) / word_bits()), format_.word);
  return types;
}

void SortEntries::insert(ir::Exprs& words, Field field, ir::Expr value) const {
  const int end = field.first_bit + field.bits;
  for (int word = field.first_bit / word_bits(); word * word_bits() < end; ++word) {
    const ir::Expr part = shifted_bits(graph_, value, (word + 1) * word_bits() - end, format_.word);
    ir::Expr& whole = words[static_cast<std::size_t>(word)];
    whole = whole != nullptr ? graph_.either(whole, part) : part;
  }
}

ir::Expr SortEntries::extract(ir::ExprSpan words, Field field, ir::Type type) const {
  const int end = field.first_bit + field.bits;
  ir::Expr value = nullptr;
  for (int word = field.first_bit / word_bits(); word * word_bits() < end; ++word) {
    const ir::Expr part =
        shifted_bits(graph_, words[static_cast<std::size_t>(word)], end - (word + 1) * word_bits(), type);
    value = value != nullptr ? graph_.either(value, part) : part;
  }
  return field.bits == 8 * size_of(type) ? value
                                         : graph_.both(value, graph_.constant(type, (ir::Bits{1} << field.bits) - 1));
}

ir::Expr SortEntries::key_code(ir::Expr key, Field field) const {
  if (!is_float(key->type))
    return key->range.low < 0 ? ir::key_code(graph_, key) : graph_.cast(key, unsigned_for(field.bits));
  if (!tags_zeros_ && !untagged_zero_) return ir::key_code(graph_, key);
  const ir::Type type = unsigned_for(field.bits);
  const ir::Expr sign = shifted_bits(graph_, graph_.bitcast(key, type), 1 - field.bits, type);
  if (untagged_zero_) return ir::key_code(graph_, key, sign);
  const ir::Expr position = graph_.cast(position_in_row(graph_, kernel_), type);
  return ir::key_code(graph_, key, graph_.add(graph_.add(position, position), sign));
}

ir::Expr SortEntries::key_from(ir::Expr code, ir::Expr key) const {
  const bool is_plain = !is_float(key->type) && key->range.low >= 0;
  return is_plain ? graph_.cast(code, key->type) : key_from_code(graph_, code, key->type);
}

ir::Exprs SortEntries::encode() const {
  ir::Exprs words(word_types().size());
  for (std::size_t k = 0; k < keys_.size(); ++k) insert(words, keys_[k], key_code(sink_term(kernel_)[k], keys_[k]));
  if (position_bits_ != 0)
    insert(words, {key_bits_, position_bits_},
           graph_.cast(position_in_row(graph_, kernel_), unsigned_for(position_bits_)));
  for (ir::Expr& word : words) word = format_.reversed ? graph_.negation(word) : word;
  return words;
}

ir::Ranked SortEntries::decode(ir::ExprSpan entry) const {
  ir::Exprs words(entry.begin(), entry.end());
  for (ir::Expr& word : words) word = format_.reversed ? graph_.negation(word) : word;
  ir::Ranked point;
  for (std::size_t k = 0; k < keys_.size(); ++k)
    point.keys.push_back(key_from(extract(words, keys_[k], unsigned_for(keys_[k].bits)), sink_term(kernel_)[k]));
  if (position_bits_ == 0) return point;

  point.position =
      known_below(graph_, extract(words, {key_bits_, position_bits_}, unsigned_for(position_bits_)), length_);
  // The code of a zero has lost its sign, which the point itself still has.
  const ir::Exprs own = keys_at(graph_, kernel_, point.position);
  for (std::size_t k = 0; k < own.size(); ++k) {
    if (!is_float(own[k]->type)) continue;
    const ir::Expr zero = graph_.real(0, own[k]->type);
    point.keys[k] =
        graph_.if_(graph_.eq(point.keys[k], zero), graph_.prim(ir::Prim::copysign, {zero, own[k]}), point.keys[k]);
  }
  return point;
}

}  // namespace ricci::schedule
