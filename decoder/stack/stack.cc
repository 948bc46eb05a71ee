#include "decoder/stack/stack.h"

#include <algorithm>

#include "base/text.h"

namespace nvtap {
namespace {

constexpr size_t kMaxFrames = 512;
constexpr size_t kMaxTextSize = 1024;

// How many frames from the first on can share a line: those of one library, but for its entry.
size_t RunAt(std::span<const Frame> frames) {
  constexpr size_t kLongRun = 4;
  const auto is_like_first = [&](const Frame& frame) {
    return !frame.library.empty() && frame.library == frames[0].library && frame.file.empty();
  };
  const std::span run(frames.begin(), std::ranges::find_if_not(frames, is_like_first));
  const size_t unnamed =
      std::ranges::find_if_not(run, &std::string::empty, &Frame::function) - run.begin();
  return run.size() > kLongRun && unnamed + 1 < run.size() ? run.size() - 1 : unnamed;
}

bool IsInLibc(const Frame& frame) {
  return frame.library.starts_with("libc.") || frame.library.starts_with("libc-") ||
         frame.library.starts_with("libpthread");
}

}  // namespace

FactBuilder StackFact(const Stack& stack) {
  const auto column = [&](auto text_of) {
    std::vector<std::string> texts;
    for (const Frame& frame : stack) texts.push_back(std::invoke(text_of, frame));
    return texts;
  };
  FactBuilder fact(RecordType::kFact, kStackKind);
  fact.Texts("libraries", column(&Frame::library))
      .Texts("lines", column([](const Frame& frame) { return Cat(frame.line); }))
      .Texts("files", column(&Frame::file))
      .Texts("functions", column(&Frame::function));
  return fact;
}

Stack ReadStack(const Fact& fact) {
  const auto column = [&](std::string_view name) {
    return fact.Find(name).value_or(FactField()).text;
  };
  const auto next = [](std::string_view& texts) {
    return std::string(TakeUntil(texts, '\0').substr(0, kMaxTextSize));
  };
  std::string_view functions = column("functions");
  std::string_view files = column("files");
  std::string_view lines = column("lines");
  std::string_view libraries = column("libraries");
  Stack stack;
  while (!libraries.empty() && stack.size() < kMaxFrames) {
    stack.push_back(
        {next(functions), next(files), ParseNumber(next(lines)).value_or(0), next(libraries)});
  }
  return stack;
}

bool IsInLibcuda(const Frame& frame) { return frame.library.starts_with("libcuda.so"); }

std::string_view CudaFunctionIn(const Stack& stack) {
  std::string_view function;
  for (auto frame = std::ranges::find_if(stack, IsInLibcuda);
       frame != stack.end() && IsInLibcuda(*frame); ++frame) {
    if (frame->function.starts_with("cu")) function = frame->function;
  }
  return function.substr(0, function.find('_'));
}

// libc starts libcuda's own threads, unless a tool comes between. Then only their names tell.
bool IsInCudaCall(const Stack& stack, std::string_view thread_name) {
  if (!CudaFunctionIn(stack).empty()) return true;
  const auto outermost = std::find_if(stack.rbegin(), stack.rend(), IsInLibcuda);
  if (outermost == stack.rend() || outermost == stack.rbegin()) return false;
  return !IsInLibc(*std::prev(outermost)) && !IsNamedByLibcuda(thread_name);
}

bool IsNamedByLibcuda(std::string_view thread_name) {
  return thread_name.starts_with("cuda0") || thread_name == "cuda-EvtHandlr";
}

bool WasStartedByLibcuda(const Stack& stack) {
  const auto first = std::find_if_not(stack.rbegin(), stack.rend(), IsInLibc);
  return first != stack.rbegin() && first != stack.rend() && IsInLibcuda(*first);
}

bool IsInHostFunction(const Stack& stack) {
  return WasStartedByLibcuda(stack) && std::ranges::any_of(stack, [](const Frame& frame) {
           return !IsInLibcuda(frame) && !IsInLibc(frame) &&
                  !frame.library.starts_with("libnvidia-");
         });
}

std::string ShortName(const Frame& frame) {
  constexpr std::string_view kAnonymous = "(anonymous namespace)::";
  if (frame.library.empty()) return Printable(frame.function);
  std::string name;
  int depth = 0;
  for (std::string_view rest = frame.function; !rest.empty(); rest.remove_prefix(1)) {
    if (rest.starts_with(kAnonymous)) {
      rest.remove_prefix(kAnonymous.size() - 1);
    } else if (depth == 0 && name.ends_with("operator")) {
      name += rest.substr(0, rest.find('(', 1));
      break;
    } else if (rest[0] == '<' || rest[0] == '(' || rest[0] == '[') {
      ++depth;
    } else if (rest[0] == '>' || rest[0] == ')' || rest[0] == ']') {
      --depth;
    } else if (depth == 0 && rest.starts_with(" const")) {
      rest.remove_prefix(sizeof "const" - 1);
    } else if (depth == 0 && rest[0] == ' ') {
      if (!rest.starts_with(" [")) name.clear();  // That was the type of the result.
    } else if (depth == 0) {
      name += rest[0];
    }
  }
  return Printable(name.empty() ? frame.function : name);
}

void AddStack(JsonMembers members, const Stack* stack) {
  if (stack == nullptr) return members.Null("stack");
  members.Objects("stack", *stack, [](JsonMembers item, const Frame& frame) {
    item.Text("function", frame.function);
    item.Text("file", frame.file);
    item.Number("line", frame.line, frame.line != 0);
    item.Text("library", frame.library);
  });
}

void AppendStackText(std::string& out, const Stack& stack, std::string_view indent, bool verbose) {
  for (std::span<const Frame> rest = stack; !rest.empty();) {
    const Frame& frame = rest[0];
    const size_t run = verbose ? 1 : std::max<size_t>(RunAt(rest), 1);
    rest = rest.subspan(run);
    out += indent;
    if (run > 1) {
      out += Cat("(", run, " frames in ", Printable(frame.library), ")\n");
      continue;
    }
    out += frame.function.empty() ? "?" : verbose ? Printable(frame.function) : ShortName(frame);
    if (!frame.file.empty()) {
      out += Cat(" at ", Printable(frame.file), frame.line != 0 ? Cat(":", frame.line) : "");
    } else if (!frame.library.empty()) {
      out += Cat(" in ", Printable(frame.library));
    }
    out += '\n';
  }
}

void RecentStacks::Observe(const Record& record, graph::Process& process) {
  const std::optional<Fact> fact = IsStackFact(record) ? Fact::Of(record) : std::nullopt;
  if (!fact) return;
  process.attachments.Get<RecentStacks>().threads_[record.header().tid] = {
      record.header().time_ns, std::make_shared<const Stack>(ReadStack(*fact))};
}

std::shared_ptr<const Stack> RecentStacks::Of(const Record& call, const graph::Process& process) {
  if (process.attachments.Find<RecentStacks>() == nullptr) return nullptr;
  const std::optional<Fact> fact = Fact::Of(call);
  const uint64_t duration_ns = fact ? fact->Number("duration_ns").value_or(0) : 0;
  const RecordHeader& header = call.header();
  return Between(header.time_ns, header.time_ns + duration_ns, header.tid, process);
}

std::shared_ptr<const Stack> RecentStacks::Between(uint64_t from_ns, uint64_t to_ns, uint32_t tid,
                                                   const graph::Process& process) {
  const RecentStacks* stacks = process.attachments.Find<RecentStacks>();
  const Taken* taken = stacks != nullptr ? stacks->threads_.Peek(tid) : nullptr;
  const bool fits = taken != nullptr && taken->time_ns >= from_ns && taken->time_ns <= to_ns;
  return fits ? taken->stack : nullptr;
}

}  // namespace nvtap
