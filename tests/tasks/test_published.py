"""The paper's results, on its authors' tables and on real photos."""

import pandas as pd
import pytest

from cardie_jax import audit


def published(data, name, fits, *groups):
    tables = data / "tables"
    descriptors = tables / f"{name}_descriptors.csv"
    groups = [f"{descriptors}:labels", tables / f"{name}_places365.csv", *groups]
    return audit(table=descriptors, fits=tables / fits, groups=groups).relevance


@pytest.mark.parametrize("seed", range(3))
def test_fivek_has_the_papers_twelve_clusters_in_any_row_order(data, tmp_path, seed):
    table = pd.read_csv(data / "tables/fivek_descriptors.csv")
    table.sample(frac=1, random_state=seed).to_csv(tmp_path / "t.csv", index=False)
    summary = audit(table=tmp_path / "t.csv").summary
    assert [c["count"] for c in summary["clusters"]] == [
        172,
        92,
        83,
        77,
        72,
        45,
        43,
        40,
        38,
        37,
        29,
        22,
    ]
    assert summary["noise_share"] == 0
    assert summary["silhouette"] == pytest.approx(0.736, abs=5e-4)


def test_fivek_expert_c(data):
    found = published(data, "fivek", "fivek_fits_expertc.csv", data / "tables/fivek_categories.csv")
    tests = found["luminosity"].tests.query("parameter == 'mu'").set_index(["a", "b"])["p"]
    expected = {
        ("average", "dark"): 4.9e-11,
        ("bright", "dark"): 1.3e-21,
        ("average", "bright"): 8.6e-5,
    }
    assert tests.to_dict() == pytest.approx(expected, rel=0.02, abs=0)
    assert found["fivek_descriptors:labels"].explained == pytest.approx(
        {"gamma": 0, "mu": 0.16}, abs=0.01
    )
    combinations = found["fivek_places365, combinations"].explained
    assert combinations == pytest.approx({"gamma": -0.01, "mu": -0.01}, abs=0.01)
    for semantic in ("fivek_places365", "fivek_categories"):
        assert found["CARDIE"].differing("tone") > 2 * found[semantic].differing("tone")


def test_hdr_plus(data):
    found = published(data, "hdrplus", "hdrplus_fits.csv")
    assert found["hdrplus_descriptors:labels"].explained == pytest.approx(
        {"gamma": 0.3, "mu": 0.37}, abs=0.01
    )
    combinations = found["hdrplus_places365, combinations"].explained
    assert combinations == pytest.approx({"gamma": 0.01, "mu": 0.09}, abs=0.01)


def test_lol(data):
    summary = audit(data / "lol/low", targets=data / "lol/high").summary
    assert [round(255 * level) for level in summary["thresholds"]] == [15, 17]
    assert summary["curve_gain_db"] == pytest.approx(0.81, abs=0.15)
    assert audit(data / "lol/low", targets=data / "lol/low").summary["verdict"] == "alike"


def test_real_files_of_every_format(data):
    result = audit(data / "formats")
    assert (len(result.images), len(result.skipped)) == (74, 0)
