"""Checks a checkpoint of ours with safetensors, and saves some as PyTorch's users do.

Usage: interop.py OURS OUT. compatibility_test.go has the other side.
"""

import json
import sys
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

INDEX = "model.safetensors.index.json"


def counting(dtype: torch.dtype, *shape: int) -> torch.Tensor:
    return (torch.arange(torch.Size(shape).numel()) + 1).to(dtype).reshape(shape)


def crc32c(data: bytes) -> str:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (crc & 1) * 0x82F63B78
    return f"{crc ^ 0xFFFFFFFF:08x}"


def check(ours: Path) -> None:
    index = json.loads((ours / INDEX).read_text())
    tensors: dict[str, torch.Tensor] = {}
    for file in set(index["weight_map"].values()):
        with safe_open(ours / file, "pt") as opened:
            metadata = opened.metadata()
        assert metadata["format"] == "pt"
        for name, tensor in load_file(ours / file).items():
            assert index["weight_map"][name] == file
            data = tensor.reshape(-1).view(torch.uint8).numpy().tobytes()
            assert metadata[f"lbcomm.crc32c.{name}"] == crc32c(data)
            tensors[name] = tensor
    assert tensors.keys() == index["weight_map"].keys()
    assert index["metadata"]["total_size"] == sum(t.nbytes for t in tensors.values())

    assert tensors.pop("progress").dtype == torch.uint8
    expected = {
        "layer.weight": counting(torch.float32, 5, 3),
        "layer.bias": counting(torch.float64, 1, 5),
        "half": counting(torch.float16, 3, 1),
        "brain": counting(torch.bfloat16, 1, 3),
        "bytes": counting(torch.int8, 3, 3),
        "empty": counting(torch.float32, 0, 4),
        "complex": counting(torch.float32, 1, 2, 2),
        "opt.step": torch.tensor(7),
    }
    torch.testing.assert_close(tensors, expected, rtol=0, atol=0)


def save(out: Path) -> None:
    first = {
        "f16": counting(torch.float16, 5, 3),
        "bf16": counting(torch.bfloat16, 7),
        "f32": counting(torch.float32, 4, 2, 3, 3),
        "unwanted": counting(torch.float8_e4m3fn, 3),
    }
    second = {
        "f64": counting(torch.float64),
        "i64": counting(torch.int64, 2, 2),
        "c64": torch.view_as_complex(counting(torch.float32, 2, 2)),
        "mask": counting(torch.bool, 3),
    }
    for name in "single", "blobs", "snapshots/main":
        (out / name).mkdir(parents=True)
    save_file(first | second, out / "single" / "model.safetensors")

    # Hugging Face's cache has the files under other names, and links to them.
    def cache(name: str) -> Path:
        blob = crc32c(name.encode())
        (out / "snapshots/main" / name).symlink_to(f"../../blobs/{blob}")
        return out / "blobs" / blob

    weight_map: dict[str, str] = {}
    for i, tensors in enumerate((first, second), start=1):
        file = f"model-{i:05d}-of-00002.safetensors"
        save_file(tensors, cache(file), metadata={"format": "pt"})
        weight_map |= dict.fromkeys(tensors, file)
    total = sum(t.nbytes for t in (first | second).values())
    index = {"metadata": {"total_size": total}, "weight_map": weight_map}
    cache(INDEX).write_text(json.dumps(index, indent=2))


if __name__ == "__main__":
    check(Path(sys.argv[1]))
    save(Path(sys.argv[2]))
