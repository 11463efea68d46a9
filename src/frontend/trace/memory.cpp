#include "frontend/trace/memory.hpp"

#include <algorithm>

#include "array/access.hpp"
#include "base/fail.hpp"
#include "frontend/trace/numbers.hpp"
#include "frontend/trace/quotients.hpp"
#include "frontend/trace/unsigned.hpp"

namespace ricci::trace {
namespace {

using ir::Expr;

// A field's axes beyond those subscripted so far are a fixed array.
Value load_below(const Array& array, ir::Exprs& subscripts, SlotOf slot_of) {
  std::vector<Value> loaded;
  if (subscripts.size() < array.rank()) {
    const std::int64_t extent = array.shape()[subscripts.size()];
    for (std::int64_t k = 0; k < extent; ++k) {
      subscripts.push_back(Context::current().graph.integer(k));
      loaded.push_back(load_below(array, subscripts, slot_of));
      subscripts.pop_back();
    }
    return make_compound(Form::array, loaded);
  }
  if (array.dtype() != DType::record) return load(slot_of(array), subscripts);
  const detail::RecordFields& fields = *detail::ArrayAccess::layout(array).record;
  for (const Array& field : fields.arrays) loaded.push_back(load_below(field, subscripts, slot_of));
  return make_compound(Form::record, loaded, fields.names);
}

std::string outside(std::int64_t subscript, std::size_t axis, std::int64_t origin, std::int64_t extent) {
  return fmt::format("index {} is outside {}:{} on axis {}", subscript, origin, origin + extent, axis);
}

/// The message is put together only if the check is needed and new, since a fold is traced on every call.
Expr subscript_within(const Value& subscript, std::size_t axis, std::int64_t origin, std::int64_t extent, Digest owner,
                      FunctionRef<std::function<std::string()>()> describe_owner) {
  if (!is_integral(subscript.dtype())) {
    fail(ErrorKind::type, "a subscript must be an integer, not a {}; cast it first", to_string(type_of(subscript)));
  }
  note_integer_use(subscript);
  Context& context = Context::current();
  ir::Graph& graph = context.graph;
  // A uint64 past int64 would wrap to a negative subscript, which a negative origin could accept.
  const bool may_wrap = subscript.dtype() == uint64 && origin < 0;
  const Value held = may_wrap ? min(subscript, detail::literal(std::numeric_limits<std::int64_t>::max())) : subscript;
  const Expr node = is_host(held) ? graph.size(held.detail_data().first.integer) : node_of(held, ir::Type::int64);
  if (node->range.within(origin, Int128{origin} + extent - 1)) return graph.sub(node, graph.size(origin));
  const std::size_t site = context.check(owner.mix(axis).mix(origin).mix(extent), [&] {
    return ir::CheckSite{ErrorKind::bounds, [=, of = describe_owner()](std::int64_t culprit) {
                           return outside(culprit, axis, origin, extent) + of();
                         }};
  });
  return graph.checked_subscript(node, origin, extent, site);
}

// Takes the place's loads off the reads, since naming an element to store to does not read it. A load from before this
// function is a source's element, whose old value may still be wanted.
Place claim(const Value& number) {
  Context& context = Context::current();
  if (number.detail_data().place == 0) {
    fail(ErrorKind::trace,
         "this is not an element of an array, so it cannot be stored to. Only a(i), a(i).field(name), "
         "a(i).field(name)[k] with a host number k, and an element of a ri::Local that is not const are");
  }
  context.require_alive(number);
  const Place place = context.places[number.detail_data().place - 1];
  if (place.loads[0] == nullptr) return place;
  const ir::Buffer& buffer = *place.loads[0]->buffer;
  if (context.program.slots[buffer.slot].layout->read_only) {
    fail(ErrorKind::type, "cannot store to a read-only {} array of shape {}; view data that is not const, or copy it",
         to_string(number.dtype()), to_string(Shape(buffer.shape)));
  }
  if (place.read < context.first_read) return place;
  note_input(number, -1);
  for (std::size_t k = 0; k < 2 && place.read + k < context.reads.size(); ++k) {
    if (context.reads[place.read + k] == place.loads[k]) context.reads[place.read + k] = nullptr;
  }
  return place;
}

/// Gives each number in a reference that lies where `written` does the value that has just been stored there.
Value refreshed(const Value& reference, const Place& written, const Value& stored) {
  if (!is_number(reference))
    return map_parts(reference, [&](const Value& part) { return refreshed(part, written, stored); });
  const std::uint32_t place = reference.detail_data().place;
  const Expr own = place != 0 ? Context::current().places[place - 1].loads[0] : nullptr;
  if (own == nullptr || own->buffer != written.loads[0]->buffer ||
      !std::ranges::equal(own->subscripts(), written.loads[0]->subscripts())) {
    return reference;
  }
  detail::ValueData data = stored.detail_data();
  data.place = place;
  return Value(data);
}

void refresh_references(Context& context, const Place& written, const Value& stored) {
  const auto is_in_buffer = [&](const Value& number) {
    const std::uint32_t place = number.detail_data().place;
    const Expr load = place != 0 ? context.places[place - 1].loads[0] : nullptr;
    return load != nullptr && load->buffer == written.loads[0]->buffer;
  };
  for (Value* const reference : context.references) {
    // One that was last set inside a loop that has ended can no longer be read.
    if (context.is_alive(*reference) && std::ranges::any_of(leaves(*reference), is_in_buffer))
      reference->detail_rebind(refreshed(*reference, written, stored).detail_data());
  }
}

/// Calls `write` for each number in a place and the one that goes into it, and gathers what it gives.
Value for_each_number(const Value& place, const Value& value, FunctionRef<Value(const Value&, const Value&)> write) {
  if (is_number(place)) return write(place, value);
  const bool constant = detail::is_dual(place) && form_of(value) <= Form::dual && dual_depth(value) < dual_depth(place);
  const std::array<Value, 2> as_dual{value, 0};
  const Value* next = constant ? as_dual.data() : detail::parts_of(value, place.size()).data();
  const auto names = field_names(place);
  const bool by_name = !constant && !names.empty() && !field_names(value).empty();
  auto name = names.begin();
  return map_parts(
      place, [&](const Value& part) { return for_each_number(part, by_name ? value.field(*name++) : *next++, write); });
}

}  // namespace

Value load(std::uint32_t slot, ir::ExprSpan subscripts) {
  Context& context = Context::current();
  const DType dtype = context.program.slots[slot].layout->dtype;
  Place place{{}, context.reads.size()};
  for (int part = 0; part < (is_complex(dtype) ? 2 : 1); ++part) {
    place.loads[part] = context.graph.load(context.program.buffer(slot, part), subscripts, context.token);
    context.reads.push_back(place.loads[part]);
  }
  context.places.push_back(place);
  detail::ValueData data = make_number(number_type(dtype), place.loads[0], place.loads[1]).detail_data();
  data.place = static_cast<std::uint32_t>(context.places.size());
  note_input(Value(data));
  note_possible_types(Value(data));
  return Value(data);
}

Value load(const Array& array, ir::ExprSpan subscripts, SlotOf slot_of) {
  if (array.dtype() != DType::record && subscripts.size() == array.rank()) return load(slot_of(array), subscripts);
  ir::Exprs growing(subscripts.begin(), subscripts.end());
  return load_below(array, growing, slot_of);
}

Value load(const Array& array, ir::ExprSpan subscripts) {
  return load(array, subscripts,
              [](const Array& plain) { return Context::current().program.find_or_add_input(plain); });
}

Expr checked_subscript(const Value& subscript, std::size_t axis, std::int64_t origin, std::int64_t extent,
                       std::string_view of) {
  return subscript_within(subscript, axis, origin, extent, Digest().mix(of), [of]() -> std::function<std::string()> {
    return [owner = std::string(of)] { return owner.empty() ? owner : " of " + owner; };
  });
}

Expr checked_subscript(const Value& subscript, const Array& array, std::size_t axis, std::string_view name) {
  Digest owner = Digest().mix(array.dtype()).mix_all(array.shape());
  if (!name.empty()) owner.mix(name);
  const auto describe = [&]() -> std::function<std::string()> {
    return [name = std::string(name), dtype = array.dtype(), shape = array.shape()] {
      return fmt::format(" of {}{}the {} array of shape {}", name, name.empty() ? "" : ", ", to_string(dtype),
                         to_string(shape));
    };
  };
  return subscript_within(subscript, axis, array.origin()[axis], array.shape()[axis], owner, describe);
}

Value element(const Array& array, Arguments subscripts) {
  if (subscripts.size() != array.rank()) {
    fail(ErrorKind::shape, "an array of shape {} takes {} subscripts, not {}", to_string(array.shape()), array.rank(),
         subscripts.size());
  }
  Expr* const nodes = Context::current().allocate<Expr>(subscripts.size() + 1);
  for (std::size_t axis = 0; axis < subscripts.size(); ++axis) {
    nodes[axis] = checked_subscript(subscripts[axis], array, axis);
  }
  return load(array, {nodes, subscripts.size()});
}

ir::Exprs stored_nodes(const Value& value, DType dtype) {
  const DType given = value.dtype();
  const bool is_bound = value.detail_data().bound != 0;
  if (!is_number(value) || (is_complex(given) && !is_complex(dtype)) ||
      (is_float(given) && is_integral(dtype) && !is_bound)) {
    fail(ErrorKind::type, "cannot write a {} into an array of {} without a cast", to_string(type_of(value)),
         to_string(dtype));
  }
  if (is_complex(dtype) || is_host(value)) {
    ir::Exprs nodes = flatten(value, number_type(dtype));
    if (nodes.front()->type == ir::type_of(dtype)) return nodes;
  }
  return {node_of(value, ir::type_of(dtype))};
}

void assign(std::vector<ir::Assignment>& out, std::uint32_t slot, ir::ExprSpan subscripts, const Value& value,
            Expr mask) {
  const ir::Program& program = Context::current().program;
  int part = 0;
  for (const Expr node : stored_nodes(value, program.slots[slot].layout->dtype)) {
    out.push_back({program.buffer(slot, part++), {subscripts.begin(), subscripts.end()}, node, mask});
  }
}

void store(const Value& place, const Value& value) {
  for_each_number(place, value, [](const Value& target, const Value& number) {
    Context& context = Context::current();
    const Place claimed = claim(target);
    if (claimed.loads[0] == nullptr) {
      store_local(claimed.local, number);
      return number;
    }
    const Expr* load = claimed.loads;
    const DType dtype = context.program.slots[(*load)->buffer->slot].layout->dtype;
    if (is_integer(dtype)) note_integer_use(number);
    const ir::Exprs nodes = stored_nodes(number, dtype);
    for (const Expr node : nodes) {
      context.token =
          context.graph.store(context.token_after_reads((*load)->buffer), (*load)->buffer, (*load)->subscripts(), node);
      ++load;
    }
    if (!context.references.empty()) refresh_references(context, claimed, wrap(number_type(dtype), nodes));
    return number;
  });
}

Value atomic(ir::Prim prim, const Value& place, const Value& value) {
  return for_each_number(place, value, [&](const Value& target, const Value& number) {
    const DType dtype = target.dtype();
    const bool is_bitwise = prim == ir::Prim::bit_and || prim == ir::Prim::bit_or || prim == ir::Prim::bit_xor;
    if (is_bitwise ? !is_integral(dtype) : dtype == bool_ || (is_complex(dtype) && prim != ir::Prim::add)) {
      fail(ErrorKind::type, "there is no atomic {} on {}", to_string(prim), to_string(dtype));
    }
    Context& context = Context::current();
    const Place claimed = claim(target);
    if (claimed.loads[0] == nullptr)
      fail(ErrorKind::type, "no other element sees a local array, so it needs no atomic; write a[k] += v");
    ir::Exprs nodes = stored_nodes(number, dtype);
    for (std::size_t k = 0; k < nodes.size(); ++k) {
      const Expr load = claimed.loads[k], before = context.token_after_reads(load->buffer);
      nodes[k] = context.graph.atomic(before, prim, load->buffer, load->subscripts(), nodes[k]);
      context.token = context.graph.after(before, nodes[k]);
    }
    return wrap(number_type(dtype), nodes);
  });
}

}  // namespace ricci::trace

void ricci::Value::detail_bind() {
  if (!trace::holds_any(*this, [](const Value& number) { return number.data_.place != 0; })) return;
  is_reference_ = true;
  trace::Context::current().references.push_back(this);
}
