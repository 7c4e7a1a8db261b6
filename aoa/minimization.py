"""`minimize`: the evaluation loop around `ArchimedesOptimizer`, with the conventions of SciPy."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import Bounds, OptimizeResult

from aoa.constraints import Constraint, parse_constraints
from aoa.evaluation import BatchEvaluator, MapFunction
from aoa.feasible_region import FeasibleRegion
from aoa.optimizer import ArchimedesOptimizer
from aoa.population import Settings
from aoa.validation import Variant, convert_rng_to_seed, parse_bounds, resolve_seed


def minimize(
    func: Callable[..., Any],
    bounds: ArrayLike | Bounds,
    args: Sequence[Any] = (),
    *,
    max_evaluations: int | None = None,
    variant: Variant = "published",
    population_size: int | None = None,
    seed: int | None = None,
    rng: int | np.random.Generator | None = None,
    settings: Settings | None = None,
    x0: ArrayLike | None = None,
    integrality: ArrayLike | None = None,
    constraints: Constraint | Sequence[Constraint] = (),
    vectorized: bool = False,
    n_jobs: int = 1,
    workers: int | MapFunction | None = None,
    callback: Callable[[OptimizeResult], object] | None = None,
) -> OptimizeResult:
    """Minimize a function within box bounds. Arguments that SciPy's `differential_evolution` has mean the same.

    Args:
        func: The objective, called as `func(x, *args)`. NaN and infinity rank last.
        bounds: One (low, high) pair for each coordinate, or SciPy's `Bounds`.
        args: A tuple or list of additional positional arguments of `func`.
        max_evaluations: The exact number of evaluations: by default 5,000, or 100 if guided.
        variant: "published" for cheap functions, "guided" for expensive ones.
        population_size: The number of objects, or the size of the initial design if guided.
        seed: The random seed. If None, one is drawn.
        rng: An alternative to `seed`: an integer, or a NumPy `Generator`, which is advanced.
        settings: The constants of the published variant.
        x0: A point to evaluate first, after it is rounded for `integrality` and repaired for `constraints`.
        integrality: One boolean for each coordinate, or one for all: whether it takes only integer values.
        constraints: A `LinearConstraint`, `NonlinearConstraint` or `Bounds`, or a list of them. `func` is evaluated
            at feasible points only. Constraint functions are called far more often, in this process.
        vectorized: `func` takes shape (dimensions, S) and returns shape (S,). Constraint functions take the same
            argument and return shape (components, S).
        n_jobs: The number of joblib workers; -1 for one per core. It is also the guided variant's batch size.
        workers: An alternative to `n_jobs` with batches of `population_size` points, so that the result does not
            depend on its value: a process count, -1, or a callable that is used as `workers(function, points)`.
            Any value but 1 overrides `vectorized`.
        callback: Receives the intermediate result after each iteration. To stop, it returns True or raises
            StopIteration.

    Returns:
        SciPy's `OptimizeResult`, with `x`, `fun`, `nfev`, `nit`, `success`, `message`, and `history`, the best value
        after each evaluation. With `constraints` it also has `constr`, `constr_violation` and `maxcv`. If no feasible
        point is found, `success` is False and `x` is the point with the least violation.

    Raises:
        ValueError: If an argument is invalid, or `func` does not return one number per point.
    """
    if seed is not None and rng is not None:
        raise ValueError(f"Pass either seed or rng, not both; seed is {seed!r}.")
    seed = resolve_seed(seed) if rng is None else convert_rng_to_seed(rng)
    evaluator = BatchEvaluator(func, args, vectorized=vectorized, n_jobs=n_jobs, workers=workers)
    bounds = list(bounds) if isinstance(bounds, Iterator) else bounds  # They are parsed more than once.
    first_point, region = None if x0 is None else _parse_x0(x0, bounds, integrality), None
    if constraints:
        cube = parse_bounds(bounds, integrality)
        constraints = parse_constraints(constraints, cube.dimension_count)
        region = FeasibleRegion(constraints, cube, seed, vectorized=evaluator.is_vectorized)
    optimizer = ArchimedesOptimizer(
        bounds,
        max_evaluations=max_evaluations,
        variant=variant,
        population_size=population_size,
        seed=seed,
        settings=settings,
        integrality=integrality,
        repair=region.repair_points if region else None,
    )
    batch_size = evaluator.worker_count if variant == "guided" and workers is None else optimizer.population_size
    history, iteration_count, is_stopped = np.empty(optimizer.max_evaluations), 0, False

    def create_result(**fields: Any) -> OptimizeResult:
        x = default_x if optimizer.best_x is None else optimizer.best_x
        return OptimizeResult(
            x=x.copy(),
            fun=optimizer.best_value,
            nfev=optimizer.evaluations,
            nit=iteration_count,
            history=history[: optimizer.evaluations],
            **fields,
            **(region.system.create_result_fields(x) if region else {}),
        )

    if region:
        default_x = region.search_feasible_points(first_point)
        if region.is_empty:
            return create_result(success=False, message="Found no point that satisfies the constraints.")
        if first_point is not None:
            (first_point,) = region.repair_points(first_point[None])
    with evaluator:
        while not (optimizer.should_stop() or is_stopped):
            evaluation_count = optimizer.evaluations
            points = optimizer.ask(min(batch_size, optimizer.max_evaluations - evaluation_count))
            if evaluation_count == 0:
                default_x = points[0] = points[0] if first_point is None else first_point
            values = evaluator.evaluate_points(points)
            history[evaluation_count : evaluation_count + len(values)] = np.minimum.accumulate(
                np.fmin(values, optimizer.best_value)
            )
            optimizer.tell(zip(points, values, strict=True))
            iteration_count += 1
            try:
                is_stopped = bool(callback and callback(create_result()))
            except StopIteration:
                is_stopped = True
    if optimizer.best_x is None:
        return create_result(success=False, message="The function returned only NaN or infinity.")
    return create_result(
        success=not is_stopped, message="Stopped by the callback." if is_stopped else "Used all evaluations."
    )


def _parse_x0(x0: ArrayLike, bounds: ArrayLike | Bounds, integrality: ArrayLike | None) -> np.ndarray:
    point, axes = np.asarray(x0, dtype=float), parse_bounds(bounds).axes
    if point.shape != (len(axes),) or not all(axis.low <= x <= axis.high for x, axis in zip(point, axes, strict=True)):
        raise ValueError(f"x0 must be {len(axes)} numbers within the bounds, not {x0!r}.")
    cube = parse_bounds(bounds, integrality)
    return np.where(cube.is_discrete, cube.from_unit(cube.to_unit(point)), point)
