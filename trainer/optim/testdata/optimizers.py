"""Trains with torch.optim for pytorch_test.go. It reads the problem as JSON, and writes an outcome for each recipe."""

import json
import sys
from typing import Any

import torch


def train(problem: dict[str, Any], recipe: dict[str, Any]) -> dict[str, Any]:
    params = [torch.tensor(values, dtype=torch.float64) for values in problem["Weights"]]
    groups = [{"params": [p], "weight_decay": decay} for p, decay in zip(params, problem["Decays"], strict=True)]
    optimizer: torch.optim.Optimizer
    if recipe["AdamW"]:
        optimizer = torch.optim.AdamW(groups, betas=(recipe["Beta1"], recipe["Beta2"]), eps=recipe["Eps"])
    else:
        optimizer = torch.optim.SGD(groups, momentum=recipe["Beta1"])
    norms = []
    for rate, grads in zip(problem["Rates"], problem["Grads"], strict=True):
        for group, p, grad in zip(optimizer.param_groups, params, grads, strict=True):
            group["lr"], p.grad = rate, torch.tensor(grad, dtype=torch.float64)
        norms.append(torch.nn.utils.clip_grad_norm_(params, recipe["MaxNorm"] or torch.inf).item())
        optimizer.step()
    names = {f"w{i}.{name}" for i, p in enumerate(params) for name in optimizer.state[p] if name != "step"}
    return {"Weights": [p.tolist() for p in params], "Norms": norms, "StateNames": sorted(names)}


if __name__ == "__main__":
    given = json.load(sys.stdin, parse_int=float)
    json.dump([train(given, recipe) for recipe in given["Recipes"]], sys.stdout)
