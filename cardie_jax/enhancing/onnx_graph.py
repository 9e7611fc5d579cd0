"""Builds an ONNX graph node by node, with sizes that may be JAX's symbolic dimensions."""

import ast
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from cardie_jax.enhancing.onnx_runtime import import_extra

type Value = Any
"""The name of a tensor in the graph, or an array that becomes a constant when a node uses it."""
type Dimension = Any
"""An integer, or a symbolic dimension such as `floordiv(height + 1, 2)`."""

OPSET, _IR_VERSION = 18, 8
_ARITHMETIC = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Pow: "Pow"}


def stored_dtype(dtype: Any) -> np.dtype:
    """Graphs hold only bool, int64 and float32, since runtimes lack kernels for other types."""
    if jnp.issubdtype(dtype, jnp.floating):
        return np.dtype(np.float32)
    if jnp.issubdtype(dtype, jnp.integer):
        return np.dtype(np.int64)
    if dtype != np.bool_:
        raise NotImplementedError(f"ONNX export does not support the type {dtype}")
    return np.dtype(np.bool_)


class Graph:
    """A graph with one float input of the given `name` and `shape`.

    Calling it adds a node and returns the name of its result. Equal nodes are added once.
    """

    def __init__(self, name: str, shape: Sequence[Dimension]) -> None:
        self._onnx, self._input, self._shape = import_extra("onnx"), name, shape
        self._nodes: dict[tuple, Any] = {}
        self._constants: dict[tuple, Any] = {}

    def __call__(self, operator: str, *inputs: Value, **attributes: Any) -> str:
        names = [self._name(value) for value in inputs]
        key = operator, *names, repr(attributes)
        if key not in self._nodes:
            result = f"{operator}_{len(self._nodes)}"
            self._nodes[key] = self._onnx.helper.make_node(operator, names, [result], **attributes)
        return self._nodes[key].output[0]

    def cast(self, value: Value, dtype: Any) -> str:
        """The value in the type that stands for `dtype`."""
        return self("Cast", value, to=self._type(dtype))

    def sizes(self, sizes: Iterable[Dimension]) -> Value:
        """A vector of sizes. Symbolic ones are computed from the shape of the input."""
        texts = [str(size) for size in sizes]
        try:
            return np.array([int(text) for text in texts], np.int64)
        except ValueError:
            parsed = (ast.parse(text.replace("^", "**"), mode="eval").body for text in texts)
            return self("Concat", *map(self._evaluate, parsed), axis=0)

    def size(self, size: Dimension) -> Value:
        """One size, as a scalar."""
        return self("Squeeze", self.sizes([size]))

    def floor_divide(self, a: Value, b: Value) -> str:
        """For integers, whose division in ONNX rounds towards zero."""
        return self("Div", self("Sub", a, self("Mod", a, b)), b)

    def reshape(self, value: Value, shape: Iterable[Dimension]) -> str:
        return self("Reshape", value, self.sizes(shape), allowzero=1)

    def transpose(self, value: Value, order: Iterable[int]) -> Value:
        order = [int(axis) for axis in order]
        return value if order == sorted(order) else self("Transpose", value, perm=order)

    def serialize(
        self, outputs: Mapping[str, tuple[Value, Any]], metadata: Mapping[str, str]
    ) -> bytes:
        """The model, given each output's value and its shape and dtype by name."""
        helper = self._onnx.helper
        ends = [helper.make_node("Identity", [self._name(v)], [n]) for n, (v, _) in outputs.items()]
        nodes, used = [], set(outputs)
        for node in reversed([*self._nodes.values(), *ends]):
            if node.output[0] in used:
                nodes.append(node)
                used.update(node.input)
        graph = helper.make_graph(
            nodes[::-1],
            "cardie_jax",
            [self._declare(self._input, self._shape, np.float32)],
            [self._declare(name, like.shape, like.dtype) for name, (_, like) in outputs.items()],
            [constant for constant in self._constants.values() if constant.name in used],
        )
        versions = {"opset_imports": [helper.make_opsetid("", OPSET)], "ir_version": _IR_VERSION}
        model = helper.make_model(graph, producer_name="cardie_jax", **versions)
        helper.set_model_props(model, metadata)
        return model.SerializeToString()

    def _name(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value).astype(stored_dtype(np.asarray(value).dtype))
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._constants:
            name = f"constant_{len(self._constants)}"
            self._constants[key] = self._onnx.numpy_helper.from_array(array, name)
        return self._constants[key].name

    def _type(self, dtype: Any) -> int:
        return self._onnx.helper.np_dtype_to_tensor_dtype(stored_dtype(dtype))

    def _declare(self, name: str, shape: Sequence[Dimension], dtype: Any) -> Any:
        sizes = [int(text) if text.isdigit() else text for text in map(str, shape)]
        return self._onnx.helper.make_tensor_value_info(name, self._type(dtype), sizes)

    def _evaluate(self, expression: ast.expr) -> Value:
        """A vector of one size, from the text by which JAX prints a symbolic dimension."""
        match expression:
            case ast.Constant(value):
                return [value]
            case ast.Name(name):
                axis = [str(size) for size in self._shape].index(name)
                return self("Shape", self._input, start=axis, end=axis + 1)
            case ast.UnaryOp(ast.USub(), operand):
                return self("Neg", self._evaluate(operand))
            case ast.BinOp(left, operator, right):
                return self(_ARITHMETIC[type(operator)], *map(self._evaluate, (left, right)))
            case ast.Call(ast.Name("floordiv"), arguments):
                return self.floor_divide(*map(self._evaluate, arguments))
            case ast.Call(ast.Name("mod" | "max" | "min" as name), arguments):
                return self(name.title(), *map(self._evaluate, arguments))
        raise NotImplementedError(f"ONNX export cannot compute the size {ast.unparse(expression)}")
