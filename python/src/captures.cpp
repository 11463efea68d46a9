#include "captures.hpp"

#include <algorithm>

#include "values.hpp"

namespace ricci::python {
namespace {

thread_local Captures* open_captures = nullptr;

/// The array behind a `_captured.Captured`; any other object itself.
nb::object unwrapped(nb::handle object) {
  const bool may_be_proxy = framework_of(object).kind == Framework::Kind::array_like;
  return may_be_proxy ? from_package("_captured", "unwrap")(object) : nb::borrow(object);
}

bool is_placeholder(nb::handle object) {
  return nb::isinstance<PyArray>(object) && detail::is_fold_placeholder(nb::cast<const PyArray&>(object).array);
}

bool is_recorded(nb::handle object) {
  if (framework_of(object).kind != Framework::Kind::dlpack) return false;
  Call trial;
  trial.array("array", object);
  return trial.is_recorded();
}

/// For a trace that outlives the call.
Array constant_array(nb::handle object) {
  Call call;
  const PyArray held = call.lasting_array("array", object);
  if (call.is_recorded() || nb::getattr(object, "requires_grad", nb::none()).is(Py_True)) {
    throw Error(ErrorKind::type,
                "a function that is traced only once captures an array that is being differentiated or traced, and "
                "would take it for a constant; pass it as an argument");
  }
  return held.checked();
}

}  // namespace

Captures::Captures(Call* call, nb::handle watcher)
    : call_(call), watcher_(watcher), outer_(std::exchange(open_captures, this)) {}

Captures::~Captures() { open_captures = outer_; }

Captures* Captures::current() { return open_captures; }

Array Captures::add(nb::handle object, bool weak) {
  const auto same = [&](const Known& known) { return known.object.is(object) && known.weak == weak; };
  if (const auto found = std::ranges::find_if(known_, same); found != known_.end()) return found->array;
  if (call_ == nullptr) return known_.emplace_back(Known{nb::borrow(object), constant_array(object), weak}).array;
  if (is_bystander(object)) {
    bystanders_.push_back({nb::borrow(object), nb::cast<const PyArray&>(object).checked(), weak});
    must_restart_ = must_restart_ || recorder_ != nullptr;
    throw_if_restarting();
    return bystanders_.back().array;
  }

  Array array = call_->array(known_.empty() ? "array" : "array " + std::to_string(known_.size()), object);
  if (recorder_ != nullptr) array = recorder_->add_argument(array, weak);
  known_.push_back({nb::borrow(object), array, weak});
  // The first array of a framework decides the call's stream and memory.
  const bool is_first = framework_of(object).kind >= Framework::Kind::dlpack && !std::exchange(has_framework_, true);
  must_restart_ = must_restart_ || (is_tracing_ && (is_first || (call_->is_recorded() && recorder_ == nullptr)));
  throw_if_restarting();
  return array;
}

bool Captures::is_bystander(nb::handle object) const {
  const auto is_own = [](const Known& known) { return nb::isinstance<PyArray>(known.object); };
  return is_tracing_ && nb::isinstance<PyArray>(object) && !call_->is_recorded() && !known_.empty() &&
         std::ranges::none_of(known_, is_own);
}

void Captures::record_with(detail::FoldRecorder& recorder) {
  recorder_ = &recorder;
  for (Known& known : known_) known.array = recorder.add_argument(known.array, known.weak);
}

void Captures::throw_if_restarting() const {
  if (must_restart_) throw Error(ErrorKind::trace, "this fold will be traced again");
}

void Captures::announce_store(const void* data) {
  for (const std::vector<Known>* some : {&known_, &bystanders_}) {
    for (const Known& known : *some) {
      if (known.array.data() != data) continue;
      announce_update("array", known.object);
      stored_.append(known.object);
    }
  }
  require_current_reads();
}

bool Captures::is_stored_to(nb::handle object) const {
  for (const nb::handle target : stored_) {
    if (target.is(object)) return true;
  }
  return false;
}

void Captures::note_host_read(nb::handle views) {
  if (watcher_.is_valid()) watcher_.attr("is_sure") = false;
  read_on_host_.append(views);
  require_current_reads();
}

void Captures::require_current_reads() const {
  for (const nb::handle views : read_on_host_) {
    for (const nb::handle view : views) {
      for (const nb::handle target : stored_) {
        if (!view.is(target)) continue;
        throw Error(ErrorKind::trace,
                    "a function stores to an array and also reads it on the host, as a.sum(), sum(a) and a map's a[0] "
                    "do, which would miss the stores. Fold it with ricci.sum(a), subscript ricci.asarray(a), or read "
                    "it before the fold");
      }
    }
  }
}

std::vector<std::pair<nb::object, bool>> Captures::objects() const {
  std::vector<std::pair<nb::object, bool>> all;
  for (const Known& known : known_) all.emplace_back(known.object, known.weak);
  return all;
}

std::vector<Array> Captures::values() const {
  const Locked locked;
  std::vector<Array> arrays;
  for (const Known& known : known_) {
    const bool is_foreign = framework_of(known.object).kind == Framework::Kind::dlpack;
    const nb::object plain = is_foreign ? from_package("_recorded", "concrete")(known.object) : known.object;
    arrays.push_back(Call().lasting_array("array", plain).array);
  }
  return arrays;
}

OutsideFold::OutsideFold() : outer_(std::exchange(open_captures, nullptr)) {}

OutsideFold::~OutsideFold() { open_captures = outer_; }

void note_host_read(const PyArray& array) {
  if (open_captures == nullptr || !is_tracing()) return;
  const nb::object object = nb::find(array);
  open_captures->note_host_read(object.is_valid() ? nb::make_tuple(object) : nb::tuple());
}

Array captured_array(nb::handle given) {
  const nb::object object = unwrapped(given);
  if (is_placeholder(object)) return nb::cast<const PyArray&>(object).array;
  return open_captures != nullptr ? open_captures->add(object) : constant_array(object);
}

nb::object as_captured_subarray(nb::handle given) {
  if (open_captures == nullptr || !is_tracing()) return {};
  const nb::object object = unwrapped(given);
  return !object.is(given) || is_recorded(object) ? nb::cast(Subarray(captured_array(object))) : nb::object();
}

Value captured_scalar(nb::handle given) {
  const nb::object object = unwrapped(given);
  if (is_placeholder(object)) return Folded(nb::cast<const PyArray&>(object).array);
  if (open_captures == nullptr || open_captures->is_in_kernel())
    return to_value(from_package("_frameworks", "captured_number")(object));
  if (is_recorded(object)) return Folded(open_captures->add(object, true));
  return to_value(object.attr("item")());
}

}  // namespace ricci::python
