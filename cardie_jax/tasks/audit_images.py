"""The audit of a scanned folder of images."""

from cardie_jax.analysis.health import check_health
from cardie_jax.analysis.measurements import Measurements
from cardie_jax.analysis.profile import Profile, ProfileSettings
from cardie_jax.analysis.profiling import fit_profile, summarise
from cardie_jax.analysis.result import AuditResult, image_table
from cardie_jax.data.source import Source
from cardie_jax.report.wording import count


def audit_images(
    source: Source,
    settings: ProfileSettings,
    saved: Profile | None,
    measured: Measurements,
    compared: Measurements | None = None,
) -> AuditResult:
    """Clusters the images, or labels them with a `saved` profile, and checks their health."""
    profile, clustering = (saved, None) if saved else fit_profile(measured, settings)
    table, labels = measured.table, profile.label_measured(measured)
    flags = profile.flags(table["median_luminance"], measured.color_shares)
    images = image_table(table["image"], flags, labels, settings)
    images.insert(1, "median_luminance", table["median_luminance"])
    if source.targets:
        images["target"] = table["image"].map(source.targets)
    health = check_health(measured, labels, compared)
    result = AuditResult(
        images.join([table.drop(columns=["image", "median_luminance"]), health]),
        summarise(labels, flags, settings.minority_share, profile.leaves),
        profile,
        clustering,
        reused=saved is not None,
        skipped=source.skipped_table(),
        measurements=measured,
    )
    if clipped := measured.out_of_range:
        result.notes.append(
            f"Values outside [0, 1] were clipped in {count(len(clipped), 'float image')}, "
            f"such as {clipped[0]}."
        )
    return result
