#pragma once

#include <ricci/kernel.hpp>

#include "call.hpp"

namespace ricci::python {

/// The parsed program of a text or a `ricci.Kernel`. A text seen lately is not parsed again.
nb::object kernel_for(nb::handle program);

nb::object to_python(const ArraySpec& spec);

template <class Work>
auto without_gil(const Work& work) {
  const Unlocked unlocked;
  return work();
}

/// One call of a Kernel. Its arguments come by position and by keyword, or else as one mapping, and then the keywords
/// are options.
class KernelCall {
 public:
  /// Those of `positional` from `first` on.
  KernelCall(const Kernel& kernel, const nb::args& positional, std::size_t first, const nb::kwargs& keywords);
  KernelCall(const Kernel& kernel, nb::handle mapping, nb::handle options);

  /// Gives `work(kernel, arguments)`, for the kernel with the call's options.
  template <class Work>
  auto run(const Work& work) {
    return call.run([&](const Options& options) { return work(kernel_.with(options), arguments_); });
  }

  /// One array, or a tuple if the program has several outputs. So is `out`, unless it is null.
  nb::object evaluate(nb::handle self, nb::handle out = {});
  /// They may be stand-ins.
  const Arguments& arguments() const { return arguments_; }
  /// Python normalises keywords, so `ϵ=` arrives as `ε`: this is the name as the program spells it.
  std::string spelling(nb::handle name) const;

  Call call;

 private:
  void add(std::string_view name, nb::handle value);
  void add_all(nb::handle mapping);
  nb::handle given(std::string_view name) const;
  nb::dict all_given() const;
  nb::object given_options(nb::handle out) const;
  /// The framework that must make this call, or null.
  const Framework* staging() const;
  /// The caller's arrays for the outputs.
  std::vector<Array> destinations(nb::handle out);
  /// The NumPy arrays that the program updates but sees only copies of.
  nb::list copied_targets() const;

  const Kernel& kernel_;
  nb::handle options_;
  Arguments arguments_;
  std::vector<nb::object> objects_;
};

}  // namespace ricci::python
