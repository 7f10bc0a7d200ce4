"""Compiles the kernels in device/ to the generic PTX in generated/. Usage: embed_ptx.py PATH/libnvrtc.so.12

Use NVRTC 12.0 (conda-forge's cuda-nvrtc=12.0): drivers refuse PTX that is newer than they are.
"""

import ctypes
import hashlib
import re
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
HEADERS = {
    "arguments.h": HERE / "device/arguments.h",
    "common.cuh": HERE / "device/common.cuh",
    "core/backend/map_functions.h": HERE / "../../core/backend/map_functions.h",
    "kernels/shared/index_tables.h": HERE / "../shared/index_tables.h",
}
TYPES = {"f32": "float", "f64": "double"}


def strings(items: list[bytes]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * len(items))(*items)


def fetch(nvrtc: ctypes.CDLL, program: ctypes.c_void_p, what: str) -> str:
    size = ctypes.c_size_t()
    nvrtc[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    nvrtc[f"nvrtcGet{what}"](program, text)
    return text.value.decode()


def compile_family(nvrtc: ctypes.CDLL, source: Path, real: str) -> str:
    program = ctypes.c_void_p()
    texts, names = [path.read_bytes() for path in HEADERS.values()], [name.encode() for name in HEADERS]
    nvrtc.nvrtcCreateProgram(
        ctypes.byref(program),
        source.read_bytes(),
        source.name.encode(),
        len(HEADERS),
        strings(texts),
        strings(names),
    )
    options = [
        b"--gpu-architecture=compute_75",
        f"-Dreal={real}".encode(),
        f"-DREAL_IS_{real.upper()}".encode(),
    ]
    if nvrtc.nvrtcCompileProgram(program, len(options), strings(options)):
        sys.exit(fetch(nvrtc, program, "ProgramLog"))
    return fetch(nvrtc, program, "PTX")


def compact(ptx: str) -> str:
    """Without layout, comments and NVRTC's unused table of targets, which are a fifth of the text."""
    lines = (" ".join(line.split()).replace(", ", ",") for line in ptx.splitlines())
    return "".join(f"{line}\n" for line in lines if line and not re.match(r"//|\.global .*2nv6target", line))


def main(library: str) -> None:
    nvrtc = ctypes.CDLL(library)
    for source in sorted(HERE.glob("device/*.cu")):
        digest = hashlib.sha256(b"".join(path.read_bytes() for path in [*HEADERS.values(), source])).hexdigest()
        for name, real in TYPES.items():
            heading = f"// Written by embed_ptx.py from sources with SHA-256 {digest}\n"
            (HERE / "generated" / f"{source.stem}_{name}.ptx").write_text(
                heading + compact(compile_family(nvrtc, source, real))
            )


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    main(sys.argv[1])
