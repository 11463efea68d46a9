#include "backend/cpu/native/jit.hpp"

#include <dlfcn.h>
#include <llvm-c/Core.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/LLJIT.h>
#include <llvm/Analysis/TargetLibraryInfo.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/Transforms/Scalar.h>
#include <sleef.h>

#include <algorithm>
#include <mutex>

#include "base/fail.hpp"
#include "base/fork.hpp"
#include "cache/cache.hpp"
#include "ir/line.hpp"

namespace ricci::backend::cpu {
namespace {

constexpr const char* triple = "x86_64-unknown-linux-gnu";

// Past this many lines the optimising code generator takes time that grows faster than the kernel.
constexpr std::ptrdiff_t most_optimised_lines = 20'000;

template <auto dispose>
struct Disposer {
  template <class T>
  void operator()(T* object) const {
    dispose(object);
  }
};

template <class Reference, auto dispose>
using Owned = std::unique_ptr<std::remove_pointer_t<Reference>, Disposer<dispose>>;

std::string take(char* message) { return Owned<char*, LLVMDisposeMessage>(message).get(); }

void check(LLVMErrorRef error) {
  if (error == nullptr) return;
  const Owned<char*, LLVMDisposeErrorMessage> message(LLVMGetErrorMessage(error));
  fail(ErrorKind::device, "LLVM could not make a kernel for the cpu: {}", message.get());
}

void initialise() {
  [[maybe_unused]] static const bool done = [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    return true;
  }();
}

// Every use of the one ORC session holds this lock.
Mutex& session_mutex() {
  return made_once([] { return Mutex(); });
}

// Searches the library that holds `address` and those it needs, even if none of them was loaded globally.
void search_library_of(const void* address, LLVMOrcJITDylibRef from) {
  Dl_info library{};
  dladdr(address, &library);
  LLVMOrcDefinitionGeneratorRef generator = nullptr;
  check(LLVMOrcCreateDynamicLibrarySearchGeneratorForPath(&generator, library.dli_fname, 0, nullptr, nullptr));
  LLVMOrcJITDylibAddGenerator(from, generator);
}

void define_write_line(LLVMOrcLLJITRef jit) {
  LLVMOrcCSymbolMapPair symbol{LLVMOrcLLJITMangleAndIntern(jit, write_line_symbol),
                               {reinterpret_cast<std::uintptr_t>(&ir::write_line),
                                {LLVMJITSymbolGenericFlagsExported | LLVMJITSymbolGenericFlagsCallable, 0}}};
  check(LLVMOrcJITDylibDefine(LLVMOrcLLJITGetMainJITDylib(jit), LLVMOrcAbsoluteSymbols(&symbol, 1)));
}

LLVMOrcLLJITRef session() {
  static const LLVMOrcLLJITRef jit = [] {
    initialise();
    LLVMOrcLLJITRef made = nullptr;
    check(LLVMOrcCreateLLJIT(&made, nullptr));
    // A failed look-up returns its error as well; the default reporter would print it.
    LLVMOrcExecutionSessionSetErrorReporter(
        LLVMOrcLLJITGetExecutionSession(made), [](void*, LLVMErrorRef error) { LLVMConsumeError(error); }, nullptr);
    search_library_of(reinterpret_cast<const void*>(&Sleef_sin_u10), LLVMOrcLLJITGetMainJITDylib(made));
    define_write_line(made);
    return made;
  }();
  return jit;
}

LLVMMemoryBufferRef buffer_of(const std::string& bytes) {
  return LLVMCreateMemoryBufferWithMemoryRangeCopy(bytes.data(), bytes.size(), "kernel");
}

// The generated code is vectorised, unrolled and simplified already. It needs only its variables in registers, and
// what is invariant out of its loops. Naming the passes in a string would link every pass that LLVM has.
void run_passes(LLVMModuleRef module, LLVMTargetMachineRef machine) {
  const Owned<LLVMPassManagerRef, LLVMDisposePassManager> manager(LLVMCreatePassManager());
  LLVMAddAnalysisPasses(machine, manager.get());
  llvm::legacy::PassManagerBase& passes = *llvm::unwrap(manager.get());
  passes.add(new llvm::TargetLibraryInfoWrapperPass(llvm::Triple(triple)));
  passes.add(llvm::createSROAPass(/*PreserveCFG=*/false));
  passes.add(llvm::createEarlyCSEPass());
  passes.add(llvm::createCFGSimplificationPass());
  passes.add(llvm::createLICMPass());
  LLVMRunPassManager(manager.get(), module);
}

void release(LLVMOrcResourceTrackerRef tracker) {
  LLVMConsumeError(LLVMOrcResourceTrackerRemove(tracker));
  LLVMOrcReleaseResourceTracker(tracker);
}

}  // namespace

std::string llvm_version() { return LLVM_VERSION_STRING; }
std::string host_processor() { return take(LLVMGetHostCPUName()); }
std::string host_features() { return take(LLVMGetHostCPUFeatures()); }

std::string compile_module(const std::string& text, const Isa& isa) {
  initialise();
  const Owned<LLVMContextRef, LLVMContextDispose> context(LLVMContextCreate());
  char* message = nullptr;
  LLVMModuleRef parsed = nullptr;
  if (LLVMParseIRInContext(context.get(), buffer_of(text), &parsed, &message) != 0) internal_error(take(message));
  const Owned<LLVMModuleRef, LLVMDisposeModule> module(parsed);

  LLVMTargetRef target = nullptr;
  if (LLVMGetTargetFromTriple(triple, &target, &message) != 0) internal_error(take(message));
  const bool optimise = std::count(text.begin(), text.end(), '\n') <= most_optimised_lines;
  const Owned<LLVMTargetMachineRef, LLVMDisposeTargetMachine> machine(LLVMCreateTargetMachine(
      target, triple, isa.processor.c_str(), isa.features.c_str(),
      optimise ? LLVMCodeGenLevelDefault : LLVMCodeGenLevelNone, LLVMRelocPIC, LLVMCodeModelSmall));
  const Owned<LLVMTargetDataRef, LLVMDisposeTargetData> layout(LLVMCreateTargetDataLayout(machine.get()));
  LLVMSetTarget(parsed, triple);
  LLVMSetModuleDataLayout(parsed, layout.get());

  if (optimise) run_passes(parsed, machine.get());
  LLVMMemoryBufferRef emitted = nullptr;
  if (LLVMTargetMachineEmitToMemoryBuffer(machine.get(), parsed, LLVMObjectFile, &message, &emitted) != 0) {
    internal_error(take(message));
  }
  const Owned<LLVMMemoryBufferRef, LLVMDisposeMemoryBuffer> object(emitted);
  return {LLVMGetBufferStart(emitted), LLVMGetBufferSize(emitted)};
}

struct Module::Resources {
  Owned<LLVMOrcResourceTrackerRef, release> tracker;
};

Module::Module(std::string object) {
  const ForkDelay changing_the_session;
  const std::lock_guard lock(session_mutex());
  // All modules share one name space, where even two copies of one kernel must differ.
  static std::uint64_t loaded = 0;
  const std::string name = fmt::format("{}{:016x}", table_symbol.substr(0, table_symbol.size() - 16), ++loaded);
  object.replace(object.rfind(table_symbol), name.size(), name);

  auto resources = std::make_unique<Resources>();
  resources->tracker.reset(LLVMOrcJITDylibCreateResourceTracker(LLVMOrcLLJITGetMainJITDylib(session())));
  check(LLVMOrcLLJITAddObjectFileWithRT(session(), resources->tracker.get(), buffer_of(object)));
  LLVMOrcExecutorAddress address = 0;
  check(LLVMOrcLLJITLookup(session(), &address, name.c_str()));
  functions_ = reinterpret_cast<void* const*>(address);
  resources_ = std::move(resources);
}

Module::~Module() {
  const ForkDelay changing_the_session;
  const std::lock_guard lock(session_mutex());
  resources_.reset();
}

std::shared_ptr<const Module> obtain_module(Digest key, const Isa& isa, FunctionRef<std::string()> generate) {
  key.mix(isa.processor).mix(isa.features).mix(isa.flags_nans).mix(llvm_version());
  const auto compile = [&] { return compile_module(generate(), isa); };
  const auto load = [](const std::string& object) { return std::make_shared<const Module>(object); };
  return std::static_pointer_cast<const Module>(cache::obtain(key, compile, load));
}

}  // namespace ricci::backend::cpu
