// What stands behind a ri::Function or a row of the library.
#pragma once

#include <mutex>
#include <optional>

#include "base/fork.hpp"
#include "frontend/trace/library.hpp"
#include "ir/callee.hpp"

namespace ricci::detail {

struct OverrideTable {
  struct Entry {
    std::string name;
    Target target;
    DType type;
    Function body;
  };
  std::vector<Entry> entries;

  /// A 16-bit float falls back on float32, which it is computed in.
  const Function* find(std::string_view name, Target target, DType type) const;
};

}  // namespace ricci::detail

namespace ricci::trace {

using Signature = std::vector<ValueType>;

/// A body at one signature, in a program of its own. Its arguments are the parameters of level 0.
struct Recording {
  ir::Program program;
  ValueType result;
  /// The result's nodes and then, if the body `throws` on some path, whether it has not.
  ir::Exprs nodes;
  bool throws = false;
  bool subtracts_unsigned = false, prints = false;
};

/// What calls need to know of a function after it is recorded. Overrides and a derivative may come at any time.
class Attributes {
 public:
  explicit Attributes(std::string_view name);

  const std::string name;
  const std::uint64_t id;
  /// Null unless it is built in.
  const Row* row = nullptr;

  /// For messages.
  std::string description() const;
  Overrides overrides() const;
  void add_override(Target target, DType type, const Function& body);
  void set_derivative(const Function& slope);
  bool has_derivative() const;
  /// The derivative that applies to these arguments, if there is one.
  std::optional<Function> derivative(Arguments arguments) const;

 private:
  mutable Mutex mutex_;
  Overrides overrides_;
  std::optional<Function> derivative_;
};

/// A function at one signature.
class Instance final : public ir::Callee {
 public:
  /// `recording` is null if there is no body.
  Instance(std::shared_ptr<const Attributes> attributes, Signature signature, const Digest& digest, ValueType result,
           std::unique_ptr<const Recording> recording);

  std::string_view name() const override { return attributes_->name; }
  std::span<const ir::Type> results() const override { return result_types_; }
  Digest digest() const override { return digest_; }
  bool speculatable() const override { return speculatable_; }
  ir::Exprs expand(ir::Program& program, ir::ExprSpan arguments, const ir::Dispatch& dispatch) const override;
  ir::Exprs tangents(ir::Program& program, ir::ExprSpan arguments, ir::ExprSpan argument_tangents) const override;

  const ValueType& result() const { return result_; }
  const Attributes& attributes() const { return *attributes_; }
  /// The arrays that its own body reads, or that of any function that it calls.
  std::span<const Array> captured() const { return captured_; }
  /// Likewise the host numbers, which become constants where it is expanded.
  std::span<const ir::Bits> numbers() const { return numbers_; }
  /// The results of its own body, in which calls stay calls.
  ir::Exprs body(ir::Program& program, ir::ExprSpan arguments) const;
  /// Whether a call has a last result that says that it has not thrown.
  bool throws() const { return recording_ && recording_->throws; }
  bool prints() const { return recording_ && recording_->prints; }
  /// Whether its body, or that of a function that it calls, subtracts or negates a uint64.
  bool subtracts_unsigned() const { return recording_ && recording_->subtracts_unsigned; }

 private:
  struct Expansion;
  ir::Exprs expand(ir::Program& program, ir::ExprSpan arguments, const ir::Dispatch& dispatch,
                   const Expansion* outer) const;
  [[noreturn]] void fail_absent(Target target) const;

  std::shared_ptr<const Attributes> attributes_;
  Signature signature_;
  Digest digest_;
  ValueType result_;
  std::vector<ir::Type> result_types_;
  std::unique_ptr<const Recording> recording_;
  std::vector<Array> captured_;
  std::vector<ir::Bits> numbers_;
  bool speculatable_ = true;
};

/// What the functions that are called under `roots` have captured.
std::vector<Array> captured_by(ir::ExprSpan roots);
/// Their host numbers, in order and with no repeats.
std::vector<ir::Bits> numbers_of_calls(ir::ExprSpan roots);

/// The type that overrides are chosen by.
DType dispatch_type(const Signature& signature);

/// Σ slope × tangent, over the arguments that have a tangent. `slopes` is what a derivative gave.
Value chain_rule(const Attributes& function, const Value& slopes, std::span<const std::optional<Value>> tangents);

/// How many functions this process has made.
std::uint64_t functions_made();
/// Lets overrides use this name.
void note_function_name(std::string_view name);

/// What `register_overrides` has gathered.
Overrides process_overrides();

/// The built-in function of this name that has this arity, else any of this name, else null.
const detail::Definition* find_built_in(std::string_view name, int arity);
/// The rows that need no math library.
std::span<const Row> primitive_rows();

}  // namespace ricci::trace

namespace ricci::detail {

class Definition {
 public:
  Definition(std::string_view name, Callable body);
  explicit Definition(const trace::Row& row);

  const std::shared_ptr<trace::Attributes> attributes;
  const Callable body;
  trace::Mode mode = trace::Mode::user;
  /// One instruction, which is worth a Call only where it might be overridden.
  bool is_primitive = false;

  /// Records a call, after the function's rule for its arguments.
  Value call(Arguments arguments) const;
  /// Records the body in place, with no Call.
  Value run_inline(Arguments arguments) const;
  std::unique_ptr<const trace::Recording> record(const trace::Signature& signature, trace::Mode as) const;
  bool has_body() const;

 private:
  void require_arity(std::size_t given) const;
  Value call_built_in(Arguments arguments) const;
  Value call_on_duals(Arguments arguments, const Function& slope) const;
  trace::Signature widened(trace::Signature signature) const;
  const trace::Instance& instance_at(const trace::Signature& signature) const;
  Value emit_call(Arguments arguments, const trace::Signature& signature) const;
  std::shared_ptr<const trace::Instance> make_instance(const trace::Signature& signature, const Digest& digest) const;

  mutable Mutex mutex_;
  mutable std::unordered_map<Digest, std::shared_ptr<const trace::Instance>, Digest::Hash> instances_;
};

}  // namespace ricci::detail
