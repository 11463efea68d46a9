#include "backend/cpu/chain/steps.hpp"

#include <cmath>
#include <cstddef>

#include "backend/cpu/emit/arithmetic.hpp"
#include "backend/cpu/kernel/frame.hpp"
#include "backend/cpu/thresholds.hpp"
#include "ir/rewrite.hpp"
#include "schedule/guards.hpp"

namespace ricci::backend::cpu {
namespace {

constexpr std::string_view step_names[] = {"pack_rows", "pack_columns", "pack_crossed", "cover",
                                           "clear",     "weigh",        "weigh_whole",  "find_doubts",
                                           "clear_row", "append_terms", "merge",        "finish"};

class StepWriter {
 public:
  StepWriter(Code& code, const Formulas& formulas, const RegisterTile& tile, const Reg& task)
      : code_(code),
        formulas_(formulas),
        monoid_(*sink_monoid(formulas.blueprint.generic.kernel)),
        frame_(code, formulas.blueprint, task),
        task_(task),
        lanes_(tile.lanes),
        vectors_(tile.vectors),
        rows_(tile.rows()),
        widest_(code.isa.vector_bytes() / 4),
        state_(frame_.address(&Task::state)),
        feature_lines_(field(offsetof(TileTask, feature_lines), Type::int64)) {
    frame_.environment.inner_style.lanes = widest_;
  }

  void pack_rows() {
    for (std::size_t k = 0; k < formulas_.of_rows.size(); ++k) {
      const Place panel = row_panel(k);
      pack_lines(formulas_.of_rows[k].value, inner_axis, k < formulas_.row_folds ? number(1) : panel.depth,
                 panel.start);
    }
  }

  void pack_crossed() {
    for (std::size_t k = 0; k < formulas_.crossed.size(); ++k) {
      const Reg start = tile_line(formulas_.scores + k, number(0), 0).base().emit(code_);
      pack_lines(formulas_.crossed[k], column_axis, column_count(),
                 {code_.offset(tiles_.address, Type::float32, start), Type::float32});
    }
  }

  void pack_columns() {
    for (std::size_t k = 0; k < formulas_.of_columns.size(); ++k) {
      const ir::Listing listing = ir::make_listing({&formulas_.of_columns[k].value, 1});
      const Place panel = column_panel(k);
      const bool along_columns = formulas_.of_columns[k].along_columns;
      const Reg &first = frame_.low[column_axis], count = column_count();
      code_.loop(number(0), along_columns ? panel.depth : count, number(1), [&](const Reg& slow) {
        const auto pack = [&](const Reg& fast, int /*vectors*/, const Mask& mask) {
          Site site{mask, frame_.site.indices};
          site.indices[column_axis] =
              Lanes::counting(code_.add(first, along_columns ? fast : slow), 0, along_columns ? mask.lanes : 1);
          site.indices[inner_axis] = along_columns ? Lanes(slow) : Lanes::counting(fast, 0, mask.lanes);
          // Lines are padded to whole vectors.
          store(code_, panel.start, Lanes::counting(code_.add(code_.mul(slow, panel.pitch), fast), 0, mask.lanes),
                frame_.evaluate(listing, site)[0].emit(code_), {mask.lanes});
        };
        if (k < formulas_.column_folds) return pack(number(0), 1, {});
        vector_loop(code_, number(0), along_columns ? count : panel.depth, widest_, 1, pack);
      });
    }
  }

  void cover() {
    Site site = frame_.site;
    for (const ChainAxis axis : {row_axis, column_axis})
      site.indices.emplace_back(code_.sub(frame_.high[axis], number(1)));
    const Regs found = emit(code_, frame_.evaluate(ir::make_listing(formulas_.cover), site));
    const auto value = [](Cover cover) { return number(static_cast<std::int64_t>(cover)); };
    answer(
        code_.select(found[0], code_.select(found[1], value(Cover::whole), value(Cover::partial)), value(Cover::none)));
  }

  void clear() {
    for (int k = 0; k < vectors_; ++k) store_row_parts(row_line(k), identity(), {lanes_});
  }

  void weigh(const ir::Exprs& point) { formulas_.stabilised ? weigh_against_peak(point) : weigh_plainly(point); }

