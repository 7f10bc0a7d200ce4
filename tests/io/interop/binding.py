"""The part of voxgrad's C interface that the checks use, through ctypes."""

import ctypes as c
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

Array = Any
F32, F64, U8, I32, I64, Q4_K = range(1, 7)
NUMPY_TYPES = {F32: "float32", F64: "float64", U8: "uint8", I32: "int32", I64: "int64"}
DTYPES = {name: code for code, name in NUMPY_TYPES.items()}


class Shape(c.Structure):
    _fields_ = (("rank", c.c_int), ("dims", c.c_int64 * 8))


class Tensor(c.Structure):
    _fields_ = (("context", c.c_void_p), ("slot", c.c_uint32), ("generation", c.c_uint32))


class Tensors(c.Structure):
    _fields_ = (("items", c.POINTER(Tensor)), ("count", c.c_int64))


class GgufOptions(c.Structure):
    _fields_ = (("metadata", c.POINTER(c.c_char_p)), ("alignment", c.c_int64), ("reserved", c.c_uint64 * 8))


class NpzOptions(c.Structure):
    _fields_ = (("compressed", c.c_bool), ("reserved", c.c_uint64 * 8))


class DlpackOptions(c.Structure):
    _fields_ = (("copy", c.c_bool), ("reserved", c.c_uint64 * 8))


class ImageReadOptions(c.Structure):
    _fields_ = (("dtype", c.c_int), ("reserved", c.c_uint64 * 8))


class Geometry(c.Structure):
    """A vg_nifti_geometry, which the checks only pass on."""

    _fields_ = (("words", c.c_uint64 * 41),)


class GgufValue(c.Structure):
    ARRAY = 5
    _fields_ = (
        ("kind", c.c_int),
        ("element_type", c.c_uint32),
        ("elements", c.c_void_p),
        ("number", c.c_double),
        ("integer", c.c_int64),
        ("text", c.c_char_p),
        ("length", c.c_int64),
    )


POINTER, TEXT = c.c_void_p, c.c_char_p

# The result, then the arguments.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "context_create": (POINTER, POINTER),
    "context_destroy": (None, POINTER),
    "error_message": (TEXT, POINTER),
    "clear_error": (None, POINTER),
    "from_data": (Tensor, POINTER, c.c_int, Shape, POINTER),
    "shape_of": (Shape, Tensor),
    "dtype_of": (c.c_int, Tensor),
    "read": (c.c_bool, Tensor, c.c_int, POINTER, c.c_int64),
    "q4k_quantize": (Tensor, Tensor),
    "gguf_open": (POINTER, POINTER, TEXT),
    "gguf_read": (Tensor, POINTER, TEXT),
    "gguf_metadata_value": (GgufValue, POINTER, TEXT),
    "gguf_element": (GgufValue, GgufValue, c.c_int64),
    "gguf_save": (c.c_bool, POINTER, TEXT, POINTER, Tensors, POINTER),
    "image_read": (Tensor, POINTER, TEXT, POINTER, POINTER),
    "image_write": (c.c_bool, Tensor, TEXT, POINTER, POINTER),
    "nifti_affine": (None, POINTER, POINTER),
    "npy_read": (Tensor, POINTER, TEXT),
    "npy_write": (c.c_bool, Tensor, TEXT),
    "npz_open": (POINTER, POINTER, TEXT),
    "npz_count": (c.c_int64, POINTER),
    "npz_read": (Tensor, POINTER, TEXT),
    "npz_save": (c.c_bool, POINTER, TEXT, POINTER, Tensors, POINTER),
    "onnx_load": (POINTER, POINTER, TEXT, POINTER),
    "onnx_save": (c.c_bool, POINTER, TEXT, Tensors, POINTER),
    "unet": (POINTER, POINTER, c.c_int64, c.c_int64, POINTER),
    "resnet": (POINTER, POINTER, c.c_int64, c.c_int64, POINTER),
    "parameters": (Tensors, POINTER),
    "module_quantize": (POINTER, POINTER, TEXT, POINTER),
    "module_set_trainable": (c.c_bool, POINTER, TEXT, c.c_bool),
    "module_set_training": (None, POINTER, c.c_bool),
    "lora_add": (c.c_bool, POINTER, TEXT, POINTER),
    "adamw": (POINTER, POINTER, Tensors, c.c_double, c.c_double, POINTER),
    "optimizer_step": (c.c_bool, POINTER),
    "forward": (Tensor, POINTER, Tensor),
    "cross_entropy": (Tensor, Tensor, Tensor, POINTER),
    "backward": (c.c_bool, Tensor),
    "onnx_operator": (TEXT, c.c_int64),
    "module_output_count": (c.c_int64, POINTER),
    "module_destroy": (None, POINTER),
    "forward_many": (c.c_bool, POINTER, Tensors, POINTER, c.c_int64),
    "write": (c.c_bool, Tensor, c.c_int, POINTER, c.c_int64),
    "release": (None, Tensor),
    "is_wrapped": (c.c_bool, Tensor),
    "mark_changed": (c.c_bool, Tensor),
    "from_dlpack": (Tensor, POINTER, POINTER),
    "from_dlpack_versioned": (Tensor, POINTER, POINTER),
    "to_dlpack": (POINTER, Tensor, POINTER),
    "to_dlpack_versioned": (POINTER, Tensor, POINTER),
}


