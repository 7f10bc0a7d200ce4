"""check_manual.py BUILD [PAGE...]: runs the manual's examples against an installation of the test build.

It also checks that links lead somewhere, and that the names which the manual uses exist.
docs/internals/testing.md describes the words that mark an example.
"""

import gzip
import os
import random
import re
import shlex
import shutil
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"^```(\w*) ?(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SIDE, CASES = 8, 10
STRICT = "-Wall -Wextra -Werror -pedantic"
FLAGS = "$(pkg-config --cflags --libs voxgrad)"
HEADER = "#include <voxgrad/voxgrad.h>\n"
ENDING = 'if (!vg_ok(ctx)) return fprintf(stderr, "%s\\n", vg_error_message(ctx)), 1;\nvg_context_destroy(ctx);'
WITHOUT_A_PLAN = """
vg_tensor example = vg_zeros(ctx, VG_F32, VG_SHAPE(1, 1, 8, 8, 8));
vg_onnx_save(vg_unet(ctx, 1, 3, &(vg_unet_options){.width = 2, .levels = 2}), "monai.onnx",
             (vg_tensors){&example, 1}, &(vg_onnx_save_options){.fixed_sizes = true});
"""


class ExampleError(Exception):
    pass


def shell(script: str, folder: Path) -> None:
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise ExampleError(f"{script}\n{done.stdout[-2000:]}{done.stderr[-2000:]}")


def write_nifti(path: Path, voxels: Iterable[int]) -> None:
    header = bytearray(352)
    struct.pack_into("<i", header, 0, 348)
    struct.pack_into("<8h", header, 40, 3, SIDE, SIDE, SIDE, 1, 1, 1, 1)
    struct.pack_into("<2h", header, 70, 2, 8)  # bytes
    struct.pack_into("<9f", header, 76, 1, 1, 1, 1, 1, 1, 1, 1, len(header))
    struct.pack_into("<h", header, 252, 1)  # a qform, which is the unit matrix
    header[344:347] = b"n+1"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(header + bytes(voxels)))


def make_inputs(folder: Path, build: Path) -> None:
    """Makes a tiny stand-in for each file and folder that the examples name."""
    generator = random.Random(0)
    for case in range(CASES):
        labels = [generator.randrange(3) for _ in range(SIDE**3)]
        write_nifti(folder / f"scans/case{case}.nii.gz", (50 + 40 * label for label in labels))
        write_nifti(folder / f"labels/case{case}.nii.gz", labels)
    rows = "".join(f"case{case},{'adenoma' if case % 2 else 'normal'}\n" for case in range(CASES))
    (folder / "diagnoses.csv").write_text(f"case,diagnosis\n{rows}")
    (folder / "out").mkdir()
    (folder / "out/test").symlink_to(build)
    (folder / "out/bin").symlink_to(build / "bin")
    trainer = "nnUNet_results/Dataset004_Hippocampus/nnUNetTrainer__nnUNetPlans__3d_fullres"
    shutil.copytree(ROOT / "tests/compat/frozen/1.1.0/nnunet", folder / trainer)
    shell(
        """
        mkdir Task04_Hippocampus
        cp -r scans Task04_Hippocampus/imagesTr; cp -r labels Task04_Hippocampus/labelsTr
        cp -r Task04_Hippocampus OtherScanner; cp -r scans new_scans; cp diagnoses.csv new_diagnoses.csv
        cp scans/case0.nii.gz scan.nii.gz; cp scan.nii.gz scan_0000.nii.gz
        voxgrad train Task04_Hippocampus --out run --width 4 --steps 50
        voxgrad export run --out model.onnx
        voxgrad train scans --targets diagnoses.csv --out classifier --steps 5
        voxgrad export classifier --out classifier.onnx
        """,
        folder,
    )
    take_block("c", "run", WITHOUT_A_PLAN, folder)


def as_program(code: str) -> str:
    if "int main(" in code:
        return code
    context = "" if "vg_context *ctx =" in code else "vg_context *ctx = vg_context_create(NULL);\n"
    return f"{HEADER}int main(void) {{\n{context}{code}{ENDING}\n}}\n"


