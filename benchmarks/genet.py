"""Time and memory of GENet on 10,194 PIE faces, beside the same stack in dense NumPy.

Run it on an idle machine, on one thread: OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 python benchmarks/genet.py
"""

import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg
from sklearn.svm import LinearSVC

from benchmarks.timing import take_turns, timer
from mmcl_lib import GENet
from mmcl_lib.datasets.identities import load_identities
from mmcl_lib.experiments.genet import random_split
from mmcl_lib.genet.solver import LEAST_SCATTER

DIMS, K1, K2, RIDGE = (100, 70, 60, 40), 2, 440, 0.05
ROUNDS = 2


def dense_pca(X: np.ndarray, y: np.ndarray, dims: int) -> np.ndarray:
    return linalg.eigh(X.T @ X, subset_by_index=(X.shape[1] - dims, X.shape[1] - 1))[1]


def dense_mfa(X: np.ndarray, y: np.ndarray, dims: int) -> np.ndarray:
    """MFA with N × N distances and graphs, and no full sort."""
    lengths = (X**2).sum(axis=1)
    distances = lengths[:, None] + lengths - 2 * X @ X.T
    np.fill_diagonal(distances, np.inf)
    near, marginal = np.zeros((2, len(X), len(X)))
    for label in np.unique(y):
        members, others = np.flatnonzero(y == label), np.flatnonzero(y != label)
        nearest = np.argpartition(distances[np.ix_(members, members)], K1)[:, :K1]
        near[members[:, None], members[nearest]] = 1
        pairs = np.argpartition(distances[np.ix_(members, others)], K2, axis=None)[:K2]
        marginal[members[pairs // len(others)], others[pairs % len(others)]] = 1
    for graph in (near, marginal):
        graph[graph.T > 0] = 1

    def scatter(weights: np.ndarray) -> np.ndarray:
        return X.T @ (weights.sum(axis=1)[:, None] * X - weights @ X)

    within = scatter(near)
    trace = max(np.trace(within), LEAST_SCATTER * near.sum() * lengths.mean())
    within += RIDGE * trace / len(within) * np.eye(len(within))
    return linalg.eigh(scatter(marginal), within)[1][:, -dims:]


class DenseStack:
    def fit(self, X: np.ndarray, y: np.ndarray) -> "DenseStack":
        self.mean = X.mean(axis=0)
        Z, maps = X - self.mean, []
        for layer, dims in zip((dense_pca, dense_mfa) * 2, DIMS, strict=True):
            maps.append(layer(Z, y, dims))
            Z = Z @ maps[-1]
        length = np.sqrt((Z**2).sum(axis=1).mean())
        self.map = np.linalg.multi_dot(maps) / length
        self.svm = LinearSVC(dual=True, random_state=0).fit(Z / length, y)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.svm.predict((X - self.mean) @ self.map)


def stack() -> GENet:
    return GENet("PCA+MFA+PCA+MFA", DIMS, K1, K2, RIDGE)


def made_up_people(faces: int) -> tuple[np.ndarray, np.ndarray]:
    """32 × 32 rows of as many people as PIE has, under changing light. For timing only."""
    rng, people = np.random.default_rng(0), np.arange(faces) % 68
    causes = rng.standard_normal((68, 120))[people] / 2 + rng.standard_normal((faces, 120))
    return (0.5 + causes @ rng.standard_normal((120, 1024)) / 60 + rng.normal(0, 0.02, (faces, 1024))), people


def main() -> None:
    pie = load_identities("pie")
    train, test = random_split(pie.people, 20, all_but=True, seed=[0, 0])
    X, y = pie.X[train] / 255, pie.people[train]
    models: dict[str, Callable[[], Any]] = {
        "dense NumPy": DenseStack,
        "PCA+MFA+PCA+MFA": stack,
        "automatic": lambda: GENet(image_shape=pie.image_shape),
    }
    times = take_turns([timer(make().fit, X, y) for make in models.values()], ROUNDS)
    seconds = dict(zip(models, times.min(axis=1), strict=True))

    print(f"{len(X):,} faces; best time of {ROUNDS}; peak of NumPy's memory beyond the data")
    predicted = {}
    for name, make in models.items():
        tracemalloc.start()
        model = make().fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        predicted[name] = model.predict(pie.X[test] / 255)
        print(
            f"{name:16} {seconds[name]:5.1f} s  {seconds['dense NumPy'] / seconds[name]:4.1f}x dense's speed"
            f"  {peak / 1e9:.2f} GB  {np.mean(predicted[name] == pie.people[test]):.1%} right"
            f"  {np.mean(predicted[name] == predicted['dense NumPy']):.1%} the same as dense"
        )


if __name__ == "__main__":
    main()
