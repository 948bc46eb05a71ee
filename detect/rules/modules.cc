// The GPU code that a process loads.

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "detect/rules/rule_input.h"

namespace nvtap::detect {
namespace {

using enum Severity;

// Proof-of-work algorithms that have no other use on a GPU.
constexpr std::string_view kMinerWords[] = {
    "autolykos", "cryptonight", "daggerhashimoto", "equihash",   "etchash",   "ethash",  "firopow",
    "fishhash",  "karlsenhash", "kawpow",          "kheavyhash", "neoscrypt", "nexapow", "progpow",
};
constexpr size_t kMaxKernelName = 1024;
constexpr size_t kShortDigest = 12;

// Most letters of a name begin none of them.
constexpr auto kBeginsMinerWord = [] {
  std::array<bool, 256> letters{};
  for (const std::string_view word : kMinerWords) {
    letters[word[0]] = letters[word[0] - 'a' + 'A'] = true;
  }
  return letters;
}();

// At the start of a word only: "getHash" and "SetHashTable" hold "ethash".
bool NamesMiner(std::string_view kernel) {
  for (size_t i = 0; i < kernel.size(); ++i) {
    if (!kBeginsMinerWord[static_cast<uint8_t>(kernel[i])]) continue;
    const bool starts_word = i == 0 || !absl::ascii_isalpha(kernel[i - 1]) ||
                             (absl::ascii_islower(kernel[i - 1]) && absl::ascii_isupper(kernel[i]));
    if (starts_word && std::ranges::any_of(kMinerWords, [&](std::string_view word) {
          return absl::ascii_tolower(kernel[i]) == word[0] &&
                 absl::StartsWithIgnoreCase(Absl(kernel.substr(i)), Absl(word));
        })) {
      return true;
    }
  }
  return false;
}

bool HasDigestIn(const Fact& fact, const Digests& digests) {
  return digests.contains(fact.Text("sha256")) || digests.contains(fact.Text("code_sha256"));
}

Finding Report(const RuleInput& c, const Fact& fact, Severity severity, std::string_view what) {
  const std::string file = BoundedText(fact, "file");
  const std::string_view digest = fact.Text("sha256").substr(0, 64);
  Finding finding{severity,
                  Cat(c.Who(), fact.kind() == "module.link" ? " linked" : " loaded", " GPU code",
                      digest.empty() ? "" : Cat(" ", Printable(digest.substr(0, kShortDigest))),
                      file.empty() ? "" : Cat(" from ", Printable(file)), " ", what, "."),
                  {},
                  std::string(digest)};
  finding.gpu = &c.process.only_gpu();
  CopyEvidence(
      finding.evidence, fact,
      {"sha256", "code_sha256", "class", "origin", "file", "function", "reason", "kernels"});
  return finding;
}

bool HasBaseline(const RuleInput& c) {
  return c.profile.modules && c.profile[Rule::kUnknownModule].enabled;
}

bool Denies(const RuleInput& c) {
  return (!c.policy.denied_digests.empty() || !c.policy.denied_kernels.empty()) &&
         c.profile[Rule::kDeniedModule].enabled;
}

bool IsFromAllowedFile(const ModuleBaseline& baseline, const Fact& fact) {
  return fact.Text("origin") != "modified-file" && MatchesAny(baseline.files, fact.Text("file"));
}

bool Allows(const ModuleBaseline& baseline, const Fact& fact) {
  return HasDigestIn(fact, baseline.digests) ||
         std::ranges::count(baseline.classes, fact.Text("class")) != 0 ||
         IsFromAllowedFile(baseline, fact);
}

}  // namespace

// A name on the deny list outweighs a miner's that comes before it.
void JudgeKernelNames(const RuleInput& c, const Fact& fact) {
  std::string_view found;
  bool listed = false;
  for (std::string_view rest = fact.Find("kernels").value_or(FactField()).text;
       !rest.empty() && !listed;) {
    const std::string_view kernel = TakeUntil(rest, '\0');
    listed = MatchesAny(c.policy.denied_kernels, kernel);
    if (listed || (found.empty() && NamesMiner(kernel))) found = kernel.substr(0, kMaxKernelName);
  }
  if (found.empty()) return;
  Finding finding = Report(c, fact, listed ? kCritical : kWarning,
                           Cat("with the kernel ", Printable(found), ", whose name is ",
                               listed ? "on the deny list" : "typical of miners"));
  finding.is_sign = !listed;
  finding.evidence.push_back({"kernel", std::string(found)});
  c.Raise(Rule::kDeniedModule, std::move(finding));
}

bool DependsOnModules(const RuleInput& c) { return HasBaseline(c) || Denies(c); }

void JudgeModule(const RuleInput& c, const Fact& fact) {
  // The program has only tried its cache.
  if (fact.Text("reason") == "no-file" && fact.Number("result").value_or(0) != 0) return;
  c.process.loaded_code = true;
  JudgeMatch(c);
  if (HasDigestIn(fact, c.policy.denied_digests)) {
    c.Raise(Rule::kDeniedModule, Report(c, fact, kCritical, "that is on the deny list"));
  } else {
    JudgeKernelNames(c, fact);
  }
  // What a program generates for the linker is judged as the linker's output. Code from a file must
  // not pass for compiled at run time by going the same way.
  if (fact.kind() == "module.link" && fact.Text("file").empty()) return;

  const std::optional<ModuleBaseline>& baseline = c.profile.modules;
  if (fact.Text("sha256").empty()) {
    // A baseline needs no digest of what it allows by its file, but a deny list does.
    const bool needs_digest = Denies(c) || (HasBaseline(c) && !IsFromAllowedFile(*baseline, fact));
    const bool suspect = needs_digest && fact.Number("result").value_or(0) == 0;
    c.Raise(Rule::kUnverifiedModule,
            Report(c, fact, suspect ? kWarning : kInformational, "that could not be hashed"));
  } else if (baseline && !Allows(*baseline, fact)) {
    c.Raise(Rule::kUnknownModule, Report(c, fact, kWarning, "that is not in its baseline"));
  }
}

}  // namespace nvtap::detect
