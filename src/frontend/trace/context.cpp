#include "frontend/trace/context.hpp"

#include <algorithm>
#include <atomic>

#include "array/access.hpp"
#include "base/fail.hpp"
#include "frontend/trace/types.hpp"

constinit thread_local std::uint16_t ricci::detail::trace_depth = 0;

void ricci::detail::trace_as_other_language() {
  if (trace::Context* const context = trace::Context::active()) context->other_language = true;
}

namespace ricci::trace {
namespace {

thread_local Context* innermost = nullptr;

[[noreturn]] void fail_escaped() {
  fail(ErrorKind::trace,
       "a Value was used outside the run of the function that made it. Return it from that function, or pass it as an "
       "argument or in a loop's state; do not keep it in a captured or static variable");
}

const Array* input_in(const ir::Program& program, std::uint32_t slot) {
  const auto is_input = [](const ir::Slot& one) { return one.role == ir::Slot::Role::input; };
  if (!is_input(program.slots[slot])) return nullptr;
  const auto position =
      static_cast<std::size_t>(std::count_if(program.slots.begin(), program.slots.begin() + slot, is_input));
  return position < program.inputs.size() ? &program.inputs[position] : nullptr;
}

bool may_share_memory(const ir::Program& program, std::uint32_t a, std::uint32_t b) {
  if (a == b) return true;
  const Array *first = input_in(program, a), *second = input_in(program, b);
  return first != nullptr && second != nullptr && detail::may_overlap(*first, *second);
}

}  // namespace

Context::Context(ir::Program& program, Mode mode)
    : program(program),
      graph(*program.graph),
      mode(mode),
      token(graph.start()),
      scope(new_scope()),
      outer_(std::exchange(innermost, this)) {}

Context::~Context() { innermost = outer_; }

Context* Context::active() { return innermost; }

Context& Context::current() {
  if (innermost == nullptr) {
    fail(ErrorKind::trace,
         "a Value was used while no function is being traced on this thread. Values exist only inside a function given "
         "to map, for_each, a fold or ri::Function: return them from it, and do not keep them");
  }
  return *innermost;
}

std::uint32_t Context::new_scope() {
  // Threads take ids in blocks, so that they do not contend.
  constexpr std::uint32_t block = 1024;
  static std::atomic<std::uint32_t> next_block{block};
  thread_local std::uint32_t next = 0;
  if (next % block == 0) next = next_block.fetch_add(block, std::memory_order_relaxed);
  return next++;
}

void Context::require_outer(std::uint32_t wanted) const {
  if (std::find(outer_scopes.begin(), outer_scopes.end(), wanted) == outer_scopes.end()) fail_escaped();
}

bool Context::is_alive(const Value& value) const {
  const std::uint32_t own = value.detail_data().scope;
  return own == scope || std::find(outer_scopes.begin(), outer_scopes.end(), own) != outer_scopes.end();
}

std::optional<ir::Bits> Context::host_number_in(ir::Expr node) const {
  if (node->op != ir::Op::argument) return std::nullopt;
  // The notation's own scalars change from run to run.
  const ir::Bits bits = program.scalars[node->position];
  const auto found = scalars_.find(Digest().mix(node->type).mix(bits));
  return found != scalars_.end() && found->second == node ? std::optional(bits) : std::nullopt;
}

ir::Expr Context::scalar(ir::Type type, ir::Bits bits) {
  ir::Expr& known_scalar = scalars_[Digest().mix(type).mix(bits)];
  if (known_scalar == nullptr) known_scalar = program.add_scalar(type, bits);
  return known_scalar;
}

std::size_t Context::check(const Digest& key, FunctionRef<ir::CheckSite()> make) {
  if (locate && replay == nullptr) return program.add_check(locate(make()));
  if (const auto found = checks_.find(key); found != checks_.end()) return found->second;
  return checks_[key] = program.add_check(locate ? locate(make()) : make());
}

void Context::note_read(ir::Expr value) {
  if (!value->contains(ir::Op::load)) return;
  if (value->type != ir::Type::tuple) return reads.push_back(value);
  for (const ir::Expr part : graph.parts(value)) {
    if (part->type != ir::Type::token) note_read(part);
  }
}

ir::Expr Context::token_after_reads(const ir::Buffer* written) {
  for (std::size_t k = 0; k < reads.size(); ++k) {
    const ir::Expr read = reads[k];
    if (read == nullptr) continue;
    if (written != nullptr && read->op == ir::Op::load &&
        !may_share_memory(program, read->buffer->slot, written->slot)) {
      continue;
    }
    token = graph.after(token, read);
    if (k >= first_read) reads[k] = nullptr;
  }
  return token;
}

Binder::Binder()
    : context_(Context::current()),
      level_(context_.level + 1),
      reads_(context_.reads.size()),
      first_read_(context_.first_read),
      first_writable_(context_.first_writable) {
  if (level_ > ir::max_level)
    fail(ErrorKind::limit, "loops and folds nest {} deep; the limit is {}", level_, ir::max_level);
  context_.level = level_;
  context_.first_read = reads_;
  context_.first_writable = context_.locals.size();
}

Binder::~Binder() {
  context_.level = level_ - 1;
  context_.first_read = first_read_;
  context_.first_writable = first_writable_;
  context_.reads.resize(reads_);
}

Value Binder::index(std::size_t position, std::int64_t extent) const {
  return wrap(context_.graph.index(level_, position, extent), true);
}

}  // namespace ricci::trace
