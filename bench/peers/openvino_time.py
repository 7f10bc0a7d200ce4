"""What `vg-bench infer` does, done by OpenVINO. Prints the best time in ms.

Usage: openvino_time.py f32|bf16|int8 WIDTH LEVELS BATCH DxHxW FOLDER
FOLDER keeps the converted networks.
"""

# ruff: noqa: E402

import contextlib
import os
import sys
import timeit
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

# None in place of this package keeps OpenVINO from sending usage statistics.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
os.environ["NNCF_CI"] = "1"  # and this does the same for the quantizer
sys.path.insert(0, str(Path(__file__).parent))
import openvino

from torch_unet import CHANNELS, features, make_unet, volume_size

TIMED_RUNS = 6


class Logits(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, levels: int) -> None:
        super().__init__()
        self.unet = make_unet(width, levels)

    def forward(self, images: Tensor) -> Tensor:
        return self.unet.head(features(self.unet, images))


def convert(precision: str, model: nn.Module, images: Tensor, path: Path) -> None:
    exported = path.with_suffix(".onnx")
    torch.onnx.export(model.eval(), (images,), exported, dynamo=False)
    network = openvino.Core().read_model(exported)
    if precision == "int8":
        import nncf  # noqa: PLC0415, as it takes seconds

        network = nncf.quantize(network, nncf.Dataset([images.numpy()]), subset_size=1)
    openvino.save_model(network, path, compress_to_fp16=False)


def main() -> None:
    if sys.argv[1] == "--version":
        print(openvino.__version__.partition("-")[0])
        return
    precision, width, levels, batch, size, folder = sys.argv[1:]
    images = torch.randn(int(batch), CHANNELS, *volume_size(size))
    path = Path(folder) / f"{'-'.join(sys.argv[1:-1])}.xml"
    if not path.exists():
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(sys.stderr):
            convert(precision, Logits(int(width), int(levels)), images, path)
    hints = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": str(torch.get_num_threads())}
    if precision != "int8":
        hints["INFERENCE_PRECISION_HINT"] = precision
    request = openvino.Core().compile_model(path, "CPU", hints).create_infer_request()
    _warm_up, *seconds = timeit.repeat(
        lambda: request.infer([images.numpy()], share_inputs=True, share_outputs=True),
        number=1,
        repeat=1 + TIMED_RUNS,
    )
    print(f"{1000 * min(seconds):.3f}")


if __name__ == "__main__":
    main()
