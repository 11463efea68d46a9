#include <algorithm>

#include "base/float_modes.hpp"
#include "base/fork.hpp"
#include "frontend/notation/limits.hpp"
#include "frontend/notation/lower.hpp"
#include "frontend/trace/captures.hpp"
#include "frontend/trace/library.hpp"
#include "runtime/recipe.hpp"

namespace ricci::runtime {
namespace {

[[noreturn]] void refuse_local_output(const notation::Statement& statement) {
  statement.excerpt.fail(ErrorKind::name, {statement.left.place},
                         "{} is local to its block, so it cannot be an output: make it before the block, and update it "
                         "there with =",
                         statement.target());
}

void require_outputs(const notation::Script& script, const Names& outputs) {
  std::vector<std::string> targets;
  for (const notation::Statement& statement : script.statements) {
    if (!statement.is_local) targets.push_back(statement.target());
  }
  const std::unordered_set<std::string_view> known(targets.begin(), targets.end());
  for (const std::string& name : outputs) {
    if (known.contains(name)) continue;
    const auto local = std::ranges::find(script.statements, name, &notation::Statement::target);
    if (local != script.statements.end()) refuse_local_output(*local);
    fail(ErrorKind::name, "no statement makes or updates the output {}{}", name, suggestion(name, targets));
  }
}

/// With its defaults filled in.
Signature checked_signature(const notation::Script& script, Signature signature) {
  if (signature.inputs.empty()) signature.inputs = script.inputs;
  if (signature.inputs.size() > notation::max_arguments) {
    fail(ErrorKind::limit, "the program has {} arguments, and the limit is {}: stack them, or pass a list",
         signature.inputs.size(), notation::max_arguments);
  }
  if (signature.outputs.empty()) {
    if (script.statements.back().is_local) refuse_local_output(script.statements.back());
    signature.outputs = {script.statements.back().target()};
  } else {
    require_outputs(script, signature.outputs);
  }
  for (const NamedFunction& function : signature.functions) {
    if (function.name().empty())
      fail(ErrorKind::name, "a Kernel's function needs a name: write .functions = {{{{\"f\", function}}}}");
  }
  return signature;
}

std::vector<std::string> names_in(const Signature& signature) {
  std::vector<std::string> names(signature.inputs.begin(), signature.inputs.end());
  for (const NamedFunction& function : signature.functions) names.push_back(function.name());
  return names;
}

class NotationRecipe final : public Recipe {
 public:
  NotationRecipe(notation::Script script, Signature signature)
      : Recipe({script.text,
                signature.inputs,
                signature.outputs,
                script.updated,
                {script.shaping.begin(), script.shaping.end()},
                script.asks_about_aliases}),
        script_(std::move(script)),
        signature_(std::move(signature)) {}

  ir::Computation make(const ir::Request& request, ir::Oracle oracle) const override {
    std::optional<notation::Script> again;
    const auto is_defined = [&](const std::string& word) {
      return std::ranges::count(request.names, word) != 0 || trace::is_function(word);
    };
    if (std::ranges::any_of(script_.keywords, is_defined)) {
      std::vector<std::string> defined = names_in(signature_);
      defined.insert(defined.end(), request.names.begin(), request.names.end());
      again = notation::parse(*script_.text, std::move(defined));
    }
    ir::Computation computation = notation::lower(again ? *again : script_, signature_, request, oracle);
    trace::bind_captures(computation, request, script_.updated);
    return computation;
  }

 private:
  notation::Script script_;
  Signature signature_;
};

}  // namespace

std::shared_ptr<const Recipe> notation_recipe(std::string_view text, const Signature& signature) {
  const ForkDelay parsing;
  const DefaultFloatModes modes;
  notation::Script script = notation::parse(text, names_in(signature));
  Signature checked = checked_signature(script, signature);
  return std::make_shared<const NotationRecipe>(std::move(script), std::move(checked));
}

}  // namespace ricci::runtime
