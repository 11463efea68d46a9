// One kernel's CUDA C++: the prelude, then generated declarations and functions, then a schedule's skeletons.
#pragma once

#include <string>
#include <vector>

#include "schedule/generic.hpp"

namespace ricci::backend::cuda {

/// Kernels with more words than this read them from a table in memory, since a launch carries only 4 KiB.
inline constexpr std::size_t most_parameters = 480;

/// Everything that the text is made from, and so all that identifies it.
struct Source {
  /// Its roots lie in this order: results; a mask and a store for each assignment; packs; effects.
  struct Function {
    std::string header;
    std::string
        mover;  // the prelude's function that each of its packs is handed to, or empty to return their addresses
    bool returns_record = false;
    std::size_t results = 0, assignments = 0, packs = 0, effects = 0;
  };
  struct Entry {
    std::string name;  // of a skeleton's function of `const Args&`
    int threads = 0;
    int resident_blocks = 0;  // on a multiprocessor, which bounds the registers; 0 leaves that to the compiler
    int dynamic_shared_bytes = 0;
  };

  /// Its kernel's `effects` is a tuple of all the functions' roots.
  schedule::Generic generic;
  std::vector<bool> constant_pointers;  // nothing that the kernel writes overlaps them
  std::vector<bool> aligned_pointers;   // the compiler is told that they lie on 16-byte boundaries
  std::string declarations;
  std::vector<std::string> numbers;  // members of Args that are given at each launch
  std::string constant_numbers;      // its static members
  std::vector<std::string> leaves;   // the text of each parameter at level 0
  std::vector<Function> functions;
  std::vector<std::string> skeletons;  // each after those that it includes
  std::size_t early_skeletons = 0;     // so many of them come before the generated code
  std::size_t tensor_maps = 0;         // a launch passes them after its words
  std::vector<Entry> entries;
  std::string target_suffix;  // of the architecture that it is compiled for

  /// A launch's words: Generic's, the numbers, and then the status, the scratch memory and the phase.
  std::size_t words() const { return generic.words() + numbers.size() + 3; }
  Digest key() const;
  std::string text() const;
};

/// The symbol of a kernel's entry point.
inline std::string entry_symbol(std::string_view name) { return "ricci_" + std::string(name); }

}  // namespace ricci::backend::cuda
