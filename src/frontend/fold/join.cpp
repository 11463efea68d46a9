// Joins the programs of a Transcript into one, for the arguments of a request. Each placeholder becomes a slot, and an
// access to a view of it becomes one to the whole slot, which is the form that derivatives and fusion know.
#include <algorithm>

#include "array/placeholder.hpp"
#include "base/count_bytes.hpp"
#include "base/fail.hpp"
#include "frontend/fold/recording.hpp"
#include "ir/rewrite.hpp"

namespace ricci::fold {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::ExprSpan;

/// Some elements of an array, by their row-major positions in it.
struct StridedPart {
  std::int64_t first = 0;
  Shape shape, strides;
};

Expr small_or_size(ir::Graph& graph, std::int64_t number) {
  return std::abs(number) <= 1 ? graph.integer(number) : graph.size(number);
}

/// For a slice, a transpose or a broadcast, each of whose axes moves along one axis of the whole.
std::optional<Exprs> affine_subscripts(ir::Graph& graph, const StridedPart& part, ExprSpan subscripts,
                                       const detail::Layout& whole) {
  const std::size_t rank = whole.shape.size();
  std::vector<std::int64_t> least(rank);
  Exprs own(rank);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    least[axis] = part.first / whole.strides[axis] % whole.shape[axis];
    own[axis] = small_or_size(graph, least[axis]);
  }
  std::vector<std::int64_t> greatest = least;
  for (std::size_t k = 0; k < subscripts.size() && rank > 0; ++k) {
    // Such a subscript is 0, but its check must stay.
    if (part.shape[k] == 1 && !subscripts[k]->speculatable) own[0] = graph.add(own[0], subscripts[k]);
    if (part.shape[k] == 1 || part.strides[k] == 0) continue;
    std::size_t axis = 0;
    while (axis < rank && (whole.shape[axis] == 1 || whole.strides[axis] > std::abs(part.strides[k]))) ++axis;
    if (axis == rank || part.strides[k] % whole.strides[axis] != 0) return std::nullopt;
    const std::int64_t step = part.strides[k] / whole.strides[axis];
    (step < 0 ? least : greatest)[axis] += step * (part.shape[k] - 1);
    if (least[axis] < 0 || greatest[axis] >= whole.shape[axis]) return std::nullopt;
    own[axis] = graph.add(graph.mul(subscripts[k], small_or_size(graph, step)), own[axis]);
  }
  return own;
}

Exprs subscripts_in_whole(ir::Graph& graph, const StridedPart& part, ExprSpan subscripts, const Shape& shape) {
  const detail::Layout whole = detail::row_major(shape, uint8, cpu());
  if (part.first == 0 && part.shape == whole.shape && part.strides == whole.strides)
    return {subscripts.begin(), subscripts.end()};
  if (std::optional<Exprs> own = affine_subscripts(graph, part, subscripts, whole)) return std::move(*own);
  Expr position = small_or_size(graph, part.first);
  for (std::size_t k = 0; k < subscripts.size(); ++k)
    position = graph.add(position, graph.mul(subscripts[k], small_or_size(graph, part.strides[k])));
  Exprs own(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 1;) {
    own[axis] = graph.prim(ir::Prim::rem, {position, graph.size(shape[axis])});
    position = graph.prim(ir::Prim::div, {position, graph.size(shape[axis])});
  }
  own.front() = position;
  return own;
}

class Joiner {
 public:
  Joiner(const Transcript& transcript, const ir::Request& request)
      : transcript_(transcript), request_(request), updated_(transcript.updated_arguments()) {
    for (const Transcript::Placeholder& placeholder : transcript.placeholders) homes_.push_back(add_home(placeholder));
    for (const Transcript::Step& step : transcript.steps) add_step(step);
  }

