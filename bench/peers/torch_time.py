"""What `vg-bench step`, `infer` and `resnet` do, done by PyTorch."""

import argparse
import sys
import timeit
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

sys.path.insert(0, str(Path(__file__).parent))
from torch_resnet import make_resnet, run_resnet
from torch_unet import CHANNELS, CLASSES, descend, features, make_optimizer, make_unet, unet_loss, volume_size

TIMED_RUNS = 6
LAYOUTS = {"contiguous": torch.contiguous_format, "channels_last": torch.channels_last_3d}


def peak_rss_mib() -> float:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024


def make_run(options: argparse.Namespace) -> Callable[[], float]:
    layout, is_resnet = LAYOUTS[options.layout], options.command == "resnet"
    model = (
        make_resnet(64, [2] * 4, bottleneck=False) if is_resnet else make_unet(options.width, options.levels)
    )
    model = model.to(memory_format=layout)
    images = torch.randn(options.batch, CHANNELS, *options.size).contiguous(memory_format=layout)
    labels = torch.randint(0, CLASSES, (options.batch, *(() if is_resnet else options.size)))

    def forward() -> Tensor:
        with torch.autocast(images.device.type, torch.bfloat16, enabled=options.bf16):
            if options.command == "infer":
                return model.head(features(model, images)).sum()
            if is_resnet:
                return nn.functional.cross_entropy(run_resnet(model, images), labels)
            return unet_loss(model, images, labels)

    compute = torch.compile(forward) if options.compile else forward
    if options.command == "infer":
        model.eval()
        infer: Callable[[], float] = torch.inference_mode()(lambda: float(compute()))
        return infer
    optimizer = make_optimizer("adamw", list(model.parameters()))
    return lambda: descend(optimizer, compute())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True, dest="command")
    for name in ("step", "infer", "resnet"):
        command = commands.add_parser(name)
        for number in ("batch",) if name == "resnet" else ("width", "levels", "batch"):
            command.add_argument(number, type=int)
        command.add_argument("size", type=volume_size, metavar="DxHxW")
        command.add_argument("layout", choices=LAYOUTS)
        command.add_argument("--compile", action="store_true", help="use torch.compile")
        command.add_argument("--bf16", action="store_true", help="use autocast")
        command.add_argument("--device", default="cpu")
    options = parser.parse_args()

    make_optimizer(
        "adamw", [torch.ones(1)]
    )  # the first optimizer imports much of PyTorch: not the model's cost
    start_up_mib = peak_rss_mib()
    if options.device != "cpu":  # a default device slows every call a little
        torch.set_default_device(options.device)
    # On a GPU: cuDNN's fastest algorithms, but in f32 like ours.
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    _warm_up, *seconds = timeit.repeat(make_run(options), number=1, repeat=1 + TIMED_RUNS)
    print(f"{1000 * min(seconds):.3f} {peak_rss_mib():.1f} {start_up_mib:.1f}")


if __name__ == "__main__":
    main()
