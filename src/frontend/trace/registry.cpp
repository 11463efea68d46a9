// Functions, reducers and overrides by name. Each table is made on first use and never destroyed, so that libraries
// may register in any order, while they load or while the process exits.
#include <algorithm>
#include <deque>
#include <map>
#include <set>

#include "base/fail.hpp"
#include "base/nearest.hpp"
#include "frontend/trace/definition.hpp"
#include "frontend/trace/reduction.hpp"

namespace ricci::trace {
namespace {

using detail::Definition;
using Kind = Reducer::Kind;

class Library {
 public:
  Library() {
    const std::span<const Row> primitives = primitive_rows();
    rows_.assign(primitives.begin(), primitives.end());
    for (const Row& row : library_rows()) {
      const auto own_end = rows_.begin() + std::ssize(primitives);
      const auto own = std::find_if(rows_.begin(), own_end,
                                    [&](const Row& one) { return one.name == row.name && one.arity == row.arity; });
      if (own != own_end) {
        own->complex = row.complex;
      } else {
        rows_.push_back(row);
      }
    }
    for (const Row& row : rows_) {
      Definition& definition = definitions_.emplace_back(row);
      definition.is_primitive = definitions_.size() <= primitives.size();
      by_name[row.name].push_back(&definition);
    }
  }

  std::unordered_map<std::string_view, std::vector<const Definition*>> by_name;

 private:
  std::deque<Row> rows_;
  std::deque<Definition> definitions_;
};

const Library& library() {
  return made_once([] { return Library(); });
}

struct UserReducer {
  Function operation;
  std::function<Value()> identity;
  Function as_call;
};

// Its derivative is the operation's own or an error, since a reducer's body may not be smooth as the reduction is.
Function reducer_call(std::string_view name, const Function& operation) {
  const Function call(fmt::format("reducer {}", name), [operation](Value a, Value b) { return operation(a, b); });
  return call.derivative([operation, name = std::string(name)](Value a, Value b) {
    const Value pair[] = {a, b};
    const std::optional<Function> slope = operation.detail_definition()->attributes->derivative(pair);
    if (!slope)
      fail(ErrorKind::type, "reducer {} has no derivative; register a ri::Function that has a derivative()", name);
    return slope->apply(pair);
  });
}

struct Registry {
  Mutex mutex;
  std::map<std::string, Function, std::less<>> functions;
  std::map<std::string, UserReducer, std::less<>> reducers;
  Overrides overrides;
  /// Of every Function that has been made, registered or not.
  std::set<std::string, std::less<>> names;
};

Registry& registry() {
  return made_once([] { return Registry(); });
}

constexpr std::pair<std::string_view, Kind> built_in_reducers[] = {
    {"+", Kind::sum},         {"sum", Kind::sum},       {"*", Kind::product}, {"prod", Kind::product},
    {"min", Kind::min},       {"max", Kind::max},       {"&", Kind::bit_and}, {"|", Kind::bit_or},
    {"any", Kind::any},       {"all", Kind::all},       {"mean", Kind::mean}, {"logsumexp", Kind::logsumexp},
    {"argmin", Kind::argmin}, {"argmax", Kind::argmax},
};

// A registered reducer may take these names.
constexpr std::pair<std::string_view, Kind> replaceable_reducers[] = {{"var", Kind::variance},
                                                                      {"std", Kind::deviation}};

std::optional<Kind> built_in_reducer(std::string_view name,
                                     std::span<const std::pair<std::string_view, Kind>> table = built_in_reducers) {
  for (const auto& [spelling, kind] : table) {
    if (spelling == name) return kind;
  }
  return std::nullopt;
}

std::optional<Function> registered_function(std::string_view name) {
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().functions.find(name);
  return found != registry().functions.end() ? std::optional(found->second) : std::nullopt;
}

// The notation must be able to spell it. Bytes beyond ASCII are left for its lexer to judge.
void require_name(std::string_view name, std::string_view what) {
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  const auto allowed = [&](char c) {
    return (c & 0x80) != 0 || c == '_' || is_digit(c) || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z');
  };
  if (name.empty() || is_digit(name.front()) || !std::all_of(name.begin(), name.end(), allowed)) {
    fail(ErrorKind::name, "to be registered, a {} needs a name of letters, digits and _, not \"{}\"", what, name);
  }
}

Digest identity_digest(const std::function<Value()>& identity) {
  Digest digest;
  if (!identity) return digest;
  ir::Program program;
  const Context context(program, Mode::notation);
  for (const ir::Expr node : flatten(identity())) digest.mix(node->digest);
  return digest;
}

bool same_operation(const Function& a, const Function& b) {
  const Definition &first = *a.detail_definition(), &second = *b.detail_definition();
  return &first == &second || (first.body.identity != nullptr && first.body.identity == second.body.identity);
}

}  // namespace

const Definition* find_built_in(std::string_view name, int arity) {
  const auto found = library().by_name.find(name);
  if (found == library().by_name.end()) return nullptr;
  for (const Definition* definition : found->second) {
    if (definition->body.arity == arity) return definition;
  }
  return found->second.front();
}

bool is_function(std::string_view name) { return library().by_name.contains(name) || registered_function(name); }

std::vector<std::string> function_names() {
  std::vector<std::string> names;
  for (const auto& [name, definitions] : library().by_name) names.emplace_back(name);
  const std::lock_guard lock(registry().mutex);
  for (const auto& [name, function] : registry().functions) names.push_back(name);
  std::sort(names.begin(), names.end());
  return names;
}

void note_function_name(std::string_view name) {
  const std::lock_guard lock(registry().mutex);
  if (!registry().names.contains(name)) registry().names.emplace(name);
}

void require_known_names(const Overrides& overrides) {
  if (!overrides.detail_table()) return;
  for (const detail::OverrideTable::Entry& entry : overrides.detail_table()->entries) {
    if (library().by_name.contains(entry.name)) continue;
    std::vector<std::string> known = function_names();
    const std::lock_guard lock(registry().mutex);
    if (registry().names.contains(entry.name)) continue;
    known.insert(known.end(), registry().names.begin(), registry().names.end());
    fail(ErrorKind::name, "there is no function '{}' to override{}", entry.name, suggestion(entry.name, known));
  }
}

Value call(std::string_view name, Arguments arguments) {
  // The operator has rules for integers and small exponents that come before the function.
  if (name == "pow" && arguments.size() == 2) return pow(arguments[0], arguments[1]);
  if (const Definition* built_in = find_built_in(name, static_cast<int>(arguments.size())))
    return built_in->call(arguments);
  if (const std::optional<Function> function = registered_function(name)) return function->apply(arguments);
  fail(ErrorKind::name, "there is no function {}{}", name, suggestion(name, function_names()));
}

Overrides process_overrides() {
  const std::lock_guard lock(registry().mutex);
  return registry().overrides;
}

std::optional<Reducer> find_reducer(std::string_view name) {
  if (const std::optional<Kind> kind = built_in_reducer(name)) return Reducer{*kind};
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().reducers.find(name);
  if (found == registry().reducers.end()) {
    const std::optional<Kind> kind = built_in_reducer(name, replaceable_reducers);
    return kind ? std::optional(Reducer{*kind}) : std::nullopt;
  }
  // In place, so that `a + b` is seen for what it is, unless the function has a name and so may be overridden.
  const auto operation = [function = found->second.operation](Arguments pair) {
    return function.name().empty() ? function.detail_definition()->run_inline(pair) : function.apply(pair);
  };
  const auto as_call = [function = found->second.as_call](Arguments pair) { return function.apply(pair); };
  return Reducer{Kind::custom, operation, found->second.identity, as_call};
}

std::vector<std::string> reducer_names() {
  std::vector<std::string> names;
  for (const auto& [name, kind] : built_in_reducers) names.emplace_back(name);
  for (const auto& [name, kind] : replaceable_reducers) names.emplace_back(name);
  const std::lock_guard lock(registry().mutex);
  for (const auto& [name, reducer] : registry().reducers) names.push_back(name);
  return names;
}

}  // namespace ricci::trace

