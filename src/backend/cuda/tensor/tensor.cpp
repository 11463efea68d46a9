// Chained contractions on tensor cores. The two schedules differ in their multiplier, and in what may feed it.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "backend/cuda/codegen/statements.hpp"
#include "backend/cuda/executable.hpp"
#include "backend/cuda/schedules/schedules.hpp"
#include "backend/cuda/tensor/formulas.hpp"
#include "ir/queries.hpp"
#include "ir/rewrite.hpp"

namespace ricci::backend::cuda {
namespace {

using Family = MatrixInstruction::Family;
using ir::Expr;

struct TensorMatch {
  Chain chain;
  FactorFormat format;
  Operands operands;
};

std::optional<TensorMatch> match_tensor(const Problem& problem) {
  std::optional<Chain> chain = schedule::find_chain(problem.graph, problem.kernel);
  if (!chain) return decline("it is not a sum of products, or a fold over such sums");
  const FactorFormat format = format_for(*chain, problem.numerics.precision);
  if (!has_plain_results(std::get<ir::Reduce>(problem.kernel.sink), *chain)) return decline("a result has a mask");
  std::optional<Operands> operands = find_operands(problem, *chain, format);
  if (!operands) return std::nullopt;
  return TensorMatch{std::move(*chain), format, std::move(*operands)};
}

template <Family family>
std::optional<Tiling> tune_tensor(const Problem& problem, const TensorMatch& match) {
  return choose_tiling(match.chain, problem.chip, family, match.format.pieces, record_bytes(match.chain.formula),
                       ir::is_tiled(problem.kernel));
}

class TensorEmitter {
 public:
  TensorEmitter(const Problem& problem, const TensorMatch& match, const Tiling& tiling)
      : problem_(problem),
        graph_(problem.graph),
        match_(match),
        chain_(match.chain),
        tiling_(tiling),
        is_wgmma_(tiling.instruction->family == Family::wgmma),
        generator_(*match.operands.preparations.program, graph_, chain_.domain, problem.largest_constant) {}

  LaunchPlan emit() {
    const auto& reduce = std::get<ir::Reduce>(problem_.kernel.sink);
    generator_.include_early("tile_helpers");
    generator_.declare(fmt::format("using Factor = {};\n", type_name(match_.format.type)));
    const TileVariables variables = make_variables(reduce);
    define_monoid(generator_, graph_, reduce.monoid);
    define_guard(generator_, graph_, reduce);
    const bool masked = define_points(generator_, problem_, chain_, variables, tiling_, match_.operands.distances);
    define_results(generator_, problem_, chain_, variables);
    define_scores(variables);
    define_panels(variables.batch);
    define_products();
    define_sizes(reduce, masked);
    const int shared_bytes = define_rings();

    generator_.use(problem_.chip, *tiling_.instruction);
    generator_.constant("uses_wgmma", is_wgmma_);
    const char* const entry = chain_.folds_columns ? "tile_chain" : "tile_product";
    generator_.include(entry);
    // Under a mask works differ in length, and the GPU deals them out better than a fixed share would.
    const std::int64_t blocks =
        masked ? tiling_.works : std::min<std::int64_t>(tiling_.works, problem_.chip.multiprocessors);
    generator_.launch({entry, 128 + 32 * consumer_warps, 1, shared_bytes}, blocks);
    if (tiling_.splits > 1) {
      const std::int64_t outputs = problem_.points(problem_.kept);
      generator_.scratch(tiling_.splits * outputs * record_bytes(chain_.formula));
      generator_.launch({"merge_tiles", block_threads}, ceil_div(outputs, block_threads));
    }
    LaunchPlan plan = generator_.finish(describe(reduce, masked));
    plan.notes = std::move(notes_);
    return plan;
  }

 private:
  TileVariables make_variables(const ir::Reduce& reduce) {
    TileVariables v;
    v.total = generator_.total(reduce.monoid.identity->parts);
    v.scores = generator_.record("Scores", "scores", std::vector(chain_.scores.size(), ir::Type::float32));
    v.batch = generator_.walking("batch", chain_.batch);
    v.row = generator_.walking("row", chain_.rows);
    v.column = generator_.walking("column", chain_.columns);
    v.across = chain_.folds_columns ? generator_.walking("feature", chain_.features) : v.column;
    v.folded = chain_.folds_columns ? v.column : generator_.walking("depth", problem_.folded);
    return v;
  }

