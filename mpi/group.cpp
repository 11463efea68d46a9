#include "group.hpp"

#include <algorithm>
#include <atomic>

#include "base/fail.hpp"

namespace ricci::mpi {
namespace {

// MPI counts in `int`.
constexpr std::size_t longest_message = std::size_t{1} << 30;

std::atomic<std::int64_t> sent{0};

int free_duplicate(MPI_Comm, int, void* attribute, void*) {
  const std::unique_ptr<MPI_Comm> duplicate(static_cast<MPI_Comm*>(attribute));
  return MPI_Comm_free(duplicate.get());
}

// A duplicate keeps these messages apart from the caller's. It lasts as long as the original.
MPI_Comm duplicate_of(MPI_Comm communicator) {
  int started = 0, ended = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  if (started == 0 || ended != 0) fail(ErrorKind::device, "ricci::mpi works only between MPI_Init and MPI_Finalize");
  if (communicator == MPI_COMM_NULL) fail(ErrorKind::device, "the communicator is MPI_COMM_NULL");
  static const int key = [] {
    int made = 0;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, free_duplicate, &made, nullptr);
    return made;
  }();
  MPI_Comm* duplicate = nullptr;
  int found = 0;
  MPI_Comm_get_attr(communicator, key, static_cast<void*>(&duplicate), &found);
  if (found != 0) return *duplicate;
  duplicate = new MPI_Comm;
  MPI_Comm_dup(communicator, duplicate);
  MPI_Comm_set_errhandler(*duplicate, MPI_ERRORS_ARE_FATAL);
  MPI_Comm_set_attr(communicator, key, duplicate);
  return *duplicate;
}

bool travels_in_place(const Array& array) { return array.device().is_host() && array.is_contiguous(); }

std::size_t bytes_of(const Array& array) { return static_cast<std::size_t>(array.size()) * array.item_size(); }

// The part of `box` that `owner` holds, if any.
std::optional<Box> held_by(std::size_t owner, const Sharded& array, Box box) {
  const std::size_t axis = *array.axis();
  const std::int64_t end = std::min(box.first[axis] + box.extent[axis], array.cuts()[owner + 1]);
  box.first[axis] = std::max(box.first[axis], array.cuts()[owner]);
  box.extent[axis] = end - box.first[axis];
  if (std::ranges::any_of(box.extent, [](std::int64_t extent) { return extent <= 0; })) return std::nullopt;
  return box;
}

Array own_part(std::size_t rank, const Sharded& array, Box box) {
  box.first[*array.axis()] -= array.cuts()[rank];
  return part_of(array.local(), box);
}

}  // namespace

std::int64_t bytes_sent() { return sent; }

Array part_of(const Array& array, const Box& box) {
  Array part = array.with_origin(std::vector<std::int64_t>(array.rank()));
  for (std::size_t axis = 0; axis < array.rank(); ++axis) {
    part = part.slice(axis, box.first[axis], box.first[axis] + box.extent[axis]);
  }
  return part;
}

Array part_of(const Array& array, std::size_t axis, std::int64_t first, std::int64_t end) {
  Shape origin = array.origin();
  origin[axis] += first;
  return array.slice(axis, origin[axis], origin[axis] + (end - first)).with_origin(origin);
}

Group::Group(MPI_Comm communicator) : callers_(communicator), own_(duplicate_of(communicator)) {
  int rank = 0, size = 0;
  MPI_Comm_rank(own_, &rank);
  MPI_Comm_size(own_, &size);
  rank_ = static_cast<std::size_t>(rank);
  size_ = static_cast<std::size_t>(size);
}

void Group::together(FunctionRef<void()> work) const {
  std::optional<Error> error;
  std::exception_ptr foreign;
  try {
    work();
  } catch (const Error& thrown) {
    error = thrown;
  } catch (const std::bad_alloc&) {
    error.emplace(ErrorKind::limit, "out of memory; use more ranks");
  } catch (...) {
    foreign = std::current_exception();
    error.emplace(ErrorKind::trace, "the caller's code threw an exception");
  }
  // The least of each: the first rank that failed, and whether all did.
  int outcome[] = {static_cast<int>(error ? rank_ : size_), error ? 1 : 0};
  MPI_Allreduce(MPI_IN_PLACE, outcome, 2, MPI_INT, MPI_MIN, own_);
  const auto first = static_cast<std::size_t>(outcome[0]);
  if (first == size_) return;
  const std::string report =
      broadcast(error ? static_cast<char>(error->kind()) + std::string(error->message()) : "", first);
  if (foreign) std::rethrow_exception(foreign);
  fail(static_cast<ErrorKind>(report[0]), "{}{}", outcome[1] != 0 ? "" : fmt::format("on rank {}: ", first),
       report.substr(1));
}

void Group::require_same(const Digest& digest, std::string_view what) const {
  const std::vector<Shape> all = all_gather({digest.low});
  const auto other = std::ranges::find_if(all, [&](const Shape& theirs) { return theirs != all[0]; });
  if (other != all.end()) {
    fail(ErrorKind::shape, "ranks 0 and {} disagree about {}, which must be the same on all", other - all.begin(),
         what);
  }
}

