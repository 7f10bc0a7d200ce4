"""The comparisons of bench/compare on models from elsewhere. Each prints a section of Markdown."""

from pathlib import Path

from programs import Programs, execute


def run_script(programs: Programs, name: str, *arguments: str | int | Path) -> None:
    print(execute([*programs.torch_script(name).command, *arguments], capture=True), flush=True)


def compare_onnx(programs: Programs, paths: list[Path], threads: int, rounds: int) -> None:
    [runtime, openvino] = programs.python_packages("onnxruntime", "openvino")
    print(f"## Imported networks against ONNX Runtime {runtime} and OpenVINO {openvino}\n")
    print(f"Inference in f32, best of {rounds} round(s).\n")
    flags = ("--threads", threads, "--turns", rounds)
    run_script(programs, "onnx_runtimes.py", programs.beside("vg-bench"), *paths, *flags)


def compare_nnunet(programs: Programs, model: Path, scans: Path, rounds: int) -> None:
    [version] = programs.python_packages("nnunetv2")
    print(f"## Prediction against nnU-Net {version}\n\nBoth in f32, with a row for each round.\n")
    flags = ("--voxgrad", programs.beside("voxgrad"), "--rounds", rounds)
    run_script(programs, "nnunet_time.py", model, scans, *flags)
