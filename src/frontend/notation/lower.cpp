#include "frontend/notation/lower.hpp"

#include <algorithm>
#include <set>
#include <unordered_set>
#include <utility>

#include "array/access.hpp"
#include "base/count_bytes.hpp"
#include "frontend/notation/emit.hpp"
#include "frontend/notation/limits.hpp"
#include "frontend/notation/tables.hpp"
#include "ir/repeated_folds.hpp"
#include "ir/rounding.hpp"
#include "ir/statements.hpp"

namespace ricci::notation {
namespace {

/// What the probes have found so far.
struct Probes {
  /// For each statement, the answers to its questions.
  std::unordered_map<const Statement*, std::vector<Extremes>> answers;
  /// The range of each block that has been opened.
  std::unordered_map<std::size_t, Bounds> steps;
  /// The statements that some probe has run, and that the whole program must round alike.
  std::unordered_set<std::size_t> statements;
};

using NameSet = std::unordered_set<std::string_view>;

// Those of the statement's reads whose values the answer may depend on.
NameSet names_read(const Statement& statement, const Question& question) {
  if (statement.has_ragged_ranges) return {statement.reads.begin(), statement.reads.end()};
  std::vector<const Node*> waiting;
  if (question.affine == nullptr) {
    waiting.push_back(question.node);
  } else {
    for (const auto& offset : question.affine->offsets) waiting.push_back(offset.atom);
  }
  if (statement.pad) waiting.push_back(&*statement.pad);
  NameSet names;
  while (!waiting.empty()) {
    const Node& node = *waiting.back();
    waiting.pop_back();
    if (node.is(Node::Kind::local)) return {statement.reads.begin(), statement.reads.end()};
    if (!node.name.empty()) names.insert(node.name);
    for (const Node& child : node.children) waiting.push_back(&child);
  }
  return names;
}

// Scans and sorts write only their own temporaries, so it is enough that they read nothing.
void run_only_where(ir::Graph& graph, ir::Kernel& kernel, ir::Expr condition) {
  const auto narrow = [&](ir::Expr& mask) {
    mask = mask != nullptr ? graph.if_(condition, mask, graph.boolean(false)) : condition;
  };
  if (auto* scatter = std::get_if<ir::Scatter>(&kernel.sink)) return narrow(scatter->mask);
  if (auto* write = std::get_if<ir::Write>(&kernel.sink)) {
    for (ir::Assignment& one : write->assignments) narrow(one.mask);
    if (write->effects != nullptr) write->effects = graph.if_(condition, write->effects, graph.start());
    return;
  }
  for (ir::Expr* root : ir::roots(kernel)) {
    if ((*root)->type < ir::Type::token && !(*root)->speculatable)
      *root = graph.if_(condition, *root, graph.integer(0, (*root)->type));
  }
}

// Unwinds a probe's lowering once its kernel is in place.
struct ProbeComplete {};

// Lowers the whole program, or with no oracle a probe: as much of the program as one question depends on, writing to
// copies of the arguments. Computing that part twice keeps the whole a single program, in which results still fuse.
class Lowering {
 public:
  Lowering(const Script& script, const Signature& signature, const ir::Request& request, Probes& probes,
           const ir::Oracle* oracle)
      : script_(script),
        signature_(signature),
        request_(request),
        probes_(probes),
        oracle_(oracle),
        context_(lowered_.program, trace::Mode::notation),
        symbols_(script, signature, request, lowered_) {
    read_records_as_matrices(script, symbols_);
  }

  ir::Computation whole() {
    const std::unordered_set<std::size_t> outputs = output_statements();
    std::vector<std::size_t> statement_of_kernel;
    for (std::size_t k = 0; k < script_.statements.size(); ++k) {
      lower_statement(k, outputs.contains(k));
      statement_of_kernel.resize(lowered_.program.kernels.size(), k);
    }
    settle_rounding([&](std::size_t kernel) { return probes_.statements.contains(statement_of_kernel[kernel]); });
    for (const std::string& name : signature_.outputs) {
      const Variable& variable = *symbols_.peek(name);
      std::vector<ir::Formula>& extents = lowered_.shapes.extents.emplace_back();
      for (std::size_t k = 0; k < variable.arrays[0].rank(); ++k)
        extents.push_back(symbols_.bounds(variable, variable.arrays[0], k).extent);
      const auto copy = rounded_outputs_.find(name);
      lowered_.results.push_back(
          variable.argument ? ir::Result{variable.argument}
                            : symbols_.result(copy != rounded_outputs_.end() ? copy->second : variable.arrays[0]));
    }
    if (const std::string* name = symbols_.unused_argument()) {
      fail(ErrorKind::name, "the program never uses the argument {}: leave it out", *name);
    }
    lowered_.all_or_nothing = true;
    return std::move(lowered_);
  }

