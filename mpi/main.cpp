// ricci-mpi: `ricci eval`, with the arguments that an index runs through split among the ranks.
#include <algorithm>
#include <iostream>
#include <sstream>

#include "base/fail.hpp"
#include "base/nearest.hpp"
#include "group.hpp"
#include "io/npy_header.hpp"
#include "job.hpp"
#include "output.hpp"
#include "runtime/kernel_state.hpp"
#include "values.hpp"

namespace ricci::cli {
namespace {

using notation::Node;
using notation::Script;
using notation::Statement;

void check_index(const Script& script, const std::string& name) {
  std::vector<std::string> names;
  for (const Statement& statement : script.statements) {
    for (const notation::Index& index : statement.indices) {
      names.push_back(index.name);
      if (index.name == name && index.given &&
          statement.ranges[*index.given].order != notation::GivenRange::Order::parallel) {
        fail(ErrorKind::shape, "the program cannot be split along {}: it is serial, so each step needs the one before",
             name);
      }
    }
  }
  if (std::ranges::count(names, name) == 0) {
    fail(ErrorKind::name, "the program has no index {} to split{}", name, suggestion(name, names));
  }
}

// Finds the first axis of an argument that an index runs along.
struct AxisFinder {
  const Binding& binding;
  const std::string& index;
  std::size_t rank;

  std::optional<std::size_t> find(const Script& script) const {
    for (const Statement& statement : script.statements) {
      for (const Node* part : statement.parts()) {
        if (const auto axis = find(statement, *part)) return axis;
      }
    }
    return std::nullopt;
  }

  std::optional<std::size_t> find(const Statement& statement, const Node& node) const {
    if (node.is(Node::Kind::element) && node.name == binding.name && node.children.size() == 1) {
      const std::vector<Node>& subscripts = node.children[0].children;
      for (std::size_t k = 0, from_end = 0; k < subscripts.size(); ++k) {
        if (subscripts[k].is(Node::Kind::ellipsis)) from_end = rank - subscripts.size();
        const std::size_t axis = subscripts[k].label.empty() ? k + from_end : named(subscripts[k].label);
        if (axis < rank && follows(statement, subscripts[k])) return axis;
      }
    }
    for (const Node& child : node.children) {
      if (const auto axis = find(statement, child)) return axis;
    }
    return std::nullopt;
  }

  std::size_t named(const std::string& label) const {
    if (!binding.axes) return rank;
    return static_cast<std::size_t>(std::ranges::find(*binding.axes, label) - binding.axes->begin());
  }

  // An index that only picks the values of a gather says nothing about where they lie.
  bool follows(const Statement& statement, const Node& subscript) const {
    if (subscript.is(Node::Kind::index)) return statement.indices[subscript.id].name == index;
    return !subscript.is(Node::Kind::element) &&
           std::ranges::any_of(subscript.children, [&](const Node& child) { return follows(statement, child); });
  }
};

mpi::NamedArgument read_argument(const mpi::Group& group, const Job& job, std::size_t position,
                                 const std::string& index) {
  const Binding& binding = job.bindings[position];
  const Script& script = job.kernel.detail_state().script;
  std::optional<std::size_t> axis;
  group.together([&] {
    if (!is_path(binding.value)) return;
    InputFile file(binding.value);
    const io::NpyHeader header = io::read_npy_header(file);
    if (!header.element.record) axis = AxisFinder{binding, index, header.shape.size()}.find(script);
  });
  group.require_same(Digest().mix(axis ? *axis + 1 : 0), "the file " + binding.value);
  if (axis) {
    mpi::Sharded array = mpi::load(binding.value, {static_cast<std::int64_t>(*axis)}, MPI_COMM_WORLD, job.device());
    group.together([&] {
      const Array labelled = binding.label(array.local());
      if (binding.axes) array = array.with_axes(labelled.axes());
      if (binding.origin) array = array.with_origin(labelled.origin());
    });
    return {binding.name, array};
  }

  std::optional<mpi::NamedArgument> argument;
  group.together([&] {
    const Argument value = job.argument(position, job.device());
    const Array* whole = value.array();
    if (whole != nullptr && whole->dtype() != DType::record)
      axis = AxisFinder{binding, index, whole->rank()}.find(script);
    axis ? argument.emplace(binding.name, group.share_of(*whole, *axis)) : argument.emplace(binding.name, value);
  });
  return *argument;
}

void emit_all(const mpi::Group& group, const Request& request, const Names& names,
              const std::vector<mpi::Sharded>& results) {
  Results printed;
  for (std::size_t k = 0; k < results.size(); ++k) {
    if (request.json || request.destination.empty()) printed.emplace_back(names[k], results[k].gather());
    if (request.destination.empty()) continue;
    std::string path;
    group.together([&] { path = group.rank() == 0 ? output_path(request, names[k], results.size()) : ""; });
    mpi::save(group.broadcast(path, 0), results[k]);
    note_lost_origin(names[k], results[k].origin());
  }
  Request to_print = request;
  to_print.destination.clear();
  group.together([&] { group.rank() == 0 ? emit(to_print, printed) : void(); });
}

void eval_command(const Request& typed) {
  const mpi::Group group(MPI_COMM_WORLD);
  const std::string& index = typed.own.at("--split");
  Request request = typed;
  if (request.file == "-") throw UsageError("only one rank sees standard input: give -f a file that all can read");
  if (request.device == "auto" || request.device == "cuda") {
    const Device own = mpi::local_device();
    if (request.device == "auto" || !own.is_host()) request.device = to_string(own);
  }
  std::optional<Job> job;
  group.together([&] {
    job = prepare(request);
    check_index(job->kernel.detail_state().script, index);
  });

  mpi::Arguments arguments;
  for (std::size_t k = 0; k < job->bindings.size(); ++k) arguments.push_back(read_argument(group, *job, k, index));
  const double start = MPI_Wtime();
  const std::vector<mpi::Sharded> results = mpi::run(job->kernel, arguments);
  if (request.time) {
    std::cerr << fmt::format("run: {:.3f} ms on {} ranks, compiling included; rank 0 ran on {} and sent {} bytes\n",
                             (MPI_Wtime() - start) * 1e3, group.size(), to_string(job->device()), mpi::bytes_sent());
  }
  emit_all(group, request, job->kernel.outputs(), results);
}

}  // namespace
}  // namespace ricci::cli

int main(int argc, char** argv) {
  using namespace ricci::cli;
  // Only this thread calls MPI, but kernels run on others.
  int provided = 0, rank = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  // All ranks would say the same.
  std::stringbuf unheard;
  std::streambuf* const out = std::cout.rdbuf(rank == 0 ? std::cout.rdbuf() : &unheard);
  std::streambuf* const err = std::cerr.rdbuf(rank == 0 ? std::cerr.rdbuf() : &unheard);

  const OwnOption split{"--split", "The index that each rank takes a share of", true};
  const Tool tool{"ricci-mpi",
                  "Runs index notation on several processes. Start it with mpirun.",
                  {{"eval", "Run a program", eval_command, true, {split}}}};
  const int status = run_command_line(tool, argc, argv);
  std::cout.rdbuf(out);
  std::cerr.rdbuf(err);
  MPI_Finalize();
  return status;
}
