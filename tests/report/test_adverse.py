import numpy as np
import pandas as pd

from cardie_jax.report.adverse import adverse_page
from cardie_jax.robustness.results import Cell, Sweep


def test_a_clear_gain_is_named_although_a_larger_one_is_within_noise():
    right = {"none": range(12), "erratic": range(8, 28), "steady": range(19)}
    pixels = dict.fromkeys(["pixel_mean", "pixel_std"], np.zeros(32))
    records = {
        Cell("net", condition, enhancer): {"rank": 9 * ~np.isin(range(32), images), **pixels}
        for condition in ("original", "dark")
        for enhancer, images in right.items()
    }
    sweep = Sweep([""] * 32, [], records)
    page = adverse_page(sweep.results().assign(family="net"), sweep.changes(), pd.DataFrame(), [])
    assert "steady wins back 21.9 in dark" in page.findings[1]
    assert "the best enhancer is erratic" in page.findings[1]
