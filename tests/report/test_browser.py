"""The reports, in a real browser."""

import base64
import io
import os
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from cardie_jax import audit
from tests.support import cardie

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="module")
def visit():
    """Opens a report, checking that it loads whole, asks for nothing and logs nothing."""
    names = (os.environ.get("CARDIE_BROWSER", "chromium"), "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=OFFLINE)

        def open_page(path, beside=False):
            page, events, requests = browser.new_page(), [], []
            for event in ("console", "pageerror", "dialog"):
                page.on(event, lambda happened: events.append(happened))
            page.on("request", lambda request: requests.append(request.url))
            page.goto(path.as_uri())
            widths = page.eval_on_selector_all("img", "all => all.map(i => i.naturalWidth)")
            assert min(widths) > 0
            assert events == []
            own = "data:", (path.parent / "previews").as_uri() if beside else "data:"
            assert [url for url in requests if not url.startswith(own)] == [path.as_uri()]
            return page

        yield open_page
        browser.close()


def mean_color(page, cluster, row):
    gallery = page.locator(f"h3:has-text('{cluster}') + .gallery div:has-text('{row}') img")
    data = base64.b64decode(gallery.first.get_attribute("src").partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(data))).mean(axis=(0, 1))


def test_the_demo_is_labelled_and_complete(tmp_path, visit):
    assert cardie("demo", tmp_path, pairs=80) == 0
    page = visit(tmp_path / "report.html")
    assert "This is a demo" in page.inner_text(".preface")
    assert {"Galleries", "What the operator does", "The search"} <= set(
        page.locator("h2").all_inner_texts()
    )


def test_a_dark_blue_cluster_looks_it_and_can_be_made_out(lit_set, tmp_path, visit):
    audit(lit_set / "inputs", workdir=tmp_path)
    page = visit(tmp_path / "report.html")
    red, _, blue = mean_color(page, "DaB", "input")
    assert 3 * red < blue < 100
    assert mean_color(page, "DaB", "brightened")[2] > 1.3 * blue


def test_users_text_stays_text(lit_set, tmp_path, visit):
    inputs = shutil.copytree(lit_set / "inputs", tmp_path / "in")
    hostile = '"><img src=x onerror=alert(1)><script>x</script>.png'
    (inputs / hostile).parent.mkdir()
    (inputs / "moon0.png").rename(inputs / hostile)
    (inputs / "<b>empty.png").touch()
    labels = ["<script>alert(1)</script>", r"$\frac{$"] * 10
    pd.DataFrame({"image": [f"sun{i}" for i in range(20)], "label": labels}).to_csv(
        tmp_path / "g.csv"
    )
    audit(inputs, targets=inputs, groups=tmp_path / "g.csv", workdir=tmp_path / "out")
    page = visit(tmp_path / "out/report.html")
    assert page.locator("b, script:not(#explorer-data, body > :last-child)").count() == 0
    assert page.get_by_alt_text(hostile, exact=True).count() > 0
    assert all(text in page.inner_text("body") for text in ("<b>empty.png", *labels))


@pytest.mark.parametrize("embedded", [5000, 0])
def test_the_explorer_pages_sorts_zooms_and_saves(lit_set, tmp_path, visit, monkeypatch, embedded):
    monkeypatch.setattr("cardie_jax.tasks.audit._EMBEDDED", embedded)
    images = audit(lit_set / "inputs", targets=lit_set / "gamma", workdir=tmp_path).images
    page = visit(tmp_path / "report.html", beside=not embedded)
    names = page.locator(".card label")
    page.click("#next")
    assert names.all_inner_texts() == images["image"][24:48].tolist()
    page.select_option("#show", label="cluster DaB (6)")
    page.select_option("#sort", "contrast")
    page.check("#falling")
    ranked = images[images["cluster"] == "DaB"].sort_values("contrast")["image"].tolist()[::-1]
    assert names.all_inner_texts() == ranked
    page.locator(".card").first.focus()
    for key in "Space", "ArrowRight", "Enter", "z", "s":
        page.keyboard.press(key)
    for side in 0, 1:
        assert page.locator("#sides .frame").nth(side).locator("img").bounding_box()["width"] == 96
    page.keyboard.press("Escape")
    with page.expect_download() as download:
        page.click("#save")
    saved = pd.read_csv(download.value.path())
    assert saved["image"].tolist() == saved["target"].tolist() == sorted(ranked[:2])
