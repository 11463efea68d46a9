// Arrays of structs: how a struct is laid out, and records stored as one array per field.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <ricci/array.hpp>

namespace ricci {

struct RecordType;

/// One member of a record.
struct Field {
  std::string name{};
  /// Bytes from the start of the record.
  std::size_t offset = 0;
  DType dtype = float64;
  /// The extents of a fixed array, in row-major order; none for a single value.
  Shape shape{};
  /// Set if, and only if, `dtype` is `record`.
  std::shared_ptr<const RecordType> record{};
};

/// The layout of a struct, known at run time. Bytes that belong to no field are padding.
struct RecordType {
  std::size_t size = 0;
  std::vector<Field> fields{};
};

/// The layout of the struct `T`, as `record<T>` makes it.
template <class T>
struct Record : RecordType {};

namespace detail {

template <class T>
concept DualElement = requires(T number) {
  number.value;
  number.partial;
} && std::is_same_v<decltype(T::value), decltype(T::partial)> && sizeof(T) == 2 * sizeof(T::value);

/// Takes C arrays and `std::array`s apart, at any depth.
template <class T>
struct FixedArray {
  using Element = T;
  static void add_extents(Shape&) {}
};

template <class T, std::size_t N>
struct FixedArray<T[N]> {
  using Element = typename FixedArray<std::remove_cv_t<T>>::Element;
  static void add_extents(Shape& shape) {
    shape.push_back(N);
    FixedArray<std::remove_cv_t<T>>::add_extents(shape);
  }
};

template <class T, std::size_t N>
struct FixedArray<std::array<T, N>> : FixedArray<T[N]> {};

template <class T>
using ElementOf = typename FixedArray<std::remove_cv_t<T>>::Element;

template <class Class, class Type>
std::size_t offset_of(Type Class::* member) {
  alignas(Class) static std::byte bytes[sizeof(Class)];
  const auto* object = reinterpret_cast<const Class*>(bytes);
  return static_cast<std::size_t>(reinterpret_cast<const std::byte*>(std::addressof(object->*member)) - bytes);
}

/// `T` as a field, where its elements need no description from the caller.
template <class T>
Field describe(std::string name = {}, std::size_t offset = 0) {
  using Element = ElementOf<T>;
  Field field{std::move(name), offset};
  FixedArray<std::remove_cv_t<T>>::add_extents(field.shape);
  if constexpr (std::is_enum_v<Element>) {
    field.dtype = dtype_of<std::underlying_type_t<Element>>();
  } else if constexpr (DualElement<Element>) {
    using Part = decltype(Element::value);
    field.dtype = DType::record;
    field.record =
        std::make_shared<const RecordType>(RecordType{sizeof(Element),
                                                      {describe<Part>("value", offset_of(&Element::value)),
                                                       describe<Part>("partial", offset_of(&Element::partial))}});
  } else {
    static_assert(dtype_of<Element>() != DType::record, "describe this struct with ricci::record, and pass that too");
    field.dtype = dtype_of<Element>();
  }
  return field;
}

/// The offset waits for `record<T>`, since the member may be one of a base of `T`.
template <class Class, class Type>
struct Member {
  Type Class::* pointer;
  Field field;
};

}  // namespace detail

/// A member that is a number, an enum, a complex or dual number, or a fixed array of them.
template <class Class, class Type>
detail::Member<Class, Type> field(std::string name, Type Class::* member) {
  return {member, detail::describe<Type>(std::move(name))};
}

/// A member that is a struct, or a fixed array of them.
template <class Class, class Type>
detail::Member<Class, Type> field(std::string name, Type Class::* member,
                                  const Record<detail::ElementOf<Type>>& nested) {
  Field described{std::move(name), 0, DType::record, {}, std::make_shared<const RecordType>(nested)};
  detail::FixedArray<std::remove_cv_t<Type>>::add_extents(described.shape);
  return {member, std::move(described)};
}

/// Describes the struct `T`. Members that are left out are never read or written.
template <class T, class... Classes, class... Types>
Record<T> record(detail::Member<Classes, Types>... members) {
  Record<T> layout{{sizeof(T)}};
  ((members.field.offset = detail::offset_of<T, Types>(members.pointer)), ...);
  (layout.fields.push_back(std::move(members.field)), ...);
  return layout;
}

/// Records stored as one array per field, with no copy. The records have the shape of the field of least rank; a
/// field with more axes is a fixed array.
Array from_fields(const std::vector<std::pair<std::string, Array>>& fields);

/// Interleaved records in row-major order, whose fields are not set. Each field must be aligned.
Array empty(const Shape& shape, const RecordType& type, Device device = cpu());

/// The caller's records, with no copy; `strides` count records. A field that cannot be addressed in place, as in a
/// packed struct, is copied now and is read-only.
Array view(void* data, const RecordType& type, const Shape& shape, const Shape& strides, Device device = cpu(),
           bool read_only = false, std::shared_ptr<const void> owner = {});

/// The layout of interleaved records. For one array per field, a layout in which they could be interleaved.
RecordType record_type(const Array& records);

}  // namespace ricci