  ir::Computation with_results(std::span<const Outcome> outcomes) {
    for (const Outcome& outcome : outcomes) {
      const auto* const argument = std::get_if<std::size_t>(&outcome);
      computation_.results.push_back(argument != nullptr ? ir::Result{*argument}
                                                         : result_for(std::get<Array>(outcome)));
    }
    computation_.number_outputs();
    return std::move(computation_);
  }

  ir::Computation as_probe(const Array& number) {
    if (!updated_.empty()) {
      fail(
          ErrorKind::trace,
          "in a Kernel's function, a length that depends on data cannot come after a store to an argument; store last");
    }
    const Expr value = graph_.cast(element_of(number, 0, Exprs(number.rank(), graph_.integer(0))), ir::Type::int64);
    const ir::Buffer* const pair = program_.buffer(program_.add_output(int64, {2}));
    program_.kernels.push_back({{2}, ir::Write{{{pair, {graph_.index(0, 0, 2)}, value}}}});
    return std::move(computation_);
  }

 private:
  /// Where the elements of a step's slot are in the joined program.
  struct Home {
    std::uint32_t slot = 0;
    /// If there are any, they stand for the slot: the one or two parts of a host number.
    Exprs scalars{};
    /// For a view of a placeholder, the row-major position of its first element.
    std::optional<std::int64_t> first{};
  };
  struct Element {
    const ir::Buffer* buffer;
    Exprs subscripts;
  };

  Home add_home(const Transcript::Placeholder& placeholder) {
    const Array& model = placeholder.array;
    if (!placeholder.source) return {program_.add_temporary(model.dtype(), model.shape()), {}, 0};
    const ir::Source& source = *placeholder.source;
    const detail::ArgumentView& given = request_.arguments[source.argument];
    const bool is_number = given.kind == detail::ArgumentView::Kind::scalar;
    const Array* const array = is_number ? nullptr : &source.find(request_.arguments);
    const DType type = is_number ? given.type : array->dtype();
    // A framework may pass as a host number what was a 0-d array.
    const bool fits = type == model.dtype() || (is_number && is_complex(type) == is_complex(model.dtype()));
    if (!fits || (is_number ? Shape() : array->shape()) != model.shape()) {
      fail(fits ? ErrorKind::shape : ErrorKind::type,
           "these folds were recorded for {} of shape {} as their argument {}, and are given another",
           to_string(model.dtype()), to_string(model.shape()), request_.names[source.argument]);
    }
    if (!is_number && (!source.fields.empty() || !ir::joins_as_scalar(*array, request_.device) ||
                       std::ranges::count(updated_, source.argument) != 0)) {
      const std::size_t position = program_.inputs.size();
      const auto layout = std::make_shared<const detail::Layout>(detail::ArrayAccess::layout(*array));
      computation_.inputs.push_back({program_.add_input(detail::stand_in(layout)), position, source});
      count_bytes(computation_.bytes, layout->size, layout->item_size);
      return {computation_.inputs.back().slot, {}, 0};
    }
    Home home;
    for (int part = 0; part < (is_complex(type) ? 2 : 1); ++part) {
      computation_.scalars.push_back({program_.scalars.size(), source.argument, part});
      const bool has_value = is_number || array->data() != nullptr;
      const ir::Bits bits = has_value ? computation_.scalars.back().read(request_.arguments) : 0;
      home.scalars.push_back(graph_.cast(program_.add_scalar(ir::type_of(type), bits), ir::type_of(model.dtype())));
    }
    return home;
  }

  Home home_of(const Array& view) {
    const std::optional<std::size_t> found = transcript_.find(view);
    if (!found) {
      require_usable(view);
      return {program_.find_or_add_input(view)};
    }
    if (view.size() == 0) return {program_.add_temporary(view.dtype(), view.shape())};
    const auto address = [](const Array& array) { return reinterpret_cast<std::uintptr_t>(array.data()); };
    Home home = homes_[*found];
    home.first =
        static_cast<std::int64_t>((address(view) - address(transcript_.placeholders[*found].array)) / view.item_size());
    return home;
  }

