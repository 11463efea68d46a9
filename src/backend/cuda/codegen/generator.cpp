#include "backend/cuda/codegen/generator.hpp"

#include <algorithm>
#include <limits>

#include "backend/cuda/codegen/lower.hpp"
#include "backend/cuda/codegen/statements.hpp"
#include "base/fail.hpp"
#include "ir/rewrite.hpp"

namespace ricci::backend::cuda {
namespace {

using namespace ir;

// NVRTC's time grows with the square of their number, so a kernel with more has its sizes compiled in.
constexpr std::size_t most_arguments = 128;
constexpr std::int64_t most_blocks = std::numeric_limits<std::int32_t>::max();

std::string parameter_list(const Variables& parameters) {
  std::string list = "const Args& a";
  for (const Variable& parameter : parameters) list += ", " + parameter.declaration;
  return list;
}

}  // namespace

Returns Returns::scalar(Type type) { return {std::string(type_name(type)), false}; }

Generator::Generator(const Program& program, Graph& graph, std::vector<std::int64_t> domain,
                     std::int64_t largest_constant)
    : program_(program),
      graph_(graph),
      domain_(std::move(domain)),
      largest_constant_(largest_constant),
      axes_(domain_.size()) {}

Expr Generator::leaf(std::string text, Type type) {
  plan_.source.leaves.push_back(std::move(text));
  return graph_.parameter(0, plan_.source.leaves.size() - 1, type);
}

Variable Generator::coordinate(std::string_view name, std::int64_t extent) {
  coordinates_.push_back({leaf(std::string(name), Type::int64)->position, extent});
  // An extent of 1 would fold the coordinate away, and make another kernel for no gain.
  const Expr index = graph_.index(0, domain_.size() + coordinates_.size() - 1, std::max<std::int64_t>(extent, 2));
  return {fmt::format("Index {}", name), {index}};
}

Variable Generator::record(std::string_view type, std::string_view name, std::span<const Type> fields) {
  Variable variable{fmt::format("const {}& {}", type, name), {}};
  std::string members;
  for (std::size_t k = 0; k < fields.size(); ++k) {
    variable.parts.push_back(leaf(fmt::format("{}.v{}", name, k), fields[k]));
    members += fmt::format(" {} v{};", type_name(fields[k]), k);
  }
  if (!is_defined(Need::Kind::record, type)) {
    defined_.emplace_back(Need::Kind::record, type);
    declare(fmt::format("struct {} {{{} }};\n", type, members));
  }
  return variable;
}

void Generator::walk(const Axes& axes, Expr flat) { walk(axes, flat, nullptr, 1); }

Variable Generator::walking(std::string_view name, const Axes& axes) {
  std::vector<std::int64_t> extents;
  for (const std::size_t axis : axes) extents.push_back(domain_[axis]);
  Variable flat = coordinate(name, volume(extents));
  walk(axes, flat.value());
  return flat;
}

void Generator::walk(const Axes& axes, Expr pack, Expr lane, int width) {
  for (std::size_t k = axes.size(); k-- > 0;) {
    const int lanes = k + 1 == axes.size() ? width : 1;
    Expr index = pack;
    if (k != 0) {
      const Expr extent = graph_.size(domain_[axes[k]] / lanes);
      index = graph_.prim(Prim::rem, {pack, extent});
      pack = graph_.prim(Prim::div, {pack, extent});
    }
    axes_[axes[k]] = lanes == 1 ? index : graph_.add(graph_.mul(index, graph_.integer(lanes)), lane);
  }
}

void Generator::constant(std::string_view name, std::int64_t value) {
  defined_.emplace_back(Need::Kind::constant, name);
  declare(fmt::format("constexpr int {} = {};\n", name, value));
}

void Generator::number(std::string_view name, std::int64_t value) {
  if (domain_.size() <= 1 || largest_constant_ <= 1 || value > largest_constant_) return run_time_number(name, value);
  defined_.emplace_back(Need::Kind::number, name);
  plan_.source.constant_numbers += fmt::format("  static constexpr Index {} = {};\n", name, value);
}

void Generator::run_time_number(std::string_view name, std::int64_t value) {
  defined_.emplace_back(Need::Kind::number, name);
  plan_.source.numbers.emplace_back(name);
  plan_.numbers.push_back(value);
}

std::size_t Generator::tensor_map(const TensorMap& map) {
  plan_.tensor_maps.push_back(map);
  return plan_.source.tensor_maps++;
}

void Generator::include_early(std::string_view skeleton) {
  include(skeleton);
  plan_.source.early_skeletons = plan_.source.skeletons.size();
}

void Generator::function(const Returns& returns, std::string_view name, const Variables& parameters, const Body& body) {
  add_function(name,
               {fmt::format("INLINE {} {}({})", returns.type, name, parameter_list(parameters)), "", returns.is_record},
               body);
}

void Generator::pack_function(PackMove move, std::string_view name, const Variables& parameters, Exprs accesses) {
  constexpr const char* movers[] = {"load_pack",           "store_pack",    "load_pack_backward",
                                    "store_pack_backward", "prefetch_pack", "spread_pack"};
  std::string header = fmt::format("template <int count, class Record>\nINLINE void {}({}, Record* records)", name,
                                   parameter_list(parameters));
  add_function(name, {std::move(header), movers[static_cast<std::size_t>(move)]}, {.addresses = std::move(accesses)});
}

bool Generator::is_defined(Need::Kind kind, std::string_view name) const {
  return std::ranges::any_of(defined_, [&](const auto& each) { return each.first == kind && each.second == name; });
}

void Generator::add_function(std::string_view name, Source::Function function, const Body& body) {
  defined_.emplace_back(Need::Kind::function, name);
  function.results = body.results.size();
  function.assignments = body.assignments.size();
  function.packs = body.addresses.size();
  function.effects = body.effects != nullptr ? 1 : 0;
  plan_.source.functions.push_back(std::move(function));

  Exprs roots = body.results;
  for (const Assignment& each : body.assignments) {
    roots.push_back(each.mask != nullptr ? each.mask : graph_.boolean(true));
    roots.push_back(graph_.store(graph_.start(), each.buffer, each.subscripts, each.value));
  }
  roots.insert(roots.end(), body.addresses.begin(), body.addresses.end());
  if (body.effects != nullptr) roots.push_back(body.effects);
  for (const Expr root : substitute(graph_, roots, {0, axes_})) roots_.push_back(root);
}

void Generator::use(const Chip& chip, const MatrixInstruction& instruction) {
  if (instruction.needs_target_suffix) plan_.source.target_suffix = chip.target_suffix;
}

void Generator::launch(const Source::Entry& entry, std::int64_t blocks, std::int64_t phase) {
  if (blocks > most_blocks) {
    fail(ErrorKind::limit, "a loop needs {} blocks of GPU threads; the limit is {}; split it", blocks, most_blocks);
  }
  std::vector<Source::Entry>& entries = plan_.source.entries;
  auto found =
      std::find_if(entries.begin(), entries.end(), [&](const auto& known) { return known.name == entry.name; });
  if (found == entries.end()) found = entries.insert(found, entry);
  plan_.launches.push_back(
      {static_cast<std::size_t>(found - entries.begin()), std::max<std::int64_t>(blocks, 1), phase});
}

void Generator::scratch(std::int64_t bytes, bool cleared) {
  plan_.scratch_bytes = bytes;
  plan_.clear_scratch = cleared;
}

void Generator::check_needs() const {
  constexpr const char* kinds[] = {"constant", "record", "number", "function"};
  for (const std::string& name : plan_.source.skeletons) {
    for (const Need& need : find_skeleton(name).needs) {
      if (need.kind == Need::Kind::text || is_defined(need.kind, need.name)) continue;
      internal_error(fmt::format("kernels/{}.cuh needs the {} `{}`, which its schedule does not define", name,
                                 kinds[static_cast<std::size_t>(need.kind)], need.name));
    }
  }
}

LaunchPlan Generator::finish(std::string description) {
  check_needs();
  const bool wide = std::any_of(coordinates_.begin(), coordinates_.end(),
                                [](const Coordinate& coordinate) { return coordinate.extent > largest_narrow_extent; });
  const Type index = wide ? Type::int64 : Type::int32;
  Exprs indices(domain_.size());
  for (const Coordinate& coordinate : coordinates_) indices.push_back(graph_.parameter(0, coordinate.leaf, index));

  Source& source = plan_.source;
  source.declarations.insert(0, fmt::format("using Index = {};\n", type_name(index)));
  const auto generalised = [&](std::int64_t largest) {
    return schedule::generalise({{}, Write{{}, graph_.tuple(lower_integers(graph_, roots_, indices, largest))}},
                                largest);
  };
  source.generic = generalised(largest_constant_);
  if (source.generic.arguments.size() > most_arguments) source.generic = generalised(largest_narrow_extent);
  const auto& pointers = source.generic.pointers;
  std::vector<std::uint32_t> written;
  for (const auto& pointer : pointers) {
    if (pointer.written) written.push_back(pointer.slot);
  }
  for (const auto& pointer : pointers) {
    source.aligned_pointers.push_back(declares_alignment_ && program_.slots[pointer.slot].aligned &&
                                      pointer.byte_offset % 16 == 0);
    source.constant_pointers.push_back(std::none_of(
        written.begin(), written.end(), [&](std::uint32_t slot) { return program_.may_overlap(slot, pointer.slot); }));
  }
  plan_.description = std::move(description) + (wide ? "; 64-bit indices" : "");
  return std::move(plan_);
}

}  // namespace ricci::backend::cuda
