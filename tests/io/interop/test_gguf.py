"""GGUF files go both ways between voxgrad and the gguf package."""

import ctypes as c
import math
from pathlib import Path

import gguf
import numpy as np

from binding import Array, GgufOptions, GgufValue, VoxgradError
from support import WIDENED, InteropCase

Type = gguf.GGMLQuantizationType
ALIGNMENTS = (16, 32, 64)


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class PackageReadsOurs(InteropCase):
    def test_q4k_dequantizes_to_the_same_bits(self) -> None:
        shapes = [(3, 256), (37, 432), (20, 16, 3, 3, 3), (300,), (3000, 700)]
        weights = {
            f"w{index}": self.vg.call("q4k_quantize", self.vg.tensor(self.random.normal(size=shape)))
            for index, shape in enumerate(shapes)
        }
        for alignment in ALIGNMENTS:
            self.vg.save("gguf", self.folder / "q.gguf", weights, GgufOptions(alignment=alignment))
            reader = gguf.GGUFReader(self.folder / "q.gguf")
            self.assertEqual(reader.alignment, alignment)
            self.assertEqual(reader.fields["general.quantization_version"].contents(), gguf.GGML_QUANT_VERSION)
            for stored, shape in zip(reader.tensors, shapes, strict=True):
                self.assertEqual(stored.tensor_type, Type.Q4_K)
                padded = gguf.dequantize(stored.data, Type.Q4_K)
                field = reader.get_field(f"voxgrad.shape.{stored.name}")
                self.assertEqual(tuple(field.contents()) if field else padded.shape, shape)
                values = padded[:, : math.prod(shape) // len(padded)].reshape(shape)
                self.assert_same_bits(values, self.vg.array(weights[stored.name]))

    def test_plain_tensors_names_and_metadata(self) -> None:
        arrays = {
            "conv": self.random.normal(size=(2, 3, 4, 5, 6)).astype("float32"),
            "wide": self.random.normal(size=(2, 3)),
            "steps": np.array(2**62 + 1),
            "long." * 20: np.arange(5, dtype="int32"),
        }
        options = GgufOptions((c.c_char_p * 3)(b"general.name", "größe".encode(), None))
        tensors = {name: self.vg.tensor(array) for name, array in arrays.items()}
        self.vg.save("gguf", self.folder / "p.gguf", tensors, options)
        reader = gguf.GGUFReader(self.folder / "p.gguf")
        self.assertEqual(reader.fields["general.name"].contents(), "größe")
        self.assertEqual(reader.fields["general.architecture"].contents(), "voxgrad")
        for stored, (name, array) in zip(reader.tensors, arrays.items(), strict=True):
            alias = reader.get_field(f"voxgrad.name.{stored.name}")
            self.assertEqual(alias.contents() if alias else stored.name, name)
            self.assertLess(len(stored.name), 64)
            self.assertIn(stored.data.ndim, (1, 2, 3, 4))
            self.assert_same_bits(stored.data.reshape(array.shape), array)


class WeReadThePackages(InteropCase):
    def open(self, path: Path) -> int:
        return int(self.vg.call("gguf_open", self.vg.context, path))

    def random_q4k(self, *blocks: int) -> Array:
        """The package has no Q4_K quantizer, and any bytes with finite scales are a block."""
        data = self.random.integers(0, 256, (*blocks, 144), "uint8")
        data[..., :4] = self.random.normal(size=(*blocks, 2)).astype("float16").view("uint8")
        return data.reshape(*blocks[:-1], -1)

    def test_every_readable_type(self) -> None:
        reals = self.random.normal(size=(3, 5, 7)).astype("float32")
        plain = {"f32": reals, "f64": reals.astype("float64") / 3, "f16": reals.astype("float16")}
        plain |= {kind: (reals * 30).astype(kind) for kind in ("int8", "int16", "int32", "int64")}
        packed = {
            "bf16": (gguf.quantize(reals, Type.BF16), Type.BF16),
            "q4k": (self.random_q4k(19, 3), Type.Q4_K),
            "experts": (self.random_q4k(2, 5, 2), Type.Q4_K),
        }
        for alignment in ALIGNMENTS:
            writer = gguf.GGUFWriter(self.folder / f"{alignment}.gguf", "test")
            writer.add_custom_alignment(alignment)
            for name, array in plain.items():
                writer.add_tensor(name, array)
            for name, (data, kind) in packed.items():
                writer.add_tensor(name, data, raw_dtype=kind)
            finish(writer)
            file = self.open(self.folder / f"{alignment}.gguf")
            expected = {name: array.astype(WIDENED[array.dtype.name]) for name, array in plain.items()}
            expected |= {name: gguf.dequantize(data, kind) for name, (data, kind) in packed.items()}
            for name, array in expected.items():
                self.assert_same_bits(self.vg.array(self.vg.call("gguf_read", file, name)), array)

    def test_every_other_type_opens_and_is_named(self) -> None:
        others = [kind for kind in Type if gguf.GGML_QUANT_SIZES[kind][0] > 1 and kind != Type.Q4_K]
        writer = gguf.GGUFWriter(self.folder / "others.gguf", "test")
        for kind in others:
            writer.add_tensor(
                f"t{kind:d}", np.zeros((64, gguf.GGML_QUANT_SIZES[kind][1]), "uint8"), raw_dtype=kind
            )
        finish(writer)
        file = self.open(self.folder / "others.gguf")
        for kind in others:
            with self.assertRaisesRegex(VoxgradError, f'"t{kind:d}" has (type {kind.name},|the unknown type)'):
                self.vg.call("gguf_read", file, f"t{kind:d}")

    def unpack(self, value: GgufValue) -> object:
        elements = [self.vg.call("gguf_element", value, index) for index in range(value.length)]
        if value.kind == GgufValue.ARRAY:
            return [self.unpack(element) for element in elements]
        return (None, value.integer, value.number, bool(value.integer), value.text)[value.kind]

    def test_every_metadata_type(self) -> None:
        numbers = {"uint8": 255, "int8": -128, "uint16": 65535, "int16": -3, "uint32": 2**32 - 1, "int32": -5}
        values: dict[str, object] = {**numbers, "uint64": 2**62 + 1, "int64": -(2**62) - 1, "bool": True}
        values |= {
            "float32": 0.375,
            "float64": 0.1,
            "string": b"text",
            "array": [[1, 2], [b"a", b"bc"], [[0.5]]],
        }
        writer = gguf.GGUFWriter(self.folder / "keys.gguf", "test")
        for kind, value in values.items():
            getattr(writer, f"add_{kind}")(kind, value)
        finish(writer)
        file = self.open(self.folder / "keys.gguf")
        self.assertEqual(
            {key: self.unpack(self.vg.call("gguf_metadata_value", file, key)) for key in values}, values
        )
