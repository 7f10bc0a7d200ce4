"""Moves weights between PyTorch and voxgrad by name. Usage: torch_weights.py LIBRARY FOLDER

Prints for each network the relative difference of the outputs: with PyTorch's weights in evaluation, then in
training, and with voxgrad's in evaluation after it has taken a step of its own.
"""

import ctypes
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

sys.path.insert(0, str(Path(__file__).parent))
from torch_binding import INT, POINTER, Handle, Voxgrad
from torch_resnet import make_resnet, run_resnet
from torch_unet import CHANNELS, CLASSES, features, make_unet


class ResnetOptions(ctypes.Structure):
    _fields_ = (("width", INT), ("blocks", ctypes.c_int * 4), ("bottleneck", ctypes.c_bool), ("rest", INT * 23))


def run_unet(model: nn.ModuleDict, volume: Tensor) -> Tensor:
    return model.head(features(model, volume))


def exchange(
    vg: Voxgrad,
    ours: POINTER,
    theirs: nn.ModuleDict,
    run: Callable[[nn.ModuleDict, Tensor], Tensor],
    path: Path,
) -> list[float]:
    volume = torch.randn(4, CHANNELS, 32, 48, 40)
    for parameter in theirs.parameters():  # so that no norm is left at 1 and 0
        parameter.add_(0.1 * torch.randn_like(parameter) * (parameter.dim() == 1))
    run(theirs.train(), volume)
    save_file(theirs.state_dict(), path)
    vg.call("module_load", None, ours, bytes(path))
    differences = [vg.difference(vg.forward(ours, volume, training=False), run(theirs.eval(), volume))]
    output = vg.forward(ours, volume, training=True)
    differences.append(vg.difference(output, run(theirs.train(), volume)))

    sgd = vg.call("sgd", POINTER, vg.ctx, vg.call("parameters", Handle, ours), ctypes.c_double(0.01), None)
    vg.call("backward", None, vg.call("mean", Handle, output))
    vg.call("optimizer_step", None, sgd)
    vg.call("module_save", None, ours, bytes(path))
    theirs.load_state_dict(load_file(path), strict=True)
    return [*differences, vg.difference(vg.forward(ours, volume, training=False), run(theirs.eval(), volume))]


def main(library: str, folder: str) -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    vg = Voxgrad(library)
    deep = ctypes.byref(ResnetOptions(16, (3, 4, 6, 3), True))
    for title, kind, options, theirs, run in [
        ("U-Net", "unet", None, make_unet(16, 3), run_unet),
        ("ResNet-18", "resnet", None, make_resnet(64, [2, 2, 2, 2], bottleneck=False), run_resnet),
        ("ResNet-50", "resnet", deep, make_resnet(16, [3, 4, 6, 3], bottleneck=True), run_resnet),
    ]:
        ours = vg.call(kind, POINTER, vg.ctx, INT(CHANNELS), INT(CLASSES), options)
        print(title, *exchange(vg, ours, theirs, run, Path(folder) / "exchanged.safetensors"))


if __name__ == "__main__":
    main(*sys.argv[1:])
