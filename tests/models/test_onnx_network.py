"""The rules against the examples of ONNX's own standard, and a network against ONNX Runtime."""

import collections
import functools
import warnings

import jax
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from cardie_jax.models.recognition.onnx_network import _RULES, run_in_jax


def standard_examples():
    """Each example of one node that has a rule, with all inputs but the first made constant."""
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    for case in cases:
        (node, *others), (inputs, outputs) = case.model.graph.node, case.data_sets[0]
        if not others and node.op_type in _RULES and getattr(inputs[0], "dtype", 0) == np.float32:
            graph = case.model.graph
            for entry, value in list(zip(graph.input, inputs, strict=True))[1:]:
                graph.initializer.append(numpy_helper.from_array(np.asarray(value), entry.name))
            if node.op_type != "Split":
                del graph.output[1:]
            yield case, inputs[0], outputs


def test_each_standard_example_is_right_or_refused():
    passed = collections.Counter()
    for case, first, expected in standard_examples():
        try:
            results = jax.jit(functools.partial(run_in_jax, case.model))(first)
        except NotImplementedError, TypeError, ValueError:
            continue
        for result, wanted in zip(results, expected, strict=False):
            wanted = (
                numpy_helper.to_array(wanted) if isinstance(wanted, onnx.TensorProto) else wanted
            )
            assert result.shape == wanted.shape, case.name
            np.testing.assert_allclose(result, wanted, 1e-3, 1e-5, err_msg=case.name)
        passed[case.model.graph.node[0].op_type] += 1
    assert set(_RULES) - set(passed) <= {"Cast"}  # Its examples hold no arrays.


NETWORK = """
<ir_version: 8, opset_import: ["": 12]>
network (float[1, 3, h, w] x) => (float[1, n] y)
<int64[1] rest = {-1}, int64 first = {0}, float[0] roi = {},
 float[4] twice = {1, 1, 2, 2}>
{
    a = Conv<strides = [2, 2], pads = [2, 2, 2, 2]>(x, stem, bias)
    b = Conv<group = 4, strides = [2, 2], auto_pad = "SAME_UPPER">(a, depthwise)
    c = Conv<group = 2, dilations = [2, 2], pads = [2, 2, 2, 2]>(b, grouped)
    d = Sigmoid(c)
    e = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(d, roi, twice)
    f = Concat<axis = 1>(a, e)
    g = AveragePool<kernel_shape = [3, 2], strides = [2, 2], ceil_mode = 1>(f)
    h = Cast<to = 1>(g)
    sides = Shape(h)
    count = Gather(sides, first)
    listed = Unsqueeze<axes = [0]>(count)
    shape = Concat<axis = 0>(listed, rest)
    y = Reshape(h, shape)
}
"""


def test_a_network_has_the_outputs_and_the_slopes_of_onnx_runtime(rng):
    model = onnx.parser.parse_model(NETWORK)
    shapes = {"stem": (4, 3, 6, 6), "bias": 4, "depthwise": (4, 1, 3, 3), "grouped": (4, 2, 3, 3)}
    for name, shape in shapes.items():
        model.graph.initializer.append(numpy_helper.from_array(rng.random(shape, "f") - 0.5, name))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    image, direction = rng.random((2, 1, 3, 12, 16), "f") - 0.5
    [less], [middle], [more] = (
        session.run(None, {"x": image + step * direction}) for step in (-0.01, 0, 0.01)
    )
    outputs, backward = jax.vjp(jax.jit(lambda x: run_in_jax(model, x)[0]), image)
    np.testing.assert_allclose(outputs, middle, atol=1e-5)
    mix = rng.random(middle.shape, "f") - 0.5
    slope = np.vdot(mix, more - less) / 0.02
    assert np.vdot(backward(mix)[0], direction) == pytest.approx(slope, rel=0.01)
