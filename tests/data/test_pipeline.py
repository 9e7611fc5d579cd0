import numpy as np
import pytest

from cardie_jax.analysis.resampling import repeats
from cardie_jax.data.pipeline import CropSettings, training_stream
from cardie_jax.errors import UserError


def pair(height, width):
    """Each pixel holds its own row and column, beyond 8 bits."""
    y, x = np.indices((height, width))
    image = np.stack([y, x, 0 * y], -1).astype(np.uint16) + 1000
    return {"input": image, "target": image + 1}


def test_minority_images_come_n_overs_times_and_held_out_ones_never():
    counts = np.concatenate([repeats(["day"] * 18 + ["night"] * 2, n_overs=3), np.zeros(5, int)])
    stream = training_stream([pair(8, 8)] * 25, counts, CropSettings(crop=4), 0)
    epochs = np.reshape([stream[i]["index"] for i in range(3 * 24)], (3, 24))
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
    stream = training_stream([pair(10, 11)], [1], CropSettings(crop=8, flips=flips), 0)
    batch = stream.batch(200)[0]
    np.testing.assert_array_equal(batch["input"] + 1, batch["target"], strict=True)
    assert batch["input"].dtype == np.uint16
    y, x = batch["input"][..., 0].astype(int), batch["input"][..., 1].astype(int)
    assert set(zip(np.diff(y, axis=1).flat, np.diff(x, axis=2).flat, strict=True)) == steps
    assert (y.min(), y.max(), x.min(), x.max()) == (1000, 1009, 1000, 1010)


def test_spread_covers_most_of_a_photo_and_a_small_one_is_mirrored():
    settings = CropSettings(crop=8, spread=True, flips="none")
    crop = training_stream([pair(3, 400)], [1], settings, 0)[0]["input"] - 1000
    assert crop[:, 0, 0].tolist() == [0, 1, 2, 2, 1, 0, 0, 1]
    assert np.ptp(crop[0, :, 1]) > 250


def test_an_example_depends_on_the_seed_and_its_position_alone():
    def stream(seed):
        images = [pair(40, 40) | {"label": 7}] * 3
        return training_stream(images, [1, 2, 1], CropSettings(crop=4), seed, weight=[0, 10, 20])

    example = stream(0)[9]
    np.testing.assert_equal(stream(0)[5:20][4], example)
    assert (stream(1)[9]["key"] != example["key"]).all()
    assert (example["weight"], example["label"]) == (10 * example["index"], 7)


def test_nothing_to_train_on_is_an_error():
    with pytest.raises(UserError, match="No image is left"):
        training_stream([pair(4, 4)], [0], CropSettings(), 0)
