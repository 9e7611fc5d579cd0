"""Decides whether two photos show the same thing, starting from one pair of similar patches.

The other landmarks refine the shift, zoom and tilt that the pair suggests. The photos' detail
must then agree throughout their overlap, which a shared logo or margin does not achieve.
"""

import numpy as np
from jaxtyping import Bool, Complex, Float, Int

from cardie_jax.imaging.measures.sketches import POSES, SCALES, SIDES, Sketches, detail, interpolate

SAME_SCENE = 0.65
"""The agreement from which two photos show one scene. Unrelated photos reach about 0.45."""
_LEAST_OVERLAP = 0.35
"""The share of the closer view that the other must also show."""
_SIMILAR = 0.65 * 127**2
_LEAST_MATCHES = 3
_MOST_ZOOM = 2
"""Beyond this, so little detail is left to compare that unrelated photos can agree."""
_SIDE, _WIDTH = 32, 0.9
"""The side and the blur of the `detail` that is compared."""
_FAINT = 0.4
"""Slopes well above this, in the levels of a view, all count alike."""
_DOUBT = 15
"""Slopes that count as disagreeing from the start, since a few can agree by chance."""
_MIDDLE_SLACK = 0.1
_PROMISING = (0.25, 0.45, 1.0)
"""The agreement that earns a warp each further step."""
_AXIS = (np.arange(_SIDE, dtype=np.float32) + 0.5) / _SIDE - 0.5
_GRID = np.stack(np.broadcast_arrays(_AXIS[:, None], _AXIS, np.float32(1))).reshape(3, -1)

RELATIVE_POSES = np.array(
    [[(b.T @ a == POSES).all(axis=(1, 2)).argmax() for b in POSES] for a in POSES], np.uint8
)
"""The pose that takes one photo to another, by the poses of a patch in each."""

type Warps = Float[np.ndarray, "m 2 3"]
"""Affine maps from places in one photo to places in another."""


def landmark_warps(
    first: Sketches, second: Sketches, i: Int[np.ndarray, " m"], j: Int[np.ndarray, " m"]
) -> tuple[Warps, Bool[np.ndarray, " m"]]:
    """The warps that take landmark `i` to landmark `j`, and whether enough others follow them."""
    rows = np.arange(len(i))
    pose = RELATIVE_POSES[first.poses[rows, i], second.poses[rows, j]]
    likeness = first.patches.astype(np.float32) @ second.patches.astype(np.float32).swapaxes(1, 2)
    best = likeness.argmax(axis=2)
    best[rows, i] = j
    partner = rows[:, None], best
    matched = likeness[rows[:, None], np.arange(len(SCALES)), best] > _SIMILAR
    matched &= RELATIVE_POSES[first.poses, second.poses[partner]] == pose[:, None]
    matched &= np.abs(SCALES[best] - SCALES - (SCALES[j] - SCALES[i])[:, None]) <= 1
    into, out_of = POSES[pose] @ _unstretch(first), _unstretch(second)
    z = first.places @ into.swapaxes(1, 2) @ np.array([1, 1j])
    w = second.places[partner] @ out_of @ np.array([1, 1j])
    guess = np.take(SIDES, SCALES[i]) / np.take(SIDES, SCALES[j])
    zoom, shift = guess, w[rows, i] - guess * z[rows, i]
    for slack in (0.03 + 0.2 * np.abs(z - z[rows, i, None]), 0.025):
        inliers = matched & (np.abs(zoom[:, None] * z + shift[:, None] - w) < slack)
        zoom, shift = _fit_similarity(z, w, inliers, guess)
    linear = np.moveaxis(np.array([[zoom.real, -zoom.imag], [zoom.imag, zoom.real]]), 2, 0) @ into
    warps = np.dstack([linear, np.column_stack([shift.real, shift.imag])])
    likely = (np.abs(zoom) < _MOST_ZOOM) & (np.abs(zoom) > 1 / _MOST_ZOOM)
    return np.linalg.inv(out_of) @ warps, likely & (inliers.sum(axis=1) >= _LEAST_MATCHES)


def _unstretch(sketches: Sketches) -> Float[np.ndarray, "m 2 2"]:
    """Takes places to coordinates in which a photo has its true shape and an area of 1."""
    return np.eye(2) * np.column_stack([1 / sketches.stretches, sketches.stretches])[:, None]


