"""The comparisons that bench/compare offers. Each prints a section of Markdown."""

import functools
import math
import platform
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from programs import CompareError, Programs, note

Result = TypeVar("Result")

LAYOUTS = ("contiguous", "channels_last")
OPTIMIZERS = {"adamw": "AdamW", "one-cycle": "AdamW + OneCycleLR", "sgd": "SGD + momentum + weight decay"}
LOSS_STEPS = 20
F64_LOSS_LIMIT = 1e-9
OUTPUT_LIMIT = 1e-4


class Unet(NamedTuple):
    width: int
    levels: int
    batch: int
    size: str

    def __str__(self) -> str:
        return " ".join(map(str, self))


class Step(NamedTuple):
    ms: float
    peak_mib: float
    start_up_mib: float


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Pads the columns, so that the table also reads well in a terminal."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    for label, *figures in (header, rule, *rows):
        cells = [label.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]
        print(f"| {' | '.join(cells)} |")
    print(flush=True)


def interleave(title: str, rounds: int, runs: Mapping[str, Callable[[], Result]]) -> dict[str, list[Result]]:
    """Takes turns, in reverse every other round, so that a drift in the machine's speed favours nobody."""
    results: dict[str, list[Result]] = {name: [] for name in runs}
    for index in range(rounds):
        for name in reversed(list(runs)) if index % 2 else runs:
            note(f"{title}, round {index + 1} of {rounds}: {name}")
            results[name].append(runs[name]())
    return results


def cpu_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def print_machine(programs: Programs) -> None:
    [[version, device, isa, threads]] = programs.voxgrad.lines("info")
    print(f"# voxgrad {version} ({device}, {isa})\n\nCPU: {cpu_name()}. Threads for each program: {threads}.\n")


def best_conv_times(rounds: Sequence[list[list[str]]]) -> list[list[float]]:
    """For each shape, the best time of each pass over all rounds."""
    return [
        [min(map(float, times)) for times in zip(*(line[1:] for line in lines), strict=True)]
        for lines in zip(*rounds, strict=True)
    ]


def compare_conv(programs: Programs, shapes: Path, rounds: int) -> None:
    voxgrad, onednn = programs.voxgrad, programs.onednn
    runs = {"voxgrad": lambda: voxgrad.lines("conv", shapes), "oneDNN": lambda: onednn.lines(shapes)}
    results = interleave("conv", rounds, runs)
    names = [line[0] for line in results["voxgrad"][0]]
    our_times, their_times = best_conv_times(results["voxgrad"]), best_conv_times(results["oneDNN"])

    rows, ratios = [], []
    for name, ours, theirs in zip(names, our_times, their_times, strict=True):
        pairs = [*zip(ours, theirs, strict=True), (sum(ours), sum(theirs))]
        ratios.append(sum(ours) / sum(theirs))
        rows.append([name, *(f"{our:.2f} / {their:.2f}" for our, their in pairs), f"{ratios[-1]:.2f}"])

    print(f"## Conv3d against oneDNN {onednn.version()}\n")
    print(
        f"{shapes.name} in f32. Milliseconds, voxgrad / oneDNN, best of {rounds} round(s). Lower is better.\n"
    )
    print_table(["layer", "forward", "input gradient", "weight gradient", "all three", "time ratio"], rows)
    print(f"Geometric mean of the time ratios: **{statistics.geometric_mean(ratios):.2f}**\n", flush=True)


