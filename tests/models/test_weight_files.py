import contextlib
import functools
import hashlib
import http.server
import io
import os
import pickle
import threading
import zipfile

import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

from cardie_jax.errors import UserError
from cardie_jax.models.weights.weight_files import fetch, find_in_folder, read_weights
from cardie_jax.models.zoo import ZOO
from tests.models.checkpoints import (
    NETWORK,
    STORAGE,
    call,
    legacy,
    mapping,
    name,
    plain,
    tensor,
    zipped,
)

FUZZ_CASES = int(os.environ.get("CARDIE_FUZZ_CASES", 500))
SAFETENSORS = safetensors.numpy.save({"a": STORAGE, "b": STORAGE.astype(jnp.bfloat16)})


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "weights").write_bytes(content)
        return read_weights(tmp_path / "weights")

    return read


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


@pytest.mark.parametrize("write", [zipped, legacy])
def test_pickled_modules_give_their_state_dict(read, write):
    tensors = read(write(NETWORK))
    assert {name: array.tolist() for name, array in tensors.items()} == {
        "anchors": [[6, 9], [7, 10], [8, 11]],
        "conv.weight": [[0, 1, 2], [3, 4, 5]],
    }


def test_old_data_parallel_checkpoint_with_a_storage_view(read):
    state = mapping(**{"module.fc.bias": tensor((2,), (1,), 1, view=("9", 4, 8))})
    assert read(legacy(mapping(state_dict=state)))["fc.bias"].tolist() == [5, 6]


def test_safetensors_and_numpy(read):
    assert read(SAFETENSORS)["b"].tolist() == STORAGE.tolist()
    assert read(npy(STORAGE))[""].tolist() == STORAGE.tolist()


@pytest.mark.parametrize("write", [zipped, legacy])
@pytest.mark.parametrize(
    "function", ["os.mkdir", "builtins.eval", "torch.load", "torch.nn.os.mkdir"]
)
def test_calls_are_refused_and_not_made(read, write, function, tmp_path):
    target = tmp_path / "made"
    with pytest.raises(UserError, match=f"asks to load '{function}'.*nothing was run"):
        read(write(mapping(weight=tensor(), extra=call(function, plain(str(target))))))
    assert not target.exists()


DOUBLING = b"}q\x00" + (b"}(" + plain("a") + b"h\x00" + plain("b") + b"h\x00uq\x00") * 60
BROKEN = {
    "empty": (b"", "not a safetensors"),
    "web page": (b"<!DOCTYPE html><html>", "not a safetensors"),
    "pointer": (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    "other pickle": (pickle.dumps({"a": 1}), "did not write"),
    "protocol 4 call": (pickle.dumps(os.getcwd, 4), "nothing was run"),
    "object array": (npy(np.array([{}])), "damaged"),
    "short safetensors": (SAFETENSORS[:-1], "cut short"),
    "short zip": (zipped(NETWORK)[:-40], "cut short"),
    "short legacy": (legacy(NETWORK)[:-1], "cut short"),
    "script": (zipped(NETWORK, **{"constants.pkl": b""}), "TorchScript"),
    "big-endian": (zipped(NETWORK, byteorder=b"big"), "big-endian"),
    "zip bomb": (zipped(NETWORK, zipfile.ZIP_DEFLATED, zeros=bytes(10**6)), "compressed"),
    "no tensors": (zipped(mapping(epoch=plain(1))), "no tensors"),
    "past the end": (zipped(mapping(w=tensor(offset=7))), "'w' is cut short"),
    "vast shape": (zipped(mapping(w=tensor((2**20, 2**20), (0, 0)))), "'w' is cut short"),
    "before the start": (zipped(mapping(w=tensor(strides=(-3, 1)))), "'w' has an impossible"),
    "overflowing stride": (zipped(mapping(w=tensor(strides=(2**62, 1)))), "'w' has an impossible"),
    "absent storage": (zipped(mapping(w=tensor(key="../1"))), "damaged"),
    "cycle": (zipped(b"}q\x00" + plain("a") + b"h\x00s"), "nest without end"),
    "doubling": (zipped(DOUBLING), "nest without end"),
    "deep key": (zipped(b"})" + b"\x85" * 100_000 + b"Ns"), "no tensors"),
    "huge memo": (zipped(b"}r\xff\xff\xff\x7f"), "no tensors"),
}


@pytest.mark.parametrize("case", BROKEN)
def test_broken_files_are_refused_with_the_cause(read, case):
    content, message = BROKEN[case]
    with pytest.raises(UserError, match=message):
        read(content)


def mutated(content, rng):
    content = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        at, source, span = *rng.integers(len(content), size=2), rng.integers(1, 12)
        edits = rng.bytes(1), b"\xff" * span, b"", content[source : source + span]
        content[at : at + rng.choice([0, 1, 1, span])] = edits[rng.integers(4)]
    return bytes(content)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("seed", "wrap"),
    [
        (NETWORK, zipped),
        (zipped(NETWORK), bytes),
        (legacy(NETWORK), bytes),
        (SAFETENSORS, bytes),
        (npy(STORAGE), bytes),
    ],
    ids=["pickle", "zip", "legacy", "safetensors", "numpy"],
)
def test_fuzzed_files_are_read_within_bounds_or_refused_in_a_line(read, rng, seed, wrap):
    messages = []
    for _ in range(FUZZ_CASES):
        content = wrap(mutated(seed, rng))
        try:
            for array in read(content).values():
                low, high = np.lib.array_utils.byte_bounds(array)
                assert high - low <= len(content) or not array.size
        except UserError as error:
            messages.append(str(error))
    assert 0 < len(messages) < FUZZ_CASES
    assert all(message.isprintable() and len(message) < 900 for message in messages)


