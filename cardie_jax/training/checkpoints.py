"""A run's Orbax checkpoint, which holds everything that resuming or using the run needs.

Its items are saved together or not at all: the `state` of the last step, the weights that were
`best` by validation, and a JSON `record`. The step is also the position in the data.

Versions 1 and 2 have one layout. In version 1, HDRNet picks its thumbnail's pixels, and the split
follows the planner's first rules. A run keeps the version that it started with.
"""

import dataclasses
import errno
import hashlib
import math
import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from flax import nnx

from cardie_jax.errors import UserError, require
from cardie_jax.files.mirror import local_folder
from cardie_jax.files.versioned import require_version
from cardie_jax.models.restoration.restorers import build_restorer, is_built_in_network
from cardie_jax.models.restoration.traits import in_mode
from cardie_jax.training.step import State

VERSION = 2

_OVERHEAD = 2**20
"""More bytes than a checkpoint's files take beside its arrays."""


@dataclasses.dataclass
class RunRecord:
    """A run's identity and progress."""

    identity: dict[str, Any]
    """Everything that decides the weights, by name."""
    history: list[dict[str, float]] = dataclasses.field(default_factory=list)
    best_step: int = 0
    best_score: float | None = None
    version: int = VERSION
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The trials by which `train_tone` chose this run's settings."""

    def add(self, row: dict[str, float], scores: Mapping[str, float]) -> bool:
        """Appends an evaluation, and says whether its first score is the best so far."""
        self.history.append(row | {f"validation_{name}": float(scores[name]) for name in scores})
        score = float(next(iter(scores.values())))
        improved = self.best_score is None or math.isnan(self.best_score) or score > self.best_score
        if improved:
            self.best_step, self.best_score = int(row["step"]), score
        return improved


class Checkpoints:
    """The newest checkpoint in a workdir.

    It belongs to this process alone, so the hosts of a job need no common disk.
    """

    def __init__(self, workdir: str | Path, *, read_only: bool = False) -> None:
        self.workdir = Path(workdir).expanduser().resolve()
        if not read_only:
            (self.workdir / "checkpoints").mkdir(parents=True, exist_ok=True)
        me = jax.process_index()
        options = ocp.CheckpointManagerOptions(
            max_to_keep=None if read_only else 1,
            create=False,
            enable_async_checkpointing=False,
            cleanup_tmp_directories=not read_only,
            multiprocessing_options=ocp.options.MultiprocessingOptions(me, {me}),
        )
        self._manager = ocp.CheckpointManager(self.workdir / "checkpoints", options=options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._manager.close()

    def save(self, state: State, best: nnx.Module, record: RunRecord) -> None:
        """Replaces the previous checkpoint, once this one is whole.

        Raises:
            OSError: The disk is full, or refuses the files. The previous checkpoint stays.
        """
        arrays = jax.device_get({"state": _by_name(state), "best": _by_name(best)})
        fields = dataclasses.asdict(record)
        items = ocp.args.Composite(
            **{item: ocp.args.StandardSave(leaves) for item, leaves in arrays.items()},
            record=ocp.args.JsonSave({"format": fields.pop("version"), **fields}),
        )
        folder = self.workdir / "checkpoints"
        size = sum(leaf.nbytes for leaf in jax.tree.leaves(arrays))
        if shutil.disk_usage(folder).free < size + _OVERHEAD:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))
        try:
            self._manager.save(int(state.step), args=items)
        except (OSError, ValueError) as error:  # TensorStore reports the system's errors as text.
            for code in errno.ENOSPC, errno.EDQUOT, errno.EFBIG:
                if os.strerror(code) in str(error):
                    raise OSError(code, os.strerror(code), str(folder)) from None
            raise

    def record(self) -> RunRecord | None:
        """The saved record, or None before the first save."""
        if self._manager.latest_step() is None:
            return None
        saved = self._item("record", ocp.args.JsonRestore())
        if (version := saved.pop("format", None)) != 1:
            require_version(version, VERSION, f"The checkpoint in {self.workdir}")
        return RunRecord(**saved, version=version)

    def restore[T](self, item: str, like: T, *, partly: bool = False) -> T:
        """The saved `state` or `best`, on the host. `like` gives its structure and shapes.

        With `partly`, `like` may have further leaves, which keep their values.
        """
        shapes = jax.eval_shape(_by_name, like)
        folder = self.workdir / "checkpoints" / str(self._manager.latest_step()) / item
        stored = ocp.StandardCheckpointHandler().metadata(epath.Path(folder)).tree
        for name in stored if partly else stored | shapes:
            was, now = (tuple(s[name].shape) if name in s else "absent" for s in (stored, shapes))
            require(
                was == now,
                f"The network does not fit the checkpoint in {self.workdir}, where {name} is "
                f"{was} and not {now}: {self._advice()}.",
            )
        wanted = {name: np.empty(shapes[name].shape, shapes[name].dtype) for name in stored}
        saved = self._item(item, ocp.args.StandardRestore(wanted))
        return jax.tree.map_with_path(
            lambda path, leaf: (
                _rewrap(saved[name], leaf) if (name := _name(path)) in saved else leaf
            ),
            like,
        )

    def _advice(self) -> str:
        name = self._item("record", ocp.args.JsonRestore())["identity"]["network"]
        return f"set network={name}" if is_built_in_network(name) else f"that run trained {name}"

    def _item(self, name: str, args: ocp.args.CheckpointArgs) -> Any:
        return self._manager.restore(None, args=ocp.args.Composite(**{name: args}))[name]


