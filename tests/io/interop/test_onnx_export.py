"""What vg_onnx_save writes passes ONNX's checker, and gives our results in ONNX Runtime and OpenVINO."""

import ctypes as c
import importlib.util
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from binding import Array, Tensors
from support import InteropCase

# Importing OpenVINO reports to its makers if this package is there, so `./run` leaves it out.
if importlib.util.find_spec("openvino_telemetry"):
    raise ImportError("these checks send no telemetry: pip uninstall openvino-telemetry")
import openvino

TOLERANCE = 1e-4
CLASSES = 3

# OpenVINO samples only images.
NOT_IN_OPENVINO = {"grids"}


class UnetOptions(c.Structure):
    _fields_ = (("width", c.c_int64), ("rest", c.c_uint64 * 18))


class ResnetOptions(c.Structure):
    _fields_ = (("width", c.c_int64), ("rest", c.c_uint64 * 26))


class LoadOptions(c.Structure):
    _fields_ = (("any_size", c.c_bool), ("reserved", c.c_uint64 * 16))


def in_onnx_runtime(path: Path, feeds: Sequence[dict[str, Array]]) -> list[list[Array]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return [session.run(None, feed) for feed in feeds]


def in_openvino(path: Path, feeds: Sequence[dict[str, Array]]) -> list[list[Array]]:
    model = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    names = {name for port in model.inputs for name in port.names}
    return [list(model({k: v for k, v in feed.items() if k in names}).values()) for feed in feeds]


class ExportTests(InteropCase):
    def check(
        self, path: Path, feeds: Sequence[dict[str, Array]], expected: Sequence[list[Array]], rtol: float = 0
    ) -> None:
        onnx.checker.check_model(path, full_check=True)
        for run in (in_onnx_runtime,) if path.stem in NOT_IN_OPENVINO else (in_onnx_runtime, in_openvino):
            for size, (results, ours) in enumerate(zip(run(path, feeds), expected, strict=True)):
                for index, (actual, wanted) in enumerate(zip(results, ours, strict=True)):
                    with self.subTest(path.stem, runtime=run.__name__, size=size, output=index):
                        self.assertEqual((actual.dtype, actual.shape), (wanted.dtype, wanted.shape))
                        np.testing.assert_allclose(actual, wanted, rtol, TOLERANCE, equal_nan=False)

    def volume(self, *shape: int) -> Array:
        return self.random.normal(size=shape).astype(np.float32)

    def train(self, module: int, x: Array) -> None:
        call = self.vg.call
        optimizer = call("adamw", self.vg.context, call("parameters", module), 1e-2, 0, None)
        before = self.vg.forward(module, [x])[0]
        labels = self.vg.tensor(self.random.integers(0, CLASSES, before[:, 0].shape))
        for _ in range(10):
            call("backward", call("cross_entropy", call("forward", module, self.vg.tensor(x)), labels, None))
            call("optimizer_step", optimizer)
        self.assertGreater(abs(self.vg.forward(module, [x])[0] - before).max(), 100 * TOLERANCE)

    def check_trained(self, module: int, inputs: Sequence[Array]) -> None:
        self.train(module, inputs[0])
        path = self.folder / "trained.onnx"
        self.vg.call("onnx_save", module, path, Tensors(c.pointer(self.vg.tensor(inputs[0])), 1), None)
        self.vg.call("module_set_training", module, 0)
        self.check(path, [{"input": x} for x in inputs], [self.vg.forward(module, [x]) for x in inputs])

    def test_a_trained_unet(self) -> None:
        module = self.vg.call("unet", self.vg.context, 1, CLASSES, c.byref(UnetOptions(8)))
        self.check_trained(module, [self.volume(2, 1, 16, 16, 16), self.volume(1, 1, 12, 28, 20)])

    def test_a_trained_resnet(self) -> None:
        module = self.vg.call("resnet", self.vg.context, 1, CLASSES, c.byref(ResnetOptions(8)))
        self.check_trained(module, [self.volume(4, 1, 24, 24, 24), self.volume(1, 1, 19, 45, 34)])

    def test_an_import_that_is_finetuned_over_q4k(self) -> None:
        shapes: dict[str, tuple[int, ...]] = {"stem.weight": (32, 1, 3, 3, 3), "body.weight": (32, 32, 3, 3, 3)}
        shapes |= {"head.weight": (CLASSES, 32, 1, 1, 1), "norm.weight": (32,), "norm.bias": (32,)}
        nodes = [
            helper.make_node("Conv", ["input", "stem.weight"], ["a"], pads=[1] * 6),
            helper.make_node("InstanceNormalization", ["a", "norm.weight", "norm.bias"], ["b"]),
            helper.make_node("Sigmoid", ["b"], ["c"]),
            helper.make_node("Mul", ["b", "c"], ["d"]),
            helper.make_node("Conv", ["d", "body.weight"], ["e"], pads=[1] * 6),
            helper.make_node("Relu", ["e"], ["f"]),
            helper.make_node("Conv", ["f", "head.weight"], ["output"]),
        ]
        graph = helper.make_graph(
            nodes,
            "network",
            [helper.make_tensor_value_info("input", TensorProto.FLOAT, [1, 1, 8, 8, 8])],
            [helper.make_tensor_value_info("output", TensorProto.FLOAT, [1, CLASSES, 8, 8, 8])],
            [numpy_helper.from_array(self.volume(*shape) / 8, name) for name, shape in shapes.items()],
        )
        path = self.folder / "given.onnx"
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
        module = self.vg.call("onnx_load", self.vg.context, path, c.byref(LoadOptions(any_size=True)))
        self.vg.call("module_quantize", module, "body.weight", None)
        # Only the adapters train, so the change that `train` looks for is theirs.
        self.vg.call("module_set_trainable", module, "*", 0)
        self.vg.call("lora_add", module, "body.weight", None)
        self.check_trained(module, [self.volume(1, 1, 8, 8, 8), self.volume(2, 1, 5, 12, 9)])

    def test_every_op(self) -> None:
        """tests/program/exported_ops.h has the ops."""
        program = Path(os.environ["VOXGRAD_LIBRARY"]).parents[1] / "tests" / "test_export"
        subprocess.run([program, self.folder], check=True, capture_output=True)
        paths = sorted(self.folder.glob("*.onnx"))
        self.assertGreater(len(paths), 10)
        for path in paths:
            cases = [dict(np.load(path.with_suffix(f".{size}.npz"))) for size in range(2)]
            feeds = [{k: v for k, v in case.items() if k.startswith("input")} for case in cases]
            expected = [[v for k, v in case.items() if k.startswith("output")] for case in cases]
            with self.subTest(path.stem):
                self.check(path, feeds, expected, rtol=1e-5)  # some results are long sums
