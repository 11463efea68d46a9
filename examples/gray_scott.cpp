// Gray-Scott reaction and diffusion on a torus. It writes gray_scott.pgm, or the file named by its argument.
#include <cmath>
#include <cstdio>
#include <fstream>

#include <ricci/ricci.hpp>

namespace ri = ricci;

namespace {

constexpr int n = 192, steps = 10'000, checked_steps = 20;
constexpr float feed = 0.037F, decay = 0.06F;

void plain_step(std::vector<float>& u, std::vector<float>& v) {
  const std::vector<float> u0 = u, v0 = v;
  for (int i = 0; i < n; ++i) {
    for (int j = 0; j < n; ++j) {
      const int here = i * n + j;
      const auto spread = [&](const std::vector<float>& x) {
        return x[(i + 1) % n * n + j] + x[(i + n - 1) % n * n + j] + x[i * n + (j + 1) % n] +
               x[i * n + (j + n - 1) % n] - 4 * x[here];
      };
      const float reaction = u0[here] * v0[here] * v0[here];
      u[here] = u0[here] + 0.16F * spread(u0) - reaction + feed * (1 - u0[here]);
      v[here] = v0[here] + 0.08F * spread(v0) + reaction - (feed + decay) * v0[here];
    }
  }
}

bool near(const ri::Array& got, const std::vector<float>& want) {
  const std::vector<float> found = got.to_vector<float>();
  return std::equal(found.begin(), found.end(), want.begin(), [](float a, float b) { return std::abs(a - b) < 1e-4F; });
}

}  // namespace

int main(int count, char** words) {
  // All the steps are one call, which updates u and v where they are.
  const ri::Kernel advance(R"(
    for t in 0:steps
      r[i,j] := u[i,j] * v[i,j]^2
      du[i,j] := 0.16(u[mod(i+1),j] + u[mod(i-1),j] + u[i,mod(j+1)] + u[i,mod(j-1)] - 4u[i,j]) - r[i,j]
      dv[i,j] := 0.08(v[mod(i+1),j] + v[mod(i-1),j] + v[i,mod(j+1)] + v[i,mod(j-1)] - 4v[i,j]) + r[i,j]
      u[i,j] += du[i,j] + feed * (1 - u[i,j])
      v[i,j] += dv[i,j] - (feed + decay) * v[i,j]
    end)",
                           {.inputs = {"u", "v", "feed", "decay", "steps"}});

  const ri::Array noise = ri::rand<float>({n / 8, n / 8}, 1, ri::best_device());
  const ri::Array v = ri::eval("v[i,j] := noise[i÷8,j÷8] < 0.03 ? 0.5 : 0 (i in 0:n, j in 0:n) dtype=float32",
                               {{"noise", noise}, {"n", n}});
  const ri::Array u = ri::eval("u[i,j] := 1 - v[i,j]", {{"v", v}});
  std::vector<float> plain_u = u.to_vector<float>(), plain_v = v.to_vector<float>();

  // Rounding errors grow with the pattern, so it is the early steps that can be compared.
  advance(u, v, feed, decay, checked_steps);
  for (int t = 0; t < checked_steps; ++t) plain_step(plain_u, plain_v);
  const bool agrees = near(u, plain_u) && near(v, plain_v);

  const std::uint64_t compiled = ri::cache_counters().compiled;
  advance(u, v, feed, decay, steps - checked_steps);
  const bool compiled_once = ri::cache_counters().compiled == compiled;

  const auto pixels =
      ri::eval("top := max[i,j](v[i,j]); p[i,j] := uint8(255v[i,j] / top)", {{"v", v}}).to_vector<std::uint8_t>();
  const char* path = count > 1 ? words[1] : "gray_scott.pgm";
  std::ofstream picture(path, std::ios::binary);
  picture << "P5 " << n << ' ' << n << " 255\n" << std::string(pixels.begin(), pixels.end()) << std::flush;

  std::printf("%d steps on %s, written to %s; agrees with a plain loop: %s; compiled once: %s\n", steps,
              to_string(v.device()).c_str(), path, agrees ? "yes" : "NO", compiled_once ? "yes" : "NO");
  return agrees && compiled_once && picture ? 0 : 1;
}
