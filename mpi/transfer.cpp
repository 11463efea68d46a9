// An array travels as a series of short messages. So any size fits MPI's `int` counts, and elements that are strided
// or on a GPU need only one small buffer on their way.
#include "transfer.hpp"

#include <dlfcn.h>

#include <cstdlib>

#include "array/access.hpp"
#include "array/record.hpp"
#include "backend/staging.hpp"
#include "ir/program.hpp"

namespace ricci::mpi {
namespace {

constexpr std::size_t longest_message = backend::staging_bytes;

bool takes_device_pointers() {
  static const bool takes = [] {
    const char* const setting = std::getenv("RICCI_MPI_DEVICE_POINTERS");
    if (setting != nullptr && std::string_view(setting) == "0") return false;
    // Open MPI and MPICH both have this extension, but declare it in different headers.
    const auto query = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "MPIX_Query_cuda_support"));
    // Open MPI 4 answers for how it was built, even when the support is switched off, as conda-forge's is by default.
    const auto* const switched_on = static_cast<const bool*>(dlsym(RTLD_DEFAULT, "opal_cuda_support"));
    return query != nullptr && query() != 0 && (switched_on == nullptr || *switched_on);
  }();
  return takes;
}

/// One direction of an exchange: the messages for each peer, and the buffer that they pass through.
class Lane {
 public:
  Lane(std::size_t ranks, std::span<const Transfer> transfers) : messages_(ranks) {
    for (const auto& [peer, array] : transfers) {
      for (const Box& chunk : chunks_of(array.shape(), array.item_size(), longest_message)) {
        const Array& message = messages_[peer].emplace_back(part_of(array, chunk));
        if (!travels_in_place(message) && !buffer_) make_buffer(message.device());
      }
    }
  }

  std::size_t count(std::size_t peer) const { return messages_[peer].size(); }
  bool lies_on_gpu() const { return !place_.is_host(); }
  Device place() const { return place_; }

  /// What MPI reads or writes; nothing past the last message.
  std::span<std::byte> bytes(std::size_t peer, std::size_t k) const {
    if (k >= count(peer)) return {};
    const Array& message = messages_[peer][k];
    return {static_cast<std::byte*>(travels_in_place(message) ? message.data() : buffer_.get()),
            static_cast<std::size_t>(message.size()) * message.item_size()};
  }

  void pack(std::size_t peer, std::size_t k) const {
    if (is_staged(peer, k)) staged(messages_[peer][k]).copy_from(messages_[peer][k]);
  }

  void unpack(std::size_t peer, std::size_t k) const {
    if (is_staged(peer, k)) messages_[peer][k].copy_from(staged(messages_[peer][k]));
  }

 private:
  static bool travels_in_place(const Array& message) { return message.device().is_host() && message.is_contiguous(); }
  bool is_staged(std::size_t peer, std::size_t k) const {
    return k < count(peer) && !travels_in_place(messages_[peer][k]);
  }

  void make_buffer(Device device) {
    if (device.is_host()) {
      const auto storage = detail::host_memory().allocate(device, longest_message, {});
      buffer_ = {storage, storage->bytes};
    } else {
      buffer_ = backend::borrow_staging(
          device, takes_device_pointers() ? backend::Staging::device : backend::Staging::pinned_host);
    }
    if (device.is_host() || takes_device_pointers()) place_ = device;
  }

  // A copy to or from borrowed memory has finished when it returns, which MPI needs: it knows nothing of streams.
  Array staged(const Array& message) const {
    const Shape strides = detail::row_major(message.shape(), message.dtype(), place_).strides;
    return view(buffer_.get(), message.dtype(), message.shape(), strides, place_);
  }

  std::vector<std::vector<Array>> messages_;
  std::shared_ptr<void> buffer_;
  Device place_ = cpu();
};

// A copy that fails does not stop the messages, or a peer would wait for ever. Gives the first failure.
std::exception_ptr pass_messages(const Group& group, const Lane& out, const Lane& in) {
  std::exception_ptr failure;
  const auto attempt = [&](FunctionRef<void()> copy) {
    try {
      if (!failure) copy();
    } catch (...) {
      failure = std::current_exception();
    }
  };
  for (std::size_t shift = 1; shift < group.size(); ++shift) {
    const std::size_t to = (group.rank() + shift) % group.size();
    const std::size_t from = (group.rank() + group.size() - shift) % group.size();
    for (std::size_t k = 0; k < std::max(out.count(to), in.count(from)); ++k) {
      attempt([&] { out.pack(to, k); });
      group.send_and_receive(out.bytes(to, k), to, in.bytes(from, k), from);
      attempt([&] { in.unpack(from, k); });
    }
  }
  return failure;
}

