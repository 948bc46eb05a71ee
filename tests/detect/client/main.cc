// Makes the calls that nvtap-workload cannot, for the tests of the rules. It refuses to
// run anywhere but on the stand-in.
//
//   nvtap-raw-client VERSION STEP[:ARGUMENT]...

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstdio>
#include <filesystem>

#include "base/file.h"
#include "ioctl-defs/catalog.h"
#include "tools/standin/fields.h"

namespace nvtap {
namespace {

using standin::Fields;
using Values = std::vector<std::pair<std::string_view, uint64_t>>;

constexpr uint32_t kDevice = 1;
constexpr uint32_t kSubdevice = 2;
constexpr uint32_t kMemory = 3;
constexpr uint64_t kSize = 8 << 20;

void Require(bool holds, std::string_view what) {
  if (holds) return;
  std::fprintf(stderr, "nvtap-raw-client: %s failed\n", std::string(what).c_str());
  std::exit(3);
}

std::vector<uint8_t> Fill(const Layout* layout, const Values& values) {
  std::vector<uint8_t> bytes(layout != nullptr ? layout->size : 0);
  for (const auto& [path, value] : values) Require(layout->Bind(path).Write(bytes, value), path);
  return bytes;
}

uint64_t AddressOf(const std::vector<uint8_t>& bytes) {
  return reinterpret_cast<uint64_t>(bytes.data());
}

UniqueFd Open(const char* path) { return UniqueFd(open(path, O_RDWR | O_CLOEXEC)); }

void Await(const std::string& file) {
  for (int i = 0; !std::filesystem::exists(file); ++i) {
    Require(i < 12'000, "waiting");
    usleep(10'000);
  }
}

// Sends `file` to the socket at `path`; or, given none, makes that socket and receives one.
UniqueFd PassFile(UniqueFd file, const std::string& path) {
  const UniqueFd link(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  const auto* name = reinterpret_cast<const sockaddr*>(&address);
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr message{.msg_control = control, .msg_controllen = sizeof control};
  auto* rights = new (control) cmsghdr{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
  const int sent = file.get();
  std::memcpy(CMSG_DATA(rights), &sent, sizeof sent);
  if (file.valid()) {
    Await(path);
    Require(connect(link.get(), name, sizeof address) == 0 && sendmsg(link.get(), &message, 0) == 0,
            "sending a file");
    return file;
  }
  Require(bind(link.get(), name, sizeof address) == 0 && recvmsg(link.get(), &message, 0) == 0,
          "receiving a file");
  return UniqueFd(Load<int>(CMSG_DATA(rights)));
}

class Client {
 public:
  explicit Client(const Abi& abi) : abi_(abi), control_(Open("/dev/nvidiactl")) {
    client_ = Alloc(0, 0, "NV01_ROOT_CLIENT");
    Alloc(client_, kDevice, "NV01_DEVICE_0");
    Alloc(kDevice, kSubdevice, "NV20_SUBDEVICE_0");
    Alloc(kDevice, kMemory, "NV01_MEMORY_LOCAL_USER", {{"size", 4096}});
  }

  void Do(std::string_view step, const std::string& argument);

 private:
  // Returns the handle that was made, if one was.
  uint32_t Send(std::string_view name, const Values& values, uint32_t flipped_bits = 0) {
    const Request& request = *abi_.FindRequest(name);
    const ArgsShape& shape = request.shapes.back();
    std::vector<uint8_t> args = Fill(shape.layout, values);
    const uint32_t code = EscapeRequest(request.number, args.size()) ^ flipped_bits;
    Require(ioctl(control_.get(), code, args.data()) == 0 && shape.status.Read(args) == 0, name);
    return Fields(shape.layout, args).Get("hObjectNew");
  }
  uint32_t Alloc(uint32_t parent, uint32_t handle, std::string_view name,
                 const Values& values = {}) {
    const Class& made = *abi_.FindClass(name);
    const std::vector<uint8_t> params = Fill(made.params, values);
    return Send("NV_ESC_RM_ALLOC", {{"hRoot", client_},
                                    {"hObjectParent", parent},
                                    {"hObjectNew", handle},
                                    {"hClass", made.number},
                                    {"pAllocParms", AddressOf(params)}});
  }
  void Control(uint32_t object, std::string_view name, const Values& values = {}) {
    const nvtap::Control& control = *abi_.FindControl(name);
    const std::vector<uint8_t> params = Fill(control.params, values);
    Send("NV_ESC_RM_CONTROL", {{"hClient", client_},
                               {"hObject", object},
                               {"cmd", control.number},
                               {"params", AddressOf(params)},
                               {"paramsSize", params.size()}});
  }
  void SendUvm(const UniqueFd& file, std::string_view name, const Values& values = {}) const {
    const Request& request = *abi_.FindRequest(name);
    const ArgsShape& shape = request.shapes.back();
    std::vector<uint8_t> args = Fill(shape.layout, values);
    Require(ioctl(file.get(), request.number, args.data()) == 0 && shape.status.Read(args) == 0,
            name);
  }
  // The stand-in copies nothing.
  void UseUvmTools(const UniqueFd& uvm) const {
    alignas(4096) static uint8_t pages[2][4096];
    SendUvm(Open("/dev/nvidia-uvm-tools"), "UVM_TOOLS_INIT_EVENT_TRACKER",
            {{"queueBuffer", reinterpret_cast<uint64_t>(pages[0])},
             {"queueBufferSize", 2},
             {"controlBuffer", reinterpret_cast<uint64_t>(pages[1])},
             {"uvmFd", uvm.get()}});
    SendUvm(uvm, "UVM_TOOLS_READ_PROCESS_MEMORY");
  }
  // "GPU-INSTANCE/COMPUTE-INSTANCE"
  void UseMig(std::string_view ids) {
    const uint32_t instance = Alloc(kSubdevice, 0, "AMPERE_SMC_PARTITION_REF",
                                    {{"swizzId", ParseNumber(TakeUntil(ids, '/')).value()}});
    Alloc(instance, 0, "AMPERE_SMC_EXEC_PARTITION_REF",
          {{"execPartitionId", ParseNumber(ids).value()}});
  }
  void Sweep() {
    const uint32_t memory = Alloc(kDevice, 0, "NV01_MEMORY_LOCAL_USER", {{"size", kSize}});
    const UniqueFd file = Open("/dev/nvidia0");
    Send("NV_ESC_RM_MAP_MEMORY", {{"params.hClient", client_},
                                  {"params.hDevice", kDevice},
                                  {"params.hMemory", memory},
                                  {"params.length", kSize},
                                  {"fd", file.get()}});
    void* pages = mmap(nullptr, kSize, PROT_READ, MAP_SHARED, file.get(), 0);
    Require(pages != MAP_FAILED && munmap(pages, kSize) == 0, "mmap");
    Send("NV_ESC_RM_FREE", {{"hRoot", client_}, {"hObjectOld", memory}});
  }
  void Wrap() {
    const Request& inner = *abi_.FindRequest("NV_ESC_RM_FREE");
    const Request& wrapper = *abi_.FindRequest("NV_ESC_IOCTL_XFER_CMD");
    const std::vector<uint8_t> args =
        Fill(inner.shapes[0].layout, {{"hRoot", client_}, {"hObjectOld", kMemory}});
    std::vector<uint8_t> outer =
        Fill(wrapper.shapes[0].layout,
             {{"cmd", inner.number}, {"size", args.size()}, {"ptr", AddressOf(args)}});
    Require(ioctl(control_.get(), EscapeRequest(wrapper.number, outer.size()), outer.data()) == 0,
            "wrap");
  }
  static uint64_t ClientIn(const std::string& file) {
    Await(file);
    return ParseNumber(ReadFile(file).value()).value();
  }

  const Abi& abi_;
  UniqueFd control_;
  UniqueFd uvm_;
  uint32_t client_ = 0;
};

void Client::Do(std::string_view step, const std::string& argument) {
  const uint64_t number = ParseNumber(argument).value_or(0);
  if (step == "context") {
    const uint32_t group = Alloc(kDevice, 0, "KEPLER_CHANNEL_GROUP_A");
    Alloc(Alloc(group, 0, "AMPERE_CHANNEL_GPFIFO_A"), 0, "ADA_COMPUTE_A");
  } else if (step == "publish") {
    Require(ReplaceFile(argument, Cat(client_)).ok(), step);
  } else if (step == "wait") {
    Await(argument);
  } else if (step == "debug") {
    Alloc(client_, 0, "GT200_DEBUGGER", {{"hAppClient", ClientIn(argument)}});
  } else if (step == "duplicate") {
    Send("NV_ESC_RM_DUP_OBJECT", {{"hClient", client_},
                                  {"hParent", kDevice},
                                  {"hClientSrc", ClientIn(argument)},
                                  {"hObjectSrc", kMemory}});
  } else if (step == "uvm-give") {
    uvm_ = Open("/dev/nvidia-uvm");
    SendUvm(uvm_, "UVM_INITIALIZE");
    uvm_ = PassFile(std::move(uvm_), argument);
  } else if (step == "uvm-take") {
    UseUvmTools(PassFile({}, argument));
  } else if (step == "mig") {
    UseMig(argument);
  } else if (step == "share") {
    Control(client_, "NV0000_CTRL_CMD_CLIENT_SET_INHERITED_SHARE_POLICY",
            {{"sharePolicy.type", abi_.FindConstant("RS_SHARE_TYPE_" + argument).value()}});
  } else if (step == "profile") {
    Alloc(kSubdevice, 0, "MAXWELL_PROFILER_DEVICE");
  } else if (step == "repartition") {
    Control(kSubdevice, "NV2080_CTRL_CMD_GPU_SET_PARTITIONING_MODE");
  } else if (step == "list-partitions") {
    Control(kSubdevice, "NV2080_CTRL_CMD_GPU_GET_PARTITIONS");
  } else if (step == "sweep") {
    for (uint64_t i = 0; i < number; ++i) Sweep();
  } else if (step == "junk") {
    for (uint64_t i = 0; i < number; ++i) ioctl(control_.get(), EscapeRequest(1, 0), nullptr);
  } else if (step == "disguise") {
    Send("NV_ESC_RM_FREE", {{"hRoot", client_}, {"hObjectOld", kMemory}}, 1 << 8);
  } else {
    Require(step == "wrap", step);
    Wrap();
  }
}

int Main(std::span<char*> words) {
  Require(words.size() > 1 && std::filesystem::exists("/dev/.nvtap-standin"),
          "finding the stand-in");
  const Catalog catalog;
  Client client(*catalog.Resolve(words[1]).value().abi);
  for (std::string_view word : words.subspan(2)) {
    const std::string_view step = TakeUntil(word, ':');
    client.Do(step, std::string(word));
  }
  return 0;
}

}  // namespace
}  // namespace nvtap

int main(int argc, char** argv) {
  try {
    return nvtap::Main(std::span(argv, argc));
  } catch (const std::exception& error) {
    nvtap::Require(false, error.what());
  }
}
