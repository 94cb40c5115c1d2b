"""Trains a transformer of examples/transformer's default size with DistributedDataParallel, and loses a rank.

usage:  torchrun --nproc-per-node 4 --max-restarts 1 recovery.py CHECKPOINT RANK

RANK kills itself at a random moment. torchrun then starts all ranks again, and they resume from
the file CHECKPOINT. The two lines that ../recovery reads are those of the example.
"""

import os
import random
import signal
import sys
import threading
import time
from datetime import datetime
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch._C._distributed_c10d import PrefixStore, TCPStore  # as torch.distributed has them, but with types

LAYERS, WIDTH, HEADS, CONTEXT, BATCH, VOCABULARY = 4, 64, 4, 32, 32, 86
STEPS, SAVE_EVERY = 20, 5


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.wte, self.wpe = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, dropout=0, activation="gelu", batch_first=True, norm_first=True)
            for _ in range(LAYERS)
        )
        self.ln_f, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.wte(tokens) + self.wpe.weight
        for block in self.blocks:
            x = block(x, self.mask, is_causal=True)
        return F.linear(self.ln_f(x), self.head.weight)


def say(text: str) -> None:
    print(f"{text} at {datetime.now().astimezone():%H:%M:%S.%f}\n", end="", flush=True)


def die() -> None:
    say(f"rank {dist.get_rank()} kills itself")
    os.kill(os.getpid(), signal.SIGKILL)


def join(restarts: int) -> None:
    """The agent's store outlives a restart, so a prefix keeps the ranks from reading their predecessors' addresses."""
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    store = TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), size)
    dist.init_process_group("gloo", store=PrefixStore(f"restart {restarts}", store), rank=rank, world_size=size)


def train(checkpoint: Path, victim: int) -> None:
    restarts = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
    join(restarts)
    torch.manual_seed(1)
    model = Model()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)
    first = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        first = saved["step"]
    parallel = nn.parallel.DistributedDataParallel(model, init_sync=False)
    fatal = random.randrange(SAVE_EVERY + 1, STEPS - 2) if restarts == 0 and dist.get_rank() == victim else -1

    seconds = 0.0
    for step in range(first, STEPS):
        if step == fatal:
            threading.Timer(random.uniform(0, seconds), die).start()
        start = time.perf_counter()
        text = torch.randint(VOCABULARY, (BATCH // dist.get_world_size(), CONTEXT + 1))
        optimizer.zero_grad()
        F.cross_entropy(parallel(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        seconds = time.perf_counter() - start
        if restarts > 0:
            if dist.get_rank() == 0:
                say(f"step {step + 1} is the first after the restart,")
            break
        if (step + 1) % SAVE_EVERY == 0 and dist.get_rank() == 0:
            draft = checkpoint.with_suffix(".draft")
            torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step + 1}, draft)
            draft.replace(checkpoint)
    dist.destroy_process_group()


if __name__ == "__main__":
    train(Path(sys.argv[1]), int(sys.argv[2]))
