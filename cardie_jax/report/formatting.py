"""Numbers, intervals, cluster names and skipped files, formatted alike on every page."""

from collections.abc import Iterable

import pandas as pd

from cardie_jax.analysis.intervals import Estimate
from cardie_jax.report.page import Section, Table
from cardie_jax.wording import count

SYMBOLS = {"gamma": "γ", "mu": "μ", "delta_variance": "Δ variance"}
_LISTED = 200


def number(value: float | None, spec: str = ".2f") -> str:
    """A formatted value, or a dash for a missing one."""
    return "–" if pd.isna(value) else format(value, spec).replace("-", "−")


def interval(estimate: Estimate | None, spec: str = "z.2f") -> str:
    """As in "1.06 (0.71 to 1.41)"."""
    if estimate is None or estimate.low is None:
        return number(estimate and estimate.mean, spec)
    mean = number(estimate.mean, spec)
    ends = spec if mean == number(0, spec) else spec.replace("z", "")  # −0.0 shows 0 is inside.
    low, high = number(estimate.low, ends), number(estimate.high, ends)
    return f"{mean} ({low} to {high})"


def cluster_key(names: Iterable[str]) -> str:
    """A sentence that explains the names of the clusters."""
    if any(name.startswith("x") for name in names):
        return "Each cluster is named after its gain: x4-warmer gets 4 times brighter, most in red."
    return (
        "In a name, Da, Av and Br stand for dark, average and bright within the set, and R, Y, G, "
        "C, B and M for dominant colours."
    )


def skipped_findings(skipped: pd.DataFrame) -> list[str]:
    """A sentence about the skipped files, if there are any."""
    return [
        f"Skipped {count(len(skipped), 'file')}, listed in skipped.csv. {image}: {why}."
        for image, why in skipped[:1].to_numpy()
    ]


def skipped_section(skipped: pd.DataFrame) -> Section:
    """The first of the skipped files, with their reasons."""
    caption = f"{min(len(skipped), _LISTED)} of the {len(skipped):,} rows of skipped.csv."
    table = Table(caption, ["File", "Reason"], skipped[:_LISTED].to_numpy().tolist())
    return Section("Skipped files", [table] if len(skipped) else [])
