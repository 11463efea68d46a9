// A point of a Sort as a few unsigned words, which compare as the points rank. Points whose entries are equal would
// make the same assignments, so a sort of entries need not be stable.
//
// From the most significant bit down, an entry holds each key's code, and then the point's position if that is needed.
// A lone float key needs none to keep 0 and -0 in order: a zero's code holds its position.
#pragma once

#include <optional>

#include "ir/order.hpp"

namespace ricci::schedule {

/// The back ends sort entries up to this size. A pass turns any wider Sort into a merge sort.
inline constexpr int most_entry_bits = 256;

class SortEntries {
 public:
  struct Format {
    /// uint32 or uint64. An entry of 32 bits is one uint32 either way.
    ir::Type word = ir::Type::uint32;
    /// Entries descend as ranks ascend.
    bool reversed = false;
    /// In a row that is too long for zeros to hold their positions, the sorter will keep 0 and -0 in order itself.
    bool sorter_keeps_zeros = false;
  };

  /// For a Sort with no comparator. It refers to `kernel`.
  SortEntries(ir::Graph& graph, const ir::Kernel& kernel, Format format);

  /// The entry of the point at the kernel's indices, the most significant word first.
  ir::Exprs encode() const;
  ir::Ranked decode(ir::ExprSpan words) const;

  std::vector<ir::Type> word_types() const;
  int bits() const { return key_bits_ + position_bits_; }
  /// A multiple of 8. Entries that are equal in these bits come in order already.
  int key_bits() const { return key_bits_; }
  /// If set, this entry is 0 and the next is -0. The sorter must treat them as equal, and keep their order.
  std::optional<ir::Bits> untagged_zero() const { return untagged_zero_; }

 private:
  struct Field {
    int first_bit, bits;  // counted from the top of the entry
  };

  int word_bits() const { return 8 * static_cast<int>(size_of(format_.word)); }
  void insert(ir::Exprs& words, Field field, ir::Expr value) const;
  ir::Expr extract(ir::ExprSpan words, Field field, ir::Type type) const;
  ir::Expr key_code(ir::Expr key, Field field) const;
  ir::Expr key_from(ir::Expr code, ir::Expr key) const;

  ir::Graph& graph_;
  const ir::Kernel& kernel_;
  Format format_;
  std::int64_t length_;
  std::vector<Field> keys_;
  int key_bits_ = 0, position_bits_ = 0;
  bool tags_zeros_ = false;
  std::optional<ir::Bits> untagged_zero_;
};

}  // namespace ricci::schedule
