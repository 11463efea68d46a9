// All use of LLVM: its assembly language goes in, and callable functions come out.
#pragma once

#include <memory>
#include <string>

#include "backend/cpu/native/isa.hpp"
#include "base/digest.hpp"
#include "base/function_ref.hpp"

namespace ricci::backend::cpu {

/// What generated code calls ir::write_line by.
inline constexpr const char* write_line_symbol = "ricci_write_line";

std::string llvm_version();
std::string host_processor();
std::string host_features();

/// An object file for a module in LLVM's assembly language.
std::string compile_module(const std::string& text, const Isa& isa);

/// The one symbol that a module exports: an array of its functions.
inline constexpr std::string_view table_symbol = "ricci_functions_0000000000000000";

/// An object file, linked into this process for as long as this lives.
class Module {
 public:
  explicit Module(std::string object);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module();

  void* const* functions() const { return functions_; }

 private:
  struct Resources;
  std::unique_ptr<Resources> resources_;
  void* const* functions_ = nullptr;
};

/// Through the kernel cache. `key` stands for all that `generate` makes its text from.
std::shared_ptr<const Module> obtain_module(Digest key, const Isa& isa, FunctionRef<std::string()> generate);

}  // namespace ricci::backend::cpu