  // `explain` may plan for a device that no array is on.
  void require_usable(const Array& captured) const {
    const auto is_beside = [&](const detail::ArgumentView& given) {
      return given.count > 0 && given.arrays->rank() > 0 && given.arrays->device() == captured.device();
    };
    if (captured.device() == request_.device || std::ranges::any_of(request_.arguments, is_beside)) return;
    throw CapturedElsewhere(captured.device(),
                            fmt::format("the work is on {}, but the Kernel's function has captured an array on {}",
                                        to_string(request_.device), to_string(captured.device())));
  }

  Element locate(const Home& home, const ir::Buffer& buffer, ExprSpan subscripts) {
    if (!home.first) {
      ir::Buffer moved = buffer;
      moved.slot = home.slot;
      return {graph_.buffer(moved), {subscripts.begin(), subscripts.end()}};
    }
    const detail::Layout& layout = *program_.slots[home.slot].layout;
    const auto item_size = static_cast<std::int64_t>(layout.item_size);
    StridedPart part{*home.first + buffer.byte_offset / item_size, buffer.shape, buffer.strides};
    for (std::int64_t& stride : part.strides) stride /= is_complex(layout.dtype) ? 2 : 1;
    return {program_.buffer(home.slot, buffer.byte_offset % item_size != 0 ? 1 : 0),
            subscripts_in_whole(graph_, part, subscripts, layout.shape)};
  }

  Expr load(const Home& home, const ir::Buffer& buffer, ExprSpan subscripts, Expr token) {
    if (!home.scalars.empty()) return home.scalars[buffer.byte_offset != 0 ? 1 : 0];
    const Element element = locate(home, buffer, subscripts);
    return graph_.load(element.buffer, element.subscripts, token);
  }

  Expr element_of(const Array& view, int part, ExprSpan subscripts) {
    ir::Program own;
    return load(home_of(view), *own.buffer(own.add_input(view), part), subscripts, nullptr);
  }

  void add_step(const Transcript::Step& step) {
    const ir::Program& own = step.program;
    std::vector<Home> homes;
    auto input = own.inputs.begin(), output = step.outputs.begin();
    for (const ir::Slot& slot : own.slots) {
      homes.push_back(slot.role == ir::Slot::Role::temporary
                          ? Home{program_.add_temporary(slot.layout->dtype, slot.layout->shape)}
                          : home_of(slot.role == ir::Slot::Role::input ? *input++ : *output++));
    }
    const std::size_t first_kernel = program_.kernels.size();
    for (ir::Kernel kernel : own.kernels) {
      move_kernel(kernel, homes, own.scalars);
      program_.kernels.push_back(std::move(kernel));
    }
    for (const ir::Loop& loop : own.loops)
      program_.loops.push_back({loop.first + first_kernel, loop.last + first_kernel, loop.count});
    for (const ir::Bits bits : own.scalars) {
      if (next_scalar_argument_)
        computation_.scalars.push_back({program_.scalars.size(), (*next_scalar_argument_)++, 0});
      program_.scalars.push_back(bits);
    }
    program_.checks.insert(program_.checks.end(), own.checks.begin(), own.checks.end());
  }