namespace ricci {

using trace::registry;

Value detail::call_library(std::string_view name, std::initializer_list<Value> arguments) {
  const Definition* const built_in = trace::find_built_in(name, static_cast<int>(arguments.size()));
  if (built_in == nullptr) fail(ErrorKind::name, "the math library has no function {}", name);
  return built_in->call(arguments);
}

void register_function(const Function& function) {
  const std::string_view name = function.name();
  trace::require_name(name, "function");
  if (trace::find_built_in(name, -1) != nullptr) {
    fail(ErrorKind::name, "{} is a built-in function; choose another name, or replace it with ri::Overrides", name);
  }
  const std::lock_guard lock(registry().mutex);
  const auto [entry, is_new] = registry().functions.try_emplace(std::string(name), function);
  if (entry->second.detail_definition() != function.detail_definition()) {
    fail(ErrorKind::name, "a different function is already registered as {}; choose another name", name);
  }
  if (is_new) ir::advance_dispatch_epoch();
}

void detail::register_reducer(std::string_view name, const Function& operation, std::function<Value()> identity) {
  trace::require_name(name, "reducer");
  if (trace::built_in_reducer(name)) fail(ErrorKind::name, "{} is a built-in reducer; choose another name", name);
  if (const int arity = operation.detail_definition()->body.arity; arity >= 0 && arity != 2) {
    fail(ErrorKind::type, "reducer {} must take 2 arguments, not {}", name, arity);
  }
  const trace::UserReducer reducer{operation, identity, trace::reducer_call(name, operation)};
  std::unique_lock lock(registry().mutex);
  const auto [entry, is_new] = registry().reducers.try_emplace(std::string(name), reducer);
  lock.unlock();
  if (is_new) return ir::advance_dispatch_epoch();
  if (!trace::same_operation(entry->second.operation, operation) ||
      trace::identity_digest(entry->second.identity) != trace::identity_digest(identity)) {
    fail(ErrorKind::name, "a different reducer is already registered as {}; choose another name", name);
  }
}

void register_overrides(const Overrides& overrides) {
  if (!overrides.detail_table()) return;
  const std::lock_guard lock(registry().mutex);
  for (const detail::OverrideTable::Entry& entry : overrides.detail_table()->entries) {
    registry().overrides.replace(entry.name, entry.target, entry.type, entry.body);
  }
  ir::advance_dispatch_epoch();
}

}  // namespace ricci
