// One .npy file for all ranks, through MPI-IO.
#include <fcntl.h>
#include <sys/resource.h>

#include <cstring>

#include <ricci/files.hpp>

#include "array/record.hpp"
#include "base/fail.hpp"
#include "io/npy_header.hpp"
#include "ir/program.hpp"
#include "transfer.hpp"

namespace ricci::mpi {
namespace {

constexpr std::size_t chunk_bytes = 2 << 20;

// Each rank opens the file for itself, so that one that fails leaves no other waiting.
class File {
 public:
  enum class Use : std::uint8_t { read, write };

  /// Errors speak of `name`.
  File(const std::string& path, Use use, std::string name)
      : name_(std::move(name)),
        writes_(use == Use::write),
        descriptor_(open(path.c_str(), (writes_ ? O_WRONLY : O_RDONLY) | O_CLOEXEC)) {
    if (!descriptor_) refuse(describe_errno(errno) + "; every rank must reach it under this path");
    // MPI never sees the path. Open MPI crashes on a long one, refuses a single letter and makes lock files beside it;
    // ROMIO takes whatever comes before a colon for a file system's name.
    const std::string alias = fmt::format("/proc/self/fd/{}", descriptor_.get());
    check(MPI_File_open(MPI_COMM_SELF, alias.c_str(), writes_ ? MPI_MODE_WRONLY : MPI_MODE_RDONLY, MPI_INFO_NULL,
                        &file_));
    MPI_File_set_errhandler(file_, MPI_ERRORS_RETURN);
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (file_ != MPI_FILE_NULL) MPI_File_close(&file_);
  }

  /// Reads or writes. Open MPI reports a full disk only by a short count.
  void move(std::byte* data, std::int64_t bytes, std::int64_t offset) {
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

  /// Each rank syncs what it wrote, since the one that renames the file may be on another machine.
  void sync_and_close() {
    check(MPI_File_sync(file_));
    check(MPI_File_close(&file_));
  }

 private:
  void check(int code) const {
    if (code == MPI_SUCCESS) return;
    char text[MPI_MAX_ERROR_STRING];
    int length = 0;
    MPI_Error_string(code, text, &length);
    refuse(text);
  }

  [[noreturn]] void refuse(std::string_view why) const {
    fail(ErrorKind::io, "cannot {} '{}': {}", writes_ ? "write" : "read", name_, why);
  }

  std::string name_;
  bool writes_;
  Descriptor descriptor_;
  MPI_File file_ = MPI_FILE_NULL;
};

/// A file's data as rows of bytes, one for each position on the axes before the split one. A rank has a run of each.
struct Rows {
  /// `shape` is in the file's order, and `offset` is where its data start.
  Rows(const Shape& shape, std::size_t axis, Share own, std::size_t item_size, std::uint64_t offset)
      : start(static_cast<std::int64_t>(offset)), count(ir::volume(std::span(shape).first(axis))) {
    const std::int64_t step = ir::volume(std::span(shape).subspan(axis + 1)) * static_cast<std::int64_t>(item_size);
    length = shape[axis] * step;
    run = {own.first * step, own.end * step};
  }

  /// A call for each run would be slow, and a page of the file holds every rank's anyway.
  bool are_many_and_short() const { return count > 256 && length < 4096; }

  /// Moves some of a rank's bytes, which begin at `position` among all of its own.
  void move(File& file, std::byte* data, std::int64_t position, std::int64_t bytes) const {
    if (run.size() == length) return file.move(data, bytes, start + position);
    for (const std::int64_t end = position + bytes; position < end;) {
      const std::int64_t row = position / run.size(), within = position % run.size();
      const std::int64_t some = std::min(run.size() - within, end - position);
      file.move(data, some, start + row * length + run.first + within);
      data += some;
      position += some;
    }
  }

  std::int64_t start, count, length;
  Share run;
};

void read_runs(File& file, const Rows& rows, std::byte* data) {
  if (!rows.are_many_and_short() || rows.run.size() == 0) return rows.move(file, data, 0, rows.count * rows.run.size());
  std::vector<std::byte> band(std::min(chunk_bytes, static_cast<std::size_t>(rows.count * rows.length)));
  const std::int64_t at_once = std::ssize(band) / rows.length;
  for (std::int64_t first = 0; first < rows.count; first += at_once) {
    const std::int64_t count = std::min(at_once, rows.count - first);
    file.move(band.data(), count * rows.length, rows.start + first * rows.length);
    for (std::int64_t row = 0; row < count; ++row, data += rows.run.size()) {
      std::memcpy(data, band.data() + row * rows.length + rows.run.first, static_cast<std::size_t>(rows.run.size()));
    }
  }
}

Array read_part(const std::string& path, io::NpyHeader header, std::size_t axis, Share own, Device device) {
  Shape stored = header.shape;
  if (header.fortran_order) std::ranges::reverse(stored);
  const Rows rows(stored, header.fortran_order ? stored.size() - 1 - axis : axis, own,
                  detail::element_size(header.element), header.data_offset);
  header.shape[axis] = own.size();
  header.data_bytes = static_cast<std::uint64_t>(rows.count * rows.run.size());
  File file(path, File::Use::read, path);
  return io::from_stored(header, device.is_host() ? device : cpu(),
                         [&](std::byte* data) { read_runs(file, rows, data); })
      .to(device);
}

/// Writes the elements of a split array, a chunk at a time.
class Writer {
 public:
  Writer(const Group& group, const Sharded& array, const Field& element, std::size_t header_bytes)
      : group_(group),
        array_(array),
        element_(element),
        item_size_(detail::element_size(element)),
        rows_(array.shape(), *array.axis(), share_of(array.cuts(), group.rank()), item_size_, header_bytes) {}