  /// `asker` is statement number `last`, or the header of a block that begins with it. `known` are the names as it
  /// finds them, which gives the shapes of results that need not be computed.
  ir::Computation probe(std::size_t last, const Statement& asker, const Question& question, const Symbols& known) {
    const NameSet asked = names_read(asker, question);
    const std::vector<std::size_t> order =
        statements_behind(asked, asker.blocks.empty() ? last : script_.blocks[asker.blocks[0]].first, known);
    probes_.statements.insert(order.begin(), order.end());
    probes_.statements.insert(last);
    for (const std::size_t k : order) protect_target(script_.statements[k]);
    for (const std::size_t k : order) lower_statement(k, false);
    define_unread(asker, asked, known);
    open_blocks(asker, last, /*only_ranges=*/true);
    try {
      Analysis analysis(asker, symbols_);
      analyse(analysis, last);
      Emitter(analysis, /*output=*/false, /*aliased=*/false).run();
    } catch (const ProbeComplete&) {
      settle_rounding([](std::size_t) { return true; });
      return std::move(lowered_);
    }
    internal_error("a probe found no question to answer");
  }

 private:
  // The statements before `end` that these names depend on, in order. A block counts as a whole.
  std::vector<std::size_t> statements_behind(NameSet needed, std::size_t end, const Symbols& known) const {
    // An argument that no statement updates has no statement to look for.
    std::erase_if(needed, [&](std::string_view name) { return is_untouched(std::string(name), known); });
    std::vector<std::size_t> order;
    for (std::size_t first = 0; end > 0 && !needed.empty(); end = first) {
      const std::vector<std::size_t>& blocks = script_.statements[end - 1].blocks;
      first = blocks.empty() ? end - 1 : script_.blocks[blocks[0]].first;
      const std::span group = std::span(script_.statements).subspan(first, end - first);
      const auto is_needed = [&](const Statement& one) { return !one.is_local && needed.contains(one.target()); };
      if (std::ranges::none_of(group, is_needed)) continue;
      if (blocks.empty()) needed.erase(group[0].target());
      for (const Statement& one : group) {
        needed.insert(one.reads.begin(), one.reads.end());
        for (const std::size_t id : one.blocks)
          needed.insert(script_.blocks[id].header.reads.begin(), script_.blocks[id].header.reads.end());
      }
      for (std::size_t k = end; k-- > first;) order.push_back(k);
    }
    std::ranges::reverse(order);
    return order;
  }

  // The last statement that makes each output with `:=`.
  std::unordered_set<std::size_t> output_statements() const {
    std::unordered_set<std::string_view> wanted(signature_.outputs.begin(), signature_.outputs.end());
    std::unordered_set<std::size_t> found;
    for (std::size_t k = script_.statements.size(); k-- > 0;) {
      const Statement& statement = script_.statements[k];
      if (!statement.updates() && !statement.is_local && wanted.erase(statement.target()) > 0) found.insert(k);
    }
    return found;
  }

  void settle_rounding(FunctionRef<bool(std::size_t kernel)> is_probed) {
    ir::Program& program = lowered_.program;
    for (std::size_t k = 0; k < program.kernels.size(); ++k) {
      if (is_probed(k)) ir::round_elementwise_products(*program.graph, program.kernels[k]);
    }
    ir::share_repeated_folds(program);
    ir::round_shared_products(program);
  }

  bool is_untouched(const std::string& name, const Symbols& known) const {
    const Variable* variable = known.peek(name);
    return variable == nullptr || (variable->argument && std::ranges::count(script_.updated, name) == 0);
  }

  void define_unread(const Statement& statement, const NameSet& asked, const Symbols& known) {
    for (const std::string& name : statement.reads) {
      const Variable* variable = known.peek(name);
      if (variable == nullptr || variable->argument || asked.contains(name)) continue;
      const Array& like = variable->arrays[0];
      symbols_.define(
          name, symbols_.make_array(trace::element_type(like), detail::ArrayAccess::layout(like), Storage::temporary));
    }
  }

