#include "detect/policy/learner.h"

#include <algorithm>
#include <bit>

#include "absl/strings/ascii.h"
#include "detect/image_name.h"
#include "detect/rules/rule_input.h"

namespace nvtap::detect {
namespace {

// A short run shows less than a long one does, so thresholds get a margin and a floor.
constexpr uint64_t kTimeMargin = 2;
constexpr uint64_t kVolumeMargin = 4;
constexpr uint64_t kMinReadbackGiB = 1;
constexpr size_t kMaxNote = 100;
constexpr size_t kMaxCompiled = 1000;  // Some programs never stop compiling.

const Thresholds& DefaultsOf(Rule rule) { return InfoOf(rule).defaults; }

std::string_view BaseName(std::string_view path) { return path.substr(path.rfind('/') + 1); }

bool IsLibrary(std::string_view path) {
  return path.ends_with(".so") || BaseName(path).find(".so.") != std::string_view::npos;
}

void Raise(uint64_t& peak, uint64_t value) { peak = std::max(peak, value); }

// A JSON string is a YAML string too.
std::string Quoted(std::string_view text) {
  std::string quoted;
  AppendJsonString(quoted, text);
  return quoted;
}

class Lines {
 public:
  Lines(std::string& out, size_t indent) : out_(out), indent_(indent) {}

  Lines Nested(std::string_view key) const {
    Add(key, ":");
    return {out_, indent_ + 2};
  }
  template <typename... Parts>
  void Add(const Parts&... parts) const {
    out_.append(indent_, ' ') += Cat(parts..., "\n");
  }
  void AddPatterns(std::string_view key, const std::set<std::string>& texts) const {
    if (texts.empty()) return;
    const Lines list = Nested(key);
    for (const std::string& text : texts) list.Add("- ", Quoted(LiteralPattern(text)));
  }

 private:
  std::string& out_;
  size_t indent_;
};

void WriteModules(const Lines& profile, const Habits& habits) {
  if (!habits.modules_seen) return;
  const Lines modules = profile.Nested("modules");
  modules.Add("classes: [", habits.compiles ? "jit" : "", "]");
  modules.AddPatterns("files", habits.libraries);
  if (habits.digests.empty()) return;
  std::vector<std::pair<std::string_view, std::string_view>> by_note;
  by_note.reserve(habits.digests.size());
  for (const auto& [digest, note] : habits.digests) by_note.emplace_back(note, digest);
  std::ranges::sort(by_note);
  const Lines list = modules.Nested("sha256");
  for (const auto& [note, digest] : by_note) {
    list.Add("- ", Quoted(digest), note.empty() ? "" : "  # ", Printable(note));
  }
}

void WriteRules(const Lines& profile, const Habits& habits) {
  if (habits.contexts_in_process == 0) return;
  const Lines rules = profile.Nested("rules");
  // On the host, programs that have nothing to do with each other share a cgroup.
  rules.Add("multiple-contexts: {per_process: ", habits.contexts_in_process,
            habits.on_host ? "" : Cat(", per_container: ", habits.contexts_in_group), "}");
  if (!habits.timed) return;
  const uint64_t after_ns =
      std::max(*DefaultsOf(Rule::kLateContext).after_ns, kTimeMargin * habits.latest_context_ns);
  rules.Add("late-context: {after: ", (after_ns - 1) / kMinuteNs + 1,
            "m}  # The latest came after ", DurationText(habits.latest_context_ns), ".");
  const Thresholds& burst = DefaultsOf(Rule::kContextBurst);
  rules.Add("context-burst: {count: ", std::max(*burst.count, kVolumeMargin * habits.context_rate),
            ", window: ", DurationText(*burst.window_ns), "}  # The peak was ", habits.context_rate,
            ".");
  const uint64_t gibibytes =
      std::bit_ceil((kVolumeMargin * (habits.readback_rate >> 20) >> 10) + 1);
  rules.Add("bulk-readback: {bytes: ", std::clamp<uint64_t>(gibibytes, kMinReadbackGiB, 1 << 30),
            "GiB, window: ", DurationText(*DefaultsOf(Rule::kBulkReadback).window_ns),
            "}  # The peak was ", SizeText(habits.readback_rate), ".");
}

std::string NameOf(const Habits& habits, std::set<std::string>& taken) {
  std::string_view source = BaseName(!habits.image.empty()        ? habits.image
                                     : habits.executables.empty() ? std::string_view()
                                                                  : *habits.executables.begin());
  std::string base;
  for (const char letter : TakeUntil(source, ':').substr(0, kMaxNote)) {
    if (absl::ascii_isalnum(letter) || letter == '-' || letter == '.') base += letter;
  }
  if (base.empty()) base = "workload";
  std::string name = base;
  for (int i = 2; !taken.insert(name).second; ++i) name = Cat(base, "-", i);
  return name;
}

}  // namespace

// One shard's part: it measures, and the habits change in the order of the records.
class Learner::Pupil final : public Interpreter {
 public:
  Pupil(Output& output, const Catalog& catalog, Learner& learner)
      : Interpreter(catalog, std::make_shared<Policy>()), output_(output), learner_(learner) {}

