// Eigen's own 3×3 solvers, run for each element of an array on the best device, and checked against the host.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <vector>

#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <Eigen/LU>

#include <ricci/eigen.hpp>
#include <ricci/ricci.hpp>

namespace ri = ricci;

namespace {

template <class T>
using Matrix = Eigen::Matrix<T, 3, 3>;
template <class T>
using Vector = Eigen::Matrix<T, 3, 1>;

constexpr std::int64_t systems = 1000;

/// `numbers` holds a 3×4 block for each system: a matrix, and then the right-hand side.
template <class Solver>
bool agrees_with_host(const char* name, const ri::Array& numbers, Solver solve) {
  const auto solve_block = [&]<class T>(const Eigen::Matrix<T, 3, 4>& block) -> Vector<T> {
    return solve(Matrix<T>(block.template leftCols<3>()), Vector<T>(block.col(3)));
  };
  const ri::Array solutions = ri::zeros<double>({systems, 3}, numbers.device());
  ri::for_each(ri::iota(systems), [&](ri::Value i) {
    Eigen::Matrix<ri::Value, 3, 4> block;
    for (int k = 0; k < block.size(); ++k) block(k) = numbers(i, k);
    const Vector<ri::Value> x = solve_block(block);
    for (int k = 0; k < 3; ++k) solutions(i, k) = x(k);
  });

  const std::vector<double> given = numbers.to_vector<double>(), found = solutions.to_vector<double>();
  double worst = 0;
  bool agrees = true;
  for (std::int64_t i = 0; i < systems; ++i) {
    const Vector<double> wanted = solve_block(Eigen::Matrix<double, 3, 4>(given.data() + 12 * i));
    const double error = (Vector<double>(found.data() + 3 * i) - wanted).norm() / wanted.norm();
    worst = std::max(worst, error);
    agrees = agrees && error < 1e-9;
  }
  std::printf("%-16s differs from the host by %.1e at most\n", name, worst);
  return agrees;
}

template <class T>
Matrix<T> positive_definite(const Matrix<T>& a) {
  return a * a.transpose() + Matrix<T>::Identity();
}

}  // namespace

int main() {
  const auto by_inverse = []<class T>(const Matrix<T>& a, const Vector<T>& b) -> Vector<T> { return a.inverse() * b; };
  const auto by_lu = []<class T>(const Matrix<T>& a, const Vector<T>& b) -> Vector<T> {
    return a.partialPivLu().solve(b);
  };
  const auto by_cholesky = []<class T>(const Matrix<T>& a, const Vector<T>& b) -> Vector<T> {
    return positive_definite(a).llt().solve(b);
  };
  const auto eigenvalues = []<class T>(const Matrix<T>& a, const Vector<T>&) -> Vector<T> {
    return Eigen::SelfAdjointEigenSolver<Matrix<T>>()
        .computeDirect(positive_definite(a), Eigen::EigenvaluesOnly)
        .eigenvalues();
  };
  // A vector is a loop's state.
  const auto power_iteration = []<class T>(const Matrix<T>& a, const Vector<T>& b) {
    const Matrix<T> symmetric = positive_definite(a);
    return ri::for_loop(0, 20, b, [&](auto, const Vector<T>& v) -> Vector<T> { return (symmetric * v).normalized(); });
  };

  const ri::Array numbers = ri::randn<double>({systems, 12}, 1, ri::best_device());
  const bool results[] = {
      agrees_with_host("inverse", numbers, by_inverse),
      agrees_with_host("partialPivLu", numbers, by_lu),
      agrees_with_host("llt", numbers, by_cholesky),
      agrees_with_host("eigenvalues", numbers, eigenvalues),
      agrees_with_host("power iteration", numbers, power_iteration),
  };
  return std::ranges::count(results, false) == 0 ? 0 : 1;
}
