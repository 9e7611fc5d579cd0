"""The parameters of a user's function."""

import inspect
from annotationlib import Format
from collections.abc import Callable


def signature(function: Callable) -> inspect.Signature:
    """`inspect.signature`, also for annotations whose names only a type checker imports."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)
