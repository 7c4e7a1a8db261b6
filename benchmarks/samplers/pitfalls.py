"""Final losses in situations that mislead a surrogate: `python -m benchmarks.samplers.pitfalls`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import optuna

from .factory import open_sampler

SEED_COUNT = 15

Phases = list[tuple[Callable[[optuna.Trial], float], int]]  # Objectives and their trial counts.


def evaluate_sphere(trial: optuna.Trial, center: float = 1.3) -> float:
    return sum((trial.suggest_float(f"x{i}", -5, 5) - center) ** 2 for i in range(4))


PITFALLS: dict[str, Phases] = {
    "No log=True": [(lambda trial: (math.log10(trial.suggest_float("lr", 1e-6, 1)) + 3) ** 2, 50)],
    "Moved optimum": [(evaluate_sphere, 40), (partial(evaluate_sphere, center=2.3), 25)],
    "Added parameter": [
        (evaluate_sphere, 40),
        (lambda trial: evaluate_sphere(trial) + (trial.suggest_float("y", -5, 5) - 3) ** 2, 25),
    ],
    "Huge values": [(lambda trial: 1e250 * evaluate_sphere(trial), 30)],
}


def run_phases(sampler_name: str, phases: Phases, seed: int) -> float:
    """Return the least loss of the last phase."""
    with open_sampler(sampler_name, seed, 100, {}) as sampler:
        study = optuna.create_study(sampler=sampler)
        for objective, trial_count in phases:
            study.optimize(objective, trial_count)
    return min(trial.value for trial in study.trials[-phases[-1][1] :])


def main() -> None:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    print("| Situation | Guided | TPE |")
    for title, phases in PITFALLS.items():
        losses = [[run_phases(name, phases, seed) for seed in range(SEED_COUNT)] for name in ("guided", "tpe")]
        print("| {} | {:.2g} | {:.2g} |".format(title, *np.median(losses, axis=1)), flush=True)


if __name__ == "__main__":
    main()
