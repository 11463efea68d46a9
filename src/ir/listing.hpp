// A graph put in order, as nested blocks of statements in SSA form, for whatever runs, prints or compiles it.
//
// A node goes in the deepest arm that holds all its uses, and out of every loop that it safely can. Nothing that can
// fail, write or read out of bounds is speculated. Tuples, `get`, `after` and everything of token type are gone.
#pragma once

#include <string>

#include "ir/node.hpp"

namespace ricci::ir {

using Register = std::uint32_t;
struct Statement;

struct Block {
  std::vector<Register> parameters;
  std::vector<Statement> statements;
  std::vector<Register> results;
};

/// Operands follow the node's, less the tokens. For control:
///
///     op      operands                  blocks
///     if_     condition                 then, else
///     while_  start state               condition (state → 1 result), next (state → state)
///     fold    identity, then extents    term (indices → state), combine and append (left, right → state)
///
/// Indices and parameters that are free in the roots appear as statements of the outermost block.
struct Statement {
  Expr node = nullptr;
  std::vector<Register> operands, results;
  std::vector<Block> blocks;
};

struct Listing {
  Block body;               // its results are the roots', with tuples spread out and tokens left out
  std::vector<Type> types;  // of each register
};

Listing make_listing(ExprSpan roots);

std::string to_string(const Listing& listing, int indent = 0);

}  // namespace ricci::ir
