"""Converts a JAX function to ONNX: each primitive of its trace becomes a few nodes.

Calls are inlined and loops unrolled. A conditional computes every branch and selects a result.
So any function of the primitives below converts as it is written, with `jit`, Flax and all.
In the rules, `g` is the graph, `e` the equation, `p` its parameters and `x` its operands.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from cardie_jax.enhancing.onnx_graph import Dimension, Graph, Value, stored_dtype

type Equation = Any
"""A `JaxprEqn`, whose variables are all arrays with a shape and a dtype."""

INPUT = "images"

_SAME_IN_ONNX = {
    **{name: name.title() for name in ("abs", "add", "ceil", "cos", "div", "erf", "exp", "floor")},
    **{name: name.title() for name in ("log", "max", "min", "mul", "neg", "pow", "round", "sign")},
    **{name: name.title() for name in ("sin", "sqrt", "sub", "tanh")},
    **{"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"},
    "logistic": "Sigmoid",
}
_CALLS = "jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2"
_HINTS = "copy", "device_put", "name", "optimization_barrier", "stop_gradient"
_LONGEST_LOOP = 256


def to_onnx(
    function: Callable,
    shape: Sequence[int | str],
    outputs: Sequence[str],
    metadata: Mapping[str, str] | None = None,
) -> bytes:
    """The ONNX model of a function of one float32 array.

    Args:
        function: It returns one array for each name in `outputs`.
        shape: The input's shape, in which a name stands for a size that stays free.
        outputs: The names of the results.
        metadata: Entries to store in the model.

    Raises:
        NotImplementedError: If the function uses a primitive that has no rule here.
    """
    sizes = jax.export.symbolic_shape(", ".join(map(str, shape)))
    traced = jax.make_jaxpr(function)(jax.ShapeDtypeStruct(sizes, np.float32))
    graph = Graph(INPUT, sizes)
    results = zip(_inline(graph, traced, [INPUT]), traced.out_avals, strict=True)
    return graph.serialize(dict(zip(outputs, results, strict=True)), metadata or {})


def _inline(g: Graph, traced: Any, arguments: Sequence[Value]) -> list[Value]:
    jaxpr, constants = getattr(traced, "jaxpr", traced), getattr(traced, "consts", [])
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(atom: Any) -> Value:
        is_literal = isinstance(atom, Literal)
        return np.asarray(atom.val, atom.aval.dtype) if is_literal else values[atom]

    for equation in jaxpr.eqns:
        results = _convert(g, equation, [read(atom) for atom in equation.invars])
        results = results if equation.primitive.multiple_results else [results]
        values.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _convert(g: Graph, e: Equation, x: list[Value]) -> Any:
    name = e.primitive.name
    if name in _SAME_IN_ONNX:
        return g(_SAME_IN_ONNX[name], *x)
    if name in _CALLS:
        return _inline(g, e.params.get("jaxpr") or e.params["call_jaxpr"], x)
    if name in _HINTS:
        return x if e.primitive.multiple_results else x[0]
    for family in _elementwise, _layout, _reduction:
        if (result := family(g, e, x)) is not None:
            return result
    _support(name in _RULES, f"JAX's {name}")
    return _RULES[name](g, e, *x)


def _elementwise(g: Graph, e: Equation, x: list[Value]) -> Value | None:
    dtype = e.outvars[0].aval.dtype if e.outvars else None
    match name := e.primitive.name:
        case "convert_element_type":
            unchanged = stored_dtype(e.invars[0].aval.dtype) == stored_dtype(dtype)
            return x[0] if unchanged else g.cast(x[0], dtype)
        case "and" | "or" | "xor" | "not":
            return g(name.title() if dtype == np.bool_ else f"Bitwise{name.title()}", *x)
        case "shift_left":
            return g("Mul", x[0], g("Pow", 2, x[1]))
        case "shift_right_arithmetic" | "shift_right_logical":
            return g.floor_divide(x[0], g("Pow", 2, x[1]))
        case "select_n":
            return _select(g, x[0], x[1:], dtype)
        case "clamp":
            return g("Min", g("Max", x[1], x[0]), x[2])
        case "ne":
            return g("Not", g("Equal", *x))
        case "rem":
            return g("Mod", *x, fmod=1)
        case "square" | "integer_pow":
            return g("Pow", x[0], e.params.get("y", 2))
        case "rsqrt":
            return g("Reciprocal", g("Sqrt", *x))
        case "log1p":
            return g("Log", g("Add", x[0], 1.0))
        case "expm1":
            return g("Sub", g("Exp", *x), 1.0)
        case "erfc":
            return g("Sub", 1.0, g("Erf", *x))
    return None


def _layout(g: Graph, e: Equation, x: list[Value]) -> Any:
    p, shape = e.params, e.outvars[0].aval.shape if e.outvars else ()
    match e.primitive.name:
        case "reshape" | "squeeze":
            order = p["dimensions"] if e.primitive.name == "reshape" else None
            return g.reshape(g.transpose(x[0], order or ()), shape)
        case "transpose":
            return g.transpose(x[0], p["permutation"])
        case "broadcast_in_dim":
            sizes = dict(zip(p["broadcast_dimensions"], _shape(e, 0), strict=True))
            return _expand(g, x[0], [sizes.get(axis, 1) for axis in range(len(shape))], shape)
        case "tile":
            return g("Tile", x[0], g.sizes(p["reps"]))
        case "concatenate":
            # ONNX Runtime takes an expansion from one row to none for a step that it can skip.
            parts = [part for at, part in enumerate(x) if 0 not in _shape(e, at)]
            return g("Concat", *parts or x, axis=p["dimension"])
        case "stack":
            return g("Concat", *(g("Unsqueeze", part, [p["axis"]]) for part in x), axis=p["axis"])
        case "unstack":
            return [g("Gather", x[0], index, axis=p["axis"]) for index in range(len(e.outvars))]
        case "split":
            ends = [sum(p["sizes"][:count]) for count in range(len(e.outvars) + 1)]
            cuts = itertools.pairwise(g.sizes([end]) for end in ends)
            return [g("Slice", x[0], *cut, [p["axis"]]) for cut in cuts]
        case "slice":
            limits = g.sizes(p["start_indices"]), g.sizes(p["limit_indices"])
            steps = g.sizes(p["strides"] or [1] * len(shape))
            return g("Slice", x[0], *limits, np.arange(len(shape)), steps)
        case "dynamic_slice":
            starts = g("Concat", *(g.reshape(start, [1]) for start in x[1:]), axis=0)
            return _window(g, x[0], starts, range(len(shape)), _shape(e, 0), shape)
        case "rev":
            return _reverse(g, x[0], p["dimensions"])
        case "pad":
            _support(all(inner == 0 for *_, inner in p["padding_config"]), "interior padding")
            return _pad(g, x[0], p["padding_config"], x[1])
        case "iota":
            return g.cast(_iota(g, shape, p["dimension"]), p["dtype"])
        case "dim_as_value":
            return g.size(p["dim"])
    return None


def _reduction(g: Graph, e: Equation, x: list[Value]) -> Value | None:
    match name := e.primitive.name:
        case "reduce_sum" | "reduce_max" | "reduce_min" | "reduce_and" | "reduce_or":
            kind = {"and": "Min", "or": "Max"}.get(name[7:], name[7:].title())
            dtype, total = e.outvars[0].aval.dtype, x[0]
            total = g.cast(total, np.int64) if dtype == np.bool_ else total
            # One axis at a time, since a float32 sum over a whole photo would lose digits.
            for axis in sorted(e.params["axes"], reverse=True):
                total = g(f"Reduce{kind}", total, [axis], keepdims=0)
            return g.cast(total, dtype) if dtype == np.bool_ else total
        case "argmax" | "argmin":
            values, (axis,) = g.cast(x[0], np.float32), e.params["axes"]
            return g(f"Arg{name[3:].title()}", values, axis=axis, keepdims=0)
        case "cumsum":
            return g("CumSum", x[0], e.params["axis"], reverse=int(e.params["reverse"]))
    return None


def _dot(g: Graph, e: Equation, left: Value, right: Value) -> Value:
    """One batched matrix product, with the other axes of each side flattened."""
    contracted, batched = e.params["dimension_numbers"]
    operands = []
    for side, value in enumerate((left, right)):
        shape, inner = _shape(e, side), contracted[side]
        free = _other_axes(len(shape), [*batched[side], *inner])
        groups = [batched[side], *((inner, free) if side else (free, inner))]
        value = g.transpose(g.cast(value, e.outvars[0].aval.dtype), itertools.chain(*groups))
        operands.append(g.reshape(value, [math.prod(shape[a] for a in axes) for axes in groups]))
    return g.reshape(g("MatMul", *operands), e.outvars[0].aval.shape)


def _convolve(g: Graph, e: Equation, images: Value, kernel: Value) -> Value:
    p = e.params
    image_order, kernel_order, output_order = p["dimension_numbers"]
    images, kernel = g.transpose(images, image_order), g.transpose(kernel, kernel_order)
    padding, dilations, groups = p["padding"], p["rhs_dilation"], p["feature_group_count"]
    _support(p["batch_group_count"] == 1, "a convolution with batch groups")
    if max(p["lhs_dilation"]) == 1:
        options = {"strides": p["window_strides"], "dilations": dilations, "group": groups}
        pads = [ends[side] for side in (0, 1) for ends in padding]
        if all(isinstance(pad, int | np.integer) and pad >= 0 for pad in pads):
            result = g("Conv", images, kernel, pads=[int(pad) for pad in pads], **options)
        else:
            result = g("Conv", _pad(g, images, [(0, 0), (0, 0), *padding]), kernel, **options)
        return g.transpose(result, np.argsort(output_order))
    _support(groups == max(p["window_strides"]) == 1, "a transposed convolution with groups")
    axes = list(range(2, len(image_order)))
    flipped = g.transpose(_reverse(g, kernel, axes), [1, 0, *axes])
    full = g("ConvTranspose", images, flipped, strides=p["lhs_dilation"], dilations=dilations)
    # The full result is that of padding by the kernel's span on each side.
    spans = [(_shape(e, 1)[a] - 1) * d for a, d in zip(kernel_order[2:], dilations, strict=True)]
    rest = [(low - span, high - span) for (low, high), span in zip(padding, spans, strict=True)]
    return g.transpose(_pad(g, full, [(0, 0), (0, 0), *rest]), np.argsort(output_order))


def _pool(g: Graph, e: Equation, images: Value) -> Value:
    p, summed = e.params, e.primitive.name == "reduce_window_sum"
    window, strides = p["window_dimensions"], p["window_strides"]
    order = [0, 3, 1, 2] if window[-1] == strides[-1] == 1 else [0, 1, 2, 3]
    plain = len(window) == 4 and all(window[a] == strides[a] == 1 for a in order[:2])
    _support(plain and max(*p["base_dilation"], *p["window_dilation"]) == 1, "this pooling")
    padded = g.transpose(_pad(g, images, p["padding"], 0.0 if summed else -np.inf), order)
    window, strides = ([int(sizes[axis]) for axis in order[2:]] for sizes in (window, strides))
    pooled = g("AveragePool" if summed else "MaxPool", padded, kernel_shape=window, strides=strides)
    pooled = g("Mul", pooled, float(math.prod(window))) if summed else pooled
    return g.transpose(pooled, np.argsort(order))


def _gather(g: Graph, e: Equation, table: Value, indices: Value) -> Value:
    """Slices at one position, or single entries along the indexed axes at many positions."""
    numbers, sizes = e.params["dimension_numbers"], e.params["slice_sizes"]
    shape, result, indexed = _shape(e, 0), e.outvars[0].aval.shape, numbers.start_index_map
    picked = [*numbers.operand_batching_dims, *indexed]
    others = _other_axes(len(shape), picked)
    if cut := [axis for axis in others if sizes[axis] != shape[axis]]:
        table = g("Slice", table, [0] * len(cut), g.sizes(sizes[axis] for axis in cut), cut)
    if all(size == 1 for size in _shape(e, 1)[:-1]) and not numbers.operand_batching_dims:
        starts = g.reshape(indices, [len(indexed)])
        return g.reshape(_window(g, table, starts, indexed, shape, sizes), result)
    _support(all(sizes[axis] == 1 for axis in picked), "gathering overlapping windows")
    table = g.transpose(table, [*picked, *others])
    table = g.reshape(table, [math.prod(shape[a] for a in picked), *(sizes[a] for a in others)])
    flat = _flat_indices(g, e, indices, numbers.start_indices_batching_dims, picked)
    order = [*_other_axes(len(result), numbers.offset_dims), *numbers.offset_dims]
    gathered = g.reshape(g("Gather", table, flat), [result[axis] for axis in order])
    return g.transpose(gathered, np.argsort(order))


def _scatter_add(g: Graph, e: Equation, totals: Value, indices: Value, terms: Value) -> Value:
    """Additions to single entries, as a histogram makes them."""
    numbers, shape = e.params["dimension_numbers"], _shape(e, 0)
    picked = [*numbers.operand_batching_dims, *numbers.scatter_dims_to_operand_dims]
    _support(picked == list(range(len(shape))), "adding to slices of an array")
    flat = _flat_indices(g, e, indices, numbers.scatter_indices_batching_dims, picked)
    vectors = (g.reshape(value, [-1]) for value in (totals, flat, terms))
    return g.reshape(g("ScatterElements", *vectors, reduction="add"), shape)


def _flat_indices(
    g: Graph, e: Equation, indices: Value, batch_axes: Sequence[int], picked: list[int]
) -> Value:
    """Positions in the first operand's `picked` axes, once those are flattened, within bounds."""
    *positions, depth = _shape(e, 1)
    parts = [_iota(g, positions, axis) for axis in batch_axes]
    parts += [g("Gather", indices, part, axis=-1) for part in range(depth)]
    flat = None
    for part, axis in zip(parts, picked, strict=True):
        size = _shape(e, 0)[axis]
        part = g("Clip", part, 0, g.size(size - 1))
        flat = part if flat is None else g("Add", g("Mul", flat, g.size(size)), part)
    return flat


