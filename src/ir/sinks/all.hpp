#pragma once

#include <type_traits>
#include <variant>

#include "ir/sinks/reduce.hpp"
#include "ir/sinks/scan.hpp"
#include "ir/sinks/scatter.hpp"
#include "ir/sinks/select.hpp"
#include "ir/sinks/sort.hpp"
#include "ir/sinks/write.hpp"

namespace ricci::ir {

/// Calls `use(rules, sink)`. A sink that has no Rules does not compile.
template <class KernelType, class Use>
decltype(auto) with_rules(KernelType& kernel, Use use) {
  return std::visit([&](auto& sink) { return use(Rules<std::remove_cvref_t<decltype(sink)>>(), sink); }, kernel.sink);
}

}  // namespace ricci::ir
