"""The measurements of bench/compare that need no peer. Each prints a section of Markdown."""

from pathlib import Path

from benchmarks import Unet, print_table
from programs import Program, Programs

PASSES = ["forward", "input gradient", "weight gradient"]
GPU_STEPS = [Unet(32, 5, 2, "128x128x128"), Unet(16, 3, 2, "40x56x40")]


def worst_by_kind(lines: list[list[str]]) -> list[list[str]]:
    """A line has a layer's name, a kind, and an error for each pass."""
    kinds: dict[str, list[list[float]]] = {}
    for _, kind, *errors in lines:
        kinds.setdefault(kind, []).append([float(error) for error in errors])
    return [[kind, *(f"{max(one):.1e}" for one in zip(*rows, strict=True))] for kind, rows in kinds.items()]


def measure_rounding(programs: Programs, shapes: Path) -> None:
    print(f"## The error of Conv3d against f64, on the worst layer of {shapes.name}\n")
    print("In f32, the largest error over the largest result:\n")
    print_table(["algorithms", *PASSES], worst_by_kind(programs.voxgrad.lines("error", shapes)))
    mixed = Program("env", "VOXGRAD_PRECISION=mixed", *programs.voxgrad.command)
    print("In mixed, the RMS error over the RMS result:\n")
    print_table(["data", *PASSES], worst_by_kind(mixed.lines("rms", shapes)))


def count_gpu_cost(programs: Programs) -> None:
    rows = []
    for unet in GPU_STEPS:
        for precision in ("mixed", "tf32", "f32"):
            settings = ("-u", "VOXGRAD_DEVICE", f"VOXGRAD_PRECISION={precision}")
            [counts] = Program("env", *settings, programs.beside("vg-gpu-cost")).lines(*unet)
            rows.append([str(unet), precision, *counts])
    print("## A U-Net training step on a simulated H100\n")
    print_table(["width levels batch size", "precision", "launches", "GB", "host ms", "on tensor cores"], rows)