  /// Collective.
  void write(const std::string& temporary, const std::string& path) {
    group_.together([&] {
      // Writing past this limit would kill the process with SIGXFSZ.
      const auto bytes = static_cast<std::uint64_t>(rows_.start + rows_.count * rows_.length);
      if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
        fail(ErrorKind::io, "cannot write '{}': it needs {} bytes, and a file's limit is {}", path, bytes,
             limit.rlim_cur);
      }
      file_.emplace(temporary, File::Use::write, path);
    });
    rows_.are_many_and_short() ? write_whole_rows() : group_.together([&] { write_own_runs(); });
    group_.together([&] { file_->sync_and_close(); });
  }

 private:
  std::int64_t bytes_in(const Box& box) const { return ir::volume(box.extent) * static_cast<std::int64_t>(item_size_); }

  void write_own_runs() {
    std::int64_t position = 0;
    for (const Box& chunk : chunks_of(array_.local().shape(), item_size_, chunk_bytes)) {
      const Array stored = io::to_stored(part_of(array_.local(), chunk), element_);
      rows_.move(*file_, static_cast<std::byte*>(stored.data()), position, bytes_in(chunk));
      position += bytes_in(chunk);
    }
  }

  // The ranks take turns at the file's chunks, each fetching what the others hold of its own.
  void write_whole_rows() {
    const std::vector<Box> chunks = chunks_of(array_.shape(), item_size_, chunk_bytes);
    std::int64_t offset = rows_.start;
    for (std::size_t first = 0; first < chunks.size(); first += group_.size()) {
      Box own = chunks[0].with(0, {});
      std::int64_t own_offset = 0;
      for (std::size_t k = first; k < std::min(first + group_.size(), chunks.size()); offset += bytes_in(chunks[k++])) {
        if (k != first + group_.rank()) continue;
        own = chunks[k];
        own_offset = offset;
      }
      const Array elements = fetch(group_, array_, own);
      group_.together([&] {
        const Array stored = io::to_stored(elements, element_);
        file_->move(static_cast<std::byte*>(stored.data()), bytes_in(own), own_offset);
      });
    }
  }

  const Group& group_;
  const Sharded& array_;
  const Field& element_;
  std::size_t item_size_;
  Rows rows_;
  std::optional<File> file_;
};

}  // namespace

Sharded load(const std::string& path, Axis along, MPI_Comm communicator, Device device) {
  const Group group(communicator);
  Sharded array;
  group.together([&] {
    InputFile start(path);
    if (!start.remaining()) fail(ErrorKind::io, "cannot read '{}' in parts: it is not a regular file", path);
    const io::NpyHeader header = io::read_npy_header(start);
    const Partition partition = group.evenly(header.shape, checked_axis(along, header.shape));
    const Array part = read_part(path, header, partition.axis, share_of(partition.cuts, group.rank()), device);
    array = group.sharded(part, partition, part.origin());
    if (!header.labels.origin.empty()) array = array.with_origin(header.labels.origin);
    if (!header.labels.axes.empty()) array = array.with_axes(header.labels.axes);
  });
  group.require_same(layout_digest(stand_in_for(array)).mix(along.index),
                     fmt::format("the type, shape or split axis of '{}'", path));
  return array;
}

void save(const std::string& path, const Sharded& array) {
  const Group group(array.communicator());
  const auto on_first = [&](FunctionRef<void()> work) { group.together([&] { group.rank() == 0 ? work() : void(); }); };
  if (!array.axis()) return on_first([&] { ricci::save(path, array.local()); });

  Field element{.dtype = array.dtype()};
  if (array.dtype() == DType::record) {
    element.record = std::make_shared<const RecordType>(detail::aligned_record_type(array.local()));
  }
  const std::string header = io::format_npy_header(element, array.shape(), {array.origin(), array.local().axes()});
  std::optional<OutputFile> file;
  try {
    on_first([&] {
      if (detail::require_format(path) != detail::FileFormat::npy || path == "-")
        fail(ErrorKind::io, "cannot write '{}': an array that is split is saved in a .npy file", path);
      file.emplace(path).write(header);
    });
    const std::string temporary = group.broadcast(file ? file->temporary_path() : "", 0);
    if (!temporary.empty()) {
      Writer(group, array, element, header.size()).write(temporary, path);
      return on_first([&] { file->commit(); });
    }
    // A pipe or a device takes its bytes in order, from one process.
    for (const Box& chunk : chunks_of(array.shape(), detail::element_size(element), chunk_bytes)) {
      const Array elements = fetch(group, array, group.rank() == 0 ? chunk : chunk.with(0, {}));
      on_first([&] {
        const Array stored = io::to_stored(elements, element);
        file->write(
            {static_cast<const char*>(stored.data()), static_cast<std::size_t>(stored.size()) * stored.item_size()});
      });
    }
    on_first([&] { file->commit(); });
  } catch (...) {
    // No rank hears of the failure while the partial file is still there.
    group.together([&] { file.reset(); });
    throw;
  }
}

}  // namespace ricci::mpi
