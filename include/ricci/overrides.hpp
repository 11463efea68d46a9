#pragma once

#include <memory>
#include <string_view>

#include <ricci/device.hpp>
#include <ricci/dtype.hpp>

namespace ricci {

class Function;

namespace detail {
struct OverrideTable;
}

/// Functions to swap, by name, target and type, wherever one call's work uses them. Copies are independent.
class Overrides {
 public:
  /// `replacement` may be a lambda. Where it calls `name`, it gets the original.
  Overrides& replace(std::string_view name, Target target, DType type, const Function& replacement);

  /// Null if there are none. A table never changes, so its address identifies its contents.
  const std::shared_ptr<const detail::OverrideTable>& detail_table() const { return table_; }

 private:
  std::shared_ptr<const detail::OverrideTable> table_;
};

/// Faster and less accurate forms of common functions.
Overrides fast_math();

}  // namespace ricci
