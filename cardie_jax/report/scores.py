"""PSNR and SSIM by cluster, in words and as a table."""

from cardie_jax.analysis.scores import FEWEST_FOR_WORST, Scores
from cardie_jax.imaging.measures.metrics import MAX_PSNR
from cardie_jax.report.formatting import cluster_key, number
from cardie_jax.report.page import Table, TableCell
from cardie_jax.wording import count


def score_findings(scores: Scores) -> list[str]:
    """The overall mean, the minority's, and the worst cluster's if two are large enough."""
    minority = "No image is in a minority cluster."
    if scores.minority_images:
        minority = (
            f"On the minority's {count(scores.minority_images, 'image')}, PSNR is "
            f"{number(scores.minority_psnr)} dB and SSIM {number(scores.minority_ssim, '.3f')}."
        )
    findings = [
        f"Over {count(scores.images, 'image')}, the mean PSNR is {scores.psnr:.2f} dB "
        f"and SSIM {number(scores.ssim, '.3f')}.",
        minority,
    ]
    sizes = scores.clusters.set_index("cluster")["count"]
    if (sizes >= FEWEST_FOR_WORST).sum() > 1:
        findings.append(
            f"The worst cluster of {FEWEST_FOR_WORST} or more images is {scores.worst_cluster}, "
            f"with {scores.worst_psnr:.2f} dB on {sizes[scores.worst_cluster]:,}."
        )
    return findings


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