std::vector<Shape> Group::all_gather(const Shape& numbers) const {
  const auto count = static_cast<int>(numbers.size());
  std::vector<int> counts(size_), starts(size_ + 1);
  MPI_Allgather(&count, 1, MPI_INT, counts.data(), 1, MPI_INT, own_);
  for (std::size_t k = 0; k < size_; ++k) starts[k + 1] = starts[k] + counts[k];
  std::vector<Shape> all(size_);
  if (starts.back() == 0) return all;
  std::vector<std::int64_t> joined(static_cast<std::size_t>(starts.back()));
  MPI_Allgatherv(numbers.data(), count, MPI_INT64_T, joined.data(), counts.data(), starts.data(), MPI_INT64_T, own_);
  for (std::size_t k = 0; k < size_; ++k) all[k].assign(joined.begin() + starts[k], joined.begin() + starts[k + 1]);
  return all;
}

std::string Group::broadcast(std::string text, std::size_t from) const {
  auto length = static_cast<int>(text.size());
  MPI_Bcast(&length, 1, MPI_INT, static_cast<int>(from), own_);
  text.resize(static_cast<std::size_t>(length));
  MPI_Bcast(text.data(), length, MPI_CHAR, static_cast<int>(from), own_);
  return text;
}

void Group::exchange(std::span<const Transfer> sends, std::span<const Transfer> receives) const {
  std::vector<Array> outgoing, incoming;
  const auto staging = [](const Array& array) {
    if (travels_in_place(array)) return array;
    return empty(array.shape(), array.dtype(), array.device().is_host() ? array.device() : cpu());
  };
  together([&] {
    for (const Transfer& receive : receives) incoming.push_back(staging(receive.array));
    for (const Transfer& send : sends) {
      outgoing.push_back(staging(send.array));
      if (!travels_in_place(send.array)) outgoing.back().copy_from(send.array);
    }
  });

  std::vector<MPI_Request> requests;
  const auto post = [&](auto start, const Array& array, std::size_t peer) {
    for (std::size_t done = 0; done < bytes_of(array); done += longest_message) {
      start(static_cast<std::byte*>(array.data()) + done,
            static_cast<int>(std::min(longest_message, bytes_of(array) - done)), MPI_BYTE, static_cast<int>(peer), 0,
            own_, &requests.emplace_back());
    }
  };
  for (std::size_t k = 0; k < receives.size(); ++k) post(MPI_Irecv, incoming[k], receives[k].peer);
  for (std::size_t k = 0; k < sends.size(); ++k) {
    post(MPI_Isend, outgoing[k], sends[k].peer);
    sent += static_cast<std::int64_t>(bytes_of(outgoing[k]));
  }
  MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);

  together([&] {
    for (std::size_t k = 0; k < receives.size(); ++k) {
      if (!travels_in_place(receives[k].array)) receives[k].array.copy_from(incoming[k]);
    }
  });
}

std::vector<Array> Group::fetch(std::span<const Want> wants, FunctionRef<const Sharded&(std::size_t)> source) const {
  Shape request;
  for (const auto& [which, box] : wants) {
    request.push_back(static_cast<std::int64_t>(which));
    request.insert(request.end(), box.first.begin(), box.first.end());
    request.insert(request.end(), box.extent.begin(), box.extent.end());
  }
  const std::vector<Shape> requests = all_gather(request);
  if (std::ranges::all_of(requests, [](const Shape& numbers) { return numbers.empty(); })) return {};

  std::vector<Array> copies;
  std::vector<Transfer> sends, receives;
  together([&] {
    for (std::size_t peer = 0; peer < size_; ++peer) {
      for (std::span<const std::int64_t> rest = requests[peer]; peer != rank_ && !rest.empty();) {
        const Sharded& array = source(static_cast<std::size_t>(rest[0]));
        const std::size_t axes = array.shape().size();
        const auto held = held_by(rank_, array, {rest.subspan(1, axes), rest.subspan(1 + axes, axes)});
        if (held) sends.push_back({peer, own_part(rank_, array, *held)});
        rest = rest.subspan(1 + 2 * axes);
      }
    }
    for (const auto& [which, box] : wants) {
      const Sharded& array = source(which);
      const std::size_t axis = *array.axis();
      copies.push_back(empty(box.extent, array.dtype(), array.device()));
      for (std::size_t owner = 0; owner < size_; ++owner) {
        const std::optional<Box> held = held_by(owner, array, box);
        if (!held) continue;
        const std::int64_t first = held->first[axis] - box.first[axis];
        const Array place = copies.back().slice(axis, first, first + held->extent[axis]);
        owner == rank_ ? place.copy_from(own_part(rank_, array, *held)) : receives.push_back({owner, place});
      }
    }
  });
  exchange(sends, receives);
  return copies;
}

Shape Group::even_cuts(std::int64_t extent) const {
  const auto parts = static_cast<std::int64_t>(size_);
  Shape cuts;
  for (std::int64_t k = 0; k <= parts; ++k) cuts.push_back(extent / parts * k + std::min(k, extent % parts));
  return cuts;
}

Sharded Group::replicated(const Array& whole) const {
  Sharded array;
  array.local_ = whole;
  array.shape_ = whole.shape();
  array.origin_ = whole.origin();
  array.communicator_ = callers_;
  return array;
}

Sharded Group::sharded(const Array& local, std::size_t axis, Shape cuts, const Shape& origin) const {
  Shape own_origin = origin;
  own_origin[axis] += cuts[rank_];
  Sharded array = replicated(local.with_origin(own_origin));
  array.shape_[axis] = cuts.back();
  array.origin_ = origin;
  array.axis_ = axis;
  array.cuts_ = std::move(cuts);
  return array;
}

Sharded Group::share_of(const Array& whole, std::size_t axis) const {
  const Shape cuts = even_cuts(whole.shape()[axis]);
  return sharded(part_of(whole, axis, cuts[rank_], cuts[rank_ + 1]), axis, cuts, whole.origin());
}

}  // namespace ricci::mpi
