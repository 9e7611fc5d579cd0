"""Runs the graph of an ONNX file in JAX, so that a network from any framework has gradients.

Nodes that do not depend on the image, such as arithmetic on shapes, go to ONNX's own evaluator.
The others need a rule here. The rules cover usual classifiers and detectors, and always compute in
float32. An operator or an option without a rule raises an error.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from jaxtyping import Array, Float
from onnx.reference import ReferenceEvaluator

from cardie_jax.imaging.devices import on_cpu
from cardie_jax.models.stem import halving_conv
from cardie_jax.models.windows import window_slices

type Maps = Float[Array, "batch h w channels"]


def run_in_jax(model: onnx.ModelProto, images: Array) -> list[Array]:
    """The outputs of a `model` with one input."""
    graph, opsets = model.graph, {entry.domain: entry.version for entry in model.opset_import}
    values: dict[str, Any] = {t.name: onnx.numpy_helper.to_array(t) for t in graph.initializer}
    [name] = (entry.name for entry in graph.input if entry.name not in values)
    values |= {name: jnp.asarray(images), "": None}
    for node in graph.node:
        inputs = [values[name] for name in node.input]
        if node.op_type == "Shape":
            inputs = [np.broadcast_to(np.float32(0), inputs[0].shape)]
        if any(isinstance(value, jax.Array) for value in inputs):
            results: Any = _by_rule(node, inputs)
        else:
            alone = ReferenceEvaluator(onnx.GraphProto(node=[node]), opsets=opsets)
            results = alone.run(list(node.output), dict(zip(node.input, inputs, strict=True)))
        values.update(zip(node.output, results, strict=False))
    return [jnp.asarray(values[output.name], jnp.float32) for output in graph.output]


def _by_rule(node: onnx.NodeProto, inputs: list) -> Sequence[Array]:
    """A rule takes the node's inputs and then its attributes, under their names in ONNX."""
    if node.op_type not in _RULES:
        raise NotImplementedError(f"there is no rule for ONNX's {node.op_type}")
    options = {entry.name: onnx.helper.get_attribute_value(entry) for entry in node.attribute}
    if node.op_type == "Split":
        options["num_outputs"] = len(node.output)
    inputs = [
        x.astype(np.float32) if x is not None and x.dtype == np.float16 else x for x in inputs
    ]
    result = _RULES[node.op_type](*inputs, **options)
    return result if isinstance(result, list) else [result]


def _only(**options: bool) -> None:
    """Refuses the first option whose value is not covered."""
    for name, covered in options.items():
        if not covered:
            raise NotImplementedError(f"there is no rule for this value of ONNX's {name}")


# A CPU convolves with the channels last. Most rules move them there and back, and XLA removes each
# pair of such moves between two nodes.


def _channels_last(rule: Callable[..., Maps]) -> Callable[..., Array]:
    def moved(x: Array, *inputs: Any, **options: Any) -> Array:
        _only(rank=x.ndim == 4)
        return jnp.moveaxis(rule(jnp.moveaxis(x, 1, -1), *inputs, **options), -1, 1)

    return moved


def _elementwise(rule: Callable[..., Array]) -> Callable[..., Array]:
    def moved(*inputs: Any, **options: Any) -> Array:
        if max(map(np.ndim, inputs)) != 4:
            return rule(*inputs, **options)
        wide = (x if np.ndim(x) == 0 else x[(None,) * (4 - x.ndim)] for x in inputs)
        last = (x if np.ndim(x) == 0 else x.transpose(0, 2, 3, 1) for x in wide)
        return jnp.moveaxis(rule(*last, **options), -1, 1)

    return moved


def _concat(*parts: Array, axis: int) -> Array:
    place = (0, 3, 1, 2)[axis] if parts[0].ndim == 4 else axis
    return _elementwise(lambda *moved: jnp.concatenate(moved, place))(*parts)


@_channels_last
def _conv(
    x: Maps,
    kernel: Any,
    bias: Any = None,
    *,
    group: int = 1,
    kernel_shape: Any = None,
    strides: Sequence[int] = (1, 1),
    dilations: Sequence[int] = (1, 1),
    **padding: Any,
) -> Maps:
    kernel = kernel.transpose(2, 3, 1, 0)
    reach = [(side - 1) * step + 1 for side, step in zip(kernel.shape, dilations, strict=False)]
    margins, dense = _pads(x, reach, strides, **padding), max(dilations) == 1
    if on_cpu() and dense and group == x.shape[-1] == kernel.shape[-1]:
        taps = zip(
            window_slices(x, reach, strides, margins, fill=0),
            kernel.reshape(-1, group),
            strict=True,
        )
        x = jnp.asarray(sum(window * tap for window, tap in taps))
    else:
        plain = dense and group == 1 and reach[0] == reach[1]
        even = all(sum(margin) % 2 == 0 for margin in margins)
        stem = plain and even and x.shape[-1] == 3 and tuple(strides) == (2, 2)
        x = (halving_conv if stem else jax.lax.conv_general_dilated)(
            x,
            kernel,
            strides,
            margins,
            rhs_dilation=dilations,
            feature_group_count=group,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
        )
    return x if bias is None else x + bias


