"""What `vg-bench grid` does, done by PyTorch. Prints: forward_ms forward_and_backward_ms"""

import argparse
import sys
import timeit
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

sys.path.insert(0, str(Path(__file__).parent))
from torch_unet import volume_size

TIMED_RUNS = 3
THETA = [[0.98, -0.1, 0.05, 0.02], [0.1, 0.97, -0.08, -0.03], [-0.05, 0.08, 0.99, 0.01]]


def fastest_ms(run: Callable[[], object]) -> float:
    _warm_up, *seconds = timeit.repeat(run, number=1, repeat=1 + TIMED_RUNS)
    return 1000 * min(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("channels", type=int)
    parser.add_argument("batch", type=int)
    parser.add_argument("size", type=volume_size, metavar="DxHxW")
    options = parser.parse_args()

    shape = [options.batch, options.channels, *options.size]
    thetas = torch.tensor(THETA).expand(options.batch, 3, 4)
    grid = functional.affine_grid(thetas, shape, align_corners=False).requires_grad_()
    volume, gradient = torch.randn(shape, requires_grad=True), torch.randn(shape)

    def forward() -> Tensor:
        return functional.grid_sample(volume, grid, align_corners=False)

    with torch.no_grad():
        forward_ms = fastest_ms(forward)
    both_ms = fastest_ms(lambda: torch.autograd.grad(forward(), [volume, grid], gradient))
    print(f"{forward_ms:.3f} {both_ms:.3f}")


if __name__ == "__main__":
    main()