def _fit_similarity(
    z: Complex[np.ndarray, "m k"],
    w: Complex[np.ndarray, "m k"],
    used: np.ndarray,
    guess: np.ndarray,
) -> tuple[Complex[np.ndarray, " m"], Complex[np.ndarray, " m"]]:
    """The least-squares fit of w = zoom · z + shift, with the zoom drawn gently towards `guess`."""
    count = np.maximum(used.sum(axis=1), 1)
    z0, w0 = ((side * used).sum(axis=1) / count for side in (z, w))
    spokes = (z - z0[:, None]) * used
    zoom = ((w * spokes.conj()).sum(1) + 0.002 * guess) / ((np.abs(spokes) ** 2).sum(1) + 0.002)
    return zoom, w0 - zoom * z0


def pose_warps(poses: Int[np.ndarray, " m"]) -> Warps:
    """The warps that only turn or mirror."""
    return np.pad(POSES[poses], ((0, 0), (0, 0), (0, 1))).astype(np.float32)


def align(
    first: Sketches, second: Sketches, warps: Warps, enough: float = SAME_SCENE
) -> tuple[Warps, Float[np.ndarray, " m"]]:
    """Improves warps by the method of Lucas and Kanade, until their agreement is `enough`.

    Returns:
        The warps, and their agreement: the correlation of the two photos' detail where they
        overlap, or 0 if they hardly do.
    """
    area = np.linalg.det(warps[..., :2])
    zoom = (abs(area) ** 0.5).clip(1 / 4, 4)
    one = detail(first.views, first.stretches, _SIDE, _WIDTH * np.maximum(1 / zoom, 1))
    other = detail(second.views, second.stretches, _SIDE, _WIDTH * np.maximum(zoom, 1))
    warps, scores, rows = warps.astype(np.float32), np.zeros(len(warps)), np.arange(len(warps))
    for promising in _PROMISING:
        y, x = (warps[rows] @ _GRID).swapaxes(0, 1).reshape(2, *one.shape)
        inside, warped = np.maximum(np.abs(y), np.abs(x)) < 0.5, interpolate(other, y, x)
        overlap = inside.mean(axis=(1, 2)) * np.maximum(zoom[rows] ** 2, 1)
        scores[rows] = _correlation(one, warped, inside) * (overlap >= _LEAST_OVERLAP)
        again = (scores[rows] > promising) & (scores[rows] < enough)
        if not again.any():
            break
        rows, one, other = rows[again], one[again], other[again]
        warps[rows] = _improved(warps[rows], one, warped[again], inside[again])
    return warps, scores


def _improved(warps: Warps, one: np.ndarray, warped: np.ndarray, inside: np.ndarray) -> Warps:
    """The warps after a Gauss–Newton step on the difference of the squashed details."""
    sides = np.stack([one, warped]) * inside
    one, warped = _squashed(sides, 2 * np.abs(sides).mean(axis=(2, 3), keepdims=True))
    slopes = (
        np.stack(np.gradient((one + warped) / 2, 1 / _SIDE, axis=(1, 2)), axis=1) * inside[:, None]
    )
    jacobian = (slopes.reshape(len(one), 2, 1, -1) * _GRID).reshape(len(one), 6, -1)
    normal = jacobian @ jacobian.swapaxes(1, 2) + np.eye(6)
    step = np.linalg.solve(normal, jacobian @ (one - warped).reshape(len(one), -1, 1))
    return warps + warps[..., :2] @ step.reshape(-1, 2, 3)


def _correlation(one: np.ndarray, other: np.ndarray, inside: np.ndarray) -> Float[np.ndarray, " m"]:
    """The lowest correlation of the squashed slopes: down or across, overall or in the middle.

    A shared horizon agrees in one direction only, and a shared mask only around the middle.
    """
    sides, scores = np.stack([one, other]), []
    for ahead, behind in (np.s_[..., 1:, :], np.s_[..., :-1, :]), (np.s_[..., 1:], np.s_[..., :-1]):
        slopes = _squashed(
            (sides[ahead] - sides[behind]) * (inside[ahead] & inside[behind]), _FAINT
        )
        shared, total = _products(slopes)
        scores.append(shared / (total + _DOUBT))
        shared, total = _products(slopes[..., 7:-7, 7:-7])
        scores.append((shared + 2) / (total + 2) + _MIDDLE_SLACK)  # An empty middle passes.
    return np.min(scores, axis=0)


def _products(sides: Float[np.ndarray, "2 m h w"]) -> tuple[np.ndarray, np.ndarray]:
    """The dot product of the two sides, and the product of their lengths."""
    a, b = sides.reshape(2, sides.shape[1], -1)
    return np.vecdot(a, b), np.sqrt(np.vecdot(a, a) * np.vecdot(b, b))


def _squashed(values: np.ndarray, knee: np.ndarray | float) -> np.ndarray:
    return values / (np.abs(values) + knee)
