// The profiler, as ricci/_reports.py uses it.
#include <nanobind/stl/string.h>

#include <ricci/profile.hpp>

#include "module.hpp"

namespace ricci::python {

void bind_profiler(nb::module_& module) {
  nb::class_<Profiler>(module, "Profiler").def(nb::init<>()).def("stop", [](Profiler& self) {
    const Profile result = [&] {
      const Unlocked unlocked;
      return self.stop();
    }();
    nb::list rows;
    for (const Profile::Entry& entry : result.kernels) {
      rows.append(nb::make_tuple(to_tuple(entry.statements), entry.schedule, to_string(entry.device), entry.runs,
                                 entry.seconds, entry.bytes, entry.operations, entry.share_of_limit,
                                 entry.bound_by_memory ? "memory" : "arithmetic"));
    }
    return nb::make_tuple(to_string(result), rows);
  });
}

}  // namespace ricci::python
