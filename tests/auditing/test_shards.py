"""An audit keeps its finished shards."""

import shutil

import pandas as pd
import pytest

from cardie_jax import audit
from cardie_jax.auditing import shards
from tests.support import flat, save


@pytest.fixture
def reads(monkeypatch):
    """The names that scans have read; shards hold 8 images."""
    names, scan_source = [], shards.scan_source

    def counting(source, read, *args, **kwargs):
        return scan_source(source, lambda name: names.append(name) or read(name), *args, **kwargs)

    monkeypatch.setattr(shards, "scan_source", counting)
    monkeypatch.setattr(shards, "SHARD", 8)
    return names


@pytest.mark.parametrize("mean_of", [0, 20])
def test_only_new_photos_and_changed_shards_are_read_again(lit_set, tmp_path, reads, mean_of):
    inputs, targets = (
        shutil.copytree(lit_set / side, tmp_path / side) for side in ("inputs", "neutral")
    )

    def again():
        reads.clear()
        kept = audit(inputs, targets=targets, mean_of=mean_of, workdir=tmp_path / "out")
        read = sorted(reads)
        fresh = audit(inputs, targets=targets, mean_of=mean_of)
        pd.testing.assert_frame_equal(kept.images, fresh.images, check_exact=True)
        assert kept.summary == fresh.summary
        return read

    first = again()
    assert len(first) == 60
    for side in (inputs, targets):
        save(side / "a.png", flat(200))
    assert again() == ["a.png"]
    save(targets / first[0], flat(9, (64, 96)))
    (inputs / first[-1]).unlink()
    assert again() == first[:8] + first[56:59]


def test_other_descriptors_or_a_damaged_shard_are_measured_again(lit_set, tmp_path, reads):
    def count(**settings):
        reads.clear()
        audit(lit_set / "inputs", workdir=tmp_path, overwrite=True, **settings)
        return len(reads)

    assert (count(), count(n_overs=2)) == (60, 0)
    max((tmp_path / ".cache/inputs").iterdir(), key=lambda p: p.stat().st_size).write_bytes(b"PK")
    assert (count(), count(preset="audit_paper")) == (8, 60)
