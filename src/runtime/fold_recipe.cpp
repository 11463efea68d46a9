// Folds as Kernels: a function that is recorded for each signature, or folds that have been recorded once.
#include <ricci/fold_kernel.hpp>

#include <algorithm>

#include "array/placeholder.hpp"
#include "base/fail.hpp"
#include "base/nearest.hpp"
#include "base/phrases.hpp"
#include "frontend/fold/job.hpp"
#include "frontend/fold/recording.hpp"
#include "frontend/trace/captures.hpp"
#include "ir/queries.hpp"
#include "runtime/kernel_state.hpp"

namespace ricci::runtime {
namespace {

Names numbered_names(std::string_view prefix, std::size_t count) {
  Names names;
  for (std::size_t k = 0; k < count; ++k) names.push_back(fmt::format("{}{}", prefix, k));
  return names;
}

bool has_name(const Names& names, const std::string& name) { return std::ranges::count(names, name) != 0; }

std::size_t place_of(const Names& names, const std::string& name) {
  return static_cast<std::size_t>(std::ranges::find(names, name) - names.begin());
}

/// An output that is named as an input is that input, which the folds update.
Recipe::Interface fold_interface(Names inputs, Names outputs, const std::vector<bool>& shaping) {
  Names updated;
  std::ranges::copy_if(outputs, std::back_inserter(updated), [&](const auto& name) { return has_name(inputs, name); });
  std::unordered_set<std::string> integers;
  for (std::size_t k = 0; k < shaping.size(); ++k) {
    if (shaping[k]) integers.insert(inputs[k]);
  }
  const bool updates = !updated.empty();
  auto text = std::make_shared<const std::string>(fmt::format("folds of ({})", joined(inputs)));
  return {std::move(text), std::move(inputs), std::move(outputs), std::move(updated), std::move(integers), updates};
}

class FoldRecipe : public Recipe {
 public:
  using Recipe::Recipe;

  ir::Computation make(const ir::Request& request, ir::Oracle oracle) const final {
    const std::vector<std::size_t> positions = positions_in(request);
    std::vector<detail::ArgumentView> arguments;
    for (const std::size_t position : positions) arguments.push_back(request.arguments[position]);
    const auto renumbered = [&](ir::Computation computation) {
      computation.renumber_arguments(positions);
      return computation;
    };
    const auto ask = [&](FunctionRef<ir::Computation()> make_probe) {
      return oracle([&] { return renumbered(make_probe()); });
    };
    ir::Computation computation = renumbered(make_in_order({interface().inputs, arguments, request.device}, ask));
    const auto orders_its_stores = [](const ir::Kernel& kernel) { return ir::effects_of(kernel) != nullptr; };
    if (interface().asks_about_aliases && request.aliased &&
        std::ranges::any_of(computation.program.kernels, orders_its_stores) && shares_updated_memory(request)) {
      fail(
          ErrorKind::shape,
          "an array that this Kernel's loop stores to shares memory with another argument; pass it once, or copy() it");
    }
    trace::bind_captures(computation, request, interface().updated);
    return computation;
  }

 protected:
  /// The arguments are in the order of the inputs.
  virtual ir::Computation make_in_order(const ir::Request& request, ir::Oracle oracle) const = 0;

  ir::Computation join(const fold::Transcript& transcript, std::span<const Array> results,
                       const ir::Request& request) const {
    const Interface& own = interface();
    for (const std::size_t argument : transcript.updated_arguments()) {
      if (has_name(own.updated, own.inputs[argument])) continue;
      fail(ErrorKind::name, "the function stores to its argument {0}, so name {0} among the Kernel's outputs",
           own.inputs[argument]);
    }
    if (const std::size_t expected = own.outputs.size() - own.updated.size(); results.size() != expected) {
      fail(ErrorKind::name, "the function gives {}, but the Kernel has outputs for {}; give a name for each",
           count_of(results.size(), "result", "results"), expected);
    }
    std::vector<fold::Outcome> outcomes;
    auto next = results.begin();
    for (const std::string& name : own.outputs) {
      const std::size_t argument = place_of(own.inputs, name);
      if (argument == own.inputs.size()) {
        outcomes.emplace_back(*next++);
      } else if (request.arguments[argument].kind == detail::ArgumentView::Kind::array) {
        outcomes.emplace_back(argument);
      } else {
        fail(ErrorKind::type, "{} is a host number, which cannot be updated: pass a 0-d array", name);
      }
    }
    return fold::join(transcript, outcomes, request);
  }

