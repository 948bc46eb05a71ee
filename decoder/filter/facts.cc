#include "decoder/filter/facts.h"

namespace nvtap::filter {

std::span<const std::string_view> FactTextFields() {
  static const std::vector<std::string_view> names = Split(
      "access archs by client code_sha256 digest direction fault file format function hook kernels "
      "library library_version meaning message module_version origin path place problem reason "
      "result_name rpc rpc_name sha256 switch_pci symbol via "
      "candidates kernel on");
  return names;
}

std::span<const std::string_view> FactNumberFields() {
  static const std::vector<std::string_view> names = Split(
      "bytes caused_by caused_by_sxid code duration_ns fatal ioctls kernel_count link load major "
      "minor result returned write "
      "block channel code_address grid other_channel pushes shared_bytes");
  return names;
}

std::span<const std::string_view> FactValuesOf(std::string_view field) {
  static const std::vector<std::string_view> kinds =
      Split("call_site clock container gpu health libcuda process sleep stack stopped");
  static const std::vector<std::string_view> operations = Split(
      "channel.loss channel.pushes channel.resume channel.stall channel.wait kernel.launch "
      "memory.copy "
      "cuda.call device.mknod device.open driver.error hook.exec hook.map hook.mknod hook.mount "
      "hook.chmod hook.chown hook.link hook.rename hook.symlink hook.unlink "
      "hook.open module.compile nvproxy.refused "
      "module.kernels module.link module.load module.unload uvm.attach uvm.cpu_fault uvm.detach "
      "uvm.fatal_fault "
      "uvm.gpu_fault uvm.migration uvm.remote_map uvm.replay uvm.thrashing uvm.throttle_end "
      "uvm.throttle_start uvm.unknown xid");
  static const std::vector<std::string_view> classes = Split(
      "shipped jit other application driver hardware memory nvidia file anonymous deleted memfd");
  if (field == "type") return kinds;
  if (field == "op") return operations;
  return field == "class" ? classes : std::span<const std::string_view>();
}

bool VisitFactField(const FactField& field, Visitor visitor) {
  switch (field.type) {
    case FactType::kUnknown:
      return false;
    case FactType::kSigned:
      return visitor({.number = static_cast<int64_t>(field.number)});
    case FactType::kText:
      return visitor({.text = field.text});
    case FactType::kTexts:
      for (std::string_view rest = field.text; !rest.empty();) {
        if (visitor({.text = TakeUntil(rest, '\0')})) return true;
      }
      return false;
    default:
      return visitor({.number = field.number, .is_flag = field.type == FactType::kBool});
  }
}

}  // namespace nvtap::filter