@contextlib.contextmanager
def serving(folder):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_a_download_is_kept_and_a_failure_explained(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "a.pt").write_bytes(b"weights")
    with serving(tmp_path) as url:
        fetch(f"{url}/a.pt")
        with pytest.raises(UserError, match=r"Could not download .*b\.pt"):
            fetch(f"{url}/b.pt")
    assert fetch(f"{url}/a.pt").read_bytes() == b"weights"


def test_a_download_with_another_hash_is_refused_and_fetched_anew(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    known = hashlib.sha256(b"weights").hexdigest()[:8]
    (tmp_path / "a.pt").write_bytes(b"weigh")
    with serving(tmp_path) as url:
        with pytest.raises(UserError, match=f"SHA-256 .* not {known}"):
            fetch(f"{url}/a.pt#{known}")
        (tmp_path / "a.pt").write_bytes(b"weights")
        assert fetch(f"{url}/a.pt#{known}").read_bytes() == b"weights"


def test_no_model_is_fetched_over_plain_http():
    sources = [source for info in ZOO.values() for source in info.sources]
    assert all(source.startswith(("https://", "hf://")) for source in sources)


@pytest.mark.parametrize(
    "prefix", ["", "module.", "_orig_mod.", "model.", "module._orig_mod.model."]
)
@pytest.mark.parametrize("key", ["fc.weight", "model.0.conv.weight"])
def test_a_wrappers_prefix_is_dropped_in_every_format(read, prefix, key):
    assert list(read(safetensors.numpy.save({prefix + key: STORAGE}))) == [key]
    assert list(read(zipped(mapping(params=mapping(**{prefix + key: tensor()}))))) == [key]


def test_a_file_is_found_under_torchvisions_name(tmp_path):
    for file in ("resnet18-f37072fd.pth", "resnet50-0676ba61.pth", "resnet50-11ad3fa6.pth"):
        (tmp_path / file).touch()
    found = {
        model: find_in_folder(tmp_path, model, ZOO[model].sources[0]).name
        for model in ("resnet18", "resnet50", "resnet50_v2")
    }
    assert list(found.values()) == sorted(path.name for path in tmp_path.iterdir())
    (tmp_path / "resnet50-0676ba61.pth").unlink()
    assert not find_in_folder(tmp_path, "resnet50", ZOO["resnet50"].sources[0]).exists()


def test_old_format_with_the_source_of_a_class(read):
    reference = plain("module") + name("models.Net") + plain("net.py") + plain("class Net: ...")
    network = b"(" + reference + b"tQ)\x81" + mapping(_buffers=mapping(w=tensor())) + b"b"
    assert read(legacy(network))["w"].shape == (2, 3)
