// Other ways of looking at an array's memory.
#include <algorithm>
#include <numeric>

#include "array/access.hpp"
#include "base/digest.hpp"
#include "base/fail.hpp"
#include "base/function_ref.hpp"

namespace ricci {
namespace {

using detail::ArrayAccess;
using detail::Layout;

// `change` edits the leading axes of a layout, and returns how many elements the first one moves by. A record's fields
// have the same leading axes, so each gets the same change.
Array changed(const Array& array, FunctionRef<std::int64_t(Layout&)> change) {
  Layout layout = ArrayAccess::layout(array);
  if (!layout.axes.empty()) layout.axes.resize(layout.shape.size());
  const std::int64_t moved = change(layout);
  layout.size = std::accumulate(layout.shape.begin(), layout.shape.end(), std::int64_t{1}, std::multiplies());
  if (std::all_of(layout.axes.begin(), layout.axes.end(), [](const std::string& name) { return name.empty(); })) {
    layout.axes.clear();
  }
  if (layout.record) {
    detail::RecordFields fields = *layout.record;
    for (Array& field : fields.arrays) field = changed(field, change);
    layout.record = std::make_shared<const detail::RecordFields>(std::move(fields));
  }
  auto* data = static_cast<std::byte*>(array.data());
  if (data != nullptr && layout.size != 0) data += moved * static_cast<std::int64_t>(layout.item_size);
  return ArrayAccess::make(std::make_shared<const Layout>(std::move(layout)), ArrayAccess::storage(array), data);
}

void require_axis(const Array& array, std::size_t axis) {
  if (axis >= array.rank())
    fail(ErrorKind::shape, "an array of shape {} has no axis {}", to_string(array.shape()), axis);
}

void require_one_each(const Array& array, std::size_t count, std::string_view what) {
  if (count != array.rank()) {
    fail(ErrorKind::shape, "an array of shape {} needs {} {}, but got {}", to_string(array.shape()), array.rank(), what,
         count);
  }
}

template <class List>
void permute(List& list, const Shape& order) {
  const List old = list;
  for (std::size_t k = 0; k < order.size() && !list.empty(); ++k) list[k] = old[static_cast<std::size_t>(order[k])];
}

Shape with_inferred_extent(const Array& array, Shape shape) {
  const auto unknown = std::find(shape.begin(), shape.end(), -1);
  const Shape asked = shape;
  if (unknown != shape.end()) {
    *unknown = 1;
    const std::int64_t others = detail::row_major(shape, uint8, cpu()).size;
    *unknown = others == 0 ? 0 : array.size() / others;
  }
  if (detail::row_major(shape, uint8, cpu()).size != array.size()) {
    fail(ErrorKind::shape, "the {} elements of shape {} do not make shape {}", array.size(), to_string(array.shape()),
         to_string(asked));
  }
  return shape;
}

// Splits each run of evenly spaced elements, last first, among the new axes.
Shape strides_for(const Layout& old, std::size_t rank, const Shape& shape) {
  Shape strides = detail::row_major(shape, uint8, cpu()).strides;
  if (old.size == 0) return strides;
  std::int64_t run_stride = 1, run_length = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    while (run_length % shape[axis] != 0) {
      --rank;
      if (run_length == 1) run_stride = old.strides[rank];
      if (old.shape[rank] != 1 && old.strides[rank] != run_stride * run_length) {
        fail(ErrorKind::shape, "shape {} with strides {} cannot be viewed as shape {}; copy() first",
             to_string(old.shape), to_string(old.strides), to_string(shape));
      }
      run_length *= old.shape[rank];
    }
    strides[axis] = run_stride;
    run_stride *= shape[axis];
    run_length /= shape[axis];
  }
  return strides;
}

void replace_front(Shape& list, std::size_t count, const Shape& front) {
  list.erase(list.begin(), list.begin() + static_cast<std::ptrdiff_t>(count));
  list.insert(list.begin(), front.begin(), front.end());
}

}  // namespace

Array Array::with_origin(const Shape& origin) const {
  require_one_each(*this, origin.size(), "origins");
  for (std::size_t axis = 0; axis < rank(); ++axis) {
    if (origin[axis] > INT64_MAX - shape()[axis]) {
      fail(ErrorKind::limit, "an axis of {} from origin {} ends past {}", shape()[axis], origin[axis], INT64_MAX);
    }
  }
  return changed(*this, [&](Layout& layout) {
    std::copy(origin.begin(), origin.end(), layout.origin.begin());
    return 0;
  });
}

