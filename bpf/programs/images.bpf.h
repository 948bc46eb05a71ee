#ifndef NVTAP_BPF_PROGRAMS_IMAGES_BPF_H_
#define NVTAP_BPF_PROGRAMS_IMAGES_BPF_H_

// Finds how long an image of GPU code is and where it comes from, and copies it if no file has it.

#include <linux/elf.h>

#include "bpf/programs/areas.bpf.h"
#include "bpf/programs/floods.bpf.h"
#include "bpf/programs/payload.bpf.h"
#include "bpf/programs/seen_files.bpf.h"

const volatile __u32 probes_can_sleep = 0;

// A file changed since then may change again within one tick of the clock, keeping its ctime.
__s64 files_settled_before_s = 0;
__u64 last_image_id = 0;

struct {
  __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
  __uint(max_entries, kImageRings);
  __type(key, __u32);
  __array(values, struct Ring);
} image_rings SEC(".maps");

// Takes the text that is read only for its length.
struct {
  __uint(type, BPF_MAP_TYPE_ARRAY);
  __uint(max_entries, 1);
  __type(key, __u32);
  __type(value, char[kPageSize]);
} text_sink SEC(".maps");

enum { kSmallChunk = 4096, kLargeChunk = 65536, kMaxSpareCopy = 256 * 1024 };
// A probe that cannot sleep cannot be preempted either, so it keeps its CPU while it copies.
enum { kMaxSleeplessCopy = 4 << 20 };
enum { kWrapperMagic = 0x466243b1, kFatbinMagic = 0xba55ed50, kElfMagic = 0x464c457f };
// Such a wrapper also lists the fatbins from which nvlink made its own.
enum { kWrapperWithParts = 2 };
enum { kTileIrMagic = 0x6c69547f, kTileIrHeaderSize = 12, kMaxTileIrSections = 32 };
enum { kMaxSections = 1 << 20, kAreaAttempts = 4096, kAreaAttemptsPerWait = 256 };

// Not for a global function: new kernels take one that names the sleeping helper for sleeping.
static __always_inline bool ReadUser(void* to, __u32 size, __u64 from) {
  return (probes_can_sleep ? bpf_copy_from_user(to, size, (void*)from)
                           : bpf_probe_read_user(to, size, (void*)from)) == 0;
}

struct Measure {
  struct ImageEvent* image;
  __u64 at;
};

static __always_inline void Reach(struct ImageEvent* image, __u64 offset, __u64 size) {
  const __u64 end = offset + size < offset ? ~0ULL : offset + size;
  if (size != 0 && end > image->size) image->size = end;
}

LOOP_STEP(MeasureSection, struct Measure* measure) {
  enum { kSectionShared = 0x7000000a, kSectionGlobal = 0x70000007 };
  Elf64_Shdr section;
  if (!ReadUser(&section, sizeof section, measure->at + (__u32)index * sizeof section)) {
    measure->image->outcome = kImageUnreadable;
    return 1;
  }
  const __u32 type = section.sh_type;
  if (type != SHT_NULL && type != SHT_NOBITS && type != kSectionShared && type != kSectionGlobal) {
    Reach(measure->image, section.sh_offset, section.sh_size);
  }
  return 0;
}

static __noinline void MeasureElf(struct ImageEvent* image) {
  Elf64_Ehdr header;
  if (!ReadUser(&header, sizeof header, image->address)) {
    image->outcome = kImageUnreadable;
    return;
  }
  struct Measure measure = {image, image->address + header.e_shoff};
  __u64 count = header.e_shnum;
  if (count == 0 && header.e_shoff != 0 &&
      !ReadUser(&count, sizeof count, measure.at + offsetof(Elf64_Shdr, sh_size))) {
    image->outcome = kImageUnreadable;
  } else if (header.e_ident[EI_CLASS] != ELFCLASS64 || count > kMaxSections ||
             (count != 0 && header.e_shentsize != sizeof(Elf64_Shdr))) {
    image->outcome = kImageUnknownFormat;
  } else {
    image->size = sizeof header;
    Reach(image, header.e_phoff, (__u64)header.e_phnum * header.e_phentsize);
    Reach(image, header.e_shoff, count * sizeof(Elf64_Shdr));
    LOOP(count, MeasureSection, &measure);
  }
}

// A page at a time, so that none beyond the NUL is touched.
LOOP_STEP(MeasureTextPage, struct Measure* measure) {
  const __u32 zero = 0;
  char* sink = bpf_map_lookup_elem(&text_sink, &zero);
  struct ImageEvent* image = measure->image;
  const __u64 at = image->address + image->size;
  const __u64 room = kPageSize - (at & (kPageSize - 1));
  char last = 0;
  const long size = sink && ReadUser(&last, 1, at + room - 1)
                        ? ReadUserText(sink, AtMost(room, kPageSize), at)
                        : 0;
  if (size <= 0) {
    image->outcome = kImageUnreadable;
    return 1;
  }
  const bool ends = size < room || last == 0;
  image->size += ends ? size - 1 : size;
  if (ends) image->outcome = kImageCopied;
  return ends;
}

