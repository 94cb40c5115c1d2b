"""Writes, as JSON for conv_pytorch_test.go, what the layers of a small convolutional network see, and their factors.

The arguments are the numbers of samples that the ranks have.
"""

import json
import sys
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Layer = nn.Conv2d | nn.Linear


def by_position(x: Tensor) -> Tensor:
    """Turns samples x channels x any positions into a row of channels for each position of each sample."""
    return x.reshape(*x.shape[:2], -1).mT.flatten(0, 1)


def patches(layer: Layer, x: Tensor) -> Tensor:
    if isinstance(layer, nn.Conv2d):
        assert not isinstance(layer.padding, str)
        x = functional.unfold(x, layer.kernel_size, layer.dilation, layer.padding, layer.stride)
    return by_position(x)


def passes(layers: list[Layer], images: Tensor, labels: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Returns each layer's patches, and the gradient of the mean loss by its outputs, with a row for each position."""
    x, inputs, outputs = images, [], []
    for layer in layers:
        layer.zero_grad()
        inputs.append(x.flatten(1) if isinstance(layer, nn.Linear) else x)
        outputs.append(layer(inputs[-1]))
        outputs[-1].retain_grad()
        x = outputs[-1].tanh()
    functional.cross_entropy(outputs[-1], labels).backward()

    samples = []
    for layer, x, y in zip(layers, inputs, outputs, strict=True):
        a, e = patches(layer, x), by_position(y.grad)
        # The two must give the gradient that PyTorch's own convolution has computed.
        assert layer.weight.grad is not None
        assert torch.allclose(e.T @ a, layer.weight.grad.flatten(1), rtol=0, atol=1e-12)
        samples.append((a, e))
    return samples


def describe(layer: Layer, per_sample: list[tuple[Tensor, Tensor]]) -> dict[str, Any]:
    """Returns a layer's shape and factors, from passes of one sample at a time."""
    a, g = (torch.stack(parts) for parts in zip(*per_sample, strict=True))
    samples, positions, inputs = a.shape
    if layer.bias is not None:
        a = functional.pad(a, (0, 1), value=1)
    return {
        "Inputs": inputs,
        "Outputs": g.shape[2],
        "Positions": positions,
        "HasBias": layer.bias is not None,
        "A": (torch.einsum("nti,ntj->ij", a, a) / samples).tolist(),
        "G": (torch.einsum("nti,ntj->ij", g, g) / (samples * positions)).tolist(),
    }


def main() -> None:
    torch.manual_seed(1)
    torch.set_default_dtype(torch.float64)
    counts = [int(arg) for arg in sys.argv[1:]]
    layers: list[Layer] = [
        nn.Conv2d(2, 4, 3, stride=2, padding=1),
        nn.Conv2d(4, 3, (2, 3), dilation=(2, 1), bias=False),
        nn.Linear(3 * 2 * 3, 5),
    ]
    images, labels = torch.randn(sum(counts), 2, 7, 9), torch.randint(5, (sum(counts),))
    shares = [
        [{"Inputs": a.tolist(), "Errors": e.tolist()} for a, e in passes(layers, x, y)]
        for x, y in zip(images.split(counts), labels.split(counts), strict=True)
    ]
    alone = [passes(layers, x, y) for x, y in zip(images.split(1), labels.split(1), strict=True)]
    described = [describe(layer, [sample[i] for sample in alone]) for i, layer in enumerate(layers)]
    json.dump({"Layers": described, "Shares": shares}, sys.stdout)


if __name__ == "__main__":
    main()
