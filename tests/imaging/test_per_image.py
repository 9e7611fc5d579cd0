"""What every condition and enhancer promises alike."""

import jax
import numpy as np
import pytest

from cardie_jax.errors import UserError
from cardie_jax.imaging.operators.conditions import CONDITIONS
from cardie_jax.imaging.operators.enhancers import ENHANCERS

OPERATORS = CONDITIONS | ENHANCERS
every_operator = pytest.mark.parametrize("operator", OPERATORS.values(), ids=OPERATORS)


@pytest.fixture(scope="module")
def batch(photo):
    crop = photo[::5, ::5][:37, :53]
    return np.stack([crop, crop // 3 + 20, crop * 0, crop * 0 + 90, crop * 0 + 255])


def levels(images):
    return np.asarray(images, float)


@every_operator
def test_a_picture_is_the_same_in_any_dtype(operator, batch):
    expected = operator(batch)
    assert expected.dtype == np.uint8
    for images, scale in [(batch.astype(np.uint16) * 257, 257), (np.float32(batch / 255), 1 / 255)]:
        result = operator(images)
        assert result.dtype == images.dtype
        np.testing.assert_allclose(levels(result) / scale, expected, atol=1.01)


@every_operator
def test_vmap_under_jit_equals_a_batch(operator, batch):
    result = jax.jit(jax.vmap(operator))(batch[:, None, None])
    np.testing.assert_allclose(levels(result[:, 0, 0]), operator(batch), atol=1)


@every_operator
def test_padding_is_ignored_and_kept(operator, batch, rng):
    padded = rng.integers(0, 256, (len(batch), 48, 64, 3), np.uint8)
    mask = np.zeros((48, 64), bool)
    padded[:, 5:42, 3:56], mask[5:42, 3:56] = batch, True
    result = levels(operator(padded, mask=mask))
    np.testing.assert_allclose(result[:, 5:42, 3:56], operator(batch), atol=1)
    assert np.mean(result[:, 5:42, 3:56] != operator(batch)) < 0.01
    np.testing.assert_array_equal(result[:, ~mask], padded[:, ~mask])
    np.testing.assert_array_equal(operator(padded, mask=np.zeros_like(mask)), padded)


@every_operator
def test_single_pixels_stay_in_range(operator):
    pixels = np.array([[0, 0, 0], [1, 1, 1], [0.2, 0.5, 0.1], [-0.1, 0.5, 0.7]], np.float16)
    result = operator(pixels[:, None, None])
    assert result.dtype == np.float16
    assert ((result >= 0) & (result <= 1)).all()


@pytest.mark.parametrize(
    ("images", "mask", "message"),
    [
        (np.zeros((3, 8, 8), np.uint8), None, "shape"),
        (np.zeros((8, 8, 3), np.int32), None, "int32"),
        (np.zeros((8, 8, 3), np.uint8), np.ones((8, 9), bool), "mask"),
    ],
)
@every_operator
def test_wrong_arrays_are_refused(operator, images, mask, message):
    with pytest.raises(UserError, match=message):
        operator(images, mask=mask)


@every_operator
def test_the_accelerator_path_gives_the_same(operator, batch, monkeypatch):
    mask = np.ones(batch.shape[:-1], bool)
    mask[1, 30:], mask[1, :, 41:] = False, False
    expected = operator(batch, mask=mask)
    monkeypatch.setattr("jax.default_backend", lambda: "gpu")
    result = operator(batch[None], mask=mask[None])[0]  # A new shape, so that it is traced again.
    np.testing.assert_allclose(levels(result), expected, atol=1)
