"""PSNR and SSIM by cluster."""

import dataclasses
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

FEWEST_FOR_WORST = 5
"""The fewest images in the worst cluster, since a smaller cluster's mean is mostly noise."""


@dataclasses.dataclass(frozen=True)
class Scores:
    """Means over images; a mean over no images is None."""

    images: int
    psnr: float
    ssim: float | None
    minority_images: int
    minority_psnr: float | None
    minority_ssim: float | None
    worst_cluster: str
    """The lowest of the clusters with `FEWEST_FOR_WORST` images, or of all if there is none."""
    worst_psnr: float
    clusters: pd.DataFrame
    """`cluster`, `count`, `minority`, `psnr` and `ssim`, from the lowest PSNR up."""

    def to_json(self) -> dict[str, Any]:
        """The content of summary.json."""
        clusters = self.clusters.rename(columns={"cluster": "name"}).replace({np.nan: None})
        return vars(self) | {"clusters": clusters.to_dict("records")}


def score_clusters(images: pd.DataFrame, minority: Collection[str]) -> Scores:
    """Sums up a table with each image's `cluster`, `psnr` and `ssim`."""
    clusters = images.groupby("cluster", as_index=False).agg(
        count=("psnr", "size"), psnr=("psnr", "mean"), ssim=("ssim", "mean")
    )
    clusters.insert(2, "minority", clusters["cluster"].isin(minority))
    clusters = clusters.sort_values("psnr", kind="stable", ignore_index=True)
    rare = images[images["cluster"].isin(minority)]
    worst = clusters.iloc[(clusters["count"] >= FEWEST_FOR_WORST).argmax()]
    return Scores(
        images=len(images),
        psnr=float(images["psnr"].mean()),
        ssim=_mean(images["ssim"]),
        minority_images=len(rare),
        minority_psnr=_mean(rare["psnr"]),
        minority_ssim=_mean(rare["ssim"]),
        worst_cluster=worst["cluster"],
        worst_psnr=float(worst["psnr"]),
        clusters=clusters,
    )


def _mean(values: pd.Series) -> float | None:
    return float(values.mean()) if values.count() else None
