"""Tables of learning curves, and the rules that every method follows on them."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

PRIOR_QUANTILES = {"good": 0.95, "mediocre": 0.5}
FLOOR_QUANTILE = 0.01


class Checkpoint(NamedTuple):
    """The configuration in `row` after `step` steps."""

    row: int
    step: int


@dataclass(frozen=True)
class Table:
    """Configurations in the unit cube, and their scores by step. Higher scores are better."""

    name: str
    points: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    @property
    def max_step(self) -> int:
        return self.validation.shape[1] - 1

    def get_prior_row(self, prior: str, seed: int) -> int:
        """Return the row at the quantile of the final validation score that `prior` names, moved by `seed` ranks."""
        order = np.argsort(self.validation[:, -1], kind="stable")
        return int(order[int(PRIOR_QUANTILES[prior] * len(order)) + seed])

    def find_nearest_row(self, point: np.ndarray, used_rows: list[int]) -> int:
        """Return the nearest row outside `used_rows`, so that no method pays twice for one curve."""
        distances = np.square(self.points - point).sum(axis=1)
        distances[used_rows] = np.inf
        return int(distances.argmin())

    def compute_regrets(self, checkpoint: Checkpoint) -> tuple[float, float]:
        """Return the validation and test regret: 0 at the best score, 1 at the median final score."""
        validation, test = (
            float((scores[:, 1:].max() - scores[checkpoint]) / (scores[:, 1:].max() - np.median(scores[:, -1])))
            for scores in (self.validation, self.test)
        )
        return validation, test


def load_table(path: Path) -> Table:
    """Load the `.npz` file at `path`. Scores of diverged runs are raised to a low quantile of the finite ones."""
    with np.load(path) as arrays:
        values = np.concatenate([arrays["bounds"].T, arrays["configs"]]).astype(float)
        np.log(values, where=arrays["is_log"], out=values)
        sign = 1.0 if arrays["direction"] == "maximize" else -1.0
        curves = [sign * arrays[key].astype(float) for key in ("curves", "test_curves")]
    for scores in curves:
        is_finite = np.isfinite(scores)
        floor = np.quantile(scores[is_finite], FLOOR_QUANTILE)
        scores[~is_finite | (scores < floor)] = floor
    return Table(path.stem, ((values[2:] - values[0]) / (values[1] - values[0])).clip(0, 1), *curves)


def list_tables(directory: Path, split: str) -> list[Path]:
    """List every other table by name: the first, third, ... are the `development` split, the rest `report`."""
    return sorted(directory.glob("*.npz"))[("development", "report").index(split) :: 2]
