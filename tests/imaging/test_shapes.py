"""Every public array function takes and gives the shapes and dtypes that it is annotated with."""

import functools
import inspect
import typing

import jax
import numpy as np
import pytest
from beartype import beartype
from jaxtyping import TypeCheckError, jaxtyped

import cardie_jax as cardie
from cardie_jax.models.restoration.restorers import build_restorer
from tests.models.quality_weights import random_quality_weights
from tests.support import save

ON_THE_HOST = {"niqe", "noise_key", "read_image", "write_image", "restore"}
ON_THE_HOST |= {"repeats", "sampling_weights"}
"""The others are only traced, which costs no compilation."""


def has_shapes(function):
    if inspect.isclass(function):
        return False
    hints = inspect.get_annotations(inspect.unwrap(function)).values()
    return any("jaxtyping." in str(getattr(hint, "__value__", hint)) for hint in hints)


FUNCTIONS = [n for n in cardie.__all__ if callable(f := getattr(cardie, n)) and has_shapes(f)]


def checked(function):
    """The function behind jaxtyping's checks, which extend to the fields of a named tuple."""

    @functools.wraps(inspect.unwrap(function))
    def call(*args, **kwargs):
        result = function(*args, **kwargs)
        if isinstance(result, tuple):
            for field, annotation in typing.get_type_hints(type(result)).items():
                assert isinstance(getattr(result, field), annotation), field
        return result

    return jaxtyped(call, typechecker=beartype)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return random_quality_weights(tmp_path_factory.mktemp("w"))


@pytest.fixture
def arguments(tmp_path, weights, rng):
    """Gives a function an argument by the name of each parameter, with distinct sizes."""

    def make(name, batch):
        size = (96, 200) if name == "niqe" else (36, 40)
        images = rng.integers(0, 256, (*batch, *size, 3), np.uint8)
        levels = rng.random((*batch, 50), np.float32)
        values = dict.fromkeys(["images", "inputs", "outputs", "targets", "pixels"], images)
        values |= dict.fromkeys(["before", "after", "light"], levels)
        values |= dict.fromkeys(["clusters", "repeat_counts"], np.array([1, 1, 1, 2]))
        values |= {"image": images[(0,) * len(batch)], "mask": np.ones(size, bool)}
        values |= {"keys": np.zeros((*batch, 2), np.uint32), "seed": 0, "name": "a.png"}
        values |= {"path": save(tmp_path / "a.png", values["image"]), "weights": weights[0]}
        if name == "naka_rushton":
            values |= {"gamma": levels, "mu": levels}
        if name == "relight":
            values["light"] = np.ones((*batch, 2, 3), np.float32)
        if name == "restore":
            values["model"] = build_restorer("hdrnet_tiny")
        parameters = inspect.signature(getattr(cardie, name)).parameters
        return {parameter: values[parameter] for parameter in parameters if parameter in values}

    return make


@pytest.mark.parametrize("batch", [(), (2, 1)], ids=["one", "batch"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_annotated_shapes_hold(name, batch, arguments):
    function, given = checked(getattr(cardie, name)), arguments(name, batch)
    if name in ON_THE_HOST:
        function(**given)
    else:
        arrays = {key: value for key, value in given.items() if isinstance(value, np.ndarray)}
        jax.eval_shape(lambda traced: function(**given | traced), arrays)


def test_a_wrong_annotation_would_be_noticed():
    @functools.wraps(cardie.equalize)
    def transposing(images):
        return images.swapaxes(0, 1)

    assert {"equalize", "psnr", "describe", "restore"} <= set(FUNCTIONS)
    with pytest.raises(TypeCheckError, match="return value"):
        checked(transposing)(np.zeros((2, 4, 3), np.uint8))
