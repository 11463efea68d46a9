#include "frontend/notation/resolve.hpp"

#include <algorithm>
#include <utility>

#include "frontend/notation/resolve_statement.hpp"

namespace ricci::notation {
namespace {

bool has_computed_subscript(const Node& left) {
  return std::any_of(left.children.begin(), left.children.end(), [](const Node& selector) {
    return std::any_of(selector.children.begin(), selector.children.end(),
                       [](const Node& subscript) { return !subscript.children.empty(); });
  });
}

void note_later_uses(Script& script) {
  using Names = std::unordered_set<std::string_view>;
  Names read, updated;
  std::vector<std::pair<Names, Names>> after_blocks;  // a local hides these only until its block ends
  for (std::size_t k = script.statements.size(); k-- > 0;) {
    Statement& statement = script.statements[k];
    after_blocks.resize(statement.blocks.size(), {read, updated});
    const std::string& target = statement.target();
    statement.updated_later = updated.contains(target);
    statement.read_later = read.contains(target);
    if (statement.updates()) {
      updated.insert(target);
    } else {
      updated.erase(target);
      read.erase(target);
    }
    read.insert(statement.reads.begin(), statement.reads.end());
    for (; !after_blocks.empty() && script.blocks[statement.blocks[after_blocks.size() - 1]].first == k;
         after_blocks.pop_back()) {
      read.merge(after_blocks.back().first);
      updated.merge(after_blocks.back().second);
    }
  }
}

/// The names that the open blocks have made.
class Locals {
 public:
  explicit Locals(Usage& usage) : usage_(usage) {}

  std::size_t depth() const { return blocks_.size(); }
  void open() { blocks_.push_back({usage_.made, {}}); }

  void close() {
    usage_.made = std::move(blocks_.back().made_before);
    usage_.expired.merge(blocks_.back().own);
    blocks_.pop_back();
  }

  void note(Statement& statement) {
    if (!statement.updates() && !blocks_.empty()) blocks_.back().own.insert(statement.target());
    statement.is_local =
        std::ranges::any_of(blocks_, [&](const Open& one) { return one.own.contains(statement.target()); });
  }

 private:
  struct Open {
    std::unordered_set<std::string> made_before, own;
  };
  Usage& usage_;
  std::vector<Open> blocks_;
};

// Whether a header's range uses the index of an enclosing block. It may use no other.
bool follows_outer_steps(const Statement& header, const Node& node) {
  const Index* const index = node.is(Node::Kind::index) ? &header.indices[node.id] : nullptr;
  if (index != nullptr && !index->inner && !index->of_block) {
    header.excerpt.fail(ErrorKind::name, {node.place},
                        "the range of a block can depend on the blocks around it, but not on index {}", index->name);
  }
  bool follows = index != nullptr && index->of_block;
  for (const Node& child : node.children) follows = follows_outer_steps(header, child) || follows;
  return follows;
}

}  // namespace

void resolve(Script& script) {
  Usage usage;
  Locals locals(usage);
  for (std::size_t k = 0; k < script.statements.size(); ++k) {
    Statement& statement = script.statements[k];
    for (; locals.depth() < statement.blocks.size(); locals.open()) {
      StepBlock& block = script.blocks[statement.blocks[locals.depth()]];
      resolve_statement(block.header, script.blocks, usage);
      block.is_ragged = follows_outer_steps(block.header, block.header.ranges[0].range);
    }
    resolve_statement(statement, script.blocks, usage);
    locals.note(statement);
    if (!statement.updates()) {
      usage.made.insert(statement.target());
    } else if (!usage.made.contains(statement.target())) {
      usage.updated.add(statement.target());
      script.asks_about_aliases |= statement.mode == Statement::Mode::assign && has_computed_subscript(statement.left);
    }
    while (locals.depth() > 0 && script.blocks[statement.blocks[locals.depth() - 1]].last == k + 1) locals.close();
  }
  note_later_uses(script);
  script.inputs = std::move(usage.inputs.names);
  script.updated = std::move(usage.updated.names);
  script.shaping = std::move(usage.shaping.names);
}

}  // namespace ricci::notation
