"""Descriptors, conditions and enhancers beside PyTorch, on the same GPU. Without one, no rows."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

import cardie_jax as cardie
from benchmarks import plain_torch
from benchmarks.harness import Row, time_call
from benchmarks.photos import make_pairs
from cardie_jax.imaging.devices import on_cpu
from cardie_jax.imaging.operators.conditions import CONDITIONS
from cardie_jax.imaging.operators.enhancers import ENHANCERS


def kernels() -> Iterator[Row]:
    """Batches far larger than the cache. The floor is to read and write each byte once."""
    if on_cpu():
        return
    bandwidth = _bandwidth()
    for count, size, names in (
        (8192, (128, 128), ["describe"]),
        (512, (480, 640), [*CONDITIONS, *ENHANCERS]),
    ):
        images = np.tile(make_pairs(64, size)[0], (count // 64, 1, 1, 1))
        ours, theirs = jax.device_put(images), torch.from_numpy(images).cuda()
        for name in names:
            function, peer = getattr(cardie, name), functools.partial(_call, name, theirs)
            _check(function(ours), peer())
            timing = time_call(functools.partial(function, ours))
            floor = images.nbytes * (1 if name == "describe" else 2) / bandwidth
            note = f"{floor / timing.best:.0%} of {bandwidth / 1e12:.2g} TB/s"
            work = f"`{name}`, {count:,} × {size[1]}×{size[0]}"
            yield Row(work, "PyTorch", timing, time_call(peer), 2, note=note)


BENCHMARKS = [kernels]


def _bandwidth() -> float:
    """Bytes read and written in a second by the simplest kernel."""
    values, add = jnp.ones(2**30), jax.jit(lambda values: values + 1)
    return 2 * values.nbytes / time_call(lambda: add(values)).best


def _call(name: str, images: torch.Tensor) -> Any:
    function: Callable = getattr(plain_torch, name)
    with torch.device("cuda"):
        result = function(images)
    torch.cuda.synchronize()
    return result


def _check(ours: Any, theirs: Any) -> None:
    """Images agree within a level, and descriptors within a thousandth."""
    for mine, peer in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        difference = np.asarray(mine[:16], float) - peer[:16].cpu().numpy()
        assert abs(difference).max() <= (1 if mine.dtype == np.uint8 else 1e-3)
