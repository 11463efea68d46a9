#include "frontend/trace/host_state.hpp"

#include <algorithm>
#include <cstring>

namespace ricci::trace {
namespace {

using Address = std::uintptr_t;

Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }

/// Values that lie side by side on the heap. They are a vector's if the frames point to both of their ends.
struct ValueRow {
  Address begin, end;
  bool has_begin = false, has_end = false;

  /// A vector also points to the end of its spare room.
  bool is_meant_by(Address word) const {
    return word >= begin && (word <= end || (word - end <= end - begin && (word - end) % sizeof(Value) == 0));
  }
};

std::vector<ValueRow> rows_of(std::vector<Address> addresses) {
  std::ranges::sort(addresses);
  std::vector<ValueRow> rows;
  for (const Address address : addresses) {
    if (rows.empty() || rows.back().end != address) rows.push_back({address, address});
    rows.back().end += sizeof(Value);
  }
  return rows;
}

// The gaps between variables are read too.
[[gnu::no_sanitize_address]] void copy_words(const volatile Address* from, Address* to, std::size_t count) {
  for (std::size_t k = 0; k < count; ++k) to[k] = from[k];
}

}  // namespace

std::optional<Digest> digest_frames(const void* bottom, const void* top, std::span<Value* const> values,
                                    std::span<const Value* const> dead) {
  const Address low = address_of(bottom), high = address_of(top);
  std::vector<Address> words((high - low) / sizeof(Address)), elsewhere;
  copy_words(static_cast<const Address*>(bottom), words.data(), words.size());
  for (const Value* const value : values) {
    if (const Address address = address_of(value); address >= low && address < high) {
      std::fill_n(&words[(address - low) / sizeof(Address)], sizeof(Value) / sizeof(Address), 0);
    } else {
      elsewhere.push_back(address);
    }
  }
  std::vector<ValueRow> rows = rows_of(std::move(elsewhere));
  Digest digest;
  for (const Address word : words) {
    // The last, since one row's spare room may be mistaken for the next.
    const auto row =
        std::find_if(rows.rbegin(), rows.rend(), [&](const ValueRow& one) { return one.is_meant_by(word); });
    if (row != rows.rend()) {
      row->has_begin = row->has_begin || word == row->begin;
      row->has_end = row->has_end || word == row->end;
      const auto first = std::ranges::find(values, row->begin, address_of);
      digest.mix(first - values.begin()).mix(word - row->begin);
      continue;
    }
    // Unoptimised code leaves the address of each temporary in a slot of its own.
    const bool is_stale = word >= low && word < high && std::ranges::binary_search(dead, word, {}, address_of) &&
                          std::ranges::find(values, word, address_of) == values.end();
    digest.mix(is_stale ? 0 : word);
  }
  const auto is_vector = [](const ValueRow& row) { return row.has_begin && row.has_end; };
  return std::ranges::all_of(rows, is_vector) ? std::optional(digest) : std::nullopt;
}

[[gnu::noinline, gnu::no_sanitize_address]] void clear_stack_below() {
  std::byte below[16384];
  explicit_bzero(below, sizeof below);
}

std::vector<std::unique_ptr<std::byte[]>> take_free_blocks() {
  // An allocator keeps a few free blocks of each small size, and cuts the others from larger ones.
  constexpr std::size_t small = 1040, large = 1 << 16, of_each_size = 8;
  std::vector<std::unique_ptr<std::byte[]>> blocks;
  blocks.reserve(small);
  for (std::size_t size = 8; size < large; size += size < small ? 16 : size / 4) {
    for (std::size_t k = 0; k < of_each_size; ++k) blocks.push_back(std::make_unique_for_overwrite<std::byte[]>(size));
  }
  return blocks;
}

HostStates::State& HostStates::meet(const Digest& key, std::array<bool, 2> ways, const std::vector<bool>* route) {
  const auto [entry, is_new] = states_.try_emplace(key, State{ways});
  State& state = entry->second;
  if (is_new) untried_ += static_cast<std::size_t>(std::ranges::count(ways, true));
  if (route != nullptr && !state.route) {
    state.route = *route;
    pending_.push_back(&state);
  }
  return state;
}

void HostStates::note_tried(State& state, bool answer) {
  if (std::exchange(state.is_untried[answer ? 1 : 0], false)) --untried_;
}

const std::vector<bool>* HostStates::next_route() {
  for (; !pending_.empty(); pending_.pop_front()) {
    const State& state = *pending_.front();
    if (state.route && (state.is_untried[0] || state.is_untried[1])) return &*state.route;
  }
  return nullptr;
}

}  // namespace ricci::trace
