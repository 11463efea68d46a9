#include "backend/cuda/codegen/source.hpp"

#include "backend/cuda/codegen/skeleton.hpp"
#include "backend/cuda/codegen/statements.hpp"
#include "base/fail.hpp"

namespace ricci::backend::cuda {
namespace {

struct Word {
  std::string type, name;
  bool unaliased = false, aligned = false;
};

std::vector<Word> words_of(const Source& source) {
  std::vector<Word> words;
  for (std::size_t k = 0; k < source.generic.pointers.size(); ++k) {
    const bool constant = source.constant_pointers[k];
    words.push_back({fmt::format("{}{}*", constant ? "const " : "", type_name(source.generic.pointers[k].type)),
                     fmt::format("p{}", k), constant, source.aligned_pointers[k]});
  }
  for (std::size_t k = 0; k < source.generic.arguments.size(); ++k) {
    words.push_back({std::string(type_name(source.generic.arguments[k].type)), fmt::format("s{}", k)});
  }
  for (const std::string& number : source.numbers) words.push_back({"Index", number});
  words.insert(words.end(), {{"Status*", "status"}, {"char*", "scratch"}, {"i64", "phase"}});
  return words;
}

std::string function_text(const Source::Function& function, ir::ExprSpan roots, std::span<const std::string> leaves) {
  const ir::ExprSpan assignments = roots.subspan(function.results, 2 * function.assignments);
  const ir::ExprSpan packs = roots.subspan(function.results + assignments.size(), function.packs);
  ir::Exprs wanted(roots.begin(), roots.begin() + static_cast<std::ptrdiff_t>(function.results));
  for (std::size_t k = 0; k < assignments.size(); k += 2) {
    wanted.insert(wanted.end(), {assignments[k], assignments[k + 1]->subscripts()[0], assignments[k + 1]->operands[1]});
  }
  for (const ir::Expr access : packs) wanted.push_back(access->subscripts()[0]);
  if (function.effects != 0) wanted.push_back(roots.back());
  const Statements statements = write_statements(wanted, leaves);

  std::string text = fmt::format("\n{} {{\n{}", function.header, statements.text);
  const std::string* next = statements.results.data() + function.results;
  for (std::size_t k = 0; k < assignments.size(); k += 2, next += 3) {
    text += fmt::format("  {}a.p{}[{}] = {};\n", next[0] == "true" ? "" : "if (" + next[0] + ") ",
                        assignments[k + 1]->buffer->slot, next[1], next[2]);
  }
  std::string results;
  for (std::size_t k = 0; k < function.results; ++k) results += (k == 0 ? "" : ", ") + statements.results[k];
  for (std::size_t k = 0; k < packs.size(); ++k) {
    const std::string address = fmt::format("a.p{} + {}", packs[k]->buffer->slot, *next++);
    if (function.mover.empty()) {
      results += (results.empty() ? "" : ", ") + address;
    } else {
      text += fmt::format("  {}<count>({}, records, &Record::v{});\n", function.mover, address, k);
    }
  }
  if (function.returns_record) results = "{" + results + "}";
  return text + (results.empty() ? "" : "  return " + results + ";\n") + "}\n";
}

// Too many words come as a table, which is used in place: copying it makes NVRTC's time explode.
std::string entry_text(const Source::Entry& entry, const std::vector<Word>& words, std::size_t tensor_maps) {
  std::string parameters = "const Args* __restrict__ table", arguments = "*table";
  if (words.size() <= most_parameters) {
    std::string names;
    parameters.clear();
    for (const auto& [type, name, unaliased, aligned] : words) {
      const char* const comma = names.empty() ? "" : ", ";
      parameters += fmt::format("{}{}{} {}", comma, type, unaliased ? " __restrict__" : "", name);
      names += comma + (aligned ? fmt::format("({})__builtin_assume_aligned({}, 16)", type, name) : name);
    }
    if (tensor_maps != 0) {
      parameters += fmt::format(", const __grid_constant__ Pack<TensorMap, {}> maps", tensor_maps);
      names += ", maps.items";
    }
    arguments = "Args{" + names + "}";
  }
  const std::string residents = entry.resident_blocks != 0 ? fmt::format(", {}", entry.resident_blocks) : "";
  return fmt::format("\nextern \"C\" __global__ void __launch_bounds__({}{})\n{}({}) {{\n  ricci::{}({});\n}}\n",
                     entry.threads, residents, entry_symbol(entry.name), parameters, entry.name, arguments);
}

}  // namespace

Digest Source::key() const {
  Digest digest = generic.key;
  digest.mix(declarations).mix(constant_numbers).mix_all(numbers).mix_all(leaves).mix_all(skeletons).mix(target_suffix);
  digest.mix(early_skeletons).mix(tensor_maps);
  for (const bool constant : constant_pointers) digest.mix(constant);
  for (const bool aligned : aligned_pointers) digest.mix(aligned);
  for (const Function& function : functions) {
    digest.mix(function.header)
        .mix(function.mover)
        .mix(function.returns_record)
        .mix(function.results)
        .mix(function.assignments)
        .mix(function.packs)
        .mix(function.effects);
  }
  for (const Entry& entry : entries)
    digest.mix(entry.name).mix(entry.threads).mix(entry.resident_blocks).mix(entry.dynamic_shared_bytes);
  return digest;
}

std::string Source::text() const {
  const std::vector<Word> members = words_of(*this);
  const ir::Expr all_roots = std::get<ir::Write>(generic.kernel.sink).effects;
  ir::ExprSpan roots = all_roots->operands;
  std::string generated;
  for (const std::string& name : std::span(skeletons).first(early_skeletons))
    generated += find_skeleton(name).body + "\n";
  generated += "// Generated for this kernel.\n" + declarations + "\nstruct Args {\n" + constant_numbers;
  const char* const spacing = members.size() > most_parameters ? "alignas(8) " : "";
  for (const Word& member : members) generated += fmt::format("  {}{} {};\n", spacing, member.type, member.name);
  generated += tensor_maps != 0 ? "  const TensorMap* tensor_maps;\n};\n" : "};\n";
  for (const Function& function : functions) {
    const std::size_t count = function.results + 2 * function.assignments + function.packs + function.effects;
    generated += function_text(function, roots.first(count), leaves);
    roots = roots.subspan(count);
  }
  for (const std::string& name : std::span(skeletons).subspan(early_skeletons))
    generated += "\n" + find_skeleton(name).body;
  for (const Entry& entry : entries) generated += entry_text(entry, members, tensor_maps);

  const std::string atomics = all_roots->contains(ir::Op::atomic) ? find_skeleton("atomics").body + "\n" : "";
  return fmt::format("namespace ricci {{\n\n{}\n{}{}\n}}  // namespace ricci\n", find_skeleton("prelude").body, atomics,
                     generated);
}

}  // namespace ricci::backend::cuda
