import tracemalloc

import hdbscan
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score, silhouette_score

from cardie_jax import Search, UserError, cluster
from cardie_jax.analysis import clustering
from cardie_jax.analysis.clustering import distinct_rows
from cardie_jax.analysis.hdbscan import hdbscan_counts, jaccard_distances
from cardie_jax.analysis.search import GridPoint, Quality, choose, silhouette
from cardie_jax.auditing.naming import name_clusters

seeds = st.integers(0, 2**31)


def noisy_flags(seed, rows=120, columns=8):
    rng = np.random.default_rng(seed)
    kinds = rng.random((rng.integers(2, 6), columns)) < 0.45
    return rng.choice(kinds, rows) ^ (rng.random((rows, columns)) < rng.uniform(0.01, 0.1))


def ours(flags, size):
    patterns, index = distinct_rows(flags)
    return hdbscan_counts(jaccard_distances(patterns), np.bincount(index), [size])[0][index]


def library(distances, size):
    model = hdbscan.HDBSCAN(min_cluster_size=size, min_samples=size - 1, metric="precomputed")
    return model.fit(distances).labels_


def same(a, b):
    return adjusted_rand_score(a, b) == 1 and np.array_equal(a == -1, b == -1)


def by_definition(distances, size):
    """HDBSCAN from the top down on every row, with tied edges leaving together."""
    core = np.sort(distances)[:, size - 1]
    reach = np.maximum(distances, np.maximum.outer(core, core))

    def follow(rows, birth):
        stability = 0.0
        levels = iter(np.unique(reach[np.ix_(rows, rows)])[::-1])
        while True:
            if (level := next(levels)) == 0:
                return np.inf, 0.0, []
            _, part = connected_components(reach[np.ix_(rows, rows)] < level)
            large = [rows[part == k] for k in np.flatnonzero(np.bincount(part) >= size)]
            stability += (len(rows) - (len(large[0]) if len(large) == 1 else 0)) * (
                1 / level - birth
            )
            if len(large) != 1:
                best = [select(child, 1 / level) for child in large]
                return stability, sum(s for s, _ in best), [c for _, found in best for c in found]
            rows = large[0]

    def select(rows, birth):
        stability, below, chosen = follow(rows, birth)
        return (stability, [rows]) if stability >= below - 1e-9 else (below, chosen)

    labels = np.full(len(distances), -1)
    for label, rows in enumerate(follow(np.arange(len(distances)), 0)[2]):
        labels[rows] = label
    return labels


@given(seeds, st.integers(5, 30))
def test_hdbscan_follows_its_definition(seed, size):
    flags = noisy_flags(seed)
    assert same(ours(flags, size), by_definition(cdist(flags, flags, "jaccard"), size))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_hdbscan_matches_the_library_wherever_row_order_does_not_matter():
    compared = 0
    for seed in range(120):
        flags, size, rng = noisy_flags(seed, 60, 14), 5 + seed % 10, np.random.default_rng(seed)
        distances = cdist(flags, flags, "jaccard")
        orders = (rng.permutation(len(flags)) for _ in range(40))
        expected = library(distances, size)
        if all(same(library(distances[np.ix_(o, o)], size), expected[o]) for o in orders):
            compared += 1
            assert same(ours(flags, size), expected), seed
    assert compared >= 40


@given(seeds)
def test_silhouette_matches_scikit_learn(seed):
    flags = noisy_flags(seed)
    patterns, index = distinct_rows(flags)
    labels = np.random.default_rng(seed).permutation(len(patterns)) % 4
    expected = silhouette_score(cdist(flags, flags, "jaccard"), labels[index], metric="precomputed")
    found = silhouette(jaccard_distances(patterns), labels, np.bincount(index))
    assert found == pytest.approx(expected, abs=1e-5)


@given(seeds, st.integers(1, 70))
def test_distinct_rows_match_numpy(seed, columns):
    flags = noisy_flags(seed, 50, columns)
    expected = np.unique(flags, axis=0, return_inverse=True)
    for got, wanted in zip(distinct_rows(flags), expected, strict=True):
        np.testing.assert_array_equal(got, wanted)


@given(seeds)
def test_row_order_does_not_matter(seed):
    flags, order = noisy_flags(seed), np.random.default_rng(seed).permutation(120)
    np.testing.assert_array_equal(cluster(flags[order]).labels, cluster(flags).labels[order])


def test_the_released_score_is_euclidean_with_noise_as_a_cluster():
    flags = noisy_flags(3)
    found = cluster(flags, Search(min_share=0.1, max_noise=1, score="euclidean"))
    assert found.silhouette == pytest.approx(
        silhouette_score(1.0 * flags[:, found.kept], found.labels)
    )


def test_the_choice_prefers_little_noise_then_score_then_descriptors_then_size():
    def point(size, descriptors, noise, score):
        return GridPoint(size, 0.1, descriptors, Quality(2, noise, score, score))

    ranked = [
        point(9, 4, 0.05, 0.6),
        point(5, 4, 0, 0.6),
        point(20, 3, 0, 0.6),
        point(5, 9, 0, 0.5),
    ]
    ranked += [point(5, 9, 0.06, 0.7), point(5, 9, 0.1, 0.9), GridPoint(5, 0.1, 9, Quality())]
    for start, best in enumerate(ranked):
        assert choose(ranked[start:][::-1], 0.05) == best


@pytest.mark.parametrize("table", [[[1, 0]], np.zeros((30, 4)), np.eye(4), np.full((30, 2), 0.5)])
def test_what_does_not_split_is_one_cluster(table):
    found = cluster(table)
    assert (set(found.labels), found.silhouette, found.noise_share) == ({0}, None, 0)


def test_real_values_in_any_order_and_beyond_the_sample(rng, monkeypatch):
    monkeypatch.setattr(clustering, "REAL_SAMPLE", 150)
    truth = np.repeat([0, 1, 2], [200, 120, 80])
    values = 1e6 + 9 * np.eye(5)[truth] + rng.normal(size=(400, 5))
    order = rng.permutation(400)
    np.testing.assert_array_equal(cluster(values).labels, truth)
    np.testing.assert_array_equal(cluster(values[order]).labels, truth[order])


def test_bad_tables_are_refused(rng):
    for table in (np.zeros((0, 3)), [[np.nan, 1]], rng.random((12_000, 40)) < 0.5):
        with pytest.raises(UserError):
            cluster(table)


def test_names_are_as_in_the_paper_and_unique():
    flags = pd.DataFrame(
        [[1, 1, 1], [1, 1, 1], [0, 0, 0], [0, 1, 0]], columns=["blue", "dark", "red"]
    )
    names = name_clusters(flags.astype(bool), np.array([0, 1, 2, -1]))
    assert names.tolist() == ["DaRB", "DaRB#2", "mixed", "other"]


def test_only_points_that_were_passed_over_outscore_the_choice():
    flags = np.random.default_rng(0).random((300, 7)) < [0.5, 0.5, 0.4, 0.15, 0.1, 0.1, 0.05]
    found = cluster(flags)
    better = [p for p in found.grid if (p.quality.score or 0) > found.best.quality.score + 1e-6]
    assert better and all(map(found.passed_over, better))
    assert not found.passed_over(found.best)


def test_many_distinct_rows_need_only_one_matrix_of_distances(rng):
    flags = rng.random((1500, 24)) < np.linspace(0.05, 0.5, 24)
    tracemalloc.start()
    cluster(flags, Search(sizes=2, variances=2))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 4 * 1500**2
