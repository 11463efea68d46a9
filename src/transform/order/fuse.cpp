// Front ends have a Sort write a temporary, which a later kernel reads. So that naming it costs nothing, the Sort
// finds only the ranks that are read, and makes its reader's assignments itself.
#include <algorithm>
#include <array>
#include <map>
#include <tuple>
#include <utility>

#include "ir/linear.hpp"
#include "transform/chain/chain.hpp"
#include "transform/order/order.hpp"
#include "transform/passes.hpp"

namespace ricci::transform {
namespace order {
namespace {

/// A subscript `sign * atom + offset`. A constant has no atom.
struct UnitStep {
  Expr atom = nullptr;
  std::int64_t sign = 0, offset = 0;
};

std::optional<UnitStep> as_unit_step(Expr subscript) {
  const ir::Linear form = ir::linear_form(subscript);
  if (form.terms.empty()) return UnitStep{nullptr, 0, form.constant};
  if (form.terms.size() != 1 || std::abs(form.terms[0].coefficient) != 1) return std::nullopt;
  return UnitStep{form.terms[0].atom, form.terms[0].coefficient, form.constant};
}

/// A load of what one of a Sort's assignments writes.
struct Reading {
  std::size_t kernel;
  Expr load;
  const ir::Assignment* written;
};

class SortFuser {
 public:
  explicit SortFuser(ir::Program& program) : program_(program), graph_(*program.graph), kernels_(program.kernels) {}

  void run() {
    for (std::size_t k = kernels_.size(); k-- > 0;) {
      while (std::holds_alternative<ir::Sort>(kernels_[k].sink) && has_effect(kernels_[k])) {
        const std::vector<Reading> readings = readings_of(k);
        if (readings.empty()) break;
        narrow(k, readings);
        if (!take_in_reader(k, readings)) break;
      }
    }
    for (std::size_t late = 0; late < kernels_.size(); ++late) join_to_twin(late);
  }

 private:
  ir::Sort& sort_at(std::size_t k) { return std::get<ir::Sort>(kernels_[k].sink); }

  // None, unless the Sort alone writes temporaries, and nothing fails if it leaves some of them out.
  std::vector<Reading> readings_of(std::size_t sort) {
    std::map<std::uint32_t, const ir::Assignment*> results;
    for (const ir::Assignment& one : sort_at(sort).assignments) {
      if (program_.slots[one.buffer->slot].role != ir::Slot::Role::temporary || one.mask != nullptr ||
          one.value->contains(ir::Op::check) || !results.emplace(one.buffer->slot, &one).second) {
        return {};
      }
    }
    std::vector<Reading> readings;
    for (std::size_t k = 0; k < kernels_.size(); ++k) {
      const auto is_result = [&](const ir::Buffer* buffer) { return results.contains(buffer->slot); };
      if (k != sort && std::ranges::any_of(buffers_written(kernels_[k]), is_result)) return {};
      for (const Expr node : ir::postorder(roots(std::as_const(kernels_[k])))) {
        if (node->op != ir::Op::load || !is_result(node->buffer)) continue;
        if (k <= sort || node->buffer != results.at(node->buffer->slot)->buffer) return {};
        readings.push_back({k, node, results.at(node->buffer->slot)});
      }
    }
    return readings;
  }

  std::optional<ir::Range> ranks_read(const Reading& reading) {
    for (std::size_t axis = 0; axis < reading.written->subscripts.size(); ++axis) {
      const std::optional<UnitStep> step = as_unit_step(reading.written->subscripts[axis]);
      if (!step || step->atom != rank_parameter(graph_)) continue;
      const ir::Range read = reading.load->subscripts()[axis]->range;
      const Int128 a = step->sign * (read.low - step->offset), b = step->sign * (read.high - step->offset);
      return ir::Range{std::min(a, b), std::max(a, b)};
    }
    return std::nullopt;
  }

  void narrow(std::size_t k, const std::vector<Reading>& readings) {
    ir::Sort& sort = sort_at(k);
    Int128 low = sort.count, high = 0;
    for (const Reading& reading : readings) {
      const std::optional<ir::Range> ranks = ranks_read(reading);
      if (!ranks) return;
      low = std::min(low, std::max<Int128>(ranks->low, 0));
      high = std::max(high, std::min<Int128>(ranks->high, sort.count - 1));
    }
    if (low > high || high - low + 1 == sort.count) return;
    const Expr rank = graph_.add(rank_parameter(graph_), graph_.size(static_cast<std::int64_t>(low)));
    std::ranges::copy(substitute(graph_, sort.assignments, {0, {}, {rank}}), sort.assignments.begin());
    sort.first += static_cast<std::int64_t>(low);
    sort.count = static_cast<std::int64_t>(high - low + 1);
  }

