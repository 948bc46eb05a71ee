#ifndef NVTAP_BPF_EVENTS_MODULE_EVENTS_H_
#define NVTAP_BPF_EVENTS_MODULE_EVENTS_H_

// What the probes on CUDA's libraries and their loader both see. This is C.

#include "bpf/events/shared.h"

enum {
  kEventCudaEntry = 16,  // A CudaEvent, a CopyEvent or an ImageEvent.
  kEventCudaReturn,      // The same.
  kEventCodeFile,        // A FileEvent: a GPU process has opened a file that may hold GPU code.
  kEventLibrary,         // A FileEvent: a process maps a library with a name of interest.
  kEventNewRoot,         // A FileEvent without a file: the first exec in a container.
  kEventCheckpoint,      // The same: CRIU may have seized the thread that `ret` names.
  kEventCompiledFile,    // A FileEvent: the first that a thread opens after starting a compiler.
  kEventJitCacheFile,    // A FileEvent: a GPU process has opened one named as in libcuda's cache.
};

// In the `ret` of a kEventCodeFile: it was not opened by the path that libcuda had been given.
enum { kOpenedOtherPath = 1 };

// What a function does with GPU code. Arguments count from 0.
enum {
  kProbeCall,
  kProbeLoadData,      // 0: receives the handle. 1: the image.
  kProbeLoadFile,      // 0: receives the handle.
  kProbeUnload,        // 0: the handle.
  kProbeLinkData,      // 2: the image. 3: its size.
  kProbeLinkFile,      //
  kProbeLinkComplete,  // 1: receives a pointer to the image.
  kProbeCompiled,      // 1: receives the image.
  kProbeVersion,       // 0: receives an int.
  // Copies whose name does not tell their direction.
  kProbeCopy,            // 0: the target. 1: the source. 2: the size.
  kProbeCopyBatch,       // The same as lists. 3: their length.
  kProbeCopy2D,          // 0: a CUDA_MEMCPY2D.
  kProbeCopy3D,          // 0: a CUDA_MEMCPY3D or a CUDA_MEMCPY3D_PEER.
  kProbeCopyOperation,   // 0: a CUDA_MEMCPY3D_BATCH_OP.
  kProbeCopyOperations,  // 1: a list of those. 0: its length.
};

// A probe's cookie has the function's index in its low 16 bits, and its set in the high 32.
enum {
  kCookieRoleShift = 16,
  kCookieAtReturn = 1 << 24,  // In a session: at the return as well.
  kCookieSwapped = 1 << 25,   // Arguments 0 and 1 are the other way round.
  kCookieSetShift = 32,
};

enum {
  kMaxCopiedImage = 120 << 20,
  kMaxStoredPath = 768,
};

// The small ring serves until the large one is made, which a node without CUDA never needs.
enum { kSmallImageRing, kLargeImageRing, kImageRings };
enum { kSmallImageRingSize = 4 << 20, kLargeImageRingSize = 128 << 20 };

// Equal for two files only if they are one, and it was not changed in between.
struct FileIdentity {
  __u64 inode;
  __u64 size;
  __s64 changed_s;
  __u32 changed_ns;
  __u32 device;
  __u32 generation;
  __u32 file_system;  // Its magic number.
};

struct FileState {
  struct FileIdentity identity;
  __u8 unlinked;
  __u8 has_writers;
  __u8 keeps_times;  // The file system is local, and every write changes the ctime.
};

// For nvtap_identify. On overlayfs a mapping leads to the layer's file, and a descriptor does not.
struct IdentifyRequest {
  __u64 address;  // 0: use `fd`.
  __u64 fd;
  struct FileState state;
};

struct SeenFile {
  struct FileState state;
  __u32 path_is_whole;
  __u32 path_size;
  char path[kMaxStoredPath + 256];  // The names from the file up to the root, each with a NUL.
};

struct FileEvent {
  struct EventHead head;
  struct EventTask task;
  struct SeenFile file;
};

struct CudaEvent {
  struct EventHead head;
  struct EventTask task;
  __u64 values[5];  // At entry the arguments; at return, first, a handle or a version.
  __u64 stack_pointer;
  __u64 process_start_ns;
  __u32 function;
  __u32 ioctls;  // A running count of the thread's.
};

enum { kCopyToGpu = 1, kCopyFromGpu = 2, kCopyDirections = 4 };

struct CopyEvent {
  struct CudaEvent call;
  __u64 bytes[kCopyDirections];
};

enum { kOriginUnknown, kOriginAnonymous, kOriginFile, kOriginModifiedFile };
enum {
  kImageCopied,
  kImageLeftInFile,
  kImageUnreadable,
  kImageUnknownFormat,
  kImageTooLarge,
  kImageRingFull,
  kImageCannotSleep,
};

struct ImageEvent {
  struct CudaEvent call;
  __u64 id;
  __u64 size;  // 0: unknown.
  __u64 area_start;
  __u64 area_end;
  __u64 address;
  __u64 offset;  // In the file.
  __u8 origin;
  __u8 outcome;
  __u8 file_is_settled;  // The file holds the image, and a change to it will show.
  __u8 is_device_linked;
  struct SeenFile file;
};

// In the image ring, before the bytes. Those of one image come in order.
struct ImageChunk {
  __u64 image;
  __u32 offset;
  __u32 size;  // What follows is longer; the rest means nothing.
  __u32 image_size;
  __u32 pid;
};

#endif  // NVTAP_BPF_EVENTS_MODULE_EVENTS_H_