  void find_doubts() {
    std::vector<Variable> taints = variables(code_, Regs(vectors_, real(Type::float32, 0, lanes_)));
    const auto taint = [&](int k, const Reg& value) {
      code_.set(taints[k], primitive(code_, Prim::add, {code_.get(taints[k]), code_.binary("fsub", value, value)}));
    };
    for (std::size_t part = formulas_.stabilised ? 1 : 0; part < formulas_.parts; ++part) {
      const Pointer from = part_in(state_, part);
      const bool has_features = formulas_.total_of_part[part].has_value();
      code_.loop(number(0), has_features ? frame_.high[inner_axis] : number(1), number(1), [&](const Reg& feature) {
        for (int k = 0; k < vectors_; ++k) taint(k, load(code_, from, line(feature, number(k * lanes_)), {lanes_}));
      });
    }
    Reg rows = constant(Type::uint64, 0);
    for (int k = 0; k < vectors_; ++k) {
      const Reg bits = code_.lane_bits(is_nan(code_.get(taints[k])));
      rows = code_.binary("or", rows, code_.binary("shl", bits, constant(Type::uint64, k * lanes_)));
    }
    answer(rows);
  }

  void clear_row() {
    const Reg row = row_in_strip(frame_.low[row_axis]);
    store_row_parts(row, identity(), {});
    code_.loop(number(0), frame_.high[inner_axis], number(1),
               [&](const Reg& feature) { store_totals(across_features(feature, row, 1), identity(), {}); });
  }

  void append_terms() {
    const ir::Listing sums = ir::make_listing(formulas_.inner_sums), term = ir::make_listing(formulas_.written);
    const auto count = std::ssize(formulas_.inner_sums);
    const Reg found = code_.stack_bytes(4 * count * tile_columns), row = row_in_strip(frame_.low[row_axis]);
    const auto sum_at = [&](const Reg& column, std::int64_t k) {
      return code_.offset(found, Type::float32, code_.add(code_.mul(column, number(count)), number(k)));
    };
    each_column([&](const Reg& column) {
      const Regs values = emit(code_, frame_.evaluate(sums, frame_.site));
      for (std::int64_t k = 0; k < count; ++k) code_.store(sum_at(column, k), values[k]);
    });

    const Regs of_row = load_row_parts(state_, row, {});
    const Variable unsettled = code_.variable(constant(Type::boolean, 0));
    const int lanes = formulas_.totals != 0 ? widest_ : 1;
    code_.loop(number(0), frame_.high[inner_axis], number(lanes), [&](const Reg& feature) {
      const Mask mask = Mask::first(code_, code_.sub(frame_.high[inner_axis], feature), lanes);
      frame_.site.indices[inner_axis] = Lanes::counting(feature, 0, lanes);
      const std::vector<Variable> state = variables(code_, splat(code_, identity(), lanes));
      each_column([&](const Reg& column) {
        Site site{mask, frame_.site.indices};
        for (std::int64_t k = 0; k < count; ++k)
          site.parameters.emplace_back(code_.load(sum_at(column, k), Type::float32));
        set(code_, state, apply(monoid_.append, get(code_, state), emit(code_, frame_.evaluate(term, site)), mask));
      });
      const Lanes place = across_features(feature, row, lanes);
      Regs total = apply(monoid_.combine, with_totals(state_, of_row, place, mask), get(code_, state), mask);
      store_totals(place, total, mask);
      for (Reg& part : total) {
        const Reg is_number = code_.binary("and", mask.booleans(), code_.binary("fcmp ord", part, part));
        code_.set(unsettled, code_.binary("or", code_.get(unsettled), code_.any(is_number)));
        part = code_.extract(part, number(0));
      }
      store_row_parts(row, total, {});
    });
    answer(code_.select(code_.get(unsettled), number(0), number(1)));
  }

  void merge() {
    const Reg other = frame_.address(&Task::other_state);
    code_.loop(number(0), number(rows_), number(lanes_), [&](const Reg& row) {
      const Mask all{lanes_};
      const Lanes rows = line(number(0), row);
      frame_.site.indices = site_at(row).indices;
      const Regs left = load_row_parts(state_, rows, all), right = load_row_parts(other, rows, all);
      code_.loop(number(0), formulas_.totals != 0 ? frame_.high[inner_axis] : number(0), number(1), [&](const Reg& k) {
        const Lanes place = line(k, row);
        store_totals(
            place,
            apply(monoid_.combine, with_totals(state_, left, place, all), with_totals(other, right, place, all), all),
            all);
      });
      store_row_parts(rows, apply(monoid_.combine, left, right, all), all);
    });
  }

