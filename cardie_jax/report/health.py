"""The report's account of scenes, problems and rare images, with pictures of each."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cardie_jax.analysis.splits import TEST, TRAIN, UNUSED, VALIDATION
from cardie_jax.auditing.problems import PROBLEMS
from cardie_jax.auditing.result import AuditResult
from cardie_jax.auditing.scan import Fetch
from cardie_jax.report.drawing import legible, picture
from cardie_jax.report.page import Block, Gallery, Picture
from cardie_jax.wording import count, listing

_SHOWN = 7
_RAREST = 14
_TITLES = {
    "blank": "Blank frames",
    "identical": "Targets equal to their inputs",
    "mirrored": "Mirrored or turned sides",
    "misaligned": "Misaligned pairs",
    "swapped": "Swapped sides",
    "blurry_target": "Blurry targets",
    "odd_curve": "Odd tone curves",
}
_DOUBTFUL = {"odd_curve", "swapped"}
"""The problems that a sound but unusual pair can have too."""


def health_findings(result: AuditResult) -> list[str]:
    """Sentences on the scenes, the split and each kind of problem. They claim only the checks."""
    if "duplicate_of" not in (images := result.images):
        return []
    return [_scenes(images), *_compared(images), *_split(result), *_problems(images)]


def _scenes(images: pd.DataFrame) -> str:
    if (scenes := images["scene"].nunique()) == len(images):
        return (
            "No two images were found to overlap by half or more. Other viewpoints of one place "
            "are not detected: the setting “scenes” can name them."
        )
    copies = int((images["duplicate_of"] != "").sum())
    exact = f", with {count(copies, 'exact duplicate')}" if copies else ""
    return (
        f"The {len(images):,} images show at most {count(scenes, 'different scene')}{exact}, "
        "so a random split could leak."
    )


def _compared(images: pd.DataFrame) -> list[str]:
    if "shared_with" not in images:
        return []
    if shared := int((images["shared_with"] != "").sum()):
        return [f"The compared folder shows the scenes of {count(shared, 'image')} too."]
    return ["No image of the compared folder was found to overlap one of this set."]


def _split(result: AuditResult) -> list[str]:
    if (parts := result.parts) is None:
        return []
    train, validation, test = (np.sum(parts == p) for p in (TRAIN, VALIDATION, TEST))
    sizes = f"{train:,} images to train on, {validation:,} to validate on and {test:,} to test on."
    if gaps := int(np.sum((parts == UNUSED) & (result.images["repeats"] > 0))):
        return [f"split.csv cuts long scenes by time, with gaps of {gaps:,} frames in all: {sizes}"]
    return [f"split.csv keeps each scene in one part: {sizes}"]


def _problems(images: pd.DataFrame) -> list[str]:
    noun = "pair" if "target" in images else "image"
    findings = [
        f"{_TITLES[kind]} ({kind}), in {count(len(names), noun)}: {listing(names, 4)}."
        for kind in PROBLEMS
        if (names := _with_problem(images, kind))
    ]
    if dropped := int((images["repeats"] == 0).sum()):
        findings.append(f"The setting “drop” leaves {count(dropped, noun)} out of the lists.")
    kinds = [k for k in PROBLEMS if _with_problem(images[images["repeats"] > 0], k)]
    sure = [kind for kind in kinds if kind not in _DOUBTFUL]
    if 0 < (flawed := images["problem"].isin(sure).sum()) < len(images):
        findings.append(f"To drop: drop={','.join(sure)} leaves out {count(int(flawed), noun)}.")
    if doubtful := [kind for kind in kinds if kind in _DOUBTFUL]:
        findings.append(f"Look at {listing(doubtful)} before dropping: a rare edit looks the same.")
    if findings or noun == "image":
        return findings
    return ["No pair looks blank, identical, mirrored, shifted, swapped, blurred or oddly toned."]


def _with_problem(images: pd.DataFrame, kind: str) -> list[str]:
    return images["image"][images["problem"] == kind].tolist()


def rarest_blocks(images: pd.DataFrame, fetch: Fetch) -> list[Block]:
    """The images that are most unlike the rest, as they are, one for each scene."""
    names = rarest(images, _RAREST)
    pictures = [picture(n, s.grid, s.size) for n, s in zip(names, fetch(names), strict=True)]
    rows = {
        f"{start + 1} to {start + len(row)}": row
        for start in range(0, len(pictures), _SHOWN)
        for row in [pictures[start : start + _SHOWN]]
    }
    return [Gallery("The most unusual light and colour", "by rarity, one image a scene", rows)]


def rarest(images: pd.DataFrame, most: int) -> list[str]:
    """The names of the rarest images of different scenes that are not blank."""
    ranked = images[images["problem"] != "blank"].sort_values(
        "rarity", ascending=False, kind="stable"
    )
    return ranked.drop_duplicates("scene")["image"][:most].tolist()


def health_blocks(result: AuditResult, fetch: Fetch, compared: Fetch | None = None) -> list[Block]:
    """A gallery for each kind of flaw found, in which each column is one case."""
    images, blocks = result.images, _overlaps(result, fetch)
    for title, column, fetch_partners in [
        ("Exact duplicates", "duplicate_of", fetch),
        ("Scenes in the compared folder", "shared_with", compared),
    ]:
        if fetch_partners and len(found := images[column][images[column] != ""]):
            shown = found.drop_duplicates()[:_SHOWN]
            own = _row(images["image"][shown.index], fetch, targets=column == "shared_with")
            rows = {"image": own, "match": _row(shown, fetch_partners)}
            blocks.append(Gallery(title, _caption(len(shown), len(found)), rows))
    for kind, meaning in PROBLEMS.items():
        if names := _with_problem(images, kind):
            rows = {"input": _row(names[:_SHOWN], fetch)}
            if "target" in images:
                rows["target"] = _row(names[:_SHOWN], fetch, targets=True)
            caption = f"each {meaning} · {_caption(len(rows['input']), len(names))}"
            blocks.append(Gallery(_TITLES[kind], caption, rows))
    return blocks


def _overlaps(result: AuditResult, fetch: Fetch) -> list[Block]:
    """The views that joined some scenes, starting with the largest moves."""
    if not (result.links and len(result.links.a)):
        return []
    a, b, warps = result.links
    moves = pd.Series(np.abs(warps - np.eye(2, 3)).sum(axis=(1, 2))).sort_values(ascending=False)
    scenes = pd.Series(result.images["scene"].to_numpy()[a])
    shown = scenes[moves.index].drop_duplicates().index[:_SHOWN]
    side = "target" if "target" in result.images else "image"
    own, match = (_row(result.images["image"][rows[shown]], fetch, True) for rows in (a, b))
    return [Gallery("Near-duplicates", _caption(len(shown), len(a)), {side: own, "match": match})]


def _row(names: Sequence[str] | pd.Series, fetch: Fetch, targets: bool = False) -> list[Picture]:
    """Pictures of the inputs or, if asked and there are any, of the targets."""
    return [
        legible(name, s.target if targets and s.target is not None else s.grid, s.size)
        for name, s in zip(names, fetch(names), strict=True)
    ]


def _caption(shown: int, found: int) -> str:
    return f"{shown} of {found:,} · dark ones are brightened"
