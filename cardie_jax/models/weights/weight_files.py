"""Fetches weight files and reads them into NumPy arrays, whatever their format."""

import os
from pathlib import Path

import huggingface_hub
import numpy as np
import pooch
import safetensors.numpy

from cardie_jax.errors import UserError, require
from cardie_jax.models.weights import torch_files


def fetch(source: str) -> Path:
    """The cached copy of a URL or of `hf://owner/repository/file`, downloaded on first use."""
    try:
        if source.startswith("hf://"):
            owner, repository, file = source.removeprefix("hf://").split("/", 2)
            return Path(huggingface_hub.hf_hub_download(f"{owner}/{repository}", file))
        return Path(
            pooch.retrieve(source, None, path=pooch.os_cache("cardie_jax"), progressbar=True)
        )
    except Exception as error:  # The HTTP clients share no narrower base class.
        raise UserError(
            f"Could not download {source} ({type(error).__name__}): check the connection, or "
            "fetch the file another way and give its path as the weights."
        ) from error


def read_weights(path: str | os.PathLike) -> dict[str, np.ndarray]:
    """The tensors in a safetensors, PyTorch or NumPy file, by name. Nothing in the file is run.

    The one array in a NumPy file has the name "".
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
    return tensors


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
