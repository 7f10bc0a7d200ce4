"""PyTorch as people run it on a GPU, for `./run gpu-check`: training steps, and cuDNN layer by layer."""

import argparse
import gc
import math
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parent))
from torch_time import LAYOUTS
from torch_unet import CHANNELS, CLASSES, make_optimizer, make_unet, unet_loss, volume_size

SKIPPED = 77
WARM_UP_RUNS = 2
TIMED_RUNS = 5
# An idle GPU needs a while to raise its clock.
STEP_SECONDS = {"cuda": 0.5, "cpu": 0}
# TF32 is PyTorch's default: cuDNN may round to it, and matrix products may not. The last two are AMP.
AUTOCAST = {"bf16": torch.bfloat16, "fp16": torch.float16}
STEP_PRECISIONS = (*AUTOCAST, "tf32")
LAYER_PRECISIONS = ("f32", "tf32", "bf16")
# On a GPU, far more than its cache holds.
COPY_BYTES = {"cuda": 1 << 30, "cpu": 1 << 20}
COPIES = 10


def fastest_ms(run: Callable[[], object], device: str, least_seconds: float = 0) -> float:
    """Leaves the peak of device memory at that of the timed runs, without what cuDNN's search took."""
    seconds: list[float] = []
    while len(seconds) < WARM_UP_RUNS + TIMED_RUNS or sum(seconds[WARM_UP_RUNS:]) < least_seconds:
        if device == "cuda" and len(seconds) == WARM_UP_RUNS:
            torch.cuda.reset_peak_memory_stats()
        start = time.perf_counter()
        run()
        if device == "cuda":
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return 1000 * min(seconds[WARM_UP_RUNS:])


def set_precision(precision: str) -> None:
    torch.backends.cudnn.allow_tf32 = precision != "f32"


def time_step(unet: str, layout: str, precision: str, options: argparse.Namespace) -> float:
    width, levels, batch, size = unet.split()
    device, memory_format = options.device, LAYOUTS[layout]
    set_precision(precision)
    model = make_unet(int(width), int(levels)).to(device, memory_format=memory_format)
    images = torch.randn(int(batch), CHANNELS, *volume_size(size), device=device)
    images = images.contiguous(memory_format=memory_format)
    labels = torch.randint(0, CLASSES, (int(batch), *volume_size(size)), device=device)
    optimizer = make_optimizer("adamw", list(model.parameters()))
    scaler = torch.amp.GradScaler(device, enabled=precision == "fp16")
    loss_of = torch.compile(unet_loss, dynamic=False) if options.compile else unet_loss

    def step() -> None:
        with torch.autocast(device, AUTOCAST.get(precision), enabled=precision in AUTOCAST):
            loss = loss_of(model, images, labels)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        if not math.isfinite(loss.item()):
            sys.exit(f"the loss of {unet} in {precision} is not finite")

    return fastest_ms(step, device, STEP_SECONDS[device])


def print_copy_bandwidth(device: str) -> None:
    source = torch.rand(COPY_BYTES[device] // 4, device=device)
    target = torch.empty_like(source)
    ms = fastest_ms(lambda: [target.copy_(source) for _ in range(COPIES)], device) / COPIES
    print(f"copy on {device}: {2e-6 * COPY_BYTES[device] / ms:.0f} GB/s, read and written")


def print_steps(options: argparse.Namespace) -> None:
    if not options.compile:
        print(f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}")
        print_copy_bandwidth(options.device)
    for precision in ("bf16",) if options.compile else STEP_PRECISIONS:
        for unet in options.unets:
            for layout in [options.layout] if options.layout else LAYOUTS:
                gc.collect()  # or the last model would count in the peak
                ms = time_step(unet, layout, precision, options)
                mib = torch.cuda.max_memory_allocated() / 2**20 if options.device == "cuda" else 0
                name = f"{precision}{'-compiled' if options.compile else ''} {layout}"
                print(f"step {unet}: PyTorch {name} {ms:.3f} ms, {mib:.0f} MiB")


def time_layer(columns: list[str], precision: str, device: str) -> list[float]:
    """Forward, input gradient and weight gradient. Tensor cores get the layout that they want."""
    batch, channels_in, channels_out, groups = (int(columns[i]) for i in (1, 2, 3, 9))
    size, kernel, stride, padding, dilation = ([int(n) for n in text.split("x")] for text in columns[4:9])
    set_precision(precision)
    dtype = AUTOCAST.get(precision, torch.float32)
    layout = LAYOUTS["contiguous" if precision == "f32" else "channels_last"]
    x, weight = (
        torch.randn(*shape, dtype=dtype, device=device).contiguous(memory_format=layout)
        for shape in ((batch, channels_in, *size), (channels_out, channels_in // groups, *kernel))
    )
    settings = (stride, padding, dilation, False, [0, 0, 0], groups)
    forward = partial(torch.ops.aten.convolution, x, weight, None, *settings)
    backward = partial(torch.ops.aten.convolution_backward, torch.randn_like(forward()), x, weight, None)
    passes = [
        forward,
        *(partial(backward, *settings, [of_input, not of_input, False]) for of_input in (True, False)),
    ]
    return [fastest_ms(run, device) for run in passes]


def print_layers(options: argparse.Namespace) -> None:
    layers = [line.split() for line in options.file.read_text().splitlines() if line and line[0] != "#"]
    totals = dict.fromkeys(LAYER_PRECISIONS, 0.0)
    print("layer, and PyTorch's ms for the same passes in", " | ".join(LAYER_PRECISIONS))
    for columns in layers:
        cells = []
        for precision in LAYER_PRECISIONS:
            times = time_layer(columns, precision, options.device)
            totals[precision] += sum(times)
            cells.append(" ".join(f"{ms:.3f}" for ms in times))
        print(columns[0], " | ".join(cells))
    print("each layer once, three passes: PyTorch", ", ".join(f"{p} {ms:.3f} ms" for p, ms in totals.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=COPY_BYTES, default="cuda")
    commands = parser.add_subparsers(required=True)
    steps = commands.add_parser("steps", help="a U-Net's training step in each precision and layout")
    steps.add_argument("unets", nargs="+", metavar="'WIDTH LEVELS BATCH DxHxW'")
    steps.add_argument("--compile", action="store_true", help="only bf16, under torch.compile")
    steps.add_argument("--layout", choices=LAYOUTS, help="only this one")
    steps.set_defaults(run=print_steps)
    layers = commands.add_parser("layers", help="the layers of a file, as `vg-bench conv` reads it")
    layers.add_argument("file", type=Path)
    layers.set_defaults(run=print_layers)
    options = parser.parse_args()

    if options.device == "cuda" and torch.version.cuda is None:
        print(f"PyTorch {torch.__version__} was built without CUDA", file=sys.stderr)
        sys.exit(SKIPPED)
    torch.backends.cudnn.benchmark = True
    options.run(options)


if __name__ == "__main__":
    main()
