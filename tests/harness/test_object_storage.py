"""Commands against an S3-compatible server on loopback."""

import json
import os
import subprocess
import sys
import threading
import uuid

import jax
import numpy as np
import pytest
import s3fs
from botocore.exceptions import EndpointConnectionError
from moto.server import ThreadedMotoServer

from cardie_jax import UserError, audit
from cardie_jax.data import prepared, preparing
from cardie_jax.data.layouts import DatasetSettings
from cardie_jax.data.prepared import open_dataset
from cardie_jax.files import mirror as mirrors
from cardie_jax.files.listing import list_images
from cardie_jax.files.mirror import MANIFEST, Mirror
from cardie_jax.files.paths import as_path, stamp
from cardie_jax.training import loop
from cardie_jax.training.checkpoints import load_model
from tests.support import BRIEF, cardie, flat, save


@pytest.fixture(scope="module")
def storage():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "test")
        yield s3fs.S3FileSystem()
    server.stop()


@pytest.fixture
def bucket(storage):
    storage.mkdir(name := uuid.uuid4().hex)
    return f"s3://{name}"


@pytest.fixture(autouse=True)
def new_machine(tmp_path, monkeypatch):
    """Call it to lose everything that was cached."""

    def forget():
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / uuid.uuid4().hex))

    forget()
    return forget


def test_an_audit_from_and_to_a_bucket(storage, bucket, lit_set, tmp_path, new_machine, capsys):
    for side in ("inputs", "neutral"):
        storage.put(str(lit_set / side), f"{bucket}/{side}", recursive=True)
    settings = {"inputs": f"{bucket}/inputs/", "targets": f"{bucket}/neutral"}
    assert cardie("audit", f"{bucket}/out", **settings) == 0
    assert f"Report: {bucket}/out/report.html" in capsys.readouterr().out
    local = audit(lit_set / "inputs", targets=lit_set / "neutral", workdir=tmp_path / "out")
    for name in ("images.csv", "profile.json"):
        assert storage.cat(f"{bucket}/out/{name}") == (tmp_path / "out" / name).read_bytes()
    new_machine()
    assert cardie("audit", f"{bucket}/out", **settings, n_overs=2) == 2
    labelled = audit(table=f"{bucket}/out/images.csv", profile=f"{bucket}/out")
    assert labelled.images["cluster"].equals(local.images["cluster"])


def test_objects_of_the_user_are_never_written_to(storage, bucket, lit_set):
    storage.put_file(lit_set / "inputs/sun0.png", f"{bucket}/images/a.png")
    for inputs in (f"{bucket}/images", lit_set / "inputs"):
        assert cardie("enhance", bucket, "--overwrite", inputs=inputs, operator="noise") == 2
    assert len(storage.find(bucket)) == 1


def test_a_push_that_is_cut_short_leaves_the_last_whole_state(
    storage, bucket, new_machine, monkeypatch
):
    def checkpoint(mirror, step):
        (mirror.local / step).mkdir(parents=True)
        for name in "ab":
            (mirror.local / step / name).write_text(step)

    def files(mirror):
        return sorted(p.relative_to(mirror.local).as_posix() for p in mirror.local.rglob("[!.]*"))

    mirror = Mirror(as_path(bucket) / "run")
    checkpoint(mirror, "1")
    mirror.push()
    checkpoint(mirror, "2")
    (mirror.local / "1/a").unlink()
    with monkeypatch.context() as patch:
        patch.setattr(type(as_path(bucket)), "write_text", lambda *_, **__: pytest.fail("cut"))
        with pytest.raises(pytest.fail.Exception):
            mirror.push()
    assert files(Mirror(as_path(bucket) / "run")) == ["1", "1/b", "2", "2/a", "2/b"]
    new_machine()
    assert files(Mirror(as_path(bucket) / "run")) == ["1", "1/a", "1/b"]