def _pads(
    x: Maps,
    reach: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[int] = (0, 0, 0, 0),
    auto_pad: bytes = b"NOTSET",
) -> Sequence[tuple[int, int]]:
    if auto_pad.startswith(b"SAME"):
        kind = "SAME" if auto_pad == b"SAME_UPPER" else "SAME_LOWER"
        return jax.lax.padtype_to_pads(x.shape[1:3], reach, strides, kind)
    return list(zip(pads[:2], pads[2:], strict=True))


@_channels_last
def _pool(
    x: Maps,
    *,
    mean: bool,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (1, 1),
    dilations: Sequence[int] = (1, 1),
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    storage_order: int = 0,
    **padding: Any,
) -> Maps:
    _only(dilations=max(dilations) == 1)
    margins = _pads(x, kernel_shape, strides, **padding)
    for axis, (size, stride) in enumerate(zip(kernel_shape, strides, strict=True)):
        length, (before, after) = x.shape[1 + axis], margins[axis]
        extra = ceil_mode * (-(length + before + after - size) % stride)
        extra *= after + extra < size  # No window starts in the padding.
        along = slice(None, None, -1 if axis else 1)
        window: Any = (size, 1)[along], (stride, 1)[along], ((before, after + extra), (0, 0))[along]
        if mean:
            counted = np.pad(np.ones(length), (before, after), constant_values=count_include_pad)
            counts = np.convolve(np.pad(counted, (0, extra)), np.ones(size), "valid")[::stride]
            total = functools.reduce(jnp.add, window_slices(x, *window, fill=0))
            x = total / counts.reshape(-1, *[1] * (2 - axis))
        else:
            x = functools.reduce(jnp.maximum, window_slices(x, *window, fill=-np.inf))
    return x


@_channels_last
def _resize(
    x: Maps,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    mode: bytes = b"nearest",
    coordinate_transformation_mode: bytes = b"half_pixel",
    nearest_mode: bytes = b"round_prefer_floor",
    axes: Any = None,
    **_: Any,
) -> Maps:
    """Enlarges by whole factors, in the usual ways."""
    _only(axes=axes is None)
    factors = scales[2:] if sizes is None else sizes[2:] / x.shape[1:3]
    _only(scales=not (factors % 1).any())
    (down, across), grid = map(int, factors), coordinate_transformation_mode
    centred = grid in (b"half_pixel", b"pytorch_half_pixel")
    if mode == b"nearest":
        floored = (grid, nearest_mode) == (b"asymmetric", b"floor")
        _only(nearest_mode=floored or (centred and nearest_mode.startswith(b"round")))
        return x.repeat(down, axis=1).repeat(across, axis=2)
    _only(mode=mode == b"linear" and centred)
    return jax.image.resize(x, np.multiply(x.shape, (1, down, across, 1)).tolist(), "linear")


def _batch_norm(
    x: Array, *weights: Any, epsilon: float = 1e-5, training_mode: int = 0, **_: Any
) -> Array:
    _only(training_mode=not training_mode)
    scale, bias, mean, variance = (w.reshape(-1, *[1] * (x.ndim - 2)) for w in weights)
    gain = scale / np.sqrt(variance + epsilon)
    return _elementwise(lambda x, a, b: x * a + b)(x, gain, bias - mean * gain)


def _layer_norm(
    x: Array, scale: Any, bias: Any = 0, *, axis: int = -1, epsilon: float = 1e-5, **_: Any
) -> Array:
    axes = tuple(range(axis % x.ndim, x.ndim))
    deviation = jnp.sqrt(x.var(axes, keepdims=True) + epsilon)
    return (x - x.mean(axes, keepdims=True)) / deviation * scale + bias


def _gemm(a: Any, b: Any, c: Any = 0, *, alpha: float = 1, beta: float = 1, **turned: int) -> Array:
    a, b = (x.T if turned.get(name) else x for x, name in ((a, "transA"), (b, "transB")))
    return alpha * jnp.matmul(a, b) + beta * c


