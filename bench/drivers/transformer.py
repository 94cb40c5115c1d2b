"""Times a training step of examples/transformer's model in PyTorch on the CPU, over Gloo.

usage:  torchrun --standalone --nproc-per-node 2 transformer.py tensor|pipeline
output: case,median_us

A step is the forward and backward pass, clipping by the global norm, and fused AdamW, in float32 and eager mode.
tensor splits each layer as Megatron does, and pipeline runs 1F1B. Both are written by hand, which is faster here
than DTensor and torch.distributed.pipelining. Threads, binding and timing are those of step.py.
"""

import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from step import gradient, join, report
from torch import Tensor, nn

LAYERS, WIDTH, HEADS, CONTEXT, BATCH, MICRO_BATCHES = 4, 256, 4, 128, 16, 4
TEXT = Path(__file__).parents[2] / "examples/internal/corpus/opticks.txt"
VOCABULARY = len(set(TEXT.read_text(encoding="utf-8-sig")))  # the example's: its text's distinct characters
HEAD_SIZE = WIDTH // HEADS


def add_up(partial: Tensor) -> Tensor:
    """Sums over the ranks in place, unseen by autograd, since each part's gradient is the sum's."""
    dist.all_reduce(partial.detach())
    return partial


class Block(nn.Module):
    """One of `shards` equal parts of a layer. Its inputs and outputs have a row for each token."""

    def __init__(self, shards: int) -> None:
        super().__init__()
        self.shards = shards
        self.ln_1, self.ln_2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.attn_proj = nn.Linear(WIDTH, 3 * WIDTH // shards), nn.Linear(WIDTH // shards, WIDTH)
        self.fc, self.mlp_proj = nn.Linear(WIDTH, 4 * WIDTH // shards), nn.Linear(4 * WIDTH // shards, WIDTH)

    def sharded_parameters(self) -> list[Tensor]:
        return [*self.qkv.parameters(), *self.fc.parameters(), self.attn_proj.weight, self.mlp_proj.weight]

    def expand(self, layer: nn.Linear, x: Tensor) -> Tensor:
        if self.shards > 1:
            x.register_hook(add_up)  # each rank has only a part of x's gradient
        return F.linear(x, layer.weight, layer.bias)

    def project(self, layer: nn.Linear, x: Tensor) -> Tensor:
        if self.shards == 1:
            return F.linear(x, layer.weight, layer.bias)
        return add_up(F.linear(x, layer.weight)).add_(layer.bias)

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.expand(self.qkv, self.ln_1(x)).view(-1, CONTEXT, HEADS // self.shards, 3, HEAD_SIZE)
        q, k, v = (part.transpose(1, 2) for part in qkv.unbind(3))
        heads = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = self.project(self.attn_proj, heads.transpose(1, 2).reshape(len(x), -1)).add_(x)
        return self.project(self.mlp_proj, F.gelu(self.expand(self.fc, self.ln_2(x)), approximate="tanh")).add_(x)


class Embedding(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.wte, self.wpe = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(CONTEXT, WIDTH)

    def forward(self, tokens: Tensor) -> Tensor:
        return (F.embedding(tokens, self.wte.weight) + self.wpe.weight).view(-1, WIDTH)


def head() -> nn.Module:
    return nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY, bias=False))


def batch() -> tuple[Tensor, Tensor]:
    """Returns the tokens, a sequence a row, and a target for each."""
    text = torch.randint(VOCABULARY, (BATCH, CONTEXT + 1), generator=torch.Generator().manual_seed(1))
    return text[:, :-1].contiguous(), text[:, 1:].flatten()


def updater(model: nn.Module, counted: Iterable[Tensor]) -> Callable[[], None]:
    """Returns what follows the backward pass. This rank contributes `counted` to the global norm."""
    parameters, counted = list(model.parameters()), list(counted)
    optimizer = torch.optim.AdamW(parameters, lr=1e-3, fused=True)

    def update() -> None:
        squares = nn.utils.get_total_norm([gradient(p) for p in counted], foreach=True).square()
        dist.all_reduce(squares)
        nn.utils.clip_grads_with_norm_(parameters, 1.0, squares.sqrt(), foreach=True)
        optimizer.step()
        optimizer.zero_grad()

    return update


def tensor() -> Callable[[], None]:
    blocks = [Block(dist.get_world_size()) for _ in range(LAYERS)]
    model = nn.Sequential(Embedding(), *blocks, head())
    update = updater(model, model.parameters() if dist.get_rank() == 0 else (p for b in blocks for p in b.sharded_parameters()))
    tokens, targets = batch()

    def step() -> None:
        F.cross_entropy(model(tokens), targets).backward()
        update()

    return step


def wait(*transfers: dist.Work | None) -> None:
    for transfer in transfers:
        assert transfer is not None
        transfer.wait()


def pipeline() -> Callable[[], None]:
    assert dist.get_world_size() == 2
    first = dist.get_rank() == 0
    blocks = [Block(1) for _ in range(LAYERS // 2)]
    model = nn.Sequential(Embedding(), *blocks) if first else nn.Sequential(*blocks, head())
    update = updater(model, model.parameters())
    tokens, targets = (whole.chunk(MICRO_BATCHES) for whole in batch())
    inbox = [torch.empty(len(part), WIDTH) for part in targets]

    def first_stage() -> None:
        receives = [dist.irecv(buffer, 1) for buffer in inbox]
        outputs, sends = {}, []
        for i in range(MICRO_BATCHES + 1):
            if i < MICRO_BATCHES:
                outputs[i] = model(tokens[i])
                sends.append(dist.isend(outputs[i].detach(), 1))
            if i > 0:
                wait(receives[i - 1])
                outputs.pop(i - 1).backward(inbox[i - 1])
        wait(*sends)
        update()

    def last_stage() -> None:
        receives = [dist.irecv(buffer, 0) for buffer in inbox]
        sends = []
        for i in range(MICRO_BATCHES):
            wait(receives[i])
            x = inbox[i].detach().requires_grad_()
            (F.cross_entropy(model(x), targets[i]) / MICRO_BATCHES).backward()
            sends.append(dist.isend(gradient(x), 0))
        wait(*sends)
        update()

    return first_stage if first else last_stage


if __name__ == "__main__":
    join()
    torch.manual_seed(1)  # so that replicated weights are equal
    for case in sys.argv[1:]:
        report(case, {"tensor": tensor, "pipeline": pipeline}[case]())
    dist.destroy_process_group()
