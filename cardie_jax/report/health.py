"""The report's account of the health checks, with pictures of what they found."""

import pandas as pd

from cardie_jax.auditing.scan import Fetch
from cardie_jax.report.drawing import legible
from cardie_jax.report.page import Block, Gallery
from cardie_jax.wording import count, listing

_SHOWN = 7
_PAIR_FLAWS = {
    "misaligned": ("Misaligned pairs", "Input and target are shifted, or show different things,"),
    "odd_curve": ("Odd tone curves", "The tone curve is far from the cluster's"),
}


def health_findings(images: pd.DataFrame) -> list[str]:
    """A sentence for each kind of flaw found, or one that says that there is none."""
    if "duplicate_of" not in images:
        return []
    findings = []
    if (scenes := images["scene"].nunique()) < len(images):
        copies = int((images["duplicate_of"] != "").sum())
        exact = f", with {count(copies, 'exact duplicate')}" if copies else ""
        findings.append(
            f"The {len(images):,} images show only {count(scenes, 'different scene')}{exact}. "
            "Split by the column “scene” of images.csv, or a test set will leak."
        )
    if "shared_with" in images:
        shared = int((images["shared_with"] != "").sum())
        findings.append(
            f"The compared folder shows the scenes of {count(shared, 'image')} too."
            if shared
            else "The compared folder shares no scene with this set."
        )
    for column, (_, flaw) in _PAIR_FLAWS.items():
        if column in images and (names := images["image"][images[column] == 1].tolist()):
            findings.append(f"{flaw} in {count(len(names), 'pair')}: {listing(names, 4)}.")
    pairs = ", misaligned pairs or odd tone curves" * ("misaligned" in images)
    return findings or [f"There are no repeated scenes{pairs}."]


def health_blocks(images: pd.DataFrame, fetch: Fetch, compared: Fetch | None = None) -> list[Block]:
    """A gallery for each kind of flaw found, with what belongs together in one column."""
    first = images.groupby("scene")["image"].transform("first")
    repeated = first.where((first != images["image"]) & (images["duplicate_of"] == ""), "")
    kinds = [
        ("Exact duplicates", images["duplicate_of"], fetch),
        ("Near-duplicates", repeated, fetch),
    ]
    if compared:
        kinds.append(("Scenes in the compared folder", images["shared_with"], compared))
    blocks: list[Block] = []
    for title, partners, fetch_partners in kinds:
        if len(found := partners[partners != ""]):
            shown = found.drop_duplicates()[:_SHOWN]
            names = images["image"][shown.index]
            rows = {"image": _row(names, fetch), "match": _row(shown, fetch_partners)}
            blocks.append(Gallery(title, _caption(len(shown), len(found)), rows))
    for column, (title, _) in _PAIR_FLAWS.items():
        if column in images and len(found := images["image"][images[column] == 1]):
            names = found[:_SHOWN]
            targets = [
                legible(n, s.target, s.size)
                for n, s in zip(names, fetch(names), strict=True)
                if s.target is not None
            ]
            rows = {"input": _row(names, fetch), "target": targets}
            blocks.append(Gallery(title, _caption(len(names), len(found)), rows))
    return blocks


def _row(names: pd.Series, fetch: Fetch) -> list:
    return [legible(name, s.grid, s.size) for name, s in zip(names, fetch(names), strict=True)]


def _caption(shown: int, found: int) -> str:
    return f"{shown} of {found:,} · dark ones are brightened"
