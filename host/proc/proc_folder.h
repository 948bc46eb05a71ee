#ifndef NVTAP_HOST_PROC_PROC_FOLDER_H_
#define NVTAP_HOST_PROC_PROC_FOLDER_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "host/proc/root_folder.h"

namespace nvtap {

// A process can outlive its first thread, and its own id then leads to no memory, files, root or
// namespaces. These give the id of a thread that has them, or else `pid`.
uint32_t LivingThread(const RootFolder& host, uint32_t pid);
uint32_t LivingThread(uint32_t pid);

// "/proc/ID", for that thread.
std::string ProcFolder(const RootFolder& host, uint32_t pid);
std::string ProcFolder(uint32_t pid);

// The text of its `maps`, which is empty once it has ended.
std::string ReadMaps(uint32_t pid);

// The regular file at `path` that `is_it` accepts, or an invalid descriptor. It looks in the
// process's root, and then in nvtap's own, since the process may have ended. It may block.
UniqueFd OpenAsSeenBy(uint32_t pid, const std::string& path, absl::FunctionRef<bool(int)> is_it);

}  // namespace nvtap

#endif  // NVTAP_HOST_PROC_PROC_FOLDER_H_
