// The likeliest states of a hidden Markov model: two serial recurrences, one forwards and one back.
#include <algorithm>
#include <cstdio>

#include <ricci/ricci.hpp>

namespace ri = ricci;

namespace {

constexpr std::size_t states = 24, symbols = 6, length = 300;

std::vector<std::int64_t> plain_path(const std::vector<double>& move, const std::vector<double>& emit,
                                     const std::vector<std::int64_t>& seen) {
  std::vector<std::vector<double>> best(length, std::vector<double>(states));
  std::vector<std::vector<std::size_t>> from(length, std::vector<std::size_t>(states));
  for (std::size_t t = 0; t < length; ++t) {
    for (std::size_t j = 0; j < states; ++j) {
      const auto via = [&](std::size_t i) { return t == 0 ? 0 : best[t - 1][i] + move[i * states + j]; };
      for (std::size_t i = 1; i < states; ++i) {
        if (via(i) > via(from[t][j])) from[t][j] = i;
      }
      best[t][j] = via(from[t][j]) + emit[j * symbols + static_cast<std::size_t>(seen[t])];
    }
  }
  std::vector<std::int64_t> path(length);
  path.back() = std::max_element(best.back().begin(), best.back().end()) - best.back().begin();
  for (std::size_t t = length - 1; t > 0; --t)
    path[t - 1] = static_cast<std::int64_t>(from[t][static_cast<std::size_t>(path[t])]);
  return path;
}

}  // namespace

int main() {
  const ri::Kernel viterbi(R"(
    best[t,j] := emit[j, seen[t]]
    best[t,j] += max[i](best[t-1,i] + move[i,j])         (t in 1:size(seen,0) serial)
    path[t] := argmax[j](best[end,j])                    (t in axes(seen,0))
    (argmax) path[t] = best[t,i] + move[i, path[t+1]]    (t in 0:size(seen,0)-1 serial reverse))",
                           {.inputs = {"move", "emit", "seen"}});

  // Log probabilities in steps of 1/1024 add up exactly, so equally likely paths tie here as in the plain loop.
  const ri::Device device = ri::best_device();
  const ri::Kernel log_probabilities("p[i,j] := round(1024(z[i,j] - logsumexp[k](z[i,k]))) / 1024");
  const ri::Array move = log_probabilities(ri::randn<double>({states, states}, 1, device));
  const ri::Array emit = log_probabilities(ri::randn<double>({states, symbols}, 2, device));
  const ri::Array seen =
      ri::eval("s[t] := floor(Int, n * u[t])", {{"u", ri::rand<double>({length}, 3, device)}, {"n", symbols}});

  const bool agrees = viterbi(move, emit, seen).to_vector<std::int64_t>() ==
                      plain_path(move.to_vector<double>(), emit.to_vector<double>(), seen.to_vector<std::int64_t>());
  std::printf("a path of %zu states on %s; agrees with a plain loop: %s\n", length, to_string(device).c_str(),
              agrees ? "yes" : "NO");
  return agrees ? 0 : 1;
}
