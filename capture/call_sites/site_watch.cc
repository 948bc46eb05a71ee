#include "capture/call_sites/site_watch.h"

#include <thread>

#include "base/bounded_map.h"
#include "bpf/loader/site_probes.h"
#include "capture/call_sites/site_lookups.h"
#include "capture/call_sites/site_report.h"
#include "capture/confined_parser.h"

namespace nvtap {
namespace {

using Clock = SiteLookups::Clock;

constexpr size_t kMaxWatchThreads = 16;
constexpr size_t kMaxWaitingPerCgroup = 4096;
constexpr size_t kMaxSandboxes = 64;
constexpr uint32_t kSandboxTimeoutSeconds = 2;
// A process meets its sites in a burst, so its sandbox is kept for a while.
constexpr uint64_t kKeepIdleSandboxNs = 1'000'000'000;

class SiteWatch : public Extension {
 public:
  void Configure(tracer_bpf& programs) override { EnableCallSites(programs); }

  absl::Status Start(const ExtensionContext& context) override {
    records_ = &context.records;
    return absl::OkStatus();
  }

  void Take(const EventHead& head, Bytes bytes) override {
    if (head.kind != kEventSite || bytes.size() < sizeof(SiteEvent)) return;
    Site site{Load<SiteEvent>(bytes.data())};
    site.reading = Read(site.event);
    records_->InOrder([this, site](bool is_last) {
      if (WriteFinal(site, site.event.head.time_ns, Clock::now())) return true;
      if (!is_last) return false;
      Write(site, site.event.head.time_ns, nullptr, false);
      unfinished_.push_back(site);
      return true;
    });
  }

  void Tick(uint64_t now_ns) override {
    FinishSites(now_ns, Clock::now());
    sandboxes_.EraseIf([&](uint64_t, const CgroupSandbox& sandbox) {
      return sandbox.used_ns + kKeepIdleSandboxNs < now_ns;
    });
  }

  void Finish(uint64_t now_ns) override {
    const Clock::time_point deadline = Clock::now() + SiteLookups::kReadTimeout;
    records_->ReleaseAll();
    while (!unfinished_.empty() && Clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      FinishSites(now_ns, Clock::now());
    }
    FinishSites(now_ns, Clock::time_point::max());
  }

 private:
  struct CgroupSandbox {
    std::shared_ptr<ConfinedParser> parser;
    uint64_t used_ns = 0;
  };
  struct Reading {
    SiteReport report;
    std::optional<SiteLookups::Lookup> file;
  };
  struct Site {
    SiteEvent event;
    std::shared_future<Reading> reading;
  };

  // The worker asks for the file itself, since the process may be about to take it away.
  std::future<Reading> Read(const SiteEvent& event) {
    CgroupSandbox& sandbox = sandboxes_[event.task.cgroup_id];
    if (sandbox.parser == nullptr) {
      sandbox.parser = std::make_shared<ConfinedParser>(
          Sandbox::Options{ConfinedParser::kCpuSeconds, kSandboxTimeoutSeconds});
    }
    sandbox.used_ns = event.head.time_ns;
    return pool_.Submit(event.task.cgroup_id, [event, parser = sandbox.parser, files = files_] {
      Reading reading{SiteReport(event, parser->ReadCode(event))};
      if (reading.report.wants_file())
        reading.file = files->Ask(event.task, reading.report.place());
      return reading;
    });
  }

  void FinishSites(uint64_t now_ns, Clock::time_point now) {
    std::erase_if(unfinished_, [&](const Site& site) { return WriteFinal(site, now_ns, now); });
  }

  // Returns false, and writes nothing, if more is still to be learnt.
  bool WriteFinal(const Site& site, uint64_t time_ns, Clock::time_point now) {
    std::optional<SiteLookups::Result> file;
    if (!IsReady(site.reading)) {
      if (site.reading.valid() && now != Clock::time_point::max()) return false;
    } else if (const auto& lookup = site.reading.get().file) {
      file = lookup->Answer(now);
      if (!file) return false;
    }
    Write(site, time_ns, file ? &*file : nullptr, true);
    return true;
  }

  void Write(const Site& site, uint64_t time_ns, const SiteLookups::Result* file, bool is_final) {
    const SiteReport report = IsReady(site.reading)
                                  ? site.reading.get().report
                                  : SiteReport(site.event, Error("the code was not read in time"));
    records_->WriteFact(report.ToFact(file, is_final), time_ns, site.event.task,
                        site.event.head.tid);
  }

  EventRecords* records_ = nullptr;
  std::vector<Site> unfinished_;  // Each has had a fact that is not final.
  BoundedMap<uint64_t, CgroupSandbox> sandboxes_{kMaxSandboxes};
  const std::shared_ptr<SiteLookups> files_ = std::make_shared<SiteLookups>(
      [](uint32_t pid, const CodePlace& place) { return ReadSiteFile(pid, place); });
  WorkerPool pool_{kMaxWatchThreads, kMaxWaitingPerCgroup};
};

}  // namespace

std::unique_ptr<Extension> MakeSiteWatch() { return std::make_unique<SiteWatch>(); }

}  // namespace nvtap
