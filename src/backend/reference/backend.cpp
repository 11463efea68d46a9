// The oracle: each sink done in the plainest way, one point at a time, with no scheduling.
#include <unordered_map>

#include "backend/reference/interpreter.hpp"
#include "backend/reference/order.hpp"
#include "ir/evaluate.hpp"
#include "ir/queries.hpp"

namespace ricci::backend {
namespace reference {
namespace {

// `values`, evaluated only under the mask, after a flag that says whether they were.
void add_masked(ir::Graph& graph, ir::Exprs& roots, ir::Expr mask, const ir::Exprs& values) {
  if (mask == nullptr) mask = graph.boolean(true);
  ir::Exprs zeros;
  for (const ir::Expr value : values) zeros.push_back(graph.integer(0, value->type));
  roots.push_back(mask);
  roots.push_back(graph.if_(mask, graph.tuple(values), graph.tuple(zeros)));
}

ir::Exprs followed_by(ir::Exprs first, const ir::Exprs& second) {
  for (const ir::Expr value : second) first.push_back(value);
  return first;
}

// What each point hands to the sink's stores.
ir::Exprs stored_values(ir::Graph& graph, const ir::Kernel& kernel) {
  ir::Exprs roots;
  match(
      kernel,
      [&](const ir::OneOf<ir::Write, ir::Reduce, ir::Scan, ir::Sort> auto& sink) {
        for (const ir::Assignment& assignment : sink.assignments)
          add_masked(graph, roots, assignment.mask, followed_by({assignment.value}, assignment.subscripts));
      },
      [&](const ir::Scatter& scatter) {
        add_masked(graph, roots, scatter.mask, followed_by(scatter.term, scatter.subscripts));
      },
      [&](const ir::Select& select) { add_masked(graph, roots, select.mask, select.values); });
  if (const ir::Expr effects = effects_of(kernel)) roots.push_back(effects);
  return roots;
}

ir::Exprs folded_term(const ir::Kernel& kernel) {
  return match(
      kernel, [](const ir::OneOf<ir::Reduce, ir::Scan> auto& sink) { return sink.term; },
      [](const ir::Sort& sort) { return sort.keys; },
      [](const ir::OneOf<ir::Write, ir::Scatter, ir::Select> auto&) { return ir::Exprs(); });
}

ir::Exprs monoid_part(const ir::Kernel& kernel, ir::Expr ir::Monoid::* part) {
  return sink_monoid(kernel) != nullptr ? ir::Exprs{sink_monoid(kernel)->*part} : ir::Exprs();
}

ir::Exprs comparator(const ir::Kernel& kernel) {
  const auto* const sort = std::get_if<ir::Sort>(&kernel.sink);
  return sort != nullptr && sort->less != nullptr ? ir::Exprs{sort->less} : ir::Exprs();
}

struct Routines {
  Routine stored, term, identity, combine, less;
};

class KernelRun {
 public:
  KernelRun(const ir::Kernel& kernel, const Routines& routines, const Launch& launch)
      : domain_(kernel.domain),
        launch_(launch),
        stored_(routines.stored, launch, [this] { poll(); }),
        term_(routines.term, launch, [this] { poll(); }),
        identity_(routines.identity, launch, [this] { poll(); }),
        combine_(routines.combine, launch, [this] { poll(); }),
        less_(routines.less, launch, [this] { poll(); }),
        point_(domain_.size()) {}

  void operator()(const ir::Write& write) {
    for_each_point(point_, domain_, [&] { assign(write.assignments, {}); });
  }

  void operator()(const ir::Reduce& reduce) {
    for_each_row(reduce.folded, [&](TreeFold& fold) {
      for_each_point(point_, domain_.last(reduce.folded), [&] { fold.add(term_(point_)); });
      assign(reduce.assignments, fold.total());
    });
  }

  void operator()(const ir::Scan& scan) {
    for_each_row(scan.folded, [&](TreeFold& fold) {
      for_each_point(point_, domain_.last(scan.folded), [&] {
        Values term = term_(point_);
        assign(scan.assignments, fold.total());
        fold.add(std::move(term));
      });
    });
  }

  void operator()(const ir::Scatter& scatter) {
    const std::size_t parts = scatter.targets.size();
    // A float32 sum is carried in float64, so that its error does not grow with its length.
    std::unordered_map<const std::byte*, double> sums;
    for_each_point(point_, domain_, [&] {
      const Values values = evaluate({});
      if (values[0] == 0) return;
      const auto bin = [&](std::size_t k) {
        return element_address(launch_, *scatter.targets[k], std::span(values).subspan(1 + parts));
      };
      Values states;
      for (std::size_t k = 0; k < parts; ++k) states.push_back(ir::read_scalar(bin(k), scatter.targets[k]->type));
      for (std::size_t k = 0; k < parts; ++k) states.push_back(values[1 + k]);
      Values combined = combine_(point_, {}, states);
      for (std::size_t k = 0; k < parts; ++k) {
        const ir::Type type = scatter.targets[k]->type;
        if (type == ir::Type::float32 && scatter.monoid.primitive(k) == ir::Prim::add) {
          double& sum = sums.try_emplace(bin(k), ir::to_double(states[k], type)).first->second;
          combined[k] = ir::from_double(sum += ir::to_double(values[1 + k], type), type);
        }
        ir::write_scalar(bin(k), type, combined[k]);
      }
    });
  }