 private:
  std::vector<std::size_t> positions_in(const ir::Request& request) const {
    const Names given(request.names);
    for (const std::string& name : given) {
      if (!has_name(interface().inputs, name))
        fail(ErrorKind::name, "the function has no parameter {}{}", name, suggestion(name, interface().inputs));
      if (std::ranges::count(given, name) > 1) fail(ErrorKind::name, "the argument {} is given twice", name);
    }
    std::vector<std::size_t> positions;
    for (const std::string& name : interface().inputs) {
      if (!has_name(given, name)) fail(ErrorKind::name, "the argument {} is missing", name);
      positions.push_back(place_of(given, name));
    }
    return positions;
  }

  bool shares_updated_memory(const ir::Request& request) const {
    for (std::size_t k = 0; k < request.names.size(); ++k) {
      if (!has_name(interface().updated, request.names[k])) continue;
      const Array& target = *request.arguments[k].arrays;
      for (const detail::ArgumentView& other : request.arguments) {
        if (&other != &request.arguments[k] && other.count > 0 && target.data() != nullptr &&
            detail::may_share_memory(target, *other.arrays))
          return true;
      }
    }
    return false;
  }
};

class FunctionRecipe final : public FoldRecipe {
 public:
  FunctionRecipe(detail::FoldFunction function, Names inputs, Names outputs)
      : FoldRecipe(fold_interface(std::move(inputs), std::move(outputs), function.shaping)),
        function_(std::move(function)) {}

 private:
  ir::Computation make_in_order(const ir::Request& request, ir::Oracle oracle) const override {
    if (fold::inside_body())
      fail(ErrorKind::trace, "a Kernel cannot be called in a traced function; call its folds there instead");
    fold::Recording recording([&](const fold::Transcript& so_far, const Array& number) {
      return oracle([&] { return fold::join_probe(so_far, number, request); }).least;
    });
    std::vector<Folded> arguments;
    for (std::size_t k = 0; k < request.arguments.size(); ++k) arguments.push_back(argument(recording, request, k));
    const std::vector<Array> results = function_.call(arguments);
    return join(recording.transcript, results, request);
  }

  Folded argument(fold::Recording& recording, const ir::Request& request, std::size_t k) const {
    using Kind = detail::ArgumentView::Kind;
    const detail::ArgumentView& given = request.arguments[k];
    if (given.kind == Kind::array) return Folded(recording.add_argument(*given.arrays, {k}));
    if (given.kind != Kind::scalar) {
      fail(ErrorKind::type, "a Kernel's function takes arrays and numbers, but {} is a {}", request.names[k],
           given.kind == Kind::list ? "list" : "function");
    }
    if (function_.shaping[k] && is_integer(given.type))
      return Folded(Value(detail::host_integer(given.integer, given.type)));
    const auto layout = std::make_shared<const detail::Layout>(detail::row_major({}, given.type, cpu()));
    return Folded(recording.add_argument(detail::stand_in(layout), {k}, true));
  }

  detail::FoldFunction function_;
};

/// It serves arguments of the recorded types and shapes, with any strides.
class TranscriptRecipe final : public FoldRecipe {
 public:
  TranscriptRecipe(fold::Transcript transcript, std::vector<Array> results, Names inputs, Names outputs)
      : FoldRecipe(fold_interface(std::move(inputs), std::move(outputs), {})),
        transcript_(std::move(transcript)),
        results_(std::move(results)) {}

 private:
  ir::Computation make_in_order(const ir::Request& request, ir::Oracle) const override {
    return join(transcript_, results_, request);
  }