def _cond(g: Graph, e: Equation, index: Value, *operands: Value) -> list[Value]:
    branches = [_inline(g, branch, operands) for branch in e.params["branches"]]
    results = zip(e.outvars, *branches, strict=True)
    return [_select(g, index, cases, output.aval.dtype) for output, *cases in results]


def _scan(g: Graph, e: Equation, *operands: Value) -> list[Value]:
    p = e.params
    # JAX 0.11 groups the operands in a tree, where 0.10 counts them.
    sizes = [*map(len, p["ft_in"].unpack())] if "ft_in" in p else [p["num_consts"], p["num_carry"]]
    first, last, length = sizes[0], sizes[0] + sizes[1], p["length"]
    _support(isinstance(length, int) and length <= _LONGEST_LOOP, f"a loop of {length} steps")
    carry, steps, way = operands[first:last], [], -1 if p["reverse"] else 1
    for step in range(length)[::way]:
        items = [g("Gather", sequence, step) for sequence in operands[last:]]
        results = _inline(g, p["jaxpr"], [*operands[:first], *carry, *items])
        carry = tuple(results[: len(carry)])
        steps.append([g("Unsqueeze", result, [0]) for result in results[len(carry) :]])
    return [*carry, *(g("Concat", *parts, axis=0) for parts in zip(*steps[::way], strict=True))]