  void define_scores(const TileVariables& v) {
    std::string table;
    for (std::size_t k = 0; k < chain_.scores.size(); ++k) {
      const Chain::Score& score = chain_.scores[k];
      table += fmt::format("{{{}, {}}}, ", tiling_.chunked ? 0 : chain_.points(score.depth), int{score.is_distance});
      if (!score.is_distance && tiling_.row_registers == 0) continue;
      const Variable depth = generator_.walking("depth", score.depth);
      const auto define = [&](std::string_view name, const Variable& side, Expr value) {
        generator_.function(Returns::scalar(value->type), name, {number_tag(k), v.batch, side, depth}, {{value}});
      };
      define("left_factor", v.row, score.products[0].left);
      if (!score.is_distance) continue;
      const Chain::Product& written = std::ranges::find(match_.operands.distances, k, &Distance::score)->written;
      define("written_left", v.row, written.left);
      define("written_right", v.column, written.right);
    }
    generator_.declare(fmt::format("constexpr i32 score_table[][2] = {{{}}};\n", table));
    generator_.constant("seeks_nearest", chain_.has_differences() && seeks_nearest(graph_, chain_));
    generator_.constant("row_registers", tiling_.row_registers);

    std::vector<int> origins(chain_.weighted.size() + 1, -1);
    for (std::size_t k = 0; k < chain_.weighted.size(); ++k) {
      if (const auto score = score_of_origin(chain_, chain_.weighted[k])) origins[k] = static_cast<int>(*score);
    }
    generator_.declare(fmt::format("constexpr i32 origin_table[] = {{{}}};\n", fmt::join(origins, ", ")));
  }

  const Operand& operand_of(const Tiling::Panel& panel) const {
    return match_.operands.of.at({panel.factor, panel.other_axes}).at(panel.piece);
  }

  void define_panels(const Variable& batch) {
    std::string table;
    for (std::size_t number = 0; number < tiling_.panels.size(); ++number) {
      const Tiling::Panel& panel = tiling_.panels[number];
      const Operand& operand = operand_of(panel);
      const bool along_other = operand.fast == panel.other_axes;
      const int lines = along_other ? panel.side_size : panel.other_size;
      const int boxes = (along_other ? panel.other_size : panel.side_size) / 64;
      const Variable tag = number_tag(number);
      const std::optional<std::size_t> map = is_wgmma_ ? define_boxes(operand, lines, tag, batch) : std::nullopt;
      if (!map) define_pieces(operand, tag, batch);
      const bool has_own_depth = panel.other == Dimension::depth && !tiling_.chunked;
      table += fmt::format("  {{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}}},\n", int{panel.ring}, panel.offset,
                           static_cast<int>(along_other ? panel.side : panel.other),
                           static_cast<int>(along_other ? panel.other : panel.side), lines, boxes,
                           has_own_depth ? chain_.points(panel.other_axes) : 0, map ? static_cast<int>(*map) : -1,
                           chain_.domain[operand.fast.back()] % 64 == 0 ? 2 : 1, panel.phase);
    }
    generator_.declare(fmt::format("constexpr i32 panel_table[][10] = {{\n{}}};\n", table));
    generator_.constant("panel_count", std::ssize(tiling_.panels));
    generator_.constant("copies_boxes", copies_boxes_);
    generator_.constant("gathers", gathers_);
  }

