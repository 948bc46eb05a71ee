#ifndef NVTAP_TOOLS_STANDIN_MODEL_MODEL_DRIVER_H_
#define NVTAP_TOOLS_STANDIN_MODEL_MODEL_DRIVER_H_

#include <map>
#include <string>

#include "tools/standin/driver.h"
#include "tools/standin/model/gpu_model.h"
#include "tools/standin/model/objects.h"
#include "tools/standin/model/uvm_tools.h"

namespace nvtap::standin {

// Enough of NVIDIA's driver for its libraries to run: clients and their objects, video memory
// accounting, and channels. What it does not know succeeds, with its parameters unchanged.
class ModelDriver : public Driver {
 public:
  ModelDriver(std::string version, const Abi& abi, uint32_t gpus, const GpuModel& model,
              uint32_t pushes_per_turn, UvmStorm storm)
      : version_(std::move(version)),
        abi_(abi),
        gpus_(gpus),
        model_(model),
        pushes_per_turn_(pushes_per_turn),
        uvm_tools_(abi, storm) {}

  std::vector<Device> Devices() const override;
  uint32_t ModelledGpus() const override { return gpus_; }
  void Release(uint64_t file) override;
  int Answer(Ioctl& call) override;
  bool ExpectsWork() const override { return has_channels_ || uvm_tools_.ExpectsWork(); }
  void DoWork() override;

 private:
  using Status = std::string_view;  // A status code's name.
  // What a file holds for whoever imports from it.
  struct Exports {
    uint64_t capacity = 0;
    std::vector<uint8_t> metadata;
    std::map<uint64_t, Object> objects;
  };

  int AnswerFrontend(Ioctl& call);
  void DescribeCards(Ioctl& call) const;
  Status AnswerUvm(Ioctl& call);
  Status AnswerRm(Ioctl& call);
  Status Allocate(Ioctl& call, const Fields& args);
  Status AllocateClient(Ioctl& call);
  Status Construct(Ioctl& call, Object& object);
  Status ControlHeap(Ioctl& call);
  Status Duplicate(Ioctl& call);
  Status Control(Ioctl& call);
  // Nothing unless the control exports, imports or describes an export.
  std::optional<Status> PassObjects(Ioctl& call, Client& client);
  static Status Export(const Fields& params, Client& client, Exports& held);
  Status Import(Ioctl& call, const Exports& held);
  Status Free(Ioctl& call, uint32_t client_handle, uint32_t handle);
  // Gives the object its parent's GPU, constructs it, and picks a handle if `handle_field` is 0.
  Status Insert(Ioctl& call, uint32_t client_handle, Object object, const Fields& holder,
                std::string_view handle_field);

  // Null unless the client belongs to the call's file, or to the one registered with it.
  Client* FindClient(const Ioctl& call, uint32_t handle);
  uint64_t FreeVideoBytes(uint32_t gpu) const;

  const std::string version_;
  const Abi& abi_;
  const uint32_t gpus_;
  const GpuModel& model_;
  const uint32_t pushes_per_turn_;
  UvmTools uvm_tools_;
  std::map<uint32_t, Client> clients_;
  std::map<uint64_t, uint64_t> control_files_;  // By the file that REGISTER_FD linked to each.
  std::map<uint64_t, Exports> exports_;         // By file.
  std::map<uint64_t, uint64_t> range_groups_;   // How many each file has made.
  uint32_t next_client_ = 0xc1d00001;           // The driver's own ranges.
  uint32_t next_handle_ = 0xcaf00000;
  uint32_t next_channel_id_ = 1;
  bool has_channels_ = false;
};

}  // namespace nvtap::standin

#endif  // NVTAP_TOOLS_STANDIN_MODEL_MODEL_DRIVER_H_