  void finish() {
    const Assigner assigner(*formulas_.blueprint.generic.graph, *assignments(frame_.kernel));
    const auto assign = [&](Site& site, const Regs& total) {
      site.parameters.assign(total.begin(), total.end());
      assigner.assign(frame_, site);
    };
    if (formulas_.totals == 0) {
      return frame_.each_vector(row_axis, lanes_, 1, [&](std::vector<Site>& sites) {
        const Lanes rows = *linear_result(code_, Prim::add, {sites[0].indices[row_axis], row_in_strip(number(0))});
        assign(sites[0], load_row_parts(state_, rows, sites[0].mask));
      });
    }
    // Results usually lie along the features, so the totals of a few rows at a time are transposed.
    const Pointer of_rows = find_row_results();
    const int together = transposed_count(Type::float32, lanes_);
    const Pointer turned{code_.stack_bytes(4 * together * lanes_ * static_cast<std::int64_t>(formulas_.parts)),
                         Type::float32};
    const auto turned_line = [&](std::size_t part, const Reg& row) {
      return Lanes(Sum{static_cast<std::int64_t>(part) * together * lanes_}.plus(Sum::of(row), lanes_), {1}, lanes_);
    };
    const Reg first = row_in_strip(frame_.low[row_axis]);
    code_.loop(code_.binary("and", first, number(-together)), number(rows_), number(together), [&](const Reg& group) {
      frame_.each_vector(inner_axis, lanes_, 1, [&](std::vector<Site>& sites) {
        const Lanes place = across_features(sites[0].indices[inner_axis].base().emit(code_), group, lanes_);
        for (std::size_t part = 0; part < formulas_.parts; ++part) {
          const Regs rows =
              formulas_.total_of_part[part] ? load_transposed(code_, part_in(state_, part), place) : Regs();
          for (int k = 0; k < std::ssize(rows); ++k)
            store(code_, turned, turned_line(part, number(k)), rows[k], {lanes_});
        }
        const Reg start = code_.select(code_.less(group, first), first, group);
        code_.loop(start, code_.add(group, number(together)), number(1), [&](const Reg& row) {
          Regs values = load_row_parts(state_, row, {});
          for (std::size_t part = 0; part < values.size(); ++part) {
            if (formulas_.total_of_part[part])
              values[part] = load(code_, turned, turned_line(part, code_.sub(row, group)), {lanes_});
          }
          for (std::int64_t k = 0; k < std::ssize(formulas_.row_results); ++k)
            values.push_back(load(code_, of_rows, code_.add(row, number(k * rows_)), {}));
          sites[0].indices[row_axis] = code_.sub(row, row_in_strip(number(0)));
          assign(sites[0], values);
        });
      });
    });
  }

 private:
  struct Place {
    Pointer start;
    Reg depth, pitch;
  };

  Reg field(std::int64_t offset, Type type) const {
    return code_.load(code_.offset(task_, Type::uint8, number(offset)), type);
  }
  void answer(const Reg& value) const {
    code_.store(code_.offset(task_, Type::uint8, number(offsetof(TileTask, answer))), value);
  }
  Reg is_nan(const Reg& value) const { return code_.binary("fcmp uno", value, value); }

  Place place_of(std::int64_t places, std::int64_t panels, std::size_t k) const {
    const auto read = [&](std::size_t offset) {
      const Reg bytes = number(static_cast<std::int64_t>(k * sizeof(PanelPlace) + offset));
      return code_.load(code_.offset(field(places, address_type), Type::uint8, bytes), Type::int64);
    };
    return {
        {code_.offset(field(panels, address_type), Type::float32, read(offsetof(PanelPlace, offset))), Type::float32},
        read(offsetof(PanelPlace, depth)),
        read(offsetof(PanelPlace, pitch))};
  }
  Place row_panel(std::size_t k) const {
    return place_of(offsetof(TileTask, row_places), offsetof(TileTask, row_panels), k);
  }
  Place column_panel(std::size_t k) const {
    return place_of(offsetof(TileTask, column_places), offsetof(TileTask, column_panels), k);
  }

  /// A vector of rows in one line of a buffer.
  Lanes line(const Reg& which, const Reg& row) const { return {Sum::of(row).plus(Sum::of(which), rows_), {1}, lanes_}; }
  Lanes row_line(int vector) const { return line(number(0), number(vector * lanes_)); }
  Lanes across_features(const Reg& feature, const Reg& row, int lanes) const {
    return {Sum::of(row).plus(Sum::of(feature), rows_), {rows_}, lanes};
  }
  Reg row_in_strip(const Reg& row) const { return code_.sub(row, field(offsetof(TileTask, first_row), Type::int64)); }
  Reg column_count() const { return code_.sub(frame_.high[column_axis], frame_.low[column_axis]); }