def test_only_unfinished_files_are_left_out_of_a_push(storage, bucket):
    mirror, whole = Mirror(as_path(bucket)), ["images/a.partial.png", "images/b.partial/c.png"]
    unfinished = ".partial/a.png", "images/.1f.partial", "checkpoints/2.orbax-checkpoint-tmp/a"
    for name in (*whole, *unfinished):
        (mirror.local / name).parent.mkdir(parents=True, exist_ok=True)
        (mirror.local / name).touch()
    mirror.push()
    storage.invalidate_cache()
    assert storage.find(bucket) == [f"{bucket[5:]}/{name}" for name in (MANIFEST, *whole)]


def outage(*_, **__):
    raise EndpointConnectionError(endpoint_url="the test's server")


def test_a_run_whose_last_push_failed_is_kept_and_pushed_later(storage, bucket, monkeypatch):
    monkeypatch.setattr(mirrors, "LAST_PUSH_WAITS", (0,))
    mirror = Mirror(as_path(bucket))
    with monkeypatch.context() as patch, pytest.raises(UserError, match="same command again"):  # noqa: SIM117
        with mirror.pushing():
            (mirror.local / "1").write_text("old")
            mirror.push()
            (mirror.local / "1").rename(mirror.local / "2")
            patch.setattr(mirror._storage, "put_file", outage)
    with (again := Mirror(as_path(bucket))).pushing():
        assert (again.local / "2").exists()
    storage.invalidate_cache()
    assert storage.find(bucket) == [f"{bucket[5:]}/{name}" for name in (MANIFEST, "2")]


def test_saving_goes_on_after_an_outage(storage, bucket, monkeypatch, caplog):
    monkeypatch.setattr(mirrors, "SECONDS_BETWEEN_PUSHES", 0.01)
    mirror, saved = Mirror(as_path(bucket)), threading.Event()
    pushes = iter([outage, saved.set])
    monkeypatch.setattr(mirror, "push", lambda: next(pushes, bool)())
    with mirror.pushing():
        assert saved.wait(60)
    assert "will try again" in caplog.text


def test_a_second_machine_cannot_mix_its_run_into_the_first(bucket, new_machine):
    first = Mirror(as_path(bucket))
    new_machine()
    second = Mirror(as_path(bucket))
    with pytest.raises(UserError, match="Another machine"), second.pushing(), first.pushing():
        (first.local / "a").write_text("first")
        (second.local / "a").write_text("second")
    assert (as_path(bucket) / "a").read_text() == "first"


def test_an_object_that_the_user_edited_or_added_stays(storage, bucket, lit_set, tmp_path):
    photos = save(tmp_path / "photos/a.png", flat(9)).parent
    assert cardie("enhance", bucket, inputs=photos, operator="dark") == 0
    storage.pipe(f"{bucket}/images/b.png", b"mine")
    save(photos / "b.png", flat(9))
    assert cardie("enhance", bucket, inputs=photos, operator="dark") == 2
    (photos / "b.png").unlink()
    storage.pipe(f"{bucket}/skipped.csv", b"edited")
    assert cardie("enhance", bucket, "--overwrite", inputs=photos, operator="fog") == 2
    assert [storage.cat(f"{bucket}/{n}") for n in ("images/b.png", "skipped.csv")] == [
        b"mine",
        b"edited",
    ]