 private:
  void Take(const Event& event, Process& process) override {
    if (event.kind == EventKind::kContextCreate) LearnContext(event, process);
    if (event.kind == EventKind::kHeld) LearnUser(process);
    if (event.kind == EventKind::kFact) LearnFact(process, *event.fact);
    if (event.kind != EventKind::kReadback) return;
    const uint64_t rate = process.group->readback.Add(
        event.clock_ns, *DefaultsOf(Rule::kBulkReadback).window_ns, event.amount);
    Note(process, [rate](Habits& habits) { Raise(habits.readback_rate, rate); });
  }

  void Note(const Process& process, std::function<void(Habits&)> change) {
    const ContainerFacts* container = process.group->container.get();
    const std::string& exe = process.names().exe;
    std::string& oldest = process.group->first_executable;
    if (oldest.empty()) oldest = exe;
    output_.InOrder([&learner = learner_, change = std::move(change),
                     image = container != nullptr ? container->image : "",
                     exe = container == nullptr || exe.empty() ? exe : oldest] {
      change(learner.HabitsOf({image, exe}));
    });
  }

  void LearnUser(const Process& process) {
    Note(process, [exe = process.names().exe, script = process.names().script,
                   on_host = process.group->container == nullptr](Habits& habits) {
      Apply({Lesson::kExecutable, exe}, habits);
      Apply({Lesson::kScript, script}, habits);
      habits.on_host |= on_host;
    });
  }

  void LearnContext(const Event& event, Process& process) {
    LearnUser(process);
    Note(process, [census = CountContexts(process, event.gpu)](Habits& habits) {
      Raise(habits.contexts_in_process, std::max<uint64_t>(1, census.in_process));
      Raise(habits.contexts_in_group, std::max<uint64_t>(1, census.in_group));
    });
    if (event.clock_ns == 0) return;
    const uint64_t rate =
        process.group->context_rate.Add(event.clock_ns, *DefaultsOf(Rule::kContextBurst).window_ns);
    const uint64_t start_ns = process.settling_start_ns().value_or(event.time_ns);
    const uint64_t age_ns = event.time_ns - std::min(event.time_ns, start_ns);
    Note(process, [rate, age_ns](Habits& habits) {
      habits.timed = true;
      Raise(habits.context_rate, rate);
      Raise(habits.latest_context_ns, std::min(age_ns, UINT64_MAX / 8));
    });
  }

  void LearnFact(const Process& process, const Fact& fact) {
    if (fact.kind() != "module.load" && fact.kind() != "module.link") return;
    LearnUser(process);
    const std::string file = BoundedText(fact, "file");
    const std::string_view digest = fact.Text("sha256");
    const std::string_view kernel = UpToNul(fact.Find("kernels").value_or(FactField()).text);
    Lesson lesson =
        fact.kind() == "module.link" && file.empty()
            ? Lesson()
            : LessonOfLoad(digest, fact.Text("class"), fact.Text("origin"), file, kernel);
    // The next run may take the same code from a cache that nvtap does not know.
    if (lesson.kind == Lesson::kCompiles)
      lesson = {lesson.kind, digest, kernel.substr(0, kMaxNote)};
    Note(process, [kind = lesson.kind, text = std::string(lesson.text),
                   note = std::string(lesson.note)](Habits& habits) {
      habits.modules_seen = true;
      Apply({kind, text, note}, habits);
    });
  }

