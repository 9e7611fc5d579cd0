"""The audit of a table of descriptors."""

import numpy as np
import pandas as pd

from cardie_jax.analysis.clustering import cluster
from cardie_jax.analysis.naming import name_clusters
from cardie_jax.analysis.profile import Profile, ProfileSettings
from cardie_jax.analysis.profiling import fit_flags, summarise
from cardie_jax.analysis.relevance import PARAMETERS
from cardie_jax.analysis.result import AuditResult, image_table
from cardie_jax.data.descriptor_tables import read_descriptors
from cardie_jax.data.tables import Table
from cardie_jax.errors import UserError, require
from cardie_jax.report.wording import listing

_OWN_COLUMNS = {
    "image",
    "target",
    "cluster",
    "repeats",
    "luminosity",
    "median_luminance",
    "input_psnr",
    "duplicate_of",
    *PARAMETERS,
}
"""A flag of one of these names would be taken for the audit's own result."""


def audit_table(
    table: Table, columns: list[str], settings: ProfileSettings, saved: Profile | None
) -> AuditResult:
    """Clusters the table's rows, or labels them with a `saved` profile."""
    values = read_descriptors(table, columns)
    for title in _OWN_COLUMNS.intersection(values.select_dtypes(bool)):
        raise UserError(f"{table.path}: the audit has a column {title!r} of its own: rename yours.")
    names = table.names() if table.name_column else pd.Series(np.arange(len(values)) + 1)
    order = names.argsort(kind="stable").to_numpy()
    names, values = (part.iloc[order].reset_index(drop=True) for part in (names, values))
    profile, clustering = saved, None
    if saved:
        labels = saved.assign(_as_in_profile(values, saved, table))
    elif (values.dtypes == "bool").all():
        profile, clustering = fit_flags(values, settings)
        labels = profile.assign(values)
    else:
        clustering = cluster(values.to_numpy(), settings.search)
        labels = name_clusters(values, clustering.labels)
    images = image_table(names.astype(str), values, labels, settings)
    clusters = summarise(labels, values, settings.minority_share)
    note = f"The descriptors read from {table.path.name} are {listing(list(values), 12)}."
    return AuditResult(images, clusters, profile, clustering, saved is not None, notes=[note])


def _as_in_profile(flags: pd.DataFrame, profile: Profile, table: Table) -> pd.DataFrame:
    """Adds the categories that the profile knows and no row of this table has."""
    require(not profile.leaves, "An operator-aware profile labels images only: set inputs.")
    present = {name.partition("=")[0] for name in flags.select_dtypes(bool)}
    for column in (name.partition("=")[0] for name in profile.descriptors):
        require(
            column in present, f"{table.path} has no flags for {column!r}, which the profile needs."
        )
    return flags.reindex(columns=profile.descriptors, fill_value=False)