  /// The step's scalars and checks will follow those that the program has now.
  void move_kernel(ir::Kernel& kernel, std::span<const Home> homes, std::span<const ir::Bits> scalars) {
    ir::rewrite(graph_, kernel, [&](Expr node, ExprSpan operands) -> Expr {
      switch (node->op) {
        case ir::Op::argument:
          // As a constant, a float is seen to be the same in every step, so that its products have one rounding.
          if (ir::is_float(node->type) && !next_scalar_argument_)
            return graph_.constant(node->type, scalars[node->position], true);
          return graph_.argument(node->type, node->position + program_.scalars.size());
        case ir::Op::check:
          return graph_.check(operands[0], operands[1], operands[2], operands[3],
                              node->position + program_.checks.size());
        case ir::Op::load: return load(homes[node->buffer->slot], *node->buffer, operands.subspan(1), operands[0]);
        case ir::Op::store:
        case ir::Op::atomic: {
          const auto [buffer, subscripts] = locate(homes[node->buffer->slot], *node->buffer, operands.subspan(2));
          return node->op == ir::Op::store ? graph_.store(operands[0], buffer, subscripts, operands[1])
                                           : graph_.atomic(operands[0], node->prim, buffer, subscripts, operands[1]);
        }
        default: return nullptr;
      }
    });
    std::vector<const ir::Buffer**> targets = ir::targets(kernel);
    if (std::vector<ir::Assignment>* const assignments = ir::assignments(kernel)) {
      for (ir::Assignment& assignment : *assignments) {
        Element element = locate(homes[assignment.buffer->slot], *assignment.buffer, assignment.subscripts);
        assignment.buffer = element.buffer;
        assignment.subscripts = std::move(element.subscripts);
        std::erase(targets, &assignment.buffer);
      }
    }
    // Any other sink writes slots that its own program made, whose layouts have not changed.
    for (const ir::Buffer** target : targets) *target = locate({homes[(*target)->slot].slot}, **target, {}).buffer;
  }

  ir::Result result_for(const Array& view) {
    const detail::Layout& given = detail::ArrayAccess::layout(view);
    const bool of_records = view.dtype() == DType::record;
    detail::Layout layout = detail::row_major(given.shape, of_records ? uint8 : given.dtype, request_.device);
    layout.origin = given.origin;
    layout.axes = given.axes;
    if (of_records) {
      std::vector<ir::Result> fields;
      for (const Array& field : detail::fields_of(view)) fields.push_back(result_for(field));
      layout.dtype = DType::record;
      layout.item_size = 0;
      layout.record = std::make_shared<const detail::RecordFields>(detail::RecordFields{given.record->names, {}});
      return {.records = std::make_shared<const detail::Layout>(std::move(layout)), .fields = std::move(fields)};
    }
    count_bytes(computation_.bytes, layout.size, layout.item_size);
    const auto shared = std::make_shared<const detail::Layout>(std::move(layout));
    if (const std::optional<std::size_t> found = transcript_.find(view); found && view.size() > 0) {
      const auto& [whole, source] = transcript_.placeholders[*found];
      const std::uint32_t slot = homes_[*found].slot;
      if (!source && view.shape() == whole.shape() && view.is_contiguous() &&
          program_.slots[slot].role == ir::Slot::Role::temporary) {
        program_.slots[slot] = {ir::Slot::Role::output, shared};
        return {.slot = slot};
      }
    }
    const std::uint32_t slot = program_.add_output(shared);
    const Exprs indices = graph_.indices(0, view.shape());
    ir::Write copy;
    for (int part = 0; part < (is_complex(view.dtype()) ? 2 : 1); ++part)
      copy.assignments.push_back({program_.buffer(slot, part), indices, element_of(view, part, indices)});
    program_.kernels.push_back({view.shape(), std::move(copy)});
    return {.slot = slot};
  }

  const Transcript& transcript_;
  const ir::Request& request_;
  std::vector<std::size_t> updated_;
  std::optional<std::size_t> next_scalar_argument_ = transcript_.first_scalar_argument;
  ir::Computation computation_;
  ir::Program& program_ = computation_.program;
  ir::Graph& graph_ = *program_.graph;
  /// For each placeholder.
  std::vector<Home> homes_;
};

}  // namespace

ir::Computation join(const Transcript& transcript, std::span<const Outcome> results, const ir::Request& request) {
  return Joiner(transcript, request).with_results(results);
}

ir::Computation join_probe(const Transcript& transcript, const Array& number, const ir::Request& request) {
  return Joiner(transcript, request).as_probe(number);
}

}  // namespace ricci::fold