def load_model(workdir: str | Path, network: Any = "") -> Any:
    """The best model of the training run in `workdir`, in float32, ready for inference.

    Args:
        workdir: The folder of a run of `train_tone`, `train_hdrnet` and the like, or of a study.
        network: If the run trained your own network, that class, function or module again, or its
            `file.py:Name`. A workdir never decides which code is imported.
    """

    def build(record: RunRecord) -> Any:
        name = record.identity["network"]
        require("classes" not in record.identity, f"{workdir} trained the classifier {name}.")
        if is_built_in_network(name) and "network_code" not in record.identity:
            return jax.eval_shape(lambda: build_restorer(name, original=record.version == 1))
        require(
            network is not None and network != "",
            f"{workdir} trained your own network {name}, whose code it does not hold: give that "
            f"again, as network=FILE.py:{name} or, in Python, as the class itself.",
        )
        return build_restorer(network)

    return load_trained(workdir, build)[0]


def load_trained(
    workdir: str | Path, build: Callable[[RunRecord], Any], *, partly: bool = False
) -> tuple[Any, dict[str, Any]]:
    """A run's best weights in the network, real or abstract, that `build` makes; and its identity.

    With `partly`, the network may have further layers, which stay as they are.
    """
    missing = f"{workdir} holds no checkpoint: give the workdir of a training run."
    folder = local_folder(workdir)
    require((folder / "checkpoints").is_dir(), missing)
    with Checkpoints(folder, read_only=True) as checkpoints:
        record = checkpoints.record()
        if record is None:
            raise UserError(missing)
        model = jax.device_put(checkpoints.restore("best", build(record), partly=partly))
    return in_mode(model, training=False), record.identity


def weights_digest(tree: Any) -> str:
    """A fingerprint of every array in a network or another tree."""
    content = hashlib.sha256()
    for leaf in _by_name(tree).values():
        content.update(np.ascontiguousarray(leaf).tobytes())
    return content.hexdigest()[:16]


def _by_name(tree: Any) -> dict[str, Any]:
    """The leaves as plain arrays, with random keys as their bits."""
    return {
        _name(path): jax.random.key_data(leaf) if _is_key(leaf) else leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _name(path: jax.tree_util.KeyPath) -> str:
    """A dotted name, which does not depend on how Flax nests its variables."""
    return jax.tree_util.keystr(path, simple=True, separator=".").removesuffix(".value")


def _rewrap(saved: np.ndarray, like: Any) -> Any:
    return (
        jax.random.wrap_key_data(jax.device_put(saved), dtype=like.dtype)
        if _is_key(like)
        else saved
    )


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