  void protect_target(const Statement& statement) {
    Variable* variable = statement.updates() && !statement.is_local ? symbols_.use(statement.target()) : nullptr;
    if (variable == nullptr || !variable->argument || std::exchange(variable->copied, true)) return;
    variable->arrays[0] = emit_copy(symbols_, variable->arrays[0], Storage::temporary);
  }

  void check_target(const Analysis& analysis) {
    const Node& left = analysis.statement.left;
    const Access& target = analysis.left();
    if (target.of_list())
      analysis.fail(ErrorKind::type, {left.place}, "{} is a list, which cannot be updated: pass the array itself",
                    left.name);
    if (target.arrays.empty()) {
      analysis.fail(ErrorKind::type, {left.place}, "{} is a host number, which cannot be updated: pass a 0-d array",
                    left.name);
    }
    if (target.arrays[0].read_only()) {
      analysis.fail(ErrorKind::type, {left.place},
                    "{} is read-only, so it cannot be updated: copy it, or make a new array with :=", left.name);
    }
    if (target.variable->argument) count_bytes(lowered_.bytes, target.arrays[0].size(), target.arrays[0].item_size());
  }

  // A range is found once for all steps, so it cannot follow what they change.
  void require_steady(const Statement& asker, const Question& question) const {
    if (asker.blocks.empty()) return;
    const NameSet asked = names_read(asker, question);
    const StepBlock& block = script_.blocks[asker.blocks[0]];
    for (std::size_t k = block.first; k < block.last; ++k) {
      if (!asked.contains(script_.statements[k].target())) continue;
      asker.excerpt.fail(ErrorKind::shape,
                         {question.subscript != nullptr ? question.subscript->place : question.node->place},
                         "a range would depend on {}, which changes from step to step: give one that does not, as in "
                         "(i in 0:n) or y[p[i] in 0:n]",
                         script_.statements[k].target());
    }
  }

  // Gives the axes of the left side.
  std::vector<Bounds> analyse(Analysis& analysis, std::size_t number) {
    const Statement& statement = analysis.statement;
    check_names(analysis);
    match_axes(analysis);
    if (statement.updates()) check_target(analysis);

    analysis.ask = [this, &analysis, &statement, number, asked = std::size_t{0}](const Question& question) mutable {
      std::vector<Extremes>& answers = probes_.answers[&statement];
      if (asked == answers.size()) {
        if (oracle_ == nullptr) {
          emit_probe(analysis, question);
          throw ProbeComplete{};
        }
        require_steady(statement, question);
        const Extremes answer = (*oracle_)([&] {
          return Lowering(script_, signature_, request_, probes_, nullptr).probe(number, statement, question, symbols_);
        });
        answers.push_back(answer);
      }
      return answers[asked++];
    };
    // A probe sees neither what earlier steps of a recurrence write, nor writes made under another name.
    const auto is_serial = [](const GivenRange& given) { return given.order != GivenRange::Order::parallel; };
    const bool serial = !statement.blocks.empty() || std::ranges::any_of(statement.ranges, is_serial);
    return infer_ranges(analysis, oracle_ != nullptr && !serial && !wrote_argument_ && !recomputes(statement));
  }

  // A ragged block runs over all the values that its index ever has, and skips those outside the present range.
  ir::Expr is_within_range(const Analysis& header, const OpenBlock& block) const {
    ir::Graph& graph = *lowered_.program.graph;
    const Node& range = header.statement.ranges[0].range;
    require_steady(header.statement, {.node = &range});
    Evaluator evaluator(header);
    const std::size_t depth = starts_.size();
    for (std::size_t id = 0; id < depth; ++id) evaluator.bind_serial(id, symbols_.blocks()[id].position(graph, id));
    evaluator.enter_kernel({});
    const ir::Expr index = graph.add(block.position(graph, depth), graph.size(value_of(block.range).first));
    return graph.both(graph.le(evaluator.integer(range.children[0], std::nullopt), index),
                      graph.lt(index, evaluator.integer(range.children[1], std::nullopt)));
  }

