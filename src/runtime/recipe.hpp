// What a Kernel computes, apart from any arguments. A front end supplies a Recipe, and a transform wraps one.
#pragma once

#include <memory>
#include <string>
#include <unordered_set>

#include <ricci/kernel.hpp>

#include "ir/computation.hpp"

namespace ricci::runtime {

class Recipe {
 public:
  /// All that a warm call needs to know.
  struct Interface {
    std::shared_ptr<const std::string> text;
    Names inputs, outputs;
    /// The inputs that it writes to.
    Names updated;
    /// The inputs whose values, if they are host integers, shape the computation.
    std::unordered_set<std::string> shaping;
    /// Whether the computation depends on `Request::aliased`.
    bool asks_about_aliases = false;
    /// Whether it depends on which host floats are negative.
    bool asks_about_signs = false;
  };

  explicit Recipe(Interface interface) : interface_(std::move(interface)) {}
  virtual ~Recipe() = default;

  const Interface& interface() const { return interface_; }

  /// The computation for arguments with the types, shapes and strides of the request's.
  virtual ir::Computation make(const ir::Request& request, ir::Oracle oracle) const = 0;

 private:
  Interface interface_;
};

/// Parses a program in index notation.
std::shared_ptr<const Recipe> notation_recipe(std::string_view text, const Signature& signature);

}  // namespace ricci::runtime
