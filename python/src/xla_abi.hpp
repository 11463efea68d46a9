// The part of XLA's foreign function interface that Ricci uses, so that building needs no jaxlib. It has had this
// layout since its version 0.1, and XLA only ever appends to it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ricci::python::xla {

struct Failure;
struct Context;

/// Every structure starts so. XLA checks the size up to the end of the last member.
struct Header {
  std::size_t size = 0;
  struct Extension* extension = nullptr;
};

struct Version {
  Header header;
  int major, minor;
};

struct Metadata {
  std::size_t size;
  Version version;
  std::uint32_t traits;
};

/// XLA passes one of the kind `asks_for_metadata` when a handler is registered.
struct Extension {
  static constexpr int asks_for_metadata = 1;
  std::size_t size;
  int kind;
  Extension* next;
  Metadata* metadata;
};

struct Buffer {
  Header header;
  int type;
  void* data;
  std::int64_t rank;
  const std::int64_t* extents;
};

struct Buffers {
  Header header;
  std::int64_t count;
  const int* kinds;
  const Buffer* const* buffers;
};

struct Scalar {
  int type;
  const void* value;
};

struct Attributes {
  static constexpr int scalar = 3;
  Header header;
  std::int64_t count;
  const int* kinds;
  const void* names;
  const void* const* values;
};

struct NewFailure {
  static constexpr int invalid_argument = 3, resource_exhausted = 8, internal = 13;
  Header header{sizeof(NewFailure)};
  const char* message;
  int code;
};

struct OldFailure {
  Header header{sizeof(OldFailure)};
  Failure* failure;
};

struct StreamQuery {
  Header header{sizeof(StreamQuery)};
  Context* context;
  void* stream = nullptr;
};

struct OrdinalQuery {
  Header header{sizeof(OrdinalQuery)};
  Context* context;
  std::int32_t ordinal = 0;
};

struct NewMemory {
  Header header{sizeof(NewMemory)};
  Context* context;
  std::size_t bytes, alignment;
  void* data = nullptr;
};

struct OldMemory {
  Header header{sizeof(OldMemory)};
  Context* context;
  std::size_t bytes;
  void* data;
};

struct Api {
  Header header;
  Version version;
  const void* internal;
  Failure* (*create_failure)(NewFailure*);
  const void* describe_failure;
  void (*destroy_failure)(OldFailure*);
  const void* register_handler;
  Failure* (*find_stream)(StreamQuery*);
  const void *register_type, *find_user_data, *set_state, *find_state;
  Failure* (*allocate)(NewMemory*);
  Failure* (*release)(OldMemory*);
  const void *schedule_task, *count_threads, *create_future, *fulfil_future, *fail_future, *find_run;
  Failure* (*find_ordinal)(OrdinalQuery*);
};

struct Frame {
  Header header;
  const Api* api;
  Context* context;
  int stage;
  Buffers arguments, results;
  Attributes attributes;
};

}  // namespace ricci::python::xla
