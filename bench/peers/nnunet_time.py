"""Times `voxgrad predict` and nnU-Net in turns on a results folder, on the CPU, and compares their masks.

voxgrad's time is that of the whole command. nnU-Net's runs from opening the model to the last saved mask, so it
leaves out Python's start and imports. Each runs in a process of its own, whose peak resident size is reported.
Needs nnunetv2, torch, nibabel and numpy.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def run_nnunet(model: Path, scans: Path, masks: Path) -> None:
    # A child's peak memory starts from its parent's, so the parent must not import these.
    import torch  # noqa: PLC0415
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor  # noqa: PLC0415

    masks.mkdir(exist_ok=True)
    start = time.perf_counter()
    predictor = nnUNetPredictor(device=torch.device("cpu"), perform_everything_on_device=False, allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(str(model), None)
    predictor.predict_from_files_sequential(str(scans), str(masks), overwrite=True)
    print(time.perf_counter() - start)


def measure(command: list[str | Path]) -> tuple[float, float, str]:
    """Gives the command's seconds, its peak MiB and what it printed."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{command[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024, output


def agreement(ours: Path, theirs: Path) -> float:
    import nibabel  # noqa: PLC0415
    import numpy as np  # noqa: PLC0415

    equal = total = 0
    for file in sorted(theirs.glob("*.nii*")):
        one, other = (np.asarray(nibabel.load(folder / file.name).dataobj) for folder in (ours, theirs))
        equal += int(np.count_nonzero(one == other))
        total += one.size
    return equal / total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a results folder of nnU-Net")
    parser.add_argument("scans", type=Path, help="a folder of scans, named as nnU-Net needs them")
    parser.add_argument("--voxgrad", type=Path, default=Path("out/bin/voxgrad"))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--only-nnunet", type=Path, metavar="MASKS", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.only_nnunet:
        run_nnunet(given.model, given.scans, given.only_nnunet)
        return

    with tempfile.TemporaryDirectory() as scratch:
        ours, theirs = Path(scratch, "ours"), Path(scratch, "theirs")
        flags = ["--overwrite", "--precision", "f32"]
        print("| voxgrad, s | nnU-Net, s | Speed-up | voxgrad, MiB | nnU-Net, MiB |\n|" + "---:|" * 5)
        for _round in range(given.rounds):
            seconds, peak, _ = measure([given.voxgrad, "predict", given.model, given.scans, "--out", ours, *flags])
            _, their_peak, output = measure([sys.executable, __file__, given.model, given.scans, "--only-nnunet", theirs])
            their_seconds = float(output.split()[-1])
            print(f"| {seconds:.2f} | {their_seconds:.1f} | {their_seconds / seconds:.1f} | {peak:.0f} | {their_peak:.0f} |")
        print(f"\nThe masks agree on {agreement(ours, theirs):.3%} of the voxels.")


if __name__ == "__main__":
    main()
