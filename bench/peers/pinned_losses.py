"""Prints tests/nn/pytorch_losses.h: PyTorch's losses for the run in tests/nn/test_training.c."""

import math

import torch
from torch import Tensor

from torch_unet import CLASSES, descend, make_optimizer, make_unet, unet_loss

STEPS = 20
SHAPE = (2, 1, 8, 12, 8)


def noise(shape: tuple[int, ...], salt: int) -> Tensor:
    """Multiples of 2^-15 within 1 of zero, which f32 holds exactly."""
    index = torch.arange(math.prod(shape)) + 1000 * salt
    return ((index * index * 31 + index * 7919) % 65521 / 32768 - 1).reshape(shape).double()


def losses(name: str) -> list[float]:
    unet = make_unet(width=4, levels=3).double()
    with torch.no_grad():
        for salt, parameter in enumerate(unet.parameters()):
            parameter.copy_(noise(parameter.shape, salt) / 2)
    optimizer = make_optimizer(name, list(unet.parameters()))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, STEPS) if name == "one-cycle" else None
    found = []
    for step in range(STEPS):
        images = noise(SHAPE, 100 + step)
        found.append(descend(optimizer, unet_loss(unet, images, ((images[:, 0] + 1) * CLASSES / 2).long())))
        if schedule:
            schedule.step()
    return found


if __name__ == "__main__":
    print(f"// Written by bench/peers/pinned_losses.py with PyTorch {torch.__version__}, in f64.")
    print(f"static const double pytorch_losses[][{STEPS}] = {{")
    for optimizer_name in ("adamw", "one-cycle", "sgd"):
        print(f"// {optimizer_name}\n{{{', '.join(map(repr, losses(optimizer_name)))}}},")
    print("};")
