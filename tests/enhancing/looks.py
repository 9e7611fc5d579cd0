"""Operators with random weights, which change photos visibly."""

import dataclasses

import jax
import numpy as np

from cardie_jax.enhancing.look import Look


def shaken(tree, deviation):
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda a: np.float32(a + rng.normal(0, deviation, a.shape)), tree)


def random_look(local):
    look = Look.identity(jax.random.key(0), (64, 64), local=local)
    names = ["bias", "output", *["retouch"] * local]
    moved = shaken({name: look.weights[name] for name in names}, 0.1)
    return dataclasses.replace(look, weights=look.weights | moved)
