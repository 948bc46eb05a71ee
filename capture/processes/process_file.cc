#include "capture/processes/process_file.h"

#include "host/driver/cuda_libraries.h"
#include "host/proc/proc_folder.h"

namespace nvtap {

ProcessFile ProcessFile::Opened(const FileEvent& event) {
  return {event.task.pid, event.file.state, PathOf(event.file)};
}

ProcessFile ProcessFile::Mapped(const ImageEvent& event) {
  return {event.call.task.pid, event.file.state, PathOf(event.file), event.area_start,
          event.area_end};
}

bool ProcessFile::IsStill(int file, const Uprobes& uprobes) const {
  const std::optional<FileState> now =
      uprobes.Identify(file, area_end != 0 ? Uprobes::View::kMapped : Uprobes::View::kOpened);
  return now && now->identity == state.identity;
}

UniqueFd ProcessFile::Open(const Uprobes& uprobes) const {
  if (area_end != 0) {
    UniqueFd file = OpenMappedFile(pid, area_start, area_end);
    if (file.valid() && IsStill(file.get(), uprobes)) return file;
  }
  return OpenAsSeenBy(pid, path, [&](int file) { return IsStill(file, uprobes); });
}

UniqueFd ProcessFile::OpenEvenIfChanged(const Uprobes& uprobes) const {
  const auto inode_of = [](const FileIdentity& each) {
    return std::tie(each.device, each.inode, each.generation);
  };
  return OpenAsSeenBy(pid, path, [&](int file) {
    const std::optional<FileState> now = uprobes.Identify(file, Uprobes::View::kOpened);
    return now && inode_of(now->identity) == inode_of(state.identity);
  });
}

}  // namespace nvtap
