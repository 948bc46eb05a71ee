#ifndef NVTAP_CAPTURE_PROCESSES_PROCESS_FILE_H_
#define NVTAP_CAPTURE_PROCESSES_PROCESS_FILE_H_

#include <linux/magic.h>

#include <string>

#include "bpf/loader/uprobes.h"

namespace nvtap {

// A file as a kernel program saw it in a process.
struct ProcessFile {
  static ProcessFile Opened(const FileEvent& event);
  static ProcessFile Mapped(const ImageEvent& event);

  // A server in user space may answer each reader differently, or never.
  bool MayBeRead() const { return state.identity.file_system != FUSE_SUPER_MAGIC; }
  // Opens that very file, unchanged, or gives an invalid descriptor. It may block.
  UniqueFd Open(const Uprobes& uprobes) const;
  // The same for one that may have been written since. It must not be known by a mapping.
  UniqueFd OpenEvenIfChanged(const Uprobes& uprobes) const;
  bool IsStill(int file, const Uprobes& uprobes) const;

  uint32_t pid = 0;
  FileState state{};
  std::string path;
  uint64_t area_start = 0;  // Both 0 unless it is known by a mapping.
  uint64_t area_end = 0;
};

inline std::string KeyOf(const FileIdentity& identity) {
  return std::string(AsText(BytesOf(identity)));
}

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_PROCESSES_PROCESS_FILE_H_
