"""What the checks against other libraries share."""

import os
import tempfile
import unittest
from pathlib import Path

import numpy as np

from binding import Array, Voxgrad

# What each of NumPy's types becomes.
WIDENED = {kind: kind for kind in ("float32", "float64", "uint8", "int32", "int64")}
WIDENED |= {"float16": "float32", "bool": "uint8", "int8": "int32", "int16": "int32", "uint16": "int32"}
WIDENED |= {"uint32": "int64", "uint64": "int64"}


class InteropCase(unittest.TestCase):
    """Has a context on the shared library that VOXGRAD_LIBRARY names, and an empty folder."""

    def setUp(self) -> None:
        self.vg = Voxgrad(Path(os.environ["VOXGRAD_LIBRARY"]))
        self.addCleanup(self.vg.close)
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.random = np.random.default_rng(0)

    def sample(self, kind: str, shape: tuple[int, ...]) -> Array:
        """Values from the type's whole range, as far as voxgrad can hold them."""
        if np.dtype(kind).kind in "fb":
            return np.array(self.random.normal(size=shape).clip(0 if kind == "bool" else None), kind)
        limits = np.iinfo(kind)
        return np.array(
            self.random.integers(limits.min, min(limits.max, 2**63 - 1), shape, kind, endpoint=True)
        )

    def assert_same_bits(self, actual: Array, expected: Array) -> None:
        self.assertEqual((actual.dtype, actual.shape), (expected.dtype, expected.shape))
        self.assertEqual(actual.tobytes(), expected.tobytes())
