"""The U-Net of vg-bench in PyTorch. As a script, does what `vg-bench losses` does. bench/compare runs it."""

import argparse
import itertools
from pathlib import Path

import torch
from torch import Tensor, nn

CHANNELS = 1
CLASSES = 3
DICE_SMOOTH = 1e-5
DTYPES = {"f32": torch.float32, "f64": torch.float64}


def make_stage(in_channels: int, out_channels: int, first_stride: int = 1) -> nn.Sequential:
    layers = nn.Sequential()
    for channels, stride in [(in_channels, first_stride), (out_channels, 1)]:
        layers.append(nn.Conv3d(channels, out_channels, kernel_size=3, stride=stride, padding=1, bias=False))
        layers.append(nn.InstanceNorm3d(out_channels, affine=True))
        layers.append(nn.LeakyReLU(inplace=True))
    return layers


def make_unet(width: int, levels: int) -> nn.ModuleDict:
    """The layers of vg_unet, under the same names."""
    down, up, merge = nn.ModuleList([make_stage(CHANNELS, width)]), nn.ModuleList(), nn.ModuleList()
    for fine, coarse in itertools.pairwise(width * 2**level for level in range(levels)):
        down.append(make_stage(fine, coarse, first_stride=2))
        up.append(nn.ConvTranspose3d(coarse, fine, kernel_size=2, stride=2))
        merge.append(make_stage(fine + fine, fine))
    head = nn.Conv3d(width, CLASSES, kernel_size=1)
    return nn.ModuleDict({"down": down, "up": up, "merge": merge, "head": head})


def features(unet: nn.ModuleDict, volume: Tensor, level: int = 0) -> Tensor:
    """Runs the part of the U from `level` downwards."""
    skip = unet.down[level](volume)
    if level == len(unet.up):
        return skip
    joined = torch.cat((unet.up[level](features(unet, skip, level + 1)), skip), dim=1)
    return unet.merge[level](joined)


def soft_dice(logits: Tensor, labels: Tensor) -> Tensor:
    foreground = torch.arange(1, CLASSES, device=labels.device).view(1, -1, 1)
    target = (labels.flatten(1).unsqueeze(1) == foreground).to(logits.dtype)
    predicted = torch.softmax(logits, dim=1).flatten(2).narrow(1, 1, CLASSES - 1)
    overlap = torch.sum(predicted * target, dim=2)
    total = predicted.sum(dim=2) + target.sum(dim=2)
    return 1 - torch.mean((2 * overlap + DICE_SMOOTH) / (total + DICE_SMOOTH))


def unet_loss(unet: nn.ModuleDict, images: Tensor, labels: Tensor) -> Tensor:
    logits = unet.head(features(unet, images))
    return soft_dice(logits, labels) + nn.functional.cross_entropy(logits, labels)


def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> float:
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return float(loss.item())


def make_optimizer(name: str, parameters: list[Tensor]) -> torch.optim.Optimizer:
    """make_optimizer in bench/losses.c has the same settings."""
    if name == "sgd":
        return torch.optim.SGD(parameters, lr=1e-2, momentum=0.9, weight_decay=1e-3)
    return torch.optim.AdamW(parameters, lr=1e-3, weight_decay=1e-2, fused=True)


def write_start(options: argparse.Namespace) -> None:
    """Writes the weights and batches that `losses` reads."""
    from safetensors.torch import save_file  # noqa: PLC0415 - timing must work without the package

    torch.manual_seed(0)
    save_file(make_unet(options.width, options.levels).state_dict(), options.folder / "weights.safetensors")
    batches = {}
    for step in range(options.steps):
        images = torch.randn(options.batch, CHANNELS, *options.size)
        batches[f"images.{step}"] = images
        # Labels follow the intensity, so that the loss falls and a wrong update shows in it.
        batches[f"labels.{step}"] = torch.bucketize(images[:, 0], torch.linspace(0, 1, CLASSES - 1))
    save_file(batches, options.folder / "batches.safetensors")


def print_losses(options: argparse.Namespace) -> None:
    """Trains from the files in a folder, and prints each step's loss."""
    from safetensors.torch import load_file  # noqa: PLC0415 - timing must work without the package

    dtype = DTYPES[options.dtype]
    unet = make_unet(options.width, options.levels).to(dtype)
    unet.load_state_dict(load_file(options.folder / "weights.safetensors"))
    batches = load_file(options.folder / "batches.safetensors")
    steps = len(batches) // 2
    optimizer = make_optimizer(options.optimizer, list(unet.parameters()))
    schedule = None
    if options.optimizer == "one-cycle":
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=3e-3, total_steps=steps)
    for step in range(steps):
        print(
            descend(optimizer, unet_loss(unet, batches[f"images.{step}"].to(dtype), batches[f"labels.{step}"]))
        )
        if schedule:
            schedule.step()


def volume_size(text: str) -> tuple[int, int, int]:
    depth, height, width = map(int, text.split("x"))
    return depth, height, width


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--version", action="version", version=torch.__version__)
    commands = parser.add_subparsers(required=True, dest="command")
    actions = {"start": write_start, "losses": print_losses}
    start, losses = (commands.add_parser(name, help=action.__doc__) for name, action in actions.items())
    for command in (start, losses):
        command.add_argument("width", type=int)
        command.add_argument("levels", type=int)
    start.add_argument("batch", type=int)
    start.add_argument("size", type=volume_size, metavar="DxHxW")
    for command in (start, losses):
        command.add_argument("folder", type=Path)
    start.add_argument("steps", type=int)
    losses.add_argument("dtype", choices=DTYPES)
    losses.add_argument("optimizer", choices=["adamw", "one-cycle", "sgd"])
    options = parser.parse_args()
    actions[options.command](options)


if __name__ == "__main__":
    main()
