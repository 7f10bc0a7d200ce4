"""Builds, installs and runs the programs that bench/compare sets side by side."""

import functools
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

BENCH = Path(__file__).resolve().parent
ROOT = BENCH.parent

# For each conda prefix: its packages, and a file that shows it is usable.
PREFIXES = {
    "torch": (["python=3.12", "pytorch-cpu", "numpy", "safetensors", "pip"], "bin/python"),
    "onednn": (["onednn=3.*=omp*"], "include/dnnl.h"),
}

Word = str | int | Path


class CompareError(Exception):
    """A failure whose message is all that the user needs."""


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def execute(command: Sequence[Word], *, capture: bool = False, folder: Path | None = None) -> str:
    """Returns the command's stdout if `capture` is set. All its other output goes to our stderr."""
    words = [str(word) for word in command]
    try:
        stdout = subprocess.PIPE if capture else sys.stderr
        done = subprocess.run(words, cwd=folder, stdout=stdout, text=True, check=False)
    except OSError as error:
        raise CompareError(f"cannot run {words[0]}: {error.strerror}") from error
    if done.returncode != 0:
        raise CompareError(f"`{shlex.join(words)}` ended with status {done.returncode}")
    return done.stdout or ""


class Program:
    """A command that prints lines of words."""

    def __init__(self, *command: Word) -> None:
        self.command = command

    def lines(self, *arguments: Word) -> list[list[str]]:
        return [line.split() for line in execute([*self.command, *arguments], capture=True).splitlines()]

    def numbers(self, *arguments: Word) -> list[float]:
        return [float(word) for line in self.lines(*arguments) for word in line]

    def version(self) -> str:
        return self.lines("--version")[0][0]


@dataclass
class Programs:
    """Each program is prepared when it is first used, so a benchmark installs only the peer that it needs."""

    scratch: Path
    given_bin: Path | None
    given_peers: Path | None
    given_ggml: Path | None

    @functools.cached_property
    def voxgrad(self) -> Program:
        if not self.given_bin:
            execute([ROOT / "run", "build"], folder=ROOT)
        return Program((self.given_bin or ROOT / "out/bin").resolve() / "vg-bench")

    @functools.cached_property
    def library(self) -> Path:
        build = Path(str(self.voxgrad.command[0])).parent.parent
        return (build / "lib" if (build / "lib").is_dir() else build / "release/lib") / "libvoxgrad.so"

    def beside(self, name: str) -> Path:
        """Another program of the same build."""
        return Path(str(self.voxgrad.command[0])).with_name(name)

    def python_packages(self, *names: str) -> list[str]:
        """Installs them beside PyTorch, unless the peers were given, and returns their versions."""
        python = self.prefix("torch") / "bin/python"
        if not self.given_peers:
            execute([python, "-I", "-m", "pip", "install", "--quiet", *names])
        script = "import importlib.metadata as m, sys; print(*map(m.version, sys.argv[1:]))"
        return Program(python, "-I", "-c", script).lines(*names)[0]

    @functools.cached_property
    def pytorch(self) -> Program:
        return self.torch_script("torch_unet.py")

    def torch_script(self, name: str) -> Program:
        # -I keeps the user's own Python packages out of the peer.
        return Program(self.prefix("torch") / "bin/python", "-I", "-B", BENCH / "peers" / name)

    @functools.cached_property
    def openvino(self) -> Program:
        self.python_packages("onnx", "openvino", "nncf")
        return self.torch_script("openvino_time.py")

    @functools.cached_property
    def onednn(self) -> Program:
        return self.compile("onednn", self.prefix("onednn"), ["parse.c", "shapes.c"], ["-ldnnl"])

    @functools.cached_property
    def ggml(self) -> Program:
        library = self.library.parent
        flags = [
            "-O3",
            "-march=native",
            "-fopenmp",
            f"-I{ROOT}/include",
            f"-L{library}",
            f"-Wl,-rpath,{library}",
        ]
        libraries = ["-lvoxgrad", "-lggml", "-lggml-base", "-lggml-cpu"]
        return self.compile("ggml", (self.given_ggml or install_ggml()).resolve(), [], [*flags, *libraries])

    def compile(self, name: str, prefix: Path, helpers: list[str], flags: list[str]) -> Program:
        compiler = [*shlex.split(os.environ.get("CC") or "cc"), "-std=c11", "-D_GNU_SOURCE", "-O2"]
        sources = [BENCH / source for source in (f"peers/{name}.c", "measure.c", *helpers)]
        folders = [f"-I{ROOT}", f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
        execute([*compiler, *folders, *sources, "-o", self.scratch / name, *flags, "-lm"])
        return Program(self.scratch / name)

    def prefix(self, name: str) -> Path:
        packages, proof = PREFIXES[name]
        prefix = (self.given_peers or ROOT / "out/peers").resolve() / name
        if not (prefix / proof).exists():
            if self.given_peers:
                raise CompareError(f"--peers: {prefix / proof} does not exist")
            install(prefix, packages)
        return prefix


def install(prefix: Path, packages: list[str]) -> None:
    arguments = ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", *packages]
    if not shutil.which("micromamba"):
        raise CompareError(
            "micromamba, which installs the peers, is not on the PATH. Install it, or make this prefix "
            f"yourself and try again:\n  conda {shlex.join([*arguments, '--prefix', str(prefix)])}"
        )
    note(f"installing {' '.join(packages)} in {prefix}, once")
    try:
        execute(["micromamba", *arguments, "--prefix", prefix])
    except (CompareError, KeyboardInterrupt):
        shutil.rmtree(prefix, ignore_errors=True)  # half a prefix would pass for a whole one next time
        raise


def install_ggml() -> Path:
    """Packaged builds of ggml leave out the CPU's wider instructions, so this compiles one."""
    prefix = ROOT / "out/peers/ggml"
    if not (prefix / "include/ggml.h").exists():
        note(f"compiling ggml in {prefix}, once")
        execute([sys.executable, "-m", "venv", prefix / "installer"])
        source = ["--no-deps", "--no-binary", "llama-cpp-python", "llama-cpp-python"]
        execute([prefix / "installer/bin/pip", "install", "--quiet", "--target", prefix, *source])
    return prefix
