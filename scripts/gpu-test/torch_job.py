"""A few training steps, for gpu-test to trace."""
import torch

held = torch.empty(256 << 20, dtype=torch.uint8, device="cuda")
model = torch.nn.Linear(1024, 1024).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(20):
    optimizer.zero_grad()
    model(torch.randn(256, 1024, device="cuda")).square().mean().backward()
    optimizer.step()
torch.cuda.synchronize()
