// The arrays that one fold uses: its sources, and those that its functions turn out to capture as they are traced.
#pragma once

#include <ricci/fold_kernel.hpp>

#include "call.hpp"

namespace ricci::python {

/// Current on its thread while it lives.
class Captures {
 public:
  /// `call` is null in the function of a Kernel, where every array but a parameter is a constant. `watcher` is null, or
  /// a `_recorded.Watcher`.
  Captures(Call* call, nb::handle watcher);
  Captures(const Captures&) = delete;
  Captures& operator=(const Captures&) = delete;
  ~Captures();

  /// Null outside a fold, and inside a `ricci.Function`, whose trace outlives the call.
  static Captures* current();

  /// What stands for `object` in the folds. A `weak` one is read as a host number is.
  Array add(nb::handle object, bool weak = false);
  /// From now on arrays get placeholders, as do those added so far.
  void record_with(detail::FoldRecorder& recorder);
  /// From now on, an array that changes how the call must run ends the trace, with `must_restart` set.
  void start_trace() { is_tracing_ = true; }
  bool must_restart() const { return must_restart_; }
  void throw_if_restarting() const;
  /// Tells the owner of the array at this address that it is stored to.
  void announce_store(const void* data);
  bool is_stored_to(nb::handle object) const;
  /// A function has read the elements of one of these views of an array, as they are now.
  void note_host_read(nb::handle views);

  /// Whether a function has captured a `ricci.Array` beside sources of another kind. It has no say in the kind of the
  /// results, so it cannot be an argument of a Kernel that is kept.
  bool has_bystanders() const { return !bystanders_.empty(); }
  bool is_in_kernel() const { return call_ == nullptr; }
  nb::handle watcher() const { return watcher_; }
  /// Each with its `weak`, in order.
  std::vector<std::pair<nb::object, bool>> objects() const;
  /// Their elements, which a tensor under a transform may lack.
  std::vector<Array> values() const;

 private:
  struct Known {
    nb::object object;
    Array array;
    bool weak;
  };

  bool is_bystander(nb::handle object) const;
  void require_current_reads() const;

  Call* call_;
  nb::handle watcher_;
  detail::FoldRecorder* recorder_ = nullptr;
  std::vector<Known> known_, bystanders_;
  nb::list stored_, read_on_host_;
  bool is_tracing_ = false, must_restart_ = false, has_framework_ = false;
  Captures* outer_;
};

/// Hides the current Captures while it lives.
class OutsideFold {
 public:
  OutsideFold();
  OutsideFold(const OutsideFold&) = delete;
  OutsideFold& operator=(const OutsideFold&) = delete;
  ~OutsideFold();

 private:
  Captures* outer_;
};

/// For an array whose elements are handed to Python, which may be inside a fold's function.
void note_host_read(const PyArray& array);
/// Any array, for use in the trace in progress.
Array captured_array(nb::handle object);
/// For `ricci.asarray` in a fold's function: a Subarray if only the fold can see the object's elements, and else null.
nb::object as_captured_subarray(nb::handle object);
/// A 0-d array in a traced function: a host number, unless a derivative or a Kernel's parameter passes through it.
Value captured_scalar(nb::handle object);

}  // namespace ricci::python
