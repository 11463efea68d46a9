#pragma once

#include "base/digest.hpp"

namespace ricci::backend::cpu {

/// How the loops of a fold are written.
struct FoldStyle {
  /// Above 1, a fold in scalar code takes its terms in vectors along its last axis.
  int lanes = 1;
  /// The same in vector code, for a fold that does not differ between the lanes around it.
  int uniform_lanes = 1;
  /// Steps along the last axis, and along the one before it, in one trip of the loop.
  int unroll = 1, rows = 1;
  /// The independent states, for each result, that those steps are dealt to. A power of two.
  int accumulators = 1;
  /// How many terms are evaluated side by side, statement by statement.
  int interleave = 1;
  /// Blocks of terms are folded apart, and their results then combined, which keeps long folds accurate.
  bool blocked = false;
  /// The steps of a trip are as far apart as can be, since several streams come from memory faster than one.
  bool spread = false;
  /// Float min and max ignore NaN, and the fold is run again with care if a term was one.
  bool assumes_no_nan = false;
  /// A term's float sums are computed as `a + 1 × b`, on multipliers that would otherwise be idle.
  bool adds_by_fma = false;
  /// The two products in each part of a complex term go into the sum one after the other, as fused steps.
  bool chains_products = false;

  void mix_into(Digest& key) const {
    key.mix(lanes).mix(uniform_lanes).mix(unroll).mix(rows).mix(accumulators).mix(interleave).mix(blocked);
    key.mix(spread).mix(assumes_no_nan).mix(adds_by_fma).mix(chains_products);
  }
};

}  // namespace ricci::backend::cpu