  Output& output_;
  Learner& learner_;
};

void Learner::LearnFrom(Pipeline& pipeline, const Catalog& catalog) {
  pipeline.FollowObjects();
  pipeline.Observe<Pupil>(catalog, *this);
}

void Learner::AddDigest(std::string_view digest, std::string_view note) {
  listed_digests_.emplace(digest, note);
}

Lesson LessonOfLoad(std::string_view digest, std::string_view code_class, std::string_view origin,
                    std::string_view file, std::string_view first_kernel) {
  if (code_class == "jit" && IsDigest(digest)) return {Lesson::kCompiles};
  // A library loads its modules as they are needed, so no run shows them all.
  if (origin == "file" && IsLibrary(file)) return {Lesson::kLibrary, file};
  if (!IsDigest(digest)) return {};
  return {Lesson::kDigest, digest,
          (file.empty() ? first_kernel : BaseName(file)).substr(0, kMaxNote)};
}

void Learner::Apply(const Lesson& lesson, Habits& habits) {
  const std::string text(lesson.text);
  if (lesson.kind == Lesson::kExecutable && !text.empty()) habits.executables.insert(text);
  if (lesson.kind == Lesson::kScript && !text.empty()) habits.scripts.insert(text);
  if (lesson.kind == Lesson::kScript && text.empty()) habits.always_scripted = false;
  if (lesson.kind == Lesson::kLoadsModules) habits.modules_seen = true;
  if (lesson.kind == Lesson::kCompiles) habits.compiles = true;
  if (lesson.kind == Lesson::kLibrary) habits.libraries.insert(text);
  const bool may_be_cached =
      lesson.kind == Lesson::kCompiles && !text.empty() && habits.digests.size() < kMaxCompiled;
  if (lesson.kind == Lesson::kDigest || may_be_cached)
    habits.digests.try_emplace(text, lesson.note);
}

// Empty where the trace does not say who the process is.
std::string Learner::ProfileKey(const Workload& workload) const {
  if (!image_.empty()) return "image";
  if (!workload.image.empty()) return Cat("image ", SplitImageName(workload.image).repository);
  return workload.exe.empty() ? "" : Cat("program ", workload.exe);
}

Habits& Learner::HabitsOf(const Workload& workload) {
  Habits& habits = habits_[ProfileKey(workload)];
  habits.image = SplitImageName(workload.image).repository;
  return habits;
}

absl::StatusOr<std::string> Learner::Write() const {
  std::map<std::string, Habits> all = habits_;
  std::erase_if(all, [](const auto& entry) {
    const Habits& habits = entry.second;
    return habits.executables.empty() && habits.contexts_in_process == 0 && !habits.modules_seen;
  });
  if (all.empty() && listed_digests_.empty()) {
    return Error("there is nothing to learn: no process made a context or loaded GPU code");
  }
  if (all.empty()) all[image_.empty() ? "" : "image"];

  std::string out = Cat("# Written by nvtap learn. Read it before you rely on it.\n",
                        "version: ", kPolicyVersion, "\n");
  std::set<std::string> names;
  for (auto& [key, habits] : all) {
    habits.digests.insert(listed_digests_.begin(), listed_digests_.end());
    habits.modules_seen |= !listed_digests_.empty();
    const Lines profile(out, key.empty() ? 2 : 4);
    if (key.empty()) {
      out += "\ndefaults:\n";
    } else {
      out += names.empty() ? "\nprofiles:\n" : "\n";
      if (!image_.empty()) habits.image = image_;
      out += Cat("  - name: ", Quoted(NameOf(habits, names)), "\n");
      const Lines match = profile.Nested("match");
      if (!image_.empty()) {
        match.Add("image: ", Quoted(image_));
      } else if (!habits.image.empty()) {
        const std::string repository = LiteralPattern(habits.image);
        match.Add("image: [", Quoted(repository), ", ", Quoted(repository + "[:@]*"), "]");
      } else {
        match.AddPatterns("executable", habits.executables);
        // Or the profile would claim all that the interpreter runs.
        if (habits.always_scripted) match.AddPatterns("script", habits.scripts);
      }
      profile.AddPatterns("executables", habits.executables);
      profile.AddPatterns("scripts", habits.scripts);
    }
    WriteRules(profile, habits);
    WriteModules(profile, habits);
  }
  return out;
}

}  // namespace nvtap::detect
