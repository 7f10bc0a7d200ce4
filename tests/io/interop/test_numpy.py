"""npy and npz files go both ways between voxgrad and NumPy."""

import itertools
import zipfile
from pathlib import Path

import numpy as np

from binding import DTYPES, Array, NpzOptions, VoxgradError
from support import WIDENED, InteropCase

SHAPES = [(), (1,), (0, 3), (7, 1, 3), (3, 5, 7, 11, 4), (2500, 3), (1, 2, 1, 2, 1, 2, 1, 2)]
MANY = 70_000  # more entries than a zip archive has without zip64


class WeReadNumpys(InteropCase):
    def read_npy(self, path: Path) -> Array:
        return self.vg.array(self.vg.call("npy_read", self.vg.context, path))

    def read_npz(self, path: Path, name: str) -> Array:
        return self.vg.array(self.vg.call("npz_read", self.vg.call("npz_open", self.vg.context, path), name))

    def test_every_type_order_and_version(self) -> None:
        path = self.folder / "a.npy"
        for kind, shape, ending, order, major in itertools.product(WIDENED, SHAPES, "<>", "CF", (1, 2, 3)):
            array = self.sample(kind, shape)
            with self.subTest(kind=kind, shape=shape, ending=ending, order=order, major=major):
                with path.open("wb") as stream:
                    stored = array.astype(array.dtype.newbyteorder(ending), order=order)
                    np.lib.format.write_array(stream, stored, (major, 0))
                self.assert_same_bits(self.read_npy(path), array.astype(WIDENED[kind]))
                path.unlink()

    def test_stored_and_compressed_archives(self) -> None:
        arrays = {kind: np.asfortranarray(self.sample(kind, (70, 30, 20))) for kind in WIDENED}
        for save in (np.savez, np.savez_compressed):
            save(self.folder / "a.npz", **arrays)
            for kind, array in arrays.items():
                self.assert_same_bits(self.read_npz(self.folder / "a.npz", kind), array.astype(WIDENED[kind]))

    def test_an_archive_with_many_entries_and_a_comment(self) -> None:
        np.savez(self.folder / "a.npz", *range(MANY))
        with zipfile.ZipFile(self.folder / "a.npz", "a") as archive:
            archive.comment = b"about the arrays" * 100
        self.assertEqual(self.read_npz(self.folder / "a.npz", f"arr_{MANY - 1}"), MANY - 1)

    def test_other_types_are_named(self) -> None:
        for cause, array in {
            "pickled Python objects": np.array([{}, None]),
            "structured array": np.zeros(2, [("a", "f4"), ("b", "i2")]),
            "complex numbers": np.zeros(2, "complex64"),
            "strings": np.array(["a"]),
            "dates": np.array(["2000-01-01"], "datetime64[D]"),
            "i64 cannot hold": np.array([2**63], "uint64"),
        }.items():
            np.savez(self.folder / "a.npz", odd=array, fine=np.arange(3))
            with self.assertRaisesRegex(VoxgradError, f"a.npz: odd: .*{cause}"):
                self.read_npz(self.folder / "a.npz", "odd")
            self.assert_same_bits(self.read_npz(self.folder / "a.npz", "fine"), np.arange(3))


class NumpyReadsOurs(InteropCase):
    def test_every_type_and_shape(self) -> None:
        arrays = {f"{kind} größe {shape}": self.sample(kind, shape) for kind in DTYPES for shape in SHAPES}
        tensors = {name: self.vg.tensor(array) for name, array in arrays.items()}
        for name, array in arrays.items():
            self.vg.call("npy_write", tensors[name], self.folder / "a.npy")
            self.assert_same_bits(np.load(self.folder / "a.npy"), array)
        for compressed in (False, True):
            self.vg.save("npz", self.folder / "a.npz", tensors, NpzOptions(compressed))
            with np.load(self.folder / "a.npz") as archive:
                self.assertEqual(archive.files, list(arrays))
                self.assertEqual({entry.compress_type for entry in archive.zip.infolist()}, {8 * compressed})
                for name, array in arrays.items():
                    self.assert_same_bits(archive[name], array)

    def test_no_entries_and_many(self) -> None:
        tensor = self.vg.tensor(np.arange(2))
        for count in (0, MANY):
            self.vg.save(
                "npz", self.folder / "a.npz", dict.fromkeys(map(str, range(count)), tensor), NpzOptions()
            )
            with np.load(self.folder / "a.npz") as archive:
                self.assertEqual(len(archive), count)
