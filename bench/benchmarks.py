"""The comparisons that bench/compare offers. Each prints a section of Markdown."""

import functools
import math
import os
import platform
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from programs import CompareError, Program, Programs, Word, note

Result = TypeVar("Result")
Network = tuple[Word, ...]  # the arguments of vg-bench
SpeedUps = dict[str, dict[str, float]]  # by our precision, and then by a label for the chart

PRECISIONS = ("f32", "mixed")
LAYOUTS = ("contiguous", "channels_last")
FAR_BEHIND = 1.15
LONG_STEP_MS = 5000  # the runs of one round then span long enough
NETWORK_TITLES = {"step": "U-Net step", "infer": "U-Net inference", "resnet": "ResNet-18 step"}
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


def describe_machine(programs: Programs) -> str:
    [[version, device, isa, threads]] = programs.voxgrad.lines("info")
    return f"voxgrad {version} ({device}, {isa}) on {threads} thread(s) of {cpu_name()}"


def best_conv_times(rounds: Sequence[list[list[str]]]) -> list[list[float]]:
    """For each shape, the best time of each pass over all rounds."""
    return [
        [min(map(float, times)) for times in zip(*(line[1:] for line in lines), strict=True)]
        for lines in zip(*rounds, strict=True)
    ]


def compare_conv(programs: Programs, shapes: Path, rounds: int) -> SpeedUps:
    voxgrad, onednn = programs.voxgrad, programs.onednn
    runs = {"voxgrad": lambda: voxgrad.lines("conv", shapes), "oneDNN": lambda: onednn.lines(shapes)}
    results = interleave("conv", rounds, runs)
    names = [line[0] for line in results["voxgrad"][0]]
    our_times, their_times = best_conv_times(results["voxgrad"]), best_conv_times(results["oneDNN"])

    rows, ratios = [], []
    for name, ours, theirs in zip(names, our_times, their_times, strict=True):
        pairs = [*zip(ours, theirs, strict=True), (sum(ours), sum(theirs))]
        ratios.append(sum(theirs) / sum(ours))
        rows.append([name, *(f"{our:.2f} / {their:.2f}" for our, their in pairs), f"{ratios[-1]:.2f}"])

    print(f"## Conv3d against oneDNN {onednn.version()}\n")
    print(f"{shapes.name} in f32. Milliseconds, voxgrad / oneDNN, best of {rounds} round(s).\n")
    print_table(["layer", "forward", "input gradient", "weight gradient", "all three", "speed-up"], rows)
    mean = statistics.geometric_mean(ratios)
    print(f"Geometric mean of the speed-ups: **{mean:.2f}**\n", flush=True)
    return {"f32": {f"Conv3d, mean of {len(ratios)} layers (oneDNN f32)": mean}}


def has_bf16_instructions() -> bool:
    """Without them, a peer's bf16 is emulated and far slower than its f32."""
    return bool({"avx512_bf16", "amx_bf16", "bf16"} & set(Path("/proc/cpuinfo").read_text().split())) and (
        os.environ.get("VOXGRAD_ISA") != "avx2"
    )


def voxgrad_runs(programs: Programs, network: Network) -> dict[str, Callable[[], list[float]]]:
    return {
        precision: functools.partial(
            Program("env", f"VOXGRAD_PRECISION={precision}", *programs.voxgrad.command).numbers, *network
        )
        for precision in PRECISIONS
    }


def time_network(programs: Programs, network: Network, rounds: int, *, compiled: bool) -> dict[str, Step]:
    """The best of each run. A setting of PyTorch that is far behind after one round takes no further turn."""
    pytorch = functools.partial(programs.torch_script("torch_time.py").numbers, *network)
    settings = [*LAYOUTS, *(f"{layout} --bf16" for layout in LAYOUTS if has_bf16_instructions())]
    runs = voxgrad_runs(programs, network) | {
        name: functools.partial(pytorch, *name.split()) for name in settings
    }
    title = " ".join(map(str, network))
    best = {name: Step(*numbers) for name, [numbers] in interleave(title, 1, runs).items()}
    fastest = min(settings, key=best.__getitem__)
    for name in settings:
        if best[name].ms > FAR_BEHIND * best[fastest].ms:
            del runs[name]
    if compiled:
        note(f"{title}: torch.compile")
        best["compiled"] = Step(*pytorch(*fastest.split(), "--compile"))
    later = interleave(f"{title}, again", 0 if best[fastest].ms > LONG_STEP_MS else rounds - 1, runs)
    return best | {name: min([best[name], *(Step(*numbers) for numbers in later[name])]) for name in later}


def label_of(network: Network) -> str:
    return f"{NETWORK_TITLES[str(network[0])]} {' '.join(map(str, network[1:]))}"


