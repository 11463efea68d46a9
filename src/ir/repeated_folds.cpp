#include "ir/repeated_folds.hpp"

#include <algorithm>
#include <bit>
#include <optional>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "ir/compared_sums.hpp"
#include "ir/cost.hpp"
#include "ir/rewrite.hpp"

namespace ricci::ir {
namespace {

constexpr std::int64_t always_affordable_results = 1 << 22;
constexpr double most_terms_written_out = 8;

/// A fold as the value of a kernel of its own, which has an axis for each index that the fold takes from outside.
struct Isolated {
  Expr fold;
  Exprs outer_indices;
  std::vector<std::int64_t> domain;
};

std::optional<Isolated> isolate(Graph& graph, Expr fold) {
  if (fold->op != Op::fold || fold->traits.exact || !fold->speculatable ||
      !std::ranges::all_of(fold->extents(), &Node::is_constant)) {
    return std::nullopt;
  }
  std::unordered_set<Expr> free_leaves;
  std::vector<Binding> bindings;
  for (std::uint64_t levels = fold->free_levels; levels != 0; levels &= levels - 1) {
    const auto level = static_cast<unsigned>(std::countr_zero(levels));
    bindings.push_back({level});
    for (const Expr node : postorder({&fold, 1}, [&](Expr part) { return part->uses_level(level); })) {
      if (node->operands.empty()) free_leaves.insert(node);
    }
  }
  Isolated isolated{fold, {}, {}};
  for (const Expr node : postorder({&fold, 1})) {
    if (!free_leaves.contains(node)) continue;
    if (node->op != Op::index || node->integer() == 0 || isolated.domain.size() == 64) return std::nullopt;
    Exprs& indices = std::ranges::find(bindings, node->level, &Binding::level)->indices;
    indices.resize(std::max<std::size_t>(indices.size(), node->position + 1));
    indices[node->position] = graph.index(0, isolated.domain.size(), node->integer());
    isolated.outer_indices.push_back(node);
    isolated.domain.push_back(node->integer());
  }
  bindings.push_back({0});  // which changes no leaf, but gives every binder the least level that it can have
  for (const Binding& binding : bindings) isolated.fold = substitute(graph, isolated.fold, binding);
  return isolated;
}

class FoldSharer {
 public:
  explicit FoldSharer(Program& program) : program_(program), graph_(*program.graph), writers_(program.slots.size()) {
    for (const Slot& slot : program.slots) {
      if (slot.role != Slot::Role::temporary) most_results_ = std::max(most_results_, slot.layout->size);
    }
    for (std::size_t k = 0; k < program.kernels.size(); ++k) {
      for (const Buffer* buffer : buffers_written(program.kernels[k])) writers_of(*buffer).insert(k);
    }
  }

  void run() {
    const std::vector<std::unordered_set<Expr>> repeated = find_repeated();
    if (std::ranges::all_of(repeated, [](const auto& folds) { return folds.empty(); })) return;
    const ComparedSums compared(program_);
    std::vector<Kernel> kernels;
    std::vector<std::size_t> new_positions;
    for (std::size_t k = 0; k < repeated.size(); ++k) {
      Kernel& kernel = program_.kernels[k];
      new_positions.push_back(kernels.size());
      if (!repeated[k].empty()) {
        rewrite(graph_, kernel, [&](Expr node, ExprSpan operands) {
          if (!repeated[k].contains(node)) return Expr();
          return shared(graph_.rebuild(node, operands), compared.any_in({&node, 1}), kernel, kernels);
        });
      }
      kernels.push_back(std::move(kernel));
    }
    new_positions.push_back(kernels.size());
    program_.kernels = std::move(kernels);
    for (Loop& loop : program_.loops) {
      loop.first = new_positions[loop.first];
      loop.last = new_positions[loop.last];
    }
  }

 private:
  struct Occurrence {
    std::size_t kernel;
    Expr fold;
  };

  // Any two inputs may turn out to share memory.
  std::set<std::size_t>& writers_of(const Buffer& buffer) {
    return program_.slots[buffer.slot].role == Slot::Role::input ? input_writers_ : writers_[buffer.slot];
  }

  bool changes_between(Expr fold, std::size_t first, std::size_t last) {
    return std::ranges::any_of(postorder({&fold, 1}), [&](Expr node) {
      if (node->op != Op::load) return false;
      const std::set<std::size_t>& writers = writers_of(*node->buffer);
      return writers.lower_bound(first) != writers.lower_bound(last);
    });
  }

  // The folds of each kernel that stand elsewhere too.
  std::vector<std::unordered_set<Expr>> find_repeated() {
    std::unordered_map<Expr, std::vector<Occurrence>> occurrences;
    for (std::size_t k = 0; k < program_.kernels.size(); ++k) {
      if (program_.loop_around(k) != nullptr) continue;
      const Exprs own = roots(std::as_const(program_.kernels[k]));
      for (const Expr node : postorder(own, [](Expr part) { return part->contains(Op::fold); })) {
        if (const std::optional<Isolated> isolated = isolate(graph_, node))
          occurrences[isolated->fold].push_back({k, node});
      }
    }
    std::vector<std::unordered_set<Expr>> repeated(program_.kernels.size());
    for (const auto& [fold, places] : occurrences) {
      if (places.size() < 2 || changes_between(fold, places.front().kernel, places.back().kernel)) continue;
      for (const Occurrence& place : places) repeated[place.kernel].insert(place.fold);
    }
    return repeated;
  }

  Expr shared(Expr fold, bool is_compared, const Kernel& reader, std::vector<Kernel>& earlier) {
    const std::optional<Isolated> isolated = isolate(graph_, fold);
    if (!isolated) return fold;
    if (volume(isolated->domain) > most_results_) {
      if (trip_count(fold) <= most_terms_written_out) return graph_.tuple(unroll(graph_, fold));
      if (!is_compared) return fold;
    }
    std::vector<const Buffer*>& buffers = stored_[isolated->fold];
    if (buffers.empty()) {
      Write write;
      for (const Expr part : graph_.parts(isolated->fold)) {
        buffers.push_back(program_.buffer(program_.add_temporary(dtype_of(part->type), isolated->domain)));
        write.assignments.push_back({buffers.back(), graph_.indices(0, isolated->domain), part});
      }
      earlier.push_back({isolated->domain, std::move(write), reader.statements});
    }
    Exprs loads;
    for (const Buffer* buffer : buffers) loads.push_back(graph_.load(buffer, isolated->outer_indices));
    return graph_.tuple(loads);
  }

  Program& program_;
  Graph& graph_;
  std::int64_t most_results_ = always_affordable_results;
  std::set<std::size_t> input_writers_;
  std::vector<std::set<std::size_t>> writers_;
  std::unordered_map<Expr, std::vector<const Buffer*>> stored_;
};

}  // namespace

void share_repeated_folds(Program& program) { FoldSharer(program).run(); }

}  // namespace ricci::ir
