"""Takes gpustep's training step in PyTorch: gpustep.py RANKS, or gpustep.py kfac on one rank.

Several ranks use DistributedDataParallel on Gloo, since NCCL refuses ranks that share a card.
"""

import math
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable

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
COMPUTE_INTERVAL: int = 10
KFAC_BATCHES: int = 23
DAMPING: float = 0.03
DECAY: float = 0.99
MAX_STEP: float = 0.001**0.5


def noise(rows: int, cols: int, seed: int, scale: float) -> torch.Tensor:
    """Return the numbers of gpustep's function of that name."""
    h = (torch.arange(rows * cols, device="cuda") + (seed << 24)) * 0x45D9F3B & 0xFFFFFFFF
    h = (h ^ h >> 16) * 0x45D9F3B & 0xFFFFFFFF
    return (((h ^ h >> 16).double() / (1 << 32) - 0.5) * scale).float().view(rows, cols)


def new_model() -> nn.Sequential:
    layers: list[nn.Module] = []
    for i, out in enumerate([WIDTH] * HIDDEN_LAYERS + [CLASSES]):
        linear = nn.Linear(WIDTH, out, device="cuda")
        linear.weight.data = noise(WIDTH, out, i, math.sqrt(24 / WIDTH)).T.contiguous()
        nn.init.zeros_(linear.bias)
        layers += [linear, nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1])


def median_ms(step: Callable[[], torch.Tensor], rounds: int, steps: int) -> float:
    times: list[float] = []
    for _ in range(WARM_UP + rounds):
        start = time.perf_counter()
        for _ in range(steps):
            step()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / steps)
    return statistics.median(times[WARM_UP:]) * 1e3


def time_steps(rank: int, ranks: int, precision: str) -> None:
    torch.backends.cuda.matmul.allow_tf32 = precision == "TF32"
    model: nn.Module = new_model()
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
    took = median_ms(step, 11, 10) if ranks == 1 else median_ms(step, 5, 2)
    if rank == 0:
        print(f"step, {precision:5} {took:9.3f} ms  loss {losses[-1]:.4f}")


class Factor:
    """A running average in float64, and its decomposition in float32."""

    def __init__(self, eigen: bool) -> None:
        self.eigen = eigen
        self.average: torch.Tensor | None = None
        self.matrix = self.values = torch.empty(0)

    def add(self, rows: torch.Tensor) -> None:
        latest = (rows.T @ rows).double().div_(BATCH)
        self.average = latest if self.average is None else self.average.lerp_(latest, 1 - DECAY)
        if self.eigen:
            values, vectors = torch.linalg.eigh(self.average)
            self.matrix, self.values = vectors.float(), values.clamp_(min=0).float()
        else:
            damped = self.average.clone()
            damped.diagonal().add_(DAMPING)
            self.matrix = torch.cholesky_inverse(torch.linalg.cholesky_ex(damped).L).float()


def precondition(grad: torch.Tensor, a: Factor, g: Factor) -> torch.Tensor:
    if not a.eigen:
        return g.matrix @ grad @ a.matrix
    rotated = (g.matrix.T @ grad @ a.matrix).div_(torch.outer(g.values, a.values).add_(DAMPING**2))
    return g.matrix @ rotated @ a.matrix.T


def time_kfac(method: str) -> None:
    """Do what kfac's default Config does. Nothing here waits for the GPU, or checks a result."""
    model = new_model()
    linears = [layer for layer in model if isinstance(layer, nn.Linear)]
    factors = [(Factor(method == "Eigen"), Factor(method == "Eigen")) for _ in linears]
    batches = [noise(BATCH, WIDTH, 10 + i, math.sqrt(12)) for i in range(KFAC_BATCHES)]
    labels = torch.arange(BATCH, device="cuda") % CLASSES
    steps = 0

    def step() -> torch.Tensor:
        nonlocal steps
        inputs, outputs = [batches[steps % KFAC_BATCHES]], []
        for linear in linears:
            outputs.append(linear(inputs[-1]))
            if linear is not linears[-1]:
                inputs.append(outputs[-1].relu())
        loss = nn.functional.cross_entropy(outputs[-1], labels)
        grads = torch.autograd.grad(loss, [*model.parameters(), *outputs])
        with torch.no_grad():
            for i, (linear, (a, g)) in enumerate(zip(linears, factors, strict=True)):
                if steps % COMPUTE_INTERVAL == 0:
                    a.add(nn.functional.pad(inputs[i], (0, 1), value=1))
                    g.add(grads[2 * len(linears) + i] * BATCH)
                change = precondition(torch.cat([grads[2 * i], grads[2 * i + 1][:, None]], dim=1), a, g)
                for value, part in ((linear.weight, change[:, :-1]), (linear.bias, change[:, -1])):
                    value.addcmul_(part, (MAX_STEP / part.norm()).clamp_(max=LEARNING_RATE), value=-1)
        steps += 1
        return loss

    losses = [step().item() for _ in range(3 * COMPUTE_INTERVAL)]
    print(f"K-FAC step, {method:8} {median_ms(step, 5, COMPUTE_INTERVAL):9.3f} ms  loss {losses[-1]:.4f}")


def measure(rank: int, ranks: int, store: str) -> None:
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=ranks)
    if rank == 0:
        print(f"# {torch.cuda.get_device_name()}, {ranks} ranks, PyTorch {torch.__version__}")
    for precision in ("full", "TF32", "BF16"):
        time_steps(rank, ranks, precision)
    dist.destroy_process_group()


def main() -> None:
    if sys.argv[1] == "kfac":
        time_kfac("Cholesky")
        time_kfac("Eigen")
        return
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        count = int(sys.argv[1])
        start_processes(measure, args=(count, os.path.join(folder, "store")), nprocs=count, start_method="fork")


if __name__ == "__main__":
    main()