def compare_networks(
    programs: Programs, networks: Sequence[Network], rounds: int, *, compiled: bool
) -> SpeedUps:
    rows = []
    speed_ups: SpeedUps = {precision: {} for precision in PRECISIONS}
    for network in networks:
        best = time_network(programs, network, rounds, compiled=compiled and network[0] == "step")
        setting = min((name for name in best if name.startswith(LAYOUTS)), key=best.__getitem__)
        ours, theirs = [best[precision] for precision in PRECISIONS], best[setting]
        peer = f"PyTorch {'bf16' if 'bf16' in setting else 'f32'}"
        for precision in PRECISIONS:
            speed_ups[precision][f"{label_of(network)} ({peer})"] = theirs.ms / best[precision].ms
        memory = [*(step.peak_mib for step in ours), theirs.peak_mib - theirs.start_up_mib]
        rows.append(
            [
                label_of(network),
                " / ".join(f"{step.ms:.0f}" for step in ours),
                f"{theirs.ms:.0f} ({setting})",
                " / ".join(f"{theirs.ms / step.ms:.2f}" for step in ours),
                " / ".join(f"{mib:.0f}" for mib in memory),
            ]
        )
        if compiled:
            rows[-1].append(f"{best['compiled'].ms:.0f}" if "compiled" in best else "")
    print(f"## Networks against PyTorch {programs.pytorch.version()}\n")
    print(
        f"Best of {rounds} round(s), or of one for torch.compile and for steps over {LONG_STEP_MS} ms.\n"
        f"voxgrad is in {' / '.join(PRECISIONS)}, and PyTorch in its fastest layout and precision.\n"
        "Memory is voxgrad's whole peak RSS in each / PyTorch's growth over start-up.\n"
    )
    header = ["network", "voxgrad ms", "PyTorch ms", "speed-up", "MiB"]
    print_table([*header, "compiled ms"] if compiled else header, rows)
    return speed_ups


def compare_openvino(programs: Programs, unets: Sequence[Unet], rounds: int) -> SpeedUps:
    rows = []
    speed_ups: SpeedUps = {precision: {} for precision in PRECISIONS}
    floats = ["f32", "bf16"] if has_bf16_instructions() else ["f32"]
    for unet in unets:
        network = ("infer", *unet)
        runs = voxgrad_runs(programs, network) | {
            f"OpenVINO {name}": functools.partial(programs.openvino.numbers, name, *unet, programs.scratch)
            for name in (*floats, "int8")
        }
        best = {name: min(results)[0] for name, results in interleave(f"openvino {unet}", rounds, runs).items()}
        for peer in (min((f"OpenVINO {name}" for name in floats), key=best.__getitem__), "OpenVINO int8"):
            for precision in PRECISIONS:
                speed_ups[precision][f"{label_of(network)} ({peer})"] = best[peer] / best[precision]
            ours = " / ".join(f"{best[precision]:.0f}" for precision in PRECISIONS)
            ratios = " / ".join(f"{best[peer] / best[precision]:.2f}" for precision in PRECISIONS)
            rows.append([str(unet), peer, ours, f"{best[peer]:.0f}", ratios])
    print(f"## U-Net inference against OpenVINO {programs.openvino.version()}\n")
    print(f"Best of {rounds} round(s). voxgrad is in {' / '.join(PRECISIONS)}.\n")
    print_table(["width levels batch size", "peer", "voxgrad ms", "peer ms", "speed-up"], rows)
    return speed_ups


def compare_ops(programs: Programs) -> None:
    lines = programs.torch_script("torch_ops.py").lines(programs.library)
    print(f"## Ops against PyTorch {programs.pytorch.version()}\n")
    print("PyTorch's time over voxgrad's in f32, by the number of channels and the layout of both.\n")
    print_table(["op", "1", "3, planar", "32, planar", "3, last", "32, last"], lines)


def compare_scaling(programs: Programs, unets: Sequence[Unet], rounds: int) -> None:
    rows = []
    for unet in unets:
        depth, height, width = map(int, unet.size.split("x"))
        larger = unet._replace(size=f"{5 * depth // 2}x{2 * height}x{2 * width}")
        if 5 * depth % 2**unet.levels:
            larger = unet._replace(size=f"{5 * depth}x{2 * height}x{width}")
        runs = {
            "one thread": functools.partial(
                Program("env", "VOXGRAD_THREADS=1", *programs.voxgrad.command).numbers, "step", *unet
            ),
            "all threads": functools.partial(programs.voxgrad.numbers, "step", *unet),
            "ten times the voxels": functools.partial(programs.voxgrad.numbers, "step", *larger),
        }
        alone, usual, large = (
            min(Step(*numbers) for numbers in results)
            for results in interleave(f"scaling {unet}", rounds, runs).values()
        )
        ratios = (alone.ms / usual.ms, large.ms / usual.ms, large.peak_mib / usual.peak_mib)
        rows.append([str(unet), *(f"{ratio:.2f}" for ratio in ratios)])
    print(f"## Scaling\n\nRatios between U-Net steps, best of {rounds} round(s).\n")
    print_table(
        ["width levels batch size", "one thread / all", "time for 10x the voxels", "memory for 10x"], rows
    )
    forward, backward = programs.voxgrad.numbers("op")
    print(
        f"An op on 2x2 tensors takes {forward:.2f} us with its recording, and {backward:.2f} us in backward.\n"
    )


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
