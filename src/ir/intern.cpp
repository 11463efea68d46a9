// How a Graph stores its nodes: one copy of each, in an arena, with what can be derived about it.
#include <algorithm>
#include <atomic>
#include <map>
#include <memory_resource>
#include <utility>

#include "base/fail.hpp"
#include "ir/callee.hpp"
#include "ir/graph.hpp"
#include "ir/range.hpp"

namespace ricci::ir {
namespace {

Digest structure_of(const Node& node) {
  const auto field = [](auto value, int shift) { return static_cast<std::uint64_t>(value) << shift; };
  Digest digest;
  digest.mix(field(node.op, 0) | field(node.type, 5) | field(node.prim, 9) | field(node.level, 15) |
             field(node.traits.reducer, 23) | field(node.traits.commutative, 27) | field(node.traits.exact, 28) |
             field(node.incidental, 29) | field(node.proven, 30) | field(node.traits.stabilised, 31) |
             field(node.position, 32));
  digest.mix(node.bits);
  if (node.buffer != nullptr) digest.mix(ir::digest(*node.buffer));
  if (node.callee != nullptr) digest.mix(node.callee->digest());
  if (!node.name.empty()) digest.mix(node.name);
  for (const Expr operand : node.operands) digest.mix(operand->digest);
  return digest;
}

bool harmless(const Node& node) {
  switch (node.op) {
    case Op::load: return node.proven;
    case Op::call: return node.callee->speculatable();
    case Op::store:
    case Op::atomic:
    case Op::check:
    case Op::print:
    case Op::while_: return false;
    default: return true;
  }
}

void derive_facts(Node& node) {
  node.speculatable = harmless(node);
  node.contents = 1U << static_cast<unsigned>(node.op);
  const bool bound_leaf = node.op == Op::index || node.op == Op::parameter;
  node.free_levels = bound_leaf ? std::uint64_t{1} << node.level : 0;
  node.axes = node.op == Op::index && node.level == 0 ? std::uint64_t{1} << node.position : 0;
  for (std::size_t k = 0; k < node.operands.size(); ++k) {
    const Expr operand = node.operands[k];
    node.speculatable = node.speculatable && operand->speculatable;
    node.contents |= operand->contents;
    node.free_levels |= operand->free_levels & ~(std::uint64_t{node.binds(k)} << node.level);
    node.axes |= operand->axes;
  }
  node.range = derive_range(node);
}

}  // namespace

struct Graph::Tables {
  // A block this large makes malloc tidy its small ones, so the last that was freed is kept for the next trace.
  static inline std::atomic<void*> spare{nullptr};
  static void* operator new(std::size_t size) {
    void* const kept = spare.exchange(nullptr);
    return kept != nullptr ? kept : ::operator new(size);
  }
  static void operator delete(void* block) { ::operator delete(spare.exchange(block)); }

  // A small trace fits here.
  alignas(Node) std::byte first_block[12288];
  std::pmr::monotonic_buffer_resource arena{first_block, sizeof first_block};
  std::span<Expr> slots = empty_slots(128);  // open addressing; a power of two, at most half full
  std::uint32_t count = 0;
  std::pmr::map<std::pair<std::uint64_t, std::uint64_t>, Buffer> buffers{&arena};  // by digest
  std::pmr::vector<std::shared_ptr<const Callee>> callees{&arena};

  template <class T>
  std::span<T> allocate(std::size_t size) {
    return {static_cast<T*>(arena.allocate(size * sizeof(T), alignof(T))), size};
  }

  template <class T>
  std::span<const T> keep(std::span<const T> items) {
    if (items.empty()) return {};
    const std::span<T> kept = allocate<T>(items.size());
    std::copy(items.begin(), items.end(), kept.begin());
    return kept;
  }

  std::span<Expr> empty_slots(std::size_t size) {
    const std::span<Expr> fresh = allocate<Expr>(size);
    std::fill(fresh.begin(), fresh.end(), nullptr);
    return fresh;
  }

  Expr& slot_for(const Digest& digest) {
    std::size_t at = digest.low & (slots.size() - 1);
    while (slots[at] != nullptr && slots[at]->digest != digest) at = (at + 1) & (slots.size() - 1);
    return slots[at];
  }

  void grow() {
    for (const Expr node : std::exchange(slots, empty_slots(4 * slots.size()))) {
      if (node != nullptr) slot_for(node->digest) = node;
    }
  }

  std::span<const Type> parts_of(const Node& node) {
    if (node.type != Type::tuple) return {};
    if (node.op == Op::call) return keep(node.callee->results());
    if (node.op != Op::tuple) return node.operands[node.op == Op::while_ ? 0 : 1]->parts;
    const std::span<Type> types = allocate<Type>(node.operands.size());
    std::transform(node.operands.begin(), node.operands.end(), types.begin(), [](Expr part) { return part->type; });
    return types;
  }
};

Graph::Graph() : tables_(new Tables) {}  // make_unique would zero the first block
Graph::~Graph() = default;

std::size_t Graph::node_count() const { return tables_->count; }

Digest digest(const Buffer& buffer) {
  return Digest()
      .mix(buffer.slot)
      .mix(buffer.type)
      .mix(buffer.byte_offset)
      .mix_all(buffer.shape)
      .mix_all(buffer.strides);
}

const Buffer* Graph::buffer(const Buffer& buffer) {
  const auto [low, high] = digest(buffer);
  return &tables_->buffers.try_emplace({low, high}, buffer).first->second;
}

Expr Graph::intern(const Node& node) {
  Tables& tables = *tables_;
  const Digest digest = structure_of(node);
  Expr& slot = tables.slot_for(digest);
  if (slot != nullptr) return slot;

  if (node.level > max_level) fail(ErrorKind::limit, "loops nest {} deep; the limit is {}", node.level, max_level);
  if (node.op == Op::index && node.position >= 64) {
    fail(ErrorKind::limit, "a loop has {} indices; the limit is 64", node.position + 1);
  }
  Node* const made = new (tables.allocate<Node>(1).data()) Node(node);
  made->id = tables.count++;
  made->digest = digest;
  made->operands = tables.keep(node.operands);
  made->name = {tables.keep(std::span(node.name)).data(), node.name.size()};
  made->parts = tables.parts_of(node);
  if (node.buffer != nullptr) made->buffer = buffer(*node.buffer);
  if (node.callee != nullptr) tables.callees.push_back(node.callee->shared_from_this());
  derive_facts(*made);
  slot = made;
  if (std::size_t{2} * tables.count > tables.slots.size()) tables.grow();
  return made;
}

}  // namespace ricci::ir