  Site site_at(const Reg& row) const {
    Site site{{lanes_}, frame_.site.indices};
    site.indices[row_axis] = Lanes(Sum::of(frame_.low[row_axis]).plus(Sum::of(row)), {1}, lanes_);
    return site;
  }

  /// A line for each of `count` steps along an axis. Neighbouring steps are loaded together, and transposed in
  /// registers.
  void pack_lines(ir::Expr value, ChainAxis axis, const Reg& count, const Pointer& to) {
    const ir::Listing listing = ir::make_listing({&value, 1});
    const int together = transposed_count(Type::float32, lanes_);
    code_.loop(number(0), number(rows_), number(lanes_), [&](const Reg& row) {
      const auto pack = [&](const Reg& step, int steps) {
        std::vector<Site> sites(static_cast<std::size_t>(steps), site_at(row));
        for (int n = 0; n < steps; ++n) sites[n].indices[axis] = Lanes::counting(code_.add(frame_.low[axis], step), n);
        const std::vector<Values> values = evaluate(frame_.environment, listing, sites);
        for (int n = 0; n < steps; ++n)
          store(code_, to, line(code_.add(step, number(n)), row), values[n][0].emit(code_), {lanes_});
      };
      loop_with_rest(
          code_, number(0), count, together, 1, [&](const Reg& step) { pack(step, together); },
          [&](const Reg& step) { pack(step, 1); });
    });
  }

  /// Gives a buffer with a line for each of the formulas' `row_results`.
  Pointer find_row_results() {
    const Pointer found{code_.stack_bytes(4 * rows_ * (std::ssize(formulas_.row_results) + 1)), Type::float32};
    const ir::Listing listing = ir::make_listing(formulas_.row_results);
    code_.loop(number(0), number(rows_), number(lanes_), [&](const Reg& row) {
      Site site = site_at(row);
      site.indices[row_axis] = Lanes::counting(code_.sub(row, row_in_strip(number(0))), 0, lanes_);
      for (const Reg& part : load_row_parts(state_, line(number(0), row), site.mask))
        site.parameters.emplace_back(part);
      const Regs values = emit(code_, frame_.evaluate(listing, site));
      for (std::int64_t k = 0; k < std::ssize(values); ++k)
        store(code_, found, line(number(k), row), values[k], site.mask);
    });
    return found;
  }

  /// The body is given the column's number within the tile.
  void each_column(FunctionRef<void(const Reg&)> body) {
    code_.loop(number(0), column_count(), number(1), [&](const Reg& column) {
      frame_.site.indices[column_axis] = code_.add(frame_.low[column_axis], column);
      body(column);
    });
    frame_.site.indices[column_axis] = frame_.low[column_axis];
  }

  Regs identity() const { return emit(code_, frame_.evaluate(ir::make_listing({&monoid_.identity, 1}), frame_.site)); }

  Regs apply(ir::Expr operation, const Regs& left, const Regs& right, const Mask& mask) const {
    Site site{mask, frame_.site.indices, {}, Values(left.begin(), left.end())};
    site.inner.insert(site.inner.end(), right.begin(), right.end());
    return emit(code_, frame_.evaluate(ir::make_listing({&operation, 1}), site));
  }

  Pointer part_in(const Reg& state, std::size_t part) const {
    const std::optional<std::size_t> total = formulas_.total_of_part[part];
    const auto lines = static_cast<std::int64_t>(total ? formulas_.parts : part);
    const Reg start = code_.offset(state, Type::int64, number(lines * rows_));
    const Reg before = code_.mul(feature_lines_, number(static_cast<std::int64_t>(total.value_or(0)) * rows_));
    return {code_.offset(start, Type::float32, before), monoid_.identity->parts[part]};
  }

  /// Parts that have features are given as 0.
  Regs load_row_parts(const Reg& state, const Lanes& rows, const Mask& mask) const {
    Regs parts;
    for (std::size_t part = 0; part < formulas_.parts; ++part) {
      parts.push_back(formulas_.total_of_part[part] ? real(Type::float32, 0)
                                                    : load(code_, part_in(state, part), rows, mask));
    }
    return parts;
  }

  Regs with_totals(const Reg& state, Regs parts, const Lanes& place, const Mask& mask) const {
    for (std::size_t part = 0; part < parts.size(); ++part) {
      if (formulas_.total_of_part[part]) parts[part] = load(code_, part_in(state, part), place, mask);
    }
    return parts;
  }

