#include "trace/xid_codes.h"

namespace nvtap {
namespace {

constexpr std::string_view kApplication = "application";
constexpr std::string_view kDriver = "driver";
constexpr std::string_view kHardware = "hardware";
constexpr std::string_view kMemory = "memory";

constexpr XidMeaning kCopyEngine{kDriver, "a copy engine failed"};
constexpr XidMeaning kEncoder{kDriver, "a video encoder failed"};
constexpr XidMeaning kDecoder{kDriver, "a video decoder failed"};
constexpr XidMeaning kJpeg{kDriver, "a JPEG decoder failed"};
constexpr XidMeaning kOpticalFlow{kDriver, "an optical flow engine failed"};
constexpr XidMeaning kLink{kHardware, "an NVLink failed"};
constexpr XidMeaning kSecureLink{kHardware, "NVLink encryption failed"};

struct Codes {
  uint32_t first;
  uint32_t last;
  XidMeaning meaning;
};

// The numbers are those of the driver's nverror.h, but for 109, which only the firmware raises.
constexpr Codes kCodes[] = {
    {13, 13, {kApplication, "GPU code raised an exception, such as for a bad address"}},
    {16, 16, {kDriver, "the display engine stopped answering"}},
    {31, 31, {kApplication, "the GPU touched memory that is not mapped for it"}},
    {32, 32, {kDriver, "a channel's command stream was invalid or damaged"}},
    {39, 41, kCopyEngine},
    {43, 43, {kApplication, "a channel was stopped after a fault in its work"}},
    {44, 44, {kDriver, "the GPU faulted while switching contexts"}},
    {45, 45, {kApplication, "a channel was torn down after a kill or an earlier error"}},
    {47, 47, kEncoder},
    {48, 48, {kMemory, "ECC found a double-bit error, which it cannot correct"}},
    {58, 58, {kMemory, "video memory is unstable"}},
    {59, 59, {kHardware, "the power controller failed"}},
    {60, 60, {kDriver, "the security engine failed"}},
    {61, 61, {kDriver, "the power controller's firmware hit a breakpoint"}},
    {62, 62, {kHardware, "the power controller halted"}},
    {63, 63, {kMemory, "a bad memory row or page was marked for remapping"}},
    {64, 64, {kMemory, "a bad memory row or page could not be remapped"}},
    {65, 65, kEncoder},
    {68, 68, {kApplication, "a video decoder failed"}},
    {69, 69, {kDriver, "the graphics engine refused a command"}},
    {70, 72, kCopyEngine},
    {73, 73, kEncoder},
    {74, 74, kLink},
    {75, 77, kCopyEngine},
    {78, 78, {kDriver, "a virtual GPU could not start"}},
    {79, 79, {kHardware, "the GPU no longer answers on the PCI bus"}},
    {80, 80, {kHardware, "commands reached the GPU with a wrong checksum"}},
    {81, 81, {kHardware, "the VGA hardware failed"}},
    {82, 82, kJpeg},
    {83, 84, kDecoder},
    {85, 85, kCopyEngine},
    {86, 86, kOpticalFlow},
    {88, 89, kDecoder},
    {90, 90, {kHardware, "the L2 cache failed"}},
    {92, 92, {kMemory, "ECC is correcting single-bit errors at a high rate"}},
    {93, 93, {kHardware, "the board's flash has been erased too often"}},
    {94, 94, {kMemory, "an uncorrectable memory error hit one application"}},
    {95, 95, {kMemory, "an uncorrectable memory error may have hit every application"}},
    {96, 98, kDecoder},
    {99, 105, kJpeg},
    {108, 108, {kDriver, "another GPU could not translate an address sent over NVLink"}},
    {109, 109, {kApplication, "a context did not give up the GPU in time"}},
    {110, 110, {kHardware, "the GPU locked itself after a security fault"}},
    {119, 119, {kDriver, "the GSP firmware did not answer in time"}},
    {120, 120, {kDriver, "the GSP firmware failed"}},
    {121, 121, {kHardware, "the link between CPU and GPU had errors"}},
    {122, 124, {kHardware, "the board's flash could not be read, written or erased"}},
    {125, 125, {kHardware, "the records in the board's flash are damaged"}},
    {126, 135, kCopyEngine},
    {136, 136, {kHardware, "an NVLink could not be trained"}},
    {137, 137, {kApplication, "an access over NVLink lacked privilege"}},
    {139, 139, kOpticalFlow},
    {140, 140, {kMemory, "an ECC error kept the driver from isolating the bad memory"}},
    {142, 142, kEncoder},
    {143, 143, {kHardware, "the GPU could not be initialised"}},
    {144, 150, kLink},
    {151, 151, {kDriver, "a channel's encryption keys could not be rotated"}},
    {154, 154, {kDriver, "the action needed to recover the GPU has changed"}},
    {155, 155, {kDriver, "software took an NVLink down"}},
    {156, 156, {kHardware, "a faulty part of the GPU was retired"}},
    {157, 157, {kHardware, "a faulty part of the GPU could not be retired"}},
    {158, 158, {kHardware, "the GPU timed out for good"}},
    {160, 160, {kMemory, "a faulty memory channel was retired"}},
    {161, 161, {kMemory, "a faulty memory channel could not be retired"}},
    {162, 165, {kHardware, "the power smoothing circuit changed state or is wearing out"}},
    {166, 166, kSecureLink},
    {167, 167, {kHardware, "the PCI Express link timed out for good"}},
    {168, 168, {kMemory, "the GPU has less usable memory than before"}},
    {169, 169, {kHardware, "the security engine halted"}},
    {170, 170, kSecureLink},
    {171, 171, {kMemory, "ECC found an uncorrectable error in DRAM"}},
    {172, 172, {kMemory, "ECC found an uncorrectable error in on-chip SRAM"}},
    {173, 173, {kHardware, "the link between CPU and GPU failed"}},
    {175, 175, {kMemory, "the memory subsystem failed"}},
    {176, 176, {kHardware, "the PCI Express link had correctable errors"}},
};

}  // namespace

XidMeaning ExplainXid(uint32_t code) {
  for (const Codes& codes : kCodes) {
    if (code >= codes.first && code <= codes.last) return codes.meaning;
  }
  return {};
}

}  // namespace nvtap