def test_missing_credentials_are_one_line(bucket, tmp_path):
    kept = "PATH", "PYTHONPATH", "AWS_ENDPOINT_URL", "AWS_EC2_METADATA_DISABLED"
    environment = {name: os.environ.get(name, "") for name in kept} | {"HOME": str(tmp_path)}
    command = [sys.executable, "-m", "cardie_jax.main", "--config=demo", f"--workdir={bucket}/out"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (2, "error: Unable to locate credentials\n")


def test_one_listing_gives_a_folders_images_and_their_stamps(storage, bucket, monkeypatch):
    names = ["a.png", "b.png", "deep/c.png"]
    storage.pipe({f"{bucket}/set/{name}": b"1" for name in names})
    root = as_path(bucket) / "set"
    unlisted = [stamp(root / name) for name in names]
    assert list_images(root)[0] == names
    with monkeypatch.context() as patch:
        patch.setattr(root.fs, "info", lambda *_, **__: pytest.fail("asked for one object"))
        assert [stamp(root / name) for name in names] == unlisted
    storage.pipe(f"{bucket}/set/a.png", b"2")
    list_images(root)
    assert stamp(root / "a.png") != unlisted[0]


MANIFEST_V1 = b'{"version": 1, "files": {"a.csv": [1, 1700000000000000000], "b/c": [2, 0]}}'


def test_a_manifest_of_version_1_opens_whole(storage, bucket):
    objects = {".cardie_manifest.json": MANIFEST_V1, "a.csv": b"a", "b/c": b"bc", "cut": b"x"}
    storage.pipe({f"{bucket}/{name}": content for name, content in objects.items()})
    mirror = Mirror(as_path(bucket))
    files = {p.relative_to(mirror.local).as_posix(): p for p in mirror.local.rglob("*")}
    assert {
        name: (p.read_bytes(), p.stat().st_mtime) for name, p in files.items() if p.is_file()
    } == {
        "a.csv": (b"a", 1_700_000_000),
        "b/c": (b"bc", 0),
    }


@pytest.mark.parametrize(
    ("manifest", "message"),
    [(b'{"version": 2}', "later release"), (MANIFEST_V1[:30], "damaged"), (b"[]", "damaged")],
)
def test_another_manifest_is_refused(storage, bucket, manifest, message):
    storage.pipe(f"{bucket}/{MANIFEST}", manifest)
    with pytest.raises(UserError, match=message):
        Mirror(as_path(bucket))


def test_a_manifest_cannot_write_outside_its_folder(storage, bucket):
    storage.pipe(
        f"{bucket}/{MANIFEST}", json.dumps({"version": 1, "files": {"../x": [1, 1]}}).encode()
    )
    with pytest.raises(UserError, match="damaged"):
        Mirror(as_path(bucket))


def test_training_resumes_from_a_bucket_on_a_new_machine(
    storage, bucket, lit_set, tmp_path, new_machine, monkeypatch
):
    for side in ("inputs", "gamma"):
        storage.put(str(lit_set / side), f"{bucket}/{side}", recursive=True)

    def train(root, workdir, data_dir):
        folders = {"inputs": f"{root}/inputs", "targets": f"{root}/gamma", "data_dir": data_dir}
        return cardie("train_hdrnet_small", workdir, **BRIEF, **folders)

    def stepping(stepper, batch):
        steps.append(int(stepper.state.step))
        if steps == list(range(8)):
            raise KeyboardInterrupt
        return step(stepper, batch)

    steps, step = [], loop.Stepper.__call__
    monkeypatch.setattr(loop.Stepper, "__call__", stepping)
    assert train(bucket, f"{bucket}/run", f"{bucket}/tfds") == 130
    new_machine()
    with monkeypatch.context() as patch:
        patch.setattr(preparing, "read_pair", lambda *_, **__: pytest.fail("prepared again"))
        assert train(bucket, f"{bucket}/run", f"{bucket}/tfds") == 0
    assert steps[8:] == [5, 6, 7, 8, 9]
    assert not storage.exists(f"{bucket}/run/checkpoints/5")
    assert train(lit_set, tmp_path / "run", tmp_path / "tfds") == 0
    resumed, whole = (
        jax.tree.leaves(load_model(run)) for run in (f"{bucket}/run", tmp_path / "run")
    )
    np.testing.assert_equal(jax.device_get(resumed), jax.device_get(whole))
    (info,) = storage.glob(f"{bucket}/tfds/**/dataset_info.json")
    assert len(open_dataset(DatasetSettings(dataset=f"s3://{info.rpartition('/')[0]}"))) == 60


def test_a_set_too_large_for_the_disk_is_read_from_the_bucket(bucket, tmp_path, photo, monkeypatch):
    monkeypatch.setattr(prepared, "SPARE_DISK_BYTES", 1 << 60)
    inputs = save(tmp_path / "clean/a.png", photo).parent
    images = open_dataset(DatasetSettings(inputs=str(inputs), data_dir=bucket))
    window = images.window(0, slice(100, 160), slice(7, 290))["target"]
    np.testing.assert_array_equal(window // 257, photo[100:160, 7:290])
    assert not list(tmp_path.rglob("*.tiles"))
