// Lennard-Jones forces in a periodic box, from a cell list. A sort brings each cell's atoms together, and ragged ranges
// then visit only the 27 cells around each atom.
#include <cmath>
#include <cstdio>

#include <ricci/ricci.hpp>

namespace ri = ricci;

namespace {

constexpr int side = 12, atoms = side * side * side, cells = 5;
constexpr double spacing = 1.1, box = side * spacing, cutoff = 2.5;
static_assert(box / cells >= cutoff && cells >= 3);

// A lattice that has been shaken.
std::vector<double> positions() {
  std::vector<double> x;
  for (int atom = 0; atom < atoms; ++atom) {
    for (const int site : {atom % side, atom / side % side, atom / side / side})
      x.push_back(spacing * (site + 0.5 + 0.15 * std::sin(static_cast<double>(x.size() * x.size()))));
  }
  return x;
}

std::vector<double> forces_of_all_pairs(const std::vector<double>& x) {
  std::vector<double> forces(x.size());
  for (std::size_t i = 0; i < x.size(); i += 3) {
    for (std::size_t j = 0; j < x.size(); j += 3) {
      double gap[3], square = 0;
      for (std::size_t d = 0; d < 3; ++d) {
        gap[d] = std::remainder(x[i + d] - x[j + d], box);
        square += gap[d] * gap[d];
      }
      if (i == j || square >= cutoff * cutoff) continue;
      for (std::size_t d = 0; d < 3; ++d)
        forces[i + d] += (48 * std::pow(square, -7) - 24 * std::pow(square, -4)) * gap[d];
    }
  }
  return forces;
}

}  // namespace

int main() {
  const ri::Kernel forces(R"(
    place[i,d] := mod(floor(int64, x[i,d] * n / L), n)
    cell[i] := (place[i,0] * n + place[i,1]) * n + place[i,2]
    order[k] := argsort[k](cell[k])
    sorted[k] := cell[order[k]]
    y[k,d] := x[order[k],d]
    start[c] := searchsorted(sorted, c)  (c in 0:n^3+1)
    near[i,s] := (mod(place[i,0] + s ÷ 9 - 1, n) * n + mod(place[i,1] + s ÷ 3 % 3 - 1, n)) * n +
                 mod(place[i,2] + s % 3 - 1, n)  (s in 0:27)
    F[i,d] := begin
      square = sum[e]((x[i,e] - y[k,e] - L * round((x[i,e] - y[k,e]) / L))^2)
      gap = x[i,d] - y[k,d] - L * round((x[i,d] - y[k,d]) / L)
      order[k] != i && square < cutoff^2 ? (48 / square^7 - 24 / square^4) * gap : 0
    end  (k in start[near[i,s]]:start[near[i,s]+1]))",
                          {.inputs = {"x", "n", "L", "cutoff"}});

  const std::vector<double> x = positions(), want = forces_of_all_pairs(x);
  const ri::Device device = ri::best_device();
  const ri::Array on_device = ri::view(x).reshape({atoms, 3}).to(device);
  const std::vector<double> got = forces(on_device, cells, box, cutoff).to_vector<double>();

  double error = 0;
  for (std::size_t k = 0; k < want.size(); ++k) error += std::abs(got[k] - want[k]) / (1 + std::abs(want[k]));
  std::printf("%d atoms on %s; the forces' relative errors sum to %.1e\n", atoms, to_string(device).c_str(), error);
  return error < 1e-8 ? 0 : 1;
}