  // The reader's indices in terms of a row and a rank, if its points and the Sort's results match one to one.
  std::optional<Exprs> reader_indices(std::size_t k, const Reading& reading) {
    const Extents& domain = kernels_[reading.kernel].domain;
    const Extents rows = row_extents(kernels_[k]);
    const std::int64_t count = sort_at(k).count;
    if (ir::volume(domain) != ir::volume(std::array{ir::volume(rows), count})) return std::nullopt;
    Exprs indices(domain.size());
    for (std::size_t axis = 0; axis < reading.written->subscripts.size(); ++axis) {
      const std::optional<UnitStep> written = as_unit_step(reading.written->subscripts[axis]);
      const std::optional<UnitStep> read = as_unit_step(reading.load->subscripts()[axis]);
      if (!written || !read) return std::nullopt;
      const Expr atom = written->atom;
      const bool is_row = atom != nullptr && atom->op == ir::Op::index && atom->position < rows.size();
      if (atom != nullptr && !is_row && atom != rank_parameter(graph_)) return std::nullopt;
      const std::int64_t extent = atom == nullptr ? 1 : is_row ? rows[atom->position] : count;
      const ir::Range range = reading.load->subscripts()[axis]->range;
      const Int128 least = written->sign < 0 ? written->offset - (extent - 1) : written->offset;
      if (range.low != least || range.high != least + extent - 1) return std::nullopt;
      if (extent == 1) continue;
      if (read->atom->op != ir::Op::index || read->atom->level != 0 || indices[read->atom->position] != nullptr)
        return std::nullopt;
      const Expr offset = graph_.size(read->sign * (written->offset - read->offset));
      indices[read->atom->position] = read->sign == written->sign ? graph_.add(atom, offset) : graph_.sub(offset, atom);
    }
    for (std::size_t axis = 0; axis < domain.size(); ++axis) {
      if (domain[axis] == 1) indices[axis] = graph_.integer(0);
    }
    return std::ranges::count(indices, nullptr) == 0 ? std::optional(indices) : std::nullopt;
  }

  bool can_move_up(std::size_t late, std::size_t early) const {
    for (std::size_t k = early + 1; k < late; ++k) {
      if (chain::conflict(program_, kernels_[k], kernels_[late])) return false;
    }
    return program_.loop_around(early) == program_.loop_around(late);
  }

  bool take_in_reader(std::size_t k, const std::vector<Reading>& readings) {
    const std::size_t number = readings.front().kernel;
    ir::Kernel& reader = kernels_[number];
    if (!is_plain_write(reader) || contains(reader, ir::Op::fold) || !can_move_up(number, k)) return false;
    const std::optional<Exprs> indices = reader_indices(k, readings.front());
    const auto agrees = [&](const Reading& reading) {
      return reading.kernel == number && reader_indices(k, reading) == indices;
    };
    if (!indices || !std::ranges::all_of(readings, agrees)) return false;

    ir::substitute_indices(graph_, reader, *indices);
    ir::Sort& sort = sort_at(k);
    ir::rewrite(graph_, reader, [&](Expr node, ExprSpan) -> Expr {
      if (node->op != ir::Op::load) return nullptr;
      const auto result = std::ranges::find(sort.assignments, node->buffer, &ir::Assignment::buffer);
      return result != sort.assignments.end() ? result->value : nullptr;
    });
    sort.assignments = *assignments(reader);
    retire(number, k);
    return true;
  }

  void join_to_twin(std::size_t late) {
    const auto* const sort = std::get_if<ir::Sort>(&kernels_[late].sink);
    for (std::size_t early = 0; sort != nullptr && early < late; ++early) {
      auto* const twin = std::get_if<ir::Sort>(&kernels_[early].sink);
      if (twin == nullptr || kernels_[early].domain != kernels_[late].domain ||
          std::tie(twin->keys, twin->less, twin->folded, twin->first, twin->count) !=
              std::tie(sort->keys, sort->less, sort->folded, sort->first, sort->count) ||
          chain::conflict(program_, kernels_[early], kernels_[late]) || !can_move_up(late, early)) {
        continue;
      }
      std::ranges::copy(sort->assignments, std::back_inserter(twin->assignments));
      return retire(late, early);
    }
  }

  void retire(std::size_t k, std::size_t heir) {
    kernels_[heir].statements.merge(kernels_[k].statements);
    kernels_[k] = {{}, ir::Write()};
  }

  ir::Program& program_;
  ir::Graph& graph_;
  std::vector<ir::Kernel>& kernels_;
};

}  // namespace
}  // namespace order

void fuse_sorts(ir::Program& program) {
  const auto is_sort = [](const ir::Kernel& kernel) { return std::holds_alternative<ir::Sort>(kernel.sink); };
  if (std::ranges::none_of(program.kernels, is_sort)) return;
  remove_dead_kernels(program);
  order::SortFuser(program).run();
  remove_dead_kernels(program);
}

}  // namespace ricci::transform
