"""One iteration of the algorithm on a population in the unit cube, shared by both variants."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aoa import equations

CENTER = 0.5


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The algorithm's constants. The defaults follow its authors' MATLAB code; `Settings.paper()` follows their text.

    Attributes:
        c1: Scale of a collision move.
        c2: Scale of an equilibrium move.
        c3: An equilibrium move targets `min(c3 * transfer operator, 1)` times the best position.
        c4: Bias of the direction flag; 0.5 makes both directions equally likely.
        collision_acceleration_until: The transfer operator up to which accelerations come from a random object.
        collision_move_until: The transfer operator up to which objects make collision moves.
        random_divisor: Whether each object's acceleration is divided by an additional uniform random number.
        partner_per_coordinate: Whether a collision move draws a new partner for every coordinate.

    Raises:
        ValueError: If a constant is negative or not finite.
    """

    c1: float = 2.0
    c2: float = 6.0
    c3: float = 2.0
    c4: float = 0.5
    collision_acceleration_until: float = 0.45
    collision_move_until: float = 0.4
    random_divisor: bool = True
    partner_per_coordinate: bool = True

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 <= value < np.inf:
                raise ValueError(f"{name} must be a finite number of at least 0, not {value!r}.")

    @classmethod
    def paper(cls) -> Settings:
        """Return the constants given in the text of the paper."""
        return cls(
            collision_acceleration_until=0.5,
            collision_move_until=0.5,
            random_divisor=False,
            partner_per_coordinate=False,
        )


class Population(NamedTuple):
    """The algorithm's objects, as four arrays of shape (objects, dimensions)."""

    position: np.ndarray
    density: np.ndarray
    volume: np.ndarray
    acceleration: np.ndarray

    @classmethod
    def from_positions(cls, positions: np.ndarray, rng: np.random.Generator) -> Population:
        """Equations 5 and 6: create objects at `positions` with random density, volume and acceleration."""
        return cls(positions, *(1 - rng.random((3, *positions.shape))))

    def select_rows(self, rows: np.ndarray | list[int]) -> Population:
        """Return a copy of the objects at the indices `rows`."""
        return Population(*(array.take(rows, axis=0) for array in self))


def advance_population(
    population: Population,
    best: Population,
    progress: equations.FloatOrArray,
    rng: np.random.Generator,
    settings: Settings,
) -> Population:
    """Apply one iteration of the algorithm.

    Args:
        population: The objects to move.
        best: The best object: one row, or one row per object.
        progress: t / T, as a scalar or as a column with one row per object.
        rng: The source of all random numbers.
        settings: The algorithm's constants.

    Returns:
        The objects at their proposed positions, with updated density, volume and acceleration.
    """
    object_count, dimension_count = shape = population.position.shape
    transfer = equations.compute_transfer_operator(progress)
    density_factor = equations.compute_density_factor(progress)

    approach_fraction = rng.random()
    density = equations.approach_best(population.density, best.density, approach_fraction)
    volume = equations.approach_best(population.volume, best.volume, approach_fraction)

    partners = np.asarray(rng.integers(object_count, size=object_count))
    is_colliding = transfer <= settings.collision_acceleration_until
    other_state = (
        np.where(is_colliding, array.take(partners, axis=0), best_array)
        for array, best_array in zip((density, volume, population.acceleration), best[1:], strict=True)
    )
    acceleration = equations.compute_acceleration(density, volume, *other_state)
    if settings.random_divisor:
        acceleration /= 1 - rng.random((object_count, 1))
    acceleration = equations.normalize_accelerations(acceleration)

    # Equation 14 scales the best position, so it depends on the origin. We use the center of the bounds.
    position, r = population.position - CENTER, rng.random(shape)
    partners = rng.integers(object_count, size=shape) if settings.partner_per_coordinate else partners[:, None]
    partner_position = position[partners, np.arange(dimension_count)]
    collision_position = equations.apply_collision_move(
        position, partner_position, acceleration, density_factor=density_factor, r=r, c1=settings.c1
    )
    equilibrium_position = equations.apply_equilibrium_move(
        position,
        best.position - CENTER,
        acceleration,
        density_factor=density_factor,
        transfer=transfer,
        direction=equations.compute_direction(rng.random(shape), settings.c4),
        r=r,
        c2=settings.c2,
        c3=settings.c3,
    )
    moved = np.where(transfer <= settings.collision_move_until, collision_position, equilibrium_position) + CENTER
    return Population(moved.clip(0, 1), density, volume, acceleration)
