import numpy as np
import pandas as pd

from cardie_jax.analysis.intervals import Estimate
from cardie_jax.report.adverse import adverse_page
from cardie_jax.report.formatting import interval
from cardie_jax.robustness.results import Cell
from tests.robustness.sweeps import sweep_of


def findings(right, conditions=(), clusters="all"):
    """`right` lists, for each enhancer, the images of 32 that the model gets right."""
    pixels = dict.fromkeys(["pixel_mean", "pixel_std"], np.zeros(32))
    records = {
        Cell("net", condition, enhancer): {"rank": 9 * ~np.isin(range(32), images), **pixels}
        for condition in ("original", *conditions)
        for enhancer, images in right.items()
    }
    tables = sweep_of(records, 32, clusters=clusters).tables({"net": "net"}, pd.DataFrame())
    return adverse_page(tables, []).findings


def test_a_bound_just_below_zero_keeps_its_sign():
    assert interval(Estimate(3.0, -0.04, 6.1), "+z.1f") == "+3.0 (−0.0 to +6.1)"
    assert interval(Estimate(-0.01, -0.02, 0.0), "+z.1f") == "+0.0 (+0.0 to +0.0)"


def test_a_clear_gain_is_named_although_a_larger_one_is_within_noise():
    right = {"none": range(12), "erratic": range(8, 28), "steady": range(19)}
    original, night, dark = findings(right, ["dark", "night"])
    assert "Use steady: it gains +21.9" in original
    assert night.startswith("Under night")
    assert "idealised" in dark and "steady wins back 21.9 in dark" in dark


def test_the_least_harmful_enhancer_is_not_recommended():
    [finding] = findings({"none": range(20), "mild": range(19), "harsh": range(10)})
    assert finding.endswith("Use none: no enhancer clearly helps; harsh costs 31.2.")


def test_a_cluster_of_one_image_is_not_called_the_worst():
    clusters = ["day"] * 16 + ["dusk"] * 15 + ["odd"]
    _, by_cluster = findings({"none": range(19)}, clusters=clusters)
    assert "20.0% on the 15 images of dusk to 100.0% on the 16 images of day" in by_cluster
