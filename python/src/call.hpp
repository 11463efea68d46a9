// One call from Python: takes its arguments in, runs without the GIL, and gives results of the arguments' kind.
#pragma once

#include <ricci/arguments.hpp>
#include <ricci/options.hpp>

#include "memory.hpp"
#include "tensors.hpp"

namespace ricci::python {

/// `ricci.Array`. Work on one that views a framework's memory goes on that framework's current stream.
struct PyArray {
  Array array;
  const Framework* home = nullptr;
  Lender lender{};

  /// The array, unless its memory is gone.
  const Array& checked() const { return lender.require_memory(), array; }
  PyArray with_view(Array view) const { return {std::move(view), home, lender}; }
};

/// Tells the owner of an array that is about to be updated, which may refuse.
void announce_update(std::string_view name, nb::handle target);

class Call {
 public:
  /// `keywords` is a dict of options, or null.
  explicit Call(nb::handle keywords = {});
  /// For a call on one `ricci.Array`.
  explicit Call(const PyArray& self);

  /// Errors name the argument. The result may be used only while `value` and this object live.
  Argument argument(std::string_view name, nb::handle value);
  Array array(std::string_view name, nb::handle value);
  /// One that keeps `value`'s memory alive.
  PyArray lasting_array(std::string_view name, nb::handle value);

  /// Whether autograd is recording an argument.
  bool needs_gradient() const { return needs_gradient_; }
  /// Whether a tracer such as make_fx is at work, and an argument is a tensor.
  bool is_traced() const { return traced_; }
  /// Whether a transform of `torch.func` may be at work.
  bool is_inside_func() const { return inside_func_; }
  /// Whether the memory of a tensor among the arguments cannot be seen.
  bool has_stand_in() const { return has_stand_in_; }
  /// The framework, such as JAX, whose own compiler must make this call; or null.
  const Framework* staging() const { return staging_; }
  /// If any of those, the call must go through the framework, and an argument's Array may be only a stand-in.
  bool is_recorded() const { return needs_gradient_ || traced_ || staging_ != nullptr; }
  /// Whether `torch.autocast` is on, and is yet to see the arguments.
  bool is_autocasting() const { return autocasting_; }
  void skip_autocast() { autocasting_ = false; }
  /// Names the call in `torch.profiler`. Both must outlive it.
  void label(std::string_view text, std::string_view suffix = {}) { label_ = {text, suffix}; }
  /// For a call with a tensor.
  const Autograd& autograd() const { return *torch_->autograd; }
  void give_tensors() { results_as_ = torch_; }

  /// Gives `work(options)`.
  template <class Work>
  auto run(const Work& work) {
    const Running running(*this);
    const Unlocked unlocked;
    if (mixed_ != nullptr) wait_for_both_frameworks();
    auto results = work(std::as_const(options_));
    if (mixed_ != nullptr) synchronize(*gpu_);
    if (memory_) memory_->join();
    return results;
  }

  nb::object result(std::string_view name, const Array& array);

 private:
  struct Running {
    explicit Running(Call& call);
    ~Running();
    nb::object event;  // the profiler's
  };

  void set_option(std::string_view name, nb::handle value);
  Argument convert(nb::handle value);
  Array convert_array(nb::handle value, const Framework& framework, bool keep_alive);
  Array convert_tensor(nb::handle tensor, const Framework& framework, Device host, bool keep_alive);
  Array view_foreign(nb::handle value, const Framework& framework, Device host, bool keep_alive);
  void note_device(Device device, const Framework* home);
  void wait_for_both_frameworks() const;

  Options options_;
  const Framework* results_as_ = nullptr;
  const Framework* torch_ = nullptr;  // once a tensor has been seen
  std::optional<FrameworkMemory> memory_;
  std::optional<Device> gpu_;
  /// Whose GPU memory takes part. Two frameworks know nothing of each other's streams, so then the call is `mixed_`.
  const Framework* home_ = nullptr;
  const Framework* mixed_ = nullptr;  // the second
  Stream mixed_stream_;
  bool stream_is_callers_ = false;
  bool needs_gradient_ = false, traced_ = false, in_forward_mode_ = false, autocasting_ = false, has_stand_in_ = false,
       inside_func_ = false;
  const Framework* staging_ = nullptr;
  std::pair<std::string_view, std::string_view> label_{"a fold or a copy", {}};
  std::vector<nb::object> capsules_;
  /// The arrays whose framework has a `place` hook.
  std::vector<nb::object> placed_;
  ExitGuard guard_;  // converting arguments and results runs Python code
};

}  // namespace ricci::python
