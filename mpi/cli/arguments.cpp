#include "arguments.hpp"

#include <ricci/files.hpp>

#include "array/access.hpp"
#include "base/fail.hpp"
#include "base/nearest.hpp"
#include "frontend/fold/random.hpp"
#include "frontend/notation/syntax.hpp"
#include "io/npy_header.hpp"
#include "ir/rewrite.hpp"
#include "runtime/runner.hpp"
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
      const bool is_serial =
          index.given && statement.ranges[*index.given].order != notation::GivenRange::Order::parallel;
      if (index.name == name && (index.of_block || is_serial)) {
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

// One box of what a generator makes, and no more. A random element depends only on the seed and its place in the whole.
Array generate_part(Generator generator, const mpi::Box& box, Device device) {
  const detail::Layout whole = detail::row_major(generator.shape, uint8, device);
  if (!generator.kind.starts_with("rand") || ir::volume(box.extent) == 0) {
    generator.shape = box.extent;
    return generator.make(device);
  }
  const auto distribution = generator.kind == "randn" ? fold::Distribution::normal : fold::Distribution::uniform;
  ir::Program program = fold::random_program(distribution, whole.size, generator.type, generator.seed);
  ir::Graph& graph = *program.graph;
  const ir::Exprs at = graph.indices(0, box.extent);
  ir::Expr place = graph.integer(0);
  for (std::size_t axis = 0; axis < at.size(); ++axis) {
    const ir::Expr position = graph.add(at[axis], graph.size(box.first[axis]));
    place = graph.add(place, graph.mul(position, graph.size(whole.strides[axis])));
  }
  ir::Kernel& kernel = program.kernels[0];
  ir::substitute_indices(graph, kernel, {&place, 1});
  kernel.domain = box.extent;
  program.slots.clear();
  const std::uint32_t output = program.add_output(generator.type, box.extent);
  int part = 0;
  for (ir::Assignment& write : *ir::assignments(kernel)) write = {program.buffer(output, part++), at, write.value};
  return runtime::run(std::move(program), {.device = device}).front();
}

class Reader {
 public:
  Reader(const mpi::Group& group, const Job& job, std::size_t position, const std::string& index)
      : group_(group), job_(job), position_(position), binding_(job.bindings[position]), index_(index) {}

  mpi::NamedArgument read() const {
    std::optional<mpi::NamedArgument> argument;
    std::optional<std::size_t> file_axis;
    group_.together([&] {
      file_axis = axis_in_file();
      if (!file_axis) argument = make();
    });
    group_.require_same(Digest().mix(file_axis ? *file_axis + 1 : 0), "the file " + binding_.value);
    if (!file_axis) return *argument;
    const mpi::Sharded array =
        mpi::load(binding_.value, {static_cast<std::int64_t>(*file_axis)}, MPI_COMM_WORLD, job_.device());
    return labelled(array);
  }

 private:
  std::optional<std::size_t> axis_among(std::size_t rank) const {
    return AxisFinder{binding_, index_, rank}.find(notation::parse(job_.kernel.text()));
  }

  std::optional<std::size_t> axis_in_file() const {
    if (!is_path(binding_.value)) return std::nullopt;
    if (binding_.value == "-") fail(ErrorKind::io, "every rank reads each argument, so none can be standard input");
    // Any other format is read whole by each rank.
    const detail::FileFormat named = detail::format_named(binding_.value);
    if (named != detail::FileFormat::npy && named != detail::FileFormat::unknown) return std::nullopt;
    InputFile file(binding_.value);
    if (!file.remaining()) fail(ErrorKind::io, "every rank reads '{}', so it must be a regular file", binding_.value);
    return axis_among(io::read_npy_header(file).shape.size());
  }

  // Anything but a file that is split.
  mpi::NamedArgument make() const {
    const std::optional<Generator> generator = parse_generator(binding_.value, position_);
    if (const auto axis = generator ? axis_among(generator->shape.size()) : std::nullopt) {
      const mpi::Partition partition = group_.evenly(detail::row_major(generator->shape, uint8, cpu()).shape, *axis);
      const mpi::Box whole = mpi::Box::of(generator->shape);
      const mpi::Box own = whole.with(*axis, mpi::share_of(partition.cuts, group_.rank()));
      return labelled(group_.sharded(generate_part(*generator, own, job_.device()), partition, whole.first));
    }
    const Argument value = job_.argument(position_, job_.device());
    const Array* const whole = value.array();
    const std::optional<std::size_t> axis = whole != nullptr ? axis_among(whole->rank()) : std::nullopt;
    if (!axis) return {binding_.name, value};
    return {binding_.name, group_.cut_from(*whole, group_.evenly(whole->shape(), *axis))};
  }

  mpi::NamedArgument labelled(const mpi::Sharded& array) const {
    const Array whole = binding_.label(mpi::stand_in_for(array));
    return {binding_.name, array.with_origin(whole.origin()).with_axes(whole.axes())};
  }

  const mpi::Group& group_;
  const Job& job_;
  std::size_t position_;
  const Binding& binding_;
  const std::string& index_;
};

}  // namespace

mpi::Arguments split_arguments(const mpi::Group& group, const Job& job, const std::string& index) {
  group.together([&] { check_index(notation::parse(job.kernel.text()), index); });
  mpi::Arguments arguments;
  for (std::size_t k = 0; k < job.bindings.size(); ++k) arguments.push_back(Reader(group, job, k, index).read());
  return arguments;
}

}  // namespace ricci::cli
