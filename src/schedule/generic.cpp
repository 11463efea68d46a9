#include "schedule/generic.hpp"

#include <algorithm>
#include <unordered_map>

#include "ir/linear_steps.hpp"
#include "ir/rewrite.hpp"
#include "schedule/patterns/bins.hpp"

namespace ricci::schedule {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Op;
using Source = Generic::Argument::Source;

// Copies nodes as they are, with no simplification, since what was proved with the sizes must not be forgotten.
class Generaliser {
 public:
  Generaliser(Generic& generic, std::int64_t largest) : generic_(generic), graph_(*generic.graph), largest_(largest) {}

  Expr copy(Expr node, ir::ExprSpan operands) {
    ir::Node copy = *node;
    copy.operands = operands;
    switch (node->op) {
      case Op::constant: return node->incidental ? number(node->type, node->bits) : graph_.intern(copy);
      case Op::argument: return argument({Source::scalar, node->type, node->position});
      case Op::step: return argument({Source::step, node->type, node->position});
      case Op::index:
      case Op::check: copy.bits = node->integer() > largest_ ? 0 : node->bits; break;
      case Op::load:
      case Op::store:
      case Op::atomic: copy.buffer = pointer(*node->buffer, node->op != Op::load); break;
      default: break;
    }
    return graph_.intern(copy);
  }

  Expr size(std::int64_t value) { return number(ir::Type::int64, static_cast<ir::Bits>(value)); }

  const ir::Buffer* pointer(const ir::Buffer& buffer, bool written) {
    auto& pointers = generic_.pointers;
    auto found = std::find_if(pointers.begin(), pointers.end(), [&](const Generic::Pointer& known) {
      return known.slot == buffer.slot && known.byte_offset == buffer.byte_offset && known.type == buffer.type;
    });
    if (found == pointers.end()) found = pointers.insert(found, {buffer.slot, buffer.byte_offset, buffer.type, false});
    found->written = found->written || written;
    return graph_.buffer({static_cast<std::uint32_t>(found - pointers.begin()), buffer.type, 0, {}, {}});
  }

 private:
  Expr number(ir::Type type, ir::Bits bits) {
    const Expr constant = graph_.constant(type, bits);
    const bool small = !is_float(type) && constant->range.within(-largest_, largest_);
    return small ? constant : argument({Source::fixed, type, bits});
  }

  Expr argument(const Generic::Argument& wanted) {
    Expr& known = arguments_[Digest().mix(wanted.source).mix(wanted.type).mix(wanted.value)];
    if (known == nullptr) {
      known = graph_.argument(wanted.type, generic_.arguments.size());
      generic_.arguments.push_back(wanted);
    }
    return known;
  }

  Generic& generic_;
  ir::Graph& graph_;
  std::int64_t largest_;
  std::unordered_map<Digest, Expr, Digest::Hash> arguments_;
};

Digest key_of(const Generic& generic) {
  Digest key = digest(generic.kernel);
  for (const Exprs* list : {&generic.extents, &generic.bin_offsets, &generic.target_strides}) {
    for (const Expr value : *list) key.mix(value->digest);
  }
  if (generic.bins != nullptr) key.mix(generic.bins->digest);
  for (const Generic::Pointer& pointer : generic.pointers) key.mix(pointer.type).mix(pointer.written);
  for (const Generic::Argument& argument : generic.arguments) key.mix(argument.type);
  return key.mix(generic.pointers.size());
}

}  // namespace

void Generic::pack(std::byte* const* slots, const ir::Bits* scalars, const std::int64_t* step,
                   std::uint64_t* out) const {
  for (const Pointer& pointer : pointers)
    *out++ = reinterpret_cast<std::uintptr_t>(slots[pointer.slot] + pointer.byte_offset);
  for (const auto& [source, type, value] : arguments) {
    *out++ = source == Source::fixed    ? value
             : source == Source::scalar ? scalars[value]
                                        : static_cast<ir::Bits>(step[value]);
  }
}

std::int64_t worthwhile_constant(const ir::Kernel& nest_kernel) {
  // Enough for a few rows and for the stride of a complex part, and less than any number of steps that is scanned.
  if (ir::scans_steps(nest_kernel)) return 4;
  constexpr double much_work = 1 << 15;
  double inner_trips = 1;
  for (const auto& [node, count] : ir::evaluation_counts(roots(nest_kernel)))
    inner_trips = std::max(inner_trips, count);
  if (static_cast<double>(ir::volume(nest_kernel.domain)) * inner_trips < much_work) return 1;
  return nest_kernel.domain.size() > 1 || inner_trips > 1 ? 64 : 8;
}

Generic generalise(const ir::Kernel& nest_kernel, std::int64_t largest_constant) {
  Generic generic;
  generic.graph = std::make_shared<ir::Graph>();
  ir::Kernel& kernel = generic.kernel = nest_kernel;
  Generaliser generaliser(generic, largest_constant);
  const auto copy = [&](Expr node, ir::ExprSpan operands) { return generaliser.copy(node, operands); };

  ir::Graph scratch;
  match(
      kernel, [](ir::OneOf<ir::Write, ir::Reduce, ir::Scan, ir::Sort> auto&) {},
      [&](ir::Scatter& scatter) {
        scatter.subscripts = rewrite(scratch, scatter.subscripts, [](Expr, ir::ExprSpan) { return Expr{}; });
        const Bins bins = bins_of(scatter);
        scatter.subscripts = {build(scratch, bins.number)};
        generic.bins = generaliser.size(bins.count);
        for (const ir::Buffer* target : scatter.targets)
          generic.bin_offsets.push_back(bin_offset(scratch, *target, scratch.parameter(0, 0, ir::Type::int64)));
        generic.bin_offsets = rewrite(*generic.graph, generic.bin_offsets, copy);
      },
      [&](ir::Select& select) {
        for (const ir::Buffer* target : select.targets)
          generic.target_strides.push_back(generaliser.size(target->strides[0]));
      });
  rewrite(*generic.graph, kernel, copy);
  for (const ir::Buffer** target : targets(kernel)) *target = generaliser.pointer(**target, true);
  for (std::int64_t& extent : kernel.domain) {
    generic.extents.push_back(generaliser.size(extent));
    if (!generic.extents.back()->is_constant()) extent = -1;
  }
  generic.key = key_of(generic);
  return generic;
}

}  // namespace ricci::schedule
