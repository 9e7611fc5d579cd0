"""PSNR and SSIM by cluster, in words and as a table."""

import pandas as pd

from cardie_jax.analysis.scores import Scores
from cardie_jax.imaging.measures.metrics import MAX_PSNR
from cardie_jax.report.page import Page, Section, Table, TableCell
from cardie_jax.report.wording import cluster_key, number, skipped_findings, skipped_section
from cardie_jax.wording import count


def scores_page(scores: Scores, skipped: pd.DataFrame) -> Page:
    """The report of `evaluate`."""
    findings = [*score_findings(scores), *skipped_findings(skipped)]
    sections = [Section("By cluster", [score_table(scores)]), skipped_section(skipped)]
    return Page(f"Scores of {count(scores.images, 'output')}", findings, sections)


def score_findings(scores: Scores) -> list[str]:
    """The overall mean, the minority's, and the worst cluster's."""
    minority = "No image is in a minority cluster."
    if scores.minority_images:
        minority = (
            f"On the minority's {count(scores.minority_images, 'image')}, PSNR is "
            f"{number(scores.minority_psnr)} dB and SSIM {number(scores.minority_ssim, '.3f')}."
        )
    return [
        f"Over {count(scores.images, 'image')}, the mean PSNR is {scores.psnr:.2f} dB "
        f"and SSIM {number(scores.ssim, '.3f')}.",
        minority,
        f"The worst cluster is {scores.worst_cluster}, with {scores.worst_psnr:.2f} dB "
        f"on {count(scores.clusters['count'][0], 'image')}.",
    ]


def score_table(scores: Scores) -> Table:
    """A row for each cluster, worst first."""
    best = max(scores.clusters["psnr"].max(), 1)
    rows = [
        [
            TableCell(name, "strong"),
            f"{size:,}",
            "minority" * minority,
            TableCell(f"{psnr:.2f}", "rare" * minority, bar=psnr / best),
            number(ssim, ".3f"),
        ]
        for name, size, minority, psnr, ssim in scores.clusters.itertuples(index=False)
    ]
    caption = (
        "Means of each image's score over R, G and B on [0, 1]. Identical images count as "
        f"{MAX_PSNR:.0f} dB. SSIM uses an 11×11 Gaussian window of σ = 1.5. "
        + cluster_key(scores.clusters["cluster"])
    )
    return Table(caption, ["Cluster", "Images", "", "PSNR, dB", "SSIM"], rows)