  void store_parts(bool with_features, const Lanes& place, const Regs& parts, const Mask& mask) const {
    for (std::size_t part = 0; part < formulas_.parts; ++part) {
      if (formulas_.total_of_part[part].has_value() == with_features)
        store(code_, part_in(state_, part), place, parts[part], mask);
    }
  }
  void store_row_parts(const Lanes& rows, const Regs& parts, const Mask& mask) const {
    store_parts(false, rows, parts, mask);
  }
  void store_totals(const Lanes& place, const Regs& parts, const Mask& mask) const {
    store_parts(true, place, parts, mask);
  }

  Lanes tile_line(std::size_t tile, const Reg& column, int vector) const {
    return line(column, number(static_cast<std::int64_t>(tile) * tile_columns * rows_ + vector * lanes_));
  }

  /// Evaluates a listing for a strip's vectors in each column of the tile. `extend` may change each site first.
  void each_point(ir::ExprSpan roots, FunctionRef<void(Site&, const Reg& column, int vector)> extend,
                  FunctionRef<void(const Regs& results, const Reg& column, int vector)> take) {
    const ir::Listing listing = ir::make_listing(roots);
    std::vector<Place> folds;
    for (std::size_t k = 0; k < formulas_.row_folds; ++k) folds.push_back(row_panel(k));
    for (std::size_t k = 0; k < formulas_.column_folds; ++k) folds.push_back(column_panel(k));
    each_column([&](const Reg& column) {
      std::vector<Site> sites;
      for (int k = 0; k < vectors_; ++k) {
        Site& site = sites.emplace_back(site_at(number(k * lanes_)));
        site.parameters.resize(formulas_.parts);
        for (std::size_t score = 0; score < formulas_.inputs(); ++score)
          site.parameters.emplace_back(load(code_, tiles_, tile_line(score, column, k), site.mask));
        for (std::size_t n = 0; n < folds.size(); ++n) {
          const Lanes offset = n < formulas_.row_folds ? row_line(k) : code_.mul(column, folds[n].pitch);
          site.parameters.emplace_back(load(code_, folds[n].start, offset, site.mask));
        }
        extend(site, column, k);
      }
      const std::vector<Values> results = evaluate(frame_.environment, listing, sites);
      for (int k = 0; k < vectors_; ++k) take(splat(code_, emit(code_, results[k]), lanes_), column, k);
    });
  }

  void store_weights(const Reg* weights, const Reg& column, int vector) const {
    for (std::size_t k = 0; k < formulas_.weighted.size(); ++k)
      store(code_, tiles_, tile_line(k, column, vector), weights[k], {lanes_});
  }

  void weigh_plainly(const ir::Exprs& point) {
    const Mask all{lanes_};
    // A guard turns terms away only if it sees the row's state. Other monoids gather each tile apart, and round less.
    const bool resumes = schedule::is_guarded(monoid_);
    std::vector<std::vector<Variable>> states;
    for (int k = 0; k < vectors_; ++k) {
      states.push_back(
          variables(code_, resumes ? load_row_parts(state_, row_line(k), all) : splat(code_, identity(), lanes_)));
    }
    each_point(
        point, [](Site&, const Reg&, int) {},
        [&](const Regs& results, const Reg& column, int k) {
          const Regs term(results.begin(), results.begin() + static_cast<std::ptrdiff_t>(formulas_.parts));
          frame_.site.indices[row_axis] = site_at(number(k * lanes_)).indices[row_axis];
          set(code_, states[k], apply(resumes ? monoid_.combine : monoid_.append, get(code_, states[k]), term, all));
          store_weights(results.data() + formulas_.parts, column, k);
        });
    for (int k = 0; k < vectors_; ++k) {
      frame_.site.indices = site_at(number(k * lanes_)).indices;
      Regs state = get(code_, states[k]);
      if (!resumes) state = apply(monoid_.combine, load_row_parts(state_, row_line(k), all), state, all);
      store_row_parts(row_line(k), state, all);
    }
  }

