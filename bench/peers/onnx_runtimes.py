"""Times voxgrad, ONNX Runtime and OpenVINO in turns on ONNX files, in f32 on the CPU.

The peers run with all their graph optimizations, and OpenVINO with fixed shapes and without copies. As in
`vg-bench onnx`, a time is the best of several runs after a warm-up.
Needs numpy, onnxruntime and openvino.
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import openvino

Feed = dict[str, np.ndarray]
Run = Callable[[], object]

LEAST_RUNS, LEAST_SECONDS = 2, 0.7  # NETWORK_EFFORT of bench/measure.h
LONG_SECONDS = 5.0  # one timed run of this length is steady enough


def fastest_ms(run: Run) -> float:
    deadline = time.perf_counter() + LEAST_SECONDS
    run()
    laps: list[float] = []
    while (len(laps) < LEAST_RUNS and sum(laps) < LONG_SECONDS) or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        laps.append(time.perf_counter() - start)
    return 1000 * min(laps)


def random_feed(path: Path) -> Feed:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    generator = np.random.default_rng(0)
    return {
        port.name: generator.standard_normal(
            [n if isinstance(n, int) else 1 for n in port.shape], dtype=np.float32
        )
        for port in session.get_inputs()
    }


def onnx_runtime(path: Path, feed: Feed, threads: int) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feed)


def open_vino(path: Path, feed: Feed, threads: int) -> Run:
    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(values.shape) for name, values in feed.items()})
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(feed, share_inputs=True, share_outputs=True)


def peer_ms(peer: Callable[[Path, Feed, int], Run], path: Path, feed: Feed, threads: int) -> float:
    """Infinite if the peer cannot load the network."""
    try:
        run = peer(path, feed, threads)
    except RuntimeError as error:
        print(f"{path}: {peer.__name__}: {str(error).strip().splitlines()[-1]}", file=sys.stderr)
        return math.inf
    return fastest_ms(run)


def voxgrad_ms(program: Path, path: Path, threads: int) -> float:
    environment = os.environ | {"VOXGRAD_THREADS": str(threads), "VOXGRAD_DEVICE": "cpu"}
    result = subprocess.run(
        [program, "onnx", path], env=environment, check=True, stdout=subprocess.PIPE, text=True
    )
    return float(result.stdout.split()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, metavar="VG_BENCH")
    parser.add_argument("paths", type=Path, nargs="+", metavar="FILE_OR_FOLDER")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--turns", type=int, default=1, help="how often each runtime is timed on each network")
    options = parser.parse_args()
    files = [
        file for path in options.paths for file in (sorted(path.glob("*.onnx")) if path.is_dir() else [path])
    ]
    if not files:
        parser.error("there are no ONNX files")

    print("| Network | voxgrad, ms | ONNX Runtime, ms | OpenVINO, ms |", end=" ")
    print("ONNX Runtime / voxgrad | OpenVINO / voxgrad |")
    print("|---|---|---|---|---|---|")
    ratios = []
    for path in files:
        feed = random_feed(path)
        ours, peers = math.inf, [math.inf, math.inf]
        for _ in range(options.turns):
            ours = min(ours, voxgrad_ms(options.program.resolve(), path, options.threads))
            for index, peer in enumerate((onnx_runtime, open_vino)):
                peers[index] = min(peers[index], peer_ms(peer, path, feed, options.threads))
        ratios.append([ms / ours for ms in peers])
        cells = [f"{ms:.1f}" for ms in (ours, *peers)] + [f"{ratio:.2f}" for ratio in ratios[-1]]
        cells = [cell.replace("inf", "cannot load it") for cell in cells]
        print(
            f"| {path.parent.name if path.stem == 'model' else path.stem} | {' | '.join(cells)} |", flush=True
        )
    columns = [list(filter(math.isfinite, column)) for column in zip(*ratios, strict=True)]
    means = [f"{statistics.geometric_mean(column):.2f}" if column else "" for column in columns]
    print(f"| geometric mean, of those that load | | | | {' | '.join(means)} |")


if __name__ == "__main__":
    main()
