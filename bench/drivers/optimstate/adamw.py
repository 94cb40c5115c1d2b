"""Times PyTorch's fused AdamW after clip_grad_norm_ on one thread, on the parameters of main.go.

usage:  python adamw.py [LAYERS WIDTH]
output: pytorch,1,state_bytes,median_us
"""

import statistics
import sys
import time

import torch

WARM_UP, SAMPLES = 3, 21


def main() -> None:
    layers, width = map(int, sys.argv[1:] or ["4", "256"])
    torch.set_num_threads(1)
    weights = [(3 * width, width), (width, width), (4 * width, width), (width, 4 * width), (width, 1), (width, 1)]
    params = [torch.rand(shape) - 0.5 for _ in range(layers) for w in weights for shape in (w, w[:1])]
    for p in params:
        p.grad = torch.rand_like(p) - 0.5
    optimizer = torch.optim.AdamW(params, lr=1e-3, weight_decay=0.1, fused=True)
    seconds = []
    for _ in range(WARM_UP + SAMPLES):
        start = time.perf_counter()
        torch.nn.utils.clip_grad_norm_(params, 1.0, foreach=True)
        optimizer.step()
        seconds.append(time.perf_counter() - start)
    state = sum(tensor.nbytes for tensors in optimizer.state.values() for tensor in tensors.values())
    print(f"pytorch,1,{state},{statistics.median(seconds[WARM_UP:]) * 1e6:.0f}")


if __name__ == "__main__":
    main()