def step_row(programs: Programs, unet: Unet, rounds: int) -> list[str]:
    runs = {"voxgrad": functools.partial(programs.voxgrad.numbers, "step", *unet)}
    runs |= {layout: functools.partial(programs.pytorch.numbers, "step", *unet, layout) for layout in LAYOUTS}
    results = interleave(f"step {unet}", rounds, runs)
    best = {name: min(Step(*numbers) for numbers in results[name]) for name in runs}
    ours, theirs = best["voxgrad"], min(best[layout] for layout in LAYOUTS)
    growth_mib = theirs.peak_mib - theirs.start_up_mib
    return [
        str(unet),
        f"{ours.ms:.1f}",
        " / ".join(f"{best[layout].ms:.1f}" for layout in LAYOUTS),
        f"{ours.ms / theirs.ms:.2f}",
        f"{ours.peak_mib:.0f}",
        f"{growth_mib:.0f}",
        f"{ours.peak_mib / growth_mib:.2f}" if growth_mib > 0 else "none",
    ]


def compare_step(programs: Programs, unets: Sequence[Unet], rounds: int) -> None:
    rows = [step_row(programs, unet, rounds) for unet in unets]
    print(f"## U-Net training step against PyTorch {programs.pytorch.version()}\n")
    print(
        f"f32, best of {rounds} round(s). PyTorch's times are {' / '.join(LAYOUTS)}, and both ratios use the "
        "faster.\nMemory is voxgrad's whole peak RSS against PyTorch's growth over start-up. Lower is better.\n"
    )
    times, memory = ["voxgrad ms", "PyTorch ms", "time ratio"], ["voxgrad MiB", "PyTorch MiB", "memory ratio"]
    print_table(["width levels batch size", *times, *memory], rows)


def largest_relative_difference(ours: Sequence[float], theirs: Sequence[float]) -> float:
    if not len(ours) == len(theirs) == LOSS_STEPS:
        raise CompareError(f"{LOSS_STEPS} losses were due, but voxgrad gave {len(ours)}, PyTorch {len(theirs)}")
    differences = [abs(our / their - 1) for our, their in zip(ours, theirs, strict=True)]
    return math.inf if any(map(math.isnan, differences)) else max(differences)  # max can overlook a NaN


def compare_losses(programs: Programs, unets: Sequence[Unet]) -> bool:
    """Returns whether f64 stays within its limit. Rounding errors grow in training, so f32 is only shown."""
    rows, agrees = [], True
    for unet in unets:
        programs.pytorch.lines("start", *unet, programs.scratch, LOSS_STEPS)
        for optimizer, title in OPTIMIZERS.items():
            note(f"losses {unet}: {title}")
            differences, theirs = {}, {}
            for dtype in ("f64", "f32"):
                arguments = ("losses", unet.width, unet.levels, programs.scratch, dtype, optimizer)
                ours, theirs[dtype] = programs.voxgrad.numbers(*arguments), programs.pytorch.numbers(*arguments)
                differences[dtype] = largest_relative_difference(ours, theirs[dtype])
            agrees &= differences["f64"] <= F64_LOSS_LIMIT
            course = f"{theirs['f64'][0]:.4f} to {theirs['f64'][-1]:.4f}"
            rows.append([str(unet), title, course, *(f"{value:.1e}" for value in differences.values())])

    print(f"## Losses against PyTorch {programs.pytorch.version()}\n")
    print(f"The largest relative difference in {LOSS_STEPS} steps from the same weights and batches.\n")
    print_table(["width levels batch size", "optimizer", "PyTorch's loss", "f64", "f32"], rows)
    print(f"f64 {'is within' if agrees else '**exceeds**'} the limit of {F64_LOSS_LIMIT:.0e}.\n", flush=True)
    return agrees


def compare_weights(programs: Programs) -> bool:
    """Returns whether all outputs are within their limit."""
    lines = programs.torch_script("torch_weights.py").lines(programs.library, programs.scratch)
    print(f"## Weights exchanged with PyTorch {programs.pytorch.version()}\n")
    print("The largest difference between the outputs, over the largest output, in f32.\n")
    rows = [[name, *(f"{float(word):.1e}" for word in words)] for name, *words in lines]
    print_table(
        ["network", "from PyTorch, evaluating", "from PyTorch, training", "to PyTorch, evaluating"], rows
    )
    return all(float(word) <= OUTPUT_LIMIT for line in lines for word in line[1:])
