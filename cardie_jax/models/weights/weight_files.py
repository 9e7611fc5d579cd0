"""Fetches weight files and reads them into NumPy arrays, whatever their format."""

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

import huggingface_hub
import numpy as np
import pooch
import safetensors.numpy

from cardie_jax.errors import UserError, require
from cardie_jax.files.paths import cache_folder
from cardie_jax.models.weights import torch_files

_WRAPPER = re.compile(r"(module|_orig_mod|model(?!\.\d))\.")
"""The prefixes of DataParallel, torch.compile and Lightning. YOLO's own keys start with model.0."""
_OTHER_NAMES = {
    "resnet18": "resnet18-f37072fd.pth",
    "resnet50": "resnet50-0676ba61.pth",
    "resnet101": "model.safetensors",
    "vgg16": "vgg16-397923af.pth",
}
"""The names of the same weights in torchvision or on the hub, whichever is not their source."""


def fetch(source: str) -> Path:
    """The cached copy of a file, downloaded on first use.

    Args:
        source: A URL or `hf://owner/repository/file`. If `#` and the start of a SHA-256 follow,
            the file must have that hash.
    """
    address, _, expected = source.partition("#")
    try:
        path = _download(address)
    except Exception as error:  # The HTTP clients share no narrower base class.
        raise UserError(
            f"Could not download {address} ({type(error).__name__}): check the connection, or "
            "fetch the file another way and give its path as the weights."
        ) from error
    if expected and not (found := pooch.file_hash(path, "sha256")).startswith(expected):
        path.resolve().unlink()
        raise UserError(
            f"{address} has the SHA-256 {found}, not {expected}, so its copy was deleted: run "
            "again, or give the path of weights that you trust."
        )
    return path


def _download(address: str) -> Path:
    if address.startswith("hf://"):
        owner, repository, file = address.removeprefix("hf://").split("/", 2)
        return Path(huggingface_hub.hf_hub_download(f"{owner}/{repository}", file))
    return Path(pooch.retrieve(address, None, path=cache_folder(), progressbar=sys.stderr.isatty()))


def file_name(source: str) -> str:
    """The name that its maker gave to the file at `source`."""
    return source.partition("#")[0].rpartition("/")[2]


def find_in_folder(folder: Path, stem: str, source: str) -> Path:
    """The file called `<stem>.<suffix>`, or else as at `source`, in torchvision or on the hub."""
    makers = [file_name(source), *filter(None, [_OTHER_NAMES.get(stem)])]
    found = [*sorted(folder.glob(f"{stem}.*")), *(folder / name for name in makers)]
    return next((path for path in found if path.is_file()), folder / makers[0])


def locate(source: str, stem: str, weights: str | os.PathLike | None) -> Path:
    """The file at `source`: in the folder `weights` if that is given, or else downloaded."""
    if not weights:
        return fetch(source)
    path = find_in_folder(Path(weights).expanduser(), stem, source)
    address = source.partition("#")[0]
    require(path.is_file(), f"There is no file {path}: put {address} in the folder of weights.")
    return path


def read_weights(path: str | os.PathLike) -> dict[str, np.ndarray]:
    """The tensors in a safetensors, PyTorch or NumPy file, by name. Nothing in the file is run.

    A wrapper's prefix on every name is dropped. The one array in a NumPy file has the name "".
    """
    path = Path(path)
    require(path.is_file(), f"{path} is not a file: give the path of the weights.")
    try:
        tensors = _read(path)
        require(tensors, "it holds no tensors")
    except Exception as error:  # Damage can break a parser in any way, and all mean the same.
        known = isinstance(error, UserError | PermissionError)
        raise UserError(
            f"Cannot read {path}: {error if known else 'it is damaged or cut short'}. "
            "Download it again, or save the model's state_dict as safetensors."
        ) from error
    while (prefix := _shared_wrapper(tensors)) is not None:
        tensors = {name.removeprefix(prefix): tensor for name, tensor in tensors.items()}
    return tensors


def _shared_wrapper(names: Iterable[str]) -> str | None:
    prefixes = {found[0] if (found := _WRAPPER.match(name)) else None for name in names}
    return prefixes.pop() if len(prefixes) == 1 else None


def _read(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file:
        start = file.read(16)
    if start[8:9] == b"{" and start[4:8] == bytes(4):
        return safetensors.numpy.load_file(path)
    if start.startswith(b"PK"):
        return torch_files.read_zip(path.read_bytes())
    if start.startswith(b"\x80"):
        return torch_files.read_legacy(path.read_bytes())
    require(not start.startswith(b"version https"), "it is a Git LFS pointer, not the file itself")
    require(start.startswith(b"\x93NUMPY"), "it is not a safetensors, PyTorch or NumPy file")
    return {"": np.load(path, mmap_mode="r", allow_pickle=False)}
