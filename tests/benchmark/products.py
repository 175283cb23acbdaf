"""The workloads' matrix products in fp32, alone: ours, oneDNN's and those of the BLAS in PyTorch."""

import math
import subprocess
import sys
import time

from benchmark.sides import HELD_TO, KEEP_MEMORY, measure
from support.tenter import BUILD

# Tokens, inputs and outputs. A head runs on some of the tokens at a time.
LAYERS = {
    "`char` MLP": (768, 128, 512),
    "`vit` MLP": (6400, 128, 512),
    "`gpt2` MLP up": (1024, 768, 3072),
    "`gpt2` MLP down": (1024, 3072, 768),
    "`gpt2` head": (256, 768, 50257),
    "`llama` q, k, v": (1024, 576, 960),
    "`llama` down": (1024, 1536, 576),
}
# m, n, k, and whether each operand is transposed.
PRODUCTS = {
    f"{layer}, {name}": shape
    for layer, (tokens, inputs, outputs) in LAYERS.items()
    for name, shape in (
        ("forward", (tokens, outputs, inputs, 0, 1)),
        ("input's gradient", (tokens, inputs, outputs, 0, 0)),
        ("weight's gradient", (outputs, inputs, tokens, 1, 0)),
    )
}


def rates_on(device):
    shapes = "".join(" ".join(map(str, shape)) + "\n" for shape in PRODUCTS.values())
    return subprocess.check_output([BUILD / "tests/time-products", device], input=shapes, text=True).split()


def compare_products(options):
    environment = KEEP_MEMORY | HELD_TO.get(options.device, {})
    sides = [
        lambda: rates_on(options.device),
        lambda: rates_on("cpu:onednn"),
        lambda: measure([sys.executable, "-m", "benchmark.products"], environment)[0].split(),
    ]
    rounds = [[side() for side in sides] for _ in range(options.rounds)]
    print("| product, GFLOP/s | m x n x k | Tenter | oneDNN | PyTorch |\n|---|---|---|---|---|")
    for row, (name, (m, n, k, _, _)) in enumerate(PRODUCTS.items()):
        best = [max(float(rates[side][row]) for rates in rounds) for side in range(len(sides))]
        print(f"| {name} | {m} x {n} x {k} | {' | '.join(f'{rate:.0f}' for rate in best)} |")
    print()


def time_pytorch():
    """As tests/programs/time_products.c times ours."""
    import torch

    for m, n, k, transpose_a, transpose_b in PRODUCTS.values():
        a = torch.randn(k, m).T if transpose_a else torch.randn(m, k)
        b = torch.randn(n, k).T if transpose_b else torch.randn(k, n)
        out, least, calls, end = torch.zeros(m, n), math.inf, 0, time.perf_counter() + 0.33
        while calls < 3 or time.perf_counter() < end:
            start = time.perf_counter()
            torch.mm(a, b, out=out)
            least, calls = min(least, time.perf_counter() - start), calls + 1
        print(2e-9 * m * n * k / least)


if __name__ == "__main__":
    time_pytorch()
