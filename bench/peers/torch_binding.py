"""voxgrad's C interface, for the scripts that run it in one process with PyTorch."""

import ctypes
import sys
from typing import Any

import torch
from torch import Tensor

F32 = 1
INT = ctypes.c_int64
POINTER = ctypes.c_void_p


class Shape(ctypes.Structure):
    _fields_ = (("rank", ctypes.c_int), ("dims", INT * 8))


class Handle(ctypes.Structure):
    """A vg_tensor, or a vg_tensors."""

    _fields_ = (("pointer", POINTER), ("rest", INT))


class Voxgrad:
    def __init__(self, path: str) -> None:
        self.library = ctypes.CDLL(path)
        self.library.vg_context_create.restype = POINTER
        self.library.vg_error_message.restype = ctypes.c_char_p
        self.ctx = POINTER(self.library.vg_context_create(None))

    def call(self, name: str, result: Any, *arguments: object) -> Any:  # noqa: ANN401
        function = self.library[f"vg_{name}"]
        function.restype = result
        value = function(*arguments)
        if message := self.library.vg_error_message(self.ctx):
            sys.exit(message.decode())
        return POINTER(value) if result is POINTER else value

    def forward(self, model: POINTER, volume: Tensor, *, training: bool) -> Handle:
        shape = Shape(volume.dim(), (INT * 8)(*volume.shape))
        self.call("module_set_training", None, model, training)
        given = self.call("from_data", Handle, self.ctx, F32, shape, POINTER(volume.data_ptr()))
        output: Handle = self.call("forward", Handle, model, given)
        return output

    def difference(self, output: Handle, expected: Tensor) -> float:
        actual = torch.empty(expected.shape)
        self.call("read", None, output, F32, POINTER(actual.data_ptr()), INT(actual.numel()))
        return float((actual - expected).abs().max() / expected.abs().max())
