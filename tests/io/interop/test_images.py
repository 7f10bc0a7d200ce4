"""Images go both ways between voxgrad and SimpleITK, with their grids."""

import ctypes as c
import itertools
from pathlib import Path

import numpy as np
import SimpleITK as sitk  # noqa: N813

from binding import F64, Array, Geometry, ImageReadOptions
from support import InteropCase

TO_LPS = np.diag([-1.0, -1.0, 1.0])


class Images(InteropCase):
    def oblique(self, array: Array, *, is_vector: bool = False) -> sitk.Image:
        """On a grid that is turned at random, and mirrored about half of the time."""
        image = sitk.GetImageFromArray(array, isVector=is_vector)
        axes = image.GetDimension()
        direction = np.eye(axes)
        turned = min(axes, 3)
        direction[:turned, :turned] = np.linalg.qr(self.random.normal(size=(turned, turned)))[0]
        direction[:, 0] *= self.random.choice([-1, 1])
        image.SetDirection(direction.ravel().tolist())
        image.SetSpacing(self.random.uniform(0.3, 5, axes).tolist())
        image.SetOrigin(self.random.uniform(-300, 300, axes).tolist())
        return image

    def read(self, path: Path) -> tuple[Array, Geometry]:
        geometry = Geometry()
        options = c.byref(ImageReadOptions(F64))
        return self.vg.array(
            self.vg.call("image_read", self.vg.context, path, c.byref(geometry), options)
        ), geometry

    def assert_same_grid(self, geometry: Geometry, image: sitk.Image) -> None:
        affine = np.empty((3, 4))
        self.vg.call("nifti_affine", c.byref(geometry), affine.ctypes.data)
        axes = image.GetDimension()
        steps = np.reshape(image.GetDirection(), (axes, axes)) * image.GetSpacing()
        axes = min(axes, 3)
        np.testing.assert_allclose((TO_LPS @ affine)[:axes, :axes], steps[:axes, :axes], atol=1e-12)
        np.testing.assert_allclose((TO_LPS @ affine)[:axes, 3], image.GetOrigin()[:axes], atol=1e-12)

    def test_we_read_what_simpleitk_writes(self) -> None:
        kinds = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "int64", "uint64", "float32", "float64")
        layouts = (((5, 4), False), ((3, 5, 4), False), ((2, 3, 5, 4), False), ((3, 5, 4, 2), True))
        for ending, compressed, kind, (shape, is_vector) in itertools.product(
            ("nrrd", "nhdr", "mha", "mhd"), (False, True), kinds, layouts
        ):
            with self.subTest(ending=ending, compressed=compressed, kind=kind, shape=shape):
                array, path = self.sample(kind, shape), self.folder / f"a scan.{ending}"
                image = self.oblique(array, is_vector=is_vector)
                sitk.WriteImage(image, path, compressed)
                values, geometry = self.read(path)
                expected = np.moveaxis(array, -1, 0) if is_vector else array
                self.assert_same_bits(values, expected.reshape((1, 1, *expected.shape)[-4:]).astype("float64"))
                self.assert_same_grid(geometry, image)

    def test_simpleitk_finds_what_we_write_on_the_scans_grid(self) -> None:
        endings = ("nrrd", "mha", "nii.gz")
        for source, target, shape, kind in itertools.product(
            endings,
            (*endings, "seg.nrrd"),
            ((3, 5, 4), (1, 5, 4)),
            ("uint8", "int32", "int64", "float32", "float64"),
        ):
            with self.subTest(source=source, target=target, shape=shape, kind=kind):
                scan_path, path = self.folder / f"scan.{source}", self.folder / f"mask.{target}"
                sitk.WriteImage(self.oblique(np.zeros(shape, "int16")), scan_path)
                mask = self.random.integers(0, 9, shape).astype(kind)
                self.vg.call("image_write", self.vg.tensor(mask), path, c.byref(self.read(scan_path)[1]), None)
                scan, found = sitk.ReadImage(scan_path), sitk.ReadImage(path)
                self.assert_same_bits(sitk.GetArrayFromImage(found), mask)
                tolerance = 1e-4 if "nii.gz" in (source, target) else 1e-12
                for part in (sitk.Image.GetOrigin, sitk.Image.GetSpacing, sitk.Image.GetDirection):
                    np.testing.assert_allclose(part(found), part(scan), atol=tolerance)

    def test_pictures_and_channels_come_back_as_they_were(self) -> None:
        for ending, shape in itertools.product(("nrrd", "mha"), ((5, 4), (5, 4, 3), (2, 5, 4, 3))):
            with self.subTest(ending=ending, shape=shape):
                array, path = self.sample("float64", shape), self.folder / f"image.{ending}"
                sitk.WriteImage(self.oblique(array, is_vector=shape != (5, 4)), path)
                values, geometry = self.read(path)
                self.vg.call("image_write", self.vg.tensor(values), path, c.byref(geometry), None)
                found = sitk.ReadImage(path)
                self.assert_same_bits(sitk.GetArrayFromImage(found), array)
                self.assert_same_grid(geometry, found)