Array own_part(std::size_t rank, const Sharded& array, Box box) {
  box.first[*array.axis()] -= array.cuts()[rank];
  return part_of(array.local(), box);
}

Array empty_like(const Array& model, const Shape& shape) {
  if (model.dtype() != DType::record) return empty(shape, model.dtype(), model.device());
  // Records with no address, such as those of an empty vector, do not show where their fields lie.
  return empty(shape, model.data() != nullptr ? record_type(model) : detail::aligned_record_type(model),
               model.device());
}

}  // namespace

void exchange(const Group& group, std::span<const Transfer> sends, std::span<const Transfer> receives) {
  std::optional<Lane> out, in;
  group.together([&] {
    out.emplace(group.size(), sends);
    in.emplace(group.size(), receives);
  });
  std::exception_ptr failure;
  const auto pass = [&] { failure = pass_messages(group, *out, *in); };
  const Lane& either = out->lies_on_gpu() ? *out : *in;
  either.lies_on_gpu() ? backend::with_current_gpu(either.place(), pass) : pass();
  group.together([&] {
    if (failure) std::rethrow_exception(failure);
  });
}

void fetch(const Group& group, std::span<const Want> wants, FunctionRef<const Sharded&(std::size_t)> source) {
  // For each owner: a source, then the first positions and extents of a box, and so on.
  std::vector<Shape> requests(group.size());
  std::vector<Transfer> sends, receives;
  group.together([&] {
    for (const auto& [which, first, place] : wants) {
      const Sharded& array = source(which);
      const std::size_t axis = *array.axis();
      const Box box{first, place.shape()};
      for (std::size_t owner = 0; owner < group.size(); ++owner) {
        const Share wanted = box.along(axis), held = share_of(array.cuts(), owner);
        const Box part = box.with(axis, {std::max(wanted.first, held.first), std::min(wanted.end, held.end)});
        if (ir::volume(part.extent) == 0) continue;
        const Array room = part_of(place, axis, {part.first[axis] - wanted.first, part.along(axis).end - wanted.first});
        if (owner == group.rank()) {
          room.copy_from(own_part(owner, array, part));
          continue;
        }
        receives.push_back({owner, room});
        Shape& request = requests[owner];
        request.push_back(static_cast<std::int64_t>(which));
        request.insert(request.end(), part.first.begin(), part.first.end());
        request.insert(request.end(), part.extent.begin(), part.extent.end());
      }
    }
  });
  const std::vector<Shape> asked = group.all_to_all(requests);
  for (std::size_t peer = 0; peer < group.size(); ++peer) {
    for (std::span<const std::int64_t> rest = asked[peer]; !rest.empty();) {
      const Sharded& array = source(static_cast<std::size_t>(rest[0]));
      const std::size_t axes = array.shape().size();
      sends.push_back({peer, own_part(group.rank(), array, {rest.subspan(1, axes), rest.subspan(1 + axes, axes)})});
      rest = rest.subspan(1 + 2 * axes);
    }
  }
  exchange(group, sends, receives);
}

Array fetch(const Group& group, const Sharded& array, const Box& box) {
  Array copy;
  std::vector<Sharded> sources;
  std::vector<Want> wants;
  group.together([&] {
    copy = empty_like(array.local(), box.extent);
    for (const Array& leaf : leaves_of(array.local())) sources.push_back(group.leaf_of(array, leaf));
    for (const Array& leaf : leaves_of(copy)) {
      Shape first = box.first;
      first.resize(leaf.rank());
      wants.push_back({wants.size(), first, leaf});
    }
  });
  fetch(group, wants, [&](std::size_t leaf) -> const Sharded& { return sources[leaf]; });
  return copy;
}

Array gather_on_first(const Group& group, const Sharded& array) {
  if (!array.axis()) return array.local();
  const Box whole = Box::of(array.shape());
  const Array copy = fetch(group, array, group.rank() == 0 ? whole : whole.with(*array.axis(), {}));
  return copy.with_origin(array.origin()).with_axes(array.local().axes());
}

}  // namespace ricci::mpi
