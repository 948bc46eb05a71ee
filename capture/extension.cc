#include "capture/extension.h"

#include "capture/call_sites/site_watch.h"
#include "capture/clock_facts.h"
#include "capture/driver_events/uvm_watch.h"
#include "capture/driver_events/xid_watch.h"
#include "capture/modules/module_watch.h"
#include "capture/processes/attributor.h"
#include "capture/processes/holder_watch.h"
#include "capture/queues/queue_watch.h"
#include "capture/stacks/stack_watch.h"
#include "capture/toolkit/hook_watch.h"

namespace nvtap {

absl::StatusOr<Extensions> MakeExtensions(const CaptureOptions& options) {
  Extensions extensions;
  const auto host_hooks = std::make_shared<HostHooks>(kMaxHookRuns);
  const auto gpus = std::make_shared<std::vector<Gpu>>();
  ASSIGN_OR_RETURN(extensions.emplace_back(), MakeAttributor(options, host_hooks, gpus));
  extensions.push_back(MakeHookWatch(options, host_hooks));
  extensions.push_back(MakeHolderWatch());
  if (options.xids != "off") extensions.push_back(MakeXidWatch(options));
  const auto kernel_names = options.queues ? std::make_shared<KernelNames>() : nullptr;
  if (options.modules) {
    ASSIGN_OR_RETURN(extensions.emplace_back(), MakeModuleWatch(options, kernel_names));
  }
  if (options.queues) extensions.push_back(MakeQueueWatch(options, kernel_names, gpus));
  if (options.clock_facts) extensions.push_back(MakeClockFacts());
  if (options.uvm_events) {
    ASSIGN_OR_RETURN(extensions.emplace_back(), MakeUvmWatch(options));
  }
  if (options.call_sites) extensions.push_back(MakeSiteWatch());
  if (options.stacks) extensions.push_back(MakeStackWatch());
  return extensions;
}

std::string SourceNames(const CaptureOptions& options) {
  std::string names = "calls,attribution,hooks";
  if (options.call_sites) names += ",call-sites";
  if (options.stacks) names += ",stacks";
  if (options.xids != "off") names += ",xids";
  if (options.modules) names += ",modules";
  if (options.api || options.api_launches) names += ",api";
  if (options.api_launches) names += ",api-launches";
  if (options.queues) names += ",queues";
  return names;
}

}  // namespace nvtap
