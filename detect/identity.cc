#include "detect/identity.h"

namespace nvtap::detect {
namespace {

constexpr size_t kMaxText = 4096;
constexpr size_t kMaxListText = 32 * 1024;

}  // namespace

std::string BoundedText(const Fact& fact, std::string_view field) {
  return std::string(fact.Text(field).substr(0, kMaxText));
}

std::optional<std::vector<std::string>> BoundedTexts(const Fact& fact, std::string_view field) {
  const std::optional<FactField> list = fact.Find(field);
  // Part of a list would pass for all of it.
  if (!list || list->type != FactType::kTexts || list->text.size() > kMaxListText) {
    return std::nullopt;
  }
  const std::vector<std::string_view> texts = list->texts();
  return std::vector<std::string>(texts.begin(), texts.end());
}

ContainerIdentity ReadContainer(const Fact& fact) {
  ContainerIdentity container{
      .names = {ReadContainerFields(fact)},
      .gpus_source = BoundedText(fact, "gpus_source"),
      .gpus_requested = BoundedTexts(fact, "gpus_requested").value_or(std::vector<std::string>())};
  if (fact.Number("complete") != 0 && !fact.Find("cut")) {
    container.gpus = BoundedTexts(fact, "gpus");
    container.mig = BoundedTexts(fact, "mig");
  }
  return container;
}

ProcessIdentity ReadProcess(const Record& record, const Fact* fact) {
  const RecordHeader& header = record.header();
  return {.names = {fact != nullptr ? ReadProcessFields(*fact) : ProcessFields(), header.pid,
                    std::string(record.comm()), header.cgroup_id},
          .attributed = fact != nullptr,
          .container_id = fact != nullptr ? ReadContainerId(*fact) : ""};
}

std::string Describe(const AlertProcess& process) {
  std::string name = Printable(process.exe.empty() ? process.comm : process.exe);
  if (!process.script.empty()) name += Cat(" ", Printable(process.script));
  if (process.pid == 0) return name.empty() ? "A process" : name;
  return name.empty() ? Cat("Process ", process.pid) : Cat(name, " (pid ", process.pid, ")");
}

std::string DescribePlace(const ContainerIdentity* container) {
  if (container == nullptr) return "the host";
  const ContainerFields& names = container->names;
  if (!names.pod.empty()) return Printable(Cat("pod ", names.pod_namespace, "/", names.pod));
  if (!names.slurm_job.empty()) return Printable(Cat("Slurm job ", names.slurm_job));
  return Printable(Cat("container ", names.name.empty() ? names.short_id() : names.name));
}

std::string Describe(const Gpu& gpu) {
  if (!gpu.pci.empty()) return Cat("GPU ", Printable(gpu.pci));
  return gpu.uuid.empty() ? "a GPU" : Printable(gpu.uuid);
}

}  // namespace nvtap::detect
