"""Candidates from the Archimedes equations, with crossover and mutation."""

from __future__ import annotations

import math

import numpy as np

from aoa.population import Population, Settings, advance_population

CANDIDATE_COUNT = 160
COLLISION_FRACTION = 0.25
COLLISION_END_PROGRESS = 1 + math.log(0.5)  # The t / T at which the transfer operator reaches 0.5.
MUTATIONS_PER_CANDIDATE = 0.7
MAX_BOUND_DISTANCE = 0.02
TRUST_REGION_RADIUS = 0.15
MIN_RADIUS_FRACTION = 0.4

_SETTINGS = Settings.paper()


def generate_candidates(parents: np.ndarray, best_count: int, rng: np.random.Generator) -> np.ndarray:
    """Apply `CANDIDATE_COUNT` Archimedes moves, each to a random parent and at its own random t / T.

    Args:
        parents: The positions of the objects, best first.
        best_count: The number of leading rows of `parents` from which each move draws its best object.
        rng: The source of all random numbers.
    """
    population = Population.from_positions(parents[rng.integers(len(parents), size=CANDIDATE_COUNT)], rng)
    best = Population.from_positions(parents[:best_count], rng)
    best = best.select_rows(rng.integers(best_count, size=CANDIDATE_COUNT))
    progress = np.interp(rng.random((CANDIDATE_COUNT, 1)), [0, COLLISION_FRACTION, 1], [0, COLLISION_END_PROGRESS, 1])
    moved = advance_population(population, best, progress, rng, _SETTINGS).position
    return apply_crossover_and_mutation(moved, best.position, rng)


def apply_crossover_and_mutation(candidates: np.ndarray, best: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Copy random coordinates of `best` into `candidates`, then resample a few uniformly.

    Moves alone barely change a coordinate that is equal in all objects.
    """
    row_count, dimension_count = shape = candidates.shape
    candidates = np.where(rng.random(shape) < rng.random((row_count, 1)), best, candidates)
    is_mutated = rng.random(shape) < MUTATIONS_PER_CANDIDATE / (dimension_count + 0.5)
    return np.where(is_mutated, rng.random(shape), candidates)


def limit_steps(candidates: np.ndarray, best: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shorten each coordinate's step from `best` to `candidates` to a random length within `TRUST_REGION_RADIUS`."""
    steps = candidates - best
    short_steps = TRUST_REGION_RADIUS * np.sign(steps) * rng.uniform(MIN_RADIUS_FRACTION, 1, candidates.shape)
    return np.where(np.abs(steps) <= TRUST_REGION_RADIUS, candidates, (best + short_steps).clip(0, 1))


def move_off_bounds(candidates: np.ndarray, best: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Resample each coordinate of `candidates` that lies on a bound, between that bound and the point `best`.

    An objective may be undefined at or very near a bound, so the search approaches one only while the loss falls.
    """
    fractions = rng.random(candidates.shape)
    low, high = (fractions * np.clip(distance, 1e-9, MAX_BOUND_DISTANCE) for distance in (best, 1 - best))
    return np.where(candidates <= 0, low, np.where(candidates >= 1, 1 - high, candidates))
