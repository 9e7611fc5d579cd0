"""Reads the tensors in files written by `torch.save`, without PyTorch."""

import functools
import io
import math
import zipfile
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

from cardie_jax.errors import require
from cardie_jax.models.weights.inert_pickle import PickledObject, read_pickle

_DTYPES = {
    "torch.DoubleStorage": "<f8",
    "torch.FloatStorage": "<f4",
    "torch.HalfStorage": "<f2",
    "torch.BFloat16Storage": jnp.bfloat16,
    "torch.LongStorage": "<i8",
    "torch.IntStorage": "<i4",
    "torch.ShortStorage": "<i2",
    "torch.CharStorage": "i1",
    "torch.ByteStorage": "u1",
    "torch.BoolStorage": "?",
}
_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_WRAPPERS = ("ema", "state_dict", "model_state_dict", "model", "params", "params_ema")
"""Where training scripts put the weights, in order of preference."""
_MAX_EXPANSION = 20
_MAX_ENTRIES = 200_000
_MAX_NAME = 500


def read_zip(content: bytes) -> dict[str, np.ndarray]:
    """Reads the format of PyTorch 1.6 and later: a pickle, and a member for each storage."""
    archive = zipfile.ZipFile(io.BytesIO(content))
    members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
    require("data.pkl" in members, "it is a zip archive without a checkpoint in it")
    require("constants.pkl" not in members, "it is a TorchScript program")
    require(
        sum(member.file_size for member in members.values()) < _MAX_EXPANSION * len(content)
        and {m.compress_type for m in members.values()}
        <= {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED},
        "it is compressed in a way that no checkpoint is",
    )

    @functools.cache
    def read(name: str) -> bytes:
        return archive.open(members[name]).read(members[name].file_size)

    require("byteorder" not in members or read("byteorder") == b"little", "it is big-endian")
    return _tensors(read_pickle(io.BytesIO(read("data.pkl"))), lambda key: read("data/" + key))


def read_legacy(content: bytes) -> dict[str, np.ndarray]:
    """Reads the older format: five pickles, then each storage after its number of elements."""
    file = io.BytesIO(content)
    require(read_pickle(file) == _MAGIC_NUMBER, "it is a pickle that PyTorch did not write")
    _version, system = read_pickle(file), read_pickle(file)
    require(system["little_endian"], "it is big-endian")
    types: dict[str, Any] = {}

    def persistent_load(reference: tuple) -> Any:
        if reference[0] == "module":  # A class, and its source code, which goes unread.
            return reference[1]
        types[_text(reference[2])] = _DTYPES[reference[1].name]
        return reference

    root, keys = read_pickle(file, persistent_load), read_pickle(file)
    storages = {}
    for key in map(_text, keys):
        size = int.from_bytes(file.read(8), "little") * np.dtype(types[key]).itemsize
        require(size <= len(content) - file.tell(), "it is cut short")
        storages[key] = file.read(size)
    return _tensors(root, storages.__getitem__)


def _tensors(root: Any, storage: Callable[[str], bytes]) -> dict[str, np.ndarray]:
    if isinstance(root, dict):
        root = next((root[key] for key in _WRAPPERS if root.get(key)), root)
    tensors = {}
    for count, (name, node) in enumerate(_walk(root, "")):
        require(count < _MAX_ENTRIES and len(name) < _MAX_NAME, "its contents nest without end")
        if isinstance(node, PickledObject) and node.name == "torch._utils._rebuild_parameter":
            node = node.args[0]
        if isinstance(node, PickledObject) and node.name.startswith("torch._utils._rebuild_tensor"):
            tensors[name] = _tensor(name, storage, *node.args[:4])
    return tensors


def _walk(node: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Everything in nested dicts and pickled modules, under the name that `state_dict` gives it."""
    yield name, node
    groups = [node]
    if isinstance(node, PickledObject) and isinstance(node.state, dict):
        groups = [node.state.get(group) for group in ("_parameters", "_buffers", "_modules")]
    for group in groups:
        for key, child in group.items() if isinstance(group, dict) else ():
            yield from _walk(child, f"{name}.{key}" if name else key)


def _tensor(
    name: str,
    storage: Callable[[str], bytes],
    reference: tuple,
    offset: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
) -> np.ndarray:
    """A view of a storage, which it may neither leave nor, by repeating values, outgrow."""
    _, kind, key, _device, _size, *view = reference
    values = np.frombuffer(storage(_text(key)), _DTYPES[kind.name])
    start = view[0][1] if view and view[0] else 0
    numbers = (start, offset, *shape, *strides)
    require(
        len(shape) <= 8 and all(isinstance(n, int) and 0 <= n < 2**48 for n in numbers),
        f"its tensor {name!r} has an impossible shape",
    )
    values = values[start + offset :]
    reach = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    size = math.prod(shape)
    require(not size or max(reach, size - 1) < len(values), f"its tensor {name!r} is cut short")
    steps = [stride * values.itemsize for stride in strides]
    return np.ndarray(shape, values.dtype, values.view(np.uint8), strides=steps)


def _text(key: Any) -> str:
    require(isinstance(key, str), "it is damaged")
    return key
