// Making sharded arrays and taking them apart, in memory and through .npy files.
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "array/access.hpp"
#include "base/fail.hpp"
#include "group.hpp"
#include "io/npy_header.hpp"

namespace ricci::mpi {
namespace {

std::size_t checked_axis(Axis along, const Shape& shape, DType type) {
  if (type == DType::record) fail(ErrorKind::type, "an array of records cannot be sharded: shard each field");
  if (along.index < 0 || along.index >= std::ssize(shape)) {
    fail(ErrorKind::shape, "an array of shape {} has no axis {} to be split along", to_string(shape), along.index);
  }
  return static_cast<std::size_t>(along.index);
}

// Each rank opens the file for itself, so that one that fails leaves no other waiting.
class File {
 public:
  File(const std::string& path, int mode, std::string name) : name_(std::move(name)), writes_(mode != MPI_MODE_RDONLY) {
    check(MPI_File_open(MPI_COMM_SELF, path.c_str(), mode, MPI_INFO_NULL, &file_));
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (file_ != MPI_FILE_NULL) MPI_File_close(&file_);
  }

  /// Reads or writes contiguous host elements, which begin at `first` along `axis` of the whole at `offset`.
  void transfer(const Array& part, std::size_t axis, std::int64_t first, std::int64_t whole, std::uint64_t offset) {
    if (part.size() == 0) return;
    auto step = static_cast<std::int64_t>(part.item_size());
    std::int64_t runs = 1;
    for (std::size_t k = 0; k < part.rank(); ++k) (k < axis ? runs : step) *= k == axis ? 1 : part.shape()[k];
    const std::int64_t length = part.shape()[axis] * step;
    for (std::int64_t run = 0; run < runs; ++run) {
      move(static_cast<char*>(part.data()) + run * length, length,
           static_cast<std::int64_t>(offset) + (run * whole + first) * step);
    }
  }

  void move(char* data, std::int64_t bytes, std::int64_t offset) {
    for (std::int64_t done = 0; done < bytes;) {
      const auto wanted = static_cast<int>(std::min<std::int64_t>(bytes - done, 1 << 30));
      MPI_Status status;
      check(writes_ ? MPI_File_write_at(file_, offset + done, data + done, wanted, MPI_BYTE, &status)
                    : MPI_File_read_at(file_, offset + done, data + done, wanted, MPI_BYTE, &status));
      int count = 0;
      MPI_Get_count(&status, MPI_BYTE, &count);
      if (count <= 0) refuse(writes_ ? "the disk may be full" : "it ends early");
      done += count;
    }
  }

  void close() { check(MPI_File_close(&file_)); }

 private:
  void check(int code) const {
    if (code == MPI_SUCCESS) return;
    char text[MPI_MAX_ERROR_STRING];
    int length = 0;
    MPI_Error_string(code, text, &length);
    refuse(text);
  }

  [[noreturn]] void refuse(std::string_view why) const {
    fail(ErrorKind::io, "cannot {} '{}': {}; every rank must reach it under this path", writes_ ? "write" : "read",
         name_, why);
  }

  std::string name_;
  bool writes_;
  MPI_File file_ = MPI_FILE_NULL;
};

// The file that `path` names, through any links.
std::filesystem::path destination_of(const std::string& path) {
  std::error_code error;
  const std::filesystem::path found = std::filesystem::canonical(path, error);
  if (error) return path;
  if (!is_regular_file(found, error) || access(found.c_str(), W_OK) != 0) {
    fail(ErrorKind::io, "cannot write '{}': it is not a regular file that may be written; choose another path", path);
  }
  return found;
}

void write_part(const Group& group, const Sharded& array, const std::string& temporary, const std::string& path) {
  std::string header = io::format_npy_header({.dtype = array.dtype()}, array.shape());
  const auto bytes = static_cast<std::uint64_t>(detail::row_major(array.shape(), array.dtype(), cpu()).size) *
                     array.local().item_size();
  // Writing past this limit would kill the process with SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && header.size() + bytes > limit.rlim_cur) {
    fail(ErrorKind::io, "cannot write '{}': it needs {} bytes, and a file's limit is {}", path, header.size() + bytes,
         limit.rlim_cur);
  }
  Array part = array.device().is_host() ? array.local() : array.local().to(cpu());
  if (!part.is_contiguous()) part = part.copy();
  File file(temporary, MPI_MODE_WRONLY, path);
  if (group.rank() == 0) file.move(header.data(), std::ssize(header), 0);
  if (const std::optional<std::size_t> axis = array.axis()) {
    file.transfer(part, *axis, array.cuts()[group.rank()], array.shape()[*axis], header.size());
  } else if (group.rank() == 0) {
    file.move(static_cast<char*>(part.data()), static_cast<std::int64_t>(bytes), std::ssize(header));
  }
  file.close();
}

}  // namespace

Sharded Sharded::from_local(const Array& part, Axis along, MPI_Comm communicator) {
  return mpi::from_local(part, along, communicator);
}

Array Sharded::gather() const {
  if (!axis_) return local_;
  const Group::Want whole{0, {std::vector<std::int64_t>(shape_.size()), shape_}};
  const Array all = Group(communicator_)
                        .fetch({&whole, 1}, [&](std::size_t) -> const Sharded& { return *this; })[0]
                        .with_origin(origin_);
  return local_.axes().empty() ? all : all.with_axes(local_.axes());
}

