"""The plots of an audit's descriptors (CARDIE's Figure 1) and of its search."""

import colorsys
from typing import Any

import jax
import numpy as np
import pandas as pd

from cardie_jax.analysis.clustering import Clustering
from cardie_jax.auditing.result import AuditResult
from cardie_jax.auditing.scan import Sample
from cardie_jax.files.srgb import as_dtype
from cardie_jax.imaging.hue import COLORS, HueRule, hue_angles
from cardie_jax.report.drawing import BLUE, GREY, ORANGE, plot
from cardie_jax.report.page import Block, Text

_HUE_EDGES = np.arange(-30, 331, 6)


def descriptor_plot(result: AuditResult, samples: dict[str, Sample]) -> list[Block]:
    """Luminance against the thresholds, and hue against the colours' windows."""
    if not (result.measurements and result.profile and result.profile.thresholds):
        return []
    measured, thresholds = result.measurements, result.profile.thresholds
    rule = result.profile.settings.hue

    def draw(left: Any, right: Any) -> None:
        _luminance(left, measured.table["median_luminance"], measured.mean_image, thresholds)
        _hue(right, _hue_histogram(result, samples, rule), rule)

    caption = (
        "Left: the dashed thresholds are percentiles of the mean image, so dark and bright are "
        "relative to a set. Right: the hues of the galleries' pixels, weighted by cluster size; a "
        f"colour is dominant in an image from {rule.flag_share:.0%} of its pixels."
    )
    return [plot(caption, draw, columns=2)]


def _luminance(axes: Any, medians: pd.Series, mean_image: np.ndarray, thresholds: tuple) -> None:
    top = min(255.0, 1.1 * 255 * max(medians.max(), mean_image.max(), thresholds[1], 0.05))
    edges = np.linspace(0, top, 52)
    for values, style in [
        (medians, {"label": "median of each image", "fill": True, "color": BLUE}),
        (mean_image, {"label": "pixels of the mean image", "color": ORANGE, "linewidth": 1.5}),
    ]:
        counts = np.histogram(255 * values, edges)[0]
        axes.stairs(counts / counts.max(), edges, **style)
    for level in thresholds:
        axes.axvline(255 * level, color="black", linestyle="--", linewidth=1)
    axes.set(xlabel="luminance, of 255", ylabel="relative frequency", yticks=[])
    axes.legend()


def _hue_histogram(result: AuditResult, samples: dict[str, Sample], rule: HueRule) -> np.ndarray:
    clusters = result.images.set_index("image")["cluster"][list(samples)]
    shares = {cluster.name: cluster.share for cluster in result.clusters}
    weights = clusters.map(shares) / clusters.map(clusters.value_counts())
    angles_of = jax.jit(lambda pixels: hue_angles(pixels, rule))
    total = np.zeros(len(_HUE_EDGES) - 1)
    for weight, sample in zip(weights, samples.values(), strict=True):
        angles = np.asarray(angles_of(as_dtype(sample.grid[::2, ::2], np.uint16)))
        counts = np.histogram((angles + 30) % 360, len(total), (0, 360))[0]
        total += weight * counts / angles.size
    return total


def _hue(axes: Any, shares: np.ndarray, rule: HueRule) -> None:
    middles = (_HUE_EDGES[:-1] + _HUE_EDGES[1:]) / 2
    tints = [colorsys.hsv_to_rgb(angle / 360 % 1, 0.75, 0.9) for angle in middles]
    axes.vlines(middles, 0, 100 * shares, tints if rule.angle == "true" else GREY, linewidth=5)
    centres = [60 * COLORS.index(name) for name in rule.names]
    for centre in centres:
        half = rule.window / 2 - 0.7
        axes.axvspan(centre - half, centre + half, color="#f2f5f8", zorder=0)
    axes.set_xticks(centres, rule.names)
    axes.set(xlim=(-30, 330), ylim=(0, None), xlabel="hue", ylabel="% of pixels")


def search_plot(clustering: Clustering | None) -> list[Block]:
    """The score and the number of clusters at every point of the grid."""
    if clustering is None:
        return []
    if clustering.silhouette is None:
        return [Text("No setting of the search found two clusters.")]
    best = clustering.best
    points = pd.DataFrame(
        [
            (p.min_variance, p.min_size, p.quality.score, clustering.passed_over(p))
            for p in clustering.grid
        ],
        columns=["variance", "size", "score", "noisy"],
    ).drop_duplicates(["variance", "size"])
    grid = points.pivot(index="variance", columns="size")
    scores, noisy = grid["score"].astype(float), grid["noisy"].to_numpy(bool)

    def draw(axes: Any) -> None:
        image = axes.pcolormesh(scores, cmap="Blues", vmin=0, vmax=1)
        axes.figure.colorbar(image, label="score")
        rows, columns = np.nonzero(noisy)
        axes.plot(columns + 0.5, rows + 0.5, "x", color="black", markersize=3, alpha=0.5)
        row, column = scores.index.get_loc(best.min_variance), scores.columns.get_loc(best.min_size)
        axes.plot(column + 0.5, row + 0.5, "o", color=ORANGE, markeredgecolor="black")
        axes.set_xticks(np.arange(scores.shape[1])[::2] + 0.5, scores.columns[::2])
        axes.set_yticks(np.arange(len(scores))[::3] + 0.5, scores.index[::3].map("{:.2f}".format))
        axes.set(xlabel="minimum cluster size", ylabel="variance threshold")

    caption = (
        f"The dot is the choice: clusters of at least {best.min_size} images on "
        f"{best.descriptors} of {len(clustering.kept)} descriptors, with a silhouette of "
        f"{clustering.silhouette:.3f} and {clustering.noise_share:.1%} in no cluster. "
        "Crossed settings leave more images out than search.max_noise allows, and blank ones do "
        "not split the set."
    )
    return [plot(caption, draw)]
