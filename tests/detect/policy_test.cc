#include "detect/policy/inactive_rules.h"
#include "tests/decoder/typed_calls.h"
#include "tests/detect/scene.h"
#include "tests/support/files.h"

namespace nvtap::detect {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

std::string ErrorOf(std::string_view text) {
  return Message(ParsePolicy(text, "p.yaml", typed::BuiltInCatalog()).status());
}

TEST(PolicyTest, VersionOneKeepsItsMeaning) {
  const auto policy = PolicyOf(Contents(SourcePath("tests/detect/policy-version-1.yaml")));
  EXPECT_EQ(policy->fold_ns, 300'000'000'000U);
  EXPECT_THAT(policy->denied_digests, ElementsAre(Digest('d')));
  EXPECT_THAT(policy->denied_kernels, ElementsAre("*_search"));
  ASSERT_EQ(policy->profiles.size(), 1U);
  const Profile& profile = policy->profiles[0];
  EXPECT_THAT(profile.match.namespaces, ElementsAre("ml", "research"));
  EXPECT_TRUE(profile.serves_others);
  EXPECT_THAT(profile.modules->classes, ElementsAre("jit", "shipped", "other"));
  EXPECT_EQ(profile[Rule::kMultipleContexts].thresholds.per_process, 3);
  EXPECT_EQ(profile[Rule::kMultipleContexts].thresholds.per_container, 8);
  EXPECT_EQ(profile[Rule::kLateContext].thresholds.after_ns, 5'400'000'000'000);
  EXPECT_EQ(profile[Rule::kMemorySweep].thresholds.min_size, 16'777'216);
  EXPECT_EQ(profile[Rule::kBulkReadback].thresholds.bytes, 8'589'934'592);
  EXPECT_EQ(profile[Rule::kUnexpectedProcess].severity, Severity::kCritical);
  EXPECT_FALSE(profile[Rule::kUnverifiedModule].enabled);
  EXPECT_FALSE(profile[Rule::kBlindSpot].enabled);
  EXPECT_EQ(std::ranges::distance(profile.exceptions), 2);
  ASSERT_EQ(policy->custom_rules.size(), 1U);
  const CustomRule& rule = policy->custom_rules[0];
  EXPECT_EQ(std::tie(rule.count, rule.window_ns, rule.per_process, rule.severity),
            std::tuple(10U, 30'000'000'000U, true, Severity::kWarning));
}

TEST(PolicyTest, ReadsFilesAsPeopleSaveThem) {
  for (const std::string_view text :
       {"fold: 2s", "\uFEFFfold: 2s\r\nprofiles:\r\n", "---\nfold: '2s'  # x\n---\n",
        R"({"fold": "2s"})", "<<: {fold: 9s}\nfold: 2s\n", "# x\rversion: 1\rfold: 2s\r",
        "deny:\n\u00a0\u00a0kernels: x\nfold:\u00a02s\u00a0"}) {
    EXPECT_EQ(PolicyOf(text)->fold_ns, 2'000'000'000U) << text;
  }
  EXPECT_EQ(ErrorOf("# Nothing yet.\n"), "");
  EXPECT_THAT(ErrorOf("defaults:\n  rules:\n    gpu-fault:\n\tseverity: notice\n"),
              HasSubstr("not tabs"));
  EXPECT_THAT(ErrorOf("```yaml\nfold: 2s\n```\n"), HasSubstr("Markdown fence"));
}

TEST(PolicyTest, ErrorsNameFileLineAndKey) {
  const std::pair<const char*, const char*> cases[] = {
      {"\nprofils: []", "2: profils: unknown key; did you mean profiles?"},
      {"defaults:\n  rules:\n    late-contxt: off",
       "3: defaults.rules.late-contxt: unknown rule; did you mean late-context?"},
      {"defaults:\n  rules:\n    late-context:\n      count: 3",
       "4: defaults.rules.late-context.count: unknown key; the choices are enabled, severity, "
       "action, target, after"},
      {"profiles:\n- name: a\n  match: {imag: x}",
       "3: profiles[0].match.imag: unknown key; did you mean image?"},
      {"profiles:\n- name: a", "2: profiles[0]: a profile needs \"match\""},
      {"profiles:\n- {name: a, match: {pod: []}}", "2: profiles[0].match.pod: the list is empty"},
      {"version: 1\r\rfld: 1s", "3: fld: unknown key"},
      {"fold: 10", "1: fold: expected a time such as"},
      {"fold:", "1: fold: the value is missing"},
      {"fold: 1s\nfold: 2s", "2: fold: this key is already on line 1"},
      {"deny:\n  sha256:\n  - abc", "3: deny.sha256[0]: expected a SHA-256 digest"},
      {"defaults: {rules: {bulk-readback: {bytes: 99999999999TiB}}}",
       "1: defaults.rules.bulk-readback.bytes: expected a size"},
      {"defaults: {rules: {gpu-fault: {severity: warn1ng}}}",
       "1: defaults.rules.gpu-fault.severity: unknown value \"warn1ng\"; did you mean warning?"},
      {"defaults: {exceptions: [{rule: gpu-falt}]}",
       "1: defaults.exceptions[0]: unknown rule \"gpu-falt\"; did you mean gpu-fault?"},
      {"custom_rules:\n- name: a\n  filter: stauts == 0", "3: custom_rules[0].filter: column 1"},
      {"custom_rules:\n- {name: a, filter: failed and op == memory.free}",
       "2: custom_rules[0].filter: only calls have \"failed\""},
      {"new_key: 1\nversion: 2", "2: version: this nvtap reads policies up to version 1"},
      {"fold: 1s\n---\nfold: 2s", "2: a second YAML document"},
      {"a: b\n c: d", "2: this is not valid YAML"},
      {"deny: {kernels: [“*”]}", "1: deny.kernels[0]: YAML takes typographic quotes"},
      {"defaults:\n  executables: ‘/bin/a’", "2: defaults.executables: YAML takes typographic"},
      {"deny:\n  kernels: a*, b*", "2: deny.kernels: this is read as one pattern; write several"},
      {"deny:\n  kernels: 'a*, b*'", "2: deny.kernels: this is read as one pattern"},
      {"deny:\n  kernels:\n  - a*,b*", "3: deny.kernels[0]: this is read as one pattern"},
      {"deny:\n  kernels:\n    a*\n    b*", "2: deny.kernels: this is read as one pattern"},
      {"deny:\n  kernels: |\n    a*\n    b*", "2: deny.kernels: this pattern holds a line break"},
      {"deny:\n  kernels:\n    -a*", "2: deny.kernels: put a space after"},
      {"deny: {kernels: [a\u200b*]}", "1: deny.kernels[0]: this pattern holds a character"},
      {"defaults:\n  scripts: /a.py /b.py", "2: defaults.scripts: this is read as one pattern"},
      {"just words", "1: expected keys with values"},
      {"&a {<<: [*a, *a]}", "1: there are too many keys"},
  };
  for (const auto& [text, error] : cases)
    EXPECT_THAT(ErrorOf(text), StartsWith(Cat("p.yaml:", error)));
}

TEST(PolicyTest, PathsMayHoldBlanksAndCommas) {
  EXPECT_THAT(*PolicyOf("defaults:\n  scripts:\n  - /my job.py\n  - '/a, b.py'\n  - /it’s")
                   ->defaults.scripts,
              ElementsAre("/my job.py", "/a, b.py", "/it’s"));
}

TEST(PolicyTest, ProfilesShareTheListsThatTheyInheritOrName) {
  const auto policy = PolicyOf(Cat("defaults: {modules: {sha256: ", Digest('a'), R"(}, scripts: x,
  exceptions: [{rule: gpu-fault}]}
profiles:
- {name: a, match: {pod: a}, exceptions: [{rule: late-context}]}
- {name: b, match: {pod: b}, modules: {sha256: &other [)",
                                   Digest('b'), R"(]}}
- {name: c, match: {pod: c}, modules: {sha256: *other}}
)"));
  const auto digests = [](const Profile& profile) { return &*profile.modules.value().digests; };
  const std::vector<Profile>& profiles = policy->profiles;
  EXPECT_EQ(digests(profiles[0]), digests(policy->defaults));
  EXPECT_EQ(digests(profiles[1]), digests(profiles[2]));
  EXPECT_THAT(*digests(profiles[2]), ElementsAre(Digest('b')));
  EXPECT_EQ(&*profiles[0].scripts, &*policy->defaults.scripts);
  EXPECT_EQ(&*profiles[0].exceptions.begin(), &*policy->defaults.exceptions.begin());
  EXPECT_THAT((*++profiles[0].exceptions.begin()).rules, ElementsAre("late-context"));
}

TEST(PolicyTest, AliasesCannotMultiplyALongText) {
  std::string text = Cat("deny: {kernels: [&a ", std::string(100'000, 'a'));
  for (int i = 0; i < 10'000; ++i) text += ", *a";
  EXPECT_THAT(ErrorOf(text + "]}"), HasSubstr("too large"));
}

TEST(PolicyTest, AReloadRefusesAnEmptyFile) {
  const ScratchDir dir;
  const auto error = [&](std::string_view text) {
    return Message(ReloadPolicy(dir.Write("p.yaml", text), typed::BuiltInCatalog()).status());
  };
  for (const char* text : {"", "\n", "---\n# The policy of\n"})
    EXPECT_THAT(error(text), HasSubstr("is empty"));
  EXPECT_EQ(error("version: 1"), "");
}

TEST(PolicyTest, AnyCutOfAPolicyIsReadOrRefused) {
  std::string text = Contents(SourcePath("tests/detect/policy-version-1.yaml"));
  text.resize(text.find("custom_rules"));
  for (size_t size = 0; size < text.size(); size += 7) {
    for (const std::string& part : {text.substr(0, size), text.substr(size)}) {
      EXPECT_THAT(ErrorOf(part), testing::AnyOf("", StartsWith("p.yaml:"))) << part;
    }
  }
  EXPECT_NE(ErrorOf(",fold: 1s"), "");
  EXPECT_NE(ErrorOf(std::string(10'000, '[')), "");
}

TEST(PolicyTest, SaysWhichRulesCannotFire) {
  const auto lines = [](std::string_view policy, uint32_t inputs) {
    return ExplainInactiveRules(*PolicyOf(policy), inputs);
  };
  const auto no_baseline = Contains(HasSubstr("baseline (see nvtap learn): unknown-module"));
  EXPECT_THAT(lines("", UINT32_MAX), no_baseline);
  EXPECT_THAT(lines("defaults: {modules: {}}", UINT32_MAX), Not(no_baseline));
  EXPECT_THAT(lines("", ~kNeedsCallSites),
              Contains("inactive for lack of call sites: direct-driver-client"));
  EXPECT_THAT(lines("defaults: {rules: {gpu-fault: off}}", UINT32_MAX),
              Contains("turned off by the policy's defaults: gpu-fault"));

  const std::string_view custom = R"(custom_rules:
  - {name: copies, filter: "op in (memory.copy, kernel.launch) and pid > 1"}
  - {name: either, filter: "op == memory.copy or op == memory.alloc"}
  - {name: pins, filter: "op == cuda.call and function == cuMemHostRegister"})";
  EXPECT_THAT(lines(custom, ~kNeedsQueues),
              Contains(HasSubstr("--queues): copies, mining-pattern")));
  EXPECT_THAT(lines(custom, ~kNeedsCudaCalls),
              Contains("inactive for lack of CUDA calls (see --api): pins"));
  EXPECT_THAT(lines(custom, UINT32_MAX), Not(Contains(HasSubstr("pins"))));
}

}  // namespace
}  // namespace nvtap::detect