  void operator()(const ir::Select& select) {
    ir::Bits count = 0;
    for_each_point(point_, domain_, [&] {
      const Values values = evaluate({});
      if (values[0] == 0) return;
      for (std::size_t k = 0; k < select.targets.size(); ++k) store(*select.targets[k], {&count, 1}, values[1 + k]);
      ++count;
    });
    store(*select.count, {}, count);
  }

  void operator()(const ir::Sort& sort) {
    for_each_row(sort.folded, [&](TreeFold&) {
      std::vector<Values> points, keys;
      for_each_point(point_, domain_.last(sort.folded), [&] {
        points.push_back(point_);
        keys.push_back(term_(point_));
      });
      const std::vector<std::size_t> order = stable_order(points.size(), [&](std::size_t a, std::size_t b) {
        if (sort.less == nullptr) return keys_ascend(sort.keys, keys[a], keys[b]);
        return less_(point_, concatenated({{0}, keys[a], keys[b]})).front() != 0;
      });
      for (std::int64_t rank = 0; rank < sort.count; ++rank) {
        const std::size_t chosen = order[static_cast<std::size_t>(sort.first + rank)];
        point_ = points[chosen];
        assign(sort.assignments, concatenated({{static_cast<ir::Bits>(rank)}, keys[chosen]}));
      }
    });
  }

 private:
  Values evaluate(const Values& totals) { return stored_(point_, totals); }

  void poll() {
    if (launch_.progress == nullptr || ++blocks_run_ % 65536 != 0) return;
    double done = 0;
    for (std::size_t axis = domain_.size(); axis-- > 0;)
      done = (done + static_cast<double>(point_[axis])) / static_cast<double>(std::max<std::int64_t>(domain_[axis], 1));
    done_ = std::max(done_, std::min(done, 1.0));
    (*launch_.progress)(done_);
  }

  void store(const ir::Buffer& buffer, std::span<const ir::Bits> subscripts, ir::Bits value) const {
    ir::write_scalar(element_address(launch_, buffer, subscripts), buffer.type, value);
  }

  void assign(const std::vector<ir::Assignment>& assignments, const Values& totals) {
    const Values values = evaluate(totals);
    std::span<const ir::Bits> rest = values;
    for (const ir::Assignment& assignment : assignments) {
      if (rest[0] != 0) store(*assignment.buffer, rest.subspan(2, assignment.subscripts.size()), rest[1]);
      rest = rest.subspan(2 + assignment.subscripts.size());
    }
  }

  void for_each_row(std::size_t folded, FunctionRef<void(TreeFold&)> visit) {
    const auto combine = [&](const Values& states) { return combine_(point_, {}, states); };
    Values row(domain_.size() - folded);
    for_each_point(row, domain_.first(row.size()), [&] {
      std::copy(row.begin(), row.end(), point_.begin());
      TreeFold fold(identity_(point_), combine);
      visit(fold);
    });
  }

  std::span<const std::int64_t> domain_;
  const Launch& launch_;
  Interpreter stored_, term_, identity_, combine_, less_;
  Values point_;
  std::uint64_t blocks_run_ = 0;
  double done_ = 0;
};

class InterpretedKernel final : public Executable {
 public:
  InterpretedKernel(std::shared_ptr<ir::Graph> graph, const ir::Kernel& kernel)
      : graph_(std::move(graph)),
        kernel_(kernel),
        routines_{Routine(stored_values(*graph_, kernel)), Routine(folded_term(kernel)),
                  Routine(monoid_part(kernel, &ir::Monoid::identity)),
                  Routine(monoid_part(kernel, &ir::Monoid::combine)), Routine(comparator(kernel))} {}

  void compile() override {}
  void run(const Launch& launch) const override { std::visit(KernelRun(kernel_, routines_, launch), kernel_.sink); }
  std::string schedule() const override { return "one point at a time, in row-major order"; }
  std::string code() const override { return "none: the IR is interpreted"; }

 private:
  std::shared_ptr<ir::Graph> graph_;
  ir::Kernel kernel_;
  Routines routines_;
};

class ReferenceBackend final : public Backend {
 public:
  int device_count() noexcept override { return 1; }
  void require(Device /*device*/) override {}
  std::string report() override { return "reference: ready (an interpreter, for checking results)\n"; }
  detail::Memory& memory() override { return detail::host_memory(); }
  const Overrides& math() override { return math_overrides(); }

  std::unique_ptr<Executable> prepare(const ir::Program& program, const ir::Kernel& kernel, Device /*device*/,
                                      const Numerics& /*numerics*/) override {
    return std::make_unique<InterpretedKernel>(program.graph, kernel);
  }
};

}  // namespace
}  // namespace reference

Backend& reference_backend() {
  static auto* const instance = new reference::ReferenceBackend;
  return *instance;
}

}  // namespace ricci::backend
