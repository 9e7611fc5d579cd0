import jax
import numpy as np
import pytest

from cardie_jax.data.crops import CropSettings, Stream
from cardie_jax.training import feeding


class Scenes:
    """Pairs of several sizes, some smaller than a crop, that count how often they are read."""

    def __init__(self, rng):
        sizes = (30, 41), (5, 64), (17, 3), (12, 12), (50, 20)
        pairs = (rng.integers(2**16, size=(2, *size, 3), dtype=np.uint16) for size in sizes * 20)
        self.pairs, self.reads = [{"input": a, "target": b} for a, b in pairs], 0
        self.bytes = sum(2 * pair["input"].nbytes for pair in self.pairs)

    def __len__(self):
        return len(self.pairs)

    def __getitem__(self, index):
        self.reads += 1
        return self.pairs[index]


@pytest.mark.parametrize("spread", [False, True])
def test_a_device_cuts_the_batches_that_the_host_would(rng, monkeypatch, spread):
    scenes, crops = Scenes(rng), CropSettings(crop=12, spread=spread, flips="both")
    stream = Stream(scenes, [1, 0, 2, 1] * 25, crops, 3, weight=np.arange(100, dtype=np.float32))
    expected = [stream.read(8 * step, 8) for step in range(2, 30)]
    for room, reads in (0, 28 * 8), (2 * scenes.bytes, 100):
        monkeypatch.setattr(feeding, "spare_bytes", lambda *_, room=room: room)
        scenes.reads = 0
        np.testing.assert_equal(jax.device_get(list(feeding.batches(stream, 8, 2, 30))), expected)
        assert scenes.reads == reads


def test_a_set_that_is_too_large_is_streamed_without_being_read_through(rng, monkeypatch):
    scenes = Scenes(rng)
    monkeypatch.setattr(feeding, "spare_bytes", lambda *_: scenes.bytes // 10)
    [batch] = feeding.batches(Stream(scenes, [1] * 100, CropSettings(crop=4), 0), 8, 0, 1)
    assert batch["input"].shape == (8, 4, 4, 3) and scenes.reads < 50