  /// With `only_ranges`, no kernel of theirs will be made.
  void open_blocks(const Statement& statement, std::size_t number, bool only_ranges = false) {
    for (std::size_t depth = starts_.size(); depth < statement.blocks.size(); ++depth) {
      const std::size_t id = statement.blocks[depth];
      const StepBlock& block = script_.blocks[id];
      const bool needs_mask = block.is_ragged && !only_ranges;
      Analysis header(block.header, symbols_);
      if (needs_mask || !probes_.steps.contains(id))
        probes_.steps.insert_or_assign(id, analyse(header, number).front());
      const OpenBlock open{probes_.steps.at(id), block.reverse,
                           block.is_ragged || (depth > 0 && symbols_.blocks().back().skips_steps)};
      const ir::Expr mask = needs_mask ? is_within_range(header, open) : nullptr;
      symbols_.open_block(open);
      starts_.push_back({lowered_.program.kernels.size(), lowered_.program.loops.size(), mask});
    }
  }

  void close_blocks(const Statement& statement, std::size_t number) {
    ir::Program& program = lowered_.program;
    for (; !starts_.empty() && script_.blocks[statement.blocks[starts_.size() - 1]].last == number + 1;
         starts_.pop_back()) {
      const auto [kernel, loop, mask] = starts_.back();
      for (std::size_t k = kernel; mask != nullptr && k < program.kernels.size(); ++k)
        run_only_where(*program.graph, program.kernels[k], mask);
      const ir::Loop steps{kernel, program.kernels.size(), value_of(symbols_.blocks().back().range).extent};
      if (steps.first < steps.last)
        program.loops.insert(program.loops.begin() + static_cast<std::ptrdiff_t>(loop), steps);
      symbols_.close_block();
    }
  }

  void lower_statement(std::size_t number, bool output) {
    const Statement& statement = script_.statements[number];
    open_blocks(statement, number);
    Analysis analysis(statement, symbols_);
    std::vector<Bounds> axes = analyse(analysis, number);

    const bool to_argument = statement.updates() && analysis.left().variable->argument;
    Emitter emitter(analysis, output, to_argument && request_.aliased);
    const std::size_t first_kernel = lowered_.program.kernels.size();
    const Array target = emitter.run();
    attribute_kernels(first_kernel, statement.excerpt);
    if (!statement.updates()) symbols_.define(statement.target(), target, std::move(axes));
    if (output && emitter.is_unrounded()) rounded_outputs_.try_emplace(statement.target());
    if (rounded_outputs_.contains(statement.target()) && !statement.is_local && !statement.updated_later)
      finished_.insert(statement.target());
    wrote_argument_ = wrote_argument_ || to_argument;
    lowered_.account += emitter.describe();
    close_blocks(statement, number);
    if (!starts_.empty()) return;
    for (const std::string& name : std::exchange(finished_, {}))
      rounded_outputs_[name] = emit_copy(symbols_, symbols_.peek(name)->arrays[0], Storage::output);
  }

  void attribute_kernels(std::size_t first, const Excerpt& excerpt) {
    ir::Program& program = lowered_.program;
    const std::uint32_t statement =
        ir::add_statement(program, excerpt.text->substr(excerpt.begin, excerpt.end - excerpt.begin));
    for (std::size_t k = first; k < program.kernels.size(); ++k) program.kernels[k].statements = {statement};
  }

  // Floats that are computed twice, once for a probe, may round differently each time.
  bool recomputes(const Statement& statement) const {
    return std::any_of(statement.reads.begin(), statement.reads.end(), [&](const std::string& name) {
      const Variable* variable = symbols_.peek(name);
      return variable != nullptr && !variable->argument;
    });
  }

  const Script& script_;
  const Signature& signature_;
  const ir::Request& request_;
  Probes& probes_;
  const ir::Oracle* oracle_;
  ir::Computation lowered_;
  trace::Context context_;
  Symbols symbols_;
  /// Outputs of 16-bit floats that later statements read unrounded, so that the caller gets a copy.
  std::unordered_map<std::string, Array> rounded_outputs_;
  /// Those of them that have had their last update, and are copied once no block is open.
  std::set<std::string> finished_;
  /// For each open block, how many kernels and loops came before it, and which of its steps run.
  struct Start {
    std::size_t kernels, loops;
    ir::Expr mask;  // null unless it is ragged
  };
  std::vector<Start> starts_;
  bool wrote_argument_ = false;
};

}  // namespace

ir::Computation lower(const Script& script, const Signature& signature, const ir::Request& request, ir::Oracle oracle) {
  if (request.arguments.size() > max_arguments) {
    fail(ErrorKind::limit, "the program is given {} arguments, and the limit is {}: stack them, or pass a list",
         request.arguments.size(), max_arguments);
  }
  Probes probes;
  return Lowering(script, signature, request, probes, &oracle).whole();
}

}  // namespace ricci::notation
