"""Takes gpustep's training step in PyTorch: gpustep.py RANKS.

Several ranks use DistributedDataParallel on Gloo, since NCCL refuses ranks that share a card.
"""

import math
import os
import statistics
import sys
import tempfile
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.multiprocessing.spawn import start_processes

WIDTH: int = 4096
HIDDEN_LAYERS: int = 3
CLASSES: int = 1024
BATCH: int = 1024
LEARNING_RATE: float = 0.1
CHECKED_STEPS: int = 5
WARM_UP: int = 2


def noise(rows: int, cols: int, seed: int, scale: float) -> torch.Tensor:
    """Return the numbers of gpustep's function of that name."""
    h = (torch.arange(rows * cols, device="cuda") + (seed << 24)) * 0x45D9F3B & 0xFFFFFFFF
    h = (h ^ h >> 16) * 0x45D9F3B & 0xFFFFFFFF
    return (((h ^ h >> 16).double() / (1 << 32) - 0.5) * scale).float().view(rows, cols)


def new_model() -> nn.Module:
    layers: list[nn.Module] = []
    for i, out in enumerate([WIDTH] * HIDDEN_LAYERS + [CLASSES]):
        linear = nn.Linear(WIDTH, out, device="cuda")
        linear.weight.data = noise(out, WIDTH, i, math.sqrt(24 / WIDTH))
        nn.init.zeros_(linear.bias)
        layers += [linear, nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1])


def time_steps(rank: int, ranks: int, precision: str) -> None:
    torch.backends.cuda.matmul.allow_tf32 = precision == "TF32"
    model = new_model()
    if ranks > 1:
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=LEARNING_RATE)
    inputs = noise(BATCH, WIDTH, 10 + rank, math.sqrt(12))
    labels = torch.arange(BATCH, device="cuda") % CLASSES

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=precision == "BF16"):
            loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        return loss

    losses = [step().item() for _ in range(CHECKED_STEPS)]
    rounds, steps = (11, 10) if ranks == 1 else (5, 2)
    times: list[float] = []
    for _ in range(WARM_UP + rounds):
        start = time.perf_counter()
        for _ in range(steps):
            step()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / steps)
    if rank == 0:
        print(f"step, {precision:5} {statistics.median(times[WARM_UP:]) * 1e3:9.3f} ms  loss {losses[-1]:.4f}")


def measure(rank: int, ranks: int, store: str) -> None:
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=ranks)
    if rank == 0:
        print(f"# {torch.cuda.get_device_name()}, {ranks} ranks, PyTorch {torch.__version__}")
    for precision in ("full", "TF32", "BF16"):
        time_steps(rank, ranks, precision)
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        count = int(sys.argv[1])
        start_processes(measure, args=(count, os.path.join(folder, "store")), nprocs=count, start_method="fork")