Array Array::with_axes(std::vector<std::string> names) const {
  if (!names.empty()) require_one_each(*this, names.size(), "axis names");
  for (const std::string& name : names) {
    if (!name.empty() && std::count(names.begin(), names.end(), name) > 1) {
      fail(ErrorKind::name, "two axes are named '{}'", name);
    }
  }
  return changed(*this, [&](Layout& layout) {
    layout.axes = names;
    layout.axes.resize(layout.shape.size());
    return 0;
  });
}

Array Array::with_axes(std::initializer_list<const char*> names) const {
  return with_axes(std::vector<std::string>(names.begin(), names.end()));
}

Array Array::slice(std::size_t axis, std::int64_t start, std::int64_t stop, std::int64_t step) const {
  require_axis(*this, axis);
  if (step == 0) fail(ErrorKind::shape, "a slice's step cannot be 0");
  const std::int64_t first = origin()[axis], end = first + shape()[axis];
  const Int128 distance = step > 0 ? Int128{stop} - start : Int128{start} - stop;
  const bool inside = step > 0 ? start >= first && stop <= end : start < end && Int128{stop} + 1 >= first;
  if (!inside) {
    fail(ErrorKind::bounds, "the slice {}:{} by {} leaves axis {}, which spans {}:{}", start, stop, step, axis, first,
         end);
  }
  const auto count =
      static_cast<std::int64_t>(distance <= 0 ? 0 : (distance - 1) / (step > 0 ? step : -Int128{step}) + 1);
  return changed(*this, [&](Layout& layout) {
    const std::int64_t stride = layout.strides[axis];
    layout.shape[axis] = count;
    layout.origin[axis] = 0;
    if (count > 1) layout.strides[axis] *= step;
    return count == 0 ? 0 : (start - first) * stride;
  });
}

Array Array::select(std::size_t axis, std::int64_t index) const {
  require_axis(*this, axis);
  const std::int64_t first = origin()[axis], end = first + shape()[axis];
  if (index < first || index >= end) {
    fail(ErrorKind::bounds, "index {} is outside axis {}, which spans {}:{}", index, axis, first, end);
  }
  return changed(*this, [&](Layout& layout) {
    const std::int64_t moved = (index - first) * layout.strides[axis];
    const auto at = static_cast<std::ptrdiff_t>(axis);
    for (Shape* list : {&layout.shape, &layout.strides, &layout.origin}) list->erase(list->begin() + at);
    if (!layout.axes.empty()) layout.axes.erase(layout.axes.begin() + at);
    return moved;
  });
}

Array Array::transpose() const {
  Shape order = shape();
  std::iota(order.rbegin(), order.rend(), 0);
  return transpose(order);
}

Array Array::transpose(const Shape& order) const {
  Shape all = shape();
  std::iota(all.begin(), all.end(), 0);
  if (!std::is_permutation(order.begin(), order.end(), all.begin(), all.end())) {
    fail(ErrorKind::shape, "{} does not name each of {} axes once", to_string(order), rank());
  }
  return changed(*this, [&](Layout& layout) {
    for (Shape* list : {&layout.shape, &layout.strides, &layout.origin}) permute(*list, order);
    permute(layout.axes, order);
    return 0;
  });
}

Array Array::reshape(const Shape& shape) const {
  const Shape extents = with_inferred_extent(*this, shape);
  return changed(*this, [&](Layout& layout) {
    // Records kept as one array per field have no strides of their own to respect.
    if (layout.item_size == 0) layout.strides = detail::row_major(layout.shape, uint8, cpu()).strides;
    replace_front(layout.strides, rank(), strides_for(layout, rank(), extents));
    replace_front(layout.shape, rank(), extents);
    replace_front(layout.origin, rank(), std::vector<std::int64_t>(extents.size()));
    layout.axes.clear();
    return 0;
  });
}

std::vector<std::string> Array::field_names() const {
  return layout().record ? layout().record->names : std::vector<std::string>();
}

Array Array::field(std::string_view name) const {
  if (!layout().record) fail(ErrorKind::type, "an array of {} has no field '{}'", to_string(dtype()), name);
  const auto& [names, arrays] = *layout().record;
  std::string known;
  for (std::size_t k = 0; k < names.size(); ++k) {
    if (names[k] == name) return arrays[k];
    known += (k == 0 ? "" : ", ") + names[k];
  }
  fail(ErrorKind::name, "there is no field '{}'; the fields are {}", name, known);
}

}  // namespace ricci