  // A third axis with a stride of 16 bytes reaches every batch, however its offset is found.
  std::optional<std::size_t> define_boxes(const Operand& operand, int lines, const Variable& tag,
                                          const Variable& batch) {
    const Expr offset = operand.load->subscripts()[0];
    const std::int64_t layers = operand.load->buffer->shape[0] / 8 + 1;
    if (!operand.line_stride || layers >> 31 != 0 || *operand.line_stride >> 38 != 0) return std::nullopt;
    ir::Linear layer = ir::linear_form(offset);
    std::erase_if(layer.terms, [&](const ir::Linear::Term& term) {
      return (term.atom->axes & mask_of(joined({operand.slow, operand.fast}))) != 0;
    });
    layer.constant /= 8;
    for (ir::Linear::Term& term : layer.terms) term.coefficient /= 8;
    generator_.function(Returns::scalar(ir::Type::int32), "layer_of", {tag, batch},
                        {{graph_.cast(build(graph_, layer), ir::Type::int32)}});
    copies_boxes_ = true;
    const ir::Buffer& buffer = *operand.load->buffer;
    return generator_.tensor_map({buffer.slot, buffer.byte_offset, chain_.points(operand.fast),
                                  chain_.points(operand.slow), layers, 2 * *operand.line_stride, lines});
  }

  void define_pieces(const Operand& operand, const Variable& tag, const Variable& batch) {
    if (!std::exchange(gathers_, true)) {
      generator_.declare("struct Piece { bool present; const Factor* address; };\n");
      if (is_wgmma_) notes_.emplace_back("A factor is not a plain matrix in memory, so threads gather its tiles.");
    }
    const Variable slow = generator_.walking("slow", operand.slow), fast = generator_.walking("fast", operand.fast);
    // In two sums, so that the compiler finds a line's part once for all chunks of the depth.
    ir::Linear of_line = ir::linear_form(operand.load->subscripts()[0]), within;
    const auto is_within = [&](const ir::Linear::Term& term) { return (term.atom->axes & mask_of(operand.fast)) != 0; };
    std::ranges::copy_if(of_line.terms, std::back_inserter(within.terms), is_within);
    std::erase_if(of_line.terms, is_within);
    const Expr offset = graph_.add(build(graph_, of_line), build(graph_, within));
    generator_.function(Returns::record("Piece"), "piece_at", {tag, batch, slow, fast},
                        {.results = {operand.present}, .addresses = {graph_.load(operand.load->buffer, {&offset, 1})}});
  }

  void define_products() {
    std::string table;
    for (const std::vector<Tiling::Product>* list : {&tiling_.products, &tiling_.weighted}) {
      for (std::size_t k = 0; k < list->size(); ++k) {
        const auto [total, left, right, steps, part] = (*list)[k];
        const bool first = k == 0 || (*list)[k - 1].total != total || (*list)[k - 1].part != part;
        table += fmt::format("  {{{}, {}, {}, {}, {}, {}}},\n", total, left, right, steps, int{first}, part);
      }
    }
    generator_.declare(fmt::format("constexpr i32 product_table[][6] = {{\n{}}};\n", table));
    generator_.constant("product_count", std::ssize(tiling_.products));
    generator_.constant("weighted_count", std::ssize(tiling_.weighted));
    generator_.constant("weight_count", std::ssize(chain_.weighted));
    generator_.constant("pieces", tiling_.pieces);
    generator_.constant("score_count", std::ssize(chain_.scores));
    generator_.constant("total_count", static_cast<std::int64_t>(tiling_.total_count));
    generator_.declare(wgmma_source(match_.format.type, tiling_.columns, false));
    generator_.declare(wgmma_source(match_.format.type, std::max(tiling_.features, 8), true));
    if (tiling_.row_registers != 0 && tiling_.columns != tiling_.features)
      generator_.declare(wgmma_source(match_.format.type, tiling_.columns, true));
  }

