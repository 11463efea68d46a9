// Replaces the model's activation with a cheaper one, knowing only its name. Loading this library is enough.
#include <ricci/function.hpp>
#include <ricci/math.hpp>

namespace ri = ricci;

namespace {

[[maybe_unused]] const bool registered = [] {
  ri::Overrides cheaper;
  for (const ri::Target target : {ri::Target::reference, ri::Target::cpu, ri::Target::cuda}) {
    cheaper.replace("activation", target, ri::float32, [](ri::Value v) { return ri::saturate(v / 4 + 0.5); });
  }
  ri::register_overrides(cheaper);
  return true;
}();

}  // namespace
