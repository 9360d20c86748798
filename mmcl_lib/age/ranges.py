"""90% ranges that hold at every true age, by conformal prediction within age bands."""

import math

import numpy as np

COVERAGE = 0.9
CHILD_COVERAGE = 0.95  # a margin: a range of a few years is the first to fail on another collection
BANDS = {"0–12": 0, "13–29": 13, "30–59": 30, "60+": 60}  # each band's first year
# The parts of the bands. Infants and people in their twenties are many and easy, so one reach for a whole
# band would fail the schoolchildren and teenagers in it.
EDGES = np.array([0, 7, 13, 20, 30, 60, 120.0])
ENOUGH = 20  # faces that a band or a part needs for a reach of its own
TO_OVERRULE = 30  # and that one source needs there to widen it for all: of fewer, two outliers would decide


def band_of(ages: np.ndarray) -> np.ndarray:
    return np.digitize(ages, list(BANDS.values())) - 1


def part_of(ages: np.ndarray) -> np.ndarray:
    return np.digitize(ages, EDGES[1:-1])


def calibrate(
    true: np.ndarray,
    predicted: np.ndarray,
    spread: np.ndarray,
    otherwise: np.ndarray | None = None,
    enough: int = ENOUGH,
) -> np.ndarray:
    """For each part of the true ages, the reach: the error, in spreads, that 90% of its faces stay within.

    A part with too few faces takes the reach of its band, or else from `otherwise`, or else of all faces.
    """
    scores, starts = np.abs(true - predicted) / spread, EDGES[:-1]
    reach = np.full(len(starts), _conformal_quantile(scores)) if otherwise is None else otherwise.copy()
    for group_of in (band_of, part_of):
        for group in np.flatnonzero(np.bincount(group_of(true)) >= enough):
            reach[group_of(starts) == group] = _conformal_quantile(scores[group_of(true) == group])
    return reach


def calibrate_each(
    true: np.ndarray, predicted: np.ndarray, spread: np.ndarray, sources: np.ndarray
) -> np.ndarray:
    """The reach that serves every source of faces. Pooled, an easy one would narrow a hard one's ranges."""
    pooled, each = calibrate(true, predicted, spread), sources == np.unique(sources)[:, None]
    reach = np.max(
        [calibrate(true[rows], predicted[rows], spread[rows], pooled, TO_OVERRULE) for rows in each], axis=0
    )
    reach = _tightened(reach, true, predicted, spread, each)
    # Of all sources, as one has too few for so rare an error. Infants are many and easy, and would hide it.
    children = (true >= 3) & (true < 13)
    if children.sum() >= 2 * TO_OVERRULE:
        scores = np.abs(true - predicted) / spread
        reach[:2] = reach[:2].clip(min=_conformal_quantile(scores[children], CHILD_COVERAGE))
    return reach


def _tightened(
    reach: np.ndarray, true: np.ndarray, predicted: np.ndarray, spread: np.ndarray, each: np.ndarray
) -> np.ndarray:
    """A range has no gaps, so a part's wide neighbours cover some of its faces, and it can do with less."""
    reach = reach.copy()
    for part in np.argsort(-reach):
        low, high = age_range(predicted, spread, reach * (np.arange(len(reach)) != part))
        scores = np.abs(true - predicted) / spread * ((true < low) | (high < true))
        judges = [rows for rows in each & (part_of(true) == part) if rows.sum() >= TO_OVERRULE]
        needed = max((_conformal_quantile(scores[rows]) for rows in judges), default=reach[part])
        reach[part] = max(needed, min(reach[part], 1))  # with none, a range could end at its own estimate
    return reach


def age_range(predicted: np.ndarray, spread: np.ndarray, reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The youngest and the oldest age that lies within its own part's reach of the prediction."""
    low = np.maximum(predicted[:, None] - spread[:, None] * reach, EDGES[:-1])  # (faces, parts)
    high = np.minimum(predicted[:, None] + spread[:, None] * reach, EDGES[1:])
    low, high = np.where(low <= high, [low, high], predicted[:, None])
    return low.min(axis=1), high.max(axis=1)


def _conformal_quantile(scores: np.ndarray, share: float = COVERAGE) -> float:
    rank = math.ceil(share * (len(scores) + 1))
    return np.sort(scores)[min(rank, len(scores)) - 1]