  fold::Transcript transcript_;
  std::vector<Array> results_;
};

std::shared_ptr<const Recipe> function_recipe(const detail::FoldFunction& function, const Signature& signature) {
  const std::size_t arity = function.shaping.size();
  const Names inputs = signature.inputs.empty() ? numbered_names("x", arity) : signature.inputs;
  const Names outputs = signature.outputs.empty() ? numbered_names("y", function.result_count) : signature.outputs;
  if (inputs.size() != arity) {
    fail(ErrorKind::name, "the function has {}, but the signature names {}", count_of(arity, "parameter", "parameters"),
         count_of(inputs.size(), "input", "inputs"));
  }
  if (outputs.empty())
    fail(ErrorKind::name, "the function returns nothing, so name the inputs that it stores to as the Kernel's outputs");
  for (const Names* names : {&inputs, &outputs}) {
    for (const std::string& name : *names) {
      if (std::ranges::count(*names, name) > 1) fail(ErrorKind::name, "the signature names {} twice", name);
    }
  }
  return std::make_shared<const FunctionRecipe>(function, inputs, outputs);
}

}  // namespace
}  // namespace ricci::runtime

namespace ricci::detail {

Kernel make_fold_kernel(const FoldFunction& function, const Signature& signature) {
  return kernel_of(runtime::function_recipe(function, signature));
}

struct FoldRecorder::State {
  State(const Options& options, std::function<std::vector<Array>()> values)
      : recording([this, &options, values = std::move(values)](const fold::Transcript& so_far, const Array& number) {
          depends_on_values = true;
          return read(so_far, number, values(), options);
        }) {}

  static std::int64_t read(const fold::Transcript& so_far, const Array& number, const std::vector<Array>& arguments,
                           const Options& options) {
    const std::vector<ArgumentView> views(arguments.begin(), arguments.end());
    const auto lead = std::ranges::find_if(arguments, [](const Array& array) { return array.rank() > 0; });
    const Device device = lead != arguments.end() ? lead->device() : options.device.value_or(cpu());
    ir::Computation probe =
        fold::join_probe(so_far, number, {runtime::numbered_names("x", views.size()), views, device});
    for (const ir::Computation::Input& input : probe.inputs)
      probe.program.inputs[input.position] = input.source.find(views);
    const Options own{device, options.stream, options.threads, false, immediate, options.overrides};
    const Array pair = runtime::run(std::move(probe.program), own).front();
    return pair.to(cpu(), {.stream = options.stream}).select(0, 0).item<std::int64_t>();
  }

  fold::Recording recording;
  std::size_t arguments = 0;
  bool depends_on_values = false;
};

FoldRecorder::FoldRecorder(const Options& options, std::function<std::vector<Array>()> values)
    : state_(std::make_unique<State>(options, std::move(values))) {}

FoldRecorder::~FoldRecorder() = default;

Array FoldRecorder::add_argument(const Array& model, bool weak) {
  return state_->recording.add_argument(model, {state_->arguments++}, weak);
}

bool FoldRecorder::depends_on_values() const { return state_->depends_on_values; }

std::vector<std::int64_t> FoldRecorder::take_numbers() {
  fold::Transcript& transcript = state_->recording.transcript;
  transcript.first_scalar_argument = state_->arguments;
  std::vector<std::int64_t> numbers;
  for (fold::Transcript::Step& step : transcript.steps) {
    for (ir::Bits& bits : step.program.scalars) numbers.push_back(static_cast<std::int64_t>(std::exchange(bits, 0)));
  }
  state_->arguments += numbers.size();
  return numbers;
}

Kernel FoldRecorder::finish(std::vector<Array> results) {
  auto& kernels = made_once([] { return LruCache<const Kernel>(128); });
  fold::Transcript& transcript = state_->recording.transcript;
  const auto make = [&] {
    const Names inputs = runtime::numbered_names("x", state_->arguments);
    Names outputs = runtime::numbered_names("y", results.size());
    for (const std::size_t argument : transcript.updated_arguments()) outputs.push_back(inputs[argument]);
    return std::make_shared<const Kernel>(kernel_of(
        std::make_shared<const runtime::TranscriptRecipe>(std::move(transcript), std::move(results), inputs, outputs)));
  };
  return *kernels.find_or_make(fold::digest(transcript, results), make);
}

bool is_fold_placeholder(const Array& array) { return is_placeholder(array); }

}  // namespace ricci::detail
