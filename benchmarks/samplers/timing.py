"""CPU time of a suggestion, and of `minimize`, with baselines: `python -m benchmarks.samplers.timing`."""

from __future__ import annotations

import time
from collections.abc import Callable

import cmaes
import numpy as np
import optuna
from scipy.optimize import differential_evolution
from threadpoolctl import threadpool_limits

from aoa import minimize

from .factory import LABELS, open_sampler
from .tasks import get_task

HISTORY_SIZES = (100, 1000)
TIMED_TRIAL_COUNT = 50


def measure_suggestion_ms(sampler_name: str, history_size: int) -> float:
    """Return the mean time of `study.ask` around `history_size` trials, with refits. Earlier trials are random."""
    task, rng = get_task("bbob/f8-6d"), np.random.default_rng(0)
    with open_sampler(sampler_name, 0, 2 * history_size, task.space) as sampler:
        study = optuna.create_study(sampler=sampler)
        for row in rng.uniform(-5, 5, (history_size - TIMED_TRIAL_COUNT // 2 - 1, len(task.space))).tolist():
            params = dict(zip(task.space, row, strict=True))
            study.add_trial(optuna.trial.create_trial(params=params, distributions=task.space, value=task.loss(params)))
        seconds = []
        for _ in range(1 + TIMED_TRIAL_COUNT):
            start = time.process_time()
            trial = study.ask(task.space)
            seconds.append(time.process_time() - start)
            study.tell(trial, task.loss(trial.params))
    return 1000 * float(np.mean(seconds[1:]))


def create_optimizers(dimensions: int, evaluations: int) -> dict[str, Callable[[int], float]]:
    shift, bounds = np.random.default_rng(0).uniform(-60, 60, dimensions), [(-100, 100)] * dimensions

    def evaluate_sphere(x: np.ndarray) -> np.ndarray:
        return ((x.T - shift) ** 2).sum(axis=-1)

    def run_differential_evolution(seed: int, **options: object) -> float:
        initial_population = np.random.default_rng(seed).uniform(-100, 100, (30, dimensions))
        limits = {"maxiter": evaluations // 30 - 1, "tol": 0, "polish": False}
        return differential_evolution(
            evaluate_sphere, bounds, init=initial_population, seed=seed, **limits, **options
        ).fun

    def run_cmaes(seed: int) -> float:
        optimizer, best = cmaes.CMA(np.zeros(dimensions), 40, bounds=np.array(bounds), seed=seed), np.inf
        for _ in range(evaluations // optimizer.population_size):
            solutions = [(x := optimizer.ask(), evaluate_sphere(x)) for _ in range(optimizer.population_size)]
            optimizer.tell(solutions)
            best = min(best, *(value for _, value in solutions))
        return best

    return {
        "`minimize`": lambda seed: minimize(evaluate_sphere, bounds, max_evaluations=evaluations, seed=seed).fun,
        "`minimize`, vectorized": lambda seed: (
            minimize(evaluate_sphere, bounds, max_evaluations=evaluations, seed=seed, vectorized=True).fun
        ),
        "`differential_evolution`": run_differential_evolution,
        "`differential_evolution`, vectorized": lambda seed: run_differential_evolution(
            seed, vectorized=True, updating="deferred"
        ),
        "`cmaes.CMA`": run_cmaes,
    }


def main() -> None:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    print("ms per suggestion at", HISTORY_SIZES, "trials")
    for name in ("guided", "published", "tpe", "gp"):
        history_sizes = HISTORY_SIZES[:1] if name == "gp" else HISTORY_SIZES
        print(
            f"| {LABELS[name]} |",
            " | ".join(f"{measure_suggestion_ms(name, size):.1f}" for size in history_sizes),
            "|",
            flush=True,
        )
    for dimensions, evaluations in [(10, 5000), (100, 15_000)]:
        print(f"Shifted sphere, {dimensions}-D, {evaluations} evaluations: median ms and value of 3 seeds")
        for label, optimize in create_optimizers(dimensions, evaluations).items():
            runs = []
            for seed in range(3):
                start, value = time.process_time(), optimize(seed)
                runs.append((1000 * (time.process_time() - start), value))
            print("| {} | {:.0f} | {:.2g} |".format(label, *np.median(runs, axis=0)), flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
