"""Evaluation of the objective of `minimize` on a batch of points: serial, vectorized or parallel."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

MapFunction = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


class BatchEvaluator:
    """Calls `func`; the arguments are those of `minimize`. As a context manager, it reuses one pool of processes.

    Attributes:
        worker_count: The number of joblib workers.
        is_vectorized: `vectorized`, unless `workers` overrides it.

    Raises:
        ValueError: If `workers` is invalid, or is passed with `n_jobs`.
    """

    def __init__(
        self, func: Callable[..., Any], args: Any, *, vectorized: bool, n_jobs: int, workers: int | MapFunction | None
    ) -> None:
        if workers is not None:
            if n_jobs != 1:
                raise ValueError(f"Pass either workers or n_jobs, not both; n_jobs is {n_jobs!r}.")
            if isinstance(workers, Integral) and (int(workers) >= 1 or workers == -1):
                n_jobs = int(workers)
            elif not callable(workers):
                raise ValueError(f"workers must be a positive integer, -1 or a map-like callable, not {workers!r}.")
            if vectorized and workers != 1:
                warnings.warn("workers overrides vectorized: func receives one point per call.", stacklevel=3)
                vectorized = False
        args = tuple(args) if isinstance(args, tuple | list) else (args,)
        self._objective = partial(_call_objective, func, args) if args else func  # A closure would not pickle.
        self.worker_count, self.is_vectorized = effective_n_jobs(n_jobs), vectorized
        self._parallel = Parallel(n_jobs=self.worker_count)
        self._map: Callable[..., Iterable[Any]] = map if self.worker_count == 1 else self._map_in_parallel
        if callable(workers):
            self._map = workers

    def __enter__(self) -> BatchEvaluator:
        self._parallel.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._parallel.__exit__(*exception)

    def evaluate_points(self, points: np.ndarray) -> np.ndarray:
        """Return the value of each row of `points`.

        Raises:
            ValueError: If `func` does not return one number per point.
        """
        inputs: Any = points.copy()  # `func` may modify its argument.
        if self.is_vectorized:
            inputs = [part.T for part in np.array_split(inputs, min(self.worker_count, len(points)))]
        outputs = list(self._map(self._objective, inputs))
        if any(output is None for output in outputs):
            raise ValueError("The function returned None; it must return a number.")
        try:
            return np.array(np.hstack(outputs) if self.is_vectorized else outputs, dtype=float).reshape(len(points))
        except (TypeError, ValueError) as error:
            unit = "column of its (dimensions, points) argument" if self.is_vectorized else "point"
            raise ValueError(f"The function must return one number for each {unit}.") from error

    def _map_in_parallel(self, function: Callable[[Any], Any], inputs: Iterable[Any]) -> Iterable[Any]:
        return self._parallel(delayed(function)(x) for x in inputs)


def _call_objective(func: Callable[..., Any], args: tuple[Any, ...], x: np.ndarray) -> Any:
    return func(x, *args)
