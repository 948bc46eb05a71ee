#include "tools/standin/device_fs.h"

#include <fuse_lowlevel.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <cstdlib>

#include "tools/standin/proc_files.h"

namespace nvtap::standin {
namespace {

// UVM is mapped at an offset equal to the address.
constexpr off_t kFileSize = off_t{1} << 48;
constexpr double kForever = 1e9;

// An inode number is: a serial number, kShownAsDevice, and major << 20 | minor.
constexpr int kMinorBits = 20;
constexpr uint64_t kShownAsDevice = uint64_t{1} << 32;
constexpr int kSerialShift = 33;

// The `information` of GPU N has this inode number plus N, which is no device's.
constexpr uint64_t kFirstInformation = FUSE_ROOT_ID + 1;

bool IsInformation(uint64_t inode) { return inode >= kFirstInformation && inode < 1 << kMinorBits; }

uint32_t DeviceNumber(Device device) {
  if (device.is_uvm()) return kStandInUvmMajor << kMinorBits | (device.node == Node::kUvm ? 0 : 1);
  return kFrontendMajor << kMinorBits | (device.node == Node::kGpu ? device.minor : kControlMinor);
}

struct stat Attributes(uint64_t inode) {
  struct stat attributes {};
  attributes.st_ino = inode;
  attributes.st_nlink = 1;
  if (inode == FUSE_ROOT_ID) {
    attributes.st_mode = S_IFDIR | 0111;
  } else if (IsInformation(inode)) {
    attributes.st_mode = S_IFREG | 0444;
  } else if ((inode & kShownAsDevice) != 0) {
    const auto number = static_cast<uint32_t>(inode);
    attributes.st_mode = S_IFCHR | 0666;
    attributes.st_rdev = makedev(number >> kMinorBits, number % (1 << kMinorBits));
  } else {
    attributes.st_mode = S_IFREG | 0666;
    attributes.st_size = kFileSize;
  }
  return attributes;
}

}  // namespace

struct DeviceFs::Handlers {
  static DeviceFs& Of(fuse_req_t request) {
    return *static_cast<DeviceFs*>(fuse_req_userdata(request));
  }

  static Device DeviceOf(const DeviceFs& fs, fuse_ino_t inode) {
    for (const Device device : fs.devices_) {
      if (DeviceNumber(device) == static_cast<uint32_t>(inode)) return device;
    }
    return {};
  }

  // `reply` runs on the FUSE thread.
  static DriverThread::Done Later(fuse_req_t request, DriverThread::Done reply) {
    DeviceFs& fs = Of(request);
    fs.unanswered_.insert(request);
    return [&fs, &replies = fs.replies_, request, reply = std::move(reply)](int result) {
      replies.Post([&fs, request, reply, result] {
        fs.unanswered_.erase(request);
        reply(result);
      });
    };
  }

  static void Init(void* /*fs*/, fuse_conn_info* connection) {
    connection->want &= ~(FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_SPLICE_READ);
  }

  // 0: there is no such file.
  static uint64_t InodeOf(DeviceFs& fs, std::string_view name, pid_t caller) {
    if (name.starts_with(kServedInformation)) {
      const std::optional<uint64_t> gpu = ParseNumber(name.substr(kServedInformation.size()));
      return gpu && *gpu < kControlMinor ? kFirstInformation + *gpu : 0;
    }
    const std::optional<Device> device = ParseDevice(name);
    if (!device || std::ranges::count(fs.devices_, *device) == 0) return 0;
    const bool opening = Caller(caller).IsInOpen();
    return ++fs.lookups_ << kSerialShift | (opening ? 0 : kShownAsDevice) | DeviceNumber(*device);
  }

  // libcuda opens only what stat shows as a character device, but only a regular file's ioctls
  // reach FUSE. Entries are not cached, so each open gets an inode, and pages, of its own.
  static void Lookup(fuse_req_t request, fuse_ino_t /*parent*/, const char* name) {
    DeviceFs& fs = Of(request);
    const uint64_t inode = InodeOf(fs, name, fuse_req_ctx(request)->pid);
    if (inode == 0) {
      fuse_reply_err(request, ENOENT);
      return;
    }
    const fuse_entry_param entry{.ino = inode, .attr = Attributes(inode), .attr_timeout = kForever};
    fuse_reply_entry(request, &entry);
  }

  static void Forget(fuse_req_t request, fuse_ino_t inode, uint64_t /*lookups*/) {
    Of(request).files_.erase(inode);
    fuse_reply_none(request);
  }

  static void GetAttributes(fuse_req_t request, fuse_ino_t inode, fuse_file_info* /*info*/) {
    const struct stat attributes = Attributes(inode);
    fuse_reply_attr(request, &attributes, kForever);
  }

  static void SetAttributes(fuse_req_t request, fuse_ino_t inode, struct stat* /*wanted*/,
                            int /*which*/, fuse_file_info* info) {
    GetAttributes(request, inode, info);
  }

  static void Open(fuse_req_t request, fuse_ino_t inode, fuse_file_info* /*info*/) {
    DeviceFs& fs = Of(request);
    if (IsInformation(inode)) {
      fuse_file_info info{};
      info.direct_io = 1;
      fuse_reply_open(request, &info);
      return;
    }
    const auto reply = [&fs, request, inode](int result) {
      if (result != 0) {
        // To FUSE, ENOSYS would mean that every open succeeds.
        fuse_reply_err(request, result == -ENOSYS ? EIO : -result);
        return;
      }
      fuse_file_info info{};
      info.keep_cache = 1;
      info.noflush = 1;
      if (fuse_reply_open(request, &info) == 0) ++fs.files_[inode].opens;
    };
    const uint64_t id = ++fs.calls_;
    fs.driver_.Open(id, DeviceOf(fs, inode), Later(request, reply));
    fuse_req_interrupt_func(request, Interrupt, reinterpret_cast<void*>(id));
  }