class VoxgradError(Exception):
    pass


class Voxgrad:
    """A context. `call("name", ...)` calls vg_name, and raises the error that it records."""

    def __init__(self, library: Path) -> None:
        self.library = c.CDLL(str(library))
        for name, (result, *arguments) in SIGNATURES.items():
            function = getattr(self.library, f"vg_{name}")
            function.restype, function.argtypes = result, arguments
        self.context = self.library.vg_context_create(None)

    def close(self) -> None:
        self.library.vg_context_destroy(self.context)
        self.context = None

    def call(self, name: str, *arguments: object) -> Any:  # noqa: ANN401
        encoded = [str(value).encode() if isinstance(value, str | Path) else value for value in arguments]
        result = getattr(self.library, f"vg_{name}")(*encoded)
        if message := self.library.vg_error_message(self.context):
            self.library.vg_clear_error(self.context)
            raise VoxgradError(message.decode())
        return result

    def tensor(self, array: Array) -> Tensor:
        packed = np.array(array, order="C")
        shape = Shape(packed.ndim, (c.c_int64 * 8)(*packed.shape))
        tensor: Tensor = self.call(
            "from_data", self.context, DTYPES[packed.dtype.name], shape, packed.ctypes.data
        )
        return tensor

    def array(self, tensor: Tensor) -> Array:
        """A copy of the values, which for Q4_K are f32."""
        shape, dtype = self.call("shape_of", tensor), self.call("dtype_of", tensor)
        dtype = F32 if dtype == Q4_K else dtype
        array = np.empty(shape.dims[: shape.rank], NUMPY_TYPES[dtype])
        self.call("read", tensor, dtype, array.ctypes.data, array.size)
        return array

    def forward(self, module: int, inputs: Sequence[Array]) -> list[Array]:
        """All outputs of a module."""
        tensors = (Tensor * len(inputs))(*map(self.tensor, inputs))
        outputs = (Tensor * self.call("module_output_count", module))()
        self.call("forward_many", module, Tensors(tensors, len(inputs)), outputs, len(outputs))
        return [self.array(output) for output in outputs]

    def save(self, kind: str, path: Path, tensors: Mapping[str, Tensor], options: c.Structure) -> None:
        names = (TEXT * len(tensors))(*(name.encode() for name in tensors))
        items = Tensors((Tensor * len(tensors))(*tensors.values()), len(tensors))
        self.call(f"{kind}_save", self.context, path, names, items, c.byref(options))
