"""The onnx package's own node tests, for every operator that vg_onnx_operator lists."""

import collections
import itertools
import unittest
import warnings
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from binding import Array
from support import InteropCase

# The types that operators compute in. Narrower ones are only read, and widened.
TYPES = {TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.BOOL}
TYPES |= {TensorProto.UINT8, TensorProto.INT32, TensorProto.INT64}
OLDEST_OPSET = 11


def uses_only_our_types(graph: onnx.GraphProto) -> bool:
    casts = [a.i for node in graph.node for a in node.attribute if node.op_type == "Cast" and a.name == "to"]
    return {*casts, *(port.type.tensor_type.elem_type for port in (*graph.input, *graph.output))} <= TYPES


def as_array(value: object) -> Array:
    array = numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)
    return array.astype(np.uint8) if array.dtype == bool else array


def draws_a_mask(case: Any) -> bool:  # noqa: ANN401
    """Those expect the very numbers that NumPy's generator gives."""
    return "training_dropout" in case.name and "zero_ratio" not in case.name


class NodeTests(InteropCase):
    def check(self, case: Any) -> None:  # noqa: ANN401
        model, (inputs, expected) = case.model, case.data_sets[0]
        # A test has the opset in which its operator last changed.
        model.opset_import[0].version = max(model.opset_import[0].version, OLDEST_OPSET)
        if not inputs:
            model.graph.input.append(onnx.helper.make_tensor_value_info("unused", TensorProto.FLOAT, []))
            inputs = [np.float32(0)]
        onnx.save(model, self.folder / "node.onnx")
        module = self.vg.call("onnx_load", self.vg.context, self.folder / "node.onnx", None)
        # The second run takes what the first has cached.
        for _ in range(2):
            outputs = self.vg.forward(module, [as_array(value) for value in inputs])
            for actual, wanted in zip(outputs, map(as_array, expected), strict=True):
                self.assertEqual((actual.dtype, actual.shape), (wanted.dtype, wanted.shape))
                np.testing.assert_allclose(actual, wanted, rtol=case.rtol, atol=case.atol)
        self.vg.call("module_destroy", module)

    def test_each_listed_operator_passes_them(self) -> None:
        names = (self.vg.call("onnx_operator", index) for index in itertools.count())
        ours = {name.decode() for name in itertools.takewhile(bool, names)}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            cases = collect_testcases(None)
        counts: collections.Counter[str] = collections.Counter()
        for case in cases:
            operators = {node.op_type for node in case.model.graph.node}
            if operators <= ours and uses_only_our_types(case.model.graph) and not draws_a_mask(case):
                counts.update({*operators, "all"})
                with self.subTest(case.name):
                    self.check(case)
        self.assertEqual(ours - set(counts), set())
        print(f"{counts['all']} node tests of {len(ours)} operators")


if __name__ == "__main__":
    unittest.main()
