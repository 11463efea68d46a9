// Index notation: see docs/notation.md.
#pragma once

#include <array>
#include <span>

#include <ricci/arguments.hpp>
#include <ricci/explanation.hpp>
#include <ricci/options.hpp>

namespace ricci {

namespace detail {

class KernelState;

template <class... Ts>
concept Positional = (!std::is_same_v<Ts, ricci::Arguments> && ...);

}  // namespace detail

/// A function that one Kernel knows, under its own name or another.
class NamedFunction {
 public:
  NamedFunction(const Function& function) : name_(function.name()), function_(function) {}
  NamedFunction(std::string name, Function function) : name_(std::move(name)), function_(std::move(function)) {}

  const std::string& name() const { return name_; }
  const Function& function() const { return function_; }

 private:
  std::string name_;
  Function function_;
};

struct Signature {
  /// The order of positional arguments, updated arrays included. By default, the order in which the text names them.
  Names inputs{};
  /// By default, the last statement's result.
  Names outputs{};
  std::vector<NamedFunction> functions{};
};

/// What an array would be, with no elements.
struct ArraySpec {
  DType dtype = float64;
  Shape shape{}, origin{};
  friend bool operator==(const ArraySpec&, const ArraySpec&) = default;
};

/// Read-only zeros that take no memory, to stand for an argument in `eval_shape`.
Array placeholder(const Shape& shape, DType type);

struct ValueAndGrad {
  Array value;
  Results gradients;
};

/// A program, parsed once. One object serves every type, shape and device, and any number of threads.
class Kernel {
 public:
  explicit Kernel(std::string_view text, const Signature& signature = {});

  /// The same program, sharing all that it has compiled, run with these options.
  Kernel with(Options options) const;

  /// Runs a program that has one output.
  template <class... Ts>
    requires detail::Positional<Ts...>
  Array operator()(const Ts&... arguments) const {
    Array result;
    run_positional(views(arguments...), {&result, 1});
    return result;
  }

  /// Runs a program that has `N` outputs.
  template <std::size_t N, class... Ts>
  std::array<Array, N> call(const Ts&... arguments) const {
    std::array<Array, N> results;
    run_positional(views(arguments...), results);
    return results;
  }

  /// Runs it on arguments given by name.
  Results run(const Arguments& arguments) const;
  /// Writes each output to an array of the caller's, which has its type, shape and device.
  void run_into(const Arguments& arguments, std::span<const Array> results) const;

  /// The type and shape of each output. It reads no element and compiles nothing, so an output whose extent depends on
  /// data is a `shape` error.
  std::vector<ArraySpec> eval_shape(const Arguments& arguments) const;

  /// A summary of the kernels that a call would run, then each statement's ranges, then any listings. Like `compile`,
  /// it works for the options' device wherever the arrays are, and for CUDA needs no GPU.
  std::string explain(const Arguments& arguments, Listings listings = {}) const;
  template <class... Ts>
    requires detail::Positional<Ts...>
  std::string explain(const Ts&... arguments) const {
    return to_string(explanation_positional(views(arguments...)));
  }

  /// The same as data.
  Explanation explanation(const Arguments& arguments, Listings listings = {}) const;
  template <class... Ts>
    requires detail::Positional<Ts...>
  Explanation explanation(const Ts&... arguments) const {
    return explanation_positional(views(arguments...));
  }

  /// Does ahead of time the work that the first call with such arguments would.
  void compile(const Arguments& arguments) const;
  template <class... Ts>
    requires detail::Positional<Ts...>
  void compile(const Ts&... arguments) const {
    compile_positional(views(arguments...));
  }

  /// The bytes of the arrays that a call reads, plus those of the arrays that it makes or updates.
  std::int64_t bytes_moved(const Arguments& arguments) const;

  // Gradients: see docs/gradients.md. None of these writes to its arguments.

  /// The gradient, with respect to each argument in `wrt`, of the only output weighted by `cotangent`.
  Results vjp(const Arguments& arguments, const Array& cotangent, const Names& wrt) const;
  /// The same for several outputs, with a cotangent for each, in order.
  Results vjp(const Arguments& arguments, std::span<const Array> cotangents, const Names& wrt) const;
  /// How the only output changes as the arguments named in `tangents` change by them.
  Array jvp(const Arguments& arguments, const Arguments& tangents) const;
  /// The only output, which must be 0-d, and its gradients, in one run.
  ValueAndGrad value_and_grad(const Arguments& arguments, const Names& wrt) const;
  /// The same for an output of any shape.
  ValueAndGrad value_and_grad(const Arguments& arguments, const Array& cotangent, const Names& wrt) const;

  /// The backward program, as a Kernel that can be run, explained and differentiated again. Its inputs are this one's
  /// and then a cotangent for each output; its outputs are the gradients, named as in `wrt`. It is made once.
  Kernel vjp_kernel(const Names& wrt) const;
  /// The forward-mode program. Its inputs are this one's and then a tangent for each of `wrt`; its outputs are the
  /// tangents of this one's, under the same names.
  Kernel jvp_kernel(const Names& wrt) const;

  /// The program for a batch. The arguments in `batched`, and all outputs, have a further first axis, along which it is
  /// mapped. It launches as many kernels for any size of batch.
  Kernel vmap_kernel(const Names& batched) const;

  const std::string& text() const;
  const Names& inputs() const;
  const Names& outputs() const;
  /// The inputs that it writes to.
  const Names& updated() const;

  detail::KernelState& detail_state() const { return *state_; }
  static Kernel detail_from(std::shared_ptr<detail::KernelState> state, Options options) {
    return {std::move(state), std::move(options)};
  }
  const Options& options() const { return options_; }

 private:
  using Views = std::span<const detail::ArgumentView>;

  Kernel(std::shared_ptr<detail::KernelState> state, Options options)
      : state_(std::move(state)), options_(std::move(options)) {}

  template <class... Ts>
  static std::array<detail::ArgumentView, sizeof...(Ts)> views(const Ts&... arguments) {
    return {detail::ArgumentView(arguments)...};
  }
  void run_positional(Views arguments, std::span<Array> results) const;
  Explanation explanation_positional(Views arguments) const;
  void compile_positional(Views arguments) const;

  std::shared_ptr<detail::KernelState> state_;
  Options options_;
};

/// Runs a program and gives its last statement's result. A text seen lately is not parsed again.
Array eval(std::string_view text, const Arguments& arguments = {}, const Options& options = {});

/// Writes that result to an array of the caller's, which has its type, shape and device.
void eval_into(std::string_view text, const Arguments& arguments, const Array& result, const Options& options = {});
/// That result's type and shape: see `Kernel::eval_shape`.
ArraySpec eval_shape(std::string_view text, const Arguments& arguments);

/// As `numpy.einsum`, with implicit output and ellipsis. The result is always a new array.
Array einsum(std::string_view subscripts, const std::vector<Array>& operands, const Options& options = {});
void einsum_into(std::string_view subscripts, const std::vector<Array>& operands, const Array& result,
                 const Options& options = {});

}  // namespace ricci