def _reduction(rule: Callable[..., Array]) -> Callable[..., Array]:
    def reduced(
        x: Array, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Any:
        if axes is None or not len(axes):
            return x if noop_with_empty_axes else rule(x, keepdims=bool(keepdims))
        return rule(x, _axes(axes), keepdims=bool(keepdims))

    return reduced


def _axes(axes: Any) -> tuple[int, ...]:
    return tuple(map(int, np.ravel(axes)))


def _reshape(x: Array, shape: Any, allowzero: int = 0) -> Array:
    return x.reshape([side if side or allowzero else x.shape[i] for i, side in enumerate(shape)])


def _slice(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    index = [slice(None)] * x.ndim
    for i, axis in enumerate(range(len(starts)) if axes is None else axes):
        index[axis] = slice(int(starts[i]), int(ends[i]), 1 if steps is None else int(steps[i]))
    return x[tuple(index)]


def _split(x: Array, split: Any = None, *, axis: int = 0, num_outputs: int) -> list[Array]:
    sizes = [-(-x.shape[axis] // num_outputs)] * num_outputs if split is None else split
    return jnp.split(x, np.cumsum(sizes)[:-1], axis)


def _pad(x: Array, pads: Any, value: Any = None, *, mode: bytes = b"constant") -> Array:
    options: Any = {} if value is None or mode != b"constant" else {"constant_values": value}
    return jnp.pad(x, np.reshape(pads, (2, -1)).T, mode.decode(), **options)


def _cast(x: Array, to: int, **_: Any) -> Array:
    _only(to=onnx.helper.tensor_dtype_to_np_dtype(to).kind == "f")
    return x.astype(jnp.float32)


_ELEMENTWISE: dict[str, Callable[..., Array]] = {
    "Abs": jnp.abs,
    "Add": operator.add,
    "Clip": lambda x, min=None, max=None: jnp.clip(x, min, max),
    "Div": operator.truediv,
    "Elu": lambda x, alpha=1: jax.nn.elu(x, alpha),
    "Erf": jax.lax.erf,
    "Exp": jnp.exp,
    "Gelu": lambda x, approximate=b"none": jax.nn.gelu(x, approximate == b"tanh"),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: jnp.clip(alpha * x + beta, 0, 1),
    "HardSwish": jax.nn.hard_swish,
    "LeakyRelu": lambda x, alpha=0.01: jax.nn.leaky_relu(x, alpha),
    "Log": jnp.log,
    "Max": lambda *parts: functools.reduce(jnp.maximum, parts),
    "Min": lambda *parts: functools.reduce(jnp.minimum, parts),
    "Mish": jax.nn.mish,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "PRelu": jax.nn.leaky_relu,
    "Pow": jnp.power,
    "Reciprocal": jnp.reciprocal,
    "Relu": jax.nn.relu,
    "Sigmoid": jax.nn.sigmoid,
    "Softplus": jax.nn.softplus,
    "Sqrt": jnp.sqrt,
    "Sub": operator.sub,
    "Tanh": jnp.tanh,
}
_RULES: dict[str, Callable[..., Any]] = {
    **{name: _elementwise(rule) for name, rule in _ELEMENTWISE.items()},
    "AveragePool": functools.partial(_pool, mean=True),
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "Concat": _concat,
    "Conv": _conv,
    "Dropout": lambda x, ratio=None: x,
    "Expand": lambda x, shape: x * np.ones(shape, np.float32),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Gather": lambda x, indices, axis=0: jnp.take(x, indices, axis),
    "Gemm": _gemm,
    "GlobalAveragePool": _channels_last(lambda x: x.mean((1, 2), keepdims=True)),
    "Identity": lambda x: x,
    "LayerNormalization": _layer_norm,
    "MatMul": jnp.matmul,
    "MaxPool": functools.partial(_pool, mean=False),
    "Pad": _pad,
    "ReduceMax": _reduction(jnp.max),
    "ReduceMean": _reduction(jnp.mean),
    "ReduceSum": _reduction(jnp.sum),
    "Reshape": _reshape,
    "Resize": _resize,
    "Slice": _slice,
    "Softmax": lambda x, axis=-1: jax.nn.softmax(x, axis),
    "Split": _split,
    "Squeeze": lambda x, axes=None: x.squeeze(None if axes is None else _axes(axes)),
    "Transpose": lambda x, perm=None: jnp.transpose(x, perm),
    "Unsqueeze": lambda x, axes: jnp.expand_dims(x, _axes(axes)),
}