// Gives a number of seven bits to the byte, and its length in the top byte; or 0. It reads no more
// than that, since the image may end with its page.
static __noinline __u64 ReadVarint(__u64 address) {
  __u64 number = 0;
  for (__u64 size = 0; size < 5; ++size) {
    __u8 byte = 0;
    if (!ReadUser(&byte, 1, address + size)) return 0;
    number |= (__u64)(byte & 0x7f) << 7 * size;
    if (byte < 0x80) return number | (size + 1) << 56;
  }
  return 0;
}

// A section has an id, a length and perhaps an alignment. The id 0 ends the image.
LOOP_STEP(MeasureTileIrSection, struct Measure* measure) {
  enum { kIsAligned = 0x80 };
  struct ImageEvent* image = measure->image;
  __u8 id = 0;
  const bool read = ReadUser(&id, 1, image->address + image->size++);
  if (!read || id == 0) {
    image->outcome = read ? kImageCopied : kImageUnreadable;
    return 1;
  }
  const __u64 length = ReadVarint(image->address + image->size);
  image->size += length >> 56;
  const __u64 alignment = id & kIsAligned ? ReadVarint(image->address + image->size) : 1;
  const __u64 mask = (alignment << 8 >> 8) - 1;
  image->size = ((image->size + (alignment >> 56) + mask) & ~mask) + (length << 8 >> 8);
  return length == 0 || alignment << 8 == 0;
}

// Follows a wrapper. With a size that the caller stated, it leaves the rest alone.
static __noinline void MeasureImage(struct ImageEvent* image) {
  __u32 magic = 0;
  image->outcome = kImageUnreadable;
  if (!ReadUser(&magic, sizeof magic, image->address)) return;
  if (magic == kWrapperMagic) {
    __u32 version = 0;
    ReadUser(&version, sizeof version, image->address + 4);
    image->is_device_linked = version == kWrapperWithParts;
    image->size = 0;
    if (!ReadUser(&image->address, sizeof image->address, image->address + 8) ||
        !ReadUser(&magic, sizeof magic, image->address)) {
      return;
    }
  }
  const __u8 first = magic;
  if (image->size != 0) {
    image->outcome = kImageCopied;
  } else if (magic == kFatbinMagic) {
    __u64 header[2];
    if (!ReadUser(header, sizeof header, image->address)) return;
    Reach(image, header[1], header[0] >> 48);
    image->outcome = image->size != 0 ? kImageCopied : kImageUnknownFormat;
  } else if (magic == kElfMagic) {
    image->outcome = kImageCopied;
    MeasureElf(image);
  } else if (magic == kTileIrMagic) {
    struct Measure measure = {image};
    image->size = kTileIrHeaderSize;
    image->outcome = kImageUnknownFormat;
    LOOP(kMaxTileIrSections, MeasureTileIrSection, &measure);
  } else if (first >= '\t' && first <= '~') {
    struct Measure measure = {image};
    image->outcome = kImageTooLarge;
    LOOP(kMaxCopiedImage / kPageSize + 2, MeasureTextPage, &measure);
  } else {
    image->outcome = kImageUnknownFormat;
  }
}

struct Area {
  __u64 start, end, page, flags, file, private_pages;
};

static long ReadArea(struct task_struct* task, struct vm_area_struct* found, struct Area* area) {
  area->start = BPF_CORE_READ(found, vm_start);
  area->end = BPF_CORE_READ(found, vm_end);
  area->page = BPF_CORE_READ(found, vm_pgoff);
  area->flags = BPF_CORE_READ(found, vm_flags);
  area->file = (__u64)BPF_CORE_READ(found, vm_file);
  area->private_pages = (__u64)BPF_CORE_READ(found, anon_vma);
  return 0;
}

struct AreaSearch {
  __u64 address;
  struct Area area;
};

LOOP_STEP(TryArea, struct AreaSearch* search) {
  struct Area area = {};
  const long result = WITH_AREA(search->address, ReadArea, &area);
  search->area = area;
  if (result != kAreasBusy) return 1;
  // The helper cannot wait for the address space's lock, which a fork holds for long. A fault can,
  // though it overtakes a writer that is still waiting for a CPU.
  char byte;
  if (index % kAreaAttemptsPerWait == kAreaAttemptsPerWait - 1) ReadUser(&byte, 1, 0);
  return 0;
}

// `area.end` stays 0 if nothing is mapped there, or if the lock was never free.
static __always_inline void FindArea(struct AreaSearch* search) {
  LOOP(kAreaAttempts, TryArea, search);
}

