import json
import re
import shutil
import subprocess
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from markdown_it import MarkdownIt
from skimage.metrics import peak_signal_noise_ratio

from cardie_jax import UserError, read_image
from cardie_jax.data import source
from cardie_jax.evaluation import scoring
from cardie_jax.report.paper_table import latex_table, markdown_table
from cardie_jax.tasks.evaluate import evaluate
from tests.support import cardie, flat, save, scene, training_workdir

COUNT = 6


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Six pairs. `near` is a little off, and `far` more so and without the last image."""
    root, rng = tmp_path_factory.mktemp("methods"), np.random.default_rng(0)
    for number in range(COUNT):
        high = scene(rng) // 8 * 6
        sides = {"high": high, "low": high // 3, "near": high + np.uint8(3 + number % 2)}
        if number < COUNT - 1:
            sides["far"] = high + np.uint8(20 + number)
        for side, pixels in sides.items():
            save(root / side / f"{number}.png", pixels)
    return root


def scored(root, outputs, **settings):
    return evaluate(root / "low", targets=root / "high", outputs=outputs, **settings)


def tripled(images):
    return images * np.uint8(3)


@pytest.fixture(scope="module")
def compared(root, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("compared")
    outputs = {"mine": root / "near", "<b>far": root / "far", "own": tripled}
    return scored(root, outputs, workdir=workdir), workdir


def test_methods_are_scored_on_the_images_that_all_have(root, compared):
    result, workdir = compared
    results = pd.read_csv(workdir / "results.csv").set_index("method")
    assert results.index.tolist() == ["inputs", "mine", "<b>far", "own"]
    for method, side in {"inputs": "low", "mine": "near", "<b>far": "far"}.items():
        pairs = ([read_image(root / s / f"{n}.png") for s in ("high", side)] for n in range(5))
        expected = np.mean([peak_signal_noise_ratio(*pair) for pair in pairs])
        assert results["psnr"][method] == pytest.approx(expected, abs=1e-3)
    assert results["psnr"]["own"] == 100
    assert result.skipped.to_numpy().tolist() == [["5.png", "<b>far: no output has this name"]]


def test_a_change_is_paired_and_corrected_for_the_pairs_of_methods(compared):
    result, _ = compared
    scores = result.images.pivot(index="image", columns="method", values="psnr")
    expected = scipy.stats.ttest_rel(scores["mine"], scores["<b>far"])
    low, high = expected.confidence_interval(1 - 0.05 / 6)
    changes = result.changes.set_index(["method", "against", "metric", "subset"])
    assert changes.loc["mine", "<b>far", "psnr", "all"][1:3].tolist() == pytest.approx([low, high])
    assert changes.loc["<b>far", "mine", "psnr", "all"]["low"] == pytest.approx(-high)


def test_matching_the_brightness_is_shown_apart(compared):
    inputs = compared[0].results.iloc[0]
    assert inputs["psnr"] < 15 < 90 < inputs["psnr_matched"]
    assert "Matched" not in compared[0].latex


def test_the_report_shows_extremes_and_keeps_names_as_text(compared):
    result, workdir = compared
    reasons = {reason: example.image for example in result.examples for reason in example.reasons}
    assert (reasons["best", "<b>far"], reasons["worst", "<b>far"]) == ("0.png", "4.png")
    assert result.examples[0].image == "4.png"
    page = (workdir / "report.html").read_text()
    assert "&lt;b&gt;far" in page
    assert "<b>far" not in page
    assert "iframe" in result._repr_html_()


def test_each_file_is_decoded_once(root, monkeypatch):
    reads, read_photo = Counter(), scoring.read_photo

    def counting(path, **options):
        reads[path] += 1
        return read_photo(path, **options)

    for module in (scoring, source):
        monkeypatch.setattr(module, "read_photo", counting)
    scored(root, [root / "near", root / "far"]).report()
    assert list(reads.values()) == [1] * 4 * (COUNT - 1)


def test_one_folder_keeps_the_first_releases_files(root, tmp_path):
    folders = {"inputs": root / "low", "targets": root / "high", "outputs": root / "near"}
    assert cardie("evaluate", tmp_path, **folders) == 0
    images = pd.read_csv(tmp_path / "images.csv")
    assert images.columns[:6].tolist() == ["image", "target", "output", "cluster", "psnr", "ssim"]
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (len(images), summary["images"], summary["version"]) == (COUNT, COUNT, 1)
    assert summary["psnr"] == pytest.approx(np.mean(20 * np.log10([255 / 3, 255 / 4])), abs=1e-3)
    clusters = pd.read_csv(tmp_path / "clusters.csv")
    assert clusters.columns[:5].tolist() == ["cluster", "count", "minority", "psnr", "ssim"]


def test_the_minority_and_the_worst_cluster(lit_set, tmp_path):
    for path in (lit_set / "inputs").iterdir():
        error = {"m": 25, "e": 5, "s": 0}[path.name[0]]
        save(tmp_path / path.name, read_image(path) + np.uint8(error))
    result = evaluate(lit_set / "inputs", targets=lit_set / "same", outputs=tmp_path)
    assert (result.summary["worst_cluster"], result.summary["minority_images"]) == ("DaB", 6)
    assert result.summary["minority_psnr"] == pytest.approx(20 * np.log10(255 / 25), abs=1e-3)
    findings = " ".join(result.report().findings)
    assert "worst cluster of 5 or more images is DaB" in findings
    assert "worse than the inputs, on 28 images" in findings
    for path in sorted(tmp_path.glob("moon*"))[1:]:
        path.unlink()
    saved = tmp_path / "audit"
    assert cardie("audit", saved, inputs=lit_set / "inputs") == 0
    settings = {"targets": lit_set / "same", "profile": saved / "profile.json"}
    assert (
        evaluate(lit_set / "inputs", outputs=tmp_path, **settings).summary["worst_cluster"] == "DaR"
    )


@pytest.mark.parametrize(
    "pattern", ["{}_out.png", "{}_NAFNet32.bmp", "{}.png.png", "enhanced_{}_x4.png", "{}SR.png"]
)
def test_results_as_other_tools_name_them(root, tmp_path, pattern):
    for number in range(COUNT):
        save(tmp_path / pattern.format(number), read_image(root / "high" / f"{number}.png"))
    images = scored(root, tmp_path).images
    assert images["output"].tolist() == [pattern.format(number) for number in range(COUNT)]
    assert (images["psnr"] == 100).all()


def test_several_results_for_each_image_need_the_suffix_that_the_error_names(root, tmp_path):
    for number in range(COUNT):
        for suffix, side in {"_fake": "near", "_real": "high"}.items():
            shutil.copy(root / side / f"{number}.png", tmp_path / f"{number}{suffix}.png")
    with pytest.raises(UserError) as error:
        scored(root, tmp_path)
    first, _ = re.findall(r"suffix=(\w+)", str(error.value))
    assert scored(root, tmp_path, suffix=first).images["output"][0] == "0_fake.png"


def test_a_number_is_not_taken_for_part_of_another(root, tmp_path):
    shutil.copy(root / "near/1.png", tmp_path / "10.png")
    with pytest.raises(UserError, match="is named after an input"):
        scored(root, tmp_path)


def test_outputs_can_be_named_like_the_targets_and_be_larger_than_the_inputs(root, tmp_path):
    for number in range(3):
        save(tmp_path / f"in/{number}_real.bmp", flat(0, (32, 48)))
        save(tmp_path / f"gt/{number}_mean.bmp", flat(51, (64, 96)))
    for number in range(2):
        save(tmp_path / f"mine/{number}_mean.png", flat(102, (64, 96)))
    settings = {"targets": tmp_path / "gt", "outputs": tmp_path / "mine", "pair": "_real:_mean"}
    result = evaluate(tmp_path / "in", workdir=tmp_path / "out", **settings)
    assert result.results["method"].tolist() == ["mine"]
    assert result.images["psnr"].tolist() == pytest.approx([20 * np.log10(5)] * 2, abs=1e-3)
    assert result.skipped["image"].tolist() == ["2_real.bmp"]


def test_folders_of_one_name_are_told_apart(root, tmp_path):
    for parent in "ab":
        shutil.copytree(root / "near", tmp_path / parent / "results")
    outputs = f"{tmp_path}/a/results, {tmp_path}/b/results/, third={root}/near"
    assert scored(root, outputs).comparison.methods == ["a/results", "b/results", "third"]
    with pytest.raises(UserError, match="Two methods are called 'x'"):
        scored(root, f"x={root}/near,x={root}/far")


def test_one_file_can_be_scored(root):
    low, high, near = (root / side / "0.png" for side in ("low", "high", "near"))
    result = evaluate(low, targets=high, outputs=near)
    assert result.summary["psnr"] == pytest.approx(20 * np.log10(255 / 3), abs=1e-3)
    with pytest.raises(UserError, match="does not exist: give a folder"):
        evaluate(low, targets=high, outputs=root / "mistyped")


def test_a_border_is_cropped_first(root, tmp_path):
    for number in range(COUNT):
        pixels = read_image(root / "high" / f"{number}.png").copy()
        pixels[:2] = pixels[:, -2:] = 255
        save(tmp_path / f"{number}.png", pixels)
    assert [scored(root, tmp_path, border=b).results["psnr"][1] == 100 for b in (1, 2)] == [0, 1]


def test_images_that_were_trained_on_are_shown_apart(root, tmp_path):
    parts = {f"{number}.png": "train" if number % 2 == 0 else "test" for number in range(COUNT)}
    run = training_workdir(tmp_path / "run", parts, inputs=root / "low", targets=root / "high")
    shutil.copytree(root / "near", tmp_path / "enhanced/images")
    record = {"version": 1, "task": "EnhanceConfig", "config": {"operator": str(run)}}
    (tmp_path / "enhanced/cardie_run.json").write_text(json.dumps(record))
    result = scored(root, tmp_path / "enhanced")
    assert result.summary["psnr"] == pytest.approx(20 * np.log10(255 / 4), abs=1e-3)
    assert result.results["images"].tolist() == [3, 3]
    assert result.images["trained_on"].tolist() == [True, False] * 3
    assert "trained on 3 images" in result.report().findings[0]
    assert "38.59 dB" in result.report().findings[0]


def test_enhancing_linear_light_then_scoring_it_applies_one_gamma(root, tmp_path):
    save(tmp_path / "in/a.tif", read_image(root / "high/0.png").astype(np.uint16) * 257)
    settings = {"inputs": tmp_path / "in", "linear": True}
    assert cardie("enhance", tmp_path / "run", operator="dark:0", **settings) == 0
    result = evaluate(targets=tmp_path / "in", outputs=tmp_path / "run", **settings)
    assert result.summary["psnr"] == 100


def test_without_targets_the_advice_is_niqe(root, tmp_path):
    np.savez(tmp_path / "niqe_pris_params", mu_pris_param=np.zeros(36), cov_pris_param=np.eye(36))
    with pytest.raises(UserError, match="metrics=niqe"):
        evaluate(root / "low", outputs=root / "near")
    settings = {"metrics": "niqe", "weights": tmp_path, "workdir": tmp_path / "out"}
    findings = evaluate(root / "low", outputs=root / "near", **settings).report().findings
    assert "NIQE leaves out 6 images" in " ".join(findings)


NAMES = ["[1] a_b & 50% #1", r"\input{x} $y^2$ ~", '*<i>é--β| 夜 `"', "line\nbreak"]
MEANS = pd.DataFrame({"psnr": [20, 23.381, 23.379, np.nan], "delta_e": [9, 8, 7, 6]}, NAMES)


def test_the_best_is_marked_and_names_stay_text_in_markdown():
    page = MarkdownIt().enable("table").render(markdown_table(MEANS, "Caption"))
    assert re.findall("<strong>(.*?)<", page) == ["23.38", "23.38", "6.00"]
    assert page.count("<td") == 12
    assert "<i>" not in page


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_compiles(tmp_path, compared, monkeypatch):
    monkeypatch.setenv("TEXMFVAR", str(tmp_path))  # TeX makes fonts there; a sandbox has no home.
    every = pd.DataFrame(1.0, NAMES, list(scoring.METRICS))
    conventions = " ".join(metric.convention for metric in scoring.METRICS.values())
    tables = latex_table(every, conventions) + latex_table(MEANS, "") + compared[0].latex
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{tables}\\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert re.findall(r"textbf\{(.*?)\}", latex_table(MEANS, "")) == ["23.38", "23.38", "6.00"]
