// Lloyd's k-means: an argmin over distances that are never stored, and a scatter that takes each cluster's mean.
#include <cmath>
#include <cstdio>

#include <ricci/ricci.hpp>

namespace ri = ricci;

namespace {

constexpr std::size_t points = 20'000, dimensions = 3, clusters = 8, rounds = 10;

std::vector<double> plain_round(const std::vector<double>& x, const std::vector<double>& centres) {
  std::vector<double> sums(centres.size()), counts(clusters);
  for (std::size_t i = 0; i < points; ++i) {
    std::size_t nearest = 0;
    double least = INFINITY;
    for (std::size_t j = 0; j < clusters; ++j) {
      double distance = 0;
      for (std::size_t d = 0; d < dimensions; ++d)
        distance += std::pow(x[i * dimensions + d] - centres[j * dimensions + d], 2);
      if (distance < least) std::tie(least, nearest) = std::pair(distance, j);
    }
    ++counts[nearest];
    for (std::size_t d = 0; d < dimensions; ++d) sums[nearest * dimensions + d] += x[i * dimensions + d];
  }
  for (std::size_t k = 0; k < sums.size(); ++k) sums[k] /= counts[k / dimensions];
  return sums;
}

}  // namespace

int main() {
  const ri::Kernel improve(R"(
    (argmin) nearest[i] := sum[d]((x[i,d] - c[j,d])^2)
    (mean) next[nearest[i] in axes(c,0), d] := x[i,d])",
                           {.inputs = {"x", "c"}});

  const ri::Array x = ri::randn<double>({points, dimensions}, 7, ri::best_device());
  ri::Array centres = x.slice(0, 0, clusters);
  const std::vector<double> plain_x = x.to_vector<double>();
  std::vector<double> plain_centres = centres.to_vector<double>();
  for (std::size_t round = 0; round < rounds; ++round) {
    centres = improve(x, centres);
    plain_centres = plain_round(plain_x, plain_centres);
  }

  const ri::Array want = ri::array<double>({clusters, dimensions}, plain_centres, x.device());
  const double error = ri::eval("(max) e := abs(a[j,d] - b[j,d])", {{"a", centres}, {"b", want}}).item<double>();
  std::printf("%zu rounds on %s; the centres lie within %.1e of a plain loop's\n", rounds,
              to_string(x.device()).c_str(), error);
  return error < 1e-10 ? 0 : 1;
}
