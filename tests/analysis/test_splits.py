import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cardie_jax.analysis.splits import TRAIN, VALIDATION, with_validation


@given(st.integers(2, 400), st.floats(0.01, 0.5))
def test_the_validation_part_has_about_the_share_asked_for(images, share):
    parts = with_validation(np.full(images, TRAIN, object), np.arange(images), share)
    held = (parts == VALIDATION).sum()
    assert 0 < held < images and abs(held - share * images) <= max(1, 0.5 * share * images)


def test_a_share_need_not_be_one_over_a_whole_number():
    parts = with_validation(np.full(100, TRAIN, object), np.arange(100), 0.4)
    assert (parts == VALIDATION).sum() == 40