  void define_sizes(const ir::Reduce& reduce, bool masked) {
    generator_.constant("strips", tiling_.strips);
    generator_.constant("tile_columns", tiling_.columns);
    generator_.constant("tile_features", tiling_.features);
    generator_.constant("folds_columns", chain_.folds_columns);
    generator_.constant("phases", tiling_.phases);
    generator_.constant("chunked", tiling_.chunked);
    generator_.constant("ragged", chain_.folds_columns && chain_.points(chain_.columns) % tiling_.columns != 0);
    generator_.constant("has_few_rows", chain_.points(chain_.rows) <= tiling_.rows() / 2);
    generator_.constant("split", tiling_.splits > 1);
    generator_.constant("stabilised", is_stabilised(reduce));
    generator_.constant("recomputes",
                        is_stabilised(reduce) || chain_.drops_guards || !chain_.weighted.empty() || tiling_.pieces > 1);
    generator_.constant("overlaps", tiling_.overlaps);
    generator_.constant("takes_turns", is_wgmma_ && !tiling_.chunked);
    generator_.constant("shares_panels", tiling_.shares_panels());
    generator_.constant("producer_registers", gathers_ ? (chain_.folds_columns ? 56 : 88) : masked ? 40 : 24);
    std::int64_t row_parts = 0;
    for (std::size_t part = 0; part < std::min<std::size_t>(chain_.formula.size(), 31); ++part) {
      if (std::ranges::count(chain_.weighted, part, &Chain::Weighted::part) == 0) row_parts |= std::int64_t{1} << part;
    }
    generator_.constant("row_parts", row_parts);
    generator_.number("batches", chain_.points(chain_.batch));
    generator_.number("rows", chain_.points(chain_.rows));
    generator_.number("columns", chain_.points(chain_.columns));
    generator_.number("features", chain_.points(chain_.features));
    generator_.number("depth", chain_.points(chain_.scores[0].depth));
    generator_.run_time_number("splits", tiling_.splits);
    generator_.run_time_number("works", tiling_.works);
    // In a few waves, the last batch's longest works would end long after all others unless they start with the
    // first's.
    constexpr std::int64_t few_waves = 4;
    const bool takes_turns = masked && tiling_.works <= few_waves * problem_.chip.multiprocessors;
    generator_.run_time_number("turns", takes_turns ? chain_.points(chain_.batch) * tiling_.splits : 1);
  }

  /// Gives the bytes of shared memory.
  int define_rings() {
    int start = 0, barriers = 0;
    for (const Tiling::Ring& ring : tiling_.rings) barriers += ring.slots * ring.bytes;
    std::string table;
    for (std::size_t k = 0; k < Tiling::ring_count; ++k) {
      const auto [slots, bytes] = tiling_.rings[k];
      table += fmt::format("  {{{}, {}, {}, {}}},\n", slots, start, bytes, barriers);
      start += slots * bytes;
      barriers += 16 * slots;
    }
    generator_.declare(fmt::format("constexpr i32 ring_table[][4] = {{\n{}}};\n", table));
    generator_.constant("column_values_start", barriers);
    generator_.constant("near_columns_start", barriers + column_values_bytes);
    return barriers + staged_bytes(chain_);
  }

  std::string describe(const ir::Reduce& reduce, bool masked) const {
    std::string text = fmt::format("tensor cores ({}), {} in tiles of {}×{}", is_wgmma_ ? "wgmma" : "mma.sync",
                                   !chain_.folds_columns     ? "products"
                                   : chain_.weighted.empty() ? "a fold over products"
                                                             : "chained products",
                                   tiling_.rows(), tiling_.columns);
    if (tiling_.pieces > 1) text += fmt::format(", of {} bfloat16 pieces", tiling_.pieces);
    if (chain_.has_differences()) text += ", subtracting first for near pairs";
    if (is_stabilised(reduce)) text += ", with an online softmax";
    if (masked) text += ", skipping masked tiles";
    if (tiling_.splits > 1) text += fmt::format(", split {} ways", tiling_.splits);
    return text;
  }

  const Problem& problem_;
  ir::Graph& graph_;
  const TensorMatch& match_;
  const Chain& chain_;
  const Tiling& tiling_;
  bool is_wgmma_;
  Generator generator_;
  bool copies_boxes_ = false, gathers_ = false;
  std::vector<std::string> notes_;
};

std::unique_ptr<Executable> emit_tensor(const Problem& problem, const TensorMatch& match, const Tiling& tiling) {
  return after_preparations(problem, match.operands.preparations,
                            make_executable(TensorEmitter(problem, match, tiling).emit(), problem.chip, problem.gpu));
}

}  // namespace

const Schedule wgmma_schedule = make_schedule<match_tensor, tune_tensor<Family::wgmma>, emit_tensor>("wgmma");
const Schedule mma_sync_schedule = make_schedule<match_tensor, tune_tensor<Family::mma_sync>, emit_tensor>("mma_sync");

}  // namespace ricci::backend::cuda
