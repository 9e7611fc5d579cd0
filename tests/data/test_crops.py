import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cardie_jax.analysis.resampling import repeats
from cardie_jax.data.crops import CropSettings, Stream
from cardie_jax.errors import UserError


def pair(height, width):
    """Each pixel holds its own row and column, beyond 8 bits."""
    y, x = np.indices((height, width))
    image = np.stack([y, x, 0 * y], -1).astype(np.uint16) + 1000
    return {"input": image, "target": image + 1}


def test_minority_images_come_n_overs_times_and_held_out_ones_never():
    counts = np.concatenate([repeats(["day"] * 18 + ["night"] * 2, n_overs=3), np.zeros(5, int)])
    stream = Stream([pair(8, 8)] * 25, counts, CropSettings(crop=4), 0, index=range(25))
    epochs = stream.read(0, 3 * 24)["index"].reshape(3, 24)
    for epoch in epochs:
        assert np.bincount(epoch, minlength=25).tolist() == [1] * 18 + [3] * 2 + [0] * 5
    assert (epochs[0] != epochs[1]).any()


@pytest.mark.parametrize(
    ("flips", "steps"),
    [
        ("none", {(1, 1)}),
        ("horizontal", {(1, 1), (1, -1)}),
        ("both", {(1, 1), (1, -1), (-1, 1), (-1, -1)}),
    ],
)
def test_crops_are_paired_and_keep_sixteen_bits(flips, steps):
    stream = Stream([pair(10, 11)], [1], CropSettings(crop=8, flips=flips), 0)
    batch = stream.read(0, 200)
    np.testing.assert_array_equal(batch["input"] + 1, batch["target"], strict=True)
    assert batch["input"].dtype == np.uint16
    y, x = batch["input"][..., 0].astype(int), batch["input"][..., 1].astype(int)
    assert set(zip(np.diff(y, axis=1).flat, np.diff(x, axis=2).flat, strict=True)) == steps
    assert (y.min(), y.max(), x.min(), x.max()) == (1000, 1009, 1000, 1010)


def test_spread_covers_most_of_a_photo_and_a_small_one_is_mirrored():
    settings = CropSettings(crop=8, spread=True, flips="none")
    crop = Stream([pair(3, 400)], [1], settings, 0).read(0, 1)["input"][0] - 1000
    assert crop[:, 0, 0].tolist() == [0, 1, 2, 2, 1, 0, 0, 1]
    assert np.ptp(crop[0, :, 1]) > 250


@given(st.integers(0, 30), st.integers(1, 30))
def test_an_example_depends_on_the_seed_and_its_position_alone(start, count):
    def stream(seed):
        images = [pair(40, 40 + i) for i in range(3)]
        return Stream(images, [1, 2, 1], CropSettings(crop=4), seed, index=range(3))

    batch, whole = stream(0).read(start, count), stream(0).read(0, 60)
    np.testing.assert_equal(batch, {name: v[start : start + count] for name, v in whole.items()})
    assert (stream(1).read(start, count)["key"] != batch["key"]).all()
    assert len(np.unique(whole["key"])) == 120


def test_nothing_to_train_on_is_an_error():
    with pytest.raises(UserError, match="No image is left"):
        Stream([pair(4, 4)], [0], CropSettings(), 0)
