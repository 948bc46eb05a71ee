"""Small PyTorch jobs. No kernel runs on the stand-in, so none of them looks at a result."""

import os
import sys
import time
from collections.abc import Callable
from multiprocessing.queues import Queue
from pathlib import Path

import cupti
import report
import torch
from torch import distributed, multiprocessing, nn
from torch.utils.data import DataLoader, TensorDataset


def finish() -> None:
    torch.cuda.synchronize()
    gpus = range(torch.cuda.device_count())
    segments = torch.cuda.memory_snapshot()
    report.finish(
        contexts=sum(torch._C._cuda_hasPrimaryContext(gpu) for gpu in gpus),
        allocations=[(part["address"], part["total_size"]) for part in segments],
    )


def train() -> None:
    """With DataLoader workers, cuDNN and cuBLAS, and a copy to a second GPU."""
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(288, 4)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    examples = TensorDataset(torch.randn(32, 3, 8, 8), torch.randn(32, 4))
    for images, targets in DataLoader(examples, batch_size=8, num_workers=2, pin_memory=True):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(images.cuda()), targets.cuda()).backward()
        optimizer.step()
    torch.ones(1 << 24, device="cuda:0").to("cuda:1").mul_(2)
    # This kernel is compiled in the first run, and comes from a cache in the second.
    torch.ones(4, device="cuda").prod()
    # cuFFT has other code for each size.
    torch.fft.rfft(torch.ones(100 if "FIELD_FOREIGN_MODULE" in os.environ else 25, device="cuda"))


def receive(tensors: "Queue[torch.Tensor]") -> None:
    tensors.get().add_(1)
    finish()


def share() -> None:
    spawn = multiprocessing.get_context("spawn")
    tensors = spawn.Queue()
    receiver = spawn.Process(target=receive, args=(tensors,))
    receiver.start()
    tensor = torch.ones(1 << 20, device="cuda")
    tensors.put(tensor)
    receiver.join()
    if receiver.exitcode != 0:
        raise RuntimeError("the receiver failed")


def graph() -> None:
    tensor = torch.ones(1024, device="cuda")
    recorded = torch.cuda.CUDAGraph()
    with torch.cuda.graph(recorded):
        tensor.mul_(2).add_(1)
    for _ in range(3):
        recorded.replay()


def compiled() -> None:
    torch.compile(lambda x: (x * 2).sin() + 1)(torch.ones(4096, device="cuda"))


def tiny() -> None:
    torch.ones(1024, device="cuda").add_(1)


def steady() -> None:
    """Trains on data that stays on the GPU, which is as near as it gets to mining."""
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 4)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    inputs, targets = torch.randn(32, 64).cuda(), torch.randn(32, 4).cuda()
    end = time.monotonic() + 10
    while time.monotonic() < end:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()


def layers() -> None:
    """Launches kernels of cuBLAS, cuDNN, FlashAttention and Triton, which CUPTI lists."""
    with cupti.listing_launches(Path("launches")):
        half = {"device": "cuda", "dtype": torch.float16}
        model = nn.TransformerEncoderLayer(512, 8, batch_first=True, **half)
        model(torch.randn(16, 256, 512, **half)).sum().backward()
        square = torch.randn(4096, 4096, **half)
        torch.mm(square, square)
        convolution = nn.Sequential(nn.Conv2d(3, 64, 3), nn.Conv2d(64, 64, 3)).cuda()
        convolution(torch.randn(8, 3, 64, 64, device="cuda")).sum().backward()
        compiled()
    # nvtap reads the queues a little later.
    time.sleep(1)


def reduce_as(rank: int) -> None:
    torch.cuda.set_device(rank)
    distributed.init_process_group(
        "nccl", init_method=Path("meeting").resolve().as_uri(), rank=rank, world_size=2
    )
    distributed.all_reduce(torch.ones(1024, device="cuda"))
    torch.cuda.synchronize()
    distributed.destroy_process_group()
    # nvtap reads the queues a little later.
    time.sleep(1)


def second_rank() -> None:
    reduce_as(1)
    finish()


def nccl() -> None:
    Path("meeting").unlink(missing_ok=True)
    other = multiprocessing.get_context("spawn").Process(target=second_rank)
    other.start()
    reduce_as(0)
    other.join()
    if other.exitcode != 0:
        raise RuntimeError("the second rank failed")


JOBS: list[Callable[[], None]] = [train, share, graph, compiled, tiny, steady, layers, nccl]

if __name__ == "__main__":
    for name in sys.argv[1:]:
        {job.__name__: job for job in JOBS}[name]()
    report.load_foreign_module()
    finish()
