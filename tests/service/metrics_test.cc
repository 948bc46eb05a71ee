#include <fstream>
#include <set>

#include "absl/strings/str_replace.h"
#include "service/metrics/metric_text.h"
#include "tests/service/node.h"

namespace nvtap {
namespace {

using testing::HasSubstr;
using testing::Not;

const std::string kMonitoring = SourcePath("tools/deploy/monitoring/");

std::set<std::string> MetricsNamedIn(const std::string& text) {
  std::set<std::string> names;
  for (size_t at = 0; (at = text.find("nvtap_", at)) != text.npos;) {
    const size_t end = text.find_first_not_of("abcdefghijklmnopqrstuvwxyz_", at);
    names.insert(text.substr(at, end - at));
    at = end;
  }
  return names;
}

void ExpectPromtoolAccepts(const std::string& scrape) {
  const Outcome checked = RunCommand({"promtool", "check", "metrics"}, scrape);
  EXPECT_EQ(checked.status, 0) << checked << scrape;
}

class Prometheus {
 public:
  explicit Prometheus(const std::string& target)
      : child_({"prometheus", "--web.listen-address=127.0.0.1:0",
                "--storage.tsdb.path=" + dir_.Path("data"),
                "--config.file=" +
                    dir_.Write("config.yaml",
                               Cat("global: {scrape_interval: 1s, evaluation_interval: 1s}\n",
                                   "rule_files: [", kMonitoring, "rules.yaml]\n",
                                   "scrape_configs: [{job_name: nvtap, static_configs: ",
                                   "[{targets: ['", target, "']}]}]\n"))}) {
    EXPECT_TRUE(WaitUntil([this] { return Says(child_.err(), "Server is ready"); }));
    const std::string log = child_.err();
    const size_t start = log.find("address=", log.find("\"Listening on\"")) + 8;
    url_ = Cat("http://", log.substr(start, log.find('\n', start) - start), "/api/v1/query");
  }

  Json Query(const std::string& expression) const {
    return Json(Fetch(url_, {"--data-urlencode", "query=" + expression}).out);
  }
  std::string Value(const std::string& expression) const {
    return Query(expression)["data.result.0.value.1"];
  }

