#include "backend/cpu/kernel/frame.hpp"

#include "backend/cpu/emit/arithmetic.hpp"
#include "ir/queries.hpp"

namespace ricci::backend::cpu {
namespace {

ir::Listing listing_of(ir::Expr root) { return ir::make_listing({&root, 1}); }

Reg word(Code& code, const Reg& words, std::size_t position, Type type) {
  return code.load(code.offset(words, Type::int64, number(static_cast<std::int64_t>(position))), type);
}

Values lanes_of(const Regs& left, const Regs& right) {
  Values values(left.begin(), left.end());
  values.insert(values.end(), right.begin(), right.end());
  return values;
}

}  // namespace

Frame::Frame(Code& code, const Blueprint& blueprint, Reg task)
    : code(code),
      schedule(blueprint.schedule),
      kernel(blueprint.generic.kernel),
      environment{.code = code, .sink_style = schedule.sink_style, .inner_style = schedule.inner_style},
      task_(std::move(task)) {
  const schedule::Generic& generic = blueprint.generic;
  const Reg words = address(&Task::words), box = address(&Task::box);
  for (std::size_t k = 0; k < generic.pointers.size(); ++k) {
    environment.pointers.push_back({word(code, words, k, address_type), generic.pointers[k].type,
                                    blueprint.invariant[k], schedule.streams, schedule.lookahead});
  }
  for (std::size_t k = 0; k < generic.arguments.size(); ++k) {
    environment.arguments.push_back(word(code, words, generic.pointers.size() + k, generic.arguments[k].type));
  }
  environment.status = address(&Task::status);
  environment.polls_in_folds = blueprint.polls_in_folds;
  if (blueprint.polls_in_folds || std::holds_alternative<ir::Scatter>(kernel.sink) ||
      ir::contains(kernel, ir::Op::while_)) {
    environment.task = task_;
    environment.must_stop = address_of(&Task::must_stop);
    environment.trips_left = code.variable(number(trips_between_polls));
  }
  for (std::size_t axis = 0; axis < kernel.domain.size(); ++axis) {
    const bool whole = blueprint.whole[axis];
    low.push_back(whole ? number(0) : word(code, box, 2 * axis, Type::int64));
    high.push_back(whole ? number(kernel.domain[axis]) : word(code, box, 2 * axis + 1, Type::int64));
  }
  site.indices.assign(low.begin(), low.end());
}

void Frame::each_point(std::size_t first, std::size_t end, Code::Body body) {
  if (first >= end) return body();
  code.loop(low[first], high[first], number(1), [&](const Reg& index) {
    site.indices[first] = index;
    each_point(first + 1, end, body);
  });
}

void Frame::each_vector(std::size_t axis, int lanes, int vectors, FunctionRef<void(std::vector<Site>&)> body) {
  const auto visit = [&](const Reg& index, int count, const Mask& last) {
    std::vector<Site> sites(static_cast<std::size_t>(count), site);
    for (int k = 0; k < count; ++k) {
      sites[k].mask = k + 1 == count ? last : Mask{lanes};
      sites[k].indices[axis] = Lanes::counting(index, std::int64_t{k} * lanes, lanes);
    }
    body(sites);
  };
  if (!low[axis].bits || !high[axis].bits) return vector_loop(code, low[axis], high[axis], lanes, vectors, visit);
  // A rest of known length takes one trip.
  const int rest = static_cast<int>((*high[axis].bits - *low[axis].bits) % (lanes * vectors));
  const Reg middle = code.sub(high[axis], number(rest));
  vector_loop(code, low[axis], middle, lanes, vectors, visit);
  if (rest != 0) visit(middle, (rest - 1) / lanes + 1, Mask::first(code, number((rest - 1) % lanes + 1), lanes));
}

void add_entry(Code& code, const Blueprint& blueprint, Entry entry, FunctionRef<void(Frame&)> body) {
  code.function(entry_names[static_cast<std::size_t>(entry)], [&](const Reg& task) {
    Frame frame(code, blueprint, task);
    body(frame);
    if (blueprint.schedule.streams) code.call_void("llvm.x86.sse.sfence", {});
  });
}

StateBuffer::StateBuffer(Frame& frame)
    : totals(
          frame.code, *sink_monoid(frame.kernel),
          [this](const Regs& left, const Regs& right, const Mask& mask) {
            return emit(frame_.code, frame_.evaluate(combine_, {mask, frame_.site.indices, {}, lanes_of(left, right)}));
          },
          frame.schedule.wide_state),
      frame_(frame),
      identity_(listing_of(sink_monoid(frame.kernel)->identity)),
      combine_(listing_of(sink_monoid(frame.kernel)->combine)),
      pitch_(frame.integer(&Task::pitch)) {
  Code& code = frame.code;
  const Reg own = frame.address(&Task::state), other = frame.address(&Task::other_state);
  const Reg capacity = frame.integer(&Task::capacity);
  Reg start = number(0);
  for (const Type type : totals.types()) {
    own_.push_back({code.offset(own, Type::int64, start), type});
    other_.push_back({code.offset(other, Type::int64, start), type});
    start = code.add(start, capacity);
  }
}

Regs StateBuffer::identity() const { return emit(frame_.code, frame_.evaluate(identity_, {{}, frame_.site.indices})); }

Lanes StateBuffer::place(const Site& site) const {
  Code& code = frame_.code;
  const auto within_box = [&](std::size_t axis) {
    return *linear_result(code, Prim::sub, {site.indices[axis], frame_.low[axis]});
  };
  const Lanes row_start = *linear_result(code, Prim::mul, {within_box(frame_.schedule.row()), pitch_});
  return *linear_result(code, Prim::add, {row_start, within_box(frame_.schedule.column)});
}

Regs StateBuffer::load(const std::vector<Pointer>& parts, const Lanes& place, const Mask& mask) const {
  Regs total;
  for (const Pointer& part : parts) total.push_back(cpu::load(frame_.code, part, place, mask));
  return total;
}

void StateBuffer::store(const Lanes& place, const Regs& total, const Mask& mask) const {
  for (std::size_t k = 0; k < own_.size(); ++k) cpu::store(frame_.code, own_[k], place, total[k], mask);
}

void StateBuffer::add(const Lanes& place, const Regs& state, const Mask& mask) const {
  // Rows are padded to whole vectors, and a masked store is slow.
  const Mask touched = mask.count.exists() && frame_.schedule.bins != BinSharing::private_ ? Mask{mask.lanes} : mask;
  const Regs before = load(place, touched), after = totals.combine(before, totals.widen(state), mask);
  store(place, touched.is_full() ? mask.choose(frame_.code, after, before) : after, touched);
}

void add_state_entries(Code& code, const Blueprint& blueprint) {
  const int lanes = code.isa.vector_bytes() / 8;
  const auto add = [&](Entry entry, FunctionRef<Regs(const StateBuffer&, const Lanes& place)> total) {
    add_entry(code, blueprint, entry, [&](Frame& frame) {
      const StateBuffer state(frame);
      code.loop(frame.integer(&Task::first), frame.integer(&Task::end), number(lanes), [&](const Reg& index) {
        const Lanes place = Lanes::counting(index, 0, lanes);
        state.store(place, total(state, place), {lanes});
      });
    });
  };
  add(Entry::clear, [](const StateBuffer& state, const Lanes&) { return state.totals.widen(state.identity()); });
  if (!blueprint.schedule.splits) return;
  add(Entry::merge, [&](const StateBuffer& state, const Lanes& place) {
    return state.totals.combine(state.load(place, {lanes}), state.load_other(place, {lanes}), {lanes});
  });
}

Assigner::Assigner(ir::Graph& graph, const std::vector<ir::Assignment>& assignments, ir::Expr effects)
    : assignments_(assignments) {
  ir::Exprs roots;
  for (const ir::Assignment& assignment : assignments) {
    const auto guarded = [&](ir::Expr value) {
      if (assignment.mask == nullptr || value->speculatable) return value;
      // The parts of a fold share one branch, or it would run once for each.
      ir::Exprs values{value}, zeros;
      if (ir::holds_fold(value) && value == assignment.value) {
        values.clear();
        for (const ir::Assignment& other : assignments) {
          if (other.mask == assignment.mask && ir::holds_fold(other.value)) values.push_back(other.value);
        }
      }
      if (values.size() == 1) return graph.if_(assignment.mask, value, graph.constant(value->type, 0));
      for (const ir::Expr one : values) zeros.push_back(graph.constant(one->type, 0));
      const auto place = static_cast<std::size_t>(std::ranges::find(values, value) - values.begin());
      return graph.get(graph.if_(assignment.mask, graph.tuple(values), graph.tuple(zeros)), place);
    };
    roots.insert(roots.end(), {assignment.mask != nullptr ? assignment.mask : graph.boolean(true),
                               guarded(assignment.subscripts[0]), guarded(assignment.value)});
  }
  if (effects != nullptr) roots.push_back(effects);
  listing_ = ir::make_listing(roots);
}

Regs Assigner::interleaved_from(std::size_t first, Code& code, const Values& results, const Mask& mask) const {
  const Lanes& offset = results[3 * first + 1];
  const auto count = static_cast<std::size_t>(offset.step().constant);
  if (!mask.is_full() || !offset.step().terms.empty() || count < 2 || count > 4 || first + count > assignments_.size())
    return {};
  Regs values;
  for (std::size_t k = first; k < first + count; ++k) {
    const Lanes& next = results[3 * k + 1];
    const bool follows =
        next.step() == offset.step() && next.base().plus(offset.base(), -1).is(static_cast<std::int64_t>(k - first));
    if (!follows || assignments_[k].buffer != assignments_[first].buffer || assignments_[k].mask != nullptr) return {};
    values.push_back(results[3 * k + 2].emit(code));
  }
  return values;
}

void Assigner::store(const Frame& frame, const Values& results, const Mask& mask) const {
  Code& code = frame.code;
  for (std::size_t k = 0; k < assignments_.size(); ++k) {
    if (const Regs fields = interleaved_from(k, code, results, mask); !fields.empty()) {
      store_interleaved(code, frame.environment.pointers[assignments_[k].buffer->slot], results[3 * k + 1], fields);
      k += fields.size() - 1;
      continue;
    }
    const Reg wanted = results[3 * k].emit(code), value = results[3 * k + 2].emit(code);
    const Mask lanes = mask.where(code, wanted);
    code.when(code.any(wanted.lanes == 1 ? wanted : lanes.bits), [&] {
      cpu::store(code, frame.environment.pointers[assignments_[k].buffer->slot], results[3 * k + 1], value, lanes);
    });
  }
}

}  // namespace ricci::backend::cpu
