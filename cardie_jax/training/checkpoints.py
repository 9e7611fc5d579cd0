"""A run's Orbax checkpoint, which holds everything that resuming or using the run needs.

Its items are saved together or not at all: the `state` of the last step, the weights that were
`best` by validation, and a JSON `record`. The step is also the position in the data.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax import nnx

from cardie_jax.errors import UserError, require
from cardie_jax.files.mirror import local_folder
from cardie_jax.models.restoration.restorers import build_restorer
from cardie_jax.training.step import State

FORMAT = 1
T = TypeVar("T")


@dataclasses.dataclass
class RunRecord:
    """What a run is, and how it has gone so far."""

    identity: dict[str, Any]
    """All that decides the weights, by name; `network` is what `load_model` builds."""
    history: list[dict[str, float]] = dataclasses.field(default_factory=list)
    best_step: int = 0
    best_score: float | None = None

    def add(self, row: dict[str, float], scores: Mapping[str, float]) -> bool:
        """Appends an evaluation, and says whether its first score is the best so far."""
        self.history.append(row | {f"validation_{name}": float(scores[name]) for name in scores})
        score = float(next(iter(scores.values())))
        improved = self.best_score is None or math.isnan(self.best_score) or score > self.best_score
        if improved:
            self.best_step, self.best_score = int(row["step"]), score
        return improved


class Checkpoints:
    """The newest checkpoint in a workdir. Saves finish in the background, or on leaving `with`.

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
            cleanup_tmp_directories=not read_only,
            multiprocessing_options=ocp.options.MultiprocessingOptions(me, {me}),
        )
        self._manager = ocp.CheckpointManager(self.workdir / "checkpoints", options=options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._manager.close()

    def save(self, state: State, best: nnx.Module, record: RunRecord) -> None:
        """Replaces the previous checkpoint, once this one is whole."""
        items = ocp.args.Composite(
            state=ocp.args.StandardSave(jax.device_get(_by_name(state))),
            best=ocp.args.StandardSave(jax.device_get(_by_name(best))),
            record=ocp.args.JsonSave({"format": FORMAT, **dataclasses.asdict(record)}),
        )
        self._manager.save(int(state.step), args=items)

    def record(self) -> RunRecord | None:
        """The saved record, or None before the first save."""
        if self._manager.latest_step() is None:
            return None
        saved = self._item("record", ocp.args.JsonRestore())
        require(
            (found := saved.pop("format", None)) == FORMAT,
            f"The checkpoint in {self.workdir} has format {found}, and this version reads "
            f"{FORMAT}: use the version of cardie_jax that wrote it, or train again.",
        )
        return RunRecord(**saved)

    def restore(self, item: str, like: T) -> T:
        """The saved `state` or `best`, on the host. `like` gives its structure and shapes."""
        shapes = jax.eval_shape(_by_name, like)
        wanted = {name: np.empty(leaf.shape, leaf.dtype) for name, leaf in shapes.items()}
        saved = self._item(item, ocp.args.StandardRestore(wanted))
        return jax.tree.map_with_path(lambda path, leaf: _rewrap(saved[_name(path)], leaf), like)

    def _item(self, name: str, args: ocp.args.CheckpointArgs) -> Any:
        return self._manager.restore(None, args=ocp.args.Composite(**{name: args}))[name]


def load_model(workdir: str | Path, build: Callable[[str], Any] = build_restorer) -> Any:
    """The best model of the training run in `workdir`, in float32, ready for inference.

    `build` makes an untrained network from its name.
    """
    return load_trained(workdir, lambda identity: build(identity["network"]))[0]


def load_trained(
    workdir: str | Path, build: Callable[[dict[str, Any]], Any]
) -> tuple[Any, dict[str, Any]]:
    """`load_model` for a network that `build` makes from the run's identity, which comes too."""
    missing = f"{workdir} holds no checkpoint: give the workdir of a training run."
    folder = local_folder(workdir)
    require((folder / "checkpoints").is_dir(), missing)
    with Checkpoints(folder, read_only=True) as checkpoints:
        record = checkpoints.record()
        if record is None:
            raise UserError(missing)
        shapes = jax.eval_shape(lambda: build(record.identity))
        model = jax.device_put(checkpoints.restore("best", shapes))
    model.eval()
    return model, record.identity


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
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