 private:
  ScratchDir dir_;
  Child child_;
  std::string url_;
};

TEST(Metrics, AgreeWithTheTraceAndEndWithTheirContainer) {
  const TestNode node(Cgroups::kV2, {"--gpus", "2", "--fail", "UVM_MIGRATE=NV_ERR_NO_MEMORY"});
  const ScratchDir dir;
  Watcher recorder(node, {"record", "-w", dir.Path("run.pcapng"), "--metrics", "0"});
  EXPECT_THAT(recorder.address(), testing::StartsWith("127.0.0.1:"));
  Job job(node, "train-0",
          {"context:1", "pinned:4M", "managed:8M", "meminfo", "wait:/tmp/go", "alloc:64M",
           "wait:/tmp/end", "prefetch:0"});
  job.Start();
  ASSERT_TRUE(job.Reaches("meminfo"));
  const auto bytes = [&](const char* kind, const char* gpu) {
    return Sample(recorder.Scrape(), "nvtap_memory_bytes",
                  {Cat("kind=\"", kind, "\""), Cat("gpu=\"", gpu, "\""), job.container().id()});
  };
  ASSERT_TRUE(WaitUntil([&] { return bytes("managed", "") == 8 * kMiB; })) << recorder.Scrape();
  const double before = bytes("video", "1").value_or(0);
  job.Go("go");
  EXPECT_TRUE(WaitUntil([&] { return bytes("video", "1") == before + 64 * kMiB; }));
  std::string scrape = recorder.Scrape();
  ExpectPromtoolAccepts(scrape);
  EXPECT_EQ(Sample(scrape, "nvtap_contexts",
                   {R"(container="main",pod="train-0",namespace="ml",gpu="1")"}),
            1);
  EXPECT_EQ(Sample(scrape, "nvtap_partial"), 0);
  EXPECT_EQ(Sample(scrape, "nvtap_gpu_info"), 2);
  EXPECT_EQ(Sample(scrape, "nvtap_healthy"), 1);
  EXPECT_EQ(Sample(scrape, "nvtap_lost_events_total", {"ring_full"}), 0);

  job.Go("end");
  job.Wait();
  // Its last values are scraped before it goes.
  EXPECT_TRUE(WaitUntil([&] {
    std::string next = recorder.Scrape();
    if (!Says(next, job.container().id())) return true;
    scrape = std::move(next);
    return false;
  }));
  ASSERT_EQ(recorder.Stop().status, 0);
  const Json summary(
      RunCommand(Nvtap({"read", dir.Path("run.pcapng"), "--summary", "--json"})).out);
  for (const char* name : {"nvtap_calls_total", "nvtap_call_duration_seconds_count",
                           "nvtap_request_duration_seconds_count"}) {
    EXPECT_EQ(Sample(scrape, name), summary.Number("calls")) << name;
  }
  EXPECT_GE(summary.Number("failed"), 1);
  EXPECT_EQ(Sample(scrape, "nvtap_call_failures_total"), summary.Number("failed"));
}

TEST(Metrics, CountWhatAFullRingLoses) {
  const TestNode node(Cgroups::kV2, {"--gpus", "2"});
  Watcher recorder(node, {"record", "-w", "/dev/null", "--metrics", "0", "--ring-size", "256KiB",
                          "--no-shedding"});
  StopProcess(recorder.pid());
  Job job(node, "train-0", {"context"});
  job.Start();
  job.Wait();
  kill(recorder.pid(), SIGCONT);
  EXPECT_TRUE(WaitUntil(
      [&] { return Sample(recorder.Scrape(), "nvtap_lost_events_total", {"ring_full"}) > 0; }));
}

// The body, and then the status.
std::string Ask(const Watcher& watcher, const char* path, const Command& options = {}) {
  return Fetch(Cat("http://", watcher.address(), path), Command{"-w", "%{http_code}"} + options)
      .out;
}

TEST(Metrics, TheServerServesNothingElseAndItsPortIsItsOwn) {
  const TestNode node;
  Watcher watcher(node, {"detect", "--metrics", "localhost:0"});
  EXPECT_EQ(Ask(watcher, "/healthz"), "ok\n200");
  EXPECT_THAT(Ask(watcher, "/"), testing::EndsWith("404"));
  EXPECT_THAT(Ask(watcher, "/etc/passwd"), testing::EndsWith("404"));
  EXPECT_EQ(Ask(watcher, "/metrics", {"-X", "PUT"}), "405");
  const Outcome second = RunCommand(
      node.Enter() + Nvtap({"detect", "--metrics", watcher.address()}) + ContainersOf(node));
  EXPECT_EQ(second.status, 2);
  EXPECT_THAT(second.err, HasSubstr("Address already in use"));
}

TEST(Metrics, ANodeWhoseProbesCannotStartIsUnhealthyButAlive) {
  const TestNode node;
  // The second is for the ring of images.
  const Command faulty = {"strace", "-Do", "/dev/null",
                          "--inject=epoll_create1:error=EMFILE:when=2"};
  Watcher watcher(node, {"detect", "--metrics", "0"}, WithoutLeakCheck() + faulty);
  EXPECT_TRUE(
      WaitUntil([&] { return Ask(watcher, "/healthz").ends_with("Too many open files\n503"); }));
  EXPECT_EQ(Ask(watcher, "/livez"), "ok\n200");
  EXPECT_EQ(Sample(watcher.Scrape(), "nvtap_healthy"), 0);
}

TEST(Metrics, ARealPrometheusScrapesThemAndAnswersTheDashboard) {
  const TestNode node(Cgroups::kV2, {"--gpus", "2"});
  const ScratchDir dir;
  const Command detect = {"detect",
                          "--metrics",
                          "0",
                          "--state",
                          dir.Path("state"),
                          "--xids",
                          dir.Write("kernel.log", "")};
  Watcher(node, detect).Stop();
  Watcher watcher(node, detect);
  const Prometheus prometheus(watcher.address());
  const std::string name = "a\"} 1\nnvtap_forged{b=\"\\\x1b[2J";
  Job job(node, name, {"context", "context", "alloc:64M", "wait:/tmp/end"});
  job.Start();
  ASSERT_TRUE(job.Reaches("alloc"));
  std::ofstream(dir.Path("kernel.log"), std::ios::app)
      << "[  12.5] NVRM: Xid (PCI:0000:01:00): 79, GPU has fallen off the bus.\n";

  ASSERT_TRUE(WaitUntil([&] {
    return prometheus.Value(R"(nvtap_contexts{namespace="ml",gpu="0"})") == "2" &&
           prometheus.Value(R"(ALERTS{alertname="NvtapXid",code="79"})") == "1" &&
           prometheus.Value(R"(ALERTS{rule="multiple-contexts",severity="warning"})") == "1" &&
           prometheus.Value("count(rate(nvtap_calls_total[1m]))") == "1";
  })) << watcher.Scrape();
  EXPECT_EQ(prometheus.Query("nvtap_calls_total")["data.result.0.metric.pod"],
            R"(a\"} 1\x0anvtap_forged{b=\"\\\x1b[2J)");
  EXPECT_EQ(prometheus.Value("nvtap_forged"), "absent");
  const std::string scrape = watcher.Scrape();
  ExpectPromtoolAccepts(scrape);

  const std::string dashboard = Contents(kMonitoring + "dashboard.json");
  const std::set<std::string> named =
      MetricsNamedIn(dashboard + Contents(kMonitoring + "rules.yaml"));
  EXPECT_GT(named.size(), 15);
  for (const std::string& metric : named) EXPECT_TRUE(Sample(scrape, metric)) << metric;
  const std::string manual = Contents(SourcePath("docs/node.md"));
  for (std::string_view line : Split(scrape, '\n')) {
    if (!line.starts_with("# TYPE ")) continue;
    EXPECT_THAT(manual, HasSubstr(Cat("`", Split(line)[2], "`")));
  }
  const Json panels(dashboard);
  size_t count = 0;
  for (std::string query; (query = panels[Cat("panels.", count, ".targets.0.expr")]) != "absent";
       ++count) {
    query = absl::StrReplaceAll(
        query, {{"$instance", ".*"}, {"$namespace", ".*"}, {"$__rate_interval", "1m"}});
    EXPECT_NE(prometheus.Value(query), "absent") << query << prometheus.Query(query);
  }
  EXPECT_GT(count, 15);

  job.Go("end");
  EXPECT_TRUE(WaitUntil([&] { return prometheus.Value("nvtap_calls_total") == "absent"; }));
  EXPECT_EQ(prometheus.Value("up"), "1");
}

TEST(Metrics, EachRuleFiresAndNearlyMisses) {
  for (const Command& words :
       {Command{"check", "rules", kMonitoring + "rules.yaml"},
        Command{"test", "rules", SourcePath("tests/service/rule_cases.yaml")}}) {
    const Outcome outcome = RunCommand(Command{"promtool"} + words);
    EXPECT_EQ(outcome.status, 0) << outcome << outcome.out;
  }
}

TEST(MetricText, AnyBytesInANameAndAnOldReportStayWellFormed) {
  NodeReport report;
  for (const char last : {'a', 'b'}) {
    ContainerReport& container = report.containers.emplace_back();
    container.names = {.id = std::string(300, '\xff') + last, .name = std::string("\0\r", 2)};
    container.durations.Add(25'000);
    container.durations.Add(25'001);
  }
  const std::string text = MetricText(report, false);
  ExpectPromtoolAccepts(text);
  EXPECT_THAT(text, Not(HasSubstr("\xff")));
  EXPECT_EQ(Sample(text, "nvtap_healthy"), 0);
  EXPECT_EQ(Sample(text, "nvtap_call_duration_seconds_bucket", {"~", R"(le="2.5)", "e-05"}), 1);
  EXPECT_EQ(Sample(text, "nvtap_call_duration_seconds_bucket", {"~", "+Inf"}), 2);
}

}  // namespace
}  // namespace nvtap
