"""Tensors go both ways through DLPack between voxgrad and NumPy, and PyTorch if that is installed."""

import ctypes as c
import importlib
import importlib.util
import itertools
import threading
import unittest
import weakref

import numpy as np

from binding import DTYPES, F32, Array, DlpackOptions, Tensor, VoxgradError
from support import WIDENED, InteropCase

# The suffix of voxgrad's calls for each of the two structs, which is also that of its capsule's name.
STRUCTS = ("", "_versioned")

# A capsule borrows its name, so these must last.
FRESH = {struct: f"dltensor{struct}".encode() for struct in STRUCTS}
USED = {struct: f"used_dltensor{struct}".encode() for struct in STRUCTS}

new_capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(("PyCapsule_New", c.pythonapi))
capsule_pointer = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(("PyCapsule_GetPointer", c.pythonapi))
rename_capsule = c.PYFUNCTYPE(c.c_int, c.py_object, c.c_char_p)(("PyCapsule_SetName", c.pythonapi))


class Offer:
    """One exported tensor, as from_dlpack wants it."""

    def __init__(self, capsule: object) -> None:
        self.capsule = capsule

    def __dlpack__(self, **_: object) -> object:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return (1, 0)


class DlpackCase(InteropCase):
    def take(self, array: Array, struct: str) -> Tensor:
        capsule = array.__dlpack__(max_version=(1, 0) if struct else None)
        managed = capsule_pointer(capsule, FRESH[struct])
        rename_capsule(capsule, USED[struct])
        tensor: Tensor = self.vg.call(f"from_dlpack{struct}", self.vg.context, managed)
        return tensor

    def offer(self, tensor: Tensor, struct: str, *, copy: bool = False) -> Offer:
        managed = self.vg.call(f"to_dlpack{struct}", tensor, c.byref(DlpackOptions(copy)))
        return Offer(new_capsule(managed, FRESH[struct], None))


class WithNumpy(DlpackCase):
    def test_every_type_and_arrangement_comes_in(self) -> None:
        for kind, struct in itertools.product(WIDENED, STRUCTS):
            whole = self.sample(kind, (4, 5, 2100))
            compact = [whole, whole[1:], whole[2, None, 3], whole[0, 0, 0, ...], whole[:, :0]]
            repeated = np.lib.stride_tricks.as_strided(whole, (3, 7), (whole.itemsize, 0))
            strided = [whole.T, whole[::-1, 1::2, ::-3], whole[:, :, :9], repeated]
            for index, array in enumerate(compact + strided):
                with self.subTest(kind=kind, struct=struct, index=index):
                    tensor = self.take(array, struct)
                    self.assert_same_bits(self.vg.array(tensor), array.astype(WIDENED[kind]))
                    wraps = index < len(compact) and kind in (*DTYPES, "bool")
                    self.assertEqual(self.vg.call("is_wrapped", tensor), wraps)

    def test_an_array_is_shared_never_written_and_let_go(self) -> None:
        for struct in STRUCTS:
            array = np.zeros(3, "float32")
            written, kept, alive = self.take(array, struct), self.take(array, struct), weakref.ref(array)
            self.vg.call("write", written, F32, (c.c_float * 3)(7, 8, 9), 3)
            array[1] = 5
            self.vg.call("mark_changed", kept)
            del array
            self.assertEqual(self.vg.array(kept).tolist(), [0, 5, 0])
            self.assertIsNotNone(alive())
            self.vg.call("release", kept)
            self.assertIsNone(alive())
            self.assertEqual(self.vg.array(written).tolist(), [7, 8, 9])

    def test_complex_numbers_are_refused(self) -> None:
        with self.assertRaisesRegex(VoxgradError, "type code 5 with 64 bits"):
            self.take(np.zeros(2, "complex64"), "_versioned")

    def test_every_type_goes_out_without_a_copy(self) -> None:
        for kind, struct, shape in itertools.product(DTYPES, STRUCTS, [(), (2, 0), (2, 3, 4, 5, 6)]):
            array = self.sample(kind, shape)
            tensor = self.vg.tensor(array)
            first, second, copy = (np.from_dlpack(self.offer(tensor, struct, copy=n > 1)) for n in range(3))
            self.assert_same_bits(first, array)
            self.assert_same_bits(copy, array)
            self.assertEqual(np.shares_memory(first, second), array.size > 0)
            self.assertFalse(np.shares_memory(first, copy))
            self.assertFalse(first.flags.writeable and array.size)
            self.assertTrue(copy.flags.writeable or not struct)

    def test_an_export_outlasts_a_write_and_the_context(self) -> None:
        array = self.sample("float32", (100_000,))
        tensor = self.vg.tensor(array)
        exports = [np.from_dlpack(self.offer(tensor, struct)) for struct in STRUCTS]
        self.vg.call("write", tensor, F32, (c.c_float * array.size)(), array.size)
        self.vg.close()
        while exports:
            self.assert_same_bits(exports[-1], array)
            deleter = threading.Thread(target=exports.pop)
            deleter.start()
            deleter.join()


@unittest.skipUnless(importlib.util.find_spec("torch"), "PyTorch is not installed")
class WithPytorch(DlpackCase):
    def setUp(self) -> None:
        super().setUp()
        self.torch = importlib.import_module("torch")

    def test_tensors_come_in(self) -> None:
        volume = self.torch.randn(2, 3, 4, 5, 6)
        channels_last = volume.contiguous(memory_format=self.torch.channels_last_3d)
        others = [
            channels_last,
            volume.bfloat16(),
            volume.half()[..., ::2],
            volume[:1].expand(4, -1, -1, -1, -1),
        ]
        for given, struct in itertools.product([volume, *others], STRUCTS):
            tensor = self.take(given, struct)
            self.assert_same_bits(self.vg.array(tensor), given.float().numpy())
            self.assertEqual(self.vg.call("is_wrapped", tensor), given is volume)

    def test_tensors_go_out_and_outlast_the_context(self) -> None:
        arrays = [self.sample(kind, (3, 4, 5)) for kind in DTYPES]
        tensors = [self.vg.tensor(array) for array in arrays]
        exports = [
            [self.torch.from_dlpack(self.offer(tensor, struct)) for struct in STRUCTS] for tensor in tensors
        ]
        self.vg.close()
        for array, (legacy, versioned) in zip(arrays, exports, strict=True):
            self.assert_same_bits(legacy.numpy(), array)
            self.assertEqual(legacy.data_ptr(), versioned.data_ptr())
