#ifndef NVTAP_IOCTL_DEFS_DEVICE_H_
#define NVTAP_IOCTL_DEFS_DEVICE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace nvtap {

// The values are stored in traces.
enum class Node : uint16_t { kUnknown = 0, kControl = 1, kGpu = 2, kUvm = 3, kUvmTools = 4 };

struct Device {
  Node node = Node::kUnknown;
  uint16_t minor = 0;  // N of nvidiaN; 0 for the other nodes.

  bool is_uvm() const { return node == Node::kUvm || node == Node::kUvmTools; }
  bool operator==(const Device&) const = default;
};

inline constexpr uint32_t kFrontendMajor = 195;
inline constexpr uint32_t kControlMinor = 255;
inline constexpr uint32_t kLastGpuMinor = 247;

// Takes "nvidia0", or any path that ends in "/nvidia0".
std::optional<Device> ParseDevice(std::string_view name);
// "nvidiactl", "nvidia0" and so on; "unknown" for Node::kUnknown.
void AppendDeviceName(std::string& out, Device device);
std::string DevicePath(Device device);

// The frontend reads only these two parts of a request; type and direction are ignored.
constexpr uint32_t EscapeNumber(uint32_t request) { return request & 0xff; }
constexpr uint32_t EscapeSize(uint32_t request) { return request >> 16 & 0x3fff; }
// As NVIDIA's libraries write it.
constexpr uint32_t EscapeRequest(uint32_t number, uint32_t size) {
  return 0xc0000000 | size << 16 | 'F' << 8 | number;
}

// How nvtap recognises nvtap-standin. Its devices are regular files on a mount of this type, whose
// source is the driver version. The low 32 bits of each inode number hold the pretended device
// number, major << 20 | minor.
inline constexpr std::string_view kStandInFileSystem = "fuse.nvtap-standin";
inline constexpr uint32_t kStandInUvmMajor = 511;

}  // namespace nvtap

#endif  // NVTAP_IOCTL_DEFS_DEVICE_H_
