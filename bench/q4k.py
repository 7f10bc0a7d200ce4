"""The Q4_K comparisons of bench/compare. Each prints a section of Markdown."""

import functools
import statistics
from collections.abc import Sequence
from pathlib import Path

from benchmarks import interleave, print_table
from programs import Programs

SHAPES = [(5120, 3584), (4096, 4096), (11008, 4096), (1000, 2048)]
BATCHES = (1, 4, 16)
BYTES_PER_WEIGHT = 144 / 256
STREAMED_BYTES = 1 << 30


def gemv_row(programs: Programs, rows: int, columns: int, batch: int, rounds: int) -> list[str]:
    matrix_bytes = rows * columns * BYTES_PER_WEIGHT
    arguments = ("gemv", rows, columns, batch, int(STREAMED_BYTES / matrix_bytes))
    runs = {
        "voxgrad": functools.partial(programs.voxgrad.numbers, *arguments),
        "read": functools.partial(programs.ggml.numbers, "read"),
        "ggml": functools.partial(programs.ggml.numbers, *arguments),
    }
    results = interleave(f"gemv {rows}x{columns}, batch {batch}", rounds, runs)
    ours, [limit] = statistics.median(ms for [ms] in results["voxgrad"]), max(results["read"])
    plain, repacked = map(statistics.median, zip(*results["ggml"], strict=True))
    speed = 1e-6 * matrix_bytes / ours
    return [
        f"{rows}x{columns}",
        str(batch),
        f"{ours:.3f}",
        f"{plain:.3f} / {repacked:.3f}",
        f"{min(plain, repacked) / ours:.2f}",
        f"{speed:.1f} of {limit:.1f} ({speed / limit:.0%})",
    ]


def compare_gemv(programs: Programs, rounds: int) -> None:
    rows = [gemv_row(programs, *shape, batch, rounds) for shape in SHAPES for batch in BATCHES]
    print(f"## Q4_K products against ggml {programs.ggml.version()}\n")
    print(f"Milliseconds per matrix, cycling through 1 GiB of them; median of {rounds} round(s).\n")
    print_table(["matrix", "batch", "voxgrad", "ggml plain / repacked", "speed-up", "GB/s of weights"], rows)


def compare_quantizer(programs: Programs, files: Sequence[Path]) -> None:
    rows = []
    for title, arguments in [("normal", []), *((str(file), [file]) for file in files)]:
        count, theirs, ours, losses = programs.ggml.numbers("error", *arguments)
        rows.append([title, f"{count:,.0f}", f"{ours:.2%}", f"{theirs:.2%}", f"{losses:.0f}"])
    print(f"## Q4_K quantizer against ggml {programs.ggml.version()}\n")
    print("RMS error over RMS weight, for the matrices whose rows are whole blocks.\n")
    print_table(["weights", "count", "voxgrad", "ggml", "matrices where ggml is better"], rows)
