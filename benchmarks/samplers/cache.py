"""Finished runs, one CSV file per sampler. A curve is stored as its changes: `trial:value trial:value ...`."""

from __future__ import annotations

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np

RESULTS_DIRECTORY = Path(__file__).parent / "results"


def append_curve(sampler: str, scenario: str, task: str, seed: int, curve: np.ndarray) -> None:
    changes = np.flatnonzero(curve != np.r_[np.inf, curve[:-1]])
    with (RESULTS_DIRECTORY / f"{sampler}.csv").open("a", newline="") as file:
        row = scenario, task, seed, len(curve), " ".join(f"{i}:{curve[i]:.6g}" for i in changes)
        csv.writer(file, lineterminator="\n").writerow(row)


def delete_curves(sampler: str, scenario: str) -> None:
    path = RESULTS_DIRECTORY / f"{sampler}.csv"
    if path.exists():
        path.write_text("".join(row for row in path.read_text().splitlines(True) if not row.startswith(f"{scenario},")))


def load_curves(sampler: str, scenario: str) -> dict[str, dict[int, np.ndarray]]:
    """Curves by task and seed."""
    curves: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
    path = RESULTS_DIRECTORY / f"{sampler}.csv"
    for name, task, seed, length, changes in csv.reader(path.read_text().splitlines() if path.exists() else []):
        if name == scenario:
            curve = curves[task][int(seed)] = np.full(int(length), np.inf)
            for change in changes.split():
                start, value = change.split(":")
                curve[int(start) :] = float(value)
    return curves
