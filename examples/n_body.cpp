// Gravity between all pairs of bodies, computed in place on the program's own structs.
#include <cmath>
#include <cstdio>

#include <ricci/ricci.hpp>

namespace ri = ricci;

namespace {

struct Body {
  double mass;
  double pos[3], vel[3];
};

constexpr int steps = 20;
constexpr double dt = 0.01, softening = 0.05;

void plain_step(std::vector<Body>& bodies) {
  for (Body& body : bodies) {
    for (const Body& other : bodies) {
      double square = softening * softening;
      for (int d = 0; d < 3; ++d) square += std::pow(other.pos[d] - body.pos[d], 2);
      for (int d = 0; d < 3; ++d) body.vel[d] += dt * other.mass * (other.pos[d] - body.pos[d]) / std::pow(square, 1.5);
    }
  }
  for (Body& body : bodies) {
    for (int d = 0; d < 3; ++d) body.pos[d] += dt * body.vel[d];
  }
}

}  // namespace

int main() {
  const ri::Kernel step(R"(
    N[i].vel[d] += begin
      square = sum[e]((N[j].pos[e] - N[i].pos[e])^2) + softening^2
      N[j].mass * (N[j].pos[d] - N[i].pos[d]) / (square * sqrt(square))
    end |> dt * _
    N[i].pos[d] += dt * N[i].vel[d])",
                        {.inputs = {"N", "dt", "softening"}});

  std::vector<Body> bodies;
  for (int k = 0; k < 300; ++k)
    bodies.push_back({1.0 / (200 + k), {std::cos(k), std::sin(k), std::sin(0.3 * k)}, {-std::sin(k), std::cos(k), 0}});
  std::vector<Body> plain = bodies;

  const auto body =
      ri::record<Body>(ri::field("mass", &Body::mass), ri::field("pos", &Body::pos), ri::field("vel", &Body::vel));
  const ri::Array n = ri::view(bodies, body).to(ri::best_device());
  for (int t = 0; t < steps; ++t) {
    step(n, dt, softening);
    plain_step(plain);
  }

  const double error =
      ri::eval("(max) e := abs(N[i].pos[d] - P[i].pos[d])", {{"N", n}, {"P", ri::view(plain, body).to(n.device())}})
          .item<double>();
  std::printf("%d steps on %s; the positions lie within %.1e of a plain loop's\n", steps, to_string(n.device()).c_str(),
              error);
  return error < 1e-10 ? 0 : 1;
}
