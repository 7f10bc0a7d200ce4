"""main_loops.py BUILD NVDISASM WIDTH LEVELS BATCH DxHxW [SM...]: judges a U-Net step's tensor-core kernels.

No GPU is needed. The step runs under the stand-in driver, on a sample of each launch's blocks, in mixed
precision unless VOXGRAD_PRECISION names another. That counts wavefronts and sectors, and leaves the PTX of each
kernel, which ptxas then assembles.

A main loop is the innermost loop of machine code that holds a product (HMMA). Spills and divisions are looked
for in the whole kernel, and wavefronts and sectors are those of whole launches.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

LEAST_PRODUCT_SHARE = 0.6
MOST_WAVEFRONTS = 1.05
MOST_SECTORS = 1.15
CACHE_HEADER_BYTES = 8


def run(*command: object, **variables: str) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(
        [str(word) for word in command], env=os.environ | variables, capture_output=True, text=True, check=False
    )
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return done


def main_loops(sass: str) -> list[tuple[int, int]]:
    """The products and instructions of each main loop. Without a loop, the whole kernel counts as one."""
    opcodes: list[str] = []
    labels: dict[str, int] = {}
    loops = []
    for line in sass.splitlines():
        if label := re.match(r"(\.L_x_\d+):", line):
            labels[label[1]] = len(opcodes)
        elif instruction := re.match(r"\s+/\*[0-9a-f]+\*/\s+(?:@!?U?P\w+ )?(\w+)", line):
            opcodes.append(instruction[1])
            target = re.search(r"\((\.L_x_\d+)\)", line)
            if instruction[1] == "BRA" and target and target[1] in labels:
                loops.append(range(labels[target[1]], len(opcodes)))
    loops.append(range(len(opcodes)))
    around_products = {
        min((loop for loop in loops if place in loop), key=len)
        for place, opcode in enumerate(opcodes)
        if opcode == "HMMA"
    }
    return [(sum(opcodes[place] == "HMMA" for place in loop), len(loop)) for loop in around_products]


def judge_code(cached: Path, nvdisasm: str, sm: str) -> bool:
    ptx, cubin = cached.with_suffix(".ptx"), cached.with_suffix(".cubin")
    ptx.write_bytes(cached.read_bytes()[CACHE_HEADER_BYTES:].rstrip(b"\0"))
    log = run("ptxas", f"-arch=sm_{sm}", "-v", ptx, "-o", cubin).stderr
    spilled = sum(int(count) for count in re.findall(r"(\d+) bytes (?:stack frame|spill stores)", log))
    divisions = len(re.findall(r"\b(?:div|rem)\.", ptx.read_text()))
    products, length = min(main_loops(run(nvdisasm, "-c", cubin).stdout), key=lambda loop: loop[0] / loop[1])
    passes = products / length >= LEAST_PRODUCT_SHARE and not spilled and not divisions
    registers = re.findall(r"Used (\d+) registers", log)[0]
    print(
        f"{'pass' if passes else 'FAIL'} sm_{sm} {cached.name}: {products} of {length} instructions are HMMA "
        f"({products / length:.0%}), {registers} registers, {spilled} bytes spilled, {divisions} divisions"
    )
    return passes


def judge_traffic(report: str, sm: str) -> bool:
    launches = re.findall(r"launch mma_\w+ .* wavefronts (\d+) ideal (\d+) sectors (\d+) ideal (\d+)", report)
    wavefronts = max(int(counts[0]) / int(counts[1]) for counts in launches)
    sectors = max(int(counts[2]) / int(counts[3]) for counts in launches)
    passes = wavefronts <= MOST_WAVEFRONTS and sectors <= MOST_SECTORS
    print(
        f"{'pass' if passes else 'FAIL'} sm_{sm}: the worst of {len(launches)} launches has "
        f"{wavefronts:.3f} times the ideal wavefronts, and {sectors:.3f} times the ideal sectors"
    )
    return passes


def judge(build: Path, nvdisasm: str, step: list[str], sm: str) -> bool:
    with tempfile.TemporaryDirectory() as cache:
        report = run(
            build / "bin/vg-bench",
            "profile",
            *step,
            LD_LIBRARY_PATH=f"{build}/stand-in:{os.environ.get('LD_LIBRARY_PATH', '')}",
            VOXGRAD_DEVICE="cuda",
            VOXGRAD_PRECISION=os.environ.get("VOXGRAD_PRECISION", "mixed"),
            VOXGRAD_CUDA_NVRTC="1",
            VOXGRAD_CUDA_SELF_TEST="0",
            VOXGRAD_CUDA_CACHE=cache,
            STAND_IN_SM=sm,
            STAND_IN_SAMPLE="2",
            STAND_IN_TRAFFIC="1",
        ).stderr
        verdicts = [judge_code(cached, nvdisasm, sm) for cached in sorted(Path(cache).glob("mma_*"))]
    return judge_traffic(report, sm) and all(verdicts)


if __name__ == "__main__":
    build, nvdisasm, *rest = sys.argv[1:]
    verdicts = [judge(Path(build).resolve(), nvdisasm, rest[:4], sm) for sm in rest[4:] or ["80", "89", "90"]]
    sys.exit(not all(verdicts))
