"""The one solver: ridge regression (Eq. 20) from a Gram matrix, for every width at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import get_lapack_funcs, solve_triangular
from scipy.linalg.blas import dsyrk

from mmcl_lib.elm.network import row_blocks

ROUGH_FROM = 2000  # columns; a smaller system takes no time in double precision
LEAST_PIVOT = 1e-3  # as a share of its diagonal entry; cancellation beyond this needs double precision


@dataclass(frozen=True, eq=False)
class Moments:
    """All that ridge regression needs of a design Z, whose first column is ones, and of targets T.

    The moments of disjoint sets of rows add up, so a row is multiplied out once however many fits use it.
    """

    gram: np.ndarray  # the lower triangle of ZᵀZ, column-major as LAPACK wants it
    cross: np.ndarray  # ZᵀT

    @classmethod
    def of(
        cls, design: Callable[[np.ndarray], np.ndarray], X: np.ndarray, targets: np.ndarray, rows: np.ndarray
    ) -> "Moments":
        """The moments of `design(X[rows])` and `targets[rows]`, a block of rows at a time."""
        size = design(X[:0]).shape[1]
        gram, cross = np.zeros((size, size), order="F"), np.zeros((size, targets.shape[1]))
        for block in filter(len, row_blocks(rows)):
            Z = design(X[block])
            cross += Z.T @ targets[block]  # NumPy's work first, then SciPy's: see BLOCK_ROWS
            gram = dsyrk(1.0, Z.T, beta=1.0, c=gram, lower=True, overwrite_c=True)
            del Z  # so that the next block can have its memory
        return cls(gram, cross)

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(self.gram + other.gram, self.cross + other.cross)

    def solve(
        self, lam: float, columns: Sequence[int], towards: np.ndarray | None = None, rough: bool = False
    ) -> np.ndarray:
        """For each count in `columns`, the β on those leading columns that minimises λ‖Zβ − T‖² + ‖β‖².

        The result is (max(columns), len(columns), targets), padded with zeros. The bias is not penalised.
        Given `towards`, of the result's shape, the penalty is ‖β − towards‖² and includes the bias,
        so that a fit on no rows at all is `towards` itself. `rough` halves the time by single precision,
        where that keeps enough digits.
        """
        size = max(columns)
        penalties = np.full(size, 1 / lam)
        penalties[0] *= towards is not None
        factor = self._factor(penalties, np.float32, LEAST_PIVOT) if rough else None
        if factor is None and (factor := self._factor(penalties, self.gram.dtype.type, 0)) is None:
            raise ValueError(f"λ = {lam:g} is too weak a penalty for these data. Lower `lambdas`.")

        # A leading block of the factor is the factor of the Gram matrix's leading block. So cutting the
        # forward substitution short, and substituting back, solves the narrower problem.
        right = np.repeat(self.cross[:size, None].astype(factor.dtype), len(columns), axis=1)
        if towards is not None:
            right += towards / lam
        halfway = solve_triangular(factor, right.reshape(size, -1), lower=True, check_finite=False)
        halfway *= np.repeat(np.arange(size)[:, None] < np.array(columns), right.shape[2], axis=1)
        solution = solve_triangular(factor, halfway, lower=True, trans="T", check_finite=False)
        return solution.reshape(right.shape)

    def solve_roughly(self, lambdas: Sequence[float], columns: Sequence[int]) -> Iterator[np.ndarray]:
        """`solve` for rising λs, to compare them. Once one needs double precision, the rest do."""
        rough = max(columns) > ROUGH_FROM
        for lam in lambdas:
            solution = self.solve(lam, columns, rough=rough)
            rough = solution.dtype == np.float32
            yield solution

    def _factor(self, penalties: np.ndarray, dtype: type, least_pivot: float) -> np.ndarray | None:
        """The lower Cholesky factor of the Gram matrix's leading block plus `penalties` on its diagonal."""
        size = len(penalties)
        system: np.ndarray = self.gram[:size, :size].astype(dtype, order="F")
        np.fill_diagonal(system, diagonal := self.gram.diagonal()[:size] + penalties)
        cholesky = get_lapack_funcs("potrf", [system])
        factor, failed = cholesky(system, lower=True, clean=False, overwrite_a=True)
        return None if failed or (factor.diagonal() ** 2 < least_pivot * diagonal).any() else factor
