"""Takes one training step in PyTorch from a checkpoint of examples/transformer.

usage: reference.py JOB...

A job is a JSON file that names the checkpoint, the batch, the learning rate, and a folder. That gets the
next checkpoint, which also has the batch's "loss" and the gradient's "norm".
"""

import json
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(2, (self.heads, 3, -1)).permute(3, 0, 2, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return F.linear(mixed.transpose(1, 2).flatten(2), self.proj.weight, self.proj.bias)


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.ln_1, self.attn, self.ln_2 = nn.LayerNorm(width), Attention(width, heads), nn.LayerNorm(width)
        self.mlp = nn.ModuleDict({"fc": nn.Linear(width, 4 * width), "proj": nn.Linear(4 * width, width)})

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attn(self.ln_1(x))
        return torch.add(x, self.mlp["proj"](F.gelu(self.mlp["fc"](self.ln_2(x)), approximate="tanh")))


class GPT(nn.Module):
    def __init__(self, layers: int, width: int, heads: int, context: int, characters: int) -> None:
        super().__init__()
        self.wte, self.wpe = nn.Embedding(characters, width), nn.Embedding(context, width)
        self.h = nn.Sequential(*(Block(width, heads) for _ in range(layers)))
        self.ln_f, self.head = nn.LayerNorm(width), nn.Linear(width, characters, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        return F.linear(self.ln_f(self.h(self.wte(tokens) + self.wpe.weight)), self.head.weight)


def load(folder: Path) -> dict[str, Tensor]:
    index = json.loads((folder / "model.safetensors.index.json").read_text())
    return {name: tensor for file in set(index["weight_map"].values()) for name, tensor in load_file(folder / file).items()}


def step(checkpoint: str, sequences: list[list[int]], rate: float, result: str) -> None:
    saved = load(Path(checkpoint))
    config = {name.removeprefix("config."): int(value) for name, value in saved.items() if name.startswith("config.")}
    model = GPT(**config).to(saved["wte.weight"].dtype)
    model.load_state_dict({name: saved[name].view_as(p) for name, p in model.named_parameters()})  # a vector is saved as 1×n

    groups = [{"params": [p], "weight_decay": 0.1 if p.dim() == 2 else 0.0} for p in model.parameters()]
    optimizer = torch.optim.AdamW(groups, lr=rate, betas=(0.9, 0.99), eps=1e-6)
    moments = ("exp_avg", "exp_avg_sq")
    for name, p in model.named_parameters():
        optimizer.state[p] = {"step": saved["optimizer.step"].double(), **{m: saved[f"optimizer.{name}.{m}"].view_as(p) for m in moments}}

    tokens = torch.tensor(sequences)
    loss = F.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
    loss.backward()
    norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()

    saved |= {"loss": loss.detach(), "norm": norm, "optimizer.step": saved["optimizer.step"] + 1, **model.state_dict()}
    saved |= {f"optimizer.{name}.{m}": optimizer.state[p][m] for name, p in model.named_parameters() for m in moments}
    save_file(saved, Path(result) / "model.safetensors")


if __name__ == "__main__":
    for job in sys.argv[1:]:
        step(**json.loads(Path(job).read_text()))
