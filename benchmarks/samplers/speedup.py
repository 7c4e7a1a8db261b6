"""The ratio of the trial counts that two samplers need to reach the same loss."""

from __future__ import annotations

import numpy as np

MIN_TRIAL_COUNT = 10


def compute_task_speedup(curves: np.ndarray, baseline: np.ndarray) -> float:
    """Both arrays are (seeds, trials). The target is the worse of the two median curves' final values."""
    medians = np.median(curves, axis=0), np.median(baseline, axis=0)
    target = max(median[-1] for median in medians)
    trial_count, baseline_trial_count = (
        max(MIN_TRIAL_COUNT, int(np.argmax(median <= target)) + 1) for median in medians
    )
    return baseline_trial_count / trial_count


def compute_speedup(pairs: list[tuple[np.ndarray, np.ndarray]]) -> float:
    """The geometric mean over tasks."""
    return float(np.exp(np.mean([np.log(compute_task_speedup(*pair)) for pair in pairs])))


def bootstrap_interval(pairs: list[tuple[np.ndarray, np.ndarray]], resample_count: int = 300) -> np.ndarray:
    """A 90% bootstrap interval of `compute_speedup`, resampling the seeds of each task."""
    rng = np.random.default_rng(0)
    draws = [
        compute_speedup([(rng.choice(a, len(a)), rng.choice(b, len(b))) for a, b in pairs])
        for _ in range(resample_count)
    ]
    return np.quantile(draws, [0.05, 0.95])
