import numpy as np
from PIL import Image

from cardie_jax.data.framing import Framed, Framing, frame
from cardie_jax.models.zoo import LETTERBOX_GREY


def test_framing_matches_pillow(photo):
    def resized(size):
        return np.asarray(Image.fromarray(photo).resize(size, Image.Resampling.BILINEAR))

    stretched = frame(photo, Framing("stretch", 48, 64))
    np.testing.assert_array_equal(stretched.pixels[0], resized((64, 48)))
    cropped = frame(photo, Framing("crop", 224, 224, 256 / 224))
    np.testing.assert_array_equal(cropped.pixels[0], resized((384, 256))[16:240, 80:304])
    for size, window in ((96, 96), [0, 16, 96, 64]), ((64, 160), [32, 0, 96, 64]):
        pixels, windows, mask = frame(photo, Framing("letterbox", *size))
        assert windows.tolist() == [window]
        np.testing.assert_array_equal(pixels[mask], resized((96, 64)).reshape(-1, 3))
        assert (pixels[~mask] == LETTERBOX_GREY).all()


def test_black_bars_are_masked_in_a_batch_with_whole_photos(photo):
    barred = np.pad(photo, ((0, 0), (150, 150), (0, 0)))
    mask = Framed.joined([frame(p, Framing("stretch", 8, 8)) for p in (photo, barred)]).mask
    assert mask[0].all()
    assert mask.view(np.uint8)[1, 3].tolist() == [0, 0, 1, 1, 1, 1, 0, 0]