def take_block(language: str, how: str, code: str, folder: Path) -> None:
    if how.startswith("file="):
        with (folder / how.removeprefix("file=")).open("a") as file:
            file.write(code)
    elif (language, how) == ("sh", "run"):
        shell(code, folder)
    elif (language, how) == ("c", "compile"):
        (folder / "example.c").write_text(HEADER + code)
        shell(f"cc -std=c11 {STRICT} -c example.c {FLAGS}", folder)
    elif (language, how) == ("c", "run"):
        (folder / "example.c").write_text(as_program(code))
        shell(f"cc -std=c11 {STRICT} -Wno-unused example.c {FLAGS} -o example && ./example", folder)
    elif (language, how) == ("cpp", "run"):
        (folder / "example.cpp").write_text(code)
        shell(f"c++ -std=c++20 {STRICT} example.cpp {FLAGS} -o example && ./example", folder)
    elif (language, how) == ("cpp", "compile"):
        (folder / "example.cpp").write_text(f"#include <voxgrad/voxgrad.hpp>\n{code}")
        shell(f"c++ -std=c++17 {STRICT} -c example.cpp {FLAGS}", folder)
    elif how:
        raise ExampleError(f"a block of {language} cannot be marked {how}")


def run_page(page: Path, inputs: Path) -> list[str]:
    blocks = BLOCK.findall(page.read_text())
    if not blocks or not blocks[0][1]:
        return [f"{page} does not start with an example that is run"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(inputs, Path(scratch, "page"), symlinks=True))
        try:
            for block in blocks:
                take_block(*block, folder)
        except ExampleError as error:
            return [f"{page}: {error}"]
    return []


def anchors_of(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page: Path) -> Iterator[str]:
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", BLOCK.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            yield f"{page}: the link {link} leads nowhere"


def unknown_names(pages: list[Path]) -> Iterator[str]:
    name = re.compile(r"\b(?:vg|VG|VOXGRAD)_\w+")
    sources = [ROOT / "CMakeLists.txt", ROOT / "run"]
    for folder in ("include", "os", "core", "kernels", "graph", "ops", "io", "nn", "data", "segment", "cli"):
        sources += [path for path in (ROOT / folder).rglob("*") if path.suffix in {".c", ".h", ".hpp"}]
    known = {found for source in sources for found in name.findall(source.read_text())}
    for page in pages:
        for unknown in sorted(set(name.findall(page.read_text())) - known):
            yield f"{page} names {unknown}, but the code does not"


def install(build: Path, prefix: Path) -> None:
    shell(f"cmake --install {shlex.quote(str(build))} --prefix .", prefix)
    libraries = next(prefix.rglob("libvoxgrad.so")).parent
    os.environ.update(
        PATH=f"{prefix}/bin:{os.environ['PATH']}",
        CMAKE_PREFIX_PATH=str(prefix),
        PKG_CONFIG_PATH=f"{libraries}/pkgconfig",
        LD_LIBRARY_PATH=str(libraries),
        VOXGRAD_DEVICE="cpu",
        VOXGRAD_THREADS="1",
        OMPI_ALLOW_RUN_AS_ROOT="1",
        OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1",
        OMPI_MCA_rmaps_base_oversubscribe="1",
    )


def main() -> None:
    build = Path(sys.argv[1]).resolve()
    pages = [Path(page) for page in sys.argv[2:]] or [ROOT / "README.md", *sorted(ROOT.glob("docs/*/*.md"))]
    faults = [*unknown_names(pages), *(fault for page in pages for fault in broken_links(page))]
    with tempfile.TemporaryDirectory() as prefix, tempfile.TemporaryDirectory() as inputs:
        install(build, Path(prefix))
        make_inputs(Path(inputs), build)
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            faults += [
                fault for found in pool.map(lambda page: run_page(page, inputs), pages) for fault in found
            ]
    print(*faults, f"{len(pages)} pages, {len(faults)} fault(s)", sep="\n")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
