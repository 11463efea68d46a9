#include "frontend/fold/random.hpp"

#include <ricci/math.hpp>
#include <ricci/random.hpp>

#include "base/fail.hpp"
#include "frontend/fold/job.hpp"
#include "frontend/trace/control.hpp"
#include "frontend/trace/memory.hpp"
#include "frontend/trace/numbers.hpp"

namespace ricci {
namespace {

template <class T>
T normal_from(const T& radius, const T& angle) {
  const T logarithm = ricci::log(1 - radius);
  return ricci::sqrt(-(logarithm + logarithm)) * ricci::cospi(2 * angle);
}

Value uniform_draw(Philox<Value>& generator, DType type) {
  switch (type) {
    case bool_: return generator.uniform<bool>();
    case float32: return generator.uniform<float>();
    case float64: return generator.uniform<double>();
    case float16:
    case bfloat16: {
      // No more bits than the type holds, or rounding could give 1.
      const int bits = type == float16 ? 11 : 8;
      return cast<float>(generator() >> (32 - bits)) * detail::literal(1.0 / (1 << bits));
    }
    default: return cast(size_of(type) == 8 ? generator.uniform<std::uint64_t>() : generator(), type);
  }
}

}  // namespace

std::uint64_t detail::multiply_high(std::uint64_t a, std::uint64_t b) {
  return static_cast<std::uint64_t>(static_cast<__uint128_t>(a) * b >> 64);
}

float detail::box_muller(float radius, float angle) { return normal_from(radius, angle); }
double detail::box_muller(double radius, double angle) { return normal_from(radius, angle); }
Value detail::box_muller(const Value& radius, const Value& angle) { return normal_from(radius, angle); }

Value detail::next_word(Draws<Value>& draws, const std::array<Value, 2>& key, const std::array<Value, 2>& stream,
                        const Value& substream) {
  if (fold::Job* const job = fold::Job::outermost()) job->rounds_products = true;
  if (!draws.count.detail_array().is_writable()) refuse_outer_generator();
  const Value drawn = draws.count[0], place = drawn & literal(3), starts_block = place == 0;
  const auto next_block = [&] { return pack(block_of_draws(drawn >> 2, key, stream, substream)); };
  const auto last_block = [&] { return pack(draws.block); };
  // Outside loops the count is a constant, and most draws then need no new nodes.
  const ir::Expr starts = trace::condition_of(starts_block);
  const Value block = !starts->is_constant() ? trace::if_else(starts_block, next_block, last_block)
                      : starts->bits != 0    ? next_block()
                                             : last_block();
  for (int k = 0; k < 4; ++k) draws.block[k] = block[k];
  draws.count[0] = drawn + 1;
  return std::as_const(draws.block)[place];
}

void detail::refuse_outer_generator() {
  fail(ErrorKind::trace,
       "a Philox was drawn from inside a function that did not make it and cannot carry it, so every pass would get "
       "the same numbers. Make it there, with the element as its stream and the pass as its substream: "
       "ri::Philox rng(seed, i, k)");
}

ir::Program fold::random_program(Distribution distribution, std::int64_t count, DType type, std::uint64_t seed) {
  const bool normal = distribution == Distribution::normal;
  if (type == DType::record || (normal && trace::is_integral(type))) {
    fail(ErrorKind::type, "{} cannot make an array of {}; ask for a float or complex type", normal ? "randn" : "rand",
         to_string(type));
  }
  ir::Program program;
  trace::Context context(program);
  const ir::Expr index = context.graph.index(0, 0, count);
  Philox generator(trace::wrap(context.scalar(ir::Type::uint64, seed)), trace::wrap(index));
  const DType real = trace::real_dtype(type);
  const auto draw = [&] {
    if (!normal) return uniform_draw(generator, real);
    const Value number = real == float64 ? generator.normal<double>() : generator.normal<float>();
    return is_complex(type) ? number * detail::literal(std::sqrt(0.5)) : number;
  };
  Value element = draw();
  if (is_complex(type)) element = detail::make_complex(element, draw());

  ir::Write write;
  trace::assign(write.assignments, program.add_output(type, {count}), {&index, 1}, element);
  program.kernels.push_back({{count}, std::move(write)});
  return program;
}

}  // namespace ricci