  static void Release(fuse_req_t request, fuse_ino_t inode, fuse_file_info* /*info*/) {
    DeviceFs& fs = Of(request);
    if (!IsInformation(inode) && --fs.files_[inode].opens == 0) fs.driver_.Release(inode);
    fuse_reply_err(request, 0);
  }

  // As in /proc, only a read from the start reaches the driver.
  static void ReadInformation(fuse_req_t request, uint32_t gpu, size_t size, off_t offset) {
    const auto reply = [=](int /*result*/) {
      const std::string text = GpuInformation(gpu);
      const std::string_view part = AsText(Slice(AsBytes(text), offset, size));
      fuse_reply_buf(request, part.data(), part.size());
    };
    if (offset != 0) return reply(0);
    Of(request).driver_.ReadInformation(Later(request, reply));
  }

  static void Read(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset,
                   fuse_file_info* /*info*/) {
    if (IsInformation(inode))
      return ReadInformation(request, inode - kFirstInformation, size, offset);
    const UniqueFd& pages = Of(request).files_[inode].pages;
    std::vector<char> data(size);
    if (pages.valid() && pread(pages.get(), data.data(), size, offset) < 0) {
      fuse_reply_err(request, errno);
      return;
    }
    fuse_reply_buf(request, data.data(), size);
  }

  static void Write(fuse_req_t request, fuse_ino_t inode, const char* data, size_t size,
                    off_t offset, fuse_file_info* /*info*/) {
    UniqueFd& pages = Of(request).files_[inode].pages;
    if (!pages.valid()) pages.Reset(memfd_create("nvtap-standin", MFD_CLOEXEC));
    const ssize_t written = pages.valid() ? pwrite(pages.get(), data, size, offset) : -1;
    if (written < 0) {
      fuse_reply_err(request, errno);
      return;
    }
    fuse_reply_write(request, written);
  }

  // FUSE's own copy of the argument is no use: UVM's numbers carry no size, and escapes hold
  // pointers. The driver thread reads and writes the caller's memory itself.
  static void Ioctl(fuse_req_t request, fuse_ino_t inode, unsigned number, void* argument,
                    fuse_file_info* /*info*/, unsigned /*flags*/, const void* /*copy*/,
                    size_t /*in_size*/, size_t /*out_size*/) {
    DeviceFs& fs = Of(request);
    const RawIoctl raw{Caller(fuse_req_ctx(request)->pid), inode, DeviceOf(fs, inode), number,
                       reinterpret_cast<uint64_t>(argument)};
    const uint64_t id = ++fs.calls_;
    fs.driver_.Call(id, raw, Later(request, [request](int result) {
                      fuse_reply_ioctl(request, result, nullptr, 0);
                    }));
    // Even SIGKILL cannot end a call that the stand-in has taken; it arrives as this.
    fuse_req_interrupt_func(request, Interrupt, reinterpret_cast<void*>(id));
  }

  static void Interrupt(fuse_req_t request, void* id) {
    Of(request).driver_.Interrupt(reinterpret_cast<uint64_t>(id));
  }

  // No event ever comes. Without this handler every poll would succeed, and libcuda would spin.
  static void Poll(fuse_req_t request, fuse_ino_t /*inode*/, fuse_file_info* /*info*/,
                   fuse_pollhandle* handle) {
    if (handle != nullptr) fuse_pollhandle_destroy(handle);
    fuse_reply_poll(request, 0);
  }
};

DeviceFs::~DeviceFs() {
  for (fuse_req_t request : unanswered_) fuse_reply_none(request);
  if (session_ != nullptr) fuse_session_destroy(session_);
  std::free(request_buffer_);
}

absl::Status DeviceFs::Attach(UniqueFd connection) {
  const fuse_lowlevel_ops handlers{.init = Handlers::Init,
                                   .lookup = Handlers::Lookup,
                                   .forget = Handlers::Forget,
                                   .getattr = Handlers::GetAttributes,
                                   .setattr = Handlers::SetAttributes,
                                   .open = Handlers::Open,
                                   .read = Handlers::Read,
                                   .write = Handlers::Write,
                                   .release = Handlers::Release,
                                   .ioctl = Handlers::Ioctl,
                                   .poll = Handlers::Poll};
  fuse_args args{};
  fuse_opt_add_arg(&args, "nvtap-standin");
  session_ = fuse_session_new(&args, &handlers, sizeof handlers, this);
  fuse_opt_free_args(&args);
  // libfuse takes this form of name for a connection that is already mounted.
  if (session_ == nullptr ||
      fuse_session_mount(session_, Cat("/dev/fd/", connection.get()).c_str()) != 0) {
    return Error("cannot start libfuse");
  }
  connection.Release();
  return absl::OkStatus();
}

bool DeviceFs::Serve() {
  fuse_buf buffer{.mem = request_buffer_};
  const int size = fuse_session_receive_buf(session_, &buffer);
  request_buffer_ = buffer.mem;
  if (size > 0) fuse_session_process_buf(session_, &buffer);
  return size > 0 || size == -EAGAIN || size == -EINTR;
}

}  // namespace nvtap::standin
