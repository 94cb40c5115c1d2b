"""Times PyTorch's matrix product on GPU 0 as gpugemm times lbcomm's."""

import statistics
import time
from collections.abc import Callable

import torch

SIZE: int = 8192
WARM_UP: int = 3
ROUNDS: int = 15
REST: float = 0.3


def report(name: str, call: Callable[[], object]) -> None:
    time.sleep(REST)
    times: list[float] = []
    for _ in range(WARM_UP + ROUNDS):
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    print(f"{name:14} {statistics.median(times[WARM_UP:]) * 1e3:8.3f} ms")


def main() -> None:
    print(f"# {torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    a = 2 * torch.rand(SIZE, SIZE, device="cuda") - 1
    b, c = a.clone(), torch.empty_like(a)
    a16, b16, c16 = a.bfloat16(), b.bfloat16(), c.bfloat16()
    for name, precision in [("full", "highest"), ("TF32", "high")]:
        torch.set_float32_matmul_precision(precision)
        report(f"product {name}", lambda: torch.mm(a, b, out=c))
    # The first has operands and a result in bfloat16. The second does what lbcomm's BF16 does.
    report("product BF16", lambda: torch.mm(a16, b16, out=c16))
    report("from float32", lambda: torch.mm(a.bfloat16(), b.bfloat16(), out_dtype=torch.float32))
    report("convert", lambda: a16.copy_(a))
    report("add scaled", lambda: torch.add(a, b, alpha=2, out=c))


if __name__ == "__main__":
    main()
