// One call of a fold. Outside a traced function it may run several programs, since a length can depend on data.
#pragma once

#include <map>

#include <ricci/detail/pipeline.hpp>
#include <ricci/error.hpp>

#include "frontend/trace/types.hpp"

namespace ricci::fold {

using detail::pipeline::SourceNode;
struct Flow;

/// Thrown out of a trace by a map whose function stores, so that its fold can start again and treat that map apart.
struct StoringMap : Error {
  explicit StoringMap(const SourceNode* node)
      : Error(ErrorKind::trace, "the function of a map cannot store in this fold; do that in ri::for_each"),
        map(node) {}
  const SourceNode* map;
};

/// Whether a function is being traced, so that a fold is an inner loop and lengths may be traced Values.
inline bool inside_body() { return trace::Context::active() != nullptr; }
/// A `trace` error inside a body, for the folds that make an array.
void require_outside_body(std::string_view name);

class Job {
 public:
  using Run = std::vector<Array> (*)(ir::Program, const Options&);
  /// They differ only while a fold is being explained or compiled, when a result that nothing needs is not computed.
  struct Runners {
    Run for_values, for_result;
  };

  Job(Runners runners, const Options& options);
  Job(Run run, const Options& options) : Job({run, run}, options) {}
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  /// The job that began first among those in progress on this thread; null if there is none.
  static Job* outermost();

  const Options& options() const { return options_; }
  std::vector<Array> run(ir::Program&& program);
  /// What `compute` records: as it is inside a body, and otherwise as the 0-d result of a program of its own.
  Folded evaluate(FunctionRef<Value()> compute);
  /// An array's only element, read on the job's stream.
  template <class T>
  T read(const Array& array) const {
    if (is_recording()) return static_cast<T>(read_recorded(array));
    return (array.device().is_host() ? array : array.to(cpu(), {.stream = options_.stream})).template item<T>();
  }
  /// Whether its programs become part of a Kernel, and give placeholders.
  static bool is_recording();
  /// Marks an array that an earlier program made. It follows the caller's arrays to their device.
  void adopt(const Array& temporary) { temporaries_.push_back(temporary); }

  /// While this is set, the job goes on to read what its programs give.
  bool reads_values = true;
  /// The arrays of the Subarrays that have been packed into Values, which name them by position.
  std::vector<Array> packed_arrays;
  /// Set by a random draw. Devices fuse different products with sums, which would send a simulation different ways.
  bool rounds_products = false;
  /// The maps that are known to store, and for those that have run, the flow of their results.
  std::map<const SourceNode*, std::shared_ptr<const Flow>> storing_maps;
  /// The one map that may store in the trace of a reduction.
  const SourceNode* stores_in_reduction = nullptr;

 private:
  static std::int64_t read_recorded(const Array& array);
  void move_temporaries(ir::Program& program) const;

  Runners runners_;
  const Options& options_;
  std::vector<Array> temporaries_;
};

}  // namespace ricci::fold
