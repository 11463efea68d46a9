// `Kernel::vmap_kernel`: shows a recipe one member of each batched argument, and then batches its computation.
#include <algorithm>
#include <deque>

#include "array/access.hpp"
#include "base/count_bytes.hpp"
#include "base/fail.hpp"
#include "base/nearest.hpp"
#include "ir/probes.hpp"
#include "runtime/kernel_state.hpp"
#include "runtime/stand_ins.hpp"
#include "transform/batch.hpp"

namespace ricci {
namespace runtime {
namespace {

void drop_first_axis(detail::Layout& layout) {
  for (Shape* numbers : {&layout.shape, &layout.strides, &layout.origin}) numbers->erase(numbers->begin());
  if (!layout.axes.empty()) layout.axes.erase(layout.axes.begin());
  if (std::ranges::all_of(layout.axes, &std::string::empty)) layout.axes.clear();
  layout.size = ir::volume(layout.shape);
}

void stack_records(ir::Result& result, std::int64_t size) {
  if (!result.records) return;
  result.records = std::make_shared<const detail::Layout>(transform::stacked_layout(*result.records, size));
  for (ir::Result& field : result.fields) stack_records(field, size);
}

class BatchedRecipe final : public Recipe {
 public:
  BatchedRecipe(const RecipePointer& member, Names batched)
      : Recipe(member->interface()), member_(member), batched_(std::move(batched)) {}

  ir::Computation make(const ir::Request& request, ir::Oracle oracle) const override {
    const std::int64_t size = batch_size(request);
    std::vector<detail::ArgumentView> arguments(request.arguments.begin(), request.arguments.end());
    std::deque<std::vector<Array>> members;
    const auto as_member = [&](detail::Layout& layout) {
      drop_first_axis(layout);
      layout.device = request.device;  // or a 0-d member would join a plan for a GPU as a host number
    };
    for (std::size_t k = 0; k < arguments.size(); ++k) {
      if (!is_batched(request, k)) continue;
      std::vector<Array>& arrays = members.emplace_back();
      for (const Array& array : std::span(arguments[k].arrays, arguments[k].count))
        arrays.push_back(stand_in_like(array, as_member));
      arguments[k].arrays = arrays.data();
    }
    const auto ask = [&](FunctionRef<ir::Computation()> make_probe) {
      return oracle([&] {
        ir::Computation probe = make_probe();
        if (!ir::asks_for_room(probe.program)) return same_for_all_members(std::move(probe), request);
        batch(probe, request, size);
        ir::answer_for_whole_batch(probe.program);
        return probe;
      });
    };
    ir::Computation computation = member_->make({request.names, arguments, request.device, request.aliased}, ask);
    batch(computation, request, size);
    computation.bytes = 0;
    for (const ir::Slot& slot : computation.program.slots) {
      if (slot.role != ir::Slot::Role::temporary)
        count_bytes(computation.bytes, slot.layout->size, slot.layout->item_size);
    }
    for (ir::Result& result : computation.results) stack_records(result, size);
    computation.account += fmt::format("for each of a batch of {}\n", size);
    return computation;
  }

 private:
  void batch(ir::Computation& computation, const ir::Request& request, std::int64_t size) const {
    transform::BatchedInputs inputs;
    for (const ir::Computation::Input& input : computation.inputs) {
      if (!is_batched(request, input.source.argument)) continue;
      inputs[input.slot] = detail::ArrayAccess::shared_layout(input.source.find(request.arguments));
      computation.program.inputs[input.position] = detail::stand_in(inputs[input.slot]);
    }
    transform::batch(computation.program, inputs, size);
  }

  bool is_batched(const ir::Request& request, std::size_t argument) const {
    return std::ranges::count(batched_, request.names[argument]) != 0;
  }

  std::int64_t batch_size(const ir::Request& request) const {
    std::optional<std::int64_t> size;
    for (const std::string& name : batched_) {
      const auto found = std::find(request.names.begin(), request.names.end(), name);
      if (found == request.names.end())
        fail(ErrorKind::name, "there is no argument {} to map over{}", name, suggestion(name, request.names));
      const detail::ArgumentView& given = request.arguments[static_cast<std::size_t>(found - request.names.begin())];
      if (given.count == 0) fail(ErrorKind::type, "{} must be an array, to be mapped over", name);
      for (const Array& array : std::span(given.arrays, given.count)) {
        if (array.rank() == 0) fail(ErrorKind::shape, "{} has no axis to map over", name);
        if (size && *size != array.shape()[0]) {
          fail(ErrorKind::shape, "the batch has {} members in {} but {} in {}", *size, batched_.front(),
               array.shape()[0], name);
        }
        size = array.shape()[0];
      }
    }
    if (!size) fail(ErrorKind::name, "name at least one argument to map over");
    return *size;
  }

  ir::Computation same_for_all_members(ir::Computation probe, const ir::Request& request) const {
    for (const ir::Kernel& kernel : probe.program.kernels) {
      const std::vector<const ir::Buffer*> read = buffers_read(kernel);
      for (const ir::Computation::Input& input : probe.inputs) {
        if (!is_batched(request, input.source.argument) || std::ranges::count(read, input.slot, &ir::Buffer::slot) == 0)
          continue;
        fail(ErrorKind::shape,
             "an extent depends on the elements of {}, so it may differ between the members of a batch; give the "
             "range, as in H[p[n] in 0:8]",
             request.names[input.source.argument]);
      }
    }
    return probe;
  }

  RecipePointer member_;
  Names batched_;
};

}  // namespace
}  // namespace runtime

Kernel Kernel::vmap_kernel(const Names& batched) const {
  return runtime::transformed(*this, Digest().mix(std::string_view("batch")).mix_all(batched),
                              [&](const runtime::RecipePointer& member) -> runtime::RecipePointer {
                                return std::make_shared<const runtime::BatchedRecipe>(member, batched);
                              });
}

}  // namespace ricci
