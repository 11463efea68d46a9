// Loads and stores of vectors, in the cheapest form that their offsets allow. Lanes outside the mask touch nothing.
#pragma once

#include "backend/cpu/emit/lanes.hpp"

namespace ricci::backend::cpu {

struct Pointer {
  Reg address;
  Type type;
  /// Nothing that the kernel writes lies behind it.
  bool invariant = false;
  /// Aligned vectors are stored around the cache. A fence must follow.
  bool streams = false;
  /// If not 0, each line that is read from a stream asks for the one this many bytes on.
  int lookahead = 0;
};

/// Puts a vector on the stack, where a lane can be chosen at run time.
class LaneReader {
 public:
  LaneReader(Code& code, Reg value);
  Reg operator()(const Reg& lane) const;

 private:
  Code& code_;
  Reg value_, copy_;
};

Reg load(Code& code, const Pointer& from, const Lanes& offset, const Mask& mask);
/// Whether that is one masked instruction, which gives 0 in idle lanes and is safe even if all of them are.
bool loads_in_one_move(const Code& code, const Pointer& from, const Lanes& offset);

/// Asks for the line that holds an element, which may lie outside the array.
void prefetch_line(Code& code, const Pointer& from, const Sum& offset);

/// One element if `wanted`, else the constant `otherwise`, with no branch.
Reg load_or(Code& code, const Pointer& from, const Lanes& offset, const Reg& wanted, const Reg& otherwise);

/// How many strided vectors `load_transposed` takes at once: those whose elements fill 16 bytes. 0 if it takes none.
int transposed_count(Type type, int lanes);
/// The vectors at `offset`, `offset + 1`, …, read as short rows and transposed in registers.
Regs load_transposed(Code& code, const Pointer& from, const Lanes& offset);

void store(Code& code, const Pointer& to, const Lanes& offset, const Reg& value, const Mask& mask);

/// Full vectors for `offset`, `offset + 1`, …, as many as its step, which together fill a stretch of memory.
void store_interleaved(Code& code, const Pointer& to, const Lanes& offset, const Regs& values);

/// Gives the old values.
Reg atomic_update(Code& code, Prim prim, const Pointer& to, const Lanes& offset, const Reg& value, const Mask& mask);

/// Writes the lanes of `value` that have a bit in `marks` side by side at `address`. It may write up to a whole vector.
void store_packed(Code& code, const Reg& address, const Reg& value, const Reg& marks);

}  // namespace ricci::backend::cpu