_RULES: dict[str, Callable] = {
    "dot_general": _dot,
    "conv_general_dilated": _convolve,
    "reduce_window_max": _pool,
    "reduce_window_sum": _pool,
    "gather": _gather,
    "scatter-add": _scatter_add,
    "cond": _cond,
    "scan": _scan,
}


def _select(g: Graph, which: Value, cases: Sequence[Value], dtype: Any) -> Value:
    if dtype == np.bool_:  # ONNX Runtime selects no Booleans.
        return g.cast(_select(g, which, [g.cast(c, np.int64) for c in cases], np.int64), dtype)
    result, which = cases[0], g.cast(which, np.int64)
    for number, case in enumerate(cases[1:], 1):
        result = g("Where", g("Equal", which, number), case, result)
    return result


def _window(
    g: Graph, x: Value, starts: Value, axes: Sequence[int], shape: Sequence, sizes: Sequence
) -> Value:
    """A slice of `sizes` along `axes`, moved back into the array's `shape` as XLA does."""
    room = g.sizes(shape[axis] - sizes[axis] for axis in axes)
    starts = g("Min", g("Max", starts, 0), room)
    return g("Slice", x, starts, g("Add", starts, g.sizes(sizes[a] for a in axes)), list(axes))


def _expand(g: Graph, x: Value, thin: Sequence[Dimension], shape: Sequence[Dimension]) -> Value:
    x = g.reshape(x, thin)
    return x if tuple(thin) == tuple(shape) else g("Expand", x, g.sizes(shape))


def _iota(g: Graph, shape: Sequence[Dimension], axis: int) -> Value:
    thin = [size if other == axis else 1 for other, size in enumerate(shape)]
    return _expand(g, g("Range", 0, g.size(shape[axis]), 1), thin, shape)


def _reverse(g: Graph, x: Value, axes: Sequence[int]) -> Value:
    backwards = np.full(len(axes), -1)
    return g("Slice", x, backwards, backwards * 2**62, list(axes), backwards)


def _pad(g: Graph, x: Value, padding: Sequence[Sequence[Dimension]], fill: Value = 0.0) -> Value:
    return g("Pad", x, g.sizes(ends[side] for side in (0, 1) for ends in padding), fill)


def _shape(e: Equation, operand: int) -> tuple[Dimension, ...]:
    return e.invars[operand].aval.shape


def _other_axes(rank: int, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(rank) if axis not in axes]


def _support(condition: bool, feature: str) -> None:
    if not condition:
        raise NotImplementedError(f"ONNX export does not support {feature}")
