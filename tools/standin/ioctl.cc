#include "tools/standin/ioctl.h"

#include <cerrno>

namespace nvtap::standin {
namespace {

constexpr uint64_t kMaxEscapeSize = 16384;

}  // namespace

bool Remote::Load(const Caller& caller, uint64_t address, uint64_t size) {
  address_ = address;
  bytes_.resize(size <= kMaxParamsSize ? size : 0);
  if (!caller.Read(address, bytes_)) bytes_.clear();
  original_ = bytes_;
  return bytes_.size() == size;
}

bool Remote::Store(const Caller& caller) const {
  return bytes_ == original_ || caller.Write(address_, bytes_);
}

int Ioctl::Load(const Abi& abi) {
  const auto load_args = [&](uint64_t address, uint32_t size) {
    shape = known == nullptr ? nullptr : known->ShapeOfSize(size);
    return args.Load(caller, address, size);
  };
  number = device.is_uvm() ? request : EscapeNumber(request);
  known = abi.FindRequest(device.node, number);
  if (device.is_uvm()) {
    if (known == nullptr || known->shapes.empty()) return 0;
    return load_args(argument, known->shapes.front().layout->size) ? 0 : -EFAULT;
  }
  if (!load_args(argument, EscapeSize(request))) return -EFAULT;
  if (name() == "NV_ESC_IOCTL_XFER_CMD" && shape != nullptr) {
    const Fields wrapper = Args();
    if (wrapper.Get("size") > kMaxEscapeSize) return -EINVAL;
    number = wrapper.Get("cmd");
    known = abi.FindRequest(device.node, number);
    if (!load_args(wrapper.Get("ptr"), wrapper.Get("size"))) return -EFAULT;
  }
  if (shape != nullptr) LoadParams(abi, shape->params);
  return 0;
}

void Ioctl::LoadParams(const Abi& abi, const ParamsLink& link) {
  const auto read = [&](const Slot& slot) { return slot.Read(args.bytes()).value_or(0); };
  uint64_t size = read(link.size);
  if (link.kind == ParamsLink::Kind::kControl) {
    control = abi.FindControl(read(link.id));
    if (control != nullptr) params_layout = control->params;
  } else if (link.kind == ParamsLink::Kind::kClass) {
    object_class = abi.FindClass(read(link.id));
    if (object_class != nullptr) params_layout = object_class->params;
    size = params_layout == nullptr ? 0 : params_layout->size;
  }
  const uint64_t address = read(link.pointer);
  params_unreadable = address != 0 && !params.Load(caller, address, size);
}

bool Ioctl::Store() const { return params.Store(caller) && args.Store(caller); }

bool Ioctl::SetStatus(uint64_t status) {
  return shape != nullptr && shape->status.Write(args.bytes(), status);
}

}  // namespace nvtap::standin
