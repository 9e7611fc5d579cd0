import shutil
from functools import partial

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from cardie_jax.enhancing.look import Look
from cardie_jax.errors import UserError
from cardie_jax.robustness import rehearsal, tuning
from cardie_jax.robustness.results import Cell
from cardie_jax.tasks.adverse import adverse
from cardie_jax.tasks.route import route
from cardie_jax.tasks.tune import tune
from tests.robustness.sweeps import sweep_of
from tests.support import save, scene
from tests.tasks.labelled import COLORS, tint_model

QUICK = {"size": 16, "steps": 40, "local": False}


def lit_classes(root, lights):
    rng = np.random.default_rng(0)
    for name, tint in COLORS.items():
        for number, light in enumerate(lights):
            save(root / name / f"{number}.png", scene(rng, light * np.array(tint)))
    return root


@pytest.fixture(scope="module")
def dim(tmp_path_factory):
    """Photos a little too dark for `tint_model`."""
    return lit_classes(tmp_path_factory.mktemp("dim"), [0.22] * 4)


def in_numpy(images):
    return np.asarray(tint_model(jnp.asarray(np.asarray(images))))


@pytest.mark.parametrize(("model", "source"), [(tint_model, "gradients"), (in_numpy, "outputs")])
def test_a_look_brightens_what_the_model_cannot_see(dim, tmp_path, model, source):
    result = tune(dim, models={"tint": model}, **QUICK, workdir=tmp_path / "run")
    top1 = pd.read_csv(tmp_path / "run/results.csv").set_index("enhancer")["top1"]
    assert top1.to_dict() == pytest.approx({"none": 100 / 3, "look": 100})
    assert result.kept
    assert f"from the model&#39;s {source}" in (tmp_path / "run/report.html").read_text()
    assert Look.load(tmp_path / "run").to_json() == result.look.to_json()

    unseen = {"conditions": "none", "enhancers": tmp_path / "run/look.json", "size": 16}
    scored = adverse(lit_classes(tmp_path / "in", [0.2, 0.24]), models={"tint": model}, **unseen)
    assert scored.results.set_index("enhancer")["top1"]["look"] == 100


@pytest.mark.parametrize("command", [partial(tune, **QUICK), partial(route, size=16, folds=2)])
def test_an_enhancer_that_was_fitted_on_these_photos_is_named_as_such(dim, tmp_path, command):
    settings = {"models": {"tint": tint_model}, "conditions": "none"}
    assert not tune(dim, **settings | QUICK, workdir=tmp_path / "first").report().preface
    shutil.copy(tmp_path / "first/look.json", tmp_path / "first/earlier.json")
    again = command(dim, **settings, enhancers=tmp_path / "first/earlier.json")
    assert "fitted on all these scenes" in again.report().preface


def test_each_fold_is_fitted_without_the_scenes_that_score_it(dim, tmp_path, monkeypatch):
    for path in dim.glob("*/*.png"):
        for copy in "ab" * (path.stem in "01"):
            (tmp_path / path.parent.name).mkdir(exist_ok=True)
            (tmp_path / path.parent.name / f"{path.stem}{copy}.png").write_bytes(path.read_bytes())
    fitted, fit = [], tuning._fit
    monkeypatch.setattr(tuning, "_fit", lambda *a: fitted.append(a[2].names) or fit(*a))
    folds = tune(tmp_path, models={"tint": tint_model}, **QUICK | {"steps": 1}).images
    for fold, names in enumerate(fitted):
        held = folds["image"][folds["fold"] == fold]
        assert len(held) == len(names) == 6
        assert not {name[:-5] for name in names} & {name[:-5] for name in held}


def test_rehearsal_undoes_only_the_conditions_that_cost_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(rehearsal, "_EXAMPLES", 12)
    monkeypatch.setattr(rehearsal, "_STEPS", 400)
    folder = lit_classes(tmp_path, [0.45] * 4)
    look = tune(
        folder, models={"tint": tint_model}, conditions="dark,overexposed", size=16, steps=1
    ).look
    clean = scene(np.random.default_rng(9), 0.45 * np.array(COLORS["red"]), (16, 16)) / np.float32(
        255
    )
    for shown, expected in (clean, clean), (clean / 8, clean), (2 * clean, 2 * clean):
        assert np.abs(look(shown) - expected).mean() < 0.2 * expected.mean()
    retouching = 1 + look.decide(np.stack([clean, clean / 8]))["controls"][:, -1]
    np.testing.assert_allclose(retouching, [0, 1], atol=0.3)


def test_a_few_photos_fit_the_shared_controls_and_hardly_the_rest(dim, monkeypatch):
    fits = []

    def descend(remedy, examples, steps, threads):
        fits.append((steps, remedy.rates(steps).weights))
        return remedy.start

    monkeypatch.setattr(tuning, "descend", descend)
    for steps in 0, 200:
        tune(dim, models={"tint": tint_model}, size=16, steps=steps)
    (steps, restrained), (_, free) = fits[::2]
    assert steps == 200
    assert restrained["bias"] > free["bias"]
    assert all(restrained[name] < 0.01 * free[name] for name in ("output", "retouch"))


def test_without_a_shown_gain_the_look_stays_the_identity(tmp_path):
    result = tune(lit_classes(tmp_path, [1] * 4), models={"tint": tint_model}, **QUICK)
    assert not result.kept
    assert result.report().findings[0].startswith("Use none.")
    np.testing.assert_array_equal(result.look.weights["bias"], 0)


@pytest.mark.parametrize(("lost", "harmed"), [(1, []), (15, ["the cluster day"])])
def test_a_gain_at_night_does_not_excuse_a_clear_loss_by_day(lost, harmed):
    plain, look = (Cell("net", "original", name) for name in ("none", "look"))
    ranks = {plain: np.arange(200) >= 40, look: np.arange(200) < lost}
    clusters = np.where(np.arange(200) < 40, "day", "night")
    sweep = sweep_of({c: {"rank": rank} for c, rank in ranks.items()}, 200, clusters=clusters)
    result = tuning.Tuning(None, None, sweep, [], sweep.gain([look]), tuning._harms(sweep, [look]))
    assert result.gain.low > 50
    assert (list(result.harms), result.kept) == (harmed, not harmed)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"adapt": "norms"}, "adapt=look"),
        ({"adapt": "all"}, "norms"),
        ({"folds": 13}, "folds=12"),
        ({"enhancers": {"look": lambda images: images}}, "taken"),
    ],
)
def test_a_mistake_names_its_mend(dim, settings, message):
    with pytest.raises(UserError, match=message):
        tune(dim, models={"tint": tint_model}, **QUICK | settings)