Sharded Sharded::with_origin(const Shape& origin) const {
  const Group group(communicator_);
  if (!axis_) return group.replicated(local_.with_origin(origin));
  // A stand-in for the whole makes every rank refuse the same origins.
  const auto whole = std::make_shared<const detail::Layout>(detail::row_major(shape_, dtype(), device()));
  return group.sharded(local_, *axis_, cuts_,
                       detail::ArrayAccess::make(whole, nullptr, nullptr).with_origin(origin).origin());
}

Sharded Sharded::with_axes(std::vector<std::string> names) const {
  Sharded named = *this;
  named.local_ = local_.with_axes(std::move(names));
  return named;
}

Sharded from_local(const Array& part, Axis along, MPI_Comm communicator) {
  const Group group(communicator);
  std::size_t axis = 0;
  group.together([&] { axis = checked_axis(along, part.shape(), part.dtype()); });
  Shape others = part.shape(), origin = part.origin();
  others[axis] = origin[axis] = 0;
  group.require_same(Digest().mix(axis).mix(part.dtype()).mix_all(others).mix_all(origin).mix_all(part.axes()),
                     "the parts' type, their split axis, or their other axes");

  Shape cuts{0}, starts;
  bool follow_on = true, all_same = true;
  for (const Shape& theirs : group.all_gather({part.origin()[axis], part.shape()[axis]})) {
    starts.push_back(theirs[0]);
    if (cuts.back() == 0) origin[axis] = theirs[0];
    follow_on = follow_on && (theirs[1] == 0 || theirs[0] == origin[axis] + cuts.back());
    all_same = all_same && (theirs[1] == 0 || theirs[0] == origin[axis]);
    cuts.push_back(cuts.back() + theirs[1]);
  }
  if (!follow_on && !all_same) {
    fail(ErrorKind::shape, "the parts start at {} along axis {}, with gaps or overlaps; give them all the origin 0",
         to_string(starts), axis);
  }
  Sharded whole;
  group.together([&] { whole = group.sharded(part, axis, cuts, origin); });
  return whole;
}

Sharded load(const std::string& path, Axis along, MPI_Comm communicator, Device device) {
  const Group group(communicator);
  Sharded array;
  group.together([&] {
    InputFile start(path);
    const io::NpyHeader header = io::read_npy_header(start);
    const std::size_t axis = checked_axis(along, header.shape, header.element.dtype);
    const Shape cuts = group.even_cuts(header.shape[axis]);
    Shape stored = header.shape;
    stored[axis] = cuts[group.rank() + 1] - cuts[group.rank()];
    if (header.fortran_order) std::ranges::reverse(stored);
    const Array part = empty(stored, header.element.dtype, device.is_host() ? device : cpu());
    File(path, MPI_MODE_RDONLY, path)
        .transfer(part, header.fortran_order ? stored.size() - 1 - axis : axis, cuts[group.rank()], cuts.back(),
                  header.data_offset);
    io::decode_elements(header, static_cast<std::byte*>(part.data()), static_cast<std::size_t>(part.size()));
    array = group.sharded((header.fortran_order ? part.transpose() : part).to(device), axis, cuts, part.origin());
  });
  group.require_same(Digest().mix(along.index).mix(array.dtype()).mix_all(array.shape()),
                     fmt::format("the type, shape or split axis of '{}'", path));
  return array;
}

void save(const std::string& path, const Sharded& array) {
  const Group group(array.communicator());
  const bool leads = group.rank() == 0;
  std::filesystem::path destination;
  std::string temporary;
  group.together([&] {
    if (array.dtype() == DType::record) fail(ErrorKind::type, "records are not sharded: use ricci::save on one rank");
    if (!leads) return;
    destination = destination_of(path);
    temporary = fmt::format("{}.partial-{}", destination.string(), getpid());
    File(temporary, MPI_MODE_WRONLY | MPI_MODE_CREATE | MPI_MODE_EXCL, path).close();
  });
  temporary = group.broadcast(temporary, 0);
  try {
    group.together([&] { write_part(group, array, temporary, path); });
    group.together([&] {
      if (leads && rename(temporary.c_str(), destination.c_str()) != 0) {
        fail(ErrorKind::io, "cannot write '{}': {}; choose another path", path, describe_errno(errno));
      }
    });
  } catch (...) {
    group.together([&] { static_cast<void>(leads && unlink(temporary.c_str()) == 0); });
    throw;
  }
}

Device local_device(MPI_Comm communicator) {
  const Group group(communicator);
  MPI_Comm machine = MPI_COMM_NULL;
  MPI_Comm_split_type(communicator, MPI_COMM_TYPE_SHARED, static_cast<int>(group.rank()), MPI_INFO_NULL, &machine);
  int number = 0;
  MPI_Comm_rank(machine, &number);
  MPI_Comm_free(&machine);
  const Device best = best_device();
  if (best.is_host()) return best;
  std::vector<Device> gpus = devices();
  std::erase_if(gpus, [](Device device) { return device.is_host(); });
  return gpus.empty() ? best : gpus[static_cast<std::size_t>(number) % gpus.size()];
}

}  // namespace ricci::mpi
