"""Finetunes one MONAI network twice: all of it in PyTorch, and over Q4_K with `voxgrad finetune`.

The data is the Decathlon's hippocampus task with a folds.csv, divided as examples/finetune_q4k divides it.
Fold 0 is held out. Two thirds of the other scans train the network. It is then finetuned on the last third,
with inverted contrast and thick slices. Both sides take as many steps of the same size without augmentation,
and `voxgrad predict` scores both on the shifted held-out scans. PyTorch gets several learning rates, and its
best one counts. Ours has adapters of rank 8 and a rate of 0.02, unless the options say otherwise.

  finetune_monai.py pytorch DATA FOLDER
  finetune_monai.py voxgrad FOLDER out/bin/voxgrad [options of voxgrad finetune]
"""

import argparse
import copy
import csv
import json
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import torch
from monai.losses import DiceCELoss
from monai.networks.nets import UNet
from torch import Tensor, nn

PATCH = (32, 48, 32)  # x, y, z
BATCH = 2
THICKNESS = 3
PRETRAINING_STEPS = 600
PRETRAINING_RATE = 1e-2
STEPS = 300
MARGIN = 0.01

Case = tuple[Tensor, Tensor]


def shifted(image: np.ndarray) -> np.ndarray:
    result = np.empty_like(image)
    for first in range(0, image.shape[2], THICKNESS):
        slab = np.s_[:, :, first : first + THICKNESS]
        result[slab] = -image[slab].mean(axis=2, keepdims=True)
    return result


def write_shifted_folder(data: Path, folder: Path, folds: dict[str, int]) -> None:
    for part in ("imagesTr", "labelsTr"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for name in folds:
        file = f"{name}.nii.gz"
        scan = nibabel.Nifti1Image.from_filename(data / "imagesTr" / file)
        image = shifted(scan.get_fdata(dtype=np.float32))
        nibabel.Nifti1Image(image, scan.affine).to_filename(folder / "imagesTr" / file)
        (folder / "labelsTr" / file).write_bytes((data / "labelsTr" / file).read_bytes())
    (folder / "folds.csv").write_text("".join(f"{name},{fold}\n" for name, fold in folds.items()))


def read_case(folder: Path, name: str) -> Case:
    """The z-scored scan and its labels as [1, x, y, z], padded on both sides by what a patch lacks."""
    image, labels = (
        torch.from_numpy(
            nibabel.Nifti1Image.from_filename(folder / part / f"{name}.nii.gz").get_fdata()
        ).float()
        for part in ("imagesTr", "labelsTr")
    )
    lacking = [max(0, side - size) for side, size in zip(PATCH, image.shape, strict=True)]
    padding = [amount for amount in reversed(lacking) for _ in range(2)]
    image = (image - image.mean()) / image.std()
    return nn.functional.pad(image, padding)[None], nn.functional.pad(labels, padding)[None]


def draw_patch(cases: list[Case], rng: np.random.Generator) -> Case:
    image, labels = cases[rng.integers(len(cases))]
    corner = rng.integers(np.array(image.shape[1:]) - PATCH + 1)
    box = (slice(None), *(slice(first, first + side) for first, side in zip(corner, PATCH, strict=True)))
    return image[box], labels[box]


def train(model: nn.Module, cases: list[Case], steps: int, rate: float) -> None:
    """With the loss and the schedule of `voxgrad finetune`."""
    rng = np.random.default_rng(0)
    loss = DiceCELoss(include_background=False, to_onehot_y=True, softmax=True)
    optimizer = torch.optim.AdamW(model.parameters(), lr=rate, weight_decay=1e-2, fused=True)
    warmup = steps // 20
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda step: (step + 1) / warmup
        if step < warmup
        else (1 + np.cos(np.pi * (step - warmup) / (steps - warmup))) / 2,
    )
    model.train()
    for _ in range(steps):
        images, labels = zip(*(draw_patch(cases, rng) for _ in range(BATCH)), strict=True)
        loss(model(torch.stack(images)), torch.stack(labels)).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()


def export(model: nn.Module, path: Path) -> None:
    torch.onnx.export(model.eval(), (torch.zeros(1, 1, *PATCH),), path, dynamo=False, opset_version=20)


def run_pytorch(options: argparse.Namespace) -> None:
    """Writes the shifted scans, base.onnx, and a full-RATE.onnx for each rate. A base that exists is kept."""
    with (options.data / "folds.csv").open() as file:
        folds = {name: int(fold) for name, fold in sorted(list(csv.reader(file))[1:])}
    training = [name for name, fold in folds.items() if fold != 0]
    moved = training[::3]
    scans = options.folder / "shifted"
    write_shifted_folder(options.data, scans, {n: fold for n, fold in folds.items() if fold == 0 or n in moved})

    torch.manual_seed(0)
    base = UNet(3, 1, 3, channels=(16, 32, 64), strides=(2, 2), num_res_units=2)
    weights = options.folder / "base.pt"
    if not weights.exists():
        cases = [read_case(options.data, name) for name in training if name not in moved]
        train(base, cases, PRETRAINING_STEPS, PRETRAINING_RATE)
        torch.save(base.state_dict(), weights)
    base.load_state_dict(torch.load(weights))
    export(base, options.folder / "base.onnx")
    cases = [read_case(scans, name) for name in moved]
    for rate in options.rates:
        model = copy.deepcopy(base)
        train(model, cases, STEPS, rate)
        export(model, options.folder / f"full-{rate:g}.onnx")


def run_voxgrad(options: argparse.Namespace) -> None:
    """Finetunes base.onnx and scores all models. Fails if ours is more than 0.01 Dice behind PyTorch's best."""

    def voxgrad(*arguments: object) -> str:
        command = [str(options.program), *map(str, arguments), "--json"]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    def score(model: Path, *flags: str) -> float:
        voxgrad("predict", model, scans, "--fold", 0, "--out", masks, "--overwrite", *flags)
        dice = float(json.loads(voxgrad("evaluate", masks, scans, "--fold", 0))["mean_dice"])
        print(f"{model.name:20} {dice:.4f}", flush=True)
        return dice

    scans, masks, base, tuned = (options.folder / name for name in ("shifted", "masks", "base.onnx", "q4k"))
    axes = ("--axes", "xyz")
    score(base, *axes)
    theirs = max(score(model, *axes) for model in sorted(options.folder.glob("full-*.onnx")))
    recipe = ("--steps", STEPS, "--batch", BATCH, "--no-augment", "--rank", 8, "--rate", 2e-2, *options.flags)
    voxgrad("finetune", base, scans, "--out", tuned, "--overwrite", *axes, *recipe)
    sys.exit(score(tuned) < theirs - MARGIN)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True, dest="command")
    actions = {"pytorch": run_pytorch, "voxgrad": run_voxgrad}
    theirs, ours = (commands.add_parser(name, help=action.__doc__) for name, action in actions.items())
    theirs.add_argument("data", type=Path)
    theirs.add_argument("folder", type=Path)
    theirs.add_argument("--rates", type=float, nargs="+", default=[3e-3, 1e-2, 3e-2])
    ours.add_argument("folder", type=Path)
    ours.add_argument("program", type=Path)
    ours.add_argument("flags", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    actions[options.command](options)


if __name__ == "__main__":
    main()
