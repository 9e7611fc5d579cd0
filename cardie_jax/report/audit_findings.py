"""An audit's findings, in plain words."""

from cardie_jax.auditing.naming import OTHER
from cardie_jax.auditing.relevance import Relevance
from cardie_jax.auditing.result import AuditResult
from cardie_jax.report.formatting import SYMBOLS, interval, number, skipped_findings
from cardie_jax.report.health import health_findings, rarest
from cardie_jax.wording import count, listing

_DARK_SET, _BRIGHT_SET = 0.2, 0.7
_SHIFTED = 0.05
_UNUSUAL = 2.0


def audit_findings(result: AuditResult) -> list[str]:
    """The sentences that open the report, and that the command prints."""
    return [
        _clusters(result),
        *_shift(result),
        *_minority(result),
        *_levels(result),
        *_operator(result),
        *_ranking(result),
        *health_findings(result),
        *_to_collect(result),
        *result.notes,
        *skipped_findings(result.skipped),
    ]


def _clusters(result: AuditResult) -> str:
    named = [cluster for cluster in result.clusters if cluster.name != OTHER]
    images = count(len(result.images), "image")
    if len(result.clusters) == 1 and not result.reused:
        return f"This set of {images} does not split: it is one cluster, {named[0].name}."
    if not named:
        return f"The profile has no cluster for any of the {images}."
    largest = named[0]
    meaning = f" ({listing(largest.descriptors)})" if largest.descriptors else ""
    outside = len(result.images) - sum(cluster.count for cluster in named)
    return (
        f"Found {count(len(named), 'cluster')} in {images}. "
        f"The largest is {largest.name}{meaning}, with {largest.share:.0%}."
    ) + (f" The group “other” holds {count(outside, 'image')} in no cluster." if outside else "")


def _shift(result: AuditResult) -> list[str]:
    if (shift := result.shift) is None:
        return []
    change = (shift["share"] - shift["original"]).abs()
    if (moved := change.sum() / 2) < _SHIFTED:
        return [f"The shares are close to the original set's: they differ by {moved:.0%} in all."]
    name = change.idxmax()
    return [
        f"The shares differ from the original set's: {moved:.0%} of the images would have to "
        f"change cluster to match it. {name} moves most, from {shift['original'][name]:.0%} "
        f"to {shift['share'][name]:.0%}."
    ]


def _minority(result: AuditResult) -> list[str]:
    rare = [cluster for cluster in result.clusters if cluster.minority]
    if not rare:
        return ["No cluster is rare enough to be a minority, so resampling changes nothing."]
    repeats = result.images["repeats"]
    names = [f"“{OTHER}”" if cluster.name == OTHER else cluster.name for cluster in rare]
    return [
        f"The minority is {listing(names)}: "
        f"{count(sum(c.count for c in rare), 'image')}, or {sum(c.share for c in rare):.0%}. "
        f"resampled.csv lists each {count(repeats.max(), 'time')}, in {repeats.sum():,} rows."
    ]


def _to_collect(result: AuditResult) -> list[str]:
    images = result.images
    if "rarity" not in images:
        return []
    scenes = images.groupby("cluster")["scene"].nunique()
    thin = sorted(
        (scenes[c.name], c.name) for c in result.clusters if c.minority and c.name != OTHER
    )
    kinds = [f"{name} ({count(number, 'scene')})" for number, name in thin[:3]]
    wishes = [f"new scenes for {listing(kinds)}"] * bool(kinds)
    if unusual := rarest(images[images["rarity"] >= _UNUSUAL], 3):
        wishes.append(f"more in the light of {listing(unusual)}, which few others share")
    return [f"To collect, if the model must handle them: {'; '.join(wishes)}."] * bool(wishes)


def _levels(result: AuditResult) -> list[str]:
    if not (result.measurements and result.profile and result.profile.thresholds):
        return []
    low, high = (f"{255 * level:.0f}" for level in result.profile.thresholds)
    sentence = f"Dark means a median luminance under {low} of 255 here, and bright over {high}."
    darker, brighter = result.images["median_luminance"].quantile([0.1, 0.9])
    if brighter < _DARK_SET:
        sentence += " The set is dark throughout: even its “bright” images are dark."
    elif darker > _BRIGHT_SET:
        sentence += " The set is bright throughout: even its “dark” images are bright."
    return [sentence]


def _operator(result: AuditResult) -> list[str]:
    if not result.relevance:
        return []
    relevance = result.relevance[result.groupings[0].name]
    if result.measurements and result.measurements.pairs:
        return [_verdict(relevance, len(result.clusters)), *_detail_only(result)]
    shares = [f"{number(v, 'z.0%')} for {SYMBOLS[k]}" for k, v in relevance.explained.items()]
    return [
        "The share of the fits' rank variance that the clusters explain is "
        f"{listing(shares) or 'unknown'}. "
        "Fits follow the input's histogram even if the operator does nothing, so a verdict "
        "needs the targets themselves."
    ]


def _detail_only(result: AuditResult) -> list[str]:
    psnr = result.images.groupby("cluster")["input_psnr"].median()
    if not result.keeps_tone or (result.images["problem"] == "identical").mean() > 0.5:
        return []
    low, high = (f"{psnr[name]:.1f} dB in {name}" for name in (psnr.idxmin(), psnr.idxmax()))
    spread = f" It runs from {low} to {high}."
    return [
        "The targets keep their inputs' tone and change only fine detail, as a denoiser's do. "
        f"The inputs' median PSNR is {result.images['input_psnr'].median():.1f} dB."
        + spread
        * (len(psnr) > 1)
    ]


def _verdict(relevance: Relevance, clusters: int) -> str:
    if relevance.gain is None:
        lack = "one cluster" if clusters == 1 else "too few different scenes"
        return f"With {lack}, nothing can be said about how the operator treats clusters."
    evidence = (
        "on held-out scenes, a tone curve per cluster gains "
        f"{interval(relevance.gain)} dB over one colour mapping for all."
    )
    return {
        "different": f"The operator treats the clusters differently: {evidence} "
        "Only a study can show whether resampling them helps a model.",
        "alike": f"The operator treats all clusters alike in tone: {evidence}",
        "unclear": f"These pairs do not show whether the operator tells clusters apart: {evidence}",
    }[relevance.verdict]


def _ranking(result: AuditResult) -> list[str]:
    rivals = {g.name for g in result.groupings if g.name != "luminosity" and g.labels.nunique() > 1}
    found = {name: relevance for name, relevance in result.relevance.items() if name in rivals}
    if gains := {name: r.gain.mean for name, r in found.items() if r.gain}:
        measure, scores, spec = "curve gain in dB", gains, "z.2f"
    else:
        measure, spec = "the mean share of rank variance explained", "z.0%"
        shares = {name: list(r.explained.values()) for name, r in found.items() if r.explained}
        scores = {name: sum(values) / len(values) for name, values in shares.items()}
    ranked = [f"{n} ({number(scores[n], spec)})" for n in sorted(scores, key=lambda n: -scores[n])]
    return [f"By {measure}, the groupings rank: {'; '.join(ranked)}."] if len(ranked) > 1 else []
