#include "backend/cuda/schedules/streams.hpp"

#include "base/fail.hpp"

namespace ricci::backend::cuda {
namespace {

using namespace ir;
using schedule::Access;

std::int64_t element_bytes(const Access& access) { return size_of(access.buffer->type); }

}  // namespace

Streams::Streams(const Problem& problem, Work work) : problem_(problem), work_(std::move(work)) {
  Exprs all = roots_of(work_.assignments);
  all.insert(all.end(), work_.values.begin(), work_.values.end());
  const bool loops = std::any_of(all.begin(), all.end(), [](Expr root) { return root->contains(Op::while_); });
  operations_ = loops ? most_batch_operations : schedule::operation_count(all) + work_.extra_operations + 1;

  // A gather would hold up its batch while it waits for its subscript, unless one subscript serves a whole pack.
  const std::uint64_t last = work_.packed_axes.empty() ? 0 : mask_of({work_.packed_axes.back()});
  const Exprs staged = separable_parts(all, [&](Expr node) {
    if (node->op != Op::load || node->axes == 0) return false;
    const Expr offset = node->subscripts()[0];
    return !offset->contains(Op::load) || (offset->axes & ~linear_form(offset).irregular_axes() & last) != 0;
  });
  const Kernel kernel{problem.kernel.domain, Write{work_.assignments, problem.graph.tuple(staged)}};
  for (Access& access : schedule::accesses(kernel)) {
    if (access.node == nullptr) {
      stores_.push_back(std::move(access));
    } else if (loads_.size() < most_staged_loads && std::count(staged.begin(), staged.end(), access.node) != 0) {
      loads_.push_back(std::move(access));
    }
  }
  width = choose_width();
  if (width == 1 && work_.has_tail && work_.packed_axes.size() > 1 && !stores_.empty() &&
      pack_bytes() <= narrow_element_bytes) {
    const std::uint64_t every = mask_of(work_.packed_axes);
    const auto suits = [&](const Access& access) {
      return is_dense(access) || (!access.writes && (access.axes() & every) != every);
    };
    flat = std::ranges::all_of(loads_, suits) && std::ranges::all_of(stores_, suits);
    width = choose_width();
  }
  packs = problem.points(work_.packed_axes) / width;
}

bool Streams::is_dense(const Access& access) const {
  std::int64_t stride = 1;
  for (auto axis = work_.packed_axes.rbegin(); axis != work_.packed_axes.rend(); ++axis) {
    if (access.strides[*axis] != stride) return false;
    stride *= problem_.kernel.domain[*axis];
  }
  return access.offset.terms.size() == work_.packed_axes.size();
}

bool Streams::has_whole_packs(const Access& access, int lanes) const {
  if (flat) return is_dense(access);
  const std::size_t last = work_.packed_axes.back();
  if ((access.irregular >> last & 1U) != 0 || std::abs(access.strides[last]) != 1) return false;
  if (work_.any_alignment) return true;
  return std::all_of(access.offset.terms.begin(), access.offset.terms.end(), [&](const Linear::Term& term) {
    return (term.atom->axes >> last & 1U) != 0 || term.coefficient % lanes == 0;
  });
}

int Streams::choose_width() const {
  if (work_.packed_axes.empty()) return 1;
  const std::size_t last = work_.packed_axes.back();
  std::vector<const Access*> moving;
  std::int64_t widest_element = 0;
  for (const auto* list : {&loads_, &stores_}) {
    for (const Access& access : *list) {
      if (flat ? !is_dense(access) : !access.uses(last)) continue;
      moving.push_back(&access);
      widest_element = std::max(widest_element, element_bytes(access));
    }
  }
  if (moving.empty()) return 1;
  int lanes =
      power_of_2(most_pack_bytes / widest_element, std::min<double>(work_.widest, most_batch_operations / operations_));
  for (; lanes > 1; lanes /= 2) {
    if (!has_any_length() && problem_.kernel.domain[last] % lanes != 0) continue;
    if (std::all_of(moving.begin(), moving.end(),
                    [&](const Access* access) { return has_whole_packs(*access, lanes); }))
      break;
  }
  return lanes;
}

bool Streams::is_packable(const Access& access) const {
  const bool backward = runs_backward(access.writes ? stores_ : loads_);
  if (width == 1 || !has_whole_packs(access, width) || access.strides[work_.packed_axes.back()] != (backward ? -1 : 1))
    return false;
  Access lowest = access;
  lowest.offset.constant -= backward ? width - 1 : 0;
  return work_.any_alignment || starts_aligned(problem_, lowest, width * element_bytes(access));
}

bool Streams::runs_backward(const std::vector<Access>& accesses) const {
  if (width == 1 || flat) return false;
  const auto stride = [&](const Access& access) { return access.strides[work_.packed_axes.back()]; };
  return std::ranges::count(accesses, -1, stride) > std::ranges::count(accesses, 1, stride);
}

std::int64_t Streams::loose_loads() const {
  return std::ranges::count_if(loads_, [&](const Access& access) {
    return width > 1 && access.uses(work_.packed_axes.back()) && !is_packable(access);
  });
}

std::int64_t Streams::pack_bytes() const {
  std::int64_t widest = 1;
  for (const Access& access : loads_) widest = std::max(widest, element_bytes(access));
  return width * widest;
}

int Streams::unroll_for(std::int64_t bytes, int most) const {
  std::int64_t loaded = 0;
  for (auto access = loads_.begin(); access != loads_.end(); ++access) {
    // Further reads of one array are mostly neighbours, which take registers but come from the cache.
    const auto same = [&](const Access& other) { return other.buffer == access->buffer; };
    loaded += width * element_bytes(*access) / (std::any_of(loads_.begin(), access, same) ? 2 : 1);
  }
  const std::int64_t wanted = bytes / std::max<std::int64_t>(loaded, std::int64_t{4} * width);
  return power_of_2(most, std::min<double>(wanted, most_batch_operations / (operations_ * width)));
}

void Streams::define(Generator& generator, int unroll, std::int64_t sure) {
  const std::int64_t tail = problem_.points(work_.packed_axes) % width;
  const bool any_length = has_any_length() && width > 1;
  generator.constant("width", width);
  generator.constant("unroll", unroll);
  generator.constant("sure", sure);
  generator.number("packs", packs);
  generator.number("tail", tail);
  point_ = {generator.coordinate("row", problem_.points(work_.row_axes)),
            generator.coordinate("pack", packs + (any_length ? 1 : 0)), generator.coordinate("lane", width)};
  generator.walk(work_.row_axes, point_[0].value());
  if (flat) {
    Graph& graph = problem_.graph;
    generator.walk(work_.packed_axes, graph.add(graph.mul(point_[1].value(), graph.integer(width)), point_[2].value()));
  } else {
    generator.walk(work_.packed_axes, point_[1].value(), point_[2].value(), width);
  }

  std::vector<Access> ordered = loads_;
  const auto singles =
      std::stable_partition(ordered.begin(), ordered.end(), [&](const Access& access) { return is_packable(access); });
  const auto packed = static_cast<std::size_t>(singles - ordered.begin());
  loads_ = std::move(ordered);
  Exprs values;
  for (const Access& access : loads_) values.push_back(access.node);
  inputs_ = stage(generator, "Inputs", "in", values);
  if (work_.any_alignment) generator.declare("template <>\nconstexpr bool may_be_misaligned<Inputs> = true;\n");
  generator.function(Returns::record("Inputs"), "read_inputs", point_, {values});
  values.resize(packed);
  generator.pack_function(runs_backward(loads_) ? PackMove::load_backward : PackMove::load, "load_packs", point_,
                          values);
}

void Streams::define_function(Generator& generator, const Returns& returns, std::string_view name, Generator::Body body,
                              const Variables& more) const {
  Graph& graph = problem_.graph;
  Variables parameters = point_;
  parameters.push_back(inputs_.record);
  parameters.insert(parameters.end(), more.begin(), more.end());
  body.results = with_staged(graph, body.results, {&inputs_, 1});
  body.assignments = with_staged(graph, body.assignments, {&inputs_, 1});
  body.effects = with_staged(graph, {&body.effects, 1}, {&inputs_, 1}).front();
  generator.function(returns, name, parameters, body);
}

void Streams::define_assign(Generator& generator, const Variables& more, Expr effects) const {
  Graph& graph = problem_.graph;
  Generator::Body assign{.effects = effects};
  Exprs stores;
  for (std::size_t k = 0; k < work_.assignments.size(); ++k) {
    const Assignment& each = work_.assignments[k];
    if (each.mask == nullptr && is_packable(stores_[k])) {
      assign.results.push_back(each.value);
      stores.push_back(graph.store(graph.start(), each.buffer, each.subscripts, graph.constant(each.value->type, 0)));
    } else {
      assign.assignments.push_back(each);
    }
  }
  generator.record("Outputs", "out", types_of(assign.results));
  if (work_.any_alignment) generator.declare("template <>\nconstexpr bool may_be_misaligned<Outputs> = true;\n");
  define_function(generator, Returns::record("Outputs"), "assign", assign, more);
  generator.pack_function(runs_backward(stores_) ? PackMove::store_backward : PackMove::store, "store_packs", point_,
                          stores);
}

void Streams::define_prefetch(Generator& generator) const {
  generator.pack_function(PackMove::prefetch, "prefetch_packs", point_, inputs_.values);
}

std::string Streams::describe(int unroll) const { return fmt::format("batches of {} packs of {}", unroll, width); }

}  // namespace ricci::backend::cuda