  // The peak passes over a NaN, whose weight then puts its row in doubt.
  void weigh_against_peak(const ir::Exprs& point) {
    const Mask all{lanes_};
    const ir::ExprSpan weighed = ir::ExprSpan(point).subspan(1);
    const auto is_score = [&](ir::Expr node) {
      return node->op == ir::Op::parameter && node->level == 0 && node->position == formulas_.parts;
    };
    const std::size_t exponents = std::ranges::any_of(ir::postorder(weighed), is_score) ? formulas_.inputs() : 0;
    Regs old_peaks;
    for (int k = 0; k < vectors_; ++k) old_peaks.push_back(load(code_, part_in(state_, 0), row_line(k), all));
    const std::vector<Variable> peaks = variables(code_, old_peaks);
    each_point(
        {point.data(), 1}, [](Site&, const Reg&, int) {},
        [&](const Regs& results, const Reg& column, int k) {
          store(code_, tiles_, tile_line(exponents, column, k), results[0], all);
          const Reg peak = code_.get(peaks[k]);
          code_.set(peaks[k], code_.select(code_.binary("fcmp ogt", results[0], peak), results[0], peak));
        });

    // A row that has no term yet is weighed against 0, since -Inf - -Inf is NaN.
    Regs bases;
    std::vector<std::vector<Variable>> sums;
    for (int k = 0; k < vectors_; ++k) {
      const Reg peak = code_.get(peaks[k]), zero = real(Type::float32, 0, lanes_);
      bases.push_back(code_.select(code_.binary("fcmp oeq", peak, real(Type::float32, -HUGE_VAL)), zero, peak));
      sums.push_back(variables(code_, Regs(formulas_.parts - 1, zero)));
    }
    each_point(
        weighed,
        [&](Site& site, const Reg& column, int k) {
          site.parameters[0] = bases[k];
          site.parameters.emplace_back(load(code_, tiles_, tile_line(exponents, column, k), all));
        },
        [&](const Regs& results, const Reg& column, int k) {
          for (std::size_t n = 0; n < sums[k].size(); ++n)
            code_.set(sums[k][n], primitive(code_, Prim::add, {code_.get(sums[k][n]), results[n]}));
          store_weights(results.data() + sums[k].size(), column, k);
        });

    const ir::Listing rescaling = ir::make_listing({&formulas_.rescaling, 1});
    const Pointer scales{field(offsetof(TileTask, scales), address_type), Type::float32};
    for (int k = 0; k < vectors_; ++k) {
      Regs parts = load_row_parts(state_, row_line(k), all);
      const Site site{all, frame_.site.indices, {code_.binary("fsub", parts[0], bases[k])}};
      const Reg scale = frame_.evaluate(rescaling, site)[0].emit(code_);
      store(code_, scales, row_line(k), scale, all);
      parts[0] = code_.get(peaks[k]);
      for (std::size_t n = 1; n < parts.size(); ++n)
        parts[n] = code_.binary("fadd", code_.binary("fmul", parts[n], scale), code_.get(sums[k][n - 1]));
      store_row_parts(row_line(k), parts, all);
    }
  }

  Code& code_;
  const Formulas& formulas_;
  const ir::Monoid& monoid_;
  Frame frame_;
  const Reg task_;
  const int lanes_, vectors_, rows_;
  /// The lanes of loops that do not run along rows.
  const int widest_;
  const Reg state_, feature_lines_;
  const Pointer tiles_{field(offsetof(TileTask, tiles), address_type), Type::float32};
};

}  // namespace

std::string generate_steps(const Formulas& formulas, const RegisterTile& tile, const Isa& isa) {
  Code code(isa);
  const auto add = [&](Step step, auto write, const auto&... arguments) {
    code.function(step_names[static_cast<std::size_t>(step)],
                  [&](const Reg& task) { (StepWriter(code, formulas, tile, task).*write)(arguments...); });
  };
  add(Step::pack_rows, &StepWriter::pack_rows);
  add(Step::pack_columns, &StepWriter::pack_columns);
  if (!formulas.crossed.empty()) add(Step::pack_crossed, &StepWriter::pack_crossed);
  if (!formulas.cover.empty()) add(Step::cover, &StepWriter::cover);
  add(Step::clear, &StepWriter::clear);
  add(Step::weigh, &StepWriter::weigh, formulas.point);
  if (!formulas.whole_point.empty()) add(Step::weigh_whole, &StepWriter::weigh, formulas.whole_point);
  if (!formulas.written.empty()) {
    add(Step::find_doubts, &StepWriter::find_doubts);
    add(Step::clear_row, &StepWriter::clear_row);
    add(Step::append_terms, &StepWriter::append_terms);
  }
  add(Step::merge, &StepWriter::merge);
  add(Step::finish, &StepWriter::finish);
  return code.text(step_names);
}

}  // namespace ricci::backend::cpu
