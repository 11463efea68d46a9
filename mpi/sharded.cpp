// Making sharded arrays and taking them apart.
#include "base/fail.hpp"
#include "transfer.hpp"

namespace ricci::mpi {

Sharded Sharded::from_local(const Array& part, Axis along, MPI_Comm communicator) {
  return mpi::from_local(part, along, communicator);
}

Array Sharded::gather() const {
  if (!axis_) return local_;
  return fetch(Group(communicator_), *this, Box::of(shape_)).with_origin(origin_).with_axes(local_.axes());
}

Sharded Sharded::with_origin(const Shape& origin) const {
  const Group group(communicator_);
  if (!axis_) return group.replicated(local_.with_origin(origin));
  // The whole's stand-in makes every rank refuse the same origins.
  return group.sharded(local_, {*axis_, cuts_}, stand_in_for(*this).with_origin(origin).origin());
}

Sharded Sharded::with_axes(std::vector<std::string> names) const {
  Sharded named = *this;
  named.local_ = local_.with_axes(std::move(names));
  return named;
}

Sharded Sharded::with_axes(std::initializer_list<const char*> names) const {
  return with_axes(std::vector<std::string>(names.begin(), names.end()));
}

Sharded Sharded::field(std::string_view name) const { return Group(communicator_).leaf_of(*this, local_.field(name)); }

Sharded from_local(const Array& part, Axis along, MPI_Comm communicator) {
  const Group group(communicator);
  std::size_t axis = 0;
  group.together([&] { axis = checked_axis(along, part.shape()); });
  group.require_same(layout_digest(part, axis).mix(axis), "the parts' type, their split axis, or their other axes");

  Shape cuts{0}, starts, origin = part.origin();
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
  group.together([&] { whole = group.sharded(part, {axis, cuts}, origin); });
  return whole;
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
