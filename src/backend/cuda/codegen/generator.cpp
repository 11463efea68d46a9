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

// Fixed files may step past the end of a coordinate by as much again.
constexpr std::int64_t largest_narrow_extent = std::int64_t{1} << 30;
// NVRTC's time grows with the square of their number, so a kernel with more has its sizes compiled in.
constexpr std::size_t most_arguments = 128;
constexpr std::int64_t most_blocks = std::numeric_limits<std::int32_t>::max();

}  // namespace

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
  if (std::find(records_.begin(), records_.end(), type) == records_.end()) {
    records_.emplace_back(type);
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
  declare(fmt::format("constexpr int {} = {};\n", name, value));
}

void Generator::number(std::string_view name, std::int64_t value) {
  if (domain_.size() > 1 && largest_constant_ > 1 && value <= largest_constant_) {
    plan_.source.constant_numbers += fmt::format("  static constexpr Index {} = {};\n", name, value);
  } else {
    plan_.source.numbers.emplace_back(name);
    plan_.numbers.push_back(value);
  }
}

void Generator::function(std::string_view returns, std::string_view name, const Variables& parameters,
                         const Body& body) {
  const bool moves_packs = name.ends_with("_packs");
  std::string header = fmt::format("{}INLINE {} {}(const Args& a",
                                   moves_packs ? "template <int count, class Record>\n" : "", returns, name);
  for (const Variable& parameter : parameters) header += ", " + parameter.declaration;
  header += moves_packs ? ", Record* records)" : ")";
  const bool returns_record = returns.front() < 'a' && returns != "Index";
  plan_.source.functions.push_back({std::move(header), std::string(moves_packs ? name.substr(0, name.size() - 1) : ""),
                                    returns_record, body.results.size(), body.assignments.size(), body.packs.size(),
                                    body.effects != nullptr ? 1U : 0U});

  Exprs roots = body.results;
  for (const auto& [buffer, subscripts, value, mask] : body.assignments) {
    roots.push_back(mask != nullptr ? mask : graph_.boolean(true));
    roots.push_back(graph_.store(graph_.start(), buffer, subscripts, value));
  }
  roots.insert(roots.end(), body.packs.begin(), body.packs.end());
  if (body.effects != nullptr) roots.push_back(body.effects);
  for (const Expr root : substitute(graph_, roots, {0, axes_})) roots_.push_back(root);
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

Plan Generator::finish(std::string description) {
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
    source.constant_pointers.push_back(std::none_of(
        written.begin(), written.end(), [&](std::uint32_t slot) { return program_.may_overlap(slot, pointer.slot); }));
  }
  plan_.description = std::move(description) + (wide ? "; 64-bit indices" : "");
  return std::move(plan_);
}

}  // namespace ricci::backend::cuda
