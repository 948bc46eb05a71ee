#include "tools/workload/script.h"

#include <climits>

#include "tools/workload/cuda.h"

namespace nvtap {
namespace {

struct Syntax {
  Action action;
  std::string_view name;
  std::string_view argument;  // In brackets if it is optional.
  std::string_view help;
};

constexpr Syntax kSyntax[] = {
    {Action::kContext, "context", "[:GPU]", "create a context and make it current"},
    {Action::kPrimary, "primary", "[:GPU]", "retain the primary context and make it current"},
    {Action::kUse, "use", ":N", "make context N current"},
    {Action::kDestroy, "destroy", "[:N]", "destroy the current context, or context N"},
    {Action::kAlloc, "alloc", ":SIZE", "allocate device memory"},
    {Action::kPinned, "pinned", ":SIZE", "allocate pinned host memory"},
    {Action::kRegister, "register", ":SIZE", "pin host memory that the program mapped itself"},
    {Action::kManaged, "managed", ":SIZE", "allocate managed memory"},
    {Action::kFree, "free", "[:N]", "free the newest allocation, or allocation N"},
    {Action::kMemInfo, "meminfo", "", "print the free device memory"},
    {Action::kPrefetch, "prefetch", ":PLACE", "move the newest managed allocation"},
    {Action::kTouch, "touch", "", "write to each of its pages from the CPU, then from the GPU"},
    {Action::kReadMostly, "read-mostly", "", "advise that it is mostly read"},
    {Action::kPrefer, "prefer", ":PLACE", "advise its preferred location"},
    {Action::kAccessedBy, "accessed-by", ":PLACE", "advise who accesses it"},
    {Action::kPeer, "peer", ":N", "let the current context reach the memory of context N"},
    {Action::kUnpeer, "unpeer", ":N", "undo that"},
    {Action::kModule, "module", "", "load a PTX module with one empty kernel"},
    {Action::kLaunch, "launch", "[:N]", "launch that kernel, N times, and wait for it"},
    {Action::kLoad, "load", ":FILE", "load a module from a buffer, and wipe that at once"},
    {Action::kLoadMapped, "load-mapped", ":FILE", "load it from a mapping of the file"},
    {Action::kLoadPatched, "load-patched", ":FILE", "the same, with its fourth byte made an X"},
    {Action::kLoadPath, "load-path", ":FILE", "let libcuda read the file"},
    {Action::kLoadWrapped, "load-wrapped", ":FILE", "load a fatbin as the CUDA runtime does"},
    {Action::kLoadSlowly, "load-slowly", ":FILE", "its second page arrives when FILE.go exists"},
    {Action::kLoadRuntime, "load-cudart", ":FILE", "let libcudart.so.11.0 load a fatbin"},
    {Action::kLoadCupy, "load-cupy", ":FILE", "load an entry of CuPy's cache, as CuPy does"},
    {Action::kLink, "link", ":FILE", "link PTX with libcuda's linker, and load the result"},
    {Action::kUnload, "unload", "", "unload the newest module"},
    {Action::kCopy, "copy", ":SIZE", "copy to the GPU and back"},
    {Action::kReadBack, "read-back", ":SIZE", "copy from the GPU, once in each indirect way"},
    {Action::kStall, "stall", ":FILE", "synchronise with work that ends when FILE exists"},
    {Action::kKnown, "known", ":N", "make N launches, and a known set of copies, waits and graphs"},
    {Action::kLoop, "loop", ":N", "time N launches"},
    {Action::kBursts, "bursts", ":N", "time N launches that never wait for room in the queue"},
    {Action::kBlock, "block", ":FILE", "keep a stream waiting on memory until FILE exists"},
    {Action::kReadSpeed, "read-speed", "", "time a read of its own pushbuffers"},
    {Action::kWait, "wait", "[:FILE]", "pause until FILE exists, or for a line of standard input"},
    {Action::kExit, "exit", "", "end at once, with no clean-up"},
};

std::optional<int64_t> ParseArgument(std::string_view kind, std::string_view text) {
  if (kind == ":PLACE" && text == "cpu") return cuda::kCpu;
  const bool is_size = kind == ":SIZE";
  size_t shift = 0;
  if (is_size && !text.empty()) {
    if (const size_t unit = std::string_view("KMG").find(text.back()); unit != text.npos) {
      shift = 10 * (unit + 1);
      text.remove_suffix(1);
    }
  }
  const uint64_t limit = is_size ? INT64_MAX >> shift : INT_MAX;
  const std::optional<uint64_t> number = ParseNumber(text);
  if (!number || *number > limit) return std::nullopt;
  return *number << shift;
}

}  // namespace

absl::StatusOr<Step> ParseStep(std::string_view word) {
  std::string_view argument = word;
  const std::string_view name = TakeUntil(argument, ':');
  for (const Syntax& syntax : kSyntax) {
    if (syntax.name != name) continue;
    if (word == name && !syntax.argument.starts_with(':')) return Step{syntax.action};
    if (syntax.argument.find(":FILE") != std::string_view::npos && !argument.empty()) {
      return Step{.action = syntax.action, .path = std::string(argument)};
    }
    const std::optional<int64_t> number = ParseArgument(syntax.argument, argument);
    if (number && !syntax.argument.empty()) return Step{syntax.action, number};
    return Error("the step '", Printable(word), "' should be ", name, syntax.argument);
  }
  return Error("there is no step '", Printable(name), "'; --help lists them");
}

std::string_view ActionName(Action action) {
  for (const Syntax& syntax : kSyntax) {
    if (syntax.action == action) return syntax.name;
  }
  return {};
}

std::string StepHelp() {
  constexpr size_t kHelpColumn = 22;
  std::string help;
  for (const Syntax& syntax : kSyntax) {
    std::string form = Cat("  ", syntax.name, syntax.argument);
    form.resize(kHelpColumn, ' ');
    help += Cat(form, syntax.help, "\n");
  }
  return help;
}

}  // namespace nvtap
