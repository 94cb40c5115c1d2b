"""Times PyTorch's Gloo on CUDA tensors as gpubench times lbcomm: gloo.py RANKS."""

import os
import statistics
import sys
import tempfile
import time

import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import start_processes

WARM_UP: int = 3
ROUNDS: dict[int, int] = {1 << 10: 300, 1 << 20: 200, 16 << 20: 40, 256 << 20: 15}


def measure(rank: int, ranks: int, store: str) -> None:
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=ranks)
    if rank == 0:
        print(f"# {torch.cuda.get_device_name()}, {ranks} ranks, Gloo of PyTorch {torch.__version__}")
    for size, rounds in ROUNDS.items():
        x = torch.rand(size // 4, device="cuda")
        times: list[float] = []
        for _ in range(WARM_UP + rounds):
            start = time.perf_counter()
            dist.all_reduce(x)
            torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
        if rank == 0:
            print(f"{'allreduce':14} {size >> 10:7} KiB {statistics.median(times[WARM_UP:]) * 1e6:10.1f} µs")
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        count = int(sys.argv[1])
        start_processes(measure, args=(count, os.path.join(folder, "store")), nprocs=count)