static __noinline void FindOrigin(struct ImageEvent* image) {
  struct AreaSearch search = {image->address};
  FindArea(&search);
  const struct Area* area = &search.area;
  if (area->end == 0) return;
  image->origin = kOriginAnonymous;
  const struct FileState* state = &image->file.state;
  if (area->file == 0 || !ReadFileState(area->file, &image->file.state)) return;
  if (state->unlinked && !state->keeps_times) return;  // A memfd, or shared anonymous memory.
  ReadPath(area->file, &image->file);
  image->area_start = area->start;
  image->area_end = area->end;
  image->offset = area->page * page_size + (image->address - area->start);
  const bool is_files = area->private_pages == 0 && image->size <= area->end - image->address;
  image->origin = is_files ? kOriginFile : kOriginModifiedFile;
  image->file_is_settled = is_files && state->keeps_times && !state->unlinked &&
                           !state->has_writers &&
                           state->identity.changed_s < files_settled_before_s;
}

LOOP_STEP(TouchPage, struct Measure* measure) {
  char byte;
  return !ReadUser(&byte, 1, measure->at + (__u32)index * kPageSize);
}

static __always_inline __u8 SendChunk(void* ring, const struct ImageEvent* image, __u64 offset,
                                      __u64 size, const __u64 room) {
  struct ImageChunk* chunk = bpf_ringbuf_reserve(ring, sizeof *chunk + room, 0);
  if (!chunk) return kImageRingFull;
  const bool read =
      bpf_probe_read_user(chunk + 1, AtMost(size, room), (void*)(image->address + offset)) == 0;
  *chunk =
      (struct ImageChunk){image->id, offset, read ? size : 0, image->size, image->call.task.pid};
  bpf_ringbuf_submit(chunk, 0);
  return read ? kImageCopied : kImageUnreadable;
}

// All chunks of an image go through one ring, so that they stay in order.
static __always_inline __u32 ChooseImageRing(void) {
  const __u32 large = kLargeImageRing;
  return bpf_map_lookup_elem(&image_rings, &large) ? kLargeImageRing : kSmallImageRing;
}

// The last part of the ring is for the containers that have little in it.
__noinline int IsOverShareOfImages(__u32 slot, __u32 size) {
  return ChargeShare(bpf_map_lookup_elem(&image_rings, &slot), ~slot, size, kShedAllAt) ==
         kOverShare;
}

// An unfinished reservation holds up everyone's images. So the pages are faulted in before it is
// made, and the copy into it is one that fails rather than waits.
LOOP_STEP(CopyChunk, struct Measure* measure) {
  const __u32 slot = measure->at;
  void* ring = bpf_map_lookup_elem(&image_rings, &slot);
  struct ImageEvent* image = measure->image;
  const __u64 offset = (__u64)(__u32)index * kLargeChunk;
  const __u64 size = AtMost(image->size - offset, kLargeChunk);
  const __u64 start = image->address + offset;
  struct Measure pages = {image, start & ~(kPageSize - 1ULL)};
  LOOP((start + size - pages.at + kPageSize - 1) / kPageSize, TouchPage, &pages);
  const __u8 outcome = !ring || IsOverShareOfImages(slot, size) ? kImageRingFull
                       : size <= kSmallChunk ? SendChunk(ring, image, offset, size, kSmallChunk)
                                             : SendChunk(ring, image, offset, size, kLargeChunk);
  image->outcome = outcome;
  return outcome != kImageCopied;
}

// The file may be out of reach by the time it is opened, if a container ends at once.
static __always_inline bool WantsSpareCopy(const struct ImageEvent* image) {
  const __u32 slot = ChooseImageRing();
  void* ring = bpf_map_lookup_elem(&image_rings, &slot);
  return ring && image->size <= kMaxSpareCopy && LevelOf(ring) == 0;
}

// `size` is 0 if the caller states none.
static __always_inline void TakeImage(struct ImageEvent* image, __u64 address, __u64 size) {
  __builtin_memset(&image->id, 0, offsetof(struct ImageEvent, file.path) - sizeof image->call);
  image->id = __sync_fetch_and_add(&last_image_id, 1) + 1;
  image->address = address;
  image->size = size;
  MeasureImage(image);
  if (image->outcome != kImageCopied) image->size = 0;
  FindOrigin(image);
  if (image->file_is_settled && (image->size == 0 || !probes_can_sleep || !WantsSpareCopy(image))) {
    image->outcome = kImageLeftInFile;
  } else if (image->size > kMaxCopiedImage) {
    image->outcome = kImageTooLarge;
  } else if (!probes_can_sleep && image->size > kMaxSleeplessCopy) {
    image->outcome = kImageCannotSleep;
  } else {
    struct Measure copy = {image, ChooseImageRing()};
    LOOP((image->size + kLargeChunk - 1) / kLargeChunk, CopyChunk, &copy);
  }
  if (!probes_can_sleep && image->outcome == kImageUnreadable) image->outcome = kImageCannotSleep;
}

#endif  // NVTAP_BPF_PROGRAMS_IMAGES_BPF_H_
